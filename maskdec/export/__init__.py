"""Write a model as a folder that answers with ONNX Runtime, and without torch."""

import json
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from modeling_maskdec.errors import MaskDecError, MaskDecWarning

try:
    import onnx
except ImportError as error:
    raise MaskDecError("Exporting needs ONNX: pip install 'maskdec[export]'") from error

from maskdec.export.bundle import PACKAGE, SCRIPT, write_code
from maskdec.export.comparison import in_batches, require_same, sample_texts
from maskdec.export.greedy import Greedy
from maskdec.export.tracing import plain_copy
from maskdec_io.folder import FORMAT_VERSION, GRAPH, SETTINGS, is_export
from maskdec_io.predictor import Predictor
from modeling_maskdec.generation_maskdec import beyond_greedy, chosen_limit, most_new_tokens

TOKENIZER_FILES = "tokenizer.json", "tokenizer_config.json"
FILES = GRAPH, SCRIPT, PACKAGE, *TOKENIZER_FILES, SETTINGS


class Report(NamedTuple):
    checked: int  # how many inputs the graph answered as the model does
    changed: int | None  # how many of their answers quantising then changed


def export_model(
    model: Any, tokenizer: Any, folder: str | Path, *, int8: bool = False, texts: Sequence[str] | None = None
) -> Report:
    """The graph is checked on `texts`, or on samples, before `folder` is touched. An earlier export is replaced."""
    folder = Path(folder)
    _check_destination(folder)
    _warn_of_other_decoding(model)
    model = plain_copy(model)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".export-", dir=folder if folder.exists() else folder.parent) as scratch:
        draft = Path(scratch)
        _write_settings(model, tokenizer, draft, int8)
        write_code(draft)
        predictor = Predictor(draft, allow_unfamiliar=True)
        texts = [predictor.answerer.check(text) for text in texts or sample_texts(model.config, tokenizer)]
        greedy = Greedy(model)
        onnx.save(greedy.to_model(), draft / GRAPH)
        for rows in in_batches(tokenizer.encode_texts(texts)):
            require_same(model, predictor.network, rows, max(predictor.answerer.limits(texts)))
        changed = None
        if int8:
            exact = _plain_answers(draft, texts)
            onnx.save(greedy.to_model(int8=True), draft / GRAPH)
            changed = sum(one != other for one, other in zip(exact, _plain_answers(draft, texts), strict=True))
        _move(draft, folder)
    return Report(len(texts), changed)


def _check_destination(folder: Path) -> None:
    is_ours = is_export(folder) and (folder / PACKAGE).is_dir()
    if folder.exists() and not is_ours and (folder.is_file() or any(folder.iterdir())):
        raise MaskDecError(f"{folder} is there already, and is no export. Name a new or an empty folder.")


def _warn_of_other_decoding(model: Any) -> None:
    stored = {name: value for name, value in model.generation_config.to_diff_dict().items() if name[0] != "_"}
    if names := beyond_greedy(stored) + ["min_new_tokens"] * bool(stored.get("min_new_tokens")):
        message = f"An export decodes greedily, and leaves out the model's stored {', '.join(names)}."
        warnings.warn(message, MaskDecWarning, stacklevel=3)


def _write_settings(model: Any, tokenizer: Any, folder: Path, int8: bool) -> None:
    tokenizer.save_pretrained(folder)
    config = {name: getattr(model.config, name) for name in type(model.config).__annotations__}
    settings = {
        "format_version": FORMAT_VERSION,
        "int8": int8,
        "max_new_tokens": _stored_limit(model),
        "config": config,
    }
    (folder / SETTINGS).write_text(json.dumps(settings, indent=2) + "\n")


def _stored_limit(model: Any) -> int | None:
    return most_new_tokens(limit) if (limit := chosen_limit(model, {})) else None


def _plain_answers(folder: Path, texts: Sequence[str]) -> list[str]:
    predictor = Predictor(folder)
    return [predictor.tokenizer.decode_answer(output.ids) for (output,) in predictor.answerer.run(texts)]


def _move(draft: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    shutil.rmtree(folder / PACKAGE, ignore_errors=True)
    for name in FILES:
        (draft / name).replace(folder / name)
