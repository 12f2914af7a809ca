"""A site with no labels: its folder, its labels, their export, and its part in a run."""

import json
import os
import shutil

import cv2
import numpy as np
import psutil
import pytest
from PIL import Image
from pycocotools.coco import COCO

import feddet
from feddet import FeddetError
from feddet.boxes import Detections
from feddet.config.loading import validate
from feddet.data.fitting import PAD_GREY
from feddet.data.inbox import Inbox, inbox_share
from feddet.data.model_labels import Labelled, ModelLabels, changed_ns
from feddet.data.plan import plan_data
from feddet.data.scenes import generate
from feddet.data.site_range import SiteRange
from feddet.training import pseudo_labels
from feddet.wire.home import Home
from feddet.wire.retries import Refused
from tests.faults.conftest import scripted  # noqa: F401
from tests.support.processes import TINY, Federation, command, wait_for

CONFIG = validate({"train.image_size": 64})


def picture(path, shade):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (128, 64), (shade,) * 3).save(path)


def video(path, frames):
    """Ten frames a second, of which frame n has the shade 8 n."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (128, 64))
    for index in range(frames):
        writer.write(np.full((64, 128, 3), 8 * index, np.uint8))
    writer.release()


def shades(images):
    return [round(pixels.mean(), -1) for pixels in images.pixels]


def labelled(path, sure, doubtful=(), frame=None):
    size = {"width": 128, "height": 64, "changed_ns": changed_ns(path)}
    return Labelled(image=bytes(path), frame=frame, round=3, sure=sure, doubtful=doubtful, **size)


def test_an_inbox_follows_its_folder_and_waits_for_a_half_written_file(tmp_path):
    picture(tmp_path / "a.png", 10), picture(tmp_path / "later/b.PNG", 20)
    whole = (tmp_path / "later/b.PNG").read_bytes()
    (tmp_path / "later/b.PNG").write_bytes(whole[:60])
    (tmp_path / "recording.mp4").write_bytes(b"\0\0\0 ftypisom")
    inbox = Inbox(tmp_path, CONFIG, SiteRange(tmp_path, CONFIG))

    def now():
        inbox._list_after = 0  # or a busy machine would take the folder for a huge one
        return inbox.images()

    assert shades(first := now()) == [10]
    assert now() is first
    (tmp_path / "later/b.PNG").write_bytes(whole)
    video(tmp_path / "drive.avi", 12)
    assert shades(now()) == [10, 0, 40, 80, 20]
    assert [sample.frame for sample in now().samples] == [None, 0, 5, 10, None]
    assert inbox_share(tmp_path, CONFIG).size == 5
    (tmp_path / "drive.avi").unlink()
    assert shades(now()) == [10, 20]


def test_a_dashcams_folder_costs_no_more_files_or_disk_as_it_turns_over(tmp_path):
    inbox = Inbox(tmp_path, CONFIG, SiteRange(tmp_path, CONFIG))
    assert (len(inbox.images()), inbox_share(tmp_path, CONFIG).size) == (0, 1)
    (tmp_path / os.fsdecode(b"caf\xe9.avi")).touch()
    open_files = []
    for shade in range(0, 250, 10):
        picture(tmp_path / f"{shade:03}.png", shade)
        (tmp_path / f"{shade - 20:03}.png").unlink(missing_ok=True)
        inbox._list_after = 0
        assert shades(inbox.images()) == [*range(max(0, shade - 10), shade + 1, 10)]
        open_files.append(psutil.Process().num_fds())
    assert open_files[-1] <= open_files[0] + 5  # gRPC's threads may be opening their own
    assert inbox._store.tell() <= 4 * 64 * 32 * 3


def test_a_folder_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(FeddetError, match="no such folder"):
        inbox_share(tmp_path / "typo", CONFIG)


def test_an_object_has_one_box_which_is_sure_or_doubtful():
    rows = np.array(
        [
            [0, 0, 10, 10, 0, 0.9],  # sure
            [20, 0, 30, 10, 0, 0.8],  # sure, and more faintly of class 1
            [50, 5, 50, 9, 1, 0.7],  # of no area
            [1, 0, 10, 10, 0, 0.4],  # the first again
            [20, 0, 30, 11, 1, 0.3],
            [40, 0, 45, 10, 1, 0.25],  # faint
        ]
    )
    sure, doubtful = pseudo_labels.sorted_out(Detections(rows[:, :4], rows[:, 4], rows[:, 5]), 0.5)
    assert [[found.confidence for found in each] for each in (sure, doubtful)] == [
        [0.9, 0.8],
        [0.25],
    ]


def test_doubtful_boxes_are_painted_out_and_images_with_no_sure_box_are_left_out(tmp_path):
    picture(tmp_path / "a.png", 10), picture(tmp_path / "b.png", 20)
    images, doubt = (
        Inbox(tmp_path, CONFIG, SiteRange(tmp_path, CONFIG)).images(),
        [((20, 0, 60, 20), 1, 0.3)],
    )
    found = [
        labelled(tmp_path / "a.png", [], doubt),
        labelled(tmp_path / "b.png", [((0, 0, 40, 40), 0, 0.9)], doubt),
    ]
    kept = pseudo_labels.trainable(images, found)
    expected = np.full((32, 64, 3), 20)
    expected[:10, 20:30] = PAD_GREY
    assert len(kept) == 1
    assert (kept.pixels[0] == expected).all()
    assert kept.boxes_xyxy(0).tolist() == [[0, 0, 20, 20]]


def test_the_teacher_is_a_running_mean_from_the_start_of_self_labelling():
    config, teacher, seen = validate({"rounds": 10, "self_labelling.start": 0.5}), {}, []
    for number in range(1, 9):
        teacher = pseudo_labels.followed(teacher, {"w": np.float32(number)}, number, config)
        seen.append(teacher.get("w"))
    assert seen == [None] * 5 + [6, 6.5, 7.25]


def test_exported_labels_are_a_data_set_that_says_who_made_it(tmp_path):
    folder, home, box = tmp_path / "camera", Home(tmp_path), [((8, 4, 40, 24), 1, 0.75)]
    picture(folder / "a.png", 10), picture(folder / "unsure.png", 20), video(folder / "v.avi", 12)
    images = [
        labelled(folder / "a.png", box, [((50, 4, 60, 24), 0, 0.25)]),
        labelled(folder / "unsure.png", [], box),
        labelled(folder / "deleted.png", box),
        labelled(folder / "v.avi", box, frame=5),
    ]
    assert "holds no model's labels" in command("data", "labels", home.root, "--out", "x").stderr
    ModelLabels(classes=["car", "truck"], folder=bytes(folder), images=images).write(
        home.labels_file
    )
    with pytest.raises(FeddetError, match="inside the data set"):
        feddet.export_labels(home.root, folder / "labels")

    out = tmp_path / "out"
    assert feddet.export_labels(home.root, out) == 2
    coco = COCO(out / "_annotations.coco.json")
    assert "model-labelled" in coco.dataset["info"]["description"]
    found = [(a["bbox"], a["score"], a["iscrowd"], a["model_labelled"]) for a in coco.anns.values()]
    sure = ([8, 4, 32, 20], 0.75, 0, True)
    assert found == [sure, ([50, 4, 10, 20], 0.25, 1, True), sure]
    assert np.mean(Image.open(out / coco.imgs[2]["file_name"])) == pytest.approx(40, abs=2)
    inspection = feddet.inspect(out)
    assert (inspection.images, inspection.classes["truck"], inspection.trainable) == (2, 2, True)


def test_a_local_client_that_labels_itself_is_given_no_label():
    shares = plan_data(validate(TINY | {"self_labelling.clients": ["truck"]})).shares
    assert shares["truck"].size > 0
    assert not any(len(sample.annotations.labels) for sample in shares["truck"].train)
    for names, message in [
        (["truk"], "did you mean truck"),
        (list(shares), "no client has labels"),
    ]:
        with pytest.raises(FeddetError, match=message):
            plan_data(validate(TINY | {"self_labelling.clients": names}))


def test_a_client_weighs_as_much_as_it_could_label(scripted):  # noqa: F811
    run = scripted(
        2, {"rounds": 2, "self_labelling.clients": ["client-2"], "self_labelling.weight": 0.5}
    )
    run.aggregator(), run.scorer()
    first, second = map(run.member, run.clients)
    with pytest.raises(Refused, match="not among self_labelling"):
        first.push(first.task().round, confident=1, examples=10**6)
    with pytest.raises(Refused, match="a share"):
        second.push(1, confident=float("nan"))
    first.push(1), second.push(1, confident=0, steps=0)
    first.push(first.task().round), second.push(2, confident=0.25, examples=384, steps=3)
    run.wait_until_finished()
    steps = first.update(1), first.update(2), second.update(2)
    expected = 1 + np.tensordot([1, 1 / 4, 3 / 4], [step["weight"] for step in steps], 1)
    assert run.weights(2)["weight"] == pytest.approx(expected)


@pytest.mark.slow
def test_an_invited_and_a_local_site_pick_up_new_files_between_rounds(tmp_path):
    sites, camera = tmp_path / "sites", tmp_path / "camera"
    feddet.split(generate(24, 0), sites)
    for folder in (sites / "van", camera):
        picture(folder / "first.png", 30)
    settings = {
        "data.path": sites,
        "partition.scheme": "folders",
        "participation.min_clients": 4,
        "scoring.backlog": 0,  # so that round 2 waits for the evaluator
        "rounds": 2,
        "self_labelling": {"clients": ["van"], "start": 0, "confidence": 0.01, "doubt": 0.01},
    }
    with Federation(tmp_path, settings) as federation:
        aggregator = federation.aggregator()
        with feddet.Admin(federation.run) as admin:
            token = admin.invite("car")
        own = ("--data", camera, "--state", tmp_path / "state", "--threads", 1)
        site = federation.start("car", "join", token, "--unlabelled", *own)
        federation.client()
        wait_for(lambda: federation.results().rounds, "round 1")
        video(camera / "drive.avi", 12)
        shutil.copy(camera / "first.png", sites / "van/second.png")
        federation.evaluator()
        assert (aggregator.wait(90), site.wait(90)) == (0, 0)
        rounds = federation.results().rounds
    assert [(r.examples["car"], r.examples["van"]) for r in rounds] == [(1, 1), (4, 2)]
    (stored,) = (tmp_path / "state").glob("*/car/model-labels.json")
    assert [each["frame"] for each in json.loads(stored.read_text())["images"]] == [0, 5, 10, None]
    assert feddet.evaluate(federation.run, split="val").map50 >= 0  # it reads no labels from `van`
    assert sorted(path.name for path in camera.iterdir()) == ["drive.avi", "first.png"]
