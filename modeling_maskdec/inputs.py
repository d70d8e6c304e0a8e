"""Read what a caller passes to `forward` into the one form that the stacks take. The rare cases are all here."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from transformers import DynamicCache, EncoderDecoderCache

from .cache import DecodingState, Source, all_ids, cache_extent
from .configuration_maskdec import MaskDecConfig
from .counters import ABSENT, PROMPT, Layout, names_with
from .errors import MaskDecError
from .masks import create_pad_mask, to_boolean
from .sparse import KeyIndex
from .working import IGNORED_LABEL, with_working

PADDING_MASKS = ("attention_mask", "decoder_attention_mask")
CUSTOM_MASKS = ("encoder_self_attention_mask", "decoder_self_attention_mask", "cross_attention_mask")
NEEDS_IDS = "This model's masks or positions depend on the source's tokens: pass input_ids too."


class Steps(NamedTuple):
    """The decoder steps of one pass."""

    input_ids: Tensor  # [B, T]
    past_length: int | Tensor  # how many cached keys come before theirs
    layout: Layout
    key_layout: Layout  # of the cached steps, and then these
    pad_mask: Tensor | None = None  # [B, 1, 1, keys], if the caller said which steps are padding
    custom_mask: Tensor | None = None
    custom_cross_mask: Tensor | None = None
    positions: Tensor | None = None  # [1, T, d_model], if generate() made them ahead


def refuse_unknown_masks(keywords: dict[str, Any]) -> None:
    """Trainers and adapters pass keywords that the model does not need. But a mask that is ignored would leak."""
    for name in keywords:
        if "mask" in name and name not in (*PADDING_MASKS, *CUSTOM_MASKS) and keywords[name] is not None:
            raise MaskDecError(
                f"The model takes no {name}. Padding is marked by {' and '.join(PADDING_MASKS)}, and a 4-D "
                f"mask is passed as {', '.join(CUSTOM_MASKS[:-1])} or {CUSTOM_MASKS[-1]}."
            )


def check_source(config: MaskDecConfig, source: Tensor | None) -> Tensor:
    """Returns the source's ids or embeddings, if the model can take their shape."""
    if source is None:
        raise MaskDecError("Pass input_ids or inputs_embeds.")
    if source.ndim < 2:
        raise MaskDecError(f"The source must have shape [batch, length], not {list(source.shape)}.")
    # In a graph, the comparison would bound a dynamic length.
    if not torch.compiler.is_compiling() and source.shape[1] > config.max_source_length:
        raise MaskDecError(
            f"The input has {source.shape[1]:,} tokens, and this model's limit is {config.max_source_length:,} "
            "(max_source_length)."
        )
    return source


def lay_out_source(
    encoder: Any,
    input_ids: Tensor | None,
    attention_mask: Tensor | None = None,
    segment_ids: Tensor | None = None,
    custom_mask: Tensor | None = None,
    embeds: Any = None,
) -> tuple[Layout, Tensor | None]:
    """The source's layout, whose `ids` have the pad id exactly where there is padding, and the caller's 4-D mask."""
    config, pad = encoder.config, encoder.config.pad_token_id
    padding, custom_mask = split_mask(attention_mask, custom_mask)
    has_prompt = input_ids is None and encoder.reads_ids
    if input_ids is None:
        input_ids = _prompted_ids(encoder, embeds) if has_prompt else _unknown_ids(embeds.shape[:2], embeds)
    for name, given in (("attention_mask", padding), ("segment_ids", segment_ids)):
        if given is not None and given.shape != input_ids.shape:
            raise MaskDecError(f"{name} has shape {list(given.shape)}, but the source has {list(input_ids.shape)}.")
    ids = input_ids if padding is None else _padded_as(padding, input_ids, pad)
    if segment_ids is None and config.segment_token_id is not None:
        segment_ids = (ids == config.segment_token_id).cumsum(1)
    counted = (ids != pad) & (ids != PROMPT) if has_prompt else None  # a prompt moves no counter
    layout = Layout.of(
        ids, pad, attention_mask=counted, segment_ids=segment_ids, packed=encoder.packed, counters=encoder.counters
    )
    if has_prompt:
        layout["is_token"].copy_(ids != pad)
        layout = Layout(layout.table, layout.names, has_prompt)
    shape = (ids.shape[0], config.num_attention_heads, layout.length, layout.length)
    return layout, fit_custom_mask("The encoder's mask", custom_mask, shape)


