"""What the benchmark measures: each section's tables, cases and systems."""

import json
import sys
from collections.abc import Callable
from itertools import product
from operator import add, mul, sub
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from benchmarks.cases import Case, Job, Size, Table, Workload

SIZES = Size(64, 2, 2, heads=4, ffn=256), Size(256, 4, 4, heads=4, ffn=1024)
SOURCE_LENGTH, TARGET_LENGTH = 41, 21
# Not maskdec's OPERATIONS: every worker imports this file, and the peers' must stay free of torch.
LONG_PROBLEMS = {"+": (add, (1_000, 10_000, 100_000)), "-": (sub, (1_000, 10_000)), "*": (mul, (30, 100))}

# The classes in trials/models.py. To add a system, add a class there and a line here.
TORCH_SYSTEMS = {"maskdec": "MaskDec", "BART": "Bart", "x-transformers": "XTransformers"}
HEADING = "Width, layers, batch"


class Options(NamedTuple):
    threads: int
    model: Path
    scratch: Path
    words_model: Path | None
    word_list: Path | None
    fst: Path | None


def generate(_options: Options) -> list[Table]:
    cases = [Case(label, _for_each("generation:greedy", workload=one)) for label, one in _workloads().items()]
    return [Table(f"generate(), {TARGET_LENGTH} tokens from {SOURCE_LENGTH}", HEADING, cases, shown=("memory",))]


def export(options: Options) -> list[Table]:
    exact, quantised = [], []
    for label, workload in _workloads().items():
        jobs = {"Export": _exported(workload, options), "CTranslate2": _ctranslate2(workload, options)}
        exact.append(Case(label, jobs | {"CTranslate2 with MKL": _ctranslate2(workload, options, mkl=True)}))
        jobs = {"Export": _exported(workload, options, int8=True)}
        quantised.append(Case(label, jobs | {"CTranslate2": _ctranslate2(workload, options, compute_type="int8")}))
    return [Table("In fp32", HEADING, exact, turn_seconds=0.4), Table("In int8", HEADING, quantised)]


def busy(options: Options) -> list[Table]:
    def jobs(job: Job) -> dict[str, Job]:
        beside = Job("busy:beside", job.arguments | {"build": job.build}, job.beforehand)
        return {"Idle": job, "Beside a busy process": beside}

    cases = []
    for label, job in {
        "30 steps of `addition`": Job("busy:training", {}),
        "1,000 sums of 20 digits": Job("busy:answering", {"folder": options.model}),
    }.items():
        plain = Job(job.build, job.arguments | {"shares": False})
        cases.append(Case(label, jobs(job) | {"Idle, with torch's own threads": plain}))
    sums = Job("busy:answering", _exported_model(options), "exporting:trained")
    wide = _exported(Workload(SIZES[1], 1, SOURCE_LENGTH, TARGET_LENGTH), options)._replace(build="exported:rows")
    cases += [Case("The same sums from an export", jobs(sums))]
    cases += [Case(f"One row from an export of width {SIZES[1].width}", jobs(wide))]
    return [Table("On an idle and on a busy machine", "Work", cases, turn_seconds=0.5)]


def deploy(options: Options) -> list[Table]:
    where = _exported_model(options)
    commands = {
        "The export's `predict.py`": [str(where["folder"] / "predict.py")],
        "`maskdec predict` on the export": ["-m", "maskdec_cli", "predict", str(where["folder"])],
        "`maskdec predict` with torch": ["-m", "maskdec_cli", "predict", str(options.model)],
    }
    jobs = {
        name: Job("commands:cold_start", where | {"command": one}, "exporting:trained")
        for name, one in commands.items()
    }
    title = "From a new process to its first answer, with the memory of the whole process"
    return [Table(title, "Input", [Case("`1+100`", jobs)], turn_seconds=0, shown=("whole process",))]


