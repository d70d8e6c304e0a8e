"""A run's output folder: who may write to it, and how to write so that a crash at any moment loses nothing."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from maskdec.hub.card import RESULTS_FORMAT_VERSION
from maskdec.hub.files import HIDING_FILES, MODEL_FILES
from maskdec.loading import load_model
from maskdec.training import ancestry
from maskdec.training.recipe import Recipe, dotted_fields, load_recipe, to_yaml
from maskdec_io import migrations
from maskdec_io.written import LIST, WrittenFiles, checksum, checksums, in_the_way
from modeling_maskdec import record
from modeling_maskdec.errors import MaskDecError


class RunFolder:
    """Only the main process touches it, so machines need no shared disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.recipe_file = path / "recipe.yaml"
        self.log_file = path / "metrics.jsonl"
        self.plot_file = path / "learning_curves.png"
        self.tracker_logs = path / "logs" / "maskdec"
        self.results_file = path / "metrics.json"  # written last: it marks a finished run
        self.checkpoints = path / "checkpoints"
        self._partial = self.checkpoints / ".partial"  # the only place where anything is ever half written
        self._lock_file = self.checkpoints / ".lock"
        self._lock: FileLock | None = None
        self._locked: os.stat_result | None = None
        self._recipe_time: int | None = None

    def claim(self, recipe: Recipe, resume: bool, overwrite: bool) -> None:
        """Take the folder for this run, until `close` or the death of this process."""
        is_listed_run = (self.path / LIST).is_file() and (self.checkpoints.is_dir() or self.results_file.is_file())
        if not (self.holds_run() or self._is_unused() or (overwrite and is_listed_run)):
            what = "a model" if (self.path / "config.json").exists() else "other files"
            raise MaskDecError(f"{self.path} already holds {what}; choose a new or empty folder")
        if overwrite or not self.results_file.exists():  # a finished run is only read, so it needs no lock
            self._take_lock()

        if overwrite or not self.holds_run():
            self._start_afresh(recipe)
        elif resume:
            self._check_unchanged(recipe)
            if not self.results_file.exists():
                self._check_room()
        elif self.results_file.exists():
            raise MaskDecError(
                f"{self.path} already holds a model; replace it with --overwrite, or choose another folder"
            )
        else:
            raise MaskDecError(
                f"{self.path} already holds a run; continue it with --resume, replace it with --overwrite, "
                "or choose another folder"
            )
        self._recipe_time = self.recipe_file.stat().st_mtime_ns

    def require_ours(self) -> None:
        """A lock guards a file and not its name, so it cannot keep another run out of a new folder at this path."""
        if self._locked and self._lock_file.exists() and os.path.samestat(self._locked, self._lock_file.stat()):
            return
        if not self.recipe_file.exists() or self.recipe_file.stat().st_mtime_ns != self._recipe_time:
            raise MaskDecError(f"{self.path} was deleted, moved or replaced during the run, so the run has stopped")
        self.close()
        self._take_lock()  # only checkpoints/ is gone

    def close(self) -> None:
        if self._lock:
            self._lock.release()

    def results(self) -> dict[str, Any] | None:
        """What a finished run wrote. It is true only of the weights that the run saved."""
        if not self.results_file.exists():
            return None
        try:
            results = json.loads(self.results_file.read_bytes())
            summarise(results, self.path)
            is_old = results["format_version"] < RESULTS_FORMAT_VERSION
        except (ValueError, KeyError, TypeError) as error:
            raise MaskDecError(f"the run has finished, but {self.results_file} is damaged ({error!r})") from error
        weights = record.checksum(load_model(self.path)[0])
        if (migrations.results(results, self.path, weights) if is_old else results).get("weights") != weights:
            raise MaskDecError(
                f"the run has finished, but a model has since been saved over its own in {self.path}, "
                f"so the scores in {self.results_file.name} may not hold"
            )
        return results

    def has_weights(self) -> bool:
        return self.results_file.exists() or self.latest_checkpoint() is not None

    def latest_checkpoint(self) -> Path | None:
        return max(self._whole_checkpoints(), key=lambda path: int(path.name.removeprefix("step-")), default=None)

    @contextmanager
    def staging(self, what: str) -> Iterator[Path]:
        """An empty folder to write in, and then to `publish` or `keep_as_checkpoint`."""
        self.require_ours()
        shutil.rmtree(self._partial, ignore_errors=True)
        try:
            self._partial.mkdir()
            yield self._partial
        except MaskDecError:
            raise
        except Exception as error:  # safetensors and tokenizers report a full disk with classes of their own
            raise MaskDecError(f"could not write {what} in {self.path}: {error}; {self.way_back()}") from error
        finally:
            shutil.rmtree(self._partial, ignore_errors=True)

    def way_back(self) -> str:
        latest = self.latest_checkpoint()
        return f"the last good checkpoint is {latest}" if latest else "there is no checkpoint yet"

    def publish(self, staged: Path) -> None:
        """Move the staged files to the top of the folder, with the one that others look for last."""
        self.require_ours()
        for file in staged.iterdir():
            _flush(file)
        written = self._written()
        written.add(staged, last="config.json")
        has_ended = self.results_file.exists() and self.log_file.is_file()
        written.record({self.log_file.name: checksum(self.log_file) if has_ended else None}, staged)
        _flush(self.path / LIST)
        _flush(self.path)

    def keep_as_checkpoint(self, staged: Path, step: int) -> None:
        self.require_ours()
        older = [checkpoint for checkpoint in self._whole_checkpoints() if not _users_files(checkpoint)]
        WrittenFiles(staged).record(checksums(staged), staged)
        for path in (*staged.iterdir(), staged):
            _flush(path)
        with suppress(OSError):
            _flush(self.log_file)
        staged.rename(self.checkpoints / f"step-{step}")
        _flush(self.checkpoints)
        for checkpoint in older:
            with suppress(OSError):  # Windows keeps a folder that somebody is reading; the next save tries again
                self._remove_checkpoint(checkpoint)

    def _take_lock(self) -> None:
        self.checkpoints.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self._lock_file)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise MaskDecError(f"{self.path} is in use by another run") from None
        self._locked = self._lock_file.stat()

    def _written(self) -> WrittenFiles:
        return WrittenFiles(self.path, migrations.files_of_run)

    def _check_room(self, *others: str) -> None:
        """Before any training is spent: no file of the user's has a name that the run needs."""
        if (self.path / "adapter_config.json").exists():
            raise MaskDecError(f"{self.path} also holds a PEFT adapter, which would hide the new model; move it away")
        self._written().check(
            [*MODEL_FILES, *HIDING_FILES, ancestry.FILE, self.plot_file.name, self.results_file.name, *others]
        )

    def _start_afresh(self, recipe: Recipe) -> None:
        """An earlier run goes in the reverse order of its writing, so that what a crash leaves is an unfinished run."""
        source, text, written = recipe.training.start_from, to_yaml(recipe), self._written()
        if source and Path(source).resolve().is_relative_to(self.path.resolve()):
            raise MaskDecError(f"--overwrite would delete {source}, which the run starts from; choose another folder")
        keeps_recipe = self.holds_run() and not written.is_ours(self.recipe_file.name) and self._stored_is(text)
        self._check_room(self.log_file.name, *([] if keeps_recipe else [self.recipe_file.name]))
        for checkpoint in self._whole_checkpoints():
            if names := _users_files(checkpoint):
                raise MaskDecError(f"{in_the_way(checkpoint, names)}; move that checkpoint away, or delete it")
        with self.staging("the recipe") as staged:
            if not keeps_recipe:
                (staged / self.recipe_file.name).write_text(text, encoding="utf-8")
            last = self.recipe_file.name, self.log_file.name
            written.remove([self.results_file.name, "config.json", *(one for one in written.listed if one not in last)])
            for checkpoint in self._whole_checkpoints():
                self._remove_checkpoint(checkpoint)
            written.remove([self.log_file.name])
            for log in [*self.tracker_logs.rglob("events.out.tfevents.*"), *self.tracker_logs.glob("*/hparams.yml")]:
                log.unlink()
            self.publish(staged)

    def _stored_is(self, recipe: str) -> bool:
        """Whether the user edited the stored recipe into this one."""
        with suppress(MaskDecError):
            return to_yaml(load_recipe(self.recipe_file)) == recipe
        return False

    def _remove_checkpoint(self, checkpoint: Path) -> None:
        """Renamed first, so that a folder called step-N is whole at every moment."""
        self._partial.mkdir(exist_ok=True)
        shutil.rmtree(checkpoint.rename(self._partial / checkpoint.name))

    def _whole_checkpoints(self) -> list[Path]:
        return [path for path in self.checkpoints.glob("step-*") if path.name.removeprefix("step-").isdecimal()]

    def holds_run(self) -> bool:
        has_recipe = self.recipe_file.is_file() and b"format_version:" in self.recipe_file.read_bytes()
        return has_recipe and (self.checkpoints.is_dir() or self.results_file.is_file())

    def _is_unused(self) -> bool:
        """Missing, empty, or left by a run that died before its recipe was in place."""
        if not self.path.exists():
            return True
        if not self.path.is_dir():
            raise MaskDecError(f"{self.path} is a file, but the output must be a folder")
        ours = {self.checkpoints, self._lock_file, self._partial, self.path / LIST}
        return set(self.path.iterdir()) <= ours and set(self.checkpoints.glob("*")) <= ours

    def _check_unchanged(self, recipe: Recipe) -> None:
        old, new = dotted_fields(load_recipe(self.recipe_file)), dotted_fields(recipe)
        del new["training.max_tokens"]  # like the number of processes, it follows the machine
        if changes := [f"{key} was {old[key]!r} and is now {new[key]!r}" for key in new if old[key] != new[key]]:
            raise MaskDecError(f"cannot resume with a changed recipe: {', '.join(changes)}; see {self.recipe_file}")


def _users_files(checkpoint: Path) -> list[str]:
    """What somebody added to a checkpoint, or edited in it."""
    listed = WrittenFiles(checkpoint, migrations.files_of_run).listed | {LIST: None}
    return sorted(name for name, found in checksums(checkpoint).items() if listed.get(name, "") not in (None, found))


def summarise(results: dict[str, Any], folder: str | Path) -> str:
    """`metrics.json` in words."""
    lines = [f"Saved the model of step {results['best_step']} in {folder}"]
    for split in "validation", "test":
        if scores := results[split]:
            lines.append(f"{split}: {scores['exact_match']:.2%} exact match on {scores['examples']} examples")
    if fit := results.get("calibration"):
        lines.append(f"calibration error on validation: {fit['error']:.1%}, from {fit['error_before']:.1%}")
    return "\n".join(lines)


def _flush(path: Path) -> None:
    """Force a file or a folder's entries onto the disk, so that a rename after it survives a power cut."""
    is_folder = path.is_dir()
    if os.name == "posix" or not is_folder:  # Windows cannot open a folder, and flushes only a file open for writing
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_WRONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
