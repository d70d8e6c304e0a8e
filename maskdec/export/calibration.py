"""The ranges that int8 must cover."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from maskdec.export.tensors import Ranges, Traced


@contextmanager
def recorded_ranges(model: Any) -> Iterator[Ranges]:
    """Fills with the lowest and highest number that goes into each linear layer while the block runs the model."""
    ranges: Ranges = {}

    def record(weight: str, _layer: nn.Module, inputs: tuple[Tensor]) -> None:
        low, high = ranges.get(weight, (0.0, 0.0))
        ranges[weight] = min(low, inputs[0].min().item()), max(high, inputs[0].max().item())

    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(
                    layer.register_forward_pre_hook(partial(record, Traced.of(layer.weight).value.name))
                )
        yield ranges
