"""Attention itself, where a mask is applied. It has no weights and no state.

Queries are [B, H, T, D], and keys and values are [B, H, S, D], where D is the width of a head. A mask and a bias
broadcast to [B, H, T, S]. A mask of None hides nothing.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .masks import to_boolean

MANY_HEADS = 128  # over the whole batch


class AttentionStages(NamedTuple):
    """Everything that attention computes, in order."""

    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor
    scores: Tensor  # [B, H, T, S]
    masked_scores: Tensor
    weights: Tensor
    output: Tensor  # [B, H, T, D]


def readable_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, bias: Tensor | None = None
) -> AttentionStages:
    """Scale, mask, softmax, weighted sum. A forbidden weight is exactly 0, and a query with no key gives zeros."""
    wide = torch.promote_types(query.dtype, torch.float32)  # half precision overflows in the products
    scores = query.to(wide) @ key.to(wide).mT * query.shape[-1] ** -0.5
    if bias is not None:
        scores = scores + bias
    if mask is None:
        mask, masked_scores, weights = query.new_ones((1, 1, 1, 1), dtype=torch.bool), scores, scores.softmax(-1)
    else:
        mask = to_boolean(mask)
        masked_scores = torch.where(mask, scores, -torch.inf)  # the mask is applied here: exp(-inf) is 0
        sees_nothing = ~mask.any(-1, keepdim=True)  # softmax would divide these rows by zero
        weights = masked_scores.masked_fill(sees_nothing, 0).softmax(-1).masked_fill(sees_nothing, 0)
    weights = weights.to(value.dtype)
    return AttentionStages(query, key, value, mask, scores, masked_scores, weights, weights @ value)


def fast_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, bias: Tensor | None) -> Tensor:
    """The `output` of `readable_attention`, from torch's fused kernel."""
    if query.is_cpu and not torch.compiler.is_compiling():
        batch_size, heads, length, _ = query.shape
        if length == 1 and batch_size * heads >= MANY_HEADS:  # the fused kernel would take them one by one
            return readable_attention(query, key, value, mask, bias).output
    if bias is not None:
        mask = (bias if mask is None else torch.where(mask, bias, -torch.inf)).to(query.dtype)
    return functional.scaled_dot_product_attention(query, key, value, mask)  # it applies the mask in the same way
