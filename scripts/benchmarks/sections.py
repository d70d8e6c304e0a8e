"""What the benchmark measures: each section's tables, cases and systems."""

import json
import sys
from collections.abc import Callable
from itertools import product
from operator import add, mul, sub
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.cases import Case, Job, Size, Table, Workload

SIZES = Size(64, 2, 2, heads=4, ffn=256), Size(256, 4, 4, heads=4, ffn=1024)
SOURCE_LENGTH, TARGET_LENGTH = 41, 21
# Not maskdec's OPERATIONS: every worker imports this file, and the peers' must stay free of torch.
LONG_PROBLEMS = {"+": (add, (1_000, 10_000, 100_000)), "-": (sub, (1_000, 10_000)), "*": (mul, (30, 100, 300))}

# The classes in trials/models.py. To add a system, add a class there and a line here.
TRAINERS = {"maskdec": "MaskDec", "BART": "Bart", "x-transformers": "XTransformers"}
GENERATORS = {
    **TRAINERS,
}


class Options(NamedTuple):
    threads: int
    model: Path
    scratch: Path
    quick: bool
    words_model: Path | None
    word_list: Path | None


def generate(options: Options) -> list[Table]:
    cases = []
    for size, batch in product(SIZES, (1, 256)):
        workload = Workload(size, batch, SOURCE_LENGTH, TARGET_LENGTH)
        jobs = _for_each(GENERATORS, "generation:greedy", workload=workload)
        cases.append(Case(f"{size}, {batch}", jobs | {"CTranslate2": _ctranslate2(workload, options)}))
    title = f"Greedy generation of {TARGET_LENGTH} tokens from {SOURCE_LENGTH}, fp32"
    return [Table(title, "Width, layers, batch", cases)]


def export(options: Options) -> list[Table]:
    def exported(workload: Workload, int8: bool) -> Job:
        folder = options.scratch / f"export-{workload.size.width}-{int8}"
        arguments = {"workload": workload, "folder": folder, "threads": options.threads, "int8": int8}
        return Job("exported:greedy", arguments, beforehand="exporting:untrained")

    exact, quantised, limits = [], [], []
    for size, batch in product(SIZES, (1, 256)):
        label, workload = f"{size}, {batch}", Workload(size, batch, SOURCE_LENGTH, TARGET_LENGTH)
        jobs = {"export": exported(workload, False), "CTranslate2": _ctranslate2(workload, options)}
        jobs["CTranslate2-MKL"] = _ctranslate2(workload, options, mkl=True)
        exact.append(Case(label, jobs | _for_each({"generate": "MaskDec"}, "generation:greedy", workload=workload)))
        jobs = {"export": exported(workload, True), "CTranslate2": _ctranslate2(workload, options, compute_type="int8")}
        quantised.append(Case(label, jobs))
        limits.append(Case(label, {"limit": Job("arithmetic:limit", {"workload": workload})}))
    title, heading = f"Greedy generation of {TARGET_LENGTH} tokens from {SOURCE_LENGTH}", "Width, layers, batch"
    return [
        Table(f"{title}, fp32", heading, exact),
        Table(f"{title}, int8", heading, quantised),
        Table("The arithmetic alone, at the speed of a large fp32 matrix product", heading, limits, self_timed=True),
    ]


def deploy(options: Options) -> list[Table]:
    where = {"model": options.model, "folder": options.scratch / "export-sums"}
    predict = ["-c", "import maskdec_cli, sys; maskdec_cli.main(sys.argv[1:])", "predict"]
    commands = {
        "predict.py": [str(where["folder"] / "predict.py")],
        "predict-export": [*predict, str(where["folder"])],
        "predict-torch": [*predict, str(options.model)],
    }
    starts = {
        name: Job("commands:cold_start", where | {"command": command}, beforehand="exporting:trained")
        for name, command in commands.items()
    }
    sums: list[Case] = []
    for label, problem in _long_problems("+").items():
        jobs = {
            "export": Job("exported:long_sum", where | problem | {"threads": options.threads}, "exporting:trained"),
            "generate": Job("long_sums:plain", problem | {"folder": options.model}),
        }
        sums.append(Case(label, jobs, sums[-1].label if sums else None))
    return [
        Table("From a cold start to the first answer", "Input", [Case("1+100", starts)], turn_seconds=0),
        Table("One long sum, checked", "Digits", sums),
    ]


