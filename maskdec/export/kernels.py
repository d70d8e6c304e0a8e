"""The operators that take the time: products with weights, norms, and the search that ONNX lacks."""

from typing import Any

import numpy as np

from maskdec.export.graph import ABSENT, RUNTIME_DOMAIN, Value, Values, loop, op
from maskdec.export.tensors import Result, Traced, as_matrix, count, size_value

BRANCHES = 8  # of the search: a turn of a loop costs more than a few comparisons


def linear(result: Result, states: Traced, weight: Traced, bias: Traced | None = None) -> Traced:
    matrix = np.asarray(weight.get().constant).T
    # Only Gemm adds a bias, and it takes only a matrix. Projections of many steps keep attention's shape.
    keeps_shape = bias is None and states.shape[-2] != 1
    inputs, stored = (states.get(), result.shape) if keeps_shape else (states.rows(), as_matrix(result.shape))
    shift = ABSENT if bias is None else bias.get()
    if result.ranges:
        return result.of(_quantised_product(inputs, *result.ranges[weight.get().name], matrix, shift), stored)
    return result.of(op.MatMul(inputs, matrix) if bias is None else op.Gemm(inputs, matrix, shift), stored)


def _quantised_product(inputs: Value, low: float, high: float, matrix: np.ndarray, shift: Value) -> Value:
    """The inputs' range is fixed. Measured on each batch, it would make a row's answer depend on the other rows."""
    tiny = float(np.finfo(np.float32).tiny)
    step = max((high - low) / 255, tiny)
    zero = np.uint8(round(-low / step))
    # Weights of 7 bits: without VNNI, x86 adds pairs of products in 16 bits, which 8 would overflow.
    scale = np.maximum(np.abs(matrix).max(0) / 63, tiny)
    factors = op.QuantizeLinear(inputs, step, zero), np.round(matrix / scale).astype(np.int8)
    return op.MatMulIntegerToFloat(*factors, step, scale, zero, ABSENT, shift, domain=RUNTIME_DOMAIN)


def layer_norm(
    result: Result, states: Traced, _shape: Any, weight: Traced, bias: Traced, epsilon: float = 1e-5, *_unused: Any
) -> Traced:
    normed = op.LayerNormalization(states.rows(), weight.get(), bias.get(), epsilon=epsilon)
    return result.of(normed, as_matrix(result.shape))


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
