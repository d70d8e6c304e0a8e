"""The encoder and decoder layers, which hand each mask to its attention. Hidden states are [B, length, d_model].

A `Mask` holds a builder's boolean tensor as `allowed`, beside any bias. A `rotation` is None without rotary positions.
Attention weights, [B, H, queries, keys], are returned when `readable` is set, and are None otherwise.
"""

import torch
from torch import Tensor, nn
from transformers import EncoderDecoderCache
from transformers.modeling_layers import GradientCheckpointingLayer

from .attention import AttentionStages, fast_attention, readable_attention
from .cache import cached_source_keys
from .configuration_maskdec import MaskDecConfig
from .narrowing import Mask, Narrowing, SparseMask, add_null_key, drop_null_key
from .positions import Rotation, rotate


class Attention(nn.Module):
    """Multi-head attention: the learned projections around the functions of attention.py."""

    def __init__(self, config: MaskDecConfig, narrowing: Narrowing, layer_index: int) -> None:
        super().__init__()
        self.heads, self.layer_index = config.num_attention_heads, layer_index
        self.kernel = fast_attention  # an export puts its own operator here
        self.q_proj = nn.Linear(config.d_model, config.d_model, bias=False)
        self.k_proj = nn.Linear(config.d_model, config.d_model, bias=False)
        self.v_proj = nn.Linear(config.d_model, config.d_model, bias=False)
        self.out_proj = nn.Linear(config.d_model, config.d_model)
        self.bias_pattern, self.has_null_key = narrowing.bias, config.null_key and narrowing.pattern is not None
        self.offset_bias: nn.Parameter | None = None
        if self.bias_pattern is not None:
            self.offset_bias = nn.Parameter(torch.empty(self.bias_pattern.offset_count(), self.heads))

    def split_heads(self, states: Tensor) -> Tensor:
        """[B, length, d_model] gives [B, H, length, D]."""
        batch_size, length, width = states.shape
        return states.view(batch_size, length, self.heads, width // self.heads).transpose(1, 2)

    def keys_and_values(self, states: Tensor, rotation: Rotation | None) -> tuple[Tensor, Tensor]:
        """[B, S, d_model] gives two tensors of [B, H, S, D]."""
        return rotate(self.split_heads(self.k_proj(states)), rotation), self.split_heads(self.v_proj(states))

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Mask | SparseMask, readable: bool = False
    ) -> tuple[Tensor, AttentionStages | None]:
        """The output of each head, [B, H, T, D], and all the stages that led to it if they are to be `readable`."""
        if isinstance(mask, SparseMask):  # a long input, cut into small tiles that each have a mask
            return mask.attend_in_tiles(self.attend, query, key, value), None
        allowed, bias = mask.allowed, mask.bias(self)  # a bias is added to the scores, and most models have none
        if self.has_null_key:  # an extra key that every query sees, so that a missing key shows
            key, value, allowed, bias = add_null_key(key, value, allowed, bias)
        if not readable:
            return self.kernel(query, key, value, allowed, bias), None
        stages = readable_attention(query, key, value, allowed, bias)
        return stages.output, drop_null_key(stages) if self.has_null_key else stages


class SelfAttention(Attention):
    def forward(
        self,
        hidden: Tensor,
        mask: Mask | SparseMask,
        rotation: Rotation | None,
        readable: bool,
        cache: EncoderDecoderCache | None = None,
    ) -> tuple[Tensor, AttentionStages | None]:
        """Queries, keys and values all come from `hidden`. A cache adds the keys and values of earlier steps."""
        query = rotate(self.split_heads(self.q_proj(hidden)), rotation)
        key, value = self.keys_and_values(hidden, rotation)
        if cache is not None:
            key, value = cache.self_attention_cache.update(key, value, self.layer_index)
        output, stages = self.attend(query, key, value, mask, readable)
        return self.out_proj(output.transpose(1, 2).flatten(2)), stages


