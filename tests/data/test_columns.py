"""Headers, the choice of columns, and tags."""

import json

import pytest

from maskdec.data.pairs import FileFormat, read_pairs
from modeling_maskdec.errors import MaskDecError, MaskDecWarning

pytestmark = pytest.mark.filterwarnings("error::modeling_maskdec.errors.MaskDecWarning")

PHONES = [("af", "aː v"), ("afar", "aː v a r"), ("borga", "p ɔ r k a")]
KOREAN = [("가곡", "gagok"), ("가공", "gagong"), ("가극", "gageuk")]
VERBS = [("walk", "walked", "V;PST"), ("sing", "sung", "V.PTCP;PST"), ("go", "go", "")]
FORMS = [row[:2] for row in VERBS]
TAGGED = [("walk\tV;PST", "walked"), ("sing\tV.PTCP;PST", "sung"), ("go\t", "go")]


@pytest.fixture
def read(tmp_path):
    def read(rows, suffix=".tsv", **options):
        if suffix == ".jsonl":
            lines = [json.dumps(dict(zip(rows[0], row, strict=True))) for row in rows[1:]]
        else:
            lines = [("\t" if suffix == ".tsv" else ",").join(row) for row in rows]
        path = tmp_path / f"pairs{suffix}"
        path.write_text("\n".join(lines), encoding="utf-8")
        return read_pairs(path, file_format=FileFormat(**options))

    return read


@pytest.mark.parametrize(
    "header",
    [
        *("source/target", "INPUT/OUTPUT", "src/tgt", "Word/Pronunciation", "word/IPA", "graphemes/phonemes"),
        *("lemma/form", "Lemma/Word form", "question/answer", "source_text/target_text", "# word/ipa "),
    ],
)
def test_common_headers_are_recognised(read, header):
    assert read([header.split("/"), *PHONES]) == PHONES


@pytest.mark.parametrize(
    ("first", "rows"),
    [
        (("word", "w ɜː d"), PHONES),
        (("source", "s ɔː s"), PHONES),
        (("id", "i d"), PHONES),
        (("Aachen", "aː x ə n"), PHONES),
        (("word", "words"), FORMS),
        (("form", "formed"), FORMS),
        (("input", "input"), FORMS),
    ],
)
def test_a_first_row_of_data_is_kept_without_a_warning(read, first, rows):
    assert read([first, *rows]) == [first, *rows]


@pytest.mark.parametrize(
    ("first", "rows"),
    [
        (("wort", "aussprache"), PHONES),
        (("hangul", "roman"), KOREAN),
        (("Present", "Past"), FORMS),
        (("lemma", "past"), FORMS),
        (("col1", "col2"), FORMS),
        (("a", "b"), [("1+1", "2"), ("2+2", "4")]),
    ],
)
def test_a_doubtful_header_is_kept_with_a_warning_until_the_user_decides(read, first, rows):
    with pytest.warns(MaskDecWarning, match=r"line 1 .*looks like a header.*--data\.header true"):
        assert read([first, *rows]) == [first, *rows]
    assert read([first, *rows], header=True) == rows
    assert read([first, *rows], header=False) == [first, *rows]


def test_known_names_can_be_declared_data(read):
    rows = [("question", "answer"), ("up", "down"), ("input", "output")]
    assert read(rows, header=False) == rows


@pytest.mark.parametrize("suffix", [".tsv", ".csv", ".jsonl"])
@pytest.mark.parametrize(
    "options",
    [
        {"feature_column": "MSD"},
        {"feature_column": 3},
        {"feature_column": "3", "source_column": "lemma", "target_column": 2},
    ],
)
def test_tags_follow_the_source_after_a_tab(read, suffix, options):
    assert read([("Lemma", "Form", "msd"), *VERBS], suffix, **options) == TAGGED


def test_tags_without_a_header_and_between_the_sides(read):
    assert read(VERBS, feature_column=3) == read(VERBS, ".csv", feature_column=3) == TAGGED
    assert read([(lemma, tags, form) for lemma, form, tags in VERBS], feature_column=2) == TAGGED


def test_naming_a_column_implies_a_header(read):
    assert read([("a", "b"), *FORMS], source_column="B") == [(form, lemma) for lemma, form in FORMS]


@pytest.mark.parametrize(
    ("rows", "suffix", "left_out"),
    [
        (VERBS, ".tsv", "column 3;"),
        ([("lemma", "form", "msd"), *VERBS], ".jsonl", r"column 3 \('msd'\);"),
        ([("id", "target", "source"), *[("7", form, lemma) for lemma, form in FORMS]], ".csv", r"column 1 \('id'\);"),
        ([("id", "lemma", "form"), *[("7", *row) for row in FORMS]], ".csv", r"column 1 \('id'\);"),
        ([("word", "pos", "form"), *[(lemma, "V", form) for lemma, form in FORMS]], ".tsv", r"column 2 \('pos'\);"),
        ([("id", "wort", "laut"), *[("7", *row) for row in FORMS]], ".jsonl", r"column 1 \('id'\);"),
        ([("", "lemma", "form"), *[("7", *row) for row in FORMS]], ".csv", "column 1;"),
        ([(*row, "x" * (row[0] == "go")) for row in FORMS], ".csv", "column 3 from line 3 on;"),
    ],
)
def test_other_columns_get_one_warning(read, rows, suffix, left_out):
    with pytest.warns(MaskDecWarning, match=f"left out {left_out} give --data.feature_column") as warned:
        assert read(rows, suffix) == FORMS
    assert len(warned) == 1


def test_choosing_both_sides_ends_the_warnings(read):
    assert read(VERBS, source_column=1, target_column=2) == FORMS


@pytest.mark.parametrize("suffix", [".tsv", ".csv", ".jsonl"])
def test_columns_go_by_their_names_in_any_order(read, suffix):
    backwards = [(ipa, word) for word, ipa in PHONES]
    assert read([("ipa", "word"), *backwards], suffix) == PHONES
    assert read([("ipa", "word"), *backwards], suffix, source_column="ipa") == backwards


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (FORMS, {"feature_column": 3}, "--data.feature_column is 3, but line 1 has 2"),
        (FORMS, {"feature_column": 2}, "3 columns are needed"),
        (FORMS, {"source_column": 1, "target_column": "1"}, "must name different columns"),
        ([("word", "ipa"), *PHONES], {"source_column": "wrod"}, r"no column is named 'wrod'.*\['word', 'ipa'\]"),
        ([("a", "A"), *PHONES], {"source_column": "a"}, "2 columns are named 'a'"),
        ([("a", "b", "N"), ("c", "d", "V\tPST")], {"feature_column": 3}, "line 2 needs its tags as text without a tab"),
    ],
)
def test_a_wrong_choice_of_columns_is_named(read, rows, options, cause):
    with pytest.raises(MaskDecError, match=cause):
        read(rows, ".csv", **options)
