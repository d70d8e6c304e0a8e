"""`generate()` within the model's domain and each answer's limit, and the way into fast greedy decoding."""

import copy
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, GenerationMixin

from .cache import DecodingState, cache_field
from .configuration_maskdec import MaskDecConfig
from .counters import ABSENT, PROMPT, Layout
from .decoding import decode_greedily
from .domain import Domain, Tokens
from .errors import MaskDecError, MaskDecWarning
from .input_checks import ADDED_TOKEN, answer_limits, check_symbols, source_tokens, warn_of_doubts
from .inputs import CUSTOM_MASKS, PADDING_MASKS, check_source, refuse_unknown_masks, split_mask

Settings = dict[str, Any]

LIMITS = {"max_length", "max_new_tokens"}
OWN_ENDINGS = LIMITS | {"stopping_criteria", "stop_strings", "max_time"}
COPIED_LETTER = (
    "The answer copies a letter that the model has no token for, so ids cannot spell it. Use the pipeline, which can, "
    "or pass allow_unfamiliar=True to get <unk> in its place."
)
TRAINER_MAX_LENGTH = 20  # Seq2SeqTrainer stores all of transformers' defaults as if somebody had chosen them

# Fast decoding takes any source, one whole number for each count and id, and only the default of the others.
SOURCE = {"input_ids", "attention_mask", "segment_ids"}
COUNTS = LIMITS | {"min_new_tokens"}
HANDLED = COUNTS | SOURCE
IGNORED = {"labels", "bos_token_id", "transformers_version"}
TOKEN_IDS = {"decoder_start_token_id", "eos_token_id", "pad_token_id"}
# What transformers' greedy loop does unasked, or does not read.
DEFAULTS = {
    **dict.fromkeys(("do_sample", "early_stopping", "synced_gpus", "remove_invalid_values"), False),
    **dict.fromkeys(("output_attentions", "output_hidden_states", "output_scores", "return_dict_in_generate"), False),
    **dict.fromkeys(("use_cache", "num_beams", "num_beam_groups", "num_return_sequences", "length_penalty"), 1),
    **dict.fromkeys(("temperature", "top_p", "typical_p", "repetition_penalty", "encoder_repetition_penalty"), 1),
    **dict.fromkeys(("min_length", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "diversity_penalty"), 0),
    **{"epsilon_cutoff": 0, "eta_cutoff": 0, "top_k": 50, "assistant_lookbehind": 10, "target_lookbehind": 10},
    **{"num_assistant_tokens": 20, "num_assistant_tokens_schedule": "constant", "assistant_confidence_threshold": 0.4},
}
# Set on the model's config, these are refused, and it is left to transformers to say so.
MISPLACED = vars(GenerationConfig()).keys() - vars(MaskDecConfig()).keys() - {"_from_model_config"}
# With any of these, transformers' loop keeps its own cache, which forgets no step.
NEED_EVERY_STEP = {"cache", "past_key_values", "cache_implementation", "assistant_model", "prompt_lookup_num_tokens"}
NEED_EVERY_STEP |= {"output_attentions", "decoder_segment_ids", "custom_generate", "is_assistant", *CUSTOM_MASKS}


def chosen_limit(model: Any, asked: Settings) -> Settings:
    """Both of `LIMITS` as the caller set them, else as the model stores them. Empty if nobody chose one."""
    stored = generation_fields(model.generation_config)
    if stored.get("max_length") == TRAINER_MAX_LENGTH:
        del stored["max_length"]
    for settings in (asked, stored):
        if any(settings.get(name) is not None for name in LIMITS):
            return {name: settings.get(name) for name in LIMITS}
    return {}


def most_new_tokens(limit: Settings) -> Any:
    return limit["max_length"] - 1 if limit.get("max_new_tokens") is None else limit["max_new_tokens"]


def is_cut(sequences: Tensor, eos_token_id: int | list[int] | Tensor) -> Tensor:
    """Which generated rows stop short of an <eos>."""
    return ~torch.isin(sequences[:, 1:], torch.as_tensor(eos_token_id, device=sequences.device)).any(1)


