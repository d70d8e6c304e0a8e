"""The encoder and the decoder: positions and masks are made once here, and the layers share them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from .cache import DecodingState, Source, all_ids, cache_extent
from .configuration_maskdec import MaskDecConfig
from .counters import ABSENT, Layout
from .errors import MaskDecError
from .layers import DecoderLayer, EncoderLayer
from .masker import PROMPT, Mask, Masker
from .masks import create_causal_mask, create_cross_mask, create_pad_mask, fit_own_mask, split_mask
from .positions import Rotation, sinusoids
from .sparse import KeyIndex
from .walking import allowed_tokens, at_head

NEEDS_IDS = "This model's masks or positions depend on the source's tokens: pass input_ids too."


@dataclass
class MaskDecEncoderOutput(BaseModelOutput):
    """`source_layout` is a `Layout`'s table: decoding steps need it for their masks, and get no source ids."""

    source_layout: Tensor | None = None
    is_prompt: Tensor | None = None


class Prepared(NamedTuple):
    """Some steps as the decoder's layers take them."""

    hidden: Tensor  # with their positions added
    steps: Layout
    rotation: Rotation | None
    mask: Mask
    cross_mask: Mask


class DecoderOutput(NamedTuple):
    last_hidden_state: Tensor
    hidden_states: tuple[Tensor, ...] | None
    attentions: tuple[Tensor, ...] | None
    cross_attentions: tuple[Tensor, ...] | None
    allowed_tokens: Tensor | None


