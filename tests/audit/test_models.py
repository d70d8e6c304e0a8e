"""No false alarm on stock transformers models, and faults planted in them are found."""

from itertools import cycle

import pytest
import torch
import transformers as hf
from auditing import BART, GPT2, LLAMA, SIZE, STOCK, T5, build, one_check

from maskdec.inspection import audit_model
from maskdec_audit import causes

VARIANTS = [
    ("BartModel", BART, "encoder-decoder"),
    ("T5EncoderModel", T5, "encoder"),
    ("GPT2Model", GPT2 | {"pad_token_id": 39}, "decoder"),
    ("LlamaForSequenceClassification", LLAMA | {"pad_token_id": 0}, "decoder"),
    ("LlamaForCausalLM", LLAMA | {"vocab_size": 3}, "decoder"),
    ("BertForMaskedLM", SIZE, "encoder"),
    ("BertLMHeadModel", SIZE | {"is_decoder": True}, "decoder"),
    ("RobertaForSequenceClassification", SIZE, "encoder"),
    ("BertGenerationEncoder", SIZE, "encoder"),
    ("XLNetModel", {"vocab_size": 40, "d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 16}, "encoder"),
    ("MistralForCausalLM", LLAMA | {"sliding_window": 2}, "decoder"),
    ("MixtralForCausalLM", LLAMA | {"num_local_experts": 8, "initializer_range": 0.2}, "decoder"),
]


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("name", STOCK)
def test_stock_models_pass_with_every_check_run(name, attention):
    report = audit_model(build(name, attention=attention))
    assert report.kind == STOCK[name][1]
    unpassed = {name: check.status for name, check in report.checks.items() if check.status != "passed"}
    assert unpassed.items() <= dict.fromkeys(["padding side", "empty source", "packing"], "warning").items(), report
    absolute_positions = name.startswith(("Bart", "GPT2", "Bert"))
    assert ("padding side" in unpassed) == absolute_positions
    assert report.passed


@pytest.mark.parametrize(("name", "dtype"), list(zip(STOCK, cycle([torch.bfloat16, torch.float16]))))
def test_half_precision_is_no_alarm(name, dtype):
    audit_model(build(name).to(dtype)).assert_passed()


@pytest.mark.parametrize(("name", "settings", "kind"), VARIANTS, ids=[variant[0] for variant in VARIANTS])
def test_other_heads_and_architectures(name, settings, kind):
    report = audit_model(build(name, settings))
    assert report.kind == kind
    report.assert_passed()


def test_large_logits_and_banned_tokens_neither_alarm_nor_hide():
    model = build("BartForConditionalGeneration")
    model.lm_head.weight.data *= 1e3
    model.final_logits_bias[0, :2] = torch.tensor([-torch.inf, torch.finfo().min])
    audit_model(model).assert_passed()
    model.model.decoder.layers[1].self_attn.is_causal = False
    assert one_check("future", model).status == "failed"


def test_a_convolution_carries_padding_past_a_correct_mask():
    finding = one_check("padding", build("ConvBertModel", SIZE | {"embedding_size": 16})).findings[0]
    assert (finding.attention, finding.cause) == ("encoder", causes.outside_attention(True))


def test_a_language_model_that_forgot_is_decoder():
    assert one_check("future", build("BertLMHeadModel", SIZE)).findings[0].cause == causes.NO_CAUSAL_MASK


def test_a_boolean_mask_under_eager_attention_is_only_added():
    class Custom(hf.LlamaForCausalLM):
        def forward(self, input_ids, attention_mask):
            causal = torch.ones(input_ids.shape[1], input_ids.shape[1], dtype=torch.bool).tril()
            return super().forward(input_ids, attention_mask=causal & attention_mask.bool()[:, None, None])

    assert one_check("future", build("", LLAMA, "eager", Custom)).findings[0].cause == causes.MASK_ADDED
    audit_model(build("", LLAMA, "sdpa", Custom)).assert_passed()


def test_causal_cross_attention_that_applies_only_without_padding():
    model = build("BartForConditionalGeneration")
    model.model.decoder.layers[1].encoder_attn.is_causal = True
    assert one_check("cache", model).status == "failed"
    model.model.decoder.layers[0].encoder_attn.is_causal = True
    finding = one_check("hidden keys", model).findings[0]
    assert (finding.attention, finding.query, finding.key, finding.cause) == ("cross", 0, 1, causes.CAUSAL_CROSS)


@pytest.mark.parametrize("name", ["GPT2LMHeadModel", "LlamaForCausalLM"])
def test_positions_that_restart_at_each_cached_step(name):
    class Restarting(getattr(hf, name)):
        def forward(self, input_ids, **options):
            return super().forward(input_ids, position_ids=torch.arange(input_ids.shape[1])[None], **options)

    model = build(name, model_class=Restarting)
    (finding,) = one_check("cache", model).findings
    assert (finding.query, finding.cause) == (3, causes.CACHE_MISALIGNED)
    assert one_check("future", model).status == "passed"


def test_a_step_of_one_token_that_forgets_the_padding():
    class Forgetful(hf.LlamaForCausalLM):
        def forward(self, input_ids, attention_mask=None, **options):
            return super().forward(input_ids, attention_mask if input_ids.shape[1] > 1 else None, **options)

    (finding,) = one_check("cache", build("", LLAMA, model_class=Forgetful)).findings
    assert (finding.check, finding.query, finding.cause) == ("cache", 5, causes.CACHE_LATER_STEP)
    assert "padded" in finding.summary


def test_the_pad_id_hidden_though_it_is_also_eos():
    class ByIds(hf.GPT2LMHeadModel):
        def forward(self, input_ids, attention_mask):
            return super().forward(input_ids, attention_mask=attention_mask * (input_ids != self.config.pad_token_id))

    statuses = [
        one_check("hidden tokens", build("", GPT2 | {"pad_token_id": pad}, model_class=ByIds)).status
        for pad in (39, 38)
    ]
    assert statuses == ["failed", "warning"]


def test_adapters_pass():
    peft = pytest.importorskip("peft")
    lora = peft.LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules=["q", "v"], init_lora_weights=False)
    report = audit_model(peft.get_peft_model(build("T5ForConditionalGeneration"), lora))
    assert report.passed
    assert report.checks["cache"].status == "passed"


@pytest.mark.parametrize("name", ["RoFormer", "BigBird", "RemBert", "MegatronBert", "Doge"])
def test_the_leaks_of_transformers_5_17(name):
    """Later releases have mended all five."""
    settings = {"Doge": LLAMA, "BigBird": SIZE | {"is_decoder": True, "attention_type": "original_full"}}
    check = one_check("future", build(f"{name}ForCausalLM", settings.get(name, SIZE | {"is_decoder": True})))
    expected = [causes.NO_CAUSAL_MASK] if hf.__version__.startswith("5.17.") else []
    assert [finding.cause for finding in check.findings] == expected
    assert check.reason is None


def test_a_finding_names_the_first_layer_that_leaks():
    model = build("LlamaForCausalLM", LLAMA | {"num_hidden_layers": 4})
    model.model.layers[2].self_attn.is_causal = False
    (finding,) = one_check("future", model).findings
    assert (finding.layer, finding.module) == (2, "model.layers.2")
    assert "first in layer 2 (model.layers.2)" in str(finding)


@pytest.mark.parametrize("leaks", [True, False])
def test_a_leak_in_training_mode_alone(leaks):
    def forget_causality(attention, inputs):
        attention.is_causal = not (leaks and attention.training)

    model = build("GPT2LMHeadModel", GPT2 | {"attn_pdrop": 0.5, "resid_pdrop": 0.5})
    model.transformer.h[1].attn.register_forward_pre_hook(forget_causality)
    report = audit_model(model)
    assert report.checks["future"].status == "passed"
    assert report.checks["training"].status == ("failed" if leaks else "passed")
    assert report.passed != leaks
    if leaks:
        (finding,) = report.checks["training"].findings
        assert (finding.layer, finding.cause) == (1, f"{causes.ONLY_IN_TRAINING}: {causes.NO_CAUSAL_MASK}")
        assert finding.key > finding.query


@pytest.mark.parametrize("forgets", [True, False])
def test_a_cache_that_forgets_a_window_longer_than_the_test_sequences(forgets):
    class Forgetful(hf.MistralForCausalLM):
        def forward(self, input_ids, **options):
            self.config.sliding_window = None if forgets and options["use_cache"] else 20
            try:
                return super().forward(input_ids, **options)
            finally:
                self.config.sliding_window = 20

    model = build("", LLAMA | {"sliding_window": 20}, model_class=Forgetful)
    assert one_check("cache", model).status == "passed"
    check = one_check("cache window", model)
    assert check.status == ("failed" if forgets else "passed")
    if forgets:
        (finding,) = check.findings
        assert (finding.query, finding.layer, finding.cause) == (20, 0, causes.CACHE_WINDOW)


def test_sdpa_that_disagrees_with_eager_attention():
    model = build("LlamaForCausalLM", attention="eager")
    model.model.layers[1].self_attn.is_causal = False  # only SDPA reads this
    (finding,) = one_check("backends", model).findings
    assert (finding.severity, finding.layer) == ("warning", 1)
    assert finding.cause.startswith("under sdpa, a later token changes an earlier output")
    assert model.config._attn_implementation == "eager"


def test_the_packing_warning_names_the_safe_calls():
    (finding,) = one_check("packing", build("LlamaForCausalLM")).findings
    assert finding.severity == "warning"
    assert finding.summary.endswith("with position_ids and a cache; with an attention_mask of ones")
    assert finding.cause.endswith("Safe: position_ids and use_cache=False; or an additive 4-D block mask")
