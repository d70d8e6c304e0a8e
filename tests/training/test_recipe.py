import re
from dataclasses import fields
from pathlib import Path

import pytest
from training.runs import TINY

from maskdec import MaskDecConfig
from maskdec.training import Recipe, load_recipe
from maskdec.training.recipe import ModelSettings, dotted_fields, to_yaml
from modeling_maskdec.errors import MaskDecError


def test_overrides_win_over_the_file_and_are_typed():
    overrides = {"seed": "7", "training.steps": 5, "training.learning_rate": "1e-3", "tokenizer.reverse": "true"}
    recipe = load_recipe(TINY, overrides)
    assert (recipe.training.steps, recipe.training.learning_rate, recipe.tokenizer.reverse) == (5, 0.001, True)
    assert recipe.training.batch_size == 10
    assert recipe.data.seed == 7


@pytest.mark.parametrize("text", ["*", "+-*", "-", "+"])
def test_operators_that_mean_something_in_yaml_stay_text(text):
    assert load_recipe(TINY, {"data.operators": text}).data.operators == text


@pytest.mark.parametrize("name", ["007", "1e5", "true", "a: b", "[1].txt", "x #1", "résumé.txt"])
def test_the_resolved_recipe_reads_back_the_same(tmp_path, name):
    overrides = {
        "data.exclude": name,
        "model.cross_pattern": "Place(before=1, after=0) | Global(tokens=(10,), sees_all=False)",
        "training.max_grad_norm": None,
        "training.learning_rate": 1e-5,
        "training.trackers": ["tensorboard"],
    }
    recipe = load_recipe(TINY, overrides)
    assert overrides.items() <= dotted_fields(recipe).items()
    (tmp_path / "recipe.yaml").write_text(to_yaml(recipe), encoding="utf-8")
    assert load_recipe(tmp_path / "recipe.yaml") == recipe


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_another_editor_reads_the_same(tmp_path, encoding):
    (tmp_path / "r.yaml").write_bytes("model:\r\ntraining:\r\n  learning_rate: 1e-3\r\n".encode(encoding))
    assert load_recipe(tmp_path / "r.yaml").training.learning_rate == 0.001


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("training: {stpes: 3}", "training.stpes is not a recipe field; did you mean training.steps?"),
        ("trainng: {steps: 3}", "did you mean training.steps?"),
        ("data: {seed: 3}", "data.seed is not a recipe field"),
        ("training: {steps: many}", "training.steps"),
        ("training: {steps: 2.5}", "training.steps"),
        ("training: {steps: }", "training.steps"),
        ("training: {steps: 0}", "training.steps must be above 0"),
        ("training: {learning_rate: .nan}", "training.learning_rate"),
        ("training: {optimizer: sgd}", "adamw"),
        ("training: 3", "training section"),
        ("data: {validation_size: 0}", "data.validation_size"),
        ("data: {operators: /}", "operators"),
        ("seed: -1", "seed must be"),
        ("format_version: 4\nnew_section: {a: 1}", "format_version 4"),
        ("format_version: 2", "names no task"),
        ("task: sums", "task must be one of arithmetic"),
        ("data: {target_separator: x}", "pairs need data.train"),
        ("training:\n\tsteps: 3", "not valid YAML"),
        ("", "not a recipe"),
    ],
)
def test_a_bad_recipe_gets_one_line_that_names_the_cause(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(MaskDecError, match=re.escape(message)) as caught:
        load_recipe(tmp_path / "r.yaml")
    assert "\n" not in str(caught.value)


def test_an_unknown_name_lists_the_recipes_and_not_the_launch_files():
    with pytest.raises(MaskDecError, match=r"built-in recipe \(addition") as caught:
        load_recipe("adition")
    assert "launch" not in str(caught.value)


def test_a_built_in_name_is_not_shadowed_by_an_output_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "addition").mkdir()
    assert load_recipe("addition").data.operators == "+"


def test_model_defaults_are_the_configs():
    names = [field.name for field in fields(ModelSettings) if field.name != "null_key"]  # which the data decides
    assert [getattr(ModelSettings(), name) for name in names] == [getattr(MaskDecConfig(), name) for name in names]


def test_the_manual_describes_every_training_field():
    manual = (Path(__file__).parents[2] / "docs" / "training.md").read_text(encoding="utf-8")
    assert [field.name for field in fields(Recipe().training) if f"`{field.name}`" not in manual] == []
