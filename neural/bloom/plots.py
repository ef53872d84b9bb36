"""The heat map of heads, and the curves of false positives."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fstlm.errors import Error
from fstlm.neural.bloom.heads import Head
from fstlm.neural.bloom.statistics import bloom_rate
from fstlm.scoring.pictures import check_plot, picture, warn_of_picture
from fstlm.storage import as_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_CURVES = 10  # as many as there are colours


def plot(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Draws the table of an experiment.

    Tables from `find_heads`, `natural_text` and `head_types` become heat maps, in which strong
    heads are outlined. Tables from `capacity_curve` and `similarity_curve` become curves for their
    first ten heads, with a warning if there are more.

    Args:
        table: Any rows of such a table, with all its columns.
        path: The file to write, whose name ends in `.png`, `.svg` or `.pdf`.
    """
    check_plot(path)
    path = as_path(path)
    columns = set(table.columns) if isinstance(table, pd.DataFrame) and len(table) else set()
    rate = {"fp_rate", "fp_low", "fp_high"}
    kinds = [
        (_selectivity, {"selectivity"}),
        (_types, {"induction", "previous_token"}),
        (_capacity, {"design", "load", "m", "k", "r_squared", *rate}),
        (_similarity, {"probe", "cosine", *rate}),
    ]
    draw = next((draw for draw, needs in kinds if {"layer", "head", *needs} <= columns), None)
    if draw is None:
        raise Error(
            f"cannot draw {path!r}: give rows of find_heads, natural_text, head_types, "
            "capacity_curve or similarity_curve, with all their columns"
        )
    if rate <= columns and len(_curves(table, None)) > MAX_CURVES:
        warn_of_picture(
            f"{path!r} shows only the first {MAX_CURVES} heads; choose others to see them"
        )
    with picture(path) as figure:
        figure.set_layout_engine("constrained")
        draw(figure, table)


def _selectivity(figure: "Figure", table: pd.DataFrame) -> None:
    from matplotlib.colors import LogNorm
    from matplotlib.patches import Rectangle

    scale = LogNorm(1, max(table["selectivity"].max(), 10), clip=True)
    (axes,) = _heat_maps(figure, table, ["selectivity"], scale)
    if "strong" in table:
        strong = table[table["strong"].astype(bool)]
        for layer, head in zip(strong["layer"], strong["head"], strict=True):
            box = Rectangle((head - 0.5, layer - 0.5), 1, 1, fill=False, clip_on=False)
            axes.add_patch(box).set(edgecolor="tab:red", linewidth=2, zorder=3)
        axes.set_title(f"{len(strong)} strong, outlined", loc="left", fontsize=9)


def _types(figure: "Figure", table: pd.DataFrame) -> None:
    from matplotlib.colors import Normalize

    _heat_maps(figure, table, ["induction", "previous_token"], Normalize(0, 1))


def _heat_maps(
    figure: "Figure", table: pd.DataFrame, columns: list[str], scale: Any
) -> list["Axes"]:
    """Draws a heat map for each column. Heads that the table lacks are grey."""
    from matplotlib.ticker import MaxNLocator

    layers, heads = table["layer"].max() + 1, table["head"].max() + 1
    size = np.clip([0.25 * heads + 1.8, 0.25 * layers + 1], 3, 12)
    figure.set_size_inches(size[0] * len(columns), size[1])
    panels = list(figure.subplots(1, len(columns), squeeze=False)[0])
    for axes, column in zip(panels, columns, strict=True):
        grid = np.full((layers, heads), np.nan)
        grid[table["layer"], table["head"]] = np.maximum(table[column], scale.vmin)
        image = axes.imshow(np.ma.masked_invalid(grid), cmap="Blues", norm=scale, aspect="auto")
        axes.set(xlabel="head", ylabel="layer", facecolor="lightgrey")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(16, integer=True, min_n_ticks=1))
        figure.colorbar(image, label=column.replace("_", " "), format="%g")
    return panels


def _capacity(figure: "Figure", table: pd.DataFrame) -> None:
    figure.set_size_inches(8, 3.8 + 0.17 * len(_curves(table)))
    titles = {"growing": "each token once", "fixed": "tokens cycled to a fixed length"}
    for axes, (design, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for colour, head, rows in _curves(table):
            rows = rows[rows["design"] == design]
            if rows.empty:
                continue
            m, k, r_squared = rows[["m", "k", "r_squared"]].iloc[0]
            label = f"{head}: no fit"
            if not np.isnan(m):
                label = f"{head}: m = {m:.0f}, k = {k:.1f}, R² = {r_squared:.3f}"
                loads = np.linspace(rows["load"].min(), rows["load"].max(), 200)
                axes.plot(loads, bloom_rate(loads, m, k), color=colour, linewidth=1)
            _points(axes, rows, "load", "o", colour, label)
        _finish(axes, "distinct tokens before the probe", f"{title}; lines are fits", 1)


def _similarity(figure: "Figure", table: pd.DataFrame) -> None:
    figure.set_size_inches(6, 4.4)
    axes = figure.subplots()
    for colour, head, rows in _curves(table):
        _points(axes, rows[rows["probe"] == "word"], "cosine", "o-", colour, str(head))
        _points(axes, rows[rows["probe"] == "synonym"], "cosine", "D", colour)
        _points(axes, rows[rows["probe"] == "repeat"], "cosine", "s", colour)
    title = "circles: random words; diamonds: synonyms; squares: true repeats"
    _finish(axes, "cosine of the input embeddings", title, 5)


def _curves(
    table: pd.DataFrame, most: int | None = MAX_CURVES
) -> list[tuple[str, Head, pd.DataFrame]]:
    groups: Any = table.groupby(["layer", "head"])
    return [(f"C{i}", Head(*head), rows) for i, (head, rows) in enumerate(groups)][:most]


def _points(
    axes: "Axes", rows: pd.DataFrame, x: str, shape: str, colour: str, label: str = ""
) -> None:
    axes.vlines(rows[x], rows["fp_low"], rows["fp_high"], color=colour, alpha=0.4)
    axes.plot(rows[x], rows["fp_rate"], shape, color=colour, markersize=4, label=label)


def _finish(axes: "Axes", label: str, title: str, columns: int) -> None:
    axes.set(xlabel=label, ylabel="share taken for seen", ylim=(-0.03, 1.03))
    axes.set_title(title, loc="left", fontsize=9)
    axes.grid(axis="y", alpha=0.3)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, -0.14),
            ncols=columns,
            frameon=False,
            fontsize=8,
        )
