"""What a model is called with, and what it gives back."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from maskdec_audit.errors import Inapplicable

Kind = Literal["encoder", "decoder", "encoder-decoder"]
Side = Literal["source", "target"]  # an encoder has only a source, a decoder only a target
End = Literal["left", "right"]
Outputs = dict[str, Tensor]  # [batch, position, feature] for each side, and for "pooled", which has one position
Cells = Mapping[Any, Tensor]  # a set of positions, as booleans [batch, position] under the names of Outputs

SIDES: dict[Kind, tuple[Side, ...]] = {
    "encoder": ("source",),
    "decoder": ("target",),
    "encoder-decoder": ("source", "target"),
}
ENDS: tuple[End, ...] = ("right", "left")
IGNORED = -100  # the label of a position without a loss
LENGTHS = re.compile(r"((input|src|source|seq|feature|frame|x|xs)_|i)?(lengths?|lens)")


@dataclass(frozen=True)
class Batch:
    inputs: dict[Side, Tensor]  # ids [batch, position], or floats [batch, time, ...]
    real: dict[Side, Tensor]  # False at padding
    send_masks: bool = True
    arguments: Mapping[str, Any] | None = None  # a collator's own, sent in place of those that the audit would make
    documents: dict[Side, Tensor] = field(default_factory=dict)  # numbered from 0 in each row, if any row has two
    fixed: dict[Side, Tensor] = field(default_factory=dict)  # ids that a mask may be made from, so they must stay
    labels_alone: bool = False  # the model makes its decoder's inputs from the labels

    @property
    def size(self) -> int:
        return len(next(iter(self.real.values())))

    @property
    def real_outputs(self) -> Cells:
        return {**self.real, "pooled": torch.ones(self.size, 1, dtype=torch.bool)}

    def rows(self, rows: slice | Tensor) -> "Batch":
        """Only for a batch of the audit's own, since a collator's arguments cannot be cut into rows."""
        parts = {name: getattr(self, name) for name in ("inputs", "real", "fixed")}
        cut: Any = {name: {side: each[rows] for side, each in part.items()} for name, part in parts.items()}
        return replace(self, **cut)

    def with_side(self, side: Side, inputs: Tensor, real: Tensor | None = None) -> "Batch":
        real = self.real[side] if real is None else real
        return replace(self, inputs=self.inputs | {side: inputs}, real=self.real | {side: real})

    def picked(self, side: Side, index: Tensor) -> "Batch":
        """The positions `index` [batch, position] of one side, in every argument that has a value for each."""
        length, rows = self.real[side].shape[1], torch.arange(self.size)[:, None]
        if self.inputs[side].shape[1] != length:
            raise Inapplicable("the model shortens its input, so padding cannot be moved or removed")

        def pick(name: str, value: Any) -> Any:
            is_target = name.startswith("decoder_") or name.endswith("labels")
            if not isinstance(value, Tensor) or (len(self.real) == 2 and is_target != (side == "target")):
                return value
            if LENGTHS.fullmatch(name):
                return value.clamp(max=index.shape[1])
            if value.ndim > 2 and name.endswith(("mask", "position_ids")) and value.shape[-1] == length:
                raise Inapplicable(f"the padding cannot be moved in {name} of {value.ndim} dimensions")
            if value.shape[:2] not in ((1, length), (self.size, length)):
                return value
            value = value.cpu().expand(self.size, *value.shape[1:])
            if name.endswith("position_ids"):  # those that count the padding are counted anew
                counted = (value == torch.arange(length)).all(1, keepdim=True)
                return torch.where(counted, torch.arange(index.shape[1]), value[rows, index])
            return value[rows, index]

        arguments = self.arguments and {name: pick(name, value) for name, value in self.arguments.items()}
        batch = self.with_side(side, self.inputs[side][rows, index], self.real[side][rows, index])
        return replace(batch, arguments=arguments, fixed={})


def mostly(holds: Tensor, among: Tensor) -> bool:
    return bool(holds[among].float().mean() > 0.75)


def moved_right(values: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(values[:, :1]), values[:, :-1]], dim=1)


def moved_left(values: Tensor) -> Tensor:
    return torch.cat([values[:, 1:], torch.zeros_like(values[:, :1])], dim=1)


def at_boundary(documents: Tensor) -> Tensor:
    """The last token of each document and the first of the next."""
    changes = documents.diff() != 0
    return functional.pad(changes, (1, 0)) | functional.pad(changes, (0, 1))


def attention_between(query_side: str, key_side: str) -> str:
    if query_side == "pooled":
        return "pooling"
    return "cross" if query_side != key_side else "encoder" if key_side == "source" else "decoder"


def side_pairs(sides: Collection[Side]) -> dict[str, tuple[Side, Side]]:
    """The sides of the queries and of the keys, for each attention that a model with these sides has."""
    return {attention_between(own, side): (own, side) for side in sides for own in sides if side in (own, "source")}
