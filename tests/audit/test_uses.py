"""What people build beside text models: images, floats, scores, adapters and caches. Each fault has a sound twin."""

import pytest
import torch
import transformers as hf
import vision
from auditing import GPT2, LLAMA, SIZE, build, one_check
from handmade import VOCAB, WIDTH, Block, Cached, Stack, block_causal, causal, frames
from pretend_gpu import pretend_gpu
from torch import nn
from torch.nn import functional

from maskdec import Causal
from maskdec.inspection import audit_model, measure_masks
from maskdec_audit import causes


def failed(report):
    return [name for name, check in report.checks.items() if check.status == "failed"]


@pytest.mark.parametrize("left_out", ["nothing", "labels"])
@pytest.mark.parametrize("name", ["llava", "gemma3", "paligemma"])
def test_a_right_image_batch_passes(name, left_out):
    batch = vision.image_batch(name) | {left_out: None}
    report = audit_model(getattr(vision, name)(), batch=batch)
    assert (report.kind, report.verdict) == ("decoder", "passed"), str(report)
    assert {report.checks[check].status for check in ("future", "padding", "batch", "training")} == {"passed"}


def test_paligemma_sees_its_answer_if_all_is_marked_as_prompt():
    batch = vision.image_batch("paligemma")
    report = audit_model(vision.paligemma(), batch=batch | {"token_type_ids": batch["token_type_ids"] * 0})
    assert failed(report) == ["future"]
    assert (report.findings[0].query, report.findings[0].key) == (5, 6)


@pytest.mark.parametrize(("rows", "status"), [(2, "passed"), (1, "failed")], ids=["padded", "not padded"])
def test_paligemma_without_token_type_ids_is_causal_only_in_a_padded_batch(rows, status):
    batch = {name: values[:rows] for name, values in vision.image_batch("paligemma").items()}
    assert one_check("future", vision.paligemma(), batch=batch | {"token_type_ids": None}).status == status


def test_text_that_sees_a_later_image():
    batch = vision.image_batch("gemma3")
    batch["token_type_ids"][:, 0] = 1
    batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    finding = one_check("future", vision.gemma3(), batch=batch).findings[0]
    assert (finding.query, finding.key) == (0, 1)


class Reward(nn.Module):
    def __init__(self, pooling, form):
        super().__init__()
        self.body, self.pooling, self.form = build("BertModel"), pooling, form

    def forward(self, input_ids, attention_mask):
        states, real = self.body(input_ids, attention_mask=attention_mask)[0], attention_mask[..., None]
        pooled = {"real": (states * real).sum(1) / real.sum(1), "all": states.mean(1), "count": (states * real).mean(1)}
        return self.form(pooled[self.pooling], states)


