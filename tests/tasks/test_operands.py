"""The operand rules, as data in the config, against a direct reading of them."""

import json
import re
from itertools import product

import pytest
from support import tiny_model

from maskdec import MaskDecConfig, MaskDecError, MaskDecTokenizer
from modeling_maskdec.input_checks import unfamiliarity

OPERANDS = {"+": [2, 4], "-": [2, 4], "*": [1, 2]}


def faults(text, warn_on_long_input):
    problem = re.fullmatch(r"([0-9]+)([-+*])([0-9]+)", text)
    if problem is None:
        return {"is not of a form seen in training (a+b, a-b, a*b)"}
    found, (fewest, most) = set(), OPERANDS[problem[2]]
    for operand in problem[1], problem[3]:
        if len(operand) > 1 and operand[0] == "0":
            found.add("has an operand with a leading zero, unlike any seen in training")
        if len(operand) < fewest:
            found.add(f"has an operand shorter than any seen in training ({fewest} digits)")
        if len(operand) > most and warn_on_long_input:
            found.add(f"has an operand longer than any seen in training ({len(operand):,} digits against {most})")
    return found or {None}


@pytest.mark.parametrize("warn_on_long_input", [True, False])
def test_a_config_with_only_operands_warns_as_in_format_version_1(warn_on_long_input):
    config = MaskDecConfig(trained_operands=OPERANDS, warn_on_long_input=warn_on_long_input)
    numbers, tokenizer = ["", "0", "7", "10", "07", "100", "1005", "12345", "9" * 1200], MaskDecTokenizer()
    for text in map("".join, product(numbers, ["+", "-", "*", "=", "", "+1+"], numbers)):
        assert unfamiliarity(config, tokenizer, text) in faults(text, warn_on_long_input), text


def test_the_rules_are_saved_for_code_that_knows_no_task(tmp_path):
    tiny_model(trained_operands={"+": [1, 3]}).save_pretrained(tmp_path)
    saved = json.loads((tmp_path / "config.json").read_text())
    config = MaskDecConfig(trained_warnings=saved["trained_warnings"])
    assert unfamiliarity(config, MaskDecTokenizer(), "1+2345").endswith("(4 digits against 3)")
    assert not re.search(r"\boperands?\b", (tmp_path / "input_checks.py").read_text())


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("trained_warnings", [{"search": "(", "warning": "x"}]),
        ("trained_warnings", [{"warning": "x"}]),
        ("trained_warnings", [{"search": "a", "warning": True}]),
        ("trained_operands", {"+": [3]}),
        ("trained_operands", {"+": [5, -1]}),
    ],
)
def test_a_damaged_rule_is_refused_by_name(field, value):
    with pytest.raises(MaskDecError, match=field):
        MaskDecConfig(**{field: value})
