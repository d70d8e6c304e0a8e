"""The domain's data against a direct reading of it, and the limit on an answer."""

import re
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskdec import MaskDecConfig, MaskDecError
from maskdec_io.domains import growth, operand_domain, symbol_domain, text_domain
from modeling_maskdec.domain import Domain, widened
from modeling_maskdec.input_checks import answer_limits, check_symbols, widen

OPERANDS = {"+": [2, 4], "-": [2, 4], "*": [1, 2]}
NUMBERS = ["", "0", "7", "10", "07", "100", "1005", "12345", "9" * 1200]
TEXTS = list(map("".join, product(NUMBERS, ["+", "-", "*", "=", "", "+1+", "*-"], NUMBERS)))


def domain(fields, **config):
    return Domain(MaskDecConfig(domain=fields, **config))


def is_trained_on(text, limits_length):
    if not (problem := re.fullmatch(r"(0|[1-9][0-9]*)([-+*])(0|[1-9][0-9]*)", text)):
        return False
    fewest, most = OPERANDS[problem[2]]
    return all(fewest <= len(number) and (len(number) <= most or not limits_length) for number in problem.group(1, 3))


@pytest.mark.parametrize("limits_length", [True, False])
def test_sums_are_taken_in_the_form_and_the_lengths_of_training(limits_length):
    sums = domain(operand_domain(OPERANDS), warn_on_long_input=limits_length)
    assert [sums.refusal(text) is None for text in TEXTS] == [is_trained_on(text, limits_length) for text in TEXTS]


def test_other_weights_keep_the_form_and_doubt_the_lengths():
    sums = domain(operand_domain({"+": [1, 3]}) | {"other_weights": True})
    assert "second operator" in sums.refusal("1+2+3")
    assert sums.refusal("1000+1") is None and "before its weights were changed" in sums.doubt("1000+1")
    assert sums.doubt("100+1") is None


@pytest.mark.parametrize(
    ("text", "mistake"),
    [
        ("(1+2))*3", "has a ')' that closes nothing, at character 6 ('(1+2))')"),
        ("1*((2)+3", "has a '(' that is never closed, at character 3 ('1*(')"),
        ("1+1+1+1+1*(2+)+)", "lacks a number, at character 14 ('...1+1+1*(2+)')"),
    ],
)
def test_a_refusal_names_the_place_and_what_the_model_takes(text, mistake):
    fields = {"takes": "sums", "brackets": "()", "rules": [{"search": "[+*][)]", "fault": "lacks a number"}]}
    assert domain(fields).refusal(text) == f"{mistake}. This model takes sums"


def test_text_is_guessed_at_while_it_has_a_known_letter():
    words = domain(text_domain([*"abe-1\u0308", "\tN"], 4, has_tags=True, has_words=True))
    assert words.refusal([*"axb", "\tN"]) is None and "'x'" in words.doubt([*"axb", "\tN"])
    for word, fault in {"е\u0308-": "no letter that", "1-1": "no letter", "ababab": "the limit is 6"}.items():
        assert fault in words.refusal([*word, "\tN"])
    assert "has no tags" in words.refusal("ab")


@given(st.lists(st.sampled_from(TEXTS).filter(lambda text: 0 < len(text) < 20), max_size=3))
def test_a_widened_domain_takes_the_new_sources_and_all_the_old(sources):
    fields = operand_domain(OPERANDS)
    before, after = domain(fields), domain(widened(fields, sources, enough=1))
    assert not any(map(after.refusal, [*sources, *(text for text in TEXTS if not before.refusal(text))]))
    assert after.refusal("10+" + "9" * 50) and fields == operand_domain(OPERANDS)


def test_stray_rows_teach_no_form_but_a_hundred_do():
    fields = operand_domain(OPERANDS)
    for start in range(0, 100, 10):
        assert "second operator" in domain(fields).refusal("11+22+33")
        fields = widened(fields, [f"1+2+{last}" for last in range(start, start + 10)] * 2)
    assert not any("second operator" in rule["fault"] for rule in fields["rules"])


def test_training_on_longer_sums_raises_that_limit_alone():
    config = MaskDecConfig(domain=operand_domain({"+": [1, 3]}), trained_tokenizer={"reverse": True})
    widen(config, [[0, 0, 0, 1, 10, 1], [13, 10, 1, 10, 1]], [5, 2])  # 1+1000, and 1+1+<unk>
    taken = [text for text in ("1+1000", "9999+9999", "10000+1", "1+2+3", "01+1") if not Domain(config).refusal(text)]
    assert taken == ["1+1000", "9999+9999"]


def test_working_past_the_limit_is_refused_even_if_unfamiliar_input_is_allowed():
    working = {"operand": "[0-9]+", "joiner": "*", "costs": {"pairs": 2}}
    nested = domain({"brackets": "()", "working": working}, max_working_length=1000)
    assert nested.working_length("(123+1)*12+123456") == 2 * (3 + 1) * 2  # the bracket has a digit for its carry
    with pytest.raises(MaskDecError, match="needs up to 1,800 tokens of working"):
        check_symbols(nested, f"{'1' * 30}*{'1' * 30}", allow_unfamiliar=True)


@pytest.mark.parametrize("written", [lambda n: 1, lambda n: 3 * n, lambda n: 7 * n + 20, lambda n: n * (n + 1) // 2])
def test_the_answer_limit_keeps_ahead_of_the_growth_in_training(written):
    trained = range(1, 11)
    power = growth(trained, list(map(written, trained)))
    config = MaskDecConfig(trained_source_length=10, trained_target_length=written(10), trained_growth=power)
    for length in 1, 10, 64, 65, 1000:
        assert written(length) < answer_limits(config, ["a" * length])[0] <= 3 * max(written(length), length) + 160


@pytest.mark.parametrize(
    "damage",
    [
        {"rules": [{"search": "(", "fault": "x"}]},
        {"rules": [{"fault": "x"}]},
        {"rules": [{"search": "a", "fault": True}]},
        {"rules": [{"search": "a{LIMIT}", "fault": "x", "limit": "3"}]},
        {"symbols": [1]},
        {"longest": "3"},
        {"brackets": 5},
        {"working": {"operand": "a"}},
    ],
    ids=str,
)
def test_a_damaged_domain_is_refused_by_name(damage):
    with pytest.raises(MaskDecError, match="domain is not valid"):
        MaskDecConfig(domain=symbol_domain("ab", 3) | damage)
