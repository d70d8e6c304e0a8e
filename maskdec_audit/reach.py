"""The one measurement: disturb some tokens of a batch, and see which outputs move."""

import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from maskdec_audit.batches import Batch, Cells, Outputs, Side, attention_between
from maskdec_audit.findings import Finding
from maskdec_audit.layers import in_first_layer
from maskdec_audit.probe import Change, Probe

REPEATS = 4


@dataclass(frozen=True)
class Breach:
    """The first output that moved, and the tokens that were disturbed."""

    output: str
    row: int
    query: int
    key_side: Side
    keys: Tensor


class Reach:
    def __init__(self, probe: Probe, batch: Batch) -> None:
        self.probe, self.batch = probe, batch
        self.before = probe.run_finite(batch)

    def changes(self, side: Side, keys: Tensor) -> dict[str, Change]:
        after = self.probe.disturbed(self.batch, side, keys)
        return {name: Change.between(self.before[name], after[name]) for name in after}

    def breach(self, side: Side, keys: Tensor, queries: Cells) -> Breach | None:
        """Whether the tokens in `keys` reach an output in `queries`.

        Both runs have the same shape, so a correct model moves by exactly 0. An effect too faint to tell from rounding
        by its size, as in a tiny untrained model, therefore counts if it comes back with every fresh disturbance.
        """
        for name, change in self.changes(side, keys).items():
            if name not in queries or not (faint := queries[name] & (change.size > 0)).any():
                continue
            moved = faint & (change.relative > self.probe.tolerance)
            if not moved.any() and not self.probe.exact:
                self.probe.require_signal()  # it is rounding, unless rounding could hide a leak
            elif not moved.any():
                moved = faint
                for _ in range(REPEATS):
                    moved = moved & (self.changes(side, keys)[name].size > 0)
            if moved.any():
                row, query = moved.nonzero()[0].tolist()
                return Breach(name, row, query, side, keys.expand_as(self.batch.real[side]))
        return None

    def crossing(self, groups: Cells) -> Breach | None:
        """Whether any group of real tokens reaches another. `groups` numbers them from 0.

        Two numbers differ in some bit, so two runs for each bit try every pair in both directions.
        """
        real = self.batch.real_outputs
        for side in filter(groups.__contains__, self.batch.real):
            for chosen in _halves(groups):
                keys, queries = chosen[side] & real[side], {name: ~chosen[name] & real[name] for name in groups}
                if keys.any() and (breach := self.breach(side, keys, queries)):
                    return breach
        return None

    def locate(self, breach: Breach) -> Finding:
        """The nearest token that reaches the query, and the first layer in which it does."""
        name, cell = breach.output, (breach.row, breach.query)
        rows, columns = breach.keys.nonzero().T
        distance = (rows - breach.row).abs() * breach.keys.shape[1] + (columns - breach.query).abs()
        order = distance.argsort(stable=True)

        def change(count: int, reach: Reach = self) -> Change:
            nearest = torch.zeros_like(breach.keys)
            nearest[rows[order[:count]], columns[order[:count]]] = True
            return reach.changes(breach.key_side, nearest)[name]

        def reaches(count: int) -> bool:
            return bool(self.probe.moved(change(count))[cell])

        def anew() -> float:
            return float(change(count, Reach(self.probe, self.batch)).relative[cell])

        count = 1 + bisect.bisect_left(range(1, len(order)), True, key=reaches)
        # One disturbance in a few rounds to nothing, where the leak is faint.
        effect = next(filter(None, (float(change(count).size[cell]) for _ in range(REPEATS))), 0.0)
        attention, key = attention_name(self.probe, name, breach.key_side), int(columns[order[count - 1]])
        finding = Finding(attention=attention, row=breach.row, query=breach.query, key=key, effect=effect)
        return in_first_layer(self.probe, finding, name, anew, same_shape=True)


def _halves(groups: Cells) -> Iterator[Cells]:
    highest = max(int(numbers.max()) for numbers in groups.values())
    for bit in range(highest.bit_length()):
        for value in (0, 1):
            yield {name: (numbers >> bit) & 1 == value for name, numbers in groups.items()}


def attention_name(probe: Probe, output: str, key_side: str) -> str:
    name = attention_between(output, key_side)
    return "encoder or cross" if name == "cross" and "source" not in probe.plain_outputs else name


def first_mismatch(
    probe: Probe, both: Callable[[], tuple[Outputs, Outputs]], cells: Cells, key_side: Side | None = None
) -> Finding | None:
    """The first position at which two ways to the same outputs differ by more than rounding, in most rows of `cells`.

    One row alone may be a close call that rounding tipped, such as the choice of an expert.
    """

    def compared(name: str, outputs: tuple[Outputs, Outputs]) -> tuple[Tensor, Tensor]:
        """The change in each cell, and the relative one that is typical of each position."""
        size, relative = Change.between(outputs[0][name], outputs[1][name])
        return size.masked_fill(~cells[name], 0), relative.masked_fill(~cells[name], torch.nan).nanmedian(0).values

    def located(name: str, size: Tensor, query: int) -> Finding:
        effect, row = size[:, query].max(0)
        attention = attention_name(probe, name, key_side if key_side and name == "target" else name)
        finding = Finding(attention=attention, row=int(row), query=query, effect=float(effect))
        return in_first_layer(probe, finding, name, lambda: float(compared(name, both())[1][query]))

    outputs = both()
    for name in filter(cells.__contains__, outputs[1]):
        size, typical = compared(name, outputs)
        if (moved := typical > probe.tolerance).any():
            return located(name, size, int(moved.nonzero()[0]))
    return None
