"""Checks that repeat an experiment after a switch is thrown: training mode, or the other attention backend."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from maskdec_audit import causes
from maskdec_audit.batches import Batch, Outputs
from maskdec_audit.caching import LONGEST_WINDOW, past_window
from maskdec_audit.errors import Inapplicable, NotRun
from maskdec_audit.findings import LEAK_CHECKS, Check, Finding, Severity
from maskdec_audit.instruments import Instrument, NoDropout
from maskdec_audit.leaks import future
from maskdec_audit.masks import MOST_SHOWN, measure, spread
from maskdec_audit.probe import Probe
from maskdec_audit.reach import first_mismatch

Experiment = Callable[[Probe], Iterator[Finding]]
LARGEST_STATISTIC = 2**20  # a larger buffer holds weights or a table, which training mode does not write to


def training(experiments: Sequence[Experiment], checks: Mapping[str, Check], probe: Probe) -> Iterator[Finding]:
    """What the experiments find in training mode alone, and masks that differ between the modes.

    `checks` holds the outcomes so far, among them those of the experiments in evaluation mode.
    """
    if failed := [name for name in LEAK_CHECKS if name in checks and checks[name].status == "failed"]:
        raise NotRun(f"the {failed[0]} check fails in evaluation mode already")
    if not (modules := set(probe.subject.modules)):
        raise Inapplicable("a function that calls no module has no training mode")
    norms = {module for module in modules if getattr(module, "track_running_stats", False)}

    if finding := _leak_in_training(probe, experiments, modules - norms) or _other_mask(probe, modules - norms):
        yield replace(finding, cause=": ".join(filter(None, [causes.ONLY_IN_TRAINING, finding.cause])))
    elif norms and (finding := _leak_in_training(probe, experiments, modules)):
        yield replace(finding, severity="warning", cause=causes.BATCH_STATISTICS)


def _leak_in_training(probe: Probe, experiments: Sequence[Experiment], modules: set[nn.Module]) -> Finding | None:
    with _training(modules):
        trained = probe.under(NoDropout())
        trained.require_repeatable()
        for experiment in experiments:
            with contextlib.suppress(Inapplicable):
                for finding in experiment(trained):
                    return replace(finding, summary=f"in training mode, {finding.summary}")
    return None


def _other_mask(probe: Probe, modules: set[nn.Module]) -> Finding | None:
    """A key that a layer sees in one mode alone. Training may hide more on purpose, so that is only a warning."""
    windows = [] if probe.given else [size for size in probe.subject.config.windows if size <= LONGEST_WINDOW]
    if windows and windows[-1] >= min(probe.lengths.values()) - 1:
        probe = past_window(probe, windows[-1])
    with _training(modules):
        trained = probe.under(NoDropout())
    if trained.drift(probe.run(probe.plain, Instrument())) == 0:  # the usual case, which needs no measuring
        return None
    batch = probe.plain if probe.given else probe.plain.rows(slice(1))
    keys = {side: spread(torch.arange(length), MOST_SHOWN) for side, length in probe.lengths.items()}
    masks = measure(probe, batch, keys)
    usual = {(mask.sides, mask.layer, mask.module): mask for mask in (*masks, *masks.outside)}
    with _training(modules):
        masks = measure(trained, batch, keys)
    for mask in (*masks, *masks.outside):
        if not (other := usual.get((mask.sides, mask.layer, mask.module))):
            continue
        for wider, narrower in (mask, other), (other, mask):
            is_clear = wider.change.relative > trained.tolerance + 16 * narrower.change.relative
            if (only := mask.between_tokens(batch) & ~narrower.allowed & is_clear).any():
                severity: Severity = "failed" if wider is mask else "warning"
                summary = (
                    f"a query sees {'more' if wider is mask else 'fewer'} keys in training than in evaluation mode"
                )
                return replace(mask.finding(only), severity=severity, summary=summary)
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
    modules = probe.subject.modules if probe.subject.module is not None else ()
    if not (models := [module for module in modules if hasattr(type(module), "set_attn_implementation")]):
        raise Inapplicable("only a transformers model has attention backends that the audit knows how to switch")
    probe.require_comparable()

    def both(batch: Batch) -> tuple[Outputs, Outputs]:
        with _backend(models, "eager"):
            eager = probe.run_finite(batch)
        with _backend(models, "sdpa"):
            return eager, probe.run_finite(batch)

    def disagreement(batch: Batch) -> Finding | None:
        found = first_mismatch(probe, partial(both, batch), batch.real_outputs)
        return found and replace(found, summary="eager attention and SDPA give different outputs")

    for found in probe.in_variants(disagreement, "left" if probe.subject.kind == "decoder" else "right"):
        yield replace(found, severity="warning", cause=_cause_of_disagreement(probe, models))


def _cause_of_disagreement(probe: Probe, models: list[Any]) -> str:
    for name in ("eager", "sdpa") if "target" in probe.lengths else ():
        with contextlib.suppress(NotRun), _backend(models, name):
            if leak := next(future(probe), None):
                return ": ".join(filter(None, [f"under {name}, {leak.summary}", leak.cause]))
    return ""


@contextlib.contextmanager
def _backend(models: list[Any], name: str) -> Iterator[None]:
    """`models` holds a transformers model and then those inside it."""
    from transformers.utils import logging

    before = [(model.config, model.config._attn_implementation) for model in models]
    verbosity = logging.get_verbosity()
    try:
        logging.set_verbosity_error()  # a model that cannot switch logs it, and stays as it is
        with contextlib.suppress(ValueError):
            models[0].set_attn_implementation(name)
        logging.set_verbosity(verbosity)
        if models[0].config._attn_implementation != name:
            raise Inapplicable(f"the model cannot switch to {name} attention")
        yield
    finally:
        logging.set_verbosity(verbosity)
        for config, implementation in before:
            config._attn_implementation = implementation
