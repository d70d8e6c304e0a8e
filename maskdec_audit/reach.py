"""The one measurement: disturb some tokens of a batch, and see which outputs move."""

import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from maskdec_audit.batches import Batch, Cells, Outputs, Side, attention_between
from maskdec_audit.layers import first_layer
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

    def locate(self, breach: Breach) -> dict[str, Any]:
        """A finding's place: the nearest token that reaches the query, and the first layer in which it does."""
        name, cell = breach.output, (breach.row, breach.query)
        rows, columns = breach.keys.nonzero().T
        distance = (rows - breach.row).abs() * breach.keys.shape[1] + (columns - breach.query).abs()
        order = distance.argsort(stable=True)

        def change(count: int, reach: Reach = self) -> Change:
            nearest = torch.zeros_like(breach.keys)
            nearest[rows[order[:count]], columns[order[:count]]] = True
            return reach.changes(breach.key_side, nearest)[name]

        count = 1 + bisect.bisect_left(
            range(1, len(order)), True, key=lambda n: bool(self.probe.moved(change(n))[cell])
        )
        # One disturbance in a few rounds to nothing, where the leak is faint.
        effect = next(filter(None, (float(change(count).size[cell]) for _ in range(REPEATS))), 0.0)
        return {
            "attention": attention_name(self.probe, name, breach.key_side),
            "row": breach.row if self.probe.given else None,
            "query": breach.query,
            "key": int(columns[order[count - 1]]),
            "effect": effect,
            **first_layer(self.probe, name, lambda: float(change(count, Reach(self.probe, self.batch)).relative[cell])),
        }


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
) -> dict[str, Any] | None:
    """The first position at which two ways to the same outputs differ by more than rounding, in most rows of `cells`.

    One row alone may be a close call that rounding tipped, such as the choice of an expert.
    """

    def typical(change: Change, name: str) -> Tensor:
        return change.relative.masked_fill(~cells[name], torch.nan).nanmedian(0).values

    def change_in(name: str, outputs: tuple[Outputs, Outputs]) -> Change:
        return Change.between(outputs[0][name], outputs[1][name])

    outputs = both()
    changes = {name: change_in(name, outputs) for name in outputs[1] if name in cells}
    moved = {name: (typical(change, name) > probe.tolerance).nonzero() for name, change in changes.items()}
    name = next((name for name, positions in moved.items() if len(positions)), "")
    if not name:
        return None
    query = int(moved[name][0])
    effect, row = changes[name].size.masked_fill(~cells[name], 0)[:, query].max(0)
    return {
        "attention": attention_name(probe, name, key_side if key_side and name == "target" else name),
        "row": int(row) if probe.given else None,
        "query": query,
        "key": None,
        "effect": float(effect),
        **first_layer(probe, name, lambda: float(typical(change_in(name, both()), name)[query]), same_shape=False),
    }
