"""Long multiplication by Horner's rule: each row is ten times the row above, plus `a` times the next digit of `b`.

A token of the working is one place's value before carrying, so its tens are the carry into the next. The last row
copies the units of the row above it, which are the product.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product, zip_longest
from random import Random

from maskdec.tasks.arithmetic.worked import WorkedArithmetic
from maskdec.tasks.cases import Case, Cases, require_masks
from maskdec.tasks.legend import Legend
from modeling_maskdec.configuration_maskdec import MaskDecConfig
from modeling_maskdec.spelling import DIGITS

VALUES = tuple(f"<{value:02}>" for value in range(100))
ROW, ANSWER = "<row>", "<answer>"
# Uniform digits seldom reach large carries, or runs of zeros.
ALPHABETS = ("0123456789" + "9" * 10, "0123456789" + "9" * 40, "0123456789" + "0" * 10, "56789", "789", "019")


@dataclass(frozen=True, kw_only=True)
class LongMultiplication(WorkedArithmetic):
    """`carry_share` is the share of operands whose digits are mostly high or mostly zeros."""

    name = "multiplication"
    marks = (*VALUES, ROW, ANSWER)
    legend = Legend(
        summary="Each row multiplies the first number by one digit of the second, and adds the row above.",
        tokens={r"<(\d)(?<digit>\d)>": "writes $2 and carries $1", ROW: "ends a row", ANSWER: "starts the product"},
        rows={"<bos>": "× {read}", ANSWER: "product", "": "× {read}, plus above"},
        shift=1,
    )

    operators: str = "*"

    def working(self, a: str, b: str) -> list[str]:
        digits, tokens = [int(digit) for digit in a[::-1]], []
        tenfold: list[int] = []  # the row above, moved up one place
        for factor in map(int, b):
            row, carry = [], 0
            for digit, above in zip_longest(digits, tenfold, fillvalue=0):
                row.append(digit * factor + above + carry)
                carry = row[-1] // 10
            row += [carry] if carry else []
            tokens += [*(VALUES[value] for value in row), ROW]
            tenfold = [0, *(value % 10 for value in row)]
        return [*tokens, ANSWER, *map(str, tenfold[1:])]

    def draw_operands(self, random: Random, operator: str, lengths: tuple[int, int]) -> tuple[int, int]:
        def draw(length: int) -> int:
            alphabet = random.choice(ALPHABETS) if random.random() < self.carry_share else DIGITS
            while (digits := random.choices(alphabet, k=length))[0] == "0" and length > 1:
                pass
            return int("".join(digits))

        return draw(lengths[0]), draw(lengths[1])

    def proof_cases(self, config: MaskDecConfig) -> Cases:
        require_masks(config, "long-multiplication")
        sight = "A step sees its column's digit of a, its row's digit of b, the token before it and the one above that."
        problems = "a*b for whole numbers without leading zeros"
        return Cases(problems, sight, 11 * 101 * (550 + 11), self._cases(), real=False)

    def _cases(self) -> Iterator[Case]:
        """Each context, after the shortest working that makes it. An empty text stands for a digit that is missing."""
        for digit, factor in product(DIGITS, ["", *DIGITS]):
            first = VALUES[int(digit) * int(factor)] if factor else ANSWER
            for row in range(0 if factor else 1, 3):  # above the first column is nothing, <bos> or a row's mark
                yield Case(f"{digit}*{'1' * row}{factor}", [*[ROW] * row, first])
        for above in (None, *range(100)):
            written = [ROW] if above is None else [VALUES[above], ROW]
            for digit in ("", *DIGITS):
                for fed in (ANSWER, *DIGITS):
                    if above is not None:
                        yield Case(f"{digit}1*1", [*written, fed, str(above % 10)])
                    elif not digit and fed != ANSWER:  # no row is empty, or shorter than `a`
                        yield Case("1*1", [*written, fed, "<eos>"])
                for factor in range(10):
                    for before in _values_before(factor, above):
                        value = int(digit or 0) * factor + (above or 0) % 10 + before // 10
                        right = VALUES[value] if digit or above is not None or value else ROW
                        yield Case(f"{digit}1*1{factor}", [*written, VALUES[before], right])


def _values_before(factor: int, above: int | None) -> range:
    """What can stand before a step. A carry is at most the factor, so a value is at most ten times it, plus 9.

    The token `above` was made from the same digit of `a`, and is at most 9 times it, plus 18. That bounds the digit.
    """
    least_digit = max(-((18 - (above or 0)) // 9), 0)
    return range(least_digit * factor, 10 * factor + 10)
