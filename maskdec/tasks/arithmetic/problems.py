"""One arithmetic problem: how it is drawn, how it is recognised in text, and which split it belongs to."""

import re
from decimal import Decimal
from operator import add, mul, sub
from random import Random
from typing import NamedTuple
from zlib import crc32

from modeling_maskdec.codec import PLAIN_FORMS

OPERATIONS = {"+": add, "-": sub, "*": mul}


class Problem(NamedTuple):
    left: str
    operator: str
    right: str

    @property
    def canonical(self) -> str:
        """The same text for a problem and its commuted twin."""
        left, operator, right = self
        return left + operator + right if left <= right else right + operator + left

    @property
    def split(self) -> str:
        """Decided by the problem alone, so no seed, size or length of stream can move it to another split."""
        if len(self.left) == len(self.right) == 1:
            return "train"  # the tables cannot be worked out from other problems
        bucket = crc32(self.canonical.encode()) % 101  # a prime, so that every bit of the checksum counts
        return "validation" if bucket < 5 else "test" if bucket < 10 else "train"


def parse_problem(text: str) -> Problem | None:
    """Recognise `1+100`, also with spaces, full-width characters, leading zeros or a closing `=`."""
    match = re.fullmatch(r"\s*([0-9]+)\s*([-+*])\s*([0-9]+)\s*(?:=\s*)?", text.translate(PLAIN_FORMS))
    return Problem(match[1].lstrip("0") or "0", match[2], match[3].lstrip("0") or "0") if match else None


def is_right(pair: tuple[str, str]) -> bool:
    problem = parse_problem(pair[0])
    if problem is None:
        return False
    return pair[1] == digits(OPERATIONS[problem.operator](int(Decimal(problem.left)), int(Decimal(problem.right))))


def digits(number: int) -> str:
    return str(number if number.bit_length() < 2000 else Decimal(number))  # str() has a limit on an int's digits


def draw_below(random: Random, limit: int) -> int:
    """A quicker `randrange`. The spare bits keep the bias under one in a billion."""
    return random.getrandbits(limit.bit_length() + 30) % limit


def draw_number(random: Random, length: int) -> int:
    smallest = 10 ** (length - 1)
    return smallest + draw_below(random, 9 * smallest) if length > 1 else draw_below(random, 10)


def draw_chain(random: Random, operator: str, lengths: tuple[int, int]) -> tuple[int, int]:
    """Draw operands in which a carry or a borrow runs through at least half of the places.

    The chain starts at one place, and the larger operand's next digits are rewritten to pass it on: they make 9 with
    the other's digits in a sum, and equal them in a difference. Past the shorter operand, that is a run of 9s or of 0s.
    A difference whose chain reaches the top has nearly equal operands.
    """
    short, long = sorted(lengths)
    room = long - 1 if operator == "-" and short < long else long  # a run of 0s cannot take the leading place
    while True:
        small, large = sorted((draw_number(random, short), draw_number(random, long)))
        span = room - draw_below(random, room - (long - 1) // 2)
        start = draw_below(random, min(short, room - span + 1))
        low_digits = small % 10 ** (start + 1)
        if low_digits == 0:
            continue
        below = draw_below(random, low_digits)
        rewritten = below - small if operator == "+" else small - low_digits + below
        chain_end = 10 ** (start + span)
        large += rewritten % chain_end - large % chain_end
        if long == 1 or large >= 10 ** (long - 1):
            large_first = lengths[0] > lengths[1] if short < long else random.random() < 0.5
            return (large, small) if large_first else (small, large)
