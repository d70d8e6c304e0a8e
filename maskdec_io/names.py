"""The names that people give to columns."""

import re
import unicodedata
from collections.abc import Sequence

SOURCE_NAMES = {"source", "src", "input", "question", "prompt", "problem"}
TARGET_NAMES = {"target", "tgt", "trg", "output", "answer", "completion", "response", "solution"}
USUAL_SOURCES = SOURCE_NAMES | {"word", "headword", "grapheme", "orthography", "spelling", "lemma", "expression"}
USUAL_TARGETS = TARGET_NAMES | {
    *("pronunciation", "pron", "ipa", "phoneme", "phone", "transcription", "form", "inflected", "inflection"),
    *("transliteration", "romanization", "romanisation", "translation", "result"),
    *("wordform", "word form", "inflected form", "surface form"),
}
# The surest names first: beside `source`, a column `word` is not the source.
SIDES_BY_NAME = [
    {"source": {"source"}, "target": {"target"}},
    {"source": SOURCE_NAMES, "target": TARGET_NAMES},
    {"source": USUAL_SOURCES, "target": USUAL_TARGETS},
]
COUNT_NAMES = {"count", "frequency", "freq", "probability", "prob", "weight"}
ROW_NUMBER_NAMES = {"id", "index", "idx", "unnamed: 0"}
# These are as likely to be data.
OTHER_NAMES = {
    *("id", "index", "text", "label", "name", "tag", "feature", "column", "col"),
    *("in", "out", "x", "y", "english", "latin", "native", "infinitive", "past", "singular", "plural"),
}

QUALIFIER = re.compile(r"(?<=\w) ?(text|string|sequence|word)$")  # as in source_text


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().strip('"').casefold()


def positions(names: Sequence[str], known: set[str]) -> list[int]:
    """Where the known names stand, also as plurals or with a qualifier."""
    stems = (re.sub("[_-]", " ", folded(name)).lstrip("# ").removesuffix("s") for name in names)
    return [index for index, stem in enumerate(stems) if stem in known or QUALIFIER.sub("", stem) in known]


def is_header(cells: Sequence[str]) -> bool:
    return bool(positions(cells, USUAL_SOURCES) and positions(cells, USUAL_TARGETS))
