"""The encoder and the decoder. Each makes its masks once, by the builders of masks.py, and its layers share them.

A `Layout` says where each token stands: its position, and any counter that a pattern reads. A model may have patterns,
such as a window, that hide more than the three masks do, and a caller may pass a `custom_mask`. `narrow` ANDs those in,
so they can only hide more, and returns a `Mask`. Without them, its `allowed` is the builder's tensor.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn
from transformers import EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from .cache import Source
from .configuration_maskdec import MaskDecConfig
from .counters import PROMPT, Layout
from .inputs import Steps, check_source, lay_out_source
from .layers import DecoderLayer, EncoderLayer
from .masks import create_causal_mask, create_cross_mask, create_pad_mask
from .narrowing import Mask, Narrowing, SparseMask
from .positions import Rotation, sinusoids
from .walking import allowed_tokens, at_head


@dataclass
class MaskDecEncoderOutput(BaseModelOutput):
    """`generate()` gives the decoder no `input_ids`, so the source's `Layout`, which has them, travels here."""

    source_layout: Tensor | None = None
    is_prompt: Tensor | None = None


class DecoderOutput(NamedTuple):
    last_hidden_state: Tensor  # [B, T, d_model]
    hidden_states: tuple[Tensor, ...] | None
    attentions: tuple[Tensor, ...] | None
    cross_attentions: tuple[Tensor, ...] | None
    allowed_tokens: Tensor | None  # [B, T, vocabulary], in a decoder that walks


