"""Validation in one forward pass an example, shared among the processes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from maskdec.training.batches import IGNORED, Examples
from maskdec.training.passes import cut_into_passes
from maskdec.training.processes import Processes
from modeling_maskdec.spelling import STEP
from modeling_maskdec.walking import with_steps


@torch.no_grad()
def score_examples(
    model: Any, examples: Examples, batch_size: int, processes: Processes, max_tokens: int | None = None
) -> Tensor:
    """A row for each example, in order: its summed loss, and 1 if the model answers it exactly.

    Greedy decoding gives the target exactly when the likeliest token is the right one after every prefix of the
    target, so exact match needs no decoding.
    """
    scores = torch.zeros(len(examples), 2, device=processes.device)
    batches = examples.by_length().split(batch_size)
    passes = [rows for batch in batches for rows in cut_into_passes(examples, batch, max_tokens)]
    model.eval()
    for rows in passes[processes.rank :: processes.count]:  # unequal shares are fine: nothing is padded or repeated
        inputs = examples[rows].model_inputs(processes.device)
        if walks := model.config.max_symbols_per_letter:
            inputs["labels"] = with_steps(model, **inputs)
        labels = inputs["labels"]
        steps = model.prepare_decoder_input_ids_from_labels(labels)
        given = {"labels": labels} if walks else {}  # then it rules no token out, and so has a finite loss
        logits = model(inputs["input_ids"], decoder_input_ids=steps, **given, use_cache=False).logits
        losses = cross_entropy(logits.transpose(1, 2), labels, ignore_index=IGNORED, reduction="none")
        exact = ((logits.argmax(-1) == labels) | (labels == IGNORED)).all(-1)
        if walks:
            exact = _decodes_to_labels(model, **inputs)
        scores[rows] = torch.stack([losses.sum(-1), exact.float()], dim=-1)
    model.train()
    return processes.sum(scores).cpu()


def _decodes_to_labels(model: Any, input_ids: Tensor, labels: Tensor) -> Tensor:
    """A walking decoder may give the right answer with its <step>s in other places."""
    config = model.config
    dropped = {IGNORED, config.pad_token_id, config.decoder_start_token_id, config.vocabulary.index(STEP)}
    sides = model.generate(input_ids, allow_unfamiliar=True).tolist(), labels.tolist()
    written, wanted = ([[token for token in row if token not in dropped] for row in rows] for rows in sides)
    return labels.new_tensor(list(map(list.__eq__, written, wanted)))


def validate(
    model: nn.Module,
    examples: Examples,
    groups: Sequence[Sequence[int]],
    batch_size: int,
    processes: Processes,
    max_tokens: int | None = None,
) -> dict[str, Any]:
    """Each of the `groups` lists the rows of one source, which is right if any of them is."""
    losses, exact = score_examples(model, examples, batch_size, processes, max_tokens).double().T.tolist()
    right = sum(any(exact[row] for row in rows) for rows in groups)
    return {"examples": len(groups), "exact_match": right / len(groups), "loss": sum(losses) / examples.target_tokens}
