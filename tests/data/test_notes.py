"""What is said of objects that are too small, of changed data, and of a cache that fails."""

import os

import pytest
from PIL import Image

import feddet
from feddet.config.loading import validate
from feddet.data.plan import plan_again, plan_data, plan_site
from feddet.errors import FeddetError
from tests.data.folders import config, encoded, kitti, kitti_frames, write


def frames(folder, size, side):
    image = encoded(Image.new("1", size))
    boxes = kitti("drone", (10, 10, 10 + side, 10 + side)) + kitti("house", (0, 0, 600, 300))
    return write(
        folder, {f"{n}.{s}": c for n in range(4) for s, c in (("png", image), ("txt", boxes))}
    )


@pytest.mark.parametrize(
    ("size", "side", "usual", "advice"),
    [
        ((3840, 2160), 5, 0.8, "image_size to 3840, or cut"),
        ((3840, 2160), 18, 3.0, "image_size to 1728, or cut"),
        ((12800, 320), 10, 0.5, "640; cut the images into tiles"),
        ((640, 320), 1, 1.0, "check the labels' units"),
    ],
)
def test_inspect_a_run_and_a_site_say_that_objects_are_too_small(
    tmp_path, size, side, usual, advice
):
    [problem] = feddet.inspect(frames(tmp_path, size, side)).problems
    site_notes = plan_site(validate({"classes": ["drone", "house"]}), tmp_path, "depot")[1]
    for said in (problem.message, *map(" ".join, (plan_data(config(tmp_path)).notes, site_notes))):
        assert f"boxes of drone are too small to learn: about {usual} pixels" in said
        assert advice in said


def test_an_inspection_prints_as_one_short_line(tmp_path):
    found = feddet.inspect(frames(tmp_path, (3840, 2160), 5))
    assert repr(found) == "<Inspection: kitti, 4 images, 8 boxes, 2 classes, 0 errors, 1 warnings>"


def test_a_run_names_a_cache_that_it_cannot_use_before_it_builds_a_model(tmp_path, monkeypatch):
    data = frames(tmp_path / "data", (640, 320), 50)
    monkeypatch.setenv("FEDDET_CACHE", str(data / "0.txt/cache"))
    with pytest.raises(FeddetError, match=r"cache folder .*0\.txt/cache.*FEDDET_CACHE"):
        feddet.init({"model.weights": "none"}, tmp_path / "run", data=data)


def test_the_advised_size_is_enough(tmp_path):
    assert feddet.inspect(frames(tmp_path, (3840, 2160), 5), image_size=3840).problems == []
    notes = plan_data(validate({"data.path": tmp_path, "train.image_size": 3840})).notes
    assert "too small" not in " ".join(notes)


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_changed_label_file_is_named(tmp_path, is_removed):
    write(tmp_path, kitti_frames({f"all/{number}": ["Car"] for number in range(6)}))
    for path in (tmp_path, *tmp_path.rglob("*")):
        os.utime(path, (1e9, 1e9))
    sha256 = plan_data(config(tmp_path)).sha256()
    (tmp_path / "all/3.txt").unlink()
    if not is_removed:
        write(tmp_path, {"all/3.txt": kitti("Car", (1, 1, 90, 90))})
    named = f"a file in {tmp_path}/all" if is_removed else f"was to {tmp_path}/all/3.txt"
    with pytest.raises(FeddetError, match=rf"{named}\)\. Restore them, or"):
        plan_again(config(tmp_path), sha256)
