"""What a transformers config says about a model. transformers is imported only where there is such a config."""

import sys
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from maskdec_audit.batches import IGNORED, Kind, mostly

# Settings by which a config turns a language model's causal mask off on purpose.
BIDIRECTIONAL = {"is_causal": (False,), "use_bidirectional_attention": (True, "all"), "attn_type": ("bi",)}
# The names under which configs give the length of a window or a chunk.
WINDOW_FIELDS = (
    "sliding_window",
    "sliding_window_size",
    "window_size",
    "attention_window_size",
    "attention_chunk_size",
    "chunk_size",
    "mamba_chunk_size",
)
PLACEHOLDERS = ("image", "video", "audio", "vision_start")  # the roles of tokens that stand for other input


class Config:
    """False, and without sizes or ids, for a model that has no transformers config."""

    def __init__(self, model: Any) -> None:
        config: Any = getattr(model, "config", None)
        self.whole: Any = config if hasattr(config, "get_text_config") else None
        self.text: Any = config.get_text_config() if self else None
        self.settings = config.get_text_config().to_dict() if self else {}
        limit = getattr(self.text, "max_position_embeddings", None)
        self.max_length = limit if isinstance(limit, int) and limit > 0 else sys.maxsize
        self.windows = sorted(size for size in self.sizes(*WINDOW_FIELDS) if 0 < size < self.max_length)

    def __bool__(self) -> bool:
        return self.whole is not None

    def sizes(self, *names: str) -> set[int]:
        """The numbers under these names, for the whole model or for single layers."""
        parts = [self.settings, *(self.settings.get("per_layer_config") or {}).values()]
        aliases = getattr(self.text, "attribute_map", {})
        values = [part.get(aliases.get(name, name)) for part in parts for name in names]
        return {value for value in values if type(value) is int}

    def token_ids(self, *roles: str) -> list[int]:
        """The ids that it gives to roles such as "pad" and "eos"."""
        names = [f"{role}_token_{suffix}" for role in roles for suffix in ("id", "index")]
        values = [getattr(config, name, None) for name in names for config in (self.whole, self.text)]
        ids = [each for value in values for each in (value if isinstance(value, list | tuple) else [value])]
        return [each for each in dict.fromkeys(ids) if isinstance(each, int) and each >= 0]

    @property
    def vocab_size(self) -> int | None:
        """The ids that both stacks know."""
        parts = [self.text, getattr(self.whole, "encoder", None), getattr(self.whole, "decoder", None)]
        names = ("vocab_size", "decoder_vocab_size", "src_vocab_size", "tgt_vocab_size")
        return min((size for part in parts for name in names if (size := getattr(part, name, None))), default=None)

    def kind(self, model: Any, fields: Mapping[str, Any]) -> Kind:
        """`fields` is the user's batch, or empty."""
        from transformers import GenerationMixin
        from transformers.models.auto import modeling_auto

        if self.whole.is_encoder_decoder:
            return "encoder-decoder"
        text = self.text
        generates = any(isinstance(module, GenerationMixin) for module in (model, *getattr(model, "modules", tuple)()))
        if any(getattr(text, name, None) in values for name, values in BIDIRECTIONAL.items()):
            return "decoder" if generates and _holds_its_answer(fields) else "encoder"
        # BERT has a causal and a masked language model; its class or its config says which this is.
        only_causal = text.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and text.model_type not in (
            *modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
            "bert-generation",
        )
        causal = getattr(text, "is_decoder", False) or getattr(text, "causal", only_causal or generates)
        return "decoder" if causal else "encoder"


def _holds_its_answer(fields: Mapping[str, Any]) -> bool:
    """Whether the input holds what is to be predicted: the labels' tokens, or a second type of token after a prompt."""
    ids, labels, types = map(fields.get, ("input_ids", "labels", "token_type_ids"))
    if isinstance(labels, Tensor) and isinstance(ids, Tensor) and labels.shape == ids.shape:
        return mostly(labels == ids, labels != IGNORED)
    return isinstance(types, Tensor) and bool(types.any())
