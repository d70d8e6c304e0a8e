"""Carries a saved model's vocabulary and weights into a new one. Symbols are only ever added."""

from typing import Any

import torch

from maskdec.training.inheriting import SIZES
from modeling_maskdec.codec import DEFAULT_SETTINGS
from modeling_maskdec.configuration_maskdec import SIDES, MaskDecConfig
from modeling_maskdec.domain import Fields, widened
from modeling_maskdec.modeling_maskdec import MaskDecForConditionalGeneration
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer

# Weights mean something else when one of these changes. Dropout, patterns and limits are free to.
BOUND_TO_WEIGHTS = (*SIZES, "pre_norm", "positions", "learned_positions", "place_embeddings")
FACTS_THAT_GROW = {"trained_source_length", "trained_target_length", "max_symbols_per_letter", "copies_unknown_letters"}


def grown_tokenizer(saved: MaskDecTokenizer, new: MaskDecTokenizer, keep_settings: bool) -> MaskDecTokenizer:
    """The saved tokens with their ids, and after them those that only the new data has."""
    tokens = dict.fromkeys(token for one in (saved, new) for token in one.convert_ids_to_tokens(range(len(one))))
    settings = {name: getattr(saved if keep_settings else new, name) for name in DEFAULT_SETTINGS}
    for name in "source_symbols", "target_symbols":
        old, added = getattr(saved, name), getattr(new, name)
        settings[name] = None if old is None or added is None else sorted({*old, *added})  # None stands for all
    settings["working"] = list(dict.fromkeys([*saved.working, *new.working]))
    return MaskDecTokenizer(vocab={token: index for index, token in enumerate(tokens)}, **settings)


def grown_facts(saved: MaskDecConfig, facts: dict[str, Any]) -> dict[str, Any]:
    """The model has now seen the old data and the new."""
    names = facts.keys() & FACTS_THAT_GROW
    return facts | {name: max(facts[name], getattr(saved, name) or 0) for name in names}


def grown_domain(saved: Fields | None, new: Fields | None, corrected: list[list[str]]) -> Fields | None:
    """Corrections add to what a model takes, and so does more text. A new rule may be learned in place of the old."""
    if saved and corrected:
        return widened(saved, corrected)
    if saved and new and saved.get("guesses") and new.get("guesses"):
        symbols = sorted({*saved.get("symbols", ()), *new["symbols"]})
        return new | {"symbols": symbols, "longest": max(saved.get("longest", 0), new["longest"])}
    return new


def clashes(saved: MaskDecConfig, new: MaskDecConfig) -> list[str]:
    found = [
        f"model.{name} is {getattr(saved, name)} there and {getattr(new, name)} here"
        for name in BOUND_TO_WEIGHTS
        if getattr(saved, name) != getattr(new, name)
    ]
    for attention in SIDES:
        old, now = ((bias := config.bias(attention)) is not None and bias.offset_distances() for config in (saved, new))
        if old != now:
            there, here = (_bias_setting(config, attention) for config in (saved, new))
            found.append(
                f"the {attention} attention has a learned bias for each offset of {there} there and {here} here"
            )
    return found


def _bias_setting(config: MaskDecConfig, attention: str) -> str:
    if config.bias(attention) is None:
        return "nothing"
    name = f"{attention}_bias" if getattr(config, f"{attention}_bias") else f"{attention}_pattern"
    return f"model.{name} `{getattr(config, name)}`"


@torch.no_grad()
def copy_weights(saved: MaskDecForConditionalGeneration, model: MaskDecForConditionalGeneration, known: int) -> None:
    """The symbols from id `known` on are new, and keep their random weights."""
    by_symbol = {*model.get_input_embeddings().parameters(), *model.get_output_embeddings().parameters()}
    weights = saved.state_dict()
    for name, parameter in model.named_parameters():
        rows = slice(known if parameter in by_symbol else None)
        parameter[rows] = weights[name][rows].to(parameter)
