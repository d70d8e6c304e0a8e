"""Finds out before training whether the masks hide something that the answers depend on."""

import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from maskdec.contexts import Tally, loses_keys, sees_source, step_contexts
from maskdec.tasks import Task
from maskdec.training.batches import IGNORED, Examples
from modeling_maskdec.configuration_maskdec import PATTERN_FIELDS, SIDES, MaskDecConfig
from modeling_maskdec.errors import MaskDecError, MaskDecWarning
from modeling_maskdec.input_checks import quoted
from modeling_maskdec.modeling_maskdec import MaskDecForConditionalGeneration
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer

MOST_ROWS = 1000
MOST_PAIRS = 1_000_000  # of a query and a key, over all the rows that are checked
TOLERATED_SHARE = 0.02  # of the rows: real data has a few that nothing explains


def check_masks(
    model: MaskDecForConditionalGeneration, tokenizer: MaskDecTokenizer, examples: Examples, task: Task
) -> None:
    """Refuse a model that cannot see its input. Warn of one that cannot fit its data, which may be a control."""
    inputs = _sample(examples)
    if inputs is None:
        return
    sources, labels = inputs
    fed = model.prepare_decoder_input_ids_from_labels(labels)
    unused = "".join(_unused_tokens(model.config, tokenizer, torch.cat([sources, fed], dim=1)))
    if not sees_source(model, sources, fed):
        raise MaskDecError(
            f"no step sees the source: model.cross_pattern `{model.config.cross_pattern}` hides every token of inputs "
            f"such as {_text(tokenizer, sources[0])}.{unused} {task.mask_advice()}"
        )

    taught = task.training_inputs(model, sources, labels)[2]  # a task may teach only some of a row's steps
    if taught.shape != labels.shape:  # the model lays out its own working as it trains, so no target is fixed
        return
    rows, steps = (taught != IGNORED).nonzero(as_tuple=True)
    wanted = labels[rows, steps].numpy()
    leader = Tally(step_contexts(model, sources, fed)[rows, steps].numpy(), wanted).leaders()
    (outvoted,) = (wanted != wanted[leader]).nonzero()
    if len(rows[outvoted].unique()) > TOLERATED_SHARE * len(labels):
        if not model.config.null_key and loses_keys(model, sources, fed):
            unused += " Without model.null_key, a missing key can look like a present one."
        first, second = (
            f"step {steps[index]} of {_text(tokenizer, sources[rows[index]])}, which must write "
            f"{tokenizer.symbol(tokenizer.convert_ids_to_tokens(int(wanted[index])))!r}"
            for index in (outvoted[0], leader[outvoted[0]])
        )
        warnings.warn(
            f"these masks and positions cannot fit the data: under any weights, {first}, looks the same as {second}."
            f"{unused} {task.mask_advice()}",
            MaskDecWarning,
            stacklevel=2,
        )


def needs_null_key(settings: dict[str, Any], tokenizer: MaskDecTokenizer, task: Task) -> bool:
    """Whether the masks of a config with these settings can lose a key unnoticed, in the task's first rows."""
    config = MaskDecConfig(**settings | {"null_key": False})
    if all(config.pattern(f"{attention}_pattern") is None for attention in SIDES):
        return False
    with torch.device("meta"):  # only its masks are read
        model = MaskDecForConditionalGeneration(config)
    inputs = _sample(Examples.encode(task.training_rows(0, MOST_ROWS), tokenizer, task))
    return inputs is None or loses_keys(model, inputs[0], model.prepare_decoder_input_ids_from_labels(inputs[1]))


def _sample(examples: Examples) -> tuple[Tensor, Tensor] | None:
    """The sources and the labels of some short rows. A source comes once, since it may have several answers."""
    examples = examples[: 4 * MOST_ROWS]
    order = examples.by_length()[:MOST_ROWS]
    lengths = examples.sources.lengths[order] + examples.targets.lengths[order]
    order = order[lengths**2 * torch.arange(1, len(order) + 1) <= MOST_PAIRS]
    if len(order) == 0:
        return None
    inputs = examples[order].model_inputs(torch.device("cpu"))
    rows = list({tuple(source): row for row, source in enumerate(inputs["input_ids"].tolist())}.values())
    return inputs["input_ids"][rows], inputs["labels"][rows]


def _unused_tokens(config: MaskDecConfig, tokenizer: MaskDecTokenizer, ids: Tensor) -> Iterator[str]:
    """A sentence for each token that patterns or counters rely on, and that the data lacks."""
    parts: dict[str, list[Any]] = {f"model.{name}": config.pattern_parts(name) for name in PATTERN_FIELDS}
    parts["model.counters"] = [*config.counters_of("source").values(), *config.counters_of("steps").values()]
    present, naming = set(ids.unique().tolist()), dict[int, str]()
    for name, patterns in parts.items():
        for pattern in patterns:
            naming |= dict.fromkeys([*getattr(pattern, "tokens", ()), *getattr(pattern, "since", ())], name)
    for token in sorted(naming.keys() - present):
        yield f" {naming[token]} names the token {tokenizer.convert_ids_to_tokens(token)!r}, which never occurs."


def _text(tokenizer: MaskDecTokenizer, ids: Tensor) -> str:
    return quoted(tokenizer.decode(ids[ids != tokenizer.pad_token_id].tolist()))
