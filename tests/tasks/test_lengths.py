import json
import shutil
import warnings
from random import Random

import pytest
from training.runs import TINY
from transformers import pipeline

from maskdec.lengths import Curve, lengths_table, measure_lengths, plot_lengths
from maskdec.training import load_recipe, train
from maskdec.training.models import new_model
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
    assert raw["lengths"][0]["cut"] > 0 and "raw-0 never ended" in err and "good" not in err


def test_a_length_past_the_models_limit_has_no_score(runs, capsys):
    out, err = lengths(capsys, runs / "good", "--lengths", 1000, 10**12, "--count", 3)
    assert out.split()[-2:] == ["100", "."]
    assert "max_source_length is 1,000" in err


def test_pairs_are_scored_by_the_length_of_their_sources(runs, tmp_path, capsys):
    (tmp_path / "pairs.tsv").write_text("ab\tab\ncd\tdc\nabc\tabc\n")
    out, _ = lengths(capsys, runs / "good", "--lengths", 2, 3, 4, "--data", tmp_path / "pairs.tsv")
    assert out.split()[-3:] == ["50", "100", "."]


def drawn(random, length):
    return "".join(random.choices("abcd", k=length))


def test_long_answers_are_whole_and_do_not_depend_on_the_batch(tmp_path):
    masks = {"model.counters": {"letter": 'Count("|")', "copy": 'Count(since="|")'}}
    masks |= {"model.cross_pattern": 'At(position="letter")', "model.decoder_pattern": "Window(before=2, after=0)"}

    def task(random, length):
        return (text := drawn(random, length)), "".join(letter * 2 + "|" for letter in text)

    train(load_recipe("copy", QUICK | masks | {"data.function": task, "model.offset_bias": True}), tmp_path)
    (curve,) = measure_lengths([tmp_path], [64, 65], count=3, function=task)
    assert list(curve.scores.values()) == [[1, 1]]
    pipe, (short, answer), (long, _) = pipeline("maskdec", str(tmp_path)), task(Random(0), 100), task(Random(1), 150)
    assert pipe(short)[0] == pipe([short, long])[0] == {"generated_text": answer}


def test_two_functions_are_two_rows_and_their_seeds_are_one(tmp_path):
    functions = [lambda random, length, end=end: ((text := drawn(random, length)), text + end) for end in "ab"]
    for name, function, seed in ("a0", functions[0], 0), ("a1", functions[0], 1), ("b", functions[1], 1):
        train(
            load_recipe("copy", QUICK | {"data.function": function, "seed": seed, "training.steps": 1}), tmp_path / name
        )
    with warnings.catch_warnings(action="ignore"):
        curves = measure_lengths([tmp_path / name for name in ("a0", "b", "a1")], [3], 1, functions[0])
    assert [len(curve.scores) for curve in curves] == [2, 1]


def test_pairs_are_read_by_the_columns_of_training(runs, tmp_path, capsys):
    folder = shutil.copytree(runs / "good", tmp_path / "model")
    columns = {"trained_columns": {"source_column": 2, "target_column": 3}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | columns))
    (tmp_path / "pairs.tsv").write_text("jj\tab\tab\njjj\tcd\tcd\n")
    assert lengths(capsys, folder, "--lengths", 2, "--data", tmp_path / "pairs.tsv").out.split()[-1] == "100"


@pytest.mark.filterwarnings("ignore::maskdec.MaskDecWarning")
def test_pairs_with_tags_are_read_as_evaluate_reads_them(tmp_path, capsys):
    stems = [drawn(Random(seed), 4) for seed in range(40)]
    (file := tmp_path / "forms.tsv").write_text("".join(f"{stem}\t{stem}s\tN;PL\n" for stem in stems))
    for part in new_model(load_recipe("words", {"data.train": file, "data.feature_column": 3})):
        part.save_pretrained(tmp_path / "model")
    file.write_text("ab\tabs\tN;PL\ncd\tcds\tN;PL\n")
    assert main(["evaluate", str(tmp_path / "model"), "--data", str(file), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    (curve,) = json.loads(lengths(capsys, tmp_path / "model", "--lengths", 2, 4, "--data", file, "--json").out)
    assert [(one["examples"], one["mean"]) for one in curve["lengths"]] == [(0, None), (2, scores["exact_match"])]
    assert scores["examples"] == 2 and "unfamiliar" not in scores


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
