"""Each shortcut against what torch computes, whether or not this processor would choose it."""

from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from maskdec.training import tuning

seeds = st.integers(0, 999)


def assert_same_with_gradients(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    weights = torch.randn(ours.shape)
    gradients = (torch.autograd.grad(output, inputs, weights) for output in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@given(seeds, st.sampled_from([(1, 6), (5, 6), (3, 7, 6)]), st.booleans())
def test_a_convolution_equals_the_linear_map(seed, shape, biased):
    torch.manual_seed(seed)
    module, states = nn.Linear(6, 4, biased), torch.randn(shape, requires_grad=True)
    with mock.patch.object(tuning, "pays_to_convolve", return_value=True):
        assert_same_with_gradients(tuning.linear(module, states), module(states), [states, *module.parameters()])


@given(seeds, st.integers(1, 5), st.integers(1, 20), st.booleans())
def test_attention_to_few_keys_equals_sdpa(seed, queries, keys, biased):
    torch.manual_seed(seed)
    states = [torch.randn(tuning.MANY_HEADS // 4, 4, n, 8, requires_grad=True) for n in (queries, keys, keys)]
    mask, bias = torch.rand(len(states[0]), 1, queries, keys) < 0.6, torch.randn(keys) if biased else None
    mask[0] = False  # queries with no key
    expected = functional.scaled_dot_product_attention(*states, torch.where(mask, bias, -torch.inf) if biased else mask)
    assert_same_with_gradients(tuning.attention(*states, mask, bias), expected, states)


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(share):
    torch.manual_seed(0)
    output = tuning.dropout(nn.Dropout(share), torch.ones(50_001, 4))
    assert output.unique().tolist() == pytest.approx([0, 1 / (1 - share)])
    dropped = (output == 0).float()  # a row's four elements come from one draw
    torch.testing.assert_close(dropped.mean(0), torch.full((4,), share), atol=0.01, rtol=0)
    torch.testing.assert_close(dropped.T.corrcoef(), torch.eye(4), atol=0.02, rtol=0)
