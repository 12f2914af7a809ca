"""Scores as tables for the terminal."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean, harmonic_mean

from rich import box
from rich.table import Table
from rich.text import Text

from feddet.logs import printable
from feddet.scoring.score import ClassScore, Score

_Figures = tuple[float | None, ...]  # one for each of _METRICS
_METRICS = ("P", "R", "F1", "AP50", "AP50-95")


def score_table(scores: Mapping[str, Score]) -> Table:
    """A section for each class and a last one for `all`, each with a row for each model."""
    by_confidence = defaultdict(list)
    for model, score in scores.items():
        by_confidence[score.confidence].append(model)
    confidences = "; ".join(
        f"{confidence:g} for {', '.join(models)}" if len(by_confidence) > 1 else f"{confidence:g}"
        for confidence, models in by_confidence.items()
    )
    caption = f"P, R and F1 at IoU 0.5 and confidence {confidences}"
    if most := max((score.max_detections or 0 for score in scores.values()), default=0):
        caption += f". Up to {most:,} detections of a class count in an image"
    table = Table(
        box=box.SIMPLE_HEAD if len(scores) == 1 else box.HORIZONTALS,
        caption=_plain(caption) if scores else None,
    )
    table.add_column("class", overflow="fold")
    table.add_column("model", overflow="fold")
    for metric in _METRICS:
        table.add_column(metric, justify="right", no_wrap=True)

    for name in dict.fromkeys(name for score in scores.values() for name in score.classes):
        figures: dict[str, _Figures] = {
            model: figures_of(each)
            for model, score in scores.items()
            if (each := score.classes.get(name))
        }
        _add_rows(table, name, figures)
        if len(scores) > 1:
            table.add_section()
    _add_rows(table, "all", {model: means(score) for model, score in scores.items()}, "bold")
    return table


def figures_of(own: ClassScore) -> _Figures:
    figures = own.precision, own.recall, own.f1, own.ap50, own.ap50_95
    return figures if own.boxes else (None,) * len(_METRICS)


def means(score: Score) -> _Figures:
    """Like mAP, these are over the classes that have a true box.

    Every detection of another class is wrong. Those are shared out among these classes, in
    proportion to their own detections, or a site with one class could never lose precision to them.
    """
    held = [each for each in score.classes.values() if each.boxes]
    if not held:
        return (None,) * len(_METRICS)
    rows = [(each.precision, each.recall, each.f1) for each in held]
    own, total = (sum(each.detections for each in of) for of in (held, score.classes.values()))
    if own < total:
        pairs = [(precision * own / total, recall) for precision, recall, _ in rows]
        rows = [(*pair, harmonic_mean(pair)) for pair in pairs]
    return (*map(fmean, zip(*rows, strict=True)), score.map50, score.map50_95)


def _add_rows(table: Table, name: str, figures: Mapping[str, _Figures], style: str = "") -> None:
    for model, values in figures.items():
        cells = ("-" if value is None else f"{value:.3f}" for value in values)
        table.add_row(_plain(name), _plain(model), *cells, style=style)


def _plain(name: str) -> Text:
    """Names come from data sets and other sites: neither markup nor a terminal's escape codes."""
    return Text(printable(name, limit=None))
