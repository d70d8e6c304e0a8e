"""Lookup comes before splitting, and what `--as-lexicon` writes is what Kaldi takes."""

import io
import re
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskdec import MaskDecTokenizer
from maskdec_cli import main
from maskdec_io.predictor import Predictor
from modeling_maskdec.words import Lexicon, Sentence, look_up

EXPORT = Path(__file__).parents[1] / "released" / "v2" / "exported-words"
LETTERS = list("abcdefghijklmnopqrstuvwxyz'3")
SPELLING = {"arithmetic": False, "source_symbols": LETTERS, "target_separator": " ", "fold_case": True}
TOKENIZER = MaskDecTokenizer(LETTERS, **SPELLING)


def words(text, listed=(), **settings):
    return Sentence(text, TOKENIZER, Lexicon(dict.fromkeys(listed, "x")), **settings).words


@pytest.mark.parametrize(
    ("sentence", "listed", "expected"),
    [
        ("mother-in-law", [], ["mother", "in", "law"]),
        ("'rock'n'roll' isn’t the dogs'—or_so", [], ["rock'n'roll", "isn't", "the", "dogs", "or", "so"]),
        ("हिन्दी भाषा। cafe\u0301\u00a0می\u200cروم", [], ["हिन्दी", "भाषा", "cafe\u0301", "می\u200cروم"]),
        ("At 9 a.m., e-mail 'em.", ["a", "a.", "a.m.", "e", "e-mail", "em", "'em"], ["At", "a.m.", "e-mail", "'em"]),
        ("get ‘em", ["em", "'em"], ["get", "'em"]),
        ("l'homme, l'ami", ["l'", "homme"], ["l'", "homme", "ami"]),
        ("cat's dog's don't", ["cat", "'s", "don"], ["cat", "'s", "dog's", "don't"]),
        ("[noise] <unk>, [hm]", ["[noise]", "<unk>", "noise"], ["[noise]", "<unk>", "hm"]),
        ("ice cream, ice creams", ["ice", "ice cream"], ["ice cream", "ice", "creams"]),
        ("4.16 3-D 3", ["4", "3-d"], ["3-D"]),
        ("1984 3rd ni3 mp4", [], ["ni3"]),
        ("co\xadop\xader\xadate ❤\ufe0f", [], ["cooperate"]),
    ],
)
def test_what_a_word_is(sentence, listed, expected):
    assert words(sentence, listed) == expected


@given(st.text("ab' \t-.,é\u03011"), st.lists(st.text("ab' -.1", max_size=3)))
def test_splitting_loses_nothing_and_a_listed_entry_is_found_whole(text, listed):
    pieces = Sentence(text, TOKENIZER, Lexicon(dict.fromkeys(listed, "x"))).pieces
    assert "".join(piece for piece, _ in pieces) == text.strip()
    for entry in filter(None, map(str.strip, listed)):
        assert words(entry.upper(), listed) == [entry.upper()]


@pytest.mark.parametrize(
    ("word", "listed", "found"),
    [
        ("Maße", ["masse", "maße"], "maße"),
        ("Maße", ["masse"], None),
        ("Işık", ["işik", "ışık"], "ışık"),
        ("Işık", ["ışık"], "ışık"),
        ("ILIK", ["ilik", "ılık"], "ılık"),
        ("İlik", ["ilik", "ılık"], "ilik"),
        ("KIR", ["kir", "ışık"], None),
        ("Us", ["US", "us"], "us"),
        ("US", ["US", "us"], "US"),
        ("wasn’t", ["wasn't"], "wasn't"),
        ("wasn't", ["WASN’T"], "WASN’T"),
        ("lam\xadp\u200b", ["lamp"], "lamp"),
        ("\u202alamp\u202c\u200e", ["lamp"], "lamp"),
        ("‘em", ["em", "'em"], "'em"),
        ("weʼll", ["well", "we'll"], "we'll"),
        ("e\u2011mail", ["e-mail"], "e-mail"),
    ],
)
def test_case_apostrophes_and_invisible_marks_never_lead_to_another_word(word, listed, found):
    answers = look_up(Lexicon({one: one for one in listed}), TOKENIZER, word)
    assert [answer["generated_text"] for answer in answers] == ([found] if found else [])


# A word of each shape that CMUdict 0.7b has beside plain letters.
CMUDICT_WORDS = """!EXCLAMATION-POINT "CLOSE-QUOTE #HASH-MARK %PERCENT &AMPERSAND 'EM 'END-QUOTE (PAREN )END-PAREN +PLUS
,COMMA --DASH ...ELLIPSIS /SLASH 3-D 3D :COLON ;SEMI-COLON ?QUESTION-MARK {BRACE }CLOSE-BRACE A A. A.'S A.M. A42128
ABBOTTS' AL_QAEDA C1 DÉJÀ E E-MAIL MOTHER-IN-LAW'S ROCK'N'ROLL"""


