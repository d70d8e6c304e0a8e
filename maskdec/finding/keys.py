"""The keys that a found mask can be made of, and the token that each of them shows to each step of the data."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from maskdec.contexts import Array
from maskdec.training.batches import Examples, Rows
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer

REACH = 4  # how far a key may lie from the step's own place
MOST_MARKS = 8  # in a source
NEARLY_ALL = 0.98  # of the pairs, since a few may be damaged
EVERY_STEP = slice(None)
# Beside its position, a step can count the symbols since the last mark, or all but those that no source has.
COLUMN, ADDED = "column", "position-added"


class Track(NamedTuple):
    """A row of tokens for each step, along which a key counts: `places[start : start + length]` in `Steps.tokens`."""

    counter: str  # the name of the counter that runs along it
    places: Array
    start: Array
    length: Array
    operand: int | str | None = None  # what the key's counter `operand` must be
    only: Sequence[int] = ()  # the tokens that it is made of, if not all


class Key(NamedTuple):
    """The token of a track whose count from one end, `times` over, is `factor * clock + shift`."""

    track: int
    shift: int
    clock: str | None = "position"  # a counter of the step; without one, every step sees the same token
    from_end: bool = False
    factor: int = 1
    times: int = 1
    row: int | None = None  # only the steps that have written this many marks see it

    @property
    def cost(self) -> float:
        """Of two keys that do equally well on short pairs, the plainer is likelier to hold on long ones."""
        unusual = (self.factor * self.times > 1) + (self.row is not None) + (self.clock not in ("position", None)) / 2
        return abs(self.shift) + 0.3 * self.from_end + 0.4 * (self.clock is None) + 2 * unusual + 0.01 * self.track


PREVIOUS = Key(0, -1)  # the token that a step is fed, which no mask can hide


class Steps:
    """Every decoder step of some pairs. *Marks* are tokens that cut a source into operands, or a target into rows."""

    def __init__(self, examples: Examples, tokenizer: MaskDecTokenizer) -> None:
        self.tokenizer, self.pairs = tokenizer, len(examples)
        self.symbols = list(map(tokenizer.symbol, self.spelled(range(len(tokenizer)))))
        self.sources, self.targets = source, target = _Side(examples.sources), _Side(examples.targets)
        self.pair, self.wanted = target.pair, target.ids
        self.tokens = np.r_[source.ids, target.ids, len(tokenizer)]  # place -1 stands for a missing key
        self.marks, self.mark_count = source.marks()
        self.row_marks, self.row_count = target.marks(ignored=tokenizer.eos_token_id)
        self.row = target.count_before(np.isin(target.ids, self.row_marks))
        self.working = tokenizer.convert_tokens_to_ids(list(tokenizer.working))
        shared = {self.symbols[token] for token in source.alphabet} & {self.symbols[one] for one in target.alphabet}
        self.kept = [token for token in source.alphabet if self.symbols[token] in shared]
        self.added = self.working or [
            token for token in target.alphabet if shared and self.symbols[token] not in shared
        ]
        self.added = [token for token in self.added if token != tokenizer.eos_token_id]

        self.clocks = {"position": np.arange(len(target.ids)) - target.start[self.pair]}
        if self.added:
            self.clocks[ADDED] = target.count_before(~np.isin(target.ids, self.added))
        if self.row_marks:
            self.clocks[COLUMN] = np.arange(len(target.ids)) - target.part(self.row_marks, self.pair, self.row)[0]
        self.tracks = list(self._tracks())

    def spelled(self, tokens: Iterable[int]) -> list[str]:
        return self.tokenizer.convert_ids_to_tokens(list(map(int, tokens)))

    def _tracks(self) -> Iterator[Track]:
        """What has been written, each operand, the whole source, and its marks or the symbols that targets keep."""
        source, everywhere = self.sources, np.arange(len(self.tokens))
        yield Track("written", everywhere, len(source.ids) + self.targets.start[self.pair], self.clocks["position"])
        operands: dict[int | str, Array | int] = {one: one for one in range(self.mark_count + 1) if self.mark_count}
        operands |= {"row": self.row, "row+1": self.row + 1} if self.marks and self.row_marks else {}
        for operand, number in operands.items():
            yield Track("index", everywhere, *source.part(self.marks, self.pair, number), operand)
        yield Track("position", everywhere, source.start[self.pair], source.length[self.pair])
        marks_vary = 0 < self.mark_count < len(self.marks)
        some_are_dropped = 0 < len(self.kept) < len({*source.alphabet} - {*self.marks})
        for counter, tokens in [("mark", self.marks)] * marks_vary + [("kept", self.kept)] * some_are_dropped:
            (places,) = np.isin(source.ids, tokens).nonzero()
            lengths = np.bincount(source.pair[places], minlength=self.pairs)
            yield Track(counter, places, (lengths.cumsum() - lengths)[self.pair], lengths[self.pair], only=tokens)

    def candidates(self) -> Iterator[Key]:
        yield from (Key(0, -back) for back in range(2, REACH + 2))
        if self.working:  # an answer can read the working that it follows
            yield from (Key(0, shift, ADDED) for shift in (-1, 0))
        rows = [None, *range(self.row_count + 1)] if self.row_count else [None]
        for number, track in list(enumerate(self.tracks))[1:]:
            for from_end, row in product((False, True), rows) if track.length.any() else ():
                yield from (Key(number, shift, None, from_end, row=row) for shift in range(REACH - 1))
                for clock, shift in product(self.clocks, range(-REACH, REACH + 1)):
                    yield Key(number, shift, clock, from_end, row=row)
                for multiple, shift in product((2, 3), range(1 - REACH, REACH)) if row is None else ():
                    yield Key(number, shift, "position", from_end, factor=multiple)
                    yield Key(number, shift, "position", from_end, times=multiple)

    def places(self, key: Key, steps: Array | slice = EVERY_STEP) -> Array:
        """Where in `tokens` the key is for each step, or -1."""
        track = self.tracks[key.track]
        length = track.length[steps]
        count = key.shift + (key.factor * self.clocks[key.clock][steps] if key.clock else np.zeros_like(length))
        if key.times > 1:
            count = np.where(count % key.times, -1, count // key.times)
        present = (count >= 0) & (count < length)
        if key.row is not None:
            present &= self.row[steps] == key.row
        index = track.start[steps] + (length - 1 - count if key.from_end else count)
        return np.where(present, track.places.take(index, mode="clip"), -1)

    def contexts(self, keys: Sequence[Key], steps: Array | slice = EVERY_STEP) -> Array:
        """A sum of one random number for each key and its token, so the contexts of two lists of keys add up."""
        return sum(self.hashed(key, self.places(key, steps)) for key in keys)  # type: ignore[return-value]

    def hashed(self, key: Key, places: Array) -> Array:
        return _random_numbers(key, len(self.symbols) + 1)[self.tokens[places]]


@cache
def _random_numbers(key: Key, count: int) -> Array:
    return np.random.default_rng([*repr(key).encode()]).integers(2**63, size=count)


class _Side:
    """The sources or the targets, end to end."""

    def __init__(self, rows: Rows) -> None:
        self.ids, self.start, self.length = (part.long().numpy() for part in rows)
        self.pair = np.repeat(np.arange(len(self.start)), self.length)
        self.alphabet: list[int] = np.bincount(self.ids).nonzero()[0].tolist()

    def __iter__(self) -> Iterator[list[int]]:
        ids = self.ids.tolist()
        return (ids[start : start + length] for start, length in zip(self.start, self.length, strict=True))

    def marks(self, ignored: int | None = None) -> tuple[list[int], int]:
        """The marks, and how many of them each text has, or 0 if that varies.

        A mark comes equally often in each text, or else only between other tokens and never twice in a row.
        """
        fixed = [token for token in self.alphabet if token != ignored and self._fixed_count([token])]
        last = self.start + self.length - 1 - (ignored is not None)
        outside = np.r_[self.ids[self.start], self.ids[last], self.ids[1:][self.ids[1:] == self.ids[:-1]]]
        counts = np.bincount(self.ids)
        is_inner = (np.bincount(outside, minlength=len(counts)) <= (1 - NEARLY_ALL) * counts / 4) & (counts >= 30)
        inner = [token for token in self.alphabet if is_inner[token] and token not in (*fixed, ignored)]
        for marks in fixed + inner, fixed:
            if count := self._fixed_count(marks):
                return marks, count
        return inner, 0

    def count_before(self, counted: np.ndarray) -> Array:
        """For each token, how many of the earlier ones in its text are `counted`."""
        before = counted.cumsum() - counted
        return before - before[self.start[self.pair]]

    def part(self, marks: list[int], pair: Array, number: Array | int) -> tuple[Array, Array]:
        """The start and the length of what follows that many marks in those texts."""
        (cuts,) = np.isin(self.ids, marks).nonzero()
        start, stop = self.start[pair], self.start[pair] + self.length[pair]
        cut = np.searchsorted(cuts, self.start)[pair] + number
        cuts = np.r_[cuts, len(self.ids)]
        start = np.where(number == 0, start, cuts.take(cut - 1, mode="clip") + 1)
        return start, (np.minimum(cuts.take(cut, mode="clip"), stop) - start).clip(min=0)

    def _fixed_count(self, tokens: list[int]) -> int:
        """How many of these tokens nearly every text has, or 0."""
        texts = np.bincount(np.bincount(self.pair[np.isin(self.ids, tokens)], minlength=len(self.start)))
        count = int(texts.argmax())
        return count if texts[count] >= NEARLY_ALL * len(self.start) and count <= MOST_MARKS else 0