class MaskDecGenerationMixin(GenerationMixin):
    def generate(
        self,
        inputs: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        *args: Any,
        allow_unfamiliar: bool = False,
        **kwargs: Any,
    ) -> Any:
        """transformers' `generate()`. Plain greedy calls take a faster loop that gives the same tokens.

        A source outside the model's domain raises `MaskDecError`, unless `allow_unfamiliar` is set. An answer that is
        cut by a limit which this call did not set lacks its <eos>, and gets a warning.
        """
        if self.has_trained:
            self.check_record()
        source = self._take_source(inputs, kwargs)
        _move_custom_masks(kwargs, len(source))
        if getattr(getattr(kwargs.get("streamer"), "tokenizer", None), "reverse", False):
            kwargs["streamer"] = _WholeAnswerStreamer(kwargs["streamer"])
        sources = self._checked_sources(source, kwargs, allow_unfamiliar)

        stored = generation_fields(self.generation_config)
        # The model's own config, with Trainer's defaults in it, is no choice even when it is passed.
        asked = ({} if generation_config is self.generation_config else generation_fields(generation_config)) | kwargs
        limit, own_limits = chosen_limit(self, asked), []
        if not limit:
            least = max((stored | asked).get(name) or 0 for name in ("min_length", "min_new_tokens"))
            own_limits = [least + most for most in answer_limits(self.config, sources)]
            limit = {"max_length": None, "max_new_tokens": max(own_limits, default=1)}
        settings = _given(stored | asked | limit)
        # PEFT's prompts and prefixes enter through the method that it replaces, which only transformers' loop calls.
        has_stock_inputs = "prepare_inputs_for_generation" not in vars(self)
        if has_stock_inputs and not args and _is_plain_greedy(settings) and MISPLACED.isdisjoint(vars(self.config)):
            output = self._generate_greedily(settings)
        else:
            if has_stock_inputs and len(args) < 5 and _may_forget(self.config, settings):  # the fifth is an assistant
                kwargs |= cache_field(DecodingState())
            output = super().generate(None, _impose(limit, generation_config, kwargs, stored), *args, **kwargs)

        sequences = getattr(output, "sequences", output)
        if own_limits and sequences.shape[1] > min(own_limits):
            _cut_at_own_limits(sequences, own_limits, settings)
        ends_by_choice = _given(asked).keys() & OWN_ENDINGS or len(args) > 1  # the second is stopping_criteria
        if not ends_by_choice and "eos_token_id" in settings:
            _warn_if_cut(sequences, settings["eos_token_id"])
        if self.config.copies_unknown_letters and not allow_unfamiliar and self.config.unk_token_id in sequences:
            raise MaskDecError(COPIED_LETTER)
        return output

    @staticmethod
    def create_masks_for_generate(attention_mask: Tensor | None = None, **_unused: Any) -> Tensor | None:
        """Under a static cache transformers would build the decoder's mask, but the model builds its own."""
        return attention_mask

    def _take_source(self, inputs: Tensor | None, kwargs: Settings) -> Tensor:
        """Check the source, leave it in `kwargs` in a form that transformers takes, and return it."""
        if inputs is not None and kwargs.setdefault("input_ids", inputs) is not inputs:
            raise MaskDecError("Pass the source as inputs or as input_ids, not as both.")
        if kwargs.get("input_ids") is not None and kwargs.get("inputs_embeds") is not None:
            with torch.no_grad():  # transformers refuses the pair, but masks that read the tokens need it
                kwargs["encoder_outputs"] = self.get_encoder()(**kwargs)
            del kwargs["inputs_embeds"]
        encoded = kwargs.get("encoder_outputs")
        for source in (kwargs.get("input_ids"), kwargs.get("inputs_embeds"), None if encoded is None else encoded[0]):
            if source is not None:
                return check_source(self.config, source)
        raise MaskDecError("Pass input_ids, inputs_embeds or encoder_outputs.")

    def _generate_greedily(self, settings: Settings) -> Tensor:
        with torch.inference_mode():
            sequences = decode_greedily(
                self,
                {name: settings[name] for name in SOURCE & settings.keys()},
                start=settings["decoder_start_token_id"],
                eos=settings["eos_token_id"],
                pad=settings["pad_token_id"],
                least=settings.get("min_new_tokens", 0),
                most=most_new_tokens(settings),
            )
        return sequences.clone()  # an ordinary tensor, which callers may change or train on

    def _checked_sources(self, source: Tensor, kwargs: Settings, allow_unfamiliar: bool) -> Sequence[Tokens]:
        """Each row's symbols, which the encoder's output has too. Of embeddings, only the number is known."""
        if source.is_floating_point():
            table = getattr(kwargs.get("encoder_outputs"), "source_layout", None)
            ids = None if table is None else Layout(table)["ids"]
            if ids is None or ((ids == ABSENT) | (ids == PROMPT)).any():
                return [ADDED_TOKEN * source.shape[1]] * len(source)
            source = ids
        real, rows = source != self.config.pad_token_id, source.tolist()
        if (mask := kwargs.get("attention_mask")) is not None:
            real = mask[:, -source.shape[1] :].bool()  # PEFT puts its prompt in front
        if not real.all():
            rows = list(map(list, map(itertools.compress, rows, real.tolist())))
        sources, domain = source_tokens(self.config, rows), Domain(self.config, [ADDED_TOKEN])
        try:
            for tokens in sources:
                check_symbols(domain, tokens, allow_unfamiliar)
        except MaskDecError:
            self.check_record()  # the domain may be that of other weights
            if (self.config.domain or {}) == domain.fields:
                raise
            return self._checked_sources(source, kwargs, allow_unfamiliar)
        if not allow_unfamiliar:
            warn_of_doubts(domain, sources)
        return sources


