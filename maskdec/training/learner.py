"""The model with its optimizers: one step's gradient and update, however the work is split."""

from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from transformers import get_scheduler

from maskdec.tasks import Task
from maskdec.training.batches import IGNORED, Examples
from maskdec.training.muon import Muon
from maskdec.training.passes import cut_into_passes
from maskdec.training.processes import Processes
from maskdec.training.recipe import TrainingSettings
from maskdec.training.sharding import like, shard, whole
from maskdec.training.tuning import processor_features, tune_for_cpu
from modeling_maskdec.modeling_maskdec import MaskDecForConditionalGeneration

HALF_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def autocast_dtype(precision: str, device: torch.device) -> torch.dtype | None:
    """`auto` is bf16 where the hardware has instructions for it. Elsewhere bf16 is emulated, and slower than fp32."""
    if precision != "auto":
        return HALF_DTYPES.get(precision)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else None
    return torch.bfloat16 if processor_features().get("avx512_bf16") else None


class Learner:
    def __init__(
        self,
        model: MaskDecForConditionalGeneration,
        settings: TrainingSettings,
        seed: int,
        processes: Processes,
        task: Task,
    ) -> None:
        self.settings, self.seed, self.processes, self.task = settings, seed, processes, task
        if processes.device.type == "cpu" and not processes.sharded:
            tune_for_cpu(model)
        self._model = model.to(processes.device).train()
        trained = shard(deepcopy(model), processes) if processes.sharded else model
        self.parallel = DistributedDataParallel(trained) if processes.count > 1 and not processes.sharded else trained
        self.parameters: dict[str, nn.Parameter] = dict(trained.named_parameters())
        self.half_dtype = autocast_dtype(settings.precision, processes.device)
        self.optimizers = make_optimizers(trained, settings, self.half_dtype)
        schedules = [
            get_scheduler(settings.schedule, o, settings.warmup_steps, settings.steps) for o in self.optimizers
        ]
        self.rate_factor = schedules[0].lr_lambdas[0]  # a function of the step, with no state to save
        # Accelerate's own mixed precision is fixed for the life of a process, and ignores fp16 on a CPU.
        self.scaler = torch.amp.GradScaler(processes.device.type, enabled=settings.precision == "fp16")

    def whole_model(self) -> MaskDecForConditionalGeneration:
        """The unsharded model with the current weights. Every process must call this at the same point."""
        if self.processes.sharded:
            for name, parameter in self._model.named_parameters():
                parameter.detach().copy_(whole(self.parameters[name].detach()))
        return self._model

    def warm_up(self, batch: Examples) -> None:
        """DDP regroups its gradients after one pass, which changes their rounding: keep that out of a resumed run."""
        if isinstance(self.parallel, DistributedDataParallel):
            self._backward(batch, step=0)

    def compute_gradients(self, batch: Examples, step: int) -> tuple[Tensor, Tensor]:
        """Returns this process's share of the global batch's loss, and the norm of the whole gradient."""
        loss = self._backward(batch, step)
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        gradients = [parameter.grad for parameter in self.parameters.values() if parameter.grad is not None]
        return loss, whole(nn.utils.get_total_norm(gradients, foreach=True))

    def update(self, step: int, gradient_norm: Tensor) -> None:
        """Apply the gradients, unless they overflowed fp16: then the loss scale shrinks instead."""
        if gradient_norm.isfinite():
            if (limit := self.settings.max_grad_norm) is not None and gradient_norm > limit:
                nn.utils.clip_grads_with_norm_(self.parameters.values(), limit, gradient_norm, foreach=True)
            for optimizer in self.optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = group["initial_lr"] * self.rate_factor(step)
                optimizer.step()
        self.scaler.update()

    def learning_rate(self, step: int) -> float:
        return self.settings.learning_rate * self.rate_factor(step)

    def optimizer_state(self) -> dict[str, Tensor]:
        """Whole tensors under `parameter/key` names, so any number of processes can resume from them."""
        return {
            f"{name}/{key}": whole(tensor).cpu().contiguous()
            for optimizer in self.optimizers
            for name, parameter in self.parameters.items()
            for key, tensor in sorted(optimizer.state.get(parameter, {}).items())
        }

    def optimizer_shapes(self) -> dict[str, tuple[int, ...]]:
        """What `optimizer_state` holds after an update."""
        shapes: dict[str, tuple[int, ...]] = {}
        owners = self._owners()
        for name, parameter in self.parameters.items():
            keys = ["momentum_buffer"] if isinstance(owners[parameter], Muon) else ["exp_avg", "exp_avg_sq", "step"]
            shapes |= {f"{name}/{key}": () if key == "step" else tuple(parameter.shape) for key in keys}
        return shapes

    def restore(self, weights: dict[str, Tensor], optimizer_state: dict[str, Tensor], scaler: dict[str, Any]) -> None:
        for name, parameter in self.parameters.items():
            parameter.detach().copy_(like(parameter, weights[name]))
        owners = self._owners()
        for label, tensor in optimizer_state.items():
            name, key = label.split("/")
            parameter = self.parameters[name]
            owners[parameter].state[parameter][key] = like(parameter, tensor)
        self.scaler.load_state_dict(scaler)

    def _owners(self) -> dict[Tensor, torch.optim.Optimizer]:
        return {p: optimizer for optimizer in self.optimizers for g in optimizer.param_groups for p in g["params"]}

    def _passes(self, batch: Examples) -> list[tuple[Examples, float]]:
        """This process's passes, each with its weight in the loss."""
        count = self.processes.count
        parts, rows = count * self.settings.accumulation, torch.arange(len(batch))
        shares: list[list[Tensor]] = [[] for _ in range(count)]
        for part in range(parts):
            shares[part % count] += cut_into_passes(batch, rows[part::parts], self.settings.max_tokens)
        passes = [(batch[rows], 1.0) for rows in shares[self.processes.rank]]
        if self.processes.sharded:  # every pass gathers weights from all processes, so all must make as many
            passes += [(batch[batch.by_length()[:1]], 0.0)] * (max(map(len, shares)) - len(passes))
        return passes

    def _backward(self, batch: Examples, step: int) -> Tensor:
        device, count, passes = self.processes.device, self.processes.count, self._passes(batch)
        for parameter in self.parameters.values():
            parameter.grad = None
        self._seed_dropout(step)
        total = torch.zeros((), device=device)
        for number, (examples, weight) in enumerate(passes, 1):
            inputs = examples.model_inputs(device)
            hold_back = number < len(passes) and isinstance(self.parallel, DistributedDataParallel)
            with self.parallel.no_sync() if hold_back else nullcontext():
                with torch.autocast(device.type, self.half_dtype) if self.half_dtype else nullcontext():
                    # Each pass is divided by the tokens of the whole batch, so the passes add up to its mean loss.
                    loss = weight * self._summed_loss(**inputs) / batch.target_tokens
                self.scaler.scale(loss * count).backward()  # the processes' gradients get averaged; we want the sum
            total += loss.detach()
        return total

    def _summed_loss(self, input_ids: Tensor, labels: Tensor) -> Tensor:
        smoothing, consistency = self.settings.label_smoothing, self.settings.consistency
        if consistency:  # R-Drop (Liang et al. 2021): each row twice, under different dropout
            input_ids, labels = input_ids.repeat(2, 1), labels.repeat(2, 1)
        input_ids, steps, labels = self.task.training_inputs(self._model, input_ids, labels)
        logits = self.parallel(input_ids=input_ids, decoder_input_ids=steps, use_cache=False).logits.float()
        loss = cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="sum", label_smoothing=smoothing)
        if not consistency:
            return loss
        alike = torch.eq(*labels.chunk(2)).repeat(2, 1) & (labels != IGNORED)  # a task's noise may change a label
        return loss / 2 + consistency * disagreement(*logits[alike].chunk(2))

    def _seed_dropout(self, step: int) -> None:
        """From the step, so that a checkpoint needs no generator state."""
        seed = int(np.random.SeedSequence([self.seed, step, self.processes.rank]).generate_state(1)[0])
        if self.processes.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)


