"""Run by scripts/check_audit.sh, with no pytest: `standalone.py none` or `standalone.py TRANSFORMERS_VERSION`."""

import sys
from importlib.util import find_spec

import torch
from handmade import Cached, Stack, Streaming, block_causal, causal, frames, window

from maskdec_audit import audit_model, measure_masks


def with_torch_alone():
    assert not any(map(find_spec, ["transformers", "numpy", "matplotlib"]))
    audit_model(Stack(window(3)), expect=window(3)).assert_passed()
    report = audit_model(Stack(causal, block_causal(2)), kind="decoder")
    assert report.verdict == "failed" and "×" in str(report), report
    assert "7 · · · · · ■ ■ ■" in str(measure_masks(Stack(window(3))))
    for is_causal in True, False:
        assert audit_model(Streaming("inside", is_causal), batch=frames(), expect=block_causal(4)).passed == is_causal
    for model in Cached(causal), Cached(causal, forgets=1):
        assert audit_model(model, kind="decoder", step=model.step).passed != model.forgets
    assert not [name for name in sys.modules if name.split(".")[0] in ("maskdec", "modeling_maskdec")]

    from modeling_maskdec.patterns import Causal, Prefix

    assert audit_model(Stack(causal), expect=Causal()).passed
    assert audit_model(Stack(causal), expect=Prefix(4)).verdict == "failed"


def beside_transformers(version):
    import transformers as hf

    assert hf.__version__.startswith(version), hf.__version__
    torch.manual_seed(0)
    size = {"vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
    mistral = hf.MistralForCausalLM(
        hf.MistralConfig(**size, num_key_value_heads=2, intermediate_size=16, sliding_window=4)
    )
    t5 = hf.T5ForConditionalGeneration(hf.T5Config(**size, d_kv=4, d_ff=16, num_decoder_layers=2))
    for report in audit_model(mistral, expect=window(4)), audit_model(t5):
        report.assert_passed()
        assert report.checks["cache"].status == "passed", report
    assert audit_model(mistral, expect=window(5)).checks["expect"].status == "failed"
    for is_decoder in True, False:
        bert = hf.BertLMHeadModel(hf.BertConfig(**size, intermediate_size=16, is_decoder=is_decoder))
        assert audit_model(bert).checks["future"].status == ("passed" if is_decoder else "failed")


with_torch_alone() if sys.argv[1] == "none" else beside_transformers(sys.argv[1])
print(f"the audit works with torch {torch.__version__} and transformers {sys.argv[1]}")
