"""Which files of a folder or a repository belong to a saved model, and so must go when another takes its place."""

from fnmatch import fnmatchcase
from importlib.resources import files

SETTINGS = (
    *("config.json", "generation_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
)
WEIGHTS = ("model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json")
PICKLED_WEIGHTS = ("pytorch_model.bin", "pytorch_model-*-of-*.bin", "pytorch_model.bin.index.json")
ADAPTER = ("adapter_config.json", "adapter_model.safetensors", "adapter_model.bin")
# The modules that models of earlier releases carry, whether or not this release has them.
RELEASED_MODULES = (
    *("attention", "bands", "binding", "caching", "decoding", "errors", "generation", "guessing", "input_checks"),
    *("kernels", "layers", "layout", "masking", "masks", "patterns", "positions", "saving", "spelling", "stacks"),
    *("stepping", "tiles"),
)


def is_model_file(name: str) -> bool:
    code = {f"{module}.py" for module in RELEASED_MODULES}
    code |= {file.name for file in files("modeling_maskdec").iterdir() if file.name.endswith(".py")} - {"__init__.py"}
    return any(fnmatchcase(name, pattern) for pattern in (*SETTINGS, *WEIGHTS, *code))


def hides_a_model(name: str) -> bool:
    """Whether transformers may load this file in place of `model.safetensors`. maskdec writes none of them."""
    return any(fnmatchcase(name, pattern) for pattern in (*ADAPTER, *PICKLED_WEIGHTS))
