"""Rows of cells: what every kind of input becomes before its pairs are picked out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

Row = tuple[int, Sequence[Any]]  # a line or row number, and the cells that start there
Warn = Callable[[str], None]


@dataclass
class Table:
    kind: str  # such as "TSV"
    rows: Iterator[Row]
    names: list[str] | None = None
    header_line: int | None = None
    keyed: bool = False  # cells were looked up by name, so no row can be ragged
    unit: str = "line"
    phones_column: int | None = None  # it holds symbols between spaces
    columns: dict[str, int] = field(default_factory=dict)  # the index for each role, once they are chosen

    def peek(self, count: int) -> list[Row]:
        """The first rows, which stay in the table."""
        head = list(islice(self.rows, count))
        self.rows = chain(head, self.rows)
        return head

    def label(self, index: int) -> str:
        name = self.names[index].strip() if self.names and index < len(self.names) else ""
        return f"column {index + 1} ({shown(name)})" if name else f"column {index + 1}"

    def roles(self) -> str:
        said = {role: index for role, index in self.columns.items() if role != "count" or self.kind != "lexicon"}
        return ", ".join(f"{role} from {self.label(index)}" for role, index in said.items())


def is_filled(cell: object) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else cell is not None


def shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 70 else f"{text[:67]}..."
