"""Words: looking them up in a lexicon, finding them in a sentence, and aligning their letters with an answer."""

import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from .errors import MaskDecError
from .spelling import STEP

# `#HASH-MARK` and `;SEMI-COLON` are words of CMUdict, and some lexicons have a phone `#` between the parts of a word.
COMMENT = re.compile(r"^(;;;|#+ (?! )|#+$).*|\s# ?[^\W\d_]{3}.*")
VARIANT_NUMBER = re.compile(r"(?<=.)\([0-9]+\)$")  # as in ABBE(1)
NUMBER = re.compile(r"[01]|[0-9]*[.,][0-9]+(?:e-?[0-9]+)?|[0-9]e-[0-9]+", re.IGNORECASE)
LEAST_PROBABILITY = 1e-6  # what a listed 0 stands for
WORD_GAP = "|"  # stands for a sentence's spaces, where spaces already part the phones

Answer = dict[str, Any]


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


def look_up(lexicon: Lexicon | None, tokenizer: Any, text: str, scored: bool = False) -> list[Answer]:
    """The listed answers, the likeliest first."""
    if lexicon is None:
        return []
    lower, upper = tokenizer.split_texts([text.lower(), text.upper()])
    return [
        {"generated_text": answer, "looked_up": True} | ({"score": math.log(probability)} if scored else {})
        for answer, probability in lexicon.look_up(text, ignore_case=lower == upper)
    ]


class Sentence:
    """A sentence's `words`, each once, and what stands between them."""

    def __init__(
        self, text: str, tokenizer: Any, lexicon: Lexicon | None, spell_out: Callable[[str], str] | None
    ) -> None:
        self.tokenizer, self.pieces = tokenizer, []
        for piece, is_word in split_sentence(text):
            self.pieces += split_sentence(spell_out(piece)) if spell_out and piece.isdigit() else [(piece, is_word)]
        self.words = list(dict.fromkeys(piece for piece, is_word in self.pieces if is_word))

    def answer(self, answered: Mapping[str, Answer], scored: bool) -> Answer:
        """The sentence with each word's answer in its place."""
        writes_spaces = " " in (self.tokenizer.target_symbols or ())
        separator = self.tokenizer.target_separator or (" " if writes_spaces else "")
        parts: list[str] = []
        words: list[Answer] = []
        for piece, is_word in self.pieces:
            if is_word:
                words.append({"word": piece} | answered[piece])
                parts.append(words[-1]["generated_text"])
            else:
                parts.append(WORD_GAP if separator and piece.isspace() else piece)
        answer: Answer = {"generated_text": separator.join(filter(None, parts)), "words": words}
        return answer | ({"score": sum(word["score"] for word in words)} if scored else {})


def decode_output(tokenizer: Any, ids: list[int], source: str | None = None) -> str:
    """Given its `source`, a walking decoder's <unk> becomes the letter that it copies."""
    if source is None or not tokenizer.framed or tokenizer.unk_token_id not in ids:
        return tokenizer.decode_answer(ids)
    return tokenizer.convert_tokens_to_string([token for _, run in _runs(tokenizer, ids, source) for token in run])


def alignment(tokenizer: Any, ids: list[int], source: str) -> list[tuple[str, list[str]]]:
    """Each letter with its symbols. An accent that normalisation split off joins its letter again."""
    aligned: list[tuple[str, list[str]]] = []
    for token, run in _runs(tokenizer, ids, source):
        letter, symbols = tokenizer.symbol(token), list(map(tokenizer.symbol, run))
        if aligned and tokenizer.source_separator is None and unicodedata.combining(letter[0]):
            base, before = aligned.pop()
            letter, symbols = unicodedata.normalize("NFC", base + letter), before + symbols
        aligned.append((letter, symbols))
    return aligned


def _runs(tokenizer: Any, ids: list[int], source: str) -> list[tuple[str, list[str]]]:
    letters, runs = next(iter(tokenizer.split_texts([source]))), []
    run: list[str] = []
    for token in itertools.takewhile("<eos>".__ne__, tokenizer.convert_ids_to_tokens(ids)):
        if token == STEP:
            runs.append(run)
            run = []
        else:
            run.append(letters[len(runs)] if token == "<unk>" else token)
    return list(zip(letters, [*runs, run] if run else runs, strict=False))  # a cut answer stops short


def split_sentence(text: str) -> list[tuple[str, bool]]:
    """The words, the runs of spaces and the single marks of punctuation, each with whether it is a word."""
    text = text.strip()
    # Not a regular expression's \w, which leaves out accents, Indian vowel signs and the joiners of Persian.
    kinds = ["word" if unicodedata.category(one)[0] in "LMN" or one in "\u200c\u200d" else "mark" for one in text]
    for index, character in enumerate(text):
        if character.isspace():
            kinds[index] = "space"
        elif character in "'’" and 0 < index < len(text) - 1 and kinds[index - 1] == kinds[index + 1] == "word":
            kinds[index] = "word"
    pieces = []
    for kind, run in itertools.groupby(zip(kinds, text, strict=True), key=lambda pair: pair[0]):
        piece = "".join(character for _, character in run)
        if kind == "mark":
            pieces += [(mark, False) for mark in piece]
        else:
            pieces.append((piece.replace("’", "'"), kind == "word"))
    return pieces
