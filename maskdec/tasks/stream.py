"""A task whose examples are read in order, and never held in memory all at once."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain, islice
from os import PathLike
from typing import Any, Self

from maskdec.data.pairs import FileFormat, Pair, split_names
from maskdec.tasks.generated import Example, GeneratedTask, as_example
from maskdec.tasks.user_code import REFERENCE, blaming, imported
from maskdec_io.domains import text_domain
from maskdec_io.pairs import each_pair, phones_side
from maskdec_io.table import Table
from modeling_maskdec.errors import MaskDecError, MaskDecWarning

HEAD_ROWS = 10_000  # kept in memory: the held-out pairs are found among them


@dataclass(frozen=True, kw_only=True)
class StreamTask(FileFormat, GeneratedTask):
    """`stream` is an iterable or a function that returns one, its name as `file.py:name`, or a file or a dataset."""

    name = "stream"
    private = ("stream",)

    stream: Any = None
    source_column: str | int = "source"
    target_column: str | int = "target"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.feature_column is not None:
            raise MaskDecError("a stream has no tags: for data.feature_column, name the pairs with --data.train")
        if not (callable(self.stream) or isinstance(self.stream, Iterable | PathLike)):
            raise MaskDecError(f"data.stream must be an iterable or a dataset's name, not {self.stream!r:.60}")

    @classmethod
    def from_record(cls, settings: dict[str, Any]) -> Self:
        raise MaskDecError("the model was trained on a stream, which it does not record: name pairs with --data FILE")

    def training_rows(self, start: int, stop: int) -> list[Pair]:
        return self._reader.rows(start, stop)

    def domain(self, symbols: set[str], longest: int) -> dict[str, Any]:
        """The first rows are only a sample of what it will learn."""
        return text_domain(symbols, longest, has_tags=False, has_words=False)

    def phones_side(self) -> str | None:
        first = next(self._file_rows(), None) if isinstance(self.opened, str | PathLike) else None
        return phones_side(first[2]) if first else None

    def candidates(self, split: str) -> list[Example]:
        return self._reader.head

    @cached_property
    def _reader(self) -> "Reader":
        return Reader(self)

    @cached_property
    def opened(self) -> Any:
        is_code = isinstance(self.stream, str) and REFERENCE.fullmatch(self.stream)
        return imported(self.stream, "data.stream") if is_code else self.stream

    def one_pass(self) -> Iterator[Example]:
        if isinstance(self.opened, str | PathLike):
            yield from self._as_read()
            return
        with blaming("data.stream"):
            rows = self.opened() if callable(self.opened) else self.opened
            if isinstance(rows, Mapping):  # a dataset with splits
                rows = rows["train"]
            for row in rows:
                yield as_example(self._renamed(row) if isinstance(row, Mapping) else row, "data.stream")

    def _file_rows(self) -> Iterator[tuple[Pair, Sequence[Any], Table]]:
        """The rows that `maskdec data` shows. Where the columns are left at their defaults, it finds them."""
        options = {one.name: getattr(self, one.name) for one in fields(FileFormat)}
        options |= {f"{role}_column": None for role in Pair._fields if options[f"{role}_column"] == role}
        split = "train" if split_names(self.opened) else None
        return each_pair(self.opened, split, FileFormat(**options), _warn, also="working")

    def _as_read(self) -> Iterator[Example]:
        for pair, cells, table in self._file_rows():
            working = cells[table.columns["working"]] if "working" in table.columns else None
            yield as_example((*pair, working) if working else pair, "data.stream")

    def _renamed(self, row: Mapping[Any, Any]) -> dict[str, Any]:
        for field, column in ("source_column", self.source_column), ("target_column", self.target_column):
            if column not in row:
                raise MaskDecError(f"data.{field} is {column!r}, but the stream's rows have {', '.join(map(str, row))}")
        return {**row, "source": row[self.source_column], "target": row[self.target_column]}


class Reader:
    """Gives training rows by their number. The stream starts again at its end, or to go back to an earlier row."""

    def __init__(self, task: StreamTask) -> None:
        self.task = task
        first_pass = task.one_pass()
        self.head = list(islice(first_pass, HEAD_ROWS))
        self.first_rows = [example for example in self.head if example.split == "train"]
        if not self.first_rows:
            raise MaskDecError("data.stream gave no rows to train on")
        self.rest, self.position = self._after_head(first_pass), len(self.first_rows)

    def rows(self, start: int, stop: int) -> list[Pair]:
        kept: list[Pair] = list(self.first_rows[start:stop])
        start += len(kept)
        if start >= stop:
            return kept
        if start < self.position:
            again = islice(self._another_pass(), len(self.head), None)
            self.rest, self.position = self._after_head(again), len(self.first_rows)
        rows = list(islice(self.rest, start - self.position, stop - self.position))
        self.position = stop
        return kept + rows

    def _after_head(self, first_pass: Iterator[Example]) -> Iterator[Example]:
        examples = chain(first_pass, self._later_passes())
        return (example for example in examples if example.split == "train")

    def _later_passes(self) -> Iterator[Example]:
        while len(self.head) < HEAD_ROWS:  # the head is all of it
            yield from self.head
        while True:
            yield from self._another_pass()

    def _another_pass(self) -> Iterator[Example]:
        examples = self.task.one_pass()
        first = next(examples, None)
        if first is None or isinstance(self.task.opened, Iterator):
            raise MaskDecError("data.stream cannot start again: pass the generator's function, not the generator")
        return chain([first], examples)


def _warn(message: str) -> None:
    warnings.warn(message, MaskDecWarning, stacklevel=2)
