"""What all patterns share: a definition by bands, composition, and masks for use without a model."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from .counters import Layout, any_of
from .masks import is_causal, to_additive

FLEX_BLOCK = 128

Coordinates = Layout | Mapping[str, Tensor]


class Band(NamedTuple):
    """A query sees the keys whose `coordinate` lies from its `low` to its `high`.

    Compared pair by pair, a band gives a dense mask. Looked up in the sorted coordinates, it gives a query's keys
    without touching the others. So one definition serves both.
    """

    coordinate: Tensor
    low: Tensor
    high: Tensor
    offsets: range  # of its values from the centre; each has a bias of its own

    def holds(self) -> Tensor:
        return (self.low <= self.coordinate) & (self.coordinate <= self.high)

    def only_for(self, queries: Tensor) -> "Band":
        """Empty for all other queries."""
        return Band(self.coordinate, self.low, torch.where(queries, self.high, self.low - 1), self.offsets)


class Pattern(ABC):
    """A rule for which query may see which key. Combine patterns with `&` and `|`."""

    @abstractmethod
    def bands(self, query: Coordinates, key: Coordinates) -> list[Band]:
        """The pattern's definition, elementwise over coordinates that broadcast against each other."""

    def allows(self, query: Coordinates, key: Coordinates) -> Tensor:
        return any_of(band.holds() for band in self.bands(query, key))

    def condition(self, query: Coordinates) -> Tensor | None:
        """Which queries it holds for, if it says nothing about the keys."""
        return None

    def still_sees(self, least: Coordinates, key: Coordinates) -> Tensor:
        """The keys that any query may see whose counters are at `least` these. A cache forgets the others."""
        return torch.ones_like(key["is_token"], dtype=torch.bool)

    def parts(self) -> list["Pattern"]:
        """The simple patterns that this one is made of."""
        return [self]

    def reads(self) -> tuple[set[str], set[str]]:
        """The names of the coordinates that the pattern takes from a query, and from a key."""
        query, key = _blank(), _blank()
        self.bands(query, key)
        return set(query), set(key)

    def offset_distances(self) -> list[int | None]:
        """How far from its window's centre each numbered offset lies, or None outside windows of several keys."""
        bands = _narrowest_first(self.bands(_blank(), _blank()))
        return [offset if len(band.offsets) > 1 else None for band in bands for offset in band.offsets]

    def offset_count(self) -> int:
        return sum(len(band.offsets) for band in self.bands(_blank(), _blank()))

    def offsets(self, query: Coordinates, key: Coordinates) -> Tensor:
        """Number each pair by its band and its offset in that band. Where bands overlap, the widest counts."""
        numbers, first = key["is_token"].new_zeros(()), 0
        for band in _narrowest_first(self.bands(query, key)):
            number = band.coordinate - (band.low - first) if len(band.offsets) > 1 else first
            numbers = torch.where(band.holds(), number, numbers)
            first += len(band.offsets)
        return numbers

    def mask(self, queries: Layout | int, keys: Layout | int | None = None, *, causal: bool = False) -> Tensor:
        """A boolean [B, 1, T, S] mask that also hides padding. A length stands for that many unpadded steps."""
        query, key = _layouts(queries, keys)
        return self._sees(query.as_rows(), key.as_columns(), causal)[:, None]

    def additive_mask(
        self,
        queries: Layout | int,
        keys: Layout | int | None = None,
        *,
        causal: bool = False,
        dtype: torch.dtype = torch.float32,
    ) -> Tensor:
        """The same mask as 0 and -inf."""
        return to_additive(self.mask(queries, keys, causal=causal), dtype)

    def flex_mask(self, queries: Layout | int, keys: Layout | int | None = None, *, causal: bool = False) -> Any:
        """The same mask as FlexAttention's `BlockMask`, built a block of rows at a time to keep memory linear."""
        from torch.nn.attention.flex_attention import BlockMask

        query, key = _layouts(queries, keys)
        sides = [{name: layout[name] for name in layout.names} for layout in (query, key)]

        def token(side: dict[str, Tensor], row: Tensor, index: Tensor) -> Coordinates:
            # Clamped, since a layout of one row serves any batch, and kernels ask beyond the end of the last block.
            rows, length = side["is_token"].shape
            return {name: values[row.clamp(max=rows - 1), index.clamp(max=length - 1)] for name, values in side.items()}

        def mask_mod(row: Tensor, _head: Tensor, query_index: Tensor, key_index: Tensor) -> Tensor:
            return self._sees(token(sides[0], row, query_index), token(sides[1], row, key_index), causal)

        def blocks_seen(table: Tensor) -> Tensor:
            seen = self.mask(Layout(table, query.names), key, causal=causal).any(2)
            return torch.nn.functional.pad(seen, (0, -key.length % FLEX_BLOCK)).unflatten(2, (-1, FLEX_BLOCK)).any(3)

        seen = torch.stack([blocks_seen(table) for table in query.table.split(FLEX_BLOCK, dim=2)], dim=2).int()
        counts, order = seen.sum(-1).int(), seen.argsort(dim=-1, descending=True, stable=True).int()
        lengths = query.length, key.length
        return BlockMask.from_kv_blocks(counts, order, BLOCK_SIZE=FLEX_BLOCK, mask_mod=mask_mod, seq_lengths=lengths)

    def _sees(self, query: Coordinates, key: Coordinates, causal: bool) -> Tensor:
        seen = self.allows(query, key) & (key["is_token"] != 0)
        return seen & is_causal(query["order"], key["order"]) if causal else seen

    def __and__(self, other: "Pattern") -> "Pattern":
        return Both(self, other) if isinstance(other, Pattern) else NotImplemented

    def __or__(self, other: "Pattern") -> "Pattern":
        return Either(self, other) if isinstance(other, Pattern) else NotImplemented

    def __bool__(self) -> NoReturn:
        raise TypeError("Combine patterns with & and |. Python's `and` and `or` would keep just one of them.")


