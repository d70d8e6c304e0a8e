"""Position encodings and relative biases that are computed from the positions: no table bounds the length."""

from itertools import cycle, islice
from typing import NamedTuple

import torch
from torch import Tensor

BASE = 10_000
# The offset that a head favours, and its loss for each step away.
NEAR_HEADS = (-1, 2.0), (1, 2.0), (0, 1.0), (0, 0.3)


def _angles(position: Tensor, width: int) -> Tensor:
    frequencies = BASE ** (torch.arange(0, width, 2, device=position.device, dtype=torch.float32) / -width)
    return position[..., None] * frequencies


def sinusoids(position: Tensor, width: int) -> Tensor:
    """Interleaved sines and cosines: [B, L] gives [B, L, width]."""
    angles = _angles(position, width)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)


def alibi(distance: Tensor, heads: int) -> Tensor:
    """ALiBi (Press et al. 2022): each head's scores fall with the distance. [B, T, S] gives [B, heads, T, S]."""
    slopes = 2 ** (torch.arange(1, heads + 1, device=distance.device) * (-8 / heads))
    return -slopes[:, None, None] * distance.abs()[:, None]


def nearness(distances: list[int | None], heads: int, sharpness: float) -> Tensor:
    """A first bias, [offsets, heads], under which heads look at the token before, the one after, and around."""
    table = []
    for centre, slope in islice(cycle(NEAR_HEADS), heads):
        near = [None if distance is None else -abs(distance - centre) * slope * sharpness for distance in distances]
        farthest = min((bias for bias in near if bias is not None), default=0)
        table.append([farthest if bias is None else bias for bias in near])
    return torch.tensor(table).T


class Rotation(NamedTuple):
    """Rotary positions: turning queries and keys by their positions makes scores depend on their distance."""

    cos: Tensor  # [B, 1, L, D]
    sin: Tensor

    @classmethod
    def at(cls, position: Tensor, head_width: int) -> "Rotation":
        angles = _angles(position[:, None], head_width)
        cos, sin = angles.cos(), angles.sin()
        return cls(torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1))

    def apply(self, states: Tensor) -> Tensor:
        partners = states.roll(states.shape[-1] // 2, dims=-1)
        return (states * self.cos + partners * self.sin).to(states.dtype)


def rotate(states: Tensor, rotation: Rotation | None) -> Tensor:
    return states if rotation is None else rotation.apply(states)
