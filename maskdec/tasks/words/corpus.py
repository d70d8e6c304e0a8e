"""Pairs that read left to right. The decoder learns to write each letter's symbols, and then <step>."""

import math
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from maskdec.data.pairs import Pair
from maskdec.tasks.pairs import PairCorpus
from maskdec.tasks.words.alignment import Aligner
from modeling_maskdec.errors import MaskDecError, MaskDecWarning
from modeling_maskdec.input_checks import quoted
from modeling_maskdec.spelling import STEP, TAGS_START
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer
from modeling_maskdec.walking import stepped, with_steps

LEAST_EXPLAINED = 0.35  # pronunciation and inflection have 0.65 or more, and the same pairs with answers reversed 0.2
HIDDEN_OUTPUTS = 0.15, 8000  # the share that training hides, and the number of pairs from which that share falls
HIDDEN_LETTERS = 0.05, 800


@dataclass(frozen=True, kw_only=True)
class Words(PairCorpus):
    """It has the fields of `pairs`. docs/words.md describes the method."""

    name = "words"
    private = (*PairCorpus.private, "source_symbols")
    spelling = (*PairCorpus.spelling, "source_symbols")

    source_symbols: list[str] | None = None  # a saved model's: pairs in another case are read in its case
    problems = None  # whatever the pairs hold, the model walks

    def tokenizer(self, reverse: bool) -> MaskDecTokenizer:
        if reverse:
            raise MaskDecError("the words task reads from left to right, so tokenizer.reverse must be false")
        return super().tokenizer(reverse)

    def model_facts(self) -> dict[str, Any]:
        pairs = self._letters_and_symbols(self._splits["train"])
        if self._aligner is None:  # the saved model's facts are added to these
            longest, copies = max(1, *(len(symbols) - len(word) + 1 for word, symbols in pairs)), False
        else:
            runs = Counter(
                (letter, tuple(symbols[start:end]))
                for (word, symbols), ends in zip(pairs, self._aligner.run_ends(pairs), strict=True)
                for letter, start, end in zip(word, [0, *ends], ends, strict=False)
            )
            longest = max(len(run) for _, run in runs)
            copies = sum(count for (letter, run), count in runs.items() if letter in run) > runs.total() / 2
        return super().model_facts() | {"max_symbols_per_letter": longest, "copies_unknown_letters": copies}

    def require_at_most(self, limit: int) -> None:
        super().require_at_most(limit - 2)  # <bos> and <eos> count too
        for split, pairs in self._splits.items():
            for pair, (letters, _) in zip(pairs, self._letters_and_symbols(pairs), strict=True):
                if not letters:
                    raise MaskDecError(f"the {split} source {quoted(pair.source)} has tags, but no letters")

    def target_ids(self, pairs: Sequence[Pair], tokenizer: MaskDecTokenizer) -> list[list[int]]:
        answers = super().target_ids(pairs, tokenizer)
        if self._aligner is None:
            return answers
        step, end = tokenizer.convert_tokens_to_ids(STEP), tokenizer.eos_token_id
        aligned = zip(answers, self._aligner.run_ends(self._letters_and_symbols(pairs)), strict=True)
        return [[*stepped(answer, run_ends, step), end] for answer, run_ends in aligned]

    def training_inputs(self, model: Any, input_ids: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Hide some letters and earlier outputs as <unk>. That regularises, and it teaches copying."""
        config, labels = model.config, with_steps(model, labels, input_ids)
        step, unknown = config.vocabulary.index(STEP), config.unk_token_id
        is_letter = ((input_ids == config.eos_token_id).cumsum(1) == 0) & (input_ids != config.bos_token_id)
        hidden = is_letter & self._chosen(input_ids, *HIDDEN_LETTERS)
        if config.copies_unknown_letters:  # then only copied letters are hidden, and their copies with them
            at_head = 1 + (labels == step).cumsum(1)  # each label's letter, counted from <bos>
            is_copy = labels == input_ids.gather(1, at_head)
            hidden &= torch.zeros_like(input_ids).scatter_add(1, at_head, is_copy.long()) == 1
            labels = labels.masked_fill(is_copy & hidden.gather(1, at_head), unknown)

        fed = model.prepare_decoder_input_ids_from_labels(labels)
        is_output = (fed != step) & (fed != config.decoder_start_token_id)
        fed = fed.masked_fill(is_output & self._chosen(fed, *HIDDEN_OUTPUTS), unknown)
        return input_ids.masked_fill(hidden, unknown), fed, labels

    def _chosen(self, tokens: Tensor, share: float, many_pairs: int) -> Tensor:
        return torch.rand(tokens.shape, device=tokens.device) < share * math.sqrt(min(many_pairs / self.train_size, 1))

    @cached_property
    def _aligner(self) -> Aligner | None:
        """None for corrections alone. They are too few to learn from, so the model that they correct aligns them."""
        if self.corrections and self.mix is None:
            return None
        aligner = Aligner(self._letters_and_symbols(self._splits["train"]))
        if aligner.explained < LEAST_EXPLAINED:
            warnings.warn(
                f"the pairs align badly: read from left to right, the letters explain {max(aligner.explained, 0):.0%} "
                "of the answers, where pronunciations reach about 70%. For data that reorders, use the pairs recipe",
                MaskDecWarning,
                stacklevel=2,
            )
        return aligner

    def _letters_and_symbols(self, pairs: Sequence[Pair]) -> list[tuple[list[str], list[str]]]:
        sources = self._splitter.split_texts(pair.source for pair in pairs)
        targets = self._splitter.split_texts((pair.target for pair in pairs), target=True)
        if self.feature_column is not None:
            sources = ([token for token in source if not token[:-1].startswith(TAGS_START)] for source in sources)
        return list(zip(sources, targets, strict=True))

    def _tokenizer(self, **settings: Any) -> MaskDecTokenizer:
        known = {"source_symbols": self.source_symbols}
        return super()._tokenizer(working=[STEP], framed=True, fold_case=True, **known | settings)
