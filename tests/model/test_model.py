import warnings

import pytest
import torch
from hypothesis import given
from strategies import architectures, batches
from support import BOS, EOS, PAD, PLACE_MASKS, tiny_model
from torch import nn
from torch.testing import assert_close
from transformers import AutoModel, AutoModelForSeq2SeqLM

from maskdec import Global, MaskDecConfig, MaskDecError, MaskDecForConditionalGeneration, Segments, Window
from modeling_maskdec.cache import CACHE_FIELD

SOURCE = torch.tensor([[1, 2, 10, 7, PAD, PAD], [9, 8, 7, 10, 4, 0]])
STEPS = torch.tensor([[BOS, 1, 9, EOS, 3], [BOS, 1, 0, 2, 7]])
backends = pytest.mark.parametrize("backend", ["eager", "sdpa"])


def copy_attention(ours, theirs):
    theirs.in_proj_weight.copy_(torch.cat([ours.q_proj.weight, ours.k_proj.weight, ours.v_proj.weight]))
    theirs.in_proj_bias.zero_()
    theirs.out_proj.load_state_dict(ours.out_proj.state_dict())


def copy_stack(ours, theirs):
    theirs.norm = ours.layer_norm
    for layer, twin in zip(ours.layers, theirs.layers, strict=True):
        copy_attention(layer.self_attn, twin.self_attn)
        twin.linear1, twin.linear2, twin.norm1 = layer.fc1, layer.fc2, layer.self_attn_layer_norm
        if hasattr(layer, "encoder_attn"):
            copy_attention(layer.encoder_attn, twin.multihead_attn)
            twin.norm2, twin.norm3 = layer.encoder_attn_layer_norm, layer.final_layer_norm
        else:
            twin.norm2 = layer.final_layer_norm


def torch_twin(model):
    """torch's own Transformer, with the model's weights."""
    config = model.config
    sizes = config.d_model, config.num_attention_heads, config.encoder_layers, config.decoder_layers, config.ffn_dim
    with warnings.catch_warnings(action="ignore"):  # that it will not use nested tensors
        twin = nn.Transformer(*sizes, dropout=0.0, batch_first=True, norm_first=config.pre_norm)
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight) * 0.1)  # so that no norm or bias is at its neutral value
        copy_stack(model.encoder, twin.encoder)
        copy_stack(model.decoder, twin.decoder)
    return twin


@backends
@pytest.mark.parametrize("pre_norm", [True, False])
def test_matches_torch_transformer(pre_norm, backend):
    model = tiny_model(pre_norm=pre_norm, attn_implementation=backend).model
    reference = torch_twin(model)

    def embed(ids):
        table = torch.zeros(ids.shape[1], 16)
        for position in range(ids.shape[1]):
            for pair in range(8):
                angle = torch.tensor(position / 10_000 ** (2 * pair / 16))
                table[position, 2 * pair], table[position, 2 * pair + 1] = angle.sin(), angle.cos()
        return model.get_input_embeddings()(ids) + table

    padding, causal = SOURCE.eq(PAD), nn.Transformer.generate_square_subsequent_mask(5)
    expected = reference(
        embed(SOURCE), embed(STEPS), tgt_mask=causal, src_key_padding_mask=padding, memory_key_padding_mask=padding
    )
    assert_close(model(SOURCE, decoder_input_ids=STEPS).last_hidden_state, expected, atol=1e-5, rtol=0)


def assert_matches_twin(model, embed, encoder_bias, decoder_bias, cross_bias):
    """Each bias is a function of a query's and a key's position, and gives what each head adds to their score."""
    reference, source, steps = torch_twin(model), SOURCE[1:], STEPS[1:]

    def table(bias, queries, keys):
        pairs = [[bias(query, key) for key in range(keys)] for query in range(queries)]
        return torch.stack([torch.stack(row, dim=1) for row in pairs], dim=1)

    expected = reference(
        embed(model.encoder, source),
        embed(model.decoder, steps),
        src_mask=table(encoder_bias, 6, 6),
        tgt_mask=table(decoder_bias, 5, 5) + nn.Transformer.generate_square_subsequent_mask(5),
        memory_mask=table(cross_bias, 5, 6),
    )
    left_padded = nn.functional.pad(source, (2, 0), value=PAD)
    assert_close(model(left_padded, decoder_input_ids=steps).last_hidden_state, expected, atol=1e-5, rtol=0)


