"""Checks for mask mistakes that leak nothing: NaN, a source that is ignored, real keys that are hidden."""

import contextlib
import math
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor

from maskdec_audit import causes
from maskdec_audit.findings import Finding
from maskdec_audit.layers import first_layer
from maskdec_audit.leaks import ENDS, attention_name
from maskdec_audit.probe import Change, NotRun, Probe
from maskdec_audit.subject import Batch, Side

PAST_A_WINDOW = 300  # a mask that still shows every earlier key at this length is taken for causal


def finite(probe: Probe) -> Iterator[Finding]:
    batches = {"": probe.plain}
    for side in filter(probe.can_pad, probe.lengths) if probe.plain.arguments is None else ():
        for end in ENDS if side == probe.subject.sides[0] else ENDS[:1]:
            batches[f" with padding on the {end} of the {side}"] = probe.padded(
                probe.plain, side, probe.lengths[side] - 1, end
            )
    for when, batch in batches.items():
        for side, output in probe.run(batch).items():
            banned = probe.plain_outputs[side].isneginf().all(1).all(0)  # some models rule a token out for good
            if (bad := (~output.isfinite() & ~banned).any(-1).any(0)).any():
                calls = probe.watch(batch)
                empty = [rows for call in calls if (rows := ~(call.allowed | call.filled).any(-1)).any()]
                yield Finding(
                    check="finite",
                    summary=f"outputs are NaN or infinite{when}",
                    attention=attention_name(probe, side, side),
                    query=int((empty[0] if empty and len(empty[0]) == len(bad) else bad).nonzero()[0]),
                    key=None,
                    effect=math.nan,
                    cause=causes.EMPTY_ROW if empty or (when and not calls) else causes.OVERFLOW,
                    **first_layer(probe, side, partial(_is_not_finite, probe, batch, side), same_shape=False),
                )
                return


def _is_not_finite(probe: Probe, batch: Batch, side: Side) -> float:
    return 0.0 if probe.run(batch)[side].isfinite().all() else math.inf


def source(probe: Probe) -> Iterator[Finding]:
    # Where masks depend on the tokens, random ones may happen to shut every window, so several batches are tried.
    fresh = (probe.batch() for _ in range(4 if probe.plain.arguments is None else 0))
    for batch in chain([probe.plain], fresh):
        change = _effect_of_source(probe, batch)
        if change.relative[batch.real["target"]].max() > probe.tolerance:
            return
        if change.size[batch.real["target"]].any():
            if probe.exact:
                return
            probe.require_signal()
    summary = "no output depends on the source"
    yield Finding(
        check="source", summary=summary, attention="cross", query=0, key=None, effect=0.0, cause=causes.NO_SOURCE
    )


def _effect_of_source(probe: Probe, batch: Batch) -> Change:
    """The ids stay where they can, since others might open a mask that these leave shut."""
    before, everywhere = probe.run_finite(batch, instrumented=True), batch.real["source"]
    try:
        after = probe.disturbed(batch, "source", everywhere, keep_ids=True)
    except NotRun:
        before, after = probe.run_finite(batch), probe.disturbed(batch, "source", everywhere)
    return Change.between(before["target"], after["target"])


