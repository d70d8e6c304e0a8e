"""The stored form of a run in progress: a model folder, two more safetensors files and JSON. Nothing is pickled."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any
from zlib import crc32

import safetensors.torch
from huggingface_hub.dataclasses import strict
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from torch import Tensor

from maskdec.training.learner import Learner
from maskdec_io import migrations
from modeling_maskdec.errors import MaskDecError

FORMAT_VERSION = 2
STATE, WEIGHTS, OPTIMIZER, BEST = "state.json", "model.safetensors", "optimizer.safetensors", "best.safetensors"


@strict
@dataclass
class Progress:
    data_checksum: int = 0
    step: int = 0  # the number of updates made
    seconds: float | int = 0.0
    best_step: int = 0
    best_validation: dict[str, float | int] | None = None
    validations_since_best: int = 0
    unlogged_losses: list[float | int] = field(default_factory=list)
    log_bytes: int = 0  # what metrics.jsonl holds beyond this comes from steps that will be made again


@dataclass
class TrainingState:
    """What a checkpoint holds beside the model."""

    progress: Progress
    scaler: dict[str, Any]
    optimizer: dict[str, Tensor]
    best_weights: dict[str, Tensor]

    def write(self, folder: Path) -> None:
        """`folder` already holds the model."""
        for name, tensors in (OPTIMIZER, self.optimizer), (BEST, self.best_weights):
            (folder / name).write_bytes(safetensors.torch.save(tensors))  # save_file would ignore the umask
        state = {"format_version": FORMAT_VERSION, "progress": asdict(self.progress), "scaler": self.scaler}
        checksums = {name: crc32((folder / name).read_bytes()) for name in (WEIGHTS, OPTIMIZER, BEST)}
        state["checksums"] = checksums | {STATE: _checksum(state)}
        (folder / STATE).write_text(json.dumps(state, indent=2), encoding="utf-8")


def read_checkpoint(folder: Path, learner: Learner) -> tuple[dict[str, Tensor], TrainingState]:
    """The weights and the rest, if they are a whole state for `learner`. No file stays open or mapped."""
    with _reading(folder / STATE) as content:
        state = json.loads(content)
        if (version := state.get("format_version")) not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"its format_version is {version!r}, but this maskdec reads 1 to {FORMAT_VERSION}")
        if version < FORMAT_VERSION:
            state = migrations.checkpoint(state)
        _require_keys(state, {"format_version", "progress", "scaler", "checksums"})
        progress = _read_progress(state["progress"], folder.name, learner)
        scaler = state["scaler"]
        _require_keys(scaler, set(learner.scaler.state_dict()))
        _require_amounts(scaler)
        checksums = dict(state.pop("checksums"))
        _require_checksum(checksums.get(STATE), _checksum(state))

    weights = {name: tuple(parameter.shape) for name, parameter in learner.parameters.items()}
    may_have_skipped_every_update = scaler.get("_growth_tracker") == 0  # fp16 skips those that overflow
    shapes = {WEIGHTS: weights, OPTIMIZER: learner.optimizer_shapes(), BEST: weights if progress.best_step else {}}
    tensors = {}
    for name in shapes:
        with _reading(folder / name) as content:
            tensors[name] = safetensors.torch.load(content)
            if tensors[name] or name != OPTIMIZER or not may_have_skipped_every_update:
                _require_tensors(tensors[name], shapes[name])
            _require_checksum(checksums.get(name), crc32(content))
    return tensors[WEIGHTS], TrainingState(progress, scaler, tensors[OPTIMIZER], tensors[BEST])


def _read_progress(stored: Any, folder_name: str, learner: Learner) -> Progress:
    _require_keys(stored, {one.name for one in fields(Progress)})
    progress, settings = Progress(**stored), learner.settings
    _require_amounts({name: value for name, value in stored.items() if isinstance(value, int | float)})
    _require_amounts({f"unlogged_losses[{index}]": loss for index, loss in enumerate(progress.unlogged_losses)})
    if folder_name != f"step-{progress.step}" or progress.step > settings.steps:
        raise ValueError(f"step is {progress.step}, but this is {folder_name} of a run of {settings.steps} steps")

    validated = [step for step in range(1, progress.step + 1) if settings.validates_after(step)]
    if progress.best_step not in (validated or [0]):
        raise ValueError(f"best_step is {progress.best_step}, but the run has made no validation at that step")
    if progress.validations_since_best != sum(step > progress.best_step for step in validated):
        raise ValueError(f"validations_since_best is {progress.validations_since_best}, which does not fit best_step")
    scores = progress.best_validation or {}
    _require_keys(scores, {"examples", "exact_match", "loss"} if validated else set(), within="best_validation")
    _require_amounts(scores)
    return progress


def _require_keys(stored: Any, keys: set[str], within: str = "it") -> None:
    present = set(stored) if isinstance(stored, dict) else set()
    if missing := keys - present:
        raise ValueError(f"{within} lacks {min(missing)}")
    if unknown := present - keys:
        raise ValueError(f"{within} has {min(unknown)!r}, which does not belong there")


def _require_amounts(values: dict[str, Any]) -> None:
    for name, value in values.items():
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise ValueError(f"{name} must be a finite number from 0 up, not {value!r}")


def _require_tensors(tensors: dict[str, Tensor], shapes: Mapping[str, tuple[int, ...]]) -> None:
    _require_keys(tensors, set(shapes))
    for name, tensor in tensors.items():
        if tensor.shape != shapes[name]:
            raise ValueError(f"{name} has the shape {list(tensor.shape)}, not {list(shapes[name])}")
        if not tensor.is_floating_point() or not tensor.isfinite().all():
            raise ValueError(f"{name} does not hold finite floating-point numbers")


def _require_checksum(stored: int | None, found: int) -> None:
    if stored not in (None, found):
        raise ValueError(f"it has changed since it was written, or its checksum in {STATE} has")


def _checksum(state: dict[str, Any]) -> int:
    return crc32(json.dumps(state, sort_keys=True).encode())


@contextmanager
def _reading(file: Path) -> Iterator[bytes]:
    try:
        yield file.read_bytes()
    except (OSError, ValueError, TypeError, AttributeError, SafetensorError, StrictDataclassError) as error:
        raise MaskDecError(f"cannot resume from {file}: {' '.join(str(error).split())}") from error
