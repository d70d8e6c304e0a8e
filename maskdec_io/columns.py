"""Decides which columns hold the source, the target, the tags and a count, and checks that each row has them."""

from collections.abc import Iterator, Sequence

from maskdec_io.file_format import FileFormat
from maskdec_io.names import COUNT_NAMES, ROW_NUMBER_NAMES, SIDES_BY_NAME, folded, positions
from maskdec_io.table import Row, Table, is_filled, shown
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.words import NUMBER, are_phones

CHOOSE = "--data.source_column and --data.target_column"


def choose_columns(table: Table, head: Sequence[Row], file_format: FileFormat) -> dict[str, int]:
    """The index of each role's column: as the user chose it, else as the header names it, else by its place."""
    chosen = {role: _find(table, head, role, column) for role, column in file_format.chosen_columns().items()}
    if len(set(chosen.values())) < len(chosen):
        raise MaskDecError(f"{' and '.join(f'--data.{role}_column' for role in chosen)} must name different columns")
    names = ["" if index in chosen.values() else name for index, name in enumerate(table.names or [])]
    if open_roles := [role for role in ("source", "target") if role not in chosen]:
        chosen |= _by_name(table, names, open_roles) or _by_place(table, head, chosen, open_roles)
    counts = positions(names, COUNT_NAMES) if names else _numeric(head, chosen["source"])
    counts = [index for index in ([2] if table.kind == "lexicon" else counts) if index not in chosen.values()]
    chosen |= {"count": counts[0]} if counts else {}
    return {role: chosen[role] for role in ("source", "target", "feature", "count") if role in chosen}


def _by_name(table: Table, names: Sequence[str], roles: Sequence[str]) -> dict[str, int] | None:
    """The columns whose names say which side they are, if each role has one."""
    for known in SIDES_BY_NAME:
        found = {role: positions(names, known[role]) for role in roles}
        if all(found.values()):
            if any(len(indexes) > 1 for indexes in found.values()) and known is not SIDES_BY_NAME[-1]:
                raise MaskDecError(f"several columns could be meant among {shown(table.names)}; give {CHOOSE}")
            return {role: indexes[0] for role, indexes in found.items()}
    return None


def _by_place(table: Table, head: Sequence[Row], chosen: dict[str, int], roles: Sequence[str]) -> dict[str, int]:
    """The first columns, but for a spreadsheet's empty margin, row numbers, and numbers before the phones."""
    width = 2 if table.kind == "lexicon" else len(table.names or head[0][1])
    rows = [table.names or []] if sum(map(is_filled, table.names or [])) > 1 else [cells for _, cells in head]
    filled = sorted({index for cells in rows for index, cell in enumerate(cells[:width]) if is_filled(cell)})
    passed_over = positions(table.names or [], ROW_NUMBER_NAMES)
    if len(filled) > 2 and are_phones(_column(head, filled[2])):
        passed_over += _numeric(head, after=-1)
    for candidates in [index for index in filled if index not in passed_over], filled, range(width):
        free = [index for index in candidates if index not in chosen.values()]
        if len(free) >= len(roles):
            return dict(zip(roles, free, strict=False))
    raise MaskDecError(f"{len(chosen) + len(roles)} columns are needed, but {_present(table, head)}")


def _column(head: Sequence[Row], index: int) -> list[str]:
    return [str(cells[index]).strip() for _, cells in head if index < len(cells)]


def _numeric(head: Sequence[Row], after: int) -> list[int]:
    """The later columns that hold only counts or probabilities."""
    columns = {index: _column(head, index) for index in range(after + 1, len(head[0][1]))}
    return [index for index, cells in columns.items() if all(map(_is_weight, cells))]


def _is_weight(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) and (cell.isdigit() or float(cell.replace(",", ".")) <= 1)


def _find(table: Table, head: Sequence[Row], role: str, column: str | int) -> int:
    option = f"--data.{role}_column"
    if isinstance(column, int):
        if column > len(table.names or head[0][1]):
            raise MaskDecError(f"{option} is {column}, but {_present(table, head)}")
        return column - 1
    matches = [index for index, name in enumerate(table.names or []) if folded(name) == folded(column)]
    if len(matches) > 1:
        raise MaskDecError(f"{len(matches)} columns are named {column!r}; give {option} a number, counted from 1")
    if not matches:
        raise MaskDecError(
            f"no column is named {column!r}: {_present(table, head)}; "
            f"give {option} a name from the header, or a number counted from 1"
        )
    return matches[0]


def _present(table: Table, head: Sequence[Row]) -> str:
    if table.keyed:
        return f"the columns are {table.names}"
    number, cells = (table.header_line, table.names) if table.names else head[0]
    hint = "; if another character separates its cells, give --data.delimiter" if len(cells) == 1 else ""
    return f"line {number} has {len(cells)}: {shown(cells)}{hint}"


def even_rows(table: Table) -> Iterator[Row]:
    """Every row has the cells of the first. Empty cells at the end of a line do not count, nor do a record's."""
    head, needed = table.peek(2), max(table.columns.values()) + 1
    top, model = (table.header_line, table.names) if table.names else head[0]
    width, least = len(model), _filled_width(model)
    for number, cells in table.rows:
        is_ragged = len(cells) != width and (len(cells) < least or _filled_width(cells) > width)
        if is_ragged and not table.keyed and table.kind != "lexicon":
            fix = "remove the extra cell" if table.kind == "TSV" else "put quotes around a cell with the delimiter"
            if table.kind == "TSV" and '"' in "".join(cells):
                fix = "quotes cannot hold a tab or a line break in TSV, so correct the row or save the file as CSV"
            elif len(cells) < width:
                fix = f"add the missing cell, with the delimiter of line {top}"
            if not table.names and number == head[-1][0]:
                fix += f", or give --data.skip_rows {number - 1} if line {top} is a title"
            raise MaskDecError(
                f"line {number} should have {least} cells like line {top}, but has {len(cells)}: {shown(cells)}; {fix}"
            )
        yield number, cells if len(cells) >= needed else [*cells, *[None] * (needed - len(cells))]


def _filled_width(cells: Sequence[str]) -> int:
    return max((index for index, cell in enumerate(cells, 1) if is_filled(cell)), default=0)
