"""The model that a run starts with: random, or taken from a saved one."""

from copy import copy
from dataclasses import asdict
from pathlib import Path

import psutil
import torch

from maskdec.loading import quiet
from maskdec.training.growing import clashes, copy_weights, grown_domain, grown_facts, grown_tokenizer
from maskdec.training.inheriting import SIZES
from maskdec.training.mask_checks import needs_null_key
from maskdec.training.recipe import Recipe
from modeling_maskdec.codec import DEFAULT_SETTINGS
from modeling_maskdec.configuration_maskdec import MaskDecConfig
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.modeling_maskdec import MaskDecForConditionalGeneration
from modeling_maskdec.record import checksums
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer

ModelAndTokenizer = tuple[MaskDecForConditionalGeneration, MaskDecTokenizer]
SPELLING_SETTINGS = DEFAULT_SETTINGS.keys() - {"source_symbols", "target_symbols"}  # those two grow with the data
BYTES_A_PARAMETER = 8  # in main memory at the least: the weights, and the best ones so far
BYTES_A_ROW = 100  # at the least, for a pair of Python strings


def new_model(recipe: Recipe, saved: ModelAndTokenizer | None = None) -> ModelAndTokenizer:
    """With `saved`, it has that model's symbols and weights, and only those of new symbols are random."""
    task = recipe.data
    _require_room_for_rows(recipe)
    task.require_at_most(recipe.model.max_source_length)
    tokenizer, facts = task.tokenizer(recipe.tokenizer.reverse), task.model_facts()
    if saved:
        if task.must_learn() and saved[1].working and not tokenizer.working:
            raise MaskDecError("the model in training.start_from writes working, which these corrections lack")
        tokenizer = grown_tokenizer(saved[1], tokenizer, keep_settings=bool(task.must_learn()))
        facts = grown_facts(saved[0].config, facts)
        corrected = tokenizer.split_texts(pair.source for pair in task.must_learn())
        facts["domain"] = grown_domain(saved[0].config.domain, facts.get("domain"), list(corrected))
    vocabulary = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    facts |= {"vocab_size": len(vocabulary), "vocabulary": vocabulary, "trained_task": task.record()}
    facts["trained_tokenizer"] = {name: getattr(tokenizer, name) for name in sorted(SPELLING_SETTINGS)}
    settings = facts | asdict(recipe.model)
    if settings["null_key"] is None:
        settings["null_key"] = saved[0].config.null_key if saved else needs_null_key(settings, tokenizer, task)
    config = MaskDecConfig(**settings)
    _require_room(config)
    torch.manual_seed(recipe.seed)
    model = MaskDecForConditionalGeneration(config)
    if saved:
        _take_weights(recipe, saved, model)
    return model, tokenizer


def _take_weights(recipe: Recipe, saved: ModelAndTokenizer, model: MaskDecForConditionalGeneration) -> None:
    saved_model, saved_tokenizer = saved
    found = clashes(saved_model.config, model.config)
    if saved_tokenizer.reverse != recipe.tokenizer.reverse:
        found.append(f"tokenizer.reverse is {saved_tokenizer.reverse} there and {recipe.tokenizer.reverse} here")
    if found:
        source = recipe.training.start_from
        raise MaskDecError(f"cannot start from {source}, which does not fit the recipe: {', '.join(found)}")
    copy_weights(saved_model, model, known=len(saved_tokenizer))


def _require_room(config: MaskDecConfig) -> None:
    """Before any is allocated, since the system would kill the process without a word."""
    with torch.device("meta"):
        parameters = MaskDecForConditionalGeneration(copy(config)).num_parameters()
    if parameters * BYTES_A_PARAMETER > psutil.virtual_memory().total:
        sizes = ", ".join(f"model.{name} {getattr(config, name):,}" for name in SIZES)
        raise MaskDecError(f"the model's {parameters:,} parameters do not fit this machine's memory: {sizes}")


def _require_room_for_rows(recipe: Recipe) -> None:
    """Drawing them would take hours, and only then would the memory run out."""
    task, settings = recipe.data, recipe.training
    counts = {f"data.{name}": getattr(task, name, None) for name in ("train_size", "validation_size", "test_size")}
    counts["training.batch_size"] = settings.batch_size
    if task.train_size is None:  # a finite corpus caps the pool
        counts["training.sorted_batches"] = settings.sorted_batches * settings.batch_size
    for name, rows in counts.items():
        if (rows or 0) * BYTES_A_ROW > psutil.virtual_memory().total:
            raise MaskDecError(f"{name} asks for {rows:,} rows at once, which do not fit this machine's memory")


def save_model(model: MaskDecForConditionalGeneration, tokenizer: MaskDecTokenizer, folder: Path) -> None:
    try:
        model.config.trained_weights = checksums(model)
        with quiet():  # transformers' bar would break up the run's own at every checkpoint
            model.save_pretrained(folder)
            tokenizer.save_pretrained(folder)
    finally:
        model.config.trained_weights = None  # the run goes on, and its facts hold for the later weights too
