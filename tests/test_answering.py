"""Lookup, sentences, written lexicons and calibrated scores, with a small model that pronounces made-up words."""

import json
import math
import re
import subprocess
import sys
import warnings
from itertools import product
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import pipeline

import maskdec_cli
from maskdec import MaskDecError, MaskDecWarning
from maskdec.data.pairs import read_pairs
from maskdec.hub.card import describe_model, render_card
from maskdec.loading import load_model
from maskdec.training import load_recipe, train
from maskdec.training.models import new_model
from modeling_maskdec.answering import Answerer, Output, batches_by_length

pytestmark = pytest.mark.filterwarnings("error::maskdec.MaskDecWarning")

RELEASED = Path(__file__).parent / "released" / "v1"
MODEL = str(RELEASED / "pairs")
LEXICON = ";;; in capitals\nBOX 0.25 B AO K S\nBOX(1) 0.75 B AA K S\nIT'S 1.0 IH T S\nÉTÉ 1.0 EY T EY\n"


@pytest.fixture(scope="module")
def pipe():
    return pipeline("maskdec", model=MODEL)


@pytest.fixture
def lexicon(tmp_path):
    (tmp_path / "lexicon.txt").write_text(LEXICON, encoding="utf-8-sig", newline="\r\n")
    return str(tmp_path / "lexicon.txt")


@pytest.fixture
def predict(capsys):
    def predict(*arguments, model=MODEL):
        capsys.readouterr()
        status = maskdec_cli.main(["predict", str(model), *map(str, arguments)])
        out, err = capsys.readouterr()
        return status, out.splitlines(), err.splitlines()

    return predict


def texts(answers):
    return [answer["generated_text"] for answer in answers]


def test_listed_words_come_from_the_lexicon_and_others_from_the_model(pipe, predict, lexicon):
    words, expected = ["box", "dish", "It's", "e\u0301te\u0301"], ["B AA K S", "d i ʃ", "IH T S", "EY T EY"]
    answers = pipeline("maskdec", model=MODEL, lexicon=lexicon)(words)
    assert texts(answers) == texts(pipe(words, lexicon=lexicon)) == expected
    assert [answer.get("looked_up") for answer in answers] == [True, None, True, True]
    assert predict(*words, "--lexicon", lexicon) == (0, expected, [])
    assert predict("box", "--lexicon", lexicon, "--n-best", 3)[1] == ["B AA K S\t-0.2877\tB AO K S\t-1.3863"]


def test_a_lexicon_can_be_a_mapping_pairs_or_a_table(pipe, predict, tmp_path):
    (table := tmp_path / "own.csv").write_text("word,ipa\nBox,name\nMock,name\nbox,thing\n")
    for given_as in {"Box": "name", "Mock": "name", "box": "thing"}, read_pairs(table), table:
        assert texts(pipe(["Box", "box", "mock"], lexicon=given_as)) == ["name", "thing", "m o k"]
    assert predict("Box", "box", "mock", "--lexicon", table)[1] == ["name", "thing", "m o k"]
    with pytest.raises(MaskDecError, match="its answer as text"):
        pipe("box", lexicon={"box": ["b", "o"]})


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("aligner.tsv", b"box\t0.2\tb o\nbox\t0.8\tb a\n", []),
        ("utf-16.txt", "box b a\n".encode("utf-16"), ["--data.encoding", "utf-16"]),
        ("table.txt", b"b a,box\n", ["--source-column", 2, "--target-column", 1]),
    ],
)
def test_the_command_reads_a_lexicon_as_training_does(predict, tmp_path, name, content, options):
    (tmp_path / name).write_bytes(content)
    assert predict("box", "--lexicon", tmp_path / name, *options) == (0, ["b a"], [])


def test_a_saved_pipeline_holds_no_word_of_its_lexicon(lexicon, tmp_path):
    pipeline("maskdec", model=MODEL, lexicon=lexicon).save_pretrained(tmp_path / "saved")
    assert not any(b"EY T EY" in file.read_bytes() for file in (tmp_path / "saved").iterdir())


