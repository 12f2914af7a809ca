"""`feddet report` on made-up histories: what it says, and what it writes where."""

import base64
import csv
import os
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import feddet
from feddet.data.scenes import generate
from feddet.report.comparison import compared_models, gains
from feddet.report.groups import groups_of, summary_of
from feddet.report.records import read_runs
from feddet.runs import evaluations
from feddet.runs.directory import RunDirectory
from feddet.runs.evaluations import Evaluation
from tests.report.histories import made_up_run, score_of
from tests.support.processes import TINY, command

NAMES = ["<script>x</script>", "$x^$ and $5", "_hidden", "=1+1", "止まれ", '"><img src=//x>']


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(page.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def rows(page, name):
    with (page.parent / "csv" / name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def evaluated(run, classes, level, round=4):
    score = score_of(classes, level, detailed=True)
    result = Evaluation(round=round, data=None, split="test", images=9, score=score)
    return evaluations.store(RunDirectory(run), result)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    run = made_up_run(folder / os.fsdecode(b"=<b>run\xff"), classes=NAMES, every=3)
    for name, level in (("centralized", 0.9), ("alone-north", 0.3)):
        made_up_run(run / "baselines" / name, classes=NAMES, clients=["one"], level=level)
    evaluated(run, NAMES, 0.7)
    return feddet.write_report(run, out=folder / "out")


def test_the_page_holds_every_plot_and_needs_nothing_else(page):
    parsed = Parsed(page)
    plots = {path.name: path.read_bytes() for path in (page.parent / "plots").rglob("*.svg")}
    assert set(plots) == {
        f"{name}.svg"
        for name in (
            *("accuracy-for-cost", "ap-by-round", "class-by-client", "classes-and-losses"),
            *("costs", "gains", "precision-recall-validation", "precision-recall-the-test-split"),
            "confusion-global-validation-round-4",
            "confusion-centralized-validation-round-4",
            "confusion-global-the-test-split-round-4",
        )
    }
    prefix = "data:image/svg+xml;base64,"
    assert set(parsed.addresses) == {prefix + base64.b64encode(p).decode() for p in plots.values()}
    assert {"88.9%", "+0.500", "mAP50 on the test split"} <= set(parsed.texts)
    assert "Not disclosed by south." in parsed.texts


def test_names_stay_text_in_the_page_and_the_plots(page):
    parsed = Parsed(page)
    assert "script" not in parsed.tags
    assert {*NAMES, "=<b>run"} <= set(parsed.texts)
    for name in ("classes-and-losses", "class-by-client", "precision-recall-validation"):
        [plot] = page.parent.glob(f"plots/*/{name}.svg")
        assert set(NAMES) <= set(ElementTree.parse(plot).getroot().itertext())


def test_csv_files_hold_the_scores_and_no_formula(page):
    scores = [row for row in rows(page, "scores.csv") if row["model"] == "centralized"]
    assert [row["class"] for row in scores] == [n.replace("=1", "'=1") for n in NAMES]
    expected = [own.ap50 for own in score_of(NAMES, 0.9).classes.values()]
    assert [float(row["ap50"]) for row in scores] == expected
    assert [bool(row["map50"]) for row in rows(page, "rounds.csv")[:4]] == [0, 0, 1, 1]
    for sheet in (page.parent / "csv").iterdir():
        cells = [cell for row in rows(page, sheet.name) for cell in row.values()]
        assert cells
        assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]


def test_tensorboard_reads_the_scalars(page):
    events = EventAccumulator(str(page.parent / "tensorboard" / "b-run")).Reload()
    found = {event.step: event.value for event in events.Scalars("global/mAP50")}
    assert found == pytest.approx({3: 0.8 * 0.75**0.4, 4: 0.8})
    assert [event.value for event in events.Scalars("cost/bytes_up")] == [10**6] * 4
    assert "AP50/止まれ" in events.Tags()["scalars"]


def test_seeds_make_a_group_named_by_what_differs(tmp_path):
    for name, level in (("fedavg", 0.4), ("scaffold", 0.7)):
        for seed in range(3):
            settings, done = {"seed": seed, "strategy.name": name}, 1 if seed == 2 else None
            run = tmp_path / name / str(seed)
            made_up_run(run, level=level + seed / 10, done=done, settings=settings)
            made_up_run(run / "baselines" / "centralized", level=0.9, settings={"seed": seed})
            evaluated(run, ["car", "truck"], level / 2, round=4 - seed)
    runs = read_runs([tmp_path, tmp_path / "fedavg" / "0"])
    assert [run.name for run in runs][2:4] == ["fedavg/2", "scaffold/0"]

    fedavg, scaffold, centralized = groups_of(runs)
    assert (fedavg.label, scaffold.label) == ("strategy.name=fedavg", "strategy.name=scaffold")
    assert (centralized.label, len(centralized.runs)) == ("centralized", 3)
    map50, _, on_test = summary_of(fedavg, ["the test split"]).scores
    assert map50 == pytest.approx((0.45, 0.1 / 2**0.5, 2))  # without the unfinished run
    assert on_test == (0.2, None, 1)  # without the evaluation of a round that was not chosen


def test_a_sites_gain_is_also_given_on_its_own_classes(tmp_path):
    run = made_up_run(tmp_path / "run")
    made_up_run(run / "baselines" / "alone-north", clients=["north"], level=0.3)
    [read] = read_runs([run])
    [gain] = gains(read)
    cars = tuple(score_of(["car", "truck"], level).classes["car"].ap50 for level in (0.3, 0.8))
    assert (gain.site, gain.alone, gain.federated, gain.own_classes) == ("north", 0.3, 0.8, cars)
    titles = [model.title for model in compared_models(read)]
    assert titles == ["global", "north client", "south client", "north alone"]


@pytest.mark.slow
def test_runs_in_every_state_share_a_page(tmp_path):
    made_up_run(tmp_path / "runs" / "new", done=0, clients=[])
    made_up_run(tmp_path / "runs" / "unscored", done=2, every=3, megabytes=0)
    made_up_run(tmp_path / "runs" / "sites", settings={"scoring.by": "sites", "rounds": 1})
    crowd = {"classes": [f"c{n}" for n in range(70)], "clients": [f"s{n}" for n in range(12)]}
    made_up_run(tmp_path / "runs" / "crowd", **crowd, every=100, settings={"rounds": 300})
    page = feddet.write_report(tmp_path / "runs", out=tmp_path / "out")
    texts = Parsed(page).texts
    assert texts.count("No round has been scored yet.") == 2
    assert {"unfinished: 2 of 4 rounds", "north's hold-out", "s11 client"} <= set(texts)
    assert [row["finished"] for row in rows(page, "runs.csv")].count("1") == 2


def test_a_report_replaces_its_own_files_and_no_others(tmp_path):
    first, second = (made_up_run(tmp_path / name, done=0, clients=[]) for name in "ab")
    out = feddet.write_report(first, out=tmp_path / "out").parent
    (out / "csv" / "mine.csv").write_text("kept")
    feddet.write_report(second, out=out)
    assert [path.name for path in (out / "tensorboard").iterdir()] == ["b"]
    assert (out / "csv" / "mine.csv").read_text() == "kept"
    with pytest.raises(feddet.FeddetError, match="neither an empty folder nor an earlier report"):
        feddet.write_report(first, out=second)


def test_bad_input_is_named_and_nothing_is_written(tmp_path):
    out = tmp_path / "data" / "report"
    run = made_up_run(tmp_path / "run", settings={"data.path": out.parent})
    with pytest.raises(feddet.FeddetError, match="nowhere holds no run"):
        feddet.write_report(run, tmp_path / "nowhere", out=out)
    with pytest.raises(feddet.FeddetError, match="inside the data set"):
        feddet.write_report(run, out=out)
    evaluated(run, ["car", "truck"], 0.5).write_text("{")
    with pytest.raises(feddet.FeddetError, match=r"round-0004\.test\.json is damaged"):
        feddet.write_report(run, out=out)
    assert not out.exists()


@pytest.mark.parametrize("named_by", ["", "data.yaml"])
def test_a_report_keeps_out_of_a_data_set_however_it_is_named(tmp_path, named_by):
    data = shutil.copytree(generate(8, 0), tmp_path / "data")
    run = made_up_run(tmp_path / "run", done=0, settings={"data.path": data / named_by})
    with pytest.raises(feddet.FeddetError, match="inside the data set"):
        feddet.write_report(run, out=data / "report")


@pytest.mark.slow
def test_the_command_reports_on_a_real_run(tmp_path):
    settings = TINY | {"scoring.clients": True}
    results = feddet.run(None, tmp_path / "run", set=settings, processes=1, quiet=True)
    assert command("report", "run", cwd=tmp_path).stdout == "Wrote report/index.html\n"
    page = tmp_path / "report" / "index.html"
    [summary] = rows(page, "runs.csv")
    assert float(summary["map50"]) == results.rounds[results.best_round - 1].score.map50
    assert int(summary["bytes"]) == sum(r.bytes_up + r.bytes_down for r in results.rounds)
    plots = {path.name for path in page.parent.glob("plots/run/*")}
    assert {"scene.png", "confusion-global-validation-round-3.svg"} <= plots
