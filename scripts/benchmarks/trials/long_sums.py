"""One long problem by a trained model, in each way of decoding. Tokenising is not timed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationMixin

from benchmarks.cases import Facts, Trial, require
from maskdec.loading import load_model


def plain(folder: Path, problem: str, answer: str) -> Trial:
    return _trial(folder, problem, answer, lambda model, inputs: model.generate(**inputs))


def stock_loop(folder: Path, problem: str, answer: str) -> Trial:
    @torch.inference_mode()
    def generate(model: Any, inputs: Any) -> Tensor:
        return GenerationMixin.generate(model, **inputs, max_new_tokens=len(problem))

    return _trial(folder, problem, answer, generate)


def _trial(folder: Path, problem: str, answer: str, generate: Callable[[Any, Any], Tensor]) -> Trial:
    model, tokenizer = load_model(folder)
    inputs = tokenizer([problem], return_tensors="pt")

    def check(generated: Tensor) -> Facts:
        given = tokenizer.batch_decode(generated, skip_special_tokens=True)
        require(given == [answer], f"the model in {folder} got an answer of {len(answer):,} digits wrong")
        return {}

    return Trial(lambda: generate(model, inputs), check)
