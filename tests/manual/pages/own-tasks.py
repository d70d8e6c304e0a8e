from pathlib import Path


def check(page):
    assert all(Path(name).is_file() for name in ("changes.png", "brief.png", "squares/model.safetensors"))
