"""Words: looking them up in a lexicon, finding them in a sentence, and aligning their letters with an answer."""

import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from .codec import TYPESET_FORMS
from .errors import MaskDecError
from .spelling import STEP, TAGS_START

# `#HASH-MARK` and `;SEMI-COLON` are words of CMUdict, and some lexicons have a phone `#` between the parts of a word.
COMMENT = re.compile(r"^(;;;|#+ (?! )|#+$).*|\s# ?[^\W\d_]{3}.*")
VARIANT_NUMBER = re.compile(r"(?<=.)\([0-9]+\)$")  # as in ABBE(1)
NUMBER = re.compile(r"(?:[0-9]*[.,])?[0-9]+(?:e-?[0-9]+)?", re.IGNORECASE)
# A word, perhaps numbers, and phones, with none of the marks of a table. A word can start with one: `,COMMA`.
PLAIN_ENTRY = re.compile(r'\S[^\s,;=|]*(?: +|\t)(?:[0-9.]+[ \t]+){0,4}[^\t,;=|"/]+')
ENDS_IN_COUNT = re.compile(r"\s[^\W\d]\S*\s+[0-9.]+$")
ENDS_IN_NO_TONE = re.compile(r"\s(?:[0-9]*[.6-9][0-9]+|[0-9]+[06-9])$")  # a tone is one digit, or several of 1 to 5
PART_OF_WORD = re.compile(r"(?=.*[aeiou])[a-z]{3}|[a-z]{4,}", re.IGNORECASE)  # unlike the phone `tsh`
SAMPLED_LINES = 200  # enough to tell how a file is laid out
LEAST_WEIGHT = 1e-6  # what a listed 0 stands for

PLAIN_TEXT = str.maketrans(TYPESET_FORMS)
TURKISH_CAPITALS = str.maketrans("Iİ", "ıi")
# Over the kinds that `_kind` gives: a word or a number such as 4.16, spaces, or one mark with its accents.
PIECE = re.compile(r"[a1][a1~]*(?:(?:'|(?<=1)\.(?=1))[a1][a1~]*)*| +|.~*")
WORD_GAP = "|"  # stands for a sentence's spaces, where spaces already part the phones

Answer = dict[str, Any]
SpellOut = Callable[[str], str]


class Entry(NamedTuple):
    line: int
    word: str
    phones: str  # with one space between them
    weight: float | None  # a probability or a count


def without_comment(line: str) -> str:
    return COMMENT.sub("", line.strip()).rstrip()


def mostly(votes: Iterable[object]) -> bool:
    truths = [bool(vote) for vote in votes]
    return 2 * sum(truths) > len(truths)


def are_phones(texts: Sequence[str]) -> bool:
    """Whether half of these have several symbols, of three letters at most on average, unlike the words of prose."""
    letters = sum(unicodedata.category(one) in ("Ll", "Lu", "Lo") for one in "".join(texts))
    return 2 * sum(" " in text for text in texts) >= len(texts) and 0 < letters <= 3 * len(" ".join(texts).split())


def parse_lexicon(lines: Iterable[str]) -> Iterator[Entry]:
    """A line has a word, perhaps a weight and three numbers about silence, and the phones. `lines` is read twice."""
    sample = list(itertools.islice(filter(None, map(without_comment, lines)), SAMPLED_LINES))
    gap = next((gap for gap in ("\t", "  ") if mostly(gap in text for text in sample)), None)
    seconds = [second for text in sample for second in text.split()[1:2] if NUMBER.fullmatch(second)]
    weighted = 2 * len(seconds) > len(sample)  # otherwise a bare 1 is a phone or a tone
    has_costs = any(not one.isdigit() and float(one.replace(",", ".")) > 1 for one in seconds)  # best first, then
    short_phones = not any(re.search("[A-Za-z]{3}", text.split()[-1]) for text in sample if len(text.split()) > 2)
    if len(sample) > 1 and mostly(map(ENDS_IN_COUNT.search, sample)) and any(map(ENDS_IN_NO_TONE.search, sample)):
        raise MaskDecError("the lines end in numbers, which are no phones; put a tab before each, and after each word")
    for number, text in enumerate(map(without_comment, lines), 1):
        if not text:
            continue
        word, *fields = text.split()
        if gap and gap in text and not NUMBER.fullmatch(fields[0]):  # the word may have spaces
            word, _, rest = text.partition(gap)
            word, fields = word.rstrip(), rest.split()
        if len(fields) > 1 and fields[0][0] + fields[0][-1] == "[]":  # how HTK would print the word
            del fields[0]
        numbers = list(itertools.takewhile(NUMBER.fullmatch, fields))
        if all(map(str.isdigit, numbers)) and (numbers == fields or not weighted):
            numbers = []
        count = 4 if len(numbers) >= 4 else min(len(numbers), 1)
        phones = fields[count:]
        if not phones or _is_stray(phones, short_phones):
            raise MaskDecError(
                f"line {number} should have a word, 0, 1 or 4 numbers, and phones, but is {text[:70]!r}; "
                "where a word has spaces, put a tab after every word"
            )
        weight = float(fields[0].replace(",", ".")) if count and not has_costs else None
        yield Entry(number, VARIANT_NUMBER.sub("", word), " ".join(phones), weight)


