"""Greedy generation by CTranslate2, in a process without torch, with the threads that suit the case best."""

import os
import sys
from pathlib import Path
from random import Random
from time import perf_counter
from typing import Any, NamedTuple

from ctranslate2 import Translator

from benchmarks.cases import Facts, Trial, Workload, require, require_tokens

TUNING_SECONDS = 0.2


class Threading(NamedTuple):
    inter_threads: int
    intra_threads: int
    max_batch_size: int


def greedy(workload: Workload, folder: Path, threads: int, compute_type: str = "float32", mkl: bool = False) -> Trial:
    if mkl:  # it is read once in a process; unasked, CTranslate2 uses MKL only on Intel's processors
        os.environ["CT2_USE_MKL"] = "1"
    # All cores on one batch; or one core a part, with parts as large as can be or small enough for its cache.
    share = -(-workload.batch // threads)
    candidates = {Threading(1, threads, workload.batch)}
    candidates |= {Threading(min(threads, workload.batch), 1, rows) for rows in (share, min(share, 64), min(share, 32))}
    best = min(sorted(candidates), key=lambda threading: _best_time(_trial(workload, folder, compute_type, threading)))
    return _trial(workload, folder, compute_type, best)


def _trial(workload: Workload, folder: Path, compute_type: str, threading: Threading) -> Trial:
    inter, intra, rows = threading
    translator = Translator(str(folder), compute_type=compute_type, inter_threads=inter, intra_threads=intra)
    random = Random(0)
    sources = [random.choices("0123456789", k=workload.source_length) for _ in range(workload.batch)]

    def run() -> list[Any]:
        return translator.translate_batch(
            sources,
            beam_size=1,
            max_batch_size=rows,
            max_input_length=0,  # by default it cuts a source at 1,024 tokens
            min_decoding_length=workload.target_length,
            max_decoding_length=workload.target_length,
        )

    def check(results: list[Any]) -> Facts:
        require("torch" not in sys.modules, "torch was imported into CTranslate2's process")
        require_tokens([len(result.hypotheses[0]) for result in results], workload)
        return threading._asdict()

    return Trial(run, check)


def _best_time(trial: Trial) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times) < TUNING_SECONDS:
        start = perf_counter()
        trial.run()
        times.append(perf_counter() - start)
    return min(times)
