"""The names that a saved model needs for itself, in a folder or a repository."""

from importlib.resources import files

MODEL_FILES = (
    *("config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"),
    *(file.name for file in files("modeling_maskdec").iterdir() if file.name.endswith(".py") and file.name[0] != "_"),
)
# maskdec writes none of these, but a loader could take them in place of the model, or into its tokenizer.
HIDING_FILES = ("adapter_config.json", "model.safetensors.index.json", "added_tokens.json", "special_tokens_map.json")
