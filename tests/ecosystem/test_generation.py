"""Every way to call `generate()`. The reference is the model without a cache, or a loop written here."""

import copy
import math
import warnings
from unittest import mock

import pytest
import torch
from ecosystem.behaviour import ANSWERS, SUMS
from support import BOS, EOS, PAD, PLACE_MASKS, ROW_MASKS, tiny_model
from transformers import (
    DynamicCache,
    EncoderDecoderCache,
    GenerationConfig,
    GenerationMixin,
    LogitsProcessorList,
    StoppingCriteriaList,
    SuppressTokensLogitsProcessor,
    TextIteratorStreamer,
    pipeline,
)

from maskdec import Global, MaskDecError, MaskDecTokenizer, MaskDecWarning, Segments, Strided, Window
from modeling_maskdec.cache import cache_field

pytestmark = pytest.mark.filterwarnings("error::maskdec.MaskDecWarning")

SOURCES = MaskDecTokenizer()(["4827+395", "1+100"], padding=True, return_tensors="pt")
IDS = SOURCES["input_ids"]
ROW_MARKS = {"row": "Count([0, 2, 4, 6, 8])", "column": "Count(since=[0, 2, 4, 6, 8])"}  # so that rows are many
MODELS = {
    "classic": {},
    "places": PLACE_MASKS | {"place_embeddings": 5},
    "rows": ROW_MASKS | {"positions": "sinusoidal", "counters": ROW_MASKS["counters"] | ROW_MARKS},
    "rotary": {
        "positions": "rotary",
        "pre_norm": False,
        "decoder_layers": 3,
        "segment_token_id": 10,
        "encoder_pattern": Segments(sees=[[0], [0, 1]]),
        "decoder_pattern": Strided(2) | Global(first=1, sees_all=False),
        "cross_pattern": Window(before=2, after=1),
    },
}
STRATEGIES = {
    "greedy": {},
    "beams": {"num_beams": 4, "num_return_sequences": 3},
    "sampling": {"do_sample": True, "top_k": 8, "temperature": 2.0, "num_return_sequences": 3},
    "sampled beams": {"do_sample": True, "num_beams": 3},
    "processors": {"repetition_penalty": 2.0, "no_repeat_ngram_size": 2, "min_new_tokens": 5},
    "prefix": {"decoder_input_ids": torch.tensor([[4, 2], [7, 7]]), "num_beams": 2},
    "padded prefix": {
        "decoder_input_ids": torch.tensor([[BOS, 4, 2], [PAD, BOS, 7]]),
        "decoder_attention_mask": torch.tensor([[1, 1, 1], [0, 1, 1]]),
    },
}
CACHES = [{"use_cache": False}, {}, {"cache_implementation": "static"}]
DETAILED = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True, "max_new_tokens": 10}


def assert_caches_agree(model, **settings):
    def generate(cache):
        torch.manual_seed(0)
        return model.generate(**SOURCES | DETAILED | settings | cache)

    uncached, *others = map(generate, CACHES)
    for cached in others:
        assert torch.equal(cached.sequences, uncached.sequences)
        for field in "logits", "scores", "sequences_scores":
            torch.testing.assert_close(cached.get(field), uncached.get(field), atol=1e-4, rtol=0)
    return uncached


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("name", MODELS)
def test_dynamic_static_and_no_cache_agree(name, strategy):
    settings = STRATEGIES[strategy]
    output = assert_caches_agree(tiny_model(**MODELS[name]), **settings)
    assert len(output.sequences) == 2 * settings.get("num_return_sequences", 1)
    assert len(output.logits) > 3


@pytest.mark.parametrize("name", MODELS)
def test_the_scores_of_beams_are_those_of_a_full_pass(name):
    model = tiny_model(**MODELS[name])
    output = model.generate(**SOURCES, **DETAILED, **STRATEGIES["beams"], length_penalty=0.0)
    labels = output.sequences[:, 1:]
    ended = (labels == EOS).cumsum(1) > (labels == EOS).long()
    logits = model(IDS.repeat_interleave(3, 0), decoder_input_ids=output.sequences[:, :-1]).logits
    steps = logits.log_softmax(-1).gather(-1, labels[..., None])[..., 0].masked_fill(ended, 0)
    torch.testing.assert_close(output.sequences_scores, steps.sum(1))
    torch.testing.assert_close(
        model.compute_transition_scores(output.sequences, output.scores, output.beam_indices), steps
    )


@pytest.mark.parametrize("name", MODELS)
def test_an_assistant_or_a_cache_of_ones_own_changes_nothing(name):
    model, limit = tiny_model(**MODELS[name]), {"max_new_tokens": 10}
    expected = model.generate(IDS[:1], use_cache=False, **limit)
    assert torch.equal(model.generate(IDS[:1], assistant_model=tiny_model(seed=1, **MODELS[name]), **limit), expected)
    cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
    assert torch.equal(model.generate(IDS[:1], **cache_field(cache), **limit), expected)
    assert cache.get_seq_length() == expected.shape[1] - 1


