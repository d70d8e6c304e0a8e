"""Score a calculator against Python, through plain `generate()`: python scripts/benchmark_calculator.py [MODEL]"""

import argparse
import sys
import time
from random import Random

from maskdec.evaluation import percent
from maskdec.loading import load_model
from maskdec.tasks.arithmetic.problems import draw_number

BATCH_CHARACTERS = 8000


def problem_sets(random: Random, count: int) -> dict[str, list[str]]:
    def number(digits: int) -> str:
        return str(draw_number(random, digits))

    def joined(operands: list[str]) -> str:
        return operands[0] + "".join(random.choice("+-*") + operand for operand in operands[1:])

    def nested(levels: int, digits: int, branching: float = 0) -> str:
        operands = [f"({nested(levels - 1, digits, branching)})" if levels else number(random.randint(1, digits))]
        for _ in range(random.randint(1, 2)):
            is_deep = levels and random.random() < branching
            operands.append(
                f"({nested(random.randrange(levels), digits)})" if is_deep else number(random.randint(1, digits))
            )
        random.shuffle(operands)
        return joined(["-" * (random.random() < 0.2) + operand for operand in operands])

    return {
        "Random, with 0 to 5 levels of parentheses": [nested(index % 6, 3, 0.2) for index in range(2000)],
        "Sums of 1,000 digits": [f"{number(1000)}+{number(1000)}" for _ in range(count)],
        "Sums of 10,000 digits": [f"{number(10_000)}+{number(10_000)}" for _ in range(count)],
        "100 operands of 30 digits": [joined([number(30) for _ in range(100)]) for _ in range(count)],
        "Products of 100 by 100 digits": [f"{number(100)}*{number(100)}" for _ in range(count)],
        "50 nested levels": [nested(50, 1) for _ in range(count)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL", nargs="?", default="calculator")
    parser.add_argument("--count", type=int, default=1, help="how many of each large problem (default: %(default)s)")
    args = parser.parse_args()
    sys.set_int_max_str_digits(0)
    model, tokenizer = load_model(args.model)
    print("| Expressions | Count | Right | Tokens for each | CPU seconds for each |\n|---|--:|--:|--:|--:|")
    for name, texts in problem_sets(Random(0), args.count).items():
        pending, right, tokens, start = sorted(texts, key=len), 0, 0, time.process_time()
        while pending:
            size = max(BATCH_CHARACTERS // len(pending[-1]), 1) if len(texts) > args.count else 1
            pending, batch = pending[:-size], pending[-size:]
            written = model.generate(**tokenizer(batch, padding=True, return_tensors="pt"))
            answers = tokenizer.batch_decode(written, skip_special_tokens=True)
            right += sum(answer == str(eval(text)) for answer, text in zip(answers, batch, strict=True))
            tokens += int((written[:, 1:] != tokenizer.pad_token_id).sum())
        count, seconds = len(texts), time.process_time() - start
        print(
            f"| {name} | {count:,} | {percent(right / count)}% | {tokens // count:,} | {seconds / count:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
