"""A report's numbers as CSV files."""

import csv
import io
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain

from feddet.federation.build import declarations
from feddet.federation.stage import Trait
from feddet.logs import printable
from feddet.report.comparison import Model, compared_models, detailed_models
from feddet.report.groups import Group
from feddet.report.records import Run
from feddet.report.tables import figures_of
from feddet.scoring.precision import RECALL_THRESHOLDS

Row = Sequence[str | float | None]

_MODEL = "model round images"
_RECALLS = " ".join(f"precision_at_{recall:.2f}" for recall in RECALL_THRESHOLDS)


def csv_files(runs: Sequence[Run], groups: Sequence[Group]) -> dict[str, bytes]:
    """The content of each CSV file, by its name."""
    with_baselines = [each for run in runs for each in (run, *run.baselines.values())]

    def sheet(heading: str, rows_of: Callable[[Run], Iterable[Row]], of: Sequence[Run]) -> bytes:
        return _csv(f"run {heading}", ((run.name, *row) for run in of for row in rows_of(run)))

    return {
        "runs.csv": _csv(
            "run group seed finished rounds best_round map50 map50_95 bytes seconds",
            (_summary(run, group) for group in groups for run in group.runs),
        ),
        "rounds.csv": sheet(
            "round clients seconds slowest_training_seconds bytes_down bytes_up map50 map50_95 "
            "absent_sites",
            _rounds,
            with_baselines,
        ),
        "scores.csv": sheet(
            f"{_MODEL} confidence class boxes precision recall f1 ap50 ap50_95 detections",
            _scores,
            runs,
        ),
        "curves.csv": sheet(f"{_MODEL} class {_RECALLS}", _curves, runs),
        "confusion.csv": sheet(f"{_MODEL} true_class found_as boxes duplicates", _confusion, runs),
        "clients.csv": sheet("client images class boxes epsilon blamed_rounds", _clients, runs),
    }


def _summary(run: Run, group: Group) -> Row:
    last, score = run.rounds[-1], run.score
    state = run.manifest.config.seed, int(run.is_finished), last.number
    best = (run.best_round, score.map50, score.map50_95) if score else (None,) * 3
    return run.name, group.label, *state, *best, last.bytes_so_far, last.seconds_so_far


def _rounds(run: Run) -> Iterator[Row]:
    for each in run.rounds:
        cost, score = each.cost, each.score
        costs = cost.seconds, each.slowest_training_s, cost.bytes_down, cost.bytes_up
        scores = (score.map50, score.map50_95) if score else (None, None)
        if each.number or score:
            yield each.number, each.clients, *costs, *scores, " ".join(each.absent)


def _scores(run: Run) -> Iterator[Row]:
    for model in compared_models(run):
        for name, own in model.score.classes.items():
            figures = own.boxes, *figures_of(own), own.detections
            yield *_about(model), model.score.confidence, name, *figures


def _curves(run: Run) -> Iterator[Row]:
    for model in chain(*detailed_models(run)):
        for name, curve in (model.score.curves or {}).items():
            yield *_about(model), name, *curve


def _confusion(run: Run) -> Iterator[Row]:
    for model in chain(*detailed_models(run)):
        names = [*model.score.classes, None]  # None is the background: any word could clash.
        boxes, duplicates = (
            {(true, found): count for true, found, count in cells or ()}
            for cells in (model.score.confusion, model.score.duplicates)
        )
        for cell in sorted(boxes | duplicates):
            counts = boxes.get(cell, 0), duplicates.get(cell, 0)
            yield *_about(model), *(names[label] for label in cell), *counts


def _clients(run: Run) -> Iterator[Row]:
    blamed = run.blamed
    is_withheld = not declarations(run.manifest.config).allows(Trait.IMAGE_COUNTS)
    for client in run.clients:
        images, named = None if is_withheld else client.examples, blamed.get(client.name, ())
        counts: list[Row] = list(zip(run.manifest.classes, client.class_boxes, strict=False))
        for pair in counts or [(None, None)]:
            yield client.name, images, *pair, run.epsilon.get(client.name), len(named)


def _about(model: Model) -> Row:
    return model.name, model.round, model.images


def _csv(heading: str, rows: Iterable[Row]) -> bytes:
    text = io.StringIO()
    # Quoted, so that no separator inside a name starts a cell, whatever a spreadsheet's locale.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(heading.split())
    writer.writerows([_escape_formula(c) if isinstance(c, str) else c for c in row] for row in rows)
    return text.getvalue().encode("utf-8-sig")  # Excel needs the BOM to read it as UTF-8.


@lru_cache(maxsize=4096)  # a few names fill every row
def _escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would otherwise run as a formula."""
    text = printable(text, limit=None)
    is_formula = unicodedata.normalize("NFKC", text).lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula else text
