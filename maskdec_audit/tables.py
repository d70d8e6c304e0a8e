"""Tokens as visible labels, and labelled grids as text."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS = 40
WRONG = {3: "seen, and should not be", 2: "hidden, and should not be"}

Counters = Mapping[str, Sequence[int | None]]  # None for a token that lacks the counter, as padding does


class Axis(NamedTuple):
    """The tokens along one side of a grid, and their counters."""

    tokens: list[str]
    counters: Counters = {}


class Panel(NamedTuple):
    title: str
    allowed: Tensor
    weights: Tensor | None
    queries: Axis
    keys: Axis
    wrong: Tensor | None = None  # the pairs that a check found allowed or forbidden against the rule


@dataclass(frozen=True, repr=False, eq=False)
class MaskView:
    """Prints as a grid of characters, and shows as a picture in a notebook."""

    panels: list[Panel]

    def __repr__(self) -> str:
        def text(panel: Panel) -> str:
            cells = panel.allowed + 2 * (0 if panel.wrong is None else panel.wrong.long())
            grid = table(cells, panel.queries, panel.keys, lambda cell: "·■○×"[int(cell)], 40)
            key = ", ".join(f"{sign} {WRONG[cell]}" for cell, sign in ((3, "×"), (2, "○")) if (cells == cell).any())
            return "\n".join(filter(None, [panel.title, grid, key]))

        return "\n\n".join(map(text, self.panels))

    def _repr_png_(self) -> bytes:
        return figure_of(self.panels)._repr_png_()  # type: ignore[attr-defined]


def figure_of(panels: list[Panel]) -> "Figure":
    from maskdec_audit.drawing import draw

    return draw(panels)


def count_label(value: int | None) -> str:
    return "" if value is None else str(value)


def visible(token: str) -> str:
    """A label that shows every character: a space as ␣, a lone accent on a dotted circle, a control by its escape."""
    label = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in token)
    if label != label.strip():
        label = label.replace(" ", "␣")
    return f"◌{label}" if label and unicodedata.category(label[0]).startswith("M") else label


def table(values: Tensor, rows: Axis, columns: Axis, show: Callable[[float], str], most_columns: int) -> str:
    """A [rows, columns] grid under its labels. A large one is cut, with a line that says so."""
    shown = values[:MOST_ROWS, :most_columns]
    corner = [""] * len(rows.counters)
    cells = [[*corner, name, *map(count_label, counts[:most_columns])] for name, counts in columns.counters.items()]
    cells.append([*rows.counters, "", *map(visible, columns.tokens[:most_columns])])
    for index, row in enumerate(shown.tolist()):
        counts = [count_label(each[index]) for each in rows.counters.values()]
        cells.append([*counts, visible(rows.tokens[index]), *map(show, row)])
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = [
        " ".join(" " * (width - _width(cell)) + cell for cell, width in zip(row, widths, strict=True)) for row in cells
    ]
    if shown.shape != values.shape:
        lines.append("(the first {} by {} of {} by {})".format(*shown.shape, *values.shape))
    return "\n".join(line.rstrip() for line in lines)


def _width(text: str) -> int:
    """Columns in a terminal: none for an accent, two for Hangul and other wide characters."""
    spacing = (char for char in text if unicodedata.category(char) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)
