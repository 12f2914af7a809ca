"""Which models a report compares, and what each site gained by federating."""

from dataclasses import dataclass
from statistics import fmean

from feddet.report.records import Run, own_models
from feddet.scoring.score import RoundScores, Score

VALIDATION = "validation"


@dataclass(frozen=True)
class Model:
    name: str
    round: int
    images: str  # what it was scored on
    score: Score

    @property
    def title(self) -> str:
        return self.name if self.images == VALIDATION else f"{self.name} on {self.images}"


@dataclass(frozen=True)
class Gain:
    site: str
    alone: float  # mAP50
    federated: float
    own_classes: tuple[float, float] | None  # the same two, over the classes that the site has


def compared_models(run: Run) -> list[Model]:
    """The chosen round of the run and of each baseline. The per-client models come last."""
    singles = [("global", run), *([("centralized", run.centralized)] if run.centralized else [])]
    alone = [(name, each) for name, each in run.baselines.items() if each is not run.centralized]
    return [*_global_models(singles), *_per_client(run.chosen), *_global_models(alone)]


def detailed_models(run: Run) -> list[list[Model]]:
    """The models with curves or a confusion matrix, grouped by the images they were scored on."""
    by_images: dict[str, list[Model]] = {}
    for name, each in {"global": run, **run.baselines}.items():
        models = _evaluated(name, each)
        if each.detailed:
            number, scores = each.detailed
            clients = _per_client(each.detailed) if each is run else []
            models = [_validated(name, number, scores), *clients, *models]
        for model in models:
            if model.score.curves or model.score.confusion:
                by_images.setdefault(model.images, []).append(model)
    return list(by_images.values())


def gains(run: Run) -> list[Gain]:
    if not (federated := run.score):
        return []
    class_boxes = {client.name: client.class_boxes for client in run.clients}
    found = []
    for site, baseline in run.alone.items():
        if alone := baseline.score:
            counts = zip(run.manifest.classes, class_boxes.get(site, ()), strict=False)
            own = [name for name, boxes in counts if boxes]
            found.append(
                Gain(site, alone.map50, federated.map50, _mean_ap50(own, alone, federated))
            )
    return found


def _global_models(runs: list[tuple[str, Run]]) -> list[Model]:
    validated = [_validated(name, *run.chosen) for name, run in runs if run.chosen]
    return validated + [model for name, run in runs for model in _evaluated(name, run)]


def _validated(name: str, number: int, scores: RoundScores) -> Model:
    images = f"part of the {VALIDATION} images" if scores.absent else VALIDATION
    return Model(name, number, images, scores.global_model)


def _evaluated(name: str, run: Run) -> list[Model]:
    return [Model(name, each.round, each.subject, each.score) for each in run.evaluations]


def _per_client(scored: tuple[int, RoundScores] | None) -> list[Model]:
    if not scored:
        return []
    number, scores = scored
    return [
        *(Model(f"{c} client", number, VALIDATION, s) for c, s in own_models(scores).items()),
        *(Model("global", number, f"{site}'s hold-out", s) for site, s in scores.sites.items()),
    ]


def _mean_ap50(classes: list[str], alone: Score, federated: Score) -> tuple[float, float] | None:
    """The two models' mean AP50 over those of `classes` that the validation images hold."""
    pairs = [(alone.classes[name].ap50, federated.classes[name].ap50) for name in classes]
    if scored := [pair for pair in pairs if None not in pair]:
        before, after = map(fmean, zip(*scored, strict=True))
        return before, after
    return None
