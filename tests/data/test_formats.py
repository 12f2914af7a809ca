import json
import re

import cv2
import numpy as np
import pytest
from PIL import Image

from feddet.data import limits
from feddet.data.images import load_image
from feddet.data.reading import read_dataset
from feddet.errors import FeddetError
from tests.data.folders import (
    GTSRB_HEADER,
    IMAGE,
    OPEN_IMAGES_HEADER,
    TENSORFLOW_HEADER,
    bdd_labels,
    coco,
    cvat,
    encoded,
    kitti,
    kitti_frames,
    label_studio,
    label_studio_result,
    labelme,
    voc,
    write,
)

# Each layout holds one cone at (20, 10, 60, 50) on a 200×100 image.
YOLO = "0 0.2 0.3 0.2 0.4\n"
NAMED = {"a.png": IMAGE, "classes.txt": "cone\n"}
SEEN = {"a.png": IMAGE}
TENSORFLOW = TENSORFLOW_HEADER + "a.png,200,100,cone,20,10,60,50\n"
DOTA = "imagesource:GoogleEarth\ngsd:0.5\n20 10 60 10 60 50 20 50 cone 0\n"
VISDRONE = "20,10,40,40,1,4,0,0\n"
OUTLINE = [[20, 10], [60, 50], [30, 20]]
LAYOUTS = {
    "yolo flat": (NAMED | {"a.txt": YOLO}, None),
    "yolo windows text": (NAMED | {"a.txt": "\ufeff0.0\t0.2 0.3 0.2 0.4 \r\n\r\n"}, None),
    "yolo polygon": (NAMED | {"a.txt": "0 0.1 0.1 0.3 0.2 0.2 0.5"}, None),
    "yolo pose": (
        SEEN | {"a.txt": "0 .2 .3 .2 .4 .9 .9", "data.yaml": "names: [cone]\nkpt_shape: [1, 2]"},
        None,
    ),
    "yolo gapped ids": (SEEN | {"a.txt": "7" + YOLO[1:], "d.yml": "names: {1: x, 7: cone}"}, None),
    "yolo label studio": (
        {"images/1f-a.PNG": IMAGE, "labels/1F-A.TXT": YOLO, "classes.txt": "cone"}
        | {"notes.json": '{"categories": [{"id": 0, "name": "cone"}]}'},
        None,
    ),
    "yolo windows paths": (
        {"images/one/a.png": IMAGE, "labels/one/a.txt": YOLO}
        | {"data.yaml": "path: D:\\x\nval: D:\\x\\Images\\one\nnames:\n  0: cone"},
        "val",
    ),
    "yolo list in yaml": (
        {"images/a.png": IMAGE, "labels/a.txt": YOLO, "part1.txt": "./images/a.png"}
        | {"data.yaml": "train: [/home/x/part1.txt]\nnames: [cone]"},
        "train",
    ),
    "yolo darknet": (
        {"obj/a.jpg": IMAGE, "obj/a.txt": YOLO, "obj.names": "cone", "valid.txt": "data/obj/a.jpg"},
        "val",
    ),
    "yolo unusual folders": ({"x/a.png": IMAGE, "y/a.txt": YOLO, "y/classes.txt": "cone"}, None),
    "yolo named as a list": ({"test.png": IMAGE, "test.txt": YOLO, "classes.txt": "cone"}, None),
    "yolo system files": (
        NAMED | {"a.txt": YOLO, "._a.txt": b"\xff", "__MACOSX/a.png": b"", "Thumbs.db": b""},
        None,
    ),
    "kitti with calibration": (
        {"training/image_2/0.png": IMAGE, "training/label_2/0.txt": kitti("cone")}
        | {"training/calib/0.txt": "P0: 1 2 3"},
        "train",
    ),
    "kitti tracking": (
        {"image_02/0001/000004.png": IMAGE, "label_02/0001.txt": "4 0 " + kitti("cone")},
        None,
    ),
    "coco": ({"val2017/a.png": IMAGE, "annotations/instances_val2017.json": coco()}, "val"),
    "coco cvat": (
        {"images/default/a.png": IMAGE, "annotations/instances_default.json": coco()},
        None,
    ),
    "coco windows path": ({"images/a.png": IMAGE, "result.json": coco("C:\\x\\A.png")}, None),
    "coco ids as text": (SEEN | {"x.json": coco(image_id="3", category_id="7")}, None),
    "coco polygon": (
        SEEN | {"x.json": coco(bbox=[], segmentation=[[20, 10, 60, 50, 30, 20]])},
        None,
    ),
    "voc": (
        {"JPEGImages/a.jpg": IMAGE, "Annotations/a.xml": voc()}
        | {"ImageSets/Main/train.txt": "a", "ImageSets/Main/cone_val.txt": "a  1"},
        "train",
    ),
    "voc stale file name": (SEEN | {"a.xml": voc(filename="old.png", size=(0, 0))}, None),
    "voc other file name": (SEEN | {"annotations/1.xml": voc()}, None),
    "voc in fractions": (SEEN | {"a.xml": voc(box=(0.1, 0.1, 0.3, 0.5))}, None),
    "voc two suffixes": ({"a.webp.png": IMAGE, "a.webp.xml": voc(filename="")}, None),
    "voc from labelme's web tool": (
        SEEN
        | {
            "a.xml": "<annotation><object><name>x</name><deleted>1</deleted></object><object>"
            "<name>cone</name><polygon><username>x</username>"
            + "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in OUTLINE)
            + "</polygon></object></annotation>"
        },
        None,
    ),
    "yolo two suffixes": ({"a.jpg.png": IMAGE, "a.jpg.txt": YOLO, "classes.txt": "cone"}, None),
    "yolo whole image name": (NAMED | {"a.png.txt": YOLO}, None),
    "yolo list of two suffixes": (
        {"a.jpg.png": IMAGE, "a.jpg.txt": YOLO, "classes.txt": "cone", "val.txt": "a.jpg"},
        "val",
    ),
    "coco of converted images": ({"a.jpg.png": IMAGE, "x.json": coco("a.jpg")}, None),
    "cvat": ({"images/a.png": IMAGE, "annotations.xml": cvat()}, None),
    "cvat project": (
        {"images/Validation/a.png": IMAGE, "annotations.xml": cvat(more='subset="Validation"')},
        "val",
    ),
    "cvat polygons of one object": (
        SEEN
        | {
            "annotations/x.xml": cvat(
                '<polygon label="cone" group_id="1" points="20,10;30,20;25,30"/><tag label="day"/>'
                '<mask label="cone" group_id="1" left="50" top="40" width="10" height="10"/>'
            )
        },
        None,
    ),
    "cvat ellipse": (
        SEEN | {"a.xml": cvat('<ellipse label="cone" cx="40" cy="30" rx="20" ry="20"/>')},
        None,
    ),
    "labelme": (SEEN | {"a.json": labelme(imagePath="old.png")}, None),
    "labelme elsewhere": (
        {"val/x/a.png": IMAGE, "val/y/1.json": labelme(imagePath="..\\x\\a.png")},
        "val",
    ),
    "labelme circle": (
        SEEN | {"a.json": labelme({"shape_type": "circle", "points": [[40, 30], [52, 46]]})},
        None,
    ),
    "labelme polygons of one object": (
        SEEN
        | {
            "a.json": labelme(
                {"shape_type": "polygon", "group_id": 0, "points": [[20, 10], [30, 20], [25, 30]]},
                {"shape_type": None, "group_id": 0, "points": [[60, 50], [50, 40], [55, 30]]},
            )
        },
        None,
    ),
    "csv tensorflow": ({"images/a.png": IMAGE, "data/train_labels.csv": TENSORFLOW}, "train"),
    "csv from a spreadsheet": (
        SEEN
        | {
            "x.CSV": "\ufeffMy boxes;;\r\n\r\nLabel;X Min;Y Min;X Max;Y Max;Image;\r\n;;\r\n"
            '"cone"; 20,0;10;60;50,0;a.png;\r\n'
        },
        None,
    ),
    "csv with the box's own size": (
        SEEN | {"x.csv": TENSORFLOW_HEADER + "a.png,40,40,cone,20,10,60,50"},
        None,
    ),
    "csv in fractions": (
        SEEN | {"x.csv": TENSORFLOW_HEADER + "a.png,200,100,cone,.1,.1,.3,.5"},
        None,
    ),
    "csv with quoted decimal commas": (
        SEEN | {"x.csv": OPEN_IMAGES_HEADER + 'a.png,x,cone,1,"0,100","0,3","0,1","0,5",0'},
        None,
    ),
    "csv with a title above its class names": (
        SEEN
        | {"x.csv": OPEN_IMAGES_HEADER + "a,x,/m/01,1,.1,.3,.1,.5,0"}
        | {"classes.csv": "Our classes\nName,Id\ncone,/m/01"},
        None,
    ),
    "csv open images": (
        {"validation/a.png": IMAGE, "class-descriptions-boxable.csv": "/m/01,cone\n/m/02,cube"}
        | {"validation-annotations-bbox.csv": OPEN_IMAGES_HEADER + "a,x,/m/01,1,.1,.3,.1,.5,-1"},
        "val",
    ),
    "label-studio upload": (SEEN | {"project-3-at-2026.json": label_studio()}, None),
    "label-studio renamed upload": (
        {"a (1).png": IMAGE, "x.json": label_studio(image="/data/upload/3/0a1b2c3d-a_1.png")},
        None,
    ),
    "label-studio local file": (
        {"my bbox/a.png": IMAGE, "x.json": label_studio(image="/data/local-files/?d=x%5Ca.png")},
        None,
    ),
    "label-studio signed url": (
        SEEN | {"x.json": label_studio(image="https://example.com/x/a.png?signature=1.2")},
        None,
    ),
    "label-studio polygon": (
        SEEN | {"x.json": label_studio(points=[[x / 2, y] for x, y in OUTLINE], x=None)},
        None,
    ),
    "label-studio separate labels": (
        SEEN
        | {
            "x.json": label_studio(
                {
                    "result": [
                        label_studio_result(rectanglelabels=None),
                        label_studio_result() | {"value": {"labels": ["cone"]}},
                        {"type": "relation", "from_id": "r1", "to_id": "r1"},
                    ]
                },
                {"result": [], "was_cancelled": True},
            )
        },
        None,
    ),
    "label-studio minimal": (
        SEEN | {"x.json": json.dumps([{"image": "a.png", "x": [label_studio_result()["value"]]}])},
        None,
    ),
    "bdd100k": (
        {"images/100k/val/a.png": IMAGE}
        | {"labels/det_20/det_val.json": json.dumps([{"name": "a.png", "labels": bdd_labels()}])},
        "val",
    ),
    "bdd100k file for each image": (
        {"images/100k/train/a.png": IMAGE}
        | {
            "labels/100k/train/a.json": json.dumps(
                {"name": "a", "frames": [{"timestamp": 10000, "objects": bdd_labels()}]}
            )
        },
        "train",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, layout):
    files, split = LAYOUTS[layout]
    dataset = read_dataset(write(tmp_path, files))
    [record] = dataset.records
    [box] = record.boxes
    assert (dataset.format, box.name) == (layout.split()[0], "cone")
    assert box[1:5] == pytest.approx((20, 10, 60, 50))
    assert list(dataset.splits) == ([split] if split else [])
    assert {problem.kind for problem in dataset.problems} <= {"classes with no boxes"}


BOMB = '<!DOCTYPE a [<!ENTITY x "xx"><!ENTITY y "&x;&x;">]><annotation>&y;</annotation>'
FAULTS = [
    (
        NAMED | {"a.txt": YOLO + "7 .5 .5 .1 .1"},
        "a.txt line 2: class 7, but classes.txt names only 1",
    ),
    (NAMED | {"a.txt": "1 .5 .5 .1 .1"}, "if the ids start at 1"),
    (NAMED | {"a.txt": "0 40 30 40 40"}, "a.txt line 1: 40 is not a fraction"),
    (NAMED | {"a.txt": "0 0,5 0,5 0,1 0,1"}, "write decimals with a point"),
    (NAMED | {"a.txt": "0 nan .5 .1 .1"}, "a.txt line 1: expected numbers"),
    (NAMED | {"a.txt": "0 .5 .5"}, "a.txt line 1: expected `class x y width height`"),
    (NAMED | {"a.txt": YOLO.encode("utf-16")}, "a.txt line 1: not UTF-8"),
    (NAMED | {"a.txt": YOLO * (limits.BOXES_PER_IMAGE + 1)}, "a.txt: past the limit"),
    (NAMED | {"a.txt": YOLO, "a.jpg": IMAGE}, "could be any of a.jpg, a.png"),
    (NAMED | {"a.txt": YOLO, "a.png": b"<html>"}, "a.png: cannot read the image"),
    (SEEN | {"a.txt": YOLO, "data.yaml": "names: [a\nnc: 1"}, "data.yaml line 2: not valid YAML"),
    (SEEN | {"a.txt": YOLO, "data.yaml": "names: " + "[" * 9999}, "data.yaml: not valid YAML"),
    (SEEN | {"a.txt": kitti("Car") + "Car 0 0"}, "a.txt line 2: 3 fields"),
    (SEEN | {"a.xml": BOMB}, "a.xml: declares XML entities"),
    (SEEN | {"a.xml": voc()[:-3]}, "a.xml line 7: not valid XML"),
    (SEEN | {"a.xml": voc(box=(1, 2, "", 4))}, "a.xml line 5: an <object> needs"),
    (SEEN | {"a.xml": voc(size=(100, 100))}, "a.png is 200×100, not 100×100"),
    (SEEN | {"x.json": coco(category_id=8)}, "annotations[0]: category_id '8' is not in"),
    (SEEN | {"x.json": coco(bbox=[1, 2, None, 4])}, "annotations[0].bbox"),
    (SEEN | {"x.json": coco()[:-1]}, "x.json line 1: not valid JSON"),
    (SEEN | {"x.json": coco(), "y.json": coco(bbox=[1, 1, 5, 5])}, "other labels in x.json"),
    (SEEN | {"x.json": coco(categories=[{"id": 7, "name": "a\0"}])}, "control character"),
    (SEEN | {"GT.csv": GTSRB_HEADER + "a.png;200;100;1;1;9;9;43"}, "GT.csv line 2: ClassId 43"),
    (SEEN | {"x.json": coco(bbox=[0.1, 0.1, 0.2, 0.4])}, "every bbox is within 0 to 1"),
    (SEEN | {"x.json": coco(bbox=[40, 30, 40, 40, 15])}, "five numbers is a rotated box"),
    (SEEN | {"x.json": coco("b.png")}, "labels for b.png, and the first image is a.png"),
    (NAMED | {"labels/b.txt": YOLO}, "labels for labels/b.txt, and the first image is a.png"),
    (SEEN | {"x.csv": TENSORFLOW.replace("a.png", "b")}, "labels for b, and the first image"),
    (NAMED | {"a.txt": "0 .1 .1 .2 .9 .9 .9 .1"}, "keypoints need `kpt_shape`"),
    (SEEN | {"x.xml": cvat('<box label="cone" xtl="1"/>')}, "x.xml line 4: <box> needs xtl, ytl"),
    (SEEN | {"a.json": labelme({"points": [[1, None]]})}, "shapes[0].points[0][1]"),
    (SEEN | {"a.json": labelme(), "b.json": "", "b.png": IMAGE}, "b.json line 1: not valid JSON"),
    (SEEN | {"x.csv": TENSORFLOW + "a.png,200,100,cone,1,,2,3"}, "line 3: no value for ymin"),
    (SEEN | {"x.csv": TENSORFLOW.replace("60", '"1,060"')}, "write decimals with a point"),
    (SEEN | {"x.csv": "image,x1,y1,x2,y2\na.png,1,1,5,5"}, "line 1: the header lacks class"),
    (SEEN | {"x.json": label_studio(x=None)}, "a.png: a region has no position or outline"),
    (SEEN | {"x.json": label_studio(x=None, rle=[1])}, "a brush's mask is not read"),
    (SEEN | {"x.json": json.dumps([{"labels": bdd_labels()}] * 2)}, "frames[0] needs the `name`"),
]


@pytest.mark.parametrize(("files", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_a_fault_is_one_error(tmp_path, files, message):
    [error] = [p for p in read_dataset(write(tmp_path, files)).problems if p.fatal]
    assert message in str(error)


@pytest.mark.parametrize(
    ("given", "repaired", "word"),
    [
        ([(-5, 10, 210, 50)], [(0, 10, 200, 50)], "cut"),
        ([(60, 50, 20, 10)], [(20, 10, 60, 50)], "swapped"),
        ([(199.5, 10, 199.5, 50)], [(199, 10, 200, 50)], "under one pixel"),
        ([(300, 10, 400, 50)], [], "outside"),
        ([(20, 10, 60, 50)] * 2, [(20, 10, 60, 50)], "twice"),
    ],
)
def test_repairs_are_reported(tmp_path, given, repaired, word):
    labels = "".join(kitti("Car", box) for box in given)
    dataset = read_dataset(write(tmp_path, SEEN | {"a.txt": labels}))
    assert [box[1:5] for box in dataset.records[0].boxes] == repaired
    [problem] = dataset.problems
    assert (problem.file, problem.line, problem.fatal) == ("a.txt", len(given), False)
    assert word in problem.message


def test_boxes_follow_a_resized_image(tmp_path):
    dataset = read_dataset(write(tmp_path, SEEN | {"a.xml": voc(size=(400, 200))}))
    assert dataset.records[0].boxes[0][1:5] == (10, 5, 30, 25)


@pytest.mark.parametrize("orientation", range(5, 9))
def test_boxes_drawn_on_unturned_pixels_still_cover_their_object(tmp_path, orientation):
    stored = np.zeros((100, 200), np.uint8)
    stored[10:50, 20:70] = 255
    image = encoded(Image.fromarray(stored), orientation=orientation)
    dataset = read_dataset(write(tmp_path, {"a.png": image, "a.xml": voc(box=(20, 10, 70, 50))}))
    ys, xs, _ = load_image(tmp_path / "a.png").nonzero()
    assert dataset.records[0].boxes[0][1:5] == (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1)


def test_nothing_in_a_yaml_file_runs(tmp_path):
    touch = f"touch {tmp_path}/ran"
    text = f"names: [no]\ndownload: {touch}\nx: !!python/object/apply:os.system ['{touch}']"
    dataset = read_dataset(write(tmp_path, SEEN | {"a.txt": YOLO, "data.yaml": text}))
    assert dataset.classes == ["no"]
    assert not (tmp_path / "ran").exists()


def test_labels_never_take_a_namesake_from_another_split(tmp_path):
    files = {"classes.txt": "cone", "train/labels/b.txt": YOLO, "val/images/b.png": IMAGE}
    files |= {"train/images/a.png": IMAGE, "train/labels/a.txt": YOLO, "spare/c.png": IMAGE}
    files |= {"val/images/a.png": IMAGE, "val/labels/a.txt": ""}
    dataset = read_dataset(write(tmp_path, files))
    boxes = {record.image: len(record.boxes) for record in dataset.records}
    assert boxes == {"train/images/a.png": 1, "val/images/a.png": 0, "val/images/b.png": 0}
    reported = {problem.file for problem in dataset.problems}
    assert reported == {"train/labels/b.txt", "val/images/b.png", "spare/c.png"}


def test_each_site_in_a_tree_numbers_its_own_classes(tmp_path):
    files = {}
    for site, names in {"x": "cone\ncube", "y": "cube\ncone"}.items():
        files |= {f"{site}/a.png": IMAGE, f"{site}/a.txt": YOLO, f"{site}/classes.txt": names}
    records = read_dataset(write(tmp_path, files)).records
    assert [record.boxes[0].name for record in records] == ["cone", "cube"]


def test_coco_subsets_with_the_same_file_names(tmp_path):
    files = {"images/Train/a.png": IMAGE, "annotations/instances_Train.json": coco()}
    files |= {"images/Val/a.png": IMAGE, "annotations/instances_Val.json": coco(iscrowd=1)}
    dataset = read_dataset(write(tmp_path, files))
    assert dataset.splits == {"train": {"images/Train/a.png"}, "val": {"images/Val/a.png"}}
    assert [record.boxes[0].ignored for record in dataset.records] == [False, True]
    assert list(read_dataset(tmp_path / "annotations/instances_Val.json").splits) == ["val"]


def test_roboflows_parent_category_is_not_a_class(tmp_path):
    categories = [
        {"id": 0, "name": "things", "supercategory": "none"},
        {"id": 7, "name": "cone", "supercategory": "things"},
    ]
    files = SEEN | {"_annotations.coco.json": coco(categories=categories)}
    assert read_dataset(write(tmp_path, files)).classes == ["cone"]


def test_gtsrb_from_kaggle(tmp_path):
    header = "Width,Height,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2,ClassId,Path\n"
    frame = "Train/14/00014_00003_00029.png"
    files = {"Train.csv": f"{header}200,100,20,10,60,50,14,{frame}", frame: IMAGE}
    files |= {"Test.csv": f"{header}200,100,1,1,9,9,2,Test/00000.png", "Test/00000.png": IMAGE}
    files |= {"Meta.csv": "Path,ClassId,ShapeId\nMeta/14.png,14,3", "Meta/14.png": IMAGE}
    dataset = read_dataset(write(tmp_path, files))
    assert dataset.splits == {"train": {frame}, "test": {"Test/00000.png"}}
    assert dataset.records[1].boxes[0][:5] == ("stop", 20, 10, 60, 50)
    assert dataset.records[1].group == "Train/14/00014_00003"


def test_kittis_test_list_is_not_its_training_frames(tmp_path):
    files = kitti_frames({f"00000{n}": ["Car"] for n in range(2)}, "training/")
    files |= {"ImageSets/train.txt": "000000", "ImageSets/val.txt": "000001"}
    files |= {"ImageSets/test.txt": "000000\n000001", "testing/000000.png": IMAGE}
    files |= {"mapping/train_rand.txt": "2,1", "mapping/train_mapping.txt": "d one 5\nd two 9"}
    dataset = read_dataset(write(tmp_path, files))
    assert dataset.splits == {"train": {"training/000000.png"}, "val": {"training/000001.png"}}
    assert [record.group for record in dataset.records] == ["two", "one"]


def test_a_yaml_file_may_point_elsewhere(tmp_path):
    files = {"sets/x/images/v/a.png": IMAGE, "sets/x/labels/v/a.txt": YOLO}
    files |= {"cfg/x.yaml": "path: ../sets/x\nval: images/v\nnames: [cone]"}
    dataset = read_dataset(write(tmp_path, files) / "cfg/x.yaml")
    assert (dataset.classes, dataset.splits) == (["cone"], {"val": {"images/v/a.png"}})


def boxes_of(root, files):
    dataset = read_dataset(write(root, files))
    dataset.problems.raise_fatal(root)
    return {r.image: [(*box[:5], box.ignored) for box in r.boxes] for r in dataset.records}


@pytest.mark.parametrize("degrees", [90, 30, -20, 200.5])
def test_rotated_boxes_in_every_format(tmp_path, degrees):
    # OpenCV is the oracle. Its first corner after the bottom left one is the top left.
    points = cv2.boxPoints(((100, 50), (60, 20), degrees)).astype(float)
    x, y = points[1]
    flat = voc(box=(70, 40, 130, 60))
    attribute = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
    turned = f"<cx>100</cx><cy>50</cy><w>60</w><h>20</h><angle>{np.radians(degrees)}</angle>"
    corners = " ".join(map(str, (points / (200, 100)).ravel()))
    every = [
        {"x.json": coco(bbox=[70, 40, 60, 20], attributes={"rotation": degrees})},
        {"x.json": coco(bbox=[100, 50, 60, 20, degrees], segmentation=[points.ravel().tolist()])},
        *(
            {"a.xml": flat.replace("</object>", f"<attributes>{written}</attributes></object>")}
            for written in (attribute, f"occluded=no, rotation={degrees}")
        ),
        {"a.xml": re.sub("<bndbox>.*</bndbox>", f"<robndbox>{turned}</robndbox>", flat)},
        {
            "x.xml": cvat(
                f'<box label="x" xtl="70" ytl="40" xbr="130" ybr="60" rotation="{degrees}"/>'
            )
        },
        {"a.json": labelme({"shape_type": "oriented_rectangle", "points": points.tolist()})},
        {"x.json": label_studio(x=x / 2, y=y, width=30, height=20, rotation=degrees)},
        {"a.txt": f"0 {corners}"},
    ]
    for index, files in enumerate(every):
        [box] = boxes_of(tmp_path / str(index), SEEN | files)["a.png"]
        assert box[1:5] == pytest.approx([*points.min(0), *points.max(0)], abs=1e-3), files


def test_a_rotated_ellipse(tmp_path):
    points = cv2.ellipse2Poly((100_000, 50_000), (30_000, 10_000), 30, 0, 360, 1) / 1000
    for name, text in {
        "x.xml": cvat('<ellipse label="x" cx="100" cy="50" rx="30" ry="10" rotation="30"/>'),
        "x.json": label_studio(x=50, y=50, radiusX=15, radiusY=10, rotation=30),
    }.items():
        [box] = boxes_of(tmp_path / name, SEEN | {name: text})["a.png"]
        assert box[1:5] == pytest.approx([*points.min(0), *points.max(0)], abs=0.01)


@pytest.mark.parametrize(
    ("contributor", "annotation", "upright"),
    [
        ("Label Studio", {}, (20, 10, 60, 50)),
        # It scales a polygon's percentages by the stored size.
        ("Label Studio", {"segmentation": [[20, 10, 60, 50, 30, 20]]}, (10, 20, 30, 100)),
        ("another tool", {"bbox": [20, 110, 40, 40]}, (20, 110, 60, 150)),
    ],
)
def test_upright_boxes_under_a_stored_size(tmp_path, contributor, annotation, upright):
    document = json.loads(coco(**annotation)) | {"info": {"contributor": contributor}}
    files = {"a.png": encoded(Image.new("L", (200, 100)), orientation=6)}
    [box] = boxes_of(tmp_path, files | {"result.json": json.dumps(document)})["a.png"]
    assert box[1:5] == upright


def yolo_rows(rows):
    return "".join(f"0 {' '.join(map(str, row))}\n" for row in rows)


@pytest.mark.parametrize("visibility", [[], [2], [1], [0.83]])
@pytest.mark.parametrize("count", [1, 2, 4, 5, 17])
def test_keypoints_need_no_kpt_shape(tmp_path, count, visibility):
    rng = np.random.default_rng(count)
    sizes = rng.uniform(0.05, 0.3, (30, 2))
    centres = rng.uniform(sizes / 2, 1 - sizes / 2)
    rows = []
    for centre, size in zip(centres, sizes, strict=True):
        points = [
            [*(centre + size * rng.uniform(-0.55, 0.55, 2)), *visibility] for _ in range(count)
        ]
        rows.append([*centre, *size, *np.ravel([p * np.array(rng.random() > 0.1) for p in points])])
    boxes = boxes_of(tmp_path, SEEN | {"a.txt": yolo_rows(rows)})["a.png"]
    right = np.hstack([centres - sizes / 2, centres + sizes / 2]) * (200, 100, 200, 100)
    assert np.array([box[1:5] for box in boxes]) == pytest.approx(right)


@pytest.mark.parametrize("count", [3, 4, 5, 8, 20])
def test_small_polygons_are_not_taken_for_keypoints(tmp_path, count):
    """In the middle of an image, their later points do lie in the first four numbers' box."""
    rng = np.random.default_rng(count)
    angles = np.sort(rng.uniform(0, 2 * np.pi, (30, count)))
    outlines = np.stack([np.cos(angles), np.sin(angles)], -1) * rng.uniform(0.02, 0.1, (30, 1, 2))
    outlines += rng.uniform(0.45, 0.55, (30, 1, 2))
    boxes = boxes_of(tmp_path, SEEN | {"a.txt": yolo_rows(outlines.reshape(30, -1))})["a.png"]
    right = np.hstack([outlines.min(1), outlines.max(1)]) * (200, 100, 200, 100)
    assert np.array([box[1:5] for box in boxes]) == pytest.approx(right, abs=1)


def test_a_few_polygons_are_never_taken_for_keypoints_in_silence(tmp_path):
    rng = np.random.default_rng(0)
    misread = 0
    for index in range(150):
        angles = np.sort(rng.uniform(0, 2 * np.pi, 8)) + rng.uniform(0, 2 * np.pi)
        radii = rng.uniform(0.1, 0.45, 2)
        outline = np.stack([np.cos(angles), np.sin(angles)], -1) * rng.uniform(0.4, 1, (8, 1))
        outline = outline * radii + rng.uniform(radii, 1 - radii)
        files = SEEN | {"a.txt": yolo_rows([outline.ravel()])}
        dataset = read_dataset(write(tmp_path / str(index), files))
        right = np.hstack([outline.min(0), outline.max(0)]) * (200, 100, 200, 100)
        if dataset.records[0].boxes[0][1:5] != pytest.approx(right, abs=1):
            misread += 1
            assert any("read as boxes with keypoints" in p.message for p in dataset.problems)
    assert 0 < misread < 15


@pytest.mark.parametrize(
    "table",
    [
        'filename,class,"size, px",xmin,ymin,xmax,ymax,score\na.png,cone,3,20,10,60,50,70',
        "image,label,x1,y1,x2,y2,x3,y3,x4,y4\na.png,cone,30,10,60,20,50,50,20,40",
    ],
    ids=["a comma in a heading", "four corners"],
)
def test_a_table_with_more_columns(tmp_path, table):
    [box] = boxes_of(tmp_path, SEEN | {"x.csv": table})["a.png"]
    assert box[:5] == ("cone", 20, 10, 60, 50)


def test_a_label_for_a_whole_image_is_no_faulty_region(tmp_path):
    weather = label_studio_result() | {"id": "r2", "type": "choices", "value": {"choices": ["fog"]}}
    files = SEEN | {"x.json": label_studio({"result": [weather, label_studio_result()]})}
    assert [box[0] for box in boxes_of(tmp_path, files)["a.png"]] == ["cone"]


def test_a_name_with_two_suffixes_beside_the_name_with_one(tmp_path):
    files = NAMED | {"a.txt": "", "a.png.png": IMAGE, "a.png.txt": YOLO}
    for root, labels in {"yolo": files, "coco": files | {"x.json": coco("a.png.png")}}.items():
        found = boxes_of(tmp_path / root, labels)
        assert [image for image, boxes in found.items() if boxes] == ["a.png.png"]


def test_splits_and_their_class_lists(tmp_path):
    files = {
        f"{split}/a.{end}": content
        for split in ("train", "val", "test")
        for end, content in (("png", IMAGE), ("txt", YOLO))
    }
    files |= {"train/classes.txt": "cone\ncube"}
    for index, more in enumerate([{"test/classes.txt": "cone\ncube"}, {"classes.txt": "cone"}]):
        found = boxes_of(tmp_path / str(index), files | more)
        assert [box[0] for [box] in found.values()] == ["cone"] * 3
    with pytest.raises(FeddetError, match="train and val would number their classes differently"):
        boxes_of(tmp_path / "above", files | {"x.names": "cube\ncone"})
    with pytest.raises(FeddetError, match="val: has no class names"):
        boxes_of(tmp_path / "beside", files | {"test/classes.txt": "cube\ncone"})


def test_what_tools_write_is_not_data(tmp_path):
    files = {"classes.txt": "cone", "images/train/a.png": IMAGE, "labels/train/a.txt": YOLO}
    empty = ["images/train/night/b.png", "backgrounds/train/c.png"]
    outputs = [
        *("runs/detect/predict/d.png", "yolov5/runs/train/exp2/e.png", "wandb/x/train/f.png"),
        *("mine/train/train_batch0.jpg", "masks/train/a.png", "images/train/vis/g.png"),
    ]
    files |= dict.fromkeys(empty + outputs, IMAGE) | {"runs/detect/predict/labels/d.txt": YOLO}
    files |= {"mine/train/labels/a.txt": YOLO * 2}
    assert boxes_of(tmp_path, files).keys() == {"images/train/a.png", *empty}


def test_two_ways_to_type_an_accent_are_one_class(tmp_path):
    files = SEEN | {"a.json": labelme({"label": "caf\xe9"}, {"label": "cafe\u0301"})}
    assert [box[0] for box in boxes_of(tmp_path, files)["a.png"]] == ["caf\xe9"] * 2
    assert read_dataset(tmp_path).classes == ["caf\xe9"]


def test_cvat_tracks(tmp_path):
    box = '<box frame="{}" outside="{}" xtl="20" ytl="10" xbr="60" ybr="50"/>'
    labels = "<label><name>van</name></label><label><name>day</name><type>tag</type></label>"
    size = "<original_size><width>400</width><height>200</height></original_size>"
    meta = f"<meta><job><stop_frame>2</stop_frame><labels>{labels}</labels></job>{size}</meta>"
    track = f'<track id="0" label="cone">{box.format(1, 0)}{box.format(2, 1)}</track>'
    files = {f"images/frame_00000{frame}.PNG": IMAGE for frame in range(4)}
    files["annotations.xml"] = f"<annotations>{meta}{track}</annotations>"
    assert list(boxes_of(tmp_path, files).values()) == [[], [("cone", 10, 5, 30, 25, False)], []]
    assert read_dataset(tmp_path).classes == ["van", "cone"]


def test_a_part_of_open_images(tmp_path):
    rows = "a,x,/m/01,1,0,1,0,1,1\na,x,/m/02,1,0,1,0,1,0\n"
    rows += "".join(f"{absent},x,/m/01,1,0,1,0,1,0\n" for absent in range(50))
    files = {"boxes.csv": OPEN_IMAGES_HEADER + rows}
    files["oidv7-class-descriptions.csv"] = 'LabelName,DisplayName\n/m/01,Cone\n/m/02,"Cube, red"'
    right = [("Cone", 0, 0, 200, 100, True), ("Cube, red", 0, 0, 200, 100, False)]
    assert boxes_of(tmp_path, SEEN | files) == {"a.png": right}
    dataset = read_dataset(tmp_path / "boxes.csv")
    assert dataset.classes == ["Cone", "Cube, red"]
    assert [p.message for p in dataset.problems] == [
        "left out: labels with no image (50, such as '0')"
    ]


def test_bdd100k_crowds_and_its_two_sets_of_images(tmp_path):
    frames = [
        {"name": "a.png", "labels": bdd_labels(attributes={"crowd": True})},
        {"name": "b.png"},
    ]
    files = dict.fromkeys(["100k/val/a.png", "100k/val/b.png", "10k/val/a.png"], IMAGE)
    found = boxes_of(tmp_path, files | {"det_val.json": json.dumps(frames)})
    assert found == {"100k/val/a.png": [("cone", 20, 10, 60, 50, True)], "100k/val/b.png": []}


@pytest.mark.parametrize(("truth", "name"), [(False, "new"), (True, "old")])
def test_one_of_label_studios_annotations_is_used(tmp_path, truth, name):
    new, old = (
        {"result": [label_studio_result(rectanglelabels=[label])], "updated_at": year}
        for label, year in (("new", "2026"), ("old", "2025"))
    )
    files = SEEN | {"x.json": label_studio(new, old | {"ground_truth": truth})}
    assert [box[0] for box in boxes_of(tmp_path, files)["a.png"]] == [name]


@pytest.mark.parametrize(
    "original",
    [
        {"a.json": labelme()},
        {"x.xml": cvat()},
        {"x.csv": TENSORFLOW},
        {"labelTxt/a.txt": DOTA},
        {"annotations/a.txt": VISDRONE},
    ],
)
def test_a_conversion_is_read_in_place_of_its_original(tmp_path, original):
    files = SEEN | {"labels/a.txt": YOLO, "classes.txt": "converted"} | original
    assert [box[0] for box in boxes_of(tmp_path, files)["a.png"]] == ["converted"]


def test_a_stray_file_does_not_decide_the_format(tmp_path):
    files = {
        f"{n}.{end}": content
        for n in range(3)
        for end, content in (("png", IMAGE), ("json", labelme()))
    }
    assert read_dataset(write(tmp_path, files | {"0.xml": voc()})).format == "labelme"


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("DOTA", {"labelTxt/a.txt": DOTA}),
        ("DOTA", {"a.txt": DOTA.splitlines()[-1]}),
        ("VisDrone", {"annotations/a.txt": VISDRONE}),
        ("VIA", {"x.json": '{"a.png9": {"regions": [{"shape_attributes": {"name": "rect"}}]}}'}),
        ("VIA", {"x.csv": "filename,file_size,region_shape_attributes,region_attributes"}),
    ],
)
def test_formats_that_are_only_named(tmp_path, name, files):
    with pytest.raises(FeddetError, match=f"these are {name} labels.*COCO JSON or YOLO"):
        read_dataset(write(tmp_path, SEEN | files))


def test_a_loop_of_links_is_walked_once(tmp_path):
    (write(tmp_path, NAMED | {"a.txt": YOLO}) / "loop").symlink_to(tmp_path)
    assert len(read_dataset(tmp_path).records) == 1


@pytest.mark.parametrize(
    ("name", "message"), [("gone", "no such folder"), ("a.png", "is a file"), (".", "no labels")]
)
def test_paths_with_no_data_set(tmp_path, name, message):
    with pytest.raises(FeddetError, match=message):
        read_dataset(write(tmp_path, SEEN) / name)
