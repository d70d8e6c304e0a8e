"""Runs that are killed, stopped or out of disk, in real processes. MASKDEC_LONG_TESTS=1 makes it 20 kills."""

import json
import random
import resource
import signal
import time
from contextlib import suppress

import psutil
import pytest
from filelock import FileLock, Timeout
from training.runs import (
    DEADLINE,
    LONG,
    Job,
    arguments,
    assert_same_run,
    checkpoints,
    has_ended,
    logged,
    start,
    step_of,
    wait_until,
)
from training.workers import main_in_an_endless_step, main_killed_before_publishing, main_with, main_with_loss_scale

from maskdec.loading import load_model

KILLS = 20 if LONG else 4
ENDLESS = "--training.steps", 10**6


def reached(output, step):
    return lambda: len(logged(output)) >= step


def is_unlocked(output):
    with suppress(Timeout), FileLock(output / "checkpoints" / ".lock", blocking=False):
        return True


def freeze_when(job, condition):
    """Stop the job at a moment when `condition` holds, however slowly this process is scheduled."""
    while True:
        job.wait_until(condition)
        processes = [psutil.Process(job.process.pid), *job.workers()]
        job.signal_group(signal.SIGSTOP)
        wait_until(lambda: all(p.status() == psutil.STATUS_STOPPED or has_ended(p) for p in processes))  # noqa: B023
        if condition():
            return
        job.signal_group(signal.SIGCONT)


@pytest.mark.parametrize("processes", [1, 2])
def test_kill_9_at_random_moments_changes_nothing(tmp_path, processes):
    moments = random.Random(processes)
    steps = 6 * KILLS + 20
    flags = "--processes", processes, "--training.steps", steps, "--training.accumulation", 2
    start(tmp_path / "unbroken", *flags).succeed()

    output = tmp_path / "killed"
    staged = output / "checkpoints" / ".partial"
    job = start(output, *flags)
    job.wait_until(output.exists)  # while it sets up the folder
    job.kill()
    saves_cut = 0
    for kill, step in enumerate(sorted(moments.sample(range(1, 6 * KILLS), KILLS))):
        job = start(output, *flags, "--resume")
        job.wait_until(lambda: "process" in job.stderr)  # noqa: B023
        job.wait_until(reached(output, step))
        if kill % 2:
            written = staged / moments.choice(["config.json", "model.safetensors", "optimizer.safetensors"])
            freeze_when(job, written.exists)
        else:
            time.sleep(moments.uniform(0, 0.05))
        job.kill()
        assert job.process.exitcode == -signal.SIGKILL
        saves_cut += staged.exists()
        for checkpoint in checkpoints(output):
            load_model(checkpoint)

    for name in "model.safetensors", "metrics.json":  # in the middle of the export, and at its very end
        job = Job(main_killed_before_publishing, name, ["train", *arguments(output, *flags, "--resume")])
        assert job.wait() == -signal.SIGKILL
        wait_until(lambda: is_unlocked(output))
        assert not (output / "metrics.json").exists()
    load_model(output)

    start(output, *flags, "--resume").succeed()
    print(f"{processes} process(es): {KILLS + 3} kills, {saves_cut} of them during the save of a checkpoint")
    assert saves_cut >= KILLS // 2
    assert_same_run(output, tmp_path / "unbroken")


def interrupt_and_resume(tmp_path, begin, interrupt, status):
    begin(tmp_path / "unbroken").succeed()
    output = tmp_path / "stopped"
    job = begin(output)
    job.wait_until(reached(output, 7))
    interrupt(job)
    assert job.wait() == status, job.stderr
    assert "--resume continues" in job.stderr and "Traceback" not in job.stderr
    (checkpoint,) = checkpoints(output)
    assert step_of(checkpoint) == len(logged(output))
    assert f"Resuming from {checkpoint}" in begin(output, "--resume").succeed().stderr
    assert_same_run(output, tmp_path / "unbroken")
    return output


RARE_SAVES = "--training.steps", 40, "--training.checkpoint_every", 1000


def test_ctrl_c_saves_first_and_the_order_of_epochs_survives(tmp_path):
    flags = (
        *RARE_SAVES,
        "--data.train_size",
        40,
        "--training.optimizer",
        "adamw",
        "--training.trackers",
        "[tensorboard]",
    )
    interrupt_and_resume(
        tmp_path, lambda output, *more: start(output, *flags, *more), lambda job: job.signal_group(signal.SIGINT), 130
    )


