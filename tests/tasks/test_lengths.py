import json
import shutil

import pytest
from training.runs import TINY

from maskdec.lengths import Curve, lengths_table, plot_lengths
from maskdec.training import load_recipe, train
from maskdec_cli import main

QUICK = {"data.validation_size": 20, "data.test_size": 5}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A model that copies, and two seeds of one that has barely trained."""
    folder = tmp_path_factory.mktemp("lengths")
    train(load_recipe("copy", QUICK | {"model.max_source_length": 1000}), folder / "good")
    for seed in 0, 1:
        train(load_recipe("copy", QUICK | {"seed": seed, "training.steps": 1}), folder / f"raw-{seed}")
    return folder


def lengths(capsys, *arguments):
    assert main(["lengths", *map(str, arguments)]) == 0
    return capsys.readouterr()


def test_seeds_share_a_row_and_other_recipes_do_not(runs, capsys, monkeypatch):
    monkeypatch.chdir(runs)
    out, err = lengths(capsys, "raw-0", "good", "raw-1", "--lengths", 20, 5, "--count", 7, "--json", "--plot", "p.png")
    raw, good = json.loads(out)
    assert (raw["name"], raw["models"], good["trained_length"]) == ("raw-*", ["raw-0", "raw-1"], 10)
    assert good["lengths"][0] == {"length": 5, "examples": 7, "mean": 1, "min": 1, "max": 1, "exact_match": [1]}
    assert raw["lengths"][1]["exact_match"] == [0, 0]
    assert (runs / "p.png").read_bytes().startswith(b"\x89PNG")
    assert not err


def test_a_length_past_the_models_limit_has_no_score(runs, capsys):
    out, err = lengths(capsys, runs / "good", "--lengths", 1000, 10**12, "--count", 3)
    assert out.split()[-2:] == ["100", "."]
    assert "max_source_length of 1,000" in err


def test_pairs_are_scored_by_the_length_of_their_sources(runs, tmp_path, capsys):
    (tmp_path / "pairs.tsv").write_text("ab\tab\ncd\tdc\nabc\tabc\n")
    out, _ = lengths(capsys, runs / "good", "--lengths", 2, 3, 4, "--data", tmp_path / "pairs.tsv")
    assert out.split()[-3:] == ["50", "100", "."]


def test_a_models_folder_cannot_make_its_function_run(runs, tmp_path, capsys):
    (tmp_path / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    folder = shutil.copytree(runs / "good", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["trained_task"] = {"name": "function", "settings": {"function": f"{tmp_path / 'theirs.py'}:draw"}}
    (folder / "config.json").write_text(json.dumps(config))
    assert main(["lengths", str(folder), "--lengths", "3"]) == 2
    assert "--function" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


def test_sums_are_measured_in_digits(tmp_path, capsys):
    train(load_recipe(TINY, {"training.steps": 1}), tmp_path)
    (curve,) = json.loads(lengths(capsys, tmp_path, "--lengths", 4, "--count", 5, "--json").out)
    assert (curve["trained_length"], curve["lengths"][0]["examples"]) == (5, 5)


def test_the_table_and_the_plot_show_the_spread_and_keep_names_as_text(tmp_path):
    curve = Curve(r"_a$\frac$", [10, 1000], [4, 4], 10, {"a": [1, 0.25], "b": [1, 0.75]})
    assert lengths_table([curve]).split()[-5:] == [r"_a$\frac$", "2", "100", "50", "(25-75)"]
    plot_lengths([curve], tmp_path / "plot.svg")
    assert r"_a$\frac$ (2 seeds)" in (tmp_path / "plot.svg").read_text()
