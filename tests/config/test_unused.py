"""Settings that would change nothing, and Ultralytics' names for ours."""

import pytest

import feddet
from feddet.config.changes import continued
from feddet.config.loading import FIELDS, validate
from feddet.config.ultralytics_names import OUR_NAMES
from feddet.launch.request import requested_config
from feddet.runs.directory import RunDirectory
from feddet.sweeps.definition import read_sweep
from tests.support.processes import TINY, command


@pytest.mark.parametrize(
    ("settings", "needs"),
    [
        ({"strategy.mu": 0.1}, "strategy.name is fedprox"),
        ({"partition.alpha": 0.1}, "partition.scheme is dirichlet or quantity"),
        ({"participation.fraction": 0.2}, "participation.selection is random"),
        ({"train.backbone_lr_factor": 0.1, "model.freeze": "backbone"}, "model.freeze is none"),
        ({"defence.faulty": 2}, "defence.rule is clip"),
        ({"defence.tolerance": 0.3}, "defence.gate is true"),
        ({"privacy.clip_norm": 3}, "privacy.epsilon is set"),
        ({"train.epochs": 2, "train.steps": 5}, "train.steps is left out"),
    ],
)
def test_a_setting_with_no_effect_is_refused(tmp_path, settings, needs):
    with pytest.raises(
        feddet.FeddetError, match=f"{next(iter(settings))} has no effect unless {needs}"
    ):
        feddet.init(TINY | settings, tmp_path / "run", quiet=True)
    assert not (tmp_path / "run").exists()


def test_one_that_an_override_makes_needless_gets_a_note(tmp_path, capsys):
    fedprox = TINY | {"strategy.name": "fedprox", "strategy.mu": 0.1}
    for _ in range(2):  # and the same call continues the run
        feddet.init(fedprox, tmp_path / "run", set={"strategy.name": "fedavg"})
    assert "note: strategy.mu has no effect" in capsys.readouterr().err


def test_a_stored_run_that_has_one_continues_with_or_without_it():
    stored = validate(TINY | {"strategy.name": "fedavg", "strategy.mu": 0.1})
    for requested in (stored, validate(TINY)):
        assert continued(stored, requested, "run") == stored


def test_a_sweep_may_share_a_setting_that_some_of_its_runs_use(tmp_path):
    def sweep(strategies):
        path = tmp_path / "sweep.yaml"
        path.write_text(f"settings: {{strategy.mu: 0.5}}\ngrid: {{strategy.name: {strategies}}}")
        return [t.config.strategy.mu for t in read_sweep(path, tmp_path, {}).trials]

    assert sweep("[fedavg, fedprox]") == [0.01, 0.5]
    with pytest.raises(feddet.FeddetError, match=r"strategy\.mu has no effect"):
        sweep("[fedavg, scaffold]")


def test_the_names_are_ultralytics_own_and_lead_to_real_settings():
    from ultralytics.cfg import DEFAULT_CFG_DICT

    assert OUR_NAMES.keys() <= DEFAULT_CFG_DICT.keys()
    assert set(OUR_NAMES.values()) <= FIELDS.keys()


@pytest.mark.parametrize(
    ("words", "ours"),
    [
        (["--set", "imgsz=320"], "train.image_size"),
        (["--set", "train.lr0=0.01"], "train.lr?"),
        (["batch=8", "imgsz=320"], "--set train.batch_size="),
        (["--baselines", "--imgsz", "320"], "--set train.image_size="),
        (["rounds=3"], "--set rounds=3"),
    ],
)
def test_ultralytics_names_are_answered_with_ours(tmp_path, words, ours):
    refusal = command("run", *words, cwd=tmp_path)
    assert refusal.returncode == 1
    assert ours in refusal.stderr


def test_a_typed_default_counts_as_a_setting(tmp_path):
    with pytest.raises(feddet.FeddetError, match=r"strategy\.mu has no effect"):
        feddet.init(TINY, tmp_path / "run", set={"strategy.mu": 0.01}, quiet=True)


@pytest.mark.parametrize(("given", "used"), [({}, 0.9), ({"strategy.server_momentum": 0}, 0)])
def test_fedadam_has_its_own_defaults_and_takes_a_momentum_of_0(tmp_path, given, used):
    settings = TINY | {"strategy.server_optimizer": "fedadam"} | given
    config = requested_config(settings, RunDirectory(tmp_path), None, {})
    assert (config.strategy.server_momentum, config.strategy.server_lr) == (used, 0.01)
