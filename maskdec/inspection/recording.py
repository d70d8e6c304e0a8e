"""Run a model on one text, and keep what each of its attention modules computed."""

import contextlib
import itertools
import math
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from maskdec.inspection.counters import counters_of
from maskdec_audit.modes import evaluating
from maskdec_audit.tables import Axis
from modeling_maskdec.attention import AttentionStages
from modeling_maskdec.configuration_maskdec import MaskDecConfig
from modeling_maskdec.counters import Layout
from modeling_maskdec.errors import MaskDecError, MaskDecWarning
from modeling_maskdec.input_checks import answer_limits, checked_text, domain_for, quoted
from modeling_maskdec.inputs import lay_out_source
from modeling_maskdec.words import decode_output

AttentionName = Literal["encoder", "decoder", "cross"]
MODULE_NAMES: dict[AttentionName, str] = {
    "encoder": r"encoder\.layers\.\d+\.self_attn",
    "decoder": r"decoder\.layers\.\d+\.self_attn",
    "cross": r"decoder\.layers\.\d+\.encoder_attn",
}
MOST_CELLS = 10_000_000  # query and key pairs over all layers and heads; a report takes 11 bytes for each
TOO_MANY_STEPS = math.isqrt(MOST_CELLS) + 1  # for even one head, so a longer working is refused before its end


@dataclass(frozen=True)
class Recording:
    """Tokens are in the model's order, texts in the reader's."""

    text: str
    answer: str
    doubts: list[str]
    source: Axis
    decoder: Axis  # what each step reads
    answer_ids: list[int]  # what each step writes
    probabilities: Tensor  # [steps, vocabulary]
    steps: dict[AttentionName, list[AttentionStages]]  # one for each layer

    def axes(self, attention: AttentionName) -> tuple[Axis, Axis]:
        """The queries and the keys."""
        return (
            self.source if attention == "encoder" else self.decoder,
            self.decoder if attention == "decoder" else self.source,
        )


def record(
    model: Any, tokenizer: Any, text: str, pad_to: int = 0, own_masks: Mapping[str, Tensor] | None = None
) -> Recording:
    """`own_masks` are 4-D masks under the names that the model's `forward` has for them."""
    config = getattr(model, "config", None)
    if config is None or config.model_type != MaskDecConfig.model_type or not hasattr(model, "generate"):
        raise MaskDecError(f"only a maskdec model that generates can be traced, not {type(model).__name__}")
    text = checked_text(config, tokenizer, text, allow_unfamiliar=True)  # a failure is worth a look, and is marked
    (tokens,), domain = tokenizer.split_texts([text]), domain_for(config, tokenizer)
    (ids,) = tokenizer.encode_texts([text])
    _check_size(config, max(len(ids), pad_to), 1)
    source = torch.tensor([ids + [config.pad_token_id] * (pad_to - len(ids))], device=model.device)
    own_masks = {name: mask.to(model.device) for name, mask in (own_masks or {}).items()}
    inputs = {"input_ids": source, "attention_mask": source != config.pad_token_id, **own_masks}

    steps: dict[AttentionName, list[AttentionStages]] = {attention: [] for attention in MODULE_NAMES}
    with evaluating(model), contextlib.ExitStack() as hooks:
        limit = min([*answer_limits(config, [tokens]), TOO_MANY_STEPS, *_steps_covered(own_masks)])
        sequence = model.generate(**inputs, max_new_tokens=limit, allow_unfamiliar=True)
        sequence = getattr(sequence, "sequences", sequence)[:1]
        _check_size(config, source.shape[1], sequence.shape[1] - 1)
        for attention, module in attention_modules(model):
            hooks.enter_context(
                module.register_forward_hook(lambda _, __, out, kept=steps[attention]: kept.append(out[1]))
            )
        output = model(**inputs, decoder_input_ids=sequence[:, :-1], output_attentions=True, use_cache=False)

    cut = None if sequence[0, -1] == config.eos_token_id else "got an answer that was cut short"
    reasons = filter(None, (domain.fault(tokens) or domain.doubt(tokens), cut))
    doubts = [f"The input {quoted(text)} {reason}, so the result may be wrong." for reason in reasons]
    for doubt in doubts:
        warnings.warn(doubt, MaskDecWarning, stacklevel=3)
    step_layout = Layout.of_steps(sequence[:, :-1], counters=config.counters_of("steps"))
    answer_ids = sequence[0, 1:].tolist()
    return Recording(
        text=text,
        answer=decode_output(tokenizer, answer_ids, text),
        doubts=doubts,
        source=_axis(config, tokenizer, lay_out_source(model.get_encoder(), source)[0], "source"),
        decoder=_axis(config, tokenizer, step_layout, "steps"),
        answer_ids=answer_ids,
        probabilities=output.logits[0].float().softmax(-1).cpu(),
        steps=steps,
    )


def token_names(tokenizer: Any, ids: list[int]) -> list[str]:
    """The symbols as users write them. A model may have more ids than its tokenizer has tokens."""
    tokens = zip(ids, tokenizer.convert_ids_to_tokens(ids), strict=True)
    return [tokenizer.symbol(token) if token else f"<{each}>" for each, token in tokens]


def attention_modules(model: Any) -> list[tuple[AttentionName, nn.Module]]:
    named = itertools.product(model.named_modules(), MODULE_NAMES.items())
    return [(attention, module) for (name, module), (attention, pattern) in named if re.search(f"{pattern}$", name)]


def counters_shown(config: MaskDecConfig, side: str) -> list[str]:
    """Those that the model reads on that side, "source" or "steps"."""
    read = config.coordinates_read(side)
    return [name for name in dict.fromkeys([*(config.counters or ()), "place", "segment"]) if name in read]


def _axis(config: MaskDecConfig, tokenizer: Any, layout: Layout, side: str) -> Axis:
    return Axis(token_names(tokenizer, layout["ids"][0].tolist()), counters_of(layout, 0, counters_shown(config, side)))


def _steps_covered(own_masks: Mapping[str, Tensor]) -> list[int]:
    """An answer can have no more steps than a decoder's mask has rows. A single row serves every step."""
    rows = [mask.shape[2] for name, mask in own_masks.items() if not name.startswith("encoder")]
    return [count for count in rows if count > 1]


def _check_size(config: MaskDecConfig, source: int, steps: int) -> None:
    cells = config.num_attention_heads * (
        config.encoder_layers * source**2 + config.decoder_layers * steps * (steps + source)
    )
    if cells > MOST_CELLS:
        raise MaskDecError(
            f"showing {source:,} tokens takes at least {cells:,} attention cells over all layers and heads, "
            f"and the limit is {MOST_CELLS:,}; try a shorter input"
        )
