"""Arithmetic whose decoder writes its working before the answer."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from maskdec.data.pairs import Pair
from maskdec.tasks.arithmetic.corpus import ArithmeticCorpus
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.input_checks import quoted
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer


@dataclass(frozen=True, kw_only=True)
class WorkedArithmetic(ArithmeticCorpus):
    writes_working = True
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
        return [[*(ids[token] for token in self.working(*self._operands(pair.source))), end] for pair in pairs]

    @classmethod
    def covering(cls, pairs: Sequence[Pair]) -> Self:
        for pair in pairs:
            cls._operands(pair.source)
        return super().covering(pairs)

    @classmethod
    def _operands(cls, source: str) -> tuple[str, str]:
        a, _, b = source.partition(cls.operators)
        if not (source.isascii() and a.isdigit() and b.isdigit()):
            raise MaskDecError(f"{quoted(source)} is not of the form a{cls.operators}b, so it has no working")
        return a, b
