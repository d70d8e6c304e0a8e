"""The files of an exported folder."""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from maskdec_io.migrations import export as migrated_export
from modeling_maskdec.codec import DEFAULT_SETTINGS, PlainTokenizer
from modeling_maskdec.errors import MaskDecError

FORMAT_VERSION = 2
GRAPH, SETTINGS = "model.onnx", "export.json"


def is_export(location: str | Path) -> bool:
    return Path(location, SETTINGS).is_file()


def read_folder(folder: Path) -> tuple[SimpleNamespace, PlainTokenizer, int | None, str | None]:
    """The model's config, its tokenizer, `max_new_tokens` if it stored one, and the id of its graph."""
    settings = _read_json(folder, SETTINGS)
    if (version := settings.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise MaskDecError(
            f"cannot load {folder}: its format version is {version}, and this code reads up to {FORMAT_VERSION}. "
            "Upgrade maskdec, or run the folder's own predict.py."
        )
    try:
        spelling, backend = _read_json(folder, "tokenizer_config.json"), _read_json(folder, "tokenizer.json")
        if version != FORMAT_VERSION:
            settings = migrated_export(settings, spelling, backend)
        config, tokenizer = SimpleNamespace(**settings["config"]), PlainTokenizer(spelling, backend)
        _require_agreement(folder, config, DEFAULT_SETTINGS | {"working": []} | spelling, tokenizer.get_vocab())
        return config, tokenizer, settings["max_new_tokens"], settings["graph"]
    except (KeyError, TypeError, AttributeError) as error:
        raise MaskDecError(f"cannot load {folder}: its settings are damaged ({error!r})") from error


def _require_agreement(folder: Path, config: Any, spelling: dict[str, Any], ids: dict[str, int]) -> None:
    facts = [(name, one, "tokenizer_config.json", spelling.get(name)) for name, one in config.trained_tokenizer.items()]
    facts += [(f"the id of {one!r}", at, "tokenizer.json", ids.get(one)) for at, one in enumerate(config.vocabulary)]
    for name, ours, file, theirs in facts:
        if ours != theirs:
            raise MaskDecError(
                f"cannot load {folder}: the files disagree: {name} is {ours!r:.50} in {SETTINGS}, but {theirs!r:.50} "
                f"in {file}"
            )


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
