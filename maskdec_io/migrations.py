"""Everything that knows how an earlier release stored its data. It needs no torch, since exports open through it too.

Each function takes what an old format version stored, and gives what this release would have. Data of today's version
never comes here.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from maskdec_io.domains import operand_domain, pairs_domain, symbol_domain, text_domain
from maskdec_io.written import Listed, checksums
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.spelling import FIXED_TOKENS, is_tag

Fields = dict[str, Any]

ATTENTIONS = ("encoder", "decoder", "cross")
# The fields of a config that shape the answers, by the version that added them, with their value in earlier models.
CONFIG_FIELDS_SINCE: dict[int, Fields] = {
    2: dict.fromkeys(["vocabulary", "counters", "row_for_each_token_before", *(f"{one}_bias" for one in ATTENTIONS)]),
    3: {"null_key": False},
}
LATER_WALKING_COUNTERS = {"copies": 'Count("<unk>", since="<step>")'}  # the first models of `words` lack it
# How the checksums of the Python files in an export of version 1 begin.
EXPORTED_CODE = {"0bd4c5b3", "0d4ab6a2", "0d73c04e", "6549d477", "6998903a", "7657ed02", "8421cbc8", "8fba408d"}
EXPORTED_CODE |= {"918d518d", "a7c01ef7", "aa9e4edf", "ccb87077", "cd6d56fc", "edbac8bc", "fd7ce1cb"}
OPEN_WINDOW = re.compile(r"(Window\((?!before=0, after=0)before=\d+, after=\d+\)) \| Strided\(1\)")
# The paragraphs of a generated card, before marks set them off from the user's.
CARD_OPENINGS = (
    *("A character-level encoder-decoder", "It needs only `torch`", "It was trained on these", "| Form | Digits"),
    *("The longest input in", "The range of its training", 'Put "', "Each character of an input", "An input ends in a"),
    *("On examples held out", "| Split | Examples", "Its probabilities were", "The settings of `maskdec train`"),
)
CARD_BLOCKS = ("python\nfrom transformers import pipeline\n\npipe = ", 'json\n["', "yaml\nformat_version")
CARD_PARAGRAPH = re.compile(
    rf"^(?:## (?:Use|Inputs|Results|Recipe)$|(?:{'|'.join(map(re.escape, CARD_OPENINGS))}).*(?:\n.+)*"
    rf"|(```+)(?:{'|'.join(map(re.escape, CARD_BLOCKS))})[\s\S]*?^\1$)\n*",
    re.MULTILINE,
)


def with_later_fields(config: Fields) -> Fields:
    later = [fields for since, fields in CONFIG_FIELDS_SINCE.items() if since > config.get("format_version", 1)]
    return {name: value for fields in later for name, value in fields.items()} | config


def model(config: Fields, tokenizer: Fields, backend: Fields) -> Fields:
    """A config of version 1 or 2, given what `tokenizer_config.json` and `tokenizer.json` hold, or {} for them."""
    config = with_later_fields(config)
    if config["vocabulary"] is None and backend:
        ids = backend["model"]["vocab"]
        config["vocabulary"] = sorted(ids, key=ids.get)
    if config.get("trained_tokenizer") is None and tokenizer:
        config["trained_tokenizer"] = {name: tokenizer[name] for name in ("reverse", "working") if name in tokenizer}
    if config.get("trained_task") is None:
        config["trained_task"] = _task_of_version_1(config)
    working = [token for token in (config["vocabulary"] or ())[len(FIXED_TOKENS) :] if re.fullmatch("<.+>", token)]
    if working and config.get("trained_tokenizer") is None:  # it was saved without its tokenizer
        config["trained_tokenizer"] = {"working": working, "reverse": bool(config.get("trained_operands"))}
    if config.get("max_symbols_per_letter"):
        config["counters"] = LATER_WALKING_COUNTERS | config["counters"]
    config.pop("trained_warnings", None)
    return config | {
        "domain": _domain(config, tokenizer) if config.get("domain") is None else config["domain"],
        "trained_growth": config.get("trained_growth"),
    }


def _domain(config: Fields, tokenizer: Fields) -> Fields | None:
    """As the task would give it. Rules read the text, so they need the tokenizer's direction."""
    symbols, longest = tokenizer.get("source_symbols"), config.get("trained_source_length")
    operands = config.get("trained_operands")
    if symbols and longest and tokenizer["arithmetic"]:  # a file of sums, whose operands were not measured
        operands = {operator: [1, max(longest - 2, 1)] for operator in "+-*" if operator in symbols}
    if operands:
        return operand_domain(operands) if config.get("trained_tokenizer") else None
    if not (symbols and longest):
        return None
    kind = {"pairs": pairs_domain, "words": pairs_domain, "stream": text_domain}.get(config["trained_task"]["name"])
    if kind is None:
        return symbol_domain(symbols, longest)
    return kind(symbols, longest, has_tags=any(map(is_tag, symbols)), has_words=tokenizer.get("framed", False))


