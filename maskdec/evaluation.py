"""Scores a model's greedy answers against known ones."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from modeling_maskdec.answering import Answerer
from modeling_maskdec.errors import MaskDecError, MaskDecWarning
from modeling_maskdec.input_checks import quoted, unfamiliarity
from modeling_maskdec.modeling_maskdec import MaskDecForConditionalGeneration
from modeling_maskdec.pipeline_maskdec import model_answerer
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer
from modeling_maskdec.words import decode_output

CALIBRATION_BINS = 10

Confusion = tuple[str, str]  # the target's symbol and the answer's; one is empty where a symbol was added or left out


class Outcome(NamedTuple):
    source: str
    target: str  # of several, the nearest to the answer
    answer: str
    correct: bool


@dataclass(frozen=True)
class Evaluation:
    """Both rates are from 0 to 1. The symbol error rate is edits per symbol of the targets, capped at 1.

    `calibration_error` is measured only for a model that training has calibrated.
    `unseen_sources` and `unseen_targets` count the pairs that hold each symbol which that side never had in training.
    """

    examples: int
    exact_match: float
    symbol_error_rate: float
    outcomes: list[Outcome] = field(repr=False)
    confusions: Counter[Confusion] = field(repr=False)
    unseen_sources: Counter[str] = field(repr=False)
    unseen_targets: Counter[str] = field(repr=False)
    calibration_error: float | None = None

    def summary(self) -> dict[str, float]:
        names = "examples", "exact_match", "symbol_error_rate", "calibration_error"
        return {name: value for name in names if (value := getattr(self, name)) is not None}


def evaluate(
    model: MaskDecForConditionalGeneration, tokenizer: MaskDecTokenizer, pairs: Iterable[tuple[str, str]]
) -> Evaluation:
    """Answer each source, cleaned and checked as in the pipeline, and compare the answer with its target by symbol.

    A source with several targets counts once, against the target that is nearest to its answer.
    """
    was_training, is_calibrated = model.training, model.config.trained_temperature is not None
    try:
        return evaluate_answerer(model_answerer(model.eval(), tokenizer, return_scores=is_calibrated), pairs)
    finally:
        model.train(was_training)


def evaluate_answerer(answerer: Answerer, pairs: Iterable[tuple[str, str]]) -> Evaluation:
    """`evaluate`, whatever runs the network. If it gives scores, their calibration is measured too."""
    config, tokenizer = answerer.config, answerer.tokenizer
    sources, targets = [], []
    for number, (source, target) in enumerate(pairs, 1):
        try:
            sources.append(answerer.check(source))
        except MaskDecError as error:
            raise MaskDecError(f"pair {number}: {error}") from None
        targets.append(tokenizer.clean(target))
    if not sources:
        raise MaskDecError("there are no pairs to evaluate")
    unseen_sources, unseen_targets = count_unseen(tokenizer, sources), count_unseen(tokenizer, targets, target=True)
    examples = group_by_source(tokenizer, list(zip(sources, targets, strict=True)))
    sources = [sources[rows[0]] for rows in examples]

    doubts = [f"{quoted(text)} {why}" for text in sources if (why := unfamiliarity(config, tokenizer, text))]
    if doubts:
        message = f"{len(doubts):,} of {len(sources):,} inputs are unfamiliar to this model. For one, {doubts[0]}."
        warnings.warn(message, MaskDecWarning, stacklevel=3)

    outputs = [best[0] for best in answerer.run(sources)]
    answers = [decode_output(tokenizer, output.ids, text) for output, text in zip(outputs, sources, strict=True)]
    listed, given = (list(tokenizer.split_texts(texts, target=True)) for texts in (targets, answers))
    nearest = [
        min(rows, key=lambda row: Levenshtein.distance(listed[row], answer))
        for rows, answer in zip(examples, given, strict=True)
    ]
    targets, wanted = [targets[row] for row in nearest], [listed[row] for row in nearest]
    outcomes = list(map(Outcome, sources, targets, answers, map(list.__eq__, wanted, given)))
    confusions = Counter(
        (tokenizer.symbol(right), tokenizer.symbol(wrong))
        for target, answer in zip(wanted, given, strict=True)
        for right, wrong in _edits(target, answer)
    )
    probabilities = [math.exp(output.score) for output in outputs if output.score is not None]
    return Evaluation(
        examples=len(outcomes),
        exact_match=sum(outcome.correct for outcome in outcomes) / len(outcomes),
        symbol_error_rate=confusions.total() / max(sum(map(len, wanted)), confusions.total(), 1),
        outcomes=outcomes,
        confusions=confusions,
        unseen_sources=unseen_sources,
        unseen_targets=unseen_targets,
        calibration_error=calibration_error(probabilities, [one.correct for one in outcomes])
        if probabilities
        else None,
    )


def calibration_error(probabilities: Sequence[float], correct: Sequence[bool]) -> float:
    """How far the mean probability is from the share of right answers, averaged over tenths by probability."""
    gaps = [0.0] * CALIBRATION_BINS
    order = sorted(range(len(correct)), key=probabilities.__getitem__)
    for rank, index in enumerate(order):
        gaps[rank * CALIBRATION_BINS // len(order)] += probabilities[index] - correct[index]
    return sum(map(abs, gaps)) / len(order)


def group_by_source(tokenizer: MaskDecTokenizer, pairs: Sequence[tuple[str, str]]) -> list[list[int]]:
    """The pairs' indices, with a list for each example to be scored.

    If any source has several targets, each source is one example. Otherwise each pair is, even a repeated one.
    """
    sources = map(tuple, tokenizer.split_texts(source for source, _ in pairs))
    targets = list(tokenizer.split_texts((target for _, target in pairs), target=True))
    groups = defaultdict(list)
    for row, source in enumerate(sources):
        groups[source].append(row)
    if any(targets[row] != targets[rows[0]] for rows in groups.values() for row in rows):
        return list(groups.values())
    return [[row] for row in range(len(pairs))]


def count_unseen(tokenizer: MaskDecTokenizer, texts: Iterable[str], target: bool = False) -> Counter[str]:
    return Counter(symbol for row in tokenizer.split_texts(texts, target) for symbol in tokenizer.unseen(row, target))


def percent(share: float, decimals: int = 1) -> str:
    """Rounded down, so that 100 means no mistake at all."""
    scale = 10**decimals
    return f"{math.floor(round(100 * scale * share, 6)) / scale:g}"


def _edits(target: Sequence[str], answer: Sequence[str]) -> Iterator[Confusion]:
    for edit in Levenshtein.opcodes(target, answer):
        if edit.tag != "equal":
            replaced, written = target[edit.src_start : edit.src_end], answer[edit.dest_start : edit.dest_end]
            yield from zip_longest(replaced, written, fillvalue="")