@backends
def test_alibi_has_the_papers_slopes_in_both_self_attentions(backend):
    model = tiny_model(positions="alibi", num_attention_heads=8, attn_implementation=backend).model
    slopes = 1 / torch.tensor([2, 4, 8, 16, 32, 64, 128, 256])

    def falling(query, key):
        return -slopes * abs(query - key)

    assert_matches_twin(model, lambda _, ids: model.encoder.embed_tokens(ids), falling, falling, lambda *_: 0 * slopes)


def test_learned_positions_have_a_row_each_and_share_the_last():
    model = tiny_model(positions="learned", learned_positions=4).model

    def embed(stack, ids):
        return model.encoder.embed_tokens(ids) + stack.embed_positions.weight[[0, 1, 2, 3, 3, 3][: ids.shape[1]]]

    assert_matches_twin(model, embed, *[lambda *_: torch.zeros(2)] * 3)


@backends
def test_a_bias_setting_has_a_row_for_each_offset_and_one_for_all_other_keys(backend):
    windows = {"encoder_bias": (1, 2), "decoder_bias": (2, 0), "cross_bias": (0, 1)}
    settings = {name: Window(before=before, after=after) for name, (before, after) in windows.items()}
    one_layer = {"encoder_layers": 1, "decoder_layers": 1}  # torch's layers all get the same mask
    model = tiny_model(positions="none", attn_implementation=backend, **settings, **one_layer).model
    (encoder,), (decoder,) = model.encoder.layers, model.decoder.layers

    def learned(attention, window):
        offsets = range(-window[0], window[1] + 1)
        return lambda query, key: attention.offset_bias[1 + offsets.index(key - query) if key - query in offsets else 0]

    biases = map(learned, (encoder.self_attn, decoder.self_attn, decoder.encoder_attn), windows.values())
    assert_matches_twin(model, lambda _, ids: model.encoder.embed_tokens(ids), *biases)


def test_rotary_scores_depend_on_distance_alone():
    model, seen = tiny_model(positions="rotary"), []
    model.model.encoder.layers[0].self_attn.register_forward_hook(lambda _, __, output: seen.append(output[1].scores))
    model(torch.full((1, 6), 3), decoder_input_ids=STEPS[:1], output_attentions=True)
    scores = seen[0][0, 0]
    assert_close(scores[1:, 1:], scores[:-1, :-1])
    assert len(scores[0].unique()) == 6


def test_rotary_cross_scores_follow_the_diagonal():
    model, seen = tiny_model(positions="rotary"), []
    model.model.decoder.layers[0].encoder_attn.register_forward_hook(lambda _, __, out: seen.append(out[1].scores))
    model(torch.full((1, 6), 3), decoder_input_ids=torch.full((1, 4), 5), output_attentions=True)
    scores = seen[0][0, 0]
    assert_close(scores[1:, 1:], scores[:-1, :-1])
    assert scores[0].diff().abs().min() > 1e-4


@backends
def test_the_future_is_hidden_and_the_past_is_not(backend):
    steps = torch.tensor([[1, 2, 3, 4], [1, 2, 9, 9], [5, 2, 3, 4]])
    logits = tiny_model(attn_implementation=backend)(SOURCE[[0, 0, 0]], decoder_input_ids=steps).logits
    assert_close(logits[0, :2], logits[1, :2])
    assert not torch.allclose(logits[0, 3], logits[2, 3])


