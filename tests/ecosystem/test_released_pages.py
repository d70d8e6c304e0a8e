"""What each release's pages showed still works. tests/released holds their Python, their commands and their models."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import maskdec.training
from maskdec.training.models import new_model
from maskdec_cli import main

RELEASED = Path(__file__).parents[1] / "released"
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
PUSHED = {"me/adder": "runs/long-addition", "me/words": "runs/words"}


def named(path):
    return str(path.relative_to(RELEASED))


def lay_out_files(release, folder):
    """The models and the files that the pages take for granted."""
    for name, stored in {"addition": "addition", "long-addition": "long-addition", "words": "pairs"}.items():
        shutil.copytree(release / stored, folder / "runs" / name)
    shutil.copytree(release / "addition", folder / "adder")
    shutil.copy(release / "addition" / "recipe.yaml", folder / "my-recipe.yaml")
    for name in "words.tsv", "test.tsv", "ice_train.tsv", "ice_dev.tsv":
        shutil.copy(release / "words.tsv", folder / name)
    for name in "sums.txt", "test_10000.txt", "questions.txt", "new-words.txt":
        (folder / name).write_text("1+100=101\n58+7=65\n")
    (folder / "verbs.csv").write_text("Lemma,Form,Tags\nwalk,walked,V;PST\nsing,sang,V;PST\n")


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("page", sorted(RELEASED.glob("v*/snippets/*.txt")), ids=named)
def test_the_python_prints_what_the_page_showed(page, request, tmp_path, monkeypatch):
    def train_briefly(recipe, output, train=maskdec.training.train):
        return train(replace(recipe, training=replace(recipe.training, steps=2, warmup_steps=1)), output)

    lay_out_files(page.parents[1], tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(maskdec.training, "train", train_briefly)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    text, printed = page.read_text(encoding="utf-8"), []
    examples = EXAMPLE.findall(text)
    assert len(examples) == text.count("```python") > 0
    names = {"print": lambda *values: printed.append(" ".join(map(str, values)) + "\n")}  # the Trainer prints too
    for code, shown in examples:
        printed.clear()
        if on_hub := re.search(r'model="(me/\w+)"', code):
            assert main(["push", PUSHED[on_hub[1]], on_hub[1]]) == 0
            printed.append(request.getfixturevalue("stranger")(code))
        else:
            exec(code, names)
        assert not shown or "".join(printed) == shown, code


class WorkBegins(Exception):
    pass


@pytest.mark.filterwarnings("ignore::maskdec.MaskDecWarning")
@pytest.mark.parametrize("commands", sorted(RELEASED.glob("v*/commands.txt")), ids=named)
def test_the_commands_take_their_arguments(commands, tmp_path, monkeypatch):
    """Each runs until it would load, train or upload a model. By then a recipe has been read, and has made one."""

    def stop(*_, **__):
        raise WorkBegins

    lay_out_files(commands.parent, tmp_path)
    monkeypatch.chdir(tmp_path)
    for name in "loading.load_model", "inspection.audit.loading.load_any_model", "hub.push_model":
        monkeypatch.setattr(f"maskdec.{name}", stop)
    monkeypatch.setattr(maskdec.training, "train", lambda recipe, *_, **__: stop(new_model(recipe)))
    monkeypatch.setattr("maskdec_cli.train.run_in_processes", lambda work, _: work())
    for command in re.findall(r"^maskdec (.*)", commands.read_text(encoding="utf-8"), re.MULTILINE):
        try:
            status = main(shlex.split(command))
        except WorkBegins:
            status = 0
        assert status == 0, command
