"""`maskdec prove`: exit 0 if every context gives the right token, and 1 if one fails."""

import json
from collections.abc import Sequence

from maskdec_cli import MODEL_HELP, command_parser
from maskdec_cli.console import quick_imports
from maskdec_cli.options import add_device_option
from maskdec_cli.reading import add_format_options, format_options


def main(argv: Sequence[str]) -> int:
    parser = command_parser("prove")
    parser.epilog = "For a task of your own, --function or --data gives a check of the contexts that examples meet."
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--function", metavar="FILE:NAME", help="your own function, to draw short and longer examples")
    parser.add_argument("--data", metavar="FILE", help="pairs with known answers")
    parser.add_argument("--max-contexts", type=int, metavar="N", help="refuse more contexts (default: 5 million)")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_device_option(parser)
    add_format_options(parser)
    args = parser.parse_args(argv)

    with quick_imports():
        from maskdec.data.pairs import FileFormat, read_pairs
        from maskdec.loading import load_model
        from maskdec.proof import MAX_CONTEXTS, Check, Proof, check, prove

    model, tokenizer = load_model(args.model, device=args.device)
    result: Check | Proof
    pairs = read_pairs(args.data, None, FileFormat(**format_options(args))) if args.data else []
    if args.function or args.data:
        result = check(model, tokenizer, pairs, args.function)
        field, failure = {}, "Check failed"
        passed = [
            f"Checked: all {result.contexts:,} contexts that {result.examples:,} examples meet give the right token.",
            f"The longest source has {result.longest_source:,} symbols. Other contexts are unchecked: an estimated "
            f"{100 * result.unmet_share:.3g}% of the steps of a long input are in one that was not yet met.",
        ]
    else:
        result = prove(model, tokenizer, MAX_CONTEXTS if args.max_contexts is None else args.max_contexts)
        field, failure = {"field": result.field and result.field._asdict()}, "Not proved"
        passed = [f"Proved for every length: all {result.contexts:,} contexts give the right token."]
        passed.append(f"Scope: {result.scope}.")

    if args.json:
        print(json.dumps(vars(result) | field | {"passed": result.passed}))
        return int(not result.passed)
    if isinstance(result, Proof):
        print(result.sight)
    where, margin = f"{result.problem} after {result.working}" if result.working else result.problem, result.margin
    if result.passed:
        print(passed[0], f"Smallest logit margin: {margin:.2f}, in {where}.", passed[1], sep="\n")
    elif result.counterexample:
        print(f"Counterexample: the model answers {result.problem} with {result.answer} (margin {margin:.2f}).")
        if listed := dict(pairs).get(result.problem):
            print(f"The answer in {args.data} is {listed}.")
    else:
        print(f"{failure}: in {where} the right token leads by {margin:.2g}, not {result.required_margin:.2g}.")
    return int(not result.passed)