def test_ctrl_c_reaches_the_launcher_and_its_workers_and_counts_once(tmp_path):
    job = start(tmp_path, *ENDLESS, "--processes", 2, "--training.checkpoint_every", 10**6)
    job.wait_until(reached(tmp_path, 2))
    job.signal_group(signal.SIGINT)
    assert job.wait() == 130 and "Traceback" not in job.stderr
    assert [step_of(checkpoint) for checkpoint in checkpoints(tmp_path)] == [len(logged(tmp_path))]


@pytest.mark.parametrize("processes", [1, 2])
def test_a_second_ctrl_c_does_not_wait_for_the_step(tmp_path, processes):
    output, started = tmp_path / "run", tmp_path / "started"
    job = Job(main_in_an_endless_step, started, ["train", *arguments(output, "--processes", processes)])
    job.wait_until(started.exists)
    for is_last in False, True:
        job.signal_group(signal.SIGINT)
        job.process.join(DEADLINE if is_last else 0.5)
        assert job.process.is_alive() != is_last
    assert job.wait() == 130 and "Traceback" not in job.stderr
    assert step_of(checkpoints(output)[-1]) == 3


def test_sigterm_to_the_launcher_saves_first(tmp_path):
    flags = *RARE_SAVES, "--processes", 3  # from three on, the order in which gradients are added up matters
    interrupt_and_resume(
        tmp_path, lambda output, *more: start(output, *flags, *more), lambda job: job.process.terminate(), 143
    )


def test_sigterm_to_one_rank_of_a_sharded_run_saves_first(tmp_path):
    def begin(output, *more):
        argv = ["train", *arguments(output, *RARE_SAVES, "--processes", 2, *more)]
        return Job(main_with, {"ACCELERATE_USE_FSDP": "true", "FSDP_VERSION": "2"}, argv)

    interrupt_and_resume(tmp_path, begin, lambda job: job.workers()[1].terminate(), 143)


def test_fp16_skips_steps_that_overflow_and_resumes_with_its_loss_scale(tmp_path):
    def begin(output, *more):
        argv = ["train", *arguments(output, *RARE_SAVES, "--training.precision", "fp16", *more)]
        return Job(main_with_loss_scale, 2.0**22, argv)

    output = interrupt_and_resume(tmp_path, begin, lambda job: job.process.terminate(), 143)
    assert json.loads((checkpoints(output)[0] / "state.json").read_text())["scaler"]["scale"] < 2.0**22
    assert 30 < len(logged(output, "gradient_norm")) < 40
    assert logged(output, "loss")[-1] < logged(output, "loss")[0]


def test_a_run_resumes_with_another_number_of_processes(tmp_path, plain_run):
    job = start(tmp_path, "--model.dropout", 0, "--processes", 2)
    freeze_when(job, lambda: checkpoints(tmp_path))
    job.kill()
    assert step_of(checkpoints(tmp_path)[-1]) < 12
    start(tmp_path, "--model.dropout", 0, "--resume").succeed()
    assert logged(tmp_path, "loss") == pytest.approx(logged(plain_run, "loss"), abs=1e-4)


@pytest.mark.parametrize("processes", [1, 2])
def test_a_disk_that_takes_no_more_ends_the_run_and_spares_the_checkpoint(tmp_path, processes):
    job = start(tmp_path, *ENDLESS, "--processes", processes, "--training.log_every", 100)
    job.wait_until(lambda: checkpoints(tmp_path))
    # The kernel now fails this process's writes part of the way through the largest file, as a full disk would.
    writer = job.workers()[0] if processes > 1 else psutil.Process(job.process.pid)
    writer.rlimit(resource.RLIMIT_FSIZE, (24_000, 24_000))
    assert job.wait() == 2
    (checkpoint,), (error,) = checkpoints(tmp_path), job.errors
    assert "could not write the checkpoint" in error and f"the last good checkpoint is {checkpoint}" in error
    assert "Traceback" not in job.stderr and not (tmp_path / "checkpoints" / ".partial").exists()
    load_model(checkpoint)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_killed_rank_ends_the_run_with_one_error(tmp_path, rank):
    job = start(tmp_path, *ENDLESS, "--processes", 2)
    job.wait_until(reached(tmp_path, 5))
    workers = job.workers()
    workers[rank].kill()
    assert job.wait() == 2
    (error,) = job.errors
    assert f"process {rank} was killed by SIGKILL" in error and "Traceback" not in job.stderr
    assert all(map(has_ended, workers))
    load_model(checkpoints(tmp_path)[-1])


def test_workers_do_not_outlive_a_killed_launcher(tmp_path):
    job = start(tmp_path, *ENDLESS, "--processes", 2)
    job.wait_until(reached(tmp_path, 2))
    workers = job.workers()
    job.process.kill()
    try:
        wait_until(lambda: all(map(has_ended, workers)))
    finally:
        for worker in workers:
            if not has_ended(worker):
                worker.kill()
