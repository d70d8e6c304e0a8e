"""A run's folder: replacing it, losing it, and damage to the files beside the model."""

import shutil

import pytest
from training.runs import TINY, assert_same_run, checkpoints, contents, run, the_error

from maskdec.training import load_recipe, train

NO_DROPOUT = "--model.dropout", 0


@pytest.fixture
def finished(tmp_path, plain_run):
    return shutil.copytree(plain_run, tmp_path / "run")


@pytest.mark.parametrize("removed", ["", "checkpoints", "metrics.json"])
def test_overwrite_replaces_a_run_and_spares_other_files(tmp_path, removed):
    output, fresh = tmp_path / "run", tmp_path / "fresh"
    assert run(output, "--seed", 1, "--training.steps", 15, "--training.trackers", "[tensorboard]") == 0
    (output / "guessing.py").write_text("# the code of an earlier release")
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
    [("recipe.yaml", "flour: 500 g", "already holds a model"), ("adapter_config.json", "{}", "PEFT adapter")],
)
def test_overwrite_refuses_a_folder_that_is_not_just_a_run(finished, capsys, name, content, message):
    (finished / name).write_text(content)
    before = contents(finished)
    assert run(finished, "--overwrite") == 2
    assert message in the_error(capsys)
    assert contents(finished) == before


def test_resuming_a_finished_run_without_its_checkpoints_changes_nothing(finished, capsys):
    shutil.rmtree(finished / "checkpoints")
    before = contents(finished)
    assert run(finished, *NO_DROPOUT, "--resume") == 0
    assert "has already finished" in capsys.readouterr().err
    assert contents(finished) == before and not (finished / "checkpoints").exists()
