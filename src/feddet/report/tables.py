"""Scores and a run's results, as tables for the terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, harmonic_mean

from rich import box
from rich.table import Table
from rich.text import Text

from feddet.logs import printable
from feddet.runs.results import ALONE_PREFIX, Results
from feddet.scoring.score import ClassScore, Score

_Figures = tuple[float | None, ...]  # one for each of _METRICS
_METRICS = ("P", "R", "F1", "AP50", "AP50-95")


def literal(name: str, style: str = "") -> Text:
    """A name from a data set or a site, shown with no markup or terminal code taking effect."""
    return Text(printable(name, limit=None), style)


def _class_table(figures: Sequence[str], lines: box.Box) -> Table:
    """An empty table with a row for each class and model. Names wrap, and figures never do."""
    table = Table(box=lines)
    table.add_column("class", overflow="fold")
    table.add_column("model", overflow="fold")
    for heading in figures:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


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
    table = _class_table(_METRICS, box.SIMPLE_HEAD if len(scores) == 1 else box.HORIZONTALS)
    table.caption = literal(caption) if scores else None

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
    """Mean P, R, F1, AP50 and AP50-95 over the classes that have a true box.

    Detections of any other class are false positives, and lower each precision by the same factor.
    Otherwise a site that has only one class could never lose precision to them.
    """
    present = [each for each in score.classes.values() if each.boxes]
    if not present:
        return (None,) * len(_METRICS)
    rows = [(each.precision, each.recall, each.f1) for each in present]
    own, total = (sum(each.detections for each in of) for of in (present, score.classes.values()))
    if own < total:
        pairs = [(precision * own / total, recall) for precision, recall, _ in rows]
        rows = [(*pair, harmonic_mean(pair)) for pair in pairs]
    return (*map(fmean, zip(*rows, strict=True)), score.map50, score.map50_95)


def _add_rows(table: Table, name: str, figures: Mapping[str, _Figures], style: str = "") -> None:
    for model, values in figures.items():
        cells = ("-" if value is None else f"{value:.3f}" for value in values)
        table.add_row(literal(name), literal(model), *cells, style=style)


def rounds_table(results: Results) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    for heading in ("round", "clients", "seconds", "MB up", "MB down", "mAP50", "mAP50-95"):
        table.add_column(heading, justify="right")
    if initial := results.initial:
        table.add_row("0", "", "", "", "", f"{initial.map50:.3f}", f"{initial.map50_95:.3f}")
    since: list[tuple[float, ...]] = []  # the costs of the rounds that have no row yet
    for each in results.rounds:
        since.append((each.seconds, each.bytes_up / 1e6, each.bytes_down / 1e6))
        if not each.score and each is not results.rounds[-1]:
            continue
        costs = (f"{sum(column):.1f}" for column in zip(*since, strict=True))
        first, since = each.round + 1 - len(since), []
        scores = (each.score.map50, each.score.map50_95) if each.score else ()
        table.add_row(
            f"{first}-{each.round}" if first < each.round else str(each.round),
            str(len(each.clients)),
            *costs,
            *(f"{score:.3f}{' partial' * bool(each.absent)}" for score in scores),
            style="bold" if each.round == results.best_round else "",
        )
    return table


def latest_table(results: Results) -> Table | None:
    """The last scored round: the global model, each client's own, and the score at each site."""
    last = next((each for each in reversed(results.rounds) if each.score), None)
    if not last or not last.score:
        return None
    own = last.local if len(last.local) > 1 else {}  # A lone client's model is the global one.
    table = score_table(
        {"global": last.score}
        | {f"{client} client": score for client, score in own.items()}
        | {f"global at {site}": score for site, score in last.sites.items()}
    )
    table.title = f"Round {last.round}" + " (partial: some sites were away)" * bool(last.absent)
    return table


def protection_lines(results: Results) -> Iterator[str]:
    if results.epsilon:
        yield f"epsilon spent, at most: {max(results.epsilon.values()):.3f}"
    for client, count in Counter(c for each in results.rounds for c in each.blamed).most_common():
        yield f"the gate rolled back {client}'s update in {count} of {len(results.rounds)} rounds"
    if count := sum(each.left_out == each.clients for each in results.rounds):
        yield f"{count} of {len(results.rounds)} rounds were rolled back whole"


def baselines_table(results: Results) -> Table | None:
    """The federated model against each baseline, with a section for each class and for `all`."""
    models = {"federated": results} | {
        _title(name, each): each for name, each in results.baselines.items()
    }
    scores = {model: score for model, each in models.items() if (score := each.best_score)}
    if "federated" not in scores or len(scores) < 2:
        return None
    table = _class_table(("AP50", "gain", "AP50-95", "gain"), box.HORIZONTALS)
    table.title = "What federating gained"
    table.caption = (
        "Each model's best round, on the same validation images. Gain is the federated figure "
        "minus this row's."
    )
    for name in [*scores["federated"].classes, None]:
        federated = _average_precisions(scores["federated"], name)
        for model, score in scores.items():
            cells = []
            for own, ours in zip(_average_precisions(score, name), federated, strict=True):
                if own is None or ours is None:
                    cells += ["-", ""]
                else:
                    cells += [f"{own:.3f}", "" if model == "federated" else f"{ours - own:+z.3f}"]
            style = "" if name else "bold"
            table.add_row(literal(name or "all"), literal(model), *cells, style=style)
        table.add_section()
    return table


def _title(name: str, baseline: Results) -> str:
    title = f"{name.removeprefix(ALONE_PREFIX)} alone" if name.startswith(ALONE_PREFIX) else name
    return title if baseline.finished else f"{title} (unfinished)"


def _average_precisions(score: Score, name: str | None) -> tuple[float | None, float | None]:
    if name is None:
        return score.map50, score.map50_95
    return score.classes[name].ap50, score.classes[name].ap50_95
