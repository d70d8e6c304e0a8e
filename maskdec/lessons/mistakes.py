"""The mistakes. Each replaces methods of one model in memory and touches no setting, so none can be saved."""

from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from modeling_maskdec.attention import AttentionSteps
from modeling_maskdec.layers import Attended, Attention
from modeling_maskdec.masker import DenseMask

MaskBuilder = Callable[..., Tensor | None]  # None is a mask that hides nothing


class Mistake(NamedTuple):
    summary: str
    right_code: str
    wrong_code: str
    mechanism: str
    plant: Callable[[Any], None]  # takes the model's encoder and decoder, as a MaskDecModel


def _see_ahead(steps: int) -> Callable[[Any], None]:
    def plant(model: Any) -> None:
        right = model.decoder.causal_mask
        model.decoder.causal_mask = lambda tokens, past, *others: right(tokens, past + steps, *others)

    return plant


def _invert(model: Any) -> None:
    def inverted(right: MaskBuilder) -> MaskBuilder:
        def build(*inputs: Any) -> Tensor:
            mask = right(*inputs)
            return torch.zeros(1, 1, 1, 1, dtype=torch.bool, device=model.device) if mask is None else ~mask

        return build

    model.encoder.pad_mask = inverted(model.encoder.pad_mask)
    model.decoder.causal_mask = inverted(model.decoder.causal_mask)
    model.decoder.cross_mask = inverted(model.decoder.cross_mask)


def _show_padding(model: Any) -> None:
    model.encoder.pad_mask = model.decoder.cross_mask = lambda *_: None


def _multiply(model: Any) -> None:
    def attend(self: Attention, hidden: Tensor, key: Tensor, value: Tensor, mask: DenseMask, *_: Any) -> Attended:
        query = self.split_heads(self.q_proj(hidden))
        scores = query @ key.mT * query.shape[-1] ** -0.5
        allowed = torch.ones_like(scores, dtype=torch.bool) if mask.allowed is None else mask.allowed
        masked_scores = scores * allowed  # the mistake
        weights = masked_scores.softmax(-1)
        steps = AttentionSteps(query, key, value, allowed, scores, masked_scores, weights, weights @ value)
        return self.out_proj(steps.output.transpose(1, 2).flatten(2)), steps

    for module in model.modules():
        if isinstance(module, Attention):
            module.attend = MethodType(attend, module)  # type: ignore[method-assign]


MISTAKES = {
    "no-causal": Mistake(
        summary="the decoder has no causal mask",
        right_code="mask = torch.ones(T, T, dtype=torch.bool).tril()",
        wrong_code="mask = torch.ones(T, T, dtype=torch.bool)",
        mechanism="Training feeds the whole answer at once, so each step can copy its target from the next position. "
        "When the model decodes, that position does not exist yet.",
        plant=_see_ahead(2**20),
    ),
    "inverted": Mistake(
        summary='every mask is read the wrong way round, with True for "hide"',
        right_code="scores.masked_fill(~mask, -torch.inf)",
        wrong_code="scores.masked_fill(mask, -torch.inf)",
        mechanism="A step sees only later steps, and of the source only its padding. In training the later steps give "
        "the target away. When the model decodes there are none, and it has never seen a digit of the question.",
        plant=_invert,
    ),
    "off-by-one": Mistake(
        summary="the causal mask lets each step see one step ahead",
        right_code="mask = torch.ones(T, T, dtype=torch.bool).tril(0)",
        wrong_code="mask = torch.ones(T, T, dtype=torch.bool).tril(1)",
        mechanism="The one extra key of each step holds the very token that the step must predict. A single "
        "diagonal leaks as much as the whole future does.",
        plant=_see_ahead(1),
    ),
    "no-pad": Mistake(
        summary="the encoder and the cross-attention have no pad mask",
        right_code="scores.masked_fill(ids == pad_id, -torch.inf).softmax(-1)",
        wrong_code="scores.softmax(-1)",
        mechanism="Padding gives no answer away, so training goes well. But the model attends to it, and learns to "
        "expect the padding that its batches had. Its answer then depends on how long the other rows of a batch are.",
        plant=_show_padding,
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
