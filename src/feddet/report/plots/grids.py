"""Counts on a grid: the confusion matrix, and which client has which classes."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axis import Axis
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure

from feddet.boxes import Floats, Ints
from feddet.report.plots.canvas import INK, WIDTH, label, width_of
from feddet.report.records import Run
from feddet.scoring.confusion import as_matrix
from feddet.scoring.score import Score

_MOST_TICKS = 60
_LARGEST_CELL, _LETTER = 0.6, 0.075  # inches


def confusion_matrix(score: Score) -> Figure | None:
    if not score.confusion:
        return None
    counts = as_matrix(score.confusion, len(score.classes))
    duplicates = as_matrix(score.duplicates or [], len(score.classes))
    shares = (counts + duplicates) / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    names = [*score.classes, "(background)"]
    # Shading by the square root keeps rare mistakes visible beside the diagonal.
    shading = shares, PowerNorm(0.5, 0, 1), "share of the row"
    return _grid(counts, shading, ("true class", names), ("found as", names), duplicates)


def class_map(run: Run) -> Figure | None:
    clients = [client for client in run.clients if client.class_boxes]
    if not clients:
        return None
    counts = np.array([client.class_boxes for client in clients], np.int64)
    shading = counts.astype(float), PowerNorm(0.5, 0, max(1, counts.max())), "boxes"
    names = [client.name for client in clients]
    return _grid(counts, shading, ("client", names), ("class", run.manifest.classes))


def _grid(
    counts: Ints,
    shading: tuple[Floats, Normalize, str],
    rows: tuple[str, Sequence[str]],
    columns: tuple[str, Sequence[str]],
    duplicates: Ints | None = None,
) -> Figure:
    duplicates = np.zeros_like(counts) if duplicates is None else duplicates
    values, norm, meaning = shading
    left, below = (_LETTER * max(width_of(label(n)) for n in a[1]) for a in (rows, columns))
    cell_width = min(_LARGEST_CELL * 1.6, (WIDTH - left - 1.6) / counts.shape[1])
    cell_height = min(_LARGEST_CELL, max(cell_width, 0.2), 9.5 / len(counts))
    is_upright = below < cell_width
    height = max(1.6, cell_height * len(counts)) + (0.2 if is_upright else below) + 0.5
    figure = Figure((left + max(1.6, cell_width * counts.shape[1]) + 1.6, height))

    axes = figure.subplots()
    shown = np.ma.masked_where(counts + duplicates == 0, values)
    image = axes.imshow(shown, "Blues", norm, aspect="auto", interpolation="none", zorder=1)
    figure.colorbar(image, label=meaning, aspect=height * 6, pad=0.02).outline.set_visible(False)
    axes.grid(cell_height < _LARGEST_CELL / 2)  # leads the eye from a small cell to its names
    axes.spines[:].set_visible(True)
    _name(axes.yaxis, *rows)
    _name(axes.xaxis, *columns)
    axes.tick_params("x", labelrotation=0 if is_upright else 90)

    # The font size is in points. Counts too small to read appear only in the CSV files.
    size = min(9, 60 * cell_height, 100 * cell_width / len(str(counts.max())))
    for row, column in np.argwhere(counts + duplicates) if size >= 5.5 else ():
        colour = "white" if norm(values[row, column]) > 0.6 else INK
        count, extra = counts[row, column], duplicates[row, column]
        text = f"{count or ''}+{extra}" if extra else str(count)
        axes.text(
            column,
            row,
            text,
            color=colour,
            size=min(size, 100 * cell_width / len(text)),
            ha="center",
            va="center_baseline",
            in_layout=False,
        )
    return figure


def _name(axis: Axis, title: str, names: Sequence[str]) -> None:
    stride = math.ceil(len(names) / _MOST_TICKS)
    shown = range(len(names))[::-stride]  # This keeps the last, which may be the background.
    axis.set_ticks(shown, [label(names[index]) for index in shown], size=8)
    axis.set_label_text(title if stride == 1 else f"{title} (one in {stride} is named)")
