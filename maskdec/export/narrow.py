"""The sparse path in a form that a graph can follow: the choice is made from the pattern, and not from the data."""

from typing import Any

import torch
from torch import Tensor

from modeling_maskdec.bands import Both, Either, Pattern
from modeling_maskdec.configuration_maskdec import MaskDecConfig
from modeling_maskdec.counters import Layout
from modeling_maskdec.narrowing import Mask, Narrowing, SparseMask
from modeling_maskdec.patterns import At, Chunked, Global, When
from modeling_maskdec.sparse import KeyIndex, Tiles, Tiling, tile_each_query

DENSE_TO_LENGTH = 128  # of the source


def needed_forms(config: MaskDecConfig) -> list[bool]:
    """Whether each form of the graph is sparse. Dense masks are quicker on short inputs, and tiles on long ones."""
    if config.max_source_length > MaskDecConfig.max_source_length:  # the model is meant for long ones
        return [True]
    covers = [narrow_cover(config.pattern(f"{attention}_pattern")) for attention in ("encoder", "decoder", "cross")]
    is_windowed = any(cover is not None for cover in covers)
    return [False, True] if is_windowed and config.max_source_length > DENSE_TO_LENGTH else [False]


def narrow_cover(pattern: Pattern | None) -> Pattern | None:
    """A pattern that allows all that this one does, and only a few keys to each query, if there is one.

    It has no `&` between sets of keys, since the cheaper side of those is chosen from the data.
    """
    if isinstance(pattern, Both):
        for side, other in (pattern.left, pattern.right), (pattern.right, pattern.left):
            if (cover := narrow_cover(side)) is not None:
                return cover & other if isinstance(other, When) else cover
    if isinstance(pattern, Either):
        left, right = narrow_cover(pattern.left), narrow_cover(pattern.right)
        return None if left is None or right is None else left | right
    is_narrow = isinstance(pattern, At | Chunked) or (isinstance(pattern, Global) and not pattern.sees_all)
    return pattern if is_narrow else None


class Tiled(Narrowing):
    """Each query is a tile of its own, at any length."""

    def in_tiles(self, pad_mask: Tensor | None, queries: Layout, keys: Layout, *_: Any, **__: Any) -> SparseMask:
        queries = queries.map(lambda table: table.expand(keys.table.shape[0], -1, -1))
        cover = narrow_cover(self.pattern)
        assert cover is not None
        (tiles,), slots = tile_each_query(KeyIndex(keys).runs(cover, queries))
        tiling = Tiling([Tiles(tiles.queries, *renamed(tiles.keys, tiles.used))], slots)
        return self.on_tiling(tiling, pad_mask, queries, keys)


class OneStep(Narrowing):
    """One new step sees all the steps before it, so its causal mask can be left out of the graph."""

    def densely(self, mask: Tensor, queries: Layout, keys: Layout, custom_mask: Tensor | None = None) -> Mask:
        allowed = None if self.pattern is None else self.pattern.allows(queries.as_rows(), keys.as_columns())[:, None]
        return super().densely(mask, queries, keys)._replace(allowed=allowed)


@torch.library.custom_op("maskdec::renamed", mutates_args=())
def renamed(keys: Tensor, used: Tensor) -> tuple[Tensor, Tensor]:
    """The same tensors. To the tracer their last length is a sum of unknowns, on which it would spend a minute."""
    return keys.clone(), used.clone()


@renamed.register_fake
def _with_one_unknown(keys: Tensor, used: Tensor) -> tuple[Tensor, Tensor]:
    shape = (*keys.shape[:-1], torch.library.get_ctx().new_dynamic_size(min=2))
    return keys.new_empty(shape), used.new_empty(shape)


def tiled(narrowing: Narrowing) -> Narrowing:
    return narrowing if narrow_cover(narrowing.pattern) is None else Tiled(**vars(narrowing))
