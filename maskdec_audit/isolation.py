"""Experiments on one fixed batch of any size: disturb a set of tokens, and see whether a set of outputs moves."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from maskdec_audit.instruments import Instrument, Nudge
from maskdec_audit.layers import first_layer
from maskdec_audit.leaks import attention_name
from maskdec_audit.probe import Change, Probe
from maskdec_audit.subject import Batch, Outputs, Side

Cells = dict[Side, Tensor]  # a set of positions, as booleans [batch, position]


@dataclass(frozen=True)
class Breach:
    """The first output that moved, and the tokens that were disturbed."""

    query_side: Side
    row: int
    query: int
    key_side: Side
    keys: Tensor


class Isolation:
    def __init__(self, probe: Probe, batch: Batch) -> None:
        self.probe, self.batch = probe, batch
        self.before = probe.run_finite(batch, instrumented=True)

    def breach(self, key_side: Side, keys: Tensor, queries: Cells) -> Breach | None:
        """Whether the tokens in `keys` reach an output in `queries`."""
        after = self._disturbed(key_side, keys)
        for side in filter(queries.__contains__, after):
            change = Change.between(self.before[side], after[side])
            moved = queries[side] & (change.relative > self.probe.tolerance)
            if moved.any():
                row, query = moved.nonzero()[0].tolist()
                return Breach(side, row, query, key_side, keys)
            if change.size[queries[side]].any():  # rounding, unless rounding could hide a leak
                self.probe.require_signal()
        return None

    def crossing(self, groups: Cells) -> Breach | None:
        """Whether any group of real tokens reaches another. `groups` numbers them from 0.

        Two numbers differ in some bit, so two runs for each bit try every pair in both directions.
        """
        for key_side in groups:
            for chosen in _halves(groups):
                keys = chosen[key_side] & self.batch.real[key_side]
                queries = {side: ~chosen[side] & self.batch.real[side] for side in groups}
                if keys.any() and (breach := self.breach(key_side, keys, queries)):
                    return breach
        return None

    def locate(self, breach: Breach) -> dict[str, Any]:
        """A finding's place: the nearest token that reaches the query, and the first layer in which it does."""
        side, cell = breach.query_side, (breach.row, breach.query)
        rows, columns = breach.keys.nonzero().T
        distance = (rows - breach.row).abs() * breach.keys.shape[1] + (columns - breach.query).abs()
        order = distance.argsort(stable=True)

        def change(count: int, before: Outputs) -> Change:
            nearest = torch.zeros_like(breach.keys)
            nearest[rows[order[:count]], columns[order[:count]]] = True
            return Change.between(before[side], self._disturbed(breach.key_side, nearest)[side])

        def reaches(count: int) -> bool:
            return bool(change(count, self.before).relative[cell] > self.probe.tolerance)

        def measure() -> float:
            return float(change(count, self.probe.run_finite(self.batch, instrumented=True)).relative[cell])

        count = 1 + bisect.bisect_left(range(1, len(order)), True, key=reaches)
        return {
            "attention": attention_name(self.probe, side, breach.key_side),
            "row": breach.row,
            "query": breach.query,
            "key": int(columns[order[count - 1]]),
            "effect": float(change(count, self.before).size[cell]),
            **first_layer(self.probe, side, measure),
        }

    def _disturbed(self, side: Side, keys: Tensor) -> Outputs:
        """Move the embeddings of the keys, and change those of their ids that no mask is likely to be made from."""
        batch = self.probe.changed(self.batch, side, keys & ~self._landmarks(side))
        nudge = Nudge(batch.ids[side], keys)
        outputs = self.probe.run(batch, nudge)
        return outputs if nudge.applied else self.probe.run(self.probe.changed(self.batch, side, keys), Instrument())

    def _landmarks(self, side: Side) -> Tensor:
        """Padding, special tokens, and the first and last token of each document, which may be separators."""
        special = self.probe.subject.token_ids("pad", "bos", "eos", "sep", "image", "video", "audio")
        landmarks = ~self.batch.real[side] | torch.isin(self.batch.ids[side], torch.tensor(special, dtype=torch.long))
        if side in self.batch.documents:
            boundary = self.batch.documents[side].diff() != 0
            landmarks[:, 1:] |= boundary
            landmarks[:, :-1] |= boundary
        return landmarks


def _halves(groups: Cells) -> Iterator[Cells]:
    highest = max(int(numbers.max()) for numbers in groups.values())
    for bit in range(highest.bit_length()):
        for value in (0, 1):
            yield {side: (numbers >> bit) & 1 == value for side, numbers in groups.items()}