def _task_of_version_1(config: Fields) -> Fields | None:
    """It had two tasks, and recorded only the operands of the one."""
    if not (operands := config.get("trained_operands")):
        return {"name": "pairs", "settings": {}} if config.get("trained_source_length") else None
    fewest, most = (max(lengths) for lengths in zip(*operands.values(), strict=True))
    factor = operands["*"][1] if "*" in operands else None
    settings = {"operators": "".join(operands), "min_digits": fewest, "max_digits": most, "max_factor_digits": factor}
    return {"name": "arithmetic", "settings": settings}


def saved_model(config: Fields, location: str, read_json: Callable[[str], Any]) -> Fields:
    """The config of the model in a folder or a repository, whose other files `read_json` gives by name."""
    try:
        config = model(config, read_json("tokenizer_config.json") or {}, read_json("tokenizer.json") or {})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise MaskDecError(f"config.json or the tokenizer's files are not valid ({error!r})") from error
    if not was_changed_after_training(Path(location)):
        return config
    return config | {
        "trained_temperature": None,
        "domain": config["domain"] and config["domain"] | {"other_weights": True},
    }


def was_changed_after_training(folder: Path) -> bool:
    """Before version 3, no checksum said so. But the Trainer leaves a file, and a run keeps its best weights."""

    def tensors(file: Path) -> bytes:
        content = file.read_bytes()
        return content[8 + int.from_bytes(content[:8], "little") :]  # after the header

    kept = folder.glob("checkpoints/step-*/best.safetensors") if (folder / "model.safetensors").exists() else ()
    differs = any(tensors(file) != tensors(folder / "model.safetensors") for file in kept)
    return differs or (folder / "training_args.bin").exists()


def direction(config: Fields, folder: str) -> bool | None:
    """`reverse` as the run's recipe has it, for a trained model whose config does not record its tokenizer."""
    import yaml  # an export has no recipe, and does without this package

    if config["trained_tokenizer"] is not None or config["trained_source_length"] is None:
        return None
    try:
        return yaml.safe_load(Path(folder, "recipe.yaml").read_bytes())["tokenizer"]["reverse"]
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return None  # a model needs no recipe


def export(settings: Fields, tokenizer: Fields, backend: Fields) -> Fields:
    """`export.json` of version 1."""
    config = model(settings["config"], tokenizer, backend)
    marks = [token for token in config["vocabulary"] if tokenizer["arithmetic"] and not token.isdigit()]
    return settings | {"config": config | {"source_marks": marks}, "graph": None}


