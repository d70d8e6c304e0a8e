"""The typed recipe of a training run, read from YAML with dotted overrides."""

import inspect
import json
import math
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, fields, make_dataclass, replace
from difflib import get_close_matches
from functools import cache
from os import PathLike
from typing import Any, Literal

import yaml
from jsonargparse import ArgumentError, ArgumentParser

from maskdec.tasks import Task, all_tasks, task_named
from maskdec.tasks.arithmetic.corpus import ArithmeticCorpus
from maskdec.tasks.pairs import PairCorpus
from maskdec.training.inheriting import SavedModel
from maskdec.training.recipe_files import FORMAT_VERSION, SECTIONS, dotted, recipe_values
from maskdec.training.sizing import AUTO, SIZED_FIELDS, schedule_for_corrections, sized_for
from modeling_maskdec.configuration_maskdec import MaskDecConfig
from modeling_maskdec.errors import MaskDecError

LONGEST_TEXT = 4096  # no path is longer

# The config's fields that the task, the tokenizer or transformers decide. So they do any whose name starts `trained_`.
NOT_MODEL_SETTINGS = {
    *("max_symbols_per_letter", "copies_unknown_letters", "domain"),
    *("vocab_size", "vocabulary", "use_cache", "is_encoder_decoder", "tie_word_embeddings", "format_version"),
    *("pad_token_id", "unk_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"),
}


def _model_settings() -> type:
    """A dataclass of the config's own fields that a recipe sets. The config checks their values."""
    defaults = MaskDecConfig()

    def with_default(name: str) -> Any:
        value = getattr(defaults, name)
        return field(default_factory=lambda: copy(value)) if isinstance(value, dict | list) else field(default=value)

    own = inspect.get_annotations(MaskDecConfig)
    settings = [
        (one.name, one.type, with_default(one.name))
        for one in fields(MaskDecConfig)
        if one.name in own and one.name not in NOT_MODEL_SETTINGS and not one.name.startswith("trained_")
    ]
    # Unless it is set, the masks and the data decide.
    settings = [("null_key", bool | None, None) if one[0] == "null_key" else one for one in settings]
    kind = make_dataclass("ModelSettings", settings, frozen=True, kw_only=True)
    kind.__module__ = __name__
    return kind


ModelSettings: Any = _model_settings()


