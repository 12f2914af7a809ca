"""A run's results, for people."""

from collections import Counter
from collections.abc import Iterator

from rich import box
from rich.table import Table
from rich.text import Text

from feddet.logs import printable
from feddet.report.tables import score_table
from feddet.runs.results import ALONE_PREFIX, Results
from feddet.scoring.score import Score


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
    """The global model against each client's own, or on each site's images."""
    for each in reversed(results.rounds):
        if each.score:
            own = each.local if len(each.local) > 1 else {}  # a lone client's is the global model
            table = score_table(
                {"global": each.score}
                | {f"{client} client": score for client, score in own.items()}
                | {f"global at {site}": score for site, score in each.sites.items()}
            )
            table.title = f"Round {each.round}" + " (partial: some sites were away)" * bool(
                each.absent
            )
            return table
    return None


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
    table = Table(
        title="What federating gained",
        caption="Each model's best round, on the same validation images. Gain is the federated "
        "figure minus this row's.",
        box=box.HORIZONTALS,
    )
    table.add_column("class", overflow="fold")
    table.add_column("model", overflow="fold")
    for heading in ("AP50", "gain", "AP50-95", "gain"):
        table.add_column(heading, justify="right", no_wrap=True)
    for name in [*scores["federated"].classes, None]:
        federated = _average_precisions(scores["federated"], name)
        for model, score in scores.items():
            cells = []
            for own, ours in zip(_average_precisions(score, name), federated, strict=True):
                if own is None or ours is None:
                    cells += ["-", ""]
                else:
                    cells += [f"{own:.3f}", "" if model == "federated" else f"{ours - own:+z.3f}"]
            titles = (Text(printable(title, limit=None)) for title in (name or "all", model))
            table.add_row(*titles, *cells, style="" if name else "bold")
        table.add_section()
    return table


def _title(name: str, baseline: Results) -> str:
    title = f"{name.removeprefix(ALONE_PREFIX)} alone" if name.startswith(ALONE_PREFIX) else name
    return title if baseline.finished else f"{title} (unfinished)"


def _average_precisions(score: Score, name: str | None) -> tuple[float | None, float | None]:
    if name is None:
        return score.map50, score.map50_95
    return score.classes[name].ap50, score.classes[name].ap50_95
