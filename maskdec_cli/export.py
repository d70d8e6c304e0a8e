"""`maskdec export`: write a folder that answers without torch."""

import sys
from collections.abc import Sequence
from pathlib import Path

from maskdec_cli import MODEL_HELP, command_parser
from maskdec_cli.console import quick_imports
from maskdec_cli.input_lines import arriving_lines, valid_text
from modeling_maskdec.errors import MaskDecError


def main(argv: Sequence[str]) -> None:
    parser = command_parser("export")
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new or empty folder, or an earlier export")
    parser.add_argument("--int8", action="store_true", help="quantise the weights, and count the answers that change")
    parser.add_argument("--check", metavar="FILE", type=Path, help="check on these inputs, one a line, not on samples")
    args = parser.parse_args(argv)
    texts = args.check and _read_inputs(args.check)

    with quick_imports():
        from maskdec.export import export_model
        from maskdec.loading import load_model

    report = export_model(*load_model(args.model), args.folder, int8=args.int8, texts=texts)
    print(f"The graph answers {report.checked:,} inputs as the model does.")
    if report.changed is not None:
        print(f"With int8, {report.changed:,} of these answers change ({report.changed / report.checked:.1%}).")
    print(f"Saved to {args.folder}", file=sys.stderr)


def _read_inputs(path: Path) -> list[str]:
    with path.open("rb") as file:
        texts = [valid_text(line) for lines in arriving_lines(file) for line in lines if line.strip()]
    if not texts:
        raise MaskDecError(f"{path} holds no inputs.")
    return texts