@dataclass(frozen=True, kw_only=True)
class TokenizerSettings:
    reverse: bool = False


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """How to train. docs/training.md describes each field."""

    steps: int = 3000
    batch_size: int = 128
    accumulation: int = 1
    max_tokens: int | None = 16384
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: float = 0.002
    muon_learning_rate: float = 0.02
    weight_decay: float = 0.01
    warmup_steps: int = 100
    schedule: Literal["linear", "cosine", "inverse_sqrt", "constant_with_warmup", "constant"] = "linear"
    max_grad_norm: float | None = 1.0
    label_smoothing: float = 0.0
    consistency: float = 0.0
    sorted_batches: int = 1
    precision: Literal["fp32", "bf16", "fp16", "auto"] = "fp32"
    log_every: int = 20
    evaluate_every: int = 200
    checkpoint_every: int = 500
    keep: Literal["best", "last"] = "best"
    patience: int | None = None
    start_from: str | None = None
    trackers: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        counts = "steps", "batch_size", "accumulation", "log_every", "evaluate_every", "checkpoint_every", "patience"
        for name in (*counts, "max_tokens", "sorted_batches", "learning_rate", "muon_learning_rate", "max_grad_norm"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise MaskDecError(f"training.{name} must be above 0 and finite, but is {value}")
        for name in "warmup_steps", "weight_decay", "consistency":
            if not 0 <= getattr(self, name) < math.inf:
                raise MaskDecError(f"training.{name} must be 0 or more and finite, but is {getattr(self, name)}")
        if not 0 <= self.label_smoothing < 1:
            raise MaskDecError(f"training.label_smoothing must be from 0 to below 1, but is {self.label_smoothing}")

    def validates_after(self, step: int) -> bool:
        return step % self.evaluate_every == 0 or step == self.steps


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Everything that decides the result of a run. `seed` seeds the weights, the dropout and the task's data."""

    format_version: int = FORMAT_VERSION
    seed: int = 0
    model: ModelSettings = field(default_factory=ModelSettings)
    tokenizer: TokenizerSettings = field(default_factory=TokenizerSettings)
    data: Task = field(default_factory=ArithmeticCorpus)
    training: TrainingSettings = field(default_factory=TrainingSettings)

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**32:  # torch's CPU generator reads 32 bits
            raise MaskDecError(f"seed must be from 0 to {2**32 - 1}, but is {self.seed}")
        for name in "validation_size", "test_size":
            if getattr(self.data, name, 1) < 1:
                raise MaskDecError(f"data.{name} must be at least 1 for training")
        if self.data.seed != self.seed:  # an unchanged task keeps what it has read
            object.__setattr__(self, "data", replace(self.data, seed=self.seed))


def load_recipe(recipe: str | PathLike[str], overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read a built-in recipe or a YAML file, then apply overrides such as `{"training.steps": 500}`.

    The task's data is read here if a field is `auto`, and so is the model in `training.start_from`.
    """
    overrides = overrides or {}
    values = recipe_values(recipe, overrides)
    if saved := SavedModel.named_in(values):
        values = saved.handed_down(values, overrides, ModelSettings)
        values |= _for_corrections(values, overrides, saved)
    return _built(values)


def _for_corrections(values: dict[str, Any], overrides: Mapping[str, Any], saved: SavedModel) -> dict[str, Any]:
    """Corrections keep the whole architecture and have their own schedule, unless the file was written for them."""
    is_settled = values.get("data.corrections") is not None and "data.corrections" not in overrides
    if is_settled or not issubclass(task_named(values["task"]), PairCorpus):
        return {}
    pairs: Any = _built({key: value for key, value in values.items() if key not in SIZED_FIELDS}).data
    if not pairs.look_like_corrections():
        return {"data.corrections": False}
    if pairs.mix is None and pairs.corrections is None:
        raise MaskDecError(
            f"{len(pairs.given)} pairs alone would make the model in training.start_from forget the rest: add the "
            "pairs that it was trained on with --data.mix FILE, or let it forget with --data.corrections true "
            "(or false, to train on them as on any pairs)"
        )
    schedule = schedule_for_corrections(len(pairs.given))
    schedule = {key: value for key, value in schedule.items() if key not in overrides}
    if "training.steps" in overrides and "training.evaluate_every" in schedule:
        schedule["training.evaluate_every"] = overrides["training.steps"]
    return {"data.corrections": True} | saved.architecture(ModelSettings, overrides) | schedule


def _built(values: dict[str, Any]) -> Recipe:
    values = dict(values)
    task = task_named(values.pop("task"))
    kinds = {"model": ModelSettings, "tokenizer": TokenizerSettings, "data": task, "training": TrainingSettings}
    _check_names(values, kinds)
    sized = [key for key in SIZED_FIELDS if values.get(key) == AUTO]
    seed, sections = _parse({key: value for key, value in values.items() if key not in sized}, kinds)
    data = task(**sections.pop("data"), seed=seed)
    chosen_steps = None if "training.steps" in sized else sections["training"]["steps"]
    for key in sized:
        section, name = key.split(".")
        sizes = sized_for(data.train_size, chosen_steps, data.name)
        if key not in sizes:
            raise MaskDecError(f"{key} needs a number: only the words task can choose it, and this is {data.name}")
        sections[section][name] = sizes[key]
    return Recipe(seed=seed, data=data, **{name: kinds[name](**settings) for name, settings in sections.items()})


def _keys(section: str, kind: Any) -> list[str]:
    return [f"{section}.{one.name}" for one in fields(kind) if one.name != "seed"]


def _check_names(values: dict[str, Any], kinds: dict[str, Any]) -> None:
    known = ["seed", *(key for section, kind in kinds.items() for key in _keys(section, kind))]
    for key in sorted(values.keys() - set(known)):
        if owners := sorted(name for name, task in all_tasks().items() if key in _keys("data", task)):
            raise MaskDecError(
                f"{key} is not a field of the {kinds['data'].name} task, but of {', '.join(owners)}"
                + ("; pairs need data.train" if "pairs" in owners else "")
            )
        close = get_close_matches(key, ["task", *known], n=1, cutoff=0.7)
        hint = f"did you mean {close[0]}?" if close else f"the fields are task, {', '.join(known)}"
        raise MaskDecError(f"{' '.join(key.split()):.80} is not a recipe field; {hint}")


def _parse(values: dict[str, Any], kinds: dict[str, Any]) -> tuple[int, dict[str, dict[str, Any]]]:
    """The seed, and each section's typed fields."""
    # Taken as they are given: a parser would read a space as nothing, and cannot take a Dataset or a function.
    objects = {one.name for one in fields(kinds["data"]) if one.type is Any}
    marks = {one.name for one in fields(kinds["data"]) if one.name.endswith(("separator", "delimiter"))}
    columns = {one.name for one in fields(kinds["data"]) if one.name.endswith("column")}
    marks |= {name for name in columns if not str(values.get(f"data.{name}")).isdecimal()}  # a name, such as #word
    verbatim = {
        name: _verbatim(f"data.{name}", values.pop(f"data.{name}"), text_only=name in marks)
        for name in sorted(objects | marks)
        if f"data.{name}" in values
    }
    parser = _parser(tuple(kinds.items()), frozenset({"seed", *objects, *marks}))
    parsed = parser.get_defaults()
    for key, value in values.items():  # one by one, so that every error can name its field
        try:
            parsed[key] = parser.parse_args([f"--{key}={_as_argument(value)}"], defaults=False)[key]
        except (ArgumentError, ValueError, OverflowError, RecursionError) as error:
            raise MaskDecError(f"bad recipe value for {key}: {' '.join(str(error).split()):.400}") from None
    sections = {name: {key: parsed[name][key] for key in vars(parsed[name])} for name in kinds}
    sections["data"] |= verbatim
    return parsed.seed, sections


@cache
def _parser(kinds: tuple[tuple[str, type], ...], skipped_data: frozenset[str]) -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--seed", type=int, default=0)
    for name, kind in kinds:
        parser.add_class_arguments(kind, name, skip=set(skipped_data) if name == "data" else None, instantiate=False)
    return parser


def _as_argument(value: Any) -> str:
    is_data = value is None or isinstance(value, dict | list | tuple)
    return json.dumps(value, default=str, ensure_ascii=False) if is_data else str(value)


def _verbatim(key: str, value: Any, text_only: bool) -> Any:
    if isinstance(value, str) and not 0 < len(value) <= LONGEST_TEXT:
        raise MaskDecError(f"{key} cannot be empty or have over {LONGEST_TEXT:,} characters; null leaves it unset")
    if isinstance(value, str | int | float | PathLike):
        return None if value == "null" else str(value)
    if text_only and value is not None:
        raise MaskDecError(f"{key} must be text, not {value!r:.60}")
    return value


def to_yaml(recipe: Recipe) -> str:
    return yaml.safe_dump(_nested(recipe), sort_keys=False, allow_unicode=True, width=math.inf)


def dotted_fields(recipe: Recipe) -> dict[str, Any]:
    return dotted(_nested(recipe))


def _nested(recipe: Recipe) -> dict[str, Any]:
    nested: dict[str, Any] = {"format_version": FORMAT_VERSION, "task": recipe.data.name, "seed": recipe.seed}
    for name in SECTIONS:
        section = getattr(recipe, name)
        nested[name] = {one.name: _written(getattr(section, one.name)) for one in fields(section) if one.name != "seed"}
    return nested


def _written(value: Any) -> Any:
    """A dataset in memory cannot stand in a file, so its kind does."""
    is_plain = isinstance(value, str | int | float | None) or type(value) in (list, dict)
    return value if is_plain else f"<{type(value).__name__} from Python>"
