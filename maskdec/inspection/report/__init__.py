"""One self-contained page with the masks and the attention behind an answer."""

import base64
import hashlib
import html
import re
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from torch import Tensor

from maskdec.inspection.recording import AttentionName, Recording, record, token_names
from maskdec_audit.tables import Axis, visible

MASK_NAMES: dict[AttentionName, tuple[str, str]] = {
    "encoder": ("Pad mask", "The encoder sees the source, but not its padding."),
    "decoder": ("Causal mask", "A decoder step sees itself and earlier steps."),
    "cross": ("Cross mask", "A decoder step sees the source, but not its padding."),
}
SCRIPTS = ("nodes.js", "attention.js", "drawing.js", "pointing.js", "picture.js", "page.js")  # each uses those before
LONGEST_TITLE = 60  # characters of the input, and of the answer, on a saved picture


class Page(str):
    """HTML that a notebook shows in a frame, where its styles and its script cannot reach the notebook."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        return (
            '<iframe title="maskdec report" sandbox="allow-scripts allow-forms allow-downloads" '
            f'style="width: 100%; height: 900px; border: 0" srcdoc="{html.escape(self)}"></iframe>'
        )

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """A notebook stores this text beside the frame, and would otherwise hold the page twice."""
        printer.text(f"<a page of {len(self):,} characters of HTML>")


def attention_report(model: Any, tokenizer: Any, text: str, *, pad_to: int = 0) -> str:
    """The HTML of a page that shows how a maskdec model answers `text`. It works offline; save it as UTF-8.

    As the last line of a notebook's cell, the result shows as the page.
    `pad_to` pads the source to that length, to show the pad mask at work.
    """
    recording = record(model, tokenizer, text, pad_to)
    attentions = [name for name in MASK_NAMES if recording.steps[name]]
    written = _written(recording, tokenizer)
    source = list(map(visible, recording.source.tokens))
    letters = _letters(recording, source) if model.config.max_symbols_per_letter else []
    script = "\n".join(['"use strict";', *map(_read, SCRIPTS)])
    templates = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.policies["json.dumps_kwargs"] = {}  # counters keep their order
    page = templates.from_string(_read("page.html.jinja")).render(
        recording=recording,
        reverse=tokenizer.reverse,
        on_paper=tokenizer.reverse and len(recording.rows) > 1 and not letters,
        rows=[written[row.start : row.stop] for row in recording.rows],
        letters=letters,
        source=source if model.config.cross_pattern else [],
        counters={name: _spelled(text, tokenizer) for name, text in (model.config.counters or {}).items()},
        masks=[_caption(name, model.config, tokenizer) for name in attentions],
        data={
            "model": _model_name(model),
            "problem": " → ".join(_shortened(each) for each in (recording.text, recording.answer)),
            "written": written,
            "attentions": {name: _attention(recording, name, tokenizer) for name in attentions},
        },
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=_read("page.css"),
    )
    return Page(page)


def _read(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


def _letters(recording: Recording, source: list[str]) -> list[str]:
    """The letter at a walking decoder's head, in each row. The source starts with <bos>."""
    return [source[1 + (recording.decoder.counters["head"][row.start] or 0)] for row in recording.rows]


def _model_name(model: Any) -> str:
    """A name on the Hub, or a folder's own name: a page is handed on, and the rest of the path is private."""
    name = str(model.config.name_or_path)
    if not name:
        return "unsaved model"
    return visible(Path(name).resolve().name if Path(name).is_dir() or Path(name).is_absolute() else name)


def _shortened(text: str) -> str:
    return visible(text if len(text) <= LONGEST_TITLE else f"{text[:LONGEST_TITLE]}…")


def _caption(attention: AttentionName, config: Any, tokenizer: Any) -> dict[str, Any]:
    title, rule = MASK_NAMES[attention]
    pattern, bias = (_spelled(getattr(config, f"{attention}_{kind}") or "", tokenizer) for kind in ("pattern", "bias"))
    return {"attention": attention, "title": title, "rule": rule, "pattern": pattern, "bias": bias}


def _spelled(text: str, tokenizer: Any) -> str:
    """A pattern or a counter with its tokens as text, where it has their ids."""

    def names(ids: re.Match[str]) -> str:
        return f"{ids[1]}={token_names(tokenizer, [int(each) for each in re.findall('[0-9]+', ids[2])])}"

    return re.sub(r"\b(tokens|since)=([\[(][0-9, ]+[\])]|[0-9]+)", names, text)


def _written(recording: Recording, tokenizer: Any) -> list[dict[str, Any]]:
    """Each token of the answer with its probability, and the likeliest other token."""
    written = []
    for token, probabilities in zip(recording.answer_ids, recording.probabilities, strict=True):
        other = next(each for each in probabilities.topk(2).indices.tolist() if each != token)
        names = [visible(name) for name in token_names(tokenizer, [token, other])]
        written.append(
            {
                "token": names[0],
                "probability": float(probabilities[token]),
                "other": names[1],
                "other_probability": float(probabilities[other]),
            }
        )
    return written


def _attention(recording: Recording, attention: AttentionName, tokenizer: Any) -> dict[str, Any]:
    queries, keys = recording.axes(attention)
    layers = recording.steps[attention]
    writes = [] if attention == "encoder" else token_names(tokenizer, recording.answer_ids)
    return {
        "queries": _axis(queries),
        "keys": _axis(keys),
        "writes": list(map(visible, writes)),
        "mask": _packed(layers[0].mask.expand_as(layers[0].weights)[0, 0], "u1"),  # layers and heads share it
        "layers": [
            [
                {"scores": _packed(scores, "<f4"), "weights": _packed(weights, "<f4")}
                for scores, weights in zip(steps.scores[0], steps.weights[0], strict=True)
            ]
            for steps in layers
        ],
    }


def _axis(axis: Axis) -> dict[str, Any]:
    positions = list(range(len(axis.tokens)))
    return {"tokens": list(map(visible, axis.tokens)), "counters": {"position": positions, **axis.counters}}


def _packed(grid: Tensor, dtype: str) -> str:
    return base64.b64encode(grid.float().cpu().numpy().astype(dtype).tobytes()).decode()