def test_a_sentence_keeps_its_punctuation(pipe, predict, lexicon):
    sentence, spoken = ' "It’s  dish-mock,dish!" ', '" IH T S | d i ʃ - m o k , d i ʃ ! "'
    (answer,) = pipe(sentence, sentences=True, lexicon=lexicon, return_scores=True)
    assert answer["generated_text"] == spoken
    assert [word["word"] for word in answer["words"]] == ["It’s", "dish", "mock", "dish"]
    alone = pipe(["dish", "mock", "dish"], return_scores=True)
    assert answer["score"] == pytest.approx(sum(word["score"] for word in alone), abs=1e-4)
    status, out, (error,) = predict(sentence, "box " + "a" * 5000, "...", " ", "--sentences", "--lexicon", lexicon)
    assert (status, out) == (2, [spoken, "", ". . .", ""]) and "input 2" in error


def test_the_network_sees_each_distinct_word_once(pipe):
    seen = []

    def network(rows, limit):
        seen.extend(rows)
        return [[Output([pipe.tokenizer.eos_token_id])] for _ in rows]

    answerer = Answerer(pipe.model.config, pipe.tokenizer, network, sentences=True)
    answerer(["box box, dish", "dish"])
    answerer(["mock box"])
    assert sorted(seen) == sorted(pipe.tokenizer.encode_texts(["box", "dish", "mock"]))


def test_the_network_sees_a_sentences_tags_with_each_word(tmp_path):
    stems = map("".join, product("abcd", repeat=3))
    (tmp_path / "forms.tsv").write_text("".join(f"{stem}\t{stem}s\tN;PL\n" for stem in stems))
    model, tokenizer = new_model(load_recipe("words", {"data.train": tmp_path / "forms.tsv", "data.feature_column": 3}))
    forms = {tuple(tokenizer.encode_texts([f"{stem}\tN;PL"])[0]): f"{stem}s" for stem in ("cab", "dad")}

    def network(rows, limit):
        return [[Output(tokenizer.encode_texts([forms[tuple(row)]], target=True)[0])] for row in rows]

    (answers,) = Answerer(model.config, tokenizer, network, sentences=True)(["cab, dad\tN;PL"])
    assert texts(answers) == ["cabs, dads"]


def test_outputs_that_read_alike_are_one_answer(pipe):
    first, second = pipe.tokenizer.encode_texts(["b", "d"], target=True)
    outputs = [Output(ids, math.log(share)) for ids, share in [(first, 0.4), (second, 0.3), (second, 0.2)]]
    (best,) = Answerer(pipe.model.config, pipe.tokenizer, lambda *_: [outputs], n_best=3, scored=True)(["box"])
    assert (texts(best), [math.exp(one["score"]) for one in best]) == (["d", "b"], pytest.approx([0.5, 0.4]))
    assert len(pipe("box", do_sample=True, top_k=1, num_return_sequences=3)) == 3


@given(st.lists(st.integers(1, 20) | st.integers(1, 20_000)), st.integers(1, 300), st.integers(1, 16))
def test_batches_are_bounded_by_tokens(lengths, batch_size, beams):
    batches = list(batches_by_length(lengths, batch_size, beams))
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    for batch in batches:
        rows, width = len(batch) * beams, max(lengths[index] for index in batch)
        assert len(batch) == 1 or (len(batch) <= batch_size and rows * width <= 2**16 and rows * width**2 <= 2**25)


def test_a_written_lexicon_has_each_word_once_and_reads_back(predict, lexicon, tmp_path):
    status, out, err = predict("dish", "", "mock", "dish", "a box", "--as-lexicon")
    assert (status, out) == (2, ["dish\td i ʃ", "mock\tm o k"])
    assert err[-1].startswith("error: input 5: 'a box' has a space")

    status, out, _ = predict("box dish box", "--as-lexicon", "--sentences", "--n-best", 2, "--lexicon", lexicon)
    assert (status, out[:3]) == (0, ["box\t1.0000\tB AA K S", "box\t0.3333\tB AO K S", "dish\t1.0000\td i ʃ"])
    assert len(out) == len(set(out)) == 4 and 0 < float(out[3].split()[1]) < 1
    (tmp_path / "lexiconp.txt").write_text("\n".join(out), encoding="utf-8")
    assert read_pairs(tmp_path / "lexiconp.txt") == [tuple(line.split("\t")[::2]) for line in out]


