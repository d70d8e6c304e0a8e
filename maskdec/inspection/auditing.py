"""maskdec_audit with this package's errors and pattern text, and any transformers model for the command line."""

from collections.abc import Callable, Mapping
from functools import partial, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar
from unittest import mock

import torch
import transformers

import maskdec_audit
from maskdec.ready import located
from maskdec_audit.tiny import tiny_model
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.patterns import parse_pattern

WITH_HEADS = ("AutoModelForSeq2SeqLM", "AutoModelForCausalLM", "AutoModelForMaskedLM")
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _adapted(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @wraps(function)
    def call(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        if "expect" in options:
            options["expect"] = _parsed(options["expect"])
        try:
            return function(*args, **options)
        except maskdec_audit.AuditError as error:
            raise MaskDecError(str(error)) from error.__cause__

    return call


def _parsed(expect: Any) -> Any:
    if isinstance(expect, Mapping):
        return {attention: _parsed(each) for attention, each in expect.items()}
    if isinstance(expect, list | tuple):
        return list(map(_parsed, expect))
    return parse_pattern(expect) if isinstance(expect, str) else expect


audit_model = _adapted(maskdec_audit.audit_model)
measure_masks = _adapted(maskdec_audit.measure_masks)


def load_any_model(name: str, *, dtype: str, attention: str | None, trust_remote_code: bool, tiny: bool = False) -> Any:
    """The model in a folder or on the Hub, as the class that saved it.

    Only safetensors weights are read, and with `tiny` none at all.
    """
    path = Path(name := located(name))
    if path.is_file() and not (tiny and path.suffix == ".json"):
        raise MaskDecError(f"{name} is a file; give the folder that holds config.json and the weights")
    if not path.exists() and (path.is_absolute() or name.startswith(".") or len(path.parts) > 2):
        raise MaskDecError(f"there is no folder {name}")
    if path.is_dir() and not (path / "config.json").exists():
        raise MaskDecError(f"{name} holds no config.json, so it is not a transformers model folder")
    # A config, an index of shards or an adapter can each point past `use_safetensors` at a pickle.
    no_pickles = mock.patch("torch.load", side_effect=MaskDecError("it points at a pickle; only safetensors are read"))
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=trust_remote_code)
        model_class = _class_for(config, trust_remote_code)
        if tiny:
            from_config = getattr(model_class, "from_config", None)  # an Auto class has it
            build = partial(from_config, trust_remote_code=trust_remote_code) if from_config else model_class
            return tiny_model(config, build, attention).to(getattr(torch, dtype))
        with no_pickles:
            return model_class.from_pretrained(
                name,
                dtype=getattr(torch, dtype),
                attn_implementation=attention,
                trust_remote_code=trust_remote_code,
                use_safetensors=True,
            )
    except Exception as error:  # a config may be refused in any way, as by a division by its 0 heads
        if not trust_remote_code and "trust_remote_code" in str(error):
            raise MaskDecError(f"{name} comes with code of its own; pass --trust-remote-code to run it") from error
        raised = "" if isinstance(error, OSError | ValueError) else f"{type(error).__name__}: "
        raise MaskDecError(f"cannot load {name}: {raised}{' '.join(str(error).split())}") from error


def _class_for(config: Any, trust_remote_code: bool) -> Any:
    auto_map = getattr(config, "auto_map", None) or {}
    if trust_remote_code and auto_map:
        return getattr(transformers, next((name for name in WITH_HEADS if name in auto_map), "AutoModel"))
    # A head for classification or the like adds no attention, and may demand special tokens.
    saved = getattr(transformers, (config.architectures or [""])[0], None)
    generates = isinstance(saved, type) and issubclass(saved, transformers.GenerationMixin)
    return saved if generates else transformers.AutoModel
