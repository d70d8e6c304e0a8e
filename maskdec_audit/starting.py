"""From a model, and perhaps a batch, to a probe that runs."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch

from maskdec_audit.batches import Batch
from maskdec_audit.collated import fields_of, landmarks, read_collated
from maskdec_audit.errors import AuditError, NotRun
from maskdec_audit.instruments import NoDropout
from maskdec_audit.layers import find_layers, tapped
from maskdec_audit.probe import ROWS, Probe
from maskdec_audit.subject import Subject

CALLING_CONVENTION = (
    "A model is called with token ids [batch, length] (source, then target, for an encoder-decoder), and with 0/1 "
    "masks if it has parameters named attention_mask or decoder_attention_mask. It returns [batch, length, features]. "
    "For any other input, pass batch="
)


@contextlib.contextmanager
def probing(model: Any, batch: Any = None, documents: Any = None, length: int = 8, **told: Any) -> Iterator[Probe]:
    """`told` holds what the user says of the model, for `Subject`."""
    fields = {} if batch is None else fields_of(batch)
    with Subject(model, fields, **told) as subject:
        probe = _on_random_ids(subject, length) if batch is None else _on_batch(subject, fields, documents)
        last = subject.sides[-1]
        with contextlib.suppress(NotRun):
            _tell_pooled_from_positions(probe)
            if probe.random:
                probe = probe.under(NoDropout())
            if last not in probe.plain_outputs:  # the last layer's states stand in, beside the pooled output
                for layer in [each for each in find_layers(probe, probe.plain) if each.side == last][-1:]:
                    subject.enter_context(tapped(probe, layer))
                    probe.start(probe.plain)
        yield probe


def _on_random_ids(subject: Subject, length: int) -> Probe:
    # Mask bugs crash on some shapes and pass silently on others. The silent ones are those to audit.
    for rows, shorter in ((ROWS, 1), (ROWS, 0), (1, 1), (1, 0)):
        lengths = {side: length - shorter * index for index, side in enumerate(subject.sides)}
        ids = {side: (torch.arange(rows * size) % 4 == 1).view(rows, size).long() for side, size in lengths.items()}
        survey = subject.survey(Batch(ids, {side: each >= 0 for side, each in ids.items()}))
        subject.vocab_size = subject.vocab_size or survey.vocab_size
        if not subject.vocab_size:
            raise AuditError(
                f"{subject.name} has no config or embedding that tells its vocab_size; pass that, or batch="
            )
        probe = Probe(subject, survey)
        probe.rows, probe.lengths = rows, lengths
        try:
            return probe.start(probe.batch())
        except NotRun as error:
            failure = error
    raise AuditError(f"{subject.name} cannot be audited: {failure}. {CALLING_CONVENTION}") from failure.__cause__


def _on_batch(subject: Subject, fields: Mapping[str, Any], documents: Any) -> Probe:
    batch = read_collated(subject, fields, documents)
    survey = subject.survey(batch)
    if survey.convolves_input:
        subject.features_first = True
        batch = read_collated(subject, fields, documents)
    ids = [int(each.max()) + 1 for each in batch.inputs.values() if not each.is_floating_point()]
    subject.vocab_size = subject.vocab_size or survey.vocab_size or min(ids, default=None)
    probe = Probe(subject, survey)
    try:
        batch = _by_output_position(probe, batch)
        if not (batch.labels_alone and _reads_labels(probe, batch)):
            probe.start(replace(batch, labels_alone=False))
        return probe.start(replace(probe.plain, fixed=landmarks(subject, batch, survey.compared, probe.embedded)))
    except NotRun as failure:
        raise AuditError(f"{subject.name} does not run on this batch: {failure}") from failure.__cause__


def _reads_labels(probe: Probe, batch: Batch) -> bool:
    """Whether a model that gets labels alone feeds them to its decoder. FSMT feeds it the source."""
    with contextlib.suppress(NotRun):
        return probe.start(batch).drift(probe.disturbed(batch, "target", batch.real["target"])) > 0
    return False


def _by_output_position(probe: Probe, batch: Batch) -> Batch:
    """Where a model shortens its floats, as speech encoders do, a position is the frames that make one output."""
    floats = {side: batch.real[side] for side, inputs in batch.inputs.items() if inputs.is_floating_point()}
    for _, side, value in probe.subject.returned(probe.call(batch), batch) if floats else ():
        if value.ndim > 2 and side in floats:
            real, length = floats.pop(side), value.shape[1]
            stride = round(real.shape[1] / length)
            if 1 < length < real.shape[1] and abs(real.shape[1] / stride - length) <= 2:
                firsts = (torch.arange(length) * stride).clamp(max=real.shape[1] - 1)
                batch = batch.with_side(side, batch.inputs[side], real[:, firsts])
    return batch


def _tell_pooled_from_positions(probe: Probe) -> None:
    """An output [batch, 8] for 8 tokens is pooled if it keeps its shape for 7."""
    side = probe.subject.sides[-1]
    length = probe.lengths[side]
    if side in probe.plain_outputs and probe.plain_outputs[side].shape[-1] == 1:
        with contextlib.suppress(NotRun):
            if side not in probe.run(probe.plain.picked(side, torch.arange(length - 1).expand(probe.rows, -1))):
                probe.subject.pooled_width = length
                probe.start(probe.plain)
