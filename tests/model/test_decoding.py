from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import architectures, batches
from support import EOS, LOOPS, PAD, PLACE_MASKS, ROW_MASKS, only, tiny_model
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModel, AutoTokenizer, GenerationMixin

from maskdec import MaskDecWarning
from modeling_maskdec import cache, decoding, narrowing
from modeling_maskdec.layers import DecoderLayer

limits = st.fixed_dictionaries({"min_new_tokens": st.sampled_from([0, 0, 3]), "max_new_tokens": st.integers(3, 30)})


def assert_fast_equals_stock(model, ids, **limits):
    with mock.patch.object(GenerationMixin, "generate", side_effect=AssertionError("left the fast path")):
        fast = model.generate(ids, allow_unfamiliar=True, **limits)
    assert fast.tolist() == GenerationMixin.generate(model, ids, use_cache=False, **limits).tolist()


def lively_model(dtype=torch.double, **architecture):
    """Weights so large that tokens depend on the context. In double precision, rounding breaks no tie."""
    model = tiny_model(**architecture).to(dtype)
    with torch.no_grad():
        for module in model.model.modules():
            if isinstance(module, torch.nn.Linear):
                module.weight *= 3
        model.lm_head.bias[EOS] += 0.3
    return model


@pytest.mark.parametrize("loop", LOOPS)
@settings(max_examples=40)
@given(architectures, batches(rows=6, longest=30), limits, st.booleans(), st.sampled_from([torch.float, torch.double]))
def test_each_loop_gives_the_stock_loops_tokens(loop, architecture, ids, limits, sparse, dtype):
    thresholds = {"SEARCH_FROM_KEYS": 0, "SPARSE_FROM_PAIRS": 20} if sparse else {}
    with (
        only(loop),
        mock.patch.multiple(narrowing, SPARSE_UP_TO_SHARE=torch.inf, **thresholds),
        mock.patch.object(cache, "FORGET_EVERY", 1),
        mock.patch.object(decoding, "ENCODER_ELEMENTS", 2000),
    ):
        assert_fast_equals_stock(lively_model(dtype, **architecture), ids, **limits)


@settings(max_examples=25)
@given(architectures, batches())
def test_beams_are_the_same_under_a_cache_that_forgets(architecture, ids):
    model, beams = lively_model(**architecture), {"num_beams": 3, "max_new_tokens": 12, "allow_unfamiliar": True}
    with mock.patch.object(cache, "FORGET_EVERY", 1):
        assert torch.equal(model.generate(ids, **beams), model.generate(ids, **beams, use_cache=False))


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("masks", [{}, PLACE_MASKS, ROW_MASKS], ids=["plain", "place", "rows"])
def test_generate_follows_an_edited_layer(loop, masks):
    model, ids, forward = (
        lively_model(**masks, decoder_layers=1),
        torch.tensor([[3, 1, 4, 10, 1, 5]]),
        DecoderLayer.forward,
    )
    limits = {"min_new_tokens": 12, "max_new_tokens": 12}

    def negated(*arguments, **named):
        hidden, *weights = forward(*arguments, **named)
        return -hidden, *weights

    with only(loop):
        before = model.generate(ids, **limits)
        with mock.patch.object(DecoderLayer, "forward", negated):
            assert not torch.equal(model.generate(ids, **limits), before)
            assert_fast_equals_stock(model, ids, **limits)


