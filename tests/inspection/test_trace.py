import pytest
import torch
from support import STORED, tiny_model
from torch.nn import functional

from maskdec import MaskDecError, MaskDecTokenizer, MaskDecWarning, create_pad_mask
from maskdec.inspection import trace_attention, trace_model
from maskdec.loading import load_model

SOURCE = [*"1+100", "<pad>", "<pad>"]


def test_the_worked_example():
    scores = torch.tensor([-0.1930, 0.2184, -0.1930, 0.2117, 0.2117, 0.2241, 0.2241])
    mask = create_pad_mask(torch.tensor([[1, 10, 1, 0, 0, 12, 12]]), 12)
    trace = trace_attention([[1]], scores[:, None], torch.eye(7), mask, queries="1", keys=SOURCE)
    assert trace.weights[0].tolist() == pytest.approx([0.1537, 0.2319, 0.1537, 0.2304, 0.2304, 0, 0], abs=1e-4)
    masked = str(trace).split("\n\n")[5]
    assert masked.splitlines() == [
        "3. Masked scores: -inf where the mask forbids",
        "        1       +       1       0       0   <pad>   <pad>",
        "1 -0.1930  0.2184 -0.1930  0.2117  0.2117    -inf    -inf",
    ]


def test_tensors_give_what_torch_gives():
    query, key, value = torch.randn(3, 50, 20, generator=torch.Generator().manual_seed(0))
    trace = trace_attention(query, key, value, torch.ones(50, 50).tril())
    expected = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
    torch.testing.assert_close(trace.output, expected)
    assert "(the first 40 by 14 of 50 by 50)" in str(trace)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(2, 3, 4)] * 3, {}, "one head takes"),
        ([(3, 4), (3, 5), (3, 4)], {}, "one head takes"),
        ([(3, 4)] * 3, {"mask": torch.ones(2, 3)}, "does not fit 3 queries"),
        ([(3, 4)] * 3, {"queries": "ab"}, "do not fit"),
    ],
)
def test_tensors_that_do_not_fit(shapes, options, message):
    with pytest.raises(MaskDecError, match=message):
        trace_attention(*map(torch.ones, shapes), **options)


@pytest.mark.parametrize("attention", ["encoder", "decoder", "cross"])
@pytest.mark.filterwarnings("ignore:.*cut short")
def test_a_trace_holds_the_weights_that_the_model_returns(attention):
    model, tokenizer = tiny_model(dropout=0.5).train(), MaskDecTokenizer()
    trace = trace_model(model, tokenizer, "1 + 100 =", attention, layer=-1, head=1, pad_to=7)
    assert model.training
    assert not any(module._forward_hooks for module in model.modules())

    source = torch.tensor([tokenizer.convert_tokens_to_ids(SOURCE)])
    steps = trace.query_tokens if attention != "encoder" else ["<bos>"]
    target = torch.tensor([tokenizer.convert_tokens_to_ids(steps)])
    output = model.eval()(source, decoder_input_ids=target, output_attentions=True)
    assert torch.equal(trace.weights, output[f"{attention}_attentions"][1][0, 1])
    assert trace.key_tokens == (steps if attention == "decoder" else SOURCE)
    torch.testing.assert_close(trace.scores, trace.query @ trace.key.T / 8**0.5)
    assert torch.equal(trace.weights > 0, trace.mask)
    assert str(trace).startswith(f"{attention.capitalize()} attention, layer 1, head 1")


@pytest.mark.parametrize(
    ("attention", "name", "mask"),
    [
        ("encoder", "encoder_self_attention_mask", torch.eye(5)),
        ("decoder", "decoder_self_attention_mask", torch.eye(3, dtype=torch.bool)),
        ("cross", "cross_attention_mask", torch.tensor([True, False, True, True, False])),
    ],
)
@pytest.mark.filterwarnings("ignore:.*cut short")
def test_the_model_answers_under_the_callers_mask(attention, name, mask):
    model, tokenizer = tiny_model(), MaskDecTokenizer()
    trace = trace_model(model, tokenizer, "1+100", attention, **{name: mask})
    assert torch.equal(trace.weights > 0, mask.bool().expand_as(trace.weights))
    own = {name: mask[(None,) * (4 - mask.ndim)], "max_new_tokens": len(trace.query_tokens)}
    if attention != "encoder":
        answer = model.generate(**tokenizer(["1+100"], return_tensors="pt"), **own)
        assert trace.query_tokens == tokenizer.convert_ids_to_tokens(answer[0, :-1])
    with pytest.raises(MaskDecError, match="does not broadcast"):
        trace_model(model, tokenizer, "1+100", cross_attention_mask=torch.ones(4))


def test_hiding_an_operand_changes_the_answer(adder_folder):
    adder = load_model(adder_folder)
    assert trace_model(*adder, "12+345").answer == "357"
    assert (
        trace_model(
            *adder, "12+345", encoder_self_attention_mask=torch.arange(6) < 4, cross_attention_mask=torch.arange(6) < 4
        ).answer
        != "357"
    )


def test_a_reversing_model_is_shown_in_its_own_order(adder_folder):
    model, tokenizer = load_model(adder_folder)
    trace = trace_model(model, tokenizer, "12+345")
    assert (trace.key_tokens, trace.query_tokens) == ([*"543+21"], ["<bos>", *"753"])
    assert "+ learned offset bias" in str(trace)
    assert (trace.query_counters, trace.key_counters) == ({"place": [0, 1, 2, 3]}, {"place": [0, 1, 2, None, 0, 1]})
    assert str(trace).split("\n\n")[6].splitlines()[1].split() == ["place", *"01201"]
    with pytest.warns(MaskDecWarning, match="leading zero"):
        trace_model(model, tokenizer, "01+1")


def test_a_model_without_encoder_layers_has_no_encoder_attention_to_trace():
    with pytest.raises(MaskDecError, match="has no encoder attention"):
        trace_model(*load_model(STORED / "long-subtraction"), "7-1", "encoder")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("1+1", {"attention": "self"}, "encoder, decoder, cross"),
        ("1+1", {"layer": 1}, "no layer 1"),
        ("1+1", {"head": 4}, "no head 4"),
        ("1+x", {}, "unknown to this model"),
        ("1" * 2000, {}, "limit is 10,000,000"),
    ],
)
def test_what_cannot_be_traced(adder_folder, text, options, message):
    with pytest.raises(MaskDecError, match=message):
        trace_model(*load_model(adder_folder), text, **options)
