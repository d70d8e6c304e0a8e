"""The model card that `maskdec push` writes."""

import json
import re
import warnings
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import CardData, EvalResult, ModelCardData
from huggingface_hub.repocard import REGEX_YAML_BLOCK, RepoCard
from jinja2 import Environment, StrictUndefined

from maskdec.evaluation import percent
from maskdec.tasks.arithmetic.problems import OPERATIONS
from maskdec_io import migrations
from modeling_maskdec.configuration_maskdec import MaskDecConfig
from modeling_maskdec.errors import MaskDecError, MaskDecWarning
from modeling_maskdec.modeling_maskdec import MaskDecForConditionalGeneration
from modeling_maskdec.pipeline_maskdec import answer_texts
from modeling_maskdec.record import checksum
from modeling_maskdec.spelling import TAGS_START, Spelling
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer

RESULTS_FORMAT_VERSION = 2  # of metrics.json
START, END = "<!-- maskdec: start -->", "<!-- maskdec: end -->"  # all else in a card is the user's
TASK = "text2text-generation"
OUR_DATASET = "held-out"
METRICS = {
    "exact_match": "Exact match",
    "symbol_error_rate": "Symbol error rate",
    "calibration_error": "Calibration error",
}
# Any other text in a recipe may be a path on the trainer's machine. The model section is in config.json anyway.
PUBLIC_TEXT_FIELDS = {
    *("task", "model", "operators", "symbols", "working"),
    *("source_separator", "target_separator", "feature_separator", "normalization"),
    *("source_column", "target_column", "feature_column", "delimiter", "encoding", "format"),
    *("optimizer", "schedule", "precision", "keep"),
}
WITHHELD = "(withheld)"

Scores = dict[str, dict[str, float]]  # by split


def describe_model(folder: Path, model: MaskDecForConditionalGeneration, tokenizer: MaskDecTokenizer) -> dict[str, Any]:
    """What the card says. The scores and the recipe are those of the run that made these very weights, or none."""
    model.check_record()
    scores = _read(folder / "metrics.json", lambda content: _scores(content, folder, checksum(model)))
    symbols, tags = _source_symbols(model.config, tokenizer)
    is_numeric = tokenizer.arithmetic or model.config.trained_operands
    example = _problem(model.config, symbols) if is_numeric else _word(model.config, tokenizer, symbols, tags)
    return {
        "config": model.config,
        "parameters": model.num_parameters(),
        "tokenizer": tokenizer,
        "symbols": symbols,
        "tags": tags,
        "example": example,
        "answer": answer_texts(model, tokenizer, [example])[0],
        "scores": scores or {},
        "recipe": None if scores is None else _read(folder / "recipe.yaml", _public_recipe),
    }


def render_card(repo_id: str, facts: dict[str, Any], existing: str | None = None, license: str | None = None) -> str:
    """Of an `existing` card, only our own part changes: the text between the marks, and our entries in the metadata."""
    name = repo_id.rpartition("/")[2]
    try:
        card = RepoCard(existing or f"---\n{{}}\n---\n# {_literal(name)}\n")
        given = card.data.to_dict()
        ours = _our_entries(given, name, facts["scores"])
    except (ValueError, KeyError, TypeError, yaml.YAMLError) as error:
        raise MaskDecError(f"the metadata in the repository's README.md is not valid ({error!r:.200})") from error
    if license:
        ours["license"] = license.lower()  # the Hub knows `mit`, but not `MIT`
    text = card.text if START in card.text else migrations.card(card.text, START + END)
    before, _, rest = text.partition(START)
    parts = before, START, _filled_template(facts, repo_id), END, rest.rpartition(END)[2]
    text = "\n\n".join(filter(None, (part.strip("\r\n") for part in parts)))
    typed = found[2] if (found := REGEX_YAML_BLOCK.search(existing or "")) else ""
    changed = {key: value for key, value in ours.items() if value != given.get(key)}
    return f"---\n{_with_entries(typed, changed)}---\n\n{text}\n"


def _with_entries(typed: str, entries: dict[str, Any]) -> str:
    """The rest is copied as text. Parsed and written again, the language `no` would be `false`, and comments lost."""
    root, lines = yaml.compose(typed), typed.splitlines()
    if not isinstance(root, yaml.MappingNode) or root.flow_style:
        return CardData(**(yaml.safe_load(typed) or {}) | entries).to_yaml() + "\n"
    starts = {key.start_mark.line: key.value for key, _ in root.value}
    kept, key = [], None
    for number, line in enumerate(lines):
        key = starts.get(number, key)
        kept += [line] if key not in entries or line.startswith("#") else []
    written = CardData(**entries).to_yaml().removeprefix("{}")
    return "".join(f"{line}\n" for line in [*kept, *written.splitlines()])


