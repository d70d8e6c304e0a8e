"""Fits the temperature that makes an answer's probability say how often such answers are right."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy

from maskdec.evaluation import calibration_error, evaluate
from modeling_maskdec.answering import batches_by_length
from modeling_maskdec.errors import MaskDecWarning
from modeling_maskdec.pipeline_maskdec import answer_logits, model_answerer, padded, sequence_scores

TEMPERATURES = [round(2 ** (step / 16), 3) for step in range(-32, 33)]  # from 0.25 to 4
FEWEST_OF_A_KIND = 5  # with fewer right or wrong answers, the fit would only push towards certainty


def has_both_kinds(right: float, examples: int) -> bool:
    return FEWEST_OF_A_KIND <= round(right) <= examples - FEWEST_OF_A_KIND


def calibrate(model: Any, tokenizer: Any, pairs: Sequence[tuple[str, str]]) -> dict[str, float] | None:
    """Record the best temperature for these validation pairs in the model's config. It changes no greedy answer."""
    with warnings.catch_warnings(action="ignore", category=MaskDecWarning):  # training has spoken of these pairs
        outcomes = evaluate(model, tokenizer, pairs).outcomes
    correct = [outcome.correct for outcome in outcomes]
    if not has_both_kinds(sum(correct), len(correct)):
        return None
    probabilities = _scores_at_each_temperature(model, tokenizer, [outcome.source for outcome in outcomes]).exp()
    labels = torch.tensor(correct, dtype=probabilities.dtype)
    best = min(range(len(TEMPERATURES)), key=lambda index: binary_cross_entropy(probabilities[index], labels).item())
    model.config.trained_temperature = TEMPERATURES[best]
    return {
        "temperature": TEMPERATURES[best],
        "error_before": calibration_error(probabilities[TEMPERATURES.index(1)].tolist(), correct),
        "error": calibration_error(probabilities[best].tolist(), correct),
    }


@torch.no_grad()
def _scores_at_each_temperature(model: Any, tokenizer: Any, sources: list[str]) -> Tensor:
    """The log-probabilities of the model's own answers: (temperatures, sources)."""
    answerer = model_answerer(model, tokenizer)
    rows, answers = tokenizer.encode_texts(sources), [best[0].ids for best in answerer.run(sources)]
    scores = torch.zeros(len(TEMPERATURES), len(sources), dtype=torch.float64)
    for batch in batches_by_length(list(map(len, rows)), answerer.batch_size):
        input_ids = padded([rows[index] for index in batch], tokenizer.pad_token_id).to(model.device)
        tokens = padded([answers[index] for index in batch], tokenizer.pad_token_id).to(model.device)
        logits = answer_logits(model, input_ids, tokens)
        for row, temperature in zip(scores, TEMPERATURES, strict=True):
            row[batch] = sequence_scores(logits / temperature, tokens, tokenizer.eos_token_id).cpu().double()
    return scores
