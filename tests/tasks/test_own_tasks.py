import json
import random as shared_random
from itertools import count, islice
from random import Random

import pytest
from training.runs import TINY

from maskdec import MaskDecError, MaskDecWarning
from maskdec.tasks.function import FunctionTask, Parity
from maskdec.tasks.generated import Example
from maskdec.tasks.stream import HEAD_ROWS, StreamTask
from maskdec.training import load_recipe, train
from maskdec.training.batches import training_batches

FILE = """
def shout(random, length):
    word = "".join(random.choices("abcde", k=length))
    return word, word.upper()

def rows():
    for number in range(300):
        yield {"word": str(number), "loud": f"{number}!"}

def broken(random, length):
    return 1 / 0
"""


def shout(random, length):
    word = "".join(random.choices("abcde", k=length))
    return word, word.upper()


def numbers(limit=None):
    return ((str(number), f"{number}!") for number in islice(count(), limit))


@pytest.fixture
def own_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mine.py").write_text(FILE)


def test_any_range_of_a_functions_rows_is_the_same_however_it_is_cut():
    rows = FunctionTask(function=shout).training_rows(0, 300)
    assert FunctionTask(function=shout).training_rows(70, 259) == rows[70:259]
    assert FunctionTask(function=shout, seed=1).training_rows(0, 300) != rows
    assert {len(source) for source, _ in rows} == set(range(1, 11))


@pytest.mark.parametrize("task", [FunctionTask(function=shout, max_length=5), StreamTask(stream=numbers)])
def test_the_splits_never_meet(task):
    splits = task.training_rows(0, 12_000), task.held_out("validation"), task.held_out("test")
    train, validation, test = ({pair.source for pair in pairs} for pairs in splits)
    assert validation and test
    assert not (train & validation or train & test or validation & test)


def test_pairs_of_a_trained_length_are_unseen_and_others_have_their_length():
    task = FunctionTask(function=shout, max_length=5)
    assert not set(task.pairs_of_length(5, 50)) & set(task.training_rows(0, 5000))
    assert [len(source) for source, _ in task.pairs_of_length(70, 3)] == [70] * 3
    assert {source for source, _ in Parity().pairs_of_length(1, 100)} <= {"0", "1"}
    assert Parity().pairs_of_length(1, 100)