def _blank() -> dict[str, Tensor]:
    """Zeros under every name that is asked for."""
    return defaultdict(lambda: torch.zeros((), dtype=torch.long, device="cpu"))


def _narrowest_first(bands: list[Band]) -> list[Band]:
    return sorted(bands, key=lambda band: len(band.offsets))


def _layouts(queries: Layout | int, keys: Layout | int | None) -> tuple[Layout, Layout]:
    """Fewer queries than keys, both given as lengths, are the last steps, as under a cache."""
    keys = queries if keys is None else keys
    device = next((side.table.device for side in (queries, keys) if isinstance(side, Layout)), None)
    if isinstance(queries, int):
        past = max(keys - queries, 0) if isinstance(keys, int) else 0
        queries = Layout.of_range(past, past + queries, device)
    return queries, Layout.of_range(0, keys, device) if isinstance(keys, int) else keys


@dataclass(frozen=True, repr=False)
class _Composite(Pattern):
    left: Pattern
    right: Pattern

    @abstractmethod
    def join(self, left: Tensor, right: Tensor) -> Tensor: ...

    def bands(self, query: Coordinates, key: Coordinates) -> list[Band]:
        return self.left.bands(query, key) + self.right.bands(query, key)

    def allows(self, query: Coordinates, key: Coordinates) -> Tensor:
        return self.join(self.left.allows(query, key), self.right.allows(query, key))

    def still_sees(self, least: Coordinates, key: Coordinates) -> Tensor:
        return self.join(self.left.still_sees(least, key), self.right.still_sees(least, key))

    def parts(self) -> list[Pattern]:
        return self.left.parts() + self.right.parts()


class Either(_Composite):
    def join(self, left: Tensor, right: Tensor) -> Tensor:
        return left | right

    def __repr__(self) -> str:
        return f"{self.left} | {_bracketed(self.right, Either)}"


class Both(_Composite):
    def join(self, left: Tensor, right: Tensor) -> Tensor:
        return left & right

    def bands(self, query: Coordinates, key: Coordinates) -> list[Band]:
        """A condition has no offsets of its own. It switches the other side's bands on and off."""
        for one, other in (self.left, self.right), (self.right, self.left):
            if (queries := one.condition(query)) is not None:
                return [band.only_for(queries) for band in other.bands(query, key)]
        return super().bands(query, key)

    def allows(self, query: Coordinates, key: Coordinates) -> Tensor:
        queries = self.right.condition(query)
        return super().allows(query, key) if queries is None else self.left.allows(query, key) & queries

    def __repr__(self) -> str:
        return f"{_bracketed(self.left, Either)} & {_bracketed(self.right, _Composite)}"


def _bracketed(pattern: Pattern, kind: type) -> str:
    return f"({pattern})" if isinstance(pattern, kind) else repr(pattern)