def test_no_pattern_undoes_padding_or_causality():
    everything = Global(first=99)
    model = tiny_model(encoder_pattern=everything, decoder_pattern=everything, cross_pattern=everything)
    assert_close(model(SOURCE, decoder_input_ids=STEPS).logits, tiny_model()(SOURCE, decoder_input_ids=STEPS).logits)


@given(architectures, batches())
def test_backends_agree_and_each_row_is_as_it_would_be_alone(architecture, ids):
    model, steps = tiny_model(**architecture), STEPS[[0] * len(ids)]
    logits = model(ids, decoder_input_ids=steps).logits
    assert_close(model(ids, decoder_input_ids=steps, output_attentions=True).logits, logits)
    for row, expected in zip(ids, logits, strict=True):
        assert_close(model(row[row != PAD][None], decoder_input_ids=steps[:1]).logits[0], expected)


@given(architectures, batches())
def test_cached_steps_equal_a_full_pass(architecture, ids):
    model = tiny_model(**architecture)
    steps = torch.randint(0, 10, (len(ids), 12))
    encoded, cache, logits = model.get_encoder()(ids), None, []
    for fed in steps.split([3, 2, 1, 1, 1, 1, 1, 1, 1], dim=1):
        output = model(encoder_outputs=encoded, decoder_input_ids=fed, cache=cache)
        cache = output[CACHE_FIELD]
        logits.append(output.logits)
    assert_close(torch.cat(logits, dim=1), model(ids, decoder_input_ids=steps, use_cache=False).logits)


def test_source_keys_are_projected_once():
    model, calls = tiny_model(), []
    model.model.decoder.layers[0].encoder_attn.k_proj.register_forward_hook(lambda *_: calls.append(1))
    assert model.generate(SOURCE, min_new_tokens=5, max_new_tokens=5).shape == (2, 6)
    assert len(calls) == 1


def test_labels_are_shifted_once():
    model, labels = tiny_model(), torch.tensor([[4, 6, EOS]])
    assert model.prepare_decoder_input_ids_from_labels(labels).tolist() == [[BOS, 4, 6]]
    logits = model(SOURCE[:1], decoder_input_ids=torch.tensor([[BOS, 4, 6]])).logits
    assert_close(model(SOURCE[:1], labels=labels).loss, -logits[0].log_softmax(-1)[[0, 1, 2], labels[0]].mean())


@pytest.mark.parametrize("label_padding", [PAD, -100])
@pytest.mark.parametrize("side", [(0, 3), (3, 0)], ids=["right", "left"])
def test_padding_moves_no_loss_and_zeros_stay_visible(side, label_padding):
    model, source, labels = tiny_model(), torch.tensor([[1, 0, 0, 10, 0]]), torch.tensor([[1, 0, 0, EOS]])
    padded = nn.functional.pad(source, side, value=PAD)
    output = model(padded, labels=nn.functional.pad(labels, side, value=label_padding), output_attentions=True)
    assert_close(output.loss, model(source, labels=labels).loss)
    assert torch.equal(output.cross_attentions[0][0, 0, -1] > 0, padded[0] != PAD)


@pytest.mark.parametrize("positions", ["sinusoidal", "rotary"])
def test_packed_examples_are_as_they_would_be_apart(positions):
    packed = dict.fromkeys(("encoder_pattern", "decoder_pattern", "cross_pattern"), Segments())
    model = tiny_model(**packed, positions=positions, place_embeddings=4)
    examples = [([1, 2, 10, 7], [1, 9, EOS]), ([5, 10, 3], [8, EOS])]
    apart = [model(torch.tensor([source]), labels=torch.tensor([labels])).logits for source, labels in examples]
    together = model(
        torch.tensor([[1, 2, 10, 7, 5, 10, 3, PAD]]),
        labels=torch.tensor([[1, 9, EOS, 8, EOS]]),
        segment_ids=torch.tensor([[0, 0, 0, 0, 1, 1, 1, 0]]),
        decoder_segment_ids=torch.tensor([[0, 0, 0, 1, 1]]),
    )
    assert_close(together.logits, torch.cat(apart, dim=1))


