import json
from contextlib import closing
from dataclasses import asdict, dataclass, replace

import pytest
import torch
import yaml
from support import tiny_model
from training.runs import TINY

from maskdec import MaskDecConfig, MaskDecError, MaskDecForConditionalGeneration
from maskdec.loading import load_model
from maskdec.tasks import recorded_task, task_record
from maskdec.tasks.arithmetic.corpus import ArithmeticCorpus
from maskdec.tasks.pairs import PairCorpus
from maskdec.training import load_recipe, train
from maskdec.training.batches import training_batches
from maskdec.training.folder import RunFolder
from maskdec.training.models import new_model
from maskdec.training.recipe import to_yaml


@dataclass(frozen=True, kw_only=True)
class WithWorking(ArithmeticCorpus):
    """Writes three `<bos>` before each answer."""

    def target_ids(self, pairs, tokenizer):
        return [[tokenizer.bos_token_id] * 3 + row for row in super().target_ids(pairs, tokenizer)]


@pytest.fixture
def words(tmp_path):
    (tmp_path / "words.tsv").write_text("".join(f"{'ab' * n}\t{'ba' * n}\n" for n in range(1, 9)))
    return str(tmp_path / "words.tsv")


def test_the_released_import_path_gives_the_same_class():
    from maskdec.data.arithmetic import ArithmeticCorpus as released

    assert released is ArithmeticCorpus


@pytest.mark.parametrize("version", ["", "format_version: 1\n"])
def test_a_recipe_of_version_1_has_the_task_that_its_data_section_implied(tmp_path, words, version):
    (tmp_path / "sums.yaml").write_text(version + "data: {max_digits: 7}")
    (tmp_path / "pairs.yaml").write_text(version + "data: {train: null, target_separator: ' '}")
    assert load_recipe(tmp_path / "sums.yaml").data == ArithmeticCorpus(max_digits=7)
    assert load_recipe(tmp_path / "sums.yaml", {"data.train": words}).data == PairCorpus(train=words)
    pairs = load_recipe(tmp_path / "pairs.yaml", {"data.train": words}).data
    assert pairs == PairCorpus(train=words, target_separator=" ")


def test_pairs_take_the_place_of_a_built_in_recipes_problems(words):
    recipe = load_recipe("long-addition", {"data.train": words})
    assert recipe.data == PairCorpus(train=words)
    assert recipe.model == load_recipe("long-addition").model


@pytest.mark.parametrize("train_size", [None, 50])
def test_batches_hold_the_working_that_the_task_writes(train_size):
    task = WithWorking(train_size=train_size)
    tokenizer = task.tokenizer(reverse=False)
    labels = training_batches(task, tokenizer, 10, seed=0)[0].model_inputs(torch.device("cpu"))["labels"]
    assert (labels[:, :3] == tokenizer.bos_token_id).all()


def test_a_saved_model_records_its_task_without_its_files(tmp_path):
    (tmp_path / "secret.txt").write_text("12+34=46\n")
    recipe = load_recipe(TINY, {"data.exclude": str(tmp_path / "secret.txt"), "training.steps": 1, "seed": 4})
    train(recipe, tmp_path / "run")
    assert "secret" not in (tmp_path / "run" / "config.json").read_text()
    assert recorded_task(load_model(tmp_path / "run")[0].config) == replace(recipe.data, exclude=None)


def test_a_model_of_pairs_records_no_path(words):
    config = new_model(load_recipe(TINY, {"data.train": words}))[0].config
    assert task_record(config)["name"] == "pairs"
    assert "words.tsv" not in json.dumps(config.to_dict())
    with pytest.raises(MaskDecError, match="trained on pairs"):
        recorded_task(config)


def test_a_config_cannot_make_its_task_read_a_file():
    record = {"name": "arithmetic", "settings": {"exclude": "notes.txt", "max_digits": 4}}
    assert recorded_task(tiny_model(trained_task=record).config) == ArithmeticCorpus(max_digits=4)


@pytest.mark.parametrize("operators", ["+", "+-*", "*"])
def test_the_task_of_a_version_1_model_follows_from_its_operands(operators):
    operands = ArithmeticCorpus(operators=operators, min_digits=3, max_digits=5, max_factor_digits=2).operands
    assert recorded_task(tiny_model(trained_operands=operands).config).operands == operands


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"model.offset_bias": "false"},
        {"model.offset_bias": "true"},
        {"model.cross_pattern": "null"},
        {"model.cross_pattern": "Window(before=9, after=9) | Strided(1)"},
        {"model.encoder_pattern": "Window(before=1, after=1)"},
    ],
)
def test_the_pairs_recipe_and_its_overrides_give_the_released_model(tmp_path, words, overrides):
    released = {
        "offset_bias": True,
        "encoder_pattern": "Window(before=3, after=3) | Strided(1)",
        "decoder_pattern": "Window(before=3, after=0) | Strided(1)",
        "cross_pattern": "Window(before=6, after=6) | Strided(1)",
    } | {key.removeprefix("model."): yaml.safe_load(value) for key, value in overrides.items()}
    recipe = load_recipe("pairs", overrides | {"data.train": words})
    written = {name: value for name, value in asdict(recipe.model).items() if not name.endswith("_bias")} | released
    written["initial_offset_bias"] = "near"
    stopped = yaml.safe_load(to_yaml(recipe)) | {"format_version": 1, "model": written}
    del stopped["task"]
    (tmp_path / "run" / "checkpoints").mkdir(parents=True)
    (tmp_path / "run" / "recipe.yaml").write_text(yaml.safe_dump(stopped))
    with closing(RunFolder(tmp_path / "run")) as folder:
        folder.claim(recipe, resume=True, overwrite=False)  # which refuses a changed recipe

    model, tokenizer = new_model(recipe)
    old = MaskDecForConditionalGeneration(MaskDecConfig(vocab_size=len(tokenizer), **written))
    old.load_state_dict(model.state_dict())
    inputs = tokenizer("abababababab", text_target="babababababa", return_tensors="pt")
    torch.testing.assert_close(model.eval()(**inputs).logits, old.eval()(**inputs).logits)
