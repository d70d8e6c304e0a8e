"""A user's own pairs as a corpus: its splits, and the tokenizer that follows from them."""

import math
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from random import Random
from typing import Any, ClassVar, Self
from zlib import crc32

from maskdec.data.pairs import FileFormat, Pair, split_names
from maskdec.evaluation import count_unseen
from maskdec.tasks import task_named
from maskdec.tasks.arithmetic.corpus import ArithmeticCorpus
from maskdec.tasks.arithmetic.problems import OPERATIONS, is_right, parse_problem
from maskdec.tasks.task import Task, separators
from maskdec_io.domains import operand_domain, pairs_domain
from maskdec_io.pairs import Reading, read_and_describe
from modeling_maskdec.domain import ROWS_TO_TEACH_A_FORM, named, widened
from modeling_maskdec.errors import MaskDecError, MaskDecWarning
from modeling_maskdec.input_checks import quoted
from modeling_maskdec.spelling import Normalization
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer

SPLIT_NAMES = {"train": ("train",), "validation": ("validation", "valid", "dev"), "test": ("test",)}
MOST_SPLIT_OFF = 1000  # more validation sources would slow a run without changing its choice
FEWEST_TO_SPLIT = 200  # for a saved model, fewer pairs than this are corrections
OLD_ROWS_FOR_A_NEW_ONE = 9  # at most: new pairs are repeated until they are a tenth of a mix


