"""Makes sure that each row has the cells of the chosen columns."""

from collections.abc import Iterator, Sequence

from maskdec_io.table import Row, Table, is_filled, shown
from modeling_maskdec.errors import MaskDecError


def filled_out_rows(table: Table, needed: int) -> Iterator[Row]:
    """An early record can lack a key that a later one has."""
    for number, cells in table.rows:
        yield number, cells if len(cells) >= needed else [*cells, *[None] * (needed - len(cells))]


def even_rows(table: Table, needed: int) -> Iterator[Row]:
    """Every row has the cells of the first. Empty cells at the end of a line do not count."""
    head = table.peek(2)
    top, model = (table.header_line, table.names) if table.names else head[0]
    width, least = len(model), max(needed, _filled_width(model))
    for number, cells in table.rows:
        if len(cells) != width and (len(cells) < least or _filled_width(cells) > width):
            fix = _fix(table, cells, width, top)
            if not table.names and number == head[-1][0]:
                fix += f", or give --data.skip_rows {number - 1} if line {top} is a title"
            raise MaskDecError(
                f"line {number} should have {least} cells like line {top}, but has {len(cells)}: {shown(cells)}; {fix}"
            )
        yield number, cells


def _fix(table: Table, cells: Sequence[str], width: int, top: int | None) -> str:
    if table.kind == "TSV" and '"' in "".join(cells):
        return "quotes cannot hold a tab or a line break in TSV, so correct the row or save the file as CSV"
    if len(cells) < width:
        return f"add the missing cell, with the delimiter of line {top}"
    return "remove the extra cell" if table.kind == "TSV" else "put quotes around a cell with the delimiter"


def _filled_width(cells: Sequence[str]) -> int:
    return max((index for index, cell in enumerate(cells, 1) if is_filled(cell)), default=0)
