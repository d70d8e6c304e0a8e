"""Each mistake is the one that it claims to be. test_notebook.py trains two lessons in full."""

from dataclasses import replace

import pytest
import torch
from auditing import one_check
from support import PAD, tiny_model

from maskdec import MaskDecError, MaskDecForConditionalGeneration
from maskdec.lessons import MISTAKES, run_lesson
from maskdec_cli import main

SOURCE, TARGET = torch.tensor([[1, 10, 1, 0, 0, PAD, PAD]]), torch.tensor([[14, 1, 0, 1]])
REAL, CAUSAL = SOURCE[0] != PAD, torch.ones(4, 4, dtype=torch.bool).tril()
EVERY = torch.tensor(True)


def planted(mistake):
    model = tiny_model(encoder_layers=1, decoder_layers=1)
    MISTAKES[mistake].plant(model.model)
    return model


@pytest.fixture(scope="module")
def lesson():
    return run_lesson("no-causal", steps=3)


@pytest.mark.parametrize(
    ("mistake", "source_keys", "step_keys", "cause"),
    [
        ("no-causal", REAL, EVERY, "causal mask is missing"),
        ("inverted", ~REAL, ~CAUSAL, "inverted"),
        ("off-by-one", REAL, torch.ones_like(CAUSAL).tril(1), "off by one"),
        ("no-pad", EVERY, CAUSAL, "pad mask is missing"),
        ("multiplied", EVERY, EVERY, "multiplied by the mask"),
    ],
)
def test_what_a_mistake_lets_through_and_what_the_audit_calls_it(mistake, source_keys, step_keys, cause):
    model = planted(mistake)
    output = model(SOURCE, decoder_input_ids=TARGET, output_attentions=True)
    for attention, keys in (("encoder", source_keys), ("decoder", step_keys), ("cross", source_keys)):
        (weights,) = output[f"{attention}_attentions"]
        assert torch.equal(weights > 0, keys.expand_as(weights))
    torch.testing.assert_close(model(SOURCE, decoder_input_ids=TARGET).logits, output.logits)
    assert cause in one_check("padding" if mistake == "no-pad" else "future", model).findings[0].cause


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_saved_model_carries_no_mistake(mistake, tmp_path):
    planted(mistake).save_pretrained(tmp_path)
    models = planted(mistake), MaskDecForConditionalGeneration.from_pretrained(tmp_path)
    mistaken, loaded, right = (
        model(SOURCE, decoder_input_ids=TARGET).logits
        for model in (*models, tiny_model(encoder_layers=1, decoder_layers=1))
    )
    assert torch.equal(loaded, right)
    assert not torch.equal(mistaken, right)


def test_the_command_prints_the_lesson_and_draws_its_curves(lesson, tmp_path, capsys):
    random_state = torch.get_rng_state()
    assert main(["lesson", "no-causal", "--steps", "3", "--plot", str(tmp_path / "curves.png")]) == 0
    assert capsys.readouterr().out == f"{lesson}\n"
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert torch.equal(torch.get_rng_state(), random_state)
    assert "The audit: right masks passed, no-causal failed." in str(lesson)
    assert "Train for more steps" in lesson.symptom


@pytest.mark.parametrize(
    ("batch", "padded", "loss", "words"),
    [
        (0.0, 0.0, 0.001, "Training looks better with the mistake"),
        (0.5, 0.5, 0.5, "The mistake shows in training already"),
        (0.94, 0.1, 0.02, "barely hurts: 94% of the sums are right, against 96%. But 10%"),
        (0.95, 0.93, 0.02, "This mistake barely hurts here: at worst, 93%"),
    ],
)
def test_the_symptom_follows_the_figures(lesson, batch, padded, loss, words):
    def scored(student, batch, padded, loss):
        scores = {"forced": 1, "batch": batch, "alone": batch, "padded": padded}
        return replace(student, exact_match=scores, curve=[student.curve[-1]._replace(loss=loss)])

    right, mistaken = scored(lesson.right, 0.96, 0.96, 0.02), scored(lesson.mistaken, batch, padded, loss)
    assert words in replace(lesson, right=right, mistaken=mistaken).symptom


def test_help_and_errors_name_every_mistake(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    with pytest.raises(SystemExit):
        main(["lesson", "--help"])
    assert main(["lesson", "no-mask"]) == 2
    assert all(mistake in text for text in capsys.readouterr() for mistake in MISTAKES)
    with pytest.raises(MaskDecError, match="steps must be above 0"):
        run_lesson("no-pad", steps=0)
