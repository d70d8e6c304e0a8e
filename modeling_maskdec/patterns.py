"""The mask patterns. The `repr` of a pattern or a counter is its saved form, which `parse` reads back."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .bands import Band, Coordinates, Pattern
from .counters import ABSENT, Count, Tokens, as_tokens, is_among, token_ids
from .errors import MaskDecError

MOST_PARTS = 128
PAIRING = 2**32  # two counters make one coordinate, as the two digits of a number in this base


class Target(NamedTuple):
    """The value that a key's `counter` must have: the query's counter `follows` plus `shift`, or `shift` alone."""

    counter: str
    follows: str | None
    shift: int

    @classmethod
    def of(cls, counter: str, written: object) -> "Target":
        if type(written) is int and 0 <= written < -ABSENT // 2:
            return cls(counter, None, written)
        parts = isinstance(written, str) and re.fullmatch(r"([^\W\d]\w*)([+-][0-9]{1,8})?", written.replace(" ", ""))
        if not parts:
            raise MaskDecError(f"At: {counter} takes a whole number, or a counter such as 'row-1', not {written!r}.")
        return cls(counter, parts[1], int(parts[2] or 0))

    def value(self, query: Coordinates) -> Tensor:
        if self.follows is None:
            return torch.full_like(query["real"], self.shift)
        return query[self.follows] + self.shift if self.shift else query[self.follows]

    def __repr__(self) -> str:
        shift = f"{self.shift:+}" if self.shift else ""
        return f"{self.counter}={self.shift if self.follows is None else self.follows + shift!r}"


@dataclass(frozen=True, init=False, repr=False)
class At(Pattern):
    """A query sees the keys whose counters have the given values, such as `At(column="column", row="row-1")`.

    Each keyword is a counter of the key. Its value is a number, or one of the query's counters with a shift.
    `before` and `after` widen the first of them to a window.
    """

    targets: tuple[Target, ...]
    before: int
    after: int

    def __init__(self, *, before: int = 0, after: int = 0, **targets: int | str) -> None:
        if len(targets) not in (1, 2):
            raise MaskDecError("At takes one or two counters, as in At(place='column', operand=0).")
        _require_counts(self, "before", before)
        _require_counts(self, "after", after)
        vars(self).update(targets=tuple(map(Target.of, targets, targets.values())), before=before, after=after)

    def bands(self, query: Coordinates, key: Coordinates) -> list[Band]:
        first, *others = self.targets
        coordinate, centre = key[first.counter], first.value(query)
        least = centre
        for other in others:
            value = other.value(query)
            coordinate, centre = coordinate + key[other.counter] * PAIRING, centre + value * PAIRING
            least = torch.minimum(least, value)
        band = Band(coordinate, centre - self.before, centre + self.after, range(-self.before, self.after + 1))
        return [band.only_for(least > ABSENT // 2)]  # a query that lacks a counter sees nothing

    def still_sees(self, least: Coordinates, key: Coordinates) -> Tensor:
        seen = super().still_sees(least, key)
        for target, (before, after) in zip(self.targets, [(self.before, self.after), (0, 0)], strict=False):
            seen = seen & (key[target.counter] >= target.value(least) - before)
            if target.follows is None:
                seen = seen & (key[target.counter] <= target.shift + after)
        return seen

    def __repr__(self) -> str:
        widths = [f"{name}={getattr(self, name)}" for name in ("before", "after") if getattr(self, name)]
        return f"At({', '.join([*map(repr, self.targets), *widths])})"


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
        everyone = torch.ones_like(query["real"])
        bands = [_matching(everyone, self._is_global(key).long())]
        if self.sees_all:
            bands.append(_matching(everyone, torch.ones_like(key["real"])).only_for(self._is_global(query)))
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


def _require_counts(pattern: Pattern, name: str, *values: object, least: int = 0) -> None:
    for value in values:
        if type(value) is not int or not least <= value < -ABSENT // 2:
            raise MaskDecError(f"{type(pattern).__name__}: {name} takes whole numbers from {least} up, not {value!r}.")


PATTERNS: dict[str, type] = {kind.__name__: kind for kind in (Window, Place, At, Strided, Global, Segments)}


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