def test_training_calibrates_scores_on_the_validation_words(predict, tmp_path, capsys):
    """Label smoothing leaves the model at about 2/3 for every word, and these targets make it right on about 9/10."""
    words = read_pairs(RELEASED / "words.tsv")
    pairs = words[::3]
    rows = [f"{word}\t{phones}{' t' * (number % 10 == 0)}\n" for number, (word, phones) in enumerate(pairs)]
    (tmp_path / "dev.tsv").write_text("".join(rows), encoding="utf-8")
    rows = [f"{word}\t{phones}\n" for word, phones in words if (word, phones) not in pairs]
    (tmp_path / "train.tsv").write_text("".join(rows), encoding="utf-8")
    settings = {"data.train": tmp_path / "train.tsv", "data.validation": tmp_path / "dev.tsv"}
    settings |= {"data.test": tmp_path / "dev.tsv", "training.precision": "fp32"}
    with warnings.catch_warnings(action="ignore", category=MaskDecWarning):  # such as that the two files overlap
        results = train(load_recipe(RELEASED / "pairs" / "recipe.yaml", settings), tmp_path / "run")
    fit, right = results["calibration"], results["validation"]["exact_match"]
    assert fit["temperature"] < 1 and fit["error"] < fit["error_before"]

    model, tokenizer = load_model(tmp_path / "run")
    batch = tokenizer(["box"], text_target=["b o k s"], return_tensors="pt")
    tokens = torch.distributions.Categorical(logits=model(**batch).logits / fit["temperature"])
    answer, score = predict("box", "--n-best", 1, model=tmp_path / "run")[1][0].split("\t")
    assert (answer, float(score)) == ("b o k s", pytest.approx(tokens.log_prob(batch["labels"]).sum().item(), abs=1e-3))
    lines = predict(*(word for word, _ in pairs), "--n-best", 1, model=tmp_path / "run")[1]
    assert sum(math.exp(float(line.split("\t")[1])) for line in lines) / len(lines) == pytest.approx(right, abs=0.05)

    card = render_card("me/words", describe_model(tmp_path / "run", model, tokenizer))
    assert f"by {100 * fit['error']:.1f} points" in card
    with warnings.catch_warnings(action="ignore", category=MaskDecWarning):
        continued, _ = new_model(load_recipe(tmp_path / "run" / "recipe.yaml"), (model, tokenizer))
    assert continued.config.trained_temperature is None  # its weights are about to change

    command = ["evaluate", str(tmp_path / "run"), "--data", str(tmp_path / "dev.tsv")]
    assert maskdec_cli.main([*command, "--json", "--plot", str(tmp_path / "lengths.svg")]) == 0
    assert json.loads(capsys.readouterr().out)["calibration_error"] == pytest.approx(fit["error"], abs=1e-3)
    assert maskdec_cli.main(command) == 0
    assert f"calibration error  {fit['error']:.1%}" in capsys.readouterr().out
    counts = re.findall(r"<!-- \((\d+)\) -->", (tmp_path / "lengths.svg").read_text())
    lengths = [len(word) for word, _ in pairs]
    assert list(map(int, counts)) == [lengths.count(length) for length in sorted(set(lengths))]


def test_all_around_the_network_needs_no_torch():
    code = """
import sys, maskdec_cli.predict, modeling_maskdec.answering, modeling_maskdec.codec
assert not sys.modules.keys() & {"maskdec", "torch", "transformers"}
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_long_line_with_few_operators_is_not_too_costly(predict):
    assert predict("9" * 5000 + "+1", model=RELEASED / "long-addition") == (0, ["1" + "0" * 5000], [])
