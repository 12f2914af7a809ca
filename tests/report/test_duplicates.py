"""A model that puts both classes on every object, scored by sites that each hold one class."""

import csv
from types import SimpleNamespace

import numpy as np
import pytest

import feddet
from feddet.boxes import Annotations, Detections
from feddet.report.tables import means
from feddet.scoring.matching import match
from feddet.v1 import federation_pb2 as pb
from feddet_client.tasks import scoring
from tests.support.processes import command
from tests.support.scripted import CLASSES, ScriptedRun

BOXES = np.array([[20 * n, 0, 20 * n + 10, 10] for n in range(10)], float)
BOTH = Detections(np.tile(BOXES, (2, 1)), np.repeat([0, 1], 10), np.full(20, 0.9))


def play_site(member, label):
    truth = Annotations(BOXES, np.full(10, label))
    holdout = SimpleNamespace(samples=[SimpleNamespace(annotations=truth)])
    detector = SimpleNamespace(architecture=SimpleNamespace(classes=CLASSES))

    def answer(task):
        if isinstance(task, pb.TrainTask):
            return member.push(task.round)
        request = scoring.counts_request(task, detector, holdout, None)
        return member.connection.call("SubmitCounts", request)

    member.on_tasks(answer)


def test_every_view_shows_the_second_class(tmp_path, monkeypatch):
    def evaluate(_, holdout):
        return match([holdout.samples[0].annotations], [BOTH], 2), [BOTH]

    monkeypatch.setattr(scoring, "evaluate", evaluate)
    with ScriptedRun(tmp_path, 2, {"rounds": 1, "scoring.by": "sites"}) as run:
        run.aggregator()
        for label, name in enumerate(run.clients):
            play_site(run.member(name), label)
        last = run.wait_until_finished().rounds[-1]

    for score in (last.score, *last.sites.values()):
        assert means(score)[:3] == pytest.approx((1 / 2, 1, 2 / 3))
    printed = command("results", run.run).stdout
    assert "20 extra detections on its 20 validation objects, 20 of them of another" in printed
    rows = [line.split() for line in printed.splitlines()]
    assert ["truck", "global", "at", "client-1", *"-----"] in rows

    feddet.write_report(run.run, out=tmp_path / "report")
    with (tmp_path / "report/csv/confusion.csv").open(encoding="utf-8-sig") as file:
        cells = [row[-4:] for row in csv.reader(file)][1:]
    assert cells == [
        ["car", "car", "10", "0"],
        ["car", "truck", "0", "10"],
        ["truck", "car", "0", "10"],
        ["truck", "truck", "10", "0"],
    ]
