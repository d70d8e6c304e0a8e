"""`maskdec lengths`: exact match against length."""

import json
from collections.abc import Sequence
from functools import partial

from maskdec_cli import MODEL_HELP, command_parser
from maskdec_cli.console import quick_imports
from maskdec_cli.evaluate import plot_path
from maskdec_cli.options import add_device_option, positive
from maskdec_cli.reading import add_format_options, format_options


def main(argv: Sequence[str]) -> None:
    parser = command_parser("lengths")
    parser.usage = "maskdec lengths MODEL [MODEL ...] --lengths N [N ...] [--json] [--plot FILE] [options]"
    parser.epilog = "Runs whose recipes differ only in the seed share a row, with their mean and their range."
    parser.add_argument("models", metavar="MODEL", nargs="+", help=MODEL_HELP)
    parser.add_argument("--lengths", metavar="N", nargs="+", type=positive, required=True, help="in the task's unit")
    parser.add_argument("--count", metavar="N", type=positive, default=100, help="examples to draw for each length")
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    parser.add_argument("--plot", metavar="FILE", type=plot_path, help="draw them too (.png, .svg or .pdf)")
    examples = parser.add_mutually_exclusive_group()
    examples.add_argument("--function", metavar="FILE:NAME", help="your own function that draws the examples")
    examples.add_argument("--data", metavar="FILE", help="pairs to score, by the length of their sources")
    add_device_option(parser)
    add_format_options(parser)
    args = parser.parse_args(argv)

    with quick_imports():
        from maskdec.evaluation import read_test_pairs
        from maskdec.lengths import lengths_table, measure_lengths, plot_lengths

    pairs = args.data and partial(read_test_pairs, data=args.data, split=None, options=format_options(args))
    curves = measure_lengths(args.models, args.lengths, args.count, args.function, pairs, args.device)
    print(json.dumps([curve.to_json() for curve in curves]) if args.json else lengths_table(curves))
    if args.plot:
        plot_lengths(curves, args.plot)
