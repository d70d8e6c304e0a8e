"""Reads the lexicon that words are looked up in."""

import re
from os import PathLike
from typing import Any

from maskdec_io.delimited import NoDelimiterError
from maskdec_io.file_format import FileFormat
from maskdec_io.pairs import read_and_describe
from modeling_maskdec.words import NUMBER, Entry, Lexicon

GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:[.,'’\s][0-9]{3})+")  # as a spreadsheet shows a count


def read_lexicon(source: Any, **options: Any) -> Lexicon | None:
    """From a file, which the options are for, or from anything else that the pipeline's `lexicon` takes."""
    if source is None or isinstance(source, Lexicon):
        return source
    return Lexicon(read_entries(source, **options) if isinstance(source, str | PathLike) else source)


def read_entries(path: Any, **options: Any) -> list[Entry]:
    """The rows that `maskdec data` shows. A file that is no table is known to be a lexicon, however long its phones."""
    try:
        reading = read_and_describe(path, None, FileFormat(**options))
    except NoDelimiterError:
        options.setdefault("format", "lexicon")
        reading = read_and_describe(path, None, FileFormat(**options))
    weights = _numbers(set(reading.counts.values()))
    return [Entry(0, *pair, weights.get(reading.counts.get(pair, ""))) for pair in reading.pairs]


def _numbers(cells: set[str]) -> dict[str, float]:
    """`1,200` is a thousand and more, unless other cells of its column are clearly fractions."""
    numbers = {cell: float(cell.replace(",", ".")) for cell in cells if NUMBER.fullmatch(cell)}
    grouped = {cell: float(re.sub(r"\D", "", cell)) for cell in cells if GROUPED.fullmatch(cell)}
    has_fractions = any(not number.is_integer() and cell not in grouped for cell, number in numbers.items())
    return grouped | numbers if has_fractions else numbers | grouped
