"""The proof cases of addition, for any model whose masks keep a step within a few places."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from maskdec.tasks.cases import Case, Cases
from modeling_maskdec.configuration_maskdec import MaskDecConfig
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.patterns import Global, Place, Strided, Window

PLUS = Global(tokens=(10,), sees_all=False)
WIDEST_FIELD = 18  # beyond it, even counting the cases would take long


def addition_cases(config: MaskDecConfig) -> Cases:
    field = ReceptiveField.of(config)
    places = f"i-{field.places_below} to i+{field.places_above}"
    sight = f"Step i sees source places {places} and the last {field.outputs} outputs."
    most = sum(sweep.size() for sweep in field.sweeps()) if sum(field) <= WIDEST_FIELD else 10**WIDEST_FIELD
    cases = (
        Case(f"{left}+{right}", [*str(left + right)[::-1], "<eos>"][: sweep.step + 1])
        for sweep in field.sweeps()
        for left, right in sweep.operands()
    )
    return Cases("a+b", sight, most, cases, field=field)


class ReceptiveField(NamedTuple):
    """Step i depends on source places i - `places_below` to i + `places_above`, and on the last `outputs` outputs."""

    places_below: int
    places_above: int
    outputs: int

    @classmethod
    def of(cls, config: MaskDecConfig) -> "ReceptiveField":
        if config.positions != "none" or config.place_embeddings:
            raise _unbounded("it reads positions or place embeddings, which differ at every step")
        encoder_below, encoder_above = _reach(config, "encoder", (Place,)) if config.encoder_layers else (0, 0)
        cross_below, cross_above = _reach(config, "cross", (Place,))
        lookback, _ = _reach(config, "decoder", (Place, Window))
        # The first layer's cross-attention is followed by the self-attention of all later layers.
        below = (config.decoder_layers - 1) * lookback + cross_below + config.encoder_layers * encoder_below
        above = cross_above + config.encoder_layers * encoder_above
        return cls(below, above, config.decoder_layers * lookback + 1)

    def sweeps(self) -> Iterator["Sweep"]:
        """The first steps, whose field reaches the start, and one step that stands for all later ones."""
        unseen = max(self.outputs - self.places_below, 0)  # places that show only through the outputs
        for step in range(self.places_below + unseen + 2):
            low = max(step - self.places_below, 0)
            yield Sweep(step, low, step + self.places_above + 1 - low, min(unseen, low))


class Sweep(NamedTuple):
    """Sums that put `step` in each of its contexts.

    The step sees `seen` places above `low` hidden ones. Of the hidden places, only the carry out of them and the top
    `echoed` digits of their sum matter, so one pair of low parts stands for all that agree in these.
    """

    step: int
    low: int
    seen: int
    echoed: int

    def size(self) -> int:
        return (11 * 10 ** (self.seen - 1)) ** 2 * 2 * 10**self.echoed

    def operands(self) -> Iterator[tuple[int, int]]:
        # Short numbers leave digits missing. A 1 above the field allows a 0 in its top place.
        highs = [high * 10**self.low for high in range(11 * 10 ** (self.seen - 1))]
        low_sums = range(0, 2 * 10**self.low - 1, 10 ** (self.low - self.echoed))
        for left, right, low_sum in itertools.product(highs, highs, low_sums):
            if len(str(left + right + low_sum)) >= self.step:  # or the answer has ended before this step
                yield left + low_sum // 2, right + low_sum - low_sum // 2


def _reach(config: MaskDecConfig, attention: str, local: tuple[type[Place | Window], ...]) -> tuple[int, int]:
    """How far down and up one attention sees. The `+` sees no digit, so it tells nothing about them."""
    name = f"{attention}_pattern"
    if getattr(config, name) is None:
        raise _unbounded(f"{name} is not set, so that attention sees everything")
    below = above = 0
    for part in config.pattern_parts(name):
        if isinstance(part, local):
            below, above = max(below, part.before), max(above, part.after)
        elif isinstance(part, Strided) or (isinstance(part, Global) and part.sees_all):
            raise _unbounded(f"with {part} in {name}, what a step sees grows with the length")
        elif part != PLUS:
            raise _not_by_place(part, name)
    for part in config.pattern_parts(f"{attention}_bias"):
        if not isinstance(part, local) and part != PLUS:
            raise _not_by_place(part, f"{attention}_bias")
    return below, above


def _not_by_place(part: object, name: str) -> MaskDecError:
    return MaskDecError(f"Cannot prove this model: the cases of addition go by place, and {part} in {name} does not.")


def _unbounded(reason: str) -> MaskDecError:
    return MaskDecError(f"The model's receptive field is unbounded: {reason}.")
