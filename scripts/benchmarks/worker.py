"""What runs inside a system's own process: it holds one trial, and sleeps between its turns."""

import ctypes
import gc
import re
import resource
import time
from pathlib import Path
from pkgutil import resolve_name
from statistics import median
from typing import Any

from benchmarks.cases import Job, Measurement, Trial

_loaded: list[Trial] = []
_used_builders: set[str] = set()


def call(name: str, arguments: dict[str, Any]) -> Any:
    return resolve_name(f"benchmarks.trials.{name}")(**arguments)


def import_trials(name: str) -> None:
    resolve_name(f"benchmarks.trials.{name}")


def load(job: Job) -> Measurement:
    """Build the trial and run it once, which warms it up and gives its peak memory above the built model."""
    if job.build not in _used_builders:
        _used_builders.add(job.build)
        call(job.build, job.arguments).run()  # or the first case would be charged for late imports and thread pools
    trial = call(job.build, job.arguments)
    _loaded.append(trial)

    _release_free_memory()
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM, the peak
    before = _memory()
    result = trial.run()
    after = _memory()
    paged_in = after["RssFile"] - before["RssFile"]  # libraries' code and mapped weights
    measurement = Measurement(max(after["VmHWM"] - before["VmRSS"] - paged_in, 0), trial.check(result))
    _wait_until_idle()
    return measurement


def processor_seconds() -> float:
    """Of this process, and of those that it has waited for."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def take_turn(least_seconds: float, processor_time: bool) -> float:
    """The median time of as many runs as fill `least_seconds`."""
    (trial,) = _loaded
    clock = processor_seconds if processor_time else time.perf_counter
    times: list[float] = []
    end = clock() + least_seconds
    while not times or clock() < end:
        start = clock()
        result = trial.run()
        times.append(clock() - start - trial.loading_seconds)
    trial.check(result)
    _wait_until_idle()
    return median(times)


def unload() -> None:
    _loaded.clear()


def _release_free_memory() -> None:
    """Otherwise a case would reuse what the last one freed, and seem to need nothing."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def _memory() -> dict[str, int]:
    sizes = re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text())
    return {name: int(size) * 1024 for name, size in sizes}


def _wait_until_idle() -> None:
    """OpenMP's threads spin for a while after their work, which would slow the next system."""
    pause = 0.01
    for _ in range(200):
        used = time.process_time()
        time.sleep(pause)
        if time.process_time() - used < pause / 10:
            return
    raise RuntimeError("this process keeps a core busy while idle; unset OMP_WAIT_POLICY and KMP_BLOCKTIME")
