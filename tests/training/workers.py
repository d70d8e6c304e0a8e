"""What the tests run inside a `Job`. It lives apart from them because the new process imports it by name."""

import os
import resource
import signal
import socket
import time
from functools import partial
from pathlib import Path
from unittest import mock

import psutil
import torch
from safetensors.torch import save_file
from training.runs import TINY, at_step

from maskdec.loading import load_model
from maskdec.training import load_recipe
from maskdec.training.batches import Examples
from maskdec.training.learner import Learner
from maskdec.training.models import new_model
from maskdec.training.processes import Processes
from maskdec.training.sharding import whole
from maskdec.training.validation import score_examples
from maskdec_cli import main
from maskdec_cli.console import exit_status
from maskdec_cli.launcher import run_in_processes


def report_peak_memory(argv):
    status = main(argv)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return status


def within_caps(function, *arguments, megabytes=500, cpu_seconds=10):
    """Memory beyond the imports, and CPU time, which a busy machine does not use up. A runaway fails at once."""
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + megabytes * 10**6,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds,) * 2)
    return exit_status(partial(function, *arguments))


def report_memory_growth(argv):
    before = psutil.Process().memory_info().rss
    status = within_caps(main, argv, megabytes=2000, cpu_seconds=120)
    print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before) // 10**6)
    return status


def ask_for_attentions(folder, method, text):
    model, tokenizer = load_model(folder)
    getattr(model, method)(**tokenizer(text, text_target="1", return_tensors="pt"), output_attentions=True)


def main_in_an_endless_step(started, argv):
    def never_end():
        started.touch()
        while True:
            time.sleep(0.01)

    with at_step(4, never_end):
        return main(argv)


def main_killed_before_publishing(name, argv):
    replace = Path.replace

    def die_or_replace(file, target):
        if file.name == name:
            os.killpg(0, signal.SIGKILL)  # the group of this Job
        return replace(file, target)

    with mock.patch.object(Path, "replace", die_or_replace):
        return main(argv)


def main_with(environment, argv):
    os.environ.update(environment)
    return main(argv)


def main_with_loss_scale(scale, argv):
    torch.amp.GradScaler = partial(torch.amp.GradScaler, init_scale=scale)
    return main(argv)


def save_gradients_and_scores(folder, count):
    work = partial(_save_gradients_and_scores, folder)
    return run_in_processes(work, count) if count > 1 else work()


def _save_gradients_and_scores(folder):
    for name, accumulation, max_tokens, sharded in (
        ("plain", 1, None, False),
        ("accumulated", 3, None, False),
        ("cut", 1, 30, False),
        ("sharded", 2, None, True),
        ("sharded-cut", 1, 20, True),  # a row a pass, so that the processes have six and five of their own
    ):
        splitting = {"training.accumulation": accumulation, "training.max_tokens": max_tokens}
        recipe = load_recipe(TINY, {"model.dropout": 0} | splitting)
        processes = Processes(recipe.training)
        processes.sharded = sharded and processes.count > 1
        model, tokenizer = new_model(recipe)
        learner = Learner(model, recipe.training, recipe.seed, processes, recipe.data)
        loss, _ = learner.compute_gradients(
            Examples.encode(recipe.data.training_rows(0, 11), tokenizer, recipe.data), step=0
        )
        tensors = {key: whole(parameter.grad).clone() for key, parameter in learner.parameters.items()}
        validation = Examples.encode(recipe.data.held_out("validation"), tokenizer, recipe.data)
        tensors |= {
            "loss": processes.sum(loss),
            "scores": score_examples(learner.whole_model(), validation, 8, processes, max_tokens),
        }
        save_file(tensors, folder / f"{name}-{processes.rank}.safetensors")


def launch(launcher, argv, meeting_port_file=None):
    """torchrun or `accelerate launch`, with PORT in `argv` standing for the port where the processes meet.

    torch's own store would listen on every interface. It reuses one that is open in its process, so the first
    node opens one on loopback and writes the port to `meeting_port_file`.
    """
    if meeting_port_file:
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        options = {"is_master": True, "multi_tenant": True, "wait_for_workers": False}
        _store = torch.distributed.TCPStore("127.0.0.1", port, master_listen_fd=listener.detach(), **options)
        meeting_port_file.with_suffix(".new").write_text(str(port))
        meeting_port_file.with_suffix(".new").rename(meeting_port_file)
        argv = [port if word == "PORT" else word for word in argv]
    argv = list(map(str, argv))
    if launcher == "torchrun":
        from torch.distributed.run import main as torchrun

        torchrun(argv)
    else:
        from accelerate.commands.launch import launch_command, launch_command_parser

        with mock.patch("accelerate.utils.launch.is_port_in_use", return_value=False):  # it is, by the store above
            launch_command(launch_command_parser().parse_args(argv))
