import pytest

from maskdec.loading import load_model
from maskdec.training import load_recipe, train

LETTERS = "".join("abcdefghij"[number * number % 13 % 10] for number in range(1000))
BITS = "".join(str(number * number % 7 % 2) for number in range(1000))


@pytest.mark.parametrize(
    ("recipe", "answers"),
    [
        ("reverse", {LETTERS: LETTERS[::-1], "ab": "ba"}),
        ("parity", {bits: str(bits.count("1") % 2) for bits in (BITS, "1" + BITS, "0")}),
    ],
)
def test_an_example_holds_at_100_times_its_training_length(tmp_path, recipe, answers):
    """test_lengths.py does the same for copy."""
    train(load_recipe(recipe, {"data.validation_size": 20, "data.test_size": 1}), tmp_path)
    model, tokenizer = load_model(tmp_path)
    sequences = model.generate(**tokenizer(list(answers), padding=True, return_tensors="pt"))
    assert tokenizer.batch_decode(sequences, skip_special_tokens=True) == list(answers.values())
