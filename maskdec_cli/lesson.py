"""`maskdec lesson`: break a mask and watch."""

from collections.abc import Sequence

from maskdec_cli import command_parser
from maskdec_cli.console import quick_imports
from maskdec_cli.evaluate import plot_path


def main(argv: Sequence[str]) -> None:
    parser = command_parser("lesson")
    parser.add_argument("mistake", metavar="MISTAKE", help="no-causal, inverted, off-by-one, no-pad or multiplied")
    parser.add_argument("--steps", metavar="N", type=int, help="how long each model trains")
    parser.add_argument("--seed", metavar="N", type=int, help="decides the sums and the first weights")
    parser.add_argument("--plot", metavar="FILE", type=plot_path, help="draw the learning curves (.png, .svg or .pdf)")
    args = parser.parse_args(argv)

    with quick_imports():
        from maskdec.lessons import run_lesson

    given = {name: value for name in ("steps", "seed") if (value := getattr(args, name)) is not None}
    lesson = run_lesson(args.mistake, **given)
    print(lesson)
    if args.plot:
        lesson.plot().savefig(args.plot)
