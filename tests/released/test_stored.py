"""What users stored with each release opens whole. `store.py` made the folders, with that release's code."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

from maskdec import MaskDecError, MaskDecForConditionalGeneration
from maskdec.loading import load_model
from maskdec.tasks import recorded_task
from maskdec.training import load_recipe, train
from maskdec.training.models import new_model
from maskdec_cli import main
from maskdec_io.predictor import Predictor
from modeling_maskdec.record import RECORD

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
def test_a_stored_model_keeps_what_its_training_measured(folder):
    """From version 3 on, that takes the same checksum of the weights."""
    stored, config = json.loads((folder / "config.json").read_bytes()), AutoModel.from_pretrained(folder).config
    measured = {name: stored[name] for name in RECORD if stored.get(name) is not None}
    assert measured and {name: getattr(config, name) for name in measured} == measured


@pytest.mark.parametrize("folder", MODELS, ids=named)
def test_a_stored_recipe_describes_its_model(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    stored, (model, _) = AutoModel.from_pretrained(folder), new_model(load_recipe(folder / "recipe.yaml"))
    model.load_state_dict(stored.state_dict())
    expected = load_file(folder / "expected.safetensors")
    logits = model.eval()(expected["input_ids"], decoder_input_ids=expected["sequences"][:, :-1]).logits
    torch.testing.assert_close(logits, expected["logits"], atol=1e-4, rtol=0)
    assert model.config.trained_task["name"] == stored.config.trained_task["name"]
    assert model.config.vocabulary == stored.config.vocabulary


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_stopped_run_resumes_to_the_weights_that_its_release_reached(release, tmp_path, capsys):
    run = shutil.copytree(release / "stopped-run", tmp_path / "run")
    assert main(["train", str(release / "stopped-run" / "recipe.yaml"), "--output", str(run), "--resume"]) == 0
    assert "step-6" in capsys.readouterr().err
    expected = load_file(release / "stopped-run-finished.safetensors")
    torch.testing.assert_close(load_file(run / "model.safetensors"), expected, atol=1e-3, rtol=0)


def test_a_run_that_stopped_before_its_first_checkpoint_resumes_under_a_recipe_that_leaves_the_null_key_open(tmp_path):
    (tmp_path / "run" / "checkpoints").mkdir(parents=True)
    run = tmp_path / "run"
    shutil.copy(RELEASES[-1] / "stopped-run" / "recipe.yaml", run)
    train(load_recipe(run / "recipe.yaml", {"model.null_key": None}), run, resume=True)
    assert load_model(run)[0].config.null_key is False


@pytest.mark.parametrize("name", ["addition", "arithmetic"])
def test_the_task_of_a_version_1_model_follows_from_its_operands(name):
    config = load_model(RELEASES[0] / name)[0].config
    assert recorded_task(config).operands == config.trained_operands


def test_a_version_1_recipe_of_pairs_has_the_biases_of_todays_recipe(monkeypatch):
    """So a run that it began resumes under `maskdec train pairs`."""
    monkeypatch.chdir(RELEASES[0])
    sizes = {"data.train": "words.tsv", "model.d_model": 24, "model.ffn_dim": 32, "model.null_key": False}
    assert load_recipe("pairs/recipe.yaml").model == load_recipe("pairs", sizes).model


def test_a_pattern_overrides_only_itself():
    data = {"data.train": RELEASES[0] / "words.tsv"}
    window = "Window(before=2, after=0)"
    plain, changed = load_recipe("pairs", data), load_recipe("pairs", data | {"model.decoder_pattern": window})
    assert vars(changed.model) == vars(plain.model) | {"decoder_pattern": window}


@pytest.mark.parametrize("folder", MODELS, ids=named)
def test_a_stored_model_keeps_to_its_domain(folder):
    model, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    text = "1+2+3" if tokenizer.arithmetic else "1984"
    with pytest.raises(MaskDecError, match="This model takes"):
        model.generate(**tokenizer([text], return_tensors="pt"))


@pytest.mark.parametrize("folder", sorted(path for one in RELEASES for path in one.glob("exported-*")), ids=named)
def test_a_stored_export_keeps_to_its_domain(folder):
    with pytest.raises(MaskDecError, match="This model takes"):
        Predictor(folder)(["1984"])


def test_a_migration_overwrites_no_choice_and_runs_only_for_old_versions(tmp_path):
    assert AutoModel.from_pretrained(RELEASES[0] / "addition", domain={}).config.domain == {}
    MaskDecForConditionalGeneration.from_pretrained(RELEASES[0] / "addition", domain=None).save_pretrained(tmp_path)
    assert AutoModel.from_pretrained(tmp_path).config.domain is None
