"""Where a run's numbers go: a JSON Lines file, Accelerate's trackers and a plot."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers

from maskdec.training.folder import RunFolder
from maskdec.training.recipe import Recipe, dotted_fields
from modeling_maskdec.errors import MaskDecError, MaskDecWarning


@contextmanager
def dispensable(what: str) -> Iterator[None]:
    """For work on the side, which must never cost a run its model."""
    try:
        yield
    except Exception as error:  # trackers and matplotlib raise classes of their own
        cause = error.__cause__ or error
        warnings.warn(f"could not {what} ({cause}); the model is not affected", MaskDecWarning, stacklevel=3)


def check_trackers(names: list[str]) -> None:
    """Accelerate drops a tracker that is not installed, and the run would end with nothing logged."""
    installed = [str(tracker) for tracker in get_available_trackers()] if names else []
    for name in names:
        if name not in installed:
            raise MaskDecError(
                f"training.trackers names {name}, which is not an installed Accelerate tracker "
                f"(installed: {', '.join(installed) or 'none'})"
            )


class MetricsLog:
    """For the main process alone."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.size = folder, 0
        self.trackers: list[Any] = []

    def start(self, recipe: Recipe, step: int, size: int) -> None:
        """Go on after `step`. Drop what a killed run logged past its last checkpoint, and a line that was cut."""
        with dispensable(f"write {self.folder.log_file}"), self.folder.log_file.open("a+b") as file:
            file.seek(0)
            self.size = file.truncate(file.read()[:size].rfind(b"\n") + 1)
        settings = {
            key: value if isinstance(value, int | float) else str(value) for key, value in dotted_fields(recipe).items()
        }
        for name in dict.fromkeys(recipe.training.trackers):
            with dispensable(f"start {name}"):
                kind, logs = LOGGER_TYPE_TO_CLASS[name], self.folder.tracker_logs
                place = [str(logs.parent)] if kind.requires_logging_directory else []
                tracker = kind(logs.name, *place, **({"purge_step": step + 1} if name == "tensorboard" else {}))
                tracker.start()
                self.trackers.append(tracker)
                tracker.store_init_configuration(settings)

    def write(self, step: int, values: dict[str, float]) -> int:
        """Returns the file's new size."""
        self.folder.require_ours()
        with dispensable(f"write {self.folder.log_file}"), self.folder.log_file.open("ab") as file:
            file.write(json.dumps({"step": step, **values}).encode() + b"\n")
            self.size = file.tell()
        for tracker in self.trackers:
            with dispensable(f"log to {tracker.name}"):
                tracker.log(values, step=step)
        return self.size

    def close(self) -> None:
        for tracker in self.trackers:
            with dispensable(f"close {tracker.name}"):
                tracker.finish()


def plot_learning_curves(log_file: Path, best_step: int, image: Path) -> None:
    from matplotlib.figure import Figure  # slow to import, and needed once, by one process

    rows: list[dict[str, Any]] = []
    for line in log_file.read_bytes().splitlines():
        with suppress(ValueError):  # a line that a full disk has cut
            rows.append(json.loads(line))

    def curve(key: str) -> tuple[list[int], list[float]]:
        return [row["step"] for row in rows if key in row], [row[key] for row in rows if key in row]

    figure = Figure(figsize=(10, 4))
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.13, top=0.91)
    losses, matches = figure.subplots(1, 2)
    losses.plot(*curve("loss"), label="training")
    losses.plot(*curve("validation_loss"), marker=".", label="validation")
    losses.set(title="Loss per token", yscale="log")
    matches.plot(*curve("validation_exact_match"), marker=".", color="C1", label="validation")
    matches.set(title="Exact match", ylim=(-0.02, 1.02))
    for axes in losses, matches:
        axes.axvline(best_step, color="grey", linestyle=":", label="saved model")
        axes.set_xlabel("step")
        axes.legend()
    figure.savefig(image)
