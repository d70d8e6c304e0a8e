"""A seeded corpus of arithmetic problems whose training, validation and test splits never meet."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, islice
from random import Random
from typing import TYPE_CHECKING, Any, Self
from zlib import crc32

from maskdec.data.pairs import Pair, read_pairs
from maskdec.tasks.arithmetic.addition import addition_cases
from maskdec.tasks.arithmetic.problems import (
    OPERATIONS,
    Problem,
    digits,
    draw_below,
    draw_chain,
    draw_number,
    parse_problem,
)
from maskdec.tasks.cases import Cases
from maskdec.tasks.task import Task
from maskdec_io.domains import operand_domain
from modeling_maskdec.configuration_maskdec import MaskDecConfig
from modeling_maskdec.errors import MaskDecError, MaskDecWarning
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer

if TYPE_CHECKING:
    from datasets import DatasetDict, IterableDatasetDict

CHUNK_ROWS = 32  # each chunk of training rows has its own seed, so any row is a few draws away
PATIENCE = 20_000  # after this many useless draws in a row, a split counts as exhausted


@dataclass(frozen=True, kw_only=True)
class ArithmeticCorpus(Task):
    """Problems such as `1+100`, with their answers.

    Args:
        operators: Any of `+`, `-` and `*`, drawn evenly. Repeat one to give it more weight.
        min_digits: The fewest digits in an operand. Each operand's length is drawn evenly.
        max_digits: The most digits in an operand.
        max_factor_digits: A lower cap on the operands of `*`.
        carry_share: The share of `+` and `-` problems built around a long chain of carries or borrows.
        train_size: The number of training rows, or None for an endless stream.
        validation_size: The number of validation problems.
        test_size: The number of test problems.
        exclude: A file of pairs whose problems, commuted too, stay out of training and validation.
        seed: Decides which problems are drawn, but never which split a problem belongs to.
    """

    name = "arithmetic"
    private = ("exclude",)

    operators: str = "+"
    min_digits: int = 1
    max_digits: int = 3
    max_factor_digits: int | None = None
    carry_share: float = 0.3
    train_size: int | None = None
    validation_size: int = 1000
    test_size: int = 1000
    exclude: str | None = None

    def __post_init__(self) -> None:
        if not self.operators or not set(self.operators) <= OPERATIONS.keys():
            raise MaskDecError(f"operators must be made of +, - and *, but is {self.operators!r}")
        if not 0 <= self.carry_share <= 1:
            raise MaskDecError(f"carry_share must be from 0 to 1, but is {self.carry_share}")
        minimums = {"min_digits": 1, "max_factor_digits": 1, "train_size": 1, "validation_size": 0, "test_size": 0}
        for name, minimum in minimums.items():
            value = getattr(self, name)
            if value is not None and value < minimum:
                raise MaskDecError(f"{name} must be at least {minimum}, but is {value}")
        if self.max_digits < self.min_digits:
            raise MaskDecError(f"max_digits ({self.max_digits}) must be at least min_digits ({self.min_digits})")

    @classmethod
    def covering(cls, pairs: Sequence[Pair]) -> Self:
        problems = [problem for source, _ in pairs if (problem := parse_problem(source))]
        lengths = [(one.operator, len(operand)) for one in problems for operand in (one.left, one.right)]
        return cls(
            operators="".join(sorted({operator for operator, _ in lengths})),
            min_digits=min(length for _, length in lengths),
            max_digits=max(length for _, length in lengths),
            max_factor_digits=max((length for operator, length in lengths if operator == "*"), default=None),
        )

    @property
    def operands(self) -> dict[str, list[int]]:
        """The fewest and the most digits of an operand, for each operator."""
        factor = min(self.max_digits, self.max_factor_digits or self.max_digits)
        longest = {operator: factor if operator == "*" else self.max_digits for operator in self.operators}
        return {operator: [min(self.min_digits, most), most] for operator, most in longest.items()}

    @property
    def longest_source(self) -> int:
        """In characters."""
        return max(2 * most + 1 for _, most in self.operands.values())

    @property
    def longest_target(self) -> int:
        """In characters, so without `<eos>`."""
        return max(2 * most if operator == "*" else most + 1 for operator, (_, most) in self.operands.items())

    @property
    def symbols(self) -> str:
        """What a tokenizer needs beyond its fixed ids."""
        return "".join(operator for operator in "-*" if operator in self.operators)

    def tokenizer(self, reverse: bool) -> MaskDecTokenizer:
        return MaskDecTokenizer(self.symbols, reverse)

    def model_facts(self) -> dict[str, Any]:
        return {
            "trained_source_length": self.longest_source,
            "trained_target_length": self.longest_target,
            "trained_operands": self.operands,
            "domain": operand_domain(self.operands),
        }

    def require_at_most(self, limit: int) -> None:
        if self.longest_source > limit:
            raise MaskDecError(
                f"data.max_digits gives sources of {self.longest_source:,} characters, "
                f"but model.max_source_length is {limit:,}"
            )

    def proof_cases(self, config: MaskDecConfig) -> Cases:
        if "+" not in self.operators:
            raise MaskDecError("Cannot prove this model: for - and *, train long-subtraction or long-multiplication.")
        return addition_cases(config)

    def checksum(self) -> int:
        """Changes when the file of excluded problems does."""
        return crc32(" ".join(sorted(self._excluded)).encode())

    def training_rows(self, start: int, stop: int) -> list[Pair]:
        """Rows `start` to `stop` of the training split, cut at its end like a slice. A problem may come up again."""
        return list(self._training_stream(start, stop))

    def held_out(self, split: str) -> list[Pair]:
        """The `validation` or the `test` problems, all different."""
        sizes = {"validation": self.validation_size, "test": self.test_size}
        if split not in sizes:
            raise MaskDecError(f"the held-out splits are validation and test, not {split!r}")
        excluded = self._excluded if split == "validation" else frozenset()
        seen: set[Problem] = set()

        def is_wanted(problem: Problem) -> bool:
            if problem.split != split or problem in seen or problem.canonical in excluded:
                return False
            seen.add(problem)
            return True

        pairs = list(islice(self._draw(split, is_wanted), sizes[split]))
        if len(pairs) < sizes[split]:
            if not pairs:
                raise self._nothing_left(split)
            message = f"found only {len(pairs)} different {split} problems, though {split}_size is {sizes[split]}"
            warnings.warn(message, MaskDecWarning, stacklevel=2)
        return pairs

    def pairs_of_length(self, length: int, count: int) -> list[Pair]:
        """Both operands have `length` digits. They are test problems, but for the tables, which have none."""
        corpus = replace(self, min_digits=length, max_digits=length, max_factor_digits=None)
        return list(islice(corpus._draw(f"length {length}", lambda one: one.split == "test" or length == 1), count))

    @property
    def trained_length(self) -> int:
        return self.max_digits

    def mask_advice(self) -> str:
        recipes = {"+": "long-addition", "-": "long-subtraction", "*": "long-multiplication"}
        fitting = recipes[self.operators[0]] if len(set(self.operators)) == 1 else "arithmetic"
        return f"The recipe {fitting} has masks and data that fit each other."

    def to_datasets(self) -> "DatasetDict | IterableDatasetDict":
        """The three splits, with text columns `source` and `target`. They are iterable if `train_size` is None."""
        import datasets  # a second of imports that training does not need

        features = datasets.Features({name: datasets.Value("string") for name in Pair._fields})

        def table(pairs: list[Pair]) -> datasets.Dataset:
            columns = {name: [getattr(pair, name) for pair in pairs] for name in Pair._fields}
            return datasets.Dataset.from_dict(columns, features=features)

        held_out = {split: table(self.held_out(split)) for split in ("validation", "test")}
        if self.train_size is not None:
            return datasets.DatasetDict(train=table(self.training_rows(0, self.train_size)), **held_out)
        return datasets.IterableDatasetDict(
            train=datasets.IterableDataset.from_generator(self._training_records, features=features),
            **{split: rows.to_iterable_dataset() for split, rows in held_out.items()},
        )

    def _training_records(self) -> Iterator[dict[str, str]]:
        for start in count(step=CHUNK_ROWS):
            yield from (pair._asdict() for pair in self.training_rows(start, start + CHUNK_ROWS))

    def _training_stream(self, start: int, stop: int) -> Iterator[Pair]:
        excluded = self._excluded

        def is_wanted(problem: Problem) -> bool:
            return problem.split == "train" and not (excluded and problem.canonical in excluded)

        stop = min(stop, self.train_size or stop)
        for first in range(start - start % CHUNK_ROWS, stop, CHUNK_ROWS):
            size = min(CHUNK_ROWS, stop - first)
            chunk = list(islice(self._draw(f"train {first}", is_wanted), size))
            if len(chunk) < size:
                raise self._nothing_left("training")
            yield from chunk[max(start - first, 0) :]

    def draw_operands(self, random: Random, operator: str, lengths: tuple[int, int]) -> tuple[int, int]:
        if operator != "*" and random.random() < self.carry_share:
            return draw_chain(random, operator, lengths)
        return draw_number(random, lengths[0]), draw_number(random, lengths[1])

    def _draw(self, stream: str, is_wanted: Callable[[Problem], bool]) -> Iterator[Pair]:
        """The wanted problems of a named random stream, for as long as they keep turning up."""
        random = Random(f"{self.seed} {stream}")
        operands = self.operands
        misses = 0
        while misses < PATIENCE:
            operator = self.operators[draw_below(random, len(self.operators))]
            fewest, most = operands[operator]
            lengths = fewest + draw_below(random, most - fewest + 1), fewest + draw_below(random, most - fewest + 1)
            left, right = self.draw_operands(random, operator, lengths)
            problem = Problem(digits(left), operator, digits(right))
            misses += 1
            if is_wanted(problem):
                misses = 0
                yield Pair("".join(problem), digits(OPERATIONS[operator](left, right)))

    @cached_property
    def _excluded(self) -> frozenset[str]:
        excluded = set()
        for source, _ in read_pairs(self.exclude) if self.exclude else ():
            problem = parse_problem(source)
            if problem is None:
                raise MaskDecError(f"{self.exclude}: cannot exclude {source!r:.60}, which is not a problem like 1+100")
            excluded.add(problem.canonical)
        return frozenset(excluded)

    def _nothing_left(self, split: str) -> MaskDecError:
        cause = f"{self.exclude} excludes too many" if self.exclude else "one-digit problems all belong to training"
        return MaskDecError(f"no {split} problems are left to draw: {cause}; allow longer operands")
