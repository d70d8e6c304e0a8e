"""Lexicons as they are published. The entries are made up."""

import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskdec.data.pairs import FileFormat
from maskdec_io.pairs import read_and_describe
from modeling_maskdec.errors import MaskDecError, MaskDecWarning

pytestmark = pytest.mark.filterwarnings("error::modeling_maskdec.errors.MaskDecWarning")

PAIRS = [("lamp", "l a m p"), ("sun", "s u n"), ("sun", "s o n"), ("a", "a")]
LEXICONS = {
    "cmudict-0.7b": ";;; # A comment, with; marks = in it\n;;; \nlamp  l a m p\nsun  s u n\nsun(1)  s o n\na  a",
    "cmudict.dict": "lamp l a m p # thing, english\nsun s u n\nsun(2) s o n # old\na a",
    "lexicon.txt": "lamp\tl a m p\nsun s u n\nsun\ts  o n\na\ta",
    "lexiconp.txt": "lamp 1.0\tl a m p\nsun 1\ts u n\nsun 4e-01\ts o n\na 1.0\ta",
    "spaces-lexiconp.txt": "lamp 1 l a m p\nsun 1 s u n\nsun 0.4 s o n\na 1 a",
    "lexiconp_silprob.txt": "lamp 1 0.2 1.1 0.9 l a m p\nsun 1 0.2 1 1 s u n\nsun 0.4 0.2 1 1 s o n\na 1 0.2 2 1 a",
    "aligner.dict": "lamp\t0.99\t0.1\t1.0\t1.0\tl a m p\nsun\ts u n\nsun\t0.4\ts o n\na\t1\t0.1\t2.31\t1.0\ta",
    "aligner.tsv": "\n".join(f"{word}\t0.99\t0.1\t1.0\t1.0\t{phones}" for word, phones in PAIRS),
    "counts.txt": "lamp 12 l a m p\nsun 7 s u n\nsun 3 s o n\na 120 a",
    "htk.dict": "lamp [lamp] l a m p\nsun [sun] 0.6 s u n\nsun s o n\na [] a",
    "ipa-dict.txt": "lamp\t/lamp/\nsun\t/sun/, /son/\na\t/a/",
    "titled.txt": "My words\nword  pronunciation\nlamp  l a m p\nsun  s u n\nsun  s o n\na  a",
    "headed.txt": "# A comment\nword  pronunciation\nlamp  l a m p\nsun  s u n\nsun  s o n\na  a",
}
SAVINGS = {
    "as it is": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n") + "\r\n",
    "cr": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n \t\n") + "\n\n",
    "trailing spaces": lambda text: text.replace("\n", "  \n") + " ",
    "trailing tabs": lambda text: text.replace("\n", "\t\n") + "\t",
}


