"""Measured masks, and their check against the masks that a user means."""

import pytest
import torch
from auditing import LLAMA, build, one_check
from handmade import VOCAB, Stack, Streaming, block_causal, causal, frames, window
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask
from vision import IMAGE, gemma3, image_batch

from maskdec import Causal, Chunked, MaskDecError, Place, Prefix, Window
from maskdec.inspection import audit_model, measure_masks
from maskdec_audit import causes


def grid(rule, length=8):
    return rule(0, 0, torch.arange(length)[:, None], torch.arange(length)).expand(length, length)


def measured(model, *batch, **options):
    return [mask.allowed[0] for mask in measure_masks(model, *batch, **options)]


def assert_same(masks, grids):
    assert [mask.int().tolist() for mask in masks] == [each.int().tolist() for each in grids]


def fault(model, expect, **options):
    check = one_check("expect", model, expect=expect, **options)
    assert check.reason is None, check
    return check.findings[0] if check.findings else None


@pytest.fixture(scope="module")
def mistral():
    return build("MistralForCausalLM", LLAMA | {"sliding_window": 4})


@pytest.mark.parametrize(("attention", "dtype"), [("eager", torch.float32), ("sdpa", torch.bfloat16)])
def test_mistral_has_the_window_of_its_config_in_each_layer(attention, dtype):
    model = build("MistralForCausalLM", LLAMA | {"sliding_window": 9}, attention).to(dtype)
    assert_same(measured(model), [grid(window(9), 13)] * 2)


