"""Writes video that a browser plays: H.264 in yuv420p, with its index at the start of the MP4."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

from feddet.boxes import Pixels

_BT709 = 1  # FFmpeg's code for these primaries, and for this transfer curve


class VideoWriter:
    def __init__(self, path: Path, fps: float, width: int, height: int) -> None:
        # Absolute, or FFmpeg would take the start of `12:30/video.mp4` for a protocol.
        self._container = av.open(str(path.absolute()), "w", options={"movflags": "faststart"})
        rate = Fraction(fps).limit_denominator(1001)
        self._stream = self._container.add_stream("libx264", rate, {"preset": "ultrafast"})
        codec = self._stream.cctx
        codec.width, codec.height = width + width % 2, height + height % 2
        codec.pix_fmt = "yuv420p"
        # Without these a player guesses from the size, and shifts the boxes' colours.
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = ColorRange.MPEG

    def add(self, pixels: Pixels, index: int) -> None:
        """A gap in `index` keeps the last frame on the screen, so a dropped frame's time passes."""
        height, width = pixels.shape[:2]
        if height % 2 or width % 2:  # yuv420p has one colour for each 2×2 pixels
            pixels = np.pad(pixels, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(
            format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
        )
        frame.pts = index
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._container:
            self._container.mux(self._stream.encode())
