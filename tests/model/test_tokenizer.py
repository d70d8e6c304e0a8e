import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unicodedata import normalize

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BOS, EOS, PAD, UNK
from transformers import AutoTokenizer

from maskdec import MaskDecError, MaskDecTokenizer

TOKENIZER_FILES = Path(__file__).parents[2] / "tokenizer_files"
SYMBOLS = "-*a !t̪ː.\n한<>pd"
BOTH_WAYS = [MaskDecTokenizer(SYMBOLS, reverse, arithmetic=False) for reverse in (False, True)]
both_ways = pytest.mark.parametrize("tokenizer", BOTH_WAYS, ids=["written", "reversed"])


@pytest.mark.parametrize("load", [MaskDecTokenizer, lambda: AutoTokenizer.from_pretrained(TOKENIZER_FILES)])
def test_worked_examples(load):
    tokenizer = load()
    assert type(tokenizer) is MaskDecTokenizer
    special = tokenizer.pad_token_id, tokenizer.unk_token_id, tokenizer.bos_token_id, tokenizer.eos_token_id
    assert special == (12, 13, 14, 15)
    assert tokenizer("0123456789+=0").input_ids == [*range(12), 0]
    assert tokenizer("1+100", padding="max_length", max_length=7).input_ids == [1, 10, 1, 0, 0, 12, 12]
    assert tokenizer("<bos>101<eos>").input_ids == [14, 1, 0, 1, 15]
    assert tokenizer("1+100", text_target="101").labels == [1, 0, 1, 15]
    assert tokenizer("1x").input_ids == [1, UNK]


def test_the_shipped_files_equal_the_code(tmp_path):
    MaskDecTokenizer().save_pretrained(tmp_path)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        saved, shipped = (json.loads((folder / name).read_text()) for folder in (tmp_path, TOKENIZER_FILES))
        saved.pop("auto_map", None)  # the shipped files come without a copy of the code
        assert shipped == saved


@both_ways
@given(text=st.text(SYMBOLS + "0123456789+=") | st.sampled_from(["a !", "t̪ aː .", "<bos>12<eos><pad>", "1<unk>2"]))
def test_round_trip(tokenizer, text):
    assert tokenizer.decode(tokenizer.encode(text)) == text
    assert tokenizer.convert_tokens_to_string(tokenizer.tokenize(text)) == text


@both_ways
@given(text=st.text() | st.sampled_from(["1<pad>2", ">dap<", "<eos>"]))
def test_the_bulk_encoder_equals_the_backend(tokenizer, text):
    expected = tokenizer(text, text_target=text, split_special_tokens=True)
    assert tokenizer.encode_texts([text]) == [expected.input_ids]
    assert tokenizer.encode_texts([text], target=True) == [expected.labels]
    assert not {PAD, BOS, EOS} & set(expected.input_ids)


def test_reversal_leaves_special_tokens_and_padding_in_place():
    tokenizer = MaskDecTokenizer(reverse=True)
    batch = tokenizer(["12+345", "6"], text_target=["357", "-8"], padding=True)
    assert batch.input_ids == [[5, 4, 3, 10, 2, 1], [6] + [PAD] * 5]
    assert batch.labels == [[7, 5, 3, EOS], [8, 16, EOS, PAD]]
    assert tokenizer.decode([BOS, 7, 5, 3, EOS, PAD]) == "<bos>357<eos><pad>"
    assert tokenizer(text_target="1234", truncation=True, max_length=3).input_ids == [4, 3, EOS]


def test_text_that_spells_a_special_token_backwards_stays_text():
    tokenizer = BOTH_WAYS[1]
    assert tokenizer.decode(tokenizer.encode(">dap<"), skip_special_tokens=True) == ">dap<"


@both_ways
def test_saving_copying_and_pickling(tokenizer, tmp_path):
    tokenizer(["1", "22"], padding=True, truncation=True, max_length=2)
    tokenizer.save_pretrained(tmp_path)
    for twin in (
        AutoTokenizer.from_pretrained(tmp_path),
        copy.deepcopy(tokenizer),
        pickle.loads(pickle.dumps(tokenizer)),
    ):
        assert twin("12 a한", text_target="34") == tokenizer("12 a한", text_target="34")


def test_threads_do_not_share_the_target_mode_or_padding():
    tokenizer = MaskDecTokenizer()

    def encode(index):
        if index % 2:
            return tokenizer(["12"] * 20, padding="max_length", max_length=4).input_ids == [[1, 2, PAD, PAD]] * 20
        return tokenizer(text_target=["12"] * 20).input_ids == [[1, 2, EOS]] * 20

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(encode, range(600)))


