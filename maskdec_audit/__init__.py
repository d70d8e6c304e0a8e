"""Measure the masks that any model really applies, and check them. This package needs only torch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from maskdec_audit import caching, labels, leaks, packing, placement, soundness, switches
from maskdec_audit.batches import Kind
from maskdec_audit.configs import Config
from maskdec_audit.errors import AuditError, Imprecise, Inapplicable, NotRun
from maskdec_audit.expectation import Expectation
from maskdec_audit.findings import AuditReport, Check, Finding
from maskdec_audit.instruments import SinglePrecision
from maskdec_audit.masks import LayerMask, MeasuredMasks, measure
from maskdec_audit.probe import Probe
from maskdec_audit.starting import probing

__all__ = ["AuditError", "AuditReport", "LayerMask", "MeasuredMasks", "audit_model", "measure_masks"]

SHORTEST = 7  # room for a prompt, a step of two tokens and a step of one

QUESTIONS = {
    "expect": "does each layer see what it should, and no more?",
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
ADVICE = ("padding side", "empty source", "backends", "packing")  # on the audit's own batches these can only warn


def audit_model(
    model: Callable[..., Any],
    *,
    batch: Any = None,
    documents: Any = None,
    expect: Any = None,
    step: caching.Step | None = None,
    kind: Kind | None = None,
    vocab_size: int | None = None,
    pad_token_id: int | None = None,
    length: int = 8,
) -> AuditReport:
    """Test whether later tokens, padding, other rows or other documents reach a real position, and for other mistakes.

    The model's mode, weights and gradients, and the random states, are left as they were.

    Args:
        model: A transformers model, or any module or function from token ids [batch, length] to outputs
            [batch, length, features] or [batch, features]. An encoder-decoder gets the source's ids and then the
            target's. Parameters named `attention_mask` and `decoder_attention_mask` get masks with 1 at real tokens.
        batch: What your collator made, or one tensor. The audit then tests `model(**batch)` in place of batches of
            its own. The input may be floats [batch, time, features].
        documents: With `batch`, the number of each token's document, in the shape of `input_ids`; for an
            encoder-decoder, a tuple of the source's and the target's. By default, `position_ids` tell.
        expect: What each layer should see: a pattern, a boolean tensor, a FlexAttention `mask_mod` or a `BlockMask`,
            or a list with one for each layer. For an encoder-decoder it describes the decoder, and a dict may describe
            "encoder", "decoder" and "cross".
        step: Your own cached step, `outputs, cache = step(new_inputs, cache)`, whose first cache is None.
        kind: "encoder", "decoder" or "encoder-decoder". A transformers config tells it, and so does `expect`.
        vocab_size: How many token ids there are, where no config or embedding tells.
        pad_token_id: The id that your data is padded with.
        length: The length of the test sequences. Raise it past a window, or to reach a path for long inputs.
    """
    if length < SHORTEST:
        raise AuditError(f"length must be at least {SHORTEST}, not {length}")
    if documents is not None and batch is None:
        raise AuditError("documents describes the tokens of a batch, so pass batch too")
    start = partial(probing, model, batch, documents, vocab_size=vocab_size, pad_token_id=pad_token_id, length=length)
    if kind is None and callable(model) and not Config(model):
        if expect is None:
            raise AuditError("with no transformers config, pass kind ('encoder', 'decoder' or 'encoder-decoder')")
        with start(kind=None) as probe:
            is_decoder = probe.subject.kind == "encoder" and Expectation(expect, probe).may_stop(probe).all()
            kind = "decoder" if is_decoder else probe.subject.kind
    with start(kind=kind) as probe:
        checks: dict[str, Check] = {}
        expected = None if expect is None else Expectation(expect, probe)
        for name, experiment in _experiments(probe, expected, step, checks).items():
            checks[name] = _check(name, experiment, probe)
    return AuditReport(probe.subject.name, probe.subject.kind, checks)


def measure_masks(
    model: Callable[..., Any],
    batch: Any = None,
    *,
    kind: Kind | None = None,
    vocab_size: int | None = None,
    pad_token_id: int | None = None,
    length: int | None = None,
) -> MeasuredMasks:
    """What each layer really lets each query see, in evaluation mode. It takes one forward pass for each position.

    The arguments are those of `audit_model`. By default the length is 8, or crosses a short window in the config.
    """
    if length is not None and length < 3:
        raise AuditError(f"length must be at least 3, not {length}")
    with probing(model, batch, None, length or 8, kind=kind, vocab_size=vocab_size, pad_token_id=pad_token_id) as probe:
        try:
            probe.require_repeatable()
            probe = probe if length else probe.past_short_windows()
            masks = measure(probe, probe.plain if probe.given else probe.plain.rows(slice(1)))
            if not (masks.layers or masks.outside):
                raise NotRun("it gives no output for each position, and its layers are out of sight")
            return masks
        except NotRun as reason:
            raise AuditError(f"the masks of {probe.subject.name} cannot be measured: {reason}") from reason.__cause__


def _experiments(
    probe: Probe, expected: Expectation | None, step: caching.Step | None, checks: dict[str, Check]
) -> dict[str, switches.Experiment]:
    kind, own = probe.subject.kind, not probe.given
    may_stop = expected.may_stop(probe) if expected else torch.ones(probe.lengths[probe.subject.sides[-1]]).bool()
    has_target, has_both = kind != "encoder", kind == "encoder-decoder"
    cross_is_expected = expected is not None and "cross" in dict(expected.listed)
    # A mask may be meant to show later tokens, but never to a position that is trained to predict them.
    is_causal = has_target and (bool(may_stop.all()) or labels.token_labels(probe.subject, probe.plain) is not None)
    leak_checks: list[tuple[str, Any, Any]] = [
        ("expect", expected and expected.check, expected),
        ("packing", packing.packed_batch, probe.given),
        ("future", leaks.future, is_causal),
        ("padding", leaks.padding, True),
    ]
    in_training = [*(experiment for _, experiment, applies in leak_checks if applies), leaks.other_rows]
    table = [
        *leak_checks,
        ("padding amount", placement.padding_amount, True),
        ("batch", leaks.rows, True),
        ("training", partial(switches.training, in_training, checks), True),
        ("source", soundness.source, has_both),
        ("cache", partial(caching.cache, step, may_stop), step or (own and has_target)),
        ("cache window", caching.cache_window, own and is_causal and probe.subject.config.windows),
        ("finite", soundness.finite, True),
        ("hidden tokens", soundness.hidden_tokens, own),
        ("hidden keys", partial(soundness.hidden_keys, cross_is_expected), own and is_causal),
        ("padding side", placement.padding_side, True),
        ("empty source", leaks.empty_source, own and has_both),
        ("backends", switches.backends, own),
        ("packing", packing.ways_to_pack, own and kind == "decoder"),
        ("labels", labels.labels, probe.given),
    ]
    return {name: experiment for name, experiment, applies in table if applies}


def _check(name: str, experiment: switches.Experiment, probe: Probe) -> Check:
    findings: list[Finding] = []
    reason, required, probe.subject.notes = None, probe.given or name not in ADVICE, []
    try:
        if name not in NO_COMPARISON:
            probe.require_repeatable()
        try:
            findings.extend(experiment(probe))  # it keeps those found before a stop
        except Imprecise:
            probe.subject.notes.append("it ran in float32, since the model's own rounding could hide a fault")
            findings[:] = experiment(probe.under(SinglePrecision()))
        if name not in NO_COMPARISON and not findings and probe.context_effect == 0:
            probe.require_signal()
    except NotRun as stop:
        reason, required = str(stop), required and not isinstance(stop, Inapplicable)
    named = tuple(replace(finding, check=name, row=finding.row if probe.given else None) for finding in findings)
    return Check(name, QUESTIONS[name], named, reason, required, "; ".join(dict.fromkeys(probe.subject.notes)))
