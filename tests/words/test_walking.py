"""What holds by construction, and so under any weights."""

from itertools import product

import pytest
import torch
from support import tiny_model
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from words.languages import made_up_words

from maskdec import MaskDecError, MaskDecTokenizer, audit_model
from maskdec.training.recipe_files import recipe_values

LETTERS, TAGS, PHONES = list("abcehinostx"), ["\tN", "\tV"], [" a", " k", " s"]
MOST = 3
SEARCHES = {
    "greedy": {},
    "stock greedy": {"output_scores": True},
    "no cache": {"use_cache": False},
    "static cache": {"cache_implementation": "static"},
    "beams": {"num_beams": 4, "num_return_sequences": 4},
    "sampling": {"do_sample": True, "temperature": 5.0, "top_k": 0, "num_return_sequences": 4},
}


def walker(favourite=None, **settings):
    """Random weights, which may be set on writing one token for ever."""
    spelling = {"target_separator": " ", "feature_separator": ";", "source_symbols": LETTERS + TAGS}
    tokenizer = MaskDecTokenizer(
        LETTERS + TAGS + PHONES, arithmetic=False, working=["<step>"], framed=True, fold_case=True, **spelling
    )
    vocabulary = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    recipe = {key[6:]: value for key, value in recipe_values("words", {}).items() if key.startswith("model.")}
    recipe = {name: value for name, value in recipe.items() if value != "auto"} | settings
    model = tiny_model(**recipe, vocabulary=vocabulary, vocab_size=len(vocabulary), max_symbols_per_letter=MOST)
    if favourite:
        model.lm_head.bias.data[vocabulary.index(favourite)] = 100
    return model, tokenizer


@pytest.mark.filterwarnings("error:An answer was cut")
@pytest.mark.parametrize("favourite", [None, "<step>", "<eos>", "<pad>", "<unk>", " a"])
@pytest.mark.parametrize("search", SEARCHES)
def test_every_letter_is_visited_once_and_the_answer_is_bounded_and_not_empty(search, favourite):
    model, tokenizer = walker(favourite)
    sources = ["x", "bcs", "shine\tN;V"]
    written = model.generate(**tokenizer(sources, padding=True, return_tensors="pt"), **SEARCHES[search])
    for row, source in zip(written.unflatten(0, (len(sources), -1)), sources, strict=True):
        for ids in row:
            answer, end, _ = tokenizer.decode(ids[1:]).partition("<eos>")
            tokens = tokenizer.convert_ids_to_tokens(ids[1:].tolist())
            *runs, rest = "".join("|" if one == "<step>" else "." for one in tokens[: tokens.index(end)]).split("|")
            assert len(runs) == len(source.partition("\t")[0]) and rest == ""
            assert 1 <= max(map(len, runs)) <= MOST
            assert not any(token in answer for token in ("<pad>", "<bos>", "<unk>"))


@pytest.mark.parametrize("favourite", ["<step>", "<unk>", " a"])
@pytest.mark.parametrize("search", ["greedy", "beams", "sampling"])
@pytest.mark.parametrize("copies", [False, True])
def test_an_unknown_letter_is_copied_exactly_once_or_never(copies, search, favourite):
    model, tokenizer = walker(favourite, copies_unknown_letters=copies)
    inputs = tokenizer("ЖaΩΩb\tUNKNOWN", return_tensors="pt")
    for ids in model.generate(**inputs, **SEARCHES[search], allow_unfamiliar=True).tolist():
        runs = " ".join(map(str.strip, tokenizer.convert_ids_to_tokens(ids[1:]))).split("<step>")[:-1]
        assert [run.count("<unk>") for run in runs] == [copies, 0, copies, copies, 0]
        assert max(len(run.split()) for run in runs) <= MOST


def test_the_work_is_linear_in_the_length():
    model, tokenizer = walker()

    def operations(length):
        source = tokenizer("a" * length + "\tV", return_tensors="pt")
        fed = torch.tensor([tokenizer.convert_tokens_to_ids(["<bos>", *[" a", "<step>"] * length])])
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            model(**source, decoder_input_ids=fed, use_cache=False)
        return counter.get_total_flops()

    assert operations(2000) < 4.5 * operations(500)


def test_padding_the_cache_and_the_loop_change_no_answer():
    model, tokenizer = walker()
    sources = [*made_up_words(3, [2, 5], seed=1), made_up_words(1, [40], seed=1)[0] + "\tV"]

    def answers(texts, side="right", **settings):
        inputs = tokenizer(texts, padding=True, padding_side=side, return_tensors="pt")
        return [text.replace("<pad>", "") for text in tokenizer.batch_decode(model.generate(**inputs, **settings))]

    alone = [answers([source])[0] for source in sources]
    for side, settings in product(("left", "right"), ({}, {"use_cache": False})):
        assert answers(sources, side, **settings) == alone


def test_a_step_sees_the_letters_around_its_head_and_the_tags():
    model, tokenizer = walker()
    source = tokenizer("abcehinost\tN;V", return_tensors="pt")
    fed = torch.tensor([tokenizer.convert_tokens_to_ids(["<bos>", " a", *["<step>"] * 4, " k"])])
    seen = model(**source, decoder_input_ids=fed, output_attentions=True).cross_attentions[0][0].sum(0) > 0
    texts = [tokenizer.decode(source["input_ids"][0, keys]) for keys in seen]
    windows = ["<bos>abc", "<bos>abc", "<bos>abce", "abceh", "bcehi", "cehin", "cehin"]
    assert texts == [f"{window}\tN;V" for window in windows]


def test_the_tokenizer_frames_letters_and_folds_only_a_case_that_training_lacked():
    tokenizer = MaskDecTokenizer("aAbÉ", arithmetic=False, source_symbols=list("aAbÉ"), framed=True, fold_case=True)
    for as_text in False, True:
        ids = tokenizer("aABé7ß", split_special_tokens=as_text)["input_ids"]
        assert tokenizer.decode(ids) == "<bos>aAbÉ<unk><unk><eos>"
        assert [ids] == tokenizer.encode_texts(["aABé7ß"])


def test_a_walking_model_needs_its_counters_and_its_mark():
    with pytest.raises(MaskDecError, match="lacks <step>"):
        tiny_model(max_symbols_per_letter=2)
    with pytest.raises(MaskDecError, match="the counter run"):
        vocabulary = walker()[0].config.vocabulary
        counters = {"head": 'Count("<step>")', "part": 'Count("<eos>")'}
        tiny_model(vocabulary=vocabulary, vocab_size=len(vocabulary), counters=counters, max_symbols_per_letter=2)


def test_the_audit_passes(speaker):
    report = audit_model(speaker[0])
    assert report.passed, report
