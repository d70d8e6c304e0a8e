"""No route mixes devices: on the pretend GPU, each gives what it gives on the CPU."""

import json
import signal
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from pretend_gpu import GPU, pretend_gpu
from support import PLACE_MASKS, ROW_MASKS, STORED, tiny_model
from training.runs import at_step, logged, run, shortcuts
from transformers import pipeline

from maskdec import At, MaskDecTokenizer, When, Window, attention_report, trace_model
from maskdec.export import export_model
from maskdec.loading import load_model
from maskdec_cli import main
from maskdec_io.predictor import Predictor
from modeling_maskdec import narrowing
from modeling_maskdec.stacks import MaskDecEncoder

WORDS, ADDER = STORED / "words", STORED.with_name("v1") / "long-addition"
COMMANDS = {
    "predict": ["predict", ADDER, "1+100", "99+1"],
    "predict with beams": ["predict", WORDS, "box", "dish", "--n-best", 2, "--align"],
    "evaluate": ["evaluate", WORDS, "--data", STORED / "words.tsv"],
    "lengths": ["lengths", ADDER, "--lengths", 5, "--count", 3],
    "prove": ["prove", STORED / "reverse"],
    "audit": ["audit", STORED / "addition"],
}
MODELS = {
    "plain": {},
    "rotary": {"positions": "rotary"},
    "alibi": {"positions": "alibi", "place_embeddings": 4},
    "places": PLACE_MASKS,
    "rows": ROW_MASKS,
    "null key": {"null_key": True, "cross_pattern": At(position="2*position") & When(position=[0, 1])},
}


@pytest.fixture
def devices(monkeypatch):
    """Where the encoder has run."""
    seen, forward = set(), MaskDecEncoder.forward

    def noting(encoder, *arguments, **options):
        seen.add(encoder.embed_tokens.weight.device)
        return forward(encoder, *arguments, **options)

    monkeypatch.setattr(MaskDecEncoder, "forward", noting)
    return seen


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_takes_a_device(name, capsys, devices):
    argv = list(map(str, COMMANDS[name]))
    with pretend_gpu():
        on_gpu = main([*argv, "--device", "cuda"]), capsys.readouterr().out
    assert devices == {GPU}
    assert on_gpu == (main(argv), capsys.readouterr().out) and on_gpu[1]


@pytest.mark.parametrize("tiled", [False, True], ids=["dense", "tiled"])
@pytest.mark.parametrize("name", MODELS)
def test_the_network_runs_with_gradients_beams_and_a_mask_from_the_cpu(name, tiled, monkeypatch):
    if tiled:
        monkeypatch.setattr(narrowing, "SPARSE_FROM_PAIRS", 0)
        monkeypatch.setattr(narrowing, "SPARSE_UP_TO_SHARE", 1.0)

    def results(device):
        model = tiny_model(encoder_layers=1, decoder_layers=1, **MODELS[name]).to(device)
        batch = MaskDecTokenizer()(["12+34", "1+2"], text_target=["46", "3"], padding=True, return_tensors="pt").to(
            device
        )
        loss = model(**batch).loss
        loss.backward()
        masked = model(**batch, cross_attention_mask=Window(before=1, after=1).mask(3, 5)).logits
        written = [model.generate(batch.input_ids, max_new_tokens=3, num_beams=beams) for beams in (1, 2)]
        tensors = [loss, model.lm_head.weight.grad, masked, *written]
        assert {tensor.device.type for tensor in tensors} == {device}
        return [tensor.cpu() for tensor in tensors]

    with pretend_gpu():
        on_gpu = results("cuda")
    torch.testing.assert_close(on_gpu, results("cpu"))


def test_the_pipeline_plain_labels_and_the_report_run():
    def results(device):
        model, tokenizer = load_model(WORDS, device)
        answers = pipeline("maskdec", model=model, tokenizer=tokenizer, device=device)(["box"], return_scores=True)
        loss = model(**tokenizer("box", text_target="b o k s", return_tensors="pt").to(device)).loss.item()
        return (
            answers,
            loss,
            str(attention_report(model, tokenizer, "box")),
            trace_model(model, tokenizer, "box").answer,
        )

    with pretend_gpu():
        on_gpu = results("cuda")
    assert on_gpu == results("cpu")


def test_a_model_is_exported_from_the_gpu(tmp_path):
    with pretend_gpu():
        export_model(*load_model(STORED / "addition", "cuda"), tmp_path, texts=["1+1"])
    answers = json.loads((STORED / "addition" / "answers.json").read_bytes())
    assert Predictor(tmp_path)(answers) == list(answers.values())


def test_training_stops_and_resumes_with_the_same_dropout(tmp_path, devices):
    state = SimpleNamespace(device=GPU, num_processes=1, process_index=0, wait_for_everyone=lambda: None)
    # Accelerate's own state would stay on the GPU for the rest of this process.
    with pretend_gpu(), shortcuts(), mock.patch("maskdec.training.processes.PartialState", return_value=state):
        assert run(tmp_path / "unbroken") == 0
        with at_step(6, lambda: signal.raise_signal(signal.SIGINT)):
            assert run(tmp_path / "stopped") == 130
        assert run(tmp_path / "stopped", "--resume") == 0
    assert GPU in devices
    assert logged(tmp_path / "stopped") == logged(tmp_path / "unbroken")