@pytest.mark.parametrize("keyword", ["cache", "past_key_values"])
def test_the_forward_pass_takes_a_cache_under_either_name(keyword):
    model, steps = tiny_model(), torch.tensor([[BOS, 4, 2], [BOS, 7, 7]])
    cache = {keyword: EncoderDecoderCache(DynamicCache(), DynamicCache())}
    logits = [model(IDS, decoder_input_ids=part, **cache).logits for part in steps.split(2, dim=1)]
    torch.testing.assert_close(torch.cat(logits, dim=1), model(IDS, decoder_input_ids=steps).logits)


@pytest.mark.parametrize("name", MODELS)
def test_the_source_as_embeddings_or_encoded(name):
    model, settings = tiny_model(**MODELS[name]), {"max_new_tokens": 10, "num_beams": 2}
    expected = model.generate(IDS, **settings)
    assert torch.equal(model.generate(encoder_outputs=model.get_encoder()(IDS), **settings), expected)
    embeds = {"inputs_embeds": model.get_input_embeddings()(IDS), "attention_mask": SOURCES["attention_mask"]}
    assert torch.equal(model.generate(IDS, **embeds, **settings), expected)
    assert torch.equal(model.generate(**embeds, **settings), expected)


@pytest.mark.parametrize("cache", CACHES, ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_attention_outputs_are_the_rows_of_a_full_pass(name, cache):
    model = tiny_model(**MODELS[name])
    wanted = {"output_attentions": True, "output_hidden_states": True}
    output = model.generate(IDS, **DETAILED, **wanted, **cache, min_new_tokens=10)
    full = model(IDS, decoder_input_ids=output.sequences[:, :-1], **wanted)
    torch.testing.assert_close(output.encoder_attentions, full.encoder_attentions)
    for step in range(10):
        own, cross = output.decoder_attentions[step][-1][:, :, -1], output.cross_attentions[step][-1][:, :, -1]
        torch.testing.assert_close(own[..., : step + 1], full.decoder_attentions[-1][:, :, step, : step + 1])
        assert not own[..., step + 1 :].any()
        torch.testing.assert_close(cross, full.cross_attentions[-1][:, :, step])
        torch.testing.assert_close(
            output.decoder_hidden_states[step][-1][:, -1], full.decoder_hidden_states[-1][:, step]
        )


def own_masks(batch_size, heads):
    generator = torch.Generator().manual_seed(0)
    shapes = {"attention_mask": (8, 8), "decoder_attention_mask": (10, 10), "cross_attention_mask": (10, 8)}
    return {name: torch.rand(batch_size, heads, *shape, generator=generator) < 0.6 for name, shape in shapes.items()}


@pytest.mark.parametrize("form", ["boolean", "ones", "additive"])
@pytest.mark.parametrize("name", ["classic", "places"])
def test_own_masks_are_anded_with_padding_causality_and_the_pattern(name, form):
    model, masks = tiny_model(**MODELS[name]), own_masks(2, 2)
    forms = {"boolean": torch.clone, "ones": torch.Tensor.float, "additive": lambda mask: mask.float().log()}
    given = {key: forms[form](mask) for key, mask in masks.items()}
    inputs = {"input_ids": IDS, "decoder_input_ids": torch.arange(20).view(2, 10) % 10}
    plain, masked = model(**inputs, output_attentions=True), model(**inputs, **given, output_attentions=True)
    for field, mask in zip(
        ("encoder_attentions", "decoder_attentions", "cross_attentions"), masks.values(), strict=True
    ):
        for before, after in zip(plain[field], masked[field], strict=True):
            assert torch.equal(after > 0, (before > 0) & mask)
    torch.testing.assert_close(model(**inputs, **given).logits, masked.logits)
    beside_padding = {
        "attention_mask": SOURCES["attention_mask"],
        "encoder_self_attention_mask": given["attention_mask"],
        "decoder_attention_mask": torch.ones(2, 10),
        "decoder_self_attention_mask": given["decoder_attention_mask"],
    }
    torch.testing.assert_close(model(**inputs, **given | beside_padding).logits, masked.logits)


@pytest.mark.parametrize("shape", [(1, 1), (2, 2)], ids=["shared", "for each row and head"])
@pytest.mark.parametrize("which", ["attention_mask", "decoder_attention_mask", "cross_attention_mask"])
def test_own_masks_hold_in_generate(which, shape):
    model, mask = tiny_model(), {which: own_masks(*shape)[which]}
    assert_caches_agree(model, num_beams=3, **mask)
    output = assert_caches_agree(model, min_new_tokens=10, **mask)
    logits, steps = torch.stack(output.logits, dim=1), output.sequences[:, :-1]
    torch.testing.assert_close(logits, model(IDS, decoder_input_ids=steps, **mask).logits)
    assert not torch.allclose(logits, model(IDS, decoder_input_ids=steps).logits, atol=1e-3)
    assert torch.equal(model.generate(IDS, min_new_tokens=10, max_new_tokens=10, **mask), output.sequences)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ({"attention_mask": torch.ones(2, 8, 8)}, "four dimensions"),
        ({"cross_attention_mask": torch.ones(2, 1, 10, 7)}, "does not broadcast"),
        ({"cross_attention_mask": torch.ones(2, 1, 4, 8)}, "4 rows, too few for step 5"),
    ],
)
def test_own_masks_that_do_not_fit(mask, message):
    with pytest.raises(MaskDecError, match=message):
        tiny_model().generate(IDS, min_new_tokens=10, **mask)


