"""Ways to damage one field, tensor or file of a folder, for the property tests of models and checkpoints."""

import json
import math
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import safetensors.torch
import torch

REMOVED = "(removed)"
ODD_VALUES = [REMOVED, None, True, False, 0, 1, -1, 0.5, 10**6, 10**30, math.nan, "", "1", "false", "foo", [], [1], {}]
FILE_DAMAGE = {
    "removed": lambda content: None,
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "doubled": lambda content: content * 2,
    "an empty object": lambda content: b"{}",
    "a list": lambda content: b"[1]",
    "without tensors": lambda content: safetensors.torch.save({}),
}
TENSOR_DAMAGE = {
    "removed": lambda tensor: None,
    "of another shape": lambda tensor: torch.stack([tensor, tensor]),
    "in integers": lambda tensor: tensor.long(),
    "not finite": lambda tensor: tensor * math.nan,
}


class Damage(NamedTuple):
    file: str
    place: tuple  # the keys that lead to a field, or a tensor's name; empty for the whole file
    change: object

    @contextmanager
    def done_to(self, folder):
        file = folder / self.file
        intact = file.read_bytes()
        edit = FILE_DAMAGE[self.change] if not self.place else partial(EDITS[file.suffix], *self[1:])
        file.unlink()
        if (content := edit(intact)) is not None:
            file.write_bytes(content)
        try:
            yield
        finally:
            file.write_bytes(intact)


def all_damage(folder, names):
    for name in names:
        content = (folder / name).read_bytes()
        yield from (Damage(name, (), change) for change in FILE_DAMAGE)
        if name.endswith(".json"):
            yield from (Damage(name, place, value) for place in _places(json.loads(content)) for value in ODD_VALUES)
        else:
            first, *_, last = sorted(safetensors.torch.load(content))
            yield from (Damage(name, (tensor,), change) for tensor in (first, last) for change in TENSOR_DAMAGE)


def _places(node, place=()):
    items = list(node.items() if isinstance(node, dict) else enumerate(node))
    is_vocabulary = place and len(items) > 12
    for key, inner in (items[0], items[12], items[-1]) if is_vocabulary else items:
        yield (*place, key)
        if isinstance(inner, dict | list):
            yield from _places(inner, (*place, key))


def _edit_field(place, value, content):
    root = node = json.loads(content)
    for key in place[:-1]:
        node = node[key]
    if value == REMOVED:
        del node[place[-1]]
    else:
        node[place[-1]] = value
    return json.dumps(root).encode()


def _edit_tensor(place, change, content):
    tensors, (name,) = safetensors.torch.load(content), place
    if (changed := TENSOR_DAMAGE[change](tensors.pop(name))) is not None:
        tensors[name] = changed
    return safetensors.torch.save(tensors, {"format": "pt"})


EDITS = {".json": _edit_field, ".safetensors": _edit_tensor}
