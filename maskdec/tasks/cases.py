"""What a task gives `maskdec prove`: every context that its masks let a step see, with the right token for each."""

from collections.abc import Iterable
from importlib.resources import files
from typing import Any, NamedTuple

import yaml

from modeling_maskdec.configuration_maskdec import PATTERN_FIELDS, MaskDecConfig
from modeling_maskdec.errors import MaskDecError


class Case(NamedTuple):
    source: str
    tokens: list[str]  # in the decoder's order; after all the others, the model must write the last


class Cases(NamedTuple):
    problems: str  # their form, such as a+b
    sight: str  # a sentence on what a step sees
    most: int  # a bound on their number
    cases: Iterable[Case]
    real: bool = True  # whether each is the start of its source's true working
    field: Any = None  # what a step sees, for programs


def require_masks(config: MaskDecConfig, recipe: str) -> None:
    """A list of contexts holds for the masks and the depth that it was made for, at any width."""
    settings = yaml.safe_load(files("maskdec_configuration").joinpath(f"{recipe}.yaml").read_bytes())["model"]
    ours = MaskDecConfig(vocab_size=config.vocab_size, vocabulary=config.vocabulary, **settings)
    plain = ("encoder_layers", "decoder_layers", "positions", "place_embeddings")
    changed = [name for name in plain if getattr(config, name) != getattr(ours, name)]
    changed += [name for name in PATTERN_FIELDS if config.pattern(name) != ours.pattern(name)]
    if any(config.counters_of(side) != ours.counters_of(side) for side in ("source", "steps")):
        changed.append("counters")
    if changed:
        raise MaskDecError(
            f"Cannot prove this model: the cases list what a step of {recipe} sees, "
            f"and the model differs from that recipe in {', '.join(changed)}."
        )
