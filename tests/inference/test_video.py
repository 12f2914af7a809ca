"""Whether a video is whole, and the video that `predict` writes."""

import os
from fractions import Fraction

import av
import numpy as np
import pytest

from feddet.inference.inputs import open_input
from feddet.inference.video import VideoWriter

FRAMES = 50
CODECS = {
    "mp4": ("libx264", "aac"),
    "mov": ("mpeg4", "pcm_s16le"),
    "mkv": ("libx264", "pcm_s16le"),
    "webm": ("libvpx", "libopus"),
    "avi": ("mjpeg", "pcm_s16le"),
    "flv": ("libx264", "aac"),
}
STEADY = range(FRAMES)
UNSTEADY = [*range(FRAMES // 2), *range(FRAMES // 2, 3 * FRAMES, 5)]
NOISE = np.random.default_rng(0).integers(0, 256, (FRAMES, 48, 64, 3), np.uint8)


def film(path, ticks=STEADY, audio_s=0, **options):
    """`ticks` are the frames' times, in 25ths of a second."""
    video_codec, audio_codec = CODECS.get(path.suffix[1:], ("libx264", "aac"))
    if path.suffix in (".mp4", ".mov"):
        options = {"movflags": "faststart"} | options  # or a cut file would not open at all
    with av.open(str(path), "w", options=options) as container:
        video = container.add_stream(video_codec, 25, width=64, height=48)
        video.cctx.pix_fmt = "yuvj420p" if video_codec == "mjpeg" else "yuv420p"
        audio = audio_s and container.add_stream(audio_codec, 48000, layout="mono")
        for tick, pixels in zip(ticks, NOISE, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = tick, Fraction(1, 25)
            container.mux(video.encode(frame))
        container.mux(video.encode())
        for start in range(0, 48000 * audio_s, 960):
            sound = av.AudioFrame.from_ndarray(np.zeros((1, 960), np.int16), "s16", "mono")
            sound.pts, sound.sample_rate = start, 48000
            container.mux(audio.encode(sound))
        if audio:
            container.mux(audio.encode())
    return path


def read(path):
    source = open_input(path)
    return len([*source.frames]), source.problems


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize(("ticks", "audio_s"), [(STEADY, 0), (UNSTEADY, 0), (STEADY, 3)])
def test_a_whole_video_has_no_problem_and_a_cut_one_has(tmp_path, suffix, ticks, audio_s):
    path = film(tmp_path / f"a.{suffix}", ticks, audio_s)
    assert read(path) == (FRAMES, [])
    os.truncate(path, path.stat().st_size // 2)
    count, [problem] = read(path)
    assert count < FRAMES
    assert f"is cut short or damaged: it gave {count} " in problem


@pytest.mark.parametrize(
    ("name", "ticks", "options", "shown"),
    [
        ("trimmed-by-an-edit-list.mp4", range(-10, FRAMES - 10), {}, FRAMES - 10),
        ("starts-late.mp4", range(100, FRAMES + 100), {}, FRAMES),
        ("starts-late.mkv", range(100, FRAMES + 100), {}, FRAMES),
        ("fragments.mp4", UNSTEADY, {"movflags": "frag_keyframe+empty_moov"}, FRAMES),
        ("no-duration.mkv", STEADY, {"live": "1"}, FRAMES),
        ("old.wmv", UNSTEADY, {}, FRAMES),
        ("broadcast.ts", UNSTEADY, {}, FRAMES),
    ],
)
def test_other_whole_videos_have_no_problem(tmp_path, name, ticks, options, shown):
    assert read(film(tmp_path / name, ticks, 3, **options)) == (shown, [])


def test_a_title_that_is_not_utf_8_does_no_harm(tmp_path):
    content = film(path := tmp_path / "a.avi").read_bytes()
    assert b"Lavf" in content
    path.write_bytes(content.replace(b"Lavf", b"caf\xe9"))
    assert read(path) == (FRAMES, [])


def test_damage_in_the_middle_is_reported(tmp_path):
    content = bytearray((path := film(tmp_path / "a.mp4")).read_bytes())
    content[len(content) // 3 : len(content) // 2] = bytes(len(content) // 2 - len(content) // 3)
    path.write_bytes(content)
    count, problems = read(path)
    assert (count < FRAMES, len(problems)) == (True, 1)


def test_the_awkward_input(shared_data):
    case = shared_data("awkward-inputs") / "whole-video-said-to-end-early"
    assert read(case / "data/clip.mp4") == (20, [])


@pytest.mark.parametrize(("width", "height"), [(64, 48), (65, 47), (1, 1)])
def test_written_video_is_what_browsers_play(tmp_path, width, height):
    colour = (230, 40, 90)
    writer = VideoWriter(path := tmp_path / "12:30 é.mp4", 30000 / 1001, width, height)
    for index in (0, 1, 2, 5, 6):
        writer.add(np.full((height, width, 3), colour, np.uint8), index)
    writer.close()
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    with av.open(str(path)) as container:
        codec, frames = container.streams.video[0].cctx, [*container.decode()]
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
    assert [round(frame.time * 30000 / 1001, 2) for frame in frames] == [0, 1, 2, 5, 6]
    pixels = frames[0].to_ndarray(format="rgb24", src_colorspace="itu709")
    assert pixels.shape[:2] == (height + height % 2, width + width % 2)
    assert np.abs(pixels - np.array(colour)).max() <= 4
