import math
import warnings

import pytest
from matplotlib.image import imread
from support import EOS, tiny_model

from maskdec import MaskDecError, MaskDecTokenizer, MaskDecWarning, evaluation
from maskdec.accuracy_by_length import length_tables, operand_lengths, save_heat_map
from maskdec.evaluation import Outcome, calibration_error, evaluate, percent
from maskdec.loading import load_model
from maskdec.tasks.arithmetic.corpus import ArithmeticCorpus


@pytest.fixture(scope="module")
def adder(adder_folder):
    return load_model(adder_folder)


def test_scores_against_targets_that_are_wrong_on_purpose(adder):
    # The model answers 101, 46, 1000 and 2: 0, 1, 2 and 2 edits from these 3 + 2 + 2 + 3 characters.
    result = evaluate(*adder, [("1+100", "101"), ("12+34", "47"), ("999+1", "10"), ("1+1", "123")])
    assert result.summary() == {"examples": 4, "exact_match": 0.25, "symbol_error_rate": 0.5}
    assert [outcome.answer for outcome in result.outcomes] == ["101", "46", "1000", "2"]


def test_a_source_with_several_targets_counts_once_against_the_nearest(adder):
    # The model answers 101, 46 and 2: 0, 1 and 0 edits from the nearest targets, which have 3 + 3 + 1 characters.
    pairs = [("1+100", "7"), ("12+34", "99"), ("1 + 100", "101"), ("12+34", "460"), ("1+1", "2"), ("1+1", "2")]
    result = evaluate(*adder, pairs)
    assert (result.examples, result.exact_match, result.symbol_error_rate) == (3, 2 / 3, 1 / 7)
    assert [outcome.target for outcome in result.outcomes] == ["101", "460", "2"]


def test_the_symbol_error_rate_stays_within_one(adder):
    assert evaluate(*adder, [("999+1", "7")]).symbol_error_rate == 1


def test_held_out_problems_are_answered_without_a_warning(adder):
    with warnings.catch_warnings(action="error", category=MaskDecWarning):
        result = evaluate(*adder, ArithmeticCorpus(max_digits=4, test_size=300).held_out("test"))
    assert result.examples == 300
    assert result.exact_match > 0.98


def test_pairs_are_cleaned_as_in_the_pipeline(adder):
    result = evaluate(*adder, [("1 + 100", " 101"), ("1+100=", "101"), ("１＋１００", "１０１")])
    assert result.outcomes == [("1+100", "101", "101", True)] * 3


def test_unfamiliar_inputs_are_answered_and_counted_apart(adder):
    with pytest.warns(MaskDecWarning, match=r"2 of 3 inputs .* '12345\+1' has a number of over 4 digits") as caught:
        result = evaluate(*adder, [("1+1", "2"), ("12345+1", "12346"), ("1+2+3", "6")])
    assert len(caught) == 1
    assert (result.exact_match, result.unfamiliar, result.familiar_exact_match) == (2 / 3, 2, 1)


def test_a_pair_that_cannot_be_asked_does_not_stop_the_others(adder):
    with pytest.warns(MaskDecWarning, match="2 of 3 pairs were refused.*pair 1: .*'/'"):
        result = evaluate(*adder, [("1/1", "1"), ("1+1", "2"), ("1" * 5000, "1")])
    assert result.summary() == {"examples": 1, "exact_match": 1, "symbol_error_rate": 0, "refused": 2}


def test_a_cut_answer_is_never_right(adder, monkeypatch):
    monkeypatch.setattr(adder[0].generation_config, "max_new_tokens", 2)
    result = evaluate(*adder, [("1+1", "2"), ("20+22", "42")])  # the second lacks only its <eos>
    assert (result.cut, result.outcomes[1], result.exact_match) == (1, ("20+22", "42", "42…", False), 0.5)