def test_an_error_does_not_leave_the_target_mode_on():
    tokenizer = MaskDecTokenizer()
    with pytest.raises(ValueError, match="text input"):
        tokenizer(text_target=5)
    assert tokenizer.encode("1") == [1]


@pytest.mark.parametrize(
    ("typed", "cleaned"),
    [(" 1 +\t100 = \r\n", "1+100"), ("１＋１００", "1+100"), ("7 × 8 − 1", "7*8-1"), ("1 2", "1 2"), ("2²", "2²")],
)
def test_clean(typed, cleaned):
    assert MaskDecTokenizer().clean(typed) == cleaned
    assert MaskDecTokenizer(arithmetic=False).clean(typed) == typed
    for tokenizer in MaskDecTokenizer(), MaskDecTokenizer(reverse=True):
        assert tokenizer(typed, text_target=" 34\n") == tokenizer(cleaned, text_target="34")


@pytest.mark.parametrize("typed", [" it's", "it's \r\n", "\xa0it’s", "\ufeffi\xadt's", "IT'S"])
def test_what_is_no_part_of_a_word_is_dropped(typed):
    letters = list("it's ")
    tokenizer = MaskDecTokenizer(letters, False, False, normalization="NFD", source_symbols=letters, fold_case=True)
    assert tokenizer.tokenize(typed) == list("it's")


def test_spaces_stay_where_they_are_data_and_go_around_tags():
    exact = MaskDecTokenizer("a ’", arithmetic=False, source_symbols=list("a ’"), target_symbols=list("a "))
    assert exact.tokenize(" a’ ") == list(" a’ ") and len(exact(text_target=" a ").input_ids) == 4
    tagged = MaskDecTokenizer(["a", "\tN"], arithmetic=False, feature_separator=";", normalization="NFD")
    assert tagged.tokenize(" a \t N\n") == ["a", "\tN"]


def test_a_tokenizer_with_spaces_or_separators_reads_no_sums():
    assert MaskDecTokenizer("a ").tokenize("a a") == ["a", " ", "a"]
    assert len(MaskDecTokenizer([" a"], target_separator=" ")(text_target="a a").input_ids) == 3


def test_a_plain_tokenizer_gives_offsets():
    assert MaskDecTokenizer()("1+2", return_offsets_mapping=True).offset_mapping == [(0, 1), (1, 2), (2, 3)]


def test_symbols_are_characters():
    with pytest.raises(MaskDecError, match="one character"):
        MaskDecTokenizer(["ab"])


@pytest.mark.parametrize("reverse", [False, True])
@given(
    word=st.text("aé한 ", min_size=1, max_size=6).filter(lambda word: word == word.strip()),
    tags=st.lists(st.sampled_from(["V", "PST", "a"]), min_size=1, max_size=3),
    phones=st.lists(st.sampled_from(["a", "aː", "t͡ʃ", "1"]), min_size=1, max_size=6),
)
def test_letters_tags_and_phones_survive_saving(saved_for_pairs, reverse, word, tags, phones):
    tokenizer, source, target = saved_for_pairs[reverse], f"{word}\t{';'.join(tags)}", " ".join(phones)
    encoded = tokenizer(source, text_target=target)
    assert len(encoded.input_ids) == len(normalize("NFD", word)) + len(tags)
    assert len(encoded.labels) == len(phones) + 1
    assert not set(encoded.input_ids) & set(encoded.labels)  # the letter, the tag and the phone `a` differ
    assert tokenizer.batch_decode([encoded.input_ids, encoded.labels], skip_special_tokens=True) == [source, target]
    assert tokenizer.encode_texts([normalize("NFD", source)]) == [encoded.input_ids]
    assert tokenizer.encode_texts([target], target=True) == [encoded.labels]


@pytest.fixture(scope="module")
def saved_for_pairs(tmp_path_factory):
    symbols = [*normalize("NFD", "aé한 "), "\tV", "\tPST", "\ta", " a", " aː", " t͡ʃ", " 1"]
    settings = {"target_separator": " ", "feature_separator": ";", "normalization": "NFD", "compose": True}
    folders = {reverse: tmp_path_factory.mktemp("tokenizer") for reverse in (False, True)}
    for reverse, folder in folders.items():
        MaskDecTokenizer(symbols, reverse, arithmetic=False, **settings).save_pretrained(folder)
    return {reverse: AutoTokenizer.from_pretrained(folder) for reverse, folder in folders.items()}