@backends
def test_empty_rows_have_zero_weights_and_finite_gradients(backend):
    narrow = Window(before=0, after=0)
    model = tiny_model(encoder_pattern=narrow, cross_pattern=narrow, offset_bias=True, attn_implementation=backend)
    ids = torch.tensor([[1] + [PAD] * 7, list(range(8)), [PAD] * 8])
    model(ids, labels=ids[[1, 1, 1]]).loss.backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
    weights = model(ids, labels=ids[[1, 1, 1]], output_attentions=True).cross_attentions[0]
    assert (weights[0, :, 1:] == 0).all() and (weights[2] == 0).all()


@backends
def test_a_source_of_no_tokens_equals_one_of_padding(backend):
    model = tiny_model(attn_implementation=backend)
    empty, padding = (model(torch.full((2, length), PAD), decoder_input_ids=STEPS).logits for length in (0, 3))
    assert_close(empty, padding)


@backends
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("masks", [{}, PLACE_MASKS], ids=["plain", "place"])
def test_half_precision(masks, dtype, backend):
    model = tiny_model(**masks, attn_implementation=backend)
    expected = model(SOURCE, decoder_input_ids=STEPS).logits
    assert_close(model.to(dtype)(SOURCE, decoder_input_ids=STEPS).logits.float(), expected, atol=0.05, rtol=0)
    assert (model(SOURCE, decoder_input_ids=STEPS, output_attentions=True).cross_attentions[0][0, ..., 4:] == 0).all()


def test_outputs_have_barts_shapes():
    model = tiny_model(encoder_layers=1, decoder_layers=3)
    output = model(SOURCE, decoder_input_ids=STEPS, output_attentions=True, output_hidden_states=True)
    expected = {
        "encoder_hidden_states": [(2, 6, 16)] * 2,
        "decoder_hidden_states": [(2, 5, 16)] * 4,
        "encoder_attentions": [(2, 2, 6, 6)],
        "decoder_attentions": [(2, 2, 5, 5)] * 3,
        "cross_attentions": [(2, 2, 5, 6)] * 3,
    }
    assert {name: [tensor.shape for tensor in output[name]] for name in expected} == expected
    assert_close(model(SOURCE, decoder_input_ids=STEPS, return_dict=False)[0], output.logits)


def test_embeddings_in_place_of_ids():
    model = tiny_model()
    embed = model.get_input_embeddings()
    output = model(inputs_embeds=embed(SOURCE), attention_mask=SOURCE != PAD, decoder_inputs_embeds=embed(STEPS))
    assert_close(output.logits, model(SOURCE, decoder_input_ids=STEPS).logits)
    model = tiny_model(**PLACE_MASKS)
    embeds = model.get_input_embeddings()(SOURCE)
    assert_close(model(inputs_embeds=embeds, decoder_input_ids=STEPS).logits, model(SOURCE, None, STEPS).logits)
    for changed in slice(None), slice(1, 2):
        with pytest.raises(MaskDecError, match="pass input_ids too"):
            noise = torch.zeros_like(embeds)
            noise[:, changed] = 0.01
            model(inputs_embeds=embeds + noise, decoder_input_ids=STEPS)


def test_dropout_keeps_the_mean_and_acts_only_in_training():
    model, ones = tiny_model(dropout=0.25), torch.ones(100_000)
    dropout = model.model.encoder.dropout
    assert torch.equal(dropout(ones), ones)
    dropped = dropout.train()(ones)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
    assert (dropped == 0).float().mean().item() == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize("auto", [AutoModel, AutoModelForSeq2SeqLM])
@pytest.mark.parametrize("settings", [{"place_embeddings": 4}, {"positions": "rotary"}, PLACE_MASKS])
def test_saving_and_loading(tmp_path, settings, auto):
    model = tiny_model(**settings)
    model.save_pretrained(tmp_path)
    loaded = auto.from_pretrained(tmp_path)
    assert type(loaded) is MaskDecForConditionalGeneration
    assert torch.equal(loaded(SOURCE, labels=STEPS).logits, model(SOURCE, labels=STEPS).logits)


