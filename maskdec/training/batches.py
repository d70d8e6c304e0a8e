"""Batches as a pure function of the seed and the step: there is no loader state to save, and no rank has its own."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from maskdec.data.pairs import Pair
from maskdec.tasks import Task
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer

IGNORED = -100  # the label of padding
BLOCK_ROWS = 4096  # a stream is drawn and tokenised about this many rows at a time


class Rows(NamedTuple):
    """Rows of ids laid end to end, so that one long row does not make all the others cost as much."""

    ids: Tensor
    starts: Tensor
    lengths: Tensor

    @classmethod
    def joined(cls, blocks: Iterable[list[list[int]]]) -> "Rows":
        ids, lengths = [], []
        for rows in blocks:
            ids.append(np.fromiter(chain.from_iterable(rows), np.int32))
            lengths.append(np.fromiter(map(len, rows), np.int64))
        counts = torch.from_numpy(np.concatenate(lengths))
        return cls(torch.from_numpy(np.concatenate(ids)), counts.cumsum(0) - counts, counts)

    def take(self, rows: slice | Tensor) -> "Rows":
        return Rows(self.ids, self.starts[rows], self.lengths[rows])

    def padded(self, padding: int) -> Tensor:
        columns = torch.arange(int(self.lengths.max()))
        ids = self.ids[(self.starts[:, None] + columns).clamp(max=len(self.ids) - 1)]
        return ids.long().masked_fill_(columns >= self.lengths[:, None], padding)


@dataclass(frozen=True)
class Examples:
    """Tokenised pairs."""

    sources: Rows
    targets: Rows
    pad_token_id: int

    @classmethod
    def encode(cls, pairs: Sequence[Pair], tokenizer: MaskDecTokenizer, task: Task) -> Self:
        blocks = [pairs[start : start + BLOCK_ROWS] for start in range(0, len(pairs), BLOCK_ROWS)]
        sources = Rows.joined(tokenizer.encode_texts([pair.source for pair in block]) for block in blocks)
        targets = Rows.joined(task.target_ids(block, tokenizer) for block in blocks)
        return cls(sources, targets, tokenizer.pad_token_id)

    def __len__(self) -> int:
        return len(self.sources.lengths)

    def __getitem__(self, rows: slice | Tensor) -> Self:
        return type(self)(self.sources.take(rows), self.targets.take(rows), self.pad_token_id)

    @property
    def target_tokens(self) -> int:
        return int(self.targets.lengths.sum())

    def by_length(self) -> Tensor:
        return (self.sources.lengths + self.targets.lengths).argsort(stable=True)

    def model_inputs(self, device: torch.device) -> dict[str, Tensor]:
        """Padded on the right."""
        return {
            "input_ids": self.sources.padded(self.pad_token_id).to(device),
            "labels": self.targets.padded(IGNORED).to(device),
        }


class Batches(Protocol):
    @property
    def examples(self) -> Examples:
        """The rows that are in memory: all of a finite corpus, or a block of a stream."""

    def __getitem__(self, step: int) -> Examples:
        """The global batch of a step, counted from 0."""


class StreamedBatches:
    """An endless corpus in its own order, with one block of it in memory."""

    def __init__(self, corpus: Task, tokenizer: MaskDecTokenizer, batch_size: int) -> None:
        self.corpus, self.tokenizer, self.batch_size = corpus, tokenizer, batch_size
        self.block_rows = max(BLOCK_ROWS // batch_size, 1) * batch_size
        self._draw(0)

    def __getitem__(self, step: int) -> Examples:
        number, first = divmod(step * self.batch_size, self.block_rows)
        if number != self.block_number:
            self._draw(number)
        return self.examples[first : first + self.batch_size]

    def _draw(self, number: int) -> None:
        pairs = self.corpus.training_rows(number * self.block_rows, (number + 1) * self.block_rows)
        self.examples, self.block_number = Examples.encode(pairs, self.tokenizer, self.corpus), number


class ShuffledBatches:
    """A finite corpus in a new order each epoch. A batch runs on into the next epoch, so every batch is full."""

    def __init__(self, examples: Examples, batch_size: int, seed: int) -> None:
        self.examples, self.batch_size, self.seed = examples, batch_size, seed
        self.epoch = -1

    def __getitem__(self, step: int) -> Examples:
        epochs, places = np.divmod(np.arange(self.batch_size) + step * self.batch_size, len(self.examples))
        rows = [self._order(epoch)[places[epochs == epoch]] for epoch in range(epochs[0], epochs[-1] + 1)]
        return self.examples[torch.from_numpy(np.concatenate(rows))]

    def _order(self, epoch: int) -> np.ndarray:
        if epoch != self.epoch:
            self.order, self.epoch = np.random.default_rng([self.seed, epoch]).permutation(len(self.examples)), epoch
        return self.order


class SortedBatches:
    """Cuts each of some large batches into `count` batches of similar length, which need less padding."""

    def __init__(self, pools: Batches, count: int, seed: int) -> None:
        self.pools, self.count, self.seed = pools, count, seed
        self.pool_number = -1

    @property
    def examples(self) -> Examples:
        return self.pools.examples

    def __getitem__(self, step: int) -> Examples:
        number, place = divmod(step, self.count)
        if number != self.pool_number:
            self.pool, self.pool_number = self.pools[number], number
            order = np.random.default_rng([self.seed, number, self.count]).permutation(self.count)
            self.rows = self.pool.by_length().view(self.count, -1)[order]
        return self.pool[self.rows[place]]


def training_batches(
    corpus: Task, tokenizer: MaskDecTokenizer, batch_size: int, seed: int, sorted_batches: int = 1
) -> Batches:
    if corpus.train_size is not None:  # in a pool of several epochs, sorting would bring a row's copies together
        sorted_batches = min(sorted_batches, corpus.train_size // batch_size)
    if sorted_batches > 1:
        pools = training_batches(corpus, tokenizer, sorted_batches * batch_size, seed)
        return SortedBatches(pools, sorted_batches, seed)
    if corpus.train_size is None:
        return StreamedBatches(corpus, tokenizer, batch_size)
    examples = Examples.encode(corpus.training_rows(0, corpus.train_size), tokenizer, corpus)
    return ShuffledBatches(examples, batch_size, seed)
