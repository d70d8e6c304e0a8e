"""The audit of a collator's own batch: packed documents, padding and labels."""

import pytest
import torch
import transformers as hf
from auditing import LLAMA, T5, build
from tokenizers import Tokenizer, models

from maskdec.inspection import audit_model
from maskdec_audit import causes
from modeling_maskdec.errors import MaskDecError

DOCUMENTS = [[5, 6, 7, 8], [9, 10, 11], [12, 13, 14, 15, 16]]
NUMBERS = torch.tensor([[0] * 4 + [1] * 3 + [2] * 5])
PAIRS = [{"input_ids": [5, 6, 7, 8, 1], "labels": [9, 1]}, {"input_ids": [10, 1], "labels": [11, 12, 13, 1]}]


def flattened(**options):
    return hf.DataCollatorWithFlattening(**options)([{"input_ids": ids} for ids in DOCUMENTS])


def block_mask(numbers):
    return (numbers[:, :, None] == numbers[:, None]).tril()[:, None]


def tokenizer(**options):
    vocabulary = Tokenizer(models.WordLevel({"<pad>": 0, "<eos>": 1}, "<eos>"))
    return hf.PreTrainedTokenizerFast(tokenizer_object=vocabulary, pad_token="<pad>", **options)


def failures(report):
    return {finding.check: finding for finding in report.findings if finding.severity == "failed"}


@pytest.fixture(scope="module")
def llama():
    return build("LlamaForCausalLM", LLAMA | {"use_cache": False, "pad_token_id": 0})


@pytest.fixture(scope="module")
def t5():
    return build("T5ForConditionalGeneration", T5 | {"num_layers": 1, "decoder_start_token_id": 0})


@pytest.mark.parametrize(
    "batch",
    [
        flattened(),
        flattened(return_flash_attn_kwargs=True, return_seq_idx=True, return_tensors="np"),
        flattened() | {"attention_mask": block_mask(NUMBERS)},
    ],
    ids=["position ids", "lengths, in numpy", "block mask"],
)
def test_sound_packing_passes(llama, batch):
    report = audit_model(llama, batch=batch)
    assert report.passed and not report.findings, report
    assert {report.checks[name].status for name in ("packing", "future", "training", "labels")} == {"passed"}


@pytest.mark.parametrize(
    ("extra", "cause", "place"),
    [
        ({"attention_mask": block_mask(NUMBERS * 0)}, causes.PLAIN_GIVEN_MASK, (4, 3)),
        ({"attention_mask": torch.ones_like(NUMBERS)}, causes.ONES_STOP_PACKING, (4, 3)),
        ({"use_cache": True}, causes.CACHE_STOPS_PACKING, (4, 3)),
        (
            {"attention_mask": block_mask(torch.tensor([[0] * 4 + [1] * 4 + [2] * 4]))},
            causes.BOUNDARY_OFF_BY_ONE,
            (7, 6),
        ),
        (
            {"attention_mask": block_mask(torch.tensor([[0] * 4 + [1] * 2 + [2] * 6]))},
            causes.BOUNDARY_OFF_BY_ONE,
            (7, 6),
        ),
    ],
    ids=["plain causal mask", "mask of ones", "cache", "late boundary", "early boundary"],
)
def test_a_packing_mistake_is_caught_located_and_named(llama, extra, cause, place):
    report = audit_model(llama, batch=flattened() | extra)
    assert list(failures(report)) == ["packing"], report
    finding = failures(report)["packing"]
    assert (finding.cause, (finding.query, finding.key), finding.row, finding.layer) == (cause, place, 0, 0)
    assert finding.summary == f"document {NUMBERS[0, place[0]]} sees document {NUMBERS[0, place[1]]}"


def test_a_model_that_ignores_the_restarts():
    bloom = build("BloomForCausalLM", {"vocab_size": 40, "hidden_size": 16, "n_layer": 1, "n_head": 2})
    assert failures(audit_model(bloom, batch=flattened()))["packing"].cause == causes.PLAIN_CAUSAL_MASK


@pytest.mark.parametrize(
    "marks",
    [{"attention_mask": NUMBERS + 1}, {"seq_idx": NUMBERS}, {"cu_seq_lens_q": torch.tensor([0, 4, 7, 12])}],
    ids=lambda marks: next(iter(marks)),
)
def test_other_ways_to_mark_documents(llama, marks):
    finding = failures(audit_model(llama, batch={"input_ids": flattened()["input_ids"], **marks}))["packing"]
    assert (finding.query, finding.key) == (4, 3)


@pytest.mark.parametrize("cross_mask_knows_documents", [True, False])
def test_packed_pairs(t5, cross_mask_knows_documents):
    source, target = torch.tensor([[0, 0, 0, 1, 1]]), torch.tensor([[0, 0, 1, 1]])

    def model(source_ids, target_ids):
        states = t5.encoder(source_ids, attention_mask=additive(source[:, :, None] == source[:, None]))[0]
        cross = (target[:, :, None] == source[:, None]) | (not cross_mask_knows_documents)
        masks = {"attention_mask": additive(block_mask(target)[:, 0]), "encoder_attention_mask": additive(cross)}
        return t5.decoder(target_ids, encoder_hidden_states=states, use_cache=False, **masks)[0]

    def additive(allowed):
        return torch.where(allowed, 0.0, -torch.inf)[:, None]

    batch = {"input_ids": torch.tensor([[5, 6, 7, 8, 9]]), "decoder_input_ids": torch.tensor([[2, 3, 2, 4]])}
    report = audit_model(model, batch=batch, documents=(source, target), kind="encoder-decoder", vocab_size=40)
    assert report.checks["packing"].status == ("passed" if cross_mask_knows_documents else "failed"), report