@pytest.fixture
def ask(adder, tokenizer):
    def ask(texts=SUMS, *args, **settings):
        input_ids = tokenizer(texts, padding=True, return_tensors="pt")["input_ids"]
        sequences = adder.generate(input_ids, *args, allow_unfamiliar=True, **settings)
        return tokenizer.batch_decode(sequences, skip_special_tokens=True)

    return ask


@pytest.mark.parametrize("cache", CACHES, ids=str)
def test_processors_criteria_and_prefixes_take_effect(ask, tokenizer, cache):
    assert ask(**cache) == ask(num_beams=4, **cache) == ask(do_sample=True, top_p=0.5, **cache) == ANSWERS
    no_zero = LogitsProcessorList([SuppressTokensLogitsProcessor([0])])
    assert "0" not in "".join(ask(logits_processor=no_zero, max_new_tokens=6, **cache))
    assert "0" not in "".join(ask(SUMS, None, no_zero, max_new_tokens=6, **cache))
    assert ask(prefix_allowed_tokens_fn=lambda *_: [7], max_new_tokens=2, **cache) == ["77"] * 3
    after_two = StoppingCriteriaList([lambda ids, *_, **__: torch.full((len(ids),), ids.shape[1] > 2)])
    assert ask(stopping_criteria=after_two, **cache) == ask(SUMS, None, None, after_two, **cache) == ["01", "00", "22"]
    assert ask(["1230+4440"], decoder_input_ids=torch.tensor([[1]]), **cache) == ["5671"]


@pytest.mark.parametrize(("skip_prompt", "streamed"), [(False, "5671"), (True, "567")])
def test_a_text_streamer_gets_a_reversed_answer_in_written_order(ask, tokenizer, skip_prompt, streamed):
    streamer = TextIteratorStreamer(tokenizer, skip_prompt, timeout=0, skip_special_tokens=True)
    assert ask(["1230+4440"], decoder_input_ids=torch.tensor([[1]]), streamer=streamer) == ["5671"]
    assert "".join(streamer) == streamed


def test_any_other_streamer_gets_each_token_as_it_comes(adder, tokenizer):
    streamer = TextIteratorStreamer(MaskDecTokenizer(), timeout=0)
    with mock.patch.object(streamer, "put", wraps=streamer.put) as put:
        adder.generate(**tokenizer("4827+395", return_tensors="pt"), streamer=streamer)
    assert [call.args[0].item() for call in put.call_args_list] == [BOS, 2, 2, 2, 5, EOS]
    assert "".join(streamer) == "<bos>2225<eos>"


LONG_SUM, LONG_ANSWER = "12" * 15 + "+" + "34" * 15, "46" * 15


@pytest.mark.parametrize("loop", [{}, {"use_cache": False}], ids=["fast", "transformers"])
@pytest.mark.parametrize("in_config", [False, True], ids=["keywords", "config"])
@pytest.mark.parametrize(
    ("stored", "asked", "digits"),
    [
        ({}, {}, 30),
        ({"max_length": 20}, {}, 30),  # as Seq2SeqTrainer leaves it
        ({}, {"max_length": 20}, 19),
        ({"max_new_tokens": 5}, {"max_length": 11}, 10),
        ({"max_new_tokens": 5}, {"max_new_tokens": 10}, 10),
        ({"max_length": 5}, {"max_new_tokens": 10}, 10),
    ],
    ids=str,
)
def test_the_callers_limit_wins(adder, ask, stored, asked, digits, in_config, loop):
    adder.generation_config.update(**stored)
    before, config = copy.deepcopy(adder.generation_config), GenerationConfig(**asked, **loop)
    settings = {"generation_config": config} if in_config else asked | loop
    assert ask([LONG_SUM], **settings) == [LONG_ANSWER[-digits:]]
    assert adder.generation_config == before
    assert config == GenerationConfig(**asked, **loop)


