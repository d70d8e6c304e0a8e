"""Checks that repeat an experiment after a switch is thrown: training mode, or the other attention backend."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.utils import logging

from maskdec_audit import causes
from maskdec_audit.findings import Finding
from maskdec_audit.leaks import first_mismatch, future
from maskdec_audit.probe import NotRun, Probe
from maskdec_audit.subject import Batch, Side

Experiment = Callable[[Probe], Iterator[Finding]]
LARGEST_STATISTIC = 2**20  # a larger buffer holds weights or a table, which training mode does not write to


def training(experiments: Sequence[Experiment], probe: Probe) -> Iterator[Finding]:
    """Leaks that the experiments find in training mode alone."""
    model = probe.subject.module
    if model is None:
        raise NotRun("a function has no training mode")
    modules = list(model.modules())
    norms = [module for module in modules if getattr(module, "track_running_stats", False)]

    if finding := _leak_in_training(probe, experiments, set(modules) - set(norms)):
        yield replace(finding, cause=f"{causes.ONLY_IN_TRAINING}: {finding.cause}")
    elif norms and (finding := _leak_in_training(probe, experiments, set(modules))):
        yield replace(finding, severity="warning", cause=causes.BATCH_STATISTICS)


def _leak_in_training(probe: Probe, experiments: Sequence[Experiment], modules: set[nn.Module]) -> Finding | None:
    stops = []
    for experiment in experiments:
        try:
            with _training(modules):
                finding = next(experiment(probe.without_dropout()), None)
        except NotRun as reason:
            stops.append(reason)
            continue
        if finding and any(experiment(probe)):
            raise NotRun(f"the {finding.check} check fails in evaluation mode already")
        if finding:
            return replace(finding, check="training", summary=f"in training mode, {finding.summary}")
    if len(stops) == len(experiments):
        raise stops[0]
    return None


@contextlib.contextmanager
def _training(modules: set[nn.Module]) -> Iterator[None]:
    """Training mode for modules that are in evaluation mode. Afterwards their running statistics are as they were."""
    saved = [
        (module, name, buffer, buffer.clone())
        for module in modules
        for name, buffer in module.named_buffers(recurse=False)
        if buffer.numel() <= LARGEST_STATISTIC and not buffer.is_meta
    ]
    try:
        for module in modules:
            module.training = True
        yield
    finally:
        for module in modules:
            module.training = False
        for module, name, buffer, values in saved:
            if getattr(module, name) is not buffer:
                setattr(module, name, buffer)
            if not torch.equal(buffer, values):  # a needless write would spoil a pending backward pass
                buffer.copy_(values)


def backends(probe: Probe) -> Iterator[Finding]:
    """A warning only: the other checks judge the model with the backend that it was loaded with."""
    modules = probe.subject.module.modules() if probe.subject.module is not None else ()
    models = [module for module in modules if isinstance(module, PreTrainedModel)]
    if not models:
        raise NotRun("only a transformers model has attention backends that the audit knows how to switch")
    probe.require_comparable()

    first = probe.subject.sides[0]
    batches = {"": probe.plain, " when no attention_mask is passed": probe.without_masks()}
    if probe.can_pad(first):
        batches[" in a padded batch"] = probe.padded(probe.batch(), first, 2, "left" if first == "target" else "right")
    for when, batch in batches.items():
        try:
            found = _disagreement(probe, models, batch)
        except NotRun:
            if batch.send_masks:  # a model may demand its mask
                raise
            continue
        if found:
            summary = f"eager attention and SDPA give different outputs{when}"
            cause = _cause_of_disagreement(probe, models)
            yield Finding(check="backends", severity="warning", summary=summary, cause=cause, **found)
            return


def _disagreement(probe: Probe, models: list[Any], batch: Batch) -> dict[str, Any] | None:
    def both() -> dict[Side, tuple[Tensor, Tensor]]:
        with _backend(models, "eager"):
            eager = probe.run_finite(batch)
        with _backend(models, "sdpa"):
            sdpa = probe.run_finite(batch)
        return {side: (eager[side][:, batch.real[side][0]], sdpa[side][:, batch.real[side][0]]) for side in eager}

    return first_mismatch(probe, batch, both)


def _cause_of_disagreement(probe: Probe, models: list[Any]) -> str:
    for name in ("eager", "sdpa") if "target" in probe.lengths else ():
        with contextlib.suppress(NotRun), _backend(models, name):
            if leak := next(future(probe), None):
                return f"under {name}, {leak.summary}: {leak.cause}"
    return causes.BACKENDS_DIFFER


@contextlib.contextmanager
def _backend(models: list[Any], name: str) -> Iterator[None]:
    """`models` holds a transformers model and then those inside it."""
    before = [(model.config, model.config._attn_implementation) for model in models]
    verbosity = logging.get_verbosity()
    try:
        logging.set_verbosity_error()  # a model that cannot switch logs it, and stays as it is
        with contextlib.suppress(ValueError):
            models[0].set_attn_implementation(name)
        logging.set_verbosity(verbosity)
        if models[0].config._attn_implementation != name:
            raise NotRun(f"the model cannot switch to {name} attention")
        yield
    finally:
        logging.set_verbosity(verbosity)
        for config, implementation in before:
            config._attn_implementation = implementation
