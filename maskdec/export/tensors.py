"""A traced tensor in the graph. Reshaping waits until an operator needs it, since most reshapes undo each other."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sympy
import torch
from onnx import TensorProto

from maskdec.export.graph import Value, Values, as_value, op

Shape = tuple[Any, ...]  # whole numbers, and sympy's expressions over a `Size` for each length that may change
Ranges = dict[str, tuple[float, float]]  # the lowest and highest input of each linear layer, by its weight's `Value`
TYPES = {torch.bool: TensorProto.BOOL, torch.long: TensorProto.INT64, torch.float32: TensorProto.FLOAT}


class Size(sympy.Dummy):
    """A length that the graph knows as a `value` of shape [1]."""

    value: Value


@dataclass(frozen=True)
class Traced:
    value: Value
    stored: Shape  # the shape of `value`
    shape: Shape  # the shape that the model sees, with the same elements in the same order
    dtype: torch.dtype
    stacked: tuple[int, Sequence["Traced"]] | None = None  # the axis and the parts, if it is a stack
    transposed: tuple[list[int], "Traced"] | None = None  # the order of axes and the original, if it is a transpose
    appended: tuple["Traced", "Traced"] | None = None  # the cache and the step, if it is a cache with one step more

    @classmethod
    def of(cls, given: Any, dtype: torch.dtype | None = None) -> "Traced":
        """From a tensor, a number or a length."""
        if isinstance(given, sympy.Expr):
            given = cls(size_value(given), (1,), (), torch.long)
        if not isinstance(given, Traced):
            known = torch.as_tensor(given, dtype=dtype)
            return cls(as_value(known.numpy()), tuple(known.shape), tuple(known.shape), known.dtype)
        if dtype in (None, given.dtype):
            return given
        return cls(op.Cast(given.value, to=TYPES[dtype]), given.stored, given.shape, dtype)

    def viewed(self, shape: Shape) -> "Traced":
        return self if shape == self.shape else Traced(self.value, self.stored, shape, self.dtype)

    def get(self, shape: Shape | None = None) -> Value:
        """The value, in the model's shape or in another."""
        shape = self.shape if shape is None else shape
        if shape == self.stored:
            return self.value
        if self.value.constant is not None:
            return as_value(self.value.constant.reshape(shape))
        if sum(not isinstance(size, int) for size in shape) == 1:
            shape = tuple(size if isinstance(size, int) else -1 for size in shape)
        return op.Reshape(self.value, shape_value(shape), allowzero=int(-1 not in shape))

    def transpose(self, order: list[int]) -> "Traced":
        if self.transposed and self.transposed[0] == order:  # two axes, swapped back
            return self.transposed[1]
        shape, moved = tuple(self.shape[axis] for axis in order), [axis for axis in order if self.shape[axis] != 1]
        if moved == sorted(moved):
            return self.viewed(shape)
        return Traced(op.Transpose(self.get(), perm=order), shape, shape, self.dtype, transposed=(order, self))

    def rows(self) -> Value:
        """The value as a matrix."""
        return self.get(as_matrix(self.shape))


def as_matrix(shape: Shape) -> Shape:
    return count(shape[:-1]), shape[-1]


def without_leading_ones(shape: Shape) -> Shape:
    return tuple(itertools.dropwhile(lambda size: size == 1, shape))


def count(shape: Shape) -> Any:
    return plain(math.prod(shape))


@functools.lru_cache(4096)
def plain(size: Any) -> Any:
    """One form for equal lengths, so that they compare equal."""
    size = sympy.expand(size)
    return int(size) if size.is_Integer else size


def shape_value(shape: Shape) -> Value:
    if all(isinstance(size, int) for size in shape):
        return as_value(torch.tensor(shape, dtype=torch.long).numpy())
    return op.Concat(*map(size_value, shape), axis=0)


def size_value(size: Any) -> Value:
    if isinstance(size, Size):
        return size.value
    if isinstance(size, int | sympy.Integer):
        return as_value([int(size)])
    operator = getattr(op, {"FloorDiv": "Div"}.get(type(size).__name__, type(size).__name__))
    if isinstance(size, sympy.Pow):
        return functools.reduce(op.Mul, [size_value(size.base)] * int(size.exp))
    return functools.reduce(operator, map(size_value, size.args))


class Result(NamedTuple):
    """What the tracer knows of an operator's output."""

    shape: Shape
    dtype: torch.dtype
    ranges: Ranges | None  # given if products with weights are to be quantised
    by_products: Values  # what an operator gave besides its output, by the name of the value that it saves computing

    def of(self, value: Value, stored: Shape | None = None) -> Traced:
        return Traced(value, self.shape if stored is None else stored, self.shape, self.dtype)
