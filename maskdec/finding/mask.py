"""Found keys as a model's mask: joined into windows, counted as the model will see them, and spelled as patterns."""

from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from maskdec.contexts import Array, Tally
from maskdec.finding.keys import ADDED, COLUMN, PREVIOUS, Key, Steps
from modeling_maskdec.bands import Pattern
from modeling_maskdec.counters import Count
from modeling_maskdec.patterns import At, Global, When

MOST_WRONG = 0.05  # the share of a file's pairs that may be damaged
LEAST_CONFIRMED = 0.25  # of the steps must share their context, or the mask may only have told the pairs apart


class Window(NamedTuple):
    """The keys from `first` to the shift `last`, in one track, or in several whose tokens are not told apart."""

    first: Key
    last: int
    tracks: tuple[int, ...]

    def members(self) -> list[Key]:
        shifts = range(self.first.shift, self.last + 1)
        return [self.first._replace(track=track, shift=shift) for track in self.tracks for shift in shifts]


class Mask:
    """With `alike`, a window that all the operands have does not tell them apart, which leaves less to learn."""

    def __init__(self, steps: Steps, keys: tuple[Key, ...], alike: bool = False) -> None:
        self.steps, self.keys = steps, keys
        self.windows: list[Window] = []
        for key in (key for key in keys if key._replace(shift=key.shift - 1) not in keys):
            last = key.shift
            while key._replace(shift=last + 1) in keys:
                last += 1
            self.windows.append(Window(key, last, (key.track,)))
        operands = tuple(number for number, track in enumerate(steps.tracks) if isinstance(track.operand, int))
        for key, last, _ in list(self.windows) if alike and operands else ():
            each = {Window(key._replace(track=track), last, (track,)) for track in operands}
            if each.issubset(self.windows):
                self.windows = [*(one for one in self.windows if one not in each), Window(key, last, operands)]
        # Of two equally wide windows on one token the later counts, and a fixed key is the less likely to be missed.
        self.windows.sort(key=lambda one: (not steps.tracks[one.first.track].only, bool(one.first.clock), one.tracks))

    @cached_property
    def tally(self) -> Tally:
        """A token in two windows counts for the wider alone, as it does in the model's offset bias."""
        steps, taken = self.steps, []
        contexts = steps.contexts([PREVIOUS])
        for window in sorted(self.windows, key=lambda window: window.last - window.first.shift)[::-1]:
            for key in window.members():
                places = steps.places(key)
                for other in taken:
                    places[places == other] = -1
                taken.append(places)
                contexts += steps.hashed(key._replace(track=window.tracks[0]), places)
        return Tally(contexts, steps.wanted)

    @cached_property
    def leaders(self) -> Array:
        """For each step, one in its context that wants what most do. Contexts that lack one key break a tie."""
        steps, tally = self.steps, self.tally
        if (tally.agree == tally.share).all():
            return np.arange(len(steps.wanted))
        contexts = steps.contexts(self.keys)
        wider = [Tally(contexts - steps.contexts([key]), steps.wanted) for key in self.keys]
        support = sum((one.agree - 1) / one.share for one in wider) / len(wider)
        return tally.leaders((1000 * (tally.agree + support)).astype(np.int64))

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
        most_faults = 0 if exact else MOST_WRONG * self.steps.pairs * self.confirmed
        return self.confirmed >= LEAST_CONFIRMED and len(self.faults) <= most_faults and not self._faults_gather

    @cached_property
    def _faults_gather(self) -> bool:
        """Whether the faults gather in a few contexts, more than damage to pairs at random would."""
        steps, faults = self.steps, self.faults
        shown = [steps.contexts([key]) for key in self.keys if len(faults)]
        for contexts in (sum(shown), *shown, *map(sum, combinations(shown, 2))) if shown else ():
            context = np.unique(contexts, return_inverse=True)[1]
            found, by_chance = np.bincount(context[faults]), np.bincount(context) * len(faults) / steps.pairs
            if found @ (found - 1) > 4 * by_chance @ by_chance + 10:
                return True
        return False

    def settings(self) -> dict[str, Any]:
        """The `counters` and the patterns of a recipe."""
        counters: dict[str, str] = {}
        decoder = " | ".join(self._pattern(window, counters) for window in self.windows if not window.first.track)
        cross = " | ".join(self._pattern(window, counters) for window in self.windows if window.first.track)
        return {"counters": counters or None, "decoder_pattern": decoder, "cross_pattern": cross or "At(position=0)"}

    def _pattern(self, window: Window, counters: dict[str, str]) -> str:
        """The text of a window's pattern. The counters that it reads are added to `counters`."""
        steps, key, track = self.steps, window.first, self.steps.tracks[window.first.track]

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

        low, high = (shift + (key.track == 0) for shift in (key.shift, window.last))  # a step is fed the token before
        centre = min(max(0, low), high)
        targets: dict[str, Any] = {along: f"{key.factor}*{key.clock}{centre:+}" if key.clock else centre}
        if marks and len(window.tracks) == 1:
            targets[declared("operand", marks)] = track.operand
        pattern: Pattern = At(**targets, before=centre - low, after=high - centre)
        if track.only:
            pattern = Global(tokens=steps.spelled(track.only), sees_all=False) & pattern
        return repr(pattern if key.row is None else pattern & When(row=key.row))
