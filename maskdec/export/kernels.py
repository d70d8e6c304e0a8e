"""The operators that take the time: products with weights, attention, and the search that ONNX lacks."""

import math
from typing import Any

import numpy as np

from maskdec.export.graph import ABSENT, RUNTIME_DOMAIN, Value, Values, loop, op
from maskdec.export.tensors import Result, Traced, as_matrix, count, shape_value, size_value

SPLIT_HEADS = [0, 2, 1, 3]
BRANCHES = 8  # of the search: a turn of a loop costs more than a few comparisons


def linear(result: Result, states: Traced, weight: Traced, bias: Traced | None = None) -> Traced:
    matrix, shift = np.asarray(weight.get().constant).T, [] if bias is None else [bias.get()]
    if not result.int8:
        return result.of(op.Gemm(states.rows(), matrix, *shift), as_matrix(result.shape))
    # Weights of 7 bits: without VNNI, x86 adds pairs of products in 16 bits, which 8 would overflow.
    scale = np.maximum(np.abs(matrix).max(0), np.finfo(np.float32).tiny) / 63
    quantised = np.round(matrix / scale).astype(np.int8)
    product = op.DynamicQuantizeMatMul(states.rows(), quantised, scale, ABSENT, *shift, domain=RUNTIME_DOMAIN)
    return result.of(product, as_matrix(result.shape))


def layer_norm(
    result: Result, states: Traced, _shape: Any, weight: Traced, bias: Traced, epsilon: float = 1e-5, *_unused: Any
) -> Traced:
    normed = op.LayerNormalization(states.rows(), weight.get(), bias.get(), epsilon=epsilon)
    return result.of(normed, as_matrix(result.shape))


def attention(
    result: Result, query: Traced, key: Traced, value: Traced, mask: Traced | None, bias: Traced | None
) -> Traced:
    """As in torch, a query that sees no key gives zeros."""
    parts, additive = (query, key, value), []
    if given := [part for part in (mask, bias) if part is not None]:
        # ONNX Runtime would convert a boolean mask at every call, and cannot broadcast one over the queries.
        added = 0.0 if bias is None else bias.get()
        added = added if mask is None else op.Where(mask.get(), added, -math.inf)
        if all(part.shape[2] != query.shape[2] for part in given):
            added = op.Expand(added, shape_value((query.shape[2], 1)))
        additive = [added]
    unsplit = [part.transposed[1] for part in parts if part.transposed and part.transposed[0] == SPLIT_HEADS]
    if len(unsplit) < len(parts):
        return result.of(op.Attention(*map(Traced.get, parts), *additive))
    # The operator can also read each head from where the projections left it.
    joined = [(*part.shape[:2], count(part.shape[2:])) for part in unsplit]
    heads = query.shape[1]
    output = op.Attention(*map(Traced.get, unsplit, joined), *additive, q_num_heads=heads, kv_num_heads=heads)
    return Traced(output, joined[0], unsplit[0].shape, result.dtype).transpose(SPLIT_HEADS)


def searchsorted(result: Result, ordered: Traced, wanted: Traced, right: bool = False) -> Traced:
    """For whole numbers. Each turn moves on to the last of a few probes that lies below the wanted one."""
    rows, length = ordered.shape
    flat, length = ordered.get((count(ordered.shape),)), size_value(length)
    starts = op.Mul(op.Range(0, Traced.of(rows).get(), 1), length)
    starts = op.Reshape(starts, [-1, 1, 1])
    ends = op.Add(starts, op.Sub(length, 1))
    strides = BRANCHES ** np.arange(10)[::-1]
    probes = op.Compress(strides[:, None] * np.arange(1, BRANCHES), op.LessOrEqual(strides, length), axis=0)
    target, is_below = wanted.get((*wanted.shape, 1)), op.LessOrEqual if right else op.Less

    def refine(turn: Value, state: Values) -> tuple[None, Values]:
        places = op.Min(op.Add(state["below"], op.Gather(probes, turn)), ends)
        passed = op.Where(is_below(op.Gather(flat, places), target), places, state["below"])
        return None, {"below": op.ReduceMax(passed, [-1])}

    before = op.Sub(starts, 1)
    turns = op.Squeeze(op.Shape(probes, end=1))
    below = loop(max(flat.depth, target.depth) + 1, {"below": before}, refine, turns)["below"]
    return result.of(op.Sub(below, before), (*result.shape, 1))
