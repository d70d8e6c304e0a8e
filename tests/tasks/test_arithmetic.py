import pickle
import re
import sys
from collections import Counter
from itertools import groupby, islice, zip_longest

import datasets
import pytest

from maskdec.data.pairs import Pair, read_pairs
from maskdec.tasks.arithmetic.corpus import ArithmeticCorpus
from modeling_maskdec.errors import MaskDecError, MaskDecWarning


def parts(source):
    return re.fullmatch(r"(0|[1-9]\d*)([-+*])(0|[1-9]\d*)", source).groups()


def unordered(pairs):
    return {(operator, frozenset((left, right))) for left, operator, right in (parts(source) for source, _ in pairs)}


def carries(source):
    """Whether each place passes a carry or a borrow on, by the school method."""
    left, operator, right = parts(source)
    large, small = sorted((left, right), key=int, reverse=True)
    carry, passed = 0, []
    for top, bottom in zip_longest(map(int, large[::-1]), map(int, small[::-1]), fillvalue=0):
        carry = top + bottom + carry > 9 if operator == "+" else top - bottom - carry < 0
        passed.append(carry)
    return passed


def longest_chain(source):
    return max((len(list(run)) for carried, run in groupby(carries(source)) if carried), default=0)


def test_answers_are_right_and_the_stated_bounds_are_reached():
    corpus = ArithmeticCorpus(operators="+-*", max_digits=5, max_factor_digits=2)
    rows = corpus.training_rows(0, 5000) + corpus.held_out("test")
    lengths = {"+": set(), "-": set(), "*": set()}
    for source, target in rows:
        left, operator, right = parts(source)
        assert target == str(eval(source))
        lengths[operator] |= {len(left), len(right)}
    assert corpus.operands == {"+": [1, 5], "-": [1, 5], "*": [1, 2]}
    assert corpus.operands == {operator: [min(seen), max(seen)] for operator, seen in lengths.items()}
    assert corpus.longest_source == max(len(source) for source, _ in rows)
    assert corpus.longest_target == max(len(target) for _, target in rows)
    assert corpus.symbols == "-*"
    assert any(target.startswith("-") for _, target in rows)
    assert any(source.startswith("0") for source, _ in rows)


@pytest.mark.parametrize("carry_share", [0, 1])
def test_operators_and_lengths_are_drawn_evenly(carry_share):
    rows = ArithmeticCorpus(operators="++-", min_digits=2, max_digits=4, carry_share=carry_share).training_rows(
        0, 18000
    )
    counts = Counter((operator, len(left), len(right)) for left, operator, right in (parts(row.source) for row in rows))
    assert len(counts) == 18
    for (operator, _, _), seen in counts.items():
        assert seen == pytest.approx(4000 / 3 if operator == "+" else 2000 / 3, rel=0.15)


@pytest.mark.parametrize("carry_share", [0, 0.3, 1])
def test_the_share_of_long_carry_chains(carry_share):
    rows = ArithmeticCorpus(min_digits=30, max_digits=40, carry_share=carry_share).training_rows(0, 1000)
    share = sum(longest_chain(source) >= 15 for source, _ in rows) / len(rows)
    assert share == pytest.approx(carry_share, abs=0.05)


def test_chains_are_varied():
    rows = ArithmeticCorpus(operators="+-", max_digits=8, carry_share=1).training_rows(0, 3000)
    kinds = Counter()
    for source, target in rows:
        left, operator, right = parts(source)
        half = (max(len(left), len(right)) + 1) // 2
        nearly_equal = operator == "-" and len(left) == len(right) and len(target.lstrip("-")) <= len(left) - half + 1
        assert longest_chain(source) >= half or nearly_equal, source
        kinds["nearly equal"] += nearly_equal and len(left) > 4
        kinds[f"long {operator} past the shorter"] += longest_chain(source) >= min(len(left), len(right)) + 3
        kinds[f"long {operator} without runs"] += longest_chain(source) >= 5 and not re.search("99|00", source)
    assert len(kinds) == 5
    assert min(kinds.values()) >= 20, kinds


def test_splits_never_meet_whatever_the_seed_or_the_order_of_operands():
    settings = {"operators": "+-*", "max_digits": 2, "validation_size": 500, "test_size": 500}
    train = unordered(ArithmeticCorpus(seed=1, **settings).training_rows(0, 60000))
    validation = unordered(ArithmeticCorpus(seed=2, **settings).held_out("validation"))
    test = unordered(ArithmeticCorpus(seed=3, **settings).held_out("test"))
    assert len(train) > 10000  # most of the 15,150 problems, so an overlap could not hide
    assert not train & validation and not train & test and not validation & test


def test_held_out_problems_are_all_different():
    rows = ArithmeticCorpus(test_size=2000).held_out("test")
    assert len(set(rows)) == 2000


def test_the_tables_belong_to_training():
    corpus = ArithmeticCorpus(max_digits=1)
    assert len(set(corpus.training_rows(0, 4000))) == 100
    with pytest.raises(MaskDecError, match="no test problems are left to draw: one-digit"):
        corpus.held_out("test")


