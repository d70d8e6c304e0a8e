"""Tasks that draw an example of a given length: the user's own function, and three short examples of one."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, islice, product
from operator import xor
from random import Random
from typing import Any, ClassVar, Self
from zlib import crc32

from maskdec.data.pairs import Pair
from maskdec.tasks.cases import Case, Cases, ReceptiveField
from maskdec.tasks.generated import PATIENCE, Example, GeneratedTask, as_example, different
from maskdec.tasks.user_code import blaming, imported
from modeling_maskdec.configuration_maskdec import MaskDecConfig
from modeling_maskdec.counters import Count
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.input_checks import quoted
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer

CHUNK_ROWS = 64  # each chunk of training rows has its own seed, so any row is a few draws away
LONGEST_CASE = 64  # no proof can run this many, so there is no need to count further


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

    def target_ids(self, pairs: Sequence[Pair], tokenizer: MaskDecTokenizer) -> list[list[int]]:
        """A source with a new symbol stays outside the domain, so only its target may have one too."""
        rows, unknown = super().target_ids(pairs, tokenizer), tokenizer.unk_token_id
        for pair, row in zip(pairs, rows, strict=True):
            if unknown in row and unknown not in tokenizer.encode_texts([pair.source])[0]:
                raise MaskDecError(
                    f"the model could never write the target {quoted(pair.target)}: add its symbols with data.symbols"
                )
        return rows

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
            yield as_example(self.draw(random, random.randint(shortest, longest)), "data.function")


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

    def record(self) -> dict[str, Any]:
        """With a fingerprint of the function that is the same for every seed."""
        return super().record() | {"fingerprint": crc32(repr(replace(self, seed=0)._chunk(0)).encode())}

    def checksum(self) -> int:
        if self._chunk(0) != self._chunk(0):  # processes would disagree on a batch, and a run could not resume
            raise MaskDecError("data.function must draw from its `random` argument alone, but it gave different rows")
        return super().checksum()

    @cached_property
    def _function(self) -> Any:
        return imported(self.function, "data.function") if isinstance(self.function, str) else self.function


@dataclass(frozen=True, kw_only=True)
class StringTask(DrawnTask):
    """Takes any string of an alphabet. Output i follows from the output before it, and the symbol at `place` i."""

    alphabet: ClassVar[str] = "abcdefghij"
    place: ClassVar[Count] = Count()

    @abstractmethod
    def example(self, source: str) -> tuple[Any, ...]: ...

    def draw(self, random: Random, length: int) -> Any:
        return self.example("".join(random.choices(self.alphabet, k=length)))

    def proof_cases(self, config: MaskDecConfig) -> Cases:
        """What a step sees of a long string, it sees of a piece of it. One symbol more can stand for all before."""
        field = ReceptiveField.of(config, [self.place])
        lengths = range(1, min(max(field.places_below, field.outputs) + field.places_above + 2, LONGEST_CASE) + 1)
        sources = ("".join(symbols) for length in lengths for symbols in product(self.alphabet, repeat=length))
        examples = (as_example(self.example(source), self.name) for source in sources)
        workings = ((one.source, [*one.working, *one.target, "<eos>"]) for one in examples)
        cases = (Case(source, tokens, range(len(tokens))) for source, tokens in workings)
        most = sum(len(self.alphabet) ** length * (length + 2) for length in lengths)
        return Cases(f"any string of {self.alphabet}", field.sight, most, cases, field=field, reverse=False)


@dataclass(frozen=True, kw_only=True)
class Copy(StringTask):
    name = "copy"

    def example(self, source: str) -> tuple[str, str]:
        return source, source


@dataclass(frozen=True, kw_only=True)
class Reverse(StringTask):
    name = "reverse"
    place = Count(from_end=True)

    def example(self, source: str) -> tuple[str, str]:
        return source, source[::-1]


@dataclass(frozen=True, kw_only=True)
class Parity(StringTask):
    """The answer is 1 if the count of 1s is odd. The working says after each bit whether it is so far."""

    name = "parity"
    alphabet = "01"
    writes_working = True

    def example(self, source: str) -> tuple[str, str, list[str]]:
        if source.strip("01"):
            raise MaskDecError(f"{quoted(source)} is not a string of bits, so it has no working")
        working = ["odd" if is_odd else "even" for is_odd in accumulate(map(int, source), xor)]
        return source, str(source.count("1") % 2), working

    def target_ids(self, pairs: Sequence[Pair], tokenizer: MaskDecTokenizer) -> list[list[int]]:
        return super().target_ids([as_example(self.example(pair.source), self.name) for pair in pairs], tokenizer)
