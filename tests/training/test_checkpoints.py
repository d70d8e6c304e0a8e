"""A damaged checkpoint gives the state that was saved, or one error that names the file."""

import json
import math
import shutil

import pytest
import torch
from damage import REMOVED, Damage, all_damage
from training.runs import TINY, checkpoints, contents, run, the_error

from maskdec import MaskDecError
from maskdec.training import load_recipe
from maskdec.training.checkpoints import read_checkpoint
from maskdec.training.learner import Learner
from maskdec.training.models import new_model
from maskdec.training.processes import Processes

FILES = "state.json", "model.safetensors", "optimizer.safetensors", "best.safetensors"
# With no checksum, any amount is as good as another here. The run itself compares data_checksum with its data.
AMOUNTS = {"data_checksum", "seconds", "log_bytes", "examples", "exact_match", "loss"}


@pytest.fixture(scope="module")
def learner():
    recipe = load_recipe(TINY)
    return Learner(new_model(recipe)[0], recipe.training, recipe.seed, Processes(recipe.training), recipe.data)


@pytest.fixture
def checkpoint(tmp_path, stopped_run):
    return checkpoints(shutil.copytree(stopped_run, tmp_path / "run"))[0]


def is_valid_without_checksums(damage):
    is_amount = type(damage.change) in (int, float) and 0 <= damage.change < math.inf
    return (is_amount and damage.place[-1] in AMOUNTS) or damage[1:] == (("progress", "unlogged_losses"), [1])


@pytest.mark.parametrize("has_checksums", [True, False], ids=["with checksums", "as the first release wrote it"])
def test_every_single_damage(checkpoint, learner, has_checksums):
    if not has_checksums:
        state = json.loads((checkpoint / "state.json").read_text())
        del state["checksums"]
        (checkpoint / "state.json").write_text(json.dumps(state | {"format_version": 1}))
    weights, intact = read_checkpoint(checkpoint, learner)
    for damage in all_damage(checkpoint, FILES):
        with damage.done_to(checkpoint):
            try:
                read_weights, state = read_checkpoint(checkpoint, learner)
            except MaskDecError as error:
                assert damage.file in str(error) and "\n" not in str(error), damage
                continue
        if has_checksums or not is_valid_without_checksums(damage):
            assert (state.progress, state.scaler) == (intact.progress, intact.scaler), damage
        read, saved = (
            (read_weights, state.optimizer, state.best_weights),
            (weights, intact.optimizer, intact.best_weights),
        )
        for tensors, expected in zip(read, saved, strict=True):
            assert tensors.keys() == expected.keys(), damage
            assert all(torch.equal(tensors[name], expected[name]) for name in expected), damage


@pytest.mark.parametrize("name", FILES[1:])
def test_one_flipped_bit_is_noticed(checkpoint, learner, name):
    content = bytearray((checkpoint / name).read_bytes())
    content[-4] ^= 1
    (checkpoint / name).write_bytes(content)
    with pytest.raises(MaskDecError, match=f"{name}: it has changed since it was written"):
        read_checkpoint(checkpoint, learner)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (Damage("state.json", ("progress", "step"), REMOVED), "lacks step"),
        (Damage("state.json", ("progress", "step"), "6"), "'step' expected int"),
        (Damage("optimizer.safetensors", (), "without tensors"), "lacks"),
        (Damage("model.safetensors", (), "cut"), ""),
    ],
)
def test_the_command_names_the_damage_and_changes_nothing(checkpoint, capsys, damage, cause):
    output = checkpoint.parents[1]
    with damage.done_to(checkpoint):
        before = contents(output)
        assert run(output, "--model.dropout", 0, "--resume") == 2
        assert contents(output) == before
    assert damage.file in (error := the_error(capsys)) and cause in error