def _is_stray(phones: list[str], short_phones: bool) -> bool:
    """Whether the first phone is rather a number, or the rest of the word."""
    if len(phones[0]) > 1 and NUMBER.fullmatch(phones[0]):
        return not all(map(str.isdigit, phones))
    return short_phones and len(phones) > 1 and bool(PART_OF_WORD.fullmatch(phones[0]))


def read_plain_lexicon(path: str | PathLike[str]) -> list[Entry]:
    """For where maskdec is not installed. It takes only a file that maskdec's own reader would read alike."""
    content = Path(path).read_text(encoding="utf-8-sig", errors="surrogateescape")
    lines, suffix = content.split("\n"), Path(path).suffix.lower()
    texts = list(filter(None, map(without_comment, lines)))
    is_plain = not re.search("[\0\ufeff\udc80-\udcff]", content) and all(map(PLAIN_ENTRY.fullmatch, texts))
    entries = list(parse_lexicon(lines)) if is_plain and suffix in ("", ".txt", ".dict", ".lex", ".tsv", ".7b") else []
    has_header = any(re.search("[A-Za-z]{3}", one.phones) for one in entries[:10] if one.word[0] not in "!<[")
    as_table = [f"{one.word}\t{one.phones}" for one in entries] == list(filter(str.strip, lines)) and '"' not in content
    if has_header or not are_phones([one.phones for one in entries[:SAMPLED_LINES]]) or (suffix == ".tsv") > as_table:
        raise MaskDecError(
            f"{path} is no plain lexicon in UTF-8. Install and import maskdec to read it, or pass pairs."
        )
    return entries


class Lexicon:
    """Each word's answers, from a file, a mapping or pairs of a word and an answer."""

    read_file: ClassVar[Callable[[Any], Iterable[Entry]]] = read_plain_lexicon  # maskdec puts its own reader here

    def __init__(self, source: str | PathLike[str] | Mapping[str, str] | Iterable[tuple[str, str] | Entry]) -> None:
        if isinstance(source, str | PathLike):
            source = Lexicon.read_file(source)
        self._weights: dict[str, dict[str, float]] = {}
        for row in source.items() if isinstance(source, Mapping) else source:
            if not isinstance(row, Entry) and (isinstance(row, str) or [*map(type, row)] != [str, str]):
                raise MaskDecError(f"A lexicon gives each word its answer as text, unlike {row!r:.70}.")
            _, word, answer, weight = row if isinstance(row, Entry) else Entry(0, row[0], row[1], None)
            weight = 1.0 if weight is None else max(weight, LEAST_WEIGHT)
            self._weights.setdefault(_plain(word), {}).setdefault(answer, weight)
        self.longest = max(map(len, self._weights), default=0)
        self.most_spaces = max((word.count(" ") for word in self._weights), default=0)
        words = (word.partition(TAGS_START)[0] for word in self._weights if word[:1].isalpha())  # not <UNK> or !SIL
        letters = "".join(words)
        self._has_one_case = letters.isupper() or letters.islower()
        self._is_turkish = 10 * sum(map(letters.count, "ıİ")) > sum(map(letters.count, "iI"))
        self._spellings: dict[str, list[str]] = {}
        for word in self._weights:
            self._spellings.setdefault(self._lower(word), []).append(word)

    def weights(self, word: str, tokenizer: Any) -> dict[str, float]:
        """The answers of the word as written, or else of the word in another case.

        Case is passed over only if the lexicon has a single one, or if the model reads both spellings alike.
        """
        word = _plain(word)
        if word in self._weights:
            return self._weights[word]
        spellings = self._spellings.get(self._lower(word)) or self._spellings.get(_turkish_lower(word), [])
        for listed in sorted(spellings, key=lambda one: sum(map(str.isupper, one))):
            if self._has_one_case or len(set(map(tuple, tokenizer.split_texts([word, listed])))) == 1:
                return self._weights[listed]
        return {}

    def _lower(self, word: str) -> str:
        """Not `casefold`, which makes `masse` of `Maße`."""
        return _turkish_lower(word) if self._is_turkish else word.lower()


def _turkish_lower(word: str) -> str:
    return word.translate(TURKISH_CAPITALS).lower()


