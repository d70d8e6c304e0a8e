"""Panels as matplotlib figures. Only code that draws imports this module, as matplotlib is slow to load."""

import functools
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, ListedColormap
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Patch, Rectangle

from maskdec_audit.tables import WRONG, Axis, Panel, count_label, visible

INK, FAINT, FRAME, ALLOWED = "#1c2430", "#66707f", "#c5ccd6", "#3b82c4"
FORBIDDEN: dict[str, Any] = {"facecolor": "#ebe8e2", "edgecolor": "#cbc5bb", "hatch": "////", "linewidth": 0}
FAULTS = {3: "#d1383d", 2: "#f2b134"}
WEIGHTS = LinearSegmentedColormap.from_list("weights", ["#ffffff", "#9cc6e8", "#3b82c4", "#123a6b"])
LINES_UP_TO = 32
NUMBERS_UP_TO = 12
COUNTER_LINE = 0.17  # inches
BASE_FONT = "DejaVu Sans"  # comes with matplotlib, and has IPA


class Picture(Figure):
    """A figure that a notebook shows though pyplot has never heard of it."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def draw(
    panels: Sequence[Panel],
    title: str = "",
    columns: int = 4,
    note: str = "rows are queries, columns are keys",
    marks: Sequence[Patch] = (),
) -> Figure:
    """`note` and `marks` go into the legend."""
    columns = min(columns, len(panels))
    rows = math.ceil(len(panels) / columns)
    # Cells have one size throughout, so each column of panels is as wide as its widest, and each row as tall.
    widths = [max(len(panel.keys.tokens) for panel in panels[column::columns]) for column in range(columns)]
    heights = [max(len(panel.queries.tokens) for panel in panels[row * columns :][:columns]) for row in range(rows)]
    cell = min(0.36, (4.5 if len(panels) > 1 else 7) / max(*widths, *heights))  # inches
    beside = 0.35 + max(_room(panel.queries) for panel in panels)
    above = 0.45 + max(_room(panel.keys) for panel in panels)
    weighted = panels[0].weights is not None
    size = (
        max(4.2, sum(widths) * cell + columns * beside + 0.7 * weighted),
        sum(heights) * cell + rows * above + 0.55 + 0.3 * bool(title),
    )
    figure = Picture(figsize=size, dpi=120, layout="compressed", facecolor="white")
    grid = figure.add_gridspec(rows, columns, width_ratios=widths, height_ratios=heights, wspace=0.06, hspace=0.06)
    for index, panel in enumerate(panels):
        row, column = divmod(index, columns)
        ax = figure.add_subplot(grid[row, column])
        image = _draw_cells(ax, panel)
        _label(ax, panel, cell)
        ax.set(xlim=(-0.5, widths[column] - 0.5), ylim=(heights[row] - 0.5, -0.5), frame_on=False)
        ax.title.set_x(len(panel.keys.tokens) / widths[column] / 2)  # the grid may be narrower than its column
    figure.align_titles()
    if title:
        figure.suptitle(title, fontsize=11, fontweight="bold", **_as_text(title))

    allowed = Patch(label="may attend", facecolor=ALLOWED)
    if weighted:
        allowed = Patch(label="allowed, weight near 0", facecolor="white", edgecolor=FRAME)
        bar = figure.colorbar(image, ax=figure.axes, ticks=[0, 0.5, 1], fraction=0.03, pad=0.03, aspect=24)
        bar.ax.tick_params(labelsize=8, length=0, colors=FAINT)
        bar.ax.spines["outline"].set_color(FRAME)
    faults = {cell for panel in panels if panel.wrong is not None for cell in (panel.allowed[panel.wrong] + 2).tolist()}
    marks = [*marks, *(Patch(label=WRONG[cell], facecolor=FAULTS[cell]) for cell in sorted(faults))]
    legend = figure.legend(
        handles=[allowed, Patch(label="forbidden", **FORBIDDEN), *marks],
        title=note,
        loc="outside lower center",
        ncols=2 if faults else 2 + len(marks),
        frameon=False,
        fontsize=8,
        labelcolor=FAINT,
    )
    legend.get_title().set(fontsize=8, color=FAINT)
    return figure


def _room(axis: Axis) -> float:
    """The inches that the labels take, and the counters on the other side."""
    return 0.075 * max(len(_drawable(visible(token))) for token in axis.tokens) + COUNTER_LINE * len(axis.counters)


def _draw_cells(ax: Axes, panel: Panel) -> AxesImage:
    height, width = panel.allowed.shape
    # Forbidden cells are holes in the image, through which the hatching shows.
    ax.add_patch(Rectangle((-0.5, -0.5), width, height, zorder=0, **FORBIDDEN))
    values = (panel.allowed if panel.weights is None else panel.weights).float().numpy()
    colours = ListedColormap([ALLOWED]) if panel.weights is None else WEIGHTS
    holes = ~panel.allowed.numpy()
    image = ax.imshow(np.ma.array(values, mask=holes), cmap=colours, vmin=0, vmax=1, interpolation="nearest", zorder=1)
    for row, column in () if panel.wrong is None else panel.wrong.nonzero().tolist():
        ax.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, facecolor=FAULTS[2 + int(panel.allowed[row, column])]))

    if max(height, width) <= LINES_UP_TO:
        colour, thickness = ("white", 1.2) if panel.weights is None else ("#e4e8ee", 0.5)
        ax.vlines(np.arange(width - 1) + 0.5, -0.5, height - 0.5, colors=colour, linewidth=thickness)
        ax.hlines(np.arange(height - 1) + 0.5, -0.5, width - 0.5, colors=colour, linewidth=thickness)
    if panel.weights is None:
        return image
    ax.add_patch(Rectangle((-0.5, -0.5), width, height, fill=False, edgecolor=FRAME, clip_on=False, zorder=3))
    for row, column in panel.allowed.nonzero().tolist() if max(height, width) <= NUMBERS_UP_TO else ():
        weight = float(panel.weights[row, column])
        colour = "white" if weight > 0.6 else INK if weight >= 0.005 else "#aab2be"
        ax.text(column, row, f"{weight:.2f}".removeprefix("0"), ha="center", va="center", fontsize=7, color=colour)
    return image


def _label(ax: Axes, panel: Panel, cell: float) -> None:
    ax.xaxis.tick_top()
    ax.tick_params(length=0)
    stride = math.ceil(0.11 / cell)  # as many labels as have room
    for axis, labels in ((ax.xaxis, panel.keys.tokens), (ax.yaxis, panel.queries.tokens)):
        ticks = range(0, len(labels), stride)
        shown = [_drawable(visible(labels[tick])) for tick in ticks]
        axis.set_ticks(ticks, shown, fontsize=9 if cell > 0.2 else 7, **_as_text("".join(shown)))
    for label in ax.get_xticklabels():
        if len(label.get_text()) > (2 if cell > 0.2 else 1):
            label.set(rotation=90, fontsize=7)
    _label_counters(ax, panel, stride)
    title = panel.title.replace(" | ", "\n| ") if len(panel.title) > 40 else panel.title
    ax.set_title(title, fontsize=9, fontweight="bold", **_as_text(title))


def _label_counters(ax: Axes, panel: Panel, stride: int) -> None:
    """A line of values for each counter: under the grid for the keys, and on its right for the queries."""
    bottom, right = len(panel.queries.tokens) - 0.5, len(panel.keys.tokens) - 0.5

    def write(text: str, place: tuple[float, float], inches: tuple[float, float], **style: Any) -> None:
        style = {**_as_text(text), "color": FAINT, "fontsize": 7, "ha": "center", "va": "center", **style}
        points = 72 * inches[0], 72 * inches[1]
        ax.annotate(text, place, points, textcoords="offset points", annotation_clip=False, **style)

    for line, (name, values) in enumerate(panel.keys.counters.items()):
        below = (line + 0.7) * COUNTER_LINE
        write(name, (-0.5, bottom), (-0.05, -below), ha="right")
        for column in range(0, len(values), stride):
            write(count_label(values[column]), (column, bottom), (0, -below))
    for line, (name, values) in enumerate(panel.queries.counters.items()):
        beside = (line + 0.7) * COUNTER_LINE
        write(name, (right, -0.5), (beside, 0.03), va="bottom", rotation=90)
        for row in range(0, len(values), stride):
            write(count_label(values[row]), (right, row), (beside, 0))


def _as_text(text: str) -> dict[str, Any]:
    """Settings under which text is drawn as typed, never as mathematics, in fonts that have its characters."""
    fonts = dict.fromkeys([BASE_FONT, *filter(None, map(_font_with, text))])
    return {"parse_math": False, "usetex": False, "fontfamily": list(fonts), "color": INK}


def _drawable(text: str) -> str:
    """Where no installed font has a character, its code point says more than an empty box."""
    return "".join(char if _font_with(char) else f"U+{ord(char):04X}" for char in text)


@functools.cache
def _font_with(char: str) -> str | None:
    regular = (font for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight == 400)
    for font in sorted(regular, key=lambda font: (font.name != BASE_FONT, font.name)):
        if "Last Resort" not in font.name and font_manager.get_font(font.fname).get_char_index(ord(char)):
            return font.name
    return None
