"""A card says only what is true of the weights beside it, and leaves the user's part alone."""

import json
import shutil

import pytest
import torch
from huggingface_hub import ModelCard
from support import STORED
from training.test_more_training import fit

from maskdec import MaskDecError
from maskdec.hub.card import END, START, describe_model, render_card
from maskdec.loading import load_model
from maskdec.training import load_recipe, train

WORDS = (STORED / "words.tsv").read_text(encoding="utf-8").splitlines(keepends=True)
SMALL = {"model.d_model": 16, "model.ffn_dim": 16, "training.precision": "fp32"}
BRIEF = {"training.steps": 1, "data.target_separator": " "}
THEIRS = """---
license: cc0-1.0
tags: [welsh]
model-index:
- name: mine
  results:
  - task: {type: g2p}
    dataset: {name: Mine, type: mine}
    metrics: [{type: wer, value: 12}]
---
# My model

Thanks to *Ann*.
"""

pytestmark = pytest.mark.filterwarnings("ignore::maskdec.MaskDecWarning")  # one step learns nothing


def card_of(folder, existing=None, **settings):
    return ModelCard(render_card("me/words", describe_model(folder, *load_model(folder)), existing, **settings))


def scored(folder):
    """The number of examples in each split that the card has a score for."""
    card = card_of(folder)
    rows = [line.split(" | ") for line in card.text.splitlines() if line.startswith(("| validation", "| test"))]
    assert {one.dataset_split for one in card.data.eval_results or ()} == {row[0][2:] for row in rows}
    assert ("held out" in card.text) == bool(rows)
    return {row[0][2:]: int(row[1].replace(",", "")) for row in rows}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Words in three files, and a model that has trained on the first and been validated on the second."""
    folder = tmp_path_factory.mktemp("words")
    parts = {"old": WORDS[:100], "dev": WORDS[100:120], "fixes": WORDS[120:124], "both": WORDS[90:105]}
    for name, lines in parts.items():
        (folder / f"{name}.tsv").write_text("".join(lines), encoding="utf-8")
    data = {"data.train": folder / "old.tsv", "data.validation": folder / "dev.tsv", "data.test": folder / "both.tsv"}
    train(load_recipe("words", SMALL | BRIEF | data), folder / "model")
    return folder


def corrected(files, output, parent=None, **named):
    data = {
        f"data.{field}": files / f"{name}.tsv" for field, name in ({"train": "fixes", "mix": "old"} | named).items()
    }
    train(load_recipe("words", BRIEF | data | {"training.start_from": parent or files / "model"}), output)
    return output


def test_a_run_scores_no_pair_that_it_trained_on(files):
    assert scored(files / "model") == {"validation": 20, "test": 5}


def test_the_old_pairs_of_a_mix_are_not_held_out(files, tmp_path):
    assert scored(corrected(files, tmp_path)) == {}
    assert load_model(tmp_path)[0].config.trained_temperature is None


def test_only_what_no_ancestor_trained_on_is_held_out(files, tmp_path):
    child = corrected(files, tmp_path / "child", validation="dev")
    assert scored(child) == {"validation": 20}
    (files / "all.tsv").write_text("".join(WORDS[:130]), encoding="utf-8")
    grandchild = corrected(files, tmp_path / "grandchild", child, train="dev", mix="dev", validation="all")
    assert scored(grandchild) == {"validation": 6}


def test_a_model_that_cannot_tell_what_it_trained_on_leaves_no_score(files, tmp_path):
    assert scored(corrected(files, tmp_path, STORED / "words", validation="dev")) == {}


@pytest.mark.parametrize("is_old", [False, True])
def test_the_trainer_saving_into_a_runs_folder_ends_its_scores(files, tmp_path, is_old):
    shutil.copytree(STORED / "addition" if is_old else files / "model", tmp_path, dirs_exist_ok=True)
    assert scored(tmp_path) and "## Recipe" in card_of(tmp_path).text
    model, tokenizer = load_model(tmp_path)
    fit(model, tokenizer, [("1+1", "2") if is_old else ("bat", "b a t")], tmp_path, max_steps=1).save_model()
    assert scored(tmp_path) == {} and "## Recipe" not in card_of(tmp_path).text
    assert json.loads((tmp_path / "config.json").read_text())["trained_temperature"] is None


def test_an_edit_ends_the_scores_and_the_lengths(files, tmp_path):
    shutil.copytree(files / "model", tmp_path, dirs_exist_ok=True)
    model, _ = load_model(tmp_path)
    model.save_pretrained(tmp_path)
    assert scored(tmp_path) and "longest input" in card_of(tmp_path).text
    with torch.no_grad():
        model.lm_head.bias[0] += 1
    model.save_pretrained(tmp_path)
    assert scored(tmp_path) == {} and "longest input" not in card_of(tmp_path).text


def test_only_our_part_of_a_card_changes():
    first = card_of(STORED / "addition", THEIRS)
    edited = str(first).replace(END, END + "\n\n## Citation\n\n    indented")
    second = card_of(STORED / "words", edited)
    before, _, rest = second.text.partition(START)
    assert (before.strip(), rest.partition(END)[2]) == (
        "# My model\n\nThanks to *Ann*.",
        "\n\n## Citation\n\n    indented\n",
    )
    assert rest.partition(END)[0] == card_of(STORED / "words").text.partition(START)[2].partition(END)[0]
    assert (second.data.license, second.data.tags) == ("cc0-1.0", ["welsh", "maskdec", "text2text-generation"])
    results = [(one.dataset_type, one.metric_value) for one in second.data.eval_results]
    assert results == [("mine", 12), ("held-out", 1.0)]
    assert str(card_of(STORED / "words", str(second))) == str(second)
    assert card_of(STORED / "words", THEIRS, license="mit").data.license == "mit"


def test_the_users_metadata_stays_as_it_was_typed():
    typed = "# Mine\nlanguage: [no, sv]  # Norwegian\ntags:\n- g2p\n# A note\nversion: 1.10\n"
    card = render_card(
        "me/words", describe_model(STORED / "words", *load_model(STORED / "words")), f"---\n{typed}---\n"
    )
    assert card.startswith("---\n" + typed.replace("tags:\n- g2p\n", ""))
    assert ModelCard(card).data.tags[:2] == ["g2p", "maskdec"]


def test_a_card_of_an_earlier_release_keeps_what_the_user_added():
    old = (STORED.with_name("card-of-version-2.md")).read_text(encoding="utf-8")
    edited = old.replace("## Inputs", "My note.\n\n## Inputs") + "\n## Citation\n\nMine.\n"
    ours = card_of(STORED / "words")
    assert card_of(STORED / "words", edited).text == ours.text + "\nMy note.\n\n## Citation\n\nMine.\n"
    assert card_of(STORED / "words", old).data.eval_results == ours.data.eval_results


def test_a_card_with_broken_metadata_is_not_replaced():
    with pytest.raises(MaskDecError, match=r"README\.md is not valid"):
        card_of(STORED / "words", "---\nlicense: [mit\n---\nText")