@pytest.mark.parametrize("stored", [{"max_new_tokens": 5}, {"max_length": 6}], ids=str)
def test_a_stored_limit_holds_and_warns(adder, tokenizer, ask, stored):
    adder.generation_config.update(**stored)
    for settings in {}, {"num_beams": 2}, {"generation_config": adder.generation_config}:
        with pytest.warns(MaskDecWarning, match="cut after 5 tokens"):
            assert ask([LONG_SUM], **settings) == [LONG_ANSWER[-5:]]
    adder.config.warn_on_long_input = False
    with pytest.raises(MaskDecError, match="cut at the limit of 5 tokens"):
        pipeline("maskdec", adder, tokenizer=tokenizer)(LONG_SUM)


@pytest.mark.parametrize(
    ("settings", "fast"),
    [
        ({}, True),
        ({"num_beams": 1, "do_sample": False, "synced_gpus": False, "labels": IDS}, True),
        ({"generation_config": GenerationConfig(max_new_tokens=9)}, True),
        ({"generation_config": GenerationConfig(repetition_penalty=1.5)}, False),
        ({"eos_token_id": [EOS, 3]}, False),
        ({"suppress_tokens": [3]}, False),
        ({"min_length": 2}, False),
        ({"use_cache": False}, False),
    ],
    ids=range(8),
)
def test_the_fast_loop_hands_over_what_it_does_not_know(ask, settings, fast):
    with mock.patch.object(GenerationMixin, "generate", autospec=True, side_effect=GenerationMixin.generate) as slow:
        ask(**settings)
    assert slow.called != fast


def outcome(call):
    try:
        with warnings.catch_warnings(action="ignore"):
            return call().tolist()
    except Exception as error:
        return type(error)


@pytest.mark.parametrize("in_config", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        *({"max_length": limit} for limit in (20, 7.5, 2, 1, 0, "9")),
        *({"max_new_tokens": limit} for limit in (3, 2.5, 0, -1, True)),
        *({"max_new_tokens": 30, "min_new_tokens": least} for least in (25, 24.5, 40, -1)),
        *({"max_new_tokens": 30, name: None} for name in ("do_sample", "eos_token_id", "pad_token_id")),
        *({"max_new_tokens": 30, "eos_token_id": ends} for ends in (2, [2, EOS], 99)),
        {"max_new_tokens": 3, "max_length": 9},
        {"max_new_tokens": 30, "min_length": 28},
        {"max_new_tokens": 3, "num_return_sequences": 2},
        {"max_new_tokens": 3, "forced_bos_token_id": 7},
    ],
    ids=str,
)
def test_a_setting_does_what_it_does_in_transformers(adder, tokenizer, settings, in_config):
    adder.generation_config.max_length = 20 if "max_length" in settings else None  # as a Trainer leaves it
    adder.config.warn_on_long_input = False
    batch = tokenizer(["1" * 22 + "+1", "1+100"], padding=True, return_tensors="pt")

    def call(generate):
        return generate(
            adder, **batch, **{"generation_config": GenerationConfig(**settings)} if in_config else settings
        )

    assert outcome(lambda: call(type(adder).generate)) == outcome(lambda: call(GenerationMixin.generate))


@pytest.mark.parametrize("name", ["num_beams", "max_length", "temperature"])
def test_a_generation_setting_on_the_models_config_is_refused_as_in_transformers(adder, name):
    setattr(adder.config, name, 3)
    with pytest.raises(ValueError, match="You have modified the pretrained model configuration"):
        adder.generate(IDS[:1])


def test_a_misspelt_setting_is_refused(ask):
    with pytest.raises(ValueError, match="num_baems"):
        ask(num_baems=2)


def test_the_pipeline_gives_the_n_best_with_scores(adder, tokenizer):
    pipe = pipeline("maskdec", adder, tokenizer=tokenizer)
    lists = pipe(SUMS, num_beams=4, num_return_sequences=3, return_scores=True)
    assert [best[0]["generated_text"] for best in lists] == ANSWERS
    for text, best in zip(SUMS, lists, strict=True):
        scores = [answer["score"] for answer in best]
        assert len({answer["generated_text"] for answer in best}) == 3
        assert scores == sorted(scores, reverse=True) and 0.5 < sum(map(math.exp, scores)) <= 1 + 1e-5
        for answer in best:
            batch = tokenizer(text, text_target=answer["generated_text"], return_tensors="pt")
            assert answer["score"] == pytest.approx(-adder(**batch, num_items_in_batch=1).loss.item(), abs=1e-3)
