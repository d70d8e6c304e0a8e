"""Attention, in whichever form ONNX Runtime runs fastest. With one query, its time goes to calls, not arithmetic."""

from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from onnx import TensorProto

from maskdec.export.graph import ABSENT, RUNTIME_DOMAIN, Value, op
from maskdec.export.tensors import Result, Traced, shape_value

SPLIT_HEADS = [0, 2, 1, 3]
HIDDEN = -1e30  # with -inf, a query that sees no key would give NaN before ONNX Runtime 1.30


class Masking(NamedTuple):
    added: list[Value]  # to the scores: one term or none, [B, H, T, S]
    sighted: Value | None  # [B, 1, T, 1]: 0 for a query that sees no key, which gives zeros as in torch

    def blind(self, output: Value, *without_axes: int) -> Value:
        if self.sighted is None:
            return output
        return op.Mul(output, op.Squeeze(self.sighted, without_axes) if without_axes else self.sighted)


def attention(
    result: Result, query: Traced, key: Traced, value: Traced, mask: Traced | None, bias: Traced | None
) -> Traced:
    terms = ([] if bias is None else [bias.get()]) + ([] if mask is None else [op.Where(mask.get(), 0.0, HIDDEN)])
    sighted = None if mask is None else op.ReduceMax(Traced.of(mask, torch.float32).get(), [-1])
    masking = Masking([reduce(op.Add, terms)] if terms else [], sighted)
    queries, head_width = query.shape[2:]
    if queries != 1:
        return _from_many_queries(result, query, key, value, masking)
    if key.appended and value.appended and key.value.depth == query.value.depth and head_width % 8 == 0:
        return _appending(result, query, key, value, masking)
    turned = op.Transpose(key.get(), perm=[0, 1, 3, 2], depth=query.value.depth)
    scores = op.Mul(op.MatMul(query.get(), turned), head_width**-0.5)
    weights = op.Softmax(reduce(op.Add, masking.added, scores))
    if sighted is not None and sighted.depth < weights.depth:  # once, and not at every step
        return result.of(op.MatMul(weights, masking.blind(value.get())))
    return result.of(op.MatMul(masking.blind(weights), value.get()))


def _from_many_queries(result: Result, query: Traced, key: Traced, value: Traced, masking: Masking) -> Traced:
    """ONNX's own operator, which can read each head from where the projections left it."""
    batch, heads, queries, head_width = query.shape
    added = [op.Expand(term, shape_value((queries, 1))) for term in masking.added]  # it cannot broadcast these
    if not all(map(_is_unsplit, (query, key, value))):
        return result.of(masking.blind(op.Attention(query.get(), key.get(), value.get(), *added)))
    output = op.Attention(*map(_joined, (query, key, value)), *added, q_num_heads=heads, kv_num_heads=heads)
    stored, shape = (batch, queries, heads * head_width), (batch, queries, heads, head_width)
    return Traced(masking.blind(output, 1), stored, shape, result.dtype).transpose(SPLIT_HEADS)


def _appending(result: Result, query: Traced, key: Traced, value: Traced, masking: Masking) -> Traced:
    """One operator adds a step to the cache and attends to it all."""
    assert key.appended and value.appended
    (keys, new_key), (values, new_value) = key.appended, value.appended
    batch, heads, _, head_width = query.shape
    past = op.Cast(Traced.of(keys.shape[2]).value, to=TensorProto.INT32)
    lengths = op.Expand(past, shape_value((batch,))), op.Add(past, np.int32(1))
    inputs = *_as_one_product([query, new_key, new_value]), keys.get(), values.get(), *lengths
    added = [given for term in masking.added for given in (ABSENT, ABSENT, ABSENT, term)]
    output, *caches = op.GroupQueryAttention(
        *inputs, *added, num_heads=heads, kv_num_heads=heads, outputs=3, domain=RUNTIME_DOMAIN
    )
    result.by_products.update(zip((key.value.name, value.value.name), caches, strict=True))
    return result.of(masking.blind(output, 1), (batch, 1, heads * head_width))


def _as_one_product(parts: list[Traced]) -> list[Value]:
    """The query, key and value from their weights side by side, if each comes straight from the same input."""
    nodes = [node for part in parts if (node := part.value.node) and node.operator.startswith("MatMul")]
    if len(nodes) < len(parts) or len({(node.inputs[0].name, node.operator) for node in nodes}) > 1:
        return list(map(_joined, parts))
    inputs = [
        given[0] if not np.ndim(given[0].constant) else np.concatenate([np.asarray(one.constant) for one in given], -1)
        for given in zip(*(node.inputs for node in nodes), strict=True)
    ]
    return [op.Unsqueeze(getattr(op, nodes[0].operator)(*inputs, **nodes[0].attributes), [1]), ABSENT, ABSENT]


def _is_unsplit(part: Traced) -> bool:
    return part.transposed is not None and part.transposed[0] == SPLIT_HEADS


def _joined(part: Traced) -> Value:
    """[B, L, H * D]"""
    batch, heads, length, head_width = part.shape
    return part.transpose(SPLIT_HEADS).get((batch, length, heads * head_width))
