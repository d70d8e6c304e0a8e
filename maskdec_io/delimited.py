"""Reads TSV, CSV and lines like `0+10=10`, keeping every cell as it was typed."""

import csv
import re
from collections.abc import Iterator, Sequence

from maskdec_io.lines import filled_lines, first_lines, title_hint
from maskdec_io.names import is_header
from maskdec_io.table import Row, Table, Warn, shown
from modeling_maskdec.errors import MaskDecError

QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
QUOTED_CSV_CELL = re.compile(rf"(?<![^,;\t\n ]){QUOTED_CELL.pattern}")
EXCEL_DELIMITER_LINE = re.compile(r'"?sep=([^"])"?[,;\t ]*', re.IGNORECASE)
# The marks that a file may use, by its suffix. The first wins a tie.
MARKS = {".tsv": "\t", ".csv": "\t,;"}
ALL_MARKS = "\t=,;"


def delimited_table(lines: Sequence[str], delimiter: str, warn: Warn) -> Table:
    if delimiter == "=":
        return Table("equations", _equation_rows(lines))
    if delimiter == "\t":
        return Table("TSV", _tsv_rows(lines, warn))
    return Table(f"CSV with {delimiter!r}", _csv_rows(lines, delimiter, warn))


def take_declared_delimiter(lines: list[str]) -> str | None:
    """The mark that a first line such as Excel's `sep=;` names. That line is blanked."""
    number, first = next(filled_lines(lines), (1, ""))
    declared = EXCEL_DELIMITER_LINE.fullmatch(first)
    if declared:
        lines[number - 1] = ""
    return declared[1] if declared else None


def find_delimiter(lines: Sequence[str], suffix: str, warn: Warn) -> str:
    """The mark that most lines have outside quotes."""
    sample = QUOTED_CSV_CELL.sub("_", "\n".join(first_lines(lines))).split("\n")
    counts = {mark: [line.strip().count(mark) for line in sample] for mark in ALL_MARKS}
    lines_with = {mark: sum(map(bool, counts[mark])) for mark in ALL_MARKS}
    best = max(MARKS.get(suffix, ALL_MARKS), key=lines_with.__getitem__)
    if not lines_with[best]:  # a table of one column, which may hold equations
        return "=" if lines_with["="] else {".tsv": "\t", ".csv": ","}.get(suffix, "=")
    if best == "," and lines_with[";"] == lines_with[","]:
        even = [mark for mark in ",;" if len(set(counts[mark])) == 1]  # the marks that give rows of one length
        best = ";" if even == [";"] else ","
        if even != [","]:
            warn(f"the lines have both commas and semicolons, and were split at {best!r}; give --data.delimiter")
    elif best == "=" and lines_with["="] in (lines_with[","], lines_with[";"]):
        warn("the lines could also be CSV, but were split at '='; give --data.delimiter")
    return best


def _equation_rows(lines: Sequence[str]) -> Iterator[Row]:
    for number, line in filled_lines(lines):
        if line.count("=") != 1:
            raise MaskDecError(
                f"line {number} should look like 0+10=10, but is {shown(line)}; correct it, or give "
                f"--data.delimiter for a table{title_hint(lines, number)}"
            )
        source, target = line.split("=")
        yield number, [source.strip(), target.strip()]


def _csv_rows(lines: Sequence[str], delimiter: str, warn: Warn) -> Iterator[Row]:
    unquoted = (QUOTED_CELL.sub("", line) for _, line in filled_lines(lines) if line.strip(delimiter + " "))
    spaced = all(f"{delimiter} " in line for line in unquoted)  # typed as `a, b`
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=spaced, strict=True)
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


def _tsv_rows(lines: Sequence[str], warn: Warn) -> Iterator[Row]:
    """A line is a row. A quote is text, except where a program clearly added it to wrap a cell."""
    unwrap = _quotes_wrap_cells(lines, warn)
    for number, line in filled_lines(lines):
        cells = line.split("\t")
        if unwrap and '"' in line:
            cells = [cell[1:-1].replace('""', '"') if cell.startswith('"') else cell for cell in cells]
            if not "".join(cells).strip():
                continue
        yield number, cells


def _quotes_wrap_cells(lines: Sequence[str], warn: Warn) -> bool:
    """A program leaves no bare quote, and either quotes a cell of every row or doubles the quotes within a cell."""
    quoted = [
        (number, cell)
        for number, line in enumerate(lines, 1)
        if '"' in line
        for cell in line.split("\t")
        if '"' in cell
    ]
    if not all(QUOTED_CELL.fullmatch(cell) for _, cell in quoted):
        return False
    if any('""' in cell[1:-1] for _, cell in quoted):
        return True
    if all('"' in line or is_header(line.split("\t")) for _, line in filled_lines(lines)):
        return True
    if with_comma := [number for number, cell in quoted if "," in cell]:
        warn(f"the quotes around a cell on line {with_comma[0]} were kept; if a spreadsheet added them, save it as CSV")
    return False
