"""Run directories with a made-up history, of any size, and no training."""

import numpy as np

from feddet.config.architecture import Architecture
from feddet.config.loading import validate
from feddet.runs import database
from feddet.runs.directory import RunDirectory
from feddet.runs.history import Cost, History, UpdateRecord
from feddet.runs.manifest import Manifest
from feddet.runs.members import Member, Members, Role
from feddet.scoring.score import Cell, ClassScore, RoundScores, Score
from tests.support.scripted import schema_of_size

BOXES = 20  # of each class


def score_of(classes, level, detailed=False):
    """Its mAP50 is `level`, about which the classes spread."""
    aps = level + min(level, 1 - level) * 0.8 * np.sin(np.arange(len(classes)) * 2.4)
    aps = (aps - aps.mean() + level).clip(0, 1).tolist()
    by_class, curves, cells = {}, {}, []
    for label, (name, ap) in enumerate(zip(classes, aps, strict=True)):
        by_class[name] = ClassScore(
            ap50=ap, ap50_95=ap / 2, precision=ap, recall=ap, f1=ap, boxes=BOXES
        )
        if detailed:
            curves[name] = (1 - np.linspace(0, 1, 101) ** (ap / (1.001 - ap))).round(4).tolist()
            right = round(ap * (BOXES - 2))
            row = {label: right, (label + 1) % len(classes): 1, len(classes): BOXES - right - 1}
            cells += [Cell(label, *cell) for cell in row.items() if cell[1]]
            cells.append(Cell(len(classes), label, 2))
    details = {"curves": curves, "confusion": cells} if detailed else {}
    return Score(map50=level, map50_95=level / 2, confidence=0.25, classes=by_class, **details)


def made_up_run(
    root,
    *,
    classes=("car", "truck"),
    clients=("north", "south"),
    level=0.8,
    done=None,
    every=1,
    megabytes=1,
    settings=None,
):
    """The global mAP50 rises to `level` in the last round. The last client discloses no classes."""
    defaults = {"rounds": 4, "classes": list(classes), "scoring.by": "evaluator"}
    config, run = validate(defaults | (settings or {})), RunDirectory(root)
    root.mkdir(parents=True)
    run.write_manifest(
        Manifest(
            id="made-up",
            config=config,
            architecture=Architecture(family="none", classes=classes, image_size=64, layout={}),
            tensors=schema_of_size(),
            fixed_sha256="",
            data_sha256="",
            versions={"torch": "2.9.1"},
        )
    )
    with database.connect(run, create=True) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        history = History(connection)
        for index, name in enumerate(clients):
            boxes = [(30 + c) * (c % len(clients) == index) for c in range(len(classes))]
            disclosed = boxes if name != clients[-1] else ()
            Members(connection).add([Member(name, Role.CLIENT, True, False, 16, disclosed)])
        history.commit(0, "0", Cost())
        for number in range(1, 1 + (config.rounds if done is None else done)):
            cost = Cost(3.0, megabytes * 10**6, 2 * megabytes * 10**6)
            for name in clients[:2]:
                history.add_update(_update(number, name), cost)
            history.commit(number, "0", cost)
            if number % every == 0 or number == config.rounds:
                history.add_scores(number, _scores(config, number, clients, level))
    return root


def _update(number, client):
    return UpdateRecord(
        round=number,
        client=client,
        sha256="0",
        examples=16,
        steps=1,
        planned_steps=1,
        train_seconds=2.0,
        losses={"box": 1 / number**0.3, "cls": 2 / number**0.5},
        norm=1.0,
    )


def _scores(config, number, clients, level):
    reached, is_last = level * (number / config.rounds) ** 0.4, number == config.rounds
    by_sites = config.scoring.by == "sites"
    own = {
        name: score_of(
            config.classes, reached * (0.4 + 0.4 * n / len(clients)), is_last and not by_sites
        )
        for n, name in enumerate(clients)
    }
    whole = score_of(config.classes, reached, is_last and not by_sites)
    return RoundScores(global_model=whole, **{"sites" if by_sites else "client_models": own})
