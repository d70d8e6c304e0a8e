"""Exact match against length, for several models, with the spread over their seeds."""

import json
import os.path
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd
import yaml

from maskdec.data.pairs import Pair
from maskdec.evaluation import Evaluation, evaluate, percent
from maskdec.loading import load_model
from maskdec.tasks import recorded_task
from maskdec.tasks.function import FunctionTask
from maskdec.tasks.task import Task
from maskdec.threads import sharing_cores
from modeling_maskdec.errors import MaskDecError, MaskDecWarning

MARKERS = "osD^vP*X"
MOST_TICK_LABELS = 16


@dataclass
class Curve:
    """Models that differ only in their seed. A score is None where there was nothing that the model could take."""

    name: str
    lengths: Sequence[int]
    examples: list[int]
    trained_length: int | None
    scores: dict[str, list[float | None]] = field(default_factory=dict)  # by model, then by length
    cut: Counter[int] = field(default_factory=Counter)  # by length: the answers that reached their limit

    def points(self) -> list[dict[str, Any]]:
        points = []
        for length, examples, *scores in zip(self.lengths, self.examples, *self.scores.values(), strict=True):
            spread = dict.fromkeys(("mean", "min", "max"))
            if None not in scores:
                spread = {"mean": fmean(scores), "min": min(scores), "max": max(scores)}
            points.append({"length": length, "examples": examples, **spread, "exact_match": scores})
            points[-1] |= {"cut": self.cut[length]} if self.cut[length] else {}
        return points

    def to_json(self) -> dict[str, Any]:
        about = {"name": self.name, "models": list(self.scores), "trained_length": self.trained_length}
        return about | {"lengths": self.points()}


def measure_lengths(
    models: Sequence[str | Path],
    lengths: Sequence[int],
    count: int = 100,
    function: Callable[..., Any] | str | None = None,
    pairs: Sequence[Pair] | Callable[[Any], Sequence[Pair]] | None = None,
    device: str | None = None,
) -> list[Curve]:
    """Score each model on up to `count` examples of each length, through `generate()`.

    The examples are drawn by the task that the model records, or by `function`, and are the same for every seed.
    With `pairs`, they are those whose source has that many symbols. A function gives them for a model's config.
    """
    lengths = sorted(set(lengths))
    curves: dict[str, Curve] = {}
    for location in dict.fromkeys(map(str, models)):
        model, tokenizer = load_model(location, device)
        given = pairs(model.config) if callable(pairs) else pairs or ()
        task = None if pairs is not None else _task(location, model.config, function)
        results, sizes = {}, []
        for length in lengths:
            if length > model.config.max_source_length:  # too long to be worth drawing
                examples = []
            elif task is not None:
                examples = task.pairs_of_length(length, count)
            else:
                examples = _of_length(given, tokenizer, length)
            sizes.append(len({pair.source for pair in examples}))
            results[length] = _evaluation(model, tokenizer, examples, location, length)
        trained = model.config.trained_source_length if task is None else task.trained_length
        curve = curves.setdefault(_all_but_seed(location, model.config), Curve(location, lengths, sizes, trained))
        curve.scores[location] = [result.exact_match if result else None for result in results.values()]
        curve.cut.update({length: result.cut for length, result in results.items() if result})
    _name_groups(list(curves.values()))
    return list(curves.values())


def _task(location: str, config: Any, function: Callable[..., Any] | str | None) -> Task:
    try:
        if function is None:
            return replace(recorded_task(config), seed=0)
        settings = (config.trained_task or {}).get("settings", {})
        trained = {name: settings[name] for name in ("min_length", "max_length") if name in settings}
        return FunctionTask(function=function, **trained)
    except MaskDecError as error:
        raise MaskDecError(f"{location}: {error}") from None


def _of_length(pairs: Sequence[Pair], tokenizer: Any, length: int) -> list[Pair]:
    sources = tokenizer.split_texts(pair.source for pair in pairs)
    return [pair for pair, symbols in zip(pairs, sources, strict=True) if len(symbols) == length]