def disagreement(logits: Tensor, other_logits: Tensor) -> Tensor:
    """The mean of the two Kullback-Leibler divergences, summed over tokens."""
    first, second = logits.log_softmax(-1), other_logits.log_softmax(-1)
    return ((first.exp() - second.exp()) * (first - second)).sum() / 2


def make_optimizers(
    model: nn.Module, settings: TrainingSettings, half_dtype: torch.dtype | None
) -> list[torch.optim.Optimizer]:
    """Only the layers' linear maps decay, and only they go to Muon."""
    matrices = [module.weight for module in model.get_submodule("model").modules() if isinstance(module, nn.Linear)]
    rest = [parameter for parameter in model.parameters() if not any(parameter is matrix for matrix in matrices)]
    adamw = partial(torch.optim.AdamW, lr=settings.learning_rate, betas=(0.9, 0.98), weight_decay=0.0, fused=True)
    if settings.optimizer == "muon":
        dtype = torch.bfloat16 if half_dtype == torch.bfloat16 else torch.float32
        return [adamw(rest), Muon(matrices, settings.muon_learning_rate, settings.weight_decay, dtype)]
    groups: list[dict[str, Any]] = [{"params": rest}, {"params": matrices, "weight_decay": settings.weight_decay}]
    return [adamw(groups)]
