"""Boxes and captions on images."""

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import distribution

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from feddet.boxes import Floats, Ints, Pixels
from feddet.logs import printable

Colour = tuple[int, int, int]

INK: Colour = (18, 22, 30)
# The font is found without importing matplotlib, which is slow and wants a writable home folder.
_FONT = str(distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"))
_MAX_CAPTION = 60  # characters
_GOLDEN_TURN = 0.381966  # the golden angle in turns, so each new hue falls in the widest gap


def colour_of(label: int) -> Colour:
    """A light colour, on which INK is legible."""
    hue = (0.13 + label * _GOLDEN_TURN) % 1
    lightness = max(0.66, 0.8 - 0.6 * abs(hue - 2 / 3))  # blues look darker than they are
    red, green, blue = (round(255 * part) for part in colorsys.hls_to_rgb(hue, lightness, 1))
    return red, green, blue


def draw_boxes(pixels: Pixels, boxes_xyxy: Floats, labels: Ints, captions: Sequence[str]) -> Pixels:
    """A copy with the boxes drawn, the first on top. An empty caption draws the box alone."""
    canvas = pixels.copy()
    height, width = canvas.shape[:2]
    text_size = max(14, (width + height) // 110)
    line = max(2, text_size // 7)
    corners = np.nan_to_num(boxes_xyxy).clip(0, [width, height] * 2).round().astype(int).tolist()
    visible = [
        (x1, y1, x2, y2, colour_of(int(label)), caption)
        for (x1, y1, x2, y2), label, caption in zip(corners, labels, captions, strict=True)
        if x1 < width and y1 < height and x2 > 0 and y2 > 0
    ][::-1]
    for x1, y1, x2, y2, colour, _ in visible:
        inside = canvas[y1 : max(y2, y1 + 1), x1 : max(x2, x1 + 1)]
        inside[:line] = inside[-line:] = inside[:, :line] = inside[:, -line:] = colour
    for x1, y1, _, _, colour, caption in visible:
        if caption:
            tag = text_tile(caption, text_size, INK, colour)[:height, :width]
            top, left = max(0, y1 - len(tag)), min(x1, width - tag.shape[1])
            canvas[top : top + len(tag), left : left + tag.shape[1]] = tag
    return canvas


@lru_cache(maxsize=2048)  # a video repeats its captions, and setting type is most of the cost
def text_tile(text: str, size: int, ink: Colour, paper: Colour) -> Pixels:
    """One line of text with a small margin. Read-only."""
    text = printable(text, limit=None)
    if len(text) > _MAX_CAPTION:  # the end is kept, since it holds the confidence
        text = f"{text[: _MAX_CAPTION - 11]}…{text[-10:]}"
    font = _font(frozenset(char for char in text if not char.isascii()), size)
    margin = size // 3
    tile = Image.new("RGB", (round(font.getlength(text)) + 2 * margin, size + margin), paper)
    ImageDraw.Draw(tile).text((margin, size), text, ink, font, anchor="ls")
    return np.asarray(tile)


@lru_cache(maxsize=256)
def _font(beyond_ascii: frozenset[str], size: int) -> ImageFont.FreeTypeFont:
    """DejaVu Sans or, for a script that it lacks (Chinese, say), an installed font that has it."""
    if beyond_ascii:
        from matplotlib.font_manager import findSystemFonts, get_font

        for path in [_FONT, *sorted(findSystemFonts())]:
            with suppress(OSError, RuntimeError):  # a broken font, or one of fixed sizes
                face = get_font(path)
                if all(face.get_char_index(ord(char)) for char in {*beyond_ascii, *"a0"}):
                    return ImageFont.truetype(path, size)
    return ImageFont.truetype(_FONT, size)
