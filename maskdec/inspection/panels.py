"""Masks, patterns and weights of any shape as a list of labelled two-dimensional grids."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from modeling_maskdec.bands import Pattern
from modeling_maskdec.coordinates import Layout
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.masks import to_boolean
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer

# Tokens (a string stands for its characters), a list of tokens for each row of a batch, or just a length.
Labels = Sequence[str] | Sequence[Sequence[str]] | int | None
MOST_PANELS = 64
PATTERN_LENGTH = 8


class Panel(NamedTuple):
    title: str
    allowed: Tensor
    weights: Tensor | None
    queries: list[str]
    keys: list[str]


def mask_panels(mask: Tensor | Pattern, queries: Labels, keys: Labels) -> list[Panel]:
    if isinstance(mask, Pattern):
        queries = PATTERN_LENGTH if queries is None else queries
        panels = _panels(_pattern_mask(mask, queries, keys), None, queries, keys)
        return [panel._replace(title=panel.title or repr(mask)) for panel in panels]
    return _panels(as_mask(mask), None, queries, keys)


def weight_panels(weights: Tensor, mask: Tensor | None, queries: Labels, keys: Labels) -> list[Panel]:
    weights = _four_dimensions(weights, spare=0).float()
    allowed = weights != 0 if mask is None else as_mask(mask)
    if any(size not in (1, wanted) for size, wanted in zip(allowed.shape, weights.shape, strict=True)):
        raise MaskDecError(f"a mask of shape {list(allowed.shape)} does not fit weights of {list(weights.shape)}")
    return _panels(allowed.expand_as(weights), weights, queries, keys)


def as_mask(mask: Tensor) -> Tensor:
    return to_boolean(_four_dimensions(mask, spare=1))


def _four_dimensions(grid: Tensor, spare: int) -> Tensor:
    """Three dimensions lack the `spare` one: a mask's are [batch, queries, keys], weights' [heads, queries, keys]."""
    grid = torch.as_tensor(grid).detach().cpu()
    if not 1 <= grid.ndim <= 4 or not grid.numel():
        raise MaskDecError(f"cannot show a tensor of shape {list(grid.shape)} as [batch, heads, queries, keys]")
    return grid.unsqueeze(spare) if grid.ndim == 3 else grid[(None,) * (4 - grid.ndim)]


def _pattern_mask(pattern: Pattern, queries: Labels, keys: Labels) -> Tensor:
    """Tokens as keys are a source, so that places and token ids count. Queries apart from them are decoder steps."""

    def source(labels: Labels) -> Layout | int:
        if isinstance(labels, int):
            return labels
        tokenizer = MaskDecTokenizer()
        ids = torch.tensor([tokenizer.convert_tokens_to_ids(row) for row in _rows(labels)])
        return Layout.of(ids, tokenizer.pad_token_id)

    steps = len(_rows(queries)[0])
    return pattern.mask(source(queries)) if keys is None else pattern.mask(steps, source(keys))


def _rows(labels: Labels) -> list[list[str]]:
    if isinstance(labels, int):
        labels = [str(position) for position in range(labels)]
    items = labels.tolist() if isinstance(labels, Tensor) else list(labels or ())
    rows = items if items and isinstance(items[0], list | tuple) else [items]
    if not rows[0] or len(set(map(len, rows))) > 1:
        raise MaskDecError("labels must be one token or more, and as many for each row of a batch")
    return [list(map(str, row)) for row in rows]


def _panels(allowed: Tensor, weights: Tensor | None, queries: Labels, keys: Labels) -> list[Panel]:
    batch_size, heads, height, width = allowed.shape
    if queries is None:
        shared_row = height == 1 < width and weights is None
        queries = ["every query"] if shared_row else height
    elif keys is None and width in (1, len(_rows(queries)[0])):
        keys = queries
    query_rows, key_rows = _rows(queries), _rows(width if keys is None else keys)

    shape = (max(batch_size, len(query_rows), len(key_rows)), heads, len(query_rows[0]), len(key_rows[0]))
    stretches = (1,) if weights is None else ()  # only a mask broadcasts
    fits = all(size in (*stretches, wanted) for size, wanted in zip(allowed.shape, shape, strict=True))
    if not fits or {len(query_rows), len(key_rows)} - {1, shape[0]}:
        raise MaskDecError(
            f"labels for {len(query_rows)} by {shape[2]} queries and {len(key_rows)} by {shape[3]} keys "
            f"do not fit a grid of shape {list(allowed.shape)}"
        )
    if shape[0] * heads > MOST_PANELS:
        raise MaskDecError(f"{shape[0]} rows of {heads} heads are more than {MOST_PANELS} grids; pass a slice")
    return [
        Panel(
            title=", ".join([f"row {row}"] * (shape[0] > 1) + [f"head {head}"] * (heads > 1)),
            allowed=allowed.expand(shape)[row, head],
            weights=None if weights is None else weights[row, head],
            queries=query_rows[row % len(query_rows)],
            keys=key_rows[row % len(key_rows)],
        )
        for row in range(shape[0])
        for head in range(heads)
    ]
