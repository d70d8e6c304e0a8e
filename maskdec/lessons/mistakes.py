"""The mistakes. Each changes one model in memory and touches no setting, so none can be saved."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from modeling_maskdec.attention import AttentionStages
from modeling_maskdec.layers import Attention
from modeling_maskdec.narrowing import Mask


class Mistake(NamedTuple):
    summary: str
    right_code: str
    wrong_code: str
    mechanism: str
    plant: Callable[[Any], None]  # takes the model's encoder and decoder, as a MaskDecModel


def _changing(change: Callable[[Tensor], Tensor], *attentions: str) -> Callable[[Any], None]:
    """Change the mask on its way into each of the named attentions."""

    def hook(_: nn.Module, inputs: tuple[Tensor, ...], named: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        allowed = named["mask"].allowed
        if allowed is None:  # it hides nothing
            allowed = inputs[0].new_ones((1, 1, 1, 1), dtype=torch.bool)
        return inputs, named | {"mask": Mask(change(allowed))}

    def plant(model: Any) -> None:
        modules = {
            "encoder": [layer.self_attn for layer in model.encoder.layers],
            "decoder": [layer.self_attn for layer in model.decoder.layers],
            "cross": [layer.encoder_attn for layer in model.decoder.layers],
        }
        for module in (module for attention in attentions for module in modules[attention]):
            module.register_forward_pre_hook(hook, with_kwargs=True)

    return plant


def _one_further(causal_mask: Tensor) -> Tensor:
    return causal_mask | functional.pad(causal_mask, (1, -1))


def _multiply(model: Any) -> None:
    def attend(query: Tensor, key: Tensor, value: Tensor, mask: Mask, *_: Any) -> tuple[Tensor, AttentionStages]:
        scores = query @ key.mT * query.shape[-1] ** -0.5
        allowed = torch.ones_like(scores, dtype=torch.bool) if mask.allowed is None else mask.allowed
        masked_scores = scores * allowed  # the mistake
        weights = masked_scores.softmax(-1)
        stages = AttentionStages(query, key, value, allowed, scores, masked_scores, weights, weights @ value)
        return stages.output, stages

    for module in model.modules():
        if isinstance(module, Attention):
            vars(module)["attend"] = attend


MISTAKES = {
    "no-causal": Mistake(
        summary="the decoder has no causal mask",
        right_code="mask = torch.ones(T, T, dtype=torch.bool).tril()",
        wrong_code="mask = torch.ones(T, T, dtype=torch.bool)",
        mechanism="Training feeds the whole answer at once, so each step can copy its target from the next position. "
        "When the model decodes, that position does not exist yet.",
        plant=_changing(torch.ones_like, "decoder"),
    ),
    "inverted": Mistake(
        summary='every mask is read the wrong way round, with True for "hide"',
        right_code="scores.masked_fill(~mask, -torch.inf)",
        wrong_code="scores.masked_fill(mask, -torch.inf)",
        mechanism="A step sees only later steps, and of the source only its padding. In training the later steps give "
        "the target away. When the model decodes there are none, and it has never seen a digit of the question.",
        plant=_changing(torch.logical_not, "encoder", "decoder", "cross"),
    ),
    "off-by-one": Mistake(
        summary="the causal mask lets each step see one step ahead",
        right_code="mask = torch.ones(T, T, dtype=torch.bool).tril(0)",
        wrong_code="mask = torch.ones(T, T, dtype=torch.bool).tril(1)",
        mechanism="The one extra key of each step holds the very token that the step must predict. A single "
        "diagonal leaks as much as the whole future does.",
        plant=_changing(_one_further, "decoder"),
    ),
    "no-pad": Mistake(
        summary="the encoder and the cross-attention have no pad mask",
        right_code="scores.masked_fill(ids == pad_id, -torch.inf).softmax(-1)",
        wrong_code="scores.softmax(-1)",
        mechanism="Padding gives no answer away, so training goes well. But the model attends to it, and learns to "
        "expect the padding that its batches had. Its answer then depends on how long the other rows of a batch are.",
        plant=_changing(torch.ones_like, "encoder", "cross"),
    ),
    "multiplied": Mistake(
        summary="the scores are multiplied by the mask",
        right_code="scores.masked_fill(~mask, -torch.inf).softmax(-1)",
        wrong_code="(scores * mask).softmax(-1)",
        mechanism="A forbidden score becomes 0, and exp(0) is 1, so the key keeps a weight. By pushing its allowed "
        "scores below 0, the model can read the average of the later tokens, and of the padding.",
        plant=_multiply,
    ),
}
