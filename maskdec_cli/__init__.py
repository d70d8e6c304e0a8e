"""The `maskdec` command.

It lives outside the `maskdec` package, whose import takes seconds, so that help and usage errors come at once.
Each command is a module here with a `main(argv)` that parses first and imports `maskdec` afterwards.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence

from maskdec_cli.console import exit_status, plain_output

COMMANDS = {
    "find-masks": "find the masks that short pairs need, and write a recipe",
    "train": "train a model from a recipe",
    "predict": "answer inputs, one a line",
    "evaluate": "score a model on pairs with known answers",
    "lengths": "score models against the length of their input",
    "data": "show the pairs of a file as they were read",
    "prove": "run every context that a model's masks let a step see",
    "explain": "write a page that shows the masks and attention behind one answer",
    "playground": "write a site on which the model answers live, under masks that visitors edit",
    "audit": "test a model for mask leaks",
    "lesson": "break a mask, train with it, and watch what goes wrong",
    "export": "write a folder that answers without torch",
    "push": "upload a model to the Hugging Face Hub",
}
MODEL_HELP = "a model's folder, its name on the Hub, or a ready model: calculator or long-addition"


def command_parser(name: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(prog=f"maskdec {name}", description=COMMANDS[name])


@plain_output()
def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="maskdec",
        usage="maskdec COMMAND [ARGUMENTS]",
        description="commands:\n" + "\n".join(f"  {name:12}{summary}" for name, summary in COMMANDS.items()),
        epilog="`maskdec COMMAND --help` describes a command.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of the above")
    command = parser.parse_args(argv[:1]).command
    return exit_status(lambda: importlib.import_module(f"maskdec_cli.{command.replace('-', '_')}").main(argv[1:]))
