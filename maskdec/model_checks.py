"""What `load_model` checks beyond the code that travels with a model, before it spends memory on the weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import torch
from safetensors import SafetensorError, safe_open

from modeling_maskdec.configuration_maskdec import PATTERN_FIELDS, Length, MaskDecConfig, described, fits
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.modeling_maskdec import MaskDecForConditionalGeneration

# The fields that shape the answers. A default must not stand in for a lost one.
REQUIRED_FIELDS = (
    *("format_version", "num_attention_heads", "pre_norm", "positions", "segment_token_id", "offset_bias", "null_key"),
    *("vocabulary", "counters", "row_for_each_token_before", *PATTERN_FIELDS),
)
Count = Annotated[int, range(2**28)]
GENERATION_KINDS: dict[str, Any] = {
    **dict.fromkeys(("max_length", "max_new_tokens", "num_beams", "num_return_sequences"), Length),
    **dict.fromkeys(("min_length", "min_new_tokens", "top_k", "no_repeat_ngram_size"), Count),
    **dict.fromkeys(("temperature", "top_p", "repetition_penalty", "length_penalty", "max_time"), float),
    **dict.fromkeys(("do_sample", "use_cache", "output_attentions", "output_hidden_states", "output_scores"), bool),
}


def check_config_is_whole(stored: Mapping[str, Any]) -> None:
    for name in REQUIRED_FIELDS:
        if name not in stored:
            raise MaskDecError(f"config.json lacks {name}")


def check_generation_settings(stored: Mapping[str, Any], config: MaskDecConfig) -> None:
    """transformers checks few of them, and fails on the others in the middle of `generate()`."""
    token = Annotated[int, range(config.vocab_size)]
    for name, value in stored.items():
        names_tokens = name.endswith(("_token_id", "suppress_tokens"))
        kind = token if names_tokens else GENERATION_KINDS.get(name, Any)
        for one in value if names_tokens and isinstance(value, list) else [value]:
            if value is not None and not fits(one, kind):
                raise MaskDecError(f"in generation_config.json, {name} must be {described(kind)}, not {one!r:.50}")


def check_weights(file: Path, config: MaskDecConfig) -> None:
    with torch.device("meta"):
        expected = MaskDecForConditionalGeneration(config).state_dict()
    file.open("rb").close()  # safetensors reports an unreadable file as missing
    try:
        with safe_open(file, "pt") as weights:
            found = {name: weights.get_tensor(name) for name in weights.offset_keys()}
    except SafetensorError as error:
        raise MaskDecError(f"model.safetensors is truncated or damaged ({error})") from error
    shared = expected.keys() & found.keys()
    faults = {
        "missing": expected.keys() - shared,
        "of the wrong shape": {name for name in shared if found[name].shape != expected[name].shape},
        "left over": found.keys() - shared,
    }
    for fault, names in faults.items():
        if names:
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            raise MaskDecError(f"model.safetensors does not fit config.json; weights {fault}: {min(names)}{more}")
    for name, tensor in found.items():
        if not tensor.is_floating_point() or not tensor.isfinite().all():
            raise MaskDecError(f"in model.safetensors, {name} does not hold finite floating-point numbers")
