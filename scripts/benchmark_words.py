"""Prints the tables of docs/words.md and docs/lexicons.md: python scripts/benchmark_words.py DATA runs/benchmark

DATA has the folders g2p, inflection and cmudict, which those pages say where to find. Times are processor time.
"""

import argparse
import subprocess
import sys
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from benchmarks.trials.phonetisaurus_decoder import decode, loading_seconds
from benchmarks.worker import processor_seconds

from maskdec import MaskDecWarning
from maskdec.data.pairs import FileFormat, Pair, read_pairs
from maskdec.evaluation import evaluate
from maskdec.loading import load_model
from maskdec.training import load_recipe, train
from modeling_maskdec.pipeline_maskdec import answer_texts

SMALL_SETS = ("gre", "ice", "ita", "lav", "rum")
SETS = (*SMALL_SETS, "dut", "fre", "kor", "ang", "cmudict")
CONSONANTS = "bcdfghjklmnpqrstvwxzβγδζθκλμνξπρστφχψ"
CORRECTIONS = 20


def timed(work: Callable[[], object]) -> float:
    start = processor_seconds()
    work()
    return processor_seconds() - start


def training_seconds(output: Path, work: Callable[[], object]) -> float:
    """Trains only if that has not been done, so the script can be stopped and started again."""
    record = output.with_suffix(".seconds")
    if not record.exists():
        record.write_text(f"{timed(work):.1f}")
    return float(record.read_text())


