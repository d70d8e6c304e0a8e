"""The counters of tokens, to be shown beside them."""

from collections.abc import Collection, Mapping
from typing import NamedTuple, Self

import torch

from maskdec_audit.tables import Counters
from modeling_maskdec.bands import Pattern
from modeling_maskdec.counters import ABSENT, Count, Layout
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.patterns import parse_counter, parse_pattern
from modeling_maskdec.spelling import DEFAULT_VOCABULARY

Definitions = Mapping[str, Count | str]


class Rules(NamedTuple):
    """A pattern and its counters without a model, over a vocabulary that has every token that they spell."""

    pattern: Pattern
    counters: dict[str, Count]
    vocabulary: list[str]

    @classmethod
    def of(cls, pattern: Pattern | str, definitions: Definitions) -> Self:
        pattern = parse_pattern(pattern) if isinstance(pattern, str) else pattern
        parts = [*pattern.parts(), *(parse_counter(str(count)) for count in definitions.values())]
        named = [token for part in parts for field in ("tokens", "since") for token in getattr(part, field, ())]
        vocabulary = list(dict.fromkeys([*DEFAULT_VOCABULARY, *(token for token in named if isinstance(token, str))]))
        if len(vocabulary) > len(DEFAULT_VOCABULARY):
            pattern = parse_pattern(repr(pattern), vocabulary)
        counters = {name: parse_counter(str(count), vocabulary) for name, count in definitions.items()}
        return cls(pattern, counters, vocabulary)

    def lay_out(self, rows: list[list[str]], names: Collection[str], as_steps: bool) -> Layout:
        """With those of the counters that are among `names`."""
        known = {token: index for index, token in enumerate(self.vocabulary)}
        ids = torch.tensor([[known.get(token, known["<unk>"]) for token in row] for row in rows])
        counters = {name: count for name, count in self.counters.items() if name in names}
        if not as_steps:
            return Layout.of(ids, known["<pad>"], counters=counters)
        for name in (name for name, count in counters.items() if count.from_end):
            raise MaskDecError(f"a decoder step cannot read {name}: it counts from the end, which is not written yet")
        return Layout.of_steps(ids, attention_mask=ids != known["<pad>"], counters=counters)


def counters_of(layout: Layout, row: int, names: Collection[str]) -> Counters:
    """The values of those among `names` that the layout has."""
    is_token = layout["is_token"][row].bool()
    values = {name: layout[name][row].masked_fill(~is_token, ABSENT) for name in names if name in layout.names}
    return {name: [None if value == ABSENT else value for value in each.tolist()] for name, each in values.items()}
