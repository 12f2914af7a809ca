import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from typer.testing import CliRunner

from feddet.cli.data import app
from feddet.data.inspection import inspect
from feddet.data.plan import plan_data
from feddet.data.splitting import split
from feddet.errors import FeddetError
from tests.data.folders import IMAGE, config, encoded, kitti, kitti_frames, write

FRAMES = {f"cam{n % 2}/{n // 2}": ["Car", "DontCare", "[red]Van"][: n % 4] for n in range(20)}


@pytest.fixture
def data(tmp_path):
    return write(tmp_path / "data", kitti_frames(FRAMES))


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_inspect_counts(data):
    result = run("inspect", data, "--json")
    assert result.exit_code == 0
    assert json.loads(result.stdout) == {
        "format": "kitti",
        "images": 20,
        "boxes": 20,
        "ignore_regions": 10,
        "classes": {"[red]Van": 5, "Car": 15},
        "splits": {},
        "problems": [],
        "pixel_range": None,
    }
    assert "[red]Van" in run("inspect", data).stdout


def test_inspect_lists_every_error_and_fails(data):
    write(data, {"cam0/1.txt": kitti("Car") + "Car 1\nCar 2", "cam1/1.png": b"", "\x1b.png": IMAGE})
    result = run("inspect", data)
    assert result.exit_code == 1
    for place in ("cam0/1.txt line 2:", "cam0/1.txt line 3:", "cam1/1.png:", "\\x1b.png:"):
        assert place in result.stdout


def test_only_decoding_finds_a_truncated_image(data):
    write(data, {"cam0/1.png": IMAGE[:-40]})
    assert inspect(data).trainable
    assert [problem.file for problem in inspect(data, decode=True).problems] == ["cam0/1.png"]


def test_inspect_finds_validation_images_that_training_sees(tmp_path):
    stems = ["train/a", f"train/b.rf.{'0' * 32}", "val/copy", f"val/b.rf.{'1' * 32}", "val/new"]
    files = kitti_frames({stem: ["Car"] for stem in stems})
    for stem, shade in zip(stems, (1, 2, 1, 3, 4), strict=True):
        files[f"{stem}.png"] = encoded(Image.new("L", (200, 100), shade))
    problems = inspect(write(tmp_path, files)).problems
    assert [problem.file for problem in problems] == [f"{stems[3]}.png", "val/copy.png"]
    assert all("train and val overlap" in problem.message for problem in problems)


def test_the_contact_sheet_shows_boxes(data, tmp_path):
    inspect(data, sheet=tmp_path / "sheet.png")
    pixels = np.asarray(Image.open(tmp_path / "sheet.png"))
    assert np.ptp(pixels, axis=2).any()  # The images are black, so any colour is a box.
    with pytest.raises(FeddetError, match="write it elsewhere"):
        inspect(data, sheet=data / "sheet.png")


@pytest.mark.parametrize("by", ["evaluator", "sites"])
def test_written_folders_give_the_same_plan(data, tmp_path, by):
    split(data, tmp_path / "out", config(None, "dirichlet", 3, by=by))
    before = plan_data(config(data, "dirichlet", 3, by=by))
    after = plan_data(config(tmp_path / "out", "folders"))

    def contents(plan):
        sets = [plan.validation, *(x for s in plan.shares.values() for x in (s.train, s.holdout))]
        return [[(sample.image.name, repr(sample.annotations)) for sample in x] for x in sets]

    assert (after.classes, list(after.shares)) == (before.classes, list(before.shares))
    assert contents(after) == contents(before)


def test_split_reports_what_it_wrote(data, tmp_path):
    out = tmp_path / "out"
    result = run("split", data, "--out", out, "--scheme", "group", "--classes", "car", "--json")
    folders = json.loads(result.stdout)["folders"]
    assert sorted(folders) == ["cam0", "cam1", "validation"]
    for name, folder in folders.items():
        [file] = (out / name).glob("*/*.json")
        assert folder["classes"] == {"car": len(COCO(file).getAnnIds(iscrowd=False))}
        assert sum(folder["splits"].values()) == len(list(file.parent.rglob("*.png")))


@pytest.mark.parametrize(("out", "message"), [(".", "not empty"), ("sites", "inside the data set")])
def test_split_never_writes_into_data(data, out, message):
    with pytest.raises(FeddetError, match=message):
        split(data, data / out)
