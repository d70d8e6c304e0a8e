import json
import random
from functools import partial

import pytest
import torch
from pretend_gpu import pretend_gpu
from support import BOS, PLACE_MASKS, PLUS, STORED, tiny_model
from transformers import AutoModel, AutoTokenizer

from maskdec import Global, MaskDecError, MaskDecTokenizer, Place, Strided, Window
from maskdec.contexts import step_contexts
from maskdec.loading import load_model
from maskdec.proof import _batches, check, prove, prove_addition
from maskdec.tasks.arithmetic.addition import addition_cases, sweeps
from maskdec.tasks.arithmetic.problems import OPERATIONS, parse_problem
from maskdec.tasks.cases import ReceptiveField
from maskdec.tasks.generated import as_example
from maskdec.training import load_recipe, train
from maskdec.training.batches import Examples
from maskdec.training.models import new_model
from maskdec_cli import main
from modeling_maskdec.counters import Layout
from modeling_maskdec.inputs import lay_out_source
from modeling_maskdec.pipeline_maskdec import encode_batch

TOKENIZER = MaskDecTokenizer(reverse=True)
ONE_LAYER = PLACE_MASKS | {"encoder_layers": 1, "decoder_layers": 1}


def context(field, left, right, step):
    """All that a step can see, and the token that it should give. `None` is a missing digit."""
    places = range(step - field.places_below, step + field.places_above + 1)
    digits = [[dict(enumerate(str(number)[::-1])).get(place) for place in places] for number in (left, right)]
    outputs = dict(enumerate(["<bos>", *str(left + right)[::-1], "<eos>"], start=-1))
    return *digits[0], *digits[1], *(outputs.get(index) for index in range(step - field.outputs, step + 1))


@pytest.mark.parametrize("field", [(1, 0, 2), (1, 0, 1), (0, 1, 1), (0, 0, 2)], ids=str)
def test_the_sweeps_hold_every_context_of_longer_sums(field):
    field = ReceptiveField(*field)
    swept = {context(field, *operands, sweep.step) for sweep in sweeps(field) for operands in sweep.operands()}
    draw = random.Random(0)
    for _ in range(5000):
        digits = draw.choice(["0123456789", "09", "0159"])
        left, right = (int("".join(draw.choices(digits, k=draw.randint(1, 9)))) for _ in range(2))
        assert all(context(field, left, right, step) in swept for step in range(len(str(left + right)) + 1))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"decoder_layers": 2},
        {
            "counters": {"index": "Count(since='+')"},
            "cross_pattern": "At(index='position-1', after=1) | Global(tokens='+', sees_all=False)",
        },
        {"encoder_layers": 2, "encoder_pattern": Place(before=1, after=1) | PLUS},
        {"decoder_layers": 2, "decoder_pattern": Window(before=2, after=0), "cross_pattern": Place(before=0, after=2)},
    ],
)
def test_the_derived_field_is_exactly_what_gradients_reach(changes):
    model, step = tiny_model(**ONE_LAYER | changes).double(), 10
    field = addition_cases(model.config).field
    ids = torch.tensor([[7] * 20 + [10] + [3] * 20])
    source, steps = (torch.randn(1, length, 16, dtype=torch.double, requires_grad=True) for length in (41, 20))
    model(ids, inputs_embeds=source, decoder_inputs_embeds=steps).logits[0, step, 0].backward()
    places = list(range(step - field.places_below, step + field.places_above + 1))
    assert source.grad[0].any(1).nonzero().flatten().tolist() == [*places, 20, *(21 + place for place in places)]
    assert steps.grad[0].any(1).nonzero().flatten().tolist() == list(range(step - field.outputs + 1, step + 1))


def test_a_trained_model_is_proved(adder_folder, capsys):
    assert main(["prove", str(adder_folder), "--json"]) == 0
    proof = json.loads(capsys.readouterr().out)
    assert proof["passed"] and proof["margin"] > 0 and proof["contexts"] > 200_000
    assert proof["field"] == {"places_below": 1, "places_above": 0, "outputs": 2}


def test_a_slightly_damaged_model_gets_a_real_counterexample(adder_folder, tmp_path, capsys):
    tokenizer, model = AutoTokenizer.from_pretrained(adder_folder), AutoModel.from_pretrained(adder_folder)
    model.lm_head.bias.data[7] += 20
    proof = prove_addition(model, tokenizer)
    answer = tokenizer.decode(model.generate(**tokenizer(proof.problem, return_tensors="pt"))[0], True)
    assert not proof.passed
    assert answer == proof.answer != str(sum(map(int, proof.problem.split("+"))))
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert main(["prove", str(tmp_path)]) == 1
    assert f"answers {proof.problem} with {answer}" in capsys.readouterr().out


