"""The report's page, and the plots that are on it."""

import base64
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup
from matplotlib.figure import Figure

from feddet.config.loading import settings_of
from feddet.config.model import Config
from feddet.federation.build import protections
from feddet.logs import printable
from feddet.report import comparison, groups, tables, units
from feddet.report.comparison import Model
from feddet.report.groups import Group
from feddet.report.plots import across, curves, grids, rounds
from feddet.report.plots.canvas import styled, to_svg
from feddet.report.records import Run

_MOST_CELLS = 5000  # of a table by class. The CSV files have the rest.


@dataclass(frozen=True)
class Detail:
    """The plots of the models that were scored on one set of images."""

    images: str
    curves: str | None
    confusion: list[tuple[Model, str]]


class Page:
    def __init__(self) -> None:
        self.pictures: dict[str, bytes] = {}  # by path

    def render(self, runs: dict[str, Run], grouped: Sequence[Group]) -> bytes:
        """The page's HTML. Each run's key is the folder that its pictures go in."""
        with styled():
            overview = self._add("accuracy-for-cost", across.accuracy_for_cost(grouped))
            sections = [self._section(folder, run) for folder, run in runs.items()]
        subjects = {each.subject for g in grouped for run in g.runs for each in run.evaluations}
        html = _template().render(
            sections=sections, groups=grouped, subjects=sorted(subjects), overview=overview
        )
        return html.encode()

    def _section(self, folder: str, run: Run) -> dict[str, object]:
        models = comparison.compared_models(run)
        settings, defaults = settings_of(run.manifest.config), settings_of(Config())
        details = comparison.detailed_models(run)
        return {
            "id": folder,
            "run": run,
            "models": models,
            "columns": models[: max(4, _MOST_CELLS // len(run.manifest.classes))],
            "gains": comparison.gains(run),
            "gains_plot": self._add(f"{folder}/gains", across.site_gains(run)),
            "ap_by_round": self._add(f"{folder}/ap-by-round", rounds.ap_by_round(run)),
            "losses": self._add(f"{folder}/classes-and-losses", rounds.classes_and_losses(run)),
            "details": [self._detail(folder, each) for each in details],
            "scene": self._keep(f"{folder}/scene.png", run.scene_png) if run.scene_png else None,
            "class_map": self._add(f"{folder}/class-by-client", grids.class_map(run)),
            "costs": self._add(f"{folder}/costs", rounds.costs(run)),
            "settings": groups.shown_settings(run),
            "changed": {key for key, value in settings.items() if value != defaults.get(key)},
        }

    def _detail(self, folder: str, models: Sequence[Model]) -> Detail:
        images, matrices = models[0].images, []
        for model in models:
            if model.name in ("global", "centralized"):
                name = f"{folder}/confusion-{slug(f'{model.name} {images}')}-round-{model.round}"
                if picture := self._add(name, grids.confusion_matrix(model.score)):
                    matrices.append((model, picture))
        name = f"{folder}/precision-recall-{slug(images)}"
        return Detail(images, self._add(name, curves.precision_recall(models)), matrices)

    def _add(self, stem: str, figure: Figure | None) -> str | None:
        if figure is None:
            return None
        taken = {path.removesuffix(".svg") for path in self.pictures}
        return self._keep(f"{unique_name(stem, taken)}.svg", to_svg(figure))

    def _keep(self, path: str, content: bytes) -> str:
        """Store a picture and return it as a data URL, for an <img>, where SVG runs no script."""
        self.pictures[path] = content
        kind = "svg+xml" if path.endswith(".svg") else "png"
        return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def slug(name: str) -> str:
    """A form of `name` that is a safe file name on any file system and in any shell."""
    return (
        re.sub(r"[\W_]+", "-", name.casefold()).encode()[-120:].decode(errors="ignore").strip("-")
        or "run"
    )


def unique_name(name: str, taken: Container[str]) -> str:
    numbered = (f"{name}-{number}" if number > 1 else name for number in count(1))
    return next(each for each in numbered if each not in taken)


def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("feddet.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "bytes": lambda amount: units.in_units(amount, units.BYTES),
        "duration": lambda seconds: units.in_units(seconds, units.SECONDS),
        "means": tables.means,
        "thousands": "{:,}".format,
    }
    environment.globals |= {
        "summary_of": groups.summary_of,
        "protections": protections,
        "version": version("feddet"),
    }
    return environment.get_template("page.html")


def _printable(value: object) -> object:
    """Blank out unprintable characters, such as those of a file name that is not UTF-8."""
    if isinstance(value, Markup) or not isinstance(value, str) or value.isprintable():
        return value
    return printable(value, limit=None)
