"""The model's settings, as `config.json` stores them."""

from collections.abc import Callable, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from transformers import PreTrainedConfig

from .bands import Pattern
from .counters import BUILT_IN, Count, names_with, token_ids
from .domain import check_domain
from .errors import MaskDecError
from .patterns import Segments, Strided, parse_counter, parse_pattern
from .spelling import DEFAULT_VOCABULARY, FIXED_TOKENS, STEP

FORMAT_VERSION = 3
# Each attention's queries and keys.
SIDES = {"encoder": ("source", "source"), "decoder": ("steps", "steps"), "cross": ("steps", "source")}
PATTERN_FIELDS = tuple(f"{attention}_{kind}" for kind in ("pattern", "bias") for attention in SIDES)
DTYPES = ("float32", "bfloat16", "float16", "float64")
MOST_OFFSETS = 2**20
WALKING_COUNTERS = {"source": ("part",), "steps": ("head", "run")}

Width = Annotated[int, range(1, 2**16 + 1)]
Length = Annotated[int, range(1, 2**28 + 1)]
TokenId = Annotated[int, range(2**24)]


class MaskDecConfig(PreTrainedConfig):
    """The shape, positions and mask patterns of a model. docs/model.md describes each field."""

    model_type = "maskdec"
    keys_to_ignore_at_inference = ["cache", "past_key_values"]
    attribute_map = {"hidden_size": "d_model", "num_hidden_layers": "encoder_layers"}

    vocab_size: Annotated[int, range(1, 2**24 + 1)] = len(DEFAULT_VOCABULARY)
    vocabulary: list[str] | None = None  # the tokens in the order of their ids, for patterns that spell them
    d_model: Width = 64
    encoder_layers: Annotated[int, range(1025)] = 2
    decoder_layers: Annotated[int, range(1, 1025)] = 2
    num_attention_heads: Width = 4
    ffn_dim: Width = 256
    dropout: float = 0.0
    pre_norm: bool = True

    positions: Literal["sinusoidal", "rotary", "alibi", "learned", "none"] = "sinusoidal"
    learned_positions: Annotated[int, range(1, 2**20 + 1)] = 512
    place_embeddings: Annotated[int, range(2**20 + 1)] = 0
    counters: dict[str, str] | None = None
    encoder_pattern: str | None = None
    decoder_pattern: str | None = None
    cross_pattern: str | None = None
    segment_token_id: TokenId | None = None
    null_key: bool = False
    offset_bias: bool = False
    encoder_bias: str | None = None
    decoder_bias: str | None = None
    cross_bias: str | None = None
    initial_offset_bias: Literal["random", "near"] = "random"

    max_source_length: Length = 4096
    max_symbols_per_letter: Width | None = None  # if set, the decoder walks through the source: see walking.py
    copies_unknown_letters: bool = False
    row_for_each_token_before: str | None = None
    max_working_length: Length = 2_100_000
    warn_on_long_input: bool = True
    trained_source_length: Annotated[int, range(2**28 + 1)] | None = None
    trained_target_length: Annotated[int, range(2**28 + 1)] | None = None
    trained_operands: dict[str, list[int]] | None = None
    trained_columns: dict[str, str | int] | None = None
    trained_temperature: float | None = None
    trained_tokenizer: dict[str, Any] | None = None
    trained_task: dict[str, Any] | None = None
    trained_growth: Annotated[int, range(1, 9)] | None = None
    domain: dict[str, Any] | None = None
    trained_weights: list[str] | None = None  # checksums of the weights that were measured: see record.py

    pad_token_id: TokenId = 12
    unk_token_id: TokenId = 13
    bos_token_id: TokenId = 14
    eos_token_id: TokenId = 15
    decoder_start_token_id: TokenId = 14
    use_cache: bool = True
    is_encoder_decoder: bool = True
    tie_word_embeddings: bool = False
    format_version: Length = FORMAT_VERSION

    def __post_init__(self, **kwargs: Any) -> None:
        kwargs.pop("transformers_weights", None)  # it can point from_pretrained at a pickle
        if isinstance(self.dtype, str | int | float | list):  # transformers looks the name up in torch
            self._require("dtype", self.dtype in DTYPES, f"one of {', '.join(DTYPES)}")
        super().__post_init__(**kwargs)
        self.validate()

    def __setattr__(self, name: str, value: Any) -> None:
        # By their methods, since what another copy of this code made is no instance of our classes.
        if name in PATTERN_FIELDS and hasattr(value, "bands"):
            value = repr(value)
        if name == "counters" and isinstance(value, dict):
            value = {key: repr(count) if hasattr(count, "of_steps") else count for key, count in value.items()}
        super().__setattr__(name, value)

    def tokens(self) -> Sequence[str]:
        """The tokens that can be spelled. Without a `vocabulary`, only the default one's are known."""
        return self.vocabulary or (DEFAULT_VOCABULARY if self.vocab_size == len(DEFAULT_VOCABULARY) else FIXED_TOKENS)

    def pattern(self, field: str) -> Pattern | None:
        text = getattr(self, field)
        return None if text is None else self._parsed(field, parse_pattern, text)

    def bias(self, attention: str) -> Pattern | None:
        """The pattern whose offsets have learned biases. All the keys outside a bias setting share the first."""
        if (bias := self.pattern(f"{attention}_bias")) is not None:
            return Strided(1) | bias
        return self.pattern(f"{attention}_pattern") if self.offset_bias else None

    def pattern_parts(self, *fields: str) -> list[Pattern]:
        patterns = [self.pattern(field) for field in fields or PATTERN_FIELDS]
        return [part for pattern in patterns if pattern is not None for part in pattern.parts()]

    def packs_examples(self) -> bool:
        return Segments() in self.pattern_parts(*PATTERN_FIELDS[: len(SIDES)])

    def coordinates_read(self, side: str) -> set[str]:
        """What patterns and biases read of the `source` or of the decoder's `steps`."""
        names = set(WALKING_COUNTERS[side] if self.max_symbols_per_letter else ())
        names |= {"copies"} if self.copies_unknown_letters and side == "steps" else set()
        names |= {"place"} if self.place_embeddings else set()
        for attention, sides in SIDES.items():
            for part in self.pattern_parts(f"{attention}_pattern", f"{attention}_bias"):
                names |= {name for one, read in zip(sides, part.reads(), strict=True) if one == side for name in read}
        return names

    def counters_of(self, side: str) -> dict[str, Count]:
        read, counters = self.coordinates_read(side), sorted((self.counters or {}).items())
        return {name: parse_counter(text, self.tokens()) for name, text in counters if name in read}

    @property
    def source_marks(self) -> list[str]:
        """The source tokens that add keys for every query: global ones, and those that restart a counter."""
        parts = self.pattern_parts("encoder_pattern", "cross_pattern")
        marks = {token for part in parts for token in getattr(part, "tokens", ())}
        marks.update(*(token_ids(count.since) for count in self.counters_of("source").values()))
        reads_places = "place" in self.coordinates_read("source")  # which start again after any token but a digit
        return [
            one for index, one in enumerate(self.tokens()) if index in marks or (reads_places and not one.isdigit())
        ]

    def reads_ids(self, side: str) -> bool:
        """Whether the masks or positions of the `source`, or of the decoder's `steps`, depend on its tokens."""
        read = self.coordinates_read(side)
        by_source = side == "source" and ("place" in read or self.segment_token_id is not None)
        return by_source or "ids" in read or bool(self.counters_of(side))

    def validate(self) -> None:
        if type(self.format_version) is int and self.format_version > FORMAT_VERSION:
            raise MaskDecError(
                f"This model has format version {self.format_version}, and this code reads up to {FORMAT_VERSION}. "
                "Upgrade maskdec."
            )
        for name, kind in MaskDecConfig.__annotations__.items():
            self._require(name, fits(getattr(self, name), kind), described(kind))
        self._require("is_encoder_decoder", self.is_encoder_decoder, "true")
        self._require("dropout", 0 <= self.dropout < 1, "from 0 to below 1")
        temperature = self.trained_temperature
        self._require("trained_temperature", temperature is None or 0 < temperature < 1e6, "above 0, or null")
        heads = self.num_attention_heads
        self._require("d_model", self.d_model % heads == 0, f"a multiple of num_attention_heads ({heads})")
        pair = {"sinusoidal": 2, "rotary": 2 * heads}.get(self.positions, 1)
        self._require("d_model", self.d_model % pair == 0, f"a multiple of {pair} for {self.positions} positions")
        for name in ("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id", "segment_token_id"):
            self._require(name, (getattr(self, name) or 0) < self.vocab_size, f"below vocab_size ({self.vocab_size})")
        mark = self.row_for_each_token_before
        self._require("row_for_each_token_before", mark is None or mark in self.tokens(), "a token of the vocabulary")
        can_walk = STEP in self.tokens() or self.max_symbols_per_letter is None
        self._require("max_symbols_per_letter", can_walk, f"null in a model whose vocabulary lacks {STEP}")
        check_domain(self)
        self._validate_patterns()

    def _validate_patterns(self) -> None:
        counters = {name: self._parsed("counters", parse_counter, text) for name, text in (self.counters or {}).items()}
        for name in counters.keys() & {*BUILT_IN, "before", "after"}:
            raise MaskDecError(f"counters: the name {name} is taken. Choose another.")
        for name in ("counters", *PATTERN_FIELDS):
            parts: list[Any] = list(counters.values()) if name == "counters" else self.pattern_parts(name)
            tokens = [token for part in parts for field in ("tokens", "since") for token in getattr(part, field, ())]
            self._require(name, all(token < self.vocab_size for token in tokens), "about tokens of the vocabulary")
        for name in (self.coordinates_read("source") | self.coordinates_read("steps")) - set(names_with(counters)):
            raise MaskDecError(f"A pattern reads the counter {name}, which `counters` does not declare.")
        for name in (name for name, count in self.counters_of("steps").items() if count.from_end):
            raise MaskDecError(f"The decoder cannot read {name}: it counts from the end, which is not written yet.")
        if self.offset_bias and not self.pattern_parts():
            raise MaskDecError("offset_bias learns a bias for each offset of a pattern, but no pattern is set.")
        for attention in SIDES:
            if (bias := self.bias(attention)) is not None and bias.offset_count() > MOST_OFFSETS:
                raise MaskDecError(f"The {attention} bias has more than {MOST_OFFSETS:,} offsets.")

    def _parsed(self, field: str, parse: Callable[[str, Sequence[str]], Any], text: str) -> Any:
        try:
            return parse(text, self.tokens())
        except MaskDecError as error:
            raise MaskDecError(f"{field}: {error}") from None

    def _require(self, name: str, holds: bool, expectation: str) -> None:
        if not holds:
            raise MaskDecError(f"{name} must be {expectation}, not {getattr(self, name)!r:.100}.")


def fits(value: Any, kind: Any) -> bool:
    """Whether a value from JSON is of an annotated type."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return any(fits(value, part) for part in parts)
    if origin is Annotated:
        return fits(value, parts[0]) and value in parts[1]
    if origin is Literal:
        return value in parts
    if origin in (list, Sequence):
        return isinstance(value, list | tuple) and all(fits(item, parts[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(fits(k, parts[0]) and fits(v, parts[1]) for k, v in value.items())
    if kind in (int, float):
        return isinstance(value, int | kind) and not isinstance(value, bool)
    return kind is Any or isinstance(value, kind)


def described(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return " or ".join(map(described, parts))
    if origin is Annotated:
        return f"a whole number from {parts[1][0]} to {parts[1][-1]:,}"
    if origin is Literal:
        return f"one of {', '.join(parts)}"
    return {bool: "true or false", float: "a number", str: "text", NoneType: "null"}.get(kind, f"a {kind}")


MaskDecConfig.register_for_auto_class()
