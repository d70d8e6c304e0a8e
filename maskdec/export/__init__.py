"""Write a model as a folder that answers with ONNX Runtime, and without torch."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch

from modeling_maskdec.errors import MaskDecError

if torch.__version__ < "2.10":
    raise MaskDecError(f"Exporting needs torch 2.10 or later, and this is {torch.__version__}.")
try:
    import onnx
except ImportError as error:
    raise MaskDecError("Exporting needs ONNX: pip install onnx onnxruntime sympy") from error

from maskdec.export.bundle import PACKAGE, SCRIPT, write_code
from maskdec.export.calibration import recorded_ranges
from maskdec.export.comparison import in_batches, require_same, sample_texts
from maskdec.export.greedy import Greedy
from maskdec.export.tracing import plain_copy
from maskdec_io import migrations
from maskdec_io.folder import FORMAT_VERSION, GRAPH, SETTINGS, is_export
from maskdec_io.network import GRAPH_ID
from maskdec_io.predictor import Predictor
from maskdec_io.written import WrittenFiles
from modeling_maskdec.codec import DEFAULT_SETTINGS
from modeling_maskdec.generation_maskdec import beyond_greedy, chosen_limit, most_new_tokens
from modeling_maskdec.input_checks import checked_text


class Report(NamedTuple):
    checked: int  # how many inputs the graph answered as the model does
    changed: int | None  # how many of their answers quantising then changed


def export_model(
    model: Any, tokenizer: Any, folder: str | Path, *, int8: bool = False, texts: Sequence[str] | None = None
) -> Report:
    """The graph is checked on `texts`, or on samples, before `folder` is touched. An earlier export is replaced."""
    folder = Path(folder)
    written = _claim(folder)
    _require_greedy(model)
    model = plain_copy(model)
    model.check_record()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".export-", dir=folder if folder.exists() else folder.parent) as scratch:
        draft = Path(scratch)
        samples = sample_texts(model.config, tokenizer)
        texts = [checked_text(model.config, tokenizer, text, allow_unfamiliar=True) for text in texts or samples]
        greedy = Greedy(model)
        predictor = _write(draft, model, tokenizer, greedy.to_model(), int8=False)
        tried = list(dict.fromkeys([*texts, *samples])) if int8 else texts  # a few texts would give narrow ranges
        with recorded_ranges(model) as ranges:
            for rows in in_batches(tokenizer.encode_texts(tried), has_long_form=len(greedy.decoders) > 1):
                require_same(model, predictor.network, rows, max(predictor.answerer.limits(tried)))
        changed = None
        if int8:
            exact = _plain_answers(predictor, texts)
            rounded = _plain_answers(_write(draft, model, tokenizer, greedy.to_model(ranges), int8=True), texts)
            changed = sum(one != other for one, other in zip(exact, rounded, strict=True))
        write_code(draft)
        written.replace(draft, last=SETTINGS)
    return Report(len(texts), changed)


def _claim(folder: Path) -> WrittenFiles:
    is_ours = is_export(folder) and (folder / PACKAGE).is_dir()
    if folder.exists() and not is_ours and (folder.is_file() or any(folder.iterdir())):
        raise MaskDecError(f"{folder} is there already, and is no export. Name a new or an empty folder.")
    written = WrittenFiles(folder, migrations.files_of_export)
    written.check([GRAPH, SCRIPT, SETTINGS])
    return written


def _require_greedy(model: Any) -> None:
    stored = {name: value for name, value in model.generation_config.to_diff_dict().items() if name[0] != "_"}
    stored.pop("use_cache", None)  # it changes no answer
    if names := beyond_greedy(stored) + ["min_new_tokens"] * bool(stored.get("min_new_tokens")):
        raise MaskDecError(
            f"An export decodes greedily, but the model stores {', '.join(names)}, so their answers could differ. "
            "To export its greedy answers, take that out of generation_config.json."
        )


def _write(folder: Path, model: Any, tokenizer: Any, graph: onnx.ModelProto, int8: bool) -> Predictor:
    """The settings name the graph and repeat the tokenizer's, so that a file from elsewhere is noticed."""
    graph_id = hashlib.sha256(graph.SerializeToString()).hexdigest()
    onnx.helper.set_model_props(graph, {GRAPH_ID: graph_id})
    onnx.save(graph, folder / GRAPH)
    _write_tokenizer(folder, tokenizer)
    config = {name: getattr(model.config, name) for name in (*type(model.config).__annotations__, "source_marks")}
    spelling, ids = {name: getattr(tokenizer, name) for name in DEFAULT_SETTINGS}, tokenizer.get_vocab()
    config["trained_tokenizer"] = spelling | (config["trained_tokenizer"] or {})
    config["vocabulary"] = config["vocabulary"] or sorted(ids, key=ids.get)
    settings = {
        "format_version": FORMAT_VERSION,
        "graph": graph_id,
        "int8": int8,
        "max_new_tokens": _stored_limit(model),
        "config": config,
    }
    (folder / SETTINGS).write_text(json.dumps(settings, indent=2) + "\n")
    return Predictor(folder)


def _write_tokenizer(folder: Path, tokenizer: Any) -> None:
    """Without its code, which needs torch, and which would hide an installed maskdec from whoever imports SCRIPT."""
    tokenizer.save_pretrained(folder)
    for code in list(folder.glob("*.py")):
        code.unlink()
    file = folder / "tokenizer_config.json"
    settings = {name: value for name, value in json.loads(file.read_bytes()).items() if name != "auto_map"}
    file.write_text(json.dumps(settings, indent=2) + "\n")


def _stored_limit(model: Any) -> int | None:
    return most_new_tokens(limit) if (limit := chosen_limit(model, {})) else None


def _plain_answers(predictor: Predictor, texts: Sequence[str]) -> list[str]:
    return [predictor.tokenizer.decode_answer(output.ids) for (output,) in predictor.answerer.run(texts)]