@pytest.mark.parametrize("reference", ["mine.py:shout", "mine:shout"])
def test_a_recipe_names_a_function_in_a_file_or_a_module(own_file, tmp_path, reference):
    (tmp_path / "r.yaml").write_text(f"task: function\ndata: {{function: '{reference}'}}")
    assert load_recipe("r.yaml").data.training_rows(0, 99) == FunctionTask(function=shout).training_rows(0, 99)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("mine.py:broken", r"data.function raised ZeroDivisionError at line 11 of mine.py"),
        ("mine.py:missing", "mine.py defines no missing"),
        ("yours.py:shout", "there is no file yours.py"),
        ("no_such_module:shout", "ModuleNotFoundError"),
        ("mine.py", "must look like my_task.py:name"),
        (lambda length: ("a", "b"), "data.function raised TypeError"),
        (lambda random, length: ("12", 3), r"gave \('12', 3\), but an example is"),
        (lambda random, length: "ab", "but an example is"),
        (lambda random, length: ("a", "b"), "too few different sources"),
        (lambda random, length: (*shout(random, length), ["eos"]), "cannot use the name eos"),
        (lambda random, length: shout(shared_random, length), "from its `random` argument alone"),
    ],
)
def test_a_fault_in_the_function_is_named_before_the_folder_is_made(own_file, tmp_path, function, message):
    with pytest.raises(MaskDecError, match=message):
        train(load_recipe(TINY, {"data.function": function}), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("reverse", [False, True])
def test_working_is_written_before_the_answer_and_dropped_by_decoding(reverse):
    task = FunctionTask(function=lambda random, length: (*shout(random, length), ["one", "two"]))
    tokenizer, pairs = task.tokenizer(reverse), task.training_rows(0, 5)
    rows = task.target_ids(pairs, tokenizer)
    assert all(tokenizer.convert_ids_to_tokens(row[:2]) == ["<one>", "<two>"] for row in rows)
    assert tokenizer.batch_decode(rows, skip_special_tokens=True) == [pair.target for pair in pairs]


@pytest.mark.parametrize("limit", [None, 50, HEAD_ROWS + 500])
def test_a_stream_gives_the_same_rows_to_a_run_that_resumes_or_goes_back(limit):
    task = StreamTask(stream=lambda: numbers(limit))
    rows = [row for start in range(0, 24_000, 3000) for row in task.training_rows(start, start + 3000)]
    assert len(rows) == 24_000
    assert (len(set(rows)) == 24_000) == (limit is None)  # a finite one starts again
    for reader in task, StreamTask(stream=lambda: numbers(limit)):
        assert reader.training_rows(20_000, 20_100) == rows[20_000:20_100]


def test_a_generator_that_runs_out_says_how_to_repeat_it():
    with pytest.raises(MaskDecError, match="pass the generator's function"):
        StreamTask(stream=numbers(HEAD_ROWS + 5)).training_rows(0, 2 * HEAD_ROWS)


def test_a_stream_is_read_no_further_than_it_is_needed():
    read = count()
    task = StreamTask(stream=(pair for pair, _ in zip(numbers(), read, strict=False)))
    training_batches(task, task.tokenizer(False), 32, seed=0)[0]
    assert next(read) == HEAD_ROWS


def test_a_symbol_that_turns_up_late_gets_a_warning_that_names_the_cure():
    def late():
        return ((source + "é" * (int(source) > 6000), target) for source, target in numbers())

    task = StreamTask(stream=late)
    with pytest.warns(MaskDecWarning, match="'é'.*data.symbols"):
        task.target_ids(task.training_rows(7000, 7001), task.tokenizer(False))
    assert "é" in StreamTask(stream=late, symbols="é").tokenizer(False).get_vocab()


def test_a_target_that_the_model_could_never_write_is_refused():
    task = FunctionTask(function=shout)
    tokenizer, rare_source, rare_target = task.tokenizer(False), Example("é", "É"), Example("a", "É")
    with pytest.warns(MaskDecWarning, match="data.symbols"):
        task.target_ids([rare_source], tokenizer)
        with pytest.raises(MaskDecError, match=r"never write the target 'É'.*data\.symbols"):
            task.target_ids([rare_source, rare_target], tokenizer)


def test_generators_datasets_and_files_stream_the_same_rows(own_file, tmp_path):
    from datasets import Dataset

    records = [{"word": source, "loud": target} for source, target in numbers(300)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    dataset = Dataset.from_list(records)
    dataset.save_to_disk("saved")
    columns = {"data.source_column": "word", "data.target_column": "loud"}
    expected = load_recipe("pairs", {"data.train": numbers(300)}).data.training_rows(0, 400)
    for overrides in (
        {"data.train": dataset.to_iterable_dataset()},
        *({"data.stream": name} for name in ("mine.py:rows", "rows.jsonl", "saved")),
    ):
        assert load_recipe("pairs", overrides | columns).data.training_rows(0, 400) == expected
    with pytest.raises(MaskDecError, match=r"data.source_column is 'source', but the stream's rows have word, loud"):
        load_recipe("pairs", {"data.stream": "mine.py:rows"}).data.training_rows(0, 1)


def test_a_run_on_a_function_from_python_resumes_only_with_the_same_rows(tmp_path):
    recipe = load_recipe(TINY, {"data.function": shout, "training.steps": 3, "data.test_size": 5})
    train(recipe, tmp_path)
    weights = (tmp_path / "model.safetensors").read_bytes()
    (tmp_path / "metrics.json").unlink()
    other = {"data.function": lambda random, length: shout(Random(random.random()), length)}
    with pytest.raises(MaskDecError, match="changed data"):
        train(load_recipe(TINY, other | {"training.steps": 3, "data.test_size": 5}), tmp_path, resume=True)
    train(recipe, tmp_path, resume=True)
    assert (tmp_path / "model.safetensors").read_bytes() == weights
