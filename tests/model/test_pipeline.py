import datasets
import pandas as pd
import pytest
from transformers import pipeline
from transformers.pipelines.pt_utils import KeyDataset

from maskdec import MaskDecError, MaskDecWarning

pytestmark = pytest.mark.filterwarnings("error::maskdec.MaskDecWarning")
PROBLEMS = ["1+1", "987+432", "1+100", "25+17", "9999+1"]
ANSWERS = ["2", "1419", "101", "42", "10000"]


@pytest.fixture(scope="module")
def add(adder_folder):
    return pipeline("maskdec", model=str(adder_folder))


@pytest.mark.parametrize("typed", ["1+100", "1 + 100", "1+100=", "１＋１００", " 1+100 =\n"])
def test_a_string(add, typed):
    assert add(typed) == [{"generated_text": "101"}]


@pytest.mark.parametrize("batch_size", [1, 2, None])
def test_a_list_keeps_its_order_in_any_batches(add, batch_size):
    assert add(PROBLEMS, batch_size=batch_size) == [{"generated_text": answer} for answer in ANSWERS]
    assert add([]) == []


def test_datasets_and_generators(add):
    table = datasets.Dataset.from_dict({"source": PROBLEMS, "target": ANSWERS})
    for inputs in (table, table.to_iterable_dataset(), KeyDataset(table, "source"), iter(PROBLEMS)):
        assert list(add(inputs, batch_size=2)) == [[{"generated_text": answer}] for answer in ANSWERS]


def test_a_data_frame_gets_an_answer_for_each_row(add):
    frame = pd.DataFrame({"target": ANSWERS, "source": PROBLEMS})
    assert add(frame) == add(frame[["source"]].rename(columns={"source": "sum"})) == add(PROBLEMS)
    with pytest.raises(MaskDecError, match="needs a column named source, but has target, sum"):
        add(frame.rename(columns={"source": "sum"}))


@pytest.mark.parametrize("name", ["num_beams", "num_return_sequences", "do_sample", "length_penalty", "lexicon"])
def test_none_is_no_setting(add, name):
    assert add(PROBLEMS, **{name: None}) == add(PROBLEMS)


def test_the_steps_of_any_pipeline_give_the_same_answer(add):
    assert add.postprocess(add.forward(add.preprocess("1+100"))) == add("1+100")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (" = ", "empty"),
        ("1+x", "'x'"),
        ("5-3", "'-'"),
        ("1 2+3", "space"),
        ("1<pad>+1", "'<'"),
        ("1+\udcff", "unknown"),
        ("1" * 5000, "limit is 4,096"),
        (101, "must be text"),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_errors_name_the_cause(add, text, cause):
    for inputs in (text, ["1+1", text]):
        with pytest.raises(MaskDecError, match=cause):
            add(inputs)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("12345+12345", "longer than any seen in training"),
        ("12345+1", "operand longer than any seen in training"),
        ("1+2+3", "not of a form seen in training"),
        ("007+1", "leading zero"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*cut short")
def test_unfamiliar_inputs_are_answered_with_a_warning(add, text, cause):
    with pytest.warns(MaskDecWarning, match=cause):
        assert "generated_text" in add(text)[0]


def test_a_cut_answer_is_reported(add):
    with pytest.warns(MaskDecWarning, match="cut short"):
        add("987+432", max_new_tokens=2)