def test_the_answer_to_a_sum_is_compared_as_a_number(adder):
    right, wrong = ["1200", " +1,200", "01200.0", "１２００"], ["-1200", "12,00", "1200.5", "120"]
    results = [evaluate(*adder, [("1100+100", target)]).exact_match for target in right + wrong]
    assert results == [1] * 4 + [0] * 4


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        ([], "no pairs"),
        ([("1/1", "1")], "pair 1: .*unknown to this model: '/'"),
        ([("1" * 5000, "1")], "pair 1: .*limit is 4,096"),
    ],
)
def test_pairs_that_cannot_be_scored(adder, pairs, cause):
    with pytest.raises(MaskDecError, match=cause):
        evaluate(*adder, pairs)


def test_composed_and_decomposed_letters_score_as_equal(monkeypatch):
    answers = iter(["e\u0303 a", "\u1ebd a", "\u1ebda"])
    monkeypatch.setattr(evaluation, "shown_answer", lambda *_: next(answers))
    pairs = [("1", "\u1ebd a"), ("2", "e\u0303 a"), ("3", "\u1ebd a")]
    model = tiny_model()
    model.lm_head.bias.data[EOS] = 99
    result = evaluate(model, MaskDecTokenizer(arithmetic=False, normalization="NFD"), pairs)
    assert [outcome.correct for outcome in result.outcomes] == [True, True, False]


def test_dropout_is_off_meanwhile():
    model, pairs = tiny_model(dropout=0.5), [(f"{number}+1", "1") for number in range(8)]
    expected = evaluate(model, MaskDecTokenizer(), pairs)
    assert evaluate(model.train(), MaskDecTokenizer(), pairs) == expected
    assert model.training


def test_the_calibration_error_compares_each_tenth_with_its_share_of_right_answers():
    probabilities, correct = [0.5] * 10 + [0.9] * 10, [True, False] * 5 + [True] * 10
    assert calibration_error(probabilities, correct) == pytest.approx(0.05)  # 0 in five tenths, and 0.1 in five
    assert calibration_error([0.25, 1.0], [True, False]) == pytest.approx(0.875)


def test_percentages_never_round_up():
    shares = (1, 0.99999, 0.57, 0.29, 2 / 3, 0)
    assert [percent(share) for share in shares] == ["100", "99.9", "57", "29", "66.6", "0"]


def outcomes(right, wrong):
    return [Outcome(source, "a", "a", True) for source in right] + [
        Outcome(source, "a", "b", False) for source in wrong
    ]


def test_the_table_of_each_operator():
    problems = operand_lengths(outcomes(right=["2*3", "1+1", "1+222", "cat"], wrong=["3+444", "5+666", "777+8"]))
    assert [line.split() for line in length_tables(problems).splitlines()] == [
        line.split()
        for line in [
            "a + b: 40% of 5 exact (rows: first operand, columns: second)",
            "digits    1     3",
            "1       100  33.3",
            "3         0     .",
            "",
            "a * b: 100% of 1 exact (rows: first operand, columns: second)",
            "digits    1",
            "1       100",
        ]
    ]


def test_many_lengths_share_bands():
    sums = [f"{'1' * length}+{'1' * length}" for length in range(1, 121)]
    _, header, *rows = length_tables(operand_lengths(outcomes(right=sums[:15], wrong=sums[15:]))).splitlines()
    assert header.split()[1:] == [f"{first}-{first + 9}" for first in range(1, 121, 10)]
    assert [row.split()[1 + index] for index, row in enumerate(rows)] == ["100", "50", *["0"] * 10]


def test_words_have_no_operands():
    assert operand_lengths(outcomes(right=["cat"], wrong=[])) is None


def test_the_heat_map_puts_each_score_in_its_cell(tmp_path):
    save_heat_map(operand_lengths(outcomes(right=["1+22"], wrong=["22+1"])), tmp_path / "map.png")
    pixels = imread(tmp_path / "map.png")[..., :3]

    def centre(colour):
        rows, columns = (abs(pixels - colour).max(-1) < 0.01).nonzero()
        return rows.mean(), columns.mean()

    right, wrong = centre((0.993, 0.906, 0.144)), centre((0.267, 0.005, 0.329))  # the two ends of viridis
    assert right[0] < wrong[0] and right[1] > wrong[1]  # first operand down, second across
    assert math.dist(right, wrong) > 100
