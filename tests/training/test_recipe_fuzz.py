"""Damaged recipes give a recipe or one line that names the field, and never a traceback."""

from random import Random

import pytest
import yaml

from maskdec import MaskDecError
from maskdec.training import load_recipe
from maskdec.training.models import new_model
from maskdec.training.recipe import dotted_fields, to_yaml

VALUES = [
    *(None, True, 0, -1, 3, 2.5, 10**6, 10**30, float("nan"), float("inf"), "9", "", " ", "auto", "foo", "é\n\0", "-"),
    *([], [1], ["a"], {}, {"a": 1}, {1: None}, "[", "{a: b}", "1e999", "Window(1, 1)", "(" * 300, b"\xff"),
    " | ".join(["Window(before=1, after=0)"] * 1000),
]
ROUNDS = 60
SMALL = {"model.d_model": 8, "model.ffn_dim": 8, "model.num_attention_heads": 2}


@pytest.fixture(scope="module")
def recipes(tmp_path_factory):
    file = tmp_path_factory.mktemp("fuzz") / "pairs.tsv"
    file.write_text("".join(f"{'ab' * n}\t{'ba' * n}\n" for n in range(1, 9)))
    named = {"long-addition": {}, "copy": {"data.max_length": 2}, "pairs": {"data.train": str(file)}}
    return [load_recipe(name, SMALL | overrides) for name, overrides in named.items()]


def fault(file, overrides=None):
    """The message of the recipe's error, if it has one."""
    try:
        new_model(load_recipe(file, overrides))
    except MaskDecError as error:
        assert "\n" not in str(error) and len(str(error)) < 2000
        return str(error)
    return None


@pytest.mark.filterwarnings("ignore::maskdec.MaskDecWarning")
def test_a_wrong_value_is_refused_by_the_name_of_its_field(recipes, tmp_path):
    random, file, unnamed, refused = Random(0), tmp_path / "recipe.yaml", [], 0
    for _ in range(ROUNDS):
        recipe = random.choice(recipes)
        key, value = random.choice(list(dotted_fields(recipe))), random.choice(VALUES)
        nested, (*section, name) = yaml.safe_load(to_yaml(recipe)), key.split(".")
        overrides = {key: value} if random.random() < 0.5 else {}
        if not overrides:
            (nested[section[0]] if section else nested)[name] = value
        file.write_text(yaml.safe_dump(nested))
        message = fault(file, overrides)
        refused += message is not None
        if message is not None and name not in message:
            unnamed.append(f"{key}: {value!r:.30} gave {message:.200}")
    assert not unnamed, "\n".join(sorted(unnamed))
    assert refused > ROUNDS / 2


def test_damaged_text_gives_a_recipe_or_an_error(recipes, tmp_path):
    random, file, text = Random(0), tmp_path / "recipe.yaml", to_yaml(recipes[0]).encode()
    pieces = [b"", b"\t", b"\n", b": ", b"- ", b"&a ", b"*a", b"!!set ", b"? ", b"{", b"'", b"\xff", b"---\n", b"<<: "]
    messages = set()
    for _ in range(ROUNDS // 2):
        start = random.randrange(len(text))
        file.write_bytes(text[:start] + random.choice(pieces) + text[start + random.choice([0, 1, 9, 900]) :])
        messages.add(fault(file))
    assert len(messages) > 10
