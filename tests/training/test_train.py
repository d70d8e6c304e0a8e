"""One process, mostly in this one."""

import json
import math
import shutil

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training.runs import LONG, TINY, Job, arguments, checkpoints, contents, logged, run, start, the_error, weights
from training.workers import report_peak_memory
from transformers import AutoModel, AutoTokenizer, Seq2SeqTrainer, Seq2SeqTrainingArguments, get_scheduler

from maskdec.evaluation import evaluate
from maskdec.loading import load_model
from maskdec.training import load_recipe, train
from maskdec.training.batches import Examples
from maskdec.training.models import new_model
from maskdec.training.processes import Processes
from maskdec.training.validation import score_examples
from modeling_maskdec.pipeline_maskdec import answer_texts


def results(output):
    return json.loads((output / "metrics.json").read_text())


def test_the_folder_is_a_model_with_its_recipe_and_metrics(plain_run):
    model, tokenizer = AutoModel.from_pretrained(plain_run), AutoTokenizer.from_pretrained(plain_run)
    recipe = load_recipe(plain_run / "recipe.yaml")
    assert recipe == load_recipe(TINY, {"model.dropout": 0})
    assert (model.config.trained_operands, model.config.trained_source_length) == ({"+": [1, 5]}, 11)
    assert results(plain_run)["test"] == evaluate(model, tokenizer, recipe.data.held_out("test")).summary()
    assert logged(plain_run, "step") == list(range(1, 13))
    assert [path.name for path in checkpoints(plain_run)] == ["step-12"]
    assert {path.suffix for path in checkpoints(plain_run)[0].iterdir()} == {".json", ".safetensors", ".py"}


def test_the_loop_matches_a_plain_pytorch_one(tmp_path):
    overrides = {"model.dropout": 0, "training.optimizer": "adamw", "training.max_grad_norm": 0.05}
    recipe = load_recipe(TINY, overrides | {"training.weight_decay": 0.5, "training.schedule": "cosine"})
    train(recipe, tmp_path)

    model, tokenizer = new_model(recipe)
    groups = [
        {"params": [p], "weight_decay": 0.5 * (p.ndim > 1 and ".layers." in n)} for n, p in model.named_parameters()
    ]
    optimizer = torch.optim.AdamW(groups, lr=0.01, betas=(0.9, 0.98))
    scheduler, losses, norms = get_scheduler("cosine", optimizer, 2, 12), [], []
    for step in range(12):
        sources, targets = map(list, zip(*recipe.data.training_rows(10 * step, 10 * step + 10), strict=True))
        batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
        batch.labels[batch.labels == tokenizer.pad_token_id] = -100
        loss = model(**batch).loss
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 0.05).item())
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
    assert min(norms) > 0.05
    assert logged(tmp_path, "loss") == pytest.approx(losses, abs=1e-5)
    assert logged(tmp_path, "gradient_norm") == pytest.approx(norms, rel=1e-3)


def test_validation_without_decoding_agrees_with_decoding(adder_folder):
    model, tokenizer = load_model(adder_folder)
    recipe = load_recipe(TINY, {"data.validation_size": 100})
    pairs, processes = recipe.data.held_out("validation"), Processes(recipe.training)
    model.to(processes.device)
    torch.manual_seed(0)
    for _ in range(100):  # wear the model down until it gets a good share wrong
        right = [
            a == p.target
            for a, p in zip(answer_texts(model.eval(), tokenizer, [p.source for p in pairs]), pairs, strict=True)
        ]
        if sum(right) < 80:
            break
        for parameter in model.parameters():
            parameter.detach().mul_(1 + 0.08 * torch.randn_like(parameter))
    assert 0 < sum(right) < 80
    assert (
        score_examples(model, Examples.encode(pairs, tokenizer, recipe.data), 32, processes)[:, 1].bool().tolist()
        == right
    )


def test_early_stopping_saves_the_best_weights_and_not_the_last(tmp_path, capsys):
    overfit = "--data.train_size", 10, "--training.steps", 500, "--training.checkpoint_every", 500
    assert run(tmp_path, *overfit, "--training.patience", 3) == 0
    output = capsys.readouterr()
    assert "Stopped early" in output.err and "validation_exact_match" in output.err
    assert "exact match on 10 examples" in output.out

    best = max(
        (row for row in logged(tmp_path) if "validation_loss" in row),
        key=lambda row: (row["validation_exact_match"], -row["validation_loss"]),
    )
    assert (results(tmp_path)["best_step"], results(tmp_path)["steps"]) == (best["step"], best["step"] + 3 * 4)
    model, tokenizer = load_model(tmp_path)
    task = load_recipe(TINY).data
    validation = Examples.encode(task.held_out("validation"), tokenizer, task)
    assert model(**validation.model_inputs(model.device)).loss.item() == pytest.approx(
        best["validation_loss"], abs=1e-5
    )

    (tmp_path / "metrics.json").unlink()  # as if killed before the export's last file: it must not train on
    assert run(tmp_path, *overfit, "--training.patience", 3, "--resume") == 0
    assert results(tmp_path)["steps"] == best["step"] + 3 * 4


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_rounds_differently_and_learns_the_same(tmp_path, plain_run, precision):
    assert run(tmp_path, "--model.dropout", 0, "--training.precision", precision) == 0
    assert logged(tmp_path, "loss")[0] != logged(plain_run, "loss")[0]
    assert logged(tmp_path, "loss") == pytest.approx(logged(plain_run, "loss"), abs=0.05)
    assert {tensor.dtype for tensor in weights(tmp_path).values()} == {torch.float32}


