"""Experiments on a model: change one thing in a batch, and see which outputs move by more than rounding explains."""

import contextlib
import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from maskdec_audit.instruments import Attention, Instrument, Jitter, NoDropout, Nudge, Watch
from maskdec_audit.subject import CALLING_CONVENTION, Batch, Outputs, Side, Subject
from modeling_maskdec.errors import MaskDecError

End = Literal["left", "right"]
ROWS = 3
MOST_KEYS = 16  # a longer sequence has this many positions changed, evenly spread
MANY_TOKENS, FEW_FEATURES = 256, 1024  # of a batch with more tokens, only about this many features are compared
MOST_WATCHED_PAIRS = 2**22  # of queries and keys: each attention call keeps a few grids of that size


class NotRun(Exception):
    """The check cannot go on, for the reason given."""


@dataclass(frozen=True)
class Change:
    """How far outputs moved, as [batch, position] or [query, key]."""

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

    def at(self, position: int) -> float:
        """The relative change at one position, in a typical row."""
        return float(self.relative[:, position].median())


@dataclass(frozen=True)
class Leak:
    batch: Batch
    query_side: Side
    key_side: Side
    size: Tensor  # [query, key]; 0 where nothing leaks
    reach: Tensor  # [query, key]; True where the key moves the query, rightly or not
    keep_ids: bool = False  # the keys were disturbed under their ids

    @property
    def worst(self) -> tuple[int, int]:
        return divmod(int(self.size.argmax()), self.size.shape[1])


