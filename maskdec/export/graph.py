"""ONNX graphs as expressions: `op.Add(a, b)` is a value, and `to_model` writes out all that the results need.

A value is named after how it is made, so what is made twice is computed once. It is computed in the outermost loop
that has its inputs, so the encoder runs once although it is traced along with the step.
"""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET, IR_VERSION = 23, 11
RUNTIME_DOMAIN = "com.microsoft"  # ONNX Runtime's own operators
SHARED_FROM = 1024  # numbers in a constant


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    depth: int = 0  # how many loops lie around the place where it is computed
    node: "Node | None" = field(default=None, repr=False)
    constant: np.ndarray | None = field(default=None, repr=False)


class Body(NamedTuple):
    depth: int
    inputs: list[Value]
    outputs: list[Value]
    captured: list[Value]  # what it reads from around the loop


class Node(NamedTuple):
    operator: str
    inputs: list[Value]
    outputs: list[str]
    attributes: dict[str, Any]
    body: Body | None


ABSENT = Value("")  # an optional input that is not given


def as_value(given: Any) -> Value:
    """Python's whole numbers become int64, and its other numbers float32."""
    if isinstance(given, Value):
        return given
    array = np.asarray(given, np.float32 if isinstance(given, float) else None)
    return Value(_name("constant", array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()), constant=array)


class Operators:
    """`op.Name(*inputs, **attributes)` gives the operator's output, or a list of them if `outputs` is a count."""

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return partial(_apply, operator)


op = Operators()


def _apply(
    operator: str, *given: Any, outputs: int | None = None, body: Body | None = None, depth: int = 0, **attributes: Any
) -> Any:
    """`depth` keeps the operator inside so many loops, where ONNX Runtime can fuse it with the one that follows."""
    inputs = list(map(as_value, given))
    reads = [value.name for value in inputs + (body.outputs if body else [])]
    name = _name(operator, attributes, outputs, depth, reads)
    node = Node(operator, inputs, [f"{name}.{index}" for index in range(outputs or 1)], attributes, body)
    values = [Value(output, max(depth, *(value.depth for value in _reads(node))), node) for output in node.outputs]
    return values if outputs else values[0]


Values = dict[str, Value]


def loop(
    depth: int, initial: Values, step: Callable[[Value, Values], tuple[Value | None, Values]], most: Any = ABSENT
) -> Values:
    """Repeat `step`, at `most` so many times. `depth` counts this loop and those around it.

    It takes the number of the turn and the state, and returns whether to go on (None for yes) and the next state.
    """
    turn, running = Value(f"turn@{depth}", depth), Value(f"running@{depth}", depth)
    state = {name: Value(f"{name}@{depth}", depth) for name in initial}
    go_on, following = step(turn, state)
    # A value that leaves the body must be made in it.
    outputs = [
        value if value.depth == depth and value.node else _copy(value, depth, index)
        for index, value in enumerate([go_on or running, *(following[name] for name in state)])
    ]
    reached = _in_order(outputs, depth)
    captured = [value for value in reached if value.depth < depth and value.constant is None]
    body = Body(depth, [turn, running, *state.values()], outputs, captured)
    return dict(zip(state, op.Loop(most, True, *initial.values(), outputs=len(state), body=body), strict=True))


def only_if(condition: Value, state: Values, change: Callable[[Values], Values]) -> Values:
    """A loop of one turn or none. Out of an `If`, which has no inputs, all the work would be moved."""
    return loop(1, state, lambda _, inner: (None, change(inner)), op.Cast(condition, to=TensorProto.INT64))


def depends_on(results: Iterable[Value]) -> set[str]:
    return {value.name for value in _in_order(results, 0)}


def to_model(inputs: list[onnx.ValueInfoProto], outputs: list[tuple[onnx.ValueInfoProto, Value]]) -> onnx.ModelProto:
    results = [_copy(value, 0, name=declared.name) for declared, value in outputs]
    weights: dict[str, TensorProto] = {}
    graph = _to_graph(inputs, [declared for declared, _ in outputs], results, 0, weights)
    graph.initializer.extend(weights.values())
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(RUNTIME_DOMAIN, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="maskdec")


def _to_graph(inputs: list[Any], outputs: list[Any], results: list[Value], depth: int, weights: Any) -> onnx.GraphProto:
    """A loop has its own constants, since what it captures is passed in at each turn.

    Large ones go to `weights` instead, to be stored once. But ONNX Runtime packs a matrix ahead of its products only
    if it comes from the same graph or the one around it.
    """

    def local(value: Value) -> str:
        is_own = value.constant is not None and (value.constant.size < SHARED_FROM or depth > 1)
        return f"{value.name}@{depth}" if is_own else value.name

    nodes: dict[str, onnx.NodeProto] = {}
    constants: dict[str, onnx.TensorProto] = {}
    for value in _in_order(results, depth):
        if value.constant is not None:
            home = weights if local(value) == value.name else constants
            home[value.name] = numpy_helper.from_array(value.constant, local(value))
        elif (node := value.node) and value.depth == depth:
            attributes = node.attributes | ({"body": _body_graph(node.body, weights)} if node.body else {})
            nodes[node.outputs[0]] = helper.make_node(
                node.operator, list(map(local, node.inputs)), node.outputs, **attributes
            )
    return helper.make_graph(list(nodes.values()), f"depth {depth}", inputs, outputs, list(constants.values()))


def _body_graph(body: Body, weights: Any) -> onnx.GraphProto:
    turn, running, *state = body.inputs
    inputs = [
        helper.make_tensor_value_info(turn.name, TensorProto.INT64, []),
        helper.make_tensor_value_info(running.name, TensorProto.BOOL, []),
        *(onnx.ValueInfoProto(name=value.name) for value in state),
    ]
    outputs = [onnx.ValueInfoProto(name=value.name) for value in body.outputs]
    return _to_graph(inputs, outputs, body.outputs, body.depth, weights)


def _in_order(results: Iterable[Value], depth: int) -> list[Value]:
    """The results and what they are made from, each after its inputs. Values from around `depth` are not followed."""
    ordered: dict[str, Value] = {}
    pending = [(value, False) for value in results]
    while pending:
        value, is_ready = pending.pop()
        if is_ready or value.node is None or value.depth < depth:
            ordered.setdefault(value.name, value)
        elif value.name not in ordered:
            pending += [(value, True), *((read, False) for read in _reads(value.node))]
    return list(ordered.values())


def _reads(node: Node) -> list[Value]:
    return node.inputs + (node.body.captured if node.body else [])


def _copy(value: Value, depth: int, index: int = 0, name: str = "") -> Value:
    name = name or _name("Identity", value.name, depth, index)
    return Value(name, depth, Node("Identity", [value], [name], {}, None))


def _name(kind: str, *parts: object) -> str:
    return f"{kind}_{hashlib.sha256(repr(parts).encode()).hexdigest()[:12]}"
