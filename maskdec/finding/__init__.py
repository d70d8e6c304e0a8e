"""Finds, from pairs alone, the smallest mask that decides each output. docs/find-masks.md gives the method.

The search finds the structure: where a step looks, and in which direction. The Transformer learns what it writes.
"""

import math
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from maskdec.data.pairs import Pair
from maskdec.finding import report
from maskdec.finding.form import form_of
from maskdec.finding.keys import Steps
from maskdec.finding.mask import Mask
from maskdec.finding.search import Search
from maskdec.tasks.found import FoundFunction, FoundPairs
from maskdec.tasks.generated import SAMPLE_ROWS
from maskdec.training.batches import Examples
from maskdec.training.recipe_files import FORMAT_VERSION
from modeling_maskdec.errors import MaskDecError

DRAWN_PAIRS, FEWEST_DRAWN = 30_000, 3_000  # if fewer of a function's pairs differ, it is asked for longer ones
SHORT, LONGER = 8, 16
MOST_STEPS = 6000
WELL_CONFIRMED = 0.9  # of the steps; below it, many contexts must be inferred from others, and that comes late

FoundTask = FoundFunction | FoundPairs


@dataclass(frozen=True)
class Finding:
    """`recipe` is None if no mask is enough. `wrong_pairs` are those that the others outvote under the found mask."""

    recipe: dict[str, Any] | None
    wrong_pairs: list[Pair]
    report: str

    @property
    def found(self) -> bool:
        return self.recipe is not None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the recipe. If the data was an object in memory, `load_recipe` must be given that again."""
        if self.recipe is None:
            raise MaskDecError("no mask was found, so there is no recipe to save")
        text = yaml.safe_dump(self.recipe, sort_keys=False, allow_unicode=True, width=math.inf)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text, encoding="utf-8")


def find_masks(data: Any = None, *, function: Callable[..., Any] | str | None = None, **settings: Any) -> Finding:
    """Search the pairs of `data`, a list or anything that `data.train` takes, or those that a `function` draws.

    `settings` are other fields of a recipe's data section, such as `source_column`, `max_length` or `seed`.
    """
    if (data is None) == (function is None):
        raise MaskDecError("find_masks takes either data or a function")
    task, pairs = _read(data, settings) if function is None else _drawn(function, settings)
    separators: dict[str, Any] = {side: mark for side, mark in _separators(pairs).items() if side not in settings}
    task = replace(task, **separators)
    exact = function is not None
    searches = [Search(_steps(task, pairs, reverse), exact) for reverse in (False, True)]
    mask = _best([search.grow() for search in searches], exact)
    if not mask.is_enough(exact) and (worked := _with_automaton(task, pairs, searches)):
        task, mask = worked
    if not mask.is_enough(exact):
        mask = _best([search.grow(thorough=True) for search in searches], exact)
    if not mask.is_enough(exact):
        return Finding(None, [], "\n".join(report.refusal(mask)))
    is_wrong = np.isin(np.arange(len(pairs)), mask.steps.pair[mask.faults])
    wrong = [pairs[index] for index in is_wrong.nonzero()[0]]
    found: dict[str, Any] = form_of(mask, (~is_wrong).nonzero()[0])
    found |= {"leave_out": [pair.source for pair in wrong]} if wrong else {}
    return Finding(_recipe(task, found, mask), wrong, "\n".join(report.success(mask, wrong, bool(task.automaton))))


def _read(data: Any, settings: dict[str, Any]) -> tuple[FoundTask, list[Pair]]:
    is_file = isinstance(data, str | os.PathLike) and Path(data).exists()
    task = FoundPairs(train=str(Path(data).resolve()) if is_file else data, **settings)
    return task, list(dict.fromkeys(task.training_rows(0, task.train_size) + task.held_out("validation")))


def _drawn(function: Any, settings: dict[str, Any]) -> tuple[FoundTask, list[Pair]]:
    file, _, name = str(function).rpartition(":")
    if isinstance(function, str) and Path(file).is_file():
        function = f"{Path(file).resolve()}:{name}"
    lengths: dict[str, Any] = {"max_length": SHORT}
    task = FoundFunction(function=function, **lengths | settings)
    pairs = list(dict.fromkeys(task.training_rows(0, DRAWN_PAIRS)))
    if len(pairs) < FEWEST_DRAWN and "max_length" not in settings:
        return _drawn(function, settings | {"max_length": LONGER})
    return task, pairs


def _separators(pairs: Sequence[Pair]) -> dict[str, str]:
    """A side is symbols between spaces or commas if those vary in number, and hardly anything between them is new."""
    found = {}
    for side, name in enumerate(("source_separator", "target_separator")):
        texts = [pair[side] for pair in pairs[:: len(pairs) // SAMPLE_ROWS + 1]]
        for mark in ",", " ":
            words = Counter(word for text in texts for word in text.split(mark))
            if len({text.count(mark) for text in texts}) > 2 and list(words.values()).count(1) <= words.total() / 500:
                found[name] = mark
    return found


def _steps(task: FoundTask, pairs: list[Pair], reverse: bool) -> Steps:
    tokenizer = task.tokenizer(reverse)
    return Steps(Examples.encode(pairs, tokenizer, task), tokenizer)


def _best(masks: list[Mask], exact: bool) -> Mask:
    if enough := [mask for mask in masks if mask.is_enough(exact)]:
        return min(enough, key=lambda mask: (len(mask.faults) > 0, sum(10 + key.cost for key in mask.keys)))
    return min(masks, key=lambda mask: len(mask.faults) / max(mask.confirmed, 1e-9))


def _with_automaton(task: FoundTask, pairs: list[Pair], searches: list[Search]) -> tuple[FoundTask, Mask] | None:
    from maskdec.finding.automaton import find_automaton  # most tasks need no AALpy

    for steps in (search.steps for search in searches if not search.steps.working):
        if automaton := find_automaton(steps):
            worked = replace(task, automaton=automaton)
            mask = Search(_steps(worked, pairs, steps.tokenizer.reverse), exact=True).grow()
            if mask.is_enough(exact=True):
                return worked, mask
    return None


def _recipe(task: FoundTask, found: dict[str, Any], mask: Mask) -> dict[str, Any]:
    """One decoder layer that reads the source's embeddings, so that a step sees its keys and nothing else."""
    given = {one.name: getattr(task, one.name) for one in fields(task) if getattr(task, one.name) != one.default}
    data = {name: value for name, value in given.items() if isinstance(value, str | int | float | dict)}
    model: dict[str, Any] = {"d_model": 64, "encoder_layers": 0, "decoder_layers": 1, "num_attention_heads": 8}
    model |= {"ffn_dim": 256, "positions": "none", "offset_bias": True, "null_key": True, **mask.settings()}
    model |= {"max_source_length": 1_000_000, "warn_on_long_input": False}
    steps = min(max(round(0.6 * mask.tally.count**0.4), 3) * 100, MOST_STEPS)  # rare contexts are learned last
    steps *= 1 if mask.confirmed >= WELL_CONFIRMED else 2
    training = {"steps": steps, "batch_size": 64, "sorted_batches": 4, "optimizer": "muon", "muon_learning_rate": 0.03}
    training |= {"learning_rate": 0.02, "weight_decay": 0.03, "max_grad_norm": 0.1, "warmup_steps": 20}
    training |= {"evaluate_every": 500, "keep": "last"}
    return {
        "format_version": FORMAT_VERSION,
        "task": task.name,
        "seed": data.pop("seed", 0),
        "model": model,
        "tokenizer": {"reverse": mask.steps.tokenizer.reverse},
        "data": data | found,
        "training": training,
    }
