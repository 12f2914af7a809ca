"""Each mistake gets one clear line, no traceback, and overwrites nothing."""

import shutil

import pytest

import feddet
from feddet.data.scenes import generate
from tests.support.processes import TINY, Federation, command, set_options


@pytest.fixture
def data(tmp_path):
    return shutil.copytree(generate(8, 0), tmp_path / "data")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refusal(tmp_path, data, *arguments, out="run"):
    before = contents(tmp_path)
    done = command("run", "--data", data, "--out", tmp_path / out, *set_options(TINY), *arguments)

    errors = [
        line
        for line in done.stderr.splitlines()
        if not line.startswith(("training images", "method:", "secure aggregation:", "model:"))
    ]
    assert (done.returncode, done.stdout, len(errors)) == (1, "", 1), done.stderr
    assert errors[0].startswith("error: ")
    assert contents(tmp_path) == before
    return errors[0]


def test_a_bad_key(tmp_path, data):
    assert "did you mean train.epochs?" in refusal(tmp_path, data, "--set", "train.epoch=2")


def test_an_unknown_recipe(tmp_path, data):
    assert "did you mean kitti-specialists?" in refusal(tmp_path, data, "kitti-specialist")


def test_a_missing_folder(tmp_path):
    assert str(tmp_path / "nowhere") in refusal(tmp_path, tmp_path / "nowhere")


def test_a_malformed_label_line(tmp_path, data):
    label = min(data.rglob("*.txt"))
    label.write_text("0 0.5 0.5 0.2 0.2\n0 0.5 half 0.2 0.2\n")

    assert f"{label.name} line 2" in refusal(tmp_path, data)


@pytest.mark.parametrize("kept_bytes", [10, 2000], ids=["no header", "cut short"])
def test_an_unreadable_image(tmp_path, data, kept_bytes):
    image = min(path for path in data.rglob("*.*g") if "train" in path.parts)
    image.write_bytes(image.read_bytes()[:kept_bytes])

    assert image.name in refusal(tmp_path, data)


def test_an_empty_partition(tmp_path, data):
    assert "partition.clients" in refusal(tmp_path, data, "--set", "partition.clients=30")


def test_a_bad_address(tmp_path, data):
    assert "is not an address" in refusal(tmp_path, data, "--listen", "host:port")


def test_a_folder_that_holds_another_run(tmp_path, data):
    feddet.init(TINY | {"seed": 5}, tmp_path / "run", data=data, quiet=True)

    assert "holds another run (seed is 5 there and 6 here)" in refusal(
        tmp_path, data, "--set", "seed=6"
    )


def test_a_folder_that_holds_a_run_on_other_labels(tmp_path, data):
    feddet.init(TINY, tmp_path / "run", data=data, quiet=True)
    min(data.rglob("*.txt")).write_text("0 0.5 0.5 0.2 0.2\n")

    assert "differ from those that the run was set up with" in refusal(tmp_path, data)


def test_a_folder_that_holds_something_else(tmp_path, data):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/config.yaml").write_text("mine")

    assert "is not empty" in refusal(tmp_path, data)


def test_a_folder_inside_the_data(tmp_path, data):
    assert "inside the data set" in refusal(tmp_path, data, out="data/run")


def test_data_that_has_only_moved_is_the_same_run(tmp_path, data):
    run = feddet.init(TINY, tmp_path / "run", data=data, quiet=True)
    moved = data.rename(tmp_path / "moved")

    feddet.init(TINY, run, data=moved, quiet=True)

    assert f"path: {moved}" in (run / "config.yaml").read_text()


def test_a_folder_beside_the_data_sets_own_yaml(tmp_path, data):
    assert "inside the data set" in refusal(tmp_path, data / "data.yaml", out="data/runs/first")


def test_an_existing_empty_folder_becomes_private(tmp_path):
    (tmp_path / "run").mkdir(mode=0o755)

    assert feddet.init(TINY, tmp_path / "run", quiet=True).stat().st_mode & 0o777 == 0o700


@pytest.mark.slow
@pytest.mark.parametrize(("service", "folder"), [("evaluator", "evaluator"), ("client", "clients")])
def test_a_service_that_is_given_other_data(tmp_path, service, folder):
    with Federation(tmp_path) as federation:
        federation.aggregator()
        other = ("--data", generate(TINY["data.generated_scenes"], 1))
        done = command(service, federation.run / folder, "--aggregator", federation.address, *other)

    assert done.returncode == 1
    assert "differ from those that the run was set up with" in done.stderr
