"""The values that `auto` stands for in a recipe. They were chosen on validation files of 800 to 8,000 pairs."""

import math
from typing import Any

AUTO = "auto"
ENDLESS_AS = 8000  # pairs


def sized_for(pairs: int | None, steps: int | None = None) -> dict[str, Any]:
    """More pairs get a wider model, larger batches, more steps and less dropout. `steps` is a choice made already."""
    scale = math.log10((pairs or ENDLESS_AS) / 800)  # 0 at 800 pairs, 1 at 8,000

    def between(small: float, large: float, lowest: float, highest: float) -> float:
        return small + (large - small) * min(max(scale, lowest), highest)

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


SIZED_FIELDS = tuple(sized_for(1))
