"""Reading and checking a sweep. Nothing here trains."""

import itertools
import re
import sys

import pytest

import feddet
from feddet.errors import FeddetError
from feddet.sweeps.definition import read_sweep
from feddet.sweeps.jobs import divide_cores
from feddet.sweeps.names import run_name
from feddet.sweeps.pending import Pending
from tests.data.folders import kitti_frames, write

SWEEP = """\
base: base.yaml
settings:
  train: {batch_size: 4}
variants:
  plain:
  prox: {strategy.name: FedProx, rounds: 9}
grid:
  train.lr: [1e-3, 0.01]
seeds: [0, 1]
"""


def trials(folder, text, overrides=None):
    write(folder, {"sweep.yaml": text, "base.yaml": "rounds: 5\ndata: {path: frames}\n"})
    sweep = read_sweep(folder / "sweep.yaml", folder / "out", overrides or {})
    return {trial.name: trial for trial in sweep.trials}


def test_every_variant_meets_every_value_and_seed(tmp_path):
    found = trials(tmp_path, SWEEP, {"train.epochs": "2"})

    assert list(found) == [
        f"{variant},train.lr={lr},seed={seed}"
        for seed, variant, lr in itertools.product((0, 1), ("plain", "prox"), (0.001, 0.01))
    ]
    config = found["prox,train.lr=0.01,seed=1"].config
    assert (config.rounds, config.seed, config.strategy.name) == (9, 1, "fedprox")
    assert (config.train.lr, config.train.batch_size, config.train.epochs) == (0.01, 4, 2)
    assert config.data.path == tmp_path / "frames"
    assert found["plain,train.lr=0.01,seed=1"].config.rounds == 5


def test_names_outlast_additions_reordering_and_respelling(tmp_path):
    before = trials(tmp_path, "grid: {train.lr: [1e-3], rounds: [2]}")
    after = trials(tmp_path, "grid: {rounds: [3, 2], train.lr: [0.001]}\nseeds: [1, 0]")

    assert before.items() < after.items()


def test_any_text_gives_a_safe_name_of_its_own():
    texts = ["../up", "..", "a/b", "a b", "a-b", "A-b", "-rf", "é", "$(x)", "x" * 300, "x" * 301]
    names = [run_name(text, {}, 0) for text in texts]
    names += [run_name("", {f"key{n}": text for n in range(9)}, 0) for text in texts]

    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9._,=-]{,210}", name) for name in names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no settings"),
        ("seed: [0]", "did you mean seeds?"),
        ("rounds: 3", "move it under `settings`"),
        ("seeds: 3", "seeds is '3', but should be a valid list"),
        ("seeds: []", "at least 1 item"),
        ("seeds: [1, 1]", "two runs would be seed=1"),
        ("base: nothing.yaml", "base: .*nothing.yaml is no file and no recipe"),
        ("grid: {lr: [1]}", "did you mean train.lr?"),
        ("grid: {train: {lr: [1]}}", "train is a section"),
        ("grid: {train.lr: 0.1}", "needs a list of values"),
        ("grid: {train.lr: [0.1, -1]}", "train.lr=-1: train.lr is '-1', but should be greater"),
        ("grid: {train.lr: [0.1, 1e-1]}", "listed twice"),
        ("grid: {seed: [0, 1]}", "list the seeds"),
        ("grid: {model.name: [yolov8n, yolov8q]}", "yolov8q"),
        ("grid: {rounds: [1]}\nvariants: {a: {rounds: 2}}", "by a variant and by the grid"),
        ("variants: {a: {round: 2}}", "variant a: unknown key round"),
        ("variants:\n  a:\n  a:\n", "line 3: a is set twice"),
        (f"seeds: {list(range(99))}\ngrid: {{rounds: {list(range(1, 12))}}}", "1,089 runs are too"),
        ("settings: {partition.clients: 0}\n", "set classes"),
        ("settings: {participation.min_clients: 3}", "would wait for invited sites"),
        ("grid: {partition.clients: [2, 99]}", "partition.clients=99,seed=0: 99 clients cannot"),
        ("test_split: test", "test_split: .* has no split named test"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_sweep_is_refused_before_anything_is_written(tmp_path, text, message):
    write(tmp_path, kitti_frames({f"frames/{n}": ["Car"] for n in range(9)}) | {"s.yaml": text})

    with pytest.raises(FeddetError, match=message):
        feddet.sweep(tmp_path / "s.yaml", tmp_path / "out", data=tmp_path / "frames")
    assert not (tmp_path / "out").exists()


def test_the_command_cannot_flatten_what_the_sweep_varies(tmp_path):
    with pytest.raises(FeddetError, match="rounds is set by a variant and by the command"):
        trials(tmp_path, SWEEP, {"rounds": "1"})


@pytest.mark.parametrize(("out", "message"), [("frames/out", "inside the data"), ("", "not empty")])
def test_a_sweep_keeps_out_of_other_folders(tmp_path, out, message):
    frames = kitti_frames({f"frames/{n}": ["Car"] for n in range(9)})
    write(tmp_path, frames | {"s.yaml": "seeds: [0]"})
    before = sorted(tmp_path.rglob("*"))

    with pytest.raises(FeddetError, match=message):
        feddet.sweep(tmp_path / "s.yaml", tmp_path / out, data=tmp_path / "frames")
    assert sorted(tmp_path.rglob("*")) == before


def test_without_ray_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delitem(sys.modules, "feddet.sweeps.cluster", raising=False)

    with pytest.raises(FeddetError, match=re.escape("feddet[ray]")):
        feddet.sweep("sweep.yaml", ray="127.0.0.1:1")


@pytest.mark.parametrize(
    ("machines", "at_once", "clients", "threads", "expected"),
    [
        ([16], 1, 4, None, (1, 4)),
        ([16], 2, 4, None, (1, 4)),
        ([16], 8, 4, None, (1, 2)),
        ([16], 99, 4, None, (1, 2)),  # there are only eight runs
        ([16], 2, 4, 4, (4, 2)),
        ([16], 8, 4, 4, (4, 1)),
        ([8, 8], 3, 9, None, (1, 4)),  # not 16 // 3, of which a machine would hold only one
    ],
)
def test_cores_are_divided_and_settled_threads_kept(
    tmp_path, machines, at_once, clients, threads, expected
):
    pending = [Pending(trial, clients, threads) for trial in trials(tmp_path, SWEEP).values()]
    jobs = divide_cores(pending, machines, at_once)

    assert {(job.threads, job.processes) for job in jobs} == {expected}
