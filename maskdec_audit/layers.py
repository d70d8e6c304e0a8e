"""Find the first layer in which a fault shows, by repeating its experiment on the output of each layer in turn."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn

from maskdec_audit.probe import NotRun, Probe
from maskdec_audit.subject import Side


@dataclass(frozen=True)
class Layer:
    stack: str
    index: int
    path: str
    module: nn.Module


def first_layer(probe: Probe, side: Side, measure: Callable[[], float], same_shape: bool = True) -> dict[str, Any]:
    """The `layer` and `module` of a finding. `measure` repeats the experiment and gives its relative change."""
    with contextlib.suppress(NotRun):
        layers = _layers_of(probe, side)
        # Runs of one shape round alike, so a faint leak can be followed to below the tolerance.
        threshold = min(probe.tolerance, measure() / 16) if layers and same_shape else probe.tolerance
        for layer, batch_first in layers.items():
            with _tapped(probe, side, layer, batch_first):
                if measure() > threshold:
                    return {"layer": layer.index, "module": layer.path}
    return {}


def _stacked(module: nn.Module, path: str = "") -> Iterator[Layer]:
    """The members of each outermost list of modules."""
    is_stack = isinstance(module, nn.ModuleList | nn.Sequential)
    for index, (name, child) in enumerate(module.named_children()):
        child_path = f"{path}.{name}".lstrip(".")
        if is_stack and not isinstance(child, nn.ModuleList):
            yield Layer(path, index, child_path, child)
        else:
            yield from _stacked(child, child_path)


def _states(output: Any) -> Tensor | None:
    first = output[0] if isinstance(output, tuple | list) and output else output
    return first if isinstance(first, Tensor) and first.ndim >= 3 and not first.is_nested else None


def _layers_of(probe: Probe, side: Side) -> dict[Layer, bool]:
    """The layers that hold one state for each position of a side, in the order in which they run.

    With each stands whether its batch axis comes first.
    """
    found: dict[Layer, bool] = {}
    shape = tuple(probe.plain.ids[side].shape)

    def note(layer: Layer, module: nn.Module, inputs: Any, output: Any) -> None:
        states = _states(output)
        if states is not None and tuple(states.shape[:2]) in (shape, shape[::-1]):
            found.setdefault(layer, tuple(states.shape[:2]) == shape)

    if probe.subject.module is None:
        return found
    with contextlib.ExitStack() as hooks:
        for layer in _stacked(probe.subject.module):
            hooks.enter_context(layer.module.register_forward_hook(partial(note, layer)))
        probe.run(probe.plain)
    if found and not probe.sides_differ:  # the encoder runs first, and the decoder last
        stack = list(found)[0 if side == "source" else -1].stack
        return {layer: batch_first for layer, batch_first in found.items() if layer.stack == stack}
    return found


@contextlib.contextmanager
def _tapped(probe: Probe, side: Side, layer: Layer, batch_first: bool) -> Iterator[None]:
    """Meanwhile the probe reads this layer's output in place of the model's."""

    def keep(module: nn.Module, inputs: Any, output: Any) -> None:
        if (states := _states(output)) is not None:
            probe.tapped.setdefault(side, (states if batch_first else states.transpose(0, 1)).clone())

    try:
        with layer.module.register_forward_hook(keep):
            yield
    finally:
        probe.tapped.clear()
