"""Decides which columns of a table hold the source, the target and the tags."""

from collections.abc import Iterable, Iterator, Sequence

from maskdec_io.file_format import FileFormat
from maskdec_io.names import (
    ROW_NUMBER_NAMES,
    SOURCE_NAMES,
    TARGET_NAMES,
    USUAL_SOURCES,
    USUAL_TARGETS,
    folded,
    positions,
)
from maskdec_io.table import Row, Table, Warn, is_filled, shown
from modeling_maskdec.errors import MaskDecError

CHOOSE = "--data.source_column and --data.target_column"


def choose_columns(table: Table, head: Sequence[Row], file_format: FileFormat, warn: Warn) -> dict[str, int]:
    """The index of each role's column: as the user chose it, else as the header names it, else by its place."""
    chosen = {role: _find(table, head, role, column) for role, column in file_format.chosen_columns().items()}
    if len(set(chosen.values())) < len(chosen):
        options = " and ".join(f"--data.{role}_column" for role in chosen)
        raise MaskDecError(f"{options} must name different columns")
    open_roles = [role for role in ("source", "target") if role not in chosen]
    if not open_roles:
        return chosen
    names = ["" if index in chosen.values() else name for index, name in enumerate(table.names or [])]
    if named := _by_name(table, names, open_roles):
        return chosen | named

    for candidates in _candidates(table, head, names):
        free = [index for index in candidates if index not in chosen.values()]
        if len(free) >= len(open_roles):
            break
    else:
        raise MaskDecError(f"{len(chosen) + len(open_roles)} columns are needed, but {_present(table, head)}")
    chosen |= dict(zip(open_roles, free, strict=False))
    sides = [names[chosen[role]] for role in open_roles] if names else []
    if positions(sides, USUAL_TARGETS) == [0] and positions(sides, USUAL_SOURCES) == [1]:
        warn(f"{sides[0]!r} comes first, so it was read as the source and {sides[1]!r} as the target; give {CHOOSE}")
    return chosen


def _by_name(table: Table, names: Sequence[str], roles: Sequence[str]) -> dict[str, int] | None:
    """The columns whose names say which side they are, if each role has one."""
    for known in ({"source": {"source"}, "target": {"target"}}, {"source": SOURCE_NAMES, "target": TARGET_NAMES}):
        found = {role: positions(names, known[role]) for role in roles}
        if not all(found.values()):
            continue
        if any(len(indexes) > 1 for indexes in found.values()):
            raise MaskDecError(f"several columns could be meant among {shown(table.names)}; give {CHOOSE}")
        return {role: indexes[0] for role, indexes in found.items()}
    return None


def _candidates(table: Table, head: Sequence[Row], names: Sequence[str]) -> Iterator[Iterable[int]]:
    """Ever wider sets of columns. The pair is taken from the first that has enough, in the file's order."""
    yield positions(names, USUAL_SOURCES | USUAL_TARGETS)
    width = len(table.names or head[0][1])
    # A spreadsheet's empty margin and a data frame's unnamed index are not among "the first two".
    rows = [names] if sum(map(is_filled, table.names or [])) > 1 else [cells for _, cells in head]
    filled = sorted({index for cells in rows for index, cell in enumerate(cells[:width]) if is_filled(cell)})
    numbering = positions(names, ROW_NUMBER_NAMES)
    yield [index for index in filled if index not in numbering]
    yield filled
    yield range(width)


def column_label(table: Table, index: int) -> str:
    name = table.names[index].strip() if table.names and index < len(table.names) else ""
    return f"column {index + 1} ({shown(name)})" if name else f"column {index + 1}"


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
