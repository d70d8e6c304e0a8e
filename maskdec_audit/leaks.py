"""Checks that nothing forbidden reaches a real position: later tokens, padding, other rows."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from maskdec_audit import causes
from maskdec_audit.findings import Finding
from maskdec_audit.layers import first_layer
from maskdec_audit.probe import ROWS, Change, End, Leak, NotRun, Probe
from maskdec_audit.subject import Batch, Side

ENDS: tuple[End, ...] = ("right", "left")
NO_PADDING = "the model takes no attention_mask, and no pad_token_id was given"


def attention_name(probe: Probe, query_side: Side, key_side: Side) -> str:
    if query_side == key_side:
        return "encoder" if query_side == "source" else "decoder"
    return "cross" if "source" in probe.plain_outputs else "encoder or cross"


def paddable_sides(probe: Probe) -> list[Side]:
    if sides := [side for side in probe.lengths if probe.can_pad(side)]:
        return sides
    raise NotRun(NO_PADDING)


def _located(probe: Probe, leak: Leak) -> dict[str, Any]:
    query, key = leak.worst

    def measure() -> float:
        where = torch.arange(probe.lengths[leak.key_side]) == key
        before = probe.run_finite(leak.batch, leak.keep_ids)[leak.query_side]
        after = probe.disturbed(leak.batch, leak.key_side, where, leak.keep_ids)[leak.query_side]
        return float(Change.between(before, after).relative[:, query].max())

    return {
        "attention": attention_name(probe, leak.query_side, leak.key_side),
        "query": query,
        "key": key,
        "effect": float(leak.size[query, key]),
        **first_layer(probe, leak.query_side, measure),
    }


def future(probe: Probe) -> Iterator[Finding]:
    # Libraries take another path when there is padding to hide, and yet another when they get no mask.
    def padded() -> Batch:
        batch = probe.batch()
        for side in filter(probe.can_pad, probe.lengths):
            batch = probe.padded(batch, side, 1, "right")
        return batch

    variants: dict[str, Callable[[], Batch]] = {"": probe.batch}
    if any(map(probe.can_pad, probe.lengths)):
        variants[" in a padded batch"] = padded
    if probe.subject.config:
        variants[" when no attention_mask is passed"] = probe.without_masks
    for when, make in variants.items():
        try:
            leak = probe.leak(make, "target", future=True)
        except NotRun:
            if not when:  # a model may demand its mask, and trouble with padding is another check's to report
                raise
            continue
        if leak:
            yield Finding(
                check="future",
                summary=f"a later token changes an earlier output{when}",
                cause=causes.of_future_leak(probe, leak),
                **_located(probe, leak),
            )
            return


def padding(probe: Probe) -> Iterator[Finding]:
    for side in paddable_sides(probe):
        # A causal mask hides padding on the right. A decoder that takes no mask promises no more than that.
        ends = ENDS if side == "source" or side in probe.subject.mask_names else ENDS[:1]
        yield from islice(_padding_leaks(probe, side, ends), 1)


def _padding_leaks(probe: Probe, side: Side, ends: tuple[End, ...]) -> Iterator[Finding]:
    def make(count: int, end: End) -> Batch:
        return probe.padded(probe.batch(), side, count, end, pad_id=False)

    for end in ends:
        for count in (2, probe.lengths[side] - 1):  # a lone real token leaves the rows of a window empty
            if leak := probe.leak(partial(make, count, end), side):
                yield Finding(
                    check="padding",
                    summary=f"padding on the {end} of the {side} changes a real output",
                    cause=causes.of_padding_leak(probe, leak),
                    **_located(probe, leak),
                )


def _against_unpadded(probe: Probe, side: Side, end: End) -> dict[str, Any] | None:
    """Where the outputs for padded tokens differ from those for the same tokens alone."""
    probe.require_comparable()
    padded = probe.padded(probe.batch(), side, 2, end)
    real = padded.real[side][0]
    bare = padded.with_side(side, padded.ids[side][:, real], padded.real[side][:, real])

    def both() -> dict[Side, tuple[Tensor, Tensor]]:
        outputs = probe.run_finite(padded)
        return {each: (alone, outputs[each][:, padded.real[each][0]]) for each, alone in probe.run_finite(bare).items()}

    found = first_mismatch(probe, padded, both, side)
    return found and found | {"key": int((~real).nonzero()[0])}


def first_mismatch(
    probe: Probe, batch: Batch, both: Callable[[], dict[Side, tuple[Tensor, Tensor]]], key_side: Side | None = None
) -> dict[str, Any] | None:
    """Where two ways to the outputs at a batch's real positions first differ by more than rounding."""
    mismatches = {side: mismatch for side, pair in both().items() if (mismatch := probe.mismatch(*pair))}
    if not mismatches:
        return None
    side, (index, effect) = next(iter(mismatches.items()))
    return {
        "attention": attention_name(probe, side, key_side or side),
        "query": int(batch.real[side][0].nonzero()[index]),
        "key": None,
        "effect": effect,
        **first_layer(probe, side, lambda: Change.between(*both()[side]).at(index), same_shape=False),
    }


def padding_amount(probe: Probe) -> Iterator[Finding]:
    for side in paddable_sides(probe):
        if found := _against_unpadded(probe, side, "right"):
            yield Finding(
                check="padding amount",
                summary=f"padding on the right of the {side} gives other outputs than no padding",
                cause=_cause_if_read(probe, side, "right") or causes.PADDING_COUNTED,
                **found,
            )


