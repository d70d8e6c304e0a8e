"""Text to ids and ids to text. It needs no torch or transformers, so an export spells by the same code."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from .spelling import TAGS_START, Spelling

# Full-width forms only: NFKC would also read 2² as 22.
PLAIN_FORMS = {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)} | {ord("−"): "-", ord("×"): "*"}
# What word processors put into text: curly apostrophes, fixed spaces, soft hyphens and other invisible marks.
TYPESET_FORMS = {**dict.fromkeys("‘’ʼ", "'"), **dict.fromkeys("\u2010\u2011", "-"), "\xa0": " "}
TYPESET_FORMS |= dict.fromkeys("\xad\u200b\u2060\ufe0e\ufe0f\ufeff", "")
TYPESET_FORMS |= dict.fromkeys("\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069", "")  # direction
LEADING_ZEROS = r"-(?=0+(?![0-9]))|(?<![0-9])0+(?=[0-9])"  # and the sign of a zero
MARKERS = {"<pad>", "<bos>", "<eos>"}

# MaskDecTokenizer describes them. A folder that was saved before a setting existed has its default.
DEFAULT_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(["source_separator", "target_separator", "feature_separator", "normalization"]),
    **dict.fromkeys(["source_symbols", "target_symbols"]),
    **dict.fromkeys(["reverse", "compose", "drop_leading_zeros", "framed", "fold_case"], False),
    "arithmetic": True,
    "working": (),
}


class TextCodec:
    """The part of a tokenizer that needs only a vocabulary.

    A subclass gives `get_vocab`, `_tokens_of`, `_added_tokens`, and the special tokens with their ids.
    """

    if TYPE_CHECKING:  # the settings, and what a subclass gives

        def __getattr__(self, name: str) -> Any: ...

    def _configure(self, settings: dict[str, Any], tokens: Collection[str]) -> None:
        for name, default in DEFAULT_SETTINGS.items():
            setattr(self, name, settings.get(name, default))
        self._source = Spelling(self.source_separator, self.feature_separator, self.normalization)
        self._target = Spelling(self.target_separator, None, self.normalization)
        self._seen = {False: set(self.source_symbols or ()), True: set(self.target_symbols or ())}
        self._fixed, known = {*MARKERS, *self.working}, self._seen[False]
        self.by_folded_case = {token.casefold(): token for token in self.source_symbols or () if self.fold_case}
        letters = {"", *"".join(known)} if known else ()
        typeset = {ord(one): plain for one, plain in TYPESET_FORMS.items() if one not in letters and plain in letters}
        # `arithmetic` is on by default, but a sum has no separators, and a space is none of its symbols.
        is_by_character = self._source.by_character and self._target.by_character
        self.reads_sums = self.arithmetic and is_by_character and " " not in tokens
        self.plain_forms = PLAIN_FORMS if self.reads_sums else typeset

    def clean(self, text: str, target: bool = False) -> str:
        """The text without what is no part of it. Every way of encoding starts here.

        A sum such as `1 + 100`, `1+100=` or `１＋１００` becomes `1+100`. A gap between digits stays: it may part two
        numbers. Other text loses the spaces at its ends, and a source its typeset forms unless training had them.
        """
        if self.reads_sums:
            text = " ".join(text.translate(self.plain_forms).split())
            return (re.sub(r"(?<![0-9]) | (?![0-9])", "", text) if " " in text else text).rstrip("=")
        text = text if target or text.isascii() else text.translate(self.plain_forms)
        if not self.strips(target):
            return text
        has_tags = self.feature_separator is not None and not target and TAGS_START in text
        return TAGS_START.join(map(str.strip, text.rsplit(TAGS_START, 1))) if has_tags else text.strip()

    def strips(self, target: bool = False) -> bool:
        """Spaces at the ends are data only where text is taken exactly, and a space may be one of its symbols."""
        return self.normalization is not None or (bool(self._seen[target]) and " " not in self._seen[target])

    def split_texts(self, texts: Iterable[str], target: bool = False) -> Iterable[list[str]]:
        """Each text's tokens in written order, known or not. A spelled-out special token stays text."""
        return map(self._splitter(target, special_tokens=False), texts)

    def encode_texts(self, texts: Iterable[str], target: bool = False) -> list[list[int]]:
        """The ids of many texts, quickly. A spelled-out special token stays text."""
        vocab, unknown, ending = self.get_vocab(), self.unk_token_id, [self.eos_token_id] if target else []
        return [[vocab.get(token, unknown) for token in row] + ending for row in self._model_tokens(texts, target)]

    def unseen(self, tokens: Iterable[str], target: bool = False) -> list[str]:
        """The symbols among `tokens` that this side never had in training, each once."""
        seen = self._seen[target] or self.get_vocab()
        strangers = [token for token in dict.fromkeys(tokens) if token not in seen]
        return [self.symbol(token) for token in strangers if token not in self._added_tokens()]

    def users_tokens(self) -> list[str]:
        """Those that `add_tokens` added."""
        return [token for token, is_special in self._added_tokens().items() if not is_special]

    def symbol(self, token: str) -> str:
        """A token as users write it, without the separator or tab that marks its kind."""
        return min(self._source.symbol(token), self._target.symbol(token), key=len)

    def decode_answer(self, ids: Sequence[int]) -> str:
        """The answer alone. A generated <unk> or <bos> stays visible, so that a broken one cannot pass for right."""
        ids = ids[: ids.index(self.eos_token_id)] if self.eos_token_id in ids else ids
        return self._text_of(ids, skipped={self.pad_token, *self.working})

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return self._write(self._in_model_order(tokens))

    def _model_tokens(self, texts: Iterable[str], target: bool, special_tokens: bool = False) -> Iterable[list[str]]:
        """Each text's tokens as the model reads them."""
        rows = map(self._splitter(target, special_tokens), texts)
        return map(self._in_model_order, map(self._frame, rows) if self.framed and not target else rows)

    def _text_of(self, ids: Iterable[int], skipped: Collection[str]) -> str:
        """With tokens to skip, this is an answer. <bos> and <eos> go last, since they part packed answers."""
        ends = self.bos_token, self.eos_token
        tokens = [token for token in self._tokens_of(ids) if token and (token not in skipped or token in ends)]
        text = self._write([token for token in self._in_model_order(tokens) if token not in skipped])
        return re.sub(LEADING_ZEROS, "", text) if skipped and self.drop_leading_zeros else text

    def _write(self, tokens: list[str]) -> str:
        pieces, previous = [], None
        for token in tokens:
            if self._source.is_tag(token) and previous is not None and self._source.is_tag(previous):
                pieces.append(self.feature_separator + self.symbol(token))
            elif previous is None and not self._source.is_tag(token):
                pieces.append(self.symbol(token))  # separators stand only between symbols
            else:
                pieces.append(token)
            previous = None if token in MARKERS else token
        text = "".join(pieces)
        return unicodedata.normalize("NFC", text) if self.compose else text

    def _frame(self, tokens: list[str]) -> list[str]:
        known, letters = self._seen[False], sum(not self._source.is_tag(token) for token in tokens)
        tokens = [token if not known or token in known else "<unk>" for token in tokens]
        return ["<bos>", *tokens[:letters], "<eos>", *tokens[letters:]]

    def _source_tokens(self, text: str) -> list[str]:
        tokens, known, other_case = self._source.tokens(text), self._seen[False] or (), self.by_folded_case
        return (
            [one if one in known else other_case.get(one.casefold(), one) for one in tokens] if other_case else tokens
        )

    def _in_model_order(self, tokens: list[str]) -> list[str]:
        """Reversing twice restores the text, so this goes both ways. Markers and working stay in place."""
        if not self.reverse:
            return tokens
        if self._fixed.isdisjoint(tokens):
            return tokens[::-1]
        runs = itertools.groupby(tokens, self._fixed.__contains__)
        return [token for fixed, run in runs for token in (run if fixed else reversed(list(run)))]

    def _splitter(self, target: bool, special_tokens: bool) -> Callable[[str], list[str]]:
        tokens_of = self._target.tokens if target else self._source_tokens
        whole = [token for token, is_special in self._added_tokens().items() if special_tokens or not is_special]
        if not whole:
            return lambda text: tokens_of(self.clean(text, target))
        added = re.compile(f"({'|'.join(map(re.escape, sorted(whole, key=len, reverse=True)))})")

        def split(text: str) -> list[str]:
            parts = enumerate(added.split(self.clean(text, target)))
            return [token for index, part in parts for token in ([part] if index % 2 else tokens_of(part))]

        return split


class PlainTokenizer(TextCodec):
    """A saved tokenizer, for where transformers is not installed. It has all that an `Answerer` calls."""

    def __init__(self, settings: dict[str, Any], saved: dict[str, Any]) -> None:
        """From the contents of `tokenizer_config.json` and `tokenizer.json`."""
        self._configure(settings, saved["model"]["vocab"])
        self._added = {token["content"]: token["special"] for token in saved["added_tokens"]}
        self._ids = saved["model"]["vocab"] | {token["content"]: token["id"] for token in saved["added_tokens"]}
        self._tokens = {index: token for token, index in self._ids.items()}
        for name in "pad_token", "unk_token", "bos_token", "eos_token":
            setattr(self, name, settings[name])
            setattr(self, f"{name}_id", self._ids[settings[name]])

    def get_vocab(self) -> dict[str, int]:
        return self._ids

    def _tokens_of(self, ids: Iterable[int]) -> list[str | None]:
        return list(map(self._tokens.get, ids))

    convert_ids_to_tokens = _tokens_of

    def _added_tokens(self) -> dict[str, bool]:
        return self._added