class Stack(nn.Module):
    """What the encoder and the decoder share: how they tell a token where it stands."""

    def __init__(self, config: MaskDecConfig, side: str) -> None:
        super().__init__()
        self.config, self.positions, self.packed = config, config.positions, config.packs_examples()
        self.counters, self.reads_ids = config.counters_of(side), config.reads_ids(side)
        # Row 0 is for tokens that have no place. In both tables, the last row also serves all higher values.
        places, learned = config.place_embeddings, config.positions == "learned"
        self.embed_places = nn.Embedding(places + 1, config.d_model) if places else None
        self.embed_positions = nn.Embedding(config.learned_positions, config.d_model) if learned else None
        self.dropout = nn.Dropout(config.dropout)
        self.layer_norm = nn.LayerNorm(config.d_model) if config.pre_norm else nn.Identity()

    def add_positions(self, hidden: Tensor, layout: Layout) -> Tensor:
        """Add each token's position to its embedding, [B, length, d_model]."""
        if self.positions == "sinusoidal":
            hidden = hidden + sinusoids(layout["position"], hidden.shape[-1]).to(hidden.dtype)
        if self.embed_positions is not None:
            hidden = hidden + self.embed_positions(layout["position"].clamp(max=self.config.learned_positions - 1))
        if self.embed_places is not None:
            hidden = hidden + self.embed_places((layout["place"] + 1).clamp(0, self.config.place_embeddings))
        return hidden

    def rotation(self, layout: Layout) -> Rotation | None:
        """Rotary positions are not added. Each layer turns its queries and keys by them."""
        if self.positions != "rotary":
            return None
        return Rotation.at(layout["position"], self.config.d_model // self.config.num_attention_heads)

    def is_readable(self, output_attentions: bool | None) -> bool:
        return bool(output_attentions) or self.config._attn_implementation == "eager"  # where transformers puts it


class MaskDecEncoder(Stack):
    main_input_name = "input_ids"

    def __init__(self, config: MaskDecConfig) -> None:
        super().__init__(config, "source")
        self.narrow = Narrowing.of(config, "encoder")
        self.embed_tokens = nn.Embedding(config.vocab_size, config.d_model)  # the decoder's tokens use it too
        self.layers = nn.ModuleList(EncoderLayer(config, self.narrow, index) for index in range(config.encoder_layers))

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
        """Encode [B, S] ids as [B, S, d_model]. Where an `attention_mask` is 0, the token counts as padding."""
        given = check_source(self.config, input_ids if inputs_embeds is None else inputs_embeds)
        hidden = self.embed_tokens(given.long()) if inputs_embeds is None else inputs_embeds
        layout, custom_mask = lay_out_source(
            self, input_ids, attention_mask, segment_ids, encoder_self_attention_mask, embeds=hidden
        )
        input_ids = layout["ids"]  # these have the pad id wherever attention_mask is 0
        readable = self.is_readable(output_attentions)

        pad_mask = create_pad_mask(input_ids, self.config.pad_token_id)  # [B, 1, 1, S]
        self_mask = self.narrow(pad_mask, queries=layout, keys=layout, custom_mask=custom_mask, readable=readable)

        hidden, rotation = self.dropout(self.add_positions(hidden, layout)), self.rotation(layout)
        states, attentions = [], []
        for layer in self.layers:
            states += [hidden] if output_hidden_states else []
            hidden, weights = layer(hidden, self_attention_mask=self_mask, rotation=rotation, readable=readable)
            attentions += [weights] if output_attentions else []
        hidden = self.layer_norm(hidden)
        return MaskDecEncoderOutput(
            last_hidden_state=hidden,
            hidden_states=(*states, hidden) if output_hidden_states else None,
            attentions=tuple(attentions) if output_attentions else None,
            source_layout=layout.table,
            is_prompt=input_ids == PROMPT if layout.has_prompt else None,
        )


class MaskDecDecoder(Stack):
    def __init__(self, config: MaskDecConfig) -> None:
        super().__init__(config, "steps")
        self.walks = bool(config.max_symbols_per_letter)
        self.narrow, self.narrow_cross = Narrowing.of(config, "decoder"), Narrowing.of(config, "cross")
        self.layers = nn.ModuleList(
            DecoderLayer(config, self.narrow, self.narrow_cross, index) for index in range(config.decoder_layers)
        )

    def forward(
        self,
        hidden: Tensor,
        steps: Steps,
        source: Source,
        cache: EncoderDecoderCache | None = None,
        output_attentions: bool = False,
        output_hidden_states: bool = False,
    ) -> DecoderOutput:
        """Decode the embedded `steps`, [B, T, d_model]: a whole answer, or the next steps after those in `cache`."""
        layout, key_layout, readable = steps.layout, steps.key_layout, self.is_readable(output_attentions)

        # The causal mask has T by T cells, so a long answer under a sparse pattern applies `is_causal` in tiles.
        self_mask: Mask | SparseMask | None
        self_mask = self.narrow.in_tiles(steps.pad_mask, layout, key_layout, steps.custom_mask, readable)
        if self_mask is None:  # the usual case: no tiles, so the whole mask is built
            causal_mask = create_causal_mask(steps.input_ids, steps.past_length, key_length=key_layout.length)
            if steps.pad_mask is not None:  # from a decoder_attention_mask, for answers that are padded on the left
                causal_mask = causal_mask & steps.pad_mask
            self_mask = self.narrow.densely(causal_mask, layout, key_layout, steps.custom_mask)  # [1, 1, T, past + T]

        cross_mask = create_cross_mask(steps.input_ids, source.input_ids, self.config.pad_token_id)  # [B, 1, 1, S]
        narrowed_cross_mask = self.narrow_cross(
            cross_mask, layout, source.layout, steps.custom_cross_mask, readable, source.key_index
        )

        hidden = self.add_positions(hidden, layout) if steps.positions is None else hidden + steps.positions
        hidden, rotation, writable = self.dropout(hidden), self.rotation(layout), None
        if self.walks:  # the `words` recipe writes for one letter at a time
            hidden = hidden + at_head(source.states, layout, source.layout)
            writable = allowed_tokens(self.config, layout, source.layout)
        states, attentions, cross_attentions = [], [], []
        for layer in self.layers:
            states += [hidden] if output_hidden_states else []
            hidden, weights, cross_weights = layer(
                hidden,
                source.states,
                self_attention_mask=self_mask,
                cross_attention_mask=narrowed_cross_mask,
                rotation=rotation,
                source_rotation=source.rotation,
                cache=cache,
                readable=readable,
            )
            attentions += [weights] if output_attentions else []
            cross_attentions += [cross_weights] if output_attentions else []
        hidden = self.layer_norm(hidden)
        all_states = (*states, hidden) if output_hidden_states else None
        return DecoderOutput(hidden, all_states, tuple(attentions) or None, tuple(cross_attentions) or None, writable)
