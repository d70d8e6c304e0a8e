"""A small copy of a large model, made from its config."""

import json

import transformers as hf

from maskdec_audit.tiny import tiny_model
from maskdec_cli import main

LLAMA_70B = {
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "bos_token_id": 128000,
    "eos_token_id": 128001,
    "pad_token_id": 128001,
    "architectures": ["LlamaForCausalLM"],
}


def small(config):
    return tiny_model(config, hf.AutoModelForCausalLM.from_config)


def test_groups_of_heads_and_shared_token_roles_are_kept():
    model = small(hf.LlamaConfig(**LLAMA_70B))
    config = model.config
    assert model.num_parameters() < 1_000_000
    assert config.num_attention_heads == 8 * config.num_key_value_heads > 8
    assert config.bos_token_id != config.eos_token_id == config.pad_token_id < config.vocab_size


def test_every_kind_of_layer_is_kept_and_short_inputs_cross_the_window():
    config = small(hf.Gemma3TextConfig()).config
    assert config.layer_types == ["sliding_attention"] * 5 + ["full_attention"]
    assert config.sliding_window == 4


def test_command_needs_no_weights(tmp_path, capsys):
    hf.LlamaConfig(**LLAMA_70B).save_pretrained(tmp_path)
    assert main(["audit", str(tmp_path), "--tiny", "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["checks"]["future"]["status"] == "passed"
    assert "random weights" in printed.err


def test_command_finds_a_fault_of_the_config(tmp_path, capsys):
    hf.BertConfig(architectures=["BertLMHeadModel"], is_decoder=False).save_pretrained(tmp_path)
    assert main(["audit", str(tmp_path / "config.json"), "--tiny"]) == 1
    assert "FAILED   future" in capsys.readouterr().out


def test_command_says_why_a_config_cannot_be_built(tmp_path, capsys):
    hf.LlamaConfig(hidden_act="no such function").save_pretrained(tmp_path)
    assert main(["audit", str(tmp_path), "--tiny"]) == 2
    assert "no such function" in capsys.readouterr().err


def test_command_refuses_a_config_without_heads(tmp_path, capsys):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_70B | {"model_type": "llama", "num_attention_heads": 0}))
    assert main(["audit", str(tmp_path), "--tiny"]) == 2
    assert "cannot load" in capsys.readouterr().err
