"""What a recipe takes over from the model in `training.start_from`."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any, Self

from maskdec.loading import load_model
from maskdec.tasks import Task, all_tasks, task_named
from maskdec.tasks.pairs import PairCorpus
from maskdec.training.sizing import AUTO
from modeling_maskdec.configuration_maskdec import MaskDecConfig
from modeling_maskdec.errors import MaskDecError, MaskDecWarning
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer

SIZES = ("d_model", "encoder_layers", "decoder_layers", "num_attention_heads", "ffn_dim")

Values = dict[str, Any]  # under dotted keys


@dataclass(frozen=True)
class SavedModel:
    config: MaskDecConfig
    tokenizer: MaskDecTokenizer

    @classmethod
    def named_in(cls, values: Values) -> Self | None:
        """None also if it cannot be loaded: a resumed run does without it, and a new run says why it cannot."""
        source = values.get("training.start_from")
        if source in (None, "null"):
            return None
        try:
            model, tokenizer = load_model(str(source))
        except (MaskDecError, OSError, ValueError):
            return None
        return cls(model.config, tokenizer)

    def handed_down(self, values: Values, overridden: Collection[str], settings: type) -> Values:
        """The recipe's values with this model's sizes and, for pairs, its task and spelling. Overrides stay."""
        asked, trained = task_named(values["task"]), self._task()
        if issubclass(asked, PairCorpus) and issubclass(trained, PairCorpus):
            if asked is not trained and "task" not in overridden:  # its targets have another form
                values = self._as_task(trained, values, overridden) | self.architecture(settings, overridden)
            values = self._spelling(task_named(values["task"])) | values
        elif asked is PairCorpus and trained.writes_working:
            values = {"data.working": trained.name} | values

        sizes = _without({f"model.{name}": getattr(self.config, name) for name in SIZES}, overridden)
        if replaced := [f"{key} {size}" for key, size in sizes.items() if values.get(key, AUTO) not in (AUTO, size)]:
            message = f"the sizes come from training.start_from, and not from the recipe: {', '.join(replaced)}"
            warnings.warn(message, MaskDecWarning, stacklevel=3)
        return values | sizes

    def architecture(self, settings: type, overridden: Collection[str]) -> Values:
        """Every field of the dataclass `settings`, and the order of the symbols."""
        model = {f"model.{one.name}": getattr(self.config, one.name) for one in fields(settings)}
        return _without(model | {"tokenizer.reverse": self.tokenizer.reverse}, overridden)

    def _task(self) -> type[Task]:
        return all_tasks().get((self.config.trained_task or {}).get("name", ""), PairCorpus)

    def _spelling(self, task: Any) -> Values:
        recorded = (self.config.trained_task or {}).get("settings", {})
        found = {name: getattr(self.tokenizer, name, recorded.get(name)) for name in task.spelling}
        if found["feature_separator"] is None:  # it reads no tags
            del found["feature_separator"]
        return {f"data.{name}": value for name, value in found.items()}

    @staticmethod
    def _as_task(task: type[Task], values: Values, overridden: Collection[str]) -> Values:
        own = {*overridden, *(f"data.{one.name}" for one in fields(task))}
        kept = {key: value for key, value in values.items() if key in own or not key.startswith("data.")}
        return kept | {"task": task.name}


def _without(values: Values, keys: Collection[str]) -> Values:
    return {key: value for key, value in values.items() if key not in keys}
