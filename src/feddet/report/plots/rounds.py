"""One run, round by round: its scores and losses, and its bytes and time."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from feddet.report.plots import canvas
from feddet.report.plots.canvas import CENTRALIZED, COLOURS, FAINT, GLOBAL, INK, Line
from feddet.report.records import METRICS, Run
from feddet.report.units import BYTES, SECONDS, Unit, in_units, unit_for
from feddet.scoring.score import Score

_MOST_POINTS = 200  # in a stacked plot or a thin line, since more would only swell the file


def ap_by_round(run: Run) -> Figure | None:
    if not run.scored:
        return None
    figure = canvas.figure(3.7)
    series = _series(run)
    for axes, (metric, title) in zip(figure.subplots(1, 2), METRICS.items(), strict=True):
        for line, scores in series:
            _draw(axes, line, {number: getattr(each, metric) for number, each in scores.items()})
        if partial := {r.number: getattr(s, metric) for r, s in run.scored if r.absent}:
            axes.plot(list(partial), list(partial.values()), "x", color=INK, zorder=5)
        if run.chosen and run.best_round:
            ring = {"markersize": 9, "markerfacecolor": "none", "color": GLOBAL.colour}
            axes.plot(run.chosen[0], getattr(run.score, metric), "o", **ring)
        _frame(axes, title)
    canvas.legend(figure, [line for line, _ in series])
    return figure


def classes_and_losses(run: Run) -> Figure | None:
    if not run.rounds[1:]:
        return None
    figure = canvas.figure(3.9)
    left, right = figure.subplots(1, 2)
    precisions: dict[str, dict[int, float]] = {}
    losses: dict[str, dict[int, float]] = {}
    for each in run.rounds:
        for name, own in each.score.classes.items() if each.score else ():
            if own.ap50 is not None:
                precisions.setdefault(name, {})[each.number] = own.ap50
        for name, loss in each.losses.items():
            losses.setdefault(name, {})[each.number] = loss
    for axes, values, together, title in (
        (left, precisions, "each class", "AP50 of the global model, by class"),
        (right, losses, "each part", "Training loss, the mean over clients"),
    ):
        lines = canvas.lines_for(list(values), together)
        for line, by_round in zip(lines, values.values(), strict=True):
            _draw(axes, line, by_round)
        _frame(axes, title)
        canvas.legend(axes, lines)
    return figure


def costs(run: Run) -> Figure | None:
    if not (rounds := run.rounds[1:]):
        return None
    figure = canvas.figure(3.5)
    left, right = figure.subplots(1, 2)
    sent = {
        "to the clients": [each.cost.bytes_down for each in rounds],
        "from the clients": [each.cost.bytes_up for each in rounds],
    }
    # After a restart the aggregator has timed only part of a round, perhaps less than a client.
    training = np.array([min(each.slowest_training_s, each.cost.seconds) for each in rounds])
    rest = np.array([each.cost.seconds for each in rounds]) - training
    spent = {
        "the slowest client's training": training.tolist(),
        "transfers, averaging and waiting": rest.tolist(),
    }
    _stack(left, "Bytes in each round", sent, BYTES, (COLOURS[0], COLOURS[5]))
    _stack(right, "Time in each round", spent, SECONDS, (COLOURS[2], FAINT))
    return figure


def _series(run: Run) -> list[tuple[Line, dict[int, Score]]]:
    def global_scores(of: Run) -> dict[int, Score]:
        return {each.number: score for each, score in of.scored}

    by_client: dict[str, dict[int, Score]] = {}
    for each in run.rounds:
        for client, score in (each.client_models | each.sites).items():
            by_client.setdefault(client, {})[each.number] = score
    # Both lists of lines cover every client, so that a client's two lines share a colour.
    clients = sorted({*by_client, *run.alone})
    if run.manifest.config.scoring.by == "sites":
        own = canvas.lines_for([f"global at {client}" for client in clients], "global at each site")
    else:
        own = canvas.lines_for([f"{client} client" for client in clients], "each client")
    alone = canvas.lines_for(
        [f"{client} alone" for client in clients], "each client alone", dashes=":"
    )
    series = [(GLOBAL, global_scores(run))]
    if run.centralized:
        series.append((CENTRALIZED, global_scores(run.centralized)))
    for client, own_line, alone_line in zip(clients, own, alone, strict=True):
        if client in by_client:
            series.append((own_line, by_client[client]))
        if client in run.alone:
            series.append((alone_line, global_scores(run.alone[client])))
    return series


def _draw(axes: Axes, line: Line, by_round: Mapping[int, float]) -> None:
    stride = math.ceil(len(by_round) / _MOST_POINTS) if line.colour == FAINT else 1
    numbers = list(by_round)[:: -max(1, stride)][::-1]  # This always keeps the last round.
    line.draw(axes, numbers, [by_round[number] for number in numbers])


def _stack(
    axes: Axes,
    title: str,
    layers: Mapping[str, Sequence[float]],
    units: Sequence[Unit],
    colours: Sequence[str],
) -> None:
    amounts = np.array(list(layers.values()), float)  # (layers, rounds)
    count = amounts.shape[1]
    edges = np.append(np.arange(0, count, math.ceil(count / _MOST_POINTS)), count)
    tops = (np.add.reduceat(amounts, edges[:-1], axis=1) / np.diff(edges)).cumsum(axis=0)
    size, unit = unit_for(tops.max(), units)
    for top, colour in reversed(list(zip(tops, colours, strict=True))):
        axes.stairs(top / size, edges + 0.5, fill=True, color=colour, linewidth=0)
    axes.set(ylabel=unit, xlim=(0.5, count + 0.5))
    _frame(axes, title)
    totals = [f"{name}: {in_units(sum(each), units)}" for name, each in layers.items()]
    canvas.legend(axes, [Line(*entry, width=6) for entry in zip(totals, colours, strict=True)])


def _frame(axes: Axes, title: str) -> None:
    axes.set(title=title, xlabel="round")
    axes.set_ylim(bottom=min(0, axes.dataLim.y0))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5]))
