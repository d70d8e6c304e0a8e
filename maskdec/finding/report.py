"""A mask in words, drawn on examples, with the evidence for it."""

from collections.abc import Iterable, Iterator

import numpy as np

from maskdec.data.pairs import Pair
from maskdec.finding.keys import ADDED, COLUMN, Steps
from maskdec.finding.mask import Mask, Span

DRAWN_STEPS = 6  # in the example, as nearly as the data allows
HIDDEN = "."


def success(mask: Mask, wrong: list[Pair], is_automaton: bool) -> Iterator[str]:
    steps = mask.steps
    if wrong:
        yield f"The other pairs outvote these {len(wrong):,}, which look wrong. The recipe leaves them out."
        yield from (f"  {source}\t{target}" for source, target in wrong)
    yield f"Found a mask that decides every step of {steps.pairs - len(wrong):,} different pairs."
    if is_automaton:
        yield f"The answer needs a hidden state, and an automaton of {len(steps.added)} states gives every answer."
        yield "The model will write its state after each symbol as working, and then the answer."
    yield from _needs(mask)
    unfitness = abs(steps.targets.length - DRAWN_STEPS) * 100 - steps.sources.length.clip(max=3 * DRAWN_STEPS)
    unfitness[steps.pair[mask.faults]] = unfitness.max()
    pair = unfitness.argmin()
    yield from _drawn(mask, pair, range(steps.targets.length[pair]))
    yield ""
    yield from _evidence(mask)


def refusal(mask: Mask) -> Iterator[str]:
    steps = mask.steps
    if not len(mask.faults):
        yield f"No mask is enough on this evidence: {steps.pairs:,} pairs are too few, or too short, to confirm one."
        yield from _evidence(mask)
        return
    yield f"No mask is enough. Under the best that was found, {len(mask.faults):,} of {steps.pairs:,} pairs conflict."
    yield from _needs(mask)
    yield "These two steps look alike to it, and need different outputs:"
    rivals = np.stack([mask.faults, mask.leaders[mask.faults]], axis=1)
    sources, pairs = list(steps.sources), steps.pair[rivals]
    shortness = [(sources[one] == sources[other], len(sources[one] + sources[other])) for one, other in pairs]
    for step in rivals[shortness.index(min(shortness))]:
        yield from _drawn(mask, steps.pair[step], [steps.clocks["position"][step]])


def _needs(mask: Mask) -> Iterator[str]:
    steps, counters = mask.steps, mask.settings()["counters"] or {}
    direction = "end" if steps.tokenizer.reverse else "start"
    yield f"The answer is written from its {direction}. Counting from 0, step i sees"
    yield from sorted(f"  - {_in_words(steps, span)}" for span in mask.spans)
    if "added" in counters:
        yield f"where j is i less the number of {' '.join(steps.symbols[token] for token in steps.added)} written."
    if counters.keys() & {"row", COLUMN}:
        marks = " or ".join(repr(steps.symbols[token]) for token in steps.row_marks)
        yield f"where r is the number of {marks} written, and c that of the symbols since."


def _in_words(steps: Steps, span: Span) -> str:
    """Operands and ends are those of the text as the user writes it."""
    key, track, reverse = span.first, steps.tracks[span.first.track], steps.tokenizer.reverse

    def count(shift: int) -> str:
        clock = str(key.factor) * (key.factor > 1) + {COLUMN: "c", ADDED: "j"}.get(key.clock or "", "i")
        text = clock + f"{shift:+}" * bool(shift) if key.clock else str(shift)
        return text if key.times == 1 else f"({text})/{key.times}" if shift else f"{text}/{key.times}"

    symbols = f"symbol {count(key.shift)}"
    if span.last > key.shift:
        symbols = f"symbols {count(key.shift)} to {count(span.last)}"
    if track.only:
        symbols += f" among the {' '.join(steps.symbols[token] for token in track.only)}"
    place = "the source" if key.track else "what has been written"
    if len(span.tracks) > 1:
        place = "every operand alike"
    elif isinstance(track.operand, int):
        place = f"operand {steps.mark_count - track.operand if reverse else track.operand}"
    elif track.operand:
        place = f"operand {track.operand.replace('row', 'r')}" + " from the last" * reverse
    end = ", counted from the end" * (key.track > 0 and key.from_end != reverse)
    return f"{symbols} of {place}{end}" + f", while r is {key.row}" * (key.row is not None)


def _evidence(mask: Mask) -> Iterator[str]:
    steps, lengths = mask.steps, mask.steps.sources.length
    is_long = lengths[steps.pair] >= np.quantile(lengths, 0.9)
    shares = mask.confirmed, (mask.tally.share[is_long] > 1).mean()
    overall, in_long = (f"{np.floor(share * 1000) / 10:g}%" for share in shares)
    yield f"Evidence: the {len(steps.wanted):,} steps fall into {mask.tally.count:,} contexts."
    yield f"Another step confirms {overall} of them, and {in_long} of those in the longest tenth of the pairs."
    span = f"{lengths.min()} to {lengths.max()}" if lengths.min() < lengths.max() else f"{lengths.max()}"
    yield f"The sources have {span} symbols. A rule that shows only at other lengths cannot be found from them."


def _drawn(mask: Mask, pair: int, positions: Iterable[int]) -> Iterator[str]:
    """The pair as it is written, and under it what each of these steps sees of it."""
    steps, tokenizer, first = mask.steps, mask.steps.tokenizer, mask.steps.targets.start[pair]
    source = steps.sources.start[pair] + np.arange(steps.sources.length[pair])
    target = len(steps.sources.ids) + first + np.arange(steps.targets.length[pair] - 1)
    working, order = np.isin(steps.tokens[target], steps.working), -1 if tokenizer.reverse else 1
    sides = [(source[::order], tokenizer.source_separator)]
    sides.append((np.r_[target[working], target[~working][::order]], tokenizer.target_separator))

    def line(seen: Iterable[int]) -> str:
        texts = {place: HIDDEN * len(steps.symbols[steps.tokens[place]]) for place in (*source, *target)}
        texts |= {place: steps.symbols[steps.tokens[place]] for place in seen if place >= 0}
        return " -> ".join((separator or "").join(texts[place] for place in side) for side, separator in sides)

    yield f"\n{'':10}{line([*source, *target])}"
    for position in positions:
        seen = [steps.places(key, np.array([first + position]))[0] for key in mask.keys]
        yield f"  step {position:<3}{line(seen)}   writes {steps.symbols[steps.wanted[first + position]]}"
