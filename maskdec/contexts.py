"""Counts which steps look alike. A step's *context* is all that its masks let it see, as one hashed number.

Steps in one context get the same logits under any weights. If they must write different tokens, no training can get
both right. The check before training, the search for masks and `maskdec prove` all count in this way.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from modeling_maskdec.counters import Layout
from modeling_maskdec.inputs import lay_out_source
from modeling_maskdec.masks import is_causal
from modeling_maskdec.narrowing import Narrowing

Array = NDArray[np.int64]


class Tally:
    """For each step: its `context` from 0 up, how many steps `share` that, and how many of those `agree` with it."""

    def __init__(self, contexts: Array, wanted: Array) -> None:
        bits = int(wanted.max()).bit_length()
        votes = contexts << bits | wanted
        order = votes.argsort()
        self.wanted, votes = wanted, votes[order]
        self.context, self.share = _runs(votes >> bits, order)
        self.agree = _runs(votes, order)[1]

    @property
    def count(self) -> int:
        return int(self.context.max()) + 1

    def conflict(self) -> NDArray[np.float64]:
        """For each step, the share of the others in its context that want another token."""
        return (self.share - self.agree) / np.maximum(self.share - 1, 1)

    def leaders(self, votes: Array | None = None) -> Array:
        """For each step, the index of one in its context that wants the token with the most votes."""
        steps = len(self.wanted)
        best = np.zeros(self.count, np.int64)
        np.maximum.at(best, self.context, (self.agree if votes is None else votes) * steps + np.arange(steps))
        return best[self.context] % steps


def _runs(ranked: Array, order: Array) -> tuple[Array, Array]:
    """Number the runs of equal values. Returns each value's run and its length, in the order before sorting."""
    runs = np.zeros_like(order)
    runs[order[1:]] = (ranked[1:] != ranked[:-1]).cumsum()
    return runs, np.bincount(runs)[runs]


class _Attention(NamedTuple):
    """Which keys each query sees, and a number for what it knows of where they stand. Both broadcast to [B, T, S]."""

    allowed: Tensor
    relation: Tensor
    queries: Layout
    keys: Layout
    can_lose_keys: bool  # it has a pattern, and no null key


def step_contexts(model: Any, sources: Tensor, fed: Tensor) -> Tensor:
    """The [B, T] contexts of the decoder steps that are fed `fed`.

    A token's number starts from its id and its position encoding. Each attention mixes in those of its keys.
    """
    config, (within_source, within_steps, across) = model.config, _attentions(model, sources, fed)
    encoded, decoded = _embedded(config, sources, across.keys), _embedded(config, fed, across.queries)
    for _ in range(config.encoder_layers):
        encoded = _attend(encoded, encoded, within_source)
    for _ in range(config.decoder_layers):
        decoded = _attend(_attend(decoded, decoded, within_steps), encoded, across)
    return decoded


def sees_source(model: Any, sources: Tensor, fed: Tensor) -> bool:
    return bool((_attentions(model, sources, fed)[2].allowed & (fed != model.config.pad_token_id)[..., None]).any())


def loses_keys(model: Any, sources: Tensor, fed: Tensor) -> bool:
    """Whether a pattern shows some queries fewer keys than others, and no token that comes only once anchors them."""
    if model.config.positions in ("sinusoidal", "learned"):  # no two keys are the same
        return False
    for allowed, relation, queries, keys, can_lose_keys in _attentions(model, sources, fed):
        ranked = keys["ids"].sort().values
        is_anchor = ~torch.isin(keys["ids"], ranked[:, 1:][ranked[:, 1:] == ranked[:, :-1]])
        is_adrift = allowed.any(-1) & ~(allowed & is_anchor[:, None]).any(-1)
        shapes = (_mix(relation, relation) * allowed).sum(-1)
        if can_lose_keys and len(shapes[is_adrift & (queries["ids"] != model.config.pad_token_id)].unique()) > 1:
            return True
    return False


def _attentions(model: Any, sources: Tensor, fed: Tensor) -> list[_Attention]:
    """The encoder's, the decoder's and the cross-attention."""
    config, encoder, decoder = model.config, model.model.encoder, model.model.decoder
    source, steps = lay_out_source(encoder, sources)[0], Layout.of_steps(fed, counters=decoder.counters)

    def attention(narrow: Narrowing, queries: Layout, keys: Layout) -> _Attention:
        rows, columns = queries.as_rows(), keys.as_columns()
        visible = columns["is_token"].bool() & (is_causal(rows["order"], columns["order"]) if narrow.causal else True)
        mask = narrow.densely(visible[:, None], queries, keys)
        distance = rows["position"] - columns["position"]
        distance = distance.abs() if narrow.alibi_heads else distance * (config.positions == "rotary")
        allowed = visible if mask.allowed is None else mask.allowed[:, 0]
        relation = distance if mask.offsets is None else _mix(distance, mask.offsets)
        return _Attention(allowed, relation, queries, keys, narrow.pattern is not None and not config.null_key)

    sides = (encoder.narrow, source, source), (decoder.narrow, steps, steps), (decoder.narrow_cross, steps, source)
    return [attention(*side) for side in sides]


def _embedded(config: Any, ids: Tensor, layout: Layout) -> Tensor:
    numbers = _mix(ids, layout["position"] * (config.positions in ("sinusoidal", "learned")))
    return _mix(numbers, (layout["place"] + 1).clamp(0, config.place_embeddings))


def _attend(queries: Tensor, keys: Tensor, attention: _Attention) -> Tensor:
    keys, allowed = keys[:, None], attention.allowed
    seen = (_mix(keys, attention.relation) * allowed).sum(-1)  # a sum, since the keys have no order
    if attention.can_lose_keys:  # any weighted mean of equal keys is that key, however many there are
        greatest = keys.where(allowed, -(2**63)).amax(-1)
        seen = seen.where((allowed & (keys != greatest[..., None])).any(-1), greatest)
    return _mix(queries, seen)


def _mix(first: Tensor, second: Tensor) -> Tensor:
    """A 64-bit hash of two numbers."""
    mixed = (first + 1) * 0x2545F4914F6CDD1D + second
    mixed = (mixed ^ (mixed >> 31)) * 0x5851F42D4C957F2D
    return (mixed ^ (mixed >> 29)) * 0x14057B7EF767814F
