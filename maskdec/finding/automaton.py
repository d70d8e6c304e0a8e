"""Learns the hidden state of a task as a small automaton, by merging states (RPNI, from AALpy)."""

import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

from aalpy.learning_algs.general_passive.GeneralizedStateMerging import Instrumentation, run_GSM

from maskdec.finding.keys import Steps

MOST_STATES = 64
FEWEST_OF_AN_ANSWER = 10
FIRST_PAIRS, ROUNDS = 500, 4  # it starts from the shortest pairs, and each round adds as many that it got wrong

Word = tuple[str, ...]


class _TooManyStatesError(Exception):
    pass


class _StateLimit(Instrumentation):
    states = 0

    def log_promote(self, node: Any) -> None:
        self.states += 1
        if self.states > MOST_STATES:
            raise _TooManyStatesError


def find_automaton(steps: Steps) -> dict[str, str] | None:
    """The moves of an automaton that gives every answer: as a whole from its last state, or a symbol for each move."""
    sides = steps.sources, steps.targets
    sources, targets = ([tuple(steps.symbols[token] for token in row) for row in side] for side in sides)
    pairs = sorted(zip(sources, (target[:-1] for target in targets), strict=True), key=lambda pair: len(pair[0]))
    is_mealy = all(len(source) == len(target) for source, target in pairs)
    if not is_mealy and len(set(targets)) > MOST_STATES:
        return None
    labels: dict[Word, Any] = {}
    for word, label in _labelled(pairs, is_mealy):
        if labels.setdefault(word, label) != label:
            return None
    # Any count fits an automaton as far as the pairs go. It shows by rare answers, or by new ones at the last length.
    longest = len(pairs[-1][0])
    sample = [(word, label) for word, label in labels.items() if len(word) < longest][:FIRST_PAIRS]
    if not sample or min(Counter(labels.values()).values()) < FEWEST_OF_AN_ANSWER:
        return None
    for _ in range(ROUNDS):
        try:
            with warnings.catch_warnings(action="ignore"):  # of moves and outputs that no pair has
                kind, limit = "mealy" if is_mealy else "moore", _StateLimit()
                machine = run_GSM(sample, output_behavior=kind, instrumentation=limit, data_format="labeled_sequences")
        except _TooManyStatesError:
            return None
        wrong = [(word, label) for word, label in labels.items() if _output(machine, word, is_mealy) != label]
        if not wrong:
            states = dict.fromkeys([machine.initial_state, *machine.states])
            names = {state: f"q{number}" for number, state in enumerate(states)}
            return {f"{names[state]} {one}": names[to] for state in names for one, to in state.transitions.items()}
        sample += [(word, label) for word, label in wrong if len(word) < longest][:FIRST_PAIRS]
    return None


def _labelled(pairs: list[tuple[Word, Word]], is_mealy: bool) -> Iterator[tuple[Word, Any]]:
    for source, target in pairs:
        yield from ((source[: end + 1], one) for end, one in enumerate(target)) if is_mealy else [(source, target)]


def _output(machine: Any, word: Word, is_mealy: bool) -> Any:
    state = before = machine.initial_state
    for symbol in word:
        before, state = state, state.transitions.get(symbol)
        if state is None:
            return None
    return before.output_fun[word[-1]] if is_mealy else state.output