class FloatsWritten(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.is_floating_point() and not function.is_view:
            self.count += result.numel()
        return result


@pytest.mark.parametrize("settings", [{"num_beams": 2}, {"do_sample": True}], ids=str)
def test_under_a_window_a_step_of_the_stock_loop_does_the_same_work_at_any_length(settings):
    def work_of_late_steps(length, steps):
        model, written, marks = tiny_model(**PLACE_MASKS, max_source_length=length), FloatsWritten(), []
        model.lm_head.register_forward_hook(lambda *_: marks.append(written.count))
        with written:
            model.generate(torch.full((1, length), 7), min_new_tokens=steps, max_new_tokens=steps, **settings)
        return marks[-1] - marks[-1 - cache.FORGET_EVERY]

    assert work_of_late_steps(8000, 140) < 1.05 * work_of_late_steps(2000, 70)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_large_batch_that_drops_its_finished_rows(adder_folder, side):
    tokenizer, model = AutoTokenizer.from_pretrained(adder_folder), AutoModel.from_pretrained(adder_folder)
    problems = [f"{3 ** (row % 50)}+{row}" for row in range(150)]
    ids = tokenizer(problems, padding=True, padding_side=side, return_tensors="pt").input_ids
    assert_fast_equals_stock(model, ids, max_new_tokens=30)
    rows = []
    model.lm_head.register_forward_hook(lambda _, __, logits: rows.append(len(logits)))
    model.generate(ids, allow_unfamiliar=True)
    assert rows[0] == 150 and rows[-1] < 20


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(adder_folder, dtype):
    tokenizer, model = AutoTokenizer.from_pretrained(adder_folder), AutoModel.from_pretrained(adder_folder, dtype=dtype)
    sequences = model.generate(**tokenizer(["1+100", "987+432"], padding=True, return_tensors="pt"))
    assert tokenizer.batch_decode(sequences, skip_special_tokens=True) == ["101", "1419"]
    in_parallel = model.generate(**tokenizer(f"{3**900}+{7**500}", return_tensors="pt"), allow_unfamiliar=True)
    assert tokenizer.decode(in_parallel[0], skip_special_tokens=True) == str(3**900 + 7**500)


def test_hooks_and_other_settings_take_effect():
    model, ids = tiny_model(), torch.tensor([[1, 10, 2]])
    plain = model.generate(ids, max_new_tokens=6)
    first = plain[0, 1].item()
    assert first not in model.generate(ids, max_new_tokens=6, suppress_tokens=[first])[0, 1:]
    with model.lm_head.register_forward_hook(lambda _, __, logits: logits.index_fill(-1, torch.tensor(7), 99)):
        assert model.generate(ids, max_new_tokens=6)[0, 1:].tolist() == [7] * 6
    model.generation_config.suppress_tokens = [first]
    assert first not in model.generate(ids, max_new_tokens=6)[0, 1:]


@pytest.mark.parametrize(
    ("left", "right", "most_passes", "most_steps"),
    [
        ("31415926" * 125, "27182818" * 125, 10, 10_000),
        ("9" * 1000, "1", 10, 10_000),
        ("5" * 300, "4" * 300, 301, 9000),
    ],
    ids=["ordinary", "one long carry", "slow to converge"],
)
def test_long_sums_take_a_few_passes_or_small_ones(adder_folder, left, right, most_passes, most_steps):
    tokenizer, model = AutoTokenizer.from_pretrained(adder_folder), AutoModel.from_pretrained(adder_folder)
    passes = []
    model.lm_head.register_forward_hook(lambda _, __, logits: passes.append(logits.shape[1]))
    sequences = model.generate(**tokenizer(f"{left}+{right}", return_tensors="pt"), allow_unfamiliar=True)
    assert tokenizer.decode(sequences[0], skip_special_tokens=True) == str(int(left) + int(right))
    assert len(passes) <= most_passes and sum(passes) <= most_steps


@pytest.mark.parametrize("use_cache", [True, False], ids=["fast", "stock"])
def test_an_answer_cut_by_the_default_limit_is_reported(use_cache):
    model = tiny_model(**PLACE_MASKS)
    model.lm_head.bias.data[EOS] = -99
    with pytest.warns(MaskDecWarning, match="cut after 70 tokens"):
        model.generate(torch.tensor([[1, 10, 2]]), use_cache=use_cache)


def test_a_row_gains_nothing_from_the_limit_of_a_longer_one():
    model, short, long = tiny_model(), [1, 10, 2], [1] * 30
    model.lm_head.bias.data[[EOS, PAD]] = -99
    for search in {}, {"do_sample": True, "top_k": 1, "num_return_sequences": 2}:
        with pytest.warns(MaskDecWarning, match="cut after"):
            alone = model.generate(torch.tensor([short]), **search)[0].tolist()
            beside = model.generate(torch.tensor([short + [PAD] * 27, long]), **search).tolist()
        assert beside[0] == alone + [PAD] * 54 and PAD not in beside[-1]


@pytest.mark.filterwarnings("ignore:An answer was cut")
def test_a_model_without_a_domain_warns_of_an_unknown_symbol():
    with pytest.warns(MaskDecWarning, match="symbol that no source had"):
        tiny_model().generate(torch.tensor([[1, 13]]))
