"""Checks that nothing forbidden reaches a real position: later tokens, padding, other rows."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from maskdec_audit import causes
from maskdec_audit.batches import ENDS, Batch, Outputs, Side
from maskdec_audit.errors import Inapplicable, NotRun
from maskdec_audit.findings import Finding
from maskdec_audit.labels import predicting
from maskdec_audit.masks import around, measure, spread
from maskdec_audit.probe import ROWS, Probe
from maskdec_audit.reach import Breach, Reach, first_mismatch
from maskdec_audit.soundness import is_hidden
from maskdec_audit.tables import MaskView

MOST_CUTS = 16  # a longer sequence is cut at this many positions, evenly spread


def explained(
    reach: Reach, breach: Breach, forbidden: dict[Any, Tensor], cause: Callable[[causes.Evidence], str]
) -> Finding:
    """A leak's place, grid and cause. `forbidden` holds the pairs [queries, keys] for the queries of each side."""
    probe, batch, finding = reach.probe, reach.batch, reach.locate(breach)
    calls, grid, square = [], None, None
    with contextlib.suppress(NotRun):
        for side, pairs in forbidden.items() if probe.sides_differ else ():
            calls += [(call, pairs) for call in probe.watch(batch, side, breach.key_side, row=breach.row)]
    with contextlib.suppress(NotRun):
        masks = measure(probe, batch, {breach.key_side: around(finding.key or 0, breach.keys.shape[1])})
        for mask in (each for each in (*masks, *masks.outside) if each.sides[0] in forbidden):
            if (wrong := mask.allowed[breach.row] & forbidden[mask.sides[0]][:, mask.keys]).any():
                panel = mask.panel(breach.row, wrong)
                grid = MaskView([panel])
                square = panel.allowed if panel.queries == panel.keys and probe.survey.only_attends else None
                break
    evidence = causes.Evidence(calls, square, probe.survey.convolves, breach.output == "pooled")
    return replace(finding, grid=grid, cause=cause(evidence))


def future(probe: Probe) -> Iterator[Finding]:
    if "target" not in probe.plain_outputs:
        raise NotRun("the model gives no output for each position, and its layers are out of sight")
    yield from probe.in_variants(partial(_later_token, probe))


def _later_token(probe: Probe, batch: Batch) -> Finding | None:
    """Only outputs with a loss count, so a prompt without labels may see all of itself, as in a prefix LM."""
    reach, real, queries = Reach(probe, batch), batch.real["target"], predicting(probe.subject, batch)
    positions = torch.arange(real.shape[1])
    cuts = positions[1:][(queries[:, :-1] & real[:, 1:]).any(0)]  # with a query on its left and a token on its right
    if not len(cuts):
        raise Inapplicable("no position with a label has a later token")
    for cut in spread(cuts, MOST_CUTS):
        if breach := reach.breach("target", real & (positions >= cut), {"target": queries & (positions < cut)}):
            later = (queries[breach.row, :, None] & real[breach.row]).triu(1)
            found = explained(reach, breach, {"target": later}, partial(causes.of_future, _joined_by_or(probe)))
            return replace(found, summary="a later token changes an earlier output")
    return None


def _joined_by_or(probe: Probe) -> bool:
    with contextlib.suppress(NotRun):
        if not probe.given and probe.can_pad("target"):
            batch = probe.padded(probe.padded(probe.plain, "target", 2, "left"), "target", 2, "right")
            calls = probe.watch(batch, "target", "target")
            real = batch.real["target"][0]
            return any(torch.equal(call.allowed, torch.ones_like(call.allowed).tril() | real) for call in calls)
    return False


def paddable_sides(probe: Probe) -> list[Side]:
    real = probe.plain.real
    if sides := [side for side in real if (not real[side].all() if probe.given else probe.can_pad(side))]:
        return sides
    for side, ids in probe.plain.inputs.items():
        for token in probe.suspects if side in probe.embedded else ():
            if token in probe.survey.compared and token in ids if probe.given else is_hidden(probe, side, token):
                raise NotRun(f"the model seems to find its padding by the id {token}; if so, pass pad_token_id={token}")
    if probe.given:
        raise Inapplicable("the batch holds no padding")
    raise Inapplicable("the model takes no attention_mask, and no pad_token_id was given")


def padding(probe: Probe) -> Iterator[Finding]:
    for side in paddable_sides(probe):
        # A causal mask hides padding on the right. A decoder that takes no mask promises no more than that.
        ends = ENDS if side == "source" or side in probe.subject.mask_names else ENDS[:1]
        # A lone real token leaves the rows of a window empty.
        ways = [(count, end) for end in ends for count in (2, probe.lengths[side] - 1)]
        for count, end in ways[:1] if probe.given else ways:
            batch = probe.plain if probe.given else probe.padded(probe.batch(), side, count, end, pad_id=False)
            # A head that pools the first position wants padding on the right, as `padding side` will say.
            if found := padding_leak(probe, batch, side, pooled=end == "right"):
                where = "in" if probe.given else f"on the {end} of"
                yield replace(found, summary=f"padding {where} the {side} changes a real output")
                break


