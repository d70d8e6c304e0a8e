"""Look at a model without changing it."""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn


@contextlib.contextmanager
def evaluating(model: object) -> Iterator[None]:
    """No dropout and no gradients. Afterwards each module has its own mode back."""
    owner = getattr(model, "__self__", model)  # a bound method brings its module along
    modes = {module: module.training for module in owner.modules()} if isinstance(owner, nn.Module) else {}
    try:
        # Set the flags and no more: some modules merge adapters into their weights in eval().
        for module in modes:
            module.training = False
        with torch.no_grad():
            yield
    finally:
        for module, training in modes.items():
            module.training = training
