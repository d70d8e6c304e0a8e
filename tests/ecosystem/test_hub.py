"""Uploads, through the real huggingface_hub client, to a server that the tests start."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml
from ecosystem.behaviour import ANSWERS, observe_here, observe_there
from ecosystem.loopback_hub import READ_TOKEN, Repo
from huggingface_hub import ModelCard, constants
from huggingface_hub.utils import _http
from markdown_it import MarkdownIt
from peft import LoraConfig, get_peft_model
from support import tiny_model

import modeling_maskdec
from maskdec import MaskDecError, MaskDecTokenizer
from maskdec.loading import load_model
from maskdec.training.recipe import load_recipe, to_yaml
from maskdec_cli import main
from modeling_maskdec.record import checksum

CODE = {file.name: file.read_bytes() for file in Path(modeling_maskdec.__file__).parent.glob("[a-z]*.py")}
MODEL_FILES = {"config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}
METRICS = {
    "format_version": 2,
    "held_out": ["validation", "test"],
    "validation": {"examples": 1000, "exact_match": 1.0, "loss": 0.001},
    "test": {"examples": 100_000, "exact_match": 0.99999, "symbol_error_rate": 0.0025},
}
RECIPE = {
    "seed": 3,
    "model": {"d_model": 48, "decoder_pattern": "Window(before=1, after=0)"},
    "data": {"operators": "+", "exclude": "/home/secret/test.txt", "added_later": ["secret.tsv"]},
    "training": {"optimizer": "muon", "start_from": "secret/run"},
}


@pytest.fixture
def run(adder_folder, tmp_path):
    """A run's folder, with all that must stay at home."""
    folder = shutil.copytree(adder_folder, tmp_path / "secret-run")
    (folder / "metrics.json").write_text(json.dumps(METRICS | {"weights": checksum(load_model(folder)[0])}))
    (folder / "recipe.yaml").write_text(yaml.safe_dump(RECIPE))
    (folder / "checkpoints/step-5").mkdir(parents=True)
    for name in "checkpoints/step-5/optimizer.safetensors", "optimizer.pt", "train.tsv", "notes.py", ".env":
        (folder / name).write_text("secret")
    return folder


def push(*arguments):
    return main(["push", *map(str, arguments)])


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def card_of(hub, name="me/adder"):
    return ModelCard(hub.repos[name].files["README.md"].decode())


def code_blocks(card):
    return {token.info: token.content for token in MarkdownIt().parse(card.text) if token.type == "fence"}


def test_a_stranger_gets_identical_logits_and_text(hub, run, stranger, capsys):
    assert push(run, "me/adder") == 0
    assert capsys.readouterr().out == f"{hub.url}/me/adder\n"
    there = observe_there(stranger, "me/adder")
    assert there == observe_here(run)
    assert there["texts"] == there["piped"] == ANSWERS


def test_push_to_hub_of_the_model_and_the_tokenizer(adder_folder, adder, tokenizer, stranger):
    adder.push_to_hub("me/adder")
    tokenizer.push_to_hub("me/adder")
    assert observe_there(stranger, "me/adder") == observe_here(adder_folder) == observe_here("me/adder")


def test_a_model_that_was_loaded_once_loads_offline(hub, run, monkeypatch):
    push(run, "me/adder")
    online = observe_here("me/adder")
    hub.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert observe_here("me/adder") == online
    assert hub.requests == []


def test_a_stranger_can_push_it_on(hub, run, stranger):
    push(run, "me/adder")
    script = """
        from transformers import AutoModel, AutoTokenizer
        for auto in AutoModel, AutoTokenizer:
            auto.from_pretrained("me/adder", trust_remote_code=True).push_to_hub("me/copy", token="hf_write")
    """
    stranger(script)
    del hub.repos["me/adder"]
    assert observe_there(stranger, "me/copy") == observe_here(run)


def test_a_model_pushed_without_its_tokenizer_gets_no_default_one(adder):
    adder.push_to_hub("me/adder")
    with pytest.raises(MaskDecError, match="save the tokenizer too"):
        observe_here("me/adder")


def test_one_commit_holds_the_model_and_fresh_code_and_nothing_else(hub, run):
    (run / "layers.py").write_text("# stale")
    before = contents(run)
    push(run, "me/adder")
    repo = hub.repos["me/adder"]
    assert (repo.commits, repo.private) == (1, False)
    assert repo.files.keys() == MODEL_FILES | CODE.keys() | {"README.md", "maskdec_files.json"}
    assert {name: repo.files[name] for name in CODE} == CODE
    assert repo.files["model.safetensors"] == (run / "model.safetensors").read_bytes()
    assert [name for name, content in repo.files.items() if b"secret" in content] == []
    assert contents(run) == before


