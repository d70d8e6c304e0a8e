"""Read what a collator made: its inputs, which of them are padding, and which document each belongs to."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from maskdec_audit.batches import IGNORED, LENGTHS, Batch, Side, at_boundary, moved_right
from maskdec_audit.configs import PLACEHOLDERS
from maskdec_audit.errors import AuditError
from maskdec_audit.subject import ID_NAMES, MASK_NAMES, Subject

LABEL_NAMES = ("shift_labels", "labels", "targets")
POSITION_NAMES = ("position_ids", "decoder_position_ids")


def fields_of(collated: Any) -> dict[str, Any]:
    """A lone tensor is the model's first argument."""
    if hasattr(collated, "shape"):
        collated = {ID_NAMES[0]: collated}
    if not isinstance(collated, Mapping):
        raise AuditError(f"batch must be the dict that your collator made, or a tensor, not {type(collated).__name__}")
    return {name: _as_tensor(name, value) for name, value in collated.items() if value is not None}


def read_collated(subject: Subject, collated: Mapping[str, Any], documents: Any) -> Batch:
    fields, labels = dict(collated), collated.get("labels")
    inputs, real, numbers, labels_alone = {}, {}, {}, False
    told = _told_documents(subject, documents)
    for side, ids_name, mask_name, positions in zip(subject.sides, ID_NAMES, MASK_NAMES, POSITION_NAMES, strict=False):
        name = _input_name(subject, fields, ids_name)
        if name is None and ids_name == ID_NAMES[1] and isinstance(labels, Tensor):
            name, fields[ids_name], labels_alone = ids_name, _decoder_input_ids(subject, labels), True
        if name is None:
            raise AuditError(f"the batch holds no {ids_name}, and nothing under a name that the model takes first")
        subject.input_names[side], inputs[side] = name, _checked_input(subject, name, fields.pop(name))
        grid = inputs[side].flatten(2)[..., 0] if inputs[side].ndim > 2 else inputs[side]
        mask = _token_mask(fields, mask_name, grid)
        side_labels = labels if side == subject.sides[-1] else None
        real[side] = mask != 0 if mask is not None else ~_unmarked_padding(subject, side, grid, side_labels)
        marks = _like(grid, "documents", told[side]) if side in told else None
        marks = _document_marks(fields, positions, mask, grid, real[side]) if marks is None else marks
        if marks is not None and (numbered := _numbered(marks, real[side])).any():
            numbers[side] = numbered
    return Batch(inputs, real, arguments=fields, documents=numbers, labels_alone=labels_alone)


def landmarks(subject: Subject, batch: Batch, compared: Collection[int], embedded: list[Side]) -> dict[Side, Tensor]:
    """The ids that must stay: padding, special ones, and the ends of each document, which may be separators."""
    special = [*subject.config.token_ids("pad", "bos", "eos", "sep", *PLACEHOLDERS), *compared]
    fixed = {}
    for side in embedded:
        fixed[side] = ~batch.real[side] | torch.isin(batch.inputs[side], torch.tensor(special, dtype=torch.long))
        if side in batch.documents:
            fixed[side] |= at_boundary(batch.documents[side])
    return fixed