def hidden_tokens(probe: Probe) -> Iterator[Finding]:
    subject = probe.subject
    real_roles = subject.token_ids("bos", "eos", "decoder_start")
    for side in subject.sides:
        # The pad id counts only where a mask can declare it real.
        pad = [subject.pad_token_id] if side in subject.mask_names else []
        tokens = [token for token in dict.fromkeys([0, *real_roles[:4]]) if token != subject.pad_token_id] + pad
        for token in tokens:
            if token is None or _influence_of(probe, side, token).any():
                continue
            # A pattern may hide these positions from every token, or show them only to some.
            usual = [_influence_of(probe, side, int(other)) for other in probe.tokens[[-1, len(probe.tokens) // 2, 1]]]
            if all(influence.any() for influence in usual):
                only_pads = token == subject.pad_token_id and token not in real_roles
                yield Finding(
                    check="hidden tokens",
                    severity="warning" if only_pads else "failed",
                    summary=f"no position sees token id {token} in the {side}, though it is "
                    + (
                        "marked as real; that is harmless only if this id never stands for text"
                        if only_pads
                        else "real"
                    ),
                    attention=attention_name(probe, side, side),
                    query=int(usual[0].argmax()),
                    key=1,
                    effect=float(usual[0].max()),
                    cause=causes.hidden_token(token, subject.pad_token_id),
                )


def _influence_of(probe: Probe, side: Side, token: int) -> Tensor:
    """How far a token at positions 1, 4, 7 and so on moves each other position of the nearest output."""
    where = torch.arange(probe.lengths[side]) % 3 == 1
    batch = probe.plain.rows(slice(1))
    batch = batch.with_side(side, batch.ids[side].masked_fill(where, token))
    before, after = probe.run_finite(batch, instrumented=True), probe.disturbed(batch, side, where, keep_ids=True)
    if side not in before:
        return Change.between(before["target"], after["target"]).size[0]
    return Change.between(before[side], after[side]).size[0].masked_fill(where, 0)


def hidden_keys(probe: Probe) -> Iterator[Finding]:
    finding = partial(Finding, check="hidden keys")
    if probe.subject.kind == "encoder-decoder":
        yield from islice(_causal_cross_attention(probe), 1)
    if not probe.sides_differ:
        raise NotRun("the model runs only on a source and a target of one length, so its masks cannot be told apart")
    calls = probe.watch(probe.plain, "target", "target")
    if not calls:
        raise NotRun("no softmax over a grid of queries and keys was seen")
    # Behaviour cannot show this one: the residual stream carries a token past a mask that hides it.
    if any(_hides_only_itself(probe, call.allowed) for call in calls):
        summary = "no query may attend to its own position"
        yield finding(summary=summary, attention="decoder", query=1, key=1, effect=0.0, cause=causes.ONE_TOO_SHORT)


def _hides_only_itself(probe: Probe, allowed: Tensor) -> bool:
    """Whether a mask shows the past and no more. One that shows a part of it is a pattern, made on purpose."""
    past = torch.ones_like(allowed).tril(-1)
    if probe.subject.windows:
        past = past.triu(-1)
    # Row 0 is left out, since code that guards against empty rows opens them before the softmax.
    return bool(allowed[past].all() and not allowed.triu()[1:].any())


def _causal_cross_attention(probe: Probe) -> Iterator[Finding]:
    """The encoder spreads each token over the whole source, so changing one token cannot show what is hidden.

    The masks can, and they tell a causal mask from a window. Two experiments measure the effect, and stand in where
    the masks are out of sight.
    """
    finding = partial(Finding, check="hidden keys", attention="cross", query=0, cause=causes.CAUSAL_CROSS)
    denied = "the first target position does not see the later source positions"
    length = probe.lengths["source"]

    diagonal = _causal_diagonal(probe) if probe.sides_differ else None
    if diagonal is None and _masks_are_in_sight(probe):
        return
    if diagonal is not None and _is_a_window(probe):
        return

    if "source" in probe.plain_outputs and hasattr(probe.subject.model, "get_encoder"):
        from_key = [_effect_of_encoder_states(probe, first) for first in range(3)]
        if from_key[0][0] > 0 and from_key[2][0] == 0 and from_key[2][-1] > 0:
            yield finding(summary=denied, key=1 if from_key[1][0] == 0 else 2, effect=float(from_key[2].max()))

    if probe.can_pad("source"):
        batch = probe.padded(probe.plain, "source", length // 2, "left")
        moved = probe.disturbed(batch, "source", batch.real["source"])
        size = Change.between(probe.run(batch)["target"], moved["target"]).size.amax(0)
        if size[0] == 0 and size[-1] > 0:
            yield finding(summary=denied, key=length // 2, effect=float(size.max()))

    if diagonal is not None:
        yield finding(summary=denied, key=diagonal + 1, effect=0.0)


def _masks_are_in_sight(probe: Probe) -> bool:
    """Whether cross-attention shows as a grid, or the model attends in blocks, as only a windowed one does."""
    squares = {(length, length) for length in probe.lengths.values()}
    return any(tuple(call.allowed.shape) not in squares for call in probe.watch(probe.plain))


def _causal_diagonal(probe: Probe) -> int | None:
    """The last diagonal of a cross mask that is a lower triangle, with or without padding in the source."""
    padded = [probe.padded(probe.plain, "source", 1, "right")] if probe.can_pad("source") else []
    for batch in (probe.plain, *padded):
        real = batch.real["source"][0]
        for call in probe.watch(batch, "target", "source"):
            for diagonal in (0, 1):
                if torch.equal(call.allowed[:, real], torch.ones_like(call.allowed).tril(diagonal)[:, real]):
                    return diagonal
    return None


def _is_a_window(probe: Probe) -> bool:
    """A wide window looks causal on a short sequence. On a long one it lets go of the first keys."""
    with contextlib.suppress(NotRun):  # the model may not take so many tokens
        return _causal_diagonal(probe.at_lengths({"source": PAST_A_WINDOW + 1, "target": PAST_A_WINDOW})) is None
    return False


def _effect_of_encoder_states(probe: Probe, first: int) -> Tensor:
    """How far each target position moves when the encoder's output is negated from position `first` on."""

    def negate(module: Any, inputs: Any, output: Any) -> None:
        output[0][:, first:] *= -1

    with probe.subject.model.get_encoder().register_forward_hook(negate):  # type: ignore[attr-defined]
        return Change.between(probe.plain_outputs["target"], probe.run(probe.plain)["target"]).size.amax(0)
