"""Finds the function or dataset that a recipe names as `file.py:name` or `package.module:name`."""

import re
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from modeling_maskdec.errors import MaskDecError

REFERENCE = re.compile(r"(?P<place>.+\.py|[\w.]+):(?P<name>\w+)")


def imported(reference: str, field: str) -> Any:
    """Runs the user's file or module. So `reference` must come from a recipe or a flag, and never from a model."""
    match = REFERENCE.fullmatch(reference)
    if match is None:
        raise MaskDecError(f"{field} must look like my_task.py:name or package.module:name, not {reference!r:.60}")
    place, name = match.groups()
    with blaming(field):
        names = _run_file(Path(place), field) if place.endswith(".py") else vars(import_module(place))
    if name not in names:
        raise MaskDecError(f"{field}: {place} defines no {name}")
    return names[name]


def _run_file(file: Path, field: str) -> dict[str, Any]:
    if not file.is_file():
        raise MaskDecError(f"{field}: there is no file {file}")
    if (folder := str(file.resolve().parent)) not in sys.path:  # so that it can import the files beside it
        sys.path.append(folder)
    return runpy.run_path(str(file), run_name=f"maskdec_task_{file.stem}")


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """A fault in the user's code becomes one error that says where it lies."""
    try:
        yield
    except MaskDecError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if not _is_ours(frame.filename)]
        where = f" at line {theirs[0].lineno} of {theirs[0].filename}" if theirs else ""
        cause = " ".join(str(error).split())
        raise MaskDecError(f"{field} raised {type(error).__name__}{where}: {cause:.300}") from error


def _is_ours(filename: str) -> bool:
    """This package, and the machinery that imports for it."""
    machinery = filename.startswith("<frozen") or Path(filename).parent.name == "importlib"
    return machinery or Path(filename).parent == Path(__file__).parent
