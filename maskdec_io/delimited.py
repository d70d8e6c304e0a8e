"""Reads TSV, CSV and lines like `0+10=10`, keeping every cell as it was typed."""

import csv
import re
from collections.abc import Iterator

from maskdec_io.lines import Lines, filled_lines, first_lines, title_hint
from maskdec_io.names import is_header
from maskdec_io.table import Row, Table, Warn, shown
from modeling_maskdec.errors import MaskDecError

QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
QUOTED_CSV_CELL = re.compile(rf"(?<![^,;\t\n ]){QUOTED_CELL.pattern}")
EXCEL_DELIMITER_LINE = re.compile(r'"?sep=([^"])"?[,;\t ]*', re.IGNORECASE)
# The marks that a file's suffix leads one to expect. The first wins a tie.
MARKS = {".tsv": "\t", ".csv": "\t,;"}
ALL_MARKS = "\t=,;|"


class NoDelimiterError(MaskDecError):
    """The file is no table."""


def delimited_table(lines: Lines, delimiter: str, warn: Warn) -> Table:
    if delimiter == "=":
        return Table("equations", _equation_rows(lines))
    if delimiter == "\t":
        return Table("TSV", _tsv_rows(lines, warn))
    return Table(f"CSV with {delimiter!r}", _csv_rows(lines, delimiter, warn))


def take_declared_delimiter(lines: Lines) -> str | None:
    """The mark that a first line such as Excel's `sep=;` names. That line is skipped."""
    number, first = next(filled_lines(lines), (1, ""))
    declared = EXCEL_DELIMITER_LINE.fullmatch(first)
    if declared:
        lines.skipped = number
    return declared[1] if declared else None


def find_delimiter(lines: Lines, suffix: str, warn: Warn) -> str:
    """The mark that most lines have outside quotes."""
    sample = QUOTED_CSV_CELL.sub("_", "\n".join(first_lines(lines))).split("\n")
    counts = {mark: [line.strip().count(mark) for line in sample] for mark in ALL_MARKS}
    lines_with = {mark: sum(map(bool, counts[mark])) for mark in ALL_MARKS}
    expected = [mark for mark in MARKS.get(suffix, "") if lines_with[mark]]
    best = max(expected or ALL_MARKS, key=lines_with.__getitem__)
    if not lines_with[best] and suffix not in MARKS:
        raise NoDelimiterError(
            f"its lines have no tab, comma, semicolon or '=', and no phones: {shown(sample[0])}; "
            "give --data.delimiter, or --data.format lexicon"
        )
    if best == "," and lines_with[";"] == lines_with[","]:
        even = [mark for mark in ",;" if len(set(counts[mark])) == 1]  # the marks that give rows of one length
        best = ";" if even == [";"] else ","
        if even != [","]:
            warn(f"the lines have both commas and semicolons, and were split at {best!r}; give --data.delimiter")
    elif best == "=" and lines_with["="] in (lines_with[","], lines_with[";"]):
        warn("the lines could also be CSV, but were split at '='; give --data.delimiter")
    return best


def _equation_rows(lines: Lines) -> Iterator[Row]:
    for number, line in filled_lines(lines):
        if line.count("=") != 1:
            raise MaskDecError(
                f"line {number} should look like 0+10=10, but is {shown(line)}; correct it, or give "
                f"--data.delimiter for a table{title_hint(lines, number)}"
            )
        source, target = line.split("=")
        yield number, [source.strip(), target.strip()]


def _csv_rows(lines: Lines, delimiter: str, warn: Warn) -> Iterator[Row]:
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    number, warned = 1, False
    try:
        for cells in reader:
            if reader.line_num > number and not warned:
                warned = True
                warn(
                    f"quotes join lines {number} to {reader.line_num} into one row; if they are text, write each twice"
                )
            if "".join(cells).strip():
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise MaskDecError(
            f"line {number} is not valid CSV ({error}); check its quotes: a cell that holds one is written "
            '"a ""b"" c", and in a TSV file it needs no marking'
        ) from None


def _tsv_rows(lines: Lines, warn: Warn) -> Iterator[Row]:
    """A line is a row. A quote is text, except where a program clearly added it to wrap a cell."""
    unwrap = _quotes_wrap_cells(lines, warn)
    for number, line in filled_lines(lines):
        cells = line.split("\t")
        if unwrap and '"' in line:
            cells = [cell.strip()[1:-1].replace('""', '"') if '"' in cell else cell for cell in cells]
            if not "".join(cells).strip():
                continue
        yield number, cells


def _quotes_wrap_cells(lines: Lines, warn: Warn) -> bool:
    """A program leaves no bare quote, and either quotes a cell of every row or doubles the quotes within a cell."""
    doubled, in_every_row, with_comma = False, True, None
    for number, line in filled_lines(lines):
        if '"' not in line:
            in_every_row = in_every_row and is_header(line.split("\t"))
            continue
        quoted = [cell.strip() for cell in line.split("\t") if '"' in cell]
        if not all(map(QUOTED_CELL.fullmatch, quoted)):
            return False
        doubled = doubled or any('""' in cell[1:-1] for cell in quoted)
        with_comma = with_comma or ("," in "".join(quoted) and number)
    if with_comma and not (doubled or in_every_row):
        warn(f"the quotes around a cell on line {with_comma} were kept; if a spreadsheet added them, save it as CSV")
    return doubled or in_every_row
