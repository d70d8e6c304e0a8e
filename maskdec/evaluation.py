"""Scores a model's greedy answers against known ones."""

import math
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from statistics import fmean
from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein

from maskdec.data.pairs import FileFormat, Pair, read_pairs
from modeling_maskdec.answering import Answerer, shown_answer
from modeling_maskdec.errors import MaskDecError, MaskDecWarning
from modeling_maskdec.input_checks import domain_for, quoted
from modeling_maskdec.modeling_maskdec import MaskDecForConditionalGeneration
from modeling_maskdec.pipeline_maskdec import model_answerer
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer

CALIBRATION_BINS = 10
NUMBER = re.compile(r"(?:\+|(-))?0*(0|[1-9][0-9]*|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.0*)?")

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
    `unfamiliar` counts the examples outside the model's domain, and `familiar_exact_match` is the score of the others.
    `cut` counts the answers that reached their limit, which are never right. `refused` pairs got no answer or score.
    """

    examples: int
    exact_match: float
    symbol_error_rate: float
    outcomes: list[Outcome] = field(repr=False)
    confusions: Counter[Confusion] = field(repr=False)
    unseen_sources: Counter[str] = field(repr=False)
    unseen_targets: Counter[str] = field(repr=False)
    calibration_error: float | None = None
    unfamiliar: int = 0
    familiar_exact_match: float | None = None
    cut: int = 0
    refused: int = 0

    def summary(self) -> dict[str, float]:
        """The scores that were measured, and the counts that are not 0."""
        names = "examples", "exact_match", "symbol_error_rate", "calibration_error", "familiar_exact_match"
        scores = {name: value for name in names if (value := getattr(self, name)) is not None}
        return scores | {name: count for name in ("unfamiliar", "cut", "refused") if (count := getattr(self, name))}


def evaluate(
    model: MaskDecForConditionalGeneration, tokenizer: MaskDecTokenizer, pairs: Iterable[tuple[str, str]]
) -> Evaluation:
    """Answer each source, within the model's domain or not, and compare the answer with its target by symbol.

    A source with several targets counts once, against the target that is nearest to its answer.
    """
    was_training = model.training
    try:
        return evaluate_answerer(model_answerer(model.eval(), tokenizer, return_scores=None), pairs)
    finally:
        model.train(was_training)


def read_test_pairs(config: Any, data: str, split: str | None, options: dict[str, Any]) -> list[Pair]:
    """The columns default to those that were named in training."""
    return read_pairs(data, split, FileFormat(**(config.trained_columns or {}) | options))


def evaluate_answerer(answerer: Answerer, pairs: Iterable[tuple[str, str]]) -> Evaluation:
    """`evaluate`, whatever runs the network. If it gives scores, their calibration is measured too."""
    answerer, tokenizer = replace(answerer, allow_unfamiliar=True), answerer.tokenizer
    sources, targets, refused = _answerable(answerer, pairs)
    unseen_sources, unseen_targets = count_unseen(tokenizer, sources), count_unseen(tokenizer, targets, target=True)
    examples = group_by_source(tokenizer, list(zip(sources, targets, strict=True)))
    sources = [sources[rows[0]] for rows in examples]

    refusals = list(map(domain_for(answerer.config, tokenizer).refusal, tokenizer.split_texts(sources)))
    if strange := [f"{quoted(text)} {why}" for text, why in zip(sources, refusals, strict=True) if why]:
        _warn(f"{len(strange):,} of {len(sources):,} inputs are unfamiliar to this model. For one, {strange[0]}.")

    outputs = [best[0] for best in answerer.run(sources)]
    answers = [shown_answer(tokenizer, output, text) for output, text in zip(outputs, sources, strict=True)]
    compared = map(partial(_comparable, tokenizer), sources, answers)
    listed, given = (list(tokenizer.split_texts(texts, target=True)) for texts in (targets, compared))
    nearest = [
        min(rows, key=lambda row: Levenshtein.distance(listed[row], answer))
        for rows, answer in zip(examples, given, strict=True)
    ]
    targets, wanted = [targets[row] for row in nearest], [listed[row] for row in nearest]
    correct = [
        target == answer and not output.is_cut for target, answer, output in zip(wanted, given, outputs, strict=True)
    ]
    familiar = [is_right for is_right, refusal in zip(correct, refusals, strict=True) if not refusal]
    confusions = Counter(
        (tokenizer.symbol(right), tokenizer.symbol(wrong))
        for target, answer in zip(wanted, given, strict=True)
        for right, wrong in _edits(target, answer)
    )
    probabilities = [math.exp(output.score) for output in outputs if output.score is not None]
    return Evaluation(
        examples=len(sources),
        exact_match=fmean(correct),
        symbol_error_rate=confusions.total() / max(sum(map(len, wanted)), confusions.total(), 1),
        outcomes=list(map(Outcome, sources, targets, answers, correct)),
        confusions=confusions,
        unseen_sources=unseen_sources,
        unseen_targets=unseen_targets,
        calibration_error=calibration_error(probabilities, correct) if probabilities else None,
        unfamiliar=len(strange),
        familiar_exact_match=fmean(familiar) if strange and familiar else None,
        cut=sum(output.is_cut for output in outputs),
        refused=refused,
    )


def _answerable(answerer: Answerer, pairs: Iterable[tuple[str, str]]) -> tuple[list[str], list[str], int]:
    """The sources that the network can be given, their targets, and the number of the others."""
    tokenizer, sources, targets, errors = answerer.tokenizer, [], [], []
    for number, (source, target) in enumerate(pairs, 1):
        try:
            sources.append(answerer.check(source))
        except MaskDecError as error:
            errors.append(f"pair {number}: {error}")
        else:
            targets.append(_comparable(tokenizer, sources[-1], tokenizer.clean(target, target=True)))
    if not sources:
        raise MaskDecError(errors[0] if errors else "there are no pairs to evaluate")
    if errors:
        _warn(f"{len(errors):,} of {number:,} pairs were refused, and have no score. For one, {errors[0]}")
    return sources, targets, len(errors)


def _comparable(tokenizer: MaskDecTokenizer, source: str, answer: str) -> str:
    """The answer to a sum is a number, so `+1,200.0` is `1200`."""
    if not (tokenizer.arithmetic and re.search("[-+*]", source) and (number := NUMBER.fullmatch(answer))):
        return answer
    return "0" if number[2] == "0" else (number[1] or "") + number[2].replace(",", "")


def _warn(message: str) -> None:
    warnings.warn(message, MaskDecWarning, stacklevel=4)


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
