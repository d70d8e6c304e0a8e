"""Format version 1 wrote "hide nothing, and prefer a window" as `offset_bias` with `Window(...) | Strided(1)`."""

import re
from collections.abc import Collection
from typing import Any

from modeling_maskdec.configuration_maskdec import SIDES

BIASES = [f"model.{attention}_bias" for attention in SIDES]
PATTERNS = [f"model.{attention}_pattern" for attention in SIDES]
OPEN_WINDOW = re.compile(r"(Window\((?!before=0, after=0)before=\d+, after=\d+\)) \| Strided\(1\)")

Values = dict[str, Any]  # under dotted keys


def is_aimed_at_old_spelling(overrides: Collection[str]) -> bool:
    return bool({"model.offset_bias", *PATTERNS} & {*overrides}) and not {*BIASES} & {*overrides}


def in_old_spelling(values: Values) -> Values:
    patterns = {pattern: f"{values[bias]} | Strided(1)" for pattern, bias in zip(PATTERNS, BIASES, strict=True)}
    return values | patterns | dict.fromkeys(BIASES) | {"model.offset_bias": True}


def in_new_spelling(values: Values) -> Values:
    """The same model, so a run that was stopped under either spelling resumes under the other."""
    windows = [OPEN_WINDOW.fullmatch(str(values[pattern])) for pattern in PATTERNS]
    if not values["model.offset_bias"] or not all(windows) or any(map(values.get, BIASES)):
        return values
    biases = {bias: window and window[1] for bias, window in zip(BIASES, windows, strict=True)}
    return values | biases | dict.fromkeys(PATTERNS) | {"model.offset_bias": False}