def padding_leak(probe: Probe, batch: Batch, side: Side, pooled: bool = True) -> Finding | None:
    reach, padded = Reach(probe, batch), ~batch.real[side]
    if not (breach := reach.breach(side, padded, batch.real_outputs if pooled else batch.real)):
        return None
    readers = [each for each in batch.real if side in (each, "source")]
    forbidden = {each: batch.real[each][breach.row, :, None] & padded[breach.row] for each in readers}
    cause = partial(causes.of_padding, ~padded[breach.row], side == "target" and _joined_by_or(probe))
    return explained(reach, breach, forbidden, cause)


def empty_source(probe: Probe) -> Iterator[Finding]:
    """A warning only: stock eager attention does this, and a source is seldom empty."""
    if "source" not in paddable_sides(probe):
        raise Inapplicable("the model takes no mask for its source")
    batch = probe.padded(probe.batch(), "source", probe.lengths["source"], "right", pad_id=False)
    if probe.run(batch)["target"].isnan().any() and not probe.plain_outputs["target"].isnan().any():
        summary = "a source of nothing but padding gives NaN"
        yield Finding(severity="warning", summary=summary, attention="cross", effect=torch.nan, cause=causes.EMPTY_ROW)
    elif found := padding_leak(probe, batch, "source", pooled=False):
        summary = "in a source of nothing but padding, the padding is read"
        yield replace(found, severity="warning", summary=summary, grid=None)


def rows(probe: Probe) -> Iterator[Finding]:
    if probe.given:
        yield from other_rows(probe)
        return
    # A 3-D mask runs only where the batch size equals the head count, so those sizes go first.
    heads = {call.heads for call in probe.watch(probe.plain)} | probe.subject.config.sizes("num_attention_heads")
    head_counts = sorted(count for count in heads if 1 < count <= 256)
    for size in dict.fromkeys([*(head_counts[:3] or (2, 4, 8)), ROWS]):
        try:
            finding = next(other_rows(probe, size), None)
        except NotRun:
            if head_counts or size == ROWS:  # a guessed size may fail
                raise
            continue
        if finding:
            yield finding
            return

    def both() -> tuple[Outputs, Outputs]:
        alone = [probe.run_finite(probe.plain.rows(slice(row, row + 1))) for row in range(probe.rows)]
        return {name: torch.cat([each[name] for each in alone]) for name in alone[0]}, probe.run(probe.plain)

    probe.require_comparable()
    if found := first_mismatch(probe, both, probe.plain.real_outputs):
        backwards = replace(probe.plain, inputs={side: ids.flip(0) for side, ids in probe.plain.inputs.items()})
        by_number = probe.drift({name: each.flip(0) for name, each in probe.run(backwards).items()}) > probe.tolerance
        summary = "a row gives other outputs in a batch than alone"
        yield replace(found, summary=summary, cause=causes.ROW_NUMBER if by_number else "")


def other_rows(probe: Probe, size: int = ROWS) -> Iterator[Finding]:
    """Keep some rows, and change the tokens and then the padding of the others. All runs have one shape."""
    batch = probe.plain if probe.given else probe.batch(size)
    if batch.size == 1:
        raise Inapplicable("the batch has one row")
    try:
        reach, numbers = Reach(probe, batch), torch.arange(batch.size)[:, None]
    except NotRun as reason:
        raise Inapplicable(f"the model takes one row at a time: {reason}") if probe.rows == 1 else reason from None
    groups = numbers if probe.given or size == ROWS else numbers.clamp(max=1)
    if breach := reach.crossing({name: groups.expand_as(real) for name, real in batch.real_outputs.items()}):
        summary = f"in a batch of {batch.size}, row {breach.row} changes with the tokens of other rows"
        yield replace(reach.locate(breach), summary=summary, cause=causes.MIXED_ROWS)

    def beside(padded: Batch) -> tuple[Outputs, Outputs]:
        return probe.run(batch), probe.run(padded)

    kept_rows = () if probe.given else (0, size - 1) if size == ROWS else (0,)
    for row, side, end in itertools.product(kept_rows, filter(probe.can_pad, probe.lengths), ENDS):
        padded = probe.padded(batch, side, probe.lengths[side] // 2, end, numbers[:, 0] != row)
        kept = {name: real & (numbers == row) for name, real in batch.real_outputs.items()}
        if found := first_mismatch(probe, partial(beside, padded), kept, side):
            summary = f"in a batch of {size}, row {row} changes with the padding of other rows"
            yield replace(found, summary=summary, cause=_of_row(probe, batch, padded, row))
            return


def _of_row(probe: Probe, batch: Batch, padded: Batch, row: int) -> str:
    """Why a row changes when others are padded."""
    try:
        probe.run(probe.batch(batch.size + 1))
    except NotRun:  # it runs only on as many rows as it has heads
        return causes.THREE_DIMENSIONS
    masks = [[call.allowed for call in probe.watch(each, row=row, with_others=True)] for each in (padded, batch)]
    return causes.of_other_masks(masks[0], masks[1], causes.SHARED_MASK)
