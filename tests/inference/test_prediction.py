import io
import json
import os

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from feddet.data.pixel_range import PixelRange
from feddet.data.sources import Frame
from feddet.errors import FeddetError
from feddet.inference.consistency import ConsistencyMeter
from feddet.inference.inputs import open_input
from feddet.inference.prediction import Predictor, process
from feddet.report.drawing import colour_of
from tests.data.deep import block, dataset, levels
from tests.data.folders import encoded
from tests.inference.squares import ColourDetector, boxes_at, frame_at, save_video


def predict(source, out=None, meter=None, **options):
    return process(Predictor(ColourDetector(), 0.5, meter), open_input(source), out, **options)


def boxes_in(frame):
    return [found.box_xyxy for found in sorted(frame.objects, key=lambda found: found.label)]


def test_a_folder_is_read_in_order_and_every_image_gets_its_picture(tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    (source / "sub").mkdir(parents=True)
    names = ["9.png", "10.BMP", "10.png", "10.png.jpg", "sub/[b]é.png"]
    for step, name in enumerate(names):
        Image.fromarray(frame_at(step)).resize((512, 256), 0).save(source / name, "PNG")
    (source / "0.jpg").write_text("damaged")
    (source / "._9.png").write_text("a system file")

    result = predict(source, out)

    assert [frame.image for frame in result.frames] == names
    for step, frame in enumerate(result.frames):
        np.testing.assert_array_equal(boxes_in(frame), 2 * np.array(boxes_at(step)))
    assert result.counts == {"red": 5, "green": 5}
    assert ["0.jpg: cannot read" in problem for problem in result.problems] == [True]
    lines = (out / "detections.jsonl").read_text(encoding="utf-8").splitlines()
    assert [*map(json.loads, lines)] == json.loads(result.model_dump_json())["frames"]
    assert len([*out.rglob("*.jpg")]) == len(names)
    edge = np.asarray(Image.open(out / "images/9.png.jpg"))[99, 60]
    np.testing.assert_allclose(edge, colour_of(0), atol=70)


def test_a_name_that_is_not_text_still_makes_json(tmp_path):
    try:
        Image.fromarray(frame_at(0)).save(tmp_path / os.fsdecode(b"caf\xe9.png"))
    except OSError:
        pytest.skip("this file system allows only UTF-8 names")
    assert "caf" in predict(tmp_path).model_dump_json()


def test_arrays_pil_images_and_paths_give_the_same_boxes_alone_or_in_a_list(tmp_path):
    rgb = frame_at(1)
    (tmp_path / "a").mkdir()
    for name in ("a/x.png", "x.png"):
        Image.fromarray(rgb).save(tmp_path / name)
    turned = Image.open(io.BytesIO(encoded(Image.fromarray(np.rot90(rgb)), "PNG", orientation=6)))
    bgr, opaque = rgb[..., ::-1].copy(), np.dstack([rgb, np.full_like(rgb[..., 0], 255)])
    in_memory = [rgb, bgr[..., ::-1], opaque, Image.fromarray(rgb).convert("P"), turned]
    stills = [*in_memory, tmp_path / "a/x.png", f"{tmp_path}/a/../x.png"]
    result = predict(stills, tmp_path / "out")
    assert [frame.image for frame in result.frames] == [None] * 5 + ["a/x.png", "x.png"]
    assert len([*(tmp_path / "out").rglob("*.jpg")]) == len(stills)
    others = *stills, rgb / 255, rgb.astype(int), np.stack([rgb] * 2), iter(stills), (rgb,)
    for frame in (frame for each in (result, *map(predict, others)) for frame in each.frames):
        np.testing.assert_array_equal(boxes_in(frame), boxes_at(1))
        assert [found.confidence for found in frame.objects] == [1, 1]
    assert repr(result) == str(result) == "<Prediction: 7 frames, found 7 red, 7 green, 0 problems>"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([], "is empty"),
        (None, "image 0 is a NoneType"),
        (np.zeros((3, 32, 64), np.uint8), r"shape \(3, 32, 64\)"),
        (np.zeros((0, 0, 3), np.uint8), "shape"),
        (torch.zeros(32, 64, 3), "image 0 is a Tensor"),
        ([frame_at(0), b"bytes"], "image 1 is a bytes"),
        ([frame_at(0), "absent.png"], r"absent\.png: cannot read"),
        (["drive.mp4"], "by itself"),
    ],
)
def test_what_is_no_image_is_refused(tmp_path, given, message):
    with pytest.raises(FeddetError, match=message):
        predict(given, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("in_memory", [False, True])
def test_deep_images_share_one_range_which_is_the_runs_if_it_has_one(tmp_path, in_memory):
    arrays = [block(600, 4000)] * 3 + [block(160, 800)]
    given = arrays if in_memory else dataset(tmp_path, arrays)
    for pixel_range, dim, problem in (
        (None, (10, 50), "so [0,4096] is taken from these"),
        (PixelRange(0, 8192), (5, 25), ""),
        (PixelRange(5000, 6000), (0, 0), "nearly blank"),
    ):
        source = open_input(given, pixel_range)
        assert levels([*source.frames][-1].pixels) == dim
        assert [problem in each for each in source.problems] == [True] * bool(problem)


def test_a_video_is_tracked_and_written_back(tmp_path):
    video = save_video(tmp_path / "in.mp4", 12).rename(tmp_path / "12:30 %d.mp4")
    result = predict(video, tmp_path / "out", ConsistencyMeter())
    for step, frame in enumerate(result.frames):
        np.testing.assert_allclose(boxes_in(frame), boxes_at(step), atol=2)
    assert len({(o.label, o.track) for frame in result.frames for o in frame.objects}) == 2
    assert (result.frame_count, result.consistency.tracks, result.problems) == (12, 2, [])
    written = cv2.VideoCapture(str(tmp_path / "out/video.mp4"))
    assert (written.get(cv2.CAP_PROP_FRAME_COUNT), written.get(cv2.CAP_PROP_FPS)) == (12, 25)


def test_a_video_that_is_cut_short_is_reported(tmp_path):
    video = save_video(tmp_path / "cut.avi", 30, "MJPG")
    os.truncate(video, video.stat().st_size // 2)
    assert "of the 30 frames" in predict(video).problems[0]
    assert predict(video, max_frames=2).frame_count == 2


def test_a_weak_detection_continues_a_track_and_starts_none():
    predictor = Predictor(ColourDetector(), 0.5, ConsistencyMeter())
    reds = [255, 255, 80, 0, 255]
    frames = [predictor(Frame(n, None, frame_at(n, (red, 80)))) for n, red in enumerate(reds)]
    seen = [[(found.name, found.track) for found in frame.objects] for frame in frames]
    assert seen == [[("red", 1)]] * 3 + [[], [("red", 1)]]
    assert predictor.meter.result().flicker == 1 / 5


def test_refusals_write_nothing(tmp_path):
    source = tmp_path / "in"
    (source / "empty").mkdir(parents=True)
    Image.fromarray(frame_at(0)).save(source / "a.png")
    for name in ("notes.txt", "bad.mp4", "bad.png"):
        (tmp_path / name).write_text("mine")
    (tmp_path / "link").symlink_to(source)
    before = sorted(tmp_path.rglob("*"))
    for (name, out), message in {
        ("in", "in/out"): "inside the source",
        ("in", "link/out"): "inside the source",
        ("in", "."): "not an empty folder",
        ("in", "notes.txt"): "not an empty folder",
        ("in", "notes.txt/out"): "cannot write",
        ("in/empty", "out"): "holds no images",
        ("absent", "out"): "does not exist",
        ("notes.txt", "out"): "not an image or a video",
        ("bad.mp4", "out"): "damaged",
        ("bad.png", "out"): "cannot read the image",
    }.items():
        with pytest.raises(FeddetError, match=message):
            predict(tmp_path / name, tmp_path / out)
    assert sorted(tmp_path.rglob("*")) == before
