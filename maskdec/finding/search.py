"""Adds the keys that settle the most conflicts, and drops those that are then of no use, until none helps."""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from itertools import combinations

import numpy as np

from maskdec.contexts import Array, Tally
from maskdec.finding.keys import PREVIOUS, Key, Steps
from maskdec.finding.mask import MOST_WRONG, Mask

MOST_KEYS = 10
SAMPLE_STEPS, CONTEXT_STEPS = 10_000, 2_500  # each move is tried on a sample, which no one context may fill
FINALISTS = 6  # the moves that are then tried on all steps
PLAIN_COST = 1.5

Keys = tuple[Key, ...]


class Search:
    """With `exact`, no pair may be blamed for a conflict."""

    def __init__(self, steps: Steps, exact: bool) -> None:
        self.steps, self.exact = steps, exact
        self.keys: Keys = (PREVIOUS,)
        self.candidates = sorted(steps.candidates(), key=lambda key: key.cost)
        self._tried = {frozenset(self.keys)}

    def grow(self, thorough: bool = False) -> Mask:
        """One symbol alone may say nothing about the answer, so keys are also added in groups."""
        while move := self._best_move(self._groups()) or (thorough and self._best_move(self._pairs())):
            self.keys = self._pruned((*self.keys, *move))
            if frozenset(self.keys) in self._tried:
                break
            self._tried.add(frozenset(self.keys))
        apart, alike = Mask(self.steps, self.keys), Mask(self.steps, self.keys, alike=True)
        # Its larger contexts show up more of the damaged pairs.
        is_as_good = alike.spans != apart.spans and len(alike.faults) <= 2 * len(apart.faults)
        return alike if is_as_good and alike.is_enough(self.exact) else apart

    def _groups(self) -> Iterable[Keys]:
        """Single keys, windows in one track or in all operands, and pairs of the plainest keys."""
        yield from ((key,) for key in self.candidates)
        plain, known = [key for key in self.candidates if key.cost < PLAIN_COST], set(self.candidates)
        columns = defaultdict(list)
        for key in self.candidates:
            if isinstance(self.steps.tracks[key.track].operand, int) and key.cost < PLAIN_COST + 2:
                columns[key._replace(track=0)].append(key)
        multiples = [key for key in self.candidates if key.factor * key.times > 1 and key.cost < PLAIN_COST + 2]
        for column in [*columns.values(), *([key] for key in plain + multiples)]:
            for width in 1, 2, 3:
                window = tuple(key._replace(shift=key.shift + more) for key in column for more in range(width))
                if len(window) > 1 and known.issuperset(window):
                    yield window
        yield from combinations([key for key in plain if key.shift == 0], 2)

    def _pairs(self) -> Iterable[Keys]:
        return combinations(self.candidates[:64], 2)

    def _best_move(self, moves: Iterable[Keys]) -> Keys | None:
        steps = self.steps
        contexts = steps.contexts(self.keys)
        tally = Tally(contexts, steps.wanted)
        (disputed,) = ((tally.agree < tally.share) & self._trusted(tally)).nonzero()
        if not len(disputed):
            return None
        new = dict.fromkeys(tuple(key for key in move if key not in self.keys) for move in moves)
        ranked = [move for move in new if 0 < len(move) <= MOST_KEYS - len(self.keys)]
        thinned = disputed[np.random.default_rng(0).random(len(disputed)) * tally.share[disputed] < CONTEXT_STEPS]
        sample = thinned[tally.context[thinned].argsort(kind="stable")][:SAMPLE_STEPS]
        for tried in sample, disputed:
            before, shown = Tally(contexts[tried], steps.wanted[tried]), {}
            for key in {key for move in ranked for key in move}:
                shown[key] = steps.contexts([key], tried)
            old, base = before.conflict(), contexts[tried]
            gains = {move: _gain(old, Tally(sum(map(shown.__getitem__, move), base), before.wanted)) for move in ranked}
            ranked = sorted(ranked, key=lambda move: -gains[move] / (100 + sum(2 + key.cost for key in move)))
            ranked = ranked[:FINALISTS]
        return next((move for move in ranked if gains[move] > self._chance(before)), None)

    def _pruned(self, keys: Keys) -> Keys:
        steps, shown = self.steps, {key: self.steps.contexts([key]) for key in keys}
        for key in sorted(keys[1:], key=lambda key: -key.cost):
            contexts = reduce(np.add, shown.values())
            without = Tally(contexts - shown[key], steps.wanted)
            (disputed,) = ((without.agree < without.share) & self._trusted(without)).nonzero()
            if len(disputed):
                before = Tally((contexts - shown[key])[disputed], steps.wanted[disputed])
                if _gain(before.conflict(), Tally(contexts[disputed], before.wanted)) > self._chance(before):
                    continue
            del shown[key]
        return tuple(shown)

    def _trusted(self, tally: Tally) -> Array:
        """All steps but those that follow the fault in a damaged pair, if few pairs look damaged."""
        outvoted = tally.wanted != tally.wanted[tally.leaders()]
        earlier = self.steps.targets.count_before(outvoted)
        is_few = (outvoted & (earlier == 0)).sum() <= MOST_WRONG * self.steps.pairs
        return (earlier == 0) | (self.exact or not is_few)

    def _chance(self, tally: Tally) -> float:
        """A gain that a useless key can reach, by parting a few damaged pairs from the rest."""
        conflicts = tally.conflict().sum()
        return float(min(1.8 * conflicts**0.5, conflicts / 2 if self.exact else np.inf))


def _gain(conflict: np.ndarray, finer: Tally) -> float:
    """The conflict that finer contexts remove. A step that they leave alone in its context confirms nothing."""
    return float((conflict - finer.conflict()) @ (finer.share > 1))