def files_of_model(folder: Path) -> Listed:
    """What maskdec wrote in a model's folder that has no list of it. The code is what the model really imports."""
    settings = _text(folder / "config.json")
    if not re.search(r'"model_type":\s*"maskdec"', settings):
        return {}
    code = re.findall(r'"(\w+)\.MaskDec\w+"', settings + _text(folder / "tokenizer_config.json"))
    names = "config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"
    weights = [] if was_changed_after_training(folder) else ["model.safetensors"]
    return dict.fromkeys([*names, *weights, *_imported(folder, code)])


def files_of_run(folder: Path) -> Listed:
    """The same for a run, or for one of its checkpoints."""
    names = "recipe.yaml", "metrics.jsonl", "metrics.json", "learning_curves.png"
    state = "state.json", "optimizer.safetensors", "best.safetensors"
    return files_of_model(folder) | dict.fromkeys(state if (folder / "state.json").exists() else names)


def _imported(folder: Path, modules: list[str]) -> set[str]:
    """The files of these modules, and of all that they import from beside them."""
    found: set[str] = set()
    while modules:
        if (name := f"{modules.pop()}.py") not in found:
            found.add(name)
            modules += re.findall(r"^\s*from \.(\w+) import", _text(folder / name), re.MULTILINE)
    return found


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""


def files_of_export(folder: Path) -> Listed:
    """An export of version 1 has no list of its files. Its code counts as ours only where nobody has edited it."""
    code = {name: found for name, found in checksums(folder).items() if found and found[:8] in EXPORTED_CODE}
    return dict.fromkeys(["model.onnx", "export.json", "tokenizer.json", "tokenizer_config.json"]) | code


def recipe(values: Fields, version: int) -> Fields:
    """A recipe of version 1 or 2, under dotted keys."""
    if values.get("task") == "words" and isinstance(counters := values.get("model.counters"), dict):
        values = values | {"model.counters": LATER_WALKING_COUNTERS | counters}
    if values.keys() >= {"model.pre_norm", "training.max_grad_norm", "training.trackers"}:  # a run wrote every field
        values = {"model.null_key": False} | values
    if version > 1:
        return values
    values = {"task": "pairs" if "data.train" in values else "arithmetic"} | values
    if values["task"] == "pairs" and values.get("training.start_from"):  # it held some out, however few they were
        values = {"data.corrections": False} | values
    # It had no bias settings, and wrote "hide nothing, and prefer a window" as a pattern.
    windows = {one: OPEN_WINDOW.fullmatch(str(values.get(f"model.{one}_pattern"))) for one in ATTENTIONS}
    if values.get("model.offset_bias") and all(windows.values()):
        values |= {f"model.{one}_bias": window and window[1] for one, window in windows.items()}
        values |= {f"model.{one}_pattern": None for one in ATTENTIONS} | {"model.offset_bias": False}
    return values


def resumed_settings(folder: Path) -> Fields:
    """The training settings that a stopped run must keep, though its recipe does not name them."""
    file = folder / "recipe.yaml"
    return {"max_tokens": None} if file.is_file() and b"max_tokens:" not in file.read_bytes() else {}


def checkpoint(state: Fields) -> Fields:
    """`state.json` of version 1, which may have no checksums."""
    return {"checksums": {}} | state


def results(metrics: Fields, folder: Path, weights: str) -> Fields:
    """`metrics.json` of version 1, which names no weights and cannot tell what an earlier run trained on."""
    is_saved_again = json.loads((folder / "config.json").read_bytes())["format_version"] > 2
    recipe = (folder / "recipe.yaml").read_bytes() if (folder / "recipe.yaml").exists() else b""
    return metrics | {
        "weights": None if is_saved_again or was_changed_after_training(folder) else weights,
        "held_out": ["validation", "test"] if b"start_from: null" in recipe else [],
    }


def card(text: str, marks: str) -> str:
    """A card's text with `marks` in the place of what an earlier release generated, if it did."""
    first = CARD_PARAGRAPH.search(text) if " parameters, made with maskdec." in text else None
    return text if first is None else text[: first.start()] + marks + CARD_PARAGRAPH.sub("", text[first.start() :])
