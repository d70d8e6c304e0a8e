"""Load any transformers text model for the command line."""

from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError

from maskdec_audit.tiny import tiny_model
from modeling_maskdec.errors import MaskDecError

WITH_HEADS = ("AutoModelForSeq2SeqLM", "AutoModelForCausalLM", "AutoModelForMaskedLM")


def load_any_model(name: str, *, dtype: str, attention: str | None, trust_remote_code: bool, tiny: bool = False) -> Any:
    """The model in a folder or on the Hub, as the class that saved it.

    Only safetensors weights are read, and with `tiny` none at all.
    """
    path = Path(name)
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
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError, StrictDataclassError) as error:
        if not trust_remote_code and "trust_remote_code" in str(error):
            raise MaskDecError(f"{name} comes with code of its own; pass --trust-remote-code to run it") from error
        raise MaskDecError(f"cannot load {name}: {' '.join(str(error).split())}") from error


def _class_for(config: Any, trust_remote_code: bool) -> Any:
    auto_map = getattr(config, "auto_map", None) or {}
    if trust_remote_code and auto_map:
        return getattr(transformers, next((name for name in WITH_HEADS if name in auto_map), "AutoModel"))
    # A head for classification or the like adds no attention, and may demand special tokens.
    saved = getattr(transformers, (config.architectures or [""])[0], None)
    generates = isinstance(saved, type) and issubclass(saved, transformers.GenerationMixin)
    return saved if generates else transformers.AutoModel
