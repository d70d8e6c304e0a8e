"""Checks for mask mistakes that leak nothing: NaN, a source that is ignored, real keys that are hidden."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, product

import torch
from torch import Tensor

from maskdec_audit import causes
from maskdec_audit.batches import ENDS, Batch, Side
from maskdec_audit.errors import Inapplicable, NotRun
from maskdec_audit.findings import Finding
from maskdec_audit.layers import in_first_layer
from maskdec_audit.masks import LayerMask, measure
from maskdec_audit.probe import Probe
from maskdec_audit.reach import Reach, attention_name

PAST_A_WINDOW = 300  # a mask that still shows every earlier key at this length is taken for causal


def finite(probe: Probe) -> Iterator[Finding]:
    batches, first = {"": probe.plain}, probe.subject.sides[0]
    for side, end in product(() if probe.given else filter(probe.can_pad, probe.lengths), ENDS):
        if side == first or end == "right":
            nearly_empty = probe.padded(probe.plain, side, probe.lengths[side] - 1, end)
            batches[f" with padding on the {end} of the {side}"] = nearly_empty
    for when, batch in batches.items():
        for name, output in probe.run(batch).items():
            banned = probe.plain_outputs[name].isneginf().all(1).all(0)  # some models rule a token out for good
            if (bad := (~output.isfinite() & ~banned).any(-1)).any():
                row, query = bad.nonzero()[0].tolist()
                calls = probe.watch(batch, row=row)
                empty = [rows for call in calls if (rows := ~(call.allowed | call.filled).any(-1)).any()]
                query = int(empty[0].nonzero()[0]) if empty and len(empty[0]) == bad.shape[1] else query
                found = Finding(attention=attention_name(probe, name, name), row=row, query=query, effect=math.nan)
                found = in_first_layer(probe, found, name, partial(_is_not_finite, probe, batch, name))
                cause = causes.EMPTY_ROW if empty else ""
                yield replace(found, summary=f"outputs are NaN or infinite{when}", cause=cause)
                return


def _is_not_finite(probe: Probe, batch: Batch, name: str) -> float:
    return 0.0 if probe.run(batch)[name].isfinite().all() else math.inf


def source(probe: Probe) -> Iterator[Finding]:
    # Where masks depend on the tokens, random ones may happen to shut every window, so several batches are tried.
    for batch in chain([probe.plain], (probe.batch() for _ in range(0 if probe.given else 4))):
        readers = {name: real for name, real in batch.real_outputs.items() if name != "source"}
        if Reach(probe, probe.keeping_ids(batch)).breach("source", batch.real["source"], readers):
            return
    yield Finding(summary="no output depends on the source", attention="cross", cause=causes.NO_SOURCE)


def hidden_tokens(probe: Probe) -> Iterator[Finding]:
    subject, pad = probe.subject, probe.subject.pad_token_id
    real_roles = subject.token_ids("bos", "eos", "decoder_start")
    if not probe.embedded:
        raise Inapplicable("the token ids never reach a torch embedding, so a token cannot be changed under its id")
    for side in probe.embedded:
        tokens = [token for token in dict.fromkeys([0, *real_roles[:4]]) if token not in (pad, *probe.suspects)]
        if pad is not None and side in subject.mask_names:  # only a mask can declare the pad id real
            tokens.append(pad)
        for token in (token for token in tokens if is_hidden(probe, side, token)):
            only_pads, usual = token == pad and token not in real_roles, _influence(probe, side, int(probe.tokens[-1]))
            verdict = "marked as real; that is harmless only if this id never stands for text" if only_pads else "real"
            yield Finding(
                severity="warning" if only_pads else "failed",
                summary=f"no position sees token id {token} in the {side}, though it is {verdict}",
                attention=attention_name(probe, side, side),
                query=int(usual.argmax()),
                key=1,
                effect=float(usual.max()),
                cause=causes.hidden_token(token, pad),
            )


def is_hidden(probe: Probe, side: Side, token: int) -> bool:
    """Where other tokens are not: a pattern may hide these positions from every token, or show them only to some."""
    others = probe.tokens[[-1, len(probe.tokens) // 2, 1]].tolist()
    return not _influence(probe, side, token).any() and all(_influence(probe, side, each).any() for each in others)


def _influence(probe: Probe, side: Side, token: int) -> Tensor:
    """How far a token at positions 1, 4, 7 and so on moves each other position of the nearest output."""
    where = torch.arange(probe.lengths[side]) % 3 == 1
    batch = probe.plain.rows(slice(1))
    batch = replace(batch.with_side(side, batch.inputs[side].masked_fill(where, token)), fixed={side: where[None]})
    changes = Reach(probe, batch).changes(side, where)
    return changes[side].size[0].masked_fill(where, 0) if side in changes else changes.popitem()[1].size[0]


def hidden_keys(cross_is_expected: bool, probe: Probe) -> Iterator[Finding]:
    """A cross mask that the user has described may be causal, and has been judged by that description."""
    if probe.subject.kind == "encoder-decoder" and not cross_is_expected:
        yield from probe.in_variants(partial(_causal_cross_attention, probe))
    if not probe.sides_differ:
        raise Inapplicable("the model runs only on a source and a target of one length, so their masks look alike")
    # Behaviour cannot show this one: the residual stream carries a token past a mask that hides it.
    if not (calls := probe.watch(probe.plain, "target", "target")):
        raise Inapplicable("no softmax over a grid of queries and keys was seen")
    if any(_hides_only_itself(probe, call.allowed) for call in calls):
        summary = "no query may attend to its own position"
        yield Finding(summary=summary, attention="decoder", query=1, key=1, cause=causes.ONE_TOO_SHORT)


def _hides_only_itself(probe: Probe, allowed: Tensor) -> bool:
    """Whether a mask shows the past and no more. One that shows a part of it is a pattern, made on purpose."""
    past = torch.ones_like(allowed).tril(-1)
    if probe.subject.config.windows:
        past = past.triu(-1)
    # Row 0 is left out, since code that guards against empty rows opens them before the softmax.
    return bool(allowed[past].all() and not allowed.triu()[1:].any())


def _causal_cross_attention(probe: Probe, batch: Batch) -> Finding | None:
    batch, keys = batch.rows(slice(1)), batch.real["source"][0].nonzero()[:, 0]
    if all(allowed[0].all() for allowed, _ in _cross_masks(probe, batch, keys[2:3])):
        return None  # one pass settles the usual case
    for number, (allowed, mask) in enumerate(_cross_masks(probe, batch, keys)):
        diagonal = int(allowed[0].sum()) - 1
        if diagonal in (0, 1) and torch.equal(allowed, torch.ones_like(allowed).tril(diagonal)):
            with contextlib.suppress(NotRun, IndexError):  # a wide window looks causal, but a long source shows its end
                longer = probe.at_lengths({"source": PAST_A_WINDOW + 1, "target": PAST_A_WINDOW})
                if not _cross_masks(longer, longer.plain, keys[:1])[number][0][-1, 0]:
                    return None
            found = Finding(attention="cross", key=diagonal + 1)
            if mask:
                found = replace(mask.finding(~allowed[None]), effect=float(mask.change.size.max()))
            summary = "the first target position does not see the later source positions"
            return replace(found, summary=summary, cause=causes.CAUSAL_CROSS)
    return None


def _cross_masks(probe: Probe, batch: Batch, keys: Tensor) -> list[tuple[Tensor, LayerMask | None]]:
    """[queries, keys] for each layer. Where none is in sight, the attention calls stand in."""
    measured = [mask for mask in measure(probe, batch, {"source": keys}) if mask.attention == "cross"]
    calls = [] if measured or not probe.sides_differ else probe.watch(batch, "target", "source")
    return [(mask.allowed[0], mask) for mask in measured] or [(call.allowed[:, keys], None) for call in calls]