class Stack(nn.Module):
    def __init__(self, config: MaskDecConfig, side: str) -> None:
        super().__init__()
        self.config, self.positions, self.packed = config, config.positions, config.packs_examples()
        self.counters = config.counters_of(side)
        self.reads_ids = bool(self.counters) or "ids" in config.coordinates_read(side)
        # Row 0 is for tokens that have no place. In both tables, the last row also serves all higher values.
        places, learned = config.place_embeddings, config.positions == "learned"
        self.embed_places = nn.Embedding(places + 1, config.d_model) if places else None
        self.embed_positions = nn.Embedding(config.learned_positions, config.d_model) if learned else None
        self.dropout = nn.Dropout(config.dropout)
        self.layer_norm = nn.LayerNorm(config.d_model) if config.pre_norm else nn.Identity()

    def new_masker(self, attention: str) -> Masker:
        config = self.config
        alibi_heads = config.num_attention_heads if self.positions == "alibi" and attention != "cross" else 0
        pattern, bias = config.pattern(f"{attention}_pattern"), config.bias(attention)
        return Masker(pattern, bias, alibi_heads, causal=attention == "decoder")

    def add_positions(self, hidden: Tensor, layout: Layout) -> Tensor:
        if self.positions == "sinusoidal":
            hidden = hidden + sinusoids(layout["position"], hidden.shape[-1]).to(hidden.dtype)
        if self.embed_positions is not None:
            hidden = hidden + self.embed_positions(layout["position"].clamp(max=self.config.learned_positions - 1))
        if self.embed_places is not None:
            hidden = hidden + self.embed_places((layout["place"] + 1).clamp(0, self.config.place_embeddings))
        return hidden

    def rotation(self, layout: Layout) -> Rotation | None:
        if self.positions != "rotary":
            return None
        return Rotation.at(layout["position"], self.config.d_model // self.config.num_attention_heads)

    def is_readable(self, output_attentions: bool) -> bool:
        return output_attentions or self.config._attn_implementation == "eager"  # where transformers puts the choice


class MaskDecEncoder(Stack):
    main_input_name = "input_ids"

    def __init__(self, config: MaskDecConfig) -> None:
        super().__init__(config, "source")
        reads_places = "place" in config.coordinates_read("source") or config.place_embeddings > 0
        self.reads_ids = self.reads_ids or reads_places or config.segment_token_id is not None
        self.masker = self.new_masker("encoder")
        self.embed_tokens = nn.Embedding(config.vocab_size, config.d_model)  # the decoder's tokens use it too
        self.layers = nn.ModuleList(EncoderLayer(config, self.masker, index) for index in range(config.encoder_layers))

    def pad_mask(self, layout: Layout) -> Tensor | None:
        return create_pad_mask(layout["real"], 0)

    def lay_out(self, ids: Tensor, attention_mask: Tensor | None = None, segment_ids: Tensor | None = None) -> Layout:
        """Without an `attention_mask`, padding is found by its id."""
        for name, given in (("attention_mask", attention_mask), ("segment_ids", segment_ids)):
            if given is not None and given.shape != ids.shape:
                raise MaskDecError(f"{name} has shape {list(given.shape)}, but the source has {list(ids.shape)}.")
        real = ids != self.config.pad_token_id if attention_mask is None else attention_mask.bool()
        if segment_ids is None and self.config.segment_token_id is not None:
            segment_ids = (real & (ids == self.config.segment_token_id)).cumsum(1)
        return Layout.of(ids, attention_mask=real, segment_ids=segment_ids, packed=self.packed, counters=self.counters)

    def ids_of(self, states: Tensor, input_ids: Tensor | None) -> Tensor:
        if input_ids is None and self.reads_ids:
            raise MaskDecError(NEEDS_IDS)
        return torch.full(states.shape[:2], ABSENT, device=states.device) if input_ids is None else input_ids

    def recover_ids(self, embeds: Tensor) -> Tensor:
        """PEFT's prompt tuning passes no ids, only the source's exact embeddings with learned vectors in front."""
        table = self.embed_tokens.weight.detach()
        ids = torch.cdist(embeds.detach().float(), table.float()[None]).argmin(-1)
        is_token = (table[ids] == embeds).all(-1)
        if not is_token[:, -1].all() or (is_token[:, :-1] & ~is_token[:, 1:]).any():
            raise MaskDecError(NEEDS_IDS)
        return ids.masked_fill(~is_token, PROMPT)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        segment_ids: Tensor | None = None,
        encoder_self_attention_mask: Tensor | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        **_unused: Any,
    ) -> MaskDecEncoderOutput:
        source = input_ids if inputs_embeds is None else inputs_embeds
        if source is None:
            raise MaskDecError("Pass input_ids or inputs_embeds.")
        check_source_shape(self.config, source)
        hidden = self.embed_tokens(source.long()) if inputs_embeds is None else inputs_embeds
        padding, own = split_mask(attention_mask, encoder_self_attention_mask)
        masker, is_prompt = self.masker, None
        if input_ids is None and self.reads_ids:
            ids, masker = self.recover_ids(hidden), masker.seeing_prompts()
            is_prompt, real = ids == PROMPT, self.lay_out(ids, padding)["real"]
            layout = self.lay_out(ids, real * ~is_prompt, segment_ids)  # so that a prompt moves no counter
            layout["real"].copy_(real)
        else:
            layout = self.lay_out(self.ids_of(hidden, input_ids), padding, segment_ids)
        shape = (hidden.shape[0], self.config.num_attention_heads, layout.length, layout.length)
        own = fit_own_mask("The encoder's mask", own, shape)
        readable, rotation = self.is_readable(bool(output_attentions)), self.rotation(layout)
        mask = masker.build(layout, layout, lambda: self.pad_mask(layout), own, readable) if self.layers else None

        hidden = self.dropout(self.add_positions(hidden, layout))
        states, attentions = [], []
        for layer in self.layers:
            states += [hidden] if output_hidden_states else []
            hidden, weights = layer(hidden, mask, rotation, readable)
            attentions += [weights] if output_attentions else []
        hidden = self.layer_norm(hidden)
        return MaskDecEncoderOutput(
            last_hidden_state=hidden,
            hidden_states=(*states, hidden) if output_hidden_states else None,
            attentions=tuple(attentions) if output_attentions else None,
            source_layout=layout.table,
            is_prompt=is_prompt,
        )


