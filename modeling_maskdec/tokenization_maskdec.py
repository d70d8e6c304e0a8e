"""One token a symbol, with fixed ids for the digits and the special tokens."""

import json
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import BatchEncoding, TokenizersBackend

from .agreement import check_tokenizer_files
from .codec import DEFAULT_SETTINGS, TextCodec
from .errors import MaskDecError
from .spelling import FIXED_TOKENS, Normalization, Spelling
from .tokenizer_json import tokenizer_json

# Padding, truncation and the target mode are state of the backend. Shared, since a lock cannot be copied or pickled.
_BACKEND_LOCK = threading.RLock()


class MaskDecTokenizer(TextCodec, TokenizersBackend):
    """A source gets no special tokens, and a `text_target` ends in <eos>.

    Args:
        symbols: the tokens that follow the fixed ids 0 to 15.
        reverse: put the last symbol first, so that numbers start at their lowest digit. Decoding undoes it.
        arithmetic: whether text is read as a sum, so that `1 + 100 =` is `1+100`.
        source_separator: what stands between a source's symbols. Without it, each character is a symbol.
        target_separator: the same for a target.
        feature_separator: what stands between the tags that follow a source's last tab.
        normalization: the Unicode form that text is put in before it is split.
        compose: whether decoding joins letters and their accents again (NFC).
        source_symbols: the tokens that sources had in training, if they are fewer than the vocabulary.
        target_symbols: the same for targets.
        working: special tokens, after the symbols, that the model writes on its way to the answer.
        drop_leading_zeros: whether decoding an answer alone drops the zeros that a number starts with.
        framed: whether a source is `<bos> letters <eos> tags`, with <unk> for all that is not in `source_symbols`.
        fold_case: whether a source's letter that is in `source_symbols` only in its other case is read as that.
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
        framed: bool = False,
        fold_case: bool = False,
        vocab: dict[str, int] | None = None,
        **kwargs: Any,
    ) -> None:
        if "name_or_path" in kwargs and not ("pad_token" in kwargs and vocab):
            # transformers would go on with the default symbols and order, and the model would answer wrongly.
            raise MaskDecError(
                f"{kwargs['name_or_path']} lacks tokenizer.json or tokenizer_config.json: save the tokenizer too."
            )
        symbols, working = list(symbols), list(working)
        settings = {name: value for name, value in locals().items() if name in DEFAULT_SETTINGS}
        self._configure(settings, vocab or symbols)
        if vocab is None:
            tokens = list(dict.fromkeys([*FIXED_TOKENS, *symbols]))
            if any(len(token) != 1 and self.symbol(token) == token for token in tokens[len(FIXED_TOKENS) :]):
                raise MaskDecError("Each of the symbols must be one character, or start with its separator.")
            vocab = {token: index for index, token in enumerate([*tokens, *working])}
        self._tokenizer = Tokenizer(models.WordLevel(vocab, unk_token="<unk>"))
        if self._source.by_character and self._target.by_character and not framed:
            self._tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
        self._tokenizer.decoder = decoders.Fuse()
        special = {f"{name}_token": f"<{name}>" for name in ("pad", "unk", "bos", "eos")}
        marks = {"extra_special_tokens": list(working)} if working else {}
        super().__init__(**settings, **(special | marks | kwargs))
        self._switch_to_input_mode()

    def __call__(self, *args: Any, **kwargs: Any) -> BatchEncoding:
        with _BACKEND_LOCK:
            try:
                return super().__call__(*args, **kwargs)
            finally:
                self._switch_to_input_mode()

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        check_tokenizer_files(pretrained_model_name_or_path, MaskDecTokenizer.__init__.__annotations__, kwargs)
        return super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)

    @classmethod
    def convert_to_native_format(cls, trust_remote_code: bool = False, **kwargs: Any) -> dict[str, Any]:
        """Only the vocabulary is read from tokenizer.json. Its other parts follow from the settings."""
        file = kwargs.pop("tokenizer_file", None)
        return kwargs | {"vocab": json.loads(Path(file).read_bytes())["model"]["vocab"] if file else None}

    def _save_pretrained(self, *args: Any, **kwargs: Any) -> tuple[str, ...]:
        with _BACKEND_LOCK:
            files = super()._save_pretrained(*args, **kwargs)
            Path(files[-1]).write_text(tokenizer_json(self), encoding="utf-8")
        return files

    def _switch_to_input_mode(self) -> None:
        self._encoding_targets = False
        self._tokenizer.post_processor = processors.TemplateProcessing(single="$A")

    def _switch_to_target_mode(self) -> None:
        self._encoding_targets = True
        self._tokenizer.post_processor = processors.TemplateProcessing(
            single=["$A", "end"], special_tokens=[{"id": "end", "ids": [self.eos_token_id], "tokens": [self.eos_token]}]
        )

    def _encode_plus(self, text: Any, text_pair: Any = None, **kwargs: Any) -> BatchEncoding:
        as_typed = text_pair is not None or kwargs.get("is_split_into_words") or kwargs.get("return_offsets_mapping")
        if as_typed and (self.reverse or self.framed or self.fold_case or {self._source, self._target} != {Spelling()}):
            raise MaskDecError(
                "A tokenizer that reverses, separates or normalises takes no text pairs or split words, "
                "and gives no offsets."
            )
        with _BACKEND_LOCK:
            if not as_typed:
                special_tokens = not kwargs.get("split_special_tokens", self.split_special_tokens)
                # As separate words, since joined again they could spell a special token: ">dap<".
                rows = [row or [""] for row in self._model_tokens(_texts(text), self._encoding_targets, special_tokens)]
                text, kwargs["is_split_into_words"] = rows[0] if isinstance(text, str) else rows, True
            return super()._encode_plus(text, text_pair, **kwargs)

    def _decode(self, token_ids: Any, skip_special_tokens: bool = False, **_unused: Any) -> str:
        """Labels and the Trainer's predictions mark padding with -100."""
        ids = [token_ids] if isinstance(token_ids, int) else token_ids
        ids, pad = ids["input_ids"] if isinstance(ids, dict) else ids, self.pad_token_id
        skipped = {*self.all_special_tokens, *self.working} if skip_special_tokens else ()
        return self._text_of((pad if token == -100 else token for token in ids), skipped)

    def _tokens_of(self, ids: Iterable[int]) -> list[str | None]:
        with _BACKEND_LOCK:
            return list(map(self._tokenizer.id_to_token, ids))

    def _added_tokens(self) -> dict[str, bool]:
        return {token.content: token.special for token in self.added_tokens_decoder.values()}


def _texts(given: Any) -> Sequence[str]:
    texts = given if isinstance(given, list | tuple) else [given]
    for text in (text for text in texts if not isinstance(text, str)):
        raise MaskDecError(f"A text input must be a str or a list of them, not {text!r:.60}.")
    return texts


MaskDecTokenizer.register_for_auto_class()
