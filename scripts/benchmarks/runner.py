"""Measure tables, with a process for each system and the systems taking turns."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

from benchmarks import worker
from benchmarks.cases import Case, Measurement, Results, Table

HELPER = "beforehand"  # the process that converts models: torch slows CTranslate2 in one process, and the reverse


class Runner(ExitStack):
    """Keeps a section's processes alive, since their imports take seconds."""

    def __init__(self, tables: list[Table], rounds: int) -> None:
        super().__init__()
        self.rounds = rounds
        needs: dict[str, str] = {}
        for system, job in (item for table in tables for case in table.cases for item in case.jobs.items()):
            needs.setdefault(system, job.build)
            if job.beforehand:
                needs[HELPER] = job.beforehand
        spawn = multiprocessing.get_context("spawn")
        self.processes = {name: self.enter_context(ProcessPoolExecutor(1, spawn)) for name in needs}
        for importing in [self.processes[name].submit(worker.import_trials, build) for name, build in needs.items()]:
            importing.result()

    def measure(self, table: Table) -> Results:
        return {case.label: self._measure_case(case, table) for case in table.cases}

    def _measure_case(self, case: Case, table: Table) -> dict[str, Measurement]:
        print(f"{table.heading}: {case.label}", file=sys.stderr)
        measured = {}
        for system, job in case.jobs.items():
            if job.beforehand:
                self.processes[HELPER].submit(worker.call, job.beforehand, job.arguments).result()
            measured[system] = self.processes[system].submit(worker.load, job).result()

        systems = list(case.jobs)
        for _ in range(self.rounds):
            for system in systems:
                turn = self.processes[system].submit(worker.take_turn, table.turn_seconds, table.processor_time)
                measured[system].seconds.append(turn.result())
            systems.append(systems.pop(0))  # each round, another system goes first
        for system in systems:
            self.processes[system].submit(worker.unload).result()
        return measured