def test_a_source_past_the_limit_is_refused():
    model = tiny_model(max_source_length=5)
    for call in (lambda: model(SOURCE, labels=STEPS), lambda: model.generate(SOURCE)):
        with pytest.raises(MaskDecError, match=r"6 tokens.*limit is 5"):
            call()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"d_model": 30}, "d_model must be a multiple of num_attention_heads"),
        ({"d_model": 12, "positions": "rotary"}, "multiple of 8 for rotary"),
        ({"decoder_layers": 0}, "decoder_layers"),
        ({"ffn_dim": "64"}, "ffn_dim"),
        ({"dropout": 1}, "dropout"),
        ({"vocab_size": 12}, "pad_token_id must be below vocab_size"),
        ({"positions": "absolute"}, "one of sinusoidal"),
        ({"pre_norm": "no"}, "true or false"),
        ({"offset_bias": True}, "no pattern"),
        ({"cross_pattern": "Windw(before=1, after=1)"}, "Cannot read the pattern"),
        ({"encoder_pattern": Global(tokens=(99,))}, "tokens of the vocabulary"),
        ({"encoder_pattern": Global(tokens="-"), "vocab_size": 17}, "'-' is not in the vocabulary"),
        ({"cross_pattern": "At(place='column')"}, "column, which `counters` does not declare"),
        ({"cross_pattern": "At(place='rest')", "counters": {"rest": "Count(from_end=True)"}}, "cannot read rest"),
        ({"counters": {"position": "Count()"}}, "position is taken"),
        ({"encoder_bias": "Window(before=9999999, after=0)"}, "offsets"),
        ({"trained_target_length": "9"}, "trained_target_length must be a whole number"),
    ],
)
def test_bad_settings(settings, cause):
    with pytest.raises(MaskDecError, match=cause):
        MaskDecConfig(**settings)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("length", [8, 600], ids=["dense", "sparse"])
def test_cuda_agrees_with_the_cpu(length):
    model, ids = tiny_model(**PLACE_MASKS), torch.randint(0, 11, (2, length))
    logits, sequences = model(ids, labels=ids).logits, model.generate(ids, max_new_tokens=20)
    model, ids = model.cuda(), ids.cuda()
    assert_close(model(ids, labels=ids).logits.cpu(), logits, atol=1e-4, rtol=0)
    assert torch.equal(model.generate(ids, max_new_tokens=20).cpu(), sequences)


def test_a_near_offset_bias_starts_heads_on_their_neighbours():
    settings = {"offset_bias": True, "initial_offset_bias": "near", "num_attention_heads": 4}
    model = tiny_model(encoder_pattern="Window(before=3, after=3) | Strided(1)", positions="none", **settings)
    weights = model(torch.full((1, 15), 7), labels=torch.tensor([[1]]), output_attentions=True).encoder_attentions[0]
    assert weights[0, :, 7].argmax(-1).tolist() == [6, 8, 7, 7]
    assert weights.min() > 0


@torch.no_grad()
def test_a_hook_keeps_the_feed_forward_states_from_before_the_relu():
    model, seen = tiny_model(), []
    model.model.encoder.layers[0].fc1.register_forward_hook(lambda _, __, output: seen.append(output))
    model(SOURCE, decoder_input_ids=STEPS)
    assert seen[0].min() < 0


@backends
def test_the_null_key_tells_one_visible_nine_from_two(backend):
    def logits(null_key):
        shape = {"positions": "none", "encoder_layers": 0, "cross_pattern": Window(before=0, after=1)}
        model = tiny_model(**shape, null_key=null_key, attn_implementation=backend)
        return model(torch.tensor([[9, PAD], [9, 9]]), decoder_input_ids=STEPS[:, :1]).logits

    assert_close(*logits(null_key=False))
    assert not torch.allclose(*logits(null_key=True), atol=1e-3)