def _plain(word: str) -> str:
    return (word if word.isascii() else unicodedata.normalize("NFC", word.translate(PLAIN_TEXT))).strip()


def look_up(lexicon: Lexicon | None, tokenizer: Any, text: str, scored: bool = False) -> list[Answer]:
    """The listed answers, the likeliest first. A score is the logarithm of an answer's share of the word's weights."""
    weights = {} if lexicon is None else lexicon.weights(text, tokenizer)
    return [
        {"generated_text": answer, "looked_up": True}
        | ({"score": math.log(weights[answer] / sum(weights.values()))} if scored else {})
        for answer in sorted(weights, key=lambda answer: -weights[answer])
    ]


class Sentence:
    """A sentence, cut into `pieces`, each with whether it is a word. `words` are the inputs that answer it, each once.

    A number that is neither listed nor spelled out is no word: it stays as it is, and is among the `numbers`.
    """

    def __init__(
        self, text: str, tokenizer: Any, lexicon: Lexicon | None = None, spell_out: SpellOut | None = None
    ) -> None:
        self.tokenizer, self.lexicon, self.tags = tokenizer, lexicon, ""
        if tokenizer.feature_separator is not None and TAGS_START in text:
            text, _, tags = text.rpartition(TAGS_START)
            self.tags = TAGS_START + tags
        self.numbers: list[str] = []
        self.pieces = list(self._split(text, spell_out))
        self.words = list(dict.fromkeys(piece + self.tags for piece, is_word in self.pieces if is_word))

    def answer(self, answered: Mapping[str, Answer], scored: bool) -> Answer:
        """The sentence with each word's answer in its place."""
        writes_spaces = " " in (self.tokenizer.target_symbols or ())
        separator = self.tokenizer.target_separator or (" " if writes_spaces else "")
        parts: list[str] = []
        words: list[Answer] = []
        for piece, is_word in self.pieces:
            if is_word:
                words.append({"word": piece} | answered[piece + self.tags])
                parts.append(words[-1]["generated_text"])
            else:
                parts.append(WORD_GAP if separator and piece.isspace() else piece)
        answer: Answer = {"generated_text": separator.join(filter(None, parts)), "words": words}
        return answer | ({"score": sum(word["score"] for word in words)} if scored else {})

    def _split(self, text: str, spell_out: SpellOut | None) -> Iterator[tuple[str, bool]]:
        text = self.tokenizer.clean(text)
        kinds, start = "".join(map(_kind, text)), 0
        ends = [match.end() for match in PIECE.finditer(kinds) for _ in match[0]]  # of each character's piece
        while start < len(text):
            listed_end = self._listed_end(text, kinds, ends, start)
            end = listed_end or ends[start]
            piece, kind, start = text[start:end], kinds[start:end], end
            if listed_end or not self._is_number(piece, kind):
                yield piece, bool(listed_end) or kind[0] in "a1"
            elif spell_out and isinstance(spelled := spell_out(piece), str):
                yield from self._split(spelled, None)
            else:
                self.numbers.append(piece)
                yield piece, False

    def _listed_end(self, text: str, kinds: str, ends: list[int], start: int) -> int | None:
        """Where the longest listed entry ends. Within a word, only a listed clitic, as `l'` or `'s`, makes a cut."""
        if self.lexicon is None or kinds[start] == " ":
            return None
        reach = kinds[start : start + 2 * self.lexicon.longest]  # accents may be characters of their own
        reach = " ".join(reach.split(" ")[: self.lexicon.most_spaces + 1])
        for end in range(start + len(reach), start, -1):
            piece_end, last = ends[end - 1], kinds[end - 1]
            may_end = end == piece_end or last == "'" or (kinds[end] == "'" and self._is_listed(text[end:piece_end]))
            if may_end and last != " " and self._is_listed(text[start:end]):
                return end
        return None

    def _is_listed(self, word: str) -> bool:
        return bool(look_up(self.lexicon, self.tokenizer, word + self.tags))

    def _is_number(self, piece: str, kinds: str) -> bool:
        """A model that met `3-D` knows a digit, but cannot say 1983. Digits after a letter may be tones: `ni3`."""
        digits = {one for one, kind in zip(piece, kinds, strict=True) if kind == "1"}
        speaks = self.tokenizer.framed or self.tokenizer.target_separator is not None
        return (speaks and kinds[0] == "1") or not digits <= set(self.tokenizer.source_symbols or digits)


def _kind(character: str) -> str:
    """Not a regular expression's classes, whose letters leave out accents and Indian vowel signs."""
    category = unicodedata.category(character)
    if category[0] == "M" or category == "Cf":  # such as the joiners of Persian
        return "~"
    marks = "'" if character in "'‘’" else "." if character in ".,:" else " " if character.isspace() else "-"
    return {"L": "a", "N": "1"}.get(category[0], marks)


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
