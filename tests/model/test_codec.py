"""The tokenizer without transformers spells as the one with it."""

import inspect
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskdec import MaskDecTokenizer
from modeling_maskdec.codec import DEFAULT_SETTINGS, PlainTokenizer

WORDS = {"symbols": ["a", "e", "\u0301", "\tN", " aː", " e"], "arithmetic": False, "normalization": "NFD"}
WORDS |= {"target_separator": " ", "feature_separator": ";", "source_symbols": ["a", "e", "\u0301", "\tN"]}
SETTINGS = {
    "default": {},
    "long sums": {"reverse": True, "working": ["<row>"], "drop_leading_zeros": True},
    "pairs": WORDS | {"compose": True},
    "words": WORDS | {"framed": True, "fold_case": True, "working": ["<step>"]},
}
PIECES = [*"10+=aAé \t;N１x", " aː", "<pad>", "<row>", "<own>"]


@pytest.fixture(scope="module", params=SETTINGS)
def both(request, tmp_path_factory):
    tokenizer, folder = MaskDecTokenizer(**SETTINGS[request.param]), tmp_path_factory.mktemp("tokenizer")
    tokenizer.add_tokens(["<own>"])
    tokenizer.save_pretrained(folder)
    stored = (json.loads((folder / name).read_bytes()) for name in ("tokenizer_config.json", "tokenizer.json"))
    return tokenizer, PlainTokenizer(*stored)


@given(text=st.lists(st.sampled_from(PIECES)).map("".join), ids=st.lists(st.integers(0, 25)), target=st.booleans())
def test_both_give_the_same(both, text, ids, target):
    def behaviour(tokenizer):
        (tokens,) = tokenizer.split_texts([tokenizer.clean(text)], target)
        encoded = tokenizer.encode_texts([text], target)
        return tokens, tokenizer.unseen(tokens, target), encoded, tokenizer.decode_answer(ids)

    assert behaviour(both[0]) == behaviour(both[1])


def test_every_setting_has_the_same_default_in_both():
    parameters = inspect.signature(MaskDecTokenizer.__init__).parameters
    others = {"self", "symbols", "vocab", "kwargs"}
    assert {name: one.default for name, one in parameters.items() if name not in others} == DEFAULT_SETTINGS
