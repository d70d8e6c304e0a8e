"""One way to call any model: a transformers model, a plain module or a function."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn
from transformers import GenerationMixin, PreTrainedConfig
from transformers.models.auto import modeling_auto

from modeling_maskdec.errors import MaskDecError

Kind = Literal["encoder", "decoder", "encoder-decoder"]
Side = Literal["source", "target"]  # an encoder has only a source, a decoder only a target
Outputs = dict[Side, Tensor]  # [batch, position, feature]

SIDES: dict[Kind, tuple[Side, ...]] = {
    "encoder": ("source",),
    "decoder": ("target",),
    "encoder-decoder": ("source", "target"),
}
ID_NAMES = ("input_ids", "decoder_input_ids")
MASK_NAMES = ("attention_mask", "decoder_attention_mask")
# Settings by which a config turns a language model's causal mask off on purpose.
BIDIRECTIONAL = {"is_causal": (False,), "use_bidirectional_attention": (True, "all"), "attn_type": ("bi",)}
# The names under which transformers' configs give the length of a window or a chunk.
WINDOW_FIELDS = (
    "sliding_window",
    "sliding_window_size",
    "window_size",
    "attention_window_size",
    "attention_chunk_size",
    "chunk_size",
    "mamba_chunk_size",
)
CALLING_CONVENTION = (
    "A model is called with token ids [batch, length] (source, then target, for an encoder-decoder), and with 0/1 "
    "masks if it has parameters named attention_mask or decoder_attention_mask. It returns [batch, length, features]."
)


@dataclass(frozen=True)
class Batch:
    ids: dict[Side, Tensor]
    real: dict[Side, Tensor]  # False at padding
    send_masks: bool = True
    arguments: Mapping[str, Any] | None = None  # a collator's own, sent in place of those that the audit would make
    documents: dict[Side, Tensor] = field(default_factory=dict)  # numbered from 0 in each row, if any row has two
    labels: Mapping[str, Any] = field(default_factory=dict)

    def rows(self, rows: slice) -> "Batch":
        return replace(
            self,
            ids={side: ids[rows] for side, ids in self.ids.items()},
            real={side: real[rows] for side, real in self.real.items()},
        )

    def with_side(self, side: Side, ids: Tensor, real: Tensor | None = None) -> "Batch":
        return replace(self, ids=self.ids | {side: ids}, real=self.real | ({} if real is None else {side: real}))


class Subject:
    """The model under audit, with what its config and its signature say about it."""

    def __init__(
        self, model: Callable[..., Any], kind: Kind | None, vocab_size: int | None, pad_token_id: int | None
    ) -> None:
        if not callable(model):
            raise MaskDecError(f"audit_model takes a model or a function, not {type(model).__name__}; load it first")
        self.model = model
        owner = getattr(model, "__self__", model)  # a bound method brings its module along
        self.module = owner if isinstance(owner, nn.Module) else None
        self.name: str = getattr(model, "__name__", type(model).__name__)
        config = getattr(model, "config", None)
        self.config: Any = config if isinstance(config, PreTrainedConfig) else None
        self.text_config: Any = self.config.get_text_config() if self.config else None
        if self.config:
            kind = kind or _kind_of(model, self.config)
            vocab_size = vocab_size or _vocab_size_of(self.config)
        if kind is None or kind not in SIDES or not vocab_size:
            raise MaskDecError(
                f"{self.name} has no transformers config that describes a text model, so audit_model needs vocab_size "
                "and kind ('encoder', 'decoder' or 'encoder-decoder')"
            )
        self.kind, self.vocab_size, self.sides = kind, vocab_size, SIDES[kind]

        if pad_token_id is not None and not 0 <= pad_token_id < vocab_size:
            raise MaskDecError(f"pad_token_id {pad_token_id} is outside the vocabulary of {vocab_size} tokens")
        self.pad_token_id = pad_token_id if pad_token_id is not None else next(iter(self.token_ids("pad")), None)

        self.parameters = _parameters_of(model)
        self.mask_names = {side: name for side, name in zip(self.sides, MASK_NAMES, strict=False) if self.takes(name)}
        weights = next(self.module.parameters(), None) if self.module is not None else None
        self.device = weights.device if weights is not None and not weights.is_meta else torch.device("cpu")

    @property
    def max_length(self) -> int:
        limit = getattr(self.text_config, "max_position_embeddings", None)
        return limit if isinstance(limit, int) and limit > 0 else sys.maxsize

    @property
    def windows(self) -> list[int]:
        """The windows and chunk sizes that the config names, where a sequence can be longer."""
        return sorted(size for size in self.sizes(*WINDOW_FIELDS) if 0 < size < self.max_length)

    def sizes(self, *names: str) -> set[int]:
        """The numbers under these names in the config, for the whole model or for single layers."""
        if not self.config:
            return set()
        settings = self.text_config.to_dict()
        parts = [settings, *(settings.get("per_layer_config") or {}).values()]
        values = [part.get(self.text_config.attribute_map.get(name, name)) for part in parts for name in names]
        return {value for value in values if type(value) is int}

    def token_ids(self, *roles: str) -> list[int]:
        """The ids that the config gives to roles such as "pad" and "eos"."""
        values = [
            getattr(config, f"{role}_token_{suffix}", None)
            for role in roles
            for config in (self.config, self.text_config)
            for suffix in ("id", "index")
        ]
        ids = [each for value in values for each in (value if isinstance(value, list | tuple) else [value])]
        return [each for each in dict.fromkeys(ids) if isinstance(each, int) and 0 <= each < self.vocab_size]

    def takes(self, name: str) -> bool:
        return name in self.parameters or any(each.kind is each.VAR_KEYWORD for each in self.parameters.values())

    def call(self, batch: Batch, **options: Any) -> Any:
        # Copies, since a model may write into its input.
        ids = [batch.ids[side].to(self.device, copy=True) for side in self.sides]
        options = self._arguments(batch) | options
        if self.config and all(map(self.takes, ID_NAMES[: len(ids)])):
            return self.model(**dict(zip(ID_NAMES, ids, strict=False)), **options)
        named = [name for name, each in self.parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
        names = [name for name in named if name not in (*MASK_NAMES, *options)][: len(ids)]
        if len(names) < len(ids):
            return self.model(*ids, **options)
        return self.model(**dict(zip(names, ids, strict=True)), **options)

    def _arguments(self, batch: Batch) -> dict[str, Any]:
        """Everything beside the ids that the model is called with."""
        arguments: dict[str, Any] = {"output_hidden_states": True, "return_dict": True} if self.config else {}
        if batch.arguments is not None:
            arguments |= batch.arguments
        else:
            arguments |= {"use_cache": False} if self.config else {}
            if batch.send_masks:
                arguments |= {name: batch.real[side].long() for side, name in self.mask_names.items()}
        return {
            name: value.to(self.device, copy=True) if isinstance(value, Tensor) else value
            for name, value in arguments.items()
            if self.takes(name)
        }

    def read(self, result: Any, batch: Batch) -> Outputs:
        """The output at each position: the last stack's, and the encoder's too where the model returns it."""
        last = self.sides[-1]
        if isinstance(result, Mapping):
            states = result.get("decoder_hidden_states") or result.get("hidden_states") or [None]
            candidates = {last: [result.get("logits"), result.get("last_hidden_state"), states[-1]]}
            if self.kind == "encoder-decoder":
                candidates = {"source": [result.get("encoder_last_hidden_state")], **candidates}
        else:
            candidates = {last: list(result) if isinstance(result, tuple | list) else [torch.as_tensor(result)]}
        outputs: Outputs = {}
        for side, values in candidates.items():
            shape = batch.ids[side].shape
            for value in values:
                if isinstance(value, Tensor) and value.ndim >= 3 and value.shape[:2] == shape:
                    outputs.setdefault(side, value)
        if last not in outputs:
            raise MaskDecError(f"it returned no tensor of shape {[*batch.ids[last].shape, 'features']}")
        return outputs


def _parameters_of(model: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    model = getattr(model, "_orig_mod", model)  # torch.compile hides the signature
    try:
        return inspect.signature(model.forward if isinstance(model, nn.Module) else model).parameters
    except ValueError:  # compiled code has none
        return {}


def _kind_of(model: Any, config: Any) -> Kind:
    if config.is_encoder_decoder:
        return "encoder-decoder"
    text = config.get_text_config()
    if any(getattr(text, name, None) in values for name, values in BIDIRECTIONAL.items()):
        return "encoder"
    # BERT has a causal and a masked language model; its class or its config says which this is.
    only_causal = text.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and text.model_type not in (
        *modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
        "bert-generation",
    )
    generates = any(isinstance(module, GenerationMixin) for module in (model, *getattr(model, "modules", tuple)()))
    causal = getattr(text, "is_decoder", False) or getattr(text, "causal", only_causal or generates)
    return "decoder" if causal else "encoder"


def _vocab_size_of(config: Any) -> int | None:
    """The ids that both stacks know."""
    parts = [config.get_text_config(), getattr(config, "encoder", None), getattr(config, "decoder", None)]
    names = ("vocab_size", "decoder_vocab_size", "src_vocab_size", "tgt_vocab_size")
    return min((size for part in parts for name in names if (size := getattr(part, name, None))), default=None)
