"""`maskdec find-masks`: exit 0 with a recipe if a mask decides every output, and 1 if none does."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

from maskdec_cli import command_parser
from maskdec_cli.options import positive
from maskdec_cli.reading import add_format_options, format_options
from maskdec_io.written import check_output

OF_A_FUNCTION = ("min_length", "max_length")


def main(argv: Sequence[str]) -> int:
    parser = command_parser("find-masks")
    parser.usage = "maskdec find-masks (--data FILE | --function FILE:NAME) --output RECIPE.yaml [options]"
    pairs = parser.add_mutually_exclusive_group(required=True)
    pairs.add_argument("--data", metavar="FILE", help="short pairs")
    pairs.add_argument("--function", metavar="FILE:NAME", help="your own function that draws them")
    parser.add_argument("--output", metavar="RECIPE.yaml", required=True, help="the recipe to write")
    parser.add_argument("--seed", metavar="N", type=int, help="for the function and for the recipe (default: 0)")
    parser.add_argument("--min-length", metavar="N", type=positive, help="to ask the function for (default: 1)")
    parser.add_argument("--max-length", metavar="N", type=positive, help="(default: 8, or 16 if 8 gives few pairs)")
    for side in "source", "target":
        parser.add_argument(f"--{side}-separator", metavar="MARK", help="between symbols (default: the pairs tell)")
    add_format_options(parser)
    args = parser.parse_args(argv)
    settings = _settings(args, "seed", "source_separator", "target_separator", *OF_A_FUNCTION) | format_options(args)
    if misplaced := _settings(args, *OF_A_FUNCTION) if args.data else format_options(args):
        parser.error(f"--{min(misplaced).replace('_', '-')} needs {'--function' if args.data else '--data'}")
    check_output(args.output, "recipe")

    from maskdec.finding import find_masks

    finding = find_masks(args.data, function=args.function, **settings)
    print(finding.report)
    if finding.found:
        finding.save(args.output)
        folder = shlex.quote(f"runs/{Path(args.output).stem}")
        print(f"\nThe model has yet to learn each step: maskdec train {shlex.quote(args.output)} --output {folder}")
    return int(not finding.found)


def _settings(args: argparse.Namespace, *names: str) -> dict[str, object]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}