def _prompted_ids(encoder: Any, embeds: Tensor) -> Tensor:
    """PEFT's prompt tuning passes no ids, only the source's exact embeddings with learned vectors in front."""
    table = encoder.embed_tokens.weight.detach()
    ids = torch.cdist(embeds.detach().float(), table.float()[None]).argmin(-1)
    is_token = (table[ids] == embeds).all(-1)
    if not is_token[:, -1].all() or (is_token[:, :-1] & ~is_token[:, 1:]).any():
        raise MaskDecError(NEEDS_IDS)
    return ids.masked_fill(~is_token, PROMPT)


def _unknown_ids(shape: tuple[int, ...], like: Tensor) -> Tensor:
    return torch.full(shape, ABSENT, device=like.device)


def _padded_as(attention_mask: Tensor, ids: Tensor, pad: int) -> Tensor:
    """An `attention_mask` has the last word: it can hide any token, and it can show one that has the pad id."""
    return torch.where(attention_mask.bool(), ids.long().masked_fill(ids == pad, ABSENT), pad)


def read_source(
    model: Any,
    encoded: Any,
    input_ids: Tensor | None,
    attention_mask: Tensor | None,
    segment_ids: Tensor | None,
    cache: EncoderDecoderCache | None,
) -> Source:
    """The encoder's output as the decoder needs it. Our own cache keeps it from step to step."""
    state = cache if isinstance(cache, DecodingState) else None
    if state is not None and state.source is not None:
        return state.source
    encoder, states = model.encoder, encoded.last_hidden_state
    if (table := getattr(encoded, "source_layout", None)) is not None:
        layout = Layout(table, names_with(encoder.counters), has_prompt=encoded.is_prompt is not None)
    elif input_ids is None and encoder.reads_ids:
        raise MaskDecError(NEEDS_IDS)
    else:
        padding, _ = split_mask(attention_mask, None)
        layout, _ = lay_out_source(encoder, input_ids, padding, segment_ids, embeds=states)
    key_index = None if state is None or torch.compiler.is_compiling() else KeyIndex(layout)
    source = Source(states, layout["ids"], layout, model.decoder.rotation(layout), key_index)
    if state is not None:
        state.source = source
    return source


def read_steps(
    decoder: Any,
    hidden: Tensor,
    input_ids: Tensor | None,
    source: Source,
    cache: EncoderDecoderCache | None,
    attention_mask: Tensor | None = None,
    segment_ids: Tensor | None = None,
    custom_mask: Tensor | None = None,
    custom_cross_mask: Tensor | None = None,
) -> Steps:
    """Lay out the steps whose embeddings are `hidden`, after those in the cache."""
    batch_size, length, _ = hidden.shape
    if input_ids is None:
        if decoder.reads_ids:
            raise MaskDecError("This model's masks depend on the tokens written: pass decoder_input_ids.")
        input_ids = _unknown_ids((batch_size, length), hidden)
    padding, custom_mask = split_mask(attention_mask, custom_mask)
    if isinstance(cache, DecodingState):
        if custom_mask is not None or custom_cross_mask is not None or segment_ids is not None:
            raise MaskDecError("This cache forgets steps. Your own masks and segments need a plain DynamicCache.")
        is_foreseeable = padding is None and decoder.narrow.pattern is None and not decoder.reads_ids
        if is_foreseeable and not torch.compiler.is_compiling():
            layout, keys, positions = cache.advance_ahead(decoder, hidden)
            return Steps(input_ids, keys.length - length, layout, keys, positions=positions)
        layout, keys = cache.advance(decoder, input_ids, None if padding is None else padding[:, -length:])
        past: int | Tensor = keys.length - length
    else:
        layout, keys, past = _lay_out_all_steps(decoder, input_ids, padding, segment_ids, cache)
    if padding is None and custom_mask is None and custom_cross_mask is None:
        return Steps(input_ids, past, layout, keys)

    pad, shape = decoder.config.pad_token_id, (batch_size, decoder.config.num_attention_heads, length)
    pad_mask = None if padding is None else create_pad_mask(_padded_as(keys["is_token"], keys["ids"], pad), pad)
    custom_mask = fit_custom_mask("The decoder's mask", custom_mask, (*shape, keys.length), past, keys.length)
    custom_cross_mask = fit_custom_mask("The cross mask", custom_cross_mask, (*shape, source.layout.length), past)
    return Steps(input_ids, past, layout, keys, pad_mask, custom_mask, custom_cross_mask)


