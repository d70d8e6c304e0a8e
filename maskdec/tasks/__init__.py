"""The tasks that a recipe can name. A new task is one module here with a subclass of `Task`, and a recipe."""

import pkgutil
from dataclasses import fields
from functools import cache
from importlib import import_module
from typing import Any

from maskdec.tasks.task import Task
from modeling_maskdec.errors import MaskDecError

__all__ = ["Task", "recorded_task", "task_named"]


@cache
def all_tasks() -> dict[str, type[Task]]:
    modules = [import_module(module.name) for module in pkgutil.walk_packages(__path__, f"{__name__}.")]
    classes = [value for module in modules for value in vars(module).values() if isinstance(value, type)]
    return {kind.name: kind for kind in classes if issubclass(kind, Task) and "name" in vars(kind)}


def task_named(name: object) -> type[Task]:
    tasks = all_tasks()
    if not isinstance(name, str) or name not in tasks:
        raise MaskDecError(f"task must be one of {', '.join(sorted(tasks))}, not {name!r:.60}")
    return tasks[name]


def recorded_task(config: Any) -> Task:
    """The task that a model was trained on. No file is read and no code is imported for it."""
    record = config.trained_task
    if record is None:
        raise MaskDecError("the model's config does not record its task")
    try:
        kind, settings = task_named(record["name"]), record["settings"]
        public = {one.name for one in fields(kind)} - set(kind.private)
        return kind.from_record({name: value for name, value in settings.items() if name in public})
    except (KeyError, TypeError, AttributeError) as error:
        raise MaskDecError(f"trained_task in the model's config is not valid ({error!r})") from None
