import json
import sys
from collections.abc import Sequence

from maskdec_cli import command_parser


def main(argv: Sequence[str]) -> int:
    parser = command_parser("audit")
    parser.epilog = "Exit status: 0 if the model passed, 1 if a check failed, 2 if the audit could not be made."
    parser.add_argument("model", metavar="MODEL", help="the folder or Hub id of any transformers text model")
    parser.add_argument(
        "--tiny", action="store_true", help="read only the config, and audit a small copy with random weights"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--kind", choices=["encoder", "decoder", "encoder-decoder"], help="default: as its config says")
    parser.add_argument("--length", type=int, default=8, help="length of the test sequences (default: %(default)s)")
    parser.add_argument("--attention", choices=["eager", "sdpa"], help="attention backend (default: the model's own)")
    parser.add_argument(
        "--dtype", choices=["float32", "bfloat16", "float16"], default="float32", help="default: %(default)s"
    )
    parser.add_argument("--trust-remote-code", action="store_true", help="run the code that comes with the model")
    args = parser.parse_args(argv)

    from maskdec_audit import audit_model
    from maskdec_audit.loading import load_any_model

    model = load_any_model(
        args.model, dtype=args.dtype, attention=args.attention, trust_remote_code=args.trust_remote_code, tiny=args.tiny
    )
    if args.tiny:
        print(f"auditing a small copy with {model.num_parameters():,} random weights", file=sys.stderr)
    report = audit_model(model, kind=args.kind, length=args.length)
    print(json.dumps(report.to_dict(), indent=2) if args.json else report)
    return {"passed": 0, "failed": 1, "inconclusive": 2}[report.verdict]
