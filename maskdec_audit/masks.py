"""The mask that each layer really applies, measured from what the layer does.

A pass cuts the layers off from each other. Each gets fixed random states, of which one position is disturbed, and the
positions at which its output moves are those that see that key. What it passes on is fixed too, but for the positions
at which a change reached it. So a change that spreads to other positions has done so outside the layers.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from maskdec_audit.batches import Batch, Side, attention_between, side_pairs
from maskdec_audit.errors import NotRun
from maskdec_audit.findings import Finding
from maskdec_audit.instruments import Soften
from maskdec_audit.layers import Layer, find_layers, hooked
from maskdec_audit.probe import Change, Probe
from maskdec_audit.tables import Axis, MaskView, Panel, figure_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LOUDNESS = 8  # how far a disturbed key stands out, so that its effect survives half precision
MOST_SHOWN = 16  # the queries and keys around a fault


@dataclass(frozen=True, eq=False)
class LayerMask:
    allowed: Tensor  # [batch, queries, keys]; True where the key moves the query, through any head
    layer: int | None  # None for all that lies outside the layers
    module: str | None
    sides: tuple[Side, Side]  # of the queries and of the keys
    keys: Tensor  # the positions that the last axis stands for
    change: Change
    attentions: int  # how many attention calls it makes
    is_whole: bool = False  # no layer is in sight, so all of the model lies outside them

    @property
    def attention(self) -> str:
        return attention_between(*self.sides)

    @property
    def title(self) -> str:
        outside = "the whole model" if self.is_whole else "outside the layers"
        return outside if self.layer is None else f"layer {self.layer}"

    @property
    def mixes(self) -> bool:
        return bool((self.allowed & self.others).any())

    @property
    def others(self) -> Tensor:
        """The pairs of two positions. A layer's residual carries a token to itself whatever the mask."""
        return (torch.arange(self.allowed.shape[1])[:, None] != self.keys) | (self.attention == "cross")

    def panel(self, row: int, wrong: Tensor | None = None) -> Panel:
        """With the pairs [queries, keys] that are `wrong` marked, and then cut to what lies around the first."""
        rows, columns = torch.arange(self.allowed.shape[1]), torch.arange(len(self.keys))
        if wrong is not None:
            rows, columns = map(around, wrong.nonzero()[0].tolist(), wrong.shape)
            wrong = wrong[rows][:, columns]
        axes = [Axis(list(map(str, each.tolist()))) for each in (rows, self.keys[columns])]
        return Panel(self.title, self.allowed[row][rows][:, columns], None, axes[0], axes[1], wrong)

    def finding(self, wrong: Tensor) -> Finding:
        """The first of the pairs [batch, queries, keys] that are `wrong`, with its grid. A leak goes first."""
        leaks = wrong & self.allowed
        row, query, key = (leaks if leaks.any() else wrong).nonzero()[0].tolist()
        effect, grid = float(self.change.size[row, query, key]), MaskView([self.panel(row, wrong[row])])
        place = Finding(attention=self.attention, row=row, query=query, key=int(self.keys[key]), effect=effect)
        return replace(place, layer=self.layer, module=self.module, grid=grid)

    def between_tokens(self, batch: Batch) -> Tensor:
        """The pairs of two real tokens in one document. The others have checks of their own."""
        own, side = self.sides
        pairs = batch.real[own][:, :, None] & batch.real[side][:, None, self.keys] & self.others
        if own in batch.documents and side in batch.documents:
            pairs &= batch.documents[own][:, :, None] == batch.documents[side][:, None, self.keys]
        return pairs


@dataclass(frozen=True, repr=False, eq=False)
class MeasuredMasks(Sequence[LayerMask]):
    """The layers' masks, in the order in which they run. Prints as grids, and shows as a picture in a notebook."""

    layers: list[LayerMask]
    outside: list[LayerMask]  # for each attention, what is mixed outside the layers, if anything is

    def __getitem__(self, index: Any) -> Any:
        return self.layers[index]

    def __len__(self) -> int:
        return len(self.layers)

    def panels(self) -> list[Panel]:
        """Layers with one mask share a grid, and so do rows with one mask."""
        alike, panels = defaultdict(list), []
        for mask in (*self.layers, *self.outside):
            alike[mask.attention, mask.layer is None, str(mask.allowed.tolist())].append(mask)
        for first, *others in alike.values():
            title = f"layers {', '.join(str(mask.layer) for mask in (first, *others))}" if others else first.title
            title = f"{first.attention}, {title}" if len({attention for attention, *_ in alike}) > 1 else title
            rows = 1 if (first.allowed == first.allowed[:1]).all() else len(first.allowed)
            panels += [first.panel(row)._replace(title=title + f", row {row}" * (rows > 1)) for row in range(rows)]
        return panels

    def plot(self) -> "Figure":
        return figure_of(self.panels())

    def __repr__(self) -> str:
        return repr(MaskView(self.panels()))

    def _repr_png_(self) -> bytes:
        return MaskView(self.panels())._repr_png_()


