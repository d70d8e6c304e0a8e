"""Subtraction and multiplication with working: the labels, and trained models through plain `generate()`."""

import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import STORED
from transformers import pipeline

from maskdec import MaskDecError
from maskdec.loading import load_model
from maskdec.tasks.arithmetic.multiplication import LongMultiplication
from maskdec.tasks.arithmetic.problems import OPERATIONS
from maskdec.tasks.arithmetic.subtraction import LongSubtraction

numbers = st.sampled_from(["0123456789", "09", "1"]).flatmap(lambda digits: st.text(digits, min_size=1)).map(int)
TASKS = {task.operators: (task, task.tokenizer(reverse=True)) for task in (LongSubtraction(), LongMultiplication())}


def number(length, seed=0):
    return random.Random(seed).randrange(10 ** (length - 1), 10**length)


@given(st.sampled_from("-*"), numbers, numbers)
def test_decoding_a_working_leaves_the_answer(operator, a, b):
    task, tokenizer = TASKS[operator]
    ids = tokenizer.convert_tokens_to_ids(["<bos>", *task.working(str(a), str(b)), "<eos>", "<pad>"])
    assert tokenizer.decode(ids, skip_special_tokens=True) == str(OPERATIONS[operator](a, b))
    assert tokenizer.decode_answer(ids[1:]) == str(OPERATIONS[operator](a, b))


def test_the_working_stays_in_its_order_beside_the_answer():
    task, tokenizer = TASKS["*"]
    ids = tokenizer.convert_tokens_to_ids(task.working("12", "39"))
    assert tokenizer.decode(ids) == "<06><03><row><18><16><04><row><answer>468"


@pytest.mark.parametrize("settings", [{}, {"num_beams": 2}], ids=["greedy", "beams"])
@pytest.mark.parametrize(
    ("name", "operator", "long"),
    [("subtraction", "-", number(150)), ("multiplication", "*", number(18))],
    ids=["-", "*"],
)
def test_a_trained_model_answers_past_its_training_lengths(name, operator, long, settings):
    model, tokenizer = load_model(STORED / f"long-{name}")
    operands = [(long, long), (long, long + 1), (0, long), (long, 0), (7, 10**12 - 1), (12, 34)]
    for batch in operands, operands[1:2]:  # a single long row is decoded in parallel
        inputs = tokenizer([f"{a}{operator}{b}" for a, b in batch], padding=True, return_tensors="pt")
        answers = tokenizer.batch_decode(model.generate(**inputs, **settings), skip_special_tokens=True)
        assert answers == [str(OPERATIONS[operator](a, b)) for a, b in batch]


def test_working_past_the_limit_is_refused_before_the_model_runs():
    model, tokenizer = load_model(STORED / "long-multiplication")
    model.model.encoder.register_forward_pre_hook(lambda *_: pytest.fail("the model ran"))
    problem = f"{number(1500)}*{number(1500)}"
    with pytest.raises(MaskDecError, match="max_working_length"):
        model.generate(torch.tensor([tokenizer(problem).input_ids]))
    with pytest.raises(MaskDecError, match="max_working_length"):
        pipeline("maskdec", model, tokenizer=tokenizer)(problem)
