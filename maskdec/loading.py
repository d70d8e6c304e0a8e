"""Loads a model with its tokenizer, or says in one line what is wrong with the files."""

import codecs
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import (
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
    StrictDataclassError,
)
from transformers import GenerationConfig
from transformers.utils import logging

from maskdec.model_checks import check_config_is_whole, check_generation_settings, check_weights
from maskdec.ready import located
from maskdec_io import migrations
from maskdec_io.folder import is_export
from maskdec_io.hub import HUB_NAME, explain
from modeling_maskdec.agreement import require_same
from modeling_maskdec.configuration_maskdec import FORMAT_VERSION, MaskDecConfig
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.modeling_maskdec import MaskDecForConditionalGeneration
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer


def load_model(
    path_or_repo: str | Path, device: str | torch.device | None = None
) -> tuple[MaskDecForConditionalGeneration, MaskDecTokenizer]:
    """Load a folder, a ready model or the Hub's `owner/name[@revision]`. It runs no code of theirs, and no pickle."""
    location, device = located(path_or_repo), usable_device(device)
    try:
        _check_exists(location)
        with quiet():
            config = _load_config(location)
            tokenizer = _load_tokenizer(location, config)
            return _load_weights(location, config).to(device), tokenizer
    except (MaskDecError, OSError) as error:
        raise MaskDecError(f"cannot load {path_or_repo}: {error}") from error


def usable_device(name: str | torch.device | None) -> torch.device:
    """The CPU unless another is named."""
    try:
        (probe := torch.zeros(1, device=name or "cpu")).item()  # the device `meta` holds no numbers
        return probe.device
    except (RuntimeError, AssertionError, ImportError) as error:  # torch's word for it depends on the device
        raise MaskDecError(f"cannot use the device {str(name)!r}: {str(error).splitlines()[0]:.200}") from None


def _check_exists(location: str) -> None:
    path = Path(location)
    if is_export(path):
        raise MaskDecError("this is an export, which only predict and evaluate take; name the model itself")
    if path.is_dir():
        return
    if path.exists():
        raise MaskDecError("this is a file; name the folder that holds the model")
    if not (name := HUB_NAME.fullmatch(location)) or name["configuration"]:
        raise MaskDecError("there is no such folder")


def _with_revision(location: str) -> tuple[str, str | None]:
    name = None if Path(location).is_dir() else HUB_NAME.fullmatch(location)
    return (name["repo"], name["revision"]) if name else (location, None)


def _load_config(location: str) -> MaskDecConfig:
    settings = _read_json(location, "config.json")
    if settings.get("model_type") != MaskDecConfig.model_type:
        raise MaskDecError(f"its model_type is {settings.get('model_type')!r}, not {MaskDecConfig.model_type!r}")
    try:
        config = MaskDecConfig.from_dict(dict(settings))
    except (ValueError, TypeError, AttributeError, StrictDataclassError) as error:
        raise MaskDecError(f"config.json is not valid: {_one_line(error)}") from error
    check_config_is_whole(migrations.with_later_fields(settings))
    return config


def _load_weights(location: str, config: MaskDecConfig) -> MaskDecForConditionalGeneration:
    check_weights(_require(location, "model.safetensors"), config)
    if _find(location, "generation_config.json"):  # transformers would pass over a damaged one
        settings = _read_json(location, "generation_config.json")
        check_generation_settings(settings, config)
        try:
            GenerationConfig.from_dict(settings)
        except (ValueError, TypeError, AttributeError) as error:
            raise MaskDecError(f"generation_config.json is not valid: {_one_line(error)}") from error
    name, revision = _with_revision(location)
    # A run deletes its checkpoint, which Windows and NFS refuse while a file in it is mapped.
    return MaskDecForConditionalGeneration.from_pretrained(name, revision=revision, config=config, disable_mmap=True)


def _load_tokenizer(location: str, config: MaskDecConfig) -> MaskDecTokenizer:
    for name in ("tokenizer_config.json", "tokenizer.json"):  # transformers would not say which is damaged
        _read_json(location, name)
    name, revision = _with_revision(location)
    try:
        tokenizer = MaskDecTokenizer.from_pretrained(name, revision=revision)
    except MaskDecError:
        raise
    except Exception as error:  # the tokenizers library raises nothing narrower
        raise MaskDecError(f"the tokenizer's files are not valid ({error!r})") from error
    if len(tokenizer) > config.vocab_size:
        raise MaskDecError(f"the tokenizer has {len(tokenizer)} symbols, but the model only {config.vocab_size}")
    fields = dict(vars(config))
    if config.format_version < FORMAT_VERSION and (reverse := migrations.direction(fields, location)) is not None:
        require_same("reverse", "recipe.yaml", reverse, "tokenizer_config.json", tokenizer.reverse)
    return tokenizer


def _read_json(location: str, name: str) -> dict[str, Any]:
    data = _require(location, name).read_bytes()
    if data.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise MaskDecError(f"{name} starts with a byte-order mark; save it as UTF-8 without one")
    try:
        content = json.loads(data.decode())
    except ValueError as error:
        raise MaskDecError(f"{name} is truncated or damaged ({error})") from error
    if not isinstance(content, dict):
        raise MaskDecError(f"{name} is damaged: it holds no JSON object")
    return content


def _require(location: str, name: str) -> Path:
    path = _find(location, name)
    if path is None:
        raise MaskDecError(f"{name} is missing")
    return path


def _find(location: str, name: str) -> Path | None:
    if Path(location).is_dir():
        path = Path(location, name)
        return path if path.is_file() else None
    repo, revision = _with_revision(location)
    try:
        return Path(hf_hub_download(repo, name, revision=revision))
    except RemoteEntryNotFoundError:
        return None
    except (RepositoryNotFoundError, RevisionNotFoundError) as error:
        missing = "there is no such folder, and the Hub gave no such model to this user"
        raise MaskDecError(explain(error, missing)) from error
    except Exception as error:  # the client's own errors, and those of the HTTP library under it
        if try_to_load_from_cache(repo, name, revision=revision) is not None:  # it remembers what was not there
            return None
        raise MaskDecError(f"there is no such folder, and {explain(error)}") from error


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


@contextmanager
def quiet() -> Iterator[None]:
    """Hide transformers' progress bar, and its report on faults that are raised as errors here."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **{**kwargs, "disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(hook)
        logging.set_verbosity(verbosity)