def _our_entries(given: dict[str, Any], name: str, scores: Scores) -> dict[str, Any]:
    """None stands for an entry that is to go."""
    ours = ModelCardData(model_name=name, eval_results=_results(scores)).to_dict().get("model-index", [])
    theirs = [
        entry | {"results": results}
        for entry in given.get("model-index", [])
        if (results := [one for one in entry["results"] if one["dataset"]["type"] != OUR_DATASET])
    ]
    if theirs and ours:  # the Hub reads only the first entry
        theirs[0]["results"] += ours.pop()["results"]
    tags = given.get("tags") or []
    tags = [*dict.fromkeys([*([tags] if isinstance(tags, str) else tags), "maskdec", TASK])]
    return {"library_name": "transformers", "tags": tags, "model-index": theirs + ours or None}


def _filled_template(facts: dict[str, Any], repo_id: str) -> str:
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"literal": _literal, "fenced": _fenced, "python": repr, "percent": percent}
    environment.filters["json"] = partial(json.dumps, ensure_ascii=False)
    template = environment.from_string(files("maskdec.hub").joinpath("card.md.jinja").read_text(encoding="utf-8"))
    return template.render(facts, repo_id=repo_id)


def _source_symbols(config: MaskDecConfig, tokenizer: MaskDecTokenizer) -> tuple[list[str], list[str]]:
    """The symbols and the tags that an input may have, as users write them."""
    tokens = (config.domain or {}).get("symbols") or tokenizer.source_symbols
    tokens = tokens or tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    tokens = [token for token in tokens if token not in tokenizer.all_special_tokens]
    spelling = Spelling(tokenizer.source_separator, tokenizer.feature_separator)
    return (
        [spelling.symbol(token) for token in tokens if not spelling.is_tag(token)],
        [spelling.symbol(token) for token in tokens if spelling.is_tag(token)],
    )


def _word(config: MaskDecConfig, tokenizer: MaskDecTokenizer, symbols: list[str], tags: list[str]) -> str:
    """A made-up input, so that the card shows no training data."""
    room = (config.trained_source_length or config.max_source_length) - len(tags[:1])
    letters_first = sorted(symbols, key=lambda symbol: not symbol.isalpha())
    word = (tokenizer.source_separator or "").join(letters_first[: min(room, 3)])
    return TAGS_START.join([word, *tags[:1]])


def _problem(config: MaskDecConfig, symbols: list[str]) -> str:
    """A made-up problem of a form that the model knows."""
    operands = config.trained_operands or {operator: [1, 3] for operator in OPERATIONS if operator in symbols}
    operator, (fewest, most) = next(iter(operands.items()))
    digits, length = [digit for digit in "128367945" if digit in symbols] or ["0"], max(fewest, min(most, 3))
    return operator.join("".join(islice(cycle(digits), start, start + length)) for start in (0, 3))


def _read(file: Path, parse: Callable[[bytes], Any]) -> Any:
    if not file.exists():
        return None
    try:
        return parse(file.read_bytes())
    except (ValueError, KeyError, TypeError, AttributeError, yaml.YAMLError):
        warnings.warn(
            f"the card leaves out {file}: it is not as `maskdec train` writes it", MaskDecWarning, stacklevel=4
        )
        return None


def _scores(content: bytes, folder: Path, weights: str) -> Scores | None:
    """Those that are held out. None if the run made other weights."""
    metrics = json.loads(content)
    if metrics["format_version"] > RESULTS_FORMAT_VERSION:
        raise ValueError("a later format")
    if metrics["format_version"] < RESULTS_FORMAT_VERSION:
        metrics = migrations.results(metrics, folder, weights)
    if metrics["weights"] != weights:
        return None
    return {
        split: {"examples": int(scores["examples"])} | {name: float(scores[name]) for name in METRICS if name in scores}
        for split in ("validation", "test")
        if split in metrics["held_out"] and (scores := metrics.get(split))
    }


def _results(scores: Scores) -> list[EvalResult] | None:
    results = [
        EvalResult(
            task_type=TASK,
            dataset_type=OUR_DATASET,
            dataset_name="Held-out examples of the training run",
            dataset_split=split,
            metric_type=metric,
            metric_name=title,
            metric_value=values[metric],
        )
        for split, values in scores.items()
        for metric, title in METRICS.items()
        if metric in values
    ]
    return results or None


def _public_recipe(content: bytes) -> str:
    def public(field: str, value: Any) -> Any:
        if field in PUBLIC_TEXT_FIELDS:
            return value
        if isinstance(value, dict):
            return {name: public(name, inner) for name, inner in value.items()}
        if isinstance(value, list):
            return [public(field, inner) for inner in value]
        return WITHHELD if isinstance(value, str) else value

    recipe = {name: public(name, value) for name, value in yaml.safe_load(content).items()}
    return yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True, width=200)


def _literal(value: object) -> str:
    """One line of Markdown that shows as written, but for runs of white space."""
    return re.sub(r"[\\`*_\[\]<>&|#~$:@]", r"\\\g<0>", " ".join(str(value).split()))


def _fenced(text: str, language: str) -> str:
    """A code block that nothing in `text` can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip()}\n{fence}"
