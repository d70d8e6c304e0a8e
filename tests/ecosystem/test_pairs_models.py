"""Models of a user's own pairs, on the Hub and as remote code."""

import json
from unicodedata import normalize

import pytest
import yaml
from ecosystem.behaviour import observe_here, observe_there
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from maskdec_cli import main

WORDS = [start + end for start in ("zü", "ka", "lo", "mi") for end in ("rup", "tan", "sel", "wök")]
KINDS = {
    "phones": {
        "rows": [(word, " ".join(letter + "ː" for letter in word)) for word in WORDS],
        "settings": {"target_separator": " ", "normalization": "NFD"},
        "symbols": [sorted(set(normalize("NFD", "".join(WORDS))))],
    },
    "tags": {
        "recipe": "words",
        "rows": [(f"{word[:2]}|{word[2:]}", word + "ed", "V,PST") for word in WORDS],
        "settings": {"source_separator": "|", "feature_column": "3", "feature_separator": ",", "normalization": "NFC"},
        "symbols": [["ka", "lo", "mi", "rup", "sel", "tan", "wök", "zü"], ["PST", "V"]],
    },
    "differences": {
        "rows": [(f"{a}-{b}", str(a - b)) for a in (555, 557, 775, 777) for b in (555, 557, 775, 777)],
        "settings": {},
        "symbols": [["-", "5", "7"]],
    },
}


@pytest.fixture(scope="module", params=KINDS)
def trained(request, tmp_path_factory):
    folder, kind = tmp_path_factory.mktemp("secret"), KINDS[request.param]
    (folder / "secret.tsv").write_text("".join("\t".join(row) + "\n" for row in kind["rows"]), encoding="utf-8")
    settings = {f"data.{name}": value for name, value in kind["settings"].items()}
    settings |= {
        "data.train": folder / "secret.tsv",
        "model.d_model": 16,
        "training.steps": 30,
        "output": folder / "run",
    }
    settings |= {"training.warmup_steps": 0, "training.batch_size": 16, "training.precision": "fp32"}
    recipe = kind.get("recipe", "pairs")
    assert main(["train", recipe, *(f"--{name}={value}" for name, value in settings.items())]) == 0
    return folder / "run", kind


def pushed_card(hub, run):
    assert main(["push", str(run), "me/pairs"]) == 0
    card = ModelCard(hub.repos["me/pairs"].files["README.md"].decode())
    return card, [token.content for token in MarkdownIt().parse(card.text) if token.type == "fence"]


def test_the_card_tells_how_to_write_an_input_and_gives_nothing_away(hub, trained):
    run, kind = trained
    card, (_snippet, *symbols, recipe) = pushed_card(hub, run)
    assert [json.loads(block) for block in symbols] == kind["symbols"]
    data = yaml.safe_load(recipe)["data"]
    assert data.items() >= kind["settings"].items()
    assert [name for name, value in data.items() if value == "(withheld)"] == ["train"]
    for name, value in kind["settings"].items():
        assert not name.endswith("separator") or f'"{value}" between' in MarkdownIt().render(card.text).replace(
            "&quot;", '"'
        )
    assert {result.dataset_split for result in card.data.eval_results} == {"validation"}
    for name, content in hub.repos["me/pairs"].files.items():
        private = ["secret", *(row[0] for row in kind["rows"])]
        assert not [text for text in private if text.encode() in content], name


def test_the_cards_example_is_familiar_to_the_model(hub, trained, stranger):
    snippet = pushed_card(hub, trained[0])[1][0]
    strict = "import warnings; warnings.filterwarnings('error', 'The input (?!.*cut short)')\n"
    assert stranger(strict + snippet) == snippet.rpartition("# ")[2]


def test_a_stranger_gets_identical_logits_and_text(hub, trained, stranger):
    run, kind = trained
    pushed_card(hub, run)
    texts = ["\t".join(row[::2]) for row in kind["rows"][:2]]
    texts.append(normalize("NFD", texts[0]))
    there = observe_there(stranger, "me/pairs", texts)
    assert there == observe_here(run, texts)
    assert there["logits"][0] == there["logits"][2] != there["logits"][1]
    assert there["texts"] == there["piped"] and all(there["texts"])
