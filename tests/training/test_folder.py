"""A run's folder: replacing it, losing it, and damage to the files beside the model."""

import json
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest
import torch
from matplotlib.image import imread
from training.runs import TINY, assert_same_run, at_step, checkpoints, contents, logged, run, the_error, weights

from maskdec.loading import load_model
from maskdec.training import load_recipe, train

NO_DROPOUT = "--model.dropout", 0


@pytest.fixture
def finished(tmp_path, plain_run):
    return shutil.copytree(plain_run, tmp_path / "run")


@pytest.mark.parametrize("removed", ["", "checkpoints", "metrics.json"])
def test_overwrite_replaces_a_run_and_spares_other_files(tmp_path, removed):
    output, fresh = tmp_path / "run", tmp_path / "fresh"
    assert run(output, "--seed", 1, "--training.steps", 15, "--training.trackers", "[tensorboard]") == 0
    if removed:
        (output / removed).rename(tmp_path / removed)
    mine = [output / name for name in ("notes.txt", "plot.py", "logs/job.out", "checkpoints/mine.pt")]
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")

    for folder in output, fresh:
        train(load_recipe(TINY, {"training.steps": 4}), folder, overwrite=True)
    assert_same_run(output, fresh)
    assert {output / file.relative_to(fresh) for file in contents(fresh)} == contents(output).keys() - set(mine)
    assert all(file.read_text() == "mine" for file in mine)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--resume"], "choose one"),
        (["--training.stpes", 1], "training.steps"),
        (["--training.start_from", "RUN"], "which the run starts from"),
        (["--training.start_from", "CHECKPOINT"], "which the run starts from"),
    ],
)
def test_a_refused_overwrite_deletes_nothing(finished, capsys, flags, message):
    before, places = contents(finished), {"RUN": finished, "CHECKPOINT": checkpoints(finished)[0]}
    assert run(finished, "--overwrite", *(places.get(flag, flag) for flag in flags)) == 2
    assert message in the_error(capsys)
    assert contents(finished) == before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("recipe.yaml", "flour: 500 g", "holds recipe.yaml, which"), ("adapter_config.json", "{}", "PEFT adapter")],
)
def test_overwrite_refuses_a_folder_that_is_not_just_a_run(finished, capsys, name, content, message):
    (finished / name).write_text(content)
    before = contents(finished)
    assert run(finished, "--overwrite") == 2
    assert message in the_error(capsys)
    assert contents(finished) == before


def test_resuming_shows_no_score_of_weights_that_are_gone(finished, capsys):
    model, _ = load_model(finished)
    model.lm_head.bias.data += 1
    model.save_pretrained(finished)
    before = contents(finished)
    assert run(finished, *NO_DROPOUT, "--resume") == 2
    out, err = capsys.readouterr()
    assert not out and "has since been saved over" in err and contents(finished) == before


def test_resuming_a_finished_run_without_its_checkpoints_changes_nothing(finished, capsys):
    shutil.rmtree(finished / "checkpoints")
    before = contents(finished)
    assert run(finished, *NO_DROPOUT, "--resume") == 0
    assert "has already finished" in capsys.readouterr().err
    assert contents(finished) == before and not (finished / "checkpoints").exists()


def assert_same_model(output, reference):
    torch.testing.assert_close(weights(output), weights(reference), rtol=0, atol=1e-3)


def make_a_folder_of(file):
    file.unlink()
    file.mkdir()


@pytest.mark.parametrize(
    "damage",
    [
        lambda log: log.write_bytes(log.read_bytes()[:200]),
        lambda log: log.write_bytes(b"\0\xff\n[1]\n"),
        Path.unlink,
        make_a_folder_of,
    ],
    ids=["cut", "garbled", "deleted", "unwritable"],
)
def test_damaged_metrics_do_not_cost_the_model(tmp_path, real_plot, plain_run, stopped_run, damage):
    output = shutil.copytree(stopped_run, tmp_path / "run")
    damage(output / "metrics.jsonl")
    assert run(output, *NO_DROPOUT, "--resume") == 0
    assert_same_model(output, plain_run)
    assert json.loads((output / "metrics.json").read_text())["test"]["examples"] == 10


def test_the_log_goes_on_after_its_last_whole_line(tmp_path, real_plot, stopped_run):
    output = shutil.copytree(stopped_run, tmp_path / "run")
    first, second, *_ = (output / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    (output / "metrics.jsonl").write_bytes(first + second[:20])
    assert run(output, *NO_DROPOUT, "--resume") == 0
    assert logged(output, "step") == [1, *range(7, 13)]
    assert imread(output / "learning_curves.png").std() > 0


@pytest.mark.parametrize(
    "broken",
    [
        "maskdec.training.loop.plot_learning_curves",
        "maskdec.training.loop.evaluate",
        "accelerate.tracking.TensorBoardTracker.log",
    ],
)
def test_failing_work_on_the_side_gives_a_warning_and_the_model(tmp_path, plain_run, capsys, broken):
    with mock.patch(broken, lambda *_, **__: 1 / 0):
        assert run(tmp_path, *NO_DROPOUT, "--training.trackers", "[tensorboard]") == 0
    assert "(division by zero); the model is not affected" in capsys.readouterr().err
    assert_same_model(tmp_path, plain_run)


@pytest.mark.parametrize("content", ["", "{}", "[1]"])
def test_damaged_results_are_named(finished, capsys, content):
    (finished / "metrics.json").write_text(content)
    assert run(finished, *NO_DROPOUT, "--resume") == 2
    assert "metrics.json is damaged" in the_error(capsys)


@pytest.mark.parametrize("log_every", [1, 100])
def test_a_run_whose_folder_went_to_another_stops_and_writes_nothing_there(tmp_path, capsys, log_every):
    output, left = tmp_path / "run", {}

    def start_another():
        shutil.rmtree(output)
        assert run(output, "--seed", 1, "--training.steps", 2) == 0
        left.update(contents(output))

    with at_step(5, start_another):
        assert run(output, "--training.log_every", log_every) == 2
    assert "was deleted, moved or replaced" in the_error(capsys)
    assert contents(output) == left


def test_a_run_outlives_the_deletion_of_its_checkpoints(tmp_path, plain_run):
    with at_step(4, lambda: shutil.rmtree(tmp_path / "checkpoints")):
        assert run(tmp_path, *NO_DROPOUT) == 0
    assert_same_model(tmp_path, plain_run)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of mapped files")
def test_nothing_stays_mapped_in_the_checkpoint_that_a_run_resumed_from(tmp_path, stopped_run):
    output, maps = shutil.copytree(stopped_run, tmp_path / "run"), []
    _predicting_meanwhile = load_model(checkpoints(output)[0])
    with at_step(6, lambda: maps.append(Path("/proc/self/maps").read_text())):
        assert run(output, *NO_DROPOUT, "--resume") == 0
    assert str(output) not in maps[0]


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_the_umask_decides_who_may_read_a_run(tmp_path):
    previous = os.umask(0o027)
    try:
        assert run(tmp_path, "--training.steps", 1) == 0
    finally:
        os.umask(previous)
    assert {file.stat().st_mode & 0o777 for file in contents(tmp_path)} == {0o640}
