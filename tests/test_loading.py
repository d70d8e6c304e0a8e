import json
import os
import re
import shutil

import pytest
import torch
from ecosystem.conftest import hub, hub_server  # noqa: F401  (no test here can reach the real Hub)
from ecosystem.loopback_hub import Repo
from huggingface_hub import constants
from huggingface_hub.utils import _http
from peft import LoraConfig
from safetensors.torch import load_file, save_file
from support import tiny_model
from transformers.utils import logging

from maskdec import MaskDecError, MaskDecTokenizer
from maskdec.loading import load_model

NEEDED = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    folder = tmp_path_factory.mktemp("intact")
    tiny_model().save_pretrained(folder)
    MaskDecTokenizer(symbols="xy", reverse=True).save_pretrained(folder)
    return folder


@pytest.fixture
def folder(intact, tmp_path):
    return shutil.copytree(intact, tmp_path / "model")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def assert_refused(location, cause):
    with pytest.raises(MaskDecError, match=f"^cannot load {re.escape(str(location))}: .*{cause}") as refusal:
        load_model(location)
    assert "\n" not in str(refusal.value)


def test_loads_what_was_saved_in_silence(folder, capfd):
    verbosity = logging.get_verbosity()
    model, tokenizer = load_model(folder)
    torch.testing.assert_close(model.state_dict(), tiny_model().state_dict(), rtol=0, atol=0)
    assert not model.training
    assert tokenizer("1xy").input_ids == [17, 16, 1]
    assert capfd.readouterr() == ("", "")
    assert logging.get_verbosity() == verbosity


def test_a_path_that_is_no_folder(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    for missing in ("nowhere", "model/no/where", "./runs/nowhere", folder / "a" / "b"):
        assert_refused(missing, "there is no such folder$")
    assert_refused(folder / "model.safetensors", "this is a file")


@pytest.mark.parametrize("name", NEEDED)
def test_a_missing_file(folder, name):
    (folder / name).unlink()
    assert_refused(folder, f"{name} is missing")


@pytest.mark.parametrize("name", [*NEEDED, "generation_config.json"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_a_truncated_file(folder, name, kept):
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[: int(kept * len(content))])
    assert_refused(folder, f"{name} is truncated")


def test_a_tokenizer_file_that_is_other_json(folder):
    (folder / "tokenizer.json").write_text("{}")
    assert_refused(folder, "tokenizer.s files are not valid")


def test_a_missing_weight(folder, capfd):
    weights = load_file(folder / "model.safetensors")
    del weights["lm_head.weight"]
    save_file(weights, folder / "model.safetensors")
    assert_refused(folder, "weights missing: lm_head.weight$")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "bart"}, "model_type is 'bart'"),
        ({"d_model": "wide"}, "config.json is not valid: d_model"),
        ({"format_version": 99}, "Upgrade maskdec"),
        ({"ffn_dim": 8}, "weights of the wrong shape"),
        ({"decoder_layers": 1}, "weights left over"),
        ({"decoder_layers": 3}, "weights missing"),
    ],
)
def test_a_config_that_does_not_fit(folder, changes, cause):
    edit_config(folder, **changes)
    assert_refused(folder, cause)


def test_another_models_tokenizer(folder):
    MaskDecTokenizer(symbols="abcdef").save_pretrained(folder)
    assert_refused(folder, "the tokenizer has 22 symbols, but the model only 18")


def test_pickled_weights_are_never_read(folder, monkeypatch):
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("unpickled"))
    weights = load_file(folder / "model.safetensors")
    torch.save(weights, folder / "adapter_model.bin")
    edit_config(folder, transformers_weights="adapter_model.bin")
    load_model(folder)

    LoraConfig(target_modules=["q_proj"]).save_pretrained(folder)
    assert_refused(folder, "only safetensors")
    (folder / "adapter_config.json").unlink()

    (folder / "adapter_model.bin").rename(folder / "pytorch_model.bin")
    index = {"metadata": {}, "weight_map": dict.fromkeys(weights, "pytorch_model.bin")}
    (folder / "other.safetensors.index.json").write_text(json.dumps(index))
    edit_config(folder, transformers_weights="other.safetensors.index.json")
    load_model(folder)

    (folder / "model.safetensors").unlink()
    assert_refused(folder, "model.safetensors is missing")


def test_the_folders_code_is_not_run(folder):
    for path in folder.glob("*.py"):
        path.write_text("raise SystemExit")
    model, tokenizer = load_model(folder)
    assert type(model).__module__ == "modeling_maskdec.modeling_maskdec"
    assert type(tokenizer) is MaskDecTokenizer


def test_a_model_on_the_hub(folder, hub):  # noqa: F811
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    hub.repos["me/whole"] = Repo(private=False, files=files)
    hub.repos["me/part"] = Repo(private=False, files={name: files[name] for name in NEEDED[:2]})
    model, tokenizer = load_model("me/whole")
    torch.testing.assert_close(model.state_dict(), tiny_model().state_dict(), rtol=0, atol=0)
    assert tokenizer("1xy").input_ids == [17, 16, 1]
    assert_refused("me/part", "tokenizer_config.json is missing")
    assert_refused("me/nothing", "no such folder, and the Hub gave no such model")


def publish(hub, name, folder):  # noqa: F811
    hub.repos[name] = Repo(private=False, files={path.name: path.read_bytes() for path in folder.iterdir()})


def test_a_folder_with_the_owners_name_does_not_hide_the_hubs_model(folder, hub, monkeypatch):  # noqa: F811
    publish(hub, f"{folder.name}/base", folder)
    monkeypatch.chdir(folder.parent)
    assert load_model(f"{folder.name}/base")[1].reverse


def test_a_model_from_the_hub_loads_again_offline(folder, hub, monkeypatch):  # noqa: F811
    (folder / "generation_config.json").unlink()
    publish(hub, "me/base", folder)
    load_model("me/base")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load_model("me/base")[1].reverse


@pytest.mark.parametrize(("status", "advice"), [(429, "wait a few minutes"), (503, "try again later")])
def test_a_busy_hub_is_asked_again_and_then_explained(folder, hub, monkeypatch, status, advice):  # noqa: F811
    monkeypatch.setattr(_http.time, "sleep", lambda _: None)
    publish(hub, "me/base", folder)
    hub.failing = {"model.safetensors": status}
    assert_refused("me/base", f"HTTP {status}.*{advice}")
    hub.failures_left = 2
    assert load_model("me/base")[1].reverse


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_named(folder, encoding):
    (folder / "config.json").write_text((folder / "config.json").read_text(), encoding=encoding)
    assert_refused(folder, "config.json starts with a byte-order mark")


@pytest.mark.skipif(os.name != "posix" or os.geteuid() == 0, reason="needs a user whom file modes bind")
def test_weights_that_may_not_be_read_are_not_called_missing(folder):
    (folder / "model.safetensors").chmod(0)
    assert_refused(folder, "Permission denied.*model.safetensors")
