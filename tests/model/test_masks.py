import pytest
import torch
from support import PAD, PLACE_MASKS, tiny_model

from maskdec import MaskDecError, create_causal_mask, create_cross_mask, create_pad_mask
from modeling_maskdec import stacks
from modeling_maskdec.attention import fast_attention, readable_attention

SOURCE = torch.tensor([[1, 10, 1, 0, 0, 12, 12]])
TARGET = torch.tensor([[14, 1, 0, 1, 15]])
BACKENDS = {
    "readable": lambda query, key, value, mask: readable_attention(query, key, value, mask).output,
    "sdpa": lambda query, key, value, mask: fast_attention(query, key, value, mask, None),
}


def rows(mask, queries):
    assert mask.dtype == torch.bool and mask.ndim == 4
    return ["".join(str(int(cell)) for cell in row) for row in mask.expand(-1, -1, queries, -1)[0, 0]]


def test_worked_masks():
    assert rows(create_pad_mask(SOURCE, PAD), 7) == ["1111100"] * 7
    assert rows(create_causal_mask(TARGET), 5) == ["10000", "11000", "11100", "11110", "11111"]
    assert rows(create_cross_mask(TARGET, SOURCE, PAD), 5) == ["1111100"] * 5


def test_masks_stay_unexpanded():
    source, target = SOURCE.repeat(3, 1), TARGET.repeat(3, 1)
    assert create_pad_mask(source, PAD).shape == create_cross_mask(target, source, PAD).shape == (3, 1, 1, 7)
    assert create_causal_mask(target).shape == (1, 1, 5, 5)


def test_left_padding():
    assert rows(create_pad_mask(SOURCE.flip(1), PAD), 1) == ["0011111"]


def test_causal_mask_follows_the_cache():
    assert rows(create_causal_mask(TARGET[:, 3:], past_length=3), 2) == ["11110", "11111"]
    assert rows(create_causal_mask(TARGET[:, :1], torch.tensor(1), key_length=4), 1) == ["1100"]


@pytest.mark.parametrize("length", [0, 1])
def test_empty_and_one_token_sequences(length):
    ids = torch.zeros(2, length, dtype=torch.long)
    masks = create_pad_mask(ids, PAD), create_causal_mask(ids), create_cross_mask(ids, ids, PAD)
    assert [mask.shape for mask in masks] == [(2, 1, 1, length), (1, 1, length, length), (2, 1, 1, length)]
    assert all(mask.all() for mask in masks)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: create_pad_mask(SOURCE[0], PAD), r"\[batch, length\]"),
        (lambda: create_causal_mask(TARGET, -1), "past_length"),
        (lambda: create_cross_mask(TARGET.repeat(2, 1), SOURCE, PAD), "1 sources but 2 decoder inputs"),
    ],
)
def test_bad_arguments(build, cause):
    with pytest.raises(MaskDecError, match=cause):
        build()


@pytest.mark.parametrize(
    ("builder", "weights"),
    [
        ("create_pad_mask", "encoder_attentions"),
        ("create_causal_mask", "decoder_attentions"),
        ("create_cross_mask", "cross_attentions"),
    ],
)
def test_the_model_uses_the_public_builders_once(monkeypatch, builder, weights):
    original, calls = getattr(stacks, builder), []

    def hide_first_key(*args, **kwargs):
        calls.append(builder)
        return original(*args, **kwargs).index_fill(3, torch.tensor(0), False)

    monkeypatch.setattr(stacks, builder, hide_first_key)
    output = tiny_model()(SOURCE, decoder_input_ids=TARGET, output_attentions=True)
    assert len(calls) == 1
    assert all((layer[..., 0] == 0).all() and (layer[..., -1, 1] > 0).all() for layer in output[weights])


ROUTES = {
    "forward": lambda model, ids: model(ids, decoder_input_ids=TARGET),
    "greedy": lambda model, ids: model.generate(ids, min_new_tokens=4, max_new_tokens=4),
    "beams": lambda model, ids: model.generate(ids, min_new_tokens=4, max_new_tokens=4, num_beams=2),
}


@pytest.mark.parametrize("builder", ["create_pad_mask", "create_causal_mask", "create_cross_mask"])
@pytest.mark.parametrize("ids", [SOURCE, SOURCE[:, :5]], ids=["padded", "unpadded"])
@pytest.mark.parametrize("masks", [{}, PLACE_MASKS], ids=["plain", "patterns"])
@pytest.mark.parametrize("route", ROUTES)
def test_each_route_calls_each_builder_and_follows_its_replacement(monkeypatch, route, masks, ids, builder):
    model, logits, original, calls = tiny_model(**masks), [], getattr(stacks, builder), []
    model.lm_head.register_forward_hook(lambda _, __, output: logits.append(output.clone()))
    ROUTES[route](model, ids)
    passes = len(logits)

    def hide_first_key(*args, **kwargs):
        calls.append(args)
        return original(*args, **kwargs).index_fill(3, torch.tensor(0), False)

    monkeypatch.setattr(stacks, builder, hide_first_key)
    ROUTES[route](model, ids)
    assert not torch.allclose(logits[0], logits[passes], atol=1e-4)
    if builder != "create_causal_mask":
        *_, source, pad_token_id = calls[0]
        assert pad_token_id == PAD and torch.equal(source[:1], ids)


