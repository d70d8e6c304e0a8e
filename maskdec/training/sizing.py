"""The values that `auto` stands for in a recipe. They were chosen on validation files of 800 to 100,000 pairs."""

import math
from typing import Any

import numpy as np

AUTO = "auto"
ENDLESS_AS = 8000  # pairs


def sized_for(pairs: int | None, steps: int | None = None, task: str = "pairs") -> dict[str, Any]:
    """More pairs get a wider model, larger batches, more steps and less dropout. `steps` is a choice made already."""
    scale = math.log10((pairs or ENDLESS_AS) / 800)  # 0 at 800 pairs, 1 at 8,000

    def between(small: float, large: float, lowest: float, highest: float) -> float:
        return small + (large - small) * min(max(scale, lowest), highest)

    if task == "words":
        return _sized_for_words(scale, steps)
    width = 32 * round(between(96, 128, 0, 3) / 32)
    steps = steps or 100 * round(2 ** between(math.log2(1400), math.log2(5000), -1, 3) / 100)
    return {
        "model.d_model": width,
        "model.ffn_dim": 3 * width,
        "model.dropout": round(between(0.2, 0.15, 0, 2), 2),
        "training.steps": steps,
        "training.batch_size": 16 * round(between(32, 48, 0, 3) / 16),
        "training.evaluate_every": max(steps // 20, 1),
    }


def schedule_for_corrections(pairs: int) -> dict[str, Any]:
    """Short and gentle, so that the model keeps what it knows. Only the last step is validated, and so chosen."""
    steps = 200 + 5 * pairs
    return {
        "training.steps": steps,
        "training.evaluate_every": steps,
        "training.warmup_steps": 10,
        "training.learning_rate": 0.002,
        "training.muon_learning_rate": 0.002,
    }


def _sized_for_words(scale: float, steps: int | None) -> dict[str, Any]:
    def at(*values: float) -> float:
        """Between the values for 80, 800, 8,000 and 100,000 pairs."""
        return float(np.interp(scale, (-1, 0, 1, 2.1), values))

    width = 32 * round(at(96, 128, 128, 128) / 32)
    steps = steps or 100 * round(2 ** at(*map(math.log2, (400, 800, 3000, 4500))) / 100)
    return {
        "model.d_model": width,
        "model.ffn_dim": 2 * width,
        "model.encoder_layers": round(at(2, 2, 2, 4)),
        "model.decoder_layers": round(at(1, 1, 1, 2)),
        "model.dropout": round(at(0.2, 0.2, 0.15, 0.05), 2),
        "training.steps": steps,
        "training.batch_size": 16 * round(at(32, 32, 64, 256) / 16),
        "training.evaluate_every": max(steps // 4, 1),
        "training.weight_decay": round(at(0.5, 0.5, 0.25, 0.05), 2),
    }


SIZED_FIELDS = tuple(sized_for(1, task="words"))
