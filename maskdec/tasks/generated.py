"""What tasks share whose examples come without end: their splits, their symbols and their working."""

import warnings
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any
from zlib import crc32

from maskdec.data.pairs import Pair
from maskdec.tasks.task import Task, separators
from maskdec_io.domains import growth, symbol_domain
from modeling_maskdec.domain import named
from modeling_maskdec.errors import MaskDecError, MaskDecWarning
from modeling_maskdec.input_checks import quoted
from modeling_maskdec.spelling import FIXED_TOKENS
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer

SAMPLE_ROWS = 4096  # the vocabulary and the trained lengths are read from this many training rows
PATIENCE = 2000  # after this many useless examples in a row, a split counts as exhausted


class Example(Pair):
    """A pair whose decoder writes the tokens in `working` before the answer."""

    working: tuple[str, ...] = ()

    @property
    def split(self) -> str:
        """Decided by the source alone, so no seed or order can move it to another split."""
        bucket = crc32(self.source.encode(errors="surrogatepass")) % 101
        return "validation" if bucket < 5 else "test" if bucket < 10 else "train"


def as_example(row: Any, origin: str) -> Example:
    """Read `(source, target)`, `(source, target, working)`, or a mapping with those names."""
    cells = [row.get("source"), row.get("target"), row.get("working", ())] if isinstance(row, Mapping) else row
    match cells:
        case [str(source), str(target)] if source:
            return Example(source, target)
        case [str(source), str(target), [*working]] if source and all(isinstance(name, str) for name in working):
            example = Example(source, target)
            example.working = tuple(f"<{name}>" for name in working)
            return example
    raise MaskDecError(
        f"{origin} gave {row!r:.80}, but an example is a source and a target as text, such as ('abc', 'cba'), "
        "and then perhaps its working as a list of names"
    )


@dataclass(frozen=True, kw_only=True)
class GeneratedTask(Task):
    """docs/own-tasks.md describes each field."""

    symbols: str = ""
    source_separator: str | None = None
    target_separator: str | None = None
    validation_size: int = 500
    test_size: int = 500

    @property
    def train_size(self) -> None:
        return None

    @abstractmethod
    def candidates(self, split: str) -> Iterable[Example]:
        """Examples of any split, among which `held_out` looks for those of one."""

    def phones_side(self) -> str | None:
        """The `source` or the `target`, if the examples come from a lexicon."""
        return None

    def held_out(self, split: str) -> list[Pair]:
        """Each source once. A task with few sources has fewer than were asked for."""
        return self._held_out[split]

    def tokenizer(self, reverse: bool) -> MaskDecTokenizer:
        sources, targets = (sorted(self._symbols(target)) for target in (False, True))
        working = sorted({token for example in self._sample for token in example.working})
        if taken := [token for token in working if token in FIXED_TOKENS]:
            raise MaskDecError(f"the working cannot use the name {taken[0].strip('<>')}, which the tokenizer needs")
        seen = {"source_symbols": sources, "target_symbols": targets}
        return self._tokenizer(symbols=[*sources, *targets], reverse=reverse, working=working, **seen)

    def target_ids(self, pairs: Sequence[Any], tokenizer: MaskDecTokenizer) -> list[list[int]]:
        self._warn_of_new_symbols(pairs, tokenizer)
        vocabulary, answers = tokenizer.get_vocab(), super().target_ids(pairs, tokenizer)
        try:
            workings = [[vocabulary[token] for token in example.working] for example in pairs]
        except KeyError as error:
            raise MaskDecError(f"the working {error} is not in the first {SAMPLE_ROWS:,} training rows") from None
        return [working + answer for working, answer in zip(workings, answers, strict=True)]

    def model_facts(self) -> dict[str, Any]:
        answers = self._tokens(target=True)
        written = [len(example.working) + len(answer) for example, answer in zip(self._sample, answers, strict=True)]
        read = list(map(len, self._tokens(False)))
        return {
            "trained_source_length": max(read),
            "trained_target_length": max(written),
            "trained_growth": growth(read, written),
            "domain": self.domain(self._symbols(False), max(read)),
        }

    def domain(self, symbols: set[str], longest: int) -> dict[str, Any]:
        return symbol_domain(symbols, longest)

    def require_at_most(self, limit: int) -> None:
        longest = max((example.source for example in self._sample), key=len)
        if len(longest) > limit:
            raise MaskDecError(
                f"the source {quoted(longest)} has a length of {len(longest):,}, "
                f"but model.max_source_length is {limit:,}"
            )

    def checksum(self) -> int:
        """Changes when the first rows do."""
        rows = [(*example, *example.working) for example in self._sample]
        return crc32(repr(rows).encode())

    @cached_property
    def _sample(self) -> list[Any]:
        return self.training_rows(0, SAMPLE_ROWS)

    @cached_property
    def _held_out(self) -> dict[str, list[Pair]]:
        sizes = {"validation": self.validation_size, "test": self.test_size}
        splits = {split: different(self.candidates(split), size, split) for split, size in sizes.items()}
        if not splits["validation"]:
            raise MaskDecError(f"the {self.name} task has too few different sources to hold any out for validation")
        return splits

    def _tokens(self, target: bool) -> list[list[str]]:
        return list(self._tokenizer().split_texts((example[target] for example in self._sample), target))

    def _symbols(self, target: bool) -> set[str]:
        return set(chain(*self._tokens(target), *self._tokenizer().split_texts([self.symbols], target)))

    def _tokenizer(self, **settings: Any) -> MaskDecTokenizer:
        return MaskDecTokenizer(arithmetic=False, **settings | self._separators)

    @cached_property
    def _separators(self) -> dict[str, Any]:
        return separators(self, self.phones_side())

    def _warn_of_new_symbols(self, pairs: Sequence[Pair], tokenizer: MaskDecTokenizer) -> None:
        for target in False, True:
            tokens = chain.from_iterable(tokenizer.split_texts((pair[target] for pair in pairs), target))
            if new := tokenizer.unseen(tokens, target):
                message = f"the first {SAMPLE_ROWS:,} training rows lacked {named(new)}; add them with data.symbols"
                warnings.warn(message, MaskDecWarning, stacklevel=2)


def different(examples: Iterable[Example], count: int, split: str | None = None) -> list[Pair]:
    """Up to `count` examples with different sources, of one split or of any."""
    found: dict[str, Pair] = {}
    misses = 0
    for example in examples:
        is_new = example.source not in found and split in (None, example.split)
        misses = 0 if is_new else misses + 1
        if is_new:
            found[example.source] = example
        if len(found) >= count or misses >= PATIENCE:
            break
    return list(found.values())
