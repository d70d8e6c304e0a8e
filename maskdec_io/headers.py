"""Tells a row of column names from a row of data."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice

from maskdec_io.file_format import FileFormat
from maskdec_io.lines import Lines, filled_lines
from maskdec_io.names import OTHER_NAMES, USUAL_SOURCES, USUAL_TARGETS, folded, is_header, positions
from maskdec_io.table import Row, Table, Warn, is_filled, shown
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.words import SAMPLED_LINES, are_phones

WORD = re.compile(r"[^\W\d_]{3}[\w .()/-]{0,30}")  # three letters, and not much more
MOST_TITLE_ROWS = 10

Cells = Sequence[str]


def pass_title(lines: Lines, delimiter: str | None, file_format: FileFormat) -> str | None:
    """Skip what stands above a header that we know. Returns that header's delimiter, if it has one."""
    asked = set(map(folded, file_format.chosen_names()))
    top = list(islice(filled_lines(lines), MOST_TITLE_ROWS * (file_format.header is not False)))
    for place, (number, line) in enumerate(top):
        mark = delimiter or max("\t,;|", key=line.strip().count)
        mark, cells = (mark, line.split(mark)) if mark in line.strip() else ("", line.split())
        if (mark or len(cells) == 2) and (asked <= set(map(folded, cells)) if asked else is_header(cells)):
            rows = [text for _, text in top[:place] if text[0] != "#" and _could_be_row(text, mark, cells)]
            if rows and top[place - 1][0] == number - 1 and top[place - 1][1].strip(mark + " "):  # no gap parts them
                raise MaskDecError(
                    f"line {number} looks like the header, but a row stands above it: {shown(rows[0])}; give "
                    f"--data.skip_rows {number - 1} to pass over a title, or --data.header false if both are pairs"
                )
            lines.skipped = number - 1
            return mark if mark and all(mark in text for _, text in top[place : place + 2]) else None
    return None


def _could_be_row(line: str, mark: str, names: Cells) -> bool:
    if not mark:
        return are_phones([" ".join(line.split()[1:])])
    return sum(map(is_filled, line.split(mark))) == sum(map(is_filled, names))


def split_header(table: Table, file_format: FileFormat, warn: Warn) -> Table:
    """Take the names off the top of a table of text, if they are there."""
    if not (head := table.peek(SAMPLED_LINES)):
        return table
    (top, first), header = head[0], file_format.header
    wide = next((number for number, cells in head[:MOST_TITLE_ROWS] if sum(map(is_filled, cells)) > 1), top)
    if wide > top:
        raise MaskDecError(
            f"line {top} has only one cell with text: {shown(first)}; complete the row, "
            f"or give --data.skip_rows {wide - 1} if it is a title"
        )
    if header is None:
        asked = set(map(folded, file_format.chosen_names()))
        header = is_header(first[:2]) if table.kind == "lexicon" else _starts_with_header(head, asked, warn)
    if header:
        table.header_line, names = next(table.rows)
        table.names = list(names[:2] if table.kind == "lexicon" else names)
    return table


def without_later_headers(table: Table, rows: Iterator[Row], warn: Warn) -> Iterator[Row]:
    """Files that were joined have a header each."""
    names = [folded(name) for name in table.names or () if is_filled(name)]
    suspects = {*names, *USUAL_SOURCES, *USUAL_TARGETS}
    found: dict[str, list[int]] = {}
    for number, cells in rows:
        if folded(cells[0] or cells[1] or "") in suspects:  # a quick test, which most rows fail
            row = [folded(cell) for cell in cells if isinstance(cell, str) and cell.strip()]
            if row == names:
                found.setdefault("repeats of the header were left out", []).append(number)
                continue
            if sorted(row) == sorted(names):
                raise MaskDecError(
                    f"line {number} has the header again, in another order: {shown(cells)}; "
                    f"put the columns below it in the order of line {table.header_line}"
                )
            if is_header(row):
                found.setdefault("what looks like a header was read as a pair", []).append(number)
        yield number, cells
    for doubt, (first, *others) in found.items():
        warn(f"{doubt}, on line {first}" + (f" and {len(others):,} more" if others else ""))


def _starts_with_header(head: Sequence[Row], asked: set[str], warn: Warn) -> bool:
    """Known names make a header. A row that only looks like one stays a pair, with a warning."""
    (number, first), below = head[0], [cells for _, cells in head[1:]]
    if asked & set(map(folded, first)) or is_header(first):
        return True
    if _numbers_the_columns(first, below):
        warn(f"line {number} was left out, as a data frame's header: {shown(first)}; --data.header false keeps it")
        return True
    if not asked and (_has_known_names(first) or _differs_from_the_rest(first, below)):
        warn(
            f"line {number} was read as a pair, but looks like a header: {shown(first)}; "
            "give --data.header true to leave it out, or --data.header false to keep it"
        )
    return False


def _numbers_the_columns(first: Cells, below: Sequence[Cells]) -> bool:
    """pandas writes `0,1` above columns that have no names. Above other numbers, it is data."""
    cells = list(_filled_cells(first).values())
    if len(cells) < 2 or cells != [str(index) for index in range(len(cells))]:
        return False
    return bool(below) and not any(all(map(str.isdigit, _filled_cells(row).values())) for row in below)


def _has_known_names(first: Cells) -> bool:
    """As in `col1, col2` and `lemma, past`, but not in the inflections `word, words` and `form, formed`."""
    cells = [folded(cell) for cell in first if is_filled(cell)]
    unnumbered = [cell.rstrip("0123456789_ ") for cell in first]
    known = positions(unnumbered, USUAL_SOURCES | USUAL_TARGETS | OTHER_NAMES)
    if len(known) > 1 and _all_differ([cell.removesuffix("s") for cell in cells]):
        return True
    stems = [folded(cell)[:3] for cell in first if WORD.fullmatch(cell.strip())]
    return bool(known) and len(stems) > 1 and _all_differ(stems)


def _differs_from_the_rest(first: Cells, below: Sequence[Cells]) -> bool:
    """Words above numbers, spaced phones or another script, or capitals above small letters."""
    cells = _filled_cells(first)
    if len(below) < 2 or not all(cell[0].isalpha() for cell in cells.values()):
        return False
    columns = {index: [row[index].strip() for row in below if index < len(row)] for index in cells}
    if any(_is_lone_word(cell, columns[index]) for index, cell in cells.items()):
        return True
    others = [cell for column in columns.values() for cell in column]
    if not any(map(str.isalpha, "".join(others))):
        return True
    return all(cell[0].isupper() for cell in cells.values()) and not any(cell[:1].isupper() for cell in others)


def _is_lone_word(cell: str, column: Cells) -> bool:
    """Whether this is a word, and at most one in twenty below it are words in its script."""
    if not WORD.fullmatch(cell):
        return False
    alike = [other for other in column if WORD.match(other) and _script(other) == _script(cell)]
    return len(alike) <= len(column) // 20


def _script(text: str) -> str:
    return unicodedata.name(text[0], "").partition(" ")[0]


def _filled_cells(cells: Cells) -> dict[int, str]:
    return {index: cell.strip() for index, cell in enumerate(cells) if is_filled(cell)}


def _all_differ(texts: Sequence[str]) -> bool:
    return len(set(texts)) == len(texts)
