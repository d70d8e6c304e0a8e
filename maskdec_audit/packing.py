"""Checks that documents which are packed into one row do not see each other."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from maskdec_audit import causes
from maskdec_audit.batches import Batch, Cells
from maskdec_audit.errors import Inapplicable, NotRun
from maskdec_audit.findings import Finding
from maskdec_audit.leaks import explained
from maskdec_audit.probe import Probe
from maskdec_audit.reach import Breach, Reach


def packed_batch(probe: Probe) -> Iterator[Finding]:
    """The documents of the user's own batch."""
    batch = probe.plain
    if not batch.documents:
        raise Inapplicable("no row holds two documents by its position_ids; if one does, pass documents=")
    reach = Reach(probe, batch)
    if breach := reach.crossing(batch.documents):
        documents: Cells = batch.documents
        queries, keys = (documents[side][breach.row] for side in (breach.output, breach.key_side))
        real_queries, real_keys = (batch.real_outputs[side][breach.row] for side in (breach.output, breach.key_side))
        across = (queries[:, None] != keys) & real_queries[:, None] & real_keys
        of_masks = partial(causes.of_packing, queries, keys, across, _has_pair_mask(batch))
        found = explained(reach, breach, {breach.output: across}, of_masks)
        notes = [_cause_in_the_call(probe, batch) or found.cause]
        if unsent := [name for name in batch.arguments or () if not probe.subject.takes(name) and "labels" not in name]:
            notes.append(f"The model has no parameter for {' or '.join(unsent)}, so it ran without")
        summary = f"document {int(queries[breach.query])} sees document {int(keys[found.key])}"
        yield replace(found, summary=summary, cause=". ".join(filter(None, notes)))


def ways_to_pack(probe: Probe) -> Iterator[Finding]:
    """A warning only: a model need not support packing. It says which ways of calling this one are safe."""
    if not probe.subject.takes("position_ids"):
        raise Inapplicable("the model takes no position_ids; to test your own packing, pass batch=")
    length = probe.lengths["target"]
    second = torch.arange(length) >= length // 2
    row = replace(probe.plain.rows(slice(1)), documents={"target": second.long()[None]})

    leaking: dict[str, tuple[Reach, Breach]] = {}
    safe = []
    for way, arguments in _ways(probe, second).items():
        with contextlib.suppress(NotRun):  # a way that raises is neither
            reach = Reach(probe, replace(row, arguments=arguments))
            if breach := reach.crossing(row.documents):
                leaking[way] = reach, breach
            else:
                safe.append(way)
    if not (leaking or safe):
        raise Inapplicable("the model does not run with position_ids that restart")
    if leaking:
        reach, breach = next(iter(leaking.values()))
        summary = f"packed documents see each other with {'; with '.join(leaking)}"
        yield replace(reach.locate(breach), severity="warning", summary=summary, cause=causes.safe_packing(safe))


def _ways(probe: Probe, second: Tensor) -> dict[str, dict[str, Any]]:
    """How people call a model on a row of two documents. `second` is True in the second."""
    subject, length, boundary = probe.subject, len(second), int((~second).sum())
    positions = {"position_ids": (torch.arange(length) - boundary * second)[None]}
    uncached = positions | {"use_cache": False}
    ways: dict[str, dict[str, Any]] = {"position_ids alone": uncached}
    if subject.config and subject.takes("use_cache"):
        ways = {
            "position_ids and use_cache=False": uncached,
            "position_ids and a cache": positions | {"use_cache": True},
        }
    if subject.takes("attention_mask"):
        ways["an attention_mask of ones"] = uncached | {"attention_mask": torch.ones(1, length, dtype=torch.long)}
    if subject.config:
        allowed = (second[:, None] == second).tril()
        dtype = getattr(subject.model, "dtype", torch.float32)
        blocks = torch.zeros(1, 1, length, length, dtype=dtype).masked_fill(~allowed, torch.finfo(dtype).min)
        ways["an additive 4-D block mask"] = uncached | {"attention_mask": blocks}
    return ways


def _has_pair_mask(batch: Batch) -> bool:
    return getattr((batch.arguments or {}).get("attention_mask"), "ndim", 0) > 2


def _cause_in_the_call(probe: Probe, batch: Batch) -> str | None:
    """The arguments that switch packing off, found by calling without them."""
    given = dict(batch.arguments or {})
    remedies = {causes.CACHE_STOPS_PACKING: given | {"use_cache": False}} if probe.subject.config else {}
    if "attention_mask" in given and not _has_pair_mask(batch):
        cause = causes.ONES_STOP_PACKING if given.pop("attention_mask").all() else causes.PAD_MASK_STOPS_PACKING
        remedies[cause] = given
        if probe.subject.config:
            remedies[f"{cause}. Also, {causes.CACHE_STOPS_PACKING}"] = given | {"use_cache": False}
    for cause, arguments in remedies.items():
        with contextlib.suppress(NotRun):
            if not Reach(probe, replace(batch, arguments=arguments)).crossing(batch.documents):
                return cause
    return None
