"""maskdec's own models hide keys on purpose, and must pass."""

from importlib.resources import files

import pytest
import torch
from auditing import one_check
from support import PAD, PLACE_MASKS, STORED, tiny_model

from maskdec import At, Causal, Chunked, Global, Place, Prefix, Segments, Strided, Window
from maskdec.inspection import audit_model
from maskdec.loading import load_model
from maskdec.training import load_recipe
from maskdec.training.models import new_model
from maskdec_cli import main

RECIPES = sorted(
    file.name.removesuffix(".yaml")
    for file in files("maskdec_configuration").iterdir()
    if file.name.endswith(".yaml") and not file.name.startswith("launch_")
)
ONE_LAYER = {"encoder_layers": 1, "decoder_layers": 1}
SETTINGS = {
    "eager rotary": {"positions": "rotary", "pre_norm": False, "attn_implementation": "eager"},
    "place value": PLACE_MASKS | {"place_embeddings": 4},
    "narrow windows": dict.fromkeys(["encoder_pattern", "decoder_pattern", "cross_pattern"], Window(before=0, after=0)),
    "causal cross on purpose": {"cross_pattern": Window(before=99, after=0), "encoder_pattern": Strided(2)},
    "only the first step": {"decoder_pattern": Global(first=1), "encoder_pattern": Place(before=0, after=1)},
    "masks that follow the tokens written": {
        "encoder_layers": 0,
        "positions": "none",
        "counters": {"head": "Count(3)", "column": "Count(since=3)"},
        "decoder_pattern": At(column="column") | Window(before=1, after=0),
        "cross_pattern": At(position="head"),
    },
    "segments": {"encoder_pattern": Segments(((0,), (0, 1))), "segment_token_id": 10},
}


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_patterns_pass_without_a_warning(settings):
    report = audit_model(tiny_model(**ONE_LAYER | settings))
    assert {check.status for check in report.checks.values()} == {"passed"}, str(report)


@pytest.mark.parametrize("pattern", [Causal(), Prefix(3), Chunked(3)], ids=str)
def test_a_ready_pattern_is_the_mask_that_the_encoder_applies(pattern):
    model = tiny_model(**ONE_LAYER, encoder_pattern=pattern)
    assert one_check("expect", model, expect={"encoder": pattern}).status == "passed"
    assert one_check("expect", model, expect={"encoder": Chunked(2)}).status == "failed"


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_passes_without_a_warning(recipe):
    """Trained where a model of it is stored, and otherwise with its first weights."""
    model, _ = load_model(STORED / recipe) if (STORED / recipe).exists() else new_model(load_recipe(recipe))
    report = audit_model(model)
    assert {check.status for check in report.checks.values()} == {"passed"}, str(report)


def test_a_trained_model_passes(adder_folder, capsys):
    assert main(["audit", str(adder_folder)]) == 0
    assert capsys.readouterr().out.count("\npassed ") == 13


def test_an_empty_cross_mask_fails():
    report = audit_model(tiny_model(**ONE_LAYER, cross_pattern=Global(tokens=(PAD,), sees_all=False)))
    assert (report.verdict, report.checks["source"].status) == ("failed", "failed")


@pytest.mark.parametrize(("source", "status"), [([1, 2, 10, 3], "passed"), ([16, 17, 18, 19], "failed")])
def test_a_cross_mask_for_digits_is_empty_on_a_batch_of_letters(source, status):
    batch = {"input_ids": torch.tensor([source]), "labels": torch.tensor([[5, 1, 15]])}
    assert audit_model(tiny_model(**PLACE_MASKS, vocab_size=20), batch=batch).checks["source"].status == status
