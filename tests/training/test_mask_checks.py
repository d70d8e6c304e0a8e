import warnings

import pytest
import torch
import yaml
from support import STORED, tiny_model

from maskdec import MaskDecError, MaskDecWarning
from maskdec.contexts import step_contexts
from maskdec.training import load_recipe, train
from maskdec.training.batches import Examples
from maskdec.training.mask_checks import check_masks
from maskdec.training.models import new_model

PLAIN = {f"model.{attention}_pattern": None for attention in ("encoder", "decoder", "cross")}


def check(name, overrides=None):
    recipe = load_recipe(name, overrides)
    model, tokenizer = new_model(recipe)
    examples = Examples.encode(recipe.data.training_rows(0, 1000), tokenizer, recipe.data)
    check_masks(model, tokenizer, examples, recipe.data)


def test_letters_under_the_masks_of_addition_are_refused_before_the_folder_is_made(tmp_path):
    (tmp_path / "copy.tsv").write_text("".join(f"{'ab' * n}\t{'ab' * n}\n" for n in range(1, 9)))
    with pytest.raises(MaskDecError, match=r"no step sees the source.*pairs recipe"):
        train(load_recipe("long-addition", {"data.train": tmp_path / "copy.tsv"}), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_subtraction_under_the_masks_of_addition_names_the_cause_and_the_right_recipe():
    with pytest.warns(MaskDecWarning, match=r"looks the same as.*'\+', which never occurs.*long-subtraction"):
        check("long-addition", {"data.operators": "-"})


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("long-addition", {"model.cross_pattern": "Place(before=0, after=0)"}),
        ("reverse", {"model.cross_pattern": "Window(before=0, after=0)"}),
        ("copy", PLAIN),
    ],
    ids=["no carry", "the wrong end", "no order"],
)
def test_masks_that_hide_what_the_answer_needs_get_a_warning(name, overrides):
    with pytest.warns(MaskDecWarning, match="cannot fit the data"):
        check(name, overrides)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        *((name, {}) for name in ("addition", "long-addition", "arithmetic", "copy", "reverse", "parity")),
        *(("copy", PLAIN | {"model.positions": scheme}) for scheme in ("rotary", "learned")),
    ],
)
def test_masks_that_work_get_no_warning(name, overrides):
    with warnings.catch_warnings(action="error"):
        check(name, overrides)


def test_several_answers_for_a_source_are_not_blamed_on_the_masks(tmp_path):
    (tmp_path / "p.tsv").write_text("".join(f"{'ab' * n}\t{answer}\n" for n in range(1, 9) for answer in "xy"))
    with warnings.catch_warnings(action="error"):
        check("addition", {"data.train": tmp_path / "p.tsv"})


@pytest.mark.parametrize("positions", ["none", "rotary", "alibi", "sinusoidal", "learned"])
@pytest.mark.parametrize(("offset_bias", "null_key"), [(False, False), (True, False), (True, True)])
def test_steps_in_one_context_have_the_same_logits(positions, offset_bias, null_key):
    patterns = dict.fromkeys(("encoder_pattern", "decoder_pattern", "cross_pattern"), "Window(before=1, after=0)")
    model = tiny_model(positions=positions, offset_bias=offset_bias, null_key=null_key, **patterns).eval()
    sources, fed = torch.randint(2, (2, 60, 6), generator=torch.Generator().manual_seed(0))
    numbers = step_contexts(model, sources, fed).flatten()
    logits = model(input_ids=sources, decoder_input_ids=fed).logits.flatten(0, 1)
    first, second = (numbers[:, None] == numbers).triu(1).nonzero(as_tuple=True)
    assert len(first) > 50
    torch.testing.assert_close(logits[first], logits[second], atol=1e-4, rtol=0)


def successor(random, length):
    number = int("".join(random.choices("1899", k=length)))
    return str(number), str(number + 1)


SUCCESSOR = {
    "data.function": successor,
    "tokenizer.reverse": True,
    "model.encoder_layers": 0,
    "model.offset_bias": True,
}
SUCCESSOR |= {"model.cross_pattern": "Window(before=1, after=0)", "data.test_size": 100, "data.validation_size": 20}


def test_masks_that_can_lose_a_key_get_the_null_key_and_learn(tmp_path):
    results = train(load_recipe("copy", SUCCESSOR | {"training.steps": 200}), tmp_path)
    assert results["test"]["exact_match"] == 1
    with pytest.warns(MaskDecWarning, match="cannot fit the data.*Without model.null_key"):
        check("copy", SUCCESSOR | {"model.null_key": False})


@pytest.mark.parametrize(
    "name", ["copy", "reverse", "parity", "long-addition", "long-subtraction", "long-multiplication"]
)
def test_masks_with_one_key_or_an_anchor_get_no_null_key(name):
    assert new_model(load_recipe(name))[0].config.null_key is False


def test_the_recipe_that_an_earlier_run_wrote_gets_no_null_key(tmp_path):
    stored = yaml.safe_load((STORED / "reverse" / "recipe.yaml").read_bytes())
    stored["model"]["encoder_pattern"] = "Window(before=1, after=0)"
    for version, expected in (2, False), (3, True):
        (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(stored | {"format_version": version}))
        assert new_model(load_recipe(tmp_path / "recipe.yaml"))[0].config.null_key is expected