def test_a_model_that_gives_nan_fails():
    model = tiny_model(**ONE_LAYER)
    model.lm_head.bias.data[3] = torch.nan
    assert not prove_addition(model, TOKENIZER).passed


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"positions": "sinusoidal"}, "unbounded: it reads positions"),
        ({"place_embeddings": 4}, "unbounded"),
        ({"cross_pattern": None}, "unbounded: cross_pattern is not set"),
        ({"encoder_pattern": Place(before=0, after=0) | Global(tokens=(10,))}, "unbounded"),
        ({"encoder_pattern": Window(before=1, after=1)}, "go by place"),
        ({"decoder_pattern": Strided(2)}, "unbounded"),
        ({"counters": {"place": "Count(since='0')"}}, "go by place"),
        ({"cross_bias": Window(before=1, after=1)}, "go by place"),
        ({"decoder_layers": 2}, "too large"),
        ({"decoder_pattern": Window(before=10**5, after=0)}, "too large"),
    ],
)
def test_refusals(changes, cause):
    with pytest.raises(MaskDecError, match=cause):
        prove_addition(tiny_model(**ONE_LAYER | changes), TOKENIZER)


def test_written_order_is_refused():
    with pytest.raises(MaskDecError, match="lowest digit first"):
        prove_addition(tiny_model(**ONE_LAYER), MaskDecTokenizer())


@pytest.mark.parametrize(
    "stored", [{"no_repeat_ngram_size": 2}, {"num_beams": 2}, {"max_new_tokens": 9}, {"eos_token_id": 3}], ids=str
)
def test_a_generation_config_that_decodes_otherwise_is_refused(stored):
    model = tiny_model(**ONE_LAYER)
    model.generation_config.update(**stored)
    with pytest.raises(MaskDecError, match=f"generation config sets {next(iter(stored))}"):
        prove(model, TOKENIZER)


def test_half_precision_needs_a_wider_margin():
    models = (tiny_model(**ONE_LAYER).to(dtype) for dtype in (torch.float32, torch.bfloat16))
    assert [prove(model, TOKENIZER).required_margin for model in models] == [1e-3, 1]


@pytest.mark.parametrize(
    ("recipe", "changes", "cause"),
    [
        ("copy", {"model.cross_pattern": "At(position='2*position')"}, "go by place"),
        ("reverse", {"model.counters.remaining": "Count(since='a', from_end=True)"}, "go by place"),
        ("copy", {"tokenizer.reverse": True}, "reverses the text"),
        ("long-subtraction", {"model.encoder_layers": 1}, "differs from that recipe in encoder_layers"),
        ("long-multiplication", {"model.counters.row": "Count('<00>')"}, "differs from that recipe in counters"),
    ],
)
def test_a_task_says_why_it_has_no_cases(recipe, changes, cause):
    model, tokenizer = new_model(load_recipe(recipe, changes))
    with pytest.raises(MaskDecError, match=cause):
        prove(model.eval(), tokenizer)


def contexts_of(model, tokenizer, sources, workings):
    """For each step, [B, T, ...]: the token fed, the token under each bias of each attention, and the right token."""
    ids, decoder = tokenizer.get_vocab(), model.model.decoder
    tokens = torch.tensor([[BOS, *map(ids.get, working)] for working in workings])
    source, _ = lay_out_source(model.model.encoder, encode_batch(tokenizer, sources))
    steps = Layout.of_steps(tokens[:, :-1], counters=decoder.counters)
    columns = [tokens[:, :-1], tokens[:, 1:]]
    for narrowing, keys in (decoder.narrow, steps), (decoder.narrow_cross, source):
        allowed = narrowing.pattern.mask(steps, keys, causal=narrowing.causal)[:, 0]
        offsets = narrowing.bias.offsets(steps.as_rows(), keys.as_columns())
        for offset in range(narrowing.bias.offset_count()):
            chosen = allowed & (offsets == offset)
            assert chosen.sum(-1).max() <= 1  # so these columns are all that a step sees
            columns.append((chosen * (keys["ids"][:, None] + 1)).sum(-1))
    return torch.stack(columns, dim=-1)


