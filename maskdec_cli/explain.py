from collections.abc import Sequence
from pathlib import Path

from maskdec_cli import MODEL_HELP, command_parser
from maskdec_cli.console import quick_imports
from maskdec_cli.options import with_signed_texts
from maskdec_io.written import check_output


def main(argv: Sequence[str]) -> None:
    parser = command_parser("explain")
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("text", metavar="TEXT", help="one input, such as 1+100")
    parser.add_argument("--output", metavar="PAGE", type=Path, required=True, help="the HTML file to write")
    parser.add_argument("--pad-to", metavar="N", type=int, default=0, help="pad the input, to see the pad mask at work")
    args = parser.parse_args(with_signed_texts(argv))
    check_output(args.output, "html")

    with quick_imports():
        from maskdec.inspection import attention_report
        from maskdec.loading import load_model

    page = attention_report(*load_model(args.model), args.text, pad_to=args.pad_to)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    args.output.write_text(page, encoding="utf-8")
    print(args.output)
