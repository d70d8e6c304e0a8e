import json
import sys
from collections.abc import Sequence

from maskdec_cli import command_parser
from maskdec_cli.evaluate import plot_path
from maskdec_cli.options import add_device_option, positive


def main(argv: Sequence[str]) -> int:
    parser = command_parser("audit")
    parser.epilog = "Exit status: 0 if the model passed, 1 if a check failed, 2 if the audit could not be made."
    parser.add_argument("model", metavar="MODEL", help="the folder or Hub id of any transformers text model")
    parser.add_argument(
        "--tiny", action="store_true", help="read only the config, and audit a small copy with random weights"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--expect", metavar="PATTERN", nargs="+", help="the mask of all layers, or one for each")
    parser.add_argument("--plot", metavar="FILE", type=plot_path, help="save a picture of the measured masks")
    parser.add_argument("--kind", choices=["encoder", "decoder", "encoder-decoder"], help="default: as its config says")
    parser.add_argument("--length", type=positive, help="length of the test sequences (default: 8)")
    parser.add_argument("--attention", choices=["eager", "sdpa"], help="attention backend (default: the model's own)")
    parser.add_argument(
        "--dtype", choices=["float32", "bfloat16", "float16"], default="float32", help="default: %(default)s"
    )
    parser.add_argument("--trust-remote-code", action="store_true", help="run the code that comes with the model")
    add_device_option(parser)
    args = parser.parse_args(argv)

    from maskdec.inspection.auditing import audit_model, load_any_model, measure_masks
    from maskdec.loading import usable_device
    from maskdec_audit.tables import figure_of

    device = usable_device(args.device)
    model = load_any_model(
        args.model, dtype=args.dtype, attention=args.attention, trust_remote_code=args.trust_remote_code, tiny=args.tiny
    ).to(device)
    if args.tiny:
        print(f"auditing a small copy with {model.num_parameters():,} random weights", file=sys.stderr)
    expect = args.expect[0] if args.expect and len(args.expect) == 1 else args.expect
    report = audit_model(model, kind=args.kind, length=args.length or 8, expect=expect)
    print(json.dumps(report.to_dict(), indent=2) if args.json else report)
    if args.plot:
        grids = {finding.check: finding.grid.panels[0] for finding in report.findings if finding.grid}
        faults = [panel._replace(title=f"{check}: {panel.title}") for check, panel in grids.items()]
        figure_of([*faults, *measure_masks(model, kind=args.kind, length=args.length).panels()]).savefig(args.plot)
    return {"passed": 0, "failed": 1, "inconclusive": 2}[report.verdict]
