"""Quicker ways to the same numbers when training on a CPU, each used at the shapes where it was measured to win.

They stay in the trainer: a saved model has plain modules, and knows no processor.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from modeling_maskdec.attention import MANY_HEADS, fast_attention
from modeling_maskdec.decoding import keep_freed_memory
from modeling_maskdec.layers import Attention
from modeling_maskdec.masks import to_additive

CONVOLVE_FROM_INPUTS = 2**15
CONVOLVE_FROM_PRODUCTS = 2**23
VECTOR_WIDTH = 16  # softmax over fewer keys than this falls back to scalar code


def tune_for_cpu(model: nn.Module) -> None:
    """Give the modules of one model the functions below. Its weights, and what it saves, stay as they are."""
    keep_freed_memory()
    for module in model.modules():
        if isinstance(module, Attention):
            module.kernel = attention
        elif type(module) is nn.Dropout and module.p > 0:
            module.forward = partial(dropout, module)  # type: ignore[method-assign]
        elif type(module) is nn.Linear and convolutions_win():
            module.forward = partial(linear, module)  # type: ignore[method-assign]


def processor_features() -> dict[str, Any]:
    """Empty where torch is too old to tell, which costs only speed."""
    return getattr(torch.cpu, "get_capabilities", dict)()


def convolutions_win() -> bool:
    """torch multiplies fp32 matrices with MKL, which leaves AVX-512 unused on AMD. oneDNN's convolutions use it."""
    processor = processor_features()
    return bool(processor.get("avx512_f")) and "AMD" in processor.get("cpu_name", "")


def linear(module: nn.Linear, states: Tensor) -> Tensor:
    """The linear map, as a 1 by 1 convolution where that is twice as fast."""
    weight = module.weight
    if not pays_to_convolve(states.numel() // states.shape[-1], weight):
        return functional.linear(states, weight, module.bias)
    image = states.reshape(1, -1, 1, states.shape[-1]).permute(0, 3, 1, 2)  # channels last, so nothing is copied
    # Dilation changes no number here, but makes torch choose oneDNN also on one thread.
    output = functional.conv2d(image, weight[:, :, None, None], module.bias, dilation=2)
    return output.permute(0, 2, 3, 1).reshape(*states.shape[:-1], -1)


def pays_to_convolve(rows: int, weight: Tensor) -> bool:
    return (
        rows * weight.shape[1] >= CONVOLVE_FROM_INPUTS
        and rows * weight.numel() >= CONVOLVE_FROM_PRODUCTS
        and weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    )


def attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, bias: Tensor | None) -> Tensor:
    if torch.is_autocast_enabled("cpu"):  # the half-precision kernel is 2 to 5 times slower
        with torch.autocast("cpu", enabled=False):
            return attention(query.float(), key.float(), value.float(), mask, bias)
    if mask is None or not 0 < key.shape[2] < VECTOR_WIDTH or query.shape[0] * query.shape[1] < MANY_HEADS:
        return fast_attention(query, key, value, mask, bias)
    blind = ~mask.any(-1, keepdim=True)
    additive = to_additive(mask | blind, query.dtype)
    scores = torch.add(additive if bias is None else additive + bias, query @ key.mT, alpha=query.shape[-1] ** -0.5)
    # With the keys as the outermost dimension, softmax runs along the batch in whole vectors.
    output = scores.movedim(-1, 0).softmax(0).movedim(0, -1) @ value
    return output.masked_fill(blind, 0) if blind.any() else output


def dropout(module: nn.Dropout, states: Tensor) -> Tensor:
    """One 64-bit draw decides four elements, for a fifth of the cost of torch's own. `p` is rounded to 1/65,536."""
    if not module.training:
        return states
    draws = torch.empty(-(-states.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    kept = draws[: states.numel()].view(states.shape).float().ge_(round(module.p * 2**16) - 2**15)
    return states * kept.div_(1 - module.p).to(states.dtype)