def _as_tensor(name: str, value: Any) -> Any:
    is_array = getattr(getattr(value, "dtype", None), "kind", "") in ("b", "i", "f")  # numpy's
    if is_array or (isinstance(value, list) and name in (*ID_NAMES, *MASK_NAMES, *POSITION_NAMES, *LABEL_NAMES)):
        try:
            return torch.as_tensor(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise AuditError(f"{name} is not a tensor, nor rows of numbers of one length; pad it first") from error
    return value


def _input_name(subject: Subject, fields: Mapping[str, Any], ids_name: str) -> str | None:
    """The field that holds a side's ids, or else its floats."""
    names = [ids_name, ids_name.replace("input_ids", "inputs_embeds")]
    if ids_name == ID_NAMES[0]:
        names.append(getattr(subject.model, "main_input_name", ids_name))
    if not subject.config:
        floats = [name for name, value in fields.items() if isinstance(value, Tensor) and value.is_floating_point()]
        names += [name for name in (*subject.positional, *floats) if getattr(fields.get(name), "ndim", 0) > 1]
    return next((name for name in names if name in fields and not name.endswith(("mask", *LABEL_NAMES[:2]))), None)


def _checked_input(subject: Subject, name: str, values: Any) -> Tensor:
    is_tensor = isinstance(values, Tensor) and values.numel()
    if is_tensor and values.is_floating_point() and values.ndim > 1:
        return values.detach().cpu().mT if subject.features_first and values.ndim == 3 else values.detach().cpu()
    if not is_tensor or values.ndim != 2:
        raise AuditError(f"{name} must be a tensor of ids [batch, length], or of floats [batch, time, features]")
    return values.cpu().long()


def _decoder_input_ids(subject: Subject, labels: Tensor) -> Tensor:
    """What a model makes of labels that come alone."""
    if prepare := getattr(subject.model, "prepare_decoder_input_ids_from_labels", None):
        return prepare(labels)
    pad = subject.pad_token_id or 0
    start = torch.full_like(labels[:, :1], next(iter(subject.token_ids("decoder_start")), pad))
    return torch.cat([start, labels[:, :-1].masked_fill(labels[:, :-1] == IGNORED, pad)], dim=1)


def _like(ids: Tensor, name: str, values: Any) -> Tensor:
    """One value for each token. A single row serves for all."""
    try:
        return torch.as_tensor(values).cpu().expand_as(ids)
    except (ValueError, TypeError, RuntimeError) as error:
        raise AuditError(f"{name} must hold one number for each token, in the shape {list(ids.shape)}") from error


def _token_mask(fields: Mapping[str, Any], mask_name: str, grid: Tensor) -> Tensor | None:
    """A mask of one value for each token. One over pairs of tokens is under test, and does not define the padding."""
    for name, value in sorted(fields.items(), key=lambda item: item[0] != mask_name):
        is_other = mask_name == MASK_NAMES[0] and isinstance(value, Tensor) and not name.startswith(("tgt", "decoder"))
        if name == mask_name and isinstance(value, Tensor) and value.ndim <= 2:
            return _like(grid, name, value)
        if is_other and LENGTHS.fullmatch(name) and value.shape == grid.shape[:1]:
            return torch.arange(grid.shape[1]) < value.cpu()[:, None]
        if is_other and (name == "mask" or name.endswith("padding_mask")) and value.shape == grid.shape:
            return value.cpu().bool() == (name == "mask")  # torch's padding masks are True at padding
    return None


def _unmarked_padding(subject: Subject, side: Side, ids: Tensor, labels: Tensor | None) -> Tensor:
    """Where no mask tells: the runs of pad ids at the ends of each row, less those that also start or end a text."""
    if subject.pad_token_id is None or ids.is_floating_point():
        return torch.zeros_like(ids, dtype=torch.bool)
    is_pad = ids == subject.pad_token_id
    unscored = labels.cpu() == IGNORED if labels is not None and labels.shape == ids.shape else None
    if side == "target" and subject.kind == "encoder-decoder":  # its start token is often the pad id
        return _at_end(is_pad if unscored is None else unscored)

    left, right = _at_start(is_pad), _at_end(is_pad)
    if subject.pad_token_id in subject.token_ids("bos", "eos"):
        left &= left.cumsum(1) < left.sum(1, keepdim=True)
        right &= right.cumsum(1) > 1 if unscored is None else _at_end(unscored)
    return left | right


def _at_start(cells: Tensor) -> Tensor:
    return cells.long().cumprod(1).bool()


def _at_end(cells: Tensor) -> Tensor:
    return _at_start(cells.flip(1)).flip(1)


def _told_documents(subject: Subject, documents: Any) -> dict[Side, Any]:
    if documents is None:
        return {}
    if subject.kind != "encoder-decoder":
        return {subject.sides[0]: documents}
    if not (isinstance(documents, tuple) and len(documents) == 2):
        raise AuditError("for an encoder-decoder, documents must be a tuple of two: the source's and the target's")
    return dict(zip(subject.sides, documents, strict=True))


def _document_marks(
    fields: dict[str, Any], positions_name: str, mask: Tensor | None, ids: Tensor, real: Tensor
) -> Tensor | None:
    """A value for each token that is the same within a document, from the first field that shows two documents."""
    candidates = []
    if isinstance(positions := fields.get(positions_name), Tensor):
        positions = _like(ids, positions_name, positions[0] if positions.ndim == 3 else positions)
        candidates.append(((positions <= moved_right(positions)) & real).cumsum(1))
    if mask is not None:  # some collators number the documents in the mask
        candidates.append(mask)
    if positions_name == POSITION_NAMES[0]:
        if "seq_idx" in fields:
            candidates.append(_like(ids, "seq_idx", fields["seq_idx"]))
        if "cu_seq_lens_q" in fields:
            starts = torch.as_tensor(fields["cu_seq_lens_q"]).cpu().flatten()
            candidates.append(torch.bucketize(torch.arange(ids.numel()), starts, right=True).view_as(ids))
    return next((marks for marks in candidates if _numbered(marks, real).any()), None)


def _numbered(marks: Tensor, real: Tensor) -> Tensor:
    """The documents of each row, counted from 0. Padding gets 0."""
    numbers = torch.zeros(marks.shape, dtype=torch.long)
    for row, is_real in enumerate(real):
        numbers[row, is_real] = marks[row, is_real].unique(return_inverse=True)[1]
    return numbers
