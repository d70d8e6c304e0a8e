"""Finds the masks of 13 tasks from files of short pairs, trains on them, and scores at 100 times the length.

python scripts/benchmark_finding.py runs/found --seeds 0 1 2
"""

import argparse
import operator
import time
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from pathlib import Path
from random import Random

import numpy as np

from maskdec.finding import find_masks
from maskdec.loading import load_model
from maskdec.training import train

PAIRS, TESTS, LONGER = 30_000, 50, 100
DIGITS = "0123456789ABCDEF"

Draw = Callable[[Random, int], tuple[str, str]]


def number(random: Random, length: int, base: int = 10) -> int:
    return random.randrange(base ** (length - 1) if length > 1 else 0, base**length)


def numbers(random: Random, length: int, count: int, base: int = 10) -> list[int]:
    """One of them has the full length."""
    lengths = [length, *(random.randint(1, length) for _ in range(count - 1))]
    return [number(random, one, base) for one in random.sample(lengths, count)]


def add(random: Random, length: int, count: int = 2, base: int = 10) -> tuple[str, str]:
    terms = numbers(random, length, count, base)
    return "+".join(np.base_repr(term, base) for term in terms), np.base_repr(sum(terms), base)


def subtract(random: Random, length: int) -> tuple[str, str]:
    less, more = sorted(numbers(random, length, 2))
    return f"{more}-{less}", f"{more - less:0{length}}"


def multiply(random: Random, length: int, factors: range) -> tuple[str, str]:
    long, factor = number(random, length), random.choice(factors)
    return f"{long}*{factor}", str(long * factor)


def successor(random: Random, length: int) -> tuple[str, str]:
    value = int("".join(random.choices(DIGITS[:10], weights=[1] * 9 + [9], k=length)))  # so that carries run far
    return str(value), str(value + 1)


def halve(random: Random, length: int) -> tuple[str, str]:
    value = number(random, length)
    return str(value), f"{value // 2:0{length}}"


def reverse(random: Random, length: int) -> tuple[str, str]:
    text = "".join(random.choices("abcdefgh", k=length))
    return text, text[::-1]


def running_parity(random: Random, length: int) -> tuple[str, str]:
    bits = random.choices((0, 1), k=length)
    return "".join(map(str, bits)), "".join(map(str, accumulate(bits, operator.xor)))


def rule_110(random: Random, length: int) -> tuple[str, str]:
    cells = f"{random.getrandbits(length):0{length}b}"
    return cells, "".join(str(110 >> int(f"0{cells}0"[start : start + 3], 2) & 1) for start in range(length))


def mirrored_key(random: Random, length: int) -> tuple[str, str]:
    letters = "abcdef"
    text, key = ("".join(random.choices(letters, k=length)) for _ in range(2))
    sums = (letters.index(one) + letters.index(other) for one, other in zip(text, key[::-1], strict=True))
    return f"{text}|{key}", "".join(letters[one % len(letters)] for one in sums)


TASKS: dict[str, tuple[Draw, int]] = {  # each with its greatest length in training
    "addition": (add, 8),
    "binary-addition": (partial(add, base=2), 16),
    "hexadecimal-addition": (partial(add, base=16), 8),
    "three-operands": (partial(add, count=3), 8),
    "subtraction": (subtract, 8),
    "times-odd-digit": (partial(multiply, factors=range(1, 10, 2)), 8),
    "times-digit": (partial(multiply, factors=range(1, 10)), 8),
    "successor": (successor, 8),
    "halving": (halve, 8),
    "reversal": (reverse, 8),
    "running-parity": (running_parity, 16),
    "rule-110": (rule_110, 16),
    "mirrored-key": (mirrored_key, 8),
}


def write_pairs(file: Path, name: str, count: int, seed: int) -> None:
    (draw, longest), random = TASKS[name], Random(seed)
    pairs = (draw(random, random.randint(1, longest)) for _ in range(count))
    file.write_text("".join(f"{source}\t{target}\n" for source, target in pairs))


def right_answers(folder: Path, draw: Draw, length: int) -> int:
    model, tokenizer = load_model(folder)
    random = Random("test")
    sources, targets = zip(*(draw(random, length) for _ in range(TESTS)), strict=True)
    written = model.generate(**tokenizer(list(sources), padding=True, return_tensors="pt"))
    return sum(map(operator.eq, tokenizer.batch_decode(written, skip_special_tokens=True), targets))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a folder for the pairs, the recipes and the models")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--pairs", type=int, default=PAIRS, help="how many to draw")
    parser.add_argument("--search-only", action="store_true", help="train nothing")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    for seed in args.seeds:
        for name in args.tasks:
            run = args.output / f"{name}-{seed}"
            write_pairs(run.with_suffix(".tsv"), name, args.pairs, seed)
            start = time.process_time()
            finding = find_masks(run.with_suffix(".tsv"), seed=seed)
            line = f"{run.name}: {'found' if finding.found else 'no mask'} in {time.process_time() - start:.1f} s"
            if finding.found and not args.search_only:
                finding.save(run.with_suffix(".yaml"))
                start = time.process_time()
                train(run.with_suffix(".yaml"), run, overwrite=True)
                draw, length = TASKS[name][0], LONGER * TASKS[name][1]
                line += f", trained in {time.process_time() - start:.0f} s"
                line += f", right on {right_answers(run, draw, length)} of {TESTS} at length {length:,}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
