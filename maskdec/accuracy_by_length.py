"""Exact match by the lengths of a sum's operands, as a table and a heat map, or by the length of any source."""

import math
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from maskdec.evaluation import Outcome, percent
from maskdec.tasks.arithmetic.problems import OPERATIONS, parse_problem

MOST_BANDS = 12  # of lengths along a side; more would not fit a terminal


def operand_lengths(outcomes: Sequence[Outcome]) -> pd.DataFrame | None:
    """A row for each source like `1+100`: `operator`, `left` and `right` in digits, and `correct`. None if none is."""
    rows = [
        (problem.operator, len(problem.left), len(problem.right), outcome.correct)
        for outcome in outcomes
        if (problem := parse_problem(outcome.source))
    ]
    return pd.DataFrame(rows, columns=["operator", "left", "right", "correct"]) if rows else None


def length_tables(problems: pd.DataFrame) -> str:
    tables = []
    for title, grid in _grids(problems).items():
        cells = grid.map(lambda share: "." if math.isnan(share) else percent(share))
        table = cells.rename_axis(index=None, columns="digits").to_string(col_space=6)
        tables.append(f"{title} (rows: first operand, columns: second)\n{table}")
    return "\n\n".join(tables)


def save_heat_map(problems: pd.DataFrame, path: str | Path) -> None:
    """Draw one panel an operator. The file's suffix picks the format."""
    from matplotlib import colormaps  # imported here, since the tables alone do not need it
    from matplotlib.figure import Figure

    grids = _grids(problems)
    side = 2.2 + 0.42 * max(3, *map(len, grids.values()))
    figure = Figure(figsize=(side * len(grids) + 0.9, side), dpi=150, layout="compressed")
    panels = figure.subplots(1, len(grids), squeeze=False)[0]
    colours = colormaps["viridis"].with_extremes(bad="0.92")
    for panel, (title, grid) in zip(panels, grids.items(), strict=True):
        image = panel.imshow(100 * grid, cmap=colours, vmin=0, vmax=100)
        for row, shares in enumerate(grid.to_numpy()):
            for column, share in enumerate(shares):
                if not math.isnan(share):
                    ink = "black" if share > 0.55 else "white"
                    panel.text(column, row, percent(share), ha="center", va="center", color=ink, fontsize=8)
        slant = 45 if max(map(len, grid.columns)) > 4 else 0
        panel.set_xticks(range(len(grid)), grid.columns, rotation=slant, ha="right" if slant else "center")
        panel.set_yticks(range(len(grid)), grid.index)
        panel.set(xlabel="digits in the second operand", ylabel="digits in the first operand")
        panel.set_title(title, fontsize=10)
    figure.colorbar(image, ax=panels, label="exact match (%); grey: no problems")
    figure.savefig(path)


def save_bar_chart(lengths: Sequence[int], outcomes: Sequence[Outcome], path: str | Path) -> None:
    """Draw a bar for each length of source, with the number of sources below it."""
    from matplotlib.figure import Figure

    band_of = _bands(sorted(set(lengths)))
    correct = pd.Series([outcome.correct for outcome in outcomes]).groupby([band_of[length] for length in lengths])
    bands = correct.agg(["mean", "size"]).reindex(list(dict.fromkeys(band_of.values())))
    figure = Figure(figsize=(8, 4), dpi=150, layout="constrained")
    axes = figure.subplots()
    bars = axes.bar([f"{band}\n({size:,})" for band, size in bands["size"].items()], 100 * bands["mean"])
    axes.bar_label(bars, [percent(share) for share in bands["mean"]], fontsize=8)
    axes.set(xlabel="symbols in the source (number of sources)", ylabel="exact match (%)", ylim=(0, 106))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def _grids(problems: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each operator's title and its square grid of exact match, NaN where there is no problem."""
    grids = {}
    for operator in OPERATIONS:
        rows = problems[problems["operator"] == operator]
        if rows.empty:
            continue
        band_of = _bands(sorted({*rows["left"], *rows["right"]}))
        bands = list(dict.fromkeys(band_of.values()))
        grid = rows["correct"].groupby([rows["left"].map(band_of), rows["right"].map(band_of)]).mean().unstack()
        title = f"a {operator} b: {percent(rows['correct'].mean(), 2)}% of {len(rows):,} exact"
        grids[title] = grid.reindex(index=bands, columns=bands)
    return grids


def _bands(lengths: Sequence[int]) -> dict[int, str]:
    """A label for each length: its own, or one such as `1-17` that it shares with its neighbours."""
    size = math.ceil(len(lengths) / MOST_BANDS)
    bands = (lengths[start : start + size] for start in range(0, len(lengths), size))
    return {length: f"{band[0]}-{band[-1]}" if len(band) > 1 else str(length) for band in bands for length in band}