def read(folder, content, name="lexicon.txt", **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_and_describe(folder / name, None, FileFormat(**options))


@pytest.mark.parametrize("name", LEXICONS)
def test_each_format_reads_the_same_however_it_was_saved(tmp_path, name):
    for saving, save in SAVINGS.items():
        reading = read(tmp_path, save(LEXICONS[name]), name)
        assert (reading.pairs, reading.phones) == (PAIRS, "target"), saving
    assert read(tmp_path, gzip.compress(LEXICONS[name].encode()), f"{name}.gz").pairs == PAIRS


@pytest.mark.parametrize(
    ("content", "pairs"),
    [
        ("LAMP  L AE1 M P\nA AH0", [("LAMP", "L AE1 M P"), ("A", "AH0")]),
        ("lamp\t0.99\t0.1\t1.0\t1.0\tl a m p\nsun\ts u n", PAIRS[:2]),
        ("lamp 1.0\tl a m p\nsun 0.4\ts u n", PAIRS[:2]),
        (
            '#HASH  HH AE1\n;SEMI  S EH1\n"Q(1)  K W\n(1)  W AH1',
            [("#HASH", "HH AE1"), (";SEMI", "S EH1"), ('"Q', "K W"), ("(1)", "W AH1")],
        ),
        ("<UNK> SPOKEN_NOISE\nab a b\nba b a", [("<UNK>", "SPOKEN_NOISE"), ("ab", "a b"), ("ba", "b a")]),
        ("yx 1 x\nab a # b\nba b a", [("yx", "1 x"), ("ab", "a # b"), ("ba", "b a")]),
        ("ice cream  AY S K R IY M", [("ice cream", "AY S K R IY M")]),
        ("LAMP  L AE M P\nICE CREAM  AY S K R IY M", [("LAMP", "L AE M P"), ("ICE CREAM", "AY S K R IY M")]),
        ("read\t/ɹɛd/, /ɹid/", [("read", "ɹ ɛ d"), ("read", "ɹ i d")]),
        ("x\t/ˈt͡ʃʰaːn.ɔ̃˥˩/", [("x", "ˈ t͡ʃʰ aː n . ɔ̃ ˥˩")]),
        ("yx 1 1 x\nab 0.5 a b", [("yx", "1 x"), ("ab", "a b")]),
        ("ab\ta b\nba\tb a\nab ba\ta b b a", [("ab", "a b"), ("ba", "b a"), ("ab ba", "a b b a")]),
    ],
)
def test_words_and_phones_that_look_like_something_else(tmp_path, content, pairs):
    assert read(tmp_path, content).pairs == pairs


def test_cmudict_with_its_one_word_in_latin_1_is_read_by_the_option_that_the_message_names(tmp_path):
    content = ";;; # CMUdict  --  Major Version: 0.07\nDÉJÀ  D EY2 JH AA1\n".encode("latin-1")
    with pytest.raises(MaskDecError, match=r"line 2 is not utf-8.*--data\.encoding, such as cp1252 for.*cmudict-0\.7b"):
        read(tmp_path, content, "cmudict-0.7b")
    assert read(tmp_path, content, "cmudict-0.7b", encoding="cp1252").pairs == [("DÉJÀ", "D EY2 JH AA1")]


@pytest.mark.parametrize("name", ["lexicon.txt", "lexicon.tsv"])
def test_tabs_among_the_phones(tmp_path, name):
    content, pairs = "window\tw I n\td o\nsun\ts V n", [("window", "w I n d o"), ("sun", "s V n")]
    assert read(tmp_path, content, name, format="lexicon").pairs == pairs
    with pytest.warns(MaskDecWarning, match="all that follows a word was read as its phones"):
        assert read(tmp_path, content, name).pairs == pairs
    with pytest.raises(MaskDecError, match="line 2 should have 3 cells"):
        read(tmp_path, content, name, format="table")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", "lamp\tl a m p\nsun\ts u n"),
        ("a.txt", "word\tipa\nlamp\tl a m p"),
        ("a.txt", "lamp,l a m p\nice cream,a I s"),
        ("a.txt", "1 + 1 = 2\n2 + 2 = 4"),
        ("a.txt", "walk\twalked\nsing\tsang"),
        ("a.txt", "lamp\tsomething that gives light\nsun\tthe nearest star"),
        ("a.txt", "wort\tlaut\nlamp\tl a m p"),
        ("a.tsv", "half\t0.5 m\nlamp\tl a m p"),
        ("a.txt", "/usr/bin/\t/usr/\n/a/b/\t/a/"),
        ("a.txt", "a b c\tc b a\nb a\ta b"),
    ],
)
def test_a_table_is_no_lexicon(tmp_path, name, content):
    assert read(tmp_path, content, name).phones is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("lamp l a m p\nsun s u n\n\nmoon", "line 4 should have a word"),
        ("lamp 1.0 l a m p\nsun 1.0 s u n\nmoon 1.0", "line 3 should have a word"),
        ("lamp l a m p\nsun s u n\nmoon 0.5 0.5 m u n", "line 3 should have a word, 0, 1 or 4 numbers"),
        ("lamp l a m p\nsun s u n\nmoon 12 m u n", "line 3 should have a word"),
        ("lamp L AE M P\nsun S AH N\nice cream AY S K R IY M", "line 3 .*put a tab after every word"),
        ("\nMy word list\nlamp l a m p\nsun s u n", "line 2 does not look like a word.*--data.skip_rows 2"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, content, cause):
    with pytest.raises(MaskDecError, match=f"lexicon.txt: {cause}"):
        read(tmp_path, content)


@given(
    entries=st.lists(
        st.tuples(
            st.text("abÉ가'-.3", min_size=1, max_size=5),
            st.lists(st.sampled_from(["a", "AH0_B", "t͡ɕʰ", "aː", "NG"]), min_size=2, max_size=5).map(" ".join),
            st.sampled_from(["", "(2)"]),
            st.sampled_from([[], ["0.25"], ["1.0", "0.1", "2.5", "1.0"]]),
        ),
        min_size=1,
        max_size=6,
    ),
    gap=st.sampled_from([" ", "  ", "\t"]),
)
def test_any_lexicon_reads_back(tmp_path_factory, entries, gap):
    content = "\n".join(gap.join([word + variant, *numbers, phones]) for word, phones, variant, numbers in entries)
    assert read(tmp_path_factory.getbasetemp(), content).pairs == [entry[:2] for entry in entries]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("lamp l a m p 12\nlamp l o m p 95\ncat k a t 33", "the lines end in numbers"),
        ("lamp\tl a m p\t1\nsun\ts u n\t2\ncat\tk a t\ndog\td o g\t1", "line 3 should have 3 cells"),
        ("lamp\tl a m p\tn\nsun\ts u n\tn\ncat\tk a t\ndig\td i g\tv", "line 3 should have 3 cells"),
        ("LAMP L AE M P\nSUN S AH N\nHOT DOG HH AA T D AO G", "line 3.*where a word has spaces"),
    ],
)
def test_what_is_no_phone_is_not_read_as_one(tmp_path, content, cause):
    with pytest.raises(MaskDecError, match=cause):
        read(tmp_path, content)


def test_tones_and_long_consonants_are_phones_and_a_leading_number_is_no_word(tmp_path):
    pairs = [("ma", "m a 55"), ("ni", "n i 214"), ("cha", "tsh a 35")]
    assert read(tmp_path, "\n".join(map(" ".join, pairs))).pairs == pairs
    with pytest.warns(MaskDecWarning, match="left out column 1"):
        assert read(tmp_path, "1\tlamp\tl a m p\n2\tsun\ts u n").pairs == PAIRS[:2]
