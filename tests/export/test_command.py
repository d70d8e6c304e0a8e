"""`maskdec export` checks what it writes, quantises on request, and never harms a folder."""

import re
from unittest import mock

import pytest
import torch
from support import tiny_model

from maskdec import MaskDecTokenizer
from maskdec.export import export_model, operators
from maskdec.export.greedy import Greedy
from maskdec.export.tracing import plain_copy
from maskdec.loading import load_model
from maskdec_cli import main
from maskdec_io.predictor import Predictor
from modeling_maskdec.errors import MaskDecError, MaskDecWarning
from modeling_maskdec.pipeline_maskdec import answer_texts

TEXTS = [f"{left}+{left * 7}" for left in range(100)]


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    """A saved model, and its step. Each digit has a near twin, and int8 decides those close calls differently."""
    folder = tmp_path_factory.mktemp("model")
    model = tiny_model(positions="learned", learned_positions=8, d_model=64, encoder_layers=1, decoder_layers=1)
    even, odd = (MaskDecTokenizer().convert_tokens_to_ids(list(digits)) for digits in ("02468", "13579"))
    with torch.no_grad():
        model.lm_head.weight[odd] = model.lm_head.weight[even] * (1 + torch.randn(5, 64) / 100)
        model.lm_head.bias[even + odd] = 5
        model.get_input_embeddings().weight[odd] = model.get_input_embeddings().weight[even]
    model.generation_config.max_new_tokens = 12
    model.save_pretrained(folder)
    MaskDecTokenizer().save_pretrained(folder)
    return folder, Greedy(plain_copy(model))


@pytest.fixture
def model(traced, monkeypatch):
    """Tracing takes seconds, so the tests share one trace."""
    folder, greedy = traced
    monkeypatch.setattr("maskdec.export.Greedy", lambda _model: greedy)
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.filterwarnings("ignore:.*cut short")
def test_int8_replaces_an_export_by_a_smaller_one_and_counts_the_answers_that_change(model, tmp_path, capsys):
    folder, inputs = tmp_path / "export", tmp_path / "inputs.txt"
    assert main(["export", str(model), str(folder)]) == 0
    assert re.fullmatch(r"The graph answers \d{3} inputs as the model does.\n", capsys.readouterr().out)
    exact, size = Predictor(folder)(TEXTS), (folder / "model.onnx").stat().st_size
    assert exact == answer_texts(*load_model(model), TEXTS)

    inputs.write_text("\r\n".join(TEXTS), encoding="utf-8-sig")
    (folder / "notes.txt").write_text("mine")
    assert main(["export", str(model), str(folder), "--int8", "--check", str(inputs)]) == 0
    both, twins = list(zip(exact, Predictor(folder)(TEXTS), strict=True)), str.maketrans("13579", "02468")
    changed = sum(one != other for one, other in both)
    assert changed > sum(one.translate(twins) != other.translate(twins) for one, other in both) < len(TEXTS) / 2
    assert re.search(f"100 inputs .*\nWith int8, {changed} of these answers change", capsys.readouterr().out)
    assert (folder / "model.onnx").stat().st_size < size / 2
    assert (folder / "notes.txt").read_text() == "mine"


def test_a_graph_that_answers_differently_is_not_written(model, tmp_path):
    export_model(*load_model(model), tmp_path, texts=TEXTS)
    before = contents(tmp_path)
    without_relu = mock.patch.dict(operators.OPERATORS, relu=operators.view)
    with without_relu, pytest.raises(MaskDecError, match="does not answer as the model does"):
        export_model(*load_model(model), tmp_path, texts=TEXTS)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["predict.py", "export.json"])
def test_a_folder_of_other_files_is_left_alone(model, tmp_path, name, capsys):
    (tmp_path / name).write_text("mine")
    assert main(["export", str(model), str(tmp_path)]) == 2
    assert "is no export" in capsys.readouterr().err
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_a_bad_input_to_check_on_is_named(model, tmp_path, capsys):
    (tmp_path / "inputs.txt").write_text("1+1\n2?2\n")
    assert main(["export", str(model), str(tmp_path / "export"), "--check", str(tmp_path / "inputs.txt")]) == 2
    assert "'2?2'" in capsys.readouterr().err
    assert not (tmp_path / "export").exists()


def test_stored_settings_that_an_export_cannot_follow_get_a_warning(model, tmp_path):
    model, tokenizer = load_model(model)
    model.generation_config.num_beams = 3
    with pytest.warns(MaskDecWarning, match="leaves out the model's stored num_beams"):
        export_model(model, tokenizer, tmp_path, texts=TEXTS)
