"""Write a program from `torch.export` as ONNX values, by the table in `operators.py`."""

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.node import map_aggregate, map_arg

from maskdec.export.graph import Value, Values, op
from maskdec.export.operators import OPERATORS
from maskdec.export.tensors import Ranges, Result, Size, Traced, plain, size_value
from modeling_maskdec.errors import MaskDecError


class Lowering:
    """A node's result is a `Traced` tensor, or a real one if it follows from the weights alone."""

    def __init__(self, program: ExportedProgram, ranges: Ranges | None = None) -> None:
        self.program, self.ranges = program, ranges
        self.results: dict[Node, Any] = {}
        self.by_products: Values = {}
        self.sizes: dict[Any, Size] = {}

    def run(self, inputs: list[Value]) -> Values:
        program, given = self.program, iter(inputs)
        stored = program.state_dict | program.constants
        for node, spec in zip(program.graph.nodes, program.graph_signature.input_specs, strict=False):
            is_stored = spec.target is not None
            self.results[node] = stored[str(spec.target)].detach() if is_stored else self._input(node, next(given))
        for node in program.graph.nodes:
            if node.op == "call_function":
                self.results[node] = self._call(node)
        results = [Traced.of(self.results[node]).get() for node in program.graph.output_node().args[0]]
        return program.call_spec.out_spec.unflatten([self.by_products.get(one.name, one) for one in results])

    def _input(self, node: Node, value: Value) -> Traced:
        example = node.meta["val"]
        for axis, size in enumerate(example.shape):
            self._learn(size, op.Shape(value, start=axis, end=axis + 1))
        shape = self._shape(example)
        return Traced(value, shape, shape, example.dtype)

    def _call(self, node: Any) -> Any:
        example, name = node.meta.get("val"), getattr(node.target, "__name__", "").partition(".")[0]
        args, kwargs = map_arg((node.args, node.kwargs), self.results.__getitem__)
        if name == "item":
            self._learn(example, args[0].get((1,)))
        if name == "renamed":
            self._learn(example[0].shape[-1], size_value(args[0].shape[-1]))
        if isinstance(example, torch.SymInt | int) and not isinstance(example, bool):
            return self._size(example)
        if not isinstance(example, torch.Tensor | list | tuple):
            return None  # a check, of what the tracer assumed
        if name == "getitem":
            return args[0][args[1]]
        leaves: list[Any] = []
        map_aggregate(args, leaves.append)
        if not any(isinstance(leaf, Traced) or hasattr(leaf, "free_symbols") for leaf in leaves):
            return node.target(*args, **kwargs)
        if name not in OPERATORS:
            raise MaskDecError(f"The model uses {node.target}, which the export cannot write as ONNX.")
        example = example if isinstance(example, torch.Tensor) else example[0]
        args = map_aggregate(args, _as_traced)
        result = Result(self._shape(example), example.dtype, self.ranges, self.by_products)
        return self._known(OPERATORS[name](result, *args, **kwargs))

    def _known(self, result: Any) -> Any:
        """Back to a real tensor where an operator passed a constant on, so that what follows is computed now."""
        if isinstance(result, list):
            return list(map(self._known, result))
        return result if result.value.constant is None else torch.tensor(result.get().constant)

    def _learn(self, size: Any, value: Value) -> None:
        if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol and size.node.expr not in self.sizes:
            self.sizes[size.node.expr] = Size(positive=True, integer=True)
            self.sizes[size.node.expr].value = value

    def _size(self, size: Any) -> Any:
        return size if isinstance(size, int) else plain(size.node.expr.xreplace(self.sizes))

    def _shape(self, example: torch.Tensor) -> tuple[Any, ...]:
        return tuple(map(self._size, example.shape))


def _as_traced(argument: Any) -> Any:
    return Traced.of(argument) if isinstance(argument, torch.Tensor) else argument
