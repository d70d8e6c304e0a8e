"""A saved folder loads without maskdec, and safely."""

import json
import shutil

import pytest
import torch
from ecosystem.behaviour import ANSWERS, OBSERVE, SUMS, observe_here, observe_there
from support import tiny_model
from transformers import AutoConfig, AutoModel, AutoModelForSeq2SeqLM, AutoTokenizer, pipeline

from maskdec import MaskDecError, MaskDecForConditionalGeneration, MaskDecModel, MaskDecTokenizer, Strided, Window


@pytest.fixture
def folder(adder_folder, tmp_path):
    return shutil.copytree(adder_folder, tmp_path / "model")


def change_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_the_stranger_has_no_maskdec(stranger):
    for package in "maskdec", "modeling_maskdec.layers":
        with pytest.raises(AssertionError, match="ModuleNotFoundError"):
            stranger(f"import {package}")


def test_a_folder_loads_without_maskdec(stranger, adder_folder):
    there = observe_there(stranger, adder_folder)
    assert there == observe_here(adder_folder)
    assert there["texts"] == there["piped"] == ANSWERS


def test_each_auto_class_gives_our_class(stranger, adder_folder):
    script = """
        from transformers import AutoConfig, AutoModel, AutoModelForSeq2SeqLM, AutoTokenizer
        autos = AutoConfig, AutoTokenizer, AutoModel, AutoModelForSeq2SeqLM
        loaded = [auto.from_pretrained(folder, trust_remote_code=True) for auto in autos]
        loaded.append(AutoModel.from_config(loaded[0], trust_remote_code=True))
        result = [type(one).__name__ for one in loaded]
    """
    names = ["MaskDecConfig", "MaskDecTokenizer", *3 * ["MaskDecForConditionalGeneration"]]
    assert stranger(script, folder=adder_folder) == names


@pytest.mark.parametrize("trust", [None, False, True])
def test_the_imported_package_needs_no_trust_and_runs_no_code_from_the_folder(folder, trust):
    for file in folder.glob("*.py"):
        file.write_text("raise RuntimeError('the code in the folder ran')")
    for auto in AutoConfig, AutoModel, AutoModelForSeq2SeqLM:
        assert type(auto.from_pretrained(folder, trust_remote_code=trust)).__module__.startswith("modeling_maskdec.")
    if not trust:  # transformers takes a tokenizer from the folder when it may
        assert type(AutoTokenizer.from_pretrained(folder, trust_remote_code=trust)) is MaskDecTokenizer
        pipe = pipeline("maskdec", model=folder, trust_remote_code=trust, local_files_only=True)
        assert pipe("1+100") == [{"generated_text": "101"}]


@pytest.mark.parametrize(
    "settings",
    [
        {"positions": "sinusoidal", "pre_norm": False},
        {"positions": "rotary", "place_embeddings": 4, "encoder_pattern": Window(before=1, after=1) | Strided(3)},
    ],
    ids=["sinusoidal", "rotary"],
)
def test_other_positions_and_symbols(stranger, tmp_path, settings):
    tokenizer = MaskDecTokenizer("ẽa !", reverse=True, arithmetic=False)
    tokenizer.add_tokens(["sch"])
    tokenizer.save_pretrained(tmp_path)
    model = tiny_model(vocab_size=len(tokenizer), **settings)
    model.lm_head.bias.data[tokenizer.eos_token_id] = 9  # it ends as soon as it may
    model.generation_config.min_new_tokens = 5
    model.save_pretrained(tmp_path)
    texts = ["a !", "schẽ12a"]
    there = observe_there(stranger, tmp_path, texts)
    assert there == observe_here(tmp_path, texts)
    logits = model(**tokenizer(texts, text_target=texts, padding=True, return_tensors="pt")).logits
    torch.testing.assert_close(torch.tensor(there["logits"]), logits)


@pytest.mark.parametrize("save", ["model.save_pretrained(copy); tokenizer.save_pretrained(copy)", "pipeline"])
def test_saved_again_by_a_stranger_it_still_loads(stranger, adder_folder, folder, tmp_path, save):
    if save == "pipeline":
        save = "pipeline(model=location, trust_remote_code=True).save_pretrained(copy)"
    stranger(OBSERVE + save, location=folder, task=None, texts=SUMS, copy=tmp_path / "copy")
    shutil.rmtree(folder)
    assert observe_there(stranger, tmp_path / "copy") == observe_here(tmp_path / "copy") == observe_here(adder_folder)


