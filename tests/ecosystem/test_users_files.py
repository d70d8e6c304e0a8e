"""maskdec replaces only what it wrote: in a run, in an export, in a repository, and under an output option."""

import json
import random
import shutil
from pathlib import Path

import pytest
from ecosystem.loopback_hub import Repo
from huggingface_hub import ModelCard
from hypothesis import given
from hypothesis import strategies as st

from maskdec import MaskDecError
from maskdec.loading import load_model
from maskdec_cli import main
from maskdec_io import hub as hub_requests
from maskdec_io.written import LIST, WrittenFiles

TESTS = Path(__file__).parents[1]
RELEASED = TESTS / "released" / "v2"
# Names that were ours in some release, that look like ours, or that are ours today.
NAMES = [
    *("generation.py", "guessing.py", "model-best-of-3.safetensors", "model-00001-of-00002.safetensors", "notes.txt"),
    *("pytorch_model.bin", "logs/maskdec/notes.txt", "checkpoints/step-1/notes.txt", "maskdec_exported/mine.py"),
    *("masks.py", "config.json", "model.safetensors", "metrics.jsonl", "predict.py", "added_tokens.json", "model.onnx"),
]


def command(*arguments):
    return main(list(map(str, arguments)))


def train(folder, *flags):
    return command("train", TESTS / "training" / "tiny.yaml", "--output", folder, "--training.steps", 1, *flags)


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@pytest.mark.parametrize("action", ["overwrite", "export", "push"])
def test_users_files_of_any_names_survive(tmp_path, hub, adder_folder, capsys, action):
    """A refusal changes nothing and names a file. Once that is out of the way, the command works."""
    place, rng = tmp_path / "place", random.Random(action)
    act = {
        "overwrite": lambda: train(place, "--overwrite"),
        "export": lambda: command("export", RELEASED / "reverse", place),
        "push": lambda: command("push", adder_folder, "me/adder"),
    }[action]
    assert act() == 0
    look = (lambda: dict(hub.repos["me/adder"].files)) if action == "push" else lambda: contents(place)
    drawn = ["".join(rng.choices("abé -_", k=6)) + rng.choice([".py", ".json", ".safetensors"]) for _ in range(20)]
    mine = {name: b"mine " + rng.randbytes(8) for name in [*NAMES, *drawn]}
    hub.repos["me/adder"].files.update(mine) if action == "push" else put(place, mine)
    before, refusals = look(), 0
    while act() != 0:
        assert look() == before
        message, refusals = capsys.readouterr().err.splitlines()[-1], refusals + 1
        named = [name for name in mine if f" {name}," in message or f" {name} " in message]
        if "step-1" in message:
            shutil.rmtree(place / "checkpoints" / "step-1")
            del mine["checkpoints/step-1/notes.txt"]
        else:
            assert named, message
            for name in named:
                del mine[name]
                hub.repos["me/adder"].files.pop(name) if action == "push" else (place / name).unlink()
        before = look()
    assert refusals and mine.items() <= look().items() and {*NAMES[:7], *drawn} <= mine.keys()


FILES = st.dictionaries(st.sampled_from(["a", "b.py", "c/a", "c/é b"]), st.sampled_from([b"", b"1", b"2"]))


@given(first=FILES, mine=FILES, second=FILES)
def test_replacing_keeps_what_was_added_or_edited(tmp_path_factory, first, mine, second):
    folder, draft = tmp_path_factory.mktemp("folder"), tmp_path_factory.mktemp("draft")
    put(draft, first)
    WrittenFiles(folder).replace(draft)
    put(folder, mine)
    put(draft, second)
    changed, before = dict(mine.items() - first.items()), contents(folder)
    if any(second.get(name, content) != content for name, content in changed.items()):
        with pytest.raises(MaskDecError, match="which maskdec did not write"):
            WrittenFiles(folder).replace(draft)
        assert contents(folder) == before
    else:
        WrittenFiles(folder).replace(draft)
        assert {name: content for name, content in contents(folder).items() if name != LIST} == changed | second


def test_a_list_reaches_nothing_outside_its_folder(tmp_path):
    listed = {"written_by_maskdec": {"../mine": None, str(tmp_path / "mine"): None}}
    put(tmp_path, {"mine": b"1", f"folder/{LIST}": json.dumps(listed).encode(), "draft/new": b"2"})
    WrittenFiles(tmp_path / "folder").replace(tmp_path / "draft")
    assert (tmp_path / "mine").exists()


# Stored folders come without their code, so this stands in for it.
OLD_CODE = {"modeling_maskdec.py": b"from .tiles import x\n", "tiles.py": b"from .masks import y\n", "masks.py": b""}
FUNCTION = b"def task(rng, length):\n    text = ''.join(rng.choices('abc', k=length))\n    return text, text\n"


