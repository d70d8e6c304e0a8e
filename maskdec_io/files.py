"""Picks the reader for a file, by its name and its first lines."""

from pathlib import Path

from maskdec_io.dataset_tables import arrow_table
from maskdec_io.delimited import delimited_table, find_delimiter, take_declared_delimiter
from maskdec_io.file_format import ARROW_SUFFIXES, JSON_SUFFIXES, UNREAD_SUFFIXES, FileFormat, format_suffix
from maskdec_io.headers import pass_title, split_header
from maskdec_io.json_files import json_table, looks_like_json
from maskdec_io.lexicons import lexicon_table, looks_like_lexicon
from maskdec_io.lines import Lines, filled_lines
from maskdec_io.table import Table, Warn
from modeling_maskdec.errors import MaskDecError


def read_table(path: Path, file_format: FileFormat, warn: Warn) -> Table:
    suffix = format_suffix(path)
    if suffix in UNREAD_SUFFIXES:
        raise MaskDecError(f"a {suffix} file is not text; export or unpack it as TSV, CSV or JSON Lines")
    if suffix in ARROW_SUFFIXES:
        return arrow_table(path)

    lines = Lines(path, file_format.encoding, file_format.skip_rows)
    declared = take_declared_delimiter(lines)
    delimiter, is_lexicon = file_format.chosen_delimiter() or declared, file_format.format == "lexicon"
    if not any(filled_lines(lines)):
        return Table("empty", iter(()))
    if not is_lexicon and (suffix in JSON_SUFFIXES or (delimiter is None and looks_like_json(lines, suffix))):
        return json_table(lines, suffix, file_format, warn)
    delimiter = pass_title(lines, delimiter, file_format) or delimiter
    if is_lexicon or (delimiter is None and looks_like_lexicon(lines, suffix, file_format, warn)):
        return split_header(lexicon_table(lines), file_format, warn)
    table = delimited_table(lines, delimiter or find_delimiter(lines, suffix, warn), warn)
    return split_header(table, file_format, warn)
