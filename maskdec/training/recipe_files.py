"""A recipe's file and its overrides as one flat mapping, in today's format."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from maskdec.tasks import task_named
from maskdec_io import migrations
from modeling_maskdec.errors import MaskDecError

FORMAT_VERSION = 3
SECTIONS = ("model", "tokenizer", "data", "training")
TASK_FOR_FIELD = {"train": "pairs", "function": "function", "stream": "stream"}  # an override brings its task along


def recipe_values(recipe: str | PathLike[str], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The values under dotted keys such as `training.steps`, with `task` among them. Their types are not checked."""
    values = dotted(_read(recipe))
    overrides = dict(overrides)
    version = str(overrides.pop("format_version", values.pop("format_version", 1)))
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise MaskDecError(f"{recipe} has format_version {version:.20}, but this maskdec reads 1 to {FORMAT_VERSION}")
    if int(version) < FORMAT_VERSION:
        values = migrations.recipe(values, int(version))
    if "task" not in values | overrides:
        raise MaskDecError(f"{recipe} names no task: add a line such as `task: arithmetic`")

    if _is_stream(overrides.get("data.train")):
        overrides["data.stream"] = overrides.pop("data.train")
    for name, task in TASK_FOR_FIELD.items():
        if f"data.{name}" in overrides and "task" not in overrides and not _has_field(values["task"], name):
            overrides["task"] = task
    if overrides.get("task", values.get("task")) != values.get("task"):  # the data section was for another task
        values = {key: value for key, value in values.items() if not key.startswith("data.")}
        if overrides["task"] == "pairs" and "task" in values and task_named(values["task"]).writes_working:
            values["data.working"] = values["task"]  # the recipe's masks count on it
    if "data.train" in overrides:
        values.pop("data.corrections", None)  # which was said of other pairs
    for key, value in overrides.items():
        _override(values, key, value)
    return values


def _is_stream(data: object) -> bool:
    """By the name of its class, since `datasets` takes a second to import."""
    return isinstance(data, Iterator) or callable(data) or type(data).__name__.startswith("IterableDataset")


def _has_field(task: object, name: str) -> bool:
    return name in {one.name for one in fields(task_named(task))}


def _override(values: dict[str, Any], key: str, value: Any) -> None:
    """A key of three parts, such as `model.counters.place`, sets one entry of a mapping."""
    if key.count(".") < 2:
        values[key] = value
        return
    key, _, entry = key.rpartition(".")
    entries = values.get(key)
    values[key] = (entries if isinstance(entries, dict) else {}) | {entry: value}


def dotted(nested: dict[Any, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{name}": inner for name, inner in value.items()}
        elif key not in SECTIONS:
            flat[str(key)] = value
        elif value is not None:  # a heading with nothing under it is fine
            raise MaskDecError(f"the recipe's {key} section must hold `field: value` lines")
    for key, value in flat.items():
        entries = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if any(isinstance(entry, dict | list) for entry in entries):  # through aliases, they can nest without end
            raise MaskDecError(f"{key} is nested more deeply than any recipe field")
    return flat


def _read(recipe: str | PathLike[str]) -> dict[Any, Any]:
    built_in = {
        file.name.removesuffix(".yaml"): file
        for file in files("maskdec_configuration").iterdir()
        if file.name.endswith(".yaml") and not file.name.startswith("launch_")
    }
    file = built_in.get(str(recipe), Path(recipe))
    if not file.is_file():
        raise MaskDecError(f"{recipe} is neither a file nor a built-in recipe ({', '.join(sorted(built_in))})")
    try:
        nested = yaml.safe_load(file.read_bytes())
    except (yaml.YAMLError, ValueError, RecursionError) as error:  # ValueError: a date or a number that cannot be
        raise MaskDecError(f"{recipe} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(nested, dict):
        raise MaskDecError(f"{recipe} is not a recipe: it must hold sections such as `model:` and `training:`")
    return nested
