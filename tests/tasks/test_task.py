import json
from dataclasses import dataclass, replace

import pytest
import torch
from support import tiny_model
from training.runs import TINY

from maskdec import MaskDecError
from maskdec.loading import load_model
from maskdec.tasks import recorded_task
from maskdec.tasks.arithmetic.corpus import ArithmeticCorpus
from maskdec.tasks.pairs import PairCorpus
from maskdec.training import load_recipe, train
from maskdec.training.batches import training_batches
from maskdec.training.models import new_model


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
    assert config.trained_task["name"] == "pairs"
    assert "words.tsv" not in json.dumps(config.to_dict())
    with pytest.raises(MaskDecError, match="trained on pairs"):
        recorded_task(config)


def test_a_config_cannot_make_its_task_read_a_file():
    record = {"name": "arithmetic", "settings": {"exclude": "notes.txt", "max_digits": 4}}
    assert recorded_task(tiny_model(trained_task=record).config) == ArithmeticCorpus(max_digits=4)
