import warnings
from itertools import product
from pathlib import Path
from random import Random

import pytest
import torch
from support import STORED
from training.runs import TINY

from maskdec import MaskDecError, MaskDecWarning
from maskdec.evaluation import evaluate
from maskdec.loading import load_model
from maskdec.training import load_recipe, train
from maskdec.training.models import new_model
from maskdec.training.recipe import to_yaml

RELEASED = Path(__file__).parents[1] / "released" / "v1"
WORDS = Random(0).sample(["".join(letters) for letters in product("abcdefgh", repeat=3)], 400)
SIZES = {"model.d_model": 32, "model.ffn_dim": 64, "model.encoder_layers": 1, "model.decoder_layers": 1}
QUICK = {"model.dropout": 0, "training.consistency": 0, "training.precision": "fp32", "training.warmup_steps": 10}

pytestmark = pytest.mark.filterwarnings("ignore:the sizes come from", "ignore:with corrections alone")


def write(file, pairs):
    file.write_text("".join(f"{source}\t{target}\n" for source, target in pairs))
    return str(file)


def spoken(word):
    return " ".join(f"{letter.upper()}1" for letter in word)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A folder with a model, its pairs, and 20 corrections that have a new symbol and lack some old ones."""
    folder = tmp_path_factory.mktemp("old")
    data = {"data.train": write(folder / "old.tsv", [(word, spoken(word)) for word in WORDS[:300]])}
    settings = {"data.target_separator": " ", "training.steps": 100, "training.evaluate_every": 100}
    train(load_recipe("pairs", data | settings | SIZES | QUICK), folder / "model")
    write(folder / "fixes.tsv", [(word, f"{spoken(word[:2])} NEW") for word in WORDS[:300] if "h" not in word][:20])
    return folder


def correcting(old, recipe="pairs", **more):
    data = {"data.train": old / "fixes.tsv", "data.mix": old / "old.tsv"}
    return load_recipe(recipe, data | {"training.start_from": old / "model"} | more)


def test_twenty_corrections_are_all_learned_and_the_rest_is_kept(old, tmp_path):
    recipe = correcting(old, **{"training.consistency": 0, "training.precision": "fp32"})
    with warnings.catch_warnings(action="error", category=MaskDecWarning):
        train(recipe, tmp_path)
    (known, before), (model, after) = load_model(old / "model"), load_model(tmp_path)
    assert after.get_vocab() == before.get_vocab() | {" NEW": len(before)}
    assert after.source_symbols == before.source_symbols
    assert len(recipe.data.given) == 20
    assert evaluate(model, after, recipe.data.given).exact_match == 1
    # No correction has an h, so only the old pairs can keep these words right.
    others = [(word, spoken(word)) for word in WORDS[:300] if "h" in word]
    assert evaluate(model, after, others).exact_match >= evaluate(known, before, others).exact_match - 0.05 > 0.8


def test_a_correction_takes_the_place_of_its_old_answers_and_is_never_held_out(old):
    task = correcting(old).data
    rows, corrected = task.training_rows(0, task.train_size), {pair.source for pair in task.given}
    assert {pair for pair in rows if pair.source in corrected} == set(task.given)
    assert sum(pair.source in corrected for pair in rows) >= len(rows) / 10
    before = load_recipe(old / "model" / "recipe.yaml").data.held_out("validation")
    assert task.held_out("validation") == [pair for pair in before if pair.source not in corrected]


def test_corrections_are_refused_until_the_old_pairs_are_given(old):
    with pytest.raises(MaskDecError, match=r"20 pairs alone would .* forget the rest: .*--data.mix FILE"):
        correcting(old, **{"data.mix": None})


def test_a_model_of_words_refuses_four_corrections_alone(tmp_path):
    fixes = write(tmp_path / "fixes.tsv", [(word, " ".join(word)) for word in ("box", "sax", "dish", "mock")])
    with pytest.raises(MaskDecError, match=r"4 pairs alone would .* forget the rest: .*--data.mix FILE"):
        load_recipe("words", {"data.train": fixes, "training.start_from": STORED / "words"})


def test_a_model_of_words_goes_on_folding_case_after_pairs_in_capitals(tmp_path):
    saved = load_model(STORED / "words")
    words = ["".join(letters) for letters in product("bdlmpst", "aeiou", "bdlmpst", "ae")][:250]
    data = write(tmp_path / "capitals.tsv", [(word.upper(), " ".join(word)) for word in words])
    recipe = load_recipe("words", {"data.train": data, "training.start_from": STORED / "words"})
    model, tokenizer = new_model(recipe, saved)
    assert not recipe.data.corrections
    assert tokenizer("BAT") == tokenizer("bat") == saved[1]("bat")
    assert model.config.domain["symbols"] == saved[0].config.domain["symbols"]


def test_corrections_to_a_model_with_working_get_its_working(tmp_path):
    data = {"data.train": write(tmp_path / "new.tsv", [("5-3", "2")]), "data.corrections": True}
    recipe = load_recipe("pairs", data | {"training.start_from": STORED / "long-subtraction"})
    _, tokenizer = new_model(recipe, load_model(STORED / "long-subtraction"))
    (row,) = recipe.data.target_ids(recipe.data.given, tokenizer)
    assert tokenizer.convert_ids_to_tokens(row) == ["<gt>", "<a-b>", "2", "<eos>"]


def test_corrections_alone_keep_every_symbol_and_name_what_was_not_learned(old, tmp_path):
    with pytest.warns(MaskDecWarning) as caught:
        train(correcting(old, **{"training.steps": 1, "data.mix": None, "data.corrections": True}), tmp_path)
    messages = " ".join(str(warning.message) for warning in caught)
    assert "--data.mix" in messages
    assert "20 of the 20 corrections" in messages
    (_, before), (_, after) = load_model(old / "model"), load_model(tmp_path)
    assert before.get_vocab().items() < after.get_vocab().items()
    assert after.target_symbols == sorted([*before.target_symbols, " NEW"])


def test_sizes_and_spelling_come_from_the_saved_model(old):
    recipe = load_recipe("pairs", {"data.train": old / "old.tsv", "training.start_from": old / "model"})
    assert (recipe.model.d_model, recipe.model.encoder_layers, recipe.data.target_separator) == (32, 1, " ")
    assert not recipe.data.corrections
    assert (
        recipe.training
        == load_recipe("pairs", {"data.train": old / "old.tsv", "training.start_from": old / "model", **SIZES}).training
    )
    new_model(recipe, load_model(old / "model"))


def test_the_recipe_of_a_correction_reads_back_the_same_and_so_does_the_old_models(old, tmp_path):
    recipe = correcting(old, **{"training.steps": 7})
    (tmp_path / "recipe.yaml").write_text(to_yaml(recipe))
    assert load_recipe(tmp_path / "recipe.yaml") == recipe
    assert correcting(old, old / "model" / "recipe.yaml").training.steps == correcting(old).training.steps


def test_a_released_model_of_pairs_takes_corrections(old):
    recipe = correcting(old, **{"training.start_from": RELEASED / "pairs"})
    saved = load_model(RELEASED / "pairs")
    assert saved[1].get_vocab().items() < new_model(recipe, saved)[1].get_vocab().items()


def test_auto_values_follow_an_override_of_the_steps(old):
    assert load_recipe("pairs", {"data.train": old / "old.tsv", "training.steps": 100}).training.evaluate_every == 5


def test_saved_weights_stay_with_their_symbols():
    saved, old = new_model(load_recipe(TINY, {"data.operators": "*", "seed": 1}))
    model, new = new_model(load_recipe(TINY, {"data.operators": "-"}), (saved, old))
    assert new.get_vocab() == old.get_vocab() | {"-": len(old)}
    inputs = old("7*8", text_target="56", return_tensors="pt")
    torch.testing.assert_close(model.eval()(**inputs).logits[..., :-1], saved.eval()(**inputs).logits)


@pytest.mark.parametrize("window", ["Window(before=2, after=0)", "Window(before=0, after=1)"])
def test_biases_are_not_moved_to_other_offsets(window):
    recipe = load_recipe("long-addition", {"model.decoder_pattern": window})
    with pytest.raises(MaskDecError, match=r"decoder attention has a learned bias .*before=1, after=0\)` there"):
        new_model(recipe, load_model(RELEASED / "long-addition"))
