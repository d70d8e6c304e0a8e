"""Reads pronunciation lexicons: CMUdict, Kaldi's and the Montreal Forced Aligner's. It needs no torch."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .errors import MaskDecError

# `#HASH-MARK` and `;SEMI-COLON` are words of CMUdict, and some lexicons have a phone `#` between the parts of a word.
COMMENT = re.compile(r"^(;;;|#+ (?! )|#+$).*|\s# ?[^\W\d_]{3}.*")
VARIANT_NUMBER = re.compile(r"(?<=.)\([0-9]+\)$")  # as in ABBE(1)
NUMBER = re.compile(r"[01]|[0-9]*[.,][0-9]+(e-?[0-9]+)?|[0-9]e-[0-9]+", re.IGNORECASE)


class Entry(NamedTuple):
    line: int
    word: str
    phones: str  # with one space between them
    probability: float | None


def without_comment(line: str) -> str:
    return COMMENT.sub("", line.strip()).rstrip()


def parse_lexicon(lines: Iterable[str]) -> Iterator[Entry]:
    """A line has a word, perhaps a probability, perhaps three numbers about silence, and then the phones."""
    texts = {number: text for number, line in enumerate(lines, 1) if (text := without_comment(line))}
    tabbed = 2 * sum("\t" in text for text in texts.values()) > len(texts)
    # A bare 1 may be a phone or a tone, unless most lines have a number in that place.
    weighted = 2 * sum(_count_numbers(text.split()[1:2]) for text in texts.values()) > len(texts)
    for number, text in texts.items():
        word, *fields = text.split()
        if tabbed and "\t" in text and not _count_numbers(fields[:1]):  # the word may have spaces
            word, _, rest = text.partition("\t")
            word, fields = word.rstrip(), rest.split()
        count = _count_numbers(fields[:1])
        if count and len(fields) > 4 and all(field.isdigit() or NUMBER.fullmatch(field) for field in fields[1:4]):
            count = 4
        if not weighted and all(map(str.isdigit, fields[:count])):
            count = 0
        phones = fields[count:]
        if not phones or (_count_numbers(phones[:1]) and not phones[0].isdigit()):
            raise MaskDecError(f"line {number} should have a word, 0, 1 or 4 numbers, and phones, but is {text[:70]!r}")
        probability = float(fields[0].replace(",", ".")) if count else None
        yield Entry(number, VARIANT_NUMBER.sub("", word), " ".join(phones), probability)


def _count_numbers(fields: list[str]) -> int:
    return sum(bool(NUMBER.fullmatch(field)) for field in fields)
