"""Options that several commands share. An export's predict.py carries this file too."""

import argparse
import re
from collections.abc import Sequence


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="where the model runs, such as cuda, cuda:1 or mps (default: cpu)")


def add_answer_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-unfamiliar",
        action="store_true",
        help="answer inputs outside the model's domain, to study its failures",
    )
    parser.add_argument(
        "--max-new-tokens", type=positive, metavar="N", help="the longest answer (default: it follows the input)"
    )


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 1 up")
    return int(text)


def with_signed_texts(argv: Sequence[str]) -> list[str]:
    """argparse takes `-5-3` for an option. Behind a space, which the tokenizer drops, it is an input."""
    end = argv.index("--") if "--" in argv else len(argv)  # after it, argparse looks for no option
    spaced = (f" {one}" if re.match(r"-+[0-9(]", one) and not one[1:].isdecimal() else one for one in argv[:end])
    return [*spaced, *argv[end:]]
