import pytest
import torch

from maskdec.training.muon import Muon

SHAPES = [(16, 16), (16, 40), (40, 16), (16, 40)]  # the last three are orthogonalised as one batch


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_steps_equal_those_of_torchs_own_muon(dtype):
    """torch's works in bfloat16, so the two agree to a few per cent of the distance moved."""
    torch.manual_seed(0)
    starts = [torch.randn(shape) for shape in SHAPES]
    ours, theirs = ([start.clone() for start in starts] for _ in range(2))
    optimizers = Muon(ours, lr=0.1, weight_decay=0.2, dtype=dtype), torch.optim.Muon(theirs, lr=0.1, weight_decay=0.2)
    for _ in range(5):
        for weight, twin in zip(ours, theirs, strict=True):
            weight.grad = torch.randn_like(weight)
            twin.grad = weight.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for start, weight, twin in zip(starts, ours, theirs, strict=True):
        assert (weight - twin).norm() < 0.02 * (twin - start).norm()