def test_llama_4_has_the_chunks_of_its_config():
    sizes = {"num_hidden_layers": 4, "head_dim": 8, "intermediate_size_mlp": 16, "num_local_experts": 4}
    model = build("Llama4ForCausalLM", LLAMA | sizes | {"attention_chunk_size": 3})
    assert model.config.layer_types == ["chunked_attention"] * 3 + ["full_attention"]
    chunks = grid(lambda batch, head, query, key: (key <= query) & (key // 3 == query // 3))
    assert_same(measured(model), [chunks] * 3 + [grid(causal)])
    assert fault(model, [Chunked(3) & Causal()] * 3 + [Causal()]) is None
    assert fault(model, Chunked(3) & Causal()).module == "model.layers.3"
    assert [fault(model, [Chunked(size) & Causal()] * 3 + [Causal()]).layer for size in (2, 4)] == [0, 0]


def test_gemma_3_lets_an_image_see_itself():
    model, batch = gemma3(), image_batch("gemma3")
    image = batch["input_ids"][0] == IMAGE
    full = grid(causal, len(image)) | (image[:, None] & image)
    distance = torch.arange(len(image))[:, None] - torch.arange(len(image))
    narrower, sliding, wider = (full & (distance < size) for size in (2, 3, 4))
    assert_same(measured(model, batch), [sliding, full])
    whole_row = {name: values[:1] for name, values in batch.items()}
    assert fault(model, [sliding, full], batch=whole_row) is None
    assert fault(model, [sliding, grid(causal, len(image))], batch=whole_row).layer == 1
    assert [fault(model, [other, full], batch=whole_row).layer for other in (narrower, wider)] == [0, 0]


def test_a_window_one_too_wide_or_too_narrow_fails(mistral):
    audit_model(mistral, expect=Window(before=3, after=0)).assert_passed()
    too_wide, too_narrow = fault(mistral, window(3)), fault(mistral, window(5))
    assert (too_wide.summary, too_wide.query, too_wide.key) == ("a query sees a key that it should not", 3, 0)
    assert (too_narrow.summary, too_narrow.query, too_narrow.key) == ("a query does not see a key that it should", 4, 0)
    assert "3 × ■ ■ ■ · · · ·" in str(too_wide.grid)
    assert "4 ○ ■ ■ ■ ■ · · ·" in str(too_narrow.grid)


@pytest.mark.parametrize("size", [4, 3])
@pytest.mark.parametrize(
    "form",
    [
        lambda size: f"Window(before={size - 1}, after=0)",
        lambda size: grid(window(size), 10),
        lambda size: grid(window(size), 6).expand(2, 4, 6, 6),
        lambda size: create_block_mask(window(size), None, None, 10, 10, device="cpu"),
        lambda size: [None, window(size)],
        lambda size: lambda batch, head, query, key: (key <= query) & (query - key <= head % size),
    ],
    ids=["text", "tensor", "rows and heads", "BlockMask", "one layer", "a window for each head"],
)
def test_each_way_to_say_a_mask(mistral, form, size):
    assert (fault(mistral, form(size)) is None) == (size == 4)


@pytest.mark.parametrize(
    ("pattern", "mask_mod"),
    [
        (Causal(), causal),
        (Prefix(3), lambda batch, head, query, key: (key <= query) | (key < 3)),
        (Chunked(4, before=1), lambda batch, head, query, key: (key // 4 <= query // 4) & (key // 4 >= query // 4 - 1)),
    ],
    ids=["causal", "prefix", "chunked"],
)
def test_a_ready_pattern_passes_on_its_mask_and_on_no_other(pattern, mask_mod):
    audit_model(Stack(mask_mod), expect=pattern, length=12).assert_passed()
    assert fault(Stack(block_causal(2)), pattern, length=12)


def test_a_prefix_language_model_passes_and_one_token_more_fails():
    assert audit_model(Stack(lambda b, h, q, k: (k <= q) | (k < 4)), kind="decoder", expect=Prefix(4)).passed
    assert fault(Stack(lambda b, h, q, k: (k <= q) | (k < 5)), Prefix(4), kind="decoder").key == 4


def test_a_block_causal_mask_that_sees_the_next_block():
    assert fault(Stack(block_causal(4)), block_causal(4), length=12) is None
    finding = fault(Stack(block_causal(4), lambda b, h, q, k: k // 4 <= q // 4 + 1), block_causal(4), length=12)
    assert (finding.layer, finding.module, finding.query, finding.key) == (1, "layers.1", 0, 4)


@pytest.mark.parametrize(
    ("applied", "meant", "last_row"),
    [
        (lambda b, h, q, k: (k == q) | (k == 0), causal, "7 ■ · · · · · · ■"),
        (lambda b, h, q, k: k == q, causal, "7 · · · · · · · ■"),
        (causal, lambda b, h, q, k: True, "6 ■ ■ ■ ■ ■ ■ ■ ·"),
    ],
    ids=["itself and token 0", "itself", "a causal encoder"],
)
def test_a_model_that_sees_too_little(applied, meant, last_row):
    assert fault(Stack(lambda *indices: torch.as_tensor(meant(*indices))), meant) is None
    assert fault(Stack(applied), meant).summary == "a query does not see a key that it should"
    assert last_row in str(measure_masks(Stack(applied)))


@pytest.mark.parametrize("expect", [None, window(3)], ids=["unasked", "expected"])
@pytest.mark.parametrize("in_training", [window(3), causal], ids=["holds", "ignored"])
def test_a_window_that_training_ignores(in_training, expect):
    model = Stack(window(3), window(3), window(3), window(3), in_training=in_training)
    check = one_check("training", model, kind="decoder", expect=expect)
    assert check.status == ("failed" if in_training is causal else "passed")
    assert [(finding.query, finding.key, finding.layer) for finding in check.findings] in ([], [(3, 0, 0)])


def test_a_long_window_of_the_config_that_training_ignores():
    model = build("MistralForCausalLM", LLAMA | {"sliding_window": 20})
    assert one_check("training", model).status == "passed"
    model.register_forward_pre_hook(lambda own, _: setattr(own.config, "sliding_window", 99 if own.training else 20))
    assert one_check("training", model).status == "failed"


def test_training_may_hide_more():
    assert one_check("training", Stack(causal, in_training=window(3)), kind="decoder").status == "warning"


@pytest.mark.parametrize("place", ["inside", "between", "before"])
@pytest.mark.parametrize("is_causal", [True, False])
def test_a_streaming_encoder_whose_convolution_crosses_a_chunks_end(place, is_causal):
    report = audit_model(Streaming(place, is_causal), batch=frames(), expect=block_causal(4))
    assert report.verdict == ("passed" if is_causal else "failed"), report
    if not is_causal:
        (finding,) = report.findings
        assert (finding.query // 4, finding.key, finding.cause) == (0, 4, causes.outside_attention(True))
        assert (finding.layer is None) == (place != "inside")


def test_a_function_is_measured_by_the_modules_that_it_calls():
    model = Stack(window(2), causal)
    assert_same(measured(lambda ids: model(ids)), [grid(window(2)), grid(causal)])


@pytest.mark.parametrize(
    ("sizes", "status"),
    [([3], "passed"), ([4], "failed"), ([2], "failed"), ([3, 3], "passed"), ([3, 4], "failed"), ([3] * 5, "not run")],
)
def test_a_model_whose_layers_are_out_of_sight_is_judged_as_a_whole(sizes, status):
    table = torch.randn(VOCAB, 8, generator=torch.Generator().manual_seed(0))

    def model(ids):
        states = table[ids]
        for size in sizes:
            mask = grid(window(size), ids.shape[1])
            states = states + functional.scaled_dot_product_attention(states, states, states, mask)
        return states

    check = one_check("expect", model, expect=window(3), vocab_size=VOCAB)
    assert (check.status, check.note) == (
        status,
        "the layers are out of sight, so it judged what the model sees as a whole",
    )


def test_a_score_without_layers_has_no_mask_to_measure():
    with pytest.raises(MaskDecError, match="no output for each position"):
        measure_masks(lambda series: series.mean(1), frames(9))


def test_a_window_longer_than_the_batch_is_not_taken_on_trust():
    report = audit_model(Stack(causal), expect=window(20))
    assert report.verdict == "inconclusive"
    assert "raise the length" in report.checks["expect"].reason


def test_an_attention_that_starts_at_zero_is_not_taken_for_a_narrow_mask():
    model = Stack(causal)
    model.layers[1].attention.out_proj.weight.data.zero_()
    check = one_check("expect", model, expect=causal)
    assert (check.status, check.reason[:38]) == ("not run", "the attention of layer 1 has no effect")


def test_a_key_that_a_trained_head_all_but_ignores_is_still_seen():
    model = build("LlamaForCausalLM", LLAMA | {"num_attention_heads": 1, "num_key_value_heads": 1}, "eager")
    for layer in model.model.layers:
        layer.self_attn.q_proj.weight.data *= 2000
    assert_same(measured(model), [grid(causal)] * 2)


def test_an_encoder_decoder_has_three_masks_and_padding_shows_in_them():
    model, real = build("BartForConditionalGeneration"), torch.tensor([True] * 4 + [False])
    batch = {"input_ids": torch.tensor([[5, 6, 7, 8, 1]]), "attention_mask": real[None].long(), "labels": [[9] * 5]}
    masks = measure_masks(model, batch)
    assert [(mask.attention, mask.layer) for mask in masks][1:4] == [("encoder", 1), ("decoder", 0), ("cross", 0)]
    assert_same([masks[1].allowed[0, :4], masks[2].allowed[0]], [real.expand(4, 5), grid(causal, 5)])
    assert_same([masks[3].allowed[0]], [real.expand(5, 5)])
    assert not masks.outside
    everything = torch.tensor(True)
    assert fault(model, {"encoder": everything, "decoder": Causal(), "cross": everything}) is None
    assert fault(model, {"cross": Causal()}).attention == "cross"


def test_a_pattern_counts_real_tokens_in_a_left_padded_batch(mistral):
    ids = torch.arange(2, 22).view(2, 10)
    batch = {"input_ids": ids, "attention_mask": (ids > 4).long()}
    assert fault(mistral, Window(before=3, after=0), batch=batch) is None
    assert fault(mistral, Window(before=2, after=0), batch=batch).query == 6


def test_a_failed_check_shows_its_leak_in_the_grid_and_in_the_picture():
    check = one_check("future", Stack(causal, lambda b, h, q, k: k <= q + 1), kind="decoder")
    assert "layer 1\n" in str(check) and "2 ■ ■ ■ × · · · ·" in str(check)
    assert check.findings[0].grid._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("expect", "message"),
    [
        ([Causal()] * 3, "lists 3 masks, and 2 layers"),
        ({"cross": Causal()}, "must be among"),
        (lambda batch, head, query, key: key <= query and key > 0, "joins conditions with & and |"),
        (lambda batch, head, query, key: key - query, "must return booleans"),
        (torch.full((8, 8), -torch.inf).triu(1), "additive mask"),
        (Place(before=0, after=0), "reads place"),
        (4, "takes a pattern, a tensor"),
    ],
)
def test_a_bad_expectation_names_its_cause(mistral, expect, message):
    with pytest.raises(MaskDecError, match=message):
        audit_model(mistral, expect=expect)


@pytest.mark.parametrize("expect", [[], [None, None], {"decoder": None}])
def test_an_expectation_that_judges_nothing_is_refused(mistral, expect):
    with pytest.raises(MaskDecError, match="no rule"):
        audit_model(mistral, expect=expect)
