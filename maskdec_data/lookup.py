"""Reads the file that `maskdec predict --lexicon` looks words up in."""

from pathlib import Path

from maskdec_data.lines import read_lines
from maskdec_data.pairs import naming, read_pairs
from maskdec_data.suffixes import TABLE_SUFFIXES, format_suffix
from modeling_maskdec.lexicon import Lexicon, parse_lexicon


def read_lexicon(path: str) -> Lexicon:
    """A lexicon, with its probabilities, unless the file's name says that it is a table."""
    if format_suffix(path) in TABLE_SUFFIXES:
        return Lexicon(read_pairs(Path(path)))
    with naming(path):
        return Lexicon(parse_lexicon(read_lines(Path(path), "utf-8")))
