"""The pad, causal and cross masks.

A mask is boolean, `True` means "may attend", and its dimensions are [batch, heads, queries, keys].
A dimension along which nothing changes has size 1 and broadcasts.
"""

import torch
from torch import Tensor

from .errors import MaskDecError


def create_pad_mask(input_ids: Tensor, pad_token_id: int) -> Tensor:
    """Hide padding from every query: [B, S] ids give a [B, 1, 1, S] mask."""
    _require_batch("input_ids", input_ids)
    return (input_ids != pad_token_id)[:, None, None, :]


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
    return (keys <= queries[:, None])[None, None]


def create_cross_mask(decoder_input_ids: Tensor, input_ids: Tensor, pad_token_id: int) -> Tensor:
    """Let every decoder step see the whole source but its padding: [B, 1, 1, S]."""
    _require_batch("decoder_input_ids", decoder_input_ids)
    mask = create_pad_mask(input_ids, pad_token_id)
    sources, targets = input_ids.shape[0], decoder_input_ids.shape[0]
    if sources != targets:
        raise MaskDecError(f"The batch has {sources} sources but {targets} decoder inputs.")
    return mask


def to_additive(mask: Tensor, dtype: torch.dtype) -> Tensor:
    """0 where a boolean mask allows and -inf where it forbids, to be added to scores."""
    return torch.zeros_like(mask, dtype=dtype).masked_fill_(~mask, -torch.inf)


def to_boolean(mask: Tensor) -> Tensor:
    """Read a caller's 4-D mask: boolean, of ones and zeros, or additive. Floats that are all 0 count as additive."""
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


def split_mask(attention_mask: Tensor | None, own: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """As in BART, an `attention_mask` of two dimensions marks padding, and one of four is the caller's own mask."""
    if attention_mask is None or attention_mask.ndim == 2:
        return attention_mask, own
    if own is not None:
        raise MaskDecError("One attention was given two 4-D masks. Join them with &.")
    return None, attention_mask


def fit_own_mask(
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
        mask = torch.nn.functional.pad(mask, (0, reserved - mask.shape[3]))
    if any(size not in (1, wanted) for size, wanted in zip(mask.shape, shape, strict=True)):
        raise MaskDecError(f"{name} has shape {given}, which does not broadcast to {list(shape)}.")
    return mask


def _require_batch(name: str, ids: Tensor) -> None:
    if ids.ndim != 2:
        raise MaskDecError(f"{name} must have shape [batch, length], not {list(ids.shape)}.")
