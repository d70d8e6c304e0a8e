"""The mask patterns. The `repr` of a pattern or a counter is its saved form, which `parse` reads back."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add, and_
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .bands import Band, Coordinates, Pattern
from .counters import ABSENT, Count, Tokens, as_tokens, is_among, token_ids
from .errors import MaskDecError

MOST_PARTS = 128
TERM = r"(?:([0-9]{1,3})\*)?([^\W\d]\w*)"  # a counter, or a multiple of one


class Target(NamedTuple):
    """The value that a key's `counter` must have: a sum of multiples of the query's counters, plus `shift`."""

    counter: str
    terms: tuple[tuple[int, str], ...]  # each a factor and a counter
    shift: int

    @classmethod
    def of(cls, counter: str, written: object) -> "Target":
        if type(written) is int and 0 <= written < -ABSENT // 2:
            return cls(counter, (), written)
        text = written.replace(" ", "") if isinstance(written, str) else ""
        parts = re.fullmatch(rf"(?P<terms>{TERM}([+-]{TERM})?)(?P<shift>[+-][0-9]{{1,8}})?", text)
        if not parts:
            raise MaskDecError(
                f"At: {counter} takes a whole number, or a counter such as 'row-1', '2*position+1' or 'row+column', "
                f"not {written!r}."
            )
        terms = re.findall(f"([+-]?){TERM}", parts["terms"])
        factors = tuple((int(sign + (factor or "1")), name) for sign, factor, name in terms)
        return cls(counter, factors, int(parts["shift"] or 0))

    def value(self, query: Coordinates) -> Tensor:
        if not self.terms:
            return torch.full_like(query["is_token"], self.shift)
        total = reduce(add, (query[name] if factor == 1 else factor * query[name] for factor, name in self.terms))
        return total + self.shift if self.shift else total

    def __repr__(self) -> str:
        terms = [f"{factor:+}*{name}".replace("+1*", "+").replace("-1*", "-") for factor, name in self.terms]
        text = "".join(terms).removeprefix("+") + (f"{self.shift:+}" if self.shift else "")
        return f"{self.counter}={text if self.terms else self.shift!r}"


@dataclass(frozen=True, init=False, repr=False)
class At(Pattern):
    """A query sees the keys whose counters have the given values, such as `At(column="column", row="row-1")`.

    Each keyword is a counter of the key. Its value is a number, or is made of the query's counters.
    `before` and `after` widen the first of them to a window.
    """

    targets: tuple[Target, ...]
    before: int
    after: int

    def __init__(self, *, before: int = 0, after: int = 0, **targets: int | str) -> None:
        if len(targets) not in (1, 2, 3):
            raise MaskDecError("At takes one to three counters, as in At(place='column', operand=0).")
        _require_counts(self, "before", before)
        _require_counts(self, "after", after)
        vars(self).update(targets=tuple(map(Target.of, targets, targets.values())), before=before, after=after)

    def bands(self, query: Coordinates, key: Coordinates) -> list[Band]:
        coordinate = _as_one_number([key[target.counter] for target in self.targets])
        centre = _as_one_number([target.value(query) for target in self.targets])
        band = Band(coordinate, centre - self.before, centre + self.after, range(-self.before, self.after + 1))
        read = [query[name] for target in self.targets for _, name in target.terms]
        return [band.only_for(reduce(torch.minimum, read) >= 0) if read else band]  # who lacks a counter sees nothing

    def still_sees(self, least: Coordinates, key: Coordinates) -> Tensor:
        seen = super().still_sees(least, key)
        for target, before, after in zip(self.targets, (self.before, 0, 0), (self.after, 0, 0), strict=False):
            if all(factor > 0 for factor, _ in target.terms):
                seen = seen & (key[target.counter] >= target.value(least) - before)
            if not target.terms:
                seen = seen & (key[target.counter] <= target.shift + after)
        return seen

    def __repr__(self) -> str:
        widths = [f"{name}={getattr(self, name)}" for name in ("before", "after") if getattr(self, name)]
        return f"At({', '.join([*map(repr, self.targets), *widths])})"


def _as_one_number(counts: list[Tensor]) -> Tensor:
    """Several counts as the digits of one number, lowest first, so that one search finds them all."""
    if len(counts) < 3:
        return counts[0] if len(counts) == 1 else counts[0] + counts[1] * 2**32
    first, second, third = counts  # 21 bits each leave no room for ABSENT, which therefore makes the top digit negative
    return (
        first
        + second * 2**21
        + torch.where(torch.minimum(first, second) == ABSENT, ABSENT, third).clamp(min=-(2**20)) * 2**42
    )


class _ShortForm(At):
    """`At` around the query's own value of one built-in counter."""

    counter: str

    def __init__(self, *unnamed: int, before: int | None = None, after: int | None = None) -> None:
        if unnamed or before is None or after is None:
            name = type(self).__name__
            raise MaskDecError(f"{name} takes its two arguments by name, as in {name}(before=1, after=0).")
        super().__init__(before=before, after=after, **{self.counter: self.counter})

    def __repr__(self) -> str:
        return f"{type(self).__name__}(before={self.before}, after={self.after})"