def test_in_a_run_of_an_earlier_release_only_the_code_that_the_model_imports_goes(tmp_path):
    folder = shutil.copytree(RELEASED / "addition", tmp_path / "run")
    mine = {"generation.py": FUNCTION, "model-best-of-3.safetensors": b"mine"}
    put(folder, OLD_CODE | mine)
    flags = "--data.function", folder / "generation.py:task", "--data.validation_size", 5, "--data.test_size", 5
    assert command("train", "pairs", "--output", folder, "--overwrite", "--training.steps", 1, *flags) == 0
    assert mine.items() <= contents(folder).items() and not (folder / "tiles.py").exists()


def test_a_recipe_that_was_edited_in_its_run_stays_as_it_was_typed(tmp_path):
    assert train(tmp_path) == 0
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(edited := "# Longer\n" + recipe.read_text().replace(" steps: 1\n", " steps: 2\n"))
    assert command("train", recipe, "--output", tmp_path, "--overwrite") == 0
    assert recipe.read_text() == edited and json.loads((tmp_path / "metrics.json").read_text())["steps"] == 2


def test_an_export_of_an_earlier_release_is_replaced_unless_its_script_was_edited(tmp_path, capsys):
    folder = shutil.copytree(RELEASED / "exported-words", tmp_path / "export")
    put(folder, {"predict.py": b"# mine", "maskdec_exported/mine.py": b"mine"})
    assert command("export", RELEASED / "reverse", folder) == 2
    assert "holds predict.py," in capsys.readouterr().err
    (folder / "predict.py").unlink()
    assert command("export", RELEASED / "reverse", folder) == 0
    assert (folder / "maskdec_exported" / "mine.py").read_bytes() == b"mine"


def test_a_push_keeps_the_users_card_and_code_in_a_repository_of_an_earlier_release(hub, adder_folder):
    card = b"---\nlicense: cc-by-4.0\nlanguage: cy\n---\n\n# Adder\n\nMy own words.\n"
    mine = {"generation.py": FUNCTION}
    hub.repos["me/adder"] = repo = Repo(False, contents(RELEASED / "addition") | OLD_CODE | mine | {"README.md": card})
    for flags, license in ([], "cc-by-4.0"), (["--license", "MIT"], "mit"), ([], "mit"):
        assert command("push", adder_folder, "me/adder", *flags) == 0
        pushed = ModelCard(repo.files["README.md"].decode())
        assert (pushed.data.license, pushed.data.language, pushed.data.library_name) == (license, "cy", "transformers")
        assert pushed.text.count("My own words.") == pushed.text.count("## Use") == 1
    assert mine.items() <= repo.files.items() and "tiles.py" not in repo.files


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("words.tsv", "explain MODEL 1+1 --output"),
        ("config.json", "explain MODEL 1+1 --output"),
        ("words.svg", "evaluate MODEL --plot"),
        ("words.png", "lengths MODEL --lengths 2 --plot"),
        ("words.pdf", "lesson no-pad --plot"),
        ("words.png", "audit MODEL --plot"),
        ("words.yaml", "find-masks --data words.yaml --output"),
    ],
)
def test_an_output_option_overwrites_no_file_of_another_kind(tmp_path, monkeypatch, capsys, name, arguments):
    monkeypatch.chdir(tmp_path)
    Path(name).write_text("lamp\tl a m p\n")
    try:
        status = command(*arguments.replace("MODEL", str(RELEASED / "addition")).split(), name)
    except SystemExit as stop:
        status = stop.code
    assert status == 2 and "is there already" in capsys.readouterr().err
    assert Path(name).read_text() == "lamp\tl a m p\n"


def test_a_revision_can_be_pushed_to_and_loaded(hub, adder_folder):
    assert command("push", adder_folder, "me/model") == command("push", RELEASED / "reverse", "me/model@v1") == 0
    for name, folder in ("me/model", adder_folder), ("me/model@v1", RELEASED / "reverse"):
        (model, tokenizer), (expected, its_tokenizer) = load_model(name), load_model(folder)
        assert next(model.parameters()).equal(next(expected.parameters()))
        assert tokenizer.get_vocab() == its_tokenizer.get_vocab()
    with pytest.raises(MaskDecError, match="no such branch, tag or commit"):
        load_model("me/model@v2")


def test_a_licence_that_the_hub_does_not_know_is_named(hub, adder_folder, capsys):
    assert command("push", adder_folder, "me/adder", "--license", "mine") == 2
    assert 'the Hub refused (Invalid metadata in README.md. - "license" must be one of' in capsys.readouterr().err
    assert not hub.repos["me/adder"].files


def test_a_gated_model_says_so(hub, adder_folder):
    hub.repos["me/adder"] = Repo(private=False, files=contents(adder_folder), gated=True)
    with pytest.raises(MaskDecError, match="me/adder: it is gated on the Hub: ask for access"):
        load_model("me/adder")


def test_a_rate_limit_is_waited_out_for_as_long_as_it_says(hub, adder_folder, monkeypatch):
    monkeypatch.setattr(hub_requests.time, "sleep", (waits := []).append)
    hub.failing, hub.failures_left, hub.failure_headers = {"/repos/create": 429}, 1, {"RateLimit": '"api";r=0;t=143'}
    assert command("push", adder_folder, "me/adder") == 0
    assert [wait for wait in waits if wait >= 1] == [144]
