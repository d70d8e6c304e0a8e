"""What the audit leaves behind, what it says when it cannot judge, and the command."""

import inspect
import json
import random

import pytest
import torch
import transformers as hf
from torch import nn

from maskdec.inspection import audit_model
from maskdec_cli import main
from modeling_maskdec.errors import MaskDecError

BERT = {"vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TABLE = torch.randn(10, 4, generator=torch.Generator().manual_seed(0))


def running_sum(ids):
    return TABLE[ids].cumsum(1)


def test_mode_weights_gradients_and_random_state_are_left_alone():
    model = hf.BertLMHeadModel(hf.BertConfig(**BERT, is_decoder=True)).train()
    model.bert.embeddings.eval()
    model.cls.add_module("norm", nn.BatchNorm1d(40))
    model.cls.register_forward_hook(lambda cls, _, logits: cls.norm(logits.mT).mT)
    model(torch.tensor([[1, 2, 3]])).logits.square().sum().backward()

    def state():
        tensors = [*model.state_dict().values(), *(each.grad for each in model.parameters()), torch.get_rng_state()]
        return [tensor.tolist() for tensor in tensors], [module.training for module in model.modules()]

    before = state()
    audit_model(model).assert_passed()
    assert state() == before


def test_checks_that_cannot_run_say_so():
    report = audit_model(running_sum, kind="decoder", vocab_size=10)
    passed = {name for name, check in report.checks.items() if check.status == "passed"}
    assert passed == {"future", "batch", "finite", "hidden tokens"}
    assert all(
        check.status == "not run" and check.reason for name, check in report.checks.items() if name not in passed
    )
    assert "not run  padding: is padding hidden?" in str(report)
    assert report


def test_a_function_outside_torch():
    def backwards(ids):
        return TABLE.numpy()[ids.numpy()][:, ::-1].cumsum(1)[:, ::-1].copy()

    report = audit_model(backwards, kind="decoder", vocab_size=10)
    assert not report
    with pytest.raises(AssertionError, match=r"(?s)FAILED   future.*query \d, key \d.*effect: \d.*transposed"):
        report.assert_passed()


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda ids: TABLE[ids], "no output depends on another position"),
        (lambda ids: running_sum(ids) + 9 * random.random(), "different outputs for the same input"),
    ],
)
def test_a_model_that_could_not_fail_does_not_pass(model, reason):
    random.seed(0)
    report = audit_model(model, kind="decoder", vocab_size=10)
    assert (report.verdict, report.passed) == ("inconclusive", False)
    assert reason in report.checks["future"].reason


def test_a_decoder_whose_future_check_did_not_run_is_inconclusive():
    def fragile(ids, attention_mask):
        if any(frame.function == "future" for frame in inspect.stack(0)):
            raise MemoryError
        return (TABLE[ids] * attention_mask[..., None]).cumsum(1)

    report = audit_model(fragile, kind="decoder", vocab_size=10)
    assert [report.checks[name].status for name in ("future", "padding")] == ["not run", "passed"]
    assert (report.verdict, report.passed) == ("inconclusive", False)


def test_nan_everywhere_fails_and_still_makes_strict_json():
    report = audit_model(lambda ids: TABLE[ids] * torch.nan, kind="decoder", vocab_size=10)
    data = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert [finding["check"] for finding in data["findings"]] == ["finite"]
    assert data["checks"]["future"]["status"] == "not run"


