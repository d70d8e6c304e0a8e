"""Rows of cells: what every kind of input becomes before its pairs are picked out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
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
    has_phones: bool = False  # the second column holds symbols between spaces
    probabilities: dict[tuple[str, str], float] = field(default_factory=dict)  # of a lexicon's rows, as they are read

    def peek(self, count: int) -> list[Row]:
        """The first rows, which stay in the table."""
        head = list(islice(self.rows, count))
        self.rows = chain(head, self.rows)
        return head

    def places(self, numbers: Sequence[int]) -> str:
        """Such as `line 3 and 2 more`."""
        return f"{self.unit} {numbers[0]}" + (f" and {len(numbers) - 1:,} more" if len(numbers) > 1 else "")


def is_filled(cell: object) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else cell is not None


def mostly(votes: Iterable[object]) -> bool:
    """Whether more than half are true."""
    truths = [bool(vote) for vote in votes]
    return 2 * sum(truths) > len(truths)


def shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 70 else f"{text[:67]}..."
