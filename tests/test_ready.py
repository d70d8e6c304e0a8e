"""The models that ship with the package. scripts/check_ready_models.sh proves them."""

import shlex
import shutil
from pathlib import Path

import pytest
from support import STORED

import maskdec
from maskdec.loading import load_model
from maskdec.ready import READY_MODELS
from maskdec.training import load_recipe
from maskdec_cli import main
from modeling_maskdec.configuration_maskdec import FORMAT_VERSION


def test_they_are_small_and_hold_no_code():
    files = [file for name in READY_MODELS for file in Path(maskdec.ready_model(name)).iterdir()]
    assert sum(file.stat().st_size for file in files) <= 5_000_000
    assert {file.suffix for file in files} == {".json", ".safetensors", ".txt", ".yaml"}


@pytest.mark.parametrize("name", READY_MODELS)
def test_each_comes_from_the_command_that_it_names(name):
    folder = Path(maskdec.ready_model(name))
    *command, seed, _, _ = shlex.split((folder / "origin.txt").read_text())
    assert command == ["maskdec", "train", name, "--seed"]
    assert load_recipe(folder / "recipe.yaml") == load_recipe(name, {"seed": int(seed)})
    assert f'"format_version": {FORMAT_VERSION}' in (folder / "config.json").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        "predict calculator 2*(3+4)",
        "explain calculator 2*3 --output page.html",
        "lengths calculator --lengths 1 --count 2",
        "evaluate calculator --data sums.tsv",
        "audit long-addition",
    ],
)
def test_commands_take_their_names(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sums.tsv").write_text("1+2+3\t6\n2*3\t6\n")
    assert main(arguments.split()) == 0


def test_a_folder_of_the_same_name_comes_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_model("calculator")[0].config.trained_task["name"] == "calculator"
    shutil.copytree(STORED / "reverse", "calculator")
    assert load_model("calculator")[0].config.trained_task["name"] == "reverse"


def test_another_name_is_refused():
    with pytest.raises(maskdec.MaskDecError, match="calculator and long-addition"):
        maskdec.ready_model("../tasks")
