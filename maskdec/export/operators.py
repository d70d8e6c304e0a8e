"""Each of torch's operators in ONNX's. A function gets the `Result` that is due, and then the operator's arguments."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from maskdec.export import kernels
from maskdec.export.attention import attention
from maskdec.export.graph import Value, op
from maskdec.export.tensors import Result, Shape, Traced, count, shape_value, size_value, without_leading_ones

END = 2**63 - 1


def view(result: Result, tensor: Traced, *_unused: Any, **_options: Any) -> Traced:
    return Traced.of(tensor, result.dtype).viewed(result.shape)


def elementwise(operator: str, result: Result, *operands: Any, dtype: torch.dtype | None = None) -> Traced:
    return _broadcast(operator, result, [Traced.of(operand, dtype or result.dtype) for operand in operands])


def _broadcast(operator: str, result: Result, operands: list[Traced]) -> Traced:
    """The operands meet in whichever shape takes the fewest reshapes, and then has the fewest axes."""
    rank = len(result.shape)
    full = [(1,) * (rank - len(operand.shape)) + operand.shape for operand in operands]
    axes = [axis for axis in range(rank) if result.shape[axis] != 1]
    choices = [(result.shape, full), (_pick(result.shape, axes), [_pick(shape, axes) for shape in full])]
    if all(shape == result.shape or count(shape) == 1 for shape in full):
        for stored in (operand.stored for operand in operands if count(operand.shape) == count(result.shape)):
            choices.append((stored, [() if count(shape) == 1 else stored for shape in full]))

    def fitted(shapes: list[Shape]) -> list[Shape]:
        pairs = zip(operands, map(without_leading_ones, shapes), strict=True)
        return [one.stored if _serves(one, shape) else shape for one, shape in pairs]

    def cost(shapes: list[Shape]) -> tuple[int, int]:
        reshaped = [one.value.depth for one, shape in zip(operands, shapes, strict=True) if shape != one.stored]
        return sum(reshaped), max(map(len, shapes))  # one outside the loops is as good as free

    stored, shapes = min(((stored, fitted(shapes)) for stored, shapes in choices), key=lambda choice: cost(choice[1]))
    stored = without_leading_ones(stored)
    stored = (1,) * (max(map(len, shapes)) - len(stored)) + stored
    return result.of(getattr(op, operator)(*map(Traced.get, operands, shapes)), stored)


def _serves(operand: Traced, shape: Shape) -> bool:
    return operand.value.depth > 0 and without_leading_ones(operand.stored) == shape


def _pick(shape: Shape, axes: list[int]) -> Shape:
    return tuple(shape[axis] for axis in axes)


def compare(operator: str, result: Result, left: Traced, right: Any) -> Traced:
    dtype = torch.promote_types(left.dtype, Traced.of(right).dtype)
    return elementwise(operator, result, left, right, dtype=dtype)


def floor_divide(result: Result, left: Traced, right: Any) -> Traced:
    """Div rounds towards 0."""
    return elementwise("Div", result, elementwise("Sub", result, left, elementwise("Mod", result, left, right)), right)


def where(result: Result, condition: Traced, chosen: Any, other: Any) -> Traced:
    return _broadcast("Where", result, [condition, Traced.of(chosen, result.dtype), Traced.of(other, result.dtype)])


def clamp(result: Result, tensor: Traced, min: Any = None, max: Any = None) -> Traced:
    tensor = tensor if min is None else elementwise("Max", result, tensor, min)
    return tensor if max is None else elementwise("Min", result, tensor, max)


def expand(result: Result, tensor: Any, *_unused: Any) -> Traced:
    tensor = Traced.of(tensor, result.dtype)
    if count(tensor.shape) == count(result.shape):
        return tensor.viewed(result.shape)
    if tensor.value.constant is not None and all(isinstance(size, int) for size in result.shape):
        return Traced.of(torch.tensor(tensor.get().constant).expand(result.shape))
    return result.of(op.Expand(tensor.get(), shape_value(result.shape)))


def arange(result: Result, stop: Any, **_options: Any) -> Traced:
    return Traced.of(result._replace(dtype=torch.long).of(op.Range(0, Traced.of(stop).get(), 1)), result.dtype)


def transpose(result: Result, tensor: Traced, first: int, second: int) -> Traced:
    order = list(range(len(result.shape)))
    order[first], order[second] = order[second], order[first]
    return tensor.transpose(order)


def select(result: Result, tensor: Traced, axis: int, index: int) -> Traced:
    if tensor.stacked and tensor.stacked[0] == axis:
        return tensor.stacked[1][index]
    return result.of(op.Gather(tensor.get(), index, axis=axis))


def slice_(result: Result, tensor: Traced, axis: int, start: Any, stop: Any, step: int = 1) -> Traced:
    if tensor.shape == result.shape:
        return tensor
    bounds = size_value(start or 0), size_value(END if stop is None else stop)
    return result.of(op.Slice(tensor.get(), *bounds, [axis], [step]))


def flip(result: Result, tensor: Traced, axes: Sequence[int]) -> Traced:
    return result.of(op.Slice(tensor.get(), [-1] * len(axes), [-END] * len(axes), list(axes), [-1] * len(axes)))


def roll(result: Result, tensor: Traced, shifts: Sequence[int], axes: Sequence[int]) -> Traced:
    value = tensor.get()
    for shift, axis in zip(shifts, axes, strict=True):
        value = op.Concat(op.Slice(value, [-shift], [END], [axis]), op.Slice(value, [0], [-shift], [axis]), axis=axis)
    return result.of(value)


def cat(result: Result, parts: Sequence[Traced], axis: int = 0) -> Traced:
    filled = [Traced.of(part, result.dtype) for part in parts if count(part.shape) != 0]
    if len(filled) == 1:
        return filled[0]
    joined = result.of(op.Concat(*(part.get() for part in filled), axis=axis))
    is_step = len(filled) == 2 and axis == 2 and filled[1].shape[2] == 1
    return replace(joined, appended=(filled[0], filled[1])) if is_step else joined


def stack(result: Result, parts: Sequence[Traced], axis: int = 0) -> Traced:
    axis, parts = axis % len(result.shape), [Traced.of(part, result.dtype) for part in parts]
    shape = (*result.shape[:axis], 1, *result.shape[axis + 1 :])
    return replace(cat(result, [part.viewed(shape) for part in parts], axis), stacked=(axis, parts))


def pad(result: Result, tensor: Traced, widths: Sequence[int], _mode: str = "constant", value: Any = None) -> Traced:
    before, after = widths
    return result.of(op.Pad(tensor.get(), [before, after], Traced.of(value or 0, result.dtype).get(), [-1]))


def embedding(result: Result, table: Traced, ids: Traced) -> Traced:
    return result.of(op.Gather(table.get(), ids.value), (*ids.stored, table.shape[1]))


def cumsum(result: Result, tensor: Traced, axis: int) -> Traced:
    tensor = Traced.of(tensor, result.dtype)
    return tensor if tensor.shape[axis] == 1 else result.of(op.CumSum(tensor.get(), axis))


def reduce(operator: str, result: Result, tensor: Traced, axes: Any = (), keepdim: bool = False) -> Traced:
    dtype = torch.long if result.dtype == torch.bool else result.dtype
    value = getattr(op, operator)(Traced.of(tensor, dtype).get(), np.array(axes, np.int64).ravel(), keepdims=keepdim)
    return Traced.of(result._replace(dtype=dtype).of(value), result.dtype)


def sort(result: Result, tensor: Traced) -> list[Traced]:
    values, indices = op.TopK(tensor.get(), size_value(tensor.shape[-1]), largest=0, outputs=2)
    return [result.of(values), result._replace(dtype=torch.long).of(indices)]


def along_axis(operator: Callable[..., Value], result: Result, tensor: Traced, axis: int, *others: Traced) -> Traced:
    return result.of(operator(tensor.get(), *(other.get() for other in others), axis=axis))


def index_select(result: Result, tensor: Traced, axis: int, index: Traced) -> Traced:
    if len(tensor.shape) == 2 and axis == 1:  # Gather would copy each number by a call of its own
        return result.of(
            op.GatherElements(tensor.get(), expand(result._replace(dtype=torch.long), index).get(), axis=1)
        )
    return along_axis(op.Gather, result, tensor, axis, index)


def filled_with(number: int) -> Callable[..., Traced]:
    return lambda result, *_unused, **_options: expand(result, number)


VIEWS = "view", "view_as", "reshape", "flatten", "unflatten", "unsqueeze", "contiguous", "alias", "clone", "to"
ARITHMETIC = {"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "remainder": "Mod", "neg": "Neg", "abs": "Abs"}
ARITHMETIC |= {"minimum": "Min", "sin": "Sin", "cos": "Cos", "relu": "Relu", "tanh": "Tanh", "sigmoid": "Sigmoid"}
LOGIC = {"__and__": "And", "__or__": "Or", "bitwise_not": "Not"}
COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}

OPERATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys((*VIEWS, "dropout"), view),
    **{name: partial(elementwise, operator) for name, operator in (ARITHMETIC | LOGIC).items()},
    **{name: partial(compare, operator) for name, operator in COMPARISONS.items()},
    "ne": lambda result, *operands: elementwise("Not", result, compare("Equal", result, *operands)),
    **dict.fromkeys(("floor_divide", "__floordiv__"), floor_divide),
    "gelu": lambda result, tensor, **options: result.of(op.Gelu(tensor.value, **options), tensor.stored),
    "silu": lambda result, tensor: elementwise("Mul", result, tensor, elementwise("Sigmoid", result, tensor)),
    "where": where,
    "masked_fill": lambda result, tensor, mask, value: where(result, mask, value, tensor),
    "clamp": clamp,
    **dict.fromkeys(("expand", "expand_as"), expand),
    "broadcast_tensors": lambda result, tensors: [expand(result._replace(dtype=one.dtype), one) for one in tensors],
    **dict.fromkeys(("zeros_like", "new_zeros"), filled_with(0)),
    "ones_like": filled_with(1),
    **dict.fromkeys(("full", "full_like"), lambda result, _like, number, **_options: expand(result, number)),
    "arange": arange,
    "transpose": transpose,
    "mT": lambda result, tensor: transpose(result, tensor, -2, -1),
    "select": select,
    "slice": slice_,
    "flip": flip,
    "roll": roll,
    "cat": cat,
    "stack": stack,
    "pad": pad,
    "embedding": embedding,
    "index_select": index_select,
    "gather": partial(along_axis, op.GatherElements),
    "scatter": partial(along_axis, op.ScatterElements),
    "cumsum": cumsum,
    "sum": partial(reduce, "ReduceSum"),
    **dict.fromkeys(("max", "any"), partial(reduce, "ReduceMax")),
    "sort": sort,
    "renamed": lambda result, *tensors: [tensor.viewed(result.shape) for tensor in tensors],
    "searchsorted": kernels.searchsorted,
    "matmul": lambda result, left, right: result.of(op.MatMul(left.get(), right.get())),
    "softmax": partial(along_axis, op.Softmax),
    "linear": kernels.linear,
    "layer_norm": kernels.layer_norm,
    "attention": attention,
}
