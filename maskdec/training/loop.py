"""The training loop."""

import json
import math
import signal
import sys
import time
import warnings
from contextlib import closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any, NoReturn

import torch
from tqdm import tqdm

from maskdec.data.pairs import Pair
from maskdec.evaluation import evaluate, group_by_source
from maskdec.hub.card import RESULTS_FORMAT_VERSION
from maskdec.loading import load_model
from maskdec.threads import sharing_cores
from maskdec.training.ancestry import Ancestry
from maskdec.training.batches import Examples, training_batches
from maskdec.training.calibration import calibrate, has_both_kinds
from maskdec.training.checkpoints import Progress, TrainingState, read_checkpoint
from maskdec.training.folder import RunFolder
from maskdec.training.learner import Learner
from maskdec.training.mask_checks import check_masks
from maskdec.training.metrics import MetricsLog, check_trackers, dispensable, plot_learning_curves
from maskdec.training.models import ModelAndTokenizer, new_model, save_model
from maskdec.training.passes import require_rows_to_fit
from maskdec.training.processes import Processes, deferred_signals
from maskdec.training.recipe import Recipe, load_recipe
from maskdec.training.validation import validate
from maskdec_io import migrations
from modeling_maskdec.errors import MaskDecError, MaskDecWarning
from modeling_maskdec.input_checks import quoted
from modeling_maskdec.record import checksum


def train(
    recipe: Recipe | str | PathLike[str], output: str | PathLike[str], resume: bool = False, *, overwrite: bool = False
) -> dict[str, Any]:
    """Train a model and save it in `output`. Under a launcher such as torchrun, every process calls this.

    Args:
        recipe: The name of a built-in recipe, a YAML file, or what `load_recipe` returned.
        output: A new or empty folder. Afterwards it loads with `from_pretrained`.
        resume: Continue the run in `output` from its last checkpoint, if it has one.
        overwrite: Replace the run in `output`, if there is one. Files that no run wrote stay as they are.

    Returns:
        The contents of `metrics.json`.
    """
    if resume and overwrite:
        raise MaskDecError("--resume continues a run and --overwrite replaces it: choose one")
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    check_trackers(recipe.training.trackers)
    processes, folder = Processes(recipe.training), RunFolder(Path(output))
    with processes.explaining_failures(), closing(folder):
        if resume and (kept := processes.on_main(lambda: migrations.resumed_settings(folder.path))):
            recipe = replace(recipe, training=replace(recipe.training, **kept))
        if resume and recipe.model.null_key is None and processes.on_main(folder.holds_run):
            null_key = processes.on_main(lambda: load_recipe(folder.recipe_file).model.null_key)
            recipe = replace(recipe, model=replace(recipe.model, null_key=null_key))
        run = Run(recipe, folder, processes, resume)
        with sharing_cores(run.model, reproducible=True):
            if results := run.begin(resume, overwrite):
                return results
            with closing(run.log):
                run.learn()
            return run.export()


