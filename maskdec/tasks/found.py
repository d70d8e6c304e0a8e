"""The tasks of the recipes that `maskdec find-masks` writes: the user's pairs or function, with what it found out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

from maskdec.data.pairs import Pair
from maskdec.tasks.function import FunctionTask
from maskdec.tasks.generated import as_example
from maskdec.tasks.pairs import PairCorpus
from maskdec.tasks.task import Task
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer

START = "q0"


@dataclass(frozen=True, kw_only=True)
class _Found(Task):
    """docs/find-masks.md describes each field."""

    form: str | None = None
    takes: str = "sources like those that it was trained on"
    automaton: dict[str, str] | None = None  # from a state, a space and a symbol to the next state

    def states(self, symbols: Sequence[str]) -> list[str]:
        """The automaton's state after each symbol."""
        moves = self.automaton or {}
        return list(accumulate(symbols, lambda state, one: moves.get(f"{state} {one}", state), initial=START))[1:]

    def target_ids(self, pairs: Sequence[Pair], tokenizer: MaskDecTokenizer) -> list[list[int]]:
        answers = super().target_ids(pairs, tokenizer)
        if not self.automaton:
            return answers
        ids, order = tokenizer.get_vocab(), -1 if tokenizer.reverse else 1
        sources = tokenizer.split_texts(pair.source for pair in pairs)
        workings = (self.states(list(map(tokenizer.symbol, tokens[::order]))) for tokens in sources)
        return [[ids[f"<{state}>"] for state in one] + answer for one, answer in zip(workings, answers, strict=True)]

    def model_facts(self) -> dict[str, Any]:
        facts = super().model_facts()  # type: ignore[safe-super]
        if self.automaton:
            facts["trained_target_length"] += facts["trained_source_length"]
        if self.form:
            try:
                rule = {"search": re.compile(rf"^(?!(?:{self.form})$)[\s\S]*").pattern, "fault": "has another form"}
            except re.error as error:
                raise MaskDecError(f"data.form is no regular expression: {error}") from None
            facts["domain"] = {"takes": self.takes, "symbols": facts["domain"]["symbols"], "rules": [rule]}
        return facts

    def _tokenizer(self, **settings: Any) -> MaskDecTokenizer:
        if self.automaton and "symbols" in settings:
            settings["working"] = [f"<{state}>" for state in dict.fromkeys([START, *self.automaton.values()])]
        return super()._tokenizer(**settings)  # type: ignore[misc]


@dataclass(frozen=True, kw_only=True)
class FoundFunction(_Found, FunctionTask):
    name = "found-function"


@dataclass(frozen=True, kw_only=True)
class FoundPairs(_Found, PairCorpus):
    name = "found-pairs"
    private = (*PairCorpus.private, "leave_out")

    leave_out: list[str] = field(default_factory=list)  # the sources of damaged pairs

    def __post_init__(self) -> None:
        if isinstance(self.train, list | tuple):
            from datasets import Dataset  # a second of imports that a file does not need

            rows = [as_example(row, "the list of pairs")._asdict() for row in self.train]
            object.__setattr__(self, "train", Dataset.from_list(rows))
        super().__post_init__()

    @property
    def train_size(self) -> int:
        return len(self._sound["train"])

    def training_rows(self, start: int, stop: int) -> list[Pair]:
        return self._sound["train"][start:stop]

    def held_out(self, split: str) -> list[Pair]:
        return self._sound["validation"] if split == "validation" else super().held_out(split)

    @cached_property
    def _sound(self) -> dict[str, list[Pair]]:
        splits = {"train": super().training_rows(0, super().train_size), "validation": super().held_out("validation")}
        damaged = set(self.leave_out)
        return {split: [pair for pair in pairs if pair.source not in damaged] for split, pairs in splits.items()}
