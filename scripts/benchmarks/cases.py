"""The terms that the main process and the workers share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Facts = dict[str, Any]


class Size(NamedTuple):
    width: int
    encoder_layers: int
    decoder_layers: int
    heads: int
    ffn: int

    @classmethod
    def of(cls, config: dict[str, Any]) -> "Size":
        names = "d_model", "encoder_layers", "decoder_layers", "num_attention_heads", "ffn_dim"
        return cls(*(config[name] for name in names))

    def __str__(self) -> str:
        return f"{self.width}, {self.encoder_layers}+{self.decoder_layers}"


class Workload(NamedTuple):
    size: Size
    batch: int
    source_length: int
    target_length: int


class Job(NamedTuple):
    """Functions in `trials` go by name, as `module:function`, so that only their own process imports them."""

    build: str
    arguments: dict[str, Any]
    beforehand: str | None = None  # gets the same arguments, in another process


class Trial(NamedTuple):
    run: Callable[[], Any]
    check: Callable[[Any], Facts]  # off the clock: raises on a wrong result, and returns what the report should add
    loading_seconds: float = 0.0  # of each run, which are not counted


@dataclass(frozen=True)
class Case:
    label: str
    jobs: dict[str, Job]  # by system; ratios are to the first
    grows_from: str | None = None  # the label of the same case at a shorter length
    words: int | None = None  # if given, words a second are shown in place of the time


@dataclass(frozen=True)
class Table:
    title: str
    heading: str
    cases: list[Case]
    turn_seconds: float = 0.2  # a turn repeats a quick trial for this long
    processor_time: bool = False  # in place of the time on the clock
    shown: tuple[str, ...] = ()  # after each time: `memory`, or the names of facts


@dataclass
class Measurement:
    peak_bytes: int
    facts: Facts
    seconds: list[float] = field(default_factory=list)  # one a round


Results = dict[str, dict[str, Measurement]]  # by case, then by system


def require(holds: object, failure: str) -> None:
    if not holds:
        raise RuntimeError(failure)


def require_tokens(counts: list[int], workload: Workload) -> None:
    require(
        counts == [workload.target_length] * workload.batch,
        f"wanted {workload.batch} rows of {workload.target_length} tokens, but got {len(counts)} of {set(counts)}",
    )
