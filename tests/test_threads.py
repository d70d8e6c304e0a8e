"""The choice of threads, from made-up readings of the machine."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from support import tiny_model

from maskdec import threads
from maskdec.threads import sharing_cores
from maskdec_io.cores import usable_cores

IDS = torch.ones(1, 3, dtype=torch.long)


class Machine:
    """Stands in for the clock, the cores and torch's number of threads."""

    def __init__(self, monkeypatch, cores, quota=None):
        self.cores, self.threads, self.sleeps = cores, cores, False
        self.now = self.ours = self.others = 0.0
        for name in threads.USER_SETTINGS:
            monkeypatch.delenv(name, raising=False)
        clock = SimpleNamespace(monotonic=lambda: self.now, process_time=lambda: self.ours)
        monkeypatch.setattr(threads, "time", clock)
        monkeypatch.setattr(threads, "DEFAULT_THREADS", cores)
        monkeypatch.setattr(threads, "allowed_cores", lambda: set(range(cores)))
        monkeypatch.setattr(threads, "usable_cores", lambda: quota or cores)
        monkeypatch.setattr(threads.psutil, "cpu_times", self.cpu_times)
        monkeypatch.setattr(threads.Sleeping, "switch", lambda _, on: setattr(self, "sleeps", on))
        monkeypatch.setattr(torch, "get_num_threads", lambda: self.threads)
        monkeypatch.setattr(torch, "set_num_threads", lambda count: setattr(self, "threads", count))

    def cpu_times(self, percpu):
        forbidden = SimpleNamespace(user=self.now, system=0)  # always busy, and no concern of ours
        each = SimpleNamespace(user=self.ours / self.cores, system=self.others / self.cores)
        return [each] * self.cores + [forbidden]

    def after_a_second(self, model, taken):
        self.now, self.others = self.now + 1, self.others + taken
        self.ours += min(self.threads, self.cores - taken)
        model(IDS, labels=IDS)
        return self.threads, self.sleeps


@pytest.fixture(scope="module")
def model():
    return tiny_model()


@pytest.mark.parametrize(
    ("cores", "quota", "taken", "expected"),
    [
        (2, None, [0, 0.7, 1, 1.9, 0.1], [2, 1, 1, 1, 2]),
        (64, None, [0, 40, 61], [8, 8, 3]),
        (64, 2, [0, 63], [2, 1]),
    ],
)
def test_threads_follow_the_free_cores_and_are_given_back(model, monkeypatch, cores, quota, taken, expected):
    machine = Machine(monkeypatch, cores, quota)
    with sharing_cores(model):
        assert [machine.after_a_second(model, others)[0] for others in taken] == expected
    assert machine.after_a_second(model, 1) == (cores, False)


def test_a_reproducible_run_keeps_its_threads_and_lets_them_sleep(model, monkeypatch):
    machine = Machine(monkeypatch, 4, quota=3)
    with sharing_cores(model, reproducible=True):
        states = [machine.after_a_second(model, taken) for taken in (0, 1, 2, 0, 3)]
    assert states == [(3, False), (3, False), (3, True), (3, False), (3, True)]
    assert (machine.threads, machine.sleeps) == (4, False)


@pytest.mark.parametrize("way", ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "set_num_threads"])
def test_the_users_own_number_wins(model, monkeypatch, way):
    machine = Machine(monkeypatch, 16, quota=2)
    if way == "set_num_threads":
        torch.set_num_threads(12)
    else:
        monkeypatch.setenv(way, "16")
    chosen = machine.threads
    with sharing_cores(model):
        assert [machine.after_a_second(model, taken) for taken in (0, 15)] == [(chosen, False), (chosen, True)]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 16),
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu.max": "250000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"jobs/cpu.max": "300000 100000", "jobs/mine/cpu.max": "800000 100000", "other/cpu.max": "1 1"}, 3),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_a_containers_quota_bounds_the_cores(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr("maskdec_io.cores.allowed_cores", lambda: set(range(16)))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": "0::/jobs/mine"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cores(tmp_path) == expected


SLEEPS = """
import json, resource, runpy, sys, time, psutil, torch

def sleeps_and_sum():
    before, total = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw, 0
    for _ in range(50):
        total += numbers.sum().item()
        sum(range(5000))
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before, total

def switch(on, threads):
    sleeping.switch(on)
    while psutil.Process().num_threads() != threads:
        time.sleep(0.01)

sleeping, numbers = runpy.run_path(sys.argv[1])["Sleeping"](), torch.rand(2**17)
spinning, threads = sleeps_and_sum(), psutil.Process().num_threads()
switch(True, threads + len(psutil.Process().cpu_affinity()) + 1)
asleep = sleeps_and_sum()
switch(False, threads)
print(json.dumps([spinning, asleep]))
"""


@pytest.mark.skipif(sys.platform != "linux" or usable_cores() < 2, reason="needs GNU OpenMP on two cores")
def test_real_threads_sleep_on_request_with_the_same_sums_and_none_is_left_behind():
    environment = os.environ | {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
    command = [sys.executable, "-c", SLEEPS, threads.__file__]
    (_, total), (sleeps, same_total) = json.loads(subprocess.check_output(command, env=environment, timeout=240))
    assert sleeps >= 10 and total == same_total
