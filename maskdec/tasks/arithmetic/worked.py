"""Arithmetic whose decoder writes its working before the answer."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from maskdec.data.pairs import Pair
from maskdec.tasks.arithmetic.corpus import ArithmeticCorpus
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer


@dataclass(frozen=True, kw_only=True)
class WorkedArithmetic(ArithmeticCorpus):
    marks: ClassVar[tuple[str, ...]]  # the tokens of the working, which decoding drops

    def __post_init__(self) -> None:
        super().__post_init__()
        if set(self.operators) != {type(self).operators}:
            raise MaskDecError(f"the {self.name} task takes only {type(self).operators} in operators")

    @abstractmethod
    def working(self, a: str, b: str) -> list[str]:
        """All that the decoder writes but `<eos>`, in its order: the answer comes last, lowest digit first."""

    def tokenizer(self, reverse: bool) -> MaskDecTokenizer:
        if not reverse:
            raise MaskDecError(f"the {self.name} task works from the lowest digit up: set tokenizer.reverse to true")
        return MaskDecTokenizer(self.symbols, reverse, working=self.marks, drop_leading_zeros=True)

    def target_ids(self, pairs: Sequence[Pair], tokenizer: MaskDecTokenizer) -> list[list[int]]:
        ids, end = tokenizer.get_vocab(), tokenizer.eos_token_id
        workings = (self.working(*pair.source.split(self.operators[0])) for pair in pairs)
        return [[*(ids[token] for token in working), end] for working in workings]
