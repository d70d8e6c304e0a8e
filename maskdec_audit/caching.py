"""Checks that decoding with a cache gives what one full pass gives."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from maskdec_audit import causes
from maskdec_audit.batches import Batch, Outputs
from maskdec_audit.errors import Inapplicable, NotRun
from maskdec_audit.findings import Finding
from maskdec_audit.probe import PADDED, Probe
from maskdec_audit.reach import first_mismatch

Step = Callable[..., tuple[Any, Any]]  # from the new inputs and the cache so far, to their outputs and the next cache
LONGEST_WINDOW = 4096  # a full pass past a longer one may need more memory than the model does
STEPS_PAST_WINDOW = 8


def cache(step: Step | None, may_stop: Tensor, probe: Probe) -> Iterator[Finding]:
    """`may_stop` tells at which positions no earlier query is meant to see a later key."""
    _require_cache(probe, step)
    length, side = probe.lengths[probe.subject.sides[-1]], probe.subject.sides[0]
    stops = [stop for stop in range(1, length) if may_stop[stop]]
    if not (stops := [stop for stop in stops if stop >= 3][-16:] or stops):
        raise (NotRun if step else Inapplicable)("by `expect`, the outputs so far always depend on later input")
    batches = {"": probe.plain}
    if step is None and len(stops) == length - stops[0]:  # padding would move the ends of chunks
        padded = probe.padded(probe.batch(), side, 2, "left" if side == "target" else "right", pad_id=False)
        batches[PADDED] = replace(padded, fixed={})
    for when, batch in batches.items():
        if found := _against_full_pass(probe, batch, stops, step):
            yield replace(found, summary=found.summary + when)
            return


def cache_window(probe: Probe) -> Iterator[Finding]:
    _require_cache(probe, None)
    for window in probe.subject.config.windows:
        longer = past_window(probe, window)
        length = longer.lengths["target"]
        # First the steps cross the edge of the window, and then the prompt does.
        for prompt in (max(1, window - 3), length - 4):
            if found := _against_full_pass(longer, longer.plain, list(range(prompt, length)), None):
                cause = causes.CACHE_WINDOW if found.query >= window else found.cause
                yield replace(found, summary=f"with a window of {window} tokens, {found.summary}", cause=cause)
                return


def past_window(probe: Probe, window: int) -> Probe:
    side = probe.subject.sides[-1]
    if window > max(LONGEST_WINDOW, probe.lengths[side]):
        raise NotRun(f"a window of {window:,} tokens is too long to cross unasked; use --tiny, or raise the length")
    return probe.at_lengths({side: min(window + STEPS_PAST_WINDOW, probe.subject.config.max_length)})


def _require_cache(probe: Probe, step: Step | None) -> None:
    if step is None and not (probe.subject.config and probe.subject.takes("use_cache")):
        raise Inapplicable("it is no transformers model with a cache; to test a cache of your own, pass step=")
    probe.require_comparable()


def _against_full_pass(probe: Probe, batch: Batch, stops: list[int], step: Step | None) -> Finding | None:
    """Where cached decoding first departs from a full pass."""
    side = probe.subject.sides[-1]
    # A step of the user's gets no mask, so only rows without padding can be compared.
    whole = torch.stack([real.all(1) | (step is None) for real in batch.real.values()]).all(0)
    if not whole.any():
        raise NotRun("every row holds padding, and step= is called without masks")

    def compared(stops: list[int]) -> Finding | None:
        def both() -> tuple[Outputs, Outputs]:
            return probe.run_finite(batch), {side: _stepwise(probe, batch, stops, step)}

        found = first_mismatch(probe, both, {side: batch.real[side] & whole[:, None]})
        summary = "cached decoding differs from a full pass"
        return found and replace(found, summary=summary, cause=causes.of_cache(found.query, stops))

    stops, batch = [*stops, probe.lengths[side]], replace(batch, fixed={})
    try:  # the first step takes two tokens at once, where a misaligned mask shows
        return compared(stops[:1] + stops[2:] if len(stops) > 2 and stops[1] == stops[0] + 1 else stops)
    except NotRun:  # a cache may insist on one
        return compared(stops)


def _stepwise(probe: Probe, batch: Batch, stops: list[int], step: Step | None) -> Tensor:
    subject, side = probe.subject, probe.subject.sides[-1]
    stride = round(batch.inputs[side].shape[1] / probe.lengths[side])
    pieces, state = [], None
    for start, stop in zip([0, *stops], stops, strict=False):
        new = batch.with_side(side, batch.inputs[side][:, start * stride : stop * stride], batch.real[side][:, :stop])
        if step:
            result, state = probe.call(new, call=lambda new, state=state: _pair(step(*subject.inputs(new), state)))
        else:
            result = probe.call(new, call=partial(_transformers_step, probe, state))
            state = _cache_in(probe, result)
        outputs = probe.read(result, new.with_side(side, new.inputs[side], new.real[side][:, start:]))
        if side not in outputs:
            raise NotRun(f"a step of {stop - start} positions did not return an output for each")
        pieces.append(outputs[side])
    return torch.cat(pieces, dim=1)


def _pair(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple) or len(result) != 2:
        raise TypeError("step must return the outputs and the cache, as a tuple of two")
    return result


def _transformers_step(probe: Probe, state: dict[str, Any] | None, batch: Batch) -> Any:
    subject = probe.subject
    if state is None:
        return subject.call(batch, use_cache=True)
    attends = subject.config.sizes("num_attention_heads") or "softmax" in probe.survey.names
    if subject.kind == "decoder" and not attends:
        batch = replace(batch, send_masks=False)  # a recurrent state holds no padding, and generate() sends no mask
    model: Any = subject.model
    adapter: Any = getattr(model, "active_peft_config", None)
    if getattr(adapter, "is_prompt_learning", False) and (subject.kind == "decoder" or "PREFIX" in adapter.peft_type):
        # Each call would add PEFT's prompt anew. It is in the cache, so the base model goes on, as in generate().
        real = functional.pad(batch.real["target"], (adapter.num_virtual_tokens, 0), value=True)
        batch, model = batch.with_side("target", batch.inputs["target"], real), model.get_base_model()
    return subject.call(batch, model, use_cache=True, **state)


def _cache_in(probe: Probe, result: Any) -> dict[str, Any]:
    """The cache, under the name that generate() would use, unless the model cannot take that name."""
    fields = dict(result) if isinstance(result, Mapping) else {}
    state = {name: fields[name] for name in ("cache", "past_key_values", "cache_params", "state") if name in fields}
    if not state:
        raise Inapplicable("the model returned no cache")
    if not all(map(probe.subject.takes, state)):
        return {"past_key_values": state.popitem()[1]}
    return state
