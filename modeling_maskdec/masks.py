"""The pad, causal and cross masks. Read this first, and then attention, layers, stacks and modeling_maskdec.

A mask is boolean, `True` means "may attend", and its dimensions are [batch, heads, queries, keys]. A dimension along
which nothing changes has size 1 and broadcasts. In all shapes, B is the batch size, H the number of heads, S the length
of the source, and T the number of decoder steps.
"""

import torch
from torch import Tensor

from .errors import MaskDecError


def create_pad_mask(input_ids: Tensor, pad_token_id: int) -> Tensor:
    """Hide padding from every query: [B, S] ids give a [B, 1, 1, S] mask."""
    _require_batch("input_ids", input_ids)
    return (input_ids != pad_token_id)[:, None, None]


def create_causal_mask(
    decoder_input_ids: Tensor, past_length: int | Tensor = 0, *, key_length: int | None = None
) -> Tensor:
    """Hide the future: [B, T] ids that follow `past_length` cached ones give a [1, 1, T, past + T] mask.

    `key_length` widens the mask to a preallocated cache, whose unwritten slots count as future.
    """
    _require_batch("decoder_input_ids", decoder_input_ids)
    if isinstance(past_length, int) and past_length < 0:
        raise MaskDecError(f"past_length must be 0 or more, not {past_length}.")
    length, device = decoder_input_ids.shape[1], decoder_input_ids.device
    queries = torch.arange(length, device=device) + past_length
    keys = torch.arange(int(past_length) + length if key_length is None else key_length, device=device)
    return is_causal(queries.view(1, 1, length, 1), keys)


def is_causal(query_index: Tensor, key_index: Tensor) -> Tensor:
    """The causal rule, pair by pair: a query sees itself and what came before it."""
    return key_index <= query_index


def create_cross_mask(decoder_input_ids: Tensor, input_ids: Tensor, pad_token_id: int) -> Tensor:
    """Let every decoder step see the whole source but its padding: [B, T] and [B, S] ids give a [B, 1, 1, S] mask."""
    _require_batch("decoder_input_ids", decoder_input_ids)
    mask = create_pad_mask(input_ids, pad_token_id)
    sources, targets = input_ids.shape[0], decoder_input_ids.shape[0]
    if sources != targets:
        raise MaskDecError(f"The batch has {sources} sources but {targets} decoder inputs.")
    return mask


def to_additive(mask: Tensor, dtype: torch.dtype) -> Tensor:
    """The other common form of a mask, which is added to the scores: 0 where it allows, and -inf where it forbids."""
    return torch.zeros_like(mask, dtype=dtype).masked_fill_(~mask, -torch.inf)


def to_boolean(mask: Tensor) -> Tensor:
    """Read a 4-D mask of any form: boolean, of ones and zeros, or additive. Floats that are all 0 count as additive."""
    if mask.ndim != 4:
        raise MaskDecError(
            f"An attention mask needs four dimensions, [batch, heads, queries, keys], not shape {list(mask.shape)}. "
            "Give a dimension size 1 to share it, as in mask[:, None]."
        )
    if mask.dtype == torch.bool:
        return mask
    zero, one = mask == 0, mask == 1
    if not torch.compiler.is_compiling() and not ((zero | one).all() or (zero | (mask <= -1e4)).all()):
        raise MaskDecError("An attention mask must be boolean, hold only 1 and 0, or hold only 0 and -inf.")
    return torch.where(one.any(), one, zero) if mask.is_floating_point() else one


def _require_batch(name: str, ids: Tensor) -> None:
    if ids.ndim != 2:
        raise MaskDecError(f"{name} must have shape [batch, length], not {list(ids.shape)}.")
