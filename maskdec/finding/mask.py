"""Found keys as a model's mask: joined into spans, counted as the model will see them, and spelled as patterns."""

from functools import cached_property
from itertools import chain, combinations
from typing import Any, NamedTuple

import numpy as np

from maskdec.contexts import Array, Tally
from maskdec.finding.keys import ADDED, COLUMN, PREVIOUS, Key, Steps
from modeling_maskdec.bands import Pattern
from modeling_maskdec.counters import Count
from modeling_maskdec.patterns import At, Global, When, Window

MOST_WRONG = 0.05  # the share of a file's pairs that may be damaged
LEAST_CONFIRMED = 0.25  # of the steps must share their context, or the mask may only have told the pairs apart


class Span(NamedTuple):
    """The keys from `first` to the shift `last`, in one track, or in several whose tokens are not told apart."""

    first: Key
    last: int
    tracks: tuple[int, ...]

    def members(self) -> list[Key]:
        shifts = range(self.first.shift, self.last + 1)
        return [self.first._replace(track=track, shift=shift) for track in self.tracks for shift in shifts]


class Mask:
    """With `alike`, a span that all the operands have does not tell them apart, which leaves less to learn."""

    def __init__(self, steps: Steps, keys: tuple[Key, ...], alike: bool = False) -> None:
        self.steps, self.keys = steps, keys
        self.spans: list[Span] = []
        for key in (key for key in keys if key._replace(shift=key.shift - 1) not in keys):
            last = key.shift
            while key._replace(shift=last + 1) in keys:
                last += 1
            self.spans.append(Span(key, last, (key.track,)))
        operands = tuple(number for number, track in enumerate(steps.tracks) if isinstance(track.operand, int))
        for key, last, _ in list(self.spans) if alike and operands else ():
            each = {Span(key._replace(track=track), last, (track,)) for track in operands}
            if each.issubset(self.spans):
                self.spans = [*(one for one in self.spans if one not in each), Span(key, last, operands)]
        # Of two equally wide spans on one token the later counts, and a fixed key is the less likely to be missed.
        self.spans.sort(key=lambda one: (not steps.tracks[one.first.track].only, bool(one.first.clock), one.tracks))

    @cached_property
    def tally(self) -> Tally:
        """A token in two spans counts for the wider alone, as it does in the model's offset bias."""
        steps = self.steps
        taken: list[Array] = []
        contexts = steps.contexts([PREVIOUS])
        for span in sorted(self.spans, key=lambda span: span.last - span.first.shift)[::-1]:
            for key in span.members():
                places = steps.places(key)
                for other in taken:
                    places[places == other] = -1
                taken.append(places)
                contexts += steps.hashed(key._replace(track=span.tracks[0]), places)
        return Tally(contexts, steps.wanted)

    @cached_property
    def leaders(self) -> Array:
        """For each step, one in its context that wants what most do. Contexts that lack one key break a tie."""
        if (self.tally.agree == self.tally.share).all():
            return np.arange(len(self.steps.wanted))
        support = sum((one.agree - 1) / one.share for one in self._without_each) / len(self.keys)
        return self.tally.leaders((1000 * (self.tally.agree + support)).astype(np.int64))

    @cached_property
    def faults(self) -> Array:
        """The first outvoted step of each pair that has one."""
        outvoted = self.steps.wanted != self.steps.wanted[self.leaders]
        return (outvoted & (self.steps.targets.count_before(outvoted) == 0)).nonzero()[0]

    @property
    def confirmed(self) -> float:
        """The share of steps whose context another step has too. It estimates the share of new steps that are known."""
        return float((self.tally.share > 1).mean())

    def is_enough(self, exact: bool) -> bool:
        return self.confirmed >= LEAST_CONFIRMED and (not len(self.faults) or (not exact and self._faults_are_damage))

    @cached_property
    def _faults_are_damage(self) -> bool:
        """Unlike the exceptions of a rare rule, damage gathers in no context, and no key explains a part of it."""
        steps, faults = self.steps, self.faults

        def has_few_faults(tally: Tally) -> bool:
            outvoted = steps.wanted != steps.wanted[tally.leaders()]
            return len(np.unique(steps.pair[outvoted])) <= MOST_WRONG * steps.pairs * (tally.share > 1).mean()

        def gather(tally: Tally) -> bool:
            """By chance, a fault's neighbour in its context is a fault no more often than a pair is damaged."""
            others = np.bincount(tally.context[faults])[tally.context[faults]] - 1
            return (others / np.maximum(tally.share[faults] - 1, 1)).sum() > 3 * len(faults) ** 2 / steps.pairs + 2

        if not has_few_faults(self.tally) or any(map(has_few_faults, self._without_each[1:])):
            return False
        wider = (Tally(steps.contexts(two), steps.wanted) for two in combinations(self.keys, 2))
        return not any(map(gather, chain([self.tally], self._without_each, wider)))

    @cached_property
    def _without_each(self) -> list[Tally]:
        contexts = self.steps.contexts(self.keys)
        return [Tally(contexts - self.steps.contexts([key]), self.steps.wanted) for key in self.keys]

    def settings(self) -> dict[str, Any]:
        """The `counters` and the patterns of a recipe."""
        counters: dict[str, str] = {}
        decoder = " | ".join(self._pattern(span, counters) for span in self.spans if not span.first.track)
        cross = " | ".join(self._pattern(span, counters) for span in self.spans if span.first.track)
        return {
            "counters": counters or None,
            "decoder_pattern": decoder,
            "cross_pattern": cross or "Window(before=0, after=0)",
        }

    def _pattern(self, span: Span, counters: dict[str, str]) -> str:
        """The text of a span's pattern. The counters that it reads are added to `counters`."""
        steps, key, track = self.steps, span.first, self.steps.tracks[span.first.track]

        def declared(name: str, tokens: Any = (), since: Any = (), **options: Any) -> str:
            count = Count(steps.spelled(tokens), steps.spelled(since), **options)
            if count == Count():
                return "position"
            name += "_from_end" * count.from_end + f"_times_{count.times}" * (count.times > 1)
            counters[name] = repr(count)
            return name

        if key.clock == COLUMN:
            declared(COLUMN, since=steps.row_marks)
        if key.clock == ADDED:
            declared("added", steps.added)
        if key.row is not None or isinstance(track.operand, str):
            declared("row", steps.row_marks)
        marks = () if track.operand is None else steps.marks
        along = declared(track.counter, track.only, marks, from_end=key.from_end, times=key.times)

        low, high = (shift + (key.track == 0) for shift in (key.shift, span.last))  # a step is fed the token before
        centre = min(max(0, low), high)
        targets: dict[str, Any] = {along: f"{key.factor}*{key.clock}{centre:+}" if key.clock else centre}
        if marks and len(span.tracks) == 1:
            targets[declared("operand", marks)] = track.operand
        pattern: Pattern = At(**targets, before=centre - low, after=high - centre)
        if targets == {"position": "1*position+0"}:
            pattern = Window(before=-low, after=high)
        if track.only:
            pattern = Global(tokens=steps.spelled(track.only), sees_all=False) & pattern
        return repr(pattern if key.row is None else pattern & When(row=key.row))
