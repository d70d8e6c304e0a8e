"""The files of an exported folder."""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from maskdec_io.migrations import export as migrated_export
from modeling_maskdec.codec import PlainTokenizer
from modeling_maskdec.errors import MaskDecError

FORMAT_VERSION = 1
GRAPH, SETTINGS = "model.onnx", "export.json"


def is_export(location: str | Path) -> bool:
    return Path(location, SETTINGS).is_file()


def read_folder(folder: Path) -> tuple[SimpleNamespace, PlainTokenizer, int | None]:
    """The model's config and its tokenizer, and `max_new_tokens` if the model stored one."""
    settings = _read_json(folder, SETTINGS)
    if settings.get("format_version") != FORMAT_VERSION:
        raise MaskDecError(
            f"cannot load {folder}: its format version is {settings.get('format_version')}, and this code reads "
            f"{FORMAT_VERSION}. Upgrade maskdec, or run the folder's own predict.py."
        )
    try:
        files = _read_json(folder, "tokenizer_config.json"), _read_json(folder, "tokenizer.json")
        settings, tokenizer = migrated_export(settings, *files), PlainTokenizer(*files)
        return SimpleNamespace(**settings["config"]), tokenizer, settings["max_new_tokens"]
    except (KeyError, TypeError) as error:
        raise MaskDecError(f"cannot load {folder}: its settings are damaged ({error!r})") from error


def _read_json(folder: Path, name: str) -> dict[str, Any]:
    try:
        content = json.loads((folder / name).read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise MaskDecError(f"cannot load {folder}: {name} is missing") from None
    except ValueError as error:
        raise MaskDecError(f"cannot load {folder}: {name} is truncated or damaged ({error})") from error
    if not isinstance(content, dict):
        raise MaskDecError(f"cannot load {folder}: {name} is damaged: it holds no JSON object")
    return content
