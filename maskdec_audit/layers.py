"""Find the layers of any model by running it, and look at what goes into each and comes out."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from maskdec_audit.batches import Batch, Side
from maskdec_audit.errors import NotRun
from maskdec_audit.findings import Finding
from maskdec_audit.instruments import Soften
from maskdec_audit.probe import Probe


@dataclass(frozen=True)
class Layer:
    """One call of a module that takes a state for each position of a side, and gives one back."""

    module: nn.Module
    path: str
    index: int | None  # in its list of layers, if it stands in one
    turn: int = 0  # some models call one module several times
    side: Side = "target"
    axes: tuple[int, int] = (0, 1)  # of the batch and of the positions
    extra: tuple[int, int] = (0, 0)  # the positions that the model adds before and after: prompts, or its own padding
    attentions: int = 0  # how many attention calls it makes
    scales: tuple[float, ...] = ()  # of a typical value in its input and in its output

    def view(self, states: Tensor) -> Tensor:
        """[batch, position, ...], without the added positions."""
        states = states.movedim(self.axes, (0, 1))
        return states[:, self.extra[0] : states.shape[1] - self.extra[1]]


Hook = Callable[[Layer, Tensor], Tensor | None]  # sees states, and may give others to put in their place


@contextlib.contextmanager
def hooked(layers: Collection[Layer], enter: Hook, leave: Hook, every_turn: bool = False) -> Iterator[None]:
    """For one forward pass."""
    known, turns = {(layer.module, layer.turn): layer for layer in layers}, Counter[nn.Module]()

    def swap(hook: Hook, module: nn.Module, values: list[Any], same: Callable[..., bool]) -> list[Any]:
        states = next((each for each in values if _is_states(each)), None)
        layer = replace(known[module, 0], turn=turns[module]) if every_turn else known.get((module, turns[module]))
        new = hook(layer, states) if layer and states is not None else None
        return [new if new is not None and _is_states(each) and same(each, states) else each for each in values]

    def before(module: nn.Module, args: Any, kwargs: Any) -> Any:
        values = swap(enter, module, [*args, *kwargs.values()], lambda each, states: each is states)
        return tuple(values[: len(args)]), dict(zip(kwargs, values[len(args) :], strict=True))

    def after(module: nn.Module, _args: Any, output: Any) -> Any:
        is_several = type(output) in (tuple, list)  # a residual may travel beside the states
        values = swap(leave, module, list(output) if is_several else [output], lambda a, b: a.shape == b.shape)
        turns[module] += 1
        return type(output)(values) if is_several else values[0]

    with contextlib.ExitStack() as stack:
        for module in {module for module, _ in known}:
            stack.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
            stack.enter_context(module.register_forward_hook(after, prepend=True))
        yield


def _is_states(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.ndim >= 3 and not value.is_nested


class _Trace(NamedTuple):
    """One call of a candidate for a layer, with a few values of the states that go in and come out."""

    layer: Layer
    states: Tensor
    output: Tensor


def find_layers(probe: Probe, batch: Batch) -> list[Layer]:
    """In the order in which they run. A layer belongs to the last side whose tokens change its input and its output."""
    shapes = tuple(real.shape for real in batch.real.values())
    if shapes in probe.layers:
        return probe.layers[shapes]
    batch, own = probe.keeping_ids(batch), probe.subject.module
    names = {root: "" if root is own else type(root).__name__ for root in probe.subject.roots}
    candidates = [layer for root, name in names.items() for layer in _parts(root, name, is_root=root is own)]
    before, found = _trace(batch, candidates, partial(probe.run, batch)), {}
    for side, real in reversed(batch.real.items()) if before else ():
        after = _trace(batch, candidates, partial(probe.disturbed, batch, side, torch.ones_like(real)))
        extras = {real.shape[1]: (0, 0)}
        for call, (layer, states, output) in before.items():
            if call in after and call not in found:
                moved = states != after[call].states
                if moved.any() and (output != after[call].output).any():
                    found[call] = _placed(replace(layer, side=side), moved, real.shape, extras)
    probe.layers[shapes] = list(filter(None, map(found.get, before)))
    return probe.layers[shapes]


def _parts(module: nn.Module, path: str, index: int | None = None, is_root: bool = False) -> Iterator[Layer]:
    """The members of each outermost list of layers, and the other modules that hold no such list."""
    home = type(module).__module__
    is_list = isinstance(module, nn.ModuleList | nn.ModuleDict)
    if "torch.jit" in home:  # it takes no hooks
        return
    if is_root or is_list or (index is None and any(map(_is_stack, module.modules()))):
        for number, (name, child) in enumerate(module.named_children()):
            inner = number if index is None and _is_stack(module) else index
            yield from _parts(child, f"{path}.{name}".lstrip("."), inner)
    elif not home.startswith("torch.nn.") or isinstance(module, nn.RNNBase) or list(module.children()):
        yield Layer(module, path, index)


def _is_stack(module: nn.Module) -> bool:
    blocks = [type(child) for child in module.children() if next(child.children(), None) is not None]
    return isinstance(module, nn.ModuleList) or (isinstance(module, nn.Sequential) and len(set(blocks)) < len(blocks))


def _trace(batch: Batch, candidates: list[Layer], run: Callable[..., Any]) -> dict[Layer, _Trace]:
    soften, entered, traced = Soften([real.shape[1] for real in batch.real.values()]), {}, {}

    def sample(states: Tensor) -> tuple[Tensor, float]:
        typical = float(states[states != 0].abs().float().nanmedian().nan_to_num(1))
        return states[..., :: max(1, states.shape[-1] // 16)].to("cpu", copy=True).nan_to_num(), typical

    def enter(layer: Layer, states: Tensor) -> None:
        entered[layer] = states.shape, soften.attentions, *sample(states)

    def leave(layer: Layer, output: Tensor) -> None:
        shape, earlier, states, scale = entered.get(layer, ((), 0, output, 0))
        attentions = soften.attentions - earlier
        # As many features as positions: a block of convolutions may hold them the other way round.
        unclear = len(set(shape[1:])) == 1 and any(isinstance(each, nn.Conv1d) for each in layer.module.modules())
        if shape[:-1] == output.shape[:-1] and (attentions or not unclear):
            output, output_scale = sample(output)
            traced[layer] = _Trace(replace(layer, attentions=attentions, scales=(scale, output_scale)), states, output)

    with hooked(candidates, enter, leave, every_turn=True):
        run(soften)
    return traced


def _placed(layer: Layer, moved: Tensor, shape: torch.Size, extras: dict[int, tuple[int, int]]) -> Layer | None:
    """With its axes and added positions. The first layer shows the latter: they do not move with the tokens."""
    rows, length = shape
    if len(extras) == 1 and len(moved) == rows and moved.shape[1] > length:
        positions = moved.flatten(2).any(2).any(0).nonzero()
        if len(positions) <= length:
            first = min(int(positions[0]), moved.shape[1] - length)
            extras[moved.shape[1]] = first, moved.shape[1] - length - first
    for axes in ((0, 1), (1, 0), (1, 2))[: moved.ndim - 1]:
        if moved.shape[axes[0]] == rows and moved.shape[axes[1]] in extras:
            return replace(layer, axes=axes, extra=extras[moved.shape[axes[1]]])
    return None


@contextlib.contextmanager
def tapped(probe: Probe, layer: Layer) -> Iterator[None]:
    """Meanwhile the probe reads this layer's output in place of the model's."""

    def keep(_module: nn.Module, _inputs: Any, output: Any) -> None:
        states = next(filter(_is_states, output if isinstance(output, tuple | list) else [output]))
        probe.subject.tapped.setdefault(layer.side, layer.view(states).clone())

    try:
        with layer.module.register_forward_hook(keep):
            yield
    finally:
        probe.subject.tapped.clear()


def in_first_layer(
    probe: Probe, finding: Finding, output: str, measure: Callable[[], float], same_shape: bool = False
) -> Finding:
    """The finding with the first layer that shows it. `measure` repeats the experiment and gives a relative change."""
    with contextlib.suppress(NotRun, RuntimeError):  # a cached step may lack the positions that a model adds
        layers = find_layers(probe, probe.plain)
        layers = [each for each in layers if each.side == output and each.index is not None and not each.turn]
        # Runs of one shape round alike, so a faint leak can be followed to below the tolerance.
        threshold = min(probe.tolerance, measure() / 16) if layers and same_shape else probe.tolerance
        for layer in layers:
            with tapped(probe, layer):
                if measure() > threshold:
                    return replace(finding, layer=layer.index, module=layer.path)
    return finding
