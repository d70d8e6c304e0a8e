"""Attention without weights or state. Queries are [B, H, T, D]; keys and values are [B, H, S, D]."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .masker import Mask, SparseMask
from .masks import to_boolean

MANY_HEADS = 128  # over the whole batch

Kernel = Callable[[Tensor, Tensor, Tensor, Tensor | None, Tensor | None], Tensor]


class AttentionSteps(NamedTuple):
    """Everything that attention computes, in order."""

    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor
    scores: Tensor
    masked_scores: Tensor
    weights: Tensor
    output: Tensor


def readable_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    null_key: bool = False,
) -> AttentionSteps:
    """Scale, mask, softmax, weighted sum. A forbidden weight is exactly 0, and a query with no key gives zeros."""
    wide = torch.promote_types(query.dtype, torch.float32)  # half precision overflows in the products
    scores = query.to(wide) @ key.to(wide).mT * query.shape[-1] ** -0.5
    if bias is not None:
        scores = scores + bias
    if mask is None:
        mask, masked_scores, weights = query.new_ones((1, 1, 1, 1), dtype=torch.bool), scores, scores.softmax(-1)
    else:
        mask = to_boolean(mask)
        masked_scores = torch.where(mask, scores, -torch.inf)
        blind = ~mask.any(-1, keepdim=True)  # softmax would divide these rows by zero
        weights = masked_scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)
    if null_key:
        weights = functional.pad(masked_scores, (0, 1)).softmax(-1)[..., :-1]
    weights = weights.to(value.dtype)
    return AttentionSteps(query, key, value, mask, scores, masked_scores, weights, weights @ value)


def fast_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, bias: Tensor | None) -> Tensor:
    """The output of `readable_attention`, from torch's fused kernel."""
    if query.is_cpu and not torch.compiler.is_compiling():
        batch_size, heads, length, _ = query.shape
        if length == 1 and batch_size * heads >= MANY_HEADS:  # the fused kernel would take them one by one
            return readable_attention(query, key, value, mask, bias).output
    if bias is not None:
        mask = (bias if mask is None else torch.where(mask, bias, -torch.inf)).to(query.dtype)
    return functional.scaled_dot_product_attention(query, key, value, mask)


def with_null_key(kernel: Kernel) -> Kernel:
    def run(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, bias: Tensor | None) -> Tensor:
        mask = None if mask is None else torch.cat([mask, torch.ones_like(mask[..., :1])], dim=-1)
        bias = None if bias is None else torch.cat([bias, torch.zeros_like(bias[..., :1])], dim=-1)
        key, value = (torch.cat([part, torch.zeros_like(part[:, :, :1])], dim=2) for part in (key, value))
        return kernel(query, key, value, mask, bias)

    return run


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Mask, bias_table: Tensor | None, kernel: Kernel) -> Tensor:
    """Run the kernel on the whole mask, or on each tile of a sparse one."""
    if not isinstance(mask, SparseMask):
        return kernel(query, key, value, mask.allowed, mask.bias(bias_table))
    batch_size, outputs = query.shape[0], []
    for tiles, tile_mask in zip(mask.tiling.groups, mask.masks, strict=True):
        if tiles.queries.shape[0] != batch_size:  # one layout serves the whole batch
            tile_mask = tile_mask.repeated(batch_size)
        tiled = _take(query, tiles.queries), _take(key, tiles.keys), _take(value, tiles.keys)
        output = attend(*tiled, tile_mask, bias_table, kernel)  # [B * N, H, Q, D]
        outputs.append(output.unflatten(0, (batch_size, -1)).transpose(1, 2).flatten(2, 3))
    return _take(torch.cat(outputs, dim=2), mask.tiling.slots[:, None])


def _take(states: Tensor, index: Tensor) -> Tensor:
    """Pick tokens from [B, H, L, D] by an index of [B, N, K], giving [B * N, H, K, D]."""
    batch_size, heads, length, width = states.shape
    first_rows = torch.arange(batch_size * heads, device=index.device).view(batch_size, 1, heads, 1) * length
    rows = first_rows + index[:, :, None]
    return states.flatten(0, 2).index_select(0, rows.flatten()).view(-1, heads, index.shape[-1], width)
