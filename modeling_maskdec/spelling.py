"""How one side of a pair is cut into symbols."""

import unicodedata
from dataclasses import dataclass
from typing import Literal

from .errors import MaskDecError

Normalization = Literal["NFC", "NFD", "NFKC", "NFKD"]
TAGS_START = "\t"
STEP = "<step>"  # moves a walking decoder's head to the next letter
DIGITS = "0123456789"
SPECIAL_TOKENS = ("<pad>", "<unk>", "<bos>", "<eos>")
FIXED_TOKENS = (*DIGITS, "+", "=", *SPECIAL_TOKENS)  # the first ids of every vocabulary
DEFAULT_VOCABULARY = (*FIXED_TOKENS, "-", "*")


@dataclass(frozen=True)
class Spelling:
    """Symbols are characters, or what stands between separators. Tags may follow the text's last tab.

    A separated symbol's token starts with the separator, and a tag's with a tab. So the phone `a`, the tag `a` and the
    letter `a` have three ids, and ids alone tell how to write the text again.
    """

    separator: str | None = None
    feature_separator: str | None = None
    normalization: Normalization | None = None

    def __post_init__(self) -> None:
        if "" in (self.separator, self.feature_separator):
            raise MaskDecError("A separator cannot be empty. Without one, each character is a symbol.")
        if self.normalization not in (None, "NFC", "NFD", "NFKC", "NFKD"):
            raise MaskDecError(f"normalization must be NFC, NFD, NFKC, NFKD or None, not {self.normalization!r}.")

    @property
    def by_character(self) -> bool:
        return self.separator is None and self.feature_separator is None

    def normalize(self, text: str) -> str:
        return unicodedata.normalize(self.normalization, text) if self.normalization else text

    def tokens(self, text: str) -> list[str]:
        text, tags = self.normalize(text), []
        if self.feature_separator is not None and TAGS_START in text:
            text, _, listed = text.rpartition(TAGS_START)
            tags = [TAGS_START + tag.strip() for tag in listed.split(self.feature_separator) if tag.strip()]
        if self.separator is None:
            return [*text, *tags]
        return [self.separator + symbol for symbol in text.split(self.separator) if symbol] + tags

    def is_tag(self, token: str) -> bool:
        return self.feature_separator is not None and is_tag(token)

    def is_separated(self, token: str) -> bool:
        return self.separator is not None and _has_mark(token, self.separator)

    def symbol(self, token: str) -> str:
        """The token without its mark."""
        if self.is_tag(token):
            return token.removeprefix(TAGS_START)
        return token.removeprefix(self.separator or "") if self.is_separated(token) else token


def is_tag(token: str) -> bool:
    return _has_mark(token, TAGS_START)


def _has_mark(token: str, mark: str) -> bool:
    return len(token) > len(mark) and token.startswith(mark)
