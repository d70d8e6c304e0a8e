"""The calculator: its rule against Python, its cases against its masks, and the shipped weights."""

from itertools import islice, product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoTokenizer

import maskdec
from maskdec import MaskDecError
from maskdec.contexts import step_contexts
from maskdec.data.pairs import Pair
from maskdec.tasks.arithmetic.calculator import Calculator, working
from maskdec.training import load_recipe
from maskdec.training.models import new_model
from modeling_maskdec.cache import DecodingState
from modeling_maskdec.domain import Domain

numbers = st.sampled_from(["0123456789", "09", "1"]).flatmap(lambda digits: st.text(digits, min_size=1, max_size=30))
expressions = st.recursive(
    numbers.map(lambda number: str(int(number))),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from("+-*"), inner).map("".join),
        st.tuples(st.sampled_from("+-"), inner).map("".join),
        inner.map("({})".format),
    ),
    max_leaves=12,
)


@pytest.fixture(scope="module")
def untrained():
    return new_model(load_recipe("calculator"))


@pytest.fixture(scope="module")
def ready():
    folder = maskdec.ready_model("calculator")
    return AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)


def answers(model, tokenizer, texts, **options):
    written = model.generate(**tokenizer(texts, padding=True, return_tensors="pt"), **options)
    return tokenizer.batch_decode(written, skip_special_tokens=True)


@settings(max_examples=200)
@given(expressions)
def test_the_rule_agrees_with_python_within_the_bound_on_its_working(untrained, expression):
    model, tokenizer = untrained
    ids = tokenizer.convert_tokens_to_ids(working(expression))
    assert tokenizer.decode(ids, skip_special_tokens=True) == str(eval(expression))
    assert len(ids) <= Domain(model.config).working_length(expression)


def test_the_tasks_own_expressions_have_pythons_answers():
    pairs = [*Calculator().held_out("test"), *Calculator().pairs_of_length(20, 20)]
    assert [pair.target for pair in pairs] == [str(eval(pair.source)) for pair in pairs]


def test_exactly_the_texts_that_python_reads_as_arithmetic_are_taken(untrained):
    domain, taken = Domain(untrained[0].config), set()
    texts = ["".join(text) for length in range(1, 7) for text in product("1+-*()", repeat=length)]
    for text in texts:
        try:  # Python also has powers and tuples, and would warn of a call
            if not any(part in text for part in ("**", "()", "1(", ")(")) and isinstance(eval(text), int):
                taken.add(text)
        except SyntaxError:
            pass
    assert len(taken) > 300 and taken == {text for text in texts if domain.refusal(text) is None}


def contexts(model, tokenizer, sources, workings):
    """For each step, all that the real masks let it see as one number, and the token that it should write."""
    ids = tokenizer.get_vocab()
    labels = pad_sequence([torch.tensor([ids[token] for token in tokens]) for tokens in workings], True, -100)
    sources = pad_sequence([torch.tensor(row) for row in tokenizer.encode_texts(sources)], True, tokenizer.pad_token_id)
    numbers = step_contexts(model, sources, model.prepare_decoder_input_ids_from_labels(labels)).tolist()
    return [list(zip(row, tokens, strict=False)) for row, tokens in zip(numbers, workings, strict=True)]


def test_the_cases_hold_every_context_that_the_masks_give(untrained):
    cases, listed = iter(Calculator().proof_cases(untrained[0].config).cases), set()
    while batch := list(islice(cases, 1000)):
        rows = contexts(*untrained, [case.source for case in batch], [case.tokens for case in batch])
        listed.update(row[-1] for row in rows)
    assert len(dict(listed)) == len(listed)  # no context has two tokens
    task = Calculator(test_size=150)
    sources = [pair.source for pair in task.held_out("test") + task.pairs_of_length(6, 10)]
    sources += ["+-+(+007)*-+-00", "(((1)))*(2*(3+(4)))", "999*999-9999999+1", "0*0-0"]
    met = {step for source in sources for step in contexts(*untrained, [source], [working(source)])[0]}
    assert len(met) > 5000 and met <= listed


def test_a_pair_that_is_no_expression_has_no_working(untrained):
    with pytest.raises(MaskDecError, match="never closed"):
        Calculator().worked_ids([Pair("(1+2", "3")], untrained[1])


@pytest.mark.parametrize("options", [{}, {"num_beams": 2, "length_penalty": 0}], ids=["greedy", "beams"])
def test_the_ready_model_calculates(ready, options):
    texts = ["((-1 + 2 + 9 * 5) - (-2 + -4 + -4 * -7)) =", "1+2+3", "2*(3+4)", "-5-3", "-3+3", "7", "2*-+3", "95-102"]
    assert answers(*ready, texts, **options) == [str(eval(text.rstrip("="))) for text in texts]


def test_the_ready_model_takes_50_nested_levels(ready):
    expression = "".join(f"{level % 9 + 1}{'-+-*'[level % 4]}(" for level in range(50)) + "7" + ")" * 50
    assert answers(*ready, [expression]) == [str(eval(expression))]


def test_the_ready_model_writes_the_rules_working_and_forgets_what_is_behind_it(ready, monkeypatch):
    (model, tokenizer), kept, forget = ready, [], DecodingState.forget

    def watched(state, *arguments):
        forget(state, *arguments)
        kept.append(0 if state.steps is None else state.steps.length)

    monkeypatch.setattr(DecodingState, "forget", watched)
    expression = f"{7**30}*(1-{3**50})+" + "-".join("123456789")
    written = model.generate(**tokenizer(expression, return_tensors="pt"))[0, 1:]
    assert tokenizer.convert_ids_to_tokens(written) == working(expression)
    assert 0 < max(kept) < len(written) / 5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1+*2", "lacks a number, at character 3"),
        ("2(3)", "lacks an operator, at character 2"),
        ("(1+2", "never closed, at character 1"),
        ("1+2)", "closes nothing, at character 4"),
        ("6/3", "unknown to this model"),
        ("9" * 1500 + "*" + "9" * 1500, "max_working_length"),
    ],
    ids=lambda value: value[:12],
)
def test_what_it_cannot_answer_is_refused_before_it_runs(ready, text, cause):
    hook = ready[0].model.encoder.register_forward_pre_hook(lambda *_: pytest.fail("the model ran"))
    with hook, pytest.raises(MaskDecError, match=cause):
        answers(*ready, [text])
