"""Join a pattern and a bias with the plain mask, into what one attention uses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from .bands import Pattern, is_visible
from .counters import Layout
from .errors import MaskDecError
from .patterns import Global
from .positions import alibi
from .sparse import KeyIndex, Tiling, plan_tiles

# Tiles win from this many pairs a row, if a pattern allows at most this share of them (scripts/benchmark.py sparse).
SPARSE_FROM_PAIRS = 256 * 256
SPARSE_UP_TO_SHARE = 0.25
SEARCH_FROM_KEYS = 1024  # keys that are sorted already are searched from this many, even by one query
MOST_READABLE_PAIRS = 2**25
PROMPT = 2**24  # the id of a learned vector in front of the source, beyond any vocabulary


class DenseMask(NamedTuple):
    allowed: Tensor | None  # broadcasts to [B, H, T, S]; None hides nothing
    offsets: Tensor | None = None  # [B, T, S]: the row of the learned bias that each pair gets
    fixed_bias: Tensor | None = None  # [B, H, T, S]

    def bias(self, table: Tensor | None) -> Tensor | None:
        """What is added to each pair's score, given a layer's learned [offsets, H] table."""
        if table is None or self.offsets is None:
            return self.fixed_bias
        learned = table.T.index_select(1, self.offsets.flatten()).unflatten(1, self.offsets.shape).transpose(0, 1)
        return learned if self.fixed_bias is None else learned + self.fixed_bias

    def row(self, query: int, keys: int) -> "DenseMask":
        """The mask of one query over the first `keys`."""
        allowed, *biases = (
            None if part is None else part[..., min(query, part.shape[-2] - 1), None, :keys] for part in self
        )
        return DenseMask(None if allowed is None or allowed.all() else allowed, *biases)

    def repeated(self, count: int) -> "DenseMask":
        return DenseMask(*(None if part is None else torch.cat([part] * count) for part in self))


class SparseMask(NamedTuple):
    tiling: Tiling
    masks: list[DenseMask]  # one for each group, with its tiles folded into the batch dimension


Mask = DenseMask | SparseMask


@dataclass(frozen=True)
class Masker:
    """Builds the mask of one of the three attentions, once a forward pass."""

    pattern: Pattern | None
    bias: Pattern | None  # each of its offsets has a learned bias
    alibi_heads: int = 0
    causal: bool = False

    def seeing_prompts(self) -> "Masker":
        """Every query sees a prompt, which could not learn if a pattern hid it."""
        return (
            self
            if self.pattern is None
            else replace(self, pattern=self.pattern | Global(tokens=(PROMPT,), sees_all=False))
        )

    def build(
        self,
        query: Layout,
        key: Layout,
        plain: Callable[[], Tensor | None],
        own: Tensor | None = None,
        readable: bool = False,
        index: KeyIndex | None = None,
    ) -> Mask:
        """`plain` builds the pad, causal or cross mask, which tiles must not pay for. `own` is the caller's mask."""
        # The shape of the tiles depends on the data, which a compiled graph cannot follow.
        if not torch.compiler.is_compiling():
            pairs = query.length * key.length
            if readable and pairs > MOST_READABLE_PAIRS:
                raise MaskDecError(
                    f"Readable attention (output_attentions, or eager) holds every pair of tokens. That is {pairs:,} "
                    f"here, and the limit is {MOST_READABLE_PAIRS:,}."
                )
            is_long = pairs >= SPARSE_FROM_PAIRS or (index is not None and key.length >= SEARCH_FROM_KEYS)
            if self.pattern is not None and is_long and own is None and not readable:
                rows = max(query.table.shape[0], key.table.shape[0])
                query, key = (side.map(lambda table: table.expand(rows, -1, -1)) for side in (query, key))
                tiling = plan_tiles((index or KeyIndex(key)).runs(self.pattern, query), SPARSE_UP_TO_SHARE)
                if tiling is not None:
                    return self.sparse(query, key, tiling)
        return self.dense(query, key, _both(plain(), own))

    def dense(self, query: Layout, key: Layout, plain: Tensor | None) -> DenseMask:
        """The pattern, ANDed with the plain mask last, so that it cannot undo padding or causality."""
        if self.pattern is None and self.bias is None and not self.alibi_heads:
            return DenseMask(plain)
        query, key = query.as_rows(), key.as_columns()
        return DenseMask(
            allowed=plain if self.pattern is None else _both(self.pattern.allows(query, key)[:, None], plain),
            offsets=None if self.bias is None else self.bias.offsets(query, key),
            fixed_bias=alibi(query["position"] - key["position"], self.alibi_heads) if self.alibi_heads else None,
        )

    def sparse(self, query: Layout, key: Layout, tiling: Tiling) -> SparseMask:
        masks = []
        for tiles in tiling.groups:
            queries, keys = query.take(tiles.queries), key.take(tiles.keys)
            plain = is_visible(queries.as_rows(), keys.as_columns(), self.causal) & tiles.used.flatten(0, 1)[:, None]
            masks.append(self.dense(queries, keys, plain[:, None]))
        return SparseMask(tiling, masks)


def _both(mask: Tensor | None, other: Tensor | None) -> Tensor | None:
    return other if mask is None else mask if other is None else mask & other
