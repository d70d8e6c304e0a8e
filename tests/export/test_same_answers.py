"""An export writes the tokens of `generate()`, in an environment that has neither torch nor maskdec."""

from decimal import Context, Decimal
from pathlib import Path
from random import Random

import psutil
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import STORED, tiny_model

from maskdec import At, Chunked, MaskDecTokenizer, Segments, Strided, When, Window
from maskdec.export import export_model
from maskdec.loading import load_model
from maskdec.ready import READY_MODELS
from maskdec.training import load_recipe
from maskdec.training.models import new_model
from modeling_maskdec.answering import shown_answer
from modeling_maskdec.pipeline_maskdec import answer_texts, model_answerer

pytestmark = pytest.mark.filterwarnings("ignore::modeling_maskdec.errors.MaskDecWarning")

DIGITS, LETTERS = "0123456789", "abcdefgh"
RECIPE_FILES = Path(__file__).parents[2].glob("configuration/*.yaml")


def strings(symbols, longest):
    def draw(random, length):
        return "".join(random.choices(symbols, k=random.randint(1, length)))

    return lambda random: draw(random, random.choice([4, longest]))


def problems(operators, longest):
    number = strings(DIGITS, longest)
    return lambda random: f"{int(number(random))}{random.choice(operators)}{int(number(random))}"


TEXTS = {
    "addition": problems("+", 8),
    "arithmetic": problems("+-*", 8),
    "long-addition": problems("+", 300),
    "long-subtraction": problems("-", 150),
    "long-multiplication": problems("*", 16),
    "calculator": lambda random: f"({problems('+-*', 6)(random)})*-{problems('+-*', 3)(random)}",
    "copy": strings(LETTERS, 100),
    "reverse": strings(LETTERS, 300),
    "parity": strings("01", 100),
    "pairs": strings("abcdehiklmopstux", 20),
    "words": strings("abcdehiklmopstuxBq", 40),
}
# What no recipe uses.
OTHER_SETTINGS = {
    "rotary": {"pre_norm": False, "segment_token_id": 10, "encoder_pattern": Segments() | Strided(2)},
    "alibi": {"decoder_pattern": Window(before=3, after=0) & Strided(2), "trained_temperature": 2.0},
    # Most queries see no key.
    "learned": {"cross_pattern": At(position="2*position"), "encoder_pattern": Chunked(3) & When(position=[1, 2])},
    "none": {
        **{"null_key": True, "offset_bias": True, "max_source_length": 10_000},
        "decoder_pattern": Window(before=2, after=0) & When(ids=[1, 2, 3]) | At(position=0),
        "cross_pattern": When(position=[0, 2, 4]) & At(position="position", after=1),
    },
}


def model_of(recipe):
    """A trained model if one ships or a release stored one, and else one with random weights."""
    if recipe in READY_MODELS:
        return load_model(recipe)
    for release in STORED, STORED.with_name("v1"):
        if (release / recipe).is_dir():
            return load_model(release / recipe)
    model, tokenizer = new_model(load_recipe(recipe))
    return model.eval(), tokenizer


def through_end(ids, tokenizer):
    return ids[: [*ids, tokenizer.eos_token_id].index(tokenizer.eos_token_id) + 1]


def assert_same_in_any_batch(model, tokenizer, ask, text):
    @settings(max_examples=10, phases=[Phase.generate])
    @given(st.sampled_from([1, 2, 3, 9, 20]), st.integers(0, 2**16).map(Random))
    def check(rows, random):
        texts = [text(random) for _ in range(rows)]
        outputs, answers = ask(texts)
        generated = model.generate(**tokenizer(texts, padding=True, return_tensors="pt"), allow_unfamiliar=True)
        expected = model_answerer(model, tokenizer, return_scores=True).run(texts)
        rows = zip(texts, outputs, answers, generated[:, 1:].tolist(), expected, strict=True)
        for source, (ids, score, is_cut), answer, tokens, (output,) in rows:
            assert through_end(ids, tokenizer) == through_end(tokens[: len(output.ids)], tokenizer)
            assert (is_cut, answer) == (output.is_cut, shown_answer(tokenizer, output, source))
            if model.generation_config.max_new_tokens or not is_cut:  # else it goes on to the batch's limit
                assert score == pytest.approx(output.score, rel=1e-3, abs=1e-3)

    check()


def test_every_recipe_is_covered():
    assert TEXTS.keys() == {path.stem for path in RECIPE_FILES if not path.name.startswith("launch_")}


@pytest.mark.parametrize("recipe", sorted(TEXTS.keys() - {"long-addition", "words"}))
def test_a_recipe_gives_the_tokens_of_generate(recipe, serve, tmp_path):
    model, tokenizer = model_of(recipe)
    export_model(model, tokenizer, tmp_path, texts=[TEXTS[recipe](Random(0))])
    assert_same_in_any_batch(model, tokenizer, serve(tmp_path), TEXTS[recipe])


def test_long_addition_gives_them_too_and_adds_10000_digits(serve, tmp_path):
    model, tokenizer = model_of("long-addition")
    export_model(model, tokenizer, tmp_path)
    ask = serve(tmp_path)
    assert_same_in_any_batch(model, tokenizer, ask, TEXTS["long-addition"])

    left, right = ("1" + "".join(Random(seed).choices(DIGITS, k=9_999)) for seed in (0, 1))
    _, (answer, carried) = ask([f"{left}+{right}", "9" * 1_000 + "+1"])
    assert answer == str(Context(prec=10_001).add(Decimal(left), Decimal(right)))
    assert carried == "1" + "0" * 1_000


def test_words_gives_them_too_and_takes_3000_letters_in_little_memory(serve, tmp_path):
    model, tokenizer = model_of("words")
    export_model(model, tokenizer, tmp_path)
    ask = serve(tmp_path)
    assert_same_in_any_batch(model, tokenizer, ask, TEXTS["words"])
    (process,) = [child for child in psutil.Process().children() if str(tmp_path) in child.cmdline()]
    before = process.memory_info().rss
    long_words = ["box" * 50 + "dish", "mock"]
    assert ask(long_words)[1] == answer_texts(model, tokenizer, long_words)
    assert ask(["box" * 1_000])[1][0].count("o k s") == 1_000
    assert process.memory_info().rss - before < 100e6  # ONNX Runtime keeps its peak, and a dense mask takes 800 MB


@pytest.mark.parametrize("positions", OTHER_SETTINGS)
def test_other_positions_and_patterns_give_them(positions, serve, tmp_path):
    model = tiny_model(positions=positions, encoder_layers=1, decoder_layers=1, **OTHER_SETTINGS[positions])
    model.generation_config.max_new_tokens = 12  # and the export keeps a stored limit
    export_model(model, tokenizer := MaskDecTokenizer(), tmp_path, texts=["1+1"])
    assert_same_in_any_batch(model, tokenizer, serve(tmp_path), problems("+", 8))
