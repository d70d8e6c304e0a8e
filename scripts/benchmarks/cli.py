"""Time maskdec beside its peers, each in its own process, and print Markdown tables."""

import argparse
import json
import os
import platform
import re
from contextlib import suppress
from dataclasses import asdict, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.cases import Table
from benchmarks.runner import Runner
from benchmarks.sections import SECTIONS, Options
from benchmarks.tables import to_markdown

READY_ADDER = Path(__file__).parents[2] / "maskdec" / "ready" / "long-addition"
LIBRARIES = "maskdec", "torch", "transformers", "x-transformers", "ctranslate2", "onnxruntime", "phonetisaurus"
OPTIONAL_SYSTEMS = {"x-transformers": "x-transformers", "CTranslate2": "ctranslate2", "Export": "onnxruntime"}
OPTIONAL_SYSTEMS |= {"Phonetisaurus": "phonetisaurus"}


def main() -> None:
    parser = _parser()
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(arguments.threads)  # for the workers
    setting = _setting(arguments)
    with TemporaryDirectory() as scratch:
        try:
            sections = _plan(arguments, arguments.keep or Path(scratch), setting["versions"])
        except ValueError as error:
            parser.error(str(error))
        versions = ", ".join(f"{name} {number}" for name, number in setting["versions"].items())
        print(f"{setting['cpu']}; threads: {arguments.threads}; rounds: {arguments.rounds}; {versions}.")
        print("In brackets, the time as a multiple of the first column's.\n")
        report: list[dict[str, Any]] = []
        for name, tables in sections.items():
            print(f"## {name}\n", flush=True)
            with Runner(tables, arguments.rounds) as runner:
                for table in tables:
                    results = runner.measure(table)
                    print(to_markdown(table, results), flush=True)
                    report.append({"section": name, "title": table.title, "cases": results})
                    if arguments.json:  # after every table, so that an interrupted run keeps what it has
                        arguments.json.write_text(json.dumps(setting | {"tables": report}, default=asdict, indent=2))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)} (default: all)")
    add("--rounds", type=int, default=3, metavar="N", help="turns for each system (default: 3)")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), metavar="N", help="default: one a core")
    add("--systems", nargs="+", metavar="NAME", help="only these columns, beside the first of each table")
    add("--model", type=Path, default=READY_ADDER, metavar="DIR", help="for busy, deploy and long")
    add("--words-model", type=Path, metavar="DIR", help="for words, which is left out without it")
    add("--word-list", type=Path, metavar="FILE", help="for words: each line starts with a word")
    add("--fst", type=Path, metavar="FILE", help="for words: a Phonetisaurus model of the same lexicon")
    add("--keep", type=Path, metavar="DIR", help="make the exports here, and use those that are here already")
    add("--json", type=Path, metavar="FILE", help="also write every round's time there")
    add("--quick", action="store_true", help="check that it runs: each table's first row")
    return parser


def _setting(arguments: argparse.Namespace) -> dict[str, Any]:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = {"Python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    cpu = names[0] if names else platform.machine()
    return {"cpu": cpu, "threads": arguments.threads, "rounds": arguments.rounds, "versions": versions}


def _plan(arguments: argparse.Namespace, scratch: Path, installed: dict[str, str]) -> dict[str, list[Table]]:
    """The tables to measure. Whatever would stop the run midway is refused here."""
    names = arguments.sections or list(SECTIONS)
    if unknown := set(names) - SECTIONS.keys():
        raise ValueError(f"no section is called {min(unknown)}; choose from {', '.join(SECTIONS)}")
    if min(arguments.rounds, arguments.threads) < 1:
        raise ValueError("--rounds and --threads must be at least 1")
    if arguments.json and (arguments.json.is_dir() or not arguments.json.parent.is_dir()):
        raise ValueError(f"--json must name a file in an existing folder, not {arguments.json}")
    if {"busy", "deploy", "long"} & set(names) and not (arguments.model / "config.json").is_file():
        raise ValueError(f"--model must name the folder of a model, and {arguments.model} is none")
    if not (arguments.words_model and arguments.word_list and arguments.word_list.is_file()):
        if "words" in arguments.sections or arguments.words_model or arguments.word_list:
            raise ValueError("words needs --words-model, and a file as --word-list")
        names = [name for name in names if name != "words"]

    words = arguments.words_model, arguments.word_list, arguments.fst
    options = Options(arguments.threads, arguments.model, scratch, *words)
    sections = {name: SECTIONS[name](options) for name in names}
    known = _systems(sections)
    wanted = {system.lower() for system in arguments.systems or known}
    if unknown := wanted - {system.lower() for system in known}:
        raise ValueError(f"these sections have no system {min(unknown)}; choose from {', '.join(known)}")
    sections = {name: [_narrowed(t, wanted, arguments.quick) for t in tables] for name, tables in sections.items()}
    for system, library in OPTIONAL_SYSTEMS.items():
        if system in _systems(sections) and library not in installed:
            raise ValueError(f"{library} is missing: `pip install '.[benchmark]'`, or leave it out with --systems")
    return sections


def _systems(sections: dict[str, list[Table]]) -> list[str]:
    cases = [case for tables in sections.values() for table in tables for case in table.cases]
    return list(dict.fromkeys(system for case in cases for system in case.jobs))


def _narrowed(table: Table, wanted: set[str], quick: bool) -> Table:
    cases = []
    for case in table.cases[:1] if quick else table.cases:
        first = next(iter(case.jobs))
        jobs = {system: job for system, job in case.jobs.items() if system == first or system.lower() in wanted}
        cases.append(replace(case, jobs=jobs))
    return replace(table, cases=cases)
