from itertools import chain

import pytest
import torch

from maskdec import MaskDecTokenizer
from maskdec.data.pairs import Pair
from maskdec.tasks import Task
from maskdec.tasks.arithmetic.corpus import ArithmeticCorpus
from maskdec.training.batches import BLOCK_ROWS, Examples, training_batches

TOKENIZER = MaskDecTokenizer()
CPU = torch.device("cpu")


class Numbers:
    """Row n is the number n."""

    target_ids = Task.target_ids

    def __init__(self, train_size):
        self.train_size = train_size

    def training_rows(self, start, stop):
        return [Pair(str(number), str(number)) for number in range(start, stop)]


def numbers(batch):
    return [
        int(text) for text in TOKENIZER.batch_decode(batch.model_inputs(CPU)["input_ids"], skip_special_tokens=True)
    ]


@pytest.mark.parametrize("reverse", [False, True])
def test_inputs_are_what_the_tokenizer_gives_for_the_same_rows(reverse):
    tokenizer, pairs = MaskDecTokenizer(reverse=reverse), ArithmeticCorpus(max_digits=9).training_rows(0, 40)
    inputs = Examples.encode(pairs, tokenizer, ArithmeticCorpus())[3:6].model_inputs(CPU)
    sources, targets = map(list, zip(*pairs[3:6], strict=True))
    expected = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    assert torch.equal(inputs["input_ids"], expected.input_ids)
    assert torch.equal(inputs["labels"], expected.labels.masked_fill(expected.labels == tokenizer.pad_token_id, -100))


def test_a_stream_is_read_in_order_across_blocks_from_any_step():
    batches = training_batches(Numbers(None), TOKENIZER, batch_size=7, seed=0)
    for step in 10**9, 0, BLOCK_ROWS // 7 - 1, BLOCK_ROWS // 7, 1:
        assert numbers(batches[step]) == list(range(7 * step, 7 * step + 7))


@pytest.mark.parametrize("batch_size", [4, 7, 50])
def test_each_epoch_holds_every_row_once_in_a_new_order(batch_size):
    batches = training_batches(Numbers(20), TOKENIZER, batch_size, seed=0)
    rows = [number for step in range(15) for number in numbers(batches[step])]
    assert len(rows) == 15 * batch_size
    epochs = rows[:20], rows[20:40], rows[40:60]
    assert all(sorted(epoch) == list(range(20)) for epoch in epochs)
    assert len(set(map(tuple, epochs))) == 3
    assert numbers(training_batches(Numbers(20), TOKENIZER, batch_size, seed=0)[14]) == rows[-batch_size:]
    assert numbers(training_batches(Numbers(20), TOKENIZER, batch_size, seed=1)[14]) != rows[-batch_size:]


@pytest.mark.parametrize("train_size", [None, 120])
def test_sorted_batches_hold_the_same_rows_with_similar_lengths(train_size):
    plain, by_length = (training_batches(Numbers(train_size), TOKENIZER, 10, 0, count) for count in (1, 12))
    plain, by_length = ([numbers(batches[step]) for step in range(12)] for batches in (plain, by_length))
    assert sorted(chain(*by_length)) == sorted(chain(*plain))
    lengths = [{len(str(number)) for number in batch} for batch in by_length]
    assert sorted(map(tuple, lengths)) == [(1,)] + [(2,)] * 9 + [(3,)] * 2
    assert lengths != sorted(lengths, key=min)
    assert numbers(training_batches(Numbers(train_size), TOKENIZER, 10, 0, 12)[7]) == by_length[7]