def around(position: int, length: int) -> Tensor:
    start = max(0, min(position - MOST_SHOWN // 2, length - MOST_SHOWN))
    return torch.arange(start, min(length, start + MOST_SHOWN))


def spread(positions: Tensor, most: int) -> Tensor:
    return positions[torch.linspace(0, len(positions) - 1, min(len(positions), most)).long()]


def measure(probe: Probe, batch: Batch, keys: Mapping[Side, Tensor] | None = None) -> MeasuredMasks:
    """One pass for each key: for all of them, or for the given positions of each side."""
    keys = keys or {side: torch.arange(real.shape[1]) for side, real in batch.real.items()}
    passes = _Passes(probe, probe.keeping_ids(batch))
    columns = {side: [passes.changes(side, int(key)) for key in positions] for side, positions in keys.items()}

    def mask_of(place: Layer | Side, own: Side, side: Side, attentions: int) -> LayerMask | None:
        if side not in keys or place not in columns[side][0]:
            return None
        change = Change(*(torch.stack(each, -1) for each in zip(*(each[place] for each in columns[side]), strict=True)))
        return LayerMask(probe.moved(change), None, None, (own, side), keys[side], change, attentions)

    layers, numbers = [], Counter[Side]()
    for layer in passes.layers:
        own = mask_of(layer, layer.side, layer.side, layer.attentions)
        cross = mask_of(layer, "target", "source", layer.attentions) if layer.side == "target" else None
        # A layer that attends has a mask, also if that shows nothing. One that only feeds forward has none.
        cross = cross if cross and (cross.mixes or layer.attentions > 1) else None
        own = own if own and (own.mixes or layer.attentions > bool(cross)) else None
        number = numbers[layer.side] if layer.index is None or layer.turn else layer.index
        numbers[layer.side] += bool(own)
        layers += [replace(mask, layer=number, module=layer.path) for mask in (own, cross) if mask]
    whole = [mask_of(reader, reader, side, passes.attentions) for reader, side in side_pairs(batch.real).values()]
    in_sight = {mask.attention for mask in layers}
    outside = [mask for mask in whole if mask and mask.attention in in_sight and mask.mixes]
    outside += [replace(mask, is_whole=True) for mask in whole if mask and mask.attention not in in_sight]
    return MeasuredMasks(layers, outside)


class _Passes:
    def __init__(self, probe: Probe, batch: Batch) -> None:
        self.probe, self.batch, self.layers = probe, batch, find_layers(probe, batch)
        self.rounding = probe.tolerance * (not probe.exact)
        self.noises: dict[Any, Tensor] = {}
        self.before: dict[Any, Tensor] = {}
        self.before, self.attentions = self._run(None, 0)
        if any(not values.isfinite().any() for values in self.before.values()):
            raise NotRun("the model gives nothing but NaN when its layers are run one by one")

    def changes(self, side: Side, key: int) -> dict[Layer | Side, Change]:
        """How far each layer's output moves with one key, and under a side's name, what lies outside its layers."""
        changes: dict[Layer | Side, Change] = {}
        for (place, entered), values in self._run(side, key)[0].items():
            change = Change.between(self.before[place, entered], values)
            changes[place] = Change(*map(torch.maximum, change, changes.get(place, change)))
        return changes

    def _run(self, side: Side | None, key: int) -> tuple[dict[Any, Tensor], int]:
        """What leaves each layer, what reaches it from outside, and how many attention calls lie outside."""
        probe, batch = self.probe, self.batch
        seen: dict[tuple[Layer | Side, Layer | None], Tensor] = {}  # by whose doing it is, and which layer it enters

        def enter(layer: Layer, states: Tensor) -> Tensor:
            seen[layer.side, layer] = probe.features(layer.view(states))
            states = self._noise(states) * layer.scales[0]
            if layer.side == side:
                keys = layer.view(states)[:, key]
                keys.copy_(torch.randn(keys.shape, generator=probe.generator) * LOUDNESS * layer.scales[0])
            return states

        def leave(layer: Layer, output: Tensor) -> Tensor:
            seen[layer, None], arrived = probe.features(layer.view(output)), seen[layer.side, layer]
            shift = (arrived - self.before.get((layer.side, layer), arrived)).abs()
            output = self._noise(output) * layer.scales[1]
            layer.view(output)[(shift > self.rounding * layer.scales[0]).any(-1).to(output.device)] *= -LOUDNESS
            return output

        soften = Soften([real.shape[1] for real in batch.real.values()])
        with hooked(self.layers, enter, leave):
            if side is None:
                outputs = probe.run(batch, soften)
            else:
                outputs = probe.disturbed(batch, side, torch.arange(batch.real[side].shape[1]) == key, soften)
        seen |= {(own, None): outputs[own] for own in batch.real if own in outputs}
        return seen, soften.attentions - sum(layer.attentions for layer in self.layers)

    def _noise(self, like: Tensor) -> Tensor:
        name = like.shape, like.dtype, like.device
        if name not in self.noises:
            self.noises[name] = torch.randn(like.shape, generator=self.probe.generator).to(like)
        return self.noises[name]
