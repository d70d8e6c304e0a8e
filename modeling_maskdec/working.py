"""Plain labels become what the decoder must learn to write, or the call is refused before a weight changes."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .errors import MaskDecError
from .spelling import STEP
from .walking import with_steps

IGNORED_LABEL = -100
CANNOT_TEACH = "This model writes working before its answer, and training on labels that have none would ruin it"
NEW_SYMBOL = (
    "A target has a symbol that the tokenizer lacks, so the model would learn to write <unk>. To add new symbols, "
    "run `maskdec train RECIPE --training.start_from MODEL --data.train NEW --data.mix OLD`."
)


def with_working(model: Any, labels: Tensor, input_ids: Tensor | None, attention_mask: Tensor | None) -> Tensor:
    """Give plain labels the working that the model writes on its way to an answer. Others are returned as they are."""
    config, marks = model.config, _working_ids(model.config)
    if not marks and (config.trained_task is None or torch.compiler.is_compiling()):
        return labels
    targets = _unpadded(labels, config.pad_token_id)
    plain = [row for row, target in enumerate(targets) if marks and target and marks.isdisjoint(target)]
    if input_ids is None:
        if plain:
            raise MaskDecError(f"{CANNOT_TEACH}: pass input_ids, from which the working is made.")
        return labels
    if attention_mask is not None:
        input_ids = input_ids.masked_fill(attention_mask == 0, config.pad_token_id)
    sources = _unpadded(input_ids, config.pad_token_id)
    if model.training and config.trained_task is not None:
        _refuse_new_symbols(config, sources, targets)

    if plain:
        if model.model.decoder.walks:
            worked = _unpadded(with_steps(model, labels[plain], input_ids[plain]), config.pad_token_id)
        elif model.write_working is None:
            raise MaskDecError(f"{CANNOT_TEACH}. Install maskdec and `import maskdec` first, which adds the working.")
        else:
            worked = model.write_working([sources[row] for row in plain], [targets[row] for row in plain])
        for row, target in zip(plain, worked, strict=True):
            targets[row] = target
        labels = pad_sequence(list(map(labels.new_tensor, targets)), batch_first=True, padding_value=IGNORED_LABEL)
    if torch.is_grad_enabled():
        model.follow(sources, targets)
    return labels


def refuse_plain_steps(config: Any, decoder_input_ids: Tensor | None) -> None:
    """For a Trainer that keeps the labels to itself, to compute the loss its own way."""
    marks = _working_ids(config)
    if decoder_input_ids is None or (not marks and config.trained_task is None):
        return
    steps = decoder_input_ids.flatten().tolist()
    if not marks and config.unk_token_id in steps and torch.is_grad_enabled():
        raise MaskDecError(NEW_SYMBOL)
    if marks and marks.isdisjoint(steps):
        raise MaskDecError(
            f"{CANNOT_TEACH}. The model adds the working only if it computes the loss: leave out "
            "label_smoothing_factor and compute_loss_func."
        )


def _working_ids(config: Any) -> set[int]:
    working = (config.trained_tokenizer or {}).get("working") or [STEP] * bool(config.max_symbols_per_letter)
    return set(map(config.tokens().index, working))


def _refuse_new_symbols(config: Any, sources: list[list[int]], targets: list[list[int]]) -> None:
    unknown = config.unk_token_id
    for source, target in zip(sources, targets, strict=True):
        if target.count(unknown) > source.count(unknown) * config.copies_unknown_letters:
            raise MaskDecError(NEW_SYMBOL)


def _unpadded(rows: Tensor, pad: int) -> list[list[int]]:
    return [[token for token in row if token not in (pad, IGNORED_LABEL)] for row in rows.tolist()]
