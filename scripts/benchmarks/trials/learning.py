"""The time to learn a recipe's corpus. Only the model differs between systems; data and validation are not timed."""

from dataclasses import asdict
from time import perf_counter
from typing import Any

import torch
from torch import Tensor, nn
from transformers import get_scheduler

from benchmarks.cases import Facts, Size, Trial
from benchmarks.trials.models import PAD, System, build
from maskdec import MaskDecTokenizer
from maskdec.tasks.arithmetic.corpus import ArithmeticCorpus
from maskdec.training.batches import IGNORED, Examples, training_batches
from maskdec.training.learner import make_optimizers
from maskdec.training.recipe import load_recipe

VALIDATE_EVERY = 25


def until_goal(kind: str, recipe_name: str, overrides: dict[str, Any], goal: float) -> Trial:
    recipe, tokenizer = load_recipe(recipe_name, overrides), MaskDecTokenizer()
    corpus, settings = recipe.data, recipe.training
    assert isinstance(corpus, ArithmeticCorpus)
    longest = max(corpus.longest_source, corpus.longest_target + 1)
    system = build(kind, Size.of(asdict(recipe.model)), longest, recipe.model.dropout, recipe.seed)
    system.start_training()
    batches = training_batches(corpus, tokenizer, settings.batch_size, recipe.seed, settings.sorted_batches)
    validation = _inputs(Examples.encode(corpus.held_out("validation"), tokenizer, corpus))
    # The recipe gives Muon the linear maps under `model`, and AdamW the rest.
    view = nn.ModuleDict({"model": system.body, "whole": system.network})
    optimizers = make_optimizers(view, settings, half_dtype=None)
    schedules = [get_scheduler(settings.schedule, o, settings.warmup_steps, settings.steps) for o in optimizers]
    parameters = list(system.network.parameters())
    system.forward(*_inputs(batches[0][:2]))[0].backward()  # a warm-up, which changes no weight
    system.network.zero_grad()

    def timed_step(inputs: tuple[Tensor, Tensor, Tensor]) -> float:
        start = perf_counter()
        system.forward(*inputs)[0].backward()
        if settings.max_grad_norm is not None:
            nn.utils.clip_grad_norm_(parameters, settings.max_grad_norm, error_if_nonfinite=True, foreach=True)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        return perf_counter() - start

    def learn() -> Facts:
        seconds, best = 0.0, 0.0
        for step in range(1, settings.steps + 1):
            seconds += timed_step(_inputs(batches[step - 1]))
            if step % VALIDATE_EVERY == 0 or step == settings.steps:
                best = max(best, _exact_match(system, *validation))
                if best >= goal:
                    break
        facts = {"steps": step, "ms a step": f"{1000 * seconds / step:.1f}", "best exact match": f"{best:.1%}"}
        return facts | {"seconds": seconds if best >= goal else None}

    return Trial(learn, lambda facts: facts | system.describe())


def _inputs(examples: Examples) -> tuple[Tensor, Tensor, Tensor]:
    inputs = examples.model_inputs(torch.device("cpu"))
    return inputs["input_ids"], inputs["input_ids"] != PAD, inputs["labels"]


@torch.no_grad()
def _exact_match(system: System, sources: Tensor, real: Tensor, labels: Tensor) -> float:
    """Greedy decoding gives a target exactly when the likeliest token is right after each of its prefixes."""
    system.network.eval()
    predicted = system.forward(sources, real, labels)[1].argmax(-1)
    system.network.train()
    return int(((predicted == labels) | (labels == IGNORED)).all(-1).sum()) / len(labels)
