"""Finds out before training whether the masks hide something that the answers depend on.

Each token gets a number that stands for all that can reach it: first its id and its position encoding, and after each
attention also the numbers and offsets of the keys that it sees. Two steps with the same number have the same logits
under any weights. If they must write different tokens, no training can get both right.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from maskdec.tasks import Task
from maskdec.training.batches import IGNORED, Examples
from modeling_maskdec.configuration_maskdec import PATTERN_FIELDS, MaskDecConfig
from modeling_maskdec.counters import Layout
from modeling_maskdec.errors import MaskDecError, MaskDecWarning
from modeling_maskdec.input_checks import quoted
from modeling_maskdec.inputs import lay_out_source
from modeling_maskdec.masks import is_causal
from modeling_maskdec.modeling_maskdec import MaskDecForConditionalGeneration
from modeling_maskdec.narrowing import Narrowing
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer

MOST_ROWS = 1000
MOST_PAIRS = 1_000_000  # of a query and a key, over all the rows that are checked
TOLERATED_SHARE = 0.02  # of the rows: real data has a few that nothing explains


def check_masks(
    model: MaskDecForConditionalGeneration, tokenizer: MaskDecTokenizer, examples: Examples, task: Task
) -> None:
    """Refuse a model that cannot see its input. Warn of one that cannot fit its data, which may be a control."""
    inputs = _sample(examples)
    if inputs is None:
        return
    sources, labels = inputs
    fed = model.prepare_decoder_input_ids_from_labels(labels)
    unused = "".join(_unused_tokens(model.config, tokenizer, torch.cat([sources, fed], dim=1)))
    numbers, sees_source = step_numbers(model, sources, fed)
    if not sees_source:
        raise MaskDecError(
            f"no step sees the source: model.cross_pattern `{model.config.cross_pattern}` hides every token of inputs "
            f"such as {_text(tokenizer, sources[0])}.{unused} {task.mask_advice()}"
        )

    rows, steps = (labels != IGNORED).nonzero(as_tuple=True)
    wanted = labels[rows, steps]
    leader = _leaders(numbers[rows, steps], wanted)
    (outvoted,) = (wanted != wanted[leader]).nonzero(as_tuple=True)
    if len(rows[outvoted].unique()) > TOLERATED_SHARE * len(labels):
        first, second = (
            f"step {steps[index]} of {_text(tokenizer, sources[rows[index]])}, which must write "
            f"{tokenizer.symbol(tokenizer.convert_ids_to_tokens(int(wanted[index])))!r}"
            for index in (outvoted[0], leader[outvoted[0]])
        )
        warnings.warn(
            f"these masks and positions cannot fit the data: under any weights, {first}, looks the same as {second}."
            f"{unused} {task.mask_advice()}",
            MaskDecWarning,
            stacklevel=2,
        )


def step_numbers(model: MaskDecForConditionalGeneration, sources: Tensor, fed: Tensor) -> tuple[Tensor, bool]:
    """The [B, T] numbers of the decoder steps that are fed `fed`, and whether any step sees a source token."""
    config, encoder, decoder = model.config, model.model.encoder, model.model.decoder
    source, steps = lay_out_source(encoder, sources)[0], Layout.of_steps(fed, counters=decoder.counters)
    encoded, decoded = _embedded(config, sources, source), _embedded(config, fed, steps)
    within_source = _links(config, encoder.narrow, source, source)
    within_steps = _links(config, decoder.narrow, steps, steps)
    across = _links(config, decoder.narrow_cross, steps, source)
    for _ in encoder.layers:
        encoded = _attend(encoded, encoded, *within_source)
    for _ in decoder.layers:
        decoded = _attend(_attend(decoded, decoded, *within_steps), encoded, *across)
    return decoded, bool((across[0] & (fed != config.pad_token_id)[..., None]).any())


def _embedded(config: MaskDecConfig, ids: Tensor, layout: Layout) -> Tensor:
    numbers = _mix(ids, layout["position"] * (config.positions in ("sinusoidal", "learned")))
    return _mix(numbers, (layout["place"] + 1).clamp(0, config.place_embeddings))


def _links(config: MaskDecConfig, narrowing: Narrowing, query: Layout, key: Layout) -> tuple[Tensor, Tensor]:
    """Which keys each query sees, and a number for what it knows of where they stand. Both broadcast to [B, T, S]."""
    rows, columns = query.as_rows(), key.as_columns()
    visible = columns["is_token"].bool() & (is_causal(rows["order"], columns["order"]) if narrowing.causal else True)
    mask = narrowing.densely(visible[:, None], query, key)
    distance = rows["position"] - columns["position"]
    distance = distance.abs() if narrowing.alibi_heads else distance * (config.positions == "rotary")
    allowed = visible if mask.allowed is None else mask.allowed[:, 0]
    return allowed, distance if mask.offsets is None else _mix(distance, mask.offsets)


def _attend(queries: Tensor, keys: Tensor, allowed: Tensor, relation: Tensor) -> Tensor:
    return _mix(queries, (_mix(keys[:, None], relation) * allowed).sum(-1))  # a sum, since the keys have no order


def _mix(first: Tensor, second: Tensor) -> Tensor:
    """A 64-bit hash of two numbers."""
    mixed = (first + 1) * 0x2545F4914F6CDD1D + second
    mixed = (mixed ^ (mixed >> 31)) * 0x5851F42D4C957F2D
    return (mixed ^ (mixed >> 29)) * 0x14057B7EF767814F


def _leaders(numbers: Tensor, wanted: Tensor) -> Tensor:
    """For each step, the index of one with the same number that wants the token which most of them do."""
    _, choice, counts = _mix(numbers, wanted).unique(return_inverse=True, return_counts=True)
    group = numbers.unique(return_inverse=True)[1]
    votes = counts[choice] * len(numbers) + torch.arange(len(numbers))
    return torch.zeros_like(votes).scatter_reduce(0, group, votes, "amax")[group] % len(numbers)


def _sample(examples: Examples) -> tuple[Tensor, Tensor] | None:
    """The sources and the labels of some short rows. A source comes once, since it may have several answers."""
    examples = examples[: 4 * MOST_ROWS]
    order = examples.by_length()[:MOST_ROWS]
    lengths = examples.sources.lengths[order] + examples.targets.lengths[order]
    order = order[lengths**2 * torch.arange(1, len(order) + 1) <= MOST_PAIRS]
    if len(order) == 0:
        return None
    inputs = examples[order].model_inputs(torch.device("cpu"))
    rows = list({tuple(source): row for row, source in enumerate(inputs["input_ids"].tolist())}.values())
    return inputs["input_ids"][rows], inputs["labels"][rows]


def _unused_tokens(config: MaskDecConfig, tokenizer: MaskDecTokenizer, ids: Tensor) -> Iterator[str]:
    """A sentence for each token that patterns or counters rely on, and that the data lacks."""
    parts: dict[str, list[Any]] = {f"model.{name}": config.pattern_parts(name) for name in PATTERN_FIELDS}
    parts["model.counters"] = [*config.counters_of("source").values(), *config.counters_of("steps").values()]
    present, naming = set(ids.unique().tolist()), dict[int, str]()
    for name, patterns in parts.items():
        for pattern in patterns:
            naming |= dict.fromkeys([*getattr(pattern, "tokens", ()), *getattr(pattern, "since", ())], name)
    for token in sorted(naming.keys() - present):
        yield f" {naming[token]} names the token {tokenizer.convert_ids_to_tokens(token)!r}, which never occurs."


def _text(tokenizer: MaskDecTokenizer, ids: Tensor) -> str:
    return quoted(tokenizer.decode(ids[ids != tokenizer.pad_token_id].tolist()))
