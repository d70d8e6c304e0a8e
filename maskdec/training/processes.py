"""The processes of a run: how they were launched, and how they agree, fail and stop together."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar
from uuid import uuid4

import torch
import torch.distributed as dist
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, parse_flag_from_env

from maskdec.training.recipe import TrainingSettings
from modeling_maskdec.errors import MaskDecError

T = TypeVar("T")
LONGEST_WAIT = timedelta(days=7)


class Processes:
    """This process's place among those that train one model."""

    def __init__(self, settings: TrainingSettings) -> None:
        use_cuda = torch.cuda.is_available() and not parse_flag_from_env("ACCELERATE_USE_CPU")
        _check_launch(settings, use_cuda)
        # Without cpu=True, each CPU process under torchrun would train a model of its own.
        # An Accelerator would refuse to start where an earlier one, such as a Trainer's, had other settings.
        self._state = PartialState(cpu=not use_cuda)
        self.device: torch.device = self._state.device if use_cuda else torch.device("cpu")
        self.count: int = self._state.num_processes
        self.rank: int = self._state.process_index
        self.is_main = self.rank == 0
        self.sharded = self.count > 1 and parse_flag_from_env("ACCELERATE_USE_FSDP")
        if self.count != int(os.environ.get("WORLD_SIZE", self.count)):
            raise MaskDecError(
                f"WORLD_SIZE is {os.environ['WORLD_SIZE']}, but {self.count} process joined this run; "
                "start it with torchrun or with `maskdec train RECIPE --output DIR --processes N`"
            )
        if settings.batch_size < self.count * settings.accumulation:
            raise MaskDecError(
                f"training.batch_size ({settings.batch_size}) is the whole batch, so it must be at least "
                f"the number of processes ({self.count}) times training.accumulation ({settings.accumulation})"
            )

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """Add up every process's tensor, in place."""
        if self.count > 1:
            dist.all_reduce(tensor)
        return tensor

    def wait_for_everyone(self) -> None:
        self._state.wait_for_everyone()

    def on_main(self, work: Callable[[], T]) -> T:
        """Run `work` in the main process alone. All get its result, or its error, so none is left waiting."""
        if self.count == 1:
            return work()
        outcome: list = [None, None]
        if self.is_main:
            try:
                outcome[0] = work()
            except (MaskDecError, OSError) as error:
                outcome[1] = error
        result, failure = broadcast_object_list(outcome)
        if failure:
            raise failure
        return result

    def on_main_at_length(self, work: Callable[[], T]) -> T:
        """`on_main` for work of any duration. A collective would time out, so the others wait on the store."""
        if self.count == 1:
            return work()
        store, key = dist.group.WORLD.get_group_store(), self.on_main(lambda: uuid4().hex)  # type: ignore[union-attr]

        def work_and_tell() -> T:
            try:
                return work()
            finally:
                store.set(key, "done")

        if not self.is_main:
            store.wait([key], LONGEST_WAIT)
        return self.on_main(work_and_tell)

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
                raise MaskDecError(
                    f"the {self.device.type} ran out of memory; lower training.max_tokens, or make the model smaller"
                ) from error
            # Gloo has no exception class of its own, but names its source file in the message.
            if not isinstance(error, dist.DistError) and "gloo/transport" not in str(error):
                raise
            raise MaskDecError(
                f"process {self.rank} lost contact with another process of this run, which died or cannot be reached; "
                "--resume continues from the last checkpoint"
            ) from error


def _check_launch(settings: TrainingSettings, use_cuda: bool) -> None:
    """Refuse the launches that would quietly do something other than what was asked."""
    # Asked for several CPU processes, `accelerate launch` names a meeting point and then starts only one.
    if {"ACCELERATE_USE_CPU", "MASTER_ADDR"} <= os.environ.keys() and "WORLD_SIZE" not in os.environ:
        raise MaskDecError(
            "`accelerate launch` was asked for several processes but started one; "
            "use `maskdec train RECIPE --output DIR --processes N`, or add --multi_gpu to `accelerate launch`"
        )
    if (precision := os.environ.get("ACCELERATE_MIXED_PRECISION", "no")) not in ("no", settings.precision):
        raise MaskDecError(f"the recipe sets the precision, not the launcher: pass --training.precision {precision}")
    if (parts := int(os.environ.get("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", 1))) not in (1, settings.accumulation):
        raise MaskDecError(f"the recipe sets accumulation, not the launcher: pass --training.accumulation {parts}")
    if parse_flag_from_env("ACCELERATE_USE_DEEPSPEED") or parse_flag_from_env("ACCELERATE_USE_MEGATRON_LM"):
        raise MaskDecError("DeepSpeed and Megatron-LM are not supported: use `accelerate launch --use_fsdp` to shard")
    if use_cuda and (local := int(os.environ.get("LOCAL_WORLD_SIZE", 1))) > torch.cuda.device_count():
        raise MaskDecError(
            f"{local} processes cannot share {torch.cuda.device_count()} GPU(s): start one process a GPU, "
            'or set CUDA_VISIBLE_DEVICES="" to train on the CPU'
        )


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM in a list, for the loop to act on between steps. A second Ctrl-C does not wait."""
    received: list[int] = []

    def collect(number: int, _: object) -> None:
        received.append(number)
        if received.count(signal.SIGINT) > 1:
            raise KeyboardInterrupt

    # Python delivers signals to the main thread only.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, collect) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
