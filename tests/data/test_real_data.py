"""The right values are those published with each data set."""

import pytest

from feddet.data.inspection import inspect
from feddet.data.plan import plan_data
from feddet.data.reading import read_dataset
from feddet.errors import FeddetError
from tests.data.folders import config

pytestmark = pytest.mark.slow


# The box on each image and the number of images, or the error.
BLOCK = (40, 30, 80, 90)
AWKWARD = {
    "coco-boxes-in-fractions": "every bbox is within 0 to 1, and so is not in pixels",
    "coco-names-match-no-image": "3 images are here, but no name .* shot_000.png.* frames/000.jpg",
    "cvat-xml": (BLOCK, 3),
    "dota-text": "these are DOTA labels",
    "exif-upright-boxes-stored-size": ((12, 16, 48, 48), 3),
    "image-name-with-two-suffixes": (BLOCK, 6),
    "keypoint-rows-taken-for-polygons": ((96, 72, 128, 96), 3),
    "keypoint-rows-with-visibility": ((96, 72, 128, 96), 3),
    "labelme-json": (BLOCK, 3),
    "open-images-csv": (BLOCK, 3),
    "rotated-box-coco": ((70, 10, 90, 110), 3),
    "rotated-box-voc": ((70, 10, 90, 110), 3),
    "splits-get-different-class-lists": "train and val would number their classes differently",
    "tensorflow-csv": (BLOCK, 3),
    "training-plots-become-images": (BLOCK, 6),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_labels(shared_data, case):
    path = shared_data("awkward-inputs") / case / "data"
    if isinstance(AWKWARD[case], str):
        with pytest.raises(FeddetError, match=AWKWARD[case]):
            read_dataset(path).problems.raise_fatal(path)
        return
    corners, images = AWKWARD[case]
    dataset = read_dataset(path)
    found = [[(box.name, box[1:5]) for box in record.boxes] for record in dataset.records]
    assert found == [[("crate", pytest.approx(corners))]] * images
    warned = {
        "training-plots-become-images": ["runs/detect"],
        "keypoint-rows-taken-for-polygons": ["labels/a.txt"],  # Three rows are too few to be sure.
    }
    assert [p.file for p in dataset.problems] == warned.get(case, [])


def test_kitti_labels(shared_data):
    found = inspect(shared_data("kitti-labels"))
    assert (found.format, found.images, found.ignore_regions) == ("kitti", 7481, 11295)
    assert found.classes == {
        "Car": 28742,
        "Van": 2914,
        "Truck": 1094,
        "Pedestrian": 4487,
        "Person_sitting": 222,
        "Cyclist": 1627,
        "Tram": 511,
        "Misc": 973,
    }
    assert found.splits == {
        "random_train": 5985,
        "random_val": 1496,
        "drives_train": 3712,
        "drives_val": 3769,
    }
    missing, *thin = found.problems
    assert "images are missing" in missing.message
    assert ["under one pixel" in problem.message for problem in thin] == [True] * 3


@pytest.mark.parametrize(
    ("name", "format", "images", "boxes"),
    [
        ("kitti-sequence", "kitti", 31, None),
        ("gtsrb-sample", "gtsrb", 4974, 4974),
        ("roboflow-yolo", "yolo", 20, 44),
        ("labelimg-voc", "voc", 20, 21),
    ],
)
def test_counts(shared_data, name, format, images, boxes):
    found = inspect(shared_data(name), decode=True)
    assert (found.format, found.images, found.problems) == (format, images, [])
    assert boxes in (None, found.boxes)
    assert len(plan_data(config(shared_data(name))).shares) == 2


@pytest.mark.parametrize(
    ("clients", "sizes"),
    [(2, {"truck": (784, 831), "cyclist": (849, 1220)}), (1, {"client-1": (1673, 2146)})],
)
def test_kitti_specialists(shared_data, clients, sizes):
    path = shared_data("kitti-640")
    plan = plan_data(config(path, "class-exclusive", clients, classes=["Truck", "Cyclist"]))
    assert len(plan.validation) == 444
    assert sizes == {
        name: (len(share.train), sum(len(sample.annotations.labels) for sample in share.train))
        for name, share in plan.shares.items()
    }


def test_gtsrb_is_held_out_by_track(shared_data):
    plan = plan_data(config(shared_data("gtsrb-sample"), clients=1))
    train, held_out = plan.shares["client-1"].train, plan.validation
    assert len(train) + len(held_out) == 3921
    tracks = [
        {(s.image.parent, s.image.name[:5]) for s in samples} for samples in (train, held_out)
    ]
    assert not tracks[0] & tracks[1]
    assert len({sample.annotations.labels[0] for sample in held_out}) == len(plan.classes) == 43
