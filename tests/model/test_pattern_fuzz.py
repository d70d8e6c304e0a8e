"""Any text is a working pattern or counter, or gets a MaskDecError."""

from contextlib import suppress

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import tiny_model

from maskdec import MaskDecError
from modeling_maskdec.patterns import PATTERNS, parse_counter, parse_pattern
from modeling_maskdec.spelling import DEFAULT_VOCABULARY

NAMES = [
    *("before", "after", "first", "tokens", "sees_all", "sees", "since", "from_end"),
    *("position", "place", "segment", "row", "ids", "is_token", "order", "self"),
]
VALUES = [
    *("0", "1", "2", "10", "17", "18", "-1", "1.5", "1j", "99999999", "2**40", "True", "None", "...", "x"),
    *("{}", "{1}", "{1:2}", "()", "[]", "[0]", "[[]]", "[[0],[1]]", "[[-1]]"),
    *("[None]", "b'+'", "''", "'+'", "'<pad>'", "'?'", "['+',3]", "'row'", "'row-1'", "'position+2'", "'place+'"),
    *("'row+99999999999'", "'position+²'", "9" * 30, "*[1]", "**{}", "Count()"),
]
values = st.sampled_from(VALUES)
arguments = st.lists(values | st.builds("{}={}".format, st.sampled_from(NAMES), values), max_size=3).map(", ".join)
calls = st.builds("{}({})".format, st.sampled_from([*PATTERNS, "Count"]), arguments)
joined = st.recursive(calls, lambda parts: st.builds("({} {} {})".format, parts, st.sampled_from("|&+"), parts))
mutated = st.builds(
    lambda text, at, new: text[:at] + new + text[at + 1 :], joined, st.integers(0, 40), st.text(max_size=2)
)
SOURCE = torch.tensor([[1, 10, 2, 3]])


@settings(max_examples=300)
@given(calls | joined | mutated | st.text(), st.sampled_from(["decoder_pattern", "cross_pattern", "encoder_bias"]))
def test_text_in_a_config_runs_or_is_refused(text, field):
    for parse in parse_pattern, parse_counter:
        try:
            parsed = parse(text, DEFAULT_VOCABULARY)
        except MaskDecError:
            continue
        assert parse(repr(parsed)) == parsed
        counter, pattern = (text, "At(row='row')") if parse is parse_counter else ("Count('+')", text)
        with suppress(MaskDecError):
            model = tiny_model(counters={"row": counter}, encoder_layers=1, decoder_layers=1, **{field: pattern})
            assert model.generate(SOURCE, max_new_tokens=3).shape[1] > 1


@pytest.mark.parametrize("parse", [parse_pattern, parse_counter])
@pytest.mark.parametrize(
    "text",
    [
        "(" * 100_000,
        "-" * 100_000 + "1",
        "Count(" + "[" * 150 + "]" * 150 + ")",
        "Strided(" + "9" * 100_000 + ")",
        "Strided(2)" + ".a" * 100_000,
        "Strided(" + "1+" * 100_000 + "1)",
        " | ".join(["Strided(2)"] * 1000),
        "Strided(9**9**9**9)",
        "Count('\0')",
        "Count('\ud800')",
    ],
    ids=range(10),
)
def test_huge_deep_or_strange_text_is_refused_briefly(parse, text):
    with pytest.raises(MaskDecError) as refusal:
        parse(text, DEFAULT_VOCABULARY)
    assert len(str(refusal.value)) < 600
