"""Tasks that draw an example of a given length: the user's own function, and three short examples of one."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice
from operator import xor
from random import Random
from typing import Any, Self

from maskdec.data.pairs import Pair
from maskdec.tasks.generated import PATIENCE, Example, GeneratedTask, as_example, different
from maskdec.tasks.user_code import blaming, imported
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.input_checks import quoted
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer

CHUNK_ROWS = 64  # each chunk of training rows has its own seed, so any row is a few draws away


@dataclass(frozen=True, kw_only=True)
class DrawnTask(GeneratedTask):
    """Each example's length is drawn evenly from `min_length` to `max_length`."""

    min_length: int = 1
    max_length: int = 10

    def __post_init__(self) -> None:
        if not 1 <= self.min_length <= self.max_length:
            raise MaskDecError(
                f"data.min_length must be from 1 to data.max_length ({self.max_length}), but is {self.min_length}"
            )

    @abstractmethod
    def draw(self, random: Random, length: int) -> Any:
        """`(source, target)` or `(source, target, working)`, from no other chance than `random`."""

    @property
    def trained_length(self) -> int:
        return self.max_length

    def require_at_most(self, limit: int) -> None:
        if self.max_length > limit:  # before drawing any
            raise MaskDecError(f"data.max_length is {self.max_length:,}, but model.max_source_length is {limit:,}")
        super().require_at_most(limit)

    def training_rows(self, start: int, stop: int) -> list[Pair]:
        firsts = range(start - start % CHUNK_ROWS, stop, CHUNK_ROWS)
        rows: list[Pair] = [example for first in firsts for example in self._chunk(first)]
        return rows[start % CHUNK_ROWS :][: stop - start]

    def candidates(self, split: str) -> Iterator[Example]:
        return self._examples(split, self.min_length, self.max_length)

    def pairs_of_length(self, length: int, count: int) -> list[Pair]:
        """At a trained length they are test pairs, unless it has so few sources that none is held out."""
        is_trained = self.min_length <= length <= self.max_length
        examples = self._examples(f"length {length}", length, length)
        return (different(examples, count, "test") if is_trained else []) or different(examples, count)

    def _chunk(self, first: int) -> list[Example]:
        examples = islice(self._examples(f"train {first}", self.min_length, self.max_length), PATIENCE)
        chunk = list(islice((example for example in examples if example.split == "train"), CHUNK_ROWS))
        if len(chunk) < CHUNK_ROWS:
            raise MaskDecError(f"the {self.name} task has too few different sources to train on")
        return chunk

    def _examples(self, stream: str, shortest: int, longest: int) -> Iterator[Example]:
        random = Random(f"{self.seed} {stream}")
        while True:
            yield as_example(self.draw(random, random.randint(shortest, longest)), f"data.{self.name}")


@dataclass(frozen=True, kw_only=True)
class FunctionTask(DrawnTask):
    """The user's own `function(random, length)`, or its name as `file.py:name`."""

    name = "function"
    private = ("function",)

    function: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (callable(self.function) or isinstance(self.function, str)):
            raise MaskDecError(f"data.function must be a function, such as my_task.py:draw, not {self.function!r:.60}")

    @classmethod
    def from_record(cls, settings: dict[str, Any]) -> Self:
        raise MaskDecError("the model does not record the function that it learned: name it with --function FILE:NAME")

    def draw(self, random: Random, length: int) -> Any:
        with blaming("data.function"):
            return self._function(random, length)

    def checksum(self) -> int:
        if self._chunk(0) != self._chunk(0):  # processes would disagree on a batch, and a run could not resume
            raise MaskDecError("data.function must draw from its `random` argument alone, but it gave different rows")
        return super().checksum()

    @cached_property
    def _function(self) -> Any:
        return imported(self.function, "data.function") if isinstance(self.function, str) else self.function


@dataclass(frozen=True, kw_only=True)
class Copy(DrawnTask):
    name = "copy"

    def draw(self, random: Random, length: int) -> tuple[str, str]:
        text = "".join(random.choices("abcdefghij", k=length))
        return text, text


@dataclass(frozen=True, kw_only=True)
class Reverse(DrawnTask):
    name = "reverse"

    def draw(self, random: Random, length: int) -> tuple[str, str]:
        text = "".join(random.choices("abcdefghij", k=length))
        return text, text[::-1]


@dataclass(frozen=True, kw_only=True)
class Parity(DrawnTask):
    """The answer is 1 if the count of 1s is odd. The working says after each bit whether it is so far."""

    name = "parity"
    writes_working = True

    def draw(self, random: Random, length: int) -> tuple[str, str, list[str]]:
        return _with_parity("".join(random.choices("01", k=length)))

    def target_ids(self, pairs: Sequence[Pair], tokenizer: MaskDecTokenizer) -> list[list[int]]:
        return super().target_ids([as_example(_with_parity(pair.source), self.name) for pair in pairs], tokenizer)


def _with_parity(bits: str) -> tuple[str, str, list[str]]:
    if bits.strip("01"):
        raise MaskDecError(f"{quoted(bits)} is not a string of bits, so it has no working")
    working = ["odd" if is_odd else "even" for is_odd in accumulate(map(int, bits), xor)]
    return bits, str(bits.count("1") % 2), working
