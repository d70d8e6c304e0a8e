"""A stored export gives all that the pipeline gives for its model, from Python and from the commands."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from support import STORED
from transformers import pipeline

from maskdec.export.bundle import write_code
from maskdec.loading import load_model
from maskdec_cli import main
from maskdec_io.predictor import Predictor
from modeling_maskdec.errors import MaskDecError, MaskDecWarning

MODEL, EXPORT = STORED / "words", STORED / "exported-words"
EXPORTS = sorted(STORED.parent.glob("v*/exported-*"))
WORDS = ["box", "dish", "MOCK", "sax", "but"]
LEXICON = {"box": "l o o k e d"}


@pytest.fixture(scope="module")
def pipe():
    model, tokenizer = load_model(MODEL)
    return pipeline("maskdec", model=model, tokenizer=tokenizer, device="cpu")


@pytest.fixture
def copied(tmp_path):
    return shutil.copytree(EXPORT, tmp_path / "export")


def with_close_scores(answer):
    words = {"words": list(map(with_close_scores, answer["words"]))} if "words" in answer else {}
    return answer | words | {"score": pytest.approx(answer["score"], abs=1e-3)}


@pytest.mark.parametrize("folder", EXPORTS, ids=lambda path: path.parent.name)
def test_the_export_of_each_release_gives_the_stored_answers(folder):
    answers = json.loads(folder.with_name("words").joinpath("answers.json").read_bytes())
    assert Predictor(folder)(answers) == list(answers.values())


@pytest.mark.parametrize(
    ("texts", "settings"),
    [
        (WORDS, {}),
        (WORDS, {"batch_size": 2, "align": True}),
        (WORDS, {"lexicon": LEXICON}),
        (["Box, dish!", "mock box"], {"sentences": True, "lexicon": LEXICON}),
    ],
)
def test_answers_and_scores_are_the_pipelines(pipe, texts, settings):
    expected = pipe(texts, return_scores=True, **settings)
    assert Predictor(EXPORT, **settings).answers(texts) == list(map(with_close_scores, expected))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_batch_that_threads_share_keeps_its_order(pipe, threads):
    words = [line.split("\t")[0] for line in (STORED / "words.tsv").read_text(encoding="utf-8").splitlines()]
    assert Predictor(EXPORT, threads=threads)(words) == [answer["generated_text"] for answer in pipe(words)]


@pytest.mark.parametrize("text", ["", 7, "b" * 5_000, "1984"], ids=["empty", "number", "long", "digits"])
def test_bad_input_gets_the_pipelines_error(pipe, text):
    with pytest.raises(MaskDecError) as expected:
        pipe(["box", text])
    with pytest.raises(MaskDecError) as error:
        Predictor(EXPORT)(["box", text])
    assert str(error.value) == str(expected.value)


def test_a_rare_letter_gets_the_pipelines_warning_and_a_cut_answer_its_error(pipe):
    with pytest.warns(MaskDecWarning, match="no source had"):
        assert Predictor(EXPORT)("böx") == [pipe("böx")[0]["generated_text"]]
    with pytest.raises(MaskDecError, match="cut at the limit of 3"):
        Predictor(EXPORT, max_new_tokens=3)("box")


@pytest.mark.parametrize("name", ["threads", "max_new_tokens", "batch_size"])
def test_a_count_below_one_is_refused(name):
    with pytest.raises(MaskDecError, match=f"{name} must be 1 or more"):
        Predictor(EXPORT, **{name: 0})


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_graph_has_the_documented_inputs_and_outputs(pipe, side):
    batch = pipe.tokenizer(WORDS, padding=True, padding_side=side, return_tensors="pt")
    session = onnxruntime.InferenceSession(EXPORT / "model.onnx")
    inputs = {"input_ids": batch.input_ids.numpy(), "max_new_tokens": np.array([50])}
    output_ids, scores = session.run(["output_ids", "scores"], inputs)
    assert output_ids.tolist() == pipe.model.generate(**batch)[:, 1:].tolist()
    assert scores.shape == (len(WORDS),)


def test_a_runtime_that_gives_nan_is_refused_by_its_version(monkeypatch):
    """Before 1.30, a fully masked row in a graph of an earlier release gives NaN."""
    run = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *call: (run(*call)[0], np.array([np.nan])))
    monkeypatch.setattr(onnxruntime, "__version__", "1.23.0")
    with pytest.raises(MaskDecError, match=r"NaN on ONNX Runtime 1\.23\.0\. Export the model again"):
        Predictor(EXPORT)("box")


def test_another_format_version_is_refused(copied):
    settings = json.loads((copied / "export.json").read_bytes())
    (copied / "export.json").write_text(json.dumps(settings | {"format_version": 3}))
    with pytest.raises(MaskDecError, match="format version is 3, and this code reads up to 2"):
        Predictor(copied)


@pytest.mark.parametrize("name", ["export.json", "tokenizer.json", "tokenizer_config.json", "model.onnx"])
def test_a_truncated_or_missing_file_is_named(copied, name):
    (copied / name).write_bytes((copied / name).read_bytes()[:100])
    with pytest.raises(MaskDecError, match=name):
        Predictor(copied)("box")
    (copied / name).unlink()
    with pytest.raises(MaskDecError, match=name):
        Predictor(copied)("box")


def output_of(capsys, *arguments):
    assert main(list(map(str, arguments))) == 0
    return capsys.readouterr().out


def test_predict_answers_as_with_the_model_and_imports_no_torch(capsys, tmp_path):
    (tmp_path / "lexicon.tsv").write_text("box\tl o o k e d\n")
    arguments = ["Box, dish!", "mock", "--sentences", "--lexicon", tmp_path / "lexicon.tsv"]
    program = "import sys, maskdec_cli; assert maskdec_cli.main() == 0; assert 'torch' not in sys.modules"
    printed = subprocess.check_output([sys.executable, "-c", program, "predict", EXPORT, *arguments], text=True)
    assert printed == output_of(capsys, "predict", MODEL, *arguments)
    assert printed.startswith("l o o k e d")


def test_predict_refuses_beams(capsys):
    assert main(["predict", str(EXPORT), "box", "--beams", "2"]) == 2
    assert "An export decodes greedily" in capsys.readouterr().err


def test_evaluate_scores_it_as_the_model(capsys):
    arguments = "--data", STORED / "words.tsv", "--json"
    ours, expected = (json.loads(output_of(capsys, "evaluate", folder, *arguments)) for folder in (EXPORT, MODEL))
    assert ours == pytest.approx(expected, abs=1e-4)


def test_the_folders_own_script_answers_a_line_for_each_line(bare_python, copied, capsys):
    write_code(copied)
    result = subprocess.run(
        [*bare_python, copied / "predict.py"], input="box\n\ndish\n", capture_output=True, text=True
    )
    box, dish = output_of(capsys, "predict", MODEL, "box", "dish").splitlines()
    assert (result.returncode, result.stdout.splitlines()) == (2, [box, "", dish])
    assert "line 2" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_lone_row_takes_one_thread_for_a_while_after_the_others_found_no_core(monkeypatch):
    network, clocks, asked = Predictor(EXPORT, threads=4).network, {"wall": 0.0, "processor": 0.0}, []
    fake = SimpleNamespace(perf_counter=lambda: clocks["wall"], process_time=lambda: clocks["processor"])
    monkeypatch.setattr("maskdec_io.network.time", fake)
    monkeypatch.setattr("maskdec_io.network.SHARED_FROM_WIDTH", 1)
    network.session = lambda threads, _plans: threads
    for free_cores in [4, 1, 1, *[4] * 50]:

        def run(threads, *_, free_cores=free_cores):
            clocks.update(wall=clocks["wall"] + 1, processor=clocks["processor"] + min(threads, free_cores))
            asked.append(threads)

        network._run = run
        network([[1]], 5)
    assert asked[:4] == [4, 4, 1, 1] and asked[-2:] == [4, 4]
