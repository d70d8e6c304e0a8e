"""`maskdec prove`: exit 0 if the model is right at every length, and 1 if a context fails."""

import json
from collections.abc import Sequence

from maskdec_cli import command_parser


def main(argv: Sequence[str]) -> int:
    parser = command_parser("prove")
    parser.add_argument("model", metavar="MODEL", help="a model folder or Hub id")
    parser.add_argument("--max-contexts", type=int, metavar="N", help="refuse more contexts (default: 5 million)")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    args = parser.parse_args(argv)

    from maskdec.loading import load_model
    from maskdec.proof import MAX_CONTEXTS, prove

    proof = prove(*load_model(args.model), MAX_CONTEXTS if args.max_contexts is None else args.max_contexts)
    if args.json:
        print(json.dumps(vars(proof) | {"field": proof.field and proof.field._asdict(), "passed": proof.passed}))
        return int(not proof.passed)
    print(proof.sight)
    where = f"{proof.problem} after {proof.working}" if proof.working else proof.problem
    if proof.passed:
        print(f"Proved for every length: all {proof.contexts:,} contexts give the right token.")
        print(f"Smallest logit margin: {proof.margin:.2f}, in {where}.")
        print(f"Scope: {proof.scope}.")
    elif proof.counterexample:
        print(f"Counterexample: the model answers {proof.problem} with {proof.answer} (margin {proof.margin:.2f}).")
    else:
        print(f"Not proved: in {where} the right token leads by {proof.margin:.2g}, not {proof.required_margin:.2g}.")
    return int(not proof.passed)
