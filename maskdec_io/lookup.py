"""Reads the lexicon that words are looked up in."""

from os import PathLike
from typing import Any

from maskdec_io.delimited import NoDelimiterError
from maskdec_io.file_format import FileFormat
from maskdec_io.pairs import read_and_describe
from modeling_maskdec.words import Entry, Lexicon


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
    return [Entry(0, *pair, reading.weights.get(pair)) for pair in reading.pairs]
