"""Precision against recall."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from feddet.report.comparison import Model
from feddet.report.plots import canvas
from feddet.report.plots.canvas import CENTRALIZED, FAINT, GLOBAL, Line
from feddet.scoring.precision import RECALL_THRESHOLDS

_MOST_PANELS, _COLUMNS = 8, 4
_WEAKEST_NAMED = 5

Curves = dict[str, list[float]]  # by class


def precision_recall(models: Sequence[Model]) -> Figure | None:
    """A panel for each class. With many classes: their mean, and the first model's weakest."""
    traced = [(model, model.score.curves) for model in models if model.score.curves]
    if not traced:
        return None
    lines = _lines([model for model, _ in traced])
    series = [(line, curves) for line, (_, curves) in zip(lines, traced, strict=True)]
    classes = list(series[0][1])
    return _by_class(series, classes) if len(classes) <= _MOST_PANELS else _overview(series)


def _lines(models: Sequence[Model]) -> list[Line]:
    """The first global and the first centralized model have their usual line styles."""
    unclaimed = {line.name: line for line in (GLOBAL, CENTRALIZED)}
    styles = [(f"{m.name}, round {m.round}", unclaimed.pop(m.name, None)) for m in models]
    others = iter(canvas.lines_for([name for name, line in styles if not line], "each other model"))
    return [replace(line, name=name) if line else next(others) for name, line in styles]


def _by_class(series: Sequence[tuple[Line, Curves]], classes: Sequence[str]) -> Figure:
    rows, columns = -(-len(classes) // _COLUMNS), min(len(classes), _COLUMNS)
    figure = canvas.figure(0.9 + 2.7 * rows)
    for index, name in enumerate(classes, 1):
        axes = figure.add_subplot(rows, columns, index)
        for line, curves in series:
            if name in curves:
                line.draw(axes, RECALL_THRESHOLDS, curves[name])
        _frame(axes, canvas.label(name, 22))
    canvas.legend(figure, [line for line, _ in series])
    return figure


def _overview(series: Sequence[tuple[Line, Curves]]) -> Figure:
    figure = canvas.figure(4.8)
    left, right = figure.subplots(1, 2)
    for line, curves in series:
        line.draw(left, RECALL_THRESHOLDS, np.mean(list(curves.values()), axis=0))
    _frame(left, "The mean over classes")
    canvas.legend(left, [line for line, _ in series])

    first, curves = series[0]
    ranked = sorted(curves, key=lambda name: sum(curves[name]))
    lines = canvas.lines_for(ranked[:_WEAKEST_NAMED], "the weakest")
    rest = len(ranked) - len(lines)
    lines += [Line(f"{rest:,} stronger classes", FAINT, 0.7)] * rest
    for line, name in zip(lines, ranked, strict=True):
        line.draw(right, RECALL_THRESHOLDS, curves[name])
    _frame(right, f"Each class: {canvas.label(first.name, 36)}")
    canvas.legend(right, lines)
    return figure


def _frame(axes: Axes, title: str) -> None:
    axes.set(title=title, xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(-0.02, 1.02))