class CrossAttention(Attention):
    def forward(
        self,
        hidden: Tensor,
        source: Tensor,
        mask: Mask | SparseMask,
        rotation: Rotation | None,
        source_rotation: Rotation | None,
        readable: bool,
        cache: EncoderDecoderCache | None,
    ) -> tuple[Tensor, AttentionStages | None]:
        """Queries come from `hidden`, [B, T, d_model], and keys and values from the `source`, [B, S, d_model]."""
        query = rotate(self.split_heads(self.q_proj(hidden)), rotation)
        if cache is None:
            key, value = self.keys_and_values(source, source_rotation)
        else:
            key, value = cached_source_keys(cache, self, source, source_rotation)
        output, stages = self.attend(query, key, value, mask, readable)
        return self.out_proj(output.transpose(1, 2).flatten(2)), stages


class Layer(GradientCheckpointingLayer):
    """What encoder and decoder layers share. A block's LayerNorm comes before it with `pre_norm`, and else after."""

    def __init__(self, config: MaskDecConfig, narrowing: Narrowing, index: int) -> None:
        super().__init__()
        self.pre_norm = config.pre_norm
        self.dropout = nn.Dropout(config.dropout)
        self.self_attn = SelfAttention(config, narrowing, index)
        self.self_attn_layer_norm = nn.LayerNorm(config.d_model)
        self.fc1 = nn.Linear(config.d_model, config.ffn_dim)
        self.fc2 = nn.Linear(config.ffn_dim, config.d_model)
        self.final_layer_norm = nn.LayerNorm(config.d_model)

    def block_input(self, hidden: Tensor, norm: nn.Module) -> Tensor:
        return norm(hidden) if self.pre_norm else hidden

    def add_residual(self, hidden: Tensor, output: Tensor, norm: nn.Module) -> Tensor:
        """A block's `output` is added to what went in."""
        dropout = self.dropout
        hidden = hidden + (dropout(output) if dropout.training else output)  # a call costs as much as a small product
        return hidden if self.pre_norm else norm(hidden)

    def feed_forward(self, hidden: Tensor) -> Tensor:
        """The last block. It treats each token alone, so it needs no mask."""
        norm = self.final_layer_norm
        return self.add_residual(hidden, self.fc2(self.fc1(self.block_input(hidden, norm)).relu()), norm)


class EncoderLayer(Layer):
    def forward(
        self, hidden: Tensor, *, self_attention_mask: Mask | SparseMask, rotation: Rotation | None, readable: bool
    ) -> tuple[Tensor, Tensor | None]:
        """Self-attention under the pad mask, and the feed-forward block. Gives [B, S, d_model] and the weights."""
        norm = self.self_attn_layer_norm
        output, stages = self.self_attn(
            self.block_input(hidden, norm), mask=self_attention_mask, rotation=rotation, readable=readable
        )
        hidden = self.add_residual(hidden, output, norm)
        return self.feed_forward(hidden), stages.weights if readable else None


class DecoderLayer(Layer):
    def __init__(self, config: MaskDecConfig, narrowing: Narrowing, cross_narrowing: Narrowing, index: int) -> None:
        super().__init__(config, narrowing, index)
        self.encoder_attn = CrossAttention(config, cross_narrowing, index)
        self.encoder_attn_layer_norm = nn.LayerNorm(config.d_model)

    def forward(
        self,
        hidden: Tensor,
        source: Tensor,
        *,
        self_attention_mask: Mask | SparseMask,
        cross_attention_mask: Mask | SparseMask,
        rotation: Rotation | None,
        source_rotation: Rotation | None,
        cache: EncoderDecoderCache | None,
        readable: bool,
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Self-attention under the causal mask, cross-attention under the cross mask, and the feed-forward block.

        Gives [B, T, d_model], and the weights of both attentions.
        """
        norm = self.self_attn_layer_norm
        output, self_stages = self.self_attn(
            self.block_input(hidden, norm), mask=self_attention_mask, rotation=rotation, readable=readable, cache=cache
        )
        hidden = self.add_residual(hidden, output, norm)

        norm = self.encoder_attn_layer_norm
        output, cross_stages = self.encoder_attn(
            self.block_input(hidden, norm),
            source,
            mask=cross_attention_mask,
            rotation=rotation,
            source_rotation=source_rotation,
            readable=readable,
            cache=cache,
        )
        hidden = self.feed_forward(self.add_residual(hidden, output, norm))
        return (hidden, self_stages.weights, cross_stages.weights) if readable else (hidden, None, None)
