"""Narrow the pad, causal or cross mask by a pattern, and attach any bias: densely, or in tiles for a long input."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .attention import AttentionStages
from .bands import Pattern
from .configuration_maskdec import MaskDecConfig
from .counters import PROMPT, Layout
from .errors import MaskDecError
from .masks import is_causal
from .patterns import Global
from .positions import alibi
from .sparse import KeyIndex, Tiling, plan_tiles, take_tokens

# Tiles win from this many pairs a row, if a pattern allows at most this share of them (scripts/benchmark.py sparse).
SPARSE_FROM_PAIRS = 256 * 256
SPARSE_UP_TO_SHARE = 0.25
SEARCH_FROM_KEYS = 1024  # keys that are sorted already are searched from this many, even by one query
MOST_READABLE_PAIRS = 2**25


class Mask(NamedTuple):
    allowed: Tensor | None  # broadcasts to [B, H, T, S]; None hides nothing
    offsets: Tensor | None = None  # [B, T, S]: the row of the learned bias that each pair gets
    fixed_bias: Tensor | None = None  # [B, H, T, S]

    def bias(self, attention: Any) -> Tensor | None:
        """What is added to each pair's score, given the attention's learned `offset_bias`, [offsets, H]."""
        if self.offsets is None:
            return self.fixed_bias
        learned = attention.offset_bias.T.index_select(1, self.offsets.flatten())
        learned = learned.unflatten(1, self.offsets.shape).transpose(0, 1)
        return learned if self.fixed_bias is None else learned + self.fixed_bias


class SparseMask(NamedTuple):
    tiling: Tiling
    masks: list[Mask]  # one for each group, with its tiles folded into the batch dimension

    def attend_in_tiles(self, attend: Callable[..., Any], query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Run ordinary attention on each tile, and put the outputs back in the queries' order."""
        batch_size, outputs = query.shape[0], []
        for tiles, mask in zip(self.tiling.groups, self.masks, strict=True):
            if tiles.queries.shape[0] != batch_size:  # one layout serves the whole batch
                mask = Mask(*(None if part is None else torch.cat([part] * batch_size) for part in mask))
            keys, values = take_tokens(key, tiles.keys), take_tokens(value, tiles.keys)
            output, _ = attend(take_tokens(query, tiles.queries), keys, values, mask)  # [B * N, H, Q, D]
            outputs.append(output.unflatten(0, (batch_size, -1)).transpose(1, 2).flatten(2, 3))
        return take_tokens(torch.cat(outputs, dim=2), self.tiling.slots[:, None])