def test_every_shape_of_cmudicts_words_is_found_in_a_sentence(tmp_path, capsys):
    listed = {word: f"W {'AH0 ' * number}D" for number, word in enumerate(CMUDICT_WORDS.split())}
    lines = [f"{word}  {phones}\n" for word, phones in listed.items()]
    (file := tmp_path / "cmudict-0.7b").write_text("".join([";;; # CMUdict\n", *lines]), encoding="utf-8")
    sentence, spoken = " ".join(listed).lower(), " | ".join(listed.values())
    assert Predictor(EXPORT, sentences=True, lexicon=file)(sentence) == [spoken]
    assert main(["predict", str(EXPORT.with_name("words")), "--lexicon", str(file), "--sentences", sentence]) == 0
    assert capsys.readouterr().out == f"{spoken}\n"


def test_typeset_text_is_answered_as_plain_text():
    speak = Predictor(EXPORT, sentences=True, lexicon={"wasn't": "W"})
    assert speak(["wasn’t da\xadba ❤\ufe0f"]) == speak(["wasn't daba ❤"]) == [f"W | {speak('daba')[0]} | ❤"]


def test_numbers_stay_as_text_unless_they_are_spelled_out():
    lexicon = {"four": "F", "point": "P", "sixteen": "S"}
    assert Predictor(EXPORT, sentences=True, lexicon=lexicon)("1984, 4.16.") == ["1984 , | 4.16 ."]
    spell_out = {"4.16": "four point sixteen"}.get
    assert Predictor(EXPORT, sentences=True, lexicon=lexicon, spell_out=spell_out)("1984 4.16") == ["1984 | F | P | S"]


def test_tags_apply_to_each_word():
    tokenizer = MaskDecTokenizer(LETTERS, arithmetic=False, feature_separator=";")
    sentence = Sentence("walk, sing\tV;PST", tokenizer)
    assert sentence.words == ["walk\tV;PST", "sing\tV;PST"]
    answered = {word: {"generated_text": form} for word, form in zip(sentence.words, ["walked", "sang"], strict=True)}
    assert sentence.answer(answered, scored=False)["generated_text"] == "walked, sang"


def assert_kaldi_takes(content, with_probabilities):
    """The rules that Kaldi's utils/validate_dict_dir.pl has for lexicon.txt and lexiconp.txt."""
    text = content.decode("utf-8")
    assert text.endswith("\n") and not re.search(r"[^\S \t\n]", text)
    lines = text.splitlines()
    assert len(set(lines)) == len(lines)
    for word, *phones in map(str.split, lines):
        assert word not in ("<s>", "</s>", "<eps>", "#0")
        assert not with_probabilities or 0 < float(phones.pop(0)) <= 1
        assert phones and not any(re.search("^<eps>$|^#|_[BESI]$", phone) for phone in phones)


@pytest.mark.parametrize("options", [[], ["--n-best", "1"]])
def test_a_written_lexicon_covers_the_tokens_that_kaldi_will_look_for(tmp_path, monkeypatch, capsys, options):
    (tmp_path / "listed.txt").write_text("e\tI\nmail\tM E L\nfour\tF O\n[laugh]\tL G\n")
    (tmp_path / "numerals.py").write_text("def say(number):\n    return {'4': 'four'}.get(number)\n")
    (tmp_path / "text").write_text("[noise] <unk> e-mail <eps> #0\r\n\r\n<s> Daba, - [laugh] 4 1984 e-mail </s>\r\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdout", windows := io.TextIOWrapper(io.BytesIO(), "utf-8", newline="\r\n"))
    command = "--as-lexicon --sentences --lexicon listed.txt --spell-out numerals.py:say --input text"
    assert main(["predict", str(EXPORT), *command.split(), *options]) == 2
    assert re.fullmatch("error: line 3: '1984' has a number.*\n", capsys.readouterr().err)
    windows.flush()
    assert_kaldi_takes(content := windows.buffer.getvalue(), bool(options))
    (guess,) = Predictor(EXPORT)("daba")
    assert {line.split("\t")[0]: line.split("\t")[-1] for line in content.decode().splitlines()} == {
        **{"[noise]": "spn", "<unk>": "spn", "e-mail": "I M E L", "Daba,": guess, "Daba": guess},
        **{"-": "sil", "[laugh]": "L G", "4": "F O"},
    }


def test_what_kaldi_forbids_is_left_out_even_if_it_is_listed(tmp_path, capsys):
    (listed := tmp_path / "listed.tsv").write_text("<s>\tsil\n#1\tW A N\nab\tA_B B_E\nba\tB #1\n")
    assert main(["predict", str(EXPORT), "--as-lexicon", "--sentences", "--lexicon", str(listed), "<s>, #1 ab ba"]) == 2
    out, err = capsys.readouterr()
    assert_kaldi_takes(out.encode(), with_probabilities=False)
    assert out == "<s>,\tsil\n#1\tW A N\n" and err.count("a phone that Kaldi forbids") == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_blank_lines_at_the_end_of_the_input_are_no_fault(tmp_path, capsys, encoding):
    (answer,) = Predictor(EXPORT)("daba")
    for text, status in ("daba\r\n\r\n \r\n", 0), ("daba\n\ndaba\n", 2):
        (tmp_path / "words.txt").write_text(text, encoding=encoding, newline="")
        assert main(["predict", str(EXPORT), "--input", str(tmp_path / "words.txt")]) == status
        out, err = capsys.readouterr()
        assert out.splitlines() == [answer if line.strip() else "" for line in text.splitlines()]
        assert ("line 2" in err) == bool(status)
