"""Read what a collator made: its ids, which of them are padding, and which document each belongs to."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from maskdec_audit.subject import ID_NAMES, MASK_NAMES, Batch, Side, Subject
from modeling_maskdec.errors import MaskDecError

IGNORED = -100  # the label of a position without a loss
LABEL_NAMES = ("labels", "shift_labels")
POSITION_NAMES = ("position_ids", "decoder_position_ids")


def read_collated(subject: Subject, collated: Any, documents: Any) -> Batch:
    if not isinstance(collated, Mapping):
        raise MaskDecError(f"batch must be the dict that your collator made, not {type(collated).__name__}")
    fields = {name: _as_tensor(name, value) for name, value in collated.items() if value is not None}
    if subject.kind == "encoder-decoder" and "decoder_input_ids" not in fields and "labels" in fields:
        fields["decoder_input_ids"] = _decoder_input_ids(subject, fields["labels"])
    labels = {name: fields.pop(name) for name in LABEL_NAMES if name in fields}

    ids, real, numbers = {}, {}, {}
    told = _told_documents(subject, documents)
    for side, ids_name, mask_name, positions in zip(subject.sides, ID_NAMES, MASK_NAMES, POSITION_NAMES, strict=False):
        ids[side] = _checked_ids(subject, ids_name, fields.pop(ids_name, None))
        mask = _token_mask(mask_name, fields.get(mask_name), ids[side])
        side_labels = labels.get("labels") if side == subject.sides[-1] else None
        real[side] = mask != 0 if mask is not None else ~_unmarked_padding(subject, side, ids[side], side_labels)
        marks: Tensor | None
        if side in told:
            marks = _like(ids[side], "documents", told[side])
        else:
            marks = _document_marks(fields, positions, mask, ids[side], real[side])
        if marks is not None and (numbered := _numbered(marks, real[side])).any():
            numbers[side] = numbered
    return Batch(ids, real, arguments=fields, documents=numbers, labels=labels)


def _as_tensor(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray | list) and name in (*ID_NAMES, *MASK_NAMES, *POSITION_NAMES, *LABEL_NAMES):
        try:
            return torch.as_tensor(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise MaskDecError(f"{name} is not a tensor, nor rows of numbers of one length; pad it first") from error
    return torch.as_tensor(value) if isinstance(value, np.ndarray) and value.dtype.kind in "bif" else value


def _checked_ids(subject: Subject, name: str, ids: Any) -> Tensor:
    if ids is None:
        raise MaskDecError(f"the batch holds no {name}{' and no labels' if name == 'decoder_input_ids' else ''}")
    if not isinstance(ids, Tensor) or ids.ndim != 2 or ids.is_floating_point() or not ids.numel():
        raise MaskDecError(f"{name} must be a tensor of integers with the shape [batch, length]")
    return ids.cpu().long()


def _decoder_input_ids(subject: Subject, labels: Tensor) -> Tensor:
    """What a transformers model makes of labels that come alone."""
    if prepare := getattr(subject.model, "prepare_decoder_input_ids_from_labels", None):
        return prepare(labels)
    start = subject.token_ids("decoder_start")
    if not start or subject.pad_token_id is None:
        raise MaskDecError("the batch needs decoder_input_ids, since the model does not say how labels become them")
    shifted = torch.cat([torch.full_like(labels[:, :1], start[0]), labels[:, :-1]], dim=1)
    return shifted.masked_fill(shifted == IGNORED, subject.pad_token_id)


def _like(ids: Tensor, name: str, values: Any) -> Tensor:
    """One value for each token. A single row serves for all."""
    try:
        return torch.as_tensor(values).cpu().expand_as(ids)
    except (ValueError, TypeError, RuntimeError) as error:
        raise MaskDecError(f"{name} must hold one number for each token, in the shape {list(ids.shape)}") from error


def _token_mask(name: str, mask: Any, ids: Tensor) -> Tensor | None:
    """A mask of one value for each token. One over pairs of tokens is under test, and does not define the padding."""
    return _like(ids, name, mask) if isinstance(mask, Tensor) and mask.ndim <= 2 else None


def _unmarked_padding(subject: Subject, side: Side, ids: Tensor, labels: Tensor | None) -> Tensor:
    """Where no mask tells: the runs of pad ids at the ends of each row, less those that also start or end a text."""
    if subject.pad_token_id is None:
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
        raise MaskDecError("for an encoder-decoder, documents must be a tuple of two: the source's and the target's")
    return dict(zip(subject.sides, documents, strict=True))


def _document_marks(
    fields: dict[str, Any], positions_name: str, mask: Tensor | None, ids: Tensor, real: Tensor
) -> Tensor | None:
    """A value for each token that is the same within a document, from the first field that shows two documents."""
    candidates = []
    if isinstance(positions := fields.get(positions_name), Tensor):
        positions = _like(ids, positions_name, positions[0] if positions.ndim == 3 else positions)
        restarts = torch.zeros_like(real)
        restarts[:, 1:] = (positions.diff() <= 0) & real[:, 1:]
        candidates.append(restarts.cumsum(1))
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
