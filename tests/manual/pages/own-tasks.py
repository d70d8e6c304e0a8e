from pathlib import Path


def prepare(page, request):
    page.training_options = ["--training.steps", "60", "--data.test_size", "10"]
    page.skipped.append("runs/positions")  # a benchmark trains these


def check(page):
    assert all(Path(name).is_file() for name in ("changes.png", "brief.png", "squares/model.safetensors"))