def test_a_saved_pipeline_loads(stranger, adder_folder, tmp_path):
    pipeline("maskdec", model=adder_folder).save_pretrained(tmp_path)
    assert observe_there(stranger, tmp_path) == observe_here(tmp_path) == observe_here(adder_folder)


def test_the_model_without_its_head_loads(stranger, adder, tmp_path):
    adder.model.save_pretrained(tmp_path)
    ids = torch.tensor([[1, 10, 2]])
    expected = adder.model(ids, decoder_input_ids=ids).last_hidden_state
    assert torch.equal(MaskDecModel.from_pretrained(tmp_path)(ids, decoder_input_ids=ids).last_hidden_state, expected)
    script = """
        import torch, transformers
        model = transformers.AutoModel.from_pretrained(folder, trust_remote_code=True)
        result = model(torch.tensor(ids), decoder_input_ids=torch.tensor(ids)).last_hidden_state.tolist()
    """
    torch.testing.assert_close(torch.tensor(stranger(script, folder=tmp_path, ids=ids.tolist())), expected)


def test_a_stranger_gets_the_fast_loop_and_every_cache(stranger, adder_folder):
    script = """
        from unittest import mock
        from transformers import GenerationMixin, pipeline
        pipe = pipeline(model=folder, trust_remote_code=True, allow_unfamiliar=True)
        with mock.patch.object(GenerationMixin, "generate", side_effect=AssertionError("the slow loop ran")):
            answers = [pipe(text), pipe(text, min_new_tokens=2, max_new_tokens=400)]
        for settings in {"use_cache": False}, {"num_beams": 3}, {"cache_implementation": "static"}:
            answers.append(pipe(text, **settings))
        result = [answer[0]["generated_text"] for answer in answers]
    """
    assert stranger(script, folder=adder_folder, text="12" * 20 + "+" + "34" * 20) == ["46" * 20] * 5


def test_a_newer_format_is_refused(stranger, folder):
    assert json.loads((folder / "config.json").read_text())["format_version"] == 3
    change_config(folder, format_version=4, positions="not yet invented")
    with pytest.raises(MaskDecError, match=r"format version 4.*Upgrade"):
        AutoModel.from_pretrained(folder)
    with pytest.raises(AssertionError, match=r"format version 4.*Upgrade"):
        observe_there(stranger, folder)


@pytest.fixture
def no_unpickling(monkeypatch):
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("a pickle was opened"))


@pytest.mark.parametrize("use_safetensors", [None, False])
def test_pickled_weights_are_not_loaded(adder, folder, no_unpickling, use_safetensors):
    torch.save(adder.state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(OSError, match=r"no file named model\.safetensors"):
        AutoModel.from_pretrained(folder, use_safetensors=use_safetensors)
    with pytest.raises(MaskDecError, match="not a safetensors file"):
        MaskDecForConditionalGeneration.from_pretrained(folder / "pytorch_model.bin", config=adder.config)


def test_a_config_cannot_point_at_a_pickle(adder, folder, no_unpickling):
    torch.save({}, folder / "adapter_model.bin")
    change_config(folder, transformers_weights="adapter_model.bin")
    assert torch.equal(AutoModel.from_pretrained(folder).lm_head.weight, adder.lm_head.weight)


@pytest.mark.parametrize("dtype", ["float32", None])  # without one, transformers looks into the first shard
def test_shards_load_unless_one_is_a_pickle(adder, tmp_path, no_unpickling, dtype):
    adder.save_pretrained(tmp_path, max_shard_size="100KB")
    change_config(tmp_path, dtype=dtype)
    torch.testing.assert_close(AutoModel.from_pretrained(tmp_path).state_dict(), adder.state_dict())
    torch.save(adder.state_dict(), tmp_path / "shard.bin")
    index = {"metadata": {}, "weight_map": dict.fromkeys(adder.state_dict(), "shard.bin")}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(MaskDecError, match=r"shard\.bin is not a safetensors file"):
        AutoModel.from_pretrained(tmp_path)


@pytest.mark.parametrize("kept", [0, 20, -1])
def test_truncated_weights(folder, kept):
    file = folder / "model.safetensors"
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(MaskDecError, match=r"model\.safetensors is truncated"):
        AutoModel.from_pretrained(folder)


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
def test_a_missing_tokenizer_file_gives_no_default_tokenizer(folder, name):
    (folder / name).unlink()
    with pytest.raises(MaskDecError, match=name):
        AutoTokenizer.from_pretrained(folder)
