"""`maskdec export` checks what it writes, quantises on request, and never harms a folder."""

import json
import re
import shutil
from functools import partial
from unittest import mock

import pytest
import torch
from support import STORED, tiny_model

from maskdec import MaskDecTokenizer
from maskdec.export import export_model, operators
from maskdec.export.greedy import Greedy
from maskdec.export.tracing import plain_copy
from maskdec.loading import load_model
from maskdec_cli import main
from maskdec_io import migrations
from maskdec_io.predictor import Predictor
from maskdec_io.written import checksum
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.pipeline_maskdec import model_answerer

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


def test_an_export_holds_no_module_that_could_hide_maskdec(model, tmp_path, capsys):
    export_model(*load_model(model), tmp_path / "out", texts=["1+1"])
    assert [file.name for file in (tmp_path / "out").glob("*.py")] == ["predict.py"]
    assert main(["prove", str(tmp_path / "out")]) == 2 and "name the model itself" in capsys.readouterr().err


def written(answerer, texts=TEXTS):
    """The model never ends an answer, so these are cut ones."""
    return [answerer.tokenizer.decode_answer(output.ids) for (output,) in answerer.run(texts)]


def test_int8_replaces_an_export_by_a_smaller_one_and_counts_the_answers_that_change(model, tmp_path, capsys):
    folder, inputs = tmp_path / "export", tmp_path / "inputs.txt"
    assert main(["export", str(model), str(folder)]) == 0
    assert re.fullmatch(r"The graph answers \d{3} inputs as the model does.\n", capsys.readouterr().out)
    exact, size = written(Predictor(folder).answerer), (folder / "model.onnx").stat().st_size
    assert exact == written(model_answerer(*load_model(model)))

    inputs.write_text("\r\n".join(TEXTS), encoding="utf-8-sig")
    (folder / "notes.txt").write_text("mine")
    assert main(["export", str(model), str(folder), "--int8", "--check", str(inputs)]) == 0
    both = list(zip(exact, written(Predictor(folder).answerer), strict=True))
    twins = str.maketrans("13579", "02468")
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


def test_stored_beams_are_refused(model, tmp_path):
    model, tokenizer = load_model(model)
    model.generation_config.num_beams = 3
    with pytest.raises(MaskDecError, match="the model stores num_beams"):
        export_model(model, tokenizer, tmp_path / "export", texts=TEXTS)
    assert not (tmp_path / "export").exists()


def test_an_int8_answer_does_not_depend_on_the_batch(model, tmp_path):
    export_model(*load_model(model), tmp_path, texts=TEXTS[:1], int8=True)
    answerer = Predictor(tmp_path).answerer
    assert written(answerer) == [written(answerer, [text])[0] for text in TEXTS]


@pytest.mark.parametrize("has_list", [True, False], ids=["today's", "an earlier release's"])
def test_exporting_again_keeps_the_users_files_and_refuses_to_replace_an_edit(model, tmp_path, monkeypatch, has_list):
    export = partial(export_model, *load_model(model), tmp_path, texts=TEXTS[:1])
    export()
    script, added = tmp_path / "predict.py", tmp_path / "maskdec_exported" / "mine.py"
    if not has_list:
        (tmp_path / "maskdec_files.json").unlink()
        monkeypatch.setattr(migrations, "EXPORTED_CODE", {checksum(file)[:8] for file in tmp_path.rglob("*.py")})
    added.write_text("mine")
    original = script.read_bytes()
    script.write_bytes(original + b"# mine")
    before = contents(tmp_path)
    with pytest.raises(MaskDecError, match=r"holds predict\.py"):
        export()
    assert contents(tmp_path) == before
    script.write_bytes(original)
    export()
    assert added.read_text() == "mine"


@pytest.mark.parametrize("name", ["model.onnx", "tokenizer.json", "tokenizer_config.json"])
def test_a_file_from_another_export_is_noticed_either_way(model, tmp_path, name):
    new, old = tmp_path / "new", shutil.copytree(STORED / "exported-words", tmp_path / "old")
    export_model(*load_model(model), new, texts=TEXTS[:1])
    shutil.copy(new / name, old)
    shutil.copy(STORED / "exported-words" / name, new)
    with pytest.raises(MaskDecError, match="the files disagree"):
        Predictor(new)("1+1")
    if name != "tokenizer_config.json":  # the old model has no record of its spelling
        with pytest.raises(MaskDecError, match="the files disagree"):
            Predictor(old)("box")


def test_an_edited_direction_is_noticed(model, tmp_path):
    export_model(*load_model(model), tmp_path, texts=TEXTS[:1])
    settings = json.loads((file := tmp_path / "tokenizer_config.json").read_bytes())
    file.write_text(json.dumps(settings | {"reverse": not settings["reverse"]}))
    with pytest.raises(MaskDecError, match="the files disagree: reverse is"):
        Predictor(tmp_path)


def test_an_edited_layer_is_exported_as_edited_or_refused_by_name(tmp_path):
    model, functional = tiny_model(encoder_layers=0, decoder_layers=1), torch.nn.functional
    model.generation_config.max_new_tokens = 4
    (layer,) = model.model.decoder.layers
    layer.fc1.register_forward_hook(lambda *call: functional.gelu(call[2]) + functional.silu(call[2]).tanh())
    export_model(model, MaskDecTokenizer(), tmp_path / "edited", texts=TEXTS[:1])
    answerers = Predictor(tmp_path / "edited").answerer, model_answerer(model, MaskDecTokenizer(), return_scores=True)
    exported, own = ([output.score for (output,) in answerer.run(TEXTS)] for answerer in answerers)
    assert exported == pytest.approx(own, abs=1e-4)

    layer.fc2.register_forward_hook(lambda *call: functional.softplus(call[2]))
    with pytest.raises(MaskDecError, match=r"softplus.*cannot write"):
        export_model(model, MaskDecTokenizer(), tmp_path / "refused", texts=TEXTS[:1])