@dataclass(frozen=True, kw_only=True)
class PairCorpus(FileFormat, Task):
    """Pairs from files, a `datasets` folder, the Hub or a `Dataset`. docs/pairs.md describes each field."""

    name = "pairs"
    private: ClassVar[tuple[str, ...]] = ("train", "validation", "test", "mix")
    # The fields that a run takes over from the model that it starts from: from its tokenizer, or else its record.
    spelling: ClassVar[tuple[str, ...]] = ("source_separator", "target_separator", "feature_separator", "normalization")

    train: Any = None
    validation: Any = None
    test: Any = None
    mix: Any = None
    corrections: bool | None = None
    working: str | None = None
    validation_share: float = 0.1
    source_separator: str | None = None
    target_separator: str | None = None
    feature_separator: str = ";"
    normalization: Normalization | None = "NFD"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.train is None:
            raise MaskDecError("there are no pairs to train on: name them with --data.train FILE")
        if self.working is not None and not task_named(self.working).writes_working:
            raise MaskDecError(f"data.working names the task {self.working}, which has no working")
        if not 0 < self.validation_share < 1:
            raise MaskDecError(f"data.validation_share must be between 0 and 1, but is {self.validation_share}")

    @classmethod
    def from_record(cls, settings: dict[str, Any]) -> Self:
        raise MaskDecError("the model was trained on pairs, which it does not record: name some with --data FILE")

    @property
    def train_size(self) -> int:
        return len(self._splits["train"])

    @property
    def given(self) -> list[Pair]:
        """The pairs in `train`, before any are held out or mixed in."""
        return self._as_read["train"]

    @cached_property
    def problems(self) -> Task | None:
        """The task that could have drawn the training pairs. A model of them is a model of that task."""
        pairs = self._splits["train"]
        if self.working is not None:
            return task_named(self.working).covering(pairs)
        if self._holds_sums and 2 * sum(map(is_right, pairs)) > len(pairs):  # the answers may follow another rule
            return ArithmeticCorpus.covering(pairs)
        return None

    def record(self) -> dict[str, Any]:
        return super().record() if self.problems is None else self.problems.record()

    def target_ids(self, pairs: Sequence[Pair], tokenizer: MaskDecTokenizer) -> list[list[int]]:
        if self.working and self.problems:
            return self.problems.worked_ids(pairs, tokenizer)
        return super().target_ids(pairs, tokenizer)

    def look_like_corrections(self) -> bool:
        return len(self.given) < FEWEST_TO_SPLIT if self.corrections is None else self.corrections

    def must_learn(self) -> list[Pair]:
        return self.given if self.corrections else []

    def training_rows(self, start: int, stop: int) -> list[Pair]:
        return self._splits["train"][start:stop]

    def held_out(self, split: str) -> list[Pair]:
        """The `validation` pairs, or the `test` pairs, of which there may be none."""
        return self._splits[split]

    def tokenizer(self, reverse: bool) -> MaskDecTokenizer:
        """With the symbols of the training pairs. Warns of what the held-out pairs have beyond them."""
        if self.working and self.problems:
            return self.problems.tokenizer(reverse)
        sources, targets = (sorted(self._inventory[side]) for side in (False, True))
        forms = [
            sum(unicodedata.is_normalized(form, p.target) for p in self._splits["train"]) for form in ("NFC", "NFD")
        ]
        tokenizer = self._tokenizer(
            symbols=[*sources, *targets],
            reverse=reverse,
            arithmetic=self._holds_sums,
            compose=self.normalization is not None and forms[0] > forms[1],  # answers are written as the targets were
            source_symbols=sources,
            target_symbols=targets,
        )
        for split in () if self.corrections else ("validation", "test"):  # the saved model has more symbols
            for side, texts in enumerate(zip(*self._splits[split], strict=True)):
                if unseen := count_unseen(tokenizer, texts, target=bool(side)):
                    symbols = named([symbol for symbol, _ in unseen.most_common()])
                    _warn(f"{split} {Pair._fields[side]}s have symbols that training lacks ({len(unseen)}): {symbols}")
        return tokenizer

    def model_facts(self) -> dict[str, Any]:
        splitter, symbols, longest = self._splitter, self._inventory[False], self._longest("train", target=False)
        domain = pairs_domain(symbols, longest, has_tags=self.feature_column is not None, has_words=splitter.framed)
        if self._holds_sums:
            domain = operand_domain({operator: [1, 1] for operator in OPERATIONS if operator in symbols})
        facts: dict[str, Any] = {
            "domain": domain,
            "trained_source_length": longest,
            "trained_target_length": self._longest("train", target=True),
            "trained_columns": {f"{role}_column": column for role, column in self.chosen_columns().items()} or None,
        }
        if self.problems is not None:
            drawn = self.problems.model_facts()
            facts |= drawn | {name: max(facts[name], drawn.get(name) or 0) for name in facts if name.endswith("length")}
        sources = splitter.split_texts(pair.source for pair in self._splits["train"])
        domain = facts["domain"] | {"symbols": sorted(symbols)}
        return facts | {"domain": widened(domain, sources, self._rows_to_teach_a_form)}

    def require_at_most(self, limit: int) -> None:
        for split, pairs in self._splits.items():
            for side, texts in enumerate(zip(*pairs, strict=True)):
                for text, tokens in zip(texts, self._splitter.split_texts(texts, bool(side)), strict=True):
                    if not tokens:
                        raise MaskDecError(f"the {split} {Pair._fields[side]} {quoted(text)} has only separators")
                    if (length := max(len(tokens), 0 if side else len(text))) > limit:
                        raise MaskDecError(
                            f"the {split} {Pair._fields[side]} {quoted(text)} has a length of {length:,}, "
                            f"but model.max_source_length is {limit:,}"
                        )

    def checksum(self) -> int:
        """Changes when a file does."""
        total = 0
        for text in chain.from_iterable(self._splits["train"] + self._splits["validation"]):
            total = crc32(text.encode(errors="surrogatepass") + b"\n", total)
        return total

    @cached_property
    def _splits(self) -> dict[str, list[Pair]]:
        splits = self._as_read | {"mix": self._old_pairs()}
        if self._holds_sums or self.working:
            clean = MaskDecTokenizer().clean
            splits = {name: [Pair(*map(clean, pair)) for pair in pairs] for name, pairs in splits.items()}
        old = splits.pop("mix")
        if self.corrections and not old:
            _warn(
                "with corrections alone, a model forgets some of what it knew: add its old pairs with --data.mix FILE"
            )
            return splits | {"validation": splits["validation"] or splits["train"]}
        if not splits["validation"] and self.corrections:
            parts = self._split_off(old)
            old, splits["validation"] = parts["train"], self._not_among(parts["validation"], splits["train"])
        if not splits["validation"]:
            splits |= self._split_off(splits["train"])
        if old := self._not_among(old, splits["train"] + splits["validation"]):
            repeats = math.ceil(len(old) / (OLD_ROWS_FOR_A_NEW_ONE * len(splits["train"])))
            splits["train"] = splits["train"] * repeats + old
        return splits

    def _old_pairs(self) -> list[Pair]:
        if self.mix is None:
            return []
        with _naming("mix"):
            return read_and_describe(self.mix, "train" if split_names(self.mix) else None, self).pairs

    def _not_among(self, pairs: list[Pair], others: list[Pair]) -> list[Pair]:
        """By source, so that a new answer takes the place of all the old ones."""
        taken = set(self._source_keys(others)) if pairs else set()
        return [pair for pair, key in zip(pairs, self._source_keys(pairs), strict=True) if key not in taken]

    @cached_property
    def _as_read(self) -> dict[str, list[Pair]]:
        return {split: self._readings[split].pairs if split in self._readings else [] for split in SPLIT_NAMES}

    @cached_property
    def _readings(self) -> dict[str, Reading]:
        """A dataset given as `train` brings its own validation and test splits, unless others are named."""
        with _naming("train"):
            readings, own = {}, split_names(self.train)
        for split, names in SPLIT_NAMES.items():
            data = getattr(self, split)
            with _naming("train" if data is None else split):
                offered = own if data is None or split == "train" else split_names(data)
                name = next((name for name in names if name in offered), None)
                if data is not None:
                    name = name or (split if len(offered) > 1 else next(iter(offered), None))
                    readings[split] = read_and_describe(data, name, self)
                elif name is not None:
                    readings[split] = read_and_describe(self.train, name, self)
        return readings

    @cached_property
    def _separators(self) -> dict[str, Any]:
        return separators(self, self._readings["train"].phones)

    @cached_property
    def _holds_sums(self) -> bool:
        if any(self._separators.values()) or self.feature_column:
            return False
        strays = ((a, b) for a, b in self.given if not (parse_problem(a) and re.fullmatch(r"\s*-?[0-9]+\s*", b)))
        others = list(islice(strays, self._rows_to_teach_a_form))
        if 0 < len(others) < self._rows_to_teach_a_form and self.working is None:
            raise MaskDecError(
                f"data.train: all pairs have two whole numbers and a whole answer but {len(others)}, such as "
                f"{quoted('='.join(others[0]))}. So few teach no new form: correct them, or add more like them"
            )
        return not others

    @cached_property
    def _rows_to_teach_a_form(self) -> int:
        return min(ROWS_TO_TEACH_A_FORM, len({pair.source for pair in self.given}) // 10 + 1)

    def _split_off(self, pairs: list[Pair]) -> dict[str, list[Pair]]:
        """By source, so that a word with two pronunciations stays on one side."""
        keys = self._source_keys(pairs)
        distinct = list(dict.fromkeys(keys))
        if len(distinct) < 2:
            raise MaskDecError("one source is too few to split: add pairs, or name --data.validation FILE")
        count = min(max(round(self.validation_share * len(distinct)), 1), len(distinct) - 1, MOST_SPLIT_OFF)
        held = set(Random(self.seed).sample(distinct, count))
        splits: dict[str, list[Pair]] = {"train": [], "validation": []}
        for pair, key in zip(pairs, keys, strict=True):
            splits["validation" if key in held else "train"].append(pair)
        return splits

    def _source_keys(self, pairs: list[Pair]) -> list[str]:
        """Equal for sources that the model cannot tell apart."""
        return ["".join(tokens) for tokens in self._splitter.split_texts(pair.source for pair in pairs)]

    @cached_property
    def _inventory(self) -> dict[bool, Counter[str]]:
        texts = dict(zip((False, True), zip(*self._splits["train"], strict=True), strict=True))
        inventory = {
            side: Counter(chain.from_iterable(self._splitter.split_texts(texts[side], side))) for side in texts
        }
        if self._separators["target_separator"] is None and inventory[True][" "] > inventory[True].total() / 4:
            _warn('the targets look like symbols between spaces; if they are, pass --data.target_separator " "')
        return inventory

    def _longest(self, split: str, target: bool) -> int:
        return max(map(len, self._splitter.split_texts((pair[target] for pair in self._splits[split]), target)))

    @cached_property
    def _splitter(self) -> MaskDecTokenizer:
        return self._tokenizer()

    def _tokenizer(self, **settings: Any) -> MaskDecTokenizer:
        settings = self._separators | {"arithmetic": False} | settings
        return MaskDecTokenizer(
            feature_separator=None if self.feature_column is None else self.feature_separator,
            normalization=self.normalization,
            **settings,
        )


@contextmanager
def _naming(field: str) -> Iterator[None]:
    try:
        yield
    except MaskDecError as error:
        raise MaskDecError(f"data.{field}: {error}") from None


def _warn(message: str) -> None:
    warnings.warn(message, MaskDecWarning, stacklevel=2)