def padding_side(probe: Probe) -> Iterator[Finding]:
    side = paddable_sides(probe)[0]  # nobody pads the target of an encoder-decoder on the left
    if found := _against_unpadded(probe, side, "left"):
        yield Finding(
            check="padding side",
            severity="warning",
            summary="padding on the left gives other outputs than no padding",
            cause=_cause_if_read(probe, side, "left") or causes.POSITIONS_SHIFT,
            **found,
        )


def _cause_if_read(probe: Probe, side: Side, end: End) -> str | None:
    with contextlib.suppress(NotRun):
        return next((finding.cause for finding in _padding_leaks(probe, side, (end,))), None)
    return None


def empty_source(probe: Probe) -> Iterator[Finding]:
    """A warning only: stock eager attention does this, and a source is seldom empty."""
    if not probe.can_pad("source"):
        raise NotRun(NO_PADDING)

    def make() -> Batch:
        return probe.padded(probe.batch(), "source", probe.lengths["source"], "right", pad_id=False)

    finding = partial(Finding, check="empty source", severity="warning")
    if probe.run(make())["target"].isnan().any() and not probe.plain_outputs["target"].isnan().any():
        summary = "a source of nothing but padding gives NaN"
        yield finding(summary=summary, attention="cross", query=0, key=None, effect=torch.nan, cause=causes.EMPTY_ROW)
    elif leak := probe.leak(make, "source"):
        summary = "in a source of nothing but padding, the padding is read"
        yield finding(summary=summary, cause=causes.of_padding_leak(probe, leak), **_located(probe, leak))


def batch(probe: Probe) -> Iterator[Finding]:
    # A 3-D mask runs only where the batch size equals the head count, so those sizes go first.
    heads = {call.heads for call in probe.watch(probe.plain)} | probe.subject.sizes("num_attention_heads")
    head_counts = sorted(count for count in heads if 1 < count <= 256)
    for size in dict.fromkeys([*(head_counts[:3] or (2, 4, 8)), ROWS]):
        try:
            finding = next(_neighbours(probe, size), None)
        except NotRun:
            if head_counts or size == ROWS:  # a guessed size may fail
                raise
            continue
        if finding:
            yield finding
            return

    probe.require_comparable()

    def both() -> dict[Side, tuple[Tensor, Tensor]]:
        alone = [probe.run_finite(probe.plain.rows(slice(row, row + 1))) for row in range(probe.rows)]
        together = probe.run(probe.plain)
        return {side: (torch.cat([outputs[side] for outputs in alone]), together[side]) for side in together}

    if found := first_mismatch(probe, probe.plain, both):
        summary = "a row gives other outputs in a batch than alone"
        yield Finding(check="batch", summary=summary, cause=causes.ROW_NUMBER, **found)


def other_rows(probe: Probe) -> Iterator[Finding]:
    """The part of the batch check that keeps to one shape, and so bears a model that is random."""
    return _neighbours(probe, ROWS)


def _neighbours(probe: Probe, size: int) -> Iterator[Finding]:
    """Keep one row, and change the padding and then the tokens of all others."""
    base = probe.batch(size)
    before = probe.run_finite(base)

    def moved(variant: Batch, row: int) -> tuple[Side, Change] | None:
        for side, after in probe.run(variant).items():
            change = Change.between(before[side][row : row + 1], after[row : row + 1])
            if change.relative.max() > probe.tolerance:
                return side, change
        return None

    def first_of(variants: Iterable[tuple[int | None, Batch]], row: int, key_side: Side) -> dict[str, Any]:
        """The place of a finding, from the first variant that moves the row. Each comes with its key."""
        key, variant, (side, change) = next((key, each, found) for key, each in variants if (found := moved(each, row)))

        def measure() -> float:
            return float(Change.between(probe.run(base)[side][row], probe.run(variant)[side][row]).relative.max())

        return {
            "attention": attention_name(probe, side, key_side if side == "target" else side),
            "query": int(change.size.argmax()),
            "key": key,
            "effect": float(change.size.max()),
            **first_layer(probe, side, measure),
        }

    for row in (0, size - 1) if size == ROWS else (0,):
        others = torch.arange(size) != row
        summary = f"in a batch of {size}, row {row} changes with the"
        for side, length in probe.lengths.items():
            # Changing one key moves an output less than changing many, but it says which key.
            everywhere = probe.changed(base, side, others[:, None])
            if moved(everywhere, row):
                columns = torch.eye(length, dtype=torch.bool)
                singly = [(key, probe.changed(base, side, others[:, None] & columns[key])) for key in range(length)]
                found = first_of([*singly, (None, everywhere)], row, side)
                yield Finding(
                    check="batch", summary=f"{summary} tokens of other rows", cause=causes.MIXED_ROWS, **found
                )
            for end in ENDS if probe.can_pad(side) else ():
                if moved(probe.padded(base, side, length // 2, end, others), row):
                    growing = [
                        (count - 1 if end == "left" else length - count, probe.padded(base, side, count, end, others))
                        for count in range(1, length)
                    ]
                    yield Finding(
                        check="batch",
                        summary=f"{summary} padding of other rows",
                        cause=causes.THREE_DIMENSIONS if probe.rows == 1 or size != ROWS else causes.SHARED_MASK,
                        **first_of(growing, row, side),
                    )
