"""Reads the file that `maskdec predict --lexicon` looks words up in."""

from pathlib import Path
from typing import Any

from maskdec_io.file_format import FileFormat
from maskdec_io.pairs import read_and_describe
from maskdec_io.suffixes import TABLE_SUFFIXES, format_suffix
from modeling_maskdec.words import Entry, Lexicon


def read_lexicon(path: str, **options: Any) -> Lexicon:
    """As `maskdec data` reads it, except that it is a lexicon unless its name or an option says that it is a table."""
    if format_suffix(path) not in TABLE_SUFFIXES and options.keys() <= {"encoding", "skip_rows", "header"}:
        options["format"] = "lexicon"
    reading = read_and_describe(Path(path), None, FileFormat(**options))
    return Lexicon(Entry(0, *pair, reading.probabilities.get(pair)) for pair in reading.pairs)
