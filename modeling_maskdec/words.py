"""Reads lexicons, as CMUdict, Kaldi and the Montreal Forced Aligner write them, and looks words up in them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from .errors import MaskDecError

# `#HASH-MARK` and `;SEMI-COLON` are words of CMUdict, and some lexicons have a phone `#` between the parts of a word.
COMMENT = re.compile(r"^(;;;|#+ (?! )|#+$).*|\s# ?[^\W\d_]{3}.*")
VARIANT_NUMBER = re.compile(r"(?<=.)\([0-9]+\)$")  # as in ABBE(1)
NUMBER = re.compile(r"[01]|[0-9]*[.,][0-9]+(?:e-?[0-9]+)?|[0-9]e-[0-9]+", re.IGNORECASE)
LEAST_PROBABILITY = 1e-6  # what a listed 0 stands for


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


class Lexicon:
    """Each word's answers, the likeliest first, from a file, a mapping or pairs of a word and an answer."""

    def __init__(self, source: str | PathLike[str] | Mapping[str, str] | Iterable[tuple[str, str] | Entry]) -> None:
        if isinstance(source, str | PathLike):
            source = _read(source)
        self._as_written: dict[str, dict[str, float]] = {}
        self._caseless: dict[str, dict[str, float]] = {}
        for row in source.items() if isinstance(source, Mapping) else source:
            if not isinstance(row, Entry) and (isinstance(row, str) or [*map(type, row)] != [str, str]):
                raise MaskDecError(f"A lexicon gives each word its answer as text, unlike {row!r:.70}.")
            entry = row if isinstance(row, Entry) else Entry(0, row[0], row[1], None)
            word = unicodedata.normalize("NFC", entry.word)
            # Above 1, the number is no probability, but a cost or a count. The file's order then decides.
            weight = 1.0 if entry.probability is None else min(max(entry.probability, LEAST_PROBABILITY), 1.0)
            self._as_written.setdefault(word, {}).setdefault(entry.phones, weight)
            self._caseless.setdefault(word.casefold(), {}).setdefault(entry.phones, weight)
        words = "".join(word for word in self._as_written if word[:1].isalpha())  # but not <UNK> or !SIL
        self._has_one_case = words.isupper() or words.islower()

    def look_up(self, word: str, ignore_case: bool = False) -> list[tuple[str, float]]:
        """Answers with probabilities that add up to 1. In a lexicon that has only one case, case never matters."""
        word = unicodedata.normalize("NFC", word.strip())
        weights = self._as_written.get(word, {})
        if not weights and (ignore_case or self._has_one_case):
            weights = self._caseless.get(word.casefold(), {})
        total = sum(weights.values())
        return sorted(((phones, weight / total) for phones, weight in weights.items()), key=lambda one: -one[1])


def _read(path: str | PathLike[str]) -> list[Entry]:
    if Path(path).suffix.lower() in (".csv", ".json", ".jsonl", ".parquet", ".gz"):
        raise MaskDecError(f"{path} is no plain lexicon. Pass its pairs, as maskdec.data.pairs.read_pairs gives them.")
    try:
        return list(parse_lexicon(Path(path).read_text(encoding="utf-8-sig").split("\n")))
    except UnicodeDecodeError:
        raise MaskDecError(f"{path} is not UTF-8 text.") from None
    except MaskDecError as error:
        raise MaskDecError(f"{path}: {error}") from None
