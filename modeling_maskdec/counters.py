"""Where each token stands: the counters that patterns and position encodings read."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .errors import MaskDecError
from .spelling import DEFAULT_VOCABULARY, DIGITS

ABSENT = -(2**30)  # the value of a counter that a token does not have, far outside any window
PROMPT = 2**24  # the id of a learned vector in front of the source, beyond any vocabulary
# `is_token` is 0 at padding. `order` counts the tokens before, and `position` those in the same packed example.
BUILT_IN = ("ids", "is_token", "order", "position", "segment")

Tokens = int | str | Iterable[int | str]  # one or several, each as its id or its text


def as_tokens(name: str, given: Tokens) -> tuple[int | str, ...]:
    tokens = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    for token in tokens:
        if not (isinstance(token, str) or (type(token) is int and 0 <= token < -ABSENT)):
            raise MaskDecError(f"{name} takes tokens, as text or as whole numbers from 0 up, not {token!r}.")
    return tokens


def token_ids(tokens: Tokens, vocabulary: Sequence[str] = DEFAULT_VOCABULARY) -> tuple[int, ...]:
    tokens = as_tokens("A pattern", tokens)
    for token in tokens:
        if isinstance(token, str) and token not in vocabulary:
            raise MaskDecError(f"the token {token!r} is not in the vocabulary.")
    return tuple(vocabulary.index(token) if isinstance(token, str) else token for token in tokens)


def is_among(ids: Tensor, tokens: Any) -> Tensor:
    """Neighbouring ids, such as the digits', are compared as one range. The `tokens` have been checked already."""
    wanted = {token if type(token) is int else token_ids(token)[0] for token in tokens}
    firsts, lasts = (sorted(token for token in wanted if token + side not in wanted) for side in (-1, 1))
    ranges = zip(firsts, lasts, strict=True)
    tests = [ids == first if first == last else (ids >= first) & (ids <= last) for first, last in ranges]
    return any_of(tests) if tests else torch.zeros_like(ids, dtype=torch.bool)


def any_of(conditions: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.or_, conditions)


def running_count(counted: Tensor, restarts: Tensor | None = None, start: Tensor | int = 0) -> Tensor:
    """How many of [B, L] tokens are `counted` so far. It runs on from `start`, and a restart's token counts afresh."""
    total = counted.cumsum(1) + start
    if restarts is None:
        return total
    if counted.shape[1] == 1:  # one decoding step
        return torch.where(restarts, counted.long(), total)
    run = restarts.cumsum(1)
    # Each run's total before its first token. The tokens that start no run all write a 0 for run 0.
    before_run = torch.cat([torch.zeros_like(total[:, :1]), total], dim=1)
    before_run = before_run.scatter(1, run * restarts, (total - counted.long()) * restarts)
    return total - before_run.gather(1, run)