class MaskDecDecoder(Stack):
    def __init__(self, config: MaskDecConfig) -> None:
        super().__init__(config, "steps")
        self.walks = bool(config.max_symbols_per_letter)
        self.rising = ["position", "place", *(name for name, count in self.counters.items() if not count.since)]
        self.masker, self.cross_masker = self.new_masker("decoder"), self.new_masker("cross")
        self.layers = nn.ModuleList(
            DecoderLayer(config, self.masker, self.cross_masker, index) for index in range(config.decoder_layers)
        )

    def causal_mask(self, tokens: Tensor, past: int | Tensor, keys: Layout, padded: bool) -> Tensor | None:
        """None stands for a mask that hides nothing: one new step sees all the steps before it."""
        if not padded and isinstance(past, int) and past > 0 and keys.length == past + 1:
            return None
        mask = create_causal_mask(tokens, past, key_length=keys.length)
        return mask & create_pad_mask(keys["real"], 0) if padded else mask

    def cross_mask(self, tokens: Tensor, source: Source) -> Tensor | None:
        return create_cross_mask(tokens, source.layout["real"], 0) if source.padded else None

    def read_source(self, states: Tensor, layout: Layout, for_many_steps: bool) -> Source:
        if not for_many_steps or torch.compiler.is_compiling():
            return Source(states, layout, self.rotation(layout))
        return Source(states, layout, self.rotation(layout), KeyIndex(layout), padded=not layout["real"].all())

    def lay_out(
        self,
        ids: Tensor,
        padding: Tensor | None = None,
        segment_ids: Tensor | None = None,
        cache: EncoderDecoderCache | None = None,
    ) -> tuple[Layout, Layout, int | Tensor]:
        """The layout of the steps that are fed `ids`, that of their keys, and how many keys come before them."""
        length = ids.shape[1]
        if isinstance(cache, DecodingState):
            if self.masker.pattern is not None:
                cache.forget(self.masker.pattern, self.rising)
            real = None if padding is None else padding[:, -length:]
            steps = Layout.of_steps(ids, attention_mask=real, counters=self.counters, after=cache.steps)
            keys = cache.add(steps)
            return steps, keys, keys.length - length

        past, key_length = cache_extent(cache, length)  # any other cache knows only this, so all is counted again
        if cache is not None:
            ids = all_ids(cache, ids, len(self.layers)) if self.reads_ids else ids.new_full((1, key_length), ABSENT)
        if padding is not None:
            if isinstance(past, int) and padding.shape[1] < past + length:
                raise MaskDecError(
                    f"decoder_attention_mask covers {padding.shape[1]} steps, but {past} are cached and {length} fed."
                )
            padding = functional.pad(padding.bool(), (0, key_length - padding.shape[1]), value=True)
        if segment_ids is not None:  # generated steps continue the last segment
            segment_ids = segment_ids[:, torch.arange(key_length).clamp(max=segment_ids.shape[1] - 1)]
        keys = Layout.of_steps(
            ids, attention_mask=padding, segment_ids=segment_ids, packed=self.packed, counters=self.counters
        )
        current = torch.arange(length, device=ids.device) + past
        return keys if cache is None else keys.map(lambda table: table.index_select(2, current)), keys, past

    def prepare(
        self,
        hidden: Tensor,
        input_ids: Tensor | None,
        source: Source,
        cache: EncoderDecoderCache | None,
        readable: bool,
        attention_mask: Tensor | None = None,
        segment_ids: Tensor | None = None,
        own: Tensor | None = None,
        own_cross: Tensor | None = None,
    ) -> Prepared:
        batch_size, length, _ = hidden.shape
        if not self.reads_ids:  # then one row of the layout serves the whole batch
            input_ids = torch.full((1, length), ABSENT, device=hidden.device)
        elif input_ids is None:
            raise MaskDecError("This model's masks depend on the tokens written: pass decoder_input_ids.")
        padding, own = split_mask(attention_mask, own)
        steps, keys, past = self.lay_out(input_ids, padding, segment_ids, cache)
        if own is not None or own_cross is not None or segment_ids is not None:
            if isinstance(cache, DecodingState):
                raise MaskDecError("This cache forgets steps. Your own masks and segments need a plain DynamicCache.")
            shape = (batch_size, self.config.num_attention_heads, length)
            own = fit_own_mask("The decoder's mask", own, (*shape, keys.length), past, reserved=keys.length)
            own_cross = fit_own_mask("The cross mask", own_cross, (*shape, source.layout.length), past)

        tokens, padded = hidden[..., 0], padding is not None  # the builders need only the shape of the tokens
        mask = self.masker.build(steps, keys, lambda: self.causal_mask(tokens, past, keys, padded), own, readable)
        cross_masker = self.cross_masker.seeing_prompts() if source.prompted else self.cross_masker
        cross_mask = cross_masker.build(
            steps, source.layout, lambda: self.cross_mask(tokens, source), own_cross, readable, source.key_index
        )
        return Prepared(self.add_positions(hidden, steps), steps, self.rotation(steps), mask, cross_mask)

    def prepare_ahead(self, hidden: Tensor, source: Source, state: DecodingState) -> Prepared:
        """`prepare` for one step, cut from a stretch of steps that was prepared at once, at about the cost of one."""
        index = state.fed % state.stretch
        if index == 0:
            blank = hidden.new_zeros(len(hidden), state.stretch, hidden.shape[2])
            state.ahead = self.prepare(blank, None, source, state, readable=False)
            state.fed -= state.stretch
        state.fed += 1
        positions, steps, rotation, mask, cross_mask = state.ahead
        rotation = None if rotation is None else Rotation(*(part.narrow(2, index, 1) for part in rotation))
        masks = mask.row(index, state.fed), cross_mask.row(index, source.layout.length)
        return Prepared(hidden + positions.narrow(1, index, 1), steps, rotation, *masks)

    def forward(
        self,
        hidden: Tensor,
        input_ids: Tensor | None,
        source: Source,
        cache: EncoderDecoderCache | None = None,
        attention_mask: Tensor | None = None,
        segment_ids: Tensor | None = None,
        self_attention_mask: Tensor | None = None,
        cross_attention_mask: Tensor | None = None,
        output_attentions: bool = False,
        output_hidden_states: bool = False,
    ) -> DecoderOutput:
        """Run the embedded steps in `hidden`. They are a whole answer, or the next steps after those in `cache`."""
        readable = self.is_readable(output_attentions)
        if isinstance(cache, DecodingState) and cache.stretch > 1:
            prepared = self.prepare_ahead(hidden, source, cache)
        else:
            given = attention_mask, segment_ids, self_attention_mask, cross_attention_mask
            prepared = self.prepare(hidden, input_ids, source, cache, readable, *given)
        hidden, steps, rotation, mask, cross_mask = prepared
        hidden, allowed = self.dropout(hidden), None
        if self.walks:
            hidden = hidden + at_head(source.states, steps, source.layout)
            allowed = allowed_tokens(self.config, steps, source.layout)
        states, attentions, cross_attentions = [], [], []
        for layer in self.layers:
            states += [hidden] if output_hidden_states else []
            hidden, weights, cross_weights = layer(
                hidden, source.states, source.rotation, mask, cross_mask, rotation, cache, readable
            )
            attentions += [weights] if output_attentions else []
            cross_attentions += [cross_weights] if output_attentions else []
        hidden = self.layer_norm(hidden)
        all_states = (*states, hidden) if output_hidden_states else None
        return DecoderOutput(hidden, all_states, tuple(attentions) or None, tuple(cross_attentions) or None, allowed)


def check_source_shape(config: MaskDecConfig, source: Tensor) -> None:
    if source.ndim < 2:
        raise MaskDecError(f"The source must have shape [batch, length], not {list(source.shape)}.")
    # In a graph, the comparison would bound a dynamic length.
    if not torch.compiler.is_compiling() and source.shape[1] > config.max_source_length:
        raise MaskDecError(
            f"The input has {source.shape[1]:,} tokens, and this model's limit is {config.max_source_length:,} "
            "(max_source_length)."
        )
