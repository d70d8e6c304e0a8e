"""What users stored with each release opens whole. `store.py` made the folders, with that release's code."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

from maskdec.training import load_recipe
from maskdec_cli import main

RELEASES = sorted(Path(__file__).parent.glob("v*"))
MODELS = sorted(path.parent for release in RELEASES for path in release.glob("*/answers.json"))


def named(path):
    return f"{path.parent.name}/{path.name}"


@pytest.mark.parametrize("folder", MODELS, ids=named)
def test_a_stored_model_gives_the_same_logits_and_answers(folder, capsys):
    expected = load_file(folder / "expected.safetensors")
    answers = json.loads((folder / "answers.json").read_text(encoding="utf-8"))
    model, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(list(answers), padding=True, return_tensors="pt")
    assert torch.equal(batch.input_ids, expected["input_ids"])
    assert torch.equal(model.generate(**batch), expected["sequences"])
    logits = model(**batch, decoder_input_ids=expected["sequences"][:, :-1]).logits
    torch.testing.assert_close(logits, expected["logits"], atol=1e-4, rtol=0)
    assert main(["predict", str(folder), *answers]) == 0
    assert capsys.readouterr().out.splitlines() == list(answers.values())


@pytest.mark.parametrize("folder", MODELS, ids=named)
def test_a_stored_recipe_describes_its_model(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    recipe, config = load_recipe(folder / "recipe.yaml"), AutoModel.from_pretrained(folder).config
    assert vars(recipe.model) == {name: getattr(config, name) for name in vars(recipe.model)}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_stopped_run_resumes_to_the_weights_that_its_release_reached(release, tmp_path, capsys):
    run = shutil.copytree(release / "stopped-run", tmp_path / "run")
    assert main(["train", str(release / "stopped-run" / "recipe.yaml"), "--output", str(run), "--resume"]) == 0
    assert "step-6" in capsys.readouterr().err
    expected = load_file(release / "stopped-run-finished.safetensors")
    torch.testing.assert_close(load_file(run / "model.safetensors"), expected, atol=1e-3, rtol=0)
