"""`tokenizer.json` alone gives the model's ids, or fails."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import STORED
from tokenizers import Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from maskdec import MaskDecTokenizer

LETTERS = [*"abße\u0301' -]^", "𐐨"]
TEXT = {"symbols": LETTERS, "arithmetic": False}
WORDS = TEXT | {"source_symbols": LETTERS, "normalization": "NFD", "framed": True, "fold_case": True}
SAYABLE = {
    "sums": {},
    "exact text": TEXT,
    "pairs": TEXT | {"source_symbols": ["a", "'"], "normalization": "NFKC", "target_separator": " "},
    "words": WORDS | {"working": ["<step>"]},
    "phones": TEXT | {"symbols": [" a", " ab", " e\u0301"], "source_separator": " ", "normalization": "NFD"},
    "cells": TEXT | {"symbols": ["|a", "|1", "| b"], "source_separator": "|"},
}
PIECES = [*LETTERS, *"10+==*  \t\n\x1c\x85\xa0\xad\ufeff１＝×−（AÉéẞſ’|x😀𐐀", "ab"]


@pytest.fixture(scope="module", params=SAYABLE)
def both(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    MaskDecTokenizer(**SAYABLE[request.param]).save_pretrained(folder)
    return AutoTokenizer.from_pretrained(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))


@given(texts=st.lists(st.lists(st.sampled_from(PIECES), max_size=8).map("".join), min_size=5, max_size=5))
def test_it_gives_the_same_ids(both, texts):
    ours, alone = both
    assert [alone.encode(text).ids for text in texts] == ours(texts).input_ids == ours.encode_texts(texts)


@pytest.mark.parametrize("settings", [{"reverse": True}, WORDS | {"feature_separator": ";"}], ids=["reversal", "tags"])
def test_it_fails_where_the_format_cannot_say_them(settings, tmp_path):
    tokenizer = MaskDecTokenizer(**settings)
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(Exception, match="alone cannot spell for this model"):
        Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    with pytest.raises(Exception, match="alone cannot spell for this model"):
        PreTrainedTokenizerFast.from_pretrained(tmp_path)
    assert AutoTokenizer.from_pretrained(tmp_path)("12+100") == tokenizer("12+100")


def test_a_stored_tokenizer_is_saved_again_with_its_steps(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(STORED / "words")
    tokenizer.save_pretrained(tmp_path)
    tokens = Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode(" Bo7x").tokens
    assert tokens[:3] + tokens[4:] == ["<bos>", "b", "o", "x", "<eos>"]
    assert tokenizer.tokenize(" Bo7x") == ["<bos>", "b", "o", "<unk>", "x", "<eos>"]
