"""A calculator for whole numbers with `+`, `-`, `*` and parentheses: a stack machine, written out as working.

`rule` gives each token from the few that its step sees. The working, the training rows and the proof's cases all come
from it. docs/calculator.md explains the tokens, and configuration/calculator.yaml has the masks.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from random import Random
from typing import Any, NamedTuple

from torch import Tensor

from maskdec.data.pairs import Pair
from maskdec.tasks.arithmetic.problems import digits, draw_number
from maskdec.tasks.cases import Case, Cases, require_masks
from maskdec.tasks.legend import Legend
from maskdec.tasks.task import Task
from modeling_maskdec.configuration_maskdec import MaskDecConfig
from modeling_maskdec.domain import Domain
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.input_checks import quoted
from modeling_maskdec.spelling import DIGITS
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer


def signed(*names: str) -> list[str]:
    return [f"<{name}{sign}>" for name in names for sign in "+-"]


READ_DIGITS = [f"<{digit}>" for digit in DIGITS]
VALUES = [f"<{value:02}>" for value in range(90)]  # the units are a digit, and the tens a carry or a borrow
# A mark heads the digits that follow it. An item of the stack is pushed once, and then kept from row to row.
PUSHED, KEPT = ["<)>", *signed("P", "S", "F")], ["<]>", *signed("s", "p")]
LINES = [*PUSHED[1:], *signed("answer", "add", "sub", "neg"), "<total>", "<times>", "<mul>", "<read>", "<gather>"]
MARKS = [*signed("pop", "(", "take"), *PUSHED, *KEPT, "<row>", *LINES[6:], "<done>", *signed("")]
READS = {*READ_DIGITS, "<)>", *signed("(", "take", "P")}  # each moves on by one character of the source
POPS = {*KEPT, "<row>", "<mul>", *signed("pop", "(", "add", "sub")}  # each takes the top item off the stack
NAMES = {mark: mark[1:-1].rstrip("+-") for mark in ["<bos>", *MARKS]}
NUMBERS = {token: int(token[1:-1]) for token in READ_DIGITS + VALUES}
MISSING_SHARE = 0.1  # lines end where a token is missing, so training leaves each out more often than by chance
DOMAIN = {
    "takes": "whole numbers with +, -, * and parentheses",
    "symbols": [*DIGITS, *"+-*()"],
    "brackets": "()",
    "rules": [
        {"search": "(?:^|[-+*(])[*)]|[-+*(]$", "fault": "lacks a number"},
        {"search": "[0-9)][(]|[)][0-9]", "fault": "lacks an operator"},
    ],
    # An operand copies the stack twice at most, and a product takes two tokens for each pair of digits.
    "working": {"operand": "[0-9]+", "joiner": "*", "costs": {"outer": 2, "inner": 10, "pairs": 2, "symbols": 20}},
}
EXPRESSIONS = Domain(MaskDecConfig(domain=DOMAIN))


class Seen(NamedTuple):
    """What a step may see, with "" for a token that is missing. The masks hide most that its mark has no use for."""

    fed: str  # the token before
    mark: str  # the last mark
    character: str  # the next one of the source, which is read from the right
    top: str  # the mark of the stack's top item, or in a product that item's next digit
    popped: str  # this column of the item that was popped last
    above: str  # this column of the line above
    earlier: str  # in a product, the digit that an earlier total has for this column


def rule(seen: Seen) -> str:
    """The token that a step writes."""
    name, sign = NAMES[seen.mark], seen.mark[-2]
    top, popped, above, earlier = (NUMBERS.get(token, 0) % 10 for token in seen[3:])
    carry = NUMBERS.get(seen.fed, 0) // 10
    match name:
        case "bos" | "row":
            return "<mul>" if NAMES[seen.top] == "F" else "<)>" if seen.character == ")" else "<read>"
        case "read":
            return f"<{seen.character}>" if seen.character.isdigit() else "<+>"
        case "" | "take" | "pop" | "(":
            return _after_number(sign, seen.character, seen.top)
        case "S" | "P" | "F" if seen.above:
            return VALUES[above]
        case "s" | "p" | "]" if seen.popped:
            return VALUES[popped]
        case "S" | "P" | "F" | ")" | "s" | "p" | "]":  # the factor under an F gets the sign of their product
            kept = seen.top.lower().replace(")", "]").replace("bos", "row")
            return _flipped(kept) if seen.mark == "<F->" else kept
        case "add":
            return VALUES[popped + above + carry] if seen.popped or seen.above or carry else f"<{sign}>"
        case "sub" if seen.popped or seen.above:
            return _borrowing(popped - above - carry)
        case "sub":  # a last borrow leaves the ten's complement of the difference
            return _flipped(f"<neg{sign}>") if carry else f"<{sign}>"
        case "neg":
            return _borrowing(-above - carry) if seen.above else f"<{sign}>"
        case "mul":
            return "<times>"
        case "times" if seen.top:
            return VALUES[popped * top + carry] if seen.popped or carry else "<total>"
        case "times":
            return "<gather>"
        case "total":
            return VALUES[above + earlier + carry] if seen.above or seen.earlier or carry else "<times>"
        case "gather":
            return VALUES[earlier] if seen.earlier else "<done>"
        case "done":
            return f"<pop{seen.top[-2]}>"
        case _:
            return str(above) if seen.above else "-" if sign == "-" and seen.fed != "-" else "<eos>"


def _after_number(sign: str, character: str, top: str) -> str:
    """What to do with the number in the last line. The order of these tests is the precedence of the operators."""
    if character in ("+", "-"):
        return f"<take{sign}>" if character == "+" else _flipped(f"<take{sign}>")
    if NAMES[top] in ("P", "p"):
        return f"<F{sign}>"
    if character == "*":
        return f"<P{sign}>"
    if NAMES[top] in ("S", "s"):
        return f"<add{sign}>" if top[-2] == sign else f"<sub{top[-2]}>"
    return f"<({sign}>" if character == "(" else f"<S{sign}>" if character else f"<answer{sign}>"


def _flipped(mark: str) -> str:
    return mark.translate({ord("+"): "-", ord("-"): "+"})


def _borrowing(difference: int) -> str:
    return VALUES[difference % 10 + 10 * (difference < 0)]


class Scratchpad:
    """The tokens so far, filed as the recipe's counters file them. Each list is a mark and its digits."""

    def __init__(self, tokens: Iterable[str] = ()) -> None:
        self.last = ["<bos>"]
        self.items = [self.last]  # of every stack so far: the present one starts at `self.pops`
        self.lines: list[list[str]] = [[], [], []]
        self.totals: list[list[str]] = []
        self.read = self.pops = self.rounds = 0
        for token in tokens:
            self.write(token)

    def write(self, token: str) -> None:
        self.read += token in READS
        if token not in NAMES:
            self.last.append(token)
            return
        self.last = [token]
        self.pops += token in POPS
        self.rounds = 0 if token == "<done>" else self.rounds + (token == "<times>")
        self.items += [self.last] * (token in PUSHED or token in KEPT or token == "<row>")
        self.lines += [self.last] * (token in LINES)
        self.totals = [] if token == "<mul>" else self.totals + [self.last] * (token == "<total>")

    def seen(self, character: str) -> Seen:
        def at(lists: list[list[str]], index: int, column: int) -> str:
            return lists[index][column] if index < len(lists) and column < len(lists[index]) else ""

        column, earlier = len(self.last), at(self.lines, -3, len(self.last) + 1)
        if self.last[0] == "<gather>":  # the lowest digit of each total, and then the rest of the last
            total = min(column, len(self.totals))
            earlier = at(self.totals, total - 1, 1 + column - total)
        top, popped = at(self.items, self.pops, self.rounds), at(self.items, self.pops - 1, column)
        return Seen(self.last[-1], self.last[0], character, top, popped, at(self.lines, -2, column), earlier)


