"""What a task gives `maskdec prove`: every context that its masks let a step see, with the right token for each."""

from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import Any, NamedTuple, NoReturn

import yaml

from modeling_maskdec.bands import Both, Either
from modeling_maskdec.configuration_maskdec import PATTERN_FIELDS, MaskDecConfig
from modeling_maskdec.counters import PLACE, Count
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.patterns import At, Chunked, Global


class Case(NamedTuple):
    source: str
    tokens: list[str]  # in the decoder's order
    checked: Sequence[int] = (-1,)  # which of them the model must write, after all those before


class Cases(NamedTuple):
    problems: str  # what they stand for, such as "any string of bits"
    sight: str  # a sentence on what a step sees
    most: int  # a bound on the number of tokens that are checked
    cases: Iterable[Case]
    real: bool = True  # whether each is the start of its source's true working
    field: Any = None  # what a step sees, for programs
    reverse: bool = True  # the tokenizer's setting that they are made for


class ReceptiveField(NamedTuple):
    """Step i depends on source places i - `places_below` to i + `places_above`, and on the last `outputs` outputs."""

    places_below: int
    places_above: int
    outputs: int

    @classmethod
    def of(cls, config: MaskDecConfig, places: Sequence[Count], operator: tuple[int, ...] = ()) -> "ReceptiveField":
        """Follows the patterns through the layers. Each of `places` numbers the task's places in an operand."""
        require_bounded(config)
        below, above = _reach(config, "cross", places, operator)
        lookback, _ = _reach(config, "decoder", [Count()], ())
        if config.encoder_layers:  # in a single operand, a window is as wide from either end
            reach = _reach(config, "encoder", places if operator else [Count(), Count(from_end=True)], operator)
            down, up = reach if operator else (max(reach), max(reach))
            below, above = below + config.encoder_layers * down, above + config.encoder_layers * up
        # The first layer's cross-attention is followed by the self-attention of all later layers.
        return cls((config.decoder_layers - 1) * lookback + below, above, config.decoder_layers * lookback + 1)

    @property
    def sight(self) -> str:
        outputs = "output" if self.outputs == 1 else f"{self.outputs} outputs"
        return f"Step i sees source places i-{self.places_below} to i+{self.places_above} and the last {outputs}."


def require_bounded(config: MaskDecConfig) -> None:
    """Refuse a model whose steps can see more as the input grows, so that its contexts never end."""

    def refuse(reason: str) -> NoReturn:
        raise MaskDecError(f"The model's receptive field is unbounded: {reason}.")

    if config.positions != "none" or config.place_embeddings:
        refuse("it reads positions or place embeddings, which differ at every step")
    for name in ["encoder_pattern"] * bool(config.encoder_layers) + ["cross_pattern", "decoder_pattern"]:
        if getattr(config, name) is None:
            refuse(f"{name} is not set, so that attention sees everything")
        if not _is_bounded(config.pattern(name)):
            refuse(f"with `{getattr(config, name)}` as {name}, what a step sees grows with the length")


def _is_bounded(pattern: Any) -> bool:
    if isinstance(pattern, Both | Either):
        return (any if isinstance(pattern, Both) else all)(map(_is_bounded, (pattern.left, pattern.right)))
    return isinstance(pattern, At | Chunked) or (isinstance(pattern, Global) and not pattern.sees_all)


def _reach(config: MaskDecConfig, attention: str, places: Sequence[Count], operator: tuple[int, ...]) -> list[int]:
    """How far down and up one attention sees. An operator sees no operand, so it tells nothing about them."""
    source = {"position": Count(), "place": PLACE} | config.counters_of("source")
    steps = {"position": Count(), "place": Count()} | config.counters_of("steps")
    keys = steps if attention == "decoder" else source

    def is_by_place(part: At) -> bool:
        first, *others = part.targets
        clocks = [first.counter] if attention == "encoder" else [name for name in steps if steps[name] == Count()]
        picks_operands = all(operator and not one.terms and keys.get(one.counter) == Count(operator) for one in others)
        return keys.get(first.counter) in places and first.terms in [((1, one),) for one in clocks] and picks_operands

    reach = [0, 0]
    for name in f"{attention}_pattern", f"{attention}_bias":
        for part in config.pattern_parts(name):
            if isinstance(part, At) and is_by_place(part):
                shift = part.targets[0].shift
                if name.endswith("pattern"):
                    reach = [max(reach[0], part.before - shift), max(reach[1], part.after + shift)]
            elif not operator or part != Global(tokens=operator, sees_all=False):
                raise MaskDecError(
                    f"Cannot prove this model: its task's cases go by place, and {part} in {name} does not."
                )
    return reach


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
