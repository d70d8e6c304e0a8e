"""The pretend GPU allows and refuses what CUDA does, or the tests that use it would prove nothing."""

import copy

import pytest
import torch
from pretend_gpu import GPU, pretend_gpu

REFUSED = {
    "sum": lambda gpu, cpu: gpu + cpu,
    "a view": lambda gpu, cpu: gpu[None].T * cpu,
    "a copy": lambda gpu, cpu: copy.deepcopy(gpu) * cpu,
    "joined numbers": lambda gpu, cpu: torch.stack([gpu[0], cpu[0]]),
    "in place": lambda gpu, cpu: cpu[0].add_(gpu[0]),
    "an index": lambda gpu, cpu: cpu[gpu.long()],
    "gather": lambda gpu, cpu: gpu.gather(0, cpu.long()),
    "a layer": lambda gpu, cpu: torch.nn.Linear(2, 2).to("cuda")(cpu),
    "numpy": lambda gpu, cpu: gpu.numpy(),
    "a generator": lambda gpu, cpu: torch.rand(2, device=gpu.device, generator=torch.Generator()),
}


@pytest.mark.parametrize("mistake", REFUSED)
def test_it_refuses_what_cuda_refuses(mistake):
    with pretend_gpu(), pytest.raises((RuntimeError, TypeError), match="cuda"):
        REFUSED[mistake](torch.ones(2, device="cuda"), torch.ones(2))


def test_results_are_where_cuda_puts_them():
    with pretend_gpu():
        cpu, layer = torch.ones(2), torch.nn.Linear(2, 2).cuda()
        gpu = cpu.to("cuda")
        layer(gpu).sum().backward()
        on_gpu = gpu * cpu[0], gpu[cpu.long()], gpu.new_zeros(1), cpu.to(gpu), layer.weight.grad, gpu.half()
        on_cpu = cpu, gpu.cpu(), cpu.expand_as(gpu), torch.zeros(2).copy_(gpu), torch.as_tensor(gpu, device="cpu")
        assert {tensor.device for tensor in on_gpu} == {GPU}
        assert all(tensor.is_cpu for tensor in on_cpu)


def test_it_has_a_random_state_of_its_own():
    with pretend_gpu():
        ones, cpu_state = torch.ones(64, device="cuda"), torch.get_rng_state()
        with torch.random.fork_rng(devices=[0]):
            first = torch.nn.functional.dropout(ones)
            assert torch.get_rng_state().equal(cpu_state)
        assert torch.nn.functional.dropout(ones).equal(first)
        assert not torch.nn.functional.dropout(ones).equal(first)
