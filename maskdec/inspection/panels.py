"""Masks, patterns and weights of any shape as a list of labelled two-dimensional grids."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from maskdec.inspection.counters import Definitions, Rules, counters_of
from maskdec_audit import AuditError
from maskdec_audit.expectation import dense_mask
from maskdec_audit.tables import Axis, Counters, Panel
from modeling_maskdec.bands import Pattern
from modeling_maskdec.counters import Layout
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.masks import to_boolean

# Tokens (a string stands for its characters), a list of tokens for each row of a batch, or just a length.
Labels = Sequence[str] | Sequence[Sequence[str]] | int | None
Mask = Tensor | Pattern | str | Callable[..., Any]  # a callable is a mask_mod; FlexAttention's BlockMask serves too
MOST_PANELS = 64
PATTERN_LENGTH = 8


def mask_panels(mask: Mask, queries: Labels, keys: Labels, counters: Definitions | None = None) -> list[Panel]:
    if isinstance(mask, Pattern | str):
        return _pattern_panels(mask, PATTERN_LENGTH if queries is None else queries, keys, counters or {})
    if counters:
        raise MaskDecError("counters go with a pattern; a tensor is drawn as it is")
    if callable(mask) or hasattr(mask, "mask_mod"):
        rows = _rows(PATTERN_LENGTH if queries is None else queries)
        try:
            mask = dense_mask(mask, (len(rows), 1, len(rows[0]), len(rows[0] if keys is None else _rows(keys)[0])))
        except AuditError as error:
            raise MaskDecError(str(error)) from error.__cause__
    return _panels(as_mask(mask), None, queries, keys)


def _pattern_panels(given: Pattern | str, queries: Labels, keys: Labels, definitions: Definitions) -> list[Panel]:
    """Keys are a source, and queries apart from them are decoder steps. Queries alone may be either."""
    key_labels = queries if keys is None else keys
    query_rows, key_rows = _rows(queries), _rows(key_labels)
    rules = Rules.of(given, definitions)
    query_names, key_names = rules.pattern.reads()
    if isinstance(key_labels, int):
        query, key = Layout.of_range(*_last_steps(len(query_rows[0]), key_labels)), Layout.of_range(0, key_labels)
    else:
        # A source may start with <bos> too, but no decoder is fed <eos>.
        decoder_alone = keys is None and query_rows[0][0] == "<bos>" and "<eos>" not in query_rows[0]
        query = rules.lay_out(query_rows, query_names, as_steps=decoder_alone or keys is not None)
        key = rules.lay_out(key_rows, key_names, as_steps=decoder_alone)

    def shown(layout: Layout, row: int) -> Counters:
        return counters_of(layout, row % len(layout.table), definitions)

    return [
        panel._replace(
            title=panel.title or str(given),
            queries=Axis(panel.queries.tokens, shown(query, row)),
            keys=Axis(panel.keys.tokens, shown(key, row)),
        )
        for row, panel in enumerate(_panels(rules.pattern.mask(query, key), None, queries, keys))
    ]


def _last_steps(queries: int, keys: int) -> tuple[int, int]:
    """Fewer queries than keys are the last steps, as under a cache."""
    stop = max(queries, keys)
    return stop - queries, stop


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
            queries=Axis(query_rows[row % len(query_rows)]),
            keys=Axis(key_rows[row % len(key_rows)]),
        )
        for row in range(shape[0])
        for head in range(heads)
    ]