def test_only_a_forced_push_removes_what_would_hide_the_model(hub, run, stranger, capsys):
    base = tiny_model()
    base.push_to_hub("me/base")
    base.name_or_path = "me/base"
    get_peft_model(base, LoraConfig(target_modules=["q_proj"])).push_to_hub("me/adder")
    stale = "model.safetensors.index.json", "added_tokens.json"
    mine = dict.fromkeys(["LICENSE", "pytorch_model.bin", "demo.py", "onnx/config.json"], b"mine")
    files = hub.repos["me/adder"].files
    files |= dict.fromkeys(stale, b"old") | mine
    with pytest.raises(MaskDecError, match="holds an adapter"):
        tiny_model().push_to_hub("me/adder")

    assert push(run, "me/adder") == 2
    assert "holds adapter_config.json, added_tokens.json" in capsys.readouterr().err
    assert push(run, "me/adder", "--force") == 0
    assert (
        files.keys() - {"adapter_model.safetensors"}
        == MODEL_FILES | CODE.keys() | {"README.md", "maskdec_files.json"} | mine.keys()
    )
    assert observe_there(stranger, "me/adder") == observe_here(run)


@pytest.mark.parametrize(("where", "status"), [("/repos/create", 429), ("/commit/", 503)])
def test_a_busy_hub_is_asked_again(hub, run, where, status, monkeypatch, capsys):
    monkeypatch.setattr(_http.time, "sleep", lambda _: None)
    hub.failing, hub.failures_left = {where: status}, 2
    assert push(run, "me/adder") == 0
    assert f"the Hub is busy (HTTP {status})" in capsys.readouterr().err
    assert hub.repos["me/adder"].commits == 1


def test_private(hub, run):
    assert push(run, "me/adder", "--private") == push(run, "me/adder") == 0
    assert (hub.repos["me/adder"].private, hub.repos["me/adder"].commits) == (True, 2)


def test_private_refuses_a_repository_that_is_public(hub, run, capsys):
    hub.repos["me/adder"] = Repo(private=False)
    assert push(run, "me/adder", "--private") == 2
    assert "me/adder exists and is public" in capsys.readouterr().err
    assert not hub.repos["me/adder"].files and not hub.large_files


def test_the_card_has_results_recipe_and_range(hub, run):
    push(run, "me/adder")
    card = card_of(hub)
    assert card.data.library_name == "transformers"
    assert {(one.dataset_split, one.metric_type): one.metric_value for one in card.data.eval_results} == {
        ("validation", "exact_match"): 1.0,
        ("test", "exact_match"): 0.99999,
        ("test", "symbol_error_rate"): 0.0025,
    }
    assert "| test | 100,000 | 99.99% | 0.25% |" in card.text
    assert "| validation | 1,000 | 100% | not measured |" in card.text
    assert "| a+b | 1 to 4 |" in card.text
    assert "had 9 symbols" in card.text
    assert yaml.safe_load(code_blocks(card)["yaml"]) == RECIPE | {
        "data": {"operators": "+", "exclude": "(withheld)", "added_later": ["(withheld)"]},
        "training": {"optimizer": "muon", "start_from": "(withheld)"},
    }


def test_the_cards_snippet_prints_what_it_says(hub, run, stranger):
    push(run, "adder")  # the Hub adds the owner
    snippet = code_blocks(card_of(hub))["python"]
    assert "128+367" in snippet
    assert "`torch` (2.6 or later) and `transformers` (5.17 or later)" in card_of(hub).text
    assert stranger(snippet) == "[{'generated_text': '495'}]\n" == snippet.rpartition("# ")[2]


def test_the_card_of_a_real_run(hub, tmp_path):
    assert main(["train", str(Path(__file__).parents[1] / "training/tiny.yaml"), "--output", str(tmp_path)]) == 0
    assert push(tmp_path, "me/adder") == 0
    card, metrics = card_of(hub), json.loads((tmp_path / "metrics.json").read_text())
    assert len(card.data.eval_results) >= 3
    assert all(one.metric_value == metrics[one.dataset_split][one.metric_type] for one in card.data.eval_results)
    assert yaml.safe_load(code_blocks(card)["yaml"]) == yaml.safe_load((tmp_path / "recipe.yaml").read_text())


@pytest.mark.parametrize("name", ["long-multiplication", "long-subtraction"])
def test_the_card_withholds_nothing_of_a_recipe_that_names_no_file(hub, run, name):
    (run / "recipe.yaml").write_text(recipe := to_yaml(load_recipe(name)))
    assert push(run, "me/adder") == 0
    assert yaml.safe_load(code_blocks(card_of(hub))["yaml"]) == yaml.safe_load(recipe)