@dataclass(frozen=True)
class Narrowing:
    """What one of the three attentions hides and prefers, beyond its builder's mask."""

    pattern: Pattern | None = None
    bias: Pattern | None = None  # each of its offsets has a learned bias
    alibi_heads: int = 0
    causal: bool = False

    @classmethod
    def of(cls, config: MaskDecConfig, attention: str) -> "Narrowing":
        if attention == "encoder" and not config.encoder_layers:
            return cls()
        alibi_heads = config.num_attention_heads if config.positions == "alibi" and attention != "cross" else 0
        return cls(config.pattern(f"{attention}_pattern"), config.bias(attention), alibi_heads, attention == "decoder")

    def __call__(
        self,
        mask: Tensor,
        queries: Layout,
        keys: Layout,
        custom_mask: Tensor | None = None,
        readable: bool = False,
        index: KeyIndex | None = None,
    ) -> Mask | SparseMask:
        """Narrow a [B, 1, 1, S] mask. `custom_mask` is a 4-D one that the model's caller gave."""
        tiled = self.in_tiles(mask, queries, keys, custom_mask, readable, index)
        return self.densely(mask, queries, keys, custom_mask) if tiled is None else tiled

    def densely(self, mask: Tensor, queries: Layout, keys: Layout, custom_mask: Tensor | None = None) -> Mask:
        """Only AND joins the others to `mask`, so nothing can undo padding or causality."""
        if custom_mask is not None:
            mask = mask & custom_mask.to(mask.device)  # a pattern makes a mask of lengths on the CPU
        if self.pattern is None and self.bias is None and not self.alibi_heads:
            # For a single step, the kernel spends longer on a mask than it takes to see that it hides nothing.
            hides_nothing = not torch.compiler.is_compiling() and queries.length == 1 and mask.is_cpu and mask.all()
            return Mask(None if hides_nothing else mask)
        rows, columns = queries.as_rows(), keys.as_columns()
        return Mask(
            allowed=mask if self.pattern is None else self.pattern_for(keys).allows(rows, columns)[:, None] & mask,
            offsets=None if self.bias is None else self.bias.offsets(rows, columns),
            fixed_bias=alibi(rows["position"] - columns["position"], self.alibi_heads) if self.alibi_heads else None,
        )

    def in_tiles(
        self,
        pad_mask: Tensor | None,
        queries: Layout,
        keys: Layout,
        custom_mask: Tensor | None = None,
        readable: bool = False,
        index: KeyIndex | None = None,
    ) -> SparseMask | None:
        """The mask as small tiles, or None where a dense one is quicker or is needed."""
        if torch.compiler.is_compiling():  # the shape of the tiles depends on the data, which a graph cannot follow
            return None
        pairs = queries.length * keys.length
        if readable and pairs > MOST_READABLE_PAIRS:
            raise MaskDecError(
                f"Readable attention (output_attentions, or eager) holds every pair of tokens. That is {pairs:,} "
                f"here, and the limit is {MOST_READABLE_PAIRS:,}."
            )
        is_long = pairs >= SPARSE_FROM_PAIRS or (index is not None and keys.length >= SEARCH_FROM_KEYS)
        if self.pattern is None or not is_long or custom_mask is not None or readable:
            return None
        rows = max(queries.table.shape[0], keys.table.shape[0])
        queries, keys = (side.map(lambda table: table.expand(rows, -1, -1)) for side in (queries, keys))
        tiling = plan_tiles((index or KeyIndex(keys)).runs(self.pattern_for(keys), queries), SPARSE_UP_TO_SHARE)
        return None if tiling is None else self.on_tiling(tiling, pad_mask, queries, keys)

    def on_tiling(self, tiling: Tiling, pad_mask: Tensor | None, queries: Layout, keys: Layout) -> SparseMask:
        """Each tile takes its cells of the pad mask and of the causal rule, and is then narrowed as a dense mask is."""
        masks = []
        for tiles in tiling.groups:
            mask = tiles.used
            if pad_mask is not None:
                mask = mask & pad_mask.flatten(1).gather(1, tiles.keys.flatten(1)).view_as(mask)
            mask = mask.flatten(0, 1)[:, None, None]
            tile_queries, tile_keys = queries.take(tiles.queries), keys.take(tiles.keys)
            if self.causal:
                mask = mask & is_causal(tile_queries["order"][:, None, :, None], tile_keys["order"][:, None, None])
            masks.append(self.densely(mask, tile_queries, tile_keys))
        return SparseMask(tiling, masks)

    def pattern_for(self, keys: Layout) -> Pattern:
        """Every query sees a learned prompt, which could not learn if a pattern hid it."""
        assert self.pattern is not None
        return self.pattern | Global(tokens=(PROMPT,), sees_all=False) if keys.has_prompt else self.pattern


def add_null_key(
    key: Tensor, value: Tensor, mask: Tensor | None, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """One more key, of zeros, that every query sees. Without it, one visible 9 and two give the same weighted sum."""
    key, value = (torch.cat([states, torch.zeros_like(states[:, :, :1])], dim=2) for states in (key, value))
    mask = None if mask is None else torch.cat([mask, torch.ones_like(mask[..., :1])], dim=3)
    return key, value, mask, None if bias is None else torch.cat([bias, torch.zeros_like(bias[..., :1])], dim=3)


def drop_null_key(stages: AttentionStages) -> AttentionStages:
    """The stages for the real keys alone. What their weights lack of 1 went to the null key."""
    by_pair = {name: getattr(stages, name)[..., :-1] for name in ("mask", "scores", "masked_scores", "weights")}
    return stages._replace(key=stages.key[:, :, :-1], value=stages.value[:, :, :-1], **by_pair)