class Run:
    """Every process runs all of this in step; only the main one reads and writes the folder."""

    def __init__(self, recipe: Recipe, folder: RunFolder, processes: Processes, resume: bool = False) -> None:
        self.started = time.monotonic()
        self.recipe, self.settings, self.folder, self.processes = recipe, recipe.training, folder, processes
        self.model, self.tokenizer = new_model(recipe, processes.on_main(lambda: self._saved_model(resume)))
        self.batches = training_batches(
            recipe.data, self.tokenizer, self.settings.batch_size, recipe.seed, self.settings.sorted_batches
        )
        ancestry = processes.on_main(lambda: Ancestry.of(self.settings.start_from))
        self.ancestry = ancestry.and_then(recipe.data, self.tokenizer)
        self.held_out: list[str] = []  # the splits that neither this run nor an earlier one trained on
        self.validation_pairs, self.test_pairs = self._to_score("validation"), self._to_score("test")
        self.validation_examples = Examples.encode(self.validation_pairs, self.tokenizer, recipe.data)
        self.validation_groups = group_by_source(self.tokenizer, self.validation_pairs)
        for split, examples in ("training", self.batches.examples), ("validation", self.validation_examples):
            require_rows_to_fit(examples, split, self.tokenizer, self.settings.max_tokens)
        processes.on_main(lambda: check_masks(self.model, self.tokenizer, self.batches.examples, recipe.data))
        self.log = MetricsLog(folder)
        self.progress = Progress(data_checksum=recipe.data.checksum())
        self.best_weights: dict[str, torch.Tensor] = {}

    def begin(self, resume: bool, overwrite: bool) -> dict[str, Any] | None:
        """Claim the folder and pick up where it left off. Returns the results if the run had finished."""
        on_main, settings = self.processes.on_main, self.settings
        self.learner = Learner(self.model, settings, self.recipe.seed, self.processes, self.recipe.data)
        self.learner.warm_up(self.batches[0])
        on_main(lambda: self.folder.claim(self.recipe, resume, overwrite))
        if results := on_main(self.folder.results):
            self._say(f"The run in {self.folder.path} has already finished.")
            return results
        if checkpoint := on_main(self.folder.latest_checkpoint):
            weights, state = on_main(lambda: read_checkpoint(checkpoint, self.learner))
            if state.progress.data_checksum != self.progress.data_checksum:
                raise MaskDecError("cannot resume with changed data: a file that the recipe names is not as it was")
            self.learner.restore(weights, state.optimizer, state.scaler)
            self.progress, self.best_weights = state.progress, state.best_weights
            self.started -= self.progress.seconds
        if resume:
            self._say(f"Resuming from {checkpoint}." if checkpoint else "No checkpoint yet: starting from step 0.")
        self.saved_step = self.progress.step
        on_main(lambda: self.log.start(self.recipe, self.progress.step, self.progress.log_bytes))
        return None

    def learn(self) -> None:
        progress, settings = self.progress, self.settings
        shown: dict[str, str] = {}
        with deferred_signals() as signals, self._progress_bar() as bar:
            while progress.step < settings.steps and progress.validations_since_best != settings.patience:
                share, gradient_norm = self.learner.compute_gradients(self.batches[progress.step], progress.step)
                loss, must_stop = self.processes.sum(torch.stack([share, share.new_tensor(len(signals))])).tolist()
                self._require_finite("loss", loss)
                if settings.precision != "fp16":  # whose scaler finds its limit by overflowing now and then
                    self._require_finite("gradient", gradient_norm.item())
                # Saved between the gradient and the update: these weights have just proved to give a finite loss.
                if must_stop or progress.step % settings.checkpoint_every == 0:
                    self._save_checkpoint()
                if must_stop:
                    bar.close()
                    self._stop(signals)
                self.learner.update(progress.step, gradient_norm)
                progress.step += 1
                progress.unlogged_losses.append(loss)
                if values := self._record(gradient_norm.item()):
                    shown |= {key: f"{values[key]:.4g}" for key in ("loss", "validation_exact_match") if key in values}
                    bar.set_postfix(shown, refresh=False)
                bar.update()
            self._save_checkpoint()
        if progress.step < settings.steps:
            self._say(f"Stopped early: validation has not improved since step {progress.best_step}.")

    def export(self) -> dict[str, Any]:
        """Make the folder a model with the best weights. Only then plot, and score the test split if there is one."""

        def on_main() -> dict[str, Any]:
            self.model.load_state_dict(self.best_weights)
            weights, calibration = checksum(self.model), None
            with dispensable("calibrate the scores"):
                calibration = self._calibrate()
            with self.folder.staging("the model") as staged:
                save_model(self.model, self.tokenizer, staged)
                self.ancestry.write(staged, weights)
                self.folder.publish(staged)
            with dispensable("plot the learning curves"), self.folder.staging("the plot") as staged:
                plot_learning_curves(self.folder.log_file, self.progress.best_step, staged / self.folder.plot_file.name)
                self.folder.publish(staged)
            if self.recipe.data.must_learn():
                with dispensable("score the corrections"):
                    self._check_corrections()
            test = None
            if self.test_pairs:
                with dispensable("score the test split"):
                    test = evaluate(self.model.eval(), self.tokenizer, self.test_pairs).summary()
            results = {
                "format_version": RESULTS_FORMAT_VERSION,
                "weights": weights,
                "held_out": self.held_out,
                "best_step": self.progress.best_step,
                "steps": self.progress.step,
                "seconds": self._seconds(),
                "validation": self.progress.best_validation,
                "test": test,
            } | ({"calibration": calibration} if calibration else {})
            with self.folder.staging("the results") as staged:
                (staged / self.folder.results_file.name).write_text(json.dumps(results, indent=2) + "\n")
                self.folder.publish(staged)
            return results

        results = self.processes.on_main_at_length(on_main)
        # Gloo's threads free the last broadcast's tensors, and abort a process whose Python is exiting by then.
        self.processes.wait_for_everyone()
        return results

    def _saved_model(self, resume: bool) -> ModelAndTokenizer | None:
        """The model in `start_from`. A resumed run no longer needs it, since its own files have the vocabulary."""
        if not self.settings.start_from:
            return None
        if resume and self.folder.has_weights():
            return load_model(self.folder.latest_checkpoint() or self.folder.path)
        return load_model(self.settings.start_from)

    def _to_score(self, split: str) -> list[Pair]:
        """The split's pairs, less those that were trained on. If that leaves none, the score is not held out."""
        task = self.recipe.data
        pairs = task.held_out(split)
        unseen = self.ancestry.unseen(pairs, self.tokenizer)
        if unseen and self.ancestry.can_tell(task):
            self.held_out.append(split)
        elif pairs:
            why = "training.start_from may have trained on some" if unseen else "training has had all"
            self._say(f"The {split} score is not held out, since {why} of its pairs. A model card leaves it out.")
        if 0 < len(unseen) < len(pairs):
            self._say(f"The {split} score leaves out {len(pairs) - len(unseen):,} pairs that training has had.")
        return unseen or pairs

    def _check_corrections(self) -> None:
        outcomes = evaluate(self.model.eval(), self.tokenizer, self.recipe.data.must_learn()).outcomes
        if wrong := [outcome.source for outcome in outcomes if not outcome.correct]:
            message = f"{len(wrong)} of the {len(outcomes)} corrections are still wrong, such as {quoted(wrong[0])}"
            warnings.warn(f"{message}; raise training.steps", MaskDecWarning, stacklevel=2)
        else:
            self._say(f"All {len(outcomes)} corrections are learned.")

    def _calibrate(self) -> dict[str, float] | None:
        scores = self.progress.best_validation
        if not scores or "validation" not in self.held_out:  # a model is surer of what it has trained on
            return None
        if not has_both_kinds(scores["exact_match"] * scores["examples"], int(scores["examples"])):
            return None
        return calibrate(self.model.eval(), self.tokenizer, self.validation_pairs)

    def _record(self, gradient_norm: float) -> dict[str, float]:
        """Validate and log, if it is time to. Returns what was logged."""
        progress, settings = self.progress, self.settings
        validating = settings.validates_after(progress.step)
        if not validating and progress.step % settings.log_every:
            return {}
        values = {
            "loss": fmean(progress.unlogged_losses),
            "learning_rate": self.learner.learning_rate(progress.step - 1),
        }
        if math.isfinite(gradient_norm):
            values["gradient_norm"] = gradient_norm
        if validating:
            scores = self._validate()
            values |= {"validation_loss": scores["loss"], "validation_exact_match": scores["exact_match"]}
        values["seconds"] = self._seconds()
        progress.log_bytes = self.processes.on_main(lambda: self.log.write(progress.step, values))
        progress.unlogged_losses.clear()
        return values

    def _validate(self) -> dict[str, Any]:
        progress, model = self.progress, self.learner.whole_model()
        # With no activations to keep, a pass has room for more rows than in training.
        batch_size = 4 * self.settings.batch_size // (self.settings.accumulation * self.processes.count)
        scores = validate(
            model,
            self.validation_examples,
            self.validation_groups,
            batch_size,
            self.processes,
            self.settings.max_tokens,
        )
        best = progress.best_validation
        self._require_finite("validation loss", scores["loss"])
        progress.validations_since_best += 1
        is_best = best is None or (scores["exact_match"], -scores["loss"]) > (best["exact_match"], -best["loss"])
        if is_best or (self.settings.keep == "last" and progress.step == self.settings.steps):
            progress.best_step, progress.best_validation, progress.validations_since_best = progress.step, scores, 0
            self.best_weights = {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}
        return scores

    def _save_checkpoint(self) -> None:
        step = self.progress.step
        if step == self.saved_step:
            return
        self.progress.seconds = self._seconds()
        model, optimizer_state = self.learner.whole_model(), self.learner.optimizer_state()
        state = TrainingState(self.progress, self.learner.scaler.state_dict(), optimizer_state, self.best_weights)

        def on_main() -> None:
            with self.folder.staging(f"the checkpoint of step {step}") as staged:
                save_model(model, self.tokenizer, staged)
                state.write(staged)
                self.folder.keep_as_checkpoint(staged, step)

        self.processes.on_main(on_main)
        self.saved_step = step

    def _require_finite(self, what: str, value: float) -> None:
        if not math.isfinite(value):
            raise MaskDecError(
                f"the {what} is {value} after step {self.progress.step}, so training stopped (try a lower learning "
                f"rate); {self.processes.on_main(self.folder.way_back)}"
            )

    def _stop(self, signals: list[int]) -> NoReturn:
        self._say(f"Stopped after step {self.progress.step} with nothing lost; --resume continues from there.")
        raise KeyboardInterrupt if signal.SIGINT in signals else SystemExit(128 + signal.SIGTERM)

    def _progress_bar(self) -> tqdm:
        count, device = self.processes.count, self.processes.device.type
        where = f"1 {device} process" if count == 1 else f"{count} {device} processes"
        return tqdm(
            desc=f"{where}, sharded" if self.processes.sharded else where,
            total=self.settings.steps,
            initial=self.progress.step,
            unit="step",
            mininterval=0.2 if sys.stderr.isatty() else 10,  # a log file keeps every redraw
            disable=not self.processes.is_main,
        )

    def _say(self, message: str) -> None:
        if self.processes.is_main:
            print(message, file=sys.stderr)

    def _seconds(self) -> float:
        return round(time.monotonic() - self.started, 2)
