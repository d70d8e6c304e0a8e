"""An export at work, in a process without torch, with its default settings."""

import sys
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.cases import Facts, Trial, Workload, require, require_tokens
from maskdec_io.network import Written
from maskdec_io.predictor import Predictor


def greedy(**arguments: Any) -> Trial:
    require("torch" not in sys.modules, "torch was imported into the export's process")
    return rows(**arguments)


def rows(workload: Workload, folder: Path, threads: int, **_unused: object) -> Trial:
    predictor, random = Predictor(folder, threads=threads), Random(0)
    sources = [random.choices(range(10), k=workload.source_length) for _ in range(workload.batch)]

    def run() -> list[Written]:
        return predictor.network(sources, workload.target_length)

    def check(results: list[Written]) -> Facts:
        end = predictor.config.eos_token_id
        require_tokens([[*ids, end].index(end) for ids, _ in results], workload)
        return {}

    run()  # loads the graph, which is no part of a call's memory
    return Trial(run, check)


def long_sum(folder: Path, problem: str, answer: str, threads: int, **_unused: object) -> Trial:
    """Tokenising is not timed."""
    predictor = Predictor(folder, threads=threads)
    predictor.network([[1]], 1)  # loads the graph
    sources = predictor.tokenizer.encode_texts([problem])
    (limit,) = predictor.answerer.limits([problem])

    def check(results: list[Written]) -> Facts:
        require(predictor.tokenizer.decode_answer(results[0][0]) == answer, f"{folder} got a long sum wrong")
        return {}

    return Trial(lambda: predictor.network(sources, limit), check)
