"""Damaged label files are read or clearly refused, in a process with little memory and time."""

import json
import os
import random
import re
import resource
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from feddet.data.inspection import inspect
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
    kitti,
    label_studio,
    labelme,
    voc,
    write,
)

MEMORY_BYTES = 2**30
CPU_SECONDS = 120
YOLO = "0 0.2 0.3 0.2 0.4\n1 0.1 0.1 0.3 0.2 0.2 0.5\n"
YAML = "train: images\nval: [val.txt]\nnc: 2\nnames: {0: cone, 1: &x cube, 2: *x}\n"
STUDIO = {"info": {"contributor": "Label Studio"}}
TURNED = "<robndbox><cx>40</cx><cy>30</cy><w>20</w><h>9</h><angle>1</angle></robndbox>"
SHAPES = (
    '<box label="x" xtl="20" ytl="10" xbr="60" ybr="50" rotation="30"/>'
    '<ellipse label="x" cx="40" cy="30" rx="9" ry="5"/><polygon label="x" points="1,2;9,4;5,8"/>'
)
TRACK = '<track label="x"><box frame="1" outside="0" xtl="2" ytl="1" xbr="6" ybr="5"/></track>'
ELLIPSE = {"x": 20, "y": 30, "radiusX": 5, "radiusY": 9, "ellipselabels": ["x"]}
OPEN_IMAGES = {
    "x.csv": OPEN_IMAGES_HEADER + "a,x,/m/01,1,0.1,0.3,0.1,0.5,0\n",
    "classes.csv": "/m/01,cone\n/m/02,cube\n",
}
# The first file of each is the one that is damaged.
SEEDS = {
    "yolo": {"labels/a.txt": YOLO, "classes.txt": "cone\ncube"},
    "yaml": {"data.yaml": YAML, "labels/a.txt": YOLO, "val.txt": "a"},
    "names": {"classes.txt": "cone\ncube", "labels/a.txt": YOLO},
    "list": {"train.txt": "images/a.png\nb\n", "labels/a.txt": YOLO},
    "kitti": {"labels/a.txt": kitti("Car") + kitti("DontCare")},
    "tracking": {"labels.txt": f"0 1 {kitti('Car')}0 -1 {kitti('DontCare')}", "000000.png": IMAGE},
    "coco": {"instances_train.json": coco(iscrowd=0, segmentation=[[1, 2, 3, 4, 5, 6]])},
    "voc": {"annotations/a.xml": '<?xml version="1.0" encoding="utf-8"?>' + voc()},
    "gtsrb": {"GT.csv": GTSRB_HEADER + "a.png;200;100;20;10;60;50;14\n"},
    "keypoints": {"labels/a.txt": "0 .7 .7 .2 .2 .65 .65 .75 .75\n0 .7 .7 .2 .2 0 0 .7 .7\n"},
    "rotated coco": {"x.json": json.dumps(json.loads(coco(attributes={"rotation": 30})) | STUDIO)},
    "rotated voc": {"a.xml": re.sub("<bndbox>.*</bndbox>", TURNED, voc())},
    "cvat": {
        "annotations.xml": cvat(
            SHAPES, meta="<job><labels><label><name>x</name></label></labels></job>"
        )
    },
    "cvat video": {"x.xml": f"<annotations>{TRACK}</annotations>", "frame_000001.png": IMAGE},
    "labelme": {"a.json": labelme({"shape_type": "circle"}, {"shape_type": None, "group_id": 1})},
    "tensorflow": {"x.csv": TENSORFLOW_HEADER + "a.png,200,100,cone,20,10,60,50\n"},
    "open images": OPEN_IMAGES,
    "descriptions": dict(reversed(OPEN_IMAGES.items())),
    "label studio": {"x.json": label_studio(rotation=30)},
    "label studio minimal": {"x.json": json.dumps([{"image": "a.png", "x": [ELLIPSE]}])},
    "bdd100k": {"x.json": json.dumps([{"name": "a.png", "labels": bdd_labels()}])},
    "bdd100k image": {"a.json": json.dumps({"name": "a", "frames": [{"objects": bdd_labels()}]})},
}
TOKENS = [
    *b'nan -inf 1e999 1e308 -1e308 1e-320 -1 0 null true [] {} "" .. / \\ & * ! , ; : < \''.split(),
    *(b"", b"\0", b"\xff", b"\n", b"\r", b" ", "²".encode(), b"\\ud800", b"&#0;", b"utf-7"),
    *(b"9" * 5000, b"[" * 5000, b"<a>" * 5000, b"a/" * 5000, b"0 " * 5000),
]


def damaged(content, rng):
    for _ in range(rng.randint(1, 3)):
        words = [match.span() for match in re.finditer(rb"[\w.-]+|\W", content)] or [(0, 0)]
        start, end = rng.choice(words)
        before, word, after = content[:start], content[start:end], content[end:]
        token = rng.choice([*TOKENS, word * 50, rng.randbytes(3)])
        content = rng.choice([before + token + after] * 6 + [before, content + after])
    return content


def fuzz(root, name, cases):
    file, text = next(iter(SEEDS[name].items()))
    write(root, SEEDS[name] | {"images/a.png": IMAGE})
    outcomes = Counter()
    for case in range(cases):
        content = damaged(text.encode(), random.Random(f"{name} {case}"))
        write(root, {file: content})
        try:
            dataset = read_dataset(root)
            dataset.problems.raise_fatal(root)
        except FeddetError as error:
            message = str(error)
        else:
            message = None
            for record in dataset.records:
                for box in record.boxes:
                    assert 0 <= box.left <= box.right <= record.width, content
                    assert 0 <= box.top <= box.bottom <= record.height, content
        assert message is None or (message.startswith(str(root)) and len(message) < 900), message
        outcomes[message is None] += 1
    assert outcomes[True], "no damaged file was still readable, so little was tested"


@pytest.mark.parametrize("cases", [100, pytest.param(1500, marks=pytest.mark.slow)])
def test_damaged_labels(tmp_path, cases):
    command = [sys.executable, "-m", "tests.data.test_fuzzing", tmp_path, str(cases)]
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # Each would reserve address space.
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=one_thread, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_aliases_do_not_multiply(tmp_path):
    levels = "".join(f"l{n + 1}: &l{n + 1} [{f'*l{n},' * 9}]\n" for n in range(20))
    files = {"data.yaml": f"l0: &l0 x\n{levels}nc: *l20\nnames: *l20", "a.txt": "", "a.png": IMAGE}
    assert "`names` must be a list" in inspect(write(tmp_path, files)).problems[0].message


@pytest.mark.parametrize("file", ["a.txt", "a.xml", "instances_train.json"])
def test_huge_files_are_refused_unread(tmp_path, file):
    os.truncate(write(tmp_path, {"a.png": IMAGE, file: ""}) / file, 2**34)  # sparse
    assert "larger than the limit" in inspect(tmp_path).problems[0].message


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    if sys.platform == "linux":  # macOS refuses this limit.
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    for seed in SEEDS:
        fuzz(Path(sys.argv[1], seed), seed, int(sys.argv[2]))
