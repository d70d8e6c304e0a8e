"""Checks that decoding with a cache gives what one full pass gives."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from maskdec_audit import causes
from maskdec_audit.findings import Finding
from maskdec_audit.leaks import first_mismatch
from maskdec_audit.probe import NotRun, Probe
from maskdec_audit.subject import Batch, Side

LONGEST_WINDOW = 4096  # a full pass past a longer one may need more memory than the model does
STEPS_PAST_WINDOW = 8


def cache(probe: Probe) -> Iterator[Finding]:
    _require_cache(probe)
    side, length = probe.subject.sides[0], probe.lengths["target"]
    prompt = max(3, length - 16)
    padded = probe.padded(probe.batch(), side, 2, "left" if side == "target" else "right", pad_id=False)
    for when, batch in (("", probe.plain), (" in a padded batch", padded)):
        if found := _against_full_pass(probe, batch, prompt):
            summary = f"cached decoding differs from a full pass{when}"
            yield Finding(check="cache", summary=summary, cause=causes.of_cache(found["query"], prompt), **found)
            return


def cache_window(probe: Probe) -> Iterator[Finding]:
    _require_cache(probe)
    for window in probe.subject.windows:
        if window > max(LONGEST_WINDOW, probe.lengths["target"]):
            raise NotRun(f"a window of {window:,} tokens is too long to cross unasked; use --tiny, or raise the length")
        length = min(window + STEPS_PAST_WINDOW, probe.subject.max_length)
        longer = probe.at_lengths({"target": length})
        # First the steps cross the edge of the window, and then the prompt does.
        for prompt in (max(1, window - 3), length - 4):
            if found := _against_full_pass(longer, longer.plain, prompt):
                past = found["query"] >= window
                yield Finding(
                    check="cache window",
                    summary=f"with a window of {window} tokens, cached decoding differs from a full pass",
                    cause=causes.CACHE_WINDOW if past else causes.of_cache(found["query"], prompt),
                    **found,
                )
                return


def _require_cache(probe: Probe) -> None:
    if not (probe.subject.config and probe.subject.takes("use_cache")):
        raise NotRun("only a transformers model has a cache that the audit knows how to pass")
    probe.require_comparable()


def _against_full_pass(probe: Probe, batch: Batch, prompt: int) -> dict[str, Any] | None:
    """Where cached decoding first departs from a full pass."""
    real = batch.real["target"][0]

    def both() -> dict[Side, tuple[Tensor, Tensor]]:
        return {"target": (probe.run_finite(batch)["target"][:, real], _stepwise(probe, batch, prompt)[:, real])}

    return first_mismatch(probe, batch, both)


def _stepwise(probe: Probe, batch: Batch, prompt: int) -> Tensor:
    """A prompt, then two tokens at once (where a misaligned mask shows), then one at a time."""
    pieces, start = [], 0
    is_recurrent = probe.subject.kind == "decoder" and probe.is_without_attention
    state: dict[str, Any] = {}
    for stop in (prompt, *range(prompt + 2, probe.lengths["target"] + 1)):
        step = batch.with_side("target", batch.ids["target"][:, start:stop], batch.real["target"][:, :stop])
        if start and is_recurrent:  # its state holds no padding to hide, and generate() sends it no mask either
            step = replace(step, send_masks=False)
        result = probe.call(step, use_cache=True, **state)
        state = _cache_in(probe, result)
        pieces.append(probe.read(result, step)["target"])
        start = stop
    return torch.cat(pieces, dim=1)


def _cache_in(probe: Probe, result: Any) -> dict[str, Any]:
    """The cache, under the name that generate() would use, unless the model cannot take that name."""
    fields = dict(result) if isinstance(result, Mapping) else {}
    state = {name: fields[name] for name in ("cache", "past_key_values", "cache_params", "state") if name in fields}
    if not state:
        raise NotRun("the model returned no cache")
    if not all(map(probe.subject.takes, state)):
        return {"past_key_values": state.popitem()[1]}
    return state
