"""One attention head, step by step."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from maskdec.inspection.panels import as_mask, weight_panels
from maskdec.inspection.recording import MODULE_NAMES, AttentionName, record
from maskdec_audit.tables import Axis, Counters, table
from modeling_maskdec.attention import AttentionStages, readable_attention
from modeling_maskdec.errors import MaskDecError

MOST_FEATURES = 8
MOST_KEYS = 14
NULL_KEY = "∅"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Trace:
    """The tensors of one head, each of two dimensions, with the tokens that label them. Print it to read the steps."""

    title: str
    query_tokens: list[str]
    key_tokens: list[str]
    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor
    scores: Tensor
    masked_scores: Tensor
    weights: Tensor
    output: Tensor
    bias: str = ""  # the name of what the scores have added
    query_counters: Counters = field(default_factory=dict)  # those that the model's masks read
    key_counters: Counters = field(default_factory=dict)
    answer: str | None = None  # the model's, where a model was traced

    def __repr__(self) -> str:
        def number(value: float) -> str:
            return f"{value:7.4f}"

        def vectors(values: Tensor, tokens: list[str]) -> str:
            features = Axis([f"[{index}]" for index in range(values.shape[1])])
            return table(values, Axis(tokens), features, number, MOST_FEATURES)

        def grid(values: Tensor) -> str:
            queries, keys = Axis(self.query_tokens, self.query_counters), Axis(self.key_tokens, self.key_counters)
            return table(values, queries, keys, number, MOST_KEYS)

        scaling = f"Q Kᵀ / √{self.query.shape[1]}" + (f" + {self.bias}" if self.bias else "")
        steps = {
            "1. Queries Q": vectors(self.query, self.query_tokens),
            "   Keys K": vectors(self.key, self.key_tokens),
            "   Values V": vectors(self.value, self.key_tokens),
            f"2. Scaled scores: {scaling}": grid(self.scores),
            "3. Masked scores: -inf where the mask forbids": grid(self.masked_scores),
            "4. Weights: the softmax of each row": grid(self.weights),
            "5. Weighted sum: weights times V": vectors(self.output, self.query_tokens),
        }
        return "\n\n".join([self.title, *(f"{heading}\n{text}" for heading, text in steps.items())])


def trace_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    queries: Sequence[str] | None = None,
    keys: Sequence[str] | None = None,
) -> Trace:
    """Trace one head on tensors of shape [tokens, features]. `queries` and `keys` label the tokens."""
    given = [torch.as_tensor(each) for each in (query, key, value)]
    shapes = [list(each.shape) for each in given]
    single = all(each.ndim >= 2 and 0 < each.numel() == each.shape[-2] * each.shape[-1] for each in given)
    if not single or shapes[0][-1] != shapes[1][-1] or shapes[1][-2] != shapes[2][-2]:
        raise MaskDecError(f"one head takes a query [T, D], a key [S, D] and a value [S, E], not {shapes}")
    query, key, value = (
        (each if each.is_floating_point() else each.float()).reshape(1, 1, *each.shape[-2:]) for each in given
    )
    grid = (1, 1, query.shape[2], key.shape[2])
    if mask is not None:
        mask = as_mask(mask).to(query.device)
        if any(size not in (1, wanted) for size, wanted in zip(mask.shape, grid, strict=True)):
            raise MaskDecError(f"a mask of shape {list(mask.shape)} does not fit {grid[2]} queries and {grid[3]} keys")
    steps = readable_attention(query, key, value, mask)
    (labelled,) = weight_panels(steps.weights, None, queries, keys)
    return _one_head(steps, 0, title="Attention", query_tokens=labelled.queries.tokens, key_tokens=labelled.keys.tokens)


def trace_model(
    model: Any,
    tokenizer: Any,
    text: str,
    attention: AttentionName = "cross",
    *,
    layer: int = 0,
    head: int = 0,
    pad_to: int = 0,
    encoder_self_attention_mask: Tensor | None = None,
    decoder_self_attention_mask: Tensor | None = None,
    cross_attention_mask: Tensor | None = None,
) -> Trace:
    """Trace one head of a maskdec model as it answers `text`.

    Args:
        attention: "encoder", "decoder" or "cross".
        layer: Counts from 0, and from the end if negative. So does `head`.
        pad_to: Pad the source to this length, to see the pad mask at work.
        encoder_self_attention_mask: A mask of your own, of up to four dimensions, which the model joins with its own
            as `forward` does. The model answers under it, and under the next two.
    """
    if attention not in MODULE_NAMES:
        raise MaskDecError(f"attention must be one of {', '.join(MODULE_NAMES)}, not {attention!r}")
    given = {
        "encoder_self_attention_mask": encoder_self_attention_mask,
        "decoder_self_attention_mask": decoder_self_attention_mask,
        "cross_attention_mask": cross_attention_mask,
    }
    own_masks = {name: as_mask(mask) for name, mask in given.items() if mask is not None}
    recording = record(model, tokenizer, text, pad_to, own_masks)
    layers = recording.steps[attention]
    if not layers:
        raise MaskDecError(f"this model has no {attention} attention: its config has no layers there")
    layer, head = _index("layer", layer, len(layers)), _index("head", head, model.config.num_attention_heads)
    (queries, keys), steps = recording.axes(attention), layers[layer]
    if model.config.null_key and model.config.pattern(f"{attention}_pattern") is not None:
        keys = Axis([*keys.tokens, NULL_KEY], {name: [*values, None] for name, values in keys.counters.items()})
        steps = _with_null_key(steps)
    return _one_head(
        steps,
        head,
        title=f"{attention.capitalize()} attention, layer {layer}, head {head}",
        query_tokens=queries.tokens,
        key_tokens=keys.tokens,
        query_counters=queries.counters,
        key_counters=keys.counters,
        answer=recording.answer,
        bias=_bias_name(model.config, attention),
    )


def _with_null_key(steps: AttentionStages) -> AttentionStages:
    """The model leaves it out of its steps: a last key of zeros, which takes the weight that the others leave."""
    return steps._replace(
        **{name: pad(getattr(steps, name), (0, 0, 0, 1)) for name in ("key", "value")},
        **{name: pad(getattr(steps, name), (0, 1)) for name in ("scores", "masked_scores")},
        mask=pad(steps.mask.expand_as(steps.weights), (0, 1), value=True),
        weights=torch.cat([steps.weights, (1 - steps.weights.sum(-1, keepdim=True)).clamp(min=0)], dim=-1),
    )


def _bias_name(config: Any, attention: AttentionName) -> str:
    alibi = ["ALiBi bias"] if config.positions == "alibi" and attention != "cross" else []
    learned = [] if config.bias(attention) is None else ["learned offset bias"]
    return " + ".join(alibi + learned)


def _index(name: str, index: int, count: int) -> int:
    if not -count <= index < count:
        raise MaskDecError(f"there is no {name} {index}: they count from 0 to {count - 1}")
    return index % count


def _one_head(steps: AttentionStages, head: int, **labels: Any) -> Trace:
    steps = steps._replace(mask=steps.mask.expand_as(steps.weights))
    return Trace(**{name: tensor[0, head].detach().cpu() for name, tensor in steps._asdict().items()}, **labels)
