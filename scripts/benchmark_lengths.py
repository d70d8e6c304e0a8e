"""Score models of one long recipe through plain `generate()`: python scripts/benchmark_lengths.py MODEL ..."""

import argparse
import sys
from random import Random
from typing import Any

from maskdec.evaluation import percent
from maskdec.loading import load_model
from maskdec.tasks.arithmetic.problems import OPERATIONS, draw_number

BATCH_DIGITS = 20_000

Operands = list[tuple[int, int]]


def even(random: Random, counts: dict[int, int]) -> dict[str, Operands]:
    return {
        f"{digits:,} digits": [(draw_number(random, digits), draw_number(random, digits)) for _ in range(count)]
        for digits, count in counts.items()
    }


def uneven(random: Random, most: int, count: int) -> dict[str, Operands]:
    def number() -> int:
        return draw_number(random, random.randint(1, most))

    return {f"Uneven, 1 to {most:,} digits": [(number(), number()) for _ in range(count)]}


def both_ways(pairs: Operands) -> Operands:
    return [*pairs, *((b, a) for a, b in pairs)]


def sums(random: Random) -> dict[str, Operands]:
    sets = even(random, {8: 1000, 9: 1000, 12: 1000, 200: 1000, 1000: 100, 10_000: 5}) | uneven(random, 1000, 100)
    nines = [(10**digits - 1, 1) for digits in (*range(1, 48), 200, 1000, 10_000)]
    return sets | {"`99...9+1` and `1+99...9`, to 10,000 digits": both_ways(nines)}


def differences(random: Random) -> dict[str, Operands]:
    sets = even(random, {8: 1000, 9: 1000, 12: 1000, 1000: 100}) | uneven(random, 1000, 100)
    numbers = [draw_number(random, 1000) for _ in range(20)]
    near = [(number, number + random.randint(1, 9) * 10 ** random.randrange(999)) for number in numbers]
    return sets | {
        "Equal, 1,000 digits": [(number, number) for number in numbers],
        "Nearly equal, 1,000 digits": both_ways(near),
        "`100...0-1` and `1-100...0`, to 1,000 digits": both_ways([(10**zeros, 1) for zeros in (*range(1, 20), 999)]),
    }


def products(random: Random) -> dict[str, Operands]:
    def mostly_zeros() -> int:
        return int("1" + "".join(random.choices("0" * 27 + "123456789", k=99)))

    sets = even(random, {8: 200, 9: 200, 12: 200, 100: 10}) | uneven(random, 100, 20)
    nines = [10**digits - 1 for digits in (1, 9, 100)]
    return sets | {
        "Mostly zeros, 100 digits": [(mostly_zeros(), mostly_zeros()) for _ in range(4)] + [(10**99, 10**99)],
        "Zero and 100 digits": both_ways([(0, draw_number(random, 100)), (0, nines[-1])]),
        "All nines, 1, 9 and 100 digits": [(a, b) for a in nines for b in nines],
    }


PROBLEM_SETS = {"+": sums, "-": differences, "*": products}


def exact_match(model: Any, tokenizer: Any, operator: str, operands: Operands) -> float:
    pending, right = sorted(operands, key=max), 0
    while pending:
        size = max(BATCH_DIGITS // len(str(max(pending[-1]))), 1)
        pending, batch = pending[:-size], pending[-size:]
        inputs = tokenizer([f"{a}{operator}{b}" for a, b in batch], padding=True, return_tensors="pt")
        written = model.generate(**inputs, allow_unfamiliar=True)  # a control is asked beyond its lengths
        answers = tokenizer.batch_decode(written, skip_special_tokens=True)
        right += sum(answer == str(OPERATIONS[operator](*pair)) for answer, pair in zip(answers, batch, strict=True))
    return right / len(operands)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", metavar="MODEL", nargs="+", help="a model's folder")
    parser.add_argument("--most-digits", type=int, metavar="N", help="leave out the sets with longer operands")
    args = parser.parse_args()
    sys.set_int_max_str_digits(0)
    models = [load_model(folder) for folder in args.models]
    operators = {operator for model, _ in models for operator in model.config.trained_operands or ()}
    if len(operators) != 1:
        parser.error("the models must all have been trained on one and the same of +, - and *")
    (operator,) = operators
    print(f"| Operands | Problems | {' | '.join(args.models)} |\n{'|---' * (2 + len(models))}|")
    for name, operands in PROBLEM_SETS[operator](Random(0)).items():
        if args.most_digits is None or len(str(max(map(max, operands)))) <= args.most_digits:
            scores = [f"{percent(exact_match(*model, operator, operands))}%" for model in models]
            print(f"| {name} | {len(operands):,} | {' | '.join(scores)} |", flush=True)


if __name__ == "__main__":
    main()