def working(expression: str) -> list[str]:
    """All that the decoder writes, through `<eos>`."""
    if fault := EXPRESSIONS.refusal(expression):
        raise MaskDecError(f"{quoted(expression)} {fault}")
    pad, characters, tokens = Scratchpad(), [*expression[::-1], ""], [""]
    while tokens[-1] != "<eos>":
        tokens.append(rule(pad.seen(characters[pad.read])))
        pad.write(tokens[-1])
    return tokens[1:]


def _situations() -> list[tuple[int, list[list[str]]]]:
    """Every context that the masks can give, as short made-up workings. A line's first two columns stand for all.

    Each situation has a weight in training, the characters that may come next, and the choices for each piece.
    """

    def line(tokens: list[str], length: int = 1) -> list[str]:
        return ["", *(" ".join([token] * length) for token in tokens)]

    plain, carrying = VALUES[:10], VALUES[:20]
    anything, operand, unseen = [*DIGITS, *"+-*()", ""], [*DIGITS, ")"], "0"
    item, number, level = line(plain, 2), line(READ_DIGITS + carrying, 2), ["<row>", "<]> <row>"]
    rest = ["<row>", *(f"{mark} <row>" for mark in KEPT)]
    stack = ["", *rest, *(f"{mark} <row>" for mark in ["<)>", *signed("S", "P")])]
    rounds, gather = ["", "<times> <total>", "<times> <total> " * 2], "<times> <gather>"
    situations: list[tuple[Any, ...]] = [
        (2, operand, stack, ["", "<)>", "<read>"]),
        (2, anything, stack, "<read>", READ_DIGITS),
        (4, anything, stack, "<read> <0>", signed("", "take")),
        (2, anything, "<S+>", rest, "<read> <0>", signed("pop", "(")),
        (1, anything, signed("F"), signed("p"), "<row>", ["", "<mul>", "<mul> <done>"]),
        (4, unseen, stack, "<read>", number, signed("S", "P"), line(plain)),
        (3, unseen, signed("P", "p"), "<row> <read>", number, signed("F"), line(plain)),
        (4, unseen, "<S+>", item, rest, KEPT, line(plain)),
        (16, unseen, "<S+>", item, level, "<read>", number, signed("add", "sub"), line(carrying)),
        (3, unseen, "<S+>", level, "<read> <sub+>", line(carrying, 2), signed("neg"), line(carrying)),
        (3, unseen, ["", "<row>"], "<read>", number, signed("answer"), line([*DIGITS, "-"])),
        (16, unseen, "<F+>", item, "<p+>", line(plain), "<row> <mul> <times>", line(VALUES)),
        (16, unseen, "<read>", line(carrying, 3), "<times>", line(VALUES, 2), "<total>", line(carrying)),
        (1, unseen, "<mul> <times> <total>", carrying, rounds, gather),
        (1, unseen, "<mul> <times> <total> <times> <total>", carrying, rounds, gather, plain),
        (1, unseen, "<mul> <times> <total> <00>", line(carrying), gather, plain),
    ]
    return [(weight, [[one] if isinstance(one, str) else one for one in pieces]) for weight, *pieces in situations]


