import datasets
import pandas as pd
import pytest
from transformers import GenerationConfig, pipeline
from transformers.pipelines.pt_utils import KeyDataset

from maskdec import MaskDecError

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


def test_an_unfamiliar_input_is_answered_only_on_request(add):
    with pytest.raises(MaskDecError, match="over 4 digits"):
        add("12345+1")
    assert add("12345+1", allow_unfamiliar=True) == [{"generated_text": "12346"}]


@pytest.mark.parametrize("limit", [{"max_new_tokens": 4}, {"generation_config": GenerationConfig(max_length=5)}])
def test_a_cut_answer_is_an_error(add, limit):
    assert add("987+2", **limit) == [{"generated_text": "989"}]
    with pytest.raises(MaskDecError, match=r"'987\+432' was cut at the limit of 4 tokens"):
        add(["1+1", "987+432"], **limit)
