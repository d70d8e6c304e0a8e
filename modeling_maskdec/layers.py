"""The attention modules and the encoder and decoder layers. Hidden states are [B, L, d_model]."""

import torch
from torch import Tensor, nn
from transformers import EncoderDecoderCache
from transformers.modeling_layers import GradientCheckpointingLayer

from .attention import AttentionSteps, Kernel, attend, fast_attention, readable_attention, with_null_key
from .cache import source_states
from .configuration_maskdec import MaskDecConfig
from .masker import DenseMask, Mask, Masker
from .positions import Rotation, rotate

Attended = tuple[Tensor, AttentionSteps | None]


class Attention(nn.Module):
    """Projections around stateless attention. The steps come back too when `readable` is set."""

    def __init__(self, config: MaskDecConfig, masker: Masker, layer_index: int) -> None:
        super().__init__()
        self.heads, self.layer_index, self.bias_pattern = config.num_attention_heads, layer_index, masker.bias
        self.null_key = config.null_key and masker.pattern is not None
        self.kernel: Kernel = fast_attention
        self.q_proj = nn.Linear(config.d_model, config.d_model, bias=False)
        self.k_proj = nn.Linear(config.d_model, config.d_model, bias=False)
        self.v_proj = nn.Linear(config.d_model, config.d_model, bias=False)
        self.out_proj = nn.Linear(config.d_model, config.d_model)
        self.offset_bias: nn.Parameter | None = None
        if masker.bias is not None:
            self.offset_bias = nn.Parameter(torch.empty(masker.bias.offset_count(), self.heads))

    def split_heads(self, states: Tensor) -> Tensor:
        batch_size, length, width = states.shape
        return states.view(batch_size, length, self.heads, width // self.heads).transpose(1, 2)

    def keys_and_values(self, states: Tensor, rotation: Rotation | None) -> tuple[Tensor, Tensor]:
        return rotate(self.split_heads(self.k_proj(states)), rotation), self.split_heads(self.v_proj(states))

    def attend(
        self, hidden: Tensor, key: Tensor, value: Tensor, mask: Mask, rotation: Rotation | None, readable: bool
    ) -> Attended:
        query = rotate(self.split_heads(self.q_proj(hidden)), rotation)
        steps = None
        if readable and isinstance(mask, DenseMask):
            steps = readable_attention(query, key, value, mask.allowed, mask.bias(self.offset_bias), self.null_key)
        kernel = with_null_key(self.kernel) if self.null_key else self.kernel
        output = attend(query, key, value, mask, self.offset_bias, kernel) if steps is None else steps.output
        return self.out_proj(output.transpose(1, 2).flatten(2)), steps


class SelfAttention(Attention):
    def forward(
        self, hidden: Tensor, mask: Mask, rotation: Rotation | None, cache: EncoderDecoderCache | None, readable: bool
    ) -> Attended:
        key, value = self.keys_and_values(hidden, rotation)
        if cache is not None:
            key, value = cache.self_attention_cache.update(key, value, self.layer_index)
        return self.attend(hidden, key, value, mask, rotation, readable)


class CrossAttention(Attention):
    def forward(
        self,
        hidden: Tensor,
        source: Tensor,
        source_rotation: Rotation | None,
        mask: Mask,
        rotation: Rotation | None,
        cache: EncoderDecoderCache | None,
        readable: bool,
    ) -> Attended:
        def project() -> tuple[Tensor, Tensor]:
            return self.keys_and_values(source, source_rotation)

        key, value = project() if cache is None else source_states(cache, self.layer_index, project)
        return self.attend(hidden, key, value, mask, rotation, readable)


class Layer(GradientCheckpointingLayer):
    """What encoder and decoder layers share: self-attention first, a feed-forward block last."""

    def __init__(self, config: MaskDecConfig, masker: Masker, index: int) -> None:
        super().__init__()
        self.pre_norm = config.pre_norm
        self.dropout = nn.Dropout(config.dropout)
        self.self_attn = SelfAttention(config, masker, index)
        self.self_attn_layer_norm = nn.LayerNorm(config.d_model)
        self.fc1 = nn.Linear(config.d_model, config.ffn_dim)
        self.fc2 = nn.Linear(config.ffn_dim, config.d_model)
        self.final_layer_norm = nn.LayerNorm(config.d_model)

    def add(self, hidden: Tensor, output: Tensor, norm: nn.Module) -> Tensor:
        """The residual connection around a block."""
        dropout = self.dropout
        hidden = hidden + (dropout(output) if dropout.training else output)  # a call costs as much as a small product
        return hidden if self.pre_norm else norm(hidden)

    def add_attention(
        self, hidden: Tensor, norm: nn.Module, attention: Attention, *inputs: object
    ) -> tuple[Tensor, Tensor | None]:
        output, steps = attention(norm(hidden) if self.pre_norm else hidden, *inputs)
        return self.add(hidden, output, norm), None if steps is None else steps.weights

    def add_feed_forward(self, hidden: Tensor) -> Tensor:
        norm = self.final_layer_norm
        wide = self.fc1(norm(hidden) if self.pre_norm else hidden)
        return self.add(hidden, self.fc2(wide.relu()), norm)


class EncoderLayer(Layer):
    def forward(
        self, hidden: Tensor, mask: Mask, rotation: Rotation | None = None, readable: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        inputs = mask, rotation, None, readable
        hidden, weights = self.add_attention(hidden, self.self_attn_layer_norm, self.self_attn, *inputs)
        return self.add_feed_forward(hidden), weights


class DecoderLayer(Layer):
    def __init__(self, config: MaskDecConfig, masker: Masker, cross_masker: Masker, index: int) -> None:
        super().__init__(config, masker, index)
        self.encoder_attn = CrossAttention(config, cross_masker, index)
        self.encoder_attn_layer_norm = nn.LayerNorm(config.d_model)

    def forward(
        self,
        hidden: Tensor,
        source: Tensor,
        source_rotation: Rotation | None,
        mask: Mask,
        cross_mask: Mask,
        rotation: Rotation | None = None,
        cache: EncoderDecoderCache | None = None,
        readable: bool = False,
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        inputs = rotation, cache, readable
        hidden, weights = self.add_attention(hidden, self.self_attn_layer_norm, self.self_attn, mask, *inputs)
        hidden, cross_weights = self.add_attention(
            hidden, self.encoder_attn_layer_norm, self.encoder_attn, source, source_rotation, cross_mask, *inputs
        )
        return self.add_feed_forward(hidden), weights, cross_weights
