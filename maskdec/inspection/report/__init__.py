"""One self-contained page with the masks and the attention behind an answer."""

import base64
import html
from typing import Any

from torch import Tensor

from maskdec.inspection.recording import record
from maskdec.inspection.report.rendering import render
from maskdec.inspection.report.sentences import shown_name
from maskdec_audit.tables import Axis, visible
from modeling_maskdec.attention import AttentionStages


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
    recorded = {
        "text": recording.text,
        "answer": recording.answer,
        "doubts": recording.doubts,
        "source": _axis(recording.source),
        "steps": _axis(recording.decoder),
        "written": recording.answer_ids,
        "probabilities": _packed(recording.probabilities),
        "attentions": {name: _attention(layers) for name, layers in recording.steps.items() if layers},
    }
    script = "start(() => present([data.recording]));"
    return Page(render("report/page.html.jinja", model, tokenizer, {"recording": recorded}, script))


def _attention(layers: list[AttentionStages]) -> dict[str, Any]:
    return {
        "mask": _packed(layers[0].mask.expand_as(layers[0].weights)[0, 0], "u1"),  # layers and heads share it
        "layers": [{"scores": _packed(steps.scores), "weights": _packed(steps.weights)} for steps in layers],
    }


def _axis(axis: Axis) -> dict[str, Any]:
    counters = {shown_name(name): values for name, values in axis.counters.items()}
    return {"tokens": list(map(visible, axis.tokens)), "counters": counters}


def _packed(grid: Tensor, dtype: str = "<f4") -> str:
    return base64.b64encode(grid.float().cpu().numpy().astype(dtype).tobytes()).decode()