def test_a_field_that_the_model_cannot_take_is_named(llama):
    report = audit_model(lambda ids: llama(ids).logits, batch=flattened(), kind="decoder", vocab_size=40)
    assert "no parameter for position_ids" in failures(report)["packing"].cause


def test_a_prompt_without_labels_may_see_all_of_itself(llama):
    ids, mask = flattened()["input_ids"], block_mask(NUMBERS * 0)
    mask[..., :4] = True
    batch = {"input_ids": ids, "attention_mask": mask}
    assert audit_model(llama, batch=batch | {"labels": ids.masked_fill(NUMBERS == 0, -100)}).passed
    assert list(failures(audit_model(llama, batch=batch | {"labels": ids}))) == ["future"]


def test_labels_that_are_shifted_already_get_a_warning(llama):
    ids = flattened()["input_ids"]
    (finding,) = audit_model(llama, batch={"input_ids": ids[:, :-1], "labels": ids[:, 1:]}).findings
    assert (finding.severity, finding.cause) == ("warning", causes.SHIFTED_TWICE)


def test_documents_can_be_told_and_a_leak_in_a_later_row_is_found(llama):
    ids, numbers = flattened()["input_ids"].repeat(2, 1), NUMBERS.repeat(2, 1)
    batch = {"input_ids": ids, "attention_mask": block_mask(numbers)}
    assert audit_model(llama, batch=batch, documents=numbers).checks["packing"].status == "passed"

    batch["attention_mask"][1, 0, 10, 1] = True
    assert audit_model(llama, batch=batch).checks["packing"].status == "not run"
    finding = failures(audit_model(llama, batch=batch, documents=numbers))["packing"]
    assert (finding.summary, finding.cause) == ("document 2 sees document 0", causes.WRONG_BLOCKS)
    assert (finding.row, finding.query, finding.key) == (1, 10, 1)


def test_a_block_mask_that_is_not_causal(llama):
    mask = block_mask(NUMBERS)
    report = audit_model(llama, batch=flattened() | {"attention_mask": mask | mask.mT})
    assert {name: finding.cause for name, finding in failures(report).items()} == {"future": causes.NO_CAUSAL_MASK}


def test_a_label_at_the_start_of_a_document(llama):
    batch = flattened()
    (finding,) = audit_model(llama, batch=batch | {"labels": batch["input_ids"]}).findings
    assert (finding.severity, finding.query, finding.cause) == ("failed", 4, causes.LABELLED_START)


@pytest.mark.parametrize("side", ["right", "left"])
def test_padded_rows_of_a_decoder(llama, side):
    rows = [{"input_ids": ids, "labels": [-100, *ids[1:]]} for ids in DOCUMENTS]
    batch = hf.DataCollatorForSeq2Seq(tokenizer(padding_side=side))(rows)
    report = audit_model(llama, batch=batch)
    assert report.passed and not report.findings, report

    del batch["attention_mask"]
    assert list(failures(audit_model(llama, batch=batch))) == (["padding", "padding side"] if side == "left" else [])


@pytest.mark.parametrize("shifted_by_collator", [True, False])
def test_a_sound_batch_of_pairs_passes(t5, shifted_by_collator):
    batch = hf.DataCollatorForSeq2Seq(tokenizer(), model=t5 if shifted_by_collator else None)(PAIRS)
    report = audit_model(t5, batch=batch)
    assert report.passed
    assert [name for name, check in report.checks.items() if check.status != "passed"] == ["packing", "padding side"]


def test_mistakes_in_a_batch_of_pairs(t5):
    batch = hf.DataCollatorForSeq2Seq(tokenizer(), label_pad_token_id=0)(PAIRS)
    del batch["attention_mask"]
    found = failures(audit_model(t5, batch=batch))
    assert list(found) == ["padding", "padding amount", "labels"]
    assert (found["padding"].attention, found["padding"].row, found["padding"].key) == ("encoder", 1, 2)
    assert (found["labels"].row, found["labels"].query, found["labels"].cause) == (0, 2, causes.LABELLED_PADDING)


def test_the_batch_is_left_as_it_was(llama):
    batch = flattened()
    audit_model(llama, batch=batch)
    torch.testing.assert_close(dict(batch), dict(flattened()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch": DOCUMENTS}, "the dict that your collator made"),
        ({"batch": {"ids": NUMBERS}}, "no input_ids"),
        ({"batch": {"input_ids": DOCUMENTS}}, "pad it first"),
        ({"batch": {"input_ids": NUMBERS[0]}}, r"\[batch, length\]"),
        ({"batch": {"input_ids": NUMBERS + 99}}, "does not run on this batch"),
        ({"batch": {"input_ids": NUMBERS}, "documents": [4, 3, 5]}, "one number for each token"),
    ],
)
def test_a_bad_batch_names_its_cause(llama, options, message):
    with pytest.raises(MaskDecError, match=message):
        audit_model(llama, **options)
