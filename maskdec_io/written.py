"""maskdec replaces only what it wrote: a folder lists those files, each with its checksum."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from modeling_maskdec.errors import MaskDecError

LIST = "maskdec_files.json"
# What the start of a file holds, for each kind that an output option writes.
KINDS = {
    "html": rb"(?i)\A\s*<!doctype html",
    "png": rb"\A\x89PNG",
    "pdf": rb"\A%PDF",
    "svg": rb"(?s)\A\s*(<\?xml.*)?<svg",
    "recipe": rb"(?m)^format_version: *[0-9]",
}

Listed = dict[str, str | None]  # None stands for any content, as of a log that is still growing
Earlier = Callable[[Path], Listed]  # gives the files of a folder that an earlier release wrote, with no list


def check_output(path: str | Path, kind: str) -> None:
    """Refuse to overwrite a file that is not of this kind, which is one of `KINDS`."""
    path = Path(path)
    if path.is_dir():
        raise MaskDecError(f"{path} is a folder; name a file")
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(2**14)
        if start and not re.search(KINDS[kind], start):
            raise MaskDecError(f"{path} is there already, and is no {kind} file; choose another name")


class WrittenFiles:
    """The files of a folder that maskdec wrote, by their names within it, such as `code/a.py`."""

    def __init__(self, folder: str | Path, earlier: Earlier = lambda _: {}) -> None:
        self.folder, self._list = Path(folder), Path(folder, LIST)
        self.listed = parse_list(self._list.read_bytes(), self._list) if self._list.exists() else earlier(self.folder)

    def is_ours(self, name: str) -> bool:
        """Whether the file is there, and is as it was written."""
        file = self.folder / name
        return name in self.listed and file.is_file() and self.listed[name] in (None, checksum(file))

    def check(self, names: Iterable[str]) -> None:
        """Refuse if a file of the user's has one of these names, or the name of a folder above one."""
        if self.folder.is_file():
            raise MaskDecError(f"{self.folder} is a file; name a folder")
        names = set(names)
        above = {parent.as_posix() for name in names for parent in Path(name).parents}
        taken = [name for name in names if (self.folder / name).exists() and not self.is_ours(name)]
        if taken := sorted([*taken, *(name for name in above if (self.folder / name).is_file())]):
            raise MaskDecError(f"{in_the_way(self.folder, taken)}; move that away, or choose another folder")

    def replace(self, draft: Path, last: str = "") -> None:
        """Put the files of `draft` in place of all that maskdec wrote before."""
        self.add(draft, last, self.listed)

    def add(self, draft: Path, last: str = "", stale: Iterable[str] = ()) -> None:
        """Move the files of `draft` in, or refuse and change nothing. `last` is the file that others look for.

        Whenever this is cut short, each file that it leaves agrees with the list.
        """
        new = checksums(draft)
        there = {name for name in new if (file := self.folder / name).is_file() and checksum(file) == new[name]}
        self.check(new.keys() - there)
        self.remove(sorted({*stale, *new}, key=last.__ne__))
        self.record(new, draft)
        for name in sorted(new, key=last.__eq__):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(self.folder / name)

    def remove(self, names: Iterable[str]) -> None:
        """Delete those of the files that are as they were written."""
        for name in filter(self.is_ours, list(names)):
            (self.folder / name).unlink()

    def record(self, files: Listed, scratch: Path) -> None:
        """Add to the list, in one step. `scratch` is a folder on the same disk."""
        self.listed = {name: old for name, old in self.listed.items() if (self.folder / name).exists()} | files
        self.folder.mkdir(parents=True, exist_ok=True)
        (scratch / LIST).write_bytes(list_bytes(self.listed))
        (scratch / LIST).replace(self._list)


def checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def checksums(folder: Path) -> Listed:
    files = [file for file in folder.rglob("*") if file.is_file() and "__pycache__" not in file.parts[-2:]]
    return {file.relative_to(folder).as_posix(): checksum(file) for file in files}


def list_bytes(listed: Listed) -> bytes:
    return json.dumps({"written_by_maskdec": listed}, indent=2, sort_keys=True).encode() + b"\n"


def parse_list(content: bytes, place: object) -> Listed:
    """A list may come from a stranger, so a name that leads out of the folder does not count."""
    try:
        listed = json.loads(content)["written_by_maskdec"].items()
    except (ValueError, LookupError, TypeError, AttributeError):
        raise MaskDecError(f"{place} is damaged, or is not maskdec's list of its files; move it away") from None
    return {name: value for name, value in listed if not Path(name).anchor and ".." not in Path(name).parts}


def in_the_way(place: object, names: list[str]) -> str:
    named = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    return f"{place} holds {named}, which maskdec did not write, or which changed since"