def words(options: Options) -> list[Table]:
    assert options.word_list is not None
    lines = options.word_list.read_text(encoding="utf-8-sig").splitlines()
    listed, cases = list(dict.fromkeys(line.split()[0] for line in lines if line.strip())), []
    for chosen, one_by_one in (listed, False), (listed[:: -(-len(listed) // 100)], True):
        arguments = {"model": options.words_model, "words": chosen, "one_by_one": one_by_one}
        jobs = {
            name: Job(
                "commands:word_list", arguments | {"folder": options.scratch / name, "int8": int8}, "exporting:trained"
            )
            for name, int8 in {"export": False, "export-int8": True}.items()
        }
        jobs["torch"] = Job("commands:word_list", arguments | {"folder": options.words_model})
        cases.append(Case(f"{len(chosen):,} {'one by one' if one_by_one else 'at once'}", jobs))
    return [Table(f"The words of {options.word_list.name}, from text to text", "Words", cases)]


def train(_options: Options) -> list[Table]:
    cases = []
    for size, dropout in product(SIZES, (0.1, 0.0)):
        workload = Workload(size, 64, SOURCE_LENGTH, TARGET_LENGTH)
        jobs = _for_each(TRAINERS, "training:one_step", workload=workload, dropout=dropout)
        cases.append(Case(f"{size}, {dropout:g}", jobs))
    title = f"One step with fused AdamW: batch 64, {SOURCE_LENGTH} and {TARGET_LENGTH} tokens, fp32"
    return [Table(title, "Width, layers, dropout", cases)]


def learn(options: Options) -> list[Table]:
    goal, overrides = 0.998, {"training.steps": 100} if options.quick else {}
    jobs = _for_each(TRAINERS, "learning:until_goal", recipe_name="addition", overrides=overrides, goal=goal)
    title = f"Training to {goal:.1%} validation exact match, with one recipe's batches, optimizer and schedule"
    return [Table(title, "Recipe", [Case("addition", jobs)], self_timed=True)]


def masks(_options: Options) -> list[Table]:
    def cases(builders: dict[str, str], lengths: tuple[int, ...]) -> list[Case]:
        return [
            Case(f"{length:,}", {name: Job(f"masks:{build}", {"length": length}) for name, build in builders.items()})
            for length in lengths
        ]

    plain = cases({"maskdec": "plain_by_maskdec", "BART": "plain_by_transformers"}, (64, 1024, 4096))
    window = cases({"maskdec": "window_by_maskdec", "FlexAttention": "window_by_flex"}, (1024, 4096, 8192))
    return [
        Table("Pad, causal and cross masks: 8 padded sources, targets half as long", "Source tokens", plain, 0.1),
        Table("A BlockMask for 64 tokens before and after, not compiled", "Tokens", window, 0.1),
    ]


def long(options: Options) -> list[Table]:
    config = json.loads((options.model / "config.json").read_bytes())
    sign = min(config["trained_operands"] or "+")
    cases: list[Case] = []
    for label, one in _long_problems(sign).items():
        arguments, problem, answer = one | {"folder": options.model}, one["problem"], one["answer"]
        jobs = {"maskdec": Job("long_sums:plain", arguments)}
        if not cases:
            jobs["stepwise"] = Job("long_sums:stepwise", arguments)
        if not cases and sign == "+":  # these two allow for no working
            jobs["stock-loop"] = Job("long_sums:stock_loop", arguments)
            jobs["CTranslate2"] = _ctranslate2(Workload(Size.of(config), 1, len(problem), len(answer) + 1), options)
        cases.append(Case(label, jobs, cases[-1].label if cases else None))
    title = f"One long a{sign}b, checked; CTranslate2 writes as many tokens with an untrained model of the same size"
    return [Table(title, "Digits", cases)]


def beams(options: Options) -> list[Table]:
    cases: list[Case] = []
    for label, one in _long_problems("+", (300, 3_000)).items():
        jobs = {"maskdec": Job("long_sums:two_beams", one | {"folder": options.model})}
        cases.append(Case(label, jobs, cases[-1].label if cases else None))
    return [Table("One long sum with two beams, in transformers' loop", "Digits", cases)]


def sparse(_options: Options) -> list[Table]:
    growth = []
    for name, build, arguments in (
        ("Encoder, window of 64 each way", "sparse:windowed_encoder", {"size": SIZES[0], "batch": 1, "reach": 64}),
        ("Whole long-addition model", "sparse:long_addition", {}),
    ):
        short, tenfold = ({"maskdec": Job(build, arguments | {"length": length})} for length in (4_096, 40_960))
        growth += [Case(f"{name}, 4,096", short), Case(f"{name}, 40,960", tenfold, f"{name}, 4,096")]

    crossover, batch = [], 4
    for reach, gradients, length in product((8, 64), (False, True), (64, 128, 256, 512, 1024, 2048)):
        arguments = {"size": SIZES[0], "batch": batch, "reach": reach, "length": length, "gradients": gradients}
        jobs = {path: Job("sparse:windowed_encoder", arguments | {"path": path}) for path in ("tiled", "dense")}
        crossover.append(Case(f"{reach}, {'yes' if gradients else 'no'}, {length:,}", jobs))
    title = f"Tiled against dense attention: an encoder of width {SIZES[0].width} under a window, batch {batch}"
    return [
        Table("Forward and backward under sparse patterns, batch 1", "Model, source tokens", growth),
        Table(title, "Window each way, gradients, tokens", crossover, 0.05),
    ]


def _long_problems(sign: str, lengths: tuple[int, ...] | None = None) -> dict[str, dict[str, str]]:
    sys.set_int_max_str_digits(0)
    operation, usual_lengths = LONG_PROBLEMS[sign]
    problems = {}
    for digits in lengths or usual_lengths:
        random = Random(digits)
        left, right = (random.randrange(10 ** (digits - 1), 10**digits) for _ in range(2))
        problems[f"{digits:,}"] = {"problem": f"{left}{sign}{right}", "answer": str(operation(left, right))}
    return problems


def _for_each(systems: dict[str, str], build: str, **arguments: object) -> dict[str, Job]:
    return {name: Job(build, {"kind": kind, **arguments}) for name, kind in systems.items()}


def _ctranslate2(workload: Workload, options: Options, **settings: object) -> Job:
    arguments = {"workload": workload, "folder": options.scratch / "ctranslate2", "threads": options.threads}
    return Job("translator:greedy", arguments | settings, beforehand="conversion:convert_bart")


SECTIONS: dict[str, Callable[[Options], list[Table]]] = {
    section.__name__: section for section in (generate, export, deploy, words, train, learn, masks, long, beams, sparse)
}