@pytest.mark.parametrize(("name", "longest", "count"), [("subtraction", 40, 400), ("multiplication", 14, 250)])
def test_the_cases_hold_every_context_that_the_masks_give_in_long_problems(name, longest, count):
    recipe = load_recipe(f"long-{name}")
    (model, tokenizer), task, listed = new_model(recipe), recipe.data, set()
    for batch in _batches(task.proof_cases(model.config).cases):
        sources, workings, _ = zip(*batch, strict=True)
        listed.update(map(tuple, contexts_of(model, tokenizer, sources, workings)[:, -1].tolist()))
    draw, met = random.Random(0), set()
    for _ in range(count):
        digits = draw.choice(["0123456789", "0123456789", "09", "0159", "89", "1111111112"])
        a, b = (str(int("".join(draw.choices(digits, k=draw.choice([1, 2, 9, longest]))))) for _ in range(2))
        problem = [a + task.operators + b], [[*task.working(a, b), "<eos>"]]
        met.update(map(tuple, contexts_of(model, tokenizer, *problem)[0].tolist()))
    assert len(met) > 2000 and met <= listed


@pytest.mark.parametrize("name", ["subtraction", "multiplication"])
def test_a_model_with_working_is_proved_and_a_damaged_one_gets_a_real_counterexample(name):
    model, tokenizer = load_model(STORED / f"long-{name}")
    proof = prove(model, tokenizer)
    assert proof.passed and proof.contexts > 50_000 and "float32" in proof.scope
    model.lm_head.bias.data[7] += 40
    proof = prove(model, tokenizer)
    problem = parse_problem(proof.problem)
    assert proof.counterexample and not proof.passed
    assert proof.answer != str(OPERATIONS[problem.operator](int(problem.left), int(problem.right)))


def test_the_margin_allows_for_tf32_on_a_gpu(request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    model = tiny_model(**ONE_LAYER)
    assert prove(model, TOKENIZER).required_margin == 1e-3
    with pretend_gpu():
        assert prove(model.to("cuda"), TOKENIZER).required_margin == 1 / 8


WIDER = {"model.encoder_pattern": "Window(before=1, after=0)", "model.decoder_pattern": "Window(before=1, after=0)"}


@pytest.mark.parametrize(
    ("name", "changes"),
    [("copy", {}), ("reverse", {}), ("parity", {}), ("parity", WIDER | {"model.decoder_layers": 2})],
)
def test_the_short_strings_hold_every_context_of_long_ones(name, changes):
    recipe = load_recipe(name, changes | {"model.offset_bias": True, "model.null_key": True})
    (model, tokenizer), task = new_model(recipe), recipe.data

    def met(sources):
        rows = Examples.encode([as_example(task.example(source), name) for source in sources], tokenizer, task)
        sources, labels = rows.model_inputs("cpu").values()
        contexts = step_contexts(model, sources, model.prepare_decoder_input_ids_from_labels(labels))
        return set(zip(contexts[labels >= 0].tolist(), labels[labels >= 0].tolist(), strict=True))

    listed = met(case.source for case in task.proof_cases(model.config).cases)
    assert met(pair.source for length in (1, 2, 3, 30) for pair in task.pairs_of_length(length, 300)) == listed


@pytest.mark.parametrize("name", ["copy", "reverse", "parity"])
def test_the_string_recipes_are_proved_and_a_damaged_model_is_not(name, tmp_path, capsys):
    train(load_recipe(name, {"data.validation_size": 20, "data.test_size": 1}), tmp_path)
    with pretend_gpu():
        assert main(["prove", str(tmp_path), "--device", "cuda"]) == 0
    assert "Proved for every length" in capsys.readouterr().out
    model, tokenizer = load_model(tmp_path)
    model.lm_head.bias.data[tokenizer.convert_tokens_to_ids("1" if name == "parity" else "c")] += 20
    proof = prove(model, tokenizer)
    assert proof.counterexample and proof.answer != load_recipe(name).data.example(proof.problem)[1]


def test_a_check_estimates_the_share_of_steps_that_its_pairs_do_not_meet():
    model, tokenizer = load_model(STORED / "reverse")
    few, others = (
        load_recipe("reverse", {"seed": seed}).data.pairs_of_length(9, count) for seed, count in ((0, 12), (1, 999))
    )

    def neighbours(pairs):
        return [f"^{pair.target}$"[step : step + 2] for pair in pairs for step in range(10)]

    truth = sum(one not in set(neighbours(few)) for one in neighbours(others)) / len(neighbours(others))
    result = check(model, tokenizer, few)
    assert result.passed and result.contexts == len(set(neighbours(few)))
    assert result.unmet_share == pytest.approx(truth, abs=0.1) and truth > 0.25