def _lay_out_all_steps(
    decoder: Any, ids: Tensor, padding: Tensor | None, segment_ids: Tensor | None, cache: EncoderDecoderCache | None
) -> tuple[Layout, Layout, int | Tensor]:
    """One of transformers' caches knows only its length, so the cached steps are counted again."""
    length = ids.shape[1]
    past, key_length = cache_extent(cache, length)
    if not decoder.reads_ids:  # then one row of the layout serves the whole batch
        ids = _unknown_ids((1, key_length), ids)
    elif cache is not None:
        ids = all_ids(cache, ids, len(decoder.layers))
    if padding is not None:
        if isinstance(past, int) and padding.shape[1] < past + length:
            raise MaskDecError(
                f"decoder_attention_mask covers {padding.shape[1]} steps, but {past} are cached and {length} fed."
            )
        padding = functional.pad(padding.bool(), (0, key_length - padding.shape[1]), value=True)
    if segment_ids is not None:  # generated steps continue the last segment
        segment_ids = segment_ids[:, torch.arange(key_length, device=ids.device).clamp(max=segment_ids.shape[1] - 1)]
    keys = Layout.of_steps(
        ids, attention_mask=padding, segment_ids=segment_ids, packed=decoder.packed, counters=decoder.counters
    )
    current = torch.arange(length, device=ids.device) + past
    return keys if cache is None else keys.map(lambda table: table.index_select(2, current)), keys, past


def choose_cache(model: Any, cache: EncoderDecoderCache | None, use_cache: bool | None) -> EncoderDecoderCache | None:
    if model.training and model.decoder.layers[0].gradient_checkpointing:
        return None  # recomputing a layer would append its keys twice
    if cache is not None:
        return cache
    if use_cache is None:  # an exported graph returns only tensors, so it gets none unasked; torch 2.6 cannot tell
        use_cache = model.config.use_cache and not getattr(torch.compiler, "is_exporting", bool)()
    return EncoderDecoderCache(DynamicCache(), DynamicCache()) if use_cache else None


def read_labels(
    model: Any,
    labels: Tensor,
    input_ids: Tensor | None,
    attention_mask: Tensor | None,
    decoder_input_ids: Tensor | None,
    decoder_attention_mask: Tensor | None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The labels as the loss takes them, and the decoder's ids and mask, unless they were made from other labels."""
    worked = with_working(model, labels, input_ids, split_mask(attention_mask, None)[0])
    if worked is not labels:  # a collator made these from the plain labels
        decoder_input_ids = decoder_attention_mask = None
    labels = worked.masked_fill(worked == model.config.pad_token_id, IGNORED_LABEL)
    return labels, decoder_input_ids, decoder_attention_mask


def with_left_padding(
    pad: int, decoder_input_ids: Tensor, attention_mask: Tensor | None, custom_mask: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """Collators pad labels on the left if the tokenizer does, and make no mask for them."""
    padding, custom_mask = split_mask(attention_mask, custom_mask)
    return (decoder_input_ids != pad).cumsum(1) > 0 if padding is None else padding, custom_mask


def split_mask(attention_mask: Tensor | None, custom_mask: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """As in BART, an `attention_mask` of two dimensions marks padding, and one of four is a custom mask."""
    if attention_mask is None or attention_mask.ndim == 2:
        return attention_mask, custom_mask
    if custom_mask is not None:
        raise MaskDecError("One attention was given two 4-D masks. Join them with &.")
    return None, attention_mask


def fit_custom_mask(
    name: str, mask: Tensor | None, shape: tuple[int, int, int, int], past: int | Tensor = 0, reserved: int = 0
) -> Tensor | None:
    """Check a caller's mask against [B, H, T, S].

    A mask that covers a whole answer is cut to the current steps, which follow `past` cached ones.
    With `reserved`, the keys are steps too, in a cache with that many slots.
    """
    if mask is None:
        return None
    given, mask = list(mask.shape), to_boolean(mask)
    length = shape[2]
    if mask.shape[2] > length:
        mask = mask[:, :, int(past) : int(past) + length]
        if mask.shape[2] < length:
            raise MaskDecError(f"{name} has {given[2]} rows, too few for step {int(past) + length}.")
    if reserved and mask.shape[3] != reserved and mask.shape[3] >= int(past) + length:
        mask = functional.pad(mask, (0, reserved - mask.shape[3]))
    if any(size not in (1, wanted) for size, wanted in zip(mask.shape, shape, strict=True)):
        raise MaskDecError(f"{name} has shape {given}, which does not broadcast to {list(shape)}.")
    return mask
