"""Plots that compare runs: accuracy against cost, and each site federated against alone."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from feddet.report.comparison import gains
from feddet.report.groups import Group, summary_of
from feddet.report.plots import canvas
from feddet.report.plots.canvas import CENTRALIZED, COLOURS, FAINT, INK, MUTED, Line
from feddet.report.records import Round, Run
from feddet.report.units import BYTES, SECONDS, unit_for

_WIDE_RANGE = 20  # If the groups' costs differ by more than this factor, the axis is logarithmic.
_MOST_SITES_NAMED = 40


def accuracy_for_cost(groups: Sequence[Group]) -> Figure | None:
    """A line is the mean over a group's seeds, in a band from the lowest to the highest."""
    series = [
        (line, group)
        for line, group in zip(_lines(groups), groups, strict=True)
        if group.by_round(_map50).size
    ]
    if not series:
        return None
    figure = canvas.figure(3.8 + 0.17 * len({line for line, _ in series}))
    by_bytes, by_time = figure.subplots(1, 2, sharey=True)
    # A centralized run sends nothing, so on the bytes axis it is a horizontal line.
    federated = [(line, group) for line, group in series if not group.is_baseline]
    for line, group in series:
        if group.is_baseline and (best := summary_of(group, ()).scores[0]):
            by_bytes.axhline(best.mean, **line.style)
    for axes, shown, cost, units, name in (
        (by_bytes, federated, lambda each: each.bytes_so_far, BYTES, "bytes"),
        (by_time, series, lambda each: each.seconds_so_far, SECONDS, "time"),
    ):
        totals = [group.by_round(cost).max() for _, group in shown] or [0]
        size, unit = unit_for(max(totals), units)
        for line, group in shown:
            _draw(axes, line, group, cost, size)
        axes.set(title=f"mAP50 against {name}", xlabel=f"{unit} so far")
        if max(totals) > _WIDE_RANGE * min(totals) > 0:
            axes.set_xscale("log", nonpositive="mask")
            axes.xaxis.set_major_formatter("{x:g}")  # The default would write mathtext.
            axes.xaxis.set_minor_formatter("")
        else:
            axes.set_xlim(left=0)
    by_bytes.set_ylim(bottom=0)
    canvas.legend(figure, [line for line, _ in series])
    return figure


def site_gains(run: Run) -> Figure | None:
    if not (found := sorted(gains(run), key=lambda gain: gain.alone)):
        return None
    rows = np.arange(len(found))
    alone, federated = np.array([(gain.alone, gain.federated) for gain in found]).T
    figure = canvas.figure(1.4 + min(0.24 * len(found), 6.5))
    axes = figure.subplots()
    axes.hlines(rows, alone, federated, color=FAINT)
    lines = [Line("alone", COLOURS[1], 4), Line("federated", INK, 4)]
    for line, values in zip(lines, (alone, federated), strict=True):
        size = 7 if len(found) <= _MOST_SITES_NAMED else 3
        axes.plot(values, rows, "o", color=line.colour, markersize=size, clip_on=False)
    if run.centralized and run.centralized.score:
        axes.axvline(run.centralized.score.map50, **CENTRALIZED.style)
        lines.append(CENTRALIZED)
    if len(found) <= _MOST_SITES_NAMED:
        axes.set_yticks(rows, [canvas.label(gain.site) for gain in found])
    else:
        axes.set(yticks=[], ylabel=f"{len(found):,} sites")
    axes.set(xlabel="mAP50", xlim=(0, None), ylim=(len(found) - 0.4, -0.6))
    canvas.legend(figure, lines)
    return figure


def _lines(groups: Sequence[Group]) -> list[Line]:
    """A line for each group, numbered as in the page's table. Only the best get colours."""
    best = [group.by_round(_map50).max(initial=0) for group in groups]
    ranked = sorted(range(len(groups)), key=lambda index: -best[index])
    federated = [index for index in ranked if not groups[index].is_baseline]
    colours = dict(zip(sorted(federated[: len(COLOURS)]), COLOURS, strict=False))
    has_table = sum(len(groups[index].runs) for index in federated) > 1
    lines = []
    for index, group in enumerate(groups):
        name = f"{index + 1}. {group.label}" if has_table else group.label
        if group.is_baseline:
            dashes = ("--", ":", "-.")[(index - len(federated)) % 3]
            lines.append(Line(name, MUTED, CENTRALIZED.width, dashes))
        elif index in colours:
            lines.append(Line(name, colours[index], 1.8))
        else:
            lines.append(Line(f"{len(federated) - len(colours)} others", FAINT, 0.7))
    return lines


def _draw(
    axes: Axes, line: Line, group: Group, cost: Callable[[Round], float], unit: float
) -> None:
    x, scores = group.by_round(cost).mean(axis=0) / unit, group.by_round(_map50)
    line.draw(axes, x, scores.mean(axis=0))
    if len(scores) > 1 and line.colour != FAINT:
        band = scores.min(axis=0), scores.max(axis=0)
        axes.fill_between(x, *band, color=line.colour, alpha=0.15, linewidth=0)


def _map50(scored: Round) -> float:
    assert scored.score
    return scored.score.map50
