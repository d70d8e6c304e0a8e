"""The working of a model's task, for labels that reach `forward` without it, as the Trainer's do."""

import json
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from maskdec.data.pairs import Pair
from maskdec.tasks import Task, recorded_task
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer
from modeling_maskdec.working import CANNOT_TEACH


def write_working(model: Any, sources: list[list[int]], targets: list[list[int]]) -> list[list[int]]:
    """Takes and gives rows of the model's ids, which may have grown beyond those of its task."""
    config = model.config
    task, tokenizer = _teacher(json.dumps(config.trained_task), config.trained_tokenizer["reverse"])
    tokens = dict(enumerate(config.vocabulary))

    def text(ids: list[int]) -> str:
        spelled = [tokens.get(one, tokenizer.unk_token) for one in ids if one != config.eos_token_id]
        return tokenizer.convert_tokens_to_string(spelled)

    pairs = [Pair(text(source), text(target)) for source, target in zip(sources, targets, strict=True)]
    ids = {tokenizer.convert_tokens_to_ids(token): index for index, token in reversed(tokens.items())}
    return [[ids[one] for one in row] for row in task.worked_ids(pairs, tokenizer)]


@lru_cache(maxsize=4)
def _teacher(record: str, reverse: bool) -> tuple[Task, MaskDecTokenizer]:
    try:
        task = recorded_task(SimpleNamespace(trained_task=json.loads(record)))
    except MaskDecError:
        raise MaskDecError(
            f"{CANNOT_TEACH}. Only your own code knows this working: go on with `maskdec train` and "
            "--training.start_from, or put the working's tokens in the labels."
        ) from None
    return task, task.tokenizer(reverse)
