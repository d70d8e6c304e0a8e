"""The page that the report and the playground share: one file, with what it must know of the model."""

import base64
import hashlib
import re
from dataclasses import asdict
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from maskdec.inspection.recording import AttentionName, counters_shown, token_names
from maskdec.inspection.report.sentences import BUILT_IN, counted, keys_seen, shown_name
from maskdec.tasks import Task, all_tasks
from maskdec_audit.tables import visible
from modeling_maskdec.counters import token_ids

MASK_NAMES: dict[AttentionName, tuple[str, str]] = {
    "encoder": ("Pad mask", "The encoder sees the source, but not its padding."),
    "decoder": ("Causal mask", "A decoder step sees itself and earlier steps."),
    "cross": ("Cross mask", "A decoder step sees the source, but not its padding."),
}
SCRIPTS = "nodes", "attention", "drawing", "pointing", "paper", "picture", "page"  # each uses those before


def read(path: str) -> str:
    return resources.files("maskdec.inspection").joinpath(path).read_text(encoding="utf-8")


def render(template: str, model: Any, tokenizer: Any, data: dict[str, Any], script: str, passes: int = 1) -> str:
    """`script` runs after the shared ones, and finds `data` there. The page has room for so many `passes`."""
    config = model.config
    tokens = list(map(visible, token_names(tokenizer, list(range(config.vocab_size)))))
    attentions = [name for name in MASK_NAMES if config.encoder_layers or name != "encoder"]
    counts = config.counters_of("source") | config.counters_of("steps")
    counters = [*counters_shown(config, "source"), *counters_shown(config, "steps")]
    described = {
        "name": _model_name(config),
        "tokens": tokens,
        "heads": config.num_attention_heads,
        "reverse": tokenizer.reverse and not config.max_symbols_per_letter,
        "walks": bool(config.max_symbols_per_letter),
        "nullKeys": [name for name in attentions if config.null_key and config.pattern(f"{name}_pattern") is not None],
        "rowEnds": [tokens[end] for count in config.counters_of("steps").values() for end in token_ids(count.since)],
        "legend": asdict(all_tasks().get((config.trained_task or {}).get("name", ""), Task).legend),
    }
    script = "\n".join(['"use strict";', *(read(f"report/{name}.js") for name in SCRIPTS), script])
    templates = jinja2.Environment(
        loader=jinja2.FunctionLoader(read),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {}  # counters and legends keep their order
    return templates.get_template(template).render(
        data={"model": described} | data,
        passes=passes,
        masks=[_caption(name, config, tokens) for name in attentions],
        counters={
            shown_name(name): counted(counts[name], tokens) if name in counts else BUILT_IN[name] for name in counters
        },
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=read("report/page.css"),
    )


def _model_name(config: Any) -> str:
    """A name on the Hub, or a folder's own name: a page is handed on, and the rest of the path is private."""
    name = str(config.name_or_path)
    if not name:
        return "unsaved model"
    return visible(Path(name).resolve().name if Path(name).is_dir() or Path(name).is_absolute() else name)


def _caption(attention: AttentionName, config: Any, tokens: list[str]) -> dict[str, Any]:
    def spelled(ids: re.Match[str]) -> str:
        return f"{ids[1]}={[tokens[int(each)] for each in re.findall('[0-9]+', ids[2])]}"

    (title, rule), pattern = MASK_NAMES[attention], config.pattern(f"{attention}_pattern")
    texts = {
        kind: re.sub(r"\b(tokens)=([\[(][0-9, ]+[\])]|[0-9]+)", spelled, getattr(config, f"{attention}_{kind}") or "")
        for kind in ("pattern", "bias")
    }
    seen = [] if pattern is None else keys_seen(pattern, tokens)
    return {"attention": attention, "title": title, "rule": rule, "keys_seen": seen, **texts}
