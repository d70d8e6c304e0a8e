"""A model's files must agree with each other. If they did not, it would answer wrongly without a word."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transformers.utils import cached_file

from .configuration_maskdec import described, fits
from .errors import MaskDecError
from .spelling import FIXED_TOKENS

# transformers saves each file that an import names. With these, saving the model or the tokenizer writes all the code,
# so a folder never holds a mix of two releases.
if TYPE_CHECKING:
    from .modeling_maskdec import MaskDecModel  # noqa: F401
    from .pipeline_maskdec import MaskDecPipeline  # noqa: F401
    from .tokenization_maskdec import MaskDecTokenizer  # noqa: F401

Fields = Mapping[str, Any]

HUB_SETTINGS = {"cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token"}
ALWAYS_STORED = {"reverse", "arithmetic", "compose", "normalization"}
ALWAYS_STORED |= {"source_separator", "target_separator", "feature_separator"}


def stored_json(location: str | Path, name: str, settings: Fields) -> Any:
    """A file of a folder or a repository, or None. `settings` are the keywords of `from_pretrained`."""
    file = cached_file(
        location,
        name,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
        **{key: settings[key] for key in HUB_SETTINGS & settings.keys()},
    )
    return None if file is None else json.loads(Path(file).read_bytes())


def check_generation_ids(config: Fields, generation: Fields) -> None:
    for name in ("pad_token_id", "eos_token_id", "decoder_start_token_id"):
        ids = generation.get(name)
        has_more_endings = name == "eos_token_id" and isinstance(ids, list) and config[name] in ids
        if not has_more_endings:
            require_same(name, "config.json", config[name], "generation_config.json", ids)


def check_tokenizer_files(location: str | Path, kinds: Fields, settings: Fields) -> None:
    """`kinds` are the annotated types of the tokenizer's settings."""
    names = "config.json", "tokenizer_config.json", "tokenizer.json"
    config, stored, backend = (stored_json(location, name, settings) for name in names)
    if stored is None or backend is None:
        return  # the tokenizer refuses that itself
    kinds = {**kinds, "model_max_length": float | None}
    for name in sorted(ALWAYS_STORED | kinds.keys() & stored.keys()):
        if name not in stored or not fits(stored[name], kinds[name]):
            raise MaskDecError(f"In tokenizer_config.json, {name} must be {described(kinds[name])}.")
    ids = backend["model"]["vocab"] | {token["content"]: token["id"] for token in backend["added_tokens"]}
    for name in ("source_symbols", "target_symbols", "working"):
        for token in set(stored.get(name) or ()) - ids.keys():
            raise MaskDecError(f"The files disagree: {name} in tokenizer_config.json has {token!r}, but no id has.")
    if config is None or config.get("model_type") != "maskdec":
        return
    for role in ("pad", "unk", "bos", "eos"):
        name, token = f"{role}_token_id", str(stored.get(f"{role}_token"))
        require_same(name, "config.json", config.get(name), f"the tokenizer ({role}_token {token!r})", ids.get(token))
    for index, token in enumerate(config.get("vocabulary") or FIXED_TOKENS):
        require_same(f"the id of {token!r}", "config.json's vocabulary", index, "tokenizer.json", ids.get(token))
    for name, value in (config.get("trained_tokenizer") or {}).items():
        require_same(name, "config.json's trained_tokenizer", value, "tokenizer_config.json", stored.get(name))


def require_same(name: str, file: str, value: Any, other_file: str, other: Any) -> None:
    if value != other or type(value) is not type(other):
        raise MaskDecError(f"The files disagree: {name} is {value!r:.50} in {file}, but {other!r:.50} in {other_file}.")