def test_a_small_range_gives_what_it_has_and_says_so():
    with pytest.warns(MaskDecWarning, match=r"found only \d+ different validation problems"):
        rows = ArithmeticCorpus(max_digits=2).held_out("validation")
    assert 400 < len(rows) < 600  # about 5% of 10,000


def test_any_range_of_rows_is_a_slice_of_one_sequence():
    corpus = ArithmeticCorpus(train_size=200)
    rows = corpus.training_rows(0, 200)
    for start, stop in [(0, 0), (0, 1), (5, 9), (31, 33), (32, 64), (70, 170), (190, 300), (250, 260)]:
        assert corpus.training_rows(start, stop) == rows[start:stop]
    assert ArithmeticCorpus().training_rows(0, 200) == rows
    assert len(ArithmeticCorpus().training_rows(10**15, 10**15 + 3)) == 3


def test_the_seed_fixes_the_rows():
    corpus = ArithmeticCorpus(seed=7)
    assert pickle.loads(pickle.dumps(corpus)).training_rows(0, 50) == corpus.training_rows(0, 50)
    assert ArithmeticCorpus(seed=8).training_rows(0, 50) != corpus.training_rows(0, 50)
    # A run that resumes, or a result that is reproduced, relies on these in every process and release.
    assert corpus.training_rows(0, 2) == [("9+897", "906"), ("3+327", "330")]
    assert corpus.held_out("test")[:2] == [("372+33", "405"), ("99+3", "102")]


def test_operands_past_pythons_limit_on_digits():
    limit = sys.get_int_max_str_digits()
    rows = ArithmeticCorpus(operators="+-*", min_digits=10001, max_digits=10001, carry_share=0.5).training_rows(0, 8)
    assert sys.get_int_max_str_digits() == limit
    sys.set_int_max_str_digits(0)
    try:
        assert [(len(source), target) for source, target in rows] == [(20003, str(eval(row.source))) for row in rows]
    finally:
        sys.set_int_max_str_digits(limit)


def test_a_files_problems_stay_out_of_training_and_validation(tmp_path):
    settings = {"max_digits": 2, "validation_size": 100, "test_size": 100}
    plain = ArithmeticCorpus(**settings)
    banned = plain.training_rows(0, 300) + plain.held_out("validation") + plain.held_out("test")
    path = tmp_path / "benchmark.txt"
    path.write_text("".join(f"0{parts(source)[2]} ＋ {parts(source)[0]} = {target}\n" for source, target in banned))
    corpus = ArithmeticCorpus(exclude=str(path), **settings)
    assert not unordered(corpus.training_rows(0, 5000) + corpus.held_out("validation")) & unordered(banned)
    assert corpus.held_out("test") == plain.held_out("test")


def test_excluding_everything_is_an_error(tmp_path):
    path = tmp_path / "tables.txt"
    path.write_text("".join(f"{a}+{b}={a + b}\n" for a in range(10) for b in range(a + 1)))
    with pytest.raises(MaskDecError, match=r"no training problems are left to draw: .*tables.txt"):
        ArithmeticCorpus(max_digits=1, exclude=str(path)).training_rows(0, 1)


def test_an_exclusion_that_is_no_problem_is_an_error(tmp_path):
    path = tmp_path / "words.tsv"
    path.write_text("cat\tk a t\n")
    with pytest.raises(MaskDecError, match="cannot exclude 'cat'"):
        ArithmeticCorpus(exclude=str(path)).training_rows(0, 1)


@pytest.mark.parametrize(
    "settings",
    [
        {"operators": ""},
        {"operators": "+/"},
        {"min_digits": 0},
        {"max_digits": 2, "min_digits": 3},
        {"max_factor_digits": 0},
        {"carry_share": 1.5},
        {"train_size": 0},
        {"test_size": -1},
    ],
    ids=str,
)
def test_bad_settings_are_named(settings):
    with pytest.raises(MaskDecError, match=next(iter(settings))):
        ArithmeticCorpus(**settings)


def test_a_saved_corpus_reads_back(tmp_path):
    corpus = ArithmeticCorpus(train_size=100, validation_size=10, test_size=20)
    splits = corpus.to_datasets()
    assert isinstance(splits, datasets.DatasetDict)
    splits.save_to_disk(tmp_path)
    assert read_pairs(tmp_path, "train") == corpus.training_rows(0, 100)
    assert read_pairs(tmp_path, "validation") == corpus.held_out("validation")
    assert read_pairs(tmp_path) == corpus.held_out("test")


def test_an_endless_corpus_streams():
    corpus = ArithmeticCorpus(validation_size=10, test_size=20)
    splits = corpus.to_datasets()
    assert isinstance(splits, datasets.IterableDatasetDict)
    assert [Pair(**row) for row in islice(splits["train"], 100)] == corpus.training_rows(0, 100)
    assert [Pair(**row) for row in splits["test"]] == corpus.held_out("test")