FORMS = {
    "score": lambda pooled, states: pooled[:, 0],
    "as wide as the input is long": lambda pooled, states: pooled[:, :8],
    "beside the states": lambda pooled, states: {"hidden_states": (states,), "logits": pooled[:, :1]},
    "after the states": lambda pooled, states: (states, pooled[:, 0]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_reward_model_that_averages_over_padding(form):
    audit_model(Reward("real", FORMS[form]), kind="encoder").assert_passed()
    (finding,) = one_check("padding", Reward("all", FORMS[form]), kind="encoder").findings
    assert (finding.attention, finding.cause) == ("pooling", causes.POOLING)


@pytest.mark.parametrize(("pooling", "checks"), [("real", []), ("count", ["padding amount"])])
def test_a_mean_that_counts_the_padding_of_the_users_batch(pooling, checks):
    ids = torch.tensor([[5, 6, 7, 8, 9], [5, 6, 7, 0, 0]])
    batch = {"input_ids": ids, "attention_mask": (ids != 0).long()}
    assert failed(audit_model(Reward(pooling, FORMS["score"]), batch=batch, kind="encoder")) == checks


def test_a_classifier_that_takes_the_last_position_for_the_last_token():
    model = build("LlamaForSequenceClassification", LLAMA | {"pad_token_id": 0})
    assert one_check("padding", model).status == "passed"
    model.config.pad_token_id = 1
    assert one_check("padding", model, pad_token_id=0).findings[0].cause == causes.POOLING


@pytest.mark.parametrize("positions", ["none", "of all tokens", "of real tokens"])
def test_left_padding_needs_position_ids_in_gpt_2(positions):
    real = torch.tensor([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]])
    counts = {"none": None, "of all tokens": torch.arange(5)[None], "of real tokens": (real.cumsum(1) - 1) * real}
    batch = {"input_ids": torch.arange(10).view(2, 5), "attention_mask": real, "position_ids": counts[positions]}
    report = audit_model(build("GPT2LMHeadModel", GPT2), batch=batch)
    expected = [] if positions == "of real tokens" else [("padding side", "failed", 1, causes.POSITIONS_SHIFT)]
    assert [(each.check, each.severity, each.row, each.cause) for each in report.findings] == expected
    assert report.passed == (not expected)


@pytest.mark.filterwarnings("ignore:Position ids")
@pytest.mark.parametrize("method", ["PrefixTuningConfig", "PromptTuningConfig"])
def test_prefixes_and_prompts_pass_and_hide_no_leak(method):
    peft = pytest.importorskip("peft")
    base = build("LlamaForCausalLM", attention="eager")
    model = peft.get_peft_model(base, getattr(peft, method)(task_type="CAUSAL_LM", num_virtual_tokens=3))
    report = audit_model(model, expect=Causal())
    assert report.passed and report.checks["cache"].status == "passed", str(report)
    base.model.layers[1].register_forward_pre_hook(lambda _, a, k: (a, k | {"attention_mask": None}), with_kwargs=True)
    assert one_check("future", model).findings[0].layer == 1


def test_fsmt_is_causal_only_with_labels():
    sizes = {"src_vocab_size": 40, "tgt_vocab_size": 40, "d_model": 16, "encoder_layers": 1, "decoder_layers": 1}
    model = build("FSMTForConditionalGeneration", sizes | {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16})
    source, labels = torch.tensor([[5, 6, 7, 8, 2], [9, 10, 11, 12, 2]]), torch.tensor([[5, 6, 7, 2], [8, 9, 10, 2]])
    audit_model(model, batch={"input_ids": source, "labels": labels}).assert_passed()
    assert one_check("future", model, batch={"input_ids": source, "decoder_input_ids": labels}).status == "failed"


@pytest.mark.parametrize("shift", [1, 0])
def test_a_model_that_makes_its_decoders_input_from_the_labels(shift):
    t5 = build("T5ForConditionalGeneration")

    def model(input_ids, labels):
        return t5(input_ids, decoder_input_ids=functional.pad(labels, (shift, -shift))).logits

    batch = {"input_ids": torch.tensor([[5, 6, 7, 8, 9]]), "labels": torch.tensor([[5, 6, 7, 8]])}
    assert one_check("future", model, batch=batch, kind="encoder-decoder").status == ("passed" if shift else "failed")


@pytest.mark.parametrize("pad", [0, 3])
def test_a_model_that_finds_padding_by_its_id_is_asked_for_it(pad):
    torch.manual_seed(0)
    tokens = nn.Embedding(6, WIDTH)

    def model(ids):
        states, allowed = tokens(ids), (ids != pad)[:, None] & torch.ones(ids.shape[1], ids.shape[1]).tril().bool()
        return states + (states @ states.mT / 16).masked_fill(~allowed, -1e9).softmax(-1) @ states

    report = audit_model(model, kind="decoder")
    assert (report.verdict, report.findings) == ("inconclusive", [])
    assert f"pass pad_token_id={pad}" in report.checks["padding"].reason
    audit_model(model, kind="decoder", pad_token_id=pad).assert_passed()


def test_bert_with_a_stray_is_causal():
    model = build("BertModel", SIZE)
    assert one_check("padding amount", model).status == "passed"
    model.encoder.layer[1].attention.self.is_causal = True
    report = audit_model(model)
    assert failed(report) == ["padding amount", "batch"]
    assert {finding.cause for finding in report.findings} <= {causes.STRAY_IS_CAUSAL.format("without", "with"), ""}
    assert (report.findings[0].layer, report.findings[0].cause[:23]) == (1, "the attention is causal")


@pytest.mark.parametrize("dropout", [0.0, 0.5])
@pytest.mark.parametrize("diagonal", [0, 1])
def test_a_function_on_a_gpu_is_audited_as_on_a_cpu(diagonal, dropout):
    def report(device):
        table = torch.randn(VOCAB, WIDTH, generator=torch.Generator().manual_seed(0)).to(device)

        def model(ids, attention_mask):
            allowed = torch.ones(ids.shape[1], ids.shape[1], device=device).tril(diagonal) * attention_mask[:, None]
            return allowed @ functional.dropout(table[ids], dropout)

        report = audit_model(model, kind="decoder", vocab_size=VOCAB, expect=causal)
        return report.verdict, {name: check.status for name, check in report.checks.items()}

    with pretend_gpu():
        state = torch.cuda.get_rng_state()
        on_gpu = report("cuda")
        assert torch.equal(torch.cuda.get_rng_state(), state)
    assert on_gpu == report("cpu")
    assert on_gpu[0] == ("failed" if diagonal else "passed")


def test_a_module_on_a_gpu():
    with pretend_gpu():
        model = Stack(causal, block_causal(2)).to("cuda")
        assert failed(audit_model(model, expect=causal)) == ["expect", "future"]
        assert torch.equal(measure_masks(model)[0].allowed[0], torch.ones(8, 8).tril().bool())


@pytest.mark.parametrize("rule", [causal, block_causal(4)], ids=["tokens", "chunks"])
@pytest.mark.parametrize("forgets", [0, 1])
def test_a_cache_of_ones_own(rule, forgets):
    model = Cached(rule, forgets)
    check = one_check("cache", model, step=model.step, expect=rule, length=12)
    assert check.status == ("failed" if forgets else "passed"), check
    assert [finding.query for finding in check.findings] in ([], [3 if rule is causal else 4])


def test_a_step_that_raises_leaves_the_audit_inconclusive():
    model = Stack(causal)
    report = audit_model(model, kind="decoder", step=lambda ids, cache: model(ids))
    assert report.verdict == "inconclusive"
    assert "the outputs and the cache" in report.checks["cache"].reason


@pytest.mark.parametrize("where", ["padding", "training"])
def test_a_check_that_matters_and_cannot_run_leaves_the_audit_inconclusive(where):
    class Fragile(hf.LlamaForCausalLM):
        def forward(self, input_ids, attention_mask):
            assert attention_mask.all() if where == "padding" else not self.training
            return super().forward(input_ids, attention_mask)

    report = audit_model(build("", LLAMA, model_class=Fragile))
    assert (report.verdict, report.checks["future"].status) == ("inconclusive", "passed")
    assert "AssertionError" in report.checks[where].reason


@pytest.mark.parametrize("marks", ["lengths", "src_key_padding_mask"])
@pytest.mark.parametrize("is_used", [True, False])
def test_padded_frames(marks, is_used):
    torch.manual_seed(0)
    layer, padded = (
        nn.TransformerEncoderLayer(WIDTH, 2, 16, batch_first=True),
        torch.arange(9) >= torch.tensor([[9], [6]]),
    )

    def model(x, lengths=None, src_key_padding_mask=None):
        mask = src_key_padding_mask if lengths is None else torch.arange(x.shape[1]) >= lengths[:, None]
        return layer(x, src_key_padding_mask=mask if is_used else None)

    batch = {"x": frames(9), marks: (~padded).sum(1) if marks == "lengths" else padded}
    assert failed(audit_model(model, batch=batch, kind="encoder")) == ([] if is_used else ["padding", "padding amount"])


@pytest.mark.parametrize("lookahead", [0, 1])
def test_a_front_end_that_takes_features_first_and_halves_the_frames(lookahead):
    class Speech(nn.Module):
        def __init__(self):
            super().__init__()
            self.front, self.layer = nn.Conv1d(5, WIDTH, 2 + 2 * lookahead, 2, padding=lookahead), Block(causal)

        def forward(self, mel):
            return self.layer(self.front(mel).mT)

    torch.manual_seed(0)
    report = audit_model(Speech(), batch=torch.randn(2, 5, 20), kind="decoder")
    assert [(each.query, each.key) for each in report.findings] == [(0, 1)] * lookahead
    assert report.passed != lookahead


@pytest.mark.parametrize("bidirectional", [False, True])
def test_a_recurrent_layer_that_looks_ahead_is_not_blamed_on_a_mask(bidirectional):
    torch.manual_seed(0)
    lstm = nn.LSTM(WIDTH, 4, batch_first=True, bidirectional=bidirectional)
    check = one_check("future", lambda series: lstm(series)[0], batch=frames(9), kind="decoder")
    assert (check.reason, [finding.cause for finding in check.findings]) == (None, [""] * bidirectional)