def test_length_reaches_a_leak_in_long_inputs():
    def leaky_when_long(ids):
        return running_sum(ids) + (ids.shape[1] > 32) * TABLE[ids[:, -1:]]

    assert audit_model(leaky_when_long, kind="decoder", vocab_size=10).passed
    assert audit_model(leaky_when_long, kind="decoder", vocab_size=10, length=40).findings[0].key == 39


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("gpt2", {}, "load it first"),
        (running_sum, {}, "pass kind"),
        (running_sum, {"kind": "decoder"}, "tells its vocab_size"),
        (running_sum, {"kind": "causal", "vocab_size": 10}, "'decoder'"),
        (running_sum, {"kind": "decoder", "vocab_size": 10, "pad_token_id": 10}, "outside the vocabulary"),
        (running_sum, {"kind": "decoder", "vocab_size": 10, "length": 2}, "at least 7"),
        (running_sum, {"kind": "decoder", "vocab_size": 10, "documents": [[0, 1]]}, "pass batch too"),
        (running_sum, {"kind": "decoder", "vocab_size": 99}, "raised IndexError"),
        (lambda ids, mask: ids, {"kind": "decoder", "vocab_size": 10}, "named attention_mask"),
        (lambda ids: TABLE[ids].sum(), {"kind": "encoder", "vocab_size": 10}, "no tensor of shape"),
    ],
)
def test_bad_calls_name_their_cause(model, options, message):
    with pytest.raises(MaskDecError, match=message):
        audit_model(model, **options)


@pytest.mark.parametrize("is_decoder", [True, False])
def test_command_exits_1_on_a_leak(tmp_path, capsys, is_decoder):
    hf.BertLMHeadModel(hf.BertConfig(**BERT, is_decoder=is_decoder)).save_pretrained(tmp_path)
    assert main(["audit", str(tmp_path), "--json", "--attention", "eager"]) == (0 if is_decoder else 1)
    report = json.loads(capsys.readouterr().out)
    assert report["passed"] == is_decoder
    assert report["checks"]["future"]["status"] == ("passed" if is_decoder else "failed")


@pytest.mark.parametrize(("before", "status"), [(2, 0), (3, 1)])
def test_command_checks_a_pattern_and_draws_the_masks(tmp_path, capsys, before, status):
    hf.MistralForCausalLM(hf.MistralConfig(**BERT, num_key_value_heads=1, sliding_window=3)).save_pretrained(tmp_path)
    options = ["--expect", f"Window(before={before}, after=0)", "--plot", str(tmp_path / "masks.svg")]
    assert main(["audit", str(tmp_path), *options]) == status
    assert ("○" in capsys.readouterr().out) == bool(status)
    picture = (tmp_path / "masks.svg").read_text(encoding="utf-8")
    assert "layer 0" in picture
    assert ("hidden, and should not be" in picture) == bool(status)


def test_command_takes_a_device(tmp_path, capsys):
    hf.BertModel(hf.BertConfig(**BERT)).save_pretrained(tmp_path)
    assert main(["audit", str(tmp_path), "--device", "nowhere"]) == 2
    assert "cannot use the device" in capsys.readouterr().err


def test_command_neither_unpickles_nor_runs_a_models_code(tmp_path, capsys):
    model = hf.BertModel(hf.BertConfig(**BERT))
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    assert main(["audit", str(tmp_path)]) == 2
    assert "safetensors" in capsys.readouterr().err

    (tmp_path / "model.safetensors.index.json").write_text(
        json.dumps({"metadata": {}, "weight_map": dict.fromkeys(model.state_dict(), "pytorch_model.bin")})
    )
    assert main(["audit", str(tmp_path)]) == 2
    assert "points at a pickle" in capsys.readouterr().err

    (tmp_path / "own.py").write_text("raise SystemExit('the code ran')")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    assert main(["audit", str(tmp_path)]) == 2
    assert "--trust-remote-code" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "message"), [("absent", "no folder"), ("", "no config.json"), ("file", "is a file")])
def test_command_on_what_is_no_model(tmp_path, capsys, name, message):
    (tmp_path / "file").touch()
    assert main(["audit", str(tmp_path / name)]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.skipif("not os.environ.get('MASKDEC_TEST_HUB')", reason="set MASKDEC_TEST_HUB=1 to download 600 MB")
@pytest.mark.parametrize("name", ["google-t5/t5-small", "distilbert/distilgpt2"])
def test_real_models_pass(name, capsys):
    assert main(["audit", name]) == 0
    assert "not run" not in capsys.readouterr().out