class Window(_ShortForm):
    """A query sees its own position, `before` earlier ones and `after` later ones."""

    counter = "position"


class Place(_ShortForm):
    """A digit or decoder step sees the digits of its own place, of `before` lower and of `after` higher places."""

    counter = "place"


@dataclass(frozen=True)
class Causal(Pattern):
    """A query sees its own position and all earlier ones."""

    def bands(self, query: Coordinates, key: Coordinates) -> list[Band]:
        return Prefix(0).bands(query, key)


@dataclass(frozen=True)
class Prefix(Pattern):
    """Every query sees the first `length` positions. The later ones are causal."""

    length: int

    def __post_init__(self) -> None:
        _require_counts(self, "length", self.length)

    def bands(self, query: Coordinates, key: Coordinates) -> list[Band]:
        last = query["position"].clamp(min=self.length - 1)
        return [Band(key["position"], torch.zeros_like(last), last, range(1))]


@dataclass(frozen=True)
class Chunked(Pattern):
    """The positions are cut into chunks of `size`. A query sees its own chunk, and `before` earlier ones."""

    size: int
    before: int = 0

    def __post_init__(self) -> None:
        _require_counts(self, "size", self.size, least=1)
        _require_counts(self, "before", self.before)

    def bands(self, query: Coordinates, key: Coordinates) -> list[Band]:
        chunk = query["position"] // self.size
        return [Band(key["position"] // self.size, chunk - self.before, chunk, range(-self.before, 1))]

    def still_sees(self, least: Coordinates, key: Coordinates) -> Tensor:
        return key["position"] // self.size >= least["position"] // self.size - self.before


@dataclass(frozen=True, init=False, repr=False)
class When(Pattern):
    """Only a query whose counters have these values sees anything, as in `At(row="row-1") & When(column=[0, 1])`."""

    values: tuple[tuple[str, tuple[int, ...]], ...]

    def __init__(self, **values: int | Sequence[int]) -> None:
        listed = {name: tuple(value) if isinstance(value, Sequence) else (value,) for name, value in values.items()}
        if not listed or not all(listed.values()):
            raise MaskDecError("When takes a value for one counter or more, as in When(column=0).")
        for name, choices in listed.items():
            _require_counts(self, name, *choices)
        vars(self).update(values=tuple(listed.items()))

    def condition(self, query: Coordinates) -> Tensor:
        return reduce(and_, (is_among(query[name], choices) for name, choices in self.values))

    def bands(self, query: Coordinates, key: Coordinates) -> list[Band]:
        return [_everything(query, key).only_for(self.condition(query))]

    def __repr__(self) -> str:
        return f"When({', '.join(f'{name}={list(one) if one[1:] else one[0]}' for name, one in self.values)})"


@dataclass(frozen=True)
class Strided(Pattern):
    """A query sees the positions that lie a multiple of `stride` away."""

    stride: int

    def __post_init__(self) -> None:
        _require_counts(self, "stride", self.stride, least=1)

    def bands(self, query: Coordinates, key: Coordinates) -> list[Band]:
        return [_matching(query["position"] % self.stride, key["position"] % self.stride)]


@dataclass(frozen=True, kw_only=True)
class Global(Pattern):
    """Every query sees the `first` positions and the `tokens`. With `sees_all`, those see every key in turn."""

    first: int = 0
    tokens: Tokens = ()
    sees_all: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "tokens", as_tokens("Global", self.tokens))
        _require_counts(self, "first", self.first)
        if not isinstance(self.sees_all, bool):
            raise MaskDecError(f"Global: sees_all must be True or False, not {self.sees_all!r}.")
        if not (self.first or self.tokens):
            raise MaskDecError("Global needs first= or tokens= to say which tokens are global.")

    def bands(self, query: Coordinates, key: Coordinates) -> list[Band]:
        bands = [_matching(torch.ones_like(query["is_token"]), self._is_global(key).long())]
        if self.sees_all:
            bands.append(_everything(query, key).only_for(self._is_global(query)))
        return bands

    def still_sees(self, least: Coordinates, key: Coordinates) -> Tensor:
        if self.sees_all and self.tokens:
            return super().still_sees(least, key)
        return self._is_global(key) | (least["position"] < self.first)

    def _is_global(self, token: Coordinates) -> Tensor:
        leading = token["position"] < self.first
        return leading | is_among(token["ids"], self.tokens) if self.tokens else leading


@dataclass(frozen=True)
class Segments(Pattern):
    """Segment i sees the segments listed in `sees[i]`. With no table, each is a packed example that sees itself."""

    sees: tuple[tuple[int, ...], ...] | None = None

    def __post_init__(self) -> None:
        if self.sees is None:
            return
        object.__setattr__(self, "sees", tuple(tuple(row) for row in self.sees))
        _require_counts(self, "sees", *(segment for row in self.sees for segment in row))
        if not any(self.sees):
            raise MaskDecError("Segments: the table lets no segment see any other.")

    def bands(self, query: Coordinates, key: Coordinates) -> list[Band]:
        segment = query["segment"]
        if self.sees is None:
            return [_matching(segment, key["segment"])]
        return [
            _matching(torch.full_like(segment, seen), key["segment"]).only_for(segment == viewer)
            for viewer, row in enumerate(self.sees)
            for seen in row
        ]


def _matching(wanted: Tensor, coordinate: Tensor) -> Band:
    return Band(coordinate, wanted, wanted, range(1))


def _everything(query: Coordinates, key: Coordinates) -> Band:
    return _matching(torch.ones_like(query["is_token"]), torch.ones_like(key["is_token"]))


def _require_counts(pattern: Pattern, name: str, *values: object, least: int = 0) -> None:
    for value in values:
        if type(value) is not int or not least <= value < -ABSENT // 2:
            raise MaskDecError(f"{type(pattern).__name__}: {name} takes whole numbers from {least} up, not {value!r}.")


PATTERNS: dict[str, type] = {
    kind.__name__: kind for kind in (Window, Place, At, Causal, Prefix, Chunked, Strided, Global, Segments, When)
}


def parse_pattern(text: str, vocabulary: Sequence[str] | None = None) -> Pattern:
    """Read text such as `Window(before=2, after=0) | Global(first=1)`. A vocabulary turns spelled tokens into ids."""
    return _parse("pattern", PATTERNS, text, vocabulary)


def parse_counter(text: str, vocabulary: Sequence[str] | None = None) -> Count:
    return _parse("counter", {"Count": Count}, text, vocabulary)


def _parse(noun: str, kinds: dict[str, type], text: str, vocabulary: Sequence[str] | None) -> Any:
    """None of the text is executed."""

    def build(node: ast.expr) -> Any:
        match node:
            case ast.BinOp(left, ast.BitOr(), right):
                return build(left) | build(right)
            case ast.BinOp(left, ast.BitAnd(), right):
                return build(left) & build(right)
            case ast.Call(ast.Name(name), args, keywords) if name in kinds:
                named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
                return with_ids(kinds[name](*map(ast.literal_eval, args), **named))
        raise MaskDecError(f"expected {', '.join(kinds)}, joined by & and |, but found `{ast.unparse(node):.60}`.")

    def with_ids(part: Any) -> Any:
        spelled = vars(part).keys() & {"tokens", "since"}
        if vocabulary is None or not spelled:
            return part
        return replace(part, **{name: token_ids(getattr(part, name), vocabulary) for name in spelled})

    try:
        if text.count("|") + text.count("&") >= MOST_PARTS:
            raise MaskDecError(f"it has more than {MOST_PARTS} parts.")
        return build(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError) as error:
        raise MaskDecError(f"Cannot read the {noun} {text!r:.200}: {error}") from None
