import pytest

from maskdec.inspection.report.sentences import counted, keys_seen
from modeling_maskdec.patterns import PATTERNS, parse_counter, parse_pattern
from modeling_maskdec.spelling import DEFAULT_VOCABULARY

SENTENCES = {
    "Window(before=2, after=1)": ["keys whose position is the query's position (or up to 2 lower or 1 higher)"],
    "Place(before=0, after=0) | Global(tokens='+', sees_all=False)": ["keys whose place is the query's place", "any +"],
    "At(place='2*row-column-1', operand=0)": [
        "keys whose place is 2 times the query's row minus the query's column minus 1 and whose operand is 0"
    ],
    "(Causal() | Strided(3)) & When(ids=[1, 10], row=0)": [
        "keys up to the query's position, if the query reads 1 or + and the query's row is 0",
        "keys that lie a multiple of 3 positions away, if the query reads 1 or + and the query's row is 0",
    ],
    "Global(first=2)": ["the first 2 tokens", "every key, if the query is such a token"],
    "Prefix(3)": ["the first 3 tokens", "keys up to the query's position"],
    "Chunked(4, before=1) & Segments()": [
        "the query's own chunk of 4 tokens, and the 1 before it, if they are also the keys of the query's own segment"
    ],
    "Segments([[0], [0]])": ["segment 0, from segment 0", "segment 0, from segment 1"],
}


@pytest.mark.parametrize("text", SENTENCES)
def test_a_pattern_in_words(text):
    assert keys_seen(parse_pattern(text), DEFAULT_VOCABULARY) == SENTENCES[text]


def test_every_kind_of_pattern_has_its_words():
    assert all(any(f"{name}(" in text for text in SENTENCES) for name in PATTERNS)


def test_a_counter_in_words():
    assert [
        counted(parse_counter(text), DEFAULT_VOCABULARY) for text in ("Count('+')", "Count(since='*', from_end=True)")
    ] == [
        "counts each + so far",
        "counts the tokens up to the next *",
    ]
