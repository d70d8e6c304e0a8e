"""The model that a run starts with: random, or taken from a saved one."""

from dataclasses import asdict
from pathlib import Path

import torch
from transformers.utils import logging

from maskdec.loading import load_model
from maskdec.training.recipe import Recipe
from modeling_maskdec.configuration_maskdec import MaskDecConfig
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.modeling_maskdec import MaskDecForConditionalGeneration
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer

# Weights mean something else when one of these changes. Dropout, patterns and limits are free to.
BOUND_TO_WEIGHTS = (
    *("d_model", "encoder_layers", "decoder_layers", "num_attention_heads", "ffn_dim"),
    *("pre_norm", "positions", "place_embeddings", "offset_bias"),
)


def new_model(recipe: Recipe) -> tuple[MaskDecForConditionalGeneration, MaskDecTokenizer]:
    recipe.data.require_at_most(recipe.model.max_source_length)
    tokenizer = recipe.data.tokenizer(recipe.tokenizer.reverse)
    vocabulary = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    facts = {"vocabulary": vocabulary, "trained_task": recipe.data.record()} | recipe.data.model_facts()
    config = MaskDecConfig(vocab_size=len(vocabulary), **facts, **asdict(recipe.model))
    torch.manual_seed(recipe.seed)
    return MaskDecForConditionalGeneration(config), tokenizer


@torch.no_grad()
def copy_saved_weights(source: str, model: MaskDecForConditionalGeneration, tokenizer: MaskDecTokenizer) -> None:
    """A symbol that the saved model lacks keeps its random weights."""
    saved, saved_tokenizer = load_model(source)
    settings = {
        f"model.{name}": (getattr(saved.config, name), getattr(model.config, name)) for name in BOUND_TO_WEIGHTS
    }
    settings["tokenizer.reverse"] = saved_tokenizer.reverse, tokenizer.reverse
    if clashes := [f"{key} is {old} there and {new} here" for key, (old, new) in settings.items() if old != new]:
        raise MaskDecError(f"cannot start from {source}, which does not fit the recipe: {', '.join(clashes)}")

    old_ids, new_ids = saved_tokenizer.get_vocab(), tokenizer.get_vocab()
    shared = list(old_ids.keys() & new_ids.keys())
    by_symbol = {*model.get_input_embeddings().parameters(), *model.get_output_embeddings().parameters()}
    weights = saved.state_dict()
    for name, parameter in model.named_parameters():
        old = weights[name].to(parameter)
        if parameter in by_symbol:
            parameter[[new_ids[symbol] for symbol in shared]] = old[[old_ids[symbol] for symbol in shared]]
        else:
            parameter.copy_(old)


def save_model(model: MaskDecForConditionalGeneration, tokenizer: MaskDecTokenizer, folder: Path) -> None:
    # transformers' bar would break up the run's own at every checkpoint.
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **{**kwargs, "disable": True}))
    try:
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    finally:
        logging.set_tqdm_hook(hook)