class _WholeAnswerStreamer:
    """Holds tokens back until the end. A text streamer only appends, but a reversed answer grows at its front."""

    def __init__(self, streamer: Any) -> None:
        self.streamer = streamer
        self.steps: list[Tensor] = []

    def put(self, tokens: Tensor) -> None:
        self.steps.append(tokens.view(len(tokens), -1))

    def end(self) -> None:
        if getattr(self.streamer, "skip_prompt", False):
            self.streamer.put(self.steps.pop(0))
        self.streamer.put(torch.cat(self.steps, dim=1))
        self.streamer.end()


def _given(settings: Settings) -> Settings:
    return {name: value for name, value in settings.items() if value is not None}


def generation_fields(config: GenerationConfig | None) -> Settings:
    fields = {} if config is None else vars(config)
    return {name: value for name, value in fields.items() if value is not None and not name.startswith("_")}


def _differs(value: Any, other: Any) -> bool:
    """Anything but a plain value counts as different: tensors do not compare to one truth."""
    return not (isinstance(value, int | float | str) and isinstance(other, int | float | str) and value == other)


def _move_custom_masks(kwargs: Settings, batch_size: int) -> None:
    """transformers' loop takes the two `attention_mask`s for padding, so 4-D ones go under their other names."""
    refuse_unknown_masks(kwargs)
    for name, custom_name in zip(PADDING_MASKS, CUSTOM_MASKS, strict=False):
        padding, custom = split_mask(kwargs.pop(name, None), kwargs.pop(custom_name, None))
        kwargs.update(_given({name: padding, custom_name: custom}))
    for name in CUSTOM_MASKS:
        if (custom := kwargs.get(name)) is not None and custom.ndim == 4 and len(custom) == 1:
            kwargs[name] = custom.expand(batch_size, -1, -1, -1)  # beams repeat each row


def _impose(
    limit: Settings, config: GenerationConfig | None, kwargs: Settings, stored: Settings
) -> GenerationConfig | None:
    """Put the limit where transformers takes it without complaint: in the caller's config if there is one."""
    if config is None or kwargs.keys() & LIMITS or ("max_new_tokens" in stored and limit["max_new_tokens"] is None):
        kwargs.update(limit)  # only a keyword can switch a stored limit off
        return config
    config = copy.copy(config)
    vars(config).update(limit)
    return config


def beyond_greedy(settings: Settings) -> list[str]:
    """The names of the settings that ask for more than the likeliest token at each step."""
    others = settings.keys() - HANDLED - IGNORED - TOKEN_IDS
    return sorted(name for name in others if _differs(settings[name], DEFAULTS.get(name)))


def _is_plain_greedy(settings: Settings) -> bool:
    return (
        not beyond_greedy(settings)
        and all(type(settings.get(name)) is int for name in TOKEN_IDS | (COUNTS & settings.keys()))
        and "input_ids" in settings
        and settings["input_ids"].numel() > 0
        and most_new_tokens(settings) > 0
    )


def _may_forget(config: MaskDecConfig, settings: Settings) -> bool:
    has_patterns = config.decoder_pattern is not None or config.cross_pattern is not None
    needs = [name for name in NEED_EVERY_STEP & settings.keys() if settings[name] is not False]
    return has_patterns and not needs and settings.get("use_cache", config.use_cache)


def _cut_at_own_limits(sequences: Tensor, limits: list[int], settings: Settings) -> None:
    """A batch runs to the largest limit. No row may gain by that, or its answer would depend on its neighbours."""
    prefix = settings["decoder_input_ids"].shape[1] if "decoder_input_ids" in settings else 0
    last = sequences.new_tensor(limits).repeat_interleave(len(sequences) // len(limits)) + prefix
    beyond = torch.arange(sequences.shape[1], device=sequences.device) > last[:, None]
    sequences.masked_fill_(beyond, settings.get("pad_token_id", 0))


def _warn_if_cut(sequences: Tensor, eos_token_id: int | list[int]) -> None:
    if is_cut(sequences, eos_token_id).any():
        warnings.warn(
            f"An answer was cut after {sequences.shape[1] - 1:,} tokens, before the model ended it. "
            "Pass max_new_tokens to allow more.",
            MaskDecWarning,
            stacklevel=3,
        )
