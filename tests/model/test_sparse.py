from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from strategies import architectures, batches
from support import PLACE_MASKS, ROW_MASKS, tiny_model
from torch.utils._python_dispatch import TorchDispatchMode

from maskdec import Global, Segments, Window
from modeling_maskdec import narrowing, sparse
from modeling_maskdec.cache import CACHE_FIELD


def always_tiled():
    return mock.patch.multiple(narrowing, SPARSE_FROM_PAIRS=0, SPARSE_UP_TO_SHARE=torch.inf)


def logits_and_gradients(model, **inputs):
    output = model(**inputs)
    real = inputs["labels"] != model.config.pad_token_id
    return output.logits[real], torch.autograd.grad(output.loss, list(model.parameters()))


@settings(max_examples=60)
@given(architectures, batches(longest=70), batches(longest=40, rows=1))
def test_sparse_equals_readable_in_outputs_and_gradients(architecture, ids, labels):
    model = tiny_model(encoder_layers=1, decoder_layers=1, **architecture).double()
    inputs = {"input_ids": ids, "labels": labels.repeat(len(ids), 1)}
    inputs["labels"][0, : labels.shape[1] // 2] = model.config.pad_token_id
    with always_tiled():
        tiled = logits_and_gradients(model, **inputs)
    torch.testing.assert_close(tiled, logits_and_gradients(model, **inputs, output_attentions=True))


@given(architectures, batches(longest=70), batches(longest=40, rows=1))
@torch.no_grad()
def test_a_tile_for_each_query_equals_the_readable_path(architecture, ids, steps):
    model, steps = tiny_model(encoder_layers=1, decoder_layers=1, **architecture).double(), steps.repeat(len(ids), 1)
    with always_tiled(), mock.patch.object(sparse, "FEW_KEYS", 999):
        listed = model(ids, decoder_input_ids=steps).logits
    torch.testing.assert_close(listed, model(ids, decoder_input_ids=steps, output_attentions=True).logits)


def test_sparse_follows_a_cache():
    model = tiny_model(**PLACE_MASKS)
    ids, steps = torch.randint(0, 11, (2, 2, 50))
    expected = model(ids, decoder_input_ids=steps).logits
    with always_tiled():
        first = model(ids, decoder_input_ids=steps[:, :20])
        rest = model(ids, decoder_input_ids=steps[:, 20:], cache=first[CACHE_FIELD])
    torch.testing.assert_close(torch.cat([first.logits, rest.logits], dim=1), expected)


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.elements = max(self.elements, result.numel())
        return result


def everywhere(pattern):
    return dict.fromkeys(("encoder_pattern", "decoder_pattern", "cross_pattern"), pattern)


@pytest.mark.parametrize(
    "masks",
    [
        PLACE_MASKS,
        ROW_MASKS,
        everywhere(Window(before=8, after=8)),
        everywhere(Window(before=4, after=4) | Global(first=2)),
        everywhere(Segments() & Window(before=4, after=4)),
    ],
    ids=["place", "rows", "window", "global", "packed window"],
)
def test_the_model_goes_sparse_by_itself_and_no_tensor_grows_faster_than_the_length(masks):
    model = tiny_model(encoder_layers=1, decoder_layers=1, **masks)

    def largest_tensor(length):
        ids = torch.randint(0, 10, (1, length))
        ids[0, length // 2] = 10
        with LargestTensor() as largest:
            model(ids, labels=ids).loss.backward()
        return largest.elements

    assert largest_tensor(4096) <= 4.2 * largest_tensor(1024)
