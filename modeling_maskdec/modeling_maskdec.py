"""The models that transformers loads, with BART's argument names and outputs. docs/model.md describes the arguments."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import EncoderDecoderCache, initialization
from transformers.modeling_outputs import Seq2SeqLMOutput, Seq2SeqModelOutput

from .cache import cache_field
from .configuration_maskdec import MaskDecConfig
from .errors import MaskDecError
from .generation_maskdec import MaskDecGenerationMixin
from .inputs import (
    choose_cache,
    read_labels,
    read_source,
    read_steps,
    refuse_unknown_masks,
    with_left_padding,
)
from .layers import Attention, CrossAttention
from .positions import nearness
from .saving import SelfContainedModel
from .stacks import MaskDecDecoder, MaskDecEncoder, MaskDecEncoderOutput
from .working import IGNORED_LABEL, refuse_plain_steps

OFFSET_BIAS_STD = 2.0  # large, so that heads start out looking at different offsets
CROSS_SHARPNESS = 0.2  # an answer drifts from its source's diagonal


@dataclass
class MaskDecModelOutput(Seq2SeqModelOutput):
    """`allowed_tokens` is what each step of a walking decoder may write, [B, T, vocabulary]."""

    allowed_tokens: Tensor | None = None


class MaskDecPreTrainedModel(SelfContainedModel):
    config: MaskDecConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _no_split_modules = ["EncoderLayer", "DecoderLayer"]
    _supports_sdpa = True
    _can_compile_fullgraph = True

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear):
            initialization.normal_(module.weight, std=(3 * module.in_features) ** -0.5)
            if module.bias is not None:
                initialization.zeros_(module.bias)
        elif isinstance(module, nn.Embedding):
            initialization.normal_(module.weight)
        elif isinstance(module, nn.LayerNorm):
            initialization.ones_(module.weight)
            initialization.zeros_(module.bias)
        elif isinstance(module, Attention) and module.offset_bias is not None and module.bias_pattern is not None:
            if self.config.initial_offset_bias == "random":
                initialization.normal_(module.offset_bias, std=OFFSET_BIAS_STD)
            else:
                sharpness = CROSS_SHARPNESS if isinstance(module, CrossAttention) else 1
                bias = nearness(module.bias_pattern.offset_distances(), module.heads, sharpness)
                initialization.copy_(module.offset_bias, bias)


class MaskDecModel(MaskDecPreTrainedModel):
    """The encoder and the decoder, without the vocabulary head."""

    def __init__(self, config: MaskDecConfig) -> None:
        config.validate()  # from_pretrained's overrides arrive after the config has checked itself
        super().__init__(config)
        self.encoder = MaskDecEncoder(self.config)
        self.decoder = MaskDecDecoder(self.config)
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        return self.encoder.embed_tokens

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        self.encoder.embed_tokens = value

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        encoder_outputs: MaskDecEncoderOutput | tuple[Any, ...] | None = None,
        cache: EncoderDecoderCache | None = None,
        inputs_embeds: Tensor | None = None,
        decoder_inputs_embeds: Tensor | None = None,
        use_cache: bool | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        segment_ids: Tensor | None = None,
        decoder_segment_ids: Tensor | None = None,
        encoder_self_attention_mask: Tensor | None = None,
        decoder_self_attention_mask: Tensor | None = None,
        cross_attention_mask: Tensor | None = None,
        past_key_values: EncoderDecoderCache | None = None,
        return_dict: bool | None = None,
        **_unused: Any,
    ) -> Any:
        """Encode the source, [B, S], and decode the steps, [B, T], to a `last_hidden_state` of [B, T, d_model]."""
        refuse_unknown_masks(_unused)
        config = self.config
        attentions = config.output_attentions if output_attentions is None else output_attentions
        hidden_states = config.output_hidden_states if output_hidden_states is None else output_hidden_states
        cache = choose_cache(self, past_key_values if cache is None else cache, use_cache)

        if encoder_outputs is None:  # generate() encodes once, and passes the result to every step
            encoder_outputs = self.encoder(
                input_ids,
                attention_mask,
                inputs_embeds,
                segment_ids,
                encoder_self_attention_mask,
                attentions,
                hidden_states,
            )
        elif isinstance(encoder_outputs, tuple):
            encoder_outputs = MaskDecEncoderOutput(*encoder_outputs[:3])
        source = read_source(self, encoder_outputs, input_ids, attention_mask, segment_ids, cache)

        hidden = decoder_inputs_embeds if decoder_input_ids is None else self.encoder.embed_tokens(decoder_input_ids)
        if hidden is None or (decoder_input_ids is not None and decoder_inputs_embeds is not None):
            raise MaskDecError("Pass labels, or one of decoder_input_ids and decoder_inputs_embeds.")
        steps = read_steps(
            self.decoder,
            hidden,
            decoder_input_ids,
            source,
            cache,
            decoder_attention_mask,
            decoder_segment_ids,
            decoder_self_attention_mask,
            cross_attention_mask,
        )
        decoded = self.decoder(hidden, steps, source, cache, attentions, hidden_states)
        fields = {
            "last_hidden_state": decoded.last_hidden_state,
            **cache_field(cache),
            "decoder_hidden_states": decoded.hidden_states,
            "decoder_attentions": decoded.attentions,
            "cross_attentions": decoded.cross_attentions,
            "encoder_last_hidden_state": source.states,
            "encoder_hidden_states": encoder_outputs.hidden_states,
            "encoder_attentions": encoder_outputs.attentions,
            "allowed_tokens": decoded.allowed_tokens,
        }
        if config.return_dict if return_dict is None else return_dict:
            return MaskDecModelOutput(**fields)
        return tuple(value for value in fields.values() if value is not None)  # far cheaper than `to_tuple()`


class MaskDecForConditionalGeneration(MaskDecPreTrainedModel, MaskDecGenerationMixin):
    """The model with its vocabulary head, loss and `generate()`."""

    accepts_loss_kwargs = True

    def __init__(self, config: MaskDecConfig) -> None:
        super().__init__(config)
        self.model = MaskDecModel(self.config)
        self.lm_head = nn.Linear(config.d_model, config.vocab_size)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        encoder_outputs: MaskDecEncoderOutput | tuple[Any, ...] | None = None,
        cache: EncoderDecoderCache | None = None,
        inputs_embeds: Tensor | None = None,
        decoder_inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        segment_ids: Tensor | None = None,
        decoder_segment_ids: Tensor | None = None,
        encoder_self_attention_mask: Tensor | None = None,
        decoder_self_attention_mask: Tensor | None = None,
        cross_attention_mask: Tensor | None = None,
        past_key_values: EncoderDecoderCache | None = None,
        num_items_in_batch: Tensor | int | None = None,
        return_dict: bool | None = None,
        **_unused: Any,
    ) -> Any:
        """The `logits` of each step's next token, [B, T, vocabulary], and the `loss` of `labels`, [B, T].

        The loss is summed over the labels that are not padding, and divided by their count or by `num_items_in_batch`.
        """
        refuse_unknown_masks(_unused)
        cache = past_key_values if cache is None else cache
        return_dict = self.config.return_dict if return_dict is None else return_dict
        if labels is not None:  # teacher forcing: each step is fed the right token before its own, all in one pass
            use_cache = False
            labels, decoder_input_ids, decoder_attention_mask = read_labels(
                self, labels, input_ids, attention_mask, decoder_input_ids, decoder_attention_mask
            )
            if decoder_input_ids is None and decoder_inputs_embeds is None:
                decoder_input_ids = self.prepare_decoder_input_ids_from_labels(labels)
            if decoder_input_ids is not None and cache is None:
                decoder_attention_mask, decoder_self_attention_mask = with_left_padding(
                    self.config.pad_token_id, decoder_input_ids, decoder_attention_mask, decoder_self_attention_mask
                )
        elif num_items_in_batch is not None:
            refuse_plain_steps(self.config, decoder_input_ids)
        outputs = self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            decoder_input_ids=decoder_input_ids,
            decoder_attention_mask=decoder_attention_mask,
            encoder_outputs=encoder_outputs,
            cache=cache,
            inputs_embeds=inputs_embeds,
            decoder_inputs_embeds=decoder_inputs_embeds,
            use_cache=use_cache,
            output_attentions=output_attentions,
            output_hidden_states=output_hidden_states,
            segment_ids=segment_ids,
            decoder_segment_ids=decoder_segment_ids,
            encoder_self_attention_mask=encoder_self_attention_mask,
            decoder_self_attention_mask=decoder_self_attention_mask,
            cross_attention_mask=cross_attention_mask,
            return_dict=return_dict,
        )
        logits = self.lm_head(outputs[0])
        loss = None if labels is None else _token_loss(logits, labels, num_items_in_batch)
        walks = self.model.decoder.walks  # then the last output is `allowed_tokens`
        if walks and labels is None and not (self.training and torch.is_grad_enabled()):  # smoothing needs every logit
            logits = torch.where(outputs[-1], logits, torch.finfo(logits.dtype).min)
        passed_on = slice(1, -1 if walks else None)
        if return_dict:
            return Seq2SeqLMOutput(loss=loss, logits=logits, **dict(list(outputs.items())[passed_on]))
        return (logits, *outputs[passed_on]) if loss is None else (loss, logits, *outputs[passed_on])

    def prepare_decoder_input_ids_from_labels(self, labels: Tensor) -> Tensor:
        """Shift labels right behind <bos>. Left padding stays in front, and each packed example gets its own <bos>."""
        config = self.config
        labels = labels.masked_fill(labels == IGNORED_LABEL, config.pad_token_id)
        shifted = functional.pad(labels, (1, -1), value=config.pad_token_id)
        is_token = labels != config.pad_token_id
        starts = is_token & (is_token.cumsum(1) == 1)
        if self.model.decoder.packed:
            starts = starts | (is_token & (shifted == config.eos_token_id))
        return shifted.masked_fill(starts, config.decoder_start_token_id)


def _token_loss(logits: Tensor, labels: Tensor, count: Tensor | int | None) -> Tensor:
    labels = labels.to(logits.device)
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    total = functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="sum")
    return total / ((labels != IGNORED_LABEL).sum().clamp(min=1) if count is None else count)


MaskDecModel.register_for_auto_class("AutoModel")
MaskDecForConditionalGeneration.register_for_auto_class("AutoModelForSeq2SeqLM")