class Probe:
    """A model with one batch that it runs on, `plain`, and what is known about its rounding."""

    plain: Batch
    plain_outputs: Outputs
    rows: int
    lengths: dict[Side, int]

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.dropout_off = False
        self.tapped: Outputs = {}  # a layer's output in the last call, to be read in place of the model's
        self.generator = torch.Generator().manual_seed(0)
        # Id 0 is left out, as models that mistake it for padding have a check of their own.
        reserved = {subject.pad_token_id, *subject.token_ids("image", "video", "audio", "vision_start")}
        tokens = [token for token in range(min(subject.vocab_size, 20_000)) if token not in reserved]
        self.tokens = torch.tensor([token for token in tokens if token or len(tokens) < 3])
        if len(self.tokens) < 2:
            raise MaskDecError("an audit needs a vocabulary with two tokens besides padding")

    @classmethod
    def on_random_ids(cls, subject: Subject, length: int) -> "Probe":
        probe = cls(subject)
        # Mask bugs crash on some shapes and pass silently on others. The silent ones are those to audit.
        for probe.rows, shorter in ((ROWS, 1), (ROWS, 0), (1, 1), (1, 0)):
            probe.lengths = {side: length - shorter * index for index, side in enumerate(subject.sides)}
            try:
                return probe._start(probe.batch())
            except NotRun as error:
                failure = error
        raise MaskDecError(f"{subject.name} cannot be audited: {failure}. {CALLING_CONVENTION}") from failure.__cause__

    @classmethod
    def on_batch(cls, subject: Subject, batch: Batch) -> "Probe":
        try:
            return cls(subject)._start(batch)
        except NotRun as failure:
            raise MaskDecError(f"{subject.name} does not run on this batch: {failure}") from failure.__cause__

    def _start(self, plain: Batch) -> "Probe":
        self.plain = plain
        self.rows = len(plain.ids[self.subject.sides[0]])
        self.lengths = {side: ids.shape[1] for side, ids in plain.ids.items()}
        self.plain_outputs = self.run(plain)
        return self

    def without_dropout(self) -> "Probe":
        """A fresh probe on the same batch, for a model that is now in training mode."""
        probe = Probe(self.subject)
        probe.dropout_off = True
        return probe._start(self.plain)

    def at_lengths(self, lengths: dict[Side, int]) -> "Probe":
        """A probe on a longer batch, which keeps what this one has measured."""
        probe = copy.copy(self)
        probe.lengths = self.lengths | lengths
        return probe._start(probe.batch(self.rows if self.rows * max(lengths.values()) <= MANY_TOKENS else 1))

    def batch(self, rows: int | None = None) -> Batch:
        shapes = {side: (rows or self.rows, length) for side, length in self.lengths.items()}
        return Batch(
            ids={side: self.tokens[self._random(len(self.tokens), shape)] for side, shape in shapes.items()},
            real={side: torch.ones(shape, dtype=torch.bool) for side, shape in shapes.items()},
        )

    def _random(self, below: int, shape: tuple[int, ...]) -> Tensor:
        return torch.randint(below, shape, generator=self.generator)

    def changed(self, batch: Batch, side: Side, where: Tensor) -> Batch:
        """The batch with another token at each place in `where`."""
        ids = batch.ids[side]
        step = 1 + self._random(len(self.tokens) - 1, ids.shape)
        others = self.tokens[(torch.searchsorted(self.tokens, ids.contiguous()) + step) % len(self.tokens)]
        return batch.with_side(side, torch.where(where, others, ids))

    def can_pad(self, side: Side) -> bool:
        return side in self.subject.mask_names or self.subject.pad_token_id is not None

    def padded(self, batch: Batch, side: Side, count: int, end: End, rows: Any = ..., pad_id: bool = True) -> Batch:
        """The batch with `count` positions at one end turned into padding.

        With `pad_id=False`, padding that a mask can mark keeps its ordinary ids. It can then be changed without
        disturbing a model, such as RoBERTa, that counts positions by the pad id.
        """
        real = batch.real[side].clone()
        real[rows, slice(None, count) if end == "left" else slice(-count, None)] = False
        ids = batch.ids[side]
        if self.subject.pad_token_id is not None and (pad_id or side not in self.subject.mask_names):
            ids = ids.masked_fill(~real, self.subject.pad_token_id)
        return batch.with_side(side, ids, real)

    def call(self, batch: Batch, instrument: Instrument | None = None, seed: int = 0, **options: Any) -> Any:
        # The same seed at each call gives the same dropout, for a function whose modules are out of reach.
        torch.default_generator.manual_seed(seed)
        with _explained(batch), contextlib.ExitStack() as stack:
            instruments = [each for each in (NoDropout() if self.dropout_off else None, instrument) if each]
            if instruments:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            for each in instruments:
                stack.enter_context(each)
            self.tapped.clear()
            return self.subject.call(batch, **options)

    def run(self, batch: Batch, instrument: Instrument | None = None, seed: int = 0) -> Outputs:
        return self.read(self.call(batch, instrument, seed), batch)

    def read(self, result: Any, batch: Batch) -> Outputs:
        with _explained(batch):
            outputs = self.subject.read(result, batch) | self.tapped
            return {side: self._features(values) for side, values in outputs.items()}

    def _features(self, values: Tensor) -> Tensor:
        values = values.detach().flatten(2)
        if self.rows * max(self.lengths.values()) > MANY_TOKENS:  # all logits of a long batch can take gigabytes
            values = values[..., :: math.ceil(values.shape[-1] / FEW_FEATURES)]
        return values.to("cpu", torch.float32, copy=True)

    def run_finite(self, batch: Batch, instrumented: bool = False) -> Outputs:
        """Any instrument turns fused kernels off, so a run to be compared with an instrumented one needs one too."""
        outputs = self.run(batch, Instrument() if instrumented else None)
        if any(output[batch.real[side]].isnan().any() for side, output in outputs.items()):
            raise NotRun("the outputs at real positions are NaN, so they cannot be compared")
        return outputs

    def watch(
        self, batch: Batch, query_side: Side | None = None, key_side: Side | None = None, row: int = 0
    ) -> list[Attention]:
        """The attention calls on one row of the batch: all, or those whose shape fits these sides."""
        if batch.arguments is None:
            batch, watch = batch.rows(slice(row, row + 1)), Watch()
        elif max(self.lengths.values()) ** 2 <= MOST_WATCHED_PAIRS:  # a collator's arguments cannot be cut into rows
            watch = Watch(row, self.rows)
        else:
            return []
        self.run(batch, watch)
        if not (query_side and key_side):
            return watch.calls
        return [
            call for call in watch.calls if call.allowed.shape == (self.lengths[query_side], self.lengths[key_side])
        ]

    @property
    def sides_differ(self) -> bool:
        """Whether an attention call's shape tells which stack made it."""
        return len(set(self.lengths.values())) == len(self.lengths)

    @cached_property
    def is_without_attention(self) -> bool:
        """Whether the config names no attention heads and no softmax runs over the positions, as in Mamba."""
        return not (self.subject.sizes("num_attention_heads") or self.watch(self.plain))

    def drift(self, outputs: Outputs) -> float:
        """How far these outputs for the plain batch lie from the first ones."""
        return max(float(Change.between(self.plain_outputs[side], outputs[side]).relative.max()) for side in outputs)

    @cached_property
    def tolerance(self) -> float:
        """The relative change that rounding alone may cause, as when a batch of another shape takes another kernel."""
        jitter = Jitter()
        noise = self.drift(self.run(self.plain, jitter))
        return max(4 * noise, 2**-18) if jitter.applied and math.isfinite(noise) else 2**-12

    @cached_property
    def repeatable(self) -> bool:
        """Whether one input gives one output, or nearly: some GPU kernels sum in another order each time."""
        if self.drift(self.run(self.plain)) == 0:
            return True
        noise = max(self.drift(self.run(self.plain)) for _ in range(4))
        return noise <= self.tolerance and 16 * noise < self.context_effect

    @cached_property
    def random(self) -> bool:
        return self.drift(self.run(self.plain, seed=1)) > self.tolerance

    @cached_property
    def context_effect(self) -> float:
        """The relative change that other tokens cause at a position: what a leak could look like."""
        batch = self.plain
        for side, length in self.lengths.items():
            batch = self.changed(batch, side, (torch.arange(length) % 2 == 0) | (side != self.subject.sides[-1]))
        last = self.subject.sides[-1]
        return float(Change.between(self.plain_outputs[last], self.run(batch)[last]).relative[:, 1::2].max())

    @cached_property
    def exact(self) -> bool:
        """Whether rounding is the same whatever the tokens. In a mixture of experts it is not: they set the shapes."""
        for trial in range(12 if self.rows > 1 else 0):
            kept = trial % self.rows
            batch = self.plain
            for side in self.lengths:
                batch = self.changed(batch, side, (torch.arange(self.rows) != kept)[:, None])
            if any(not torch.equal(out[kept], self.plain_outputs[side][kept]) for side, out in self.run(batch).items()):
                return False
        return True

    def disturbed(self, batch: Batch, side: Side, where: Tensor, keep_ids: bool = False) -> Outputs:
        """The outputs after a change to the tokens in `where`, or with `keep_ids`, to their embeddings alone."""
        if not keep_ids:
            return self.run(self.changed(batch, side, where))
        nudge = Nudge(batch.ids[side], where.expand_as(batch.ids[side]))
        outputs = self.run(batch, nudge)
        if not nudge.applied:
            raise NotRun("the token ids never reach a torch embedding, so a token cannot be changed under its id")
        return outputs

    def leak(self, make: Callable[[], Batch], side: Side, future: bool = False) -> Leak | None:
        """Whether the padding of a side, or with `future` its later tokens, reach a real position.

        Both runs have the same shape, so a correct model moves by exactly 0. An effect too faint to tell from rounding
        by its size, as in a tiny untrained model, therefore counts if it comes back with every fresh batch.
        """
        batch = make()
        length, real = self.lengths[side], batch.real[side][0]
        keys = torch.arange(length)[real if future else ~real]
        keep_ids = not future and side not in self.subject.mask_names
        if not future:  # one run settles the usual case
            before, after = self.run_finite(batch, keep_ids), self.disturbed(batch, side, ~real, keep_ids)
            if all(torch.equal(before[each][batch.real[each]], after[each][batch.real[each]]) for each in before):
                return None
        keys = keys[torch.linspace(0, len(keys) - 1, min(len(keys), MOST_KEYS)).long()]

        changes = self._influence(batch, side, keys, keep_ids)
        for query_side, change in changes.items():
            forbidden = batch.real[query_side][0, :, None].expand_as(change.size)
            if future:
                forbidden = forbidden.triu(1) & (query_side == side)
            leaking = forbidden & (change.relative > self.tolerance)
            if not leaking.any() and (leaking := forbidden & (change.size > 0)).any():
                if not self.exact:
                    self.require_signal()
                    continue
                for _ in range(4):
                    if leaking.any():
                        again = self._influence(make(), side, leaking.any(0).nonzero()[:, 0], keep_ids)
                        leaking &= again[query_side].size > 0
            if leaking.any():
                size = change.size.masked_fill(~leaking, 0)
                return Leak(batch, query_side, side, size, change.size > 0, keep_ids)
        return None

    def _influence(self, batch: Batch, side: Side, keys: Tensor, keep_ids: bool) -> dict[Side, Change]:
        before = self.run_finite(batch, keep_ids)
        length = self.lengths[side]
        maps = {each: Change(*torch.zeros(2, self.lengths[each], length)) for each in before}
        for key in keys:
            after = self.disturbed(batch, side, torch.arange(length) == key, keep_ids)
            for each, grid in maps.items():
                change = Change.between(before[each], after[each])
                grid.size[:, key], grid.relative[:, key] = change.size.amax(0), change.relative.amax(0)
        return maps

    def require_comparable(self) -> None:
        """Stop a check that compares batches of different shapes where it could not tell a fault from noise."""
        if self.random:
            raise NotRun("the model is random (is dropout on?), so batches of different shapes cannot be compared")
        self.require_signal()

    def require_signal(self) -> None:
        if self.context_effect == 0:
            raise NotRun("no output depends on another position, so no mask mistake could show")
        if self.context_effect < 2 * self.tolerance:
            raise NotRun("in this precision, rounding moves the outputs nearly as much as other tokens do")

    def mismatch(self, before: Tensor, after: Tensor) -> tuple[int, float] | None:
        """The first position at which most rows differ by more than rounding, and by how much.

        One row alone may be a close call that rounding tipped, such as the choice of an expert.
        """
        change = Change.between(before, after)
        positions = (change.relative.median(0).values > self.tolerance).nonzero()
        return (int(positions[0]), float(change.size[:, int(positions[0])].max())) if len(positions) else None

    def without_masks(self) -> Batch:
        return replace(self.batch(), send_masks=False)


@contextlib.contextmanager
def _explained(batch: Batch) -> Iterator[None]:
    """Whatever the model raises stops one check, not the audit."""
    try:
        yield
    except Exception as error:
        shapes = " and ".join(str(list(ids.shape)) for ids in batch.ids.values())
        raised = "" if isinstance(error, MaskDecError) else f"it raised {type(error).__name__}: "
        raise NotRun(f"on ids of shape {shapes} {raised}{' '.join(str(error).split())[:300].rstrip('.')}") from error