def test_users_text_stays_text_in_the_card(hub, tmp_path):
    awkward = "```\n# Heading\n<b>bold</b> [link](target) *a* | {{ 7 * 7 }}"
    tokenizer = MaskDecTokenizer(awkward, arithmetic=False)
    tokenizer.add_tokens(["````"])
    tokenizer.save_pretrained(tmp_path)
    tiny_model(vocab_size=len(tokenizer), trained_operands={awkward: [1, 2]}).save_pretrained(tmp_path)
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump({"data": {"operators": awkward}}))
    weights = checksum(load_model(tmp_path)[0])
    (tmp_path / "metrics.json").write_text(json.dumps(METRICS | {"weights": weights, "held_out": []}))
    assert push(tmp_path, "me/_adder_") == 0

    card = card_of(hub, "me/_adder_")
    page = MarkdownIt().enable("table").render(card.text)
    assert re.findall(r"<h\d>(.*)</h", page) == ["_adder_", "Use", "Inputs", "Recipe"]
    assert not re.search("<(b|a|em)[ >]", page)
    assert page.count("<td>") == 2 and "{{ 7 * 7 }}b</td>" in page
    blocks = code_blocks(card)
    assert yaml.safe_load(blocks["yaml"]) == {"data": {"operators": awkward}}
    assert set(json.loads(blocks["json"])) == {*awkward, *"0123456789+=", "````"}
    assert repr(f"12{awkward}36") in blocks["python"]


def test_the_card_of_a_folder_from_elsewhere(hub, tmp_path, stranger, capsys):
    tokenizer = MaskDecTokenizer("'kat", arithmetic=False)
    tokenizer.save_pretrained(tmp_path)
    tiny_model(vocab_size=len(tokenizer)).save_pretrained(tmp_path)
    for name in "metrics.json", "recipe.yaml", "README.md":
        (tmp_path / name).write_text("[1, 2]")
    assert push(tmp_path, "me/adder") == 0
    warned = capsys.readouterr().err
    assert all(name in warned for name in ("metrics.json", "README.md"))
    card = card_of(hub)
    assert card.data.eval_results is None and "was not recorded" in card.text
    snippet = code_blocks(card)["python"]
    assert "pipe('kat')" in snippet
    assert stranger(snippet) == snippet.rpartition("# ")[2]


def assert_refused(capsys, folder, repo_id, message):
    before = contents(folder)
    assert push(folder, repo_id) == 2
    output = capsys.readouterr()
    assert output.out == ""
    assert re.fullmatch(f"error: .*{message}.*", output.err.splitlines()[-1])
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("token", "message"),
    [
        ("", "no Hugging Face token; run `hf auth login`"),
        ("hf_old", "not accept the token"),
        (READ_TOKEN, "permission"),
    ],
)
@pytest.mark.parametrize("exists", [False, True])
def test_without_a_token_that_may_write(hub, run, token, message, exists, monkeypatch, capsys):
    if exists:
        hub.repos["me/adder"] = Repo(private=False)
    monkeypatch.setenv("HF_TOKEN", token)
    assert_refused(capsys, run, "me/adder", message)
    assert not any(repo.files for repo in hub.repos.values())


@pytest.mark.parametrize(
    ("where", "status", "message"),
    [
        ("/repos/create", 500, r"the Hub had an error \(HTTP 500"),
        ("/repos/create", None, "no usable answer"),
        ("/repos/create", 429, r"too many requests from you \(HTTP 429.*wait a few minutes"),
        ("/validate-yaml", 502, "no usable answer"),
        ("/large/", 503, r"the Hub had an error \(HTTP 503"),
        ("/commit/", 500, r"the Hub had an error \(HTTP 500"),
    ],
)
def test_a_failing_server_costs_nothing_but_another_try(hub, run, where, status, message, monkeypatch, capsys):
    monkeypatch.setattr(_http.time, "sleep", lambda _: None)  # the client waits between its own tries
    hub.failing = {where: status}
    assert_refused(capsys, run, "me/adder", message)
    assert not any(repo.files for repo in hub.repos.values())
    hub.failing = {}
    assert push(run, "me/adder") == 0


def test_bad_requests_are_refused_before_the_hub_hears_of_them(hub, run, capsys):
    assert_refused(capsys, run, "me/my adder", "not a repository name")
    assert_refused(capsys, run / "nowhere", "me/adder", "no such folder")
    (run / "model.safetensors").write_bytes((run / "model.safetensors").read_bytes()[:-10])
    assert_refused(capsys, run, "me/adder", "truncated")
    (run / "adapter_config.json").write_text("{}")
    assert_refused(capsys, run, "me/adder", "PEFT adapter")
    assert hub.requests == []
