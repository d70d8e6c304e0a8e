"""Test any model's masks by what the model does."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from maskdec_audit import caching, given, labels, leaks, packing, soundness, switches
from maskdec_audit.collated import read_collated
from maskdec_audit.findings import AuditReport, Check
from maskdec_audit.modes import evaluating
from maskdec_audit.probe import NotRun, Probe
from maskdec_audit.subject import Kind, Subject
from maskdec_audit.switches import Experiment
from modeling_maskdec.errors import MaskDecError

__all__ = ["AuditReport", "audit_model"]

SHORTEST = 7  # room for a prompt, a step of two tokens and a step of one

QUESTIONS = {
    "future": "are later tokens hidden?",
    "padding": "is padding hidden?",
    "padding amount": "does padding on the right leave the result as it was?",
    "batch": "are the other rows of a batch hidden?",
    "source": "does the output depend on the source?",
    "training": "is all this still hidden in training mode?",
    "cache": "does cached decoding equal a full pass?",
    "cache window": "does it still, past the model's window?",
    "finite": "are all outputs finite?",
    "hidden tokens": "are real tokens visible, whatever their id?",
    "hidden keys": "does the causal mask hide only the future?",
    "padding side": "does padding on the left leave the result as it was?",
    "empty source": "is a source of nothing but padding ignored?",
    "backends": "do eager attention and SDPA agree?",
    "packing": "are documents in one row hidden from each other?",
    "labels": "do the labels leave out padding and document starts?",
}
NO_COMPARISON = ("finite", "labels")  # these checks need no repeatable model


def audit_model(
    model: Callable[..., Any],
    *,
    batch: Mapping[str, Any] | None = None,
    documents: Any = None,
    kind: Kind | None = None,
    vocab_size: int | None = None,
    pad_token_id: int | None = None,
    length: int = 8,
) -> AuditReport:
    """Test whether later tokens, padding, other rows or other documents reach a real position, and for other mistakes.

    The model's mode, weights and gradients, and torch's random state, are left as they were.

    Args:
        model: A transformers text model, or any module or function from token ids [batch, length] to outputs
            [batch, length, features]. An encoder-decoder gets the source's ids and then the target's. Parameters named
            `attention_mask` and `decoder_attention_mask` get masks that hold 1 at real tokens and 0 at padding.
        batch: What your collator made. The audit then tests `model(**batch)` in place of batches of its own.
        documents: With `batch`, the number of each token's document, in the shape of `input_ids`; for an
            encoder-decoder, a tuple of the source's and the target's. By default, `position_ids` tell.
        kind: "encoder", "decoder" or "encoder-decoder". A transformers model's config gives this and the next two.
        vocab_size: How many token ids there are.
        pad_token_id: The id that your data is padded with.
        length: The length of the test sequences. Raise it to reach a path for long inputs.
    """
    if length < SHORTEST:
        raise MaskDecError(f"length must be at least {SHORTEST}, not {length}")
    if documents is not None and batch is None:
        raise MaskDecError("documents describes the tokens of a batch, so pass batch too")
    subject = Subject(model, kind, vocab_size, pad_token_id)
    with evaluating(model), torch.random.fork_rng(devices=[]):
        if batch is None:
            probe, experiments = Probe.on_random_ids(subject, length), _for_random_ids(subject)
        else:
            probe, experiments = Probe.on_batch(subject, read_collated(subject, batch, documents)), _for_batch(subject)
        checks = {name: _check(name, experiment, probe) for name, experiment in experiments.items()}
    return AuditReport(subject.name, subject.kind, checks)


def _for_random_ids(subject: Subject) -> dict[str, Experiment]:
    has_target, has_both = subject.kind != "encoder", subject.kind == "encoder-decoder"
    in_training: list[Experiment] = [*([leaks.future] if has_target else []), leaks.padding, leaks.other_rows]
    table: list[tuple[str, Experiment, bool]] = [
        ("future", leaks.future, has_target),
        ("padding", leaks.padding, True),
        ("padding amount", leaks.padding_amount, True),
        ("batch", leaks.batch, True),
        ("training", partial(switches.training, in_training), True),
        ("source", soundness.source, has_both),
        ("cache", caching.cache, has_target),
        ("cache window", caching.cache_window, has_target and bool(subject.windows)),
        ("finite", soundness.finite, True),
        ("hidden tokens", soundness.hidden_tokens, True),
        ("hidden keys", soundness.hidden_keys, has_target),
        ("padding side", leaks.padding_side, True),
        ("empty source", leaks.empty_source, has_both),
        ("backends", switches.backends, True),
        ("packing", packing.ways_to_pack, subject.kind == "decoder"),
    ]
    return {name: experiment for name, experiment, applies in table if applies}


def _for_batch(subject: Subject) -> dict[str, Experiment]:
    leak_checks: dict[str, Experiment] = {"packing": packing.packed_batch}
    if subject.kind != "encoder":
        leak_checks["future"] = given.future
    leak_checks |= {"padding": given.padding, "batch": given.rows}
    others: dict[str, Experiment] = {"training": partial(switches.training, list(leak_checks.values()))}
    if subject.kind == "encoder-decoder":
        others["source"] = soundness.source
    return leak_checks | others | {"finite": soundness.finite, "labels": labels.labels}


def _check(name: str, experiment: Experiment, probe: Probe) -> Check:
    check = partial(Check, name, QUESTIONS[name])
    required = name == "future" or (name == "packing" and bool(probe.plain.documents))
    findings = []
    try:
        if name not in NO_COMPARISON and not probe.repeatable:
            raise NotRun("the model gives different outputs for the same input")
        for finding in experiment(probe):
            findings.append(finding)  # one by one, to keep those found before a stop
        if name not in NO_COMPARISON and not findings and probe.context_effect == 0:
            probe.require_signal()
    except NotRun as reason:
        return check(tuple(findings), str(reason), required)
    return check(tuple(findings), None, required)
