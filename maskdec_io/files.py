"""Picks the reader for a file, by its name and its first lines."""

from pathlib import Path

from maskdec_io.dataset_tables import parquet_table
from maskdec_io.delimited import delimited_table, find_delimiter, take_declared_delimiter
from maskdec_io.file_format import FileFormat
from maskdec_io.headers import split_header
from maskdec_io.json_files import json_table, looks_like_json
from maskdec_io.lexicons import lexicon_table, looks_like_lexicon
from maskdec_io.lines import filled_lines, read_lines
from maskdec_io.suffixes import JSON_SUFFIXES, UNREAD_SUFFIXES, format_suffix
from maskdec_io.table import Table, Warn
from modeling_maskdec.errors import MaskDecError


def read_table(path: Path, file_format: FileFormat, warn: Warn) -> Table:
    suffix = format_suffix(path)
    if suffix in UNREAD_SUFFIXES:
        raise MaskDecError(f"a {suffix} file is not text; export or unpack it as TSV, CSV or JSON Lines")
    if suffix == ".parquet":
        return parquet_table(path)

    lines = read_lines(path, file_format.encoding)
    skipped = min(file_format.skip_rows, len(lines))
    lines[:skipped] = [""] * skipped  # blank, so that the other lines keep their numbers
    declared = take_declared_delimiter(lines)
    delimiter = file_format.chosen_delimiter() or declared
    if not any(filled_lines(lines)):
        return Table("empty", iter(()))

    if file_format.format == "lexicon":
        table = lexicon_table(lines)
    elif suffix in JSON_SUFFIXES or (delimiter is None and looks_like_json(lines, suffix)):
        return json_table(lines, suffix, file_format, warn)
    elif delimiter is None and looks_like_lexicon(lines, suffix, file_format, warn):
        table = lexicon_table(lines)
    else:
        table = delimited_table(lines, delimiter or find_delimiter(lines, suffix, warn), warn)
    return split_header(table, file_format, warn)
