"""A long row costs the memory of that row, and not of a batch of such rows."""

import re
import shutil
import signal
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from training.runs import Job, assert_same_run, at_step, logged, run, the_error
from training.workers import report_memory_growth

from maskdec.training.batches import Examples, Rows
from maskdec.training.passes import cut_into_passes, row_cost
from maskdec_cli import main

lengths = st.integers(1, 12) | st.integers(1, 900)


@given(st.lists(st.tuples(lengths, lengths), min_size=1, max_size=40), st.integers(1, 20_000))
def test_passes_hold_each_row_once_and_keep_to_the_limit(shapes, limit):
    examples = Examples(*(Rows.joined([[[0] * length for length in side]]) for side in zip(*shapes, strict=True)), 12)

    def cost(rows):
        padded = examples[rows].model_inputs(torch.device("cpu"))
        return len(rows) * row_cost(sum(ids.shape[1] for ids in padded.values()))

    rows = torch.arange(len(shapes))
    passes = cut_into_passes(examples, rows, limit)
    assert torch.equal(torch.cat(passes).sort().values, rows)
    assert all(cost(one) <= limit or len(one) == 1 for one in passes)
    if cost(rows) <= limit:
        assert [one.tolist() for one in passes] == [rows.tolist()]


def words_and_one_long_row(folder, letters):
    random = Random(0)
    words = ["".join(random.choices("abcdefgh", k=length)) for length in [6] * 250 + [letters]]
    (folder / "train.tsv").write_text("".join(f"{word}\t{word[::-1]}\n" for word in words))
    (folder / "dev.tsv").write_text("abc\tcba\n")
    files = "--data.train", folder / "train.tsv", "--data.validation", folder / "dev.tsv"
    return ["train", "pairs", *map(str, files), "--output", str(folder / "run")], words[-1]


def test_a_row_100_times_longer_than_the_others_keeps_training_within_its_bound(tmp_path):
    command, _ = words_and_one_long_row(tmp_path, 600)
    every_row = "--training.steps", "14", "--training.evaluate_every", "14", "--training.precision", "fp32"
    job = Job(report_memory_growth, [*command, *every_row]).succeed()
    megabytes = int(job.stdout.split()[-1])
    print(f"training with one long row took {megabytes} MB")
    assert megabytes < 700


def test_a_row_that_cannot_fit_is_refused_by_name_before_any_work(tmp_path, capsys):
    command, long_word = words_and_one_long_row(tmp_path, 4000)
    assert main(command) == 2
    assert re.search(f"'{long_word[:30]}' has 8,001 tokens.*training.max_tokens 250062", the_error(capsys))
    assert not (tmp_path / "run").exists()


def test_running_out_of_memory_gets_advice_that_a_resumed_run_can_take(tmp_path, plain_run, capsys):
    with at_step(7, lambda: torch.empty(2**60, dtype=torch.uint8)):
        assert run(tmp_path, "--model.dropout", 0) == 2
    assert "lower training.max_tokens" in the_error(capsys)
    assert run(tmp_path, "--model.dropout", 0, "--resume", "--training.max_tokens", 40) == 0
    assert logged(tmp_path, "loss") == pytest.approx(logged(plain_run, "loss"), abs=1e-4)


def test_a_run_from_before_the_limit_goes_on_without_it(tmp_path):
    unbroken, stopped, cut = tmp_path / "unbroken", tmp_path / "stopped", tmp_path / "cut"
    assert run(unbroken, "--training.max_tokens", "null") == 0
    with at_step(6, lambda: signal.raise_signal(signal.SIGINT)):
        assert run(stopped, "--training.max_tokens", "null") == 130
    shutil.copytree(stopped, cut)
    (stopped / "recipe.yaml").write_text(re.sub(" *max_tokens:.*\n", "", (stopped / "recipe.yaml").read_text()))
    for output in stopped, cut:
        assert run(output, "--resume", "--training.max_tokens", 40) == 0
    assert_same_run(stopped, unbroken)
    assert logged(cut, "loss") != logged(unbroken, "loss")
