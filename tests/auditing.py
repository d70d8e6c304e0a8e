"""Small stock models, and a quick way to audit them."""

from unittest import mock

import torch
import transformers as hf

import maskdec_audit as audit
from maskdec.inspection import audit_model

SIZE = {"vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 32}
BART = {"encoder_layers": 2, "decoder_layers": 2, "encoder_attention_heads": 4, "decoder_attention_heads": 4}
BART |= {"vocab_size": 40, "d_model": 16, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
T5 = {"vocab_size": 40, "d_model": 16, "d_kv": 4, "d_ff": 32, "num_layers": 2, "num_heads": 4}
GPT2 = {"vocab_size": 40, "n_embd": 16, "n_layer": 2, "n_head": 4, "bos_token_id": 39, "eos_token_id": 39}
LLAMA = SIZE | {"num_key_value_heads": 2}
STOCK = {
    "BartForConditionalGeneration": (BART, "encoder-decoder"),
    "T5ForConditionalGeneration": (T5, "encoder-decoder"),
    "GPT2LMHeadModel": (GPT2, "decoder"),
    "LlamaForCausalLM": (LLAMA, "decoder"),
    "BertModel": (SIZE, "encoder"),
}


def build(name, settings=None, attention=None, model_class=None):
    torch.manual_seed(0)
    model_class = model_class or getattr(hf, name)
    return model_class(model_class.config_class(**(settings or STOCK[name][0]), attn_implementation=attention))


def one_check(name, model, **options):
    """The outcome of one check on random ids, without the cost of the others."""
    every_check = audit._experiments
    with mock.patch.object(audit, "_experiments", lambda *arguments: {name: every_check(*arguments)[name]}):
        return audit_model(model, **options).checks[name]
