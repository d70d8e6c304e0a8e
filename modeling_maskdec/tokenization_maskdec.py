"""One token a symbol, with fixed ids for the digits and the special tokens."""

import itertools
import re
import threading
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import BatchEncoding, TokenizersBackend

from .errors import MaskDecError
from .spelling import FIXED_TOKENS, Normalization, Spelling

# Full-width forms only: NFKC would also read 2² as 22.
PLAIN_FORMS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans("−×", "-*")

# Padding, truncation and the target mode are state of the backend. Shared, since a lock cannot be copied or pickled.
_BACKEND_LOCK = threading.RLock()


class MaskDecTokenizer(TokenizersBackend):
    """A source gets no special tokens, and a `text_target` ends in <eos>.

    Args:
        symbols: the tokens that follow the fixed ids 0 to 15.
        reverse: put the last symbol first, so that numbers start at their lowest digit. Decoding undoes it.
        arithmetic: whether `clean` reads its text as a sum.
        source_separator: what stands between a source's symbols. Without it, each character is a symbol.
        target_separator: the same for a target.
        feature_separator: what stands between the tags that follow a source's last tab.
        normalization: the Unicode form that text is put in before it is split.
        compose: whether decoding joins letters and their accents again (NFC).
        source_symbols: the tokens that sources had in training, if they are fewer than the vocabulary.
        target_symbols: the same for targets.
        working: special tokens, after the symbols, that the model writes on its way to the answer.
        drop_leading_zeros: whether decoding an answer alone drops the zeros that a number starts with.
    """

    model = models.WordLevel
    model_input_names = ["input_ids", "attention_mask"]
    vocab_files_names = {"tokenizer_file": "tokenizer.json"}

    def __init__(
        self,
        symbols: Iterable[str] = "-*",
        reverse: bool = False,
        arithmetic: bool = True,
        *,
        source_separator: str | None = None,
        target_separator: str | None = None,
        feature_separator: str | None = None,
        normalization: Normalization | None = None,
        compose: bool = False,
        source_symbols: list[str] | None = None,
        target_symbols: list[str] | None = None,
        working: Sequence[str] = (),
        drop_leading_zeros: bool = False,
        vocab: dict[str, int] | None = None,
        **kwargs: Any,
    ) -> None:
        if "name_or_path" in kwargs and not ("pad_token" in kwargs and (vocab or kwargs.get("tokenizer_file"))):
            # transformers would go on with the default symbols and order, and the model would answer wrongly.
            raise MaskDecError(
                f"{kwargs['name_or_path']} lacks tokenizer.json or tokenizer_config.json: save the tokenizer too."
            )
        settings: dict[str, Any] = {
            "reverse": reverse,
            "arithmetic": arithmetic,
            "source_separator": source_separator,
            "target_separator": target_separator,
            "feature_separator": feature_separator,
            "normalization": normalization,
            "compose": compose,
            "source_symbols": source_symbols,
            "target_symbols": target_symbols,
            "working": list(working),
            "drop_leading_zeros": drop_leading_zeros,
        }
        for name, value in settings.items():
            setattr(self, name, value)
        self._source = Spelling(source_separator, feature_separator, normalization)
        self._target = Spelling(target_separator, None, normalization)
        self._seen = {False: source_symbols and set(source_symbols), True: target_symbols and set(target_symbols)}
        if vocab is None:
            tokens = list(dict.fromkeys([*FIXED_TOKENS, *symbols]))
            if any(len(token) != 1 and self.symbol(token) == token for token in tokens[len(FIXED_TOKENS) :]):
                raise MaskDecError("Each of the symbols must be one character, or start with its separator.")
            vocab = {token: index for index, token in enumerate([*tokens, *working])}
        self._tokenizer = Tokenizer(models.WordLevel(vocab, unk_token="<unk>"))
        if self._source.by_character and self._target.by_character:
            self._tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
        self._tokenizer.decoder = decoders.Fuse()
        special = {f"{name}_token": f"<{name}>" for name in ("pad", "unk", "bos", "eos")}
        marks = {"extra_special_tokens": list(working)} if working else {}
        super().__init__(**settings, **(special | marks | kwargs))
        self._switch_to_input_mode()

    def clean(self, text: str) -> str:
        """Write `1 + 100`, `1+100=` or `１＋１００` as `1+100`. A gap between digits stays: it may part two numbers."""
        if not self.arithmetic:
            return text
        text = " ".join(text.translate(PLAIN_FORMS).split())
        return re.sub(r"(?<![0-9]) | (?![0-9])", "", text).removesuffix("=")

    def split_texts(self, texts: Iterable[str], target: bool = False) -> Iterable[list[str]]:
        """Each text's tokens in written order, known or not. A spelled-out special token stays text."""
        return map(self._splitter(target, special_tokens=False), texts)

    def encode_texts(self, texts: Sequence[str], target: bool = False) -> list[list[int]]:
        """The ids of many texts, quickly. A spelled-out special token stays text."""
        vocab, unknown = self.get_vocab(), self.unk_token_id
        order, ending = -1 if self.reverse else 1, [self.eos_token_id] if target else []
        return [
            [vocab.get(token, unknown) for token in row[::order]] + ending for row in self.split_texts(texts, target)
        ]

    def unseen(self, tokens: Iterable[str], target: bool = False) -> list[str]:
        """The symbols among `tokens` that this side never had in training, each once."""
        seen = self._seen[target] or self.get_vocab()
        strangers = [token for token in dict.fromkeys(tokens) if token not in seen]
        return [self.symbol(token) for token in strangers if token not in self.get_added_vocab()]

    def symbol(self, token: str) -> str:
        """A token as users write it, without the separator or tab that marks its kind."""
        return min(self._source.symbol(token), self._target.symbol(token), key=len)

    def __call__(self, *args: Any, **kwargs: Any) -> BatchEncoding:
        with _BACKEND_LOCK:
            try:
                return super().__call__(*args, **kwargs)
            finally:
                self._switch_to_input_mode()

    def save_pretrained(self, *args: Any, **kwargs: Any) -> tuple[str, ...]:
        with _BACKEND_LOCK:
            self._tokenizer.no_padding()  # the last call's settings are no part of the tokenizer
            self._tokenizer.no_truncation()
            return super().save_pretrained(*args, **kwargs)

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return self._write(self._in_model_order(tokens))

    def _write(self, tokens: list[str]) -> str:
        markers, pieces, previous = self._markers(), [], None
        for token in tokens:
            if self._source.is_tag(token) and previous is not None and self._source.is_tag(previous):
                pieces.append(self.feature_separator + self.symbol(token))
            elif previous is None and not self._source.is_tag(token):
                pieces.append(self.symbol(token))  # separators stand only between symbols
            else:
                pieces.append(token)
            previous = None if token in markers else token
        text = "".join(pieces)
        return unicodedata.normalize("NFC", text) if self.compose else text

    def _switch_to_input_mode(self) -> None:
        self._encoding_targets = False
        self._tokenizer.post_processor = processors.TemplateProcessing(single="$A")

    def _switch_to_target_mode(self) -> None:
        self._encoding_targets = True
        self._tokenizer.post_processor = processors.TemplateProcessing(
            single=["$A", "end"], special_tokens=[{"id": "end", "ids": [self.eos_token_id], "tokens": [self.eos_token]}]
        )

    def _encode_plus(self, text: Any, text_pair: Any = None, **kwargs: Any) -> BatchEncoding:
        with _BACKEND_LOCK:
            if self.reverse or self._source != Spelling() or self._target != Spelling():
                if text_pair is not None or kwargs.get("is_split_into_words") or kwargs.get("return_offsets_mapping"):
                    raise MaskDecError(
                        "A tokenizer that reverses, separates or normalises takes no text pairs or split words, "
                        "and gives no offsets."
                    )
                as_text = kwargs.get("split_special_tokens", self.split_special_tokens)
                split = self._splitter(self._encoding_targets, special_tokens=not as_text)
                # As separate words, since joined again they could spell a special token: ">dap<".
                rows = [self._in_model_order(split(one)) or [""] for one in ([text] if isinstance(text, str) else text)]
                text, kwargs["is_split_into_words"] = rows[0] if isinstance(text, str) else rows, True
            return super()._encode_plus(text, text_pair, **kwargs)

    def _decode(self, token_ids: Any, skip_special_tokens: bool = False, **_unused: Any) -> str:
        """Labels and the Trainer's predictions mark padding with -100."""
        ids = [token_ids] if isinstance(token_ids, int) else token_ids
        ids = ids["input_ids"] if isinstance(ids, dict) else ids
        pad = self.pad_token_id
        with _BACKEND_LOCK:
            tokens = [self._tokenizer.id_to_token(pad if token == -100 else token) or "" for token in ids]
        if not skip_special_tokens:
            return self._write(self._in_model_order([token for token in tokens if token]))
        working, special = {"", *self.working}, set(self.all_special_tokens)
        answer = self._in_model_order([token for token in tokens if token not in working])
        return self._answer([token for token in answer if token not in special])

    def decode_answer(self, ids: Sequence[int]) -> str:
        """The answer alone. A generated <unk> or <bos> stays visible, so that a broken one cannot pass for right."""
        ids = ids[: ids.index(self.eos_token_id)] if self.eos_token_id in ids else ids
        dropped = {None, self.pad_token, *self.working}
        with _BACKEND_LOCK:
            tokens = [token for token in map(self._tokenizer.id_to_token, ids) if token not in dropped]
        return self._answer(self._in_model_order(tokens))

    def _answer(self, tokens: list[str]) -> str:
        text = self._write(tokens)
        return re.sub(r"(?<![0-9])0+(?=[0-9])", "", text) if self.drop_leading_zeros else text

    def _markers(self) -> set[str]:
        return {self.pad_token, self.bos_token, self.eos_token}

    def _in_model_order(self, tokens: list[str]) -> list[str]:
        """Reversing twice restores the text, so this goes both ways. Markers and working stay in place."""
        if not self.reverse:
            return tokens
        runs = itertools.groupby(tokens, {*self._markers(), *self.working}.__contains__)
        return [token for fixed, run in runs for token in (run if fixed else reversed(list(run)))]

    def _splitter(self, target: bool, special_tokens: bool) -> Callable[[str], list[str]]:
        spelling = self._target if target else self._source
        whole = [token.content for token in self.added_tokens_decoder.values() if special_tokens or not token.special]
        if not whole:
            return spelling.tokens
        added = re.compile(f"({'|'.join(map(re.escape, sorted(whole, key=len, reverse=True)))})")

        def split(text: str) -> list[str]:
            parts = enumerate(added.split(text))
            return [token for index, part in parts for token in ([part] if index % 2 else spelling.tokens(part))]

        return split


MaskDecTokenizer.register_for_auto_class()