def words(options: Options) -> list[Table]:
    assert options.word_list is not None

    def exported(texts: list[str], int8: bool, **settings: bool) -> Job:
        folder = options.scratch / ("words-int8" if int8 else "words")
        arguments = {"model": options.words_model, "folder": folder, "int8": int8, "words": texts}
        return Job("commands:word_list", arguments | settings, "exporting:trained")

    lines = options.word_list.read_text(encoding="utf-8-sig").splitlines()
    listed, rates = list(dict.fromkeys(line.split()[0] for line in lines if line.strip())), []
    for chosen, alone in (listed, False), (listed[:: -(-len(listed) // 100)], True):
        jobs = {"Export, int8": exported(chosen, True, alone=alone), "Export": exported(chosen, False, alone=alone)}
        if options.fst and not alone:
            jobs["Phonetisaurus"] = Job("phonetisaurus_decoder:word_list", {"fst": options.fst, "words": chosen})
        rates.append(Case("One by one" if alone else f"{len(chosen):,} at once", jobs, words=len(chosen)))
    growth: list[Case] = []
    for length in 300, 3_000:
        job = exported(["".join(listed[::7])[:length]], False, alone=True)
        growth.append(Case(f"{length:,}", {"Export": job}, growth[-1].label if growth else None))
    return [
        Table("Words a second on one core, from text to text", "Words", rates, 0, True, ("validation",)),
        Table("One long word", "Letters", growth, processor_time=True, shown=("memory",)),
    ]


def train(_options: Options) -> list[Table]:
    cases = []
    for size, dropout in product(SIZES, (0.1, 0.0)):
        workload = Workload(size, 64, SOURCE_LENGTH, TARGET_LENGTH)
        cases.append(Case(f"{size}, {dropout:g}", _for_each("training:one_step", workload=workload, dropout=dropout)))
    title = f"One step with fused AdamW, on 64 rows of {SOURCE_LENGTH} and {TARGET_LENGTH} tokens"
    return [Table(title, "Width, layers, dropout", cases, shown=("memory",))]


def masks(_options: Options) -> list[Table]:
    def cases(builders: dict[str, str], lengths: tuple[int, ...]) -> list[Case]:
        return [
            Case(f"{length:,}", {name: Job(f"masks:{build}", {"length": length}) for name, build in builders.items()})
            for length in lengths
        ]

    plain = cases({"maskdec": "plain_by_maskdec", "BART": "plain_by_transformers"}, (64, 4096))
    window = cases({"maskdec": "window_by_maskdec", "FlexAttention": "window_by_flex"}, (1024, 8192))
    return [
        Table("Pad, causal and cross masks for 8 padded rows", "Source tokens", plain, 0.1, shown=("memory",)),
        Table("A BlockMask for a window of 64 each way, not compiled", "Tokens", window, 0.1, shown=("memory",)),
    ]


def long(options: Options) -> list[Table]:
    config = json.loads((options.model / "config.json").read_bytes())
    sign = min(config["trained_operands"] or "+")
    cases: list[Case] = []
    for label, one in _long_problems(sign).items():
        arguments, problem, answer = one | {"folder": options.model}, one["problem"], one["answer"]
        jobs = {"`generate()`": Job("long_sums:plain", arguments)}
        if len(cases) < 2:
            jobs["Export"] = Job("exported:long_sum", one | _exported_model(options), "exporting:trained")
        if not cases and sign == "+":  # these allow for no working
            jobs["transformers' loop"] = Job("long_sums:stock_loop", arguments)
            jobs["CTranslate2"] = _ctranslate2(Workload(Size.of(config), 1, len(problem), len(answer) + 1), options)
        cases.append(Case(label, jobs))
    return [Table(f"One long a{sign}b", "Digits", cases, shown=("memory",))]


def sparse(_options: Options) -> list[Table]:
    growth = []
    for name, build, arguments in (
        ("An encoder with a window of 64", "sparse:windowed_encoder", {"size": SIZES[0], "batch": 1, "reach": 64}),
        ("`long-addition`", "sparse:long_addition", {}),
    ):
        short, tenfold = ({"Tiled": Job(build, arguments | {"length": length})} for length in (4_096, 40_960))
        growth += [Case(f"{name}, 4,096", short), Case(f"{name}, 40,960", tenfold, f"{name}, 4,096")]

    crossover = []
    for reach, length in product((8, 64), (256, 512, 2048)):
        arguments = {"size": SIZES[0], "batch": 4, "reach": reach, "length": length}
        jobs = {name: Job("sparse:windowed_encoder", arguments | {"path": name.lower()}) for name in ("Tiled", "Dense")}
        crossover.append(Case(f"{reach}, {length:,}", jobs))
    return [
        Table("Forward and backward at batch 1", "Model, source tokens", growth, shown=("memory",)),
        Table(f"An encoder of width {SIZES[0].width} at batch 4", "Window each way, tokens", crossover, 0.05),
    ]


def _workloads() -> dict[str, Workload]:
    return {
        f"{size}, {rows}": Workload(size, rows, SOURCE_LENGTH, TARGET_LENGTH) for size in SIZES for rows in (1, 256)
    }


def _exported(workload: Workload, options: Options, int8: bool = False) -> Job:
    folder = options.scratch / f"width-{workload.size.width}{'-int8' * int8}"
    arguments = {"workload": workload, "folder": folder, "threads": options.threads, "int8": int8}
    return Job("exported:greedy", arguments, beforehand="exporting:untrained")


def _exported_model(options: Options) -> dict[str, Any]:
    return {"model": options.model, "folder": options.scratch / options.model.name, "threads": options.threads}


def _long_problems(sign: str) -> dict[str, dict[str, str]]:
    sys.set_int_max_str_digits(0)
    operation, lengths = LONG_PROBLEMS[sign]
    problems = {}
    for digits in lengths:
        random = Random(digits)
        left, right = (random.randrange(10 ** (digits - 1), 10**digits) for _ in range(2))
        problems[f"{digits:,}"] = {"problem": f"{left}{sign}{right}", "answer": str(operation(left, right))}
    return problems


def _for_each(build: str, **arguments: object) -> dict[str, Job]:
    return {name: Job(build, {"kind": kind, **arguments}) for name, kind in TORCH_SYSTEMS.items()}


def _ctranslate2(workload: Workload, options: Options, **settings: object) -> Job:
    arguments = {"workload": workload, "folder": options.scratch / "ctranslate2", "threads": options.threads}
    return Job("translator:greedy", arguments | settings, beforehand="conversion:convert_bart")


SECTIONS: dict[str, Callable[[Options], list[Table]]] = {
    section.__name__: section for section in (generate, export, words, deploy, busy, long, train, sparse, masks)
}
