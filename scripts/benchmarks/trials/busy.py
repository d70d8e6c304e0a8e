"""Training and answering under maskdec's own choice of threads, alone or beside a process that never rests."""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from random import Random
from timeit import repeat
from typing import Any

import torch

from benchmarks.cases import Facts, Trial, require
from benchmarks.worker import call
from maskdec.loading import load_model
from maskdec.threads import USER_SETTINGS, sharing_cores
from maskdec.training import load_recipe
from maskdec.training.batches import training_batches
from maskdec.training.learner import Learner
from maskdec.training.models import new_model
from maskdec.training.processes import Processes
from maskdec_io.folder import is_export
from maskdec_io.predictor import Predictor
from modeling_maskdec.pipeline_maskdec import answer_texts

STEPS, SUMS, DIGITS = 30, 1000, 20

for name in USER_SETTINGS:  # the benchmark set them, and maskdec would leave such a choice alone
    os.environ.pop(name, None)


def beside(build: str, **arguments: Any) -> Trial:
    """Starting and ending the other process is not counted."""
    trial = call(build, arguments)
    overhead = min(repeat(partial(_beside_spinning, int), number=1))
    return trial._replace(run=partial(_beside_spinning, trial.run), loading_seconds=overhead)


def _beside_spinning(work: Callable[[], Any]) -> Any:
    with subprocess.Popen([sys.executable, "-SI", "-c", "while True: pass"]) as spinning:
        try:
            return work()
        finally:
            spinning.kill()


def training(shares: bool = True) -> Trial:
    recipe = load_recipe("addition")
    (model, tokenizer), settings = new_model(recipe), recipe.training
    learner = Learner(model, settings, recipe.seed, Processes(settings), recipe.data)
    batches = training_batches(recipe.data, tokenizer, settings.batch_size, recipe.seed, settings.sorted_batches)

    def run() -> torch.Tensor:
        with sharing_cores(model, reproducible=True) if shares else nullcontext():
            for step in range(STEPS):
                loss, norm = learner.compute_gradients(batches[step], step)
                learner.update(step, norm)
        return loss

    def check(loss: torch.Tensor) -> Facts:
        require(loss.isfinite(), f"the loss is {loss}")
        return {}

    return Trial(run, check)


def answering(folder: Path, shares: bool = True, **_unused: object) -> Trial:
    random = Random(0)
    operands = [[random.randrange(10 ** (DIGITS - 1), 10**DIGITS) for _ in range(2)] for _ in range(SUMS)]
    texts = [f"{left}+{right}" for left, right in operands]

    def check(answers: list[str]) -> Facts:
        require(answers == [str(sum(pair)) for pair in operands], f"{folder} got a sum wrong")
        return {}

    if is_export(folder):
        predictor = Predictor(folder)
        return Trial(lambda: predictor(texts), check)
    model, tokenizer = load_model(folder)

    def run() -> list[str]:
        with sharing_cores(model) if shares else nullcontext():
            return answer_texts(model, tokenizer, texts)

    return Trial(run, check)
