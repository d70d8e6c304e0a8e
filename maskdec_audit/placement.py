"""Checks that a row gives the same outputs wherever its padding stands, and however much of it there is."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from torch import Tensor

from maskdec_audit import causes
from maskdec_audit.batches import Batch, End, Outputs, Side
from maskdec_audit.errors import Inapplicable, NotRun
from maskdec_audit.findings import Finding
from maskdec_audit.leaks import paddable_sides, padding_leak
from maskdec_audit.probe import Probe
from maskdec_audit.reach import first_mismatch


def padding_amount(probe: Probe) -> Iterator[Finding]:
    for side in paddable_sides(probe):
        batch = probe.plain if probe.given else probe.padded(probe.batch(), side, 2, "right")
        real = batch.real[side]
        on_the_right = _is_packed_left(real) & ~real.all(1) & real.any(1)
        if on_the_right.any():  # all rows are cut to the shortest, which then has no padding
            shortest = int(real.sum(1)[on_the_right].min())
            rows = on_the_right & (real.sum(1) == shortest)
            if found := _against_picked(probe, batch, side, rows, shortest, "right"):
                yield replace(found, summary=f"padding on the right of the {side} gives other outputs than no padding")
        elif len(paddable_sides(probe)) == 1:
            raise Inapplicable("no row is padded on the right")


def padding_side(probe: Probe) -> Iterator[Finding]:
    """A warning for the audit's own batches, since the user may never pad on the left."""
    side = paddable_sides(probe)[0]  # nobody pads the target of an encoder-decoder on the left
    batch = probe.plain if probe.given else probe.padded(probe.batch(), side, 2, "left")
    rows = ~_is_packed_left(batch.real[side])
    if not rows.any():
        raise Inapplicable("no row is padded on the left")
    # The user's longer rows must stay whole, so their padding moves to the right.
    if found := _against_picked(probe, batch, side, rows, int(batch.real[side].sum(1).max()), "left"):
        summary = f"padding on the left gives other outputs than {'on the right' if probe.given else 'no padding'}"
        yield replace(found, severity="failed" if probe.given else "warning", summary=summary)


def _is_packed_left(real: Tensor) -> Tensor:
    return (real.long().diff() <= 0).all(1)


def _against_picked(probe: Probe, batch: Batch, side: Side, rows: Tensor, length: int, end: End) -> Finding | None:
    """Where the outputs of some `rows` change when the real tokens are put first and the batch is cut to `length`."""
    probe.require_comparable()
    index = (~batch.real[side]).long().argsort(dim=1, stable=True)[:, :length]
    picked = batch.picked(side, index)
    batch = replace(batch, fixed={})  # both runs may take fused kernels

    def both() -> tuple[Outputs, Outputs]:
        before = probe.run_finite(batch)
        try:
            after = probe.run(picked)
        except NotRun as reason:
            raise Inapplicable(f"the model takes no shorter batch: {reason}") from reason
        if side in after:
            after[side] = before[side].scatter(1, index[..., None].expand_as(after[side]), after[side])
        return before, after

    cells = {name: real & rows[:, None] for name, real in batch.real_outputs.items()}
    if not (found := first_mismatch(probe, both, cells, side)):
        return None
    row = found.row or 0
    key = int((~batch.real[side][row]).nonzero()[0])
    return replace(found, key=key, cause=_cause(probe, batch, picked, side, row, end))


def _cause(probe: Probe, batch: Batch, picked: Batch, side: Side, row: int, end: End) -> str:
    """The padding is read, or the real tokens get another mask, or else nothing but the padding's count differs."""
    with contextlib.suppress(NotRun):
        count = int((~batch.real[side][row]).sum())
        readable = probe.plain if probe.given else probe.padded(batch, side, count, end, pad_id=False)
        if found := padding_leak(probe, readable, side):
            return found.cause
        masks = [
            [call.allowed[real][:, real] for call in probe.watch(each, side, side, row=row)]
            for each, real in ((batch, batch.real[side][row]), (picked, picked.real[side][row]))
        ]
        counted = causes.PADDING_COUNTED if end == "right" else causes.POSITIONS_SHIFT
        if probe.sides_differ and len(masks[0]) == len(masks[1]):
            return causes.of_other_masks(masks[0], masks[1], causes.OTHER_MASK) or counted
    return ""
