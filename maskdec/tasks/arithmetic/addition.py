"""The proof cases of addition, for any model whose masks keep a step within a few places."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from maskdec.tasks.cases import Case, Cases, ReceptiveField
from modeling_maskdec.configuration_maskdec import MaskDecConfig
from modeling_maskdec.counters import PLACE, Count
from modeling_maskdec.spelling import FIXED_TOKENS

PLUS = (FIXED_TOKENS.index("+"),)
WIDEST_FIELD = 18  # beyond it, even counting the cases would take long


def addition_cases(config: MaskDecConfig) -> Cases:
    field = ReceptiveField.of(config, [PLACE, Count(since=PLUS)], PLUS)
    most = sum(sweep.size() for sweep in sweeps(field)) if sum(field) <= WIDEST_FIELD else 10**WIDEST_FIELD
    cases = (
        Case(f"{left}+{right}", [*str(left + right)[::-1], "<eos>"][: sweep.step + 1])
        for sweep in sweeps(field)
        for left, right in sweep.operands()
    )
    return Cases("a+b for whole numbers without leading zeros", field.sight, most, cases, field=field)


def sweeps(field: ReceptiveField) -> Iterator["Sweep"]:
    """The first steps, whose field reaches the start, and one step that stands for all later ones."""
    unseen = max(field.outputs - field.places_below, 0)  # places that show only through the outputs
    for step in range(field.places_below + unseen + 2):
        low = max(step - field.places_below, 0)
        yield Sweep(step, low, step + field.places_above + 1 - low, min(unseen, low))


class Sweep(NamedTuple):
    """Sums that put `step` in each of its contexts.

    The step sees `seen` places above `low` hidden ones. Of the hidden places, only the carry out of them and the top
    `echoed` digits of their sum matter, so one pair of low parts stands for all that agree in these.
    """

    step: int
    low: int
    seen: int
    echoed: int

    def size(self) -> int:
        return (11 * 10 ** (self.seen - 1)) ** 2 * 2 * 10**self.echoed

    def operands(self) -> Iterator[tuple[int, int]]:
        # Short numbers leave digits missing. A 1 above the field allows a 0 in its top place.
        highs = [high * 10**self.low for high in range(11 * 10 ** (self.seen - 1))]
        low_sums = range(0, 2 * 10**self.low - 1, 10 ** (self.low - self.echoed))
        for left, right, low_sum in itertools.product(highs, highs, low_sums):
            if len(str(left + right + low_sum)) >= self.step:  # or the answer has ended before this step
                yield left + low_sum // 2, right + low_sum - low_sum // 2
