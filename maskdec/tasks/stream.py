"""A task whose examples are read in order, and never held in memory all at once."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

from maskdec.data.pairs import Pair
from maskdec.tasks.generated import Example, GeneratedTask, as_example
from maskdec.tasks.user_code import REFERENCE, blaming, imported
from maskdec_io.domains import text_domain
from modeling_maskdec.errors import MaskDecError

HEAD_ROWS = 10_000  # kept in memory: the held-out pairs are found among them


@dataclass(frozen=True, kw_only=True)
class StreamTask(GeneratedTask):
    """`stream` is an iterable or a function that returns one, its name as `file.py:name`, or a dataset to stream."""

    name = "stream"
    private = ("stream",)

    stream: Any = None
    source_column: str = "source"
    target_column: str = "target"

    def __post_init__(self) -> None:
        if not (callable(self.stream) or isinstance(self.stream, Iterable)):
            raise MaskDecError(f"data.stream must be an iterable or a dataset's name, not {self.stream!r:.60}")

    @classmethod
    def from_record(cls, settings: dict[str, Any]) -> Self:
        raise MaskDecError("the model was trained on a stream, which it does not record: name pairs with --data FILE")

    def training_rows(self, start: int, stop: int) -> list[Pair]:
        return self._reader.rows(start, stop)

    def domain(self, symbols: set[str], longest: int) -> dict[str, Any]:
        """The first rows are only a sample of what it will learn."""
        return text_domain(symbols, longest, has_tags=False, has_words=False)

    def candidates(self, split: str) -> list[Example]:
        return self._reader.head

    @cached_property
    def _reader(self) -> "Reader":
        return Reader(self)

    @cached_property
    def opened(self) -> Any:
        if not isinstance(self.stream, str):
            return self.stream
        return imported(self.stream, "data.stream") if REFERENCE.fullmatch(self.stream) else _dataset(self.stream)

    def one_pass(self) -> Iterator[Example]:
        with blaming("data.stream"):
            rows = self.opened() if callable(self.opened) else self.opened
            if isinstance(rows, Mapping):  # a dataset with splits
                rows = rows["train"]
            for row in rows:
                yield as_example(self._renamed(row) if isinstance(row, Mapping) else row, "data.stream")

    def _renamed(self, row: Mapping[str, Any]) -> dict[str, Any]:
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


def _dataset(name: str) -> Any:
    import datasets  # a second of imports that other tasks do not need

    path = Path(name)
    with blaming("data.stream"):
        if path.is_file():
            return datasets.load_dataset(str(path.resolve().parent), data_files=path.name, streaming=True)
        if (path / "dataset_dict.json").exists() or (path / "state.json").exists():
            return datasets.load_from_disk(name)  # mapped from the disk
        return datasets.load_dataset(name, streaming=True)
