"""Runs of a model on changed batches, and how to tell an output that moved from one that was rounded differently."""

import contextlib
import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from maskdec_audit.batches import Batch, End, Outputs, Side
from maskdec_audit.configs import PLACEHOLDERS
from maskdec_audit.errors import AuditError, Imprecise, Inapplicable, NotRun
from maskdec_audit.findings import Finding
from maskdec_audit.instruments import Attention, Instrument, Jitter, Nudge, Survey, Watch
from maskdec_audit.subject import Subject

ROWS = 3
PADDED = " in a padded batch"
SHORT_WINDOW = 64  # masks are measured past a window of up to this many tokens, unasked
MANY_TOKENS, FEW_FEATURES = 256, 1024  # of a batch with more tokens, only about this many features are compared
MOST_WATCHED_PAIRS = 2**22  # of queries and keys: each attention call keeps a few grids of that size
# With these calls a mixture of experts deals its tokens out, so that they set the shapes and with them the rounding.
ROUTING = {"topk", "sort", "argsort", "nonzero", "one_hot", "unique", "bincount", "histc"}


class Change(NamedTuple):
    """How far outputs moved, as [batch, position]."""

    size: Tensor
    relative: Tensor  # to the value itself plus a typical one, so that neither huge nor tiny values mislead

    @classmethod
    def between(cls, before: Tensor, after: Tensor) -> "Change":
        same = (before == after) | (before.isnan() & after.isnan())
        size = (after - before).abs().nan_to_num(math.inf, math.inf).masked_fill(same, 0)
        magnitude = before.abs().nan_to_num(0, 0)
        sample = magnitude[..., :: max(1, before.shape[-1] // 512)]
        typical = sample[sample > 0].median().nan_to_num(1)
        return cls(size.amax(-1), (size / (magnitude + typical)).amax(-1))


class Probe:
    """A model with one batch that it runs on, `plain`, and what is known about its rounding."""

    plain: Batch
    plain_outputs: Outputs
    rows: int
    lengths: dict[Side, int]

    def __init__(self, subject: Subject, survey: Survey) -> None:
        self.subject, self.survey = subject, survey
        self.always: tuple[Instrument, ...] = ()
        self.layers: dict[Any, list[Any]] = {}  # as found so far, by the shapes of the batch
        self.generator = torch.Generator().manual_seed(0)
        # Ids that may be padding, in a model that is not told about it. Many models take id 0 for that.
        is_told = subject.config or subject.mask_names or subject.pad_token_id is not None
        self.suspects = [] if is_told else list(dict.fromkeys([*sorted(survey.compared)[:3], 0]))
        reserved = {subject.pad_token_id, *subject.token_ids(*PLACEHOLDERS)}
        tokens = [token for token in range(min(subject.vocab_size or 3, 20_000)) if token not in reserved]
        ordinary = [token for token in tokens if token not in (0, *self.suspects)]
        self.tokens = torch.tensor(ordinary if len(ordinary) > 1 else tokens)
        if len(self.tokens) < 2:
            raise AuditError("an audit needs a vocabulary with two tokens besides padding")

    def start(self, plain: Batch) -> "Probe":
        self.plain, self.rows = plain, plain.size
        self.lengths = {side: real.shape[1] for side, real in plain.real.items()}
        self.plain_outputs = self.run(plain)
        return self

    @property
    def given(self) -> bool:
        """Whether the batch is the user's. It is then the only one that the model is called with."""
        return self.plain.arguments is not None

    def under(self, instrument: Instrument) -> "Probe":
        """A fresh probe on the same batch, with an instrument in every run. The model's mode may have changed."""
        probe = Probe(self.subject, self.survey)
        probe.always = (*self.always, instrument)
        return probe.start(self.plain)

    def at_lengths(self, lengths: dict[Side, int]) -> "Probe":
        """A probe on a batch of other lengths, which keeps what this one has measured."""
        probe = copy.copy(self)
        probe.lengths = self.lengths | lengths
        return probe.start(probe.batch(self.rows if self.rows * max(lengths.values()) <= MANY_TOKENS else 1))

    def past_short_windows(self) -> "Probe":
        longest = max((size + 4 for size in self.subject.config.windows if size <= SHORT_WINDOW), default=0)
        extra = min(longest, self.subject.config.max_length) - max(self.lengths.values())
        lengths = {side: length + extra for side, length in self.lengths.items()}
        return self if self.given or extra <= 0 else self.at_lengths(lengths)

    def batch(self, rows: int | None = None) -> Batch:
        shapes = {side: (rows or self.rows, length) for side, length in self.lengths.items()}
        return Batch(
            inputs={side: self.tokens[self._random(len(self.tokens), shape)] for side, shape in shapes.items()},
            real={side: torch.ones(shape, dtype=torch.bool) for side, shape in shapes.items()},
        )

    def in_variants(self, attempt: Callable[[Batch], Finding | None], end: End = "right") -> Iterator[Finding]:
        """The first that `attempt` finds. Libraries take one path with padding, one without, and one with no mask."""
        batches = {"": self.plain}
        for side in () if self.given else filter(self.can_pad, self.lengths):
            batches[PADDED] = self.padded(batches.get(PADDED) or self.batch(), side, 1, end)
        if not self.given and self.subject.config:
            batches[" when no attention_mask is passed"] = replace(self.batch(), send_masks=False)
        for when, batch in batches.items():
            try:
                if found := attempt(batch):
                    yield replace(found, summary=found.summary + when)
                    return
            except NotRun as stop:  # a model may demand its mask, and trouble with padding is for its check to report
                if not when or isinstance(stop, Imprecise):
                    raise

    def _random(self, below: int, shape: tuple[int, ...]) -> Tensor:
        return torch.randint(below, shape, generator=self.generator)

    def changed(self, batch: Batch, side: Side, where: Tensor) -> Batch:
        """The batch with another token, or other numbers, at each position in `where`."""
        inputs, length = batch.inputs[side], batch.real[side].shape[1]
        if inputs.is_floating_point():  # a position of a model that shortens its input has several frames
            positions = (torch.arange(inputs.shape[1]) // round(inputs.shape[1] / length)).clamp(max=length - 1)
            where = where.expand(batch.size, length)[:, positions][(..., *[None] * (inputs.ndim - 2))]
            noise = torch.randn(inputs.shape, generator=self.generator) * (float(inputs.float().std()) or 1)
            return batch.with_side(side, torch.where(where, inputs + noise.to(inputs.dtype), inputs))
        step = 1 + self._random(len(self.tokens) - 1, inputs.shape)
        others = self.tokens[(torch.searchsorted(self.tokens, inputs.contiguous()) + step) % len(self.tokens)]
        return batch.with_side(side, torch.where(where, others, inputs))

    def can_pad(self, side: Side) -> bool:
        return side in self.subject.mask_names or self.subject.pad_token_id is not None

    def padded(self, batch: Batch, side: Side, count: int, end: End, rows: Any = ..., pad_id: bool = True) -> Batch:
        """The batch with `count` positions at one end turned into padding.

        With `pad_id=False`, padding that a mask can mark keeps its ordinary ids. It can then be changed without
        disturbing a model, such as RoBERTa, that counts positions by the pad id. A head that pools may need that id.
        """
        real = batch.real[side].clone()
        real[rows, slice(None, count) if end == "left" else slice(-count, None)] = False
        ids, pad = batch.inputs[side], self.subject.pad_token_id
        if pad is None or (not pad_id and side in self.subject.mask_names and "pooled" not in self.plain_outputs):
            return batch.with_side(side, ids, real)
        batch = batch.with_side(side, ids.masked_fill(~real, pad), real)
        return batch if pad_id else replace(batch, fixed={side: ~real})

    def call(
        self, batch: Batch, *instruments: Instrument, seed: int = 0, call: Callable[..., Any] | None = None
    ) -> Any:
        """`call` takes the batch, where the model is not to be called as usual."""
        # The same random numbers at each call, for whatever draws them in evaluation mode too.
        torch.default_generator.manual_seed(seed)
        if not seed:
            self.subject.rewind()
        with _explained(batch), contextlib.ExitStack() as stack:
            if instruments := (*self.always, *instruments):
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            for each in instruments:
                stack.enter_context(each)
            self.subject.tapped.clear()
            return (call or self.subject.call)(batch)

    def run(self, batch: Batch, *instruments: Instrument, seed: int = 0) -> Outputs:
        """Any instrument turns fused kernels off, so a run to be compared with a nudged one gets one too."""
        instruments = instruments or ((Instrument(),) if batch.fixed else ())
        return self.read(self.call(batch, *instruments, seed=seed), batch)

    def read(self, result: Any, batch: Batch) -> Outputs:
        with _explained(batch):
            return {name: self.features(each) for name, each in self.subject.read(result, batch).items()}

    def features(self, values: Tensor) -> Tensor:
        values = values.detach().flatten(2)
        if self.rows * max(self.lengths.values()) > MANY_TOKENS:  # all logits of a long batch can take gigabytes
            values = values[..., :: math.ceil(values.shape[-1] / FEW_FEATURES)]
        return values.to("cpu", torch.float32, copy=True)

    def run_finite(self, batch: Batch) -> Outputs:
        outputs, real = self.run(batch), batch.real_outputs
        if any(output[real[name]].isnan().any() for name, output in outputs.items()):
            raise NotRun("the outputs at real positions are NaN, so they cannot be compared")
        return outputs

    def disturbed(self, batch: Batch, side: Side, keys: Tensor, *instruments: Instrument) -> Outputs:
        """The outputs after a change to the tokens in `keys`. One whose id is fixed gets another embedding."""
        if side not in batch.fixed:
            return self.run(self.changed(batch, side, keys), *instruments)
        changed, under_id = self.changed(batch, side, keys & ~batch.fixed[side]), keys & batch.fixed[side]
        nudge = Nudge(changed.inputs[side], under_id, self.generator)
        outputs = self.run(changed, *instruments, nudge)
        if under_id.any() and not nudge.applied:
            raise NotRun("the token ids never reach a torch embedding, so a token cannot be changed under its id")
        return outputs

    @cached_property
    def embedded(self) -> list[Side]:
        """The sides whose tokens can be changed under their ids."""
        sides = {side: ids for side, ids in self.plain.inputs.items() if not ids.is_floating_point()}
        nudges = {side: Nudge(ids, torch.zeros_like(ids), self.generator) for side, ids in sides.items()}
        self.run(self.plain, *nudges.values())
        return [side for side, nudge in nudges.items() if nudge.applied]

    def keeping_ids(self, batch: Batch) -> Batch:
        """For masks that follow the tokens, and that other ids might open or shut."""
        return replace(batch, fixed=batch.fixed | {side: torch.ones_like(batch.real[side]) for side in self.embedded})

    def watch(self, batch: Batch, *sides: Any, row: int = 0, with_others: bool = False) -> list[Attention]:
        """The attention calls on one row of the batch: all, or those whose shape fits the queries' and keys' sides."""
        if batch.arguments is None and not with_others:
            batch, watch = batch.rows(slice(row, row + 1)), Watch()
        elif max(self.lengths.values()) ** 2 <= MOST_WATCHED_PAIRS:  # a collator's arguments cannot be cut into rows
            watch = Watch(row, batch.size)
        else:
            return []
        self.run(batch, watch)
        shape = tuple(batch.real_outputs[side].shape[1] for side in sides)
        return [call for call in watch.calls if not sides or call.allowed.shape == shape]

    @property
    def sides_differ(self) -> bool:
        """Whether an attention call's shape tells which stack made it."""
        return len(set(self.lengths.values())) == len(self.lengths)

    def drift(self, outputs: Outputs) -> float:
        """How far these outputs for the plain batch lie from the first ones."""
        changes = (Change.between(self.plain_outputs[name], outputs[name]) for name in outputs)
        return max(float(change.relative.max()) for change in changes)

    @cached_property
    def tolerance(self) -> float:
        """The relative change that rounding alone may cause, as when a batch of another shape takes another kernel."""
        jitter = Jitter()
        noise = self.drift(self.run(self.plain, jitter))
        return max(4 * noise, 2**-18) if jitter.applied and math.isfinite(noise) else 2**-12

    @cached_property
    def noise(self) -> float:
        """Between two runs on one input: some GPU kernels sum in another order each time."""
        again = partial(self.run, self.plain)
        return self.drift(again()) and max(self.drift(again()) for _ in range(4))

    @cached_property
    def random(self) -> bool:
        return self.drift(self.run(self.plain, seed=1)) > self.tolerance

    @property
    def exact(self) -> bool:
        """Whether rounding is the same whatever the tokens, so that an output moves only if it depends on them."""
        return not (self.survey.names & ROUTING or self.noise)

    def moved(self, change: Change) -> Tensor:
        return change.size > 0 if self.exact else change.relative > self.tolerance

    @cached_property
    def context_effect(self) -> float:
        """The relative change that other tokens cause at a position: what a leak could look like."""
        batch, last = self.plain, self.subject.sides[-1]
        for side in self.subject.sides[:-1]:
            batch = self.changed(batch, side, ~batch.fixed.get(side, torch.tensor(False)))
        after = self.disturbed(batch, last, torch.arange(self.lengths[last]) % 2 == 0)
        name = last if last in after else "pooled"
        relative = Change.between(self.plain_outputs[name], after[name]).relative
        return float(relative[:, 1::2].max() if relative.shape[1] > 1 else relative.max())

    def require_repeatable(self) -> None:
        if self.noise and not (self.noise <= self.tolerance and 16 * self.noise < self.context_effect):
            raise NotRun("the model gives different outputs for the same input")

    def require_comparable(self) -> None:
        """Stop a check that compares batches of different shapes where it could not tell a fault from noise."""
        if self.random:
            raise Inapplicable("the model draws random numbers, so batches of different shapes cannot be compared")
        self.require_signal()

    def require_signal(self) -> None:
        if self.context_effect == 0:
            raise NotRun("no output depends on another position, so no mask mistake could show")
        if self.context_effect < 2 * self.tolerance:
            raise Imprecise("in this precision, rounding moves the outputs nearly as much as other tokens do")


@contextlib.contextmanager
def _explained(batch: Batch) -> Iterator[None]:
    """Whatever the model raises stops one check, not the audit."""
    try:
        yield
    except Exception as error:
        shapes = " and ".join(str(list(inputs.shape)) for inputs in batch.inputs.values())
        raised = "" if isinstance(error, AuditError) else f"it raised {type(error).__name__}: "
        raise NotRun(f"on input of shape {shapes} {raised}{' '.join(str(error).split())[:300].rstrip('.')}") from error
