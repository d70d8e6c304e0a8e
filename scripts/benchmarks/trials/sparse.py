"""Passes under sparse patterns, with the building of their masks."""

import sys
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from benchmarks.cases import Facts, Size, Trial, require
from benchmarks.trials.models import MaskDec, random_digits
from maskdec import Window
from maskdec.training.models import new_model
from maskdec.training.recipe import load_recipe
from modeling_maskdec import narrowing

THRESHOLDS: dict[str, dict[str, Any]] = {
    "tiled": {"SPARSE_FROM_PAIRS": 0, "SPARSE_UP_TO_SHARE": 1.0},
    "dense": {"SPARSE_FROM_PAIRS": sys.maxsize},
}


def windowed_encoder(
    size: Size, batch: int, reach: int, length: int, gradients: bool = True, path: str | None = None
) -> Trial:
    """`path` forces tiled or dense attention on this process. Without it, the model chooses."""
    if path is not None:
        patch.multiple(narrowing, **THRESHOLDS[path]).start()
    torch.manual_seed(0)
    encoder = MaskDec(size, length, 0.0, encoder_pattern=Window(before=reach, after=reach)).network.get_encoder()
    sources, probe = random_digits(batch, length), torch.randn(size.width)
    return _trial(encoder, encoder, lambda: (encoder(sources).last_hidden_state @ probe).mean(), gradients, path)


def long_addition(length: int) -> Trial:
    model, tokenizer = new_model(load_recipe("long-addition"))
    sources, labels = random_digits(1, length), random_digits(1, length // 2 + 1)
    sources[:, length // 2] = tokenizer.convert_tokens_to_ids("+")
    return _trial(model, model.get_encoder(), lambda: model(input_ids=sources, labels=labels).loss, True, None)


def _trial(model: nn.Module, encoder: Any, forward: Callable[[], Tensor], gradients: bool, path: str | None) -> Trial:
    taken = []

    def note_path(_layer: nn.Module, _arguments: tuple[Any, ...], given: dict[str, Any]) -> None:
        taken.append("tiled" if isinstance(given["self_attention_mask"], narrowing.SparseMask) else "dense")
        hook.remove()

    hook = encoder.layers[0].register_forward_pre_hook(note_path, with_kwargs=True)

    def run() -> Tensor:
        model.zero_grad()
        with torch.set_grad_enabled(gradients):
            loss = forward()
        if gradients:
            loss.backward()
        return loss.detach()

    def check(loss: Tensor) -> Facts:
        require(loss.isfinite(), f"the loss is {loss}")
        require(path in (None, taken[0]), f"attention was {taken[0]}, not {path}")
        return {} if path else {"attention": taken[0]}

    return Trial(run, check)
