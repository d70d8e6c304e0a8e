"""The `pairs` recipe, from a user's file to answers."""

import json
import shutil
import unicodedata
from random import Random

import pytest
import torch
from datasets import Dataset, DatasetDict
from torch.distributions import Categorical, kl_divergence
from transformers import pipeline

from maskdec import MaskDecError, MaskDecWarning
from maskdec.tasks.pairs import PairCorpus
from maskdec.training import load_recipe, train
from maskdec.training.ancestry import Ancestry
from maskdec.training.batches import Examples
from maskdec.training.learner import Learner
from maskdec.training.models import new_model
from maskdec.training.processes import Processes
from maskdec.training.sizing import sized_for
from maskdec_cli import main

SOUNDS = {"a": "aː", "é": "e", "k": "kʰ", "s": "ʃ", "t": "t"}
QUICK = {"model.d_model": 16, "model.ffn_dim": 16, "training.steps": 4, "training.evaluate_every": 2}


def words(count):
    random, found = Random(0), {}
    while len(found) < count:
        found["".join(random.choices(list(SOUNDS), k=random.randint(2, 5)))] = None
    return list(found)


def spoken(word):
    return " ".join(SOUNDS[letter] for letter in word)


def write(path, rows):
    path.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
    return str(path)


def flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    """A model that pronounces words, and adds an ending when they are tagged as plural."""
    folder = tmp_path_factory.mktemp("speaker")
    rows = [(word, spoken(word) + end, tags) for word in words(300) for end, tags in (("", "N;SG"), (" z", "N;PL"))]
    settings = {
        "data.train": write(folder / "train.tsv", rows[:-40]),
        "data.test": write(folder / "test.tsv", rows[-40:]),
    }
    settings |= {"data.target_separator": " ", "data.feature_column": 3, "training.precision": "fp32"}
    settings |= {"model.d_model": 32, "model.ffn_dim": 64, "model.dropout": 0, "training.steps": 300}
    assert main(["train", "pairs", *flags(settings), "--output", str(folder / "run")]) == 0
    return folder


