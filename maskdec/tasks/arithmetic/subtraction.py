"""Long subtraction: one row of working compares the operands, and its verdict opens the row of the answer.

The sign is not local, since the highest place that differs decides it. The first row carries it up, place by place.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product, zip_longest
from random import Random

from maskdec.tasks.arithmetic.problems import draw_number
from maskdec.tasks.arithmetic.worked import WorkedArithmetic
from maskdec.tasks.cases import Case, Cases, require_masks
from maskdec.tasks.legend import Legend
from modeling_maskdec.configuration_maskdec import MaskDecConfig

LESS, EQUAL, GREATER = "<lt>", "<eq>", "<gt>"  # `a` against `b`, in the places so far
AS_WRITTEN, SWAPPED = "<a-b>", "<b-a>"
ALIKE_SHARE = 0.15  # of the problems have operands with many digits in common


@dataclass(frozen=True, kw_only=True)
class LongSubtraction(WorkedArithmetic):
    name = "subtraction"
    marks = (LESS, EQUAL, GREATER, AS_WRITTEN, SWAPPED)
    legend = Legend(
        summary="One row compares the numbers, from the units up. The next takes the smaller from the larger.",
        tokens={
            LESS: "up to this place, the first number is smaller",
            EQUAL: "up to this place, the numbers are equal",
            GREATER: "up to this place, the first number is larger",
            AS_WRITTEN: "subtract as written",
            SWAPPED: "subtract the other way round, and end with a minus",
        },
        rows={"<bos>": "compare", "": "subtract"},
    )

    operators: str = "-"

    def working(self, a: str, b: str) -> list[str]:
        places = list(zip_longest(map(int, a[::-1]), map(int, b[::-1]), fillvalue=0))
        tokens, verdict = [], EQUAL
        for top, bottom in places:
            verdict = verdict if top == bottom else LESS if top < bottom else GREATER
            tokens.append(verdict)
        negative, borrow = verdict == LESS, 0
        tokens.append(SWAPPED if negative else AS_WRITTEN)
        for top, bottom in places:
            difference = (bottom - top if negative else top - bottom) - borrow
            tokens.append(str(difference % 10))
            borrow = difference < 0
        return tokens + ["-"] * negative

    def draw_operands(self, random: Random, operator: str, lengths: tuple[int, int]) -> tuple[int, int]:
        if random.random() >= ALIKE_SHARE:
            return super().draw_operands(random, operator, lengths)
        a, other, changed = draw_number(random, lengths[0]), draw_number(random, lengths[0]), random.random() / 2
        b = [theirs if random.random() < changed else ours for ours, theirs in zip(str(a), str(other), strict=True)]
        return a, int("".join(b))

    def proof_cases(self, config: MaskDecConfig) -> Cases:
        require_masks(config, "long-subtraction")
        sight = "A step sees its place and the one below in each operand, the token before it and its row's first."
        return Cases("a-b for whole numbers without leading zeros", sight, 7 * 11**4, self._cases())

    def _cases(self) -> Iterator[Case]:
        """Real problems. The places below those in sight matter only by their order, and so do the places above."""
        orders = [(0, 0), (0, 1), (1, 0)]
        above = [*orders, (1, 1), (1, 2), (2, 1)]  # a 0 here ends an operand, and a 1 lets it have a 0 in sight
        seen = set()
        for column, in_sight, below in ((0, 10, [(0, 0)]), (1, 100, [(0, 0)]), (2, 100, orders)):
            lowest = 10 if column == 2 else 1
            for highs, middles, lows in product(above, product(range(in_sight), repeat=2), below):
                a, b = (str((highs[side] * in_sight + middles[side]) * lowest + lows[side]) for side in (0, 1))
                tokens, length = [*self.working(a, b), "<eos>"], max(len(a), len(b))
                digits = tuple(number[::-1][max(column - 1, 0) : column + 1] for number in (a, b))
                for first, last in ((0, length), (length + 1, len(tokens) - 1)):
                    step = first + column
                    context = column, digits, first and tokens[first - 1], column and step <= last and tokens[step - 1]
                    if step <= last and context not in seen:
                        seen.add(context)
                        yield Case(f"{a}-{b}", tokens[: step + 1])
