"""The trained models that ship with the package. scripts/make_ready_model.py puts them here."""

from pathlib import Path

from modeling_maskdec.errors import MaskDecError

READY_MODELS = ("calculator", "long-addition")


def ready_model(name: str) -> str:
    """The folder of a ready model, for `from_pretrained`. Its `origin.txt` says which command made it."""
    if name not in READY_MODELS:
        raise MaskDecError(f"the ready models are {' and '.join(READY_MODELS)}, not {name!r:.60}")
    return str(Path(__file__).with_name(name))


def located(model: str | Path) -> str:
    """Where the model that a user names is. A folder of theirs comes before a ready model of the same name."""
    return ready_model(str(model)) if model in READY_MODELS and not Path(model).is_dir() else str(model)
