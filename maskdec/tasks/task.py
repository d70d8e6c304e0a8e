"""What training and the benchmarks ask of a task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self

from torch import Tensor

from maskdec.data.pairs import Pair
from maskdec.tasks.cases import Cases
from maskdec.tasks.legend import Legend
from modeling_maskdec.configuration_maskdec import MaskDecConfig
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.input_checks import quoted
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """A source of pairs, with the way that a model spells them. Its fields are a recipe's `data` section.

    A subclass with a `name` of its own, in any module of this package, is what `task: NAME` in a recipe stands for.
    """

    name: ClassVar[str]
    private: ClassVar[tuple[str, ...]] = ()  # the fields that hold a path, code or data, which no model records
    writes_working: ClassVar[bool] = False  # and can work it out from a source, so that plain pairs can train it
    legend: ClassVar[Legend] = Legend()  # how the report and the playground explain the working

    seed: int = 0

    if TYPE_CHECKING:  # a field in some tasks and a property in others

        @property
        def train_size(self) -> int | None:
            """The number of training rows, or None for an endless stream."""

    @abstractmethod
    def training_rows(self, start: int, stop: int) -> list[Pair]:
        """The same rows whenever they are asked for, so that a resumed run needs no state of the data."""

    @abstractmethod
    def held_out(self, split: str) -> list[Pair]:
        """The `validation` or the `test` pairs."""

    @abstractmethod
    def tokenizer(self, reverse: bool) -> MaskDecTokenizer:
        """A new tokenizer with the task's symbols."""

    @abstractmethod
    def model_facts(self) -> dict[str, Any]:
        """The fields of the model's config that follow from the data, such as `trained_source_length`."""

    @abstractmethod
    def require_at_most(self, limit: int) -> None:
        """Refuse sources that are longer than the model takes, before any training is spent."""

    def target_ids(self, pairs: Sequence[Pair], tokenizer: MaskDecTokenizer) -> list[list[int]]:
        """What the decoder learns to write for each pair, in its order and with `<eos>`.

        A task whose decoder writes working overrides this. `Pair.target` stays the answer alone.
        """
        return tokenizer.encode_texts([pair.target for pair in pairs], target=True)

    def worked_ids(self, pairs: Sequence[Pair], tokenizer: MaskDecTokenizer) -> list[list[int]]:
        """`target_ids` for the user's pairs, each of which must have the answer that its working ends in."""
        pairs = [Pair(tokenizer.clean(source), target) for source, target in pairs]
        rows, wanted = self.target_ids(pairs, tokenizer), Task.target_ids(self, pairs, tokenizer)
        for pair, row, answer in zip(pairs, rows, wanted, strict=True):
            if (found := tokenizer.decode_answer(row)) != tokenizer.decode_answer(answer):
                raise MaskDecError(
                    f"the working of {quoted(pair.source)} ends in {quoted(found)}, not in {quoted(pair.target)}"
                )
        return rows

    def training_inputs(self, model: Any, input_ids: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The source, the decoder's input and the labels of a training pass. A task may add noise from torch's seed."""
        return input_ids, model.prepare_decoder_input_ids_from_labels(labels), labels

    def pairs_of_length(self, length: int, count: int) -> list[Pair]:
        """Test pairs of one length, in the task's own unit, for `maskdec lengths`."""
        raise MaskDecError(f"the {self.name} task cannot draw pairs of a given length: name some with --data FILE")

    @property
    def trained_length(self) -> int | None:
        """The greatest length in training, in the unit of `pairs_of_length`."""
        return None

    def must_learn(self) -> list[Pair]:
        """Training pairs that the user expects the finished model to get right, each and every one."""
        return []

    def mask_advice(self) -> str:
        """What to do about masks that cannot fit this task."""
        return "Widen the patterns, or take the model section of the pairs recipe, which hides nothing."

    def proof_cases(self, config: MaskDecConfig) -> Cases:
        """Every context that a step of this model can be in, for `maskdec prove`."""
        raise MaskDecError(f"Cannot prove this model: the {self.name} task does not list its contexts.")

    def checksum(self) -> int:
        """Changes when data that the fields only point to does, so that a run cannot resume on other data."""
        return 0

    def record(self) -> dict[str, Any]:
        """What a model's config keeps as `trained_task`."""
        public = (one.name for one in fields(self) if one.name not in self.private)
        return {"name": self.name, "settings": {name: getattr(self, name) for name in public}}

    @classmethod
    def covering(cls, pairs: Sequence[Pair]) -> Self:
        """The task with settings under which it could have drawn the user's pairs."""
        return cls()

    @classmethod
    def from_record(cls, settings: dict[str, Any]) -> Self:
        """The task again, from the settings in `record`. They are a stranger's, so they can name no file or code."""
        return cls(**settings)


def separators(task: Any, phones: str | None) -> dict[str, Any]:
    """As the task's fields give them. A lexicon's side of `phones` has spaces between them without being told."""
    given = {"source": task.source_separator, "target": task.target_separator}
    return {f"{side}_separator": " " if mark is None and side == phones else mark for side, mark in given.items()}
