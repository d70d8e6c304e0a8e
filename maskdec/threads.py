"""Keep torch quick on a machine that other programs use too.

torch's threads wait for each other after every operation, and spin while they wait. If another program has the core
of one of them, each operation lasts until that thread's next turn, and a small model runs 20 times slower.
"""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import psutil
import torch

from maskdec_io.cores import allowed_cores, usable_cores

DEFAULT_THREADS = torch.get_num_threads()
MOST_THREADS = 8  # the operations of these small models leave more threads little to do but wait
FIRST_READING_SECONDS, READING_SECONDS = 0.04, 0.1  # the system counts in hundredths
SPARE = 0.3  # of a core, that other programs may use before it counts as taken
USER_SETTINGS = "OMP_NUM_THREADS", "MKL_NUM_THREADS"
USER_WAITING = "OMP_WAIT_POLICY", "GOMP_SPINCOUNT"


@contextmanager
def sharing_cores(model: Any, *, reproducible: bool = False) -> Iterator[None]:
    """Inside this block, the model computes on as many threads as there are free cores, unless the user set a number.

    Args:
        reproducible: Rounding depends on the number of threads. With this, the number stays fixed, and the threads
            sleep instead of spinning while cores are taken.
    """
    before = torch.get_num_threads()
    users_own = before != DEFAULT_THREADS or bool(os.environ.keys() & USER_SETTINGS)
    most = before if users_own else min(before, usable_cores(), MOST_THREADS)
    meter, sleeping = CoreMeter(), Sleeping()

    def adapt(*_unused: Any) -> None:
        if (free := meter.free_cores()) is None:
            return
        if reproducible or users_own:
            sleeping.switch(free < most)
        else:
            _set_threads(max(min(free, most), 1))

    with ExitStack() as undo:
        undo.callback(_set_threads, before)
        undo.callback(sleeping.switch, False)
        _set_threads(most if reproducible or users_own else 1)  # until the first reading, one thread risks least
        for module in (model, model.get_encoder()) if most > 1 else ():
            undo.enter_context(module.register_forward_pre_hook(adapt))
        yield


class CoreMeter:
    def __init__(self) -> None:
        self.cores, self.interval = allowed_cores(), FIRST_READING_SECONDS
        self.read_at, self.offered = time.monotonic(), self._seconds_offered()

    def free_cores(self) -> int | None:
        """How many cores were idle or ours since the last reading. None if that was only a moment ago."""
        if (elapsed := time.monotonic() - self.read_at) < self.interval:
            return None
        self.interval = READING_SECONDS
        earlier, self.read_at, self.offered = self.offered, self.read_at + elapsed, self._seconds_offered()
        return int((self.offered - earlier) / elapsed + SPARE)

    def _seconds_offered(self) -> float:
        # Counted from what the cores did, and not from their idle time, which some sandboxes always give as 0.
        cores = [times for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in self.cores]
        taken = sum(times.user + times.system + getattr(times, "nice", 0) for times in cores) - time.process_time()
        return len(self.cores) * time.monotonic() - taken


class Sleeping:
    """Makes waiting threads sleep, which GNU OpenMP has no call for once it has started.

    It does so by itself while it has more threads than cores (see GOMP_SPINCOUNT in its manual). So a team of threads
    that do nothing is kept alive, for as long as the thread that started it lives.
    """

    def __init__(self) -> None:
        self.release: Callable[[], None] | None = None

    def switch(self, on: bool) -> None:
        if self.release and not on:
            self.release()
            self.release = None
        elif on and not self.release and sys.platform == "linux" and not os.environ.keys() & USER_WAITING:
            released = threading.Event()
            threading.Thread(target=_keep_idle_team, args=(released,), daemon=True).start()
            self.release = released.set


def _keep_idle_team(released: threading.Event) -> None:
    loaded = ctypes.CDLL(None)
    if hasattr(loaded, "GOMP_parallel"):
        loaded.GOMP_parallel(loaded.free, None, len(allowed_cores()) + 1, 0)  # each member calls free(NULL)
    released.wait()


def _set_threads(count: int) -> None:
    if count != torch.get_num_threads():  # setting it also empties oneDNN's caches
        torch.set_num_threads(count)
