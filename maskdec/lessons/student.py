"""Train one small classic model, with a mistake or without, and examine it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean
from typing import Any, NamedTuple

import torch
from tqdm import trange

from maskdec.data.pairs import Pair
from maskdec.inspection import AuditReport, audit_model
from maskdec.lessons.mistakes import MISTAKES
from maskdec.threads import sharing_cores
from maskdec.training import Recipe, load_recipe
from maskdec.training.batches import IGNORED, Examples, training_batches
from maskdec.training.learner import Learner
from maskdec.training.models import new_model
from maskdec.training.processes import Processes
from maskdec_audit.modes import evaluating

# The recipe `addition`, made small enough to learn in seconds.
SMALLER = {
    "model.d_model": 48,
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "data.max_digits": 2,
    "data.carry_share": 0,
    "data.test_size": 300,
    "training.batch_size": 128,
    "training.learning_rate": 0.02,
    "training.muon_learning_rate": 0.06,
    "training.warmup_steps": 20,
}
CURVE_POINTS = 8
LONGEST_ANSWER = 6  # tokens; a right one has at most four, with its <eos>
LONG_PADDING = 12  # tokens; training pads to five


class Point(NamedTuple):
    step: int
    loss: float  # the mean since the point before
    exact_match: float


@dataclass(frozen=True, repr=False, eq=False)
class Student:
    """A trained model and how it did on `problems`, which training never showed it.

    `answers` and `exact_match` have an entry for each way of decoding: "batch" pads the sums as training did, "alone"
    does not pad them, and "padded" adds more. `exact_match["forced"]` is with the right answer fed to the decoder.
    """

    model: Any
    tokenizer: Any
    problems: Sequence[Pair]
    losses: list[float]
    curve: list[Point]
    answers: dict[str, list[str]]
    exact_match: dict[str, float]
    audit: AuditReport


class Course(NamedTuple):
    """What all students share. Its sums are drawn once."""

    recipe: Recipe
    problems: Sequence[Pair]
    batch_at: Callable[[int], Examples]


@functools.lru_cache(maxsize=1)
def course_of(steps: int, seed: int) -> Course:
    recipe = load_recipe("addition", SMALLER | {"training.steps": steps, "seed": seed})
    problems = tuple(sorted(recipe.data.held_out("test"), key=lambda pair: len(pair.source)))
    tokenizer = recipe.data.tokenizer(recipe.tokenizer.reverse)
    batches = training_batches(recipe.data, tokenizer, recipe.training.batch_size, recipe.seed)
    return Course(recipe, problems, functools.cache(batches.__getitem__))


@torch.random.fork_rng(devices=[])
def train_student(course: Course, mistake: str | None) -> Student:
    recipe, problems, batch_at = course
    model, tokenizer = new_model(recipe)
    if mistake:
        MISTAKES[mistake].plant(model.model)
    settings = recipe.training
    sources = [pair.source for pair in problems]
    learner = Learner(model, settings, recipe.seed, Processes(settings), recipe.data)

    def share_right(answers: list[str]) -> float:
        return fmean(answer == pair.target for answer, pair in zip(answers, problems, strict=True))

    losses: list[float] = []
    curve: list[Point] = []
    stops = {settings.steps * point // CURVE_POINTS for point in range(1, CURVE_POINTS + 1)}
    with sharing_cores(model, reproducible=True):
        for step in trange(settings.steps, desc=mistake or "right masks", unit="step", leave=False, mininterval=1):
            loss, gradient_norm = learner.compute_gradients(batch_at(step), step)
            learner.update(step, gradient_norm)
            losses.append(loss.item())
            if len(losses) in stops:
                recent = losses[curve[-1].step if curve else 0 :]
                curve.append(Point(len(losses), fmean(recent), share_right(_decode(model, tokenizer, sources))))

    model.eval().cpu()
    equally_long = [list(group) for _, group in groupby(sources, len)]
    answers = {
        "batch": _decode(model, tokenizer, sources),
        "alone": [answer for group in equally_long for answer in _decode(model, tokenizer, group)],
        "padded": _decode(model, tokenizer, sources, LONG_PADDING),
    }
    exact_match = {"forced": _forced_exact_match(model, Examples.encode(problems, tokenizer, recipe.data))}
    exact_match |= {way: share_right(each) for way, each in answers.items()}
    return Student(model, tokenizer, problems, losses, curve, answers, exact_match, audit_model(model))


def _decode(model: Any, tokenizer: Any, sources: list[str], length: int | None = None) -> list[str]:
    padding = "max_length" if length else "longest"
    inputs = tokenizer(sources, padding=padding, max_length=length, return_tensors="pt").to(model.device)
    with evaluating(model):
        sequences = model.generate(**inputs, max_new_tokens=LONGEST_ANSWER, allow_unfamiliar=True)
    return [tokenizer.decode_answer(row) for row in sequences[:, 1:].tolist()]


@torch.no_grad()
def _forced_exact_match(model: Any, examples: Examples) -> float:
    inputs = examples.model_inputs(model.device)
    right = (model(**inputs).logits.argmax(-1) == inputs["labels"]) | (inputs["labels"] == IGNORED)
    return right.all(-1).float().mean().item()
