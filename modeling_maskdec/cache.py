"""What is kept between decoding steps, and all contact with transformers' caches."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import DynamicCache, DynamicLayer, EncoderDecoderCache, StaticLayer
from transformers.modeling_outputs import Seq2SeqLMOutput

from .bands import Pattern
from .counters import ABSENT, Count, Layout
from .positions import Rotation
from .sparse import KeyIndex

# Its name changed within the versions that we support.
CACHE_FIELD = "cache" if "cache" in Seq2SeqLMOutput.__dataclass_fields__ else "past_key_values"
FORGET_EVERY = 32  # steps


class Source(NamedTuple):
    """The encoded source, as the decoder's steps need it."""

    states: Tensor  # [B, S, d_model]
    input_ids: Tensor  # [B, S]
    layout: Layout
    rotation: Rotation | None
    key_index: KeyIndex | None = None


class DecodingState(EncoderDecoderCache):
    """A cache that also knows where its steps stand, and so can forget the keys that no later step will see.

    Under a window, a step then costs the same at any length.
    """

    def __init__(self) -> None:
        super().__init__(DynamicCache(), DynamicCache())
        self.source: Source | None = None
        self.steps: Layout | None = None  # those whose keys are kept
        self.ahead: tuple[Tensor, Tensor] | None = None  # a layout's table, and the vectors of its positions
        self.fed = self.fed_when_forgetting = 0

    def advance(self, decoder: Any, ids: Tensor, padding: Tensor | None) -> tuple[Layout, Layout]:
        """The layout of the new steps that are fed `ids`, and that of all the kept steps, these included."""
        if decoder.narrow.pattern is not None:
            self.forget(decoder.narrow.pattern, decoder.counters)
        if not decoder.reads_ids:  # then one row of the layout serves the whole batch
            ids = torch.full((1, ids.shape[1]), ABSENT, device=ids.device)
        steps = Layout.of_steps(ids, attention_mask=padding, counters=decoder.counters, after=self.steps)
        return steps, self.add(steps)

    def advance_ahead(self, decoder: Any, hidden: Tensor) -> tuple[Layout, Layout, Tensor]:
        """`advance` for steps that no token can change. Many are laid out at once, with their positions' vectors."""
        start, length = self.fed, hidden.shape[1]
        self.fed += length
        if self.ahead is None or self.fed > self.ahead[0].shape[2]:
            layout = Layout.of_range(0, 2 * self.fed + 32, hidden.device)
            self.ahead = (
                layout.table,
                decoder.add_positions(hidden.new_zeros(1, layout.length, hidden.shape[2]), layout),
            )
        table, positions = self.ahead
        self.steps = Layout(table.narrow(2, 0, self.fed))
        return Layout(table.narrow(2, start, length)), self.steps, positions.narrow(1, start, length)

    def add(self, steps: Layout) -> Layout:
        """Returns the kept steps, with these at the end."""
        self.steps = steps if self.steps is None else self.steps.map(lambda kept: torch.cat([kept, steps.table], dim=2))
        self.fed += steps.length
        return self.steps

    def forget(self, pattern: Pattern, counters: Mapping[str, Count]) -> None:
        if self.steps is None or self.fed < self.fed_when_forgetting + FORGET_EVERY:
            return
        self.fed_when_forgetting = self.fed
        needed = still_needed(pattern, counters, self.steps.map(lambda table: table[..., -1:]), self.steps)
        needed[-1] = True  # the next step counts on from it
        kept = needed.nonzero()[:, 0]
        self.steps = self.steps.map(lambda table: table.index_select(2, kept))
        for layer in self.self_attention_cache.layers:
            layer.keys, layer.values = layer.keys.index_select(2, kept), layer.values.index_select(2, kept)

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.fed

    def crop(self, count: int) -> None:
        """Take back the last `-count` steps, of those that were fed last."""
        if count < 0 and self.steps is not None:
            self.self_attention_cache.crop(count)
            self.steps, self.fed = self.steps.map(lambda table: table[..., :count]), self.fed + count

    def reorder_cache(self, rows: Tensor) -> None:
        """A beam continues a beam of the same source, so the source's keys stay as they are."""
        self.self_attention_cache.reorder_cache(rows)
        if self.steps is not None and self.steps.table.shape[0] > 1:
            self.steps = self.steps.map(lambda table: table[rows])

    def batch_select_indices(self, rows: Tensor) -> None:
        self.reorder_cache(rows)
        self.cross_attention_cache.reorder_cache(rows)
        self.source = None


def still_needed(pattern: Pattern, counters: Mapping[str, Count], last: Layout, steps: Layout) -> Tensor:
    """Which `steps` a step after `last` may see. A counter that can start again may be as low as 0 by then."""
    counts = {"position": Count(), "place": Count(), **counters}
    never_fall = {name: last[name] for name, count in counts.items() if not count.restarts}
    least = defaultdict(lambda: torch.zeros_like(last["is_token"]), never_fall)
    return pattern.still_sees(least, steps).any(0)


def cache_field(cache: EncoderDecoderCache | None) -> dict[str, Any]:
    """The keyword that puts a cache into a model output."""
    return {CACHE_FIELD: cache}


def cache_extent(cache: EncoderDecoderCache | None, length: int) -> tuple[int | Tensor, int]:
    """How many steps are cached, and how many keys self-attention gets when `length` more are fed."""
    if cache is None:
        return 0, length
    past = cache.get_seq_length()
    return past.clone() if isinstance(past, Tensor) else past, cache.get_mask_sizes(length, 0)[0]


def all_ids(cache: EncoderDecoderCache, ids: Tensor, layer_count: int) -> Tensor:
    """The cached steps' ids, then `ids`. They are the keys of one more layer, so they follow beams and crops."""
    layers = cache.self_attention_cache.layers
    layers.extend(DynamicLayer() for _ in range(layer_count - len(layers)))
    if len(layers) == layer_count:
        layers.append(StaticLayer(layers[0].max_cache_len) if cache.is_compileable else DynamicLayer())
    column = ids[:, None, :, None].float()  # a cache holds floating-point numbers
    return layers[layer_count].update(column, column)[0][:, 0, :, 0].long()


def cached_source_keys(
    cache: EncoderDecoderCache, attention: Any, source: Tensor, rotation: Rotation | None
) -> tuple[Tensor, Tensor]:
    """The source's keys and values, which a cross-attention projects at the first step only."""
    layer = attention.layer_index
    if cache.is_updated.get(layer):
        stored = cache.cross_attention_cache.layers[layer]
        return stored.keys, stored.values
    cache.is_updated[layer] = True
    return cache.cross_attention_cache.update(*attention.keys_and_values(source, rotation), layer)