@dataclass(frozen=True, repr=False)
class Count:
    """A counter: how many `tokens` come before each token, after the last of `since`. No `tokens` means all.

    With `from_end`, it counts those that come after, up to the next of `since`. A source token in `since` has no value.
    With `unbroken`, every other token than `tokens` is as one of `since`. Each token counts `times` over.
    A decoder step has the value of the token that it writes, so the tokens written so far move its mask.
    """

    tokens: Tokens = ()
    since: Tokens = ()
    from_end: bool = False
    unbroken: bool = False
    times: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "tokens", as_tokens("Count", self.tokens))
        object.__setattr__(self, "since", as_tokens("Count: since", self.since))
        for name in ("from_end", "unbroken"):
            if not isinstance(getattr(self, name), bool):
                raise MaskDecError(f"Count: {name} must be True or False, not {getattr(self, name)!r}.")
        if type(self.times) is not int or not 1 <= self.times <= 64:
            raise MaskDecError(f"Count: times must be a whole number from 1 to 64, not {self.times!r}.")

    @property
    def restarts(self) -> bool:
        return bool(self.since) or self.unbroken

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in vars(self).items() if value != getattr(Count, name))
        return f"Count({', '.join(given)})"

    def of_source(self, ids: Tensor, is_token: Tensor, examples: Tensor | None) -> Tensor:
        if self.from_end:
            backwards = ids.flip(1), is_token.flip(1), None if examples is None else examples.flip(1)
            return replace(self, from_end=False).of_source(*backwards).flip(1)
        counted, restarts = self._marks(ids, is_token, _example_starts(is_token, examples))
        value = running_count(counted, restarts) - counted.long()
        return value.masked_fill(self._restarts_at(ids), ABSENT) if self.restarts else value

    def of_steps(self, ids: Tensor, written: Tensor, starts: Tensor | None, start: Tensor | int) -> Tensor:
        """A step is fed the token before its own. `written` is False at <bos> and at padding."""
        return running_count(*self._marks(ids, written, starts), start)

    def _marks(self, ids: Tensor, is_token: Tensor, restarts: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """What each token adds to the count, and which tokens start it again."""
        counted = is_token & is_among(ids, self.tokens) if self.tokens else is_token
        if self.restarts:
            resets = is_token & self._restarts_at(ids)
            counted, restarts = counted & ~resets, resets if restarts is None else resets | restarts
        return counted if self.times == 1 else counted.long() * self.times, restarts

    def _restarts_at(self, ids: Tensor) -> Tensor:
        if not (self.unbroken and self.tokens):
            return is_among(ids, self.since)
        return ~is_among(ids, set(token_ids(self.tokens)) - set(token_ids(self.since)))


# A digit's distance from the start of its number. Unless a model declares its own `place`, step i has place i.
PLACE = Count(tuple(DIGITS), unbroken=True)


def names_with(counters: Iterable[str]) -> tuple[str, ...]:
    """The coordinates of a layout with these counters, in the order of its table."""
    return tuple(dict.fromkeys([*BUILT_IN, "place", *counters]))


def _example_starts(is_token: Tensor, examples: Tensor | None) -> Tensor | None:
    return None if examples is None else is_token & (examples != examples.roll(1, dims=1))


@dataclass(frozen=True)
class Layout:
    """The coordinates of a batch of tokens. `layout["position"]` and every other one have shape [B, L].

    They are one [B, coordinates, L] tensor, so that beam search can repeat it along with the encoder's output.
    """

    table: Tensor
    names: tuple[str, ...] = names_with(())
    has_prompt: bool = False

    @classmethod
    def of(
        cls,
        input_ids: Tensor,
        pad_token_id: int | None = None,
        *,
        attention_mask: Tensor | None = None,
        segment_ids: Tensor | None = None,
        packed: bool = False,
        counters: Mapping[str, Count] = {},
    ) -> "Layout":
        """Lay out a source. With `packed`, each segment is an example of its own and counts from 0."""
        ids = input_ids.long()
        if attention_mask is None:
            attention_mask = torch.ones_like(ids) if pad_token_id is None else ids != pad_token_id
        is_token = attention_mask.bool()
        segment = torch.zeros_like(ids) if segment_ids is None else segment_ids
        examples = segment if packed else None
        starts = _example_starts(is_token, examples)
        position = (running_count(is_token, starts) - 1).clamp(min=0)
        counts = {
            name: count.of_source(ids, is_token, examples) for name, count in {"place": PLACE, **counters}.items()
        }
        return cls._join((ids, is_token, is_token.cumsum(1) - 1, position, segment), counts)

    @classmethod
    def of_steps(
        cls,
        ids: Tensor,
        *,
        attention_mask: Tensor | None = None,
        segment_ids: Tensor | None = None,
        packed: bool = False,
        counters: Mapping[str, Count] = {},
        after: "Layout | None" = None,
    ) -> "Layout":
        """Lay out the decoder steps that are fed `ids`, counting on from the last step of `after`."""
        is_token = torch.ones_like(ids) if attention_mask is None else attention_mask.bool().long()
        order = is_token.cumsum(1) + (-1 if after is None else after["order"][:, -1:])
        starts = _example_starts(is_token.bool(), segment_ids) if packed else None
        position = (order if starts is None else running_count(is_token, starts) - 1).clamp(min=0)
        counts, written = {"place": position}, is_token.bool() & (position > 0)
        for name, count in counters.items():
            start = 0 if after is None else after[name][:, -1:]
            counts[name] = count.of_steps(ids, written, starts, start)
        segment = torch.zeros_like(ids) if segment_ids is None else segment_ids
        return cls._join((ids, is_token, order, position, segment), counts)

    @classmethod
    def of_range(cls, start: int, stop: int, device: torch.device | str | None = None) -> "Layout":
        """Lay out steps `start` to `stop` of one unpadded sequence whose tokens are not known."""
        return cls.of_steps(torch.full((1, stop), ABSENT, device=device)).map(lambda table: table[..., start:])

    @classmethod
    def _join(cls, built_in: Iterable[Tensor], counts: dict[str, Tensor]) -> "Layout":
        return cls(torch.stack(torch.broadcast_tensors(*built_in, *counts.values()), dim=1), (*BUILT_IN, *counts))

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.names:
            raise MaskDecError(f"The layout has no counter {name!r}. Make it with counters={{{name!r}: Count(...)}}.")
        return self.table.select(1, self.names.index(name))

    @property
    def length(self) -> int:
        return self.table.shape[-1]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Layout":
        return Layout(change(self.table), self.names, self.has_prompt)

    def take(self, index: Tensor) -> "Layout":
        """The tokens that a [B, N, K] index picks from each row, as B * N rows of K tokens."""
        table = self.table.expand(index.shape[0], -1, -1)
        picked = table.gather(2, index.flatten(1)[:, None].expand(-1, len(self.names), -1))
        return Layout(picked.unflatten(2, index.shape[1:]).transpose(1, 2).flatten(0, 1), self.names, self.has_prompt)

    def as_rows(self) -> "Layout":
        return Layout(self.table.unsqueeze(-1), self.names)

    def as_columns(self) -> "Layout":
        return Layout(self.table.unsqueeze(-2), self.names)
