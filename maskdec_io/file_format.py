"""What a user can say about a file of pairs, where the defaults do not fit."""

import bz2
import gzip
import lzma
import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Literal

from modeling_maskdec.errors import MaskDecError

SPELLED_DELIMITERS = {"tab": "\t", "\\t": "\t"}  # a tab is hard to type in a shell
JSON_SUFFIXES, ARROW_SUFFIXES = (".jsonl", ".ndjson", ".json"), (".parquet", ".arrow")
READ_SUFFIXES = (".tsv", ".csv", ".txt", ".dict", *JSON_SUFFIXES, *ARROW_SUFFIXES)
UNREAD_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers", ".zip", ".tar", ".tgz")
COMPRESSIONS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
DATA_SUFFIXES = (*READ_SUFFIXES, *UNREAD_SUFFIXES, *COMPRESSIONS)


@dataclass(frozen=True, kw_only=True)
class FileFormat:
    """How to read a file of pairs.

    Args:
        source_column: The column of inputs: a name, or a number counted from 1. By default the first.
        target_column: The column of answers. By default the second.
        feature_column: A column of tags, such as V;PST.
        header: Whether the first row names the columns. By default, common names are recognised.
        delimiter: The character between cells, or `tab`. By default a tab, a comma or a semicolon.
        encoding: The file's encoding, such as cp1252. By default UTF-8, or what a byte-order mark says.
        skip_rows: The number of lines to pass over at the top of the file, blank ones included.
        format: `lexicon` or `table`, for a text file that could be either. By default, its lines tell.
    """

    source_column: str | int | None = None
    target_column: str | int | None = None
    feature_column: str | int | None = None
    header: bool | None = None
    delimiter: str | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0
    format: Literal["lexicon", "table"] | None = None

    def __post_init__(self) -> None:
        for role, column in self.chosen_columns().items():
            if column == "" or (isinstance(column, int) and column < 1):
                raise MaskDecError(f"--data.{role}_column must be a name or a number counted from 1, not {column!r}")
        mark = self.chosen_delimiter()
        if mark is not None and (len(mark) != 1 or mark in '"\r\n'):
            raise MaskDecError(f"--data.delimiter must be tab or one character other than a quote, not {mark!r}")
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise MaskDecError(
                f"--data.encoding {self.encoding!r:.60} is not a known encoding, such as utf-8, utf-16 or cp1252"
            ) from None
        if self.skip_rows < 0:
            raise MaskDecError(f"--data.skip_rows must be 0 or more, not {self.skip_rows}")
        if self.format not in (None, "lexicon", "table"):
            raise MaskDecError(f"--data.format must be lexicon or table, not {self.format!r:.60}")

    def chosen_columns(self) -> dict[str, str | int]:
        """The columns that were given, by role. Text that spells a number is that number."""
        columns = {"source": self.source_column, "target": self.target_column, "feature": self.feature_column}
        return {
            role: int(column) if isinstance(column, str) and re.fullmatch(r"\s*\d{1,9}\s*", column) else column
            for role, column in columns.items()
            if column is not None
        }

    def chosen_names(self) -> list[str]:
        """The columns that were given by name."""
        return [column for column in self.chosen_columns().values() if isinstance(column, str)]

    def chosen_delimiter(self) -> str | None:
        return self.delimiter and SPELLED_DELIMITERS.get(self.delimiter.lower(), self.delimiter)


def format_suffix(path: str | PurePath) -> str:
    """`.tsv` for both `words.tsv` and `words.TSV.gz`."""
    name = PurePath(str(path).lower())
    return (name.with_suffix("") if name.suffix in COMPRESSIONS else name).suffix
