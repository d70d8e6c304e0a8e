"""Work that is too large is refused before it is done. Each case runs in a process with capped memory and CPU time."""

import json
import shutil

import pytest
from training.runs import Job, arguments
from training.workers import ask_for_attentions, within_caps

from maskdec_cli import main


def refusal(function, *given):
    job = Job(within_caps, function, *given)
    assert job.wait() == 2, job.stderr
    (error,) = job.errors
    assert "Traceback" not in job.stderr
    return error, job.stdout.splitlines()


@pytest.fixture
def folder(adder_folder, tmp_path):
    return shutil.copytree(adder_folder, tmp_path / "model")


def set_config(folder, **settings):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


@pytest.mark.parametrize(
    ("line", "flags", "cause"),
    [
        ("+".join(["12"] * 20_000), ["--allow-unfamiliar"], "too costly"),
        ("9" * 500_000 + "+1", ["--beams", "64"], "64 beams"),
        ("9" * 5_000_000 + "+1", [], "max_source_length"),
    ],
    ids=["operators", "beams", "length"],
)
def test_a_costly_line_is_refused_alone(folder, tmp_path, line, flags, cause):
    set_config(folder, max_source_length=10**6, warn_on_long_input=False)
    (tmp_path / "sums.txt").write_text(f"1+100\n{line}\n999+1\n")
    error, answers = refusal(main, ["predict", str(folder), "--input", str(tmp_path / "sums.txt"), *flags])
    assert error.startswith("error: line 2: ") and cause in error
    assert answers == ["101", "", "1000"]


@pytest.mark.parametrize("method", ["forward", "generate"])
def test_attention_weights_of_10000_digits(folder, method):
    set_config(folder, max_source_length=10**6, warn_on_long_input=False)
    error, _ = refusal(ask_for_attentions, folder, method, "1" * 10_000 + "+1")
    assert "output_attentions" in error and "the limit is 33,554,432" in error


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"d_model": 10**6}, "d_model must be"), ({"d_model": 2**16, "ffn_dim": 2**16}, "weights of the wrong shape")],
)
def test_a_config_of_a_huge_model(folder, settings, cause):
    set_config(folder, **settings)
    assert cause in refusal(main, ["predict", str(folder), "1+1"])[0]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("model.d_model", 10**6),
        ("model.d_model", 2**16),
        ("model.cross_pattern", " | ".join(["Window(before=1, after=0)"] * 1000)),
        ("training.batch_size", 10**12),
        ("training.sorted_batches", 10**12),
        ("data.train_size", 10**12),
        ("data.validation_size", 10**12),
        ("data.max_digits", 10**9),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_recipe_of_a_huge_run(tmp_path, field, value):
    error, _ = refusal(main, ["train", *arguments(tmp_path / "run", f"--{field}", value)])
    assert field.partition(".")[2] in error
    assert not (tmp_path / "run").exists()
