"""The options that say how to read a file of pairs, shared by the commands that read one."""

import argparse
from typing import Any

TRUTH = {"true": True, "yes": True, "false": False, "no": False}


def _truth(text: str) -> bool:
    if text.lower() not in TRUTH:
        raise argparse.ArgumentTypeError(f"must be true or false, not {text!r}")
    return TRUTH[text.lower()]


# A field of FileFormat, with its placeholder, type and help.
OPTIONS: dict[str, tuple[str, Any, str]] = {
    "source_column": ("COLUMN", str, "the inputs: a name, or a number counted from 1 (default: the first)"),
    "target_column": ("COLUMN", str, "the answers (default: the second)"),
    "feature_column": ("COLUMN", str, "tags, such as V;PST (default: none)"),
    "header": ("BOOL", _truth, "whether the first row names the columns (default: common names are recognised)"),
    "delimiter": ("MARK", str, "the character between cells, or tab (default: a tab, a comma or a semicolon)"),
    "encoding": ("NAME", str, "such as cp1252 (default: UTF-8, or what a byte-order mark says)"),
    "skip_rows": ("N", int, "lines to pass over at the top of the file (default: 0)"),
    "format": ("NAME", str, "lexicon or table (default: the lines tell)"),
}


def add_format_options(parser: argparse.ArgumentParser, file: str = "the file") -> None:
    """Each option is also spelled as in `maskdec train`, so that one message is right for every command."""
    group = parser.add_argument_group(f"how {file} is read")
    for field, (metavar, kind, summary) in OPTIONS.items():
        spellings = f"--{field.replace('_', '-')}", f"--data.{field}"
        group.add_argument(*spellings, dest=field, metavar=metavar, type=kind, help=summary)


def add_lexicon_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--lexicon", metavar="FILE", help="look words up here, and ask the model only for the others")
    parser.add_argument("--sentences", action="store_true", help="answer each word of a line, and keep its punctuation")
    add_format_options(parser, "the lexicon")


def lexicon_options(parser: argparse.ArgumentParser, args: argparse.Namespace) -> dict[str, Any]:
    """How the file of `--lexicon` is read."""
    if (options := format_options(args)) and not args.lexicon:
        parser.error(f"--data.{next(iter(options))} is for the file of --lexicon, not for the input")
    return options


def format_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, as arguments for FileFormat."""
    return {field: getattr(args, field) for field in OPTIONS if getattr(args, field) is not None}