def test_the_sparse_path_takes_its_padding_from_the_builder(monkeypatch):
    model, ids = tiny_model(**PLACE_MASKS), torch.arange(600)[None] % 10
    monkeypatch.setattr(stacks, "create_cross_mask", lambda _, source, __: (source != 7)[:, None, None])
    sparse, dense = (model(ids, labels=ids, output_attentions=readable).logits for readable in (False, True))
    torch.testing.assert_close(sparse, dense)
    monkeypatch.undo()
    assert not torch.allclose(sparse, model(ids, labels=ids).logits, atol=1e-4)


def test_an_attention_mask_has_the_last_word():
    shown = torch.tensor([[1, 0, 1, 1, 1, 1, 0]])
    weights = tiny_model()(SOURCE, shown, TARGET, output_attentions=True).cross_attentions[0]
    assert torch.equal(weights[0, 0, 0] > 0, shown[0].bool())


@pytest.mark.parametrize("name", ["cross_mask", "encoder_attention_mask"])
def test_a_mask_under_another_name_is_refused(name):
    model, mask = tiny_model(), {name: torch.ones(1, 1, 1, 7, dtype=torch.bool)}
    calls = (
        lambda: model(SOURCE, decoder_input_ids=TARGET, **mask),
        lambda: model.model(SOURCE, decoder_input_ids=TARGET, **mask),
        lambda: model.generate(SOURCE, **mask),
    )
    for call in calls:
        with pytest.raises(MaskDecError, match=f"takes no {name}.*cross_attention_mask"):
            call()


@pytest.mark.parametrize("backend", BACKENDS.values(), ids=BACKENDS)
@pytest.mark.parametrize(
    ("scores", "mask", "weights"),
    [
        (
            [-0.1930, 0.2184, -0.1930, 0.2117, 0.2117, 0.2241, 0.2241],
            create_pad_mask(SOURCE, PAD),
            [0.1537, 0.2319, 0.1537, 0.2304, 0.2304, 0, 0],
        ),
        (
            [-0.0952, 0.0169, 0.6253, 0.0169, -0.5253],
            create_causal_mask(TARGET)[:, :, 2:3],
            [0.2396, 0.2680, 0.4924, 0, 0],
        ),
    ],
)
def test_worked_weights(backend, scores, mask, weights):
    one_hot = torch.eye(len(scores))[None, None]  # as keys it picks out the scores, and as values the weights
    query = torch.tensor(scores).view(1, 1, 1, -1) * len(scores) ** 0.5
    output = backend(query, one_hot, one_hot, mask).flatten()
    assert output.tolist() == pytest.approx(weights, abs=1e-4)
    assert output[-2:].tolist() == [0, 0]


@pytest.mark.parametrize("backend", BACKENDS.values(), ids=BACKENDS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_forbidden_score_of_20000_gets_no_weight(backend, dtype):
    query = torch.tensor([200.0, 0, 0, 0], dtype=dtype).view(1, 1, 1, 4)
    key = torch.tensor([[0.0, 0, 0, 0], [200, 0, 0, 0]], dtype=dtype)[None, None]
    value = torch.eye(2, 4, dtype=dtype)[None, None]
    assert backend(query, key, value, torch.tensor([True, False]).view(1, 1, 1, 2)).flatten().tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("backend", BACKENDS.values(), ids=BACKENDS)
def test_a_query_with_no_key_gives_zeros_and_no_gradient(backend):
    torch.manual_seed(0)
    query, key, value = (torch.randn(1, 2, 3, 4, requires_grad=True) for _ in range(3))
    mask = torch.tensor([[0, 0, 0], [1, 1, 0], [1, 1, 1]]).bool()[None, None]
    output = backend(query, key, value, mask)
    output.square().sum().backward()
    assert (output[:, :, 0] == 0).all() and (query.grad[:, :, 0] == 0).all()
    assert all(tensor.grad.isfinite().all() for tensor in (query, key, value))


def test_float_masks_mask():
    torch.manual_seed(0)
    states, causal = torch.randn(1, 1, 4, 8), create_causal_mask(torch.zeros(1, 4))
    expected = readable_attention(states, states, states, causal).weights
    for mask in (causal.float(), causal.long(), causal.float().log(), (1 - causal.float()) * -1e9):
        assert torch.equal(readable_attention(states, states, states, mask).weights, expected)
    with pytest.raises(MaskDecError, match="only 1 and 0"):
        readable_attention(states, states, states, causal * 0.5)
    with pytest.raises(MaskDecError, match="four dimensions"):
        readable_attention(states, states, states, causal[0])
