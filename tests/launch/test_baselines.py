"""`feddet run --baselines`."""

import json

import pytest
from rich.console import Console

import feddet
from feddet.config.loading import settings_of, validate
from feddet.data.plan import plan_data
from feddet.launch.baselines import baseline_configs
from feddet.launch.choices import resolve_config
from feddet.launch.request import requested_config
from feddet.report.tables import baselines_table
from feddet.runs.directory import RunDirectory
from feddet.runs.results import Results, RoundResult
from feddet.scoring.score import ClassScore, Score
from tests.data.folders import config, kitti_frames, write
from tests.support.processes import TINY, command

FRAMES = {
    f"{site}/{n:02}": [["Car"], ["Van"], ["Car", "Van"]][n % 3]
    for site in ("north", "south")
    for n in range(15)
}


def images(*sets):
    return sorted(sample.image for samples in sets for sample in samples)


@pytest.mark.parametrize("by", ["auto", "sites"])
@pytest.mark.parametrize("scheme", ["iid", "class-exclusive", "dirichlet", "group", "folders"])
def test_a_baseline_has_the_clients_images_and_is_scored_on_the_same(tmp_path, scheme, by):
    federation = config(write(tmp_path, kitti_frames(FRAMES)), scheme, by=by)
    plan = plan_data(federation)
    trains = {name: share.train for name, share in plan.shares.items()}

    for only in (None, *trains):
        keys = {"partition.clients": 1, "partition.pooled_from": 2, "partition.only": only}
        baseline = plan_data(validate(settings_of(federation) | keys))
        [share] = baseline.shares.values()
        assert images(share.train) == (images(trains[only]) if only else images(*trains.values()))
        assert images(share.holdout) == images(*(s.holdout for s in plan.shares.values()))
        assert images(baseline.validation) == images(plan.validation)
        assert baseline.classes == plan.classes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"partition.clients": 0}, "only invited sites"),
        ({"partition.clients": 1}, "its own baseline"),
        ({"partition.only": "truck"}, "set partition.pooled_from"),
    ],
)
def test_a_run_with_nothing_to_compare_is_refused_at_the_start(tmp_path, settings, message):
    with pytest.raises(feddet.FeddetError, match=message):
        feddet.run(TINY | settings, tmp_path / "run", baselines=True)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "settings", [{"server_optimizer": "fedadam"}, {"server_lr": 3}, {"server_momentum": 0.9}]
)
def test_a_baseline_trains_without_the_server_optimizer(tmp_path, settings):
    federation = validate(TINY | {f"strategy.{key}": value for key, value in settings.items()})
    baselines = baseline_configs(RunDirectory(tmp_path), federation).values()

    assert [each.strategy.steps_at_the_server for each in baselines] == [False] * 3


def test_a_detrs_rate_is_raised_for_the_defaults_steps_and_not_for_its_baselines(tmp_path):
    run, detr = RunDirectory(tmp_path), {"model.name": "detr-r50", "data.generated_scenes": 8}
    federation = requested_config(detr, run, None, {})
    assert federation.train.lr == pytest.approx(4e-4)
    assert requested_config(detr, run, None, {"strategy.name": "fedavg"}).train.lr == 1e-4
    assert {each.train.lr for each in baseline_configs(run, federation).values()} == {1e-4}


def scored(ap50, finished=True, **baselines):
    own = ClassScore(ap50=ap50, ap50_95=ap50 / 2, precision=0, recall=0, f1=0, boxes=1)
    score = Score(map50=ap50, map50_95=ap50 / 2, confidence=0.25, classes={"[red]van": own})
    rounds = [RoundResult.model_construct(score=score)]
    return Results.model_construct(
        finished=finished, best_round=1, default_round=1, rounds=rounds, baselines=baselines
    )


def test_the_table_gives_the_gain_over_each_baseline():
    results = scored(0.8, centralized=scored(0.9), **{"alone-north": scored(0.5, finished=False)})
    console = Console(width=100)
    with console.capture() as captured:
        console.print(baselines_table(results))
    rows = [" ".join(line.split()) for line in captured.get().splitlines()]

    assert "[red]van centralized 0.900 -0.100 0.450 -0.050" in rows
    assert "all north alone (unfinished) 0.500 +0.300 0.250 +0.150" in rows
    assert baselines_table(scored(0.8)) is None


@pytest.mark.slow
def test_baselines_are_added_to_a_finished_run_once(tmp_path):
    run = tmp_path / "run"
    settings = TINY | {"rounds": 1, "scoring.by": "sites", "participation.min_clients": 2}
    federated = feddet.run(settings, run, processes=1, quiet=True)
    printed = command("run", "--out", run, "--baselines", "--processes", 1)

    assert printed.returncode == 0, printed.stderr
    assert "truck alone" in printed.stdout
    results = feddet.run(None, run, baselines=True, quiet=True)
    assert results.weights_sha256 == federated.weights_sha256
    examples = federated.rounds[0].examples
    assert {name: each.rounds[0].examples for name, each in results.baselines.items()} == {
        "centralized": {"pooled": sum(examples.values())},
        **{f"alone-{name}": {name: count} for name, count in examples.items()},
    }
    boxes = {name: each.boxes for name, each in federated.best_score.classes.items()}
    for name, baseline in results.baselines.items():
        assert {name: each.boxes for name, each in baseline.best_score.classes.items()} == boxes
        assert RunDirectory(run / "baselines" / name).read_manifest().config.train.threads == 1
    as_json = json.loads(command("results", run, "--json").stdout)
    assert as_json["baselines"]["centralized"]["rounds"][0]["global"]["classes"]


@pytest.mark.parametrize("length", [{}, {"epochs": 4}, {"train.steps": 5}])
def test_a_detrs_baselines_keep_the_batch_and_the_rate_of_its_paper(tmp_path, length):
    run, settings = RunDirectory(tmp_path / "run"), {"model.name": "detr-r50"} | length
    requested = requested_config({"data.generated_scenes": 16}, run, None, settings)
    federation = resolve_config(requested, plan_data(requested))
    assert federation.train.batch_size == (4 if "train.steps" in length else None)
    for baseline in baseline_configs(run, federation).values():
        assert (baseline.train.images_per_step, baseline.train.lr) == (4, 1e-4)
