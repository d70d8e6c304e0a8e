"""Which letter of a word gives which symbols of its answer, learned from the pairs alone.

Each letter writes a run of symbols, perhaps an empty one, and the runs follow each other in order. This is a stochastic
edit distance (Ristad and Yianilos 1998) in which an insertion belongs to a letter. Expectation maximisation fits it.
"""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from modeling_maskdec.walking import RunScores, best_run_ends, paths

Symbols = Sequence[str]
Pair = tuple[Symbols, Symbols]

ROUNDS = 10
MOST_PAIRS_FITTED = 10_000
CELLS_PER_BATCH = 1_000_000
HEAD_START_OF_COPYING = 10.0


class Batch(NamedTuple):
    """Pairs whose words are equally long."""

    rows: list[int]
    letters: Tensor  # [B, letters]
    symbols: Tensor  # [B, symbols], padded
    lengths: Tensor  # [B], the symbols of each answer


class Tables(NamedTuple):
    """For each letter, a value for each symbol, and in the last column a value for ending the run."""

    first: Tensor  # at the start of the letter's run
    later: Tensor  # after its first symbol


class Aligner:
    """`explained` is the share of the answers' information that the letters account for: near 0 if data reorders."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        sample = random.Random(0).sample(list(pairs), min(len(pairs), MOST_PAIRS_FITTED))
        self.letter_ids = _numbered({letter for word, _ in sample for letter in word})
        self.symbol_ids = _numbered({symbol for _, answer in sample for symbol in answer})
        batches = list(self._batches(sample))
        self.log_probabilities = self._first_guess()
        for _ in range(ROUNDS):
            counts, log_likelihood = self._expected_counts(batches)
            self.log_probabilities = Tables(_estimate(counts.first, 0.1), _estimate(counts.later, 5.0))
        self.explained = 1 + log_likelihood / _information([answer for _, answer in sample])

    def run_ends(self, pairs: Sequence[Pair]) -> list[list[int]]:
        """How many symbols are written after each letter, on each pair's likeliest path. No word may be empty."""
        found: dict[int, list[int]] = {}
        for batch in self._batches(pairs):
            ends = best_run_ends(_run_scores(self.log_probabilities, batch), batch.lengths)
            found.update(zip(batch.rows, ends.tolist(), strict=True))
        return [found[row] for row in range(len(pairs))]

    def _first_guess(self) -> Tables:
        """A letter tends to write one symbol, and to write itself if answers can hold it."""
        first = torch.ones(len(self.letter_ids) + 1, len(self.symbol_ids) + 2, dtype=torch.float64)
        later = first.clone()
        for shared in self.letter_ids.keys() & self.symbol_ids.keys():
            first[self.letter_ids[shared], self.symbol_ids[shared]] = HEAD_START_OF_COPYING
        first[:, -1] = first.sum(1) / 10
        later[:, -1] = later.sum(1) * 10
        return Tables(_estimate(first, 0), _estimate(later, 0))

    @torch.enable_grad()
    def _expected_counts(self, batches: list[Batch]) -> tuple[Tables, float]:
        """The gradient of the log-likelihood is how often each entry is expected to be used."""
        tables = Tables(*(table.clone().requires_grad_() for table in self.log_probabilities))
        total = 0.0
        for batch in batches:
            *_, (score, _, _) = paths(
                _run_scores(tables, batch), lambda scores: scores.logcumsumexp(1), torch.logaddexp
            )
            log_likelihood = score.gather(1, batch.lengths[:, None]).sum()
            log_likelihood.backward()
            total += log_likelihood.item()
        return Tables(*(torch.as_tensor(table.grad) for table in tables)), total

    def _batches(self, pairs: Sequence[Pair]) -> Iterator[Batch]:
        by_length = sorted(range(len(pairs)), key=lambda row: len(pairs[row][0]))
        for word_length, group in groupby(by_length, key=lambda row: len(pairs[row][0])):
            rows = list(group)
            width = max(1, *(len(pairs[row][1]) for row in rows))
            size = max(1, CELLS_PER_BATCH // (word_length * width))
            for start in range(0, len(rows), size):
                part = rows[start : start + size]
                words, answers = zip(*(pairs[row] for row in part), strict=True)
                lengths = torch.tensor([len(answer) for answer in answers])
                yield Batch(
                    part, _ids(words, self.letter_ids, word_length), _ids(answers, self.symbol_ids, width), lengths
                )


def _run_scores(tables: Tables, batch: Batch) -> RunScores:
    letters = batch.letters.T
    cells = letters[:, :, None], batch.symbols
    return RunScores(tables.first[cells], tables.later[cells], tables.first[letters, -1:], tables.later[letters, -1:])


def _estimate(counts: Tensor, smoothing: float) -> Tensor:
    """Log-probabilities for each letter, drawn towards those of all letters as if by `smoothing` more sightings."""
    counts = counts.clamp(min=0)  # rounding leaves an unused entry a little to either side of 0
    overall = counts.sum(0) + 1
    counts = counts + smoothing * overall / overall.sum()
    return (counts / counts.sum(1, keepdim=True)).log()


def _information(answers: list[Symbols]) -> float:
    """What it costs to spell the answers from the frequencies of their symbols alone, in nats."""
    frequencies = Counter(symbol for answer in answers for symbol in answer)
    counts = torch.tensor([*frequencies.values(), len(answers)], dtype=torch.float64)
    return -(counts * (counts / counts.sum()).log()).sum().item()


def _numbered(symbols: set[str]) -> dict[str, int]:
    """0 is kept for padding and for what the fitted pairs lack."""
    return {symbol: number for number, symbol in enumerate(sorted(symbols), start=1)}


def _ids(rows: Sequence[Symbols], ids: dict[str, int], width: int) -> Tensor:
    return torch.tensor([[ids.get(symbol, 0) for symbol in row] + [0] * (width - len(row)) for row in rows])