def _evaluation(model: Any, tokenizer: Any, examples: list[Pair], location: str, length: int) -> Evaluation | None:
    limit = model.config.max_source_length
    why = f"its max_source_length is {limit:,}" if length > limit else "there is no example of that length"
    if examples:
        try:
            with warnings.catch_warnings(action="ignore", category=MaskDecWarning), sharing_cores(model):
                result = evaluate(model, tokenizer, examples)  # it would warn of long input, which is the point
            if not result.refused:
                if result.cut:
                    _warn(f"{location} never ended {result.cut:,} answers at length {length:,}; they count as wrong")
                return result
            why = f"it refuses {result.refused:,} of the examples"
        except MaskDecError as error:
            why = str(error)
    _warn(f"{location} has no score at length {length:,}: {why}")
    return None


def _warn(message: str) -> None:
    warnings.warn(message, MaskDecWarning, stacklevel=4)


def _all_but_seed(location: str, config: Any) -> str:
    """Equal for the seeds of one recipe. Data that was given from Python is told apart by its fingerprint alone."""
    try:
        recipe = yaml.safe_load(Path(location, "recipe.yaml").read_bytes())
        fingerprint = (config.trained_task or {}).get("fingerprint")
        key = json.dumps(recipe | {"seed": None, "fingerprint": fingerprint}, sort_keys=True)
        return location if fingerprint is None and " from Python>" in key else key
    except (OSError, yaml.YAMLError, TypeError, ValueError):
        return location


def _name_groups(curves: list[Curve]) -> None:
    """As the shell would: `runs/copy-*` for `runs/copy-0` and `runs/copy-1`."""
    patterns = [os.path.commonprefix(list(curve.scores)) + "*" for curve in curves]  # noqa: RUF071
    for curve, pattern in zip(curves, patterns, strict=True):
        if len(curve.scores) > 1:
            is_telling = len(pattern) > 1 and patterns.count(pattern) == 1
            curve.name = pattern if is_telling else ", ".join(curve.scores)


def lengths_table(curves: Sequence[Curve]) -> str:
    """The mean in per cent, and the range where the seeds differ."""

    def cell(point: dict[str, Any]) -> str:
        if point["mean"] is None:
            return "."
        spread = f" ({percent(point['min'])}-{percent(point['max'])})" if point["min"] < point["max"] else ""
        return percent(point["mean"]) + spread

    rows = [[len(curve.scores), *map(cell, curve.points())] for curve in curves]
    names = pd.Index([curve.name for curve in curves])
    table = pd.DataFrame(rows, names, ["seeds", *(f"{length:,}" for length in curves[0].lengths)])
    return f"exact match (%) by length\n{table.to_string(col_space=6)}"


def _tick_labels(lengths: Sequence[int]) -> list[str]:
    """Empty where one would run into the one before it, on a logarithmic axis."""
    least_ratio, labels, last = (lengths[-1] / lengths[0]) ** (1 / MOST_TICK_LABELS), [], 0
    for length in lengths:
        has_room = length >= last * least_ratio
        labels.append(f"{length:,}" if has_room else "")
        last = length if has_room else last
    return labels


def plot_lengths(curves: Sequence[Curve], path: str | Path, title: str | None = None) -> None:
    """A line for each mean, in a band from the worst seed to the best. The file's suffix picks the format."""
    from matplotlib.figure import Figure  # imported here, since the table alone does not need it

    figure = Figure(figsize=(8, 4), dpi=150, layout="constrained")
    axes = figure.subplots()
    handles, labels = [], []
    for number, curve in enumerate(curves):
        points = pd.DataFrame(curve.points())
        mean, low, high = (100 * points[name].astype(float) for name in ("mean", "min", "max"))
        (line,) = axes.plot(curve.lengths, mean, marker=MARKERS[number % len(MARKERS)], fillstyle="none")
        axes.fill_between(curve.lengths, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
        handles.append(line)
        labels.append(curve.name + (f" ({len(curve.scores)} seeds)" if len(curve.scores) > 1 else ""))
    for trained in sorted({curve.trained_length for curve in curves if curve.trained_length}):
        handles.append(axes.axvline(trained, color="0.4", linestyle=":", linewidth=1))
        labels.append(f"longest in training: {trained:,}")
    lengths = curves[0].lengths
    axes.set(xscale="log", xlabel="length", ylabel="exact match (%)", ylim=(-3, 103))
    axes.set_xticks(lengths, _tick_labels(lengths))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(title or "", parse_math=False)
    for text in figure.legend(handles, labels, loc="outside right center", frameon=False).get_texts():
        text.set_parse_math(False)  # a folder's name may hold dollar signs
    figure.savefig(path)
