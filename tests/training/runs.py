"""Real processes for the training tests, forked from one server that has already paid for the imports."""

import json
import multiprocessing
import multiprocessing.forkserver
import os
import signal
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil
import torch
from safetensors.torch import load_file

from maskdec.training.learner import Learner
from maskdec_cli import main

LONG = os.environ.get("MASKDEC_LONG_TESTS") == "1"
TINY = Path(__file__).with_name("tiny.yaml")
DEADLINE = 240  # seconds; only a hang gets near it
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}


class Job:
    """`function(*arguments)` in a new process group, as from a shell."""

    started = []

    def __init__(self, function, *arguments):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["maskdec.training", "matplotlib.figure", "torch.distributed.run"])
        with mock.patch.dict(os.environ, ENVIRONMENT):
            multiprocessing.forkserver.ensure_running()
        self._folder = tempfile.TemporaryDirectory()
        self._stdout, self._stderr = Path(self._folder.name, "stdout"), Path(self._folder.name, "stderr")
        self.process = context.Process(target=_run, args=(function, arguments, self._stdout, self._stderr))
        self.process.start()
        Job.started.append(self)
        self.wait_until(self._stderr.exists)

    @property
    def stdout(self):
        return self._stdout.read_text()

    @property
    def stderr(self):
        return self._stderr.read_text()

    @property
    def errors(self):
        return [line for line in self.stderr.splitlines() if line.startswith("error: ")]

    def workers(self):
        return sorted(psutil.Process(self.process.pid).children(recursive=True), key=lambda worker: worker.pid)

    def wait_until(self, condition):
        def holds():
            alive, held = self.process.is_alive(), condition()
            assert alive or held, f"the process ended first:\n{self.stderr}"
            return held

        wait_until(holds)

    def wait(self):
        self.process.join(DEADLINE)
        assert not self.process.is_alive(), f"it hangs:\n{self.stderr}"
        return self.process.exitcode

    def succeed(self):
        assert self.wait() == 0, self.stderr
        return self

    def signal_group(self, number):
        os.killpg(self.process.pid, number)

    def kill(self):
        if self.process.is_alive():
            workers = self.workers()
            self.signal_group(signal.SIGKILL)
            for worker in workers:  # torchrun puts its workers in groups of their own
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
            self.wait()
            wait_until(lambda: all(map(has_ended, workers)))


def _run(function, arguments, stdout, stderr):
    os.setsid()
    multiprocessing.set_start_method("fork", force=True)  # so that workers start warm too
    for descriptor, path in (1, stdout), (2, stderr):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    with shortcuts():
        sys.exit(function(*arguments))


@contextmanager
def shortcuts():
    """Drawing the plot, and thousands of rows ahead, would be more than half of the tiny recipe's time."""
    with (
        mock.patch("maskdec.training.loop.plot_learning_curves", lambda _log, _best, image: image.touch()),
        mock.patch("maskdec.training.batches.BLOCK_ROWS", 200),
    ):
        yield


def arguments(output, *flags):
    return [str(word) for word in (TINY, "--output", output, *flags)]


def start(output, *flags):
    return Job(main, ["train", *arguments(output, *flags)])


def run(output, *flags):
    """In this process."""
    return main(["train", *arguments(output, *flags)])


@contextmanager
def at_step(number, action):
    """Make a run in this process call `action` once, when it has made `number` updates."""
    compute, pending = Learner.compute_gradients, [action]

    def act_and_compute(learner, batch, step):
        if step == number and pending:
            pending.pop()()
        return compute(learner, batch, step)

    with mock.patch.object(Learner, "compute_gradients", act_and_compute):
        yield


def the_error(capsys):
    (line,) = [line for line in capsys.readouterr().err.splitlines() if line.startswith("error: ")]
    return line


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def wait_until(condition):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.002)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True


def logged(output, key=None):
    """The whole lines of metrics.jsonl without their times, or one column of them."""
    file = output / "metrics.jsonl"
    rows = [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []
    if key:
        return [row[key] for row in rows if key in row]
    return [{name: value for name, value in row.items() if name != "seconds"} for row in rows]


def checkpoints(output):
    return sorted((output / "checkpoints").glob("step-*"), key=step_of)


def step_of(checkpoint):
    return int(checkpoint.name.removeprefix("step-"))


def weights(folder):
    return load_file(folder / "model.safetensors")


def assert_same_run(output, reference):
    """Bit for bit: the last weights, the chosen weights and every logged number."""
    torch.testing.assert_close(weights(checkpoints(output)[-1]), weights(checkpoints(reference)[-1]), rtol=0, atol=0)
    torch.testing.assert_close(weights(output), weights(reference), rtol=0, atol=0)
    assert logged(output) == logged(reference)
