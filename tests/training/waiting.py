"""Runs inside a `Job`, which imports it by name."""

import time
from functools import partial
from unittest import mock

import torch.distributed as dist
from training.runs import TINY

from maskdec.evaluation import evaluate
from maskdec.training import load_recipe, train
from maskdec_cli.launcher import run_in_processes


def train_with_a_slow_test_split(output):
    return run_in_processes(partial(_train, output), 2)


def _train(output):
    """The second process has a mark beside `output` whenever it is inside a broadcast."""
    mark, broadcast = output.with_name("in-a-collective"), dist.broadcast_object_list

    def marked_broadcast(*arguments, **options):
        mark.touch()
        broadcast(*arguments, **options)
        mark.unlink()

    def evaluate_when_alone(*arguments, **options):
        while mark.exists():
            time.sleep(0.01)
        return evaluate(*arguments, **options)

    if dist.get_rank():
        mock.patch.object(dist, "broadcast_object_list", marked_broadcast).start()
    mock.patch("maskdec.training.loop.evaluate", evaluate_when_alone).start()
    print(train(load_recipe(TINY), output)["test"]["examples"], flush=True)
