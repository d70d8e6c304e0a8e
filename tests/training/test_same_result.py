"""The number of processes, accumulation, sharding and the launcher change the speed and not the result."""

import json
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
import torch
from matplotlib.image import imread
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy
from training.runs import DEADLINE, ENVIRONMENT, LONG, TINY, Job, arguments, checkpoints, logged, start, weights
from training.workers import launch, main_with, save_gradients_and_scores

from maskdec.training import load_recipe
from maskdec.training.models import new_model

SCRIPT = Path(__file__).parents[2] / "scripts" / "train.py"
NO_DROPOUT = "--model.dropout", 0


def assert_agrees(output, reference):
    for key in "loss", "validation_loss", "gradient_norm":
        assert logged(output, key) == pytest.approx(logged(reference, key), abs=1e-4)
    torch.testing.assert_close(weights(checkpoints(output)[-1]), weights(checkpoints(reference)[-1]), rtol=0, atol=1e-3)
    results = json.loads((output / "metrics.json").read_text())
    assert (results["validation"]["examples"], results["test"]["examples"]) == (22, 10)


@pytest.mark.parametrize("count", [1, 2])
def test_gradients_and_scores_equal_those_of_one_example_at_a_time(tmp_path, count):
    job = Job(save_gradients_and_scores, tmp_path, count)
    recipe = load_recipe(TINY, {"model.dropout": 0})
    model, tokenizer = new_model(recipe)

    def token_losses(pair):
        inputs = tokenizer(pair.source, text_target=pair.target, return_tensors="pt")
        return cross_entropy(model(**inputs).logits[0], inputs.labels[0], reduction="none")

    losses = [token_losses(pair) for pair in recipe.data.training_rows(0, 11)]
    assert len(set(map(len, losses))) > 2
    loss = torch.cat(losses).mean()
    loss.backward()
    expected = {name: parameter.grad for name, parameter in model.named_parameters()} | {"loss": loss.detach()}
    scores = torch.stack([token_losses(pair).sum() for pair in recipe.data.held_out("validation")])

    job.succeed()
    saved = sorted(tmp_path.iterdir())
    assert len(saved) == 5 * count
    for file in saved:
        tensors = load_file(file)
        torch.testing.assert_close(tensors.pop("scores")[:, 0], scores)  # 22 rows in batches of 8: once each, in order
        print(count, file.stem, max((tensors[name] - expected[name]).abs().max().item() for name in expected))
        torch.testing.assert_close(tensors, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("processes", "accumulation"), [(1, 3), (2, 2)])
def test_loss_curves_stay_together(tmp_path, plain_run, processes, accumulation):
    start(tmp_path, *NO_DROPOUT, "--processes", processes, "--training.accumulation", accumulation).succeed()
    assert_agrees(tmp_path, plain_run)


def test_the_command_spawns_its_processes_as_on_windows_with_any_paths_and_locale(tmp_path, plain_run, monkeypatch):
    output, temporary = tmp_path / "my runs" / "ʃ 100%", tmp_path / "my temp #1"
    temporary.mkdir()
    for name, value in (ENVIRONMENT | {"TMPDIR": str(temporary), "PYTHONIOENCODING": "cp1252"}).items():
        monkeypatch.setenv(name, value)
    spawning = "import multiprocessing; multiprocessing.set_start_method('spawn'); import maskdec_cli.__main__"
    command = [sys.executable, "-c", spawning, "train", *arguments(output, *NO_DROPOUT, "--processes", 2)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=DEADLINE)
    assert done.returncode == 0, done.stderr
    assert "2 cpu processes" in done.stderr and done.stdout.count(f" in {output}\n") == 1
    assert_agrees(output, plain_run)
    assert imread(output / "learning_curves.png").std() > 0


def run_two_nodes(tmp_path, launcher, command):
    port_file = tmp_path / "port"
    first = Job(launch, launcher, command(0, "PORT"), port_file)
    first.wait_until(port_file.exists)
    Job(launch, launcher, command(1, port_file.read_text())).succeed()
    return first.succeed()


def test_two_torchrun_nodes_train_one_model_with_no_shared_disk(tmp_path, plain_run):
    def command(node, port):
        meeting = "--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1", "--master-port", port
        return ["--nnodes", 2, "--node-rank", node, *meeting, SCRIPT, *arguments(tmp_path / str(node), *NO_DROPOUT)]

    assert "2 cpu processes" in run_two_nodes(tmp_path, "torchrun", command).stderr
    assert_agrees(tmp_path / "0", plain_run)
    assert not (tmp_path / "1").exists()


def accelerate_launch(tmp_path, name, *script):
    config = "--config_file", files("maskdec_configuration") / f"launch_{name}.yaml"
    if name == "multi_node":
        return run_two_nodes(
            tmp_path,
            "accelerate",
            lambda node, port: [*config, "--machine_rank", node, "--main_process_port", port, *script],
        )
    return Job(launch, "accelerate", [*config, "--main_process_port", "PORT", *script], tmp_path / "port").succeed()


@pytest.mark.parametrize("name", ["fsdp", "multi_gpu", "multi_node"] if LONG else ["fsdp"])
def test_a_launch_file_trains(tmp_path, plain_run, name):
    job = accelerate_launch(tmp_path, name, SCRIPT, *arguments(tmp_path / "out", *NO_DROPOUT))
    assert ("2 cpu processes, sharded" if name == "fsdp" else "2 cpu processes:") in job.stderr
    assert_agrees(tmp_path / "out", plain_run)


@pytest.mark.parametrize("name", ["multi_gpu", "multi_node"])
def test_a_launch_file_starts_two_ranks(tmp_path, name):
    script = tmp_path / "report.py"
    script.write_text("import os, sys\nopen(sys.argv[1] + '/rank {RANK} of {WORLD_SIZE}'.format(**os.environ), 'x')")
    accelerate_launch(tmp_path, name, script, tmp_path)
    assert sorted(file.name for file in tmp_path.glob("rank *")) == ["rank 0 of 2", "rank 1 of 2"]


def test_accelerate_launch_cannot_quietly_run_one_process_for_two(tmp_path):
    job = Job(launch, "accelerate", ["--quiet", "--cpu", "--num_processes", 2, SCRIPT, *arguments(tmp_path / "out")])
    assert job.wait() != 0
    (error,) = job.errors
    assert "--processes N" in error and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("environment", "flags", "message"),
    [
        ({"ACCELERATE_MIXED_PRECISION": "bf16"}, [], "--training.precision bf16"),
        ({"ACCELERATE_GRADIENT_ACCUMULATION_STEPS": "2"}, [], "--training.accumulation 2"),
        ({"ACCELERATE_USE_DEEPSPEED": "true"}, [], "--use_fsdp"),
        ({"LOCAL_RANK": "0"}, ["--processes", 2], "leave out --processes"),
        ({}, ["--processes", 2, "--training.batch_size", 1], "number of processes (2)"),
        ({}, ["--processes", 2, "--training.stpes", 1], "training.steps"),
    ],
)
def test_a_launch_that_would_not_do_as_asked_gets_one_message(tmp_path, environment, flags, message):
    job = Job(main_with, environment, ["train", *arguments(tmp_path, *flags)])
    assert job.wait() == 2
    (line,) = job.stderr.splitlines()
    assert message in line
