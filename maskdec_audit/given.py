"""The leak checks for the user's own batch, which is sent with its own masks, positions and lengths."""

from collections.abc import Iterator

import torch

from maskdec_audit import causes
from maskdec_audit.findings import Finding
from maskdec_audit.isolation import Isolation
from maskdec_audit.labels import predicting
from maskdec_audit.probe import MOST_KEYS, NotRun, Probe


def future(probe: Probe) -> Iterator[Finding]:
    """Only outputs with a loss count, so a prompt without labels may see all of itself, as in a prefix LM."""
    batch = probe.plain
    real, queries = batch.real["target"], predicting(probe.subject, batch) & batch.real["target"]
    if not queries.any():
        queries = real
    positions = torch.arange(real.shape[1])
    # A cut must have a query on its left and a token on its right.
    cuts = positions[1:][(queries[:, :-1] & real[:, 1:]).any(0)]
    if not len(cuts):
        raise NotRun("no position with a label has a later token")

    isolation = Isolation(probe, batch)
    for cut in cuts[torch.linspace(0, len(cuts) - 1, min(len(cuts), MOST_KEYS)).long()]:
        if breach := isolation.breach("target", real & (positions >= cut), {"target": queries & (positions < cut)}):
            calls = probe.watch(batch, "target", "target", breach.row) if probe.sides_differ else []
            later = (real[breach.row, :, None] & real[breach.row]).triu(1)
            summary = "a later token changes an earlier output"
            cause = causes.of_future_mask(calls, later)
            yield Finding(check="future", summary=summary, cause=cause, **isolation.locate(breach))
            return


def padding(probe: Probe) -> Iterator[Finding]:
    batch = probe.plain
    padded_sides = [side for side, real in batch.real.items() if not real.all()]
    if not padded_sides:
        raise NotRun("the batch holds no padding")
    isolation = Isolation(probe, batch)
    for side in padded_sides:
        if breach := isolation.breach(side, ~batch.real[side], batch.real):
            calls = probe.watch(batch, breach.query_side, side, breach.row)
            forbidden = batch.real[breach.query_side][breach.row, :, None] & ~batch.real[side][breach.row]
            summary = f"padding in the {side} changes a real output"
            cause = causes.of_pad_mask(calls, forbidden)
            yield Finding(check="padding", summary=summary, cause=cause, **isolation.locate(breach))


def rows(probe: Probe) -> Iterator[Finding]:
    batch = probe.plain
    if probe.rows == 1:
        raise NotRun("the batch has one row")
    isolation = Isolation(probe, batch)
    numbers = {side: torch.arange(probe.rows)[:, None].expand_as(ids) for side, ids in batch.ids.items()}
    if breach := isolation.crossing(numbers):
        summary = f"row {breach.row} changes with the tokens of other rows"
        yield Finding(check="batch", summary=summary, cause=causes.MIXED_ROWS, **isolation.locate(breach))