def test_training_works_after_a_trainer_with_another_precision(tmp_path, plain_run):
    Seq2SeqTrainer(load_model(plain_run)[0], Seq2SeqTrainingArguments(tmp_path / "trainer", bf16=True, use_cpu=True))
    train(load_recipe(TINY, {"model.dropout": 0}), tmp_path / "run")
    assert logged(tmp_path / "run", "loss") == pytest.approx(logged(plain_run, "loss"), abs=1e-4)


def test_tensorboard_reads_back_what_was_logged(tmp_path):
    assert run(tmp_path, "--training.trackers", "[tensorboard]") == 0
    events = EventAccumulator(str(tmp_path / "logs" / "maskdec")).Reload()
    assert [event.step for event in events.Scalars("validation_loss")] == [4, 8, 12]
    assert [event.value for event in events.Scalars("loss")] == pytest.approx(logged(tmp_path, "loss"))


def test_starting_from_a_saved_model_keeps_what_it_learnt(tmp_path, plain_run):
    source = shutil.copytree(plain_run, tmp_path / "source")
    flags = "--model.dropout", 0, "--training.start_from", source, "--training.steps", 1  # warm-up starts at rate 0
    assert run(tmp_path / "out", *flags) == 0
    torch.testing.assert_close(weights(tmp_path / "out"), weights(source), rtol=0, atol=0)
    shutil.rmtree(source)
    assert run(tmp_path / "out", *flags, "--resume") == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--training.stpes", 3], "did you mean training.steps?"),
        (["--model.num_attention_heads", 3], "num_attention_heads"),
        (["--model.cross_pattern", "Windo(before=1)"], "Windo"),
        (["--model.max_source_length", 5], "model.max_source_length"),
        (["--training.accumulation", 11], "training.batch_size"),
        (["--training.trackers", "[tensorbored]"], "tensorbored"),
        (["--training.start_from", "/no/such/model"], "no such folder"),
        (["--training.start_from", "PLAIN", "--model.positions", "rotary"], "model.positions is sinusoidal there"),
        (["--training.start_from", "PLAIN", "--tokenizer.reverse", "true"], "tokenizer.reverse is False there"),
        (["--data.exclude", "/no/such/file.txt"], "file.txt"),
    ],
)
def test_a_mistake_is_named_before_the_folder_is_made(tmp_path, plain_run, capsys, flags, message):
    assert run(tmp_path / "out", *(plain_run if flag == "PLAIN" else flag for flag in flags)) == 2
    assert message in the_error(capsys)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("flags", [[], ["--resume"], ["--overwrite"]])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("notes.txt", "other files"),
        ("recipe.yaml", "other files"),
        ("checkpoints/a.pt", "other files"),
        ("config.json", "a model"),
    ],
)
def test_a_folder_with_someones_files_is_left_alone(tmp_path, capsys, name, message, flags):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = set(tmp_path.rglob("*"))
    assert run(tmp_path, *flags) == 2
    assert f"already holds {message}" in the_error(capsys)
    assert set(tmp_path.rglob("*")) == before and (tmp_path / name).read_text() == "mine"


def test_a_finished_run_is_never_changed(plain_run, capsys):
    before = contents(plain_run)
    assert run(plain_run, "--model.dropout", 0) == 2
    assert "already holds a model" in the_error(capsys)
    assert run(plain_run, "--model.dropout", 0, "--resume", "--seed", 1, "--training.steps=20") == 2
    assert "seed was 0 and is now 1, training.steps was 12 and is now 20" in the_error(capsys)
    assert run(plain_run, "--model.dropout", 0, "--resume") == 0
    assert contents(plain_run) == before


def test_a_non_finite_loss_stops_the_run_and_keeps_weights_that_work(tmp_path, capsys):
    flags = "--training.learning_rate", 1e30, "--training.checkpoint_every", 1
    assert run(tmp_path, *flags) == 2
    (checkpoint,) = checkpoints(tmp_path)
    assert f"training stopped (try a lower learning rate); the last good checkpoint is {checkpoint}" in the_error(
        capsys
    )
    model, tokenizer = load_model(checkpoint)
    assert math.isfinite(model(**tokenizer("1+1", text_target="2", return_tensors="pt")).loss.item())
    assert not (tmp_path / "model.safetensors").exists()


def test_two_runs_cannot_share_a_folder(tmp_path, capsys):
    first = start(tmp_path, "--training.steps", 10**6)
    first.wait_until(lambda: checkpoints(tmp_path))
    for flags in [], ["--resume"], ["--overwrite"]:
        assert run(tmp_path, "--training.steps", 10**6, *flags) == 2
        assert "in use by another run" in the_error(capsys)
    steps = len(logged(tmp_path))
    first.wait_until(lambda: len(logged(tmp_path)) > steps)
    first.kill()
    assert run(tmp_path, "--training.steps", 10**6) == 2
    assert "continue it with --resume" in the_error(capsys)


def test_peak_memory_does_not_grow_with_the_steps(tmp_path):
    peaks = []
    for steps in (300, 3000) if LONG else (20, 200):
        flags = "--training.steps", steps, "--training.batch_size", 256, "--training.evaluate_every", 20
        job = Job(
            report_peak_memory, ["train", *arguments(tmp_path / str(steps), *flags, "--training.checkpoint_every", 20)]
        )
        peaks.append(int(job.succeed().stdout.split()[-1]))
    print(f"peak memory: {peaks} kB")
    assert peaks[1] < 1.1 * peaks[0]
