"""One optimizer step."""

import torch
from torch import Tensor

from benchmarks.cases import Facts, Trial, Workload, require
from benchmarks.trials.models import build, longest_of, random_digits


def one_step(kind: str, workload: Workload, dropout: float) -> Trial:
    system = build(kind, workload.size, longest_of(workload), dropout)
    system.start_training()
    optimizer = torch.optim.AdamW(system.network.parameters(), lr=1e-4, fused=True)
    sources = random_digits(workload.batch, workload.source_length)
    labels = random_digits(workload.batch, workload.target_length)

    def step() -> Tensor:
        optimizer.zero_grad()
        loss, _ = system.forward(sources, None, labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    def check(loss: Tensor) -> Facts:
        require(loss.isfinite(), f"the loss is {loss}")
        return system.describe()

    return Trial(step, check)
