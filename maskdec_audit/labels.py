"""Checks of a collator's labels against its padding and its documents. The model does not run."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from maskdec_audit import causes
from maskdec_audit.batches import IGNORED, Batch, mostly, moved_left, moved_right
from maskdec_audit.collated import LABEL_NAMES
from maskdec_audit.configs import PLACEHOLDERS
from maskdec_audit.errors import Inapplicable
from maskdec_audit.findings import Finding, Severity
from maskdec_audit.probe import Probe
from maskdec_audit.subject import Subject


def labels(probe: Probe) -> Iterator[Finding]:
    subject, batch = probe.subject, probe.plain
    side = subject.sides[-1]
    values = token_labels(subject, batch)
    if values is None:
        raise Inapplicable("the batch holds no label for each token")
    scored = values != IGNORED
    finding = partial(_finding, "encoder" if side == "source" else "decoder")

    if not scored.any():
        yield finding(~scored, "no position has a label, so there is no loss", causes.NO_LABELS)
    if (padding := scored & _padded_labels(subject, batch, values)).any():
        yield finding(padding, "padding has a label", causes.LABELLED_PADDING)
    if subject.kind == "encoder-decoder" and mostly(values == batch.inputs[side], scored):
        yield finding(scored, "each decoder input is its own label", causes.UNSHIFTED_LABELS)
    if subject.kind != "decoder":
        return

    predicts = predicting(subject, batch)
    if side in batch.documents:
        starts = moved_right(predicts) & moved_right(batch.real[side]) & batch.real[side]
        starts &= batch.documents[side] != moved_right(batch.documents[side])
        if starts.any():
            summary = "the first token of a document is to be predicted from the document before it"
            yield finding(starts, summary, causes.LABELLED_START)
    if (after_padding := moved_right(predicts & ~batch.real[side]) & batch.real[side]).any():
        summary = "the first real token of a row is to be predicted from padding"
        yield finding(after_padding, summary, causes.LABELLED_AFTER_PADDING, severity="warning")
    if subject.config and "shift_labels" not in (batch.arguments or ()) and _are_shifted(subject, batch, values):
        yield finding(scored, "the labels are the next tokens already", causes.SHIFTED_TWICE, severity="warning")


def predicting(subject: Subject, batch: Batch) -> Tensor:
    """The target positions whose outputs predict a token, and so must not see it.

    Labels tell which they are. Without any, it is all but a prompt that token_type_ids set apart. The placeholders of
    an image may see each other.
    """
    values, ids, real = token_labels(subject, batch), batch.inputs["target"], batch.real["target"]
    types = (batch.arguments or {}).get("token_type_ids")
    if values is not None and (scored := values != IGNORED).any():
        is_aligned = subject.kind == "encoder-decoder" or _are_shifted(subject, batch, values)
        real = real & (scored if is_aligned else moved_left(scored))
    elif isinstance(types, Tensor) and types.shape == real.shape:
        types = types.cpu()
        answer = ((types != moved_right(types)) & moved_right(real) & real).cumsum(1) > 0
        real = real & moved_left(answer) if answer.any() else real
    if ids.is_floating_point():
        return real
    placeholder = torch.isin(ids, torch.tensor(subject.config.token_ids(*PLACEHOLDERS), dtype=torch.long))
    return real & ~(placeholder & moved_left(placeholder))


def token_labels(subject: Subject, batch: Batch) -> Tensor | None:
    fields = batch.arguments or {}
    values: Any = next((fields[name] for name in LABEL_NAMES if name in fields), None)
    ids = batch.inputs[subject.sides[-1]]
    fits = isinstance(values, Tensor) and values.shape == ids.shape and not ids.is_floating_point()
    return values.cpu() if fits else None


def _are_shifted(subject: Subject, batch: Batch, values: Tensor) -> bool:
    """Whether a decoder's label stands at the position that predicts it, and not at its own token."""
    if subject.kind != "decoder":
        return False
    ids, scored = batch.inputs["target"], values != IGNORED
    by_content = mostly(values == moved_left(ids), scored) and not mostly(values == ids, scored)
    return "shift_labels" in (batch.arguments or ()) or by_content


def _padded_labels(subject: Subject, batch: Batch, values: Tensor) -> Tensor:
    """Where a label belongs to padding."""
    real = batch.real[subject.sides[-1]]
    if subject.kind != "encoder-decoder" or subject.pad_token_id is None:
        return ~real
    is_pad = values == subject.pad_token_id
    ends_text = subject.pad_token_id in subject.token_ids("eos")
    return ~real | (is_pad & moved_right(is_pad) if ends_text else is_pad)


def _finding(attention: str, cells: Tensor, summary: str, cause: str, severity: Severity = "failed") -> Finding:
    row, position = cells.nonzero()[0].tolist()
    summary = f"{summary} ({int(cells.sum())} of {cells.numel()} positions)"
    return Finding(severity=severity, summary=summary, attention=attention, row=row, query=position, cause=cause)
