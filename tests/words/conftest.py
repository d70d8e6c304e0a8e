import pytest
from words.languages import ENDINGS, inflect, made_up_words, pronounce

from maskdec.loading import load_model
from maskdec.training import load_recipe, train

SMALL = {"model.d_model": 32, "model.ffn_dim": 64, "model.encoder_layers": 1, "model.dropout": 0.0}
SMALL |= {"training.consistency": 0.0, "training.precision": "fp32", "training.batch_size": 32}


def trained(folder, rows, steps, settings):
    (folder / "pairs.tsv").write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
    settings |= {"data.train": folder / "pairs.tsv", "training.steps": steps, "training.evaluate_every": steps}
    train(load_recipe("words", SMALL | settings), folder / "run")
    return folder / "run"


@pytest.fixture(scope="session")
def speaker_folder(tmp_path_factory):
    rows = [(word, pronounce(word)) for word in made_up_words(1500, range(2, 13), seed=0)]
    return trained(tmp_path_factory.mktemp("speaker"), rows, 300, {"data.target_separator": " "})


@pytest.fixture(scope="session")
def inflector_folder(tmp_path_factory):
    rows = [(word, inflect(word, tags), tags) for word in made_up_words(200, range(2, 8), seed=0) for tags in ENDINGS]
    return trained(tmp_path_factory.mktemp("inflector"), rows, 250, {"data.feature_column": "3"})


@pytest.fixture
def speaker(speaker_folder):
    return load_model(speaker_folder)


@pytest.fixture
def inflector(inflector_folder):
    return load_model(inflector_folder)