class Benchmark:
    def __init__(self, data: Path, runs: Path, name: str) -> None:
        self.runs, self.name = runs, name
        if name == "cmudict":
            self.settings: dict[str, Any] = {"data.train": data / "cmudict/cmudict-0.7b.train"}
            self.test = read_pairs(data / "cmudict/cmudict-0.7b.test")
        else:
            stem = data / ("inflection" if name == "ang" else "g2p") / name
            self.settings = {"data.train": f"{stem}_train.tsv", "data.validation": f"{stem}_dev.tsv"}
            self.settings |= {"data.feature_column": 3} if name == "ang" else {"data.target_separator": " "}
            self.test = read_pairs(f"{stem}_test.tsv", None, FileFormat(feature_column=3 if name == "ang" else None))
        self.words = list(dict.fromkeys(pair.source for pair in self.test))

    def trained(self, run: str, recipe: str, settings: dict[str, Any]) -> tuple[Path, float]:
        folder = self.runs / f"{self.name}-{run}"
        return folder, training_seconds(
            folder, lambda: train(load_recipe(recipe, self.settings | settings), folder, overwrite=True)
        )

    def row(self, recipe: str, seeds: int) -> list[str]:
        runs = [self.trained(f"{recipe}-{seed}", recipe, {"seed": seed}) for seed in range(seeds)]
        models = [load_model(folder) for folder, _ in runs]
        errors = [error_rate(model, self.test) for model in models]
        each = f" ({', '.join(f'{error:.0f}' for error in errors)})" if seeds > 1 else ""
        words = self.words * max(4000 // len(self.words), 1)
        seconds = min(timed(partial(answer_texts, *models[0], words)) for _ in range(3))
        size = (runs[0][0] / "model.safetensors").stat().st_size
        costs = fmean(seconds for _, seconds in runs), size, len(words) / seconds
        return [f"`{recipe}`", f"{fmean(errors):.1f}{each}", *written_costs(*costs), acronym_lengths(*models[0])]

    def phonetisaurus_row(self) -> list[str]:
        """With its own defaults: an 8-gram model of aligned letters and phones."""
        model = self.runs / f"{self.name}-phonetisaurus.fst"

        command = [sys.executable, "-m", "phonetisaurus", "train", "--model", model, self.settings["data.train"]]
        training = training_seconds(model, partial(subprocess.run, command, capture_output=True, check=True))
        guesses, seconds = decode(model, self.words), min(timed(partial(decode, model, self.words)) for _ in range(3))
        right = {word for word, _ in set(guesses) & set(self.test)}
        rate = len(self.words) / (seconds - loading_seconds(model, self.words[0]))
        costs = written_costs(training, model.stat().st_size, rate)
        return ["Phonetisaurus", f"{100 - 100 * len(right) / len(self.words):.1f}", *costs, ""]

    def corrections(self) -> str:
        """Teaches the model test words that it got wrong, and scores both models on all the other test words."""
        folder, _ = self.trained("words-0", "words", {})
        before = load_model(folder)
        wrong = [Pair(one.source, one.target) for one in evaluate(*before, self.test).outcomes if not one.correct]
        fixes, file = dict(Random(0).sample(wrong, CORRECTIONS)), self.runs / f"{self.name}-corrections.tsv"
        file.write_text("".join(f"{word}\t{answer}\n" for word, answer in fixes.items()), encoding="utf-8")
        settings = {"training.start_from": folder, "data.train": file, "data.mix": self.settings["data.train"]}
        corrected, seconds = self.trained("corrected", "words", settings)
        after, others = load_model(corrected), [pair for pair in self.test if pair.source not in fixes]
        learned = sum(one.correct for one in evaluate(*after, fixes.items()).outcomes)
        rates = " to ".join(f"{error_rate(model, others):.2f}" for model in (before, after))
        return f"{self.name}: {learned} of {len(fixes)} corrections learned in {seconds:.0f} s; other words: {rates}"


def error_rate(model: tuple[Any, Any], pairs: list[Pair]) -> float:
    return 100 - 100 * evaluate(*model, pairs).exact_match


def written_costs(training_seconds: float, size: int, words_a_second: float) -> list[str]:
    return [f"{training_seconds / 60:.1f} min", f"{size / 1e6:.1f} MB", f"{round(words_a_second, -2):,.0f}"]


def acronym_lengths(model: Any, tokenizer: Any) -> str:
    """The fewest and the most symbols in the answers to all strings of three consonants that the model knows."""
    letters = [letter for letter in tokenizer.source_symbols if letter.lower() in CONSONANTS]
    if not letters or tokenizer.feature_separator:
        return ""
    answers = answer_texts(model, tokenizer, list(map("".join, product(letters, repeat=3))))
    lengths = list(map(len, tokenizer.split_texts(answers, target=True)))
    return f"{min(lengths)} to {max(lengths)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path, help="a folder for the models; those that are there already are kept")
    parser.add_argument("--sets", nargs="+", default=SETS[:-1], choices=SETS)
    parser.add_argument("--recipes", nargs="*", default=["words", "pairs"], choices=("words", "pairs"))
    parser.add_argument("--seeds", type=int, default=3, help="for the sets of 800 words; the others have one")
    parser.add_argument("--phonetisaurus", action="store_true", help="run it too: pip install phonetisaurus")
    parser.add_argument("--corrections", action="store_true", help=f"teach each words model {CORRECTIONS} corrections")
    args = parser.parse_args()
    warnings.simplefilter("ignore", MaskDecWarning)  # small training sets lack some of the test words' symbols
    args.runs.mkdir(parents=True, exist_ok=True)

    benchmarks = [Benchmark(args.data, args.runs, name) for name in args.sets]
    print("| Data | Tool | Word error rate | Training | Size | Words a second | Symbols for three consonants |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for benchmark in benchmarks:
        seeds = args.seeds if benchmark.name in SMALL_SETS else 1
        rows: list[Callable[[], list[str]]] = [partial(benchmark.row, recipe, seeds) for recipe in args.recipes]
        for row in rows + [benchmark.phonetisaurus_row] * args.phonetisaurus:
            print(f"| `{benchmark.name}` | {' | '.join(row())} |", flush=True)
    for benchmark in benchmarks if args.corrections else ():
        print(benchmark.corrections(), flush=True)


if __name__ == "__main__":
    main()
