"""A saved folder carries the code that loads it, and loading never unpickles."""

import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any, ClassVar

from safetensors import SafetensorError
from transformers.utils import ADAPTER_CONFIG_NAME, SAFE_WEIGHTS_INDEX_NAME

from .agreement import check_generation_ids, stored_json
from .configuration_maskdec import FORMAT_VERSION, MaskDecConfig
from .errors import MaskDecError
from .record import MeasuredModel, checksums

AUTO_MAP = {
    "AutoConfig": "configuration_maskdec.MaskDecConfig",
    "AutoModel": "modeling_maskdec.MaskDecForConditionalGeneration",
    "AutoModelForSeq2SeqLM": "modeling_maskdec.MaskDecForConditionalGeneration",
}
REMOTE_TASK = "maskdec-remote"  # under the registered task's name, that task too would demand trust_remote_code


class SelfContainedModel(MeasuredModel):
    # Importing maskdec sets these two, which need code that stays at home. An old model carries its own release's code.
    migrate: ClassVar[Callable[..., dict[str, Any]] | None] = None
    write_working: ClassVar[Callable[..., list[list[int]]] | None] = None

    def __init__(self, config: MaskDecConfig) -> None:
        is_measured = config.trained_weights is not None and self.can_generate()
        super().__init__(copy(config) if is_measured else config)  # the original stays true of its own model

    def save_pretrained(self, save_directory: str | Path, *args: Any, **kwargs: Any) -> None:
        """Save the weights with the code that loads them where maskdec is not installed."""
        self.check_record()
        self.config.format_version = FORMAT_VERSION
        self.config.auto_map = dict(AUTO_MAP)
        self.config.custom_pipelines = {
            REMOTE_TASK: {"impl": "pipeline_maskdec.MaskDecPipeline", "pt": ["AutoModelForSeq2SeqLM"]}
        }
        super().save_pretrained(save_directory, *args, **kwargs)
        if (config := Path(save_directory, "config.json")).exists():
            for weights in config.parent.glob("model*.safetensors"):
                shutil.copymode(config, weights)  # safetensors ignores the umask, and lets only the owner read

    def push_to_hub(self, repo_id: str, *args: Any, **kwargs: Any) -> Any:
        adapter = None
        with suppress(OSError):  # there is no such repository yet
            adapter = stored_json(repo_id, ADAPTER_CONFIG_NAME, {"token": kwargs.get("token")})
        if adapter is not None and not getattr(self, "peft_config", None):
            raise MaskDecError(f"{repo_id} holds an adapter, which would hide this model. Use `maskdec push --force`.")
        return super().push_to_hub(repo_id, *args, **kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | Path | None, *args: Any, **kwargs: Any) -> Any:
        """transformers' `from_pretrained`, for safetensors weights only."""
        location = pretrained_model_name_or_path
        if location is not None:
            _refuse_pickles([location] if Path(location).is_file() else _shards(location, kwargs))
        try:
            loaded = super().from_pretrained(location, *args, **kwargs | {"use_safetensors": True})
        except SafetensorError as error:
            raise MaskDecError(f"model.safetensors is truncated or damaged ({error})") from error
        except FileNotFoundError as error:  # a local adapter that has only a pickle
            raise MaskDecError(f"{error} (maskdec loads only safetensors files)") from error
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        config, folder = model.config, model.config.name_or_path
        if config.format_version < FORMAT_VERSION and cls.migrate is not None and location is not None:
            fields = cls.migrate(vars(config), folder, lambda name: stored_json(folder, name, kwargs))
            config.update({name: fields[name] for name in fields.keys() - kwargs.keys()})  # the caller's choices stay
            config.format_version = FORMAT_VERSION
        if model.can_generate():
            if "generation_config" not in kwargs:
                check_generation_ids(vars(config), vars(model.generation_config))
            if config.trained_weights is None:  # then the config speaks of the weights that it was saved with
                config.trained_weights = [] if getattr(model, "peft_config", None) else checksums(model)
            model.check_record()
        return loaded

    @classmethod
    def _load_pretrained_model(cls, *args: Any, **kwargs: Any) -> Any:
        """An adapter's files pass through here. On the Hub they may be pickles, whatever `use_safetensors` says."""
        _refuse_pickles(kwargs.get("checkpoint_files") or [])
        return super()._load_pretrained_model(*args, **kwargs)


def _shards(location: str | Path, settings: dict[str, Any]) -> Iterable[str]:
    """The files that an index of shards names. transformers opens them whatever they are."""
    index = stored_json(location, SAFE_WEIGHTS_INDEX_NAME, settings)
    return [] if index is None else index["weight_map"].values()


def _refuse_pickles(files: Iterable[str | Path]) -> None:
    for file in files:
        if Path(file).suffix != ".safetensors":
            raise MaskDecError(f"{file} is not a safetensors file, and maskdec loads no others: a pickle can run code.")
