"""`--processes N`: a launcher for one machine.

Unlike torchrun's, its workers meet through a file and on loopback alone, and end with it even when it is killed. It
reports a failure in one line, and imports no torch itself.
"""

import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.queues import SimpleQueue
from pathlib import Path

from maskdec_cli.console import plain_output
from maskdec_io.cores import usable_cores
from modeling_maskdec.errors import MaskDecError

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
GRACE_SECONDS = 5  # for the other workers to end by themselves after one has failed


def run_in_processes(work: Callable[[], None], count: int) -> int:
    """Call `work` in `count` processes that form one torch.distributed group. Returns an exit status."""
    errors: SimpleQueue[str] = multiprocessing.SimpleQueue()
    stop, ask_to_stop = multiprocessing.Pipe(duplex=False)  # on Windows, a signal to a worker would kill it
    received: list[int] = []

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        ask_to_stop.send(None)
        if received.count(signal.SIGINT) > 1:
            for worker in workers:
                worker.kill()

    with tempfile.TemporaryDirectory(prefix="maskdec-") as folder:
        meeting = str(Path(folder, "meeting"))
        workers = [
            multiprocessing.Process(target=_work, args=(work, rank, count, meeting, stop, errors), daemon=True)
            for rank in range(count)
        ]
        for worker in workers:
            worker.start()
        previous = {number: signal.signal(number, pass_on) for number in STOP_SIGNALS}
        try:
            statuses = _wait_for(workers)
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    if not any(statuses):
        return 0
    if statuses[0] is None or statuses[0] < 0:
        print(file=sys.stderr)  # the main process had no time to end its progress bar's line
    for rank, status in enumerate(statuses):
        if status and status < 0 and not received:
            raise MaskDecError(
                f"process {rank} was killed by {signal.Signals(-status).name}; "
                "--resume continues from the last checkpoint"
            )
    if not errors.empty() and 1 not in statuses:  # 1 is a crash, whose traceback has been printed
        raise MaskDecError(errors.get())  # the first is the cause; any others follow from it
    return 128 + received[0] if received else next(status for status in statuses if status)


def _wait_for(workers: list[multiprocessing.Process]) -> list[int | None]:
    """The workers' exit statuses. None stands for one that had to be killed because another had failed."""
    running = {worker.sentinel: worker for worker in workers}
    timeout = None
    while running and (ended := wait(running, timeout)):
        for sentinel in ended:
            worker = running.pop(sentinel)  # type: ignore[arg-type]
            worker.join()
            if worker.exitcode:
                timeout = GRACE_SECONDS
    statuses = [worker.exitcode for worker in workers]
    for worker in running.values():
        worker.kill()
        worker.join()
    return statuses


@plain_output()
def _work(work: Callable[[], None], rank: int, count: int, meeting: str, stop: Connection, errors: SimpleQueue) -> None:
    threading.Thread(target=_follow_parent, args=(stop,), daemon=True).start()
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count))
    os.environ.setdefault("OMP_NUM_THREADS", str(max(usable_cores() // count, 1)))
    if os.name == "posix":  # where the first interface is loopback, under a name that the backends know
        for backend in "GLOO", "NCCL":
            os.environ.setdefault(f"{backend}_SOCKET_IFNAME", socket.if_indextoname(1))
    if rank:
        warnings.simplefilter("ignore")  # the main process gives the same warnings
    try:
        import torch
        import torch.distributed as dist

        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and dist.is_nccl_available() else "gloo"
        dist.init_process_group(backend, store=dist.FileStore(meeting, count), rank=rank, world_size=count)
        work()
    except (MaskDecError, OSError) as error:
        errors.put(str(error))
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _follow_parent(stop: Connection) -> None:
    """Stop when asked to, and end at once with the launcher."""
    parent = multiprocessing.parent_process()
    assert parent
    wait([stop, parent.sentinel])
    if parent.is_alive():
        signal.raise_signal(signal.SIGTERM)  # not SIGINT, which a terminal has sent already
    parent.join()
    os._exit(1)