def _case(character: str, *pieces: str) -> Case:
    tokens = " ".join(pieces).split()
    if "<row>" in tokens:  # each kept item pops one, so give it one to pop
        tokens[:0] = ["<)>" for token in tokens[: tokens.index("<row>")] if token in KEPT]
    pad = Scratchpad(tokens)
    return Case(character + "0" * pad.read, [*tokens, rule(pad.seen(character))])


WEIGHTS, SITUATIONS = zip(*_situations(), strict=True)


class Step(Pair):
    """A training row: one context, of which only the last token is learned."""

    tokens: list[str]


def _step(random: Random) -> Step:
    (pieces,) = random.choices(SITUATIONS, WEIGHTS)
    case = _case(*("" if "" in one and random.random() < MISSING_SHARE else random.choice(one) for one in pieces))
    step = Step(case.source, case.tokens[-1])
    step.tokens = case.tokens
    return step


@dataclass(frozen=True, kw_only=True)
class Calculator(Task):
    """Trains on the proof's contexts. It is validated and tested on whole expressions, which it never trains on."""

    name = "calculator"
    writes_working = True
    legend = Legend(
        summary="The expression is read from the right. Numbers wait on a stack, which each push writes out again.",
        tokens={
            r"<(?<digit>\d)>": "reads the digit $1",
            r"<(\d)(?<digit>\d)>": "writes $2, and carries or borrows $1",
            "<([-+])>": "the number has the sign $1",
            "<take([-+])>": "reads a sign; the number now has $1",
            "<[(]([-+])>": "reads ( and pops its partner; the number has the sign $1",
            "<done>": "ends the product",
            "<pop([-+])>": "pops the other factor; the product has the sign $1",
            "<row>": "ends the stack",
            r"<[)\]]>": "a ) that waits for its (",
            "<[Ss]([-+])>": "a sum so far, with the sign $1",
            "<[PpF]([-+])>": "a factor, with the sign $1",
            "<mul>": "multiplies the two factors on top",
        },
        rows={
            "<read>": "read",
            "<[SPF)]": "push",
            r"<[sp\]][-+>]": "keep",
            "<add": "add",
            "<sub": "subtract",
            "<neg": "complement",
            "<gather>": "product",
            "<times>": "× one digit",
            "<total>": "plus above",
            "<answer": "answer",
        },
        row_start=r"<([SPFsp][-+]|[)\]]|read|add.|sub.|neg.|times|total|gather|answer.)>",
    )

    validation_size: int = 100
    test_size: int = 200

    @property
    def train_size(self) -> None:
        return None

    def training_rows(self, start: int, stop: int) -> list[Pair]:
        return [_step(Random(self.seed << 40 | index)) for index in range(start, stop)]

    def held_out(self, split: str) -> list[Pair]:
        random, size = Random(f"{self.seed} {split}"), self.validation_size if split == "validation" else self.test_size
        return [_pair(random, random.randint(1, 6), range(1, 4)) for _ in range(size)]

    def pairs_of_length(self, length: int, count: int) -> list[Pair]:
        """Expressions of three numbers with `length` digits each."""
        random = Random(f"{self.seed} length {length}")
        return [_pair(random, 3, [length]) for _ in range(count)]

    def tokenizer(self, reverse: bool) -> MaskDecTokenizer:
        if not reverse:
            raise MaskDecError("the calculator task reads from the right: set tokenizer.reverse to true")
        return MaskDecTokenizer("-*()", reverse, working=[*VALUES, *READ_DIGITS, *MARKS], drop_leading_zeros=True)

    def target_ids(self, pairs: Sequence[Pair], tokenizer: MaskDecTokenizer) -> list[list[int]]:
        ids, rows = tokenizer.get_vocab(), (getattr(pair, "tokens", None) or working(pair.source) for pair in pairs)
        return [[ids[token] for token in row] for row in rows]

    def training_inputs(self, model: Any, input_ids: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        is_token = labels >= 0
        is_made_up = is_token.cumsum(1) < is_token.sum(1, keepdim=True)
        return input_ids, model.prepare_decoder_input_ids_from_labels(labels), labels.masked_fill(is_made_up, -100)

    def model_facts(self) -> dict[str, Any]:
        return {"domain": DOMAIN}

    def require_at_most(self, limit: int) -> None:
        if (longest := max(len(pair.source) for pair in self.held_out("validation"))) > limit:
            raise MaskDecError(f"the sources have up to {longest} characters, but model.max_source_length is {limit}")

    def proof_cases(self, config: MaskDecConfig) -> Cases:
        require_masks(config, "calculator")
        sight = "A step sees the token before it, the last mark, and at most three more of the working and the source."
        cases = (_case(*chosen) for situation in SITUATIONS for chosen in product(*situation))
        count = sum(prod(map(len, situation)) for situation in SITUATIONS)
        return Cases("any expression of whole numbers with +, -, * and parentheses", sight, count, cases, real=False)


def _pair(random: Random, operands: int, lengths: Sequence[int]) -> Pair:
    def draw(operands: int) -> tuple[str, int]:
        text, total, term = "", 0, 0
        while operands:
            inside = random.randint(1, operands) if random.random() < 0.3 else 0  # how many go into parentheses
            if inside:
                operand, value = draw(inside)
                operand = f"({operand})"
            else:
                operand = digits(value := draw_number(random, random.choice(lengths)))
            if random.random() < 0.2:
                operand, value = f"-{operand}", -value
            operator = random.choice("+-*") if text else ""
            if operator != "*":
                total, term = total + term, -1 if operator == "-" else 1
            text, term, operands = text + operator + operand, term * value, operands - max(inside, 1)
        return text, total + term

    text, value = draw(operands)
    return Pair(text, digits(value))
