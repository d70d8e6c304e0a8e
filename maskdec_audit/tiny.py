"""A small model with random weights and the masks of a large one, made from its config alone.

Fields are recognised by their names, so no architecture needs an entry of its own. Head counts are divided by one
factor, head widths by another and model widths by both, which keeps every ratio that a config may insist on.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from maskdec_audit.configs import WINDOW_FIELDS
from maskdec_audit.errors import AuditError
from maskdec_audit.starting import probing

Settings = dict[str, Any]

MOST_VALUES = 100_000_000  # weights and buffers: 400 MB in single precision
VOCABULARY = 256
WEIGHT_SCALE = 0.1  # at the usual 0.02, a narrow model barely reacts to its context

HIDDEN_SIZE = re.compile(r"hidden_size|d_model|n_embd|emb_dim|embed_dim|hidden_dim")
HEAD_COUNT = re.compile(r"(.*_)?(heads|n_head|num_query_groups)(_per_layer)?")
HEAD_WIDTH = re.compile(r"(.*_)?(head_?dim|head_size|d_head|dim_head|d_kv|kv_channels|rotary_dim)|mrope_section")
MODEL_WIDTH = re.compile(
    rf"(attention_|cross_attention_|encoder_|backbone_)?({HIDDEN_SIZE.pattern})(_global)?"
    r"|(input_|output_)?embedding_(size|dim)|word_embed_proj_dim|lru_width|mamba_d_ssm|axial_pos_embds_dim|ple_embed_dim"
)
LAYER_COUNT = re.compile(
    r"(n|num)_(hidden_|encoder_|decoder_)?layers?|(.*_)?(encoder|decoder)_layers|depth|num_blocks|num_layers_per_stack"
)
LAYER_KINDS = re.compile(r"(layer|block)_types")
LAYER_INDICES = re.compile(r".*(_layers|_layer_ids|_layer_indices|_idxs)")
LAYER_PERIOD = re.compile(
    r".*(_layer_period|_layer_offset|_dense_replace|_dense_layers|_layer_start_index|sparse_step)"
)
TOKEN_ID = re.compile(r".*token_(id|ids|index)|(bos|eos|pad|unk|mask)_index")
# Sizes that need not fit any other, with the most that each may keep.
CEILINGS = {
    re.compile(r".*vocab(_size.*)?"): VOCABULARY,
    re.compile(r".*(intermediate_size|ffn_dim|ffn_hidden_size).*|d_ff|dff|dim_ff|[dn]_inner|feed_forward_size"): 64,
    re.compile(r".*(_rank|d_state|state_size)|hidden_size_per_layer_input"): 16,
    re.compile(r"(moe_)?(n|num)_(local_|routed_)?experts|zero_expert_num"): 4,
    re.compile(r"num_experts_per_tok(en)?|moe_(k|topk|top_k)|top_k_experts"): 2,
    re.compile(r"n_groups?|topk_group|num_expert_group|mamba_n_groups"): 1,
    re.compile("|".join(WINDOW_FIELDS)): 4,  # so that short sequences cross it
}


@dataclass(frozen=True)
class Plan:
    """What to shrink beside the sizes in CEILINGS. Some architectures allow less than others."""

    head_width: int  # the least that a head keeps
    fewer_heads: bool
    rounds_of_layers: int | None  # how often to run through the kinds of layer; None keeps all layers


PLANS = [Plan(*choice) for choice in itertools.product((8, 32), (True, False), (1, 2, None))]


def tiny_model(config: Any, build: Callable[[Any], Any], attention: str | None = None) -> Any:
    """The smallest version of a model that runs. `build` makes a model from a config."""
    failures = []
    for plan in PLANS:
        try:
            small = type(config).from_dict(shrink(config.to_dict(), plan), attn_implementation=attention)
            if lost := _kinds_of_layer(config) - _kinds_of_layer(small):
                raise AuditError(f"it would have no layer of the kind {lost.pop()}")
            return _working_model(small, build)
        except Exception as error:  # a config may refuse a size in any way
            failures.append(error)
    cause = failures[0].__cause__ or failures[0]
    reason = " ".join(f"{type(cause).__name__}: {cause}".split())[:300]
    raise AuditError(f"no small version of this {config.model_type} config runs: {reason}") from failures[0]


def _kinds_of_layer(config: Any) -> set[str]:
    text = config.get_text_config()
    return {str(kind) for name in ("layer_types", "layers_block_type") for kind in getattr(text, name, None) or ()}


def _working_model(config: Any, build: Callable[[Any], Any]) -> Any:
    with torch.device("meta"):
        outline = build(config)
    size = sum(tensor.numel() for tensor in (*outline.parameters(), *outline.buffers()))
    if size > MOST_VALUES:
        raise AuditError(f"it still has {size:,} weights")
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = build(config).eval()
        for weights in model.parameters():
            if weights.is_floating_point() and not weights.any():  # a gate that starts shut would hide its branch
                weights.normal_(std=WEIGHT_SCALE)
    with probing(model):  # raises unless the model runs
        return model


def shrink(settings: Settings, plan: Plan) -> Settings:
    """A config's fields, with smaller sizes and the same kinds of layer, windows and groups of heads."""
    settings = {name: value for name, value in settings.items() if name != "quantization_config"}
    large_ids = sorted({token for token in _numbers(settings, TOKEN_ID, whole=True) if token >= VOCABULARY})
    new_ids = {token: VOCABULARY - 1 - rank % (VOCABULARY // 2) for rank, token in enumerate(large_ids)}
    return _shrink_part(settings, plan, new_ids)


def _shrink_part(part: Settings, plan: Plan, new_ids: dict[int, int]) -> Settings:
    """One part of a model, such as its text model or its image encoder."""
    count_factor, width_factor = _factors(part, plan)

    def resized(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            if _is_part(value):
                return _shrink_part(value, plan, new_ids)
            return {inner: resized(str(inner), each) for inner, each in value.items()}
        if isinstance(value, list):
            return [resized(name, each) for each in value]
        if name in ("dtype", "torch_dtype"):
            return None
        if name in ("initializer_range", "init_std") and value:
            return max(value, WEIGHT_SCALE)
        if type(value) is not int or value <= 0:
            return value
        if TOKEN_ID.fullmatch(name):
            return new_ids.get(value, value)
        factors = {HEAD_COUNT: count_factor, HEAD_WIDTH: width_factor, MODEL_WIDTH: count_factor * width_factor}
        for names, factor in factors.items():
            if names.fullmatch(name):
                return max(1, value // factor)
        return min([value, *(most for names, most in CEILINGS.items() if names.fullmatch(name))])

    part = _with_fewer_layers(part, plan.rounds_of_layers) if plan.rounds_of_layers else part
    return {name: resized(name, value) for name, value in part.items()}


def _is_part(settings: Settings) -> bool:
    return bool(settings.get("model_type")) or any(HIDDEN_SIZE.fullmatch(str(name)) for name in settings)


def _numbers(settings: Settings, names: re.Pattern[str], whole: bool = False) -> Iterator[int]:
    """The positive integers under these names, in one part of a model or in the whole of it."""
    for name, value in settings.items():
        if isinstance(value, dict) and (whole or not _is_part(value)):
            yield from _numbers(value, names, whole)
        elif names.fullmatch(str(name)):
            values = value if isinstance(value, list) else [value]
            yield from (each for each in values if type(each) is int and each > 0)


def _factors(part: Settings, plan: Plan) -> tuple[int, int]:
    """What to divide the head counts by, and what the head widths."""
    counts = [count for count in _numbers(part, HEAD_COUNT) if count > 1]
    hidden = next(_numbers(part, HIDDEN_SIZE), 0)
    widths = list(_numbers(part, HEAD_WIDTH)) or [hidden // max(counts, default=4)]
    if counts and hidden % max(counts) == 0:
        widths.append(hidden // max(counts))

    # Two heads at least, and an even width after a half of it is set aside for rotary positions.
    count_factor = _largest_divisor(counts, least=2) if plan.fewer_heads else 1
    sections = list(_numbers(part, re.compile("mrope_section")))
    widths = [width for width in widths if width and width not in sections]
    width_factor = _largest_divisor([width // 4 for width in widths], least=plan.head_width // 4)
    return count_factor, width_factor


def _largest_divisor(numbers: list[int], least: int) -> int:
    """The largest number that divides them all and leaves each at `least` or more."""
    common = math.gcd(*numbers)
    return max((n for n in range(1, common + 1) if common % n == 0 and min(numbers) // n >= least), default=1)


def _with_fewer_layers(part: Settings, rounds: int) -> Settings:
    """The first layers, up to where each kind of layer has occurred."""
    counts = {name: value for name, value in part.items() if LAYER_COUNT.fullmatch(name) and type(value) is int}
    lists = {name: value for name, value in part.items() if isinstance(value, list) and value}
    per_layer = {name: value for name, value in lists.items() if len(value) in counts.values() and len(value) > 2}
    indices = {name: value for name, value in lists.items() if LAYER_INDICES.fullmatch(name) and name not in per_layer}

    firsts = [1, *_numbers(part, LAYER_PERIOD), *(value[0] for value in indices.values() if type(value[0]) is int)]
    cycles = [value for name, value in lists.items() if LAYER_KINDS.fullmatch(name)]
    for kinds in (*per_layer.values(), *cycles):
        first_of_each = {kinds.index(kind) for kind in kinds}
        if len(first_of_each) <= 5:  # more values than that are numbers, not kinds
            firsts += first_of_each
    kept = (max(firsts) + 1) * rounds

    changes: Settings = {}
    if part.get("num_kv_shared_layers"):  # the last layers reuse the keys of earlier ones of their kind
        changes["num_kv_shared_layers"] = kept
        kept *= 2
    if kept >= max(counts.values(), default=0):
        return part
    changes |= {name: min(count, kept) for name, count in counts.items()}
    changes |= {name: values[:kept] for name, values in per_layer.items()}
    changes |= {name: [n for n in values if type(n) is not int or n < kept] for name, values in indices.items()}
    if overrides := part.get("per_layer_config"):
        changes["per_layer_config"] = {layer: each for layer, each in overrides.items() if int(layer) < kept}
    return part | changes