def test_a_file_becomes_a_model_that_answers_unseen_words(speaker, capsys):
    assert main(["evaluate", str(speaker / "run"), "--data", str(speaker / "test.tsv"), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores == json.loads((speaker / "run" / "metrics.json").read_text())["test"]
    assert scores["examples"] == 40 and scores["exact_match"] >= 0.9


def test_the_pipeline_reads_tags_and_either_unicode_form(speaker):
    inputs = ["két\tN;SG", unicodedata.normalize("NFD", "két\tN;PL"), {"source": "két", "features": "N;PL"}]
    answers = pipeline("maskdec", model=str(speaker / "run"))(inputs)
    assert [answer["generated_text"] for answer in answers] == ["kʰ e t", "kʰ e t z", "kʰ e t z"]


def test_a_word_with_a_new_letter_gets_a_guess_and_one_without_tags_is_refused(speaker):
    speak = pipeline("maskdec", model=str(speaker / "run"))
    with pytest.warns(MaskDecWarning, match="no source had in training: 'x'"):
        assert speak("kax\tN;SG")[0]["generated_text"]
    with pytest.raises(MaskDecError, match="has no tags"):
        speak("kat")


def test_evaluate_counts_confusions_by_phone_and_names_unseen_ones(speaker, tmp_path, capsys):
    data = write(tmp_path / "odd.tsv", [("kat", "ɡʷ aː t", "N;SG"), ("két", "ɡʷ e t ə", "N;SG")])
    assert main(["evaluate", str(speaker / "run"), "--data", data]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"symbol error rate 42.9%", "2 'ɡʷ' as 'kʰ'", "1 'ə' left out", "2 in targets: 'ɡʷ' (2), 'ə' (1)"} <= set(
        lines
    )


def test_validation_counts_a_word_once_and_takes_any_of_its_answers(speaker, tmp_path):
    rows = [(word, spoken(word) + end, "N;SG") for word in words(320)[-20:] for end in (" t t", "")]
    settings = {"data.train": speaker / "train.tsv", "data.validation": write(tmp_path / "dev.tsv", rows)}
    settings |= {"data.test": settings["data.validation"], "data.target_separator": " ", "data.feature_column": 3}
    settings |= {"model.d_model": 32, "model.ffn_dim": 64, "training.start_from": speaker / "run"}
    results = train(load_recipe("pairs", settings | {"training.steps": 1}), tmp_path / "run")
    assert results["validation"]["examples"] == results["test"]["examples"] == 20
    assert results["validation"]["exact_match"] == results["test"]["exact_match"] > 0.5


def test_the_phones_of_a_lexicon_are_symbols_without_being_told(tmp_path):
    (tmp_path / "lexicon.txt").write_text("".join(f"{word}  {spoken(word)}\n" for word in words(30)), encoding="utf-8")
    forwards = PairCorpus(train=tmp_path / "lexicon.txt").tokenizer(reverse=False)
    backwards = PairCorpus(train=tmp_path / "lexicon.txt", source_column=2).tokenizer(reverse=False)
    assert sorted(map(forwards.symbol, forwards.target_symbols)) == sorted(SOUNDS.values())
    assert (backwards.source_symbols, backwards.target_symbols) == (forwards.target_symbols, forwards.source_symbols)


def test_a_split_is_seeded_and_keeps_a_word_on_one_side(tmp_path):
    rows = [(word, target) for word in words(50) for target in ("one", "two")]
    file = write(tmp_path / "pairs.tsv", rows)
    corpus = PairCorpus(train=file)
    held, trained = corpus.held_out("validation"), corpus.training_rows(0, corpus.train_size)
    assert len(held) == 10 and sorted(held + trained) == sorted(rows)
    assert not {pair.source for pair in held} & {pair.source for pair in trained}
    assert (
        held == PairCorpus(train=file).held_out("validation") != PairCorpus(train=file, seed=1).held_out("validation")
    )


def test_a_source_that_was_trained_on_is_not_held_out_and_unseen_symbols_are_reported(tmp_path):
    corpus = PairCorpus(
        train=write(tmp_path / "train.tsv", [("thé", "a"), ("ab", "b")]),
        validation=write(tmp_path / "dev.tsv", [("the\u0301", "a"), ("bq", "b")]),
    )
    with pytest.warns(MaskDecWarning) as caught:
        tokenizer = corpus.tokenizer(reverse=False)
    (unseen,) = (str(warning.message) for warning in caught)
    assert Ancestry().and_then(corpus, tokenizer).unseen(corpus.held_out("validation"), tokenizer) == [("bq", "b")]
    assert unseen.startswith("validation sources have symbols that training lacks (1): 'q'")


@pytest.mark.filterwarnings("ignore:validation")
@pytest.mark.parametrize(("normalization", "unseen"), [("NFD", []), ("NFC", ["간"])])
def test_decomposing_makes_a_new_syllable_from_known_letters(tmp_path, normalization, unseen):
    file = write(tmp_path / "train.tsv", [("가", "ga"), ("난", "nan")])
    dev = write(tmp_path / "dev.tsv", [("간", "gan")])
    tokenizer = PairCorpus(train=file, validation=dev, normalization=normalization).tokenizer(reverse=False)
    assert tokenizer.unseen(*tokenizer.split_texts(["간"])) == unseen


def test_a_dataset_from_python_brings_its_own_splits(tmp_path):
    def dataset(some):
        return Dataset.from_dict({"word": some, "ipa": list(map(spoken, some))})

    data = DatasetDict(train=dataset(words(40)[:30]), dev=dataset(words(40)[30:37]), test=dataset(words(40)[37:]))
    results = train(load_recipe("pairs", QUICK | {"data.train": data, "data.target_separator": " "}), tmp_path)
    assert (results["validation"]["examples"], results["test"]["examples"]) == (7, 3)


def test_auto_follows_the_number_of_pairs_and_yields_to_a_value(tmp_path):
    file = write(tmp_path / "pairs.tsv", [(word, word) for word in words(100)])
    recipe = load_recipe("pairs", {"data.train": file, "model.d_model": 24})
    assert (recipe.model.d_model, recipe.training.steps) == (24, sized_for(90)["training.steps"])
    small, large = sized_for(800), sized_for(80_000)
    assert [name for name in small if small[name] >= large[name]] == ["model.dropout"]
    with pytest.raises(MaskDecError, match="weight_decay needs a number"):
        load_recipe("pairs", {"data.train": file, "training.weight_decay": "auto"})


def test_resuming_with_a_changed_file_is_refused(tmp_path):
    rows = [(word, word) for word in words(30)]
    recipe = QUICK | {"data.train": write(tmp_path / "pairs.tsv", rows)}
    train(load_recipe("pairs", recipe), tmp_path / "run")
    (tmp_path / "run" / "metrics.json").unlink()
    shutil.copytree(tmp_path / "run", tmp_path / "twin")
    assert train(load_recipe("pairs", recipe), tmp_path / "twin", resume=True)["steps"] == 4
    write(tmp_path / "pairs.tsv", [(source, target[::-1]) for source, target in rows])
    with pytest.raises(MaskDecError, match="changed data"):
        train(load_recipe("pairs", recipe), tmp_path / "run", resume=True)


def test_label_smoothing_mixes_in_the_uniform_distribution(tmp_path):
    file = write(tmp_path / "pairs.tsv", [(word, word) for word in words(30)])
    settings = {"data.train": file, "model.dropout": 0, "training.label_smoothing": 0.25, "training.precision": "fp32"}
    recipe = load_recipe("pairs", QUICK | settings)
    model, tokenizer = new_model(recipe)
    batch = Examples.encode(recipe.data.training_rows(0, 9), tokenizer, recipe.data)
    loss, _ = Learner(model, recipe.training, 0, Processes(recipe.training), recipe.data).compute_gradients(
        batch, step=0
    )
    inputs = batch.model_inputs(model.device)
    output = model(**inputs)
    uniform = -output.logits.log_softmax(-1)[inputs["labels"] >= 0].mean()
    torch.testing.assert_close(loss, 0.75 * output.loss + 0.25 * uniform)


def test_consistency_adds_the_divergence_between_two_passes(tmp_path):
    file = write(tmp_path / "pairs.tsv", [(word, word) for word in words(30)])
    settings = {"training.consistency": 3, "training.label_smoothing": 0, "training.precision": "fp32"}
    recipe = load_recipe("pairs", QUICK | settings | {"data.train": file})
    (model, tokenizer), outputs = new_model(recipe), []
    model.lm_head.register_forward_hook(lambda _, __, logits: outputs.append(logits))
    batch = Examples.encode(recipe.data.training_rows(0, 9), tokenizer, recipe.data)
    loss, _ = Learner(model, recipe.training, 0, Processes(recipe.training), recipe.data).compute_gradients(
        batch, step=0
    )
    labels = batch.model_inputs(model.device)["labels"]
    one, other = (Categorical(logits=logits[labels >= 0]) for logits in outputs[0].chunk(2))
    likelihood = one.log_prob(labels[labels >= 0]) + other.log_prob(labels[labels >= 0])
    divergence = kl_divergence(one, other) + kl_divergence(other, one)
    assert divergence.min() > 0
    torch.testing.assert_close(loss, (3 * divergence - likelihood).mean() / 2)


@pytest.mark.parametrize(
    ("rows", "settings", "cause"),
    [
        (None, {}, "--data.train FILE"),
        ([("a", "b")], {}, "too few to split"),
        ([("a", "b"), ("c", "d" * 30)], {"model.max_source_length": 20}, "model.max_source_length is 20"),
        ([("a", "b"), ("c", "||")], {"data.target_separator": "|"}, "only separators"),
    ],
)
def test_unusable_pairs_get_one_message_and_no_folder(tmp_path, capsys, rows, settings, cause):
    data = {"data.train": write(tmp_path / "pairs.tsv", rows)} if rows else {}
    assert main(["train", "pairs", *flags(data | settings), "--output", str(tmp_path / "run")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not (tmp_path / "run").exists()
