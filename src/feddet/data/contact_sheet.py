"""One picture of some of a data set's images with their boxes, as training will see them."""

import math
import random
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image, ImageOps

from feddet.data.dataset import Dataset
from feddet.data.images import load_image
from feddet.data.sample import Sample
from feddet.errors import FeddetError
from feddet.files import replacing
from feddet.report.drawing import draw_boxes

_IMAGES = 24
_SHEET_WIDTH = 1920
_GAP = 4
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


def save_contact_sheet(dataset: Dataset, readable: list[Sample], path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise FeddetError(f"{path}: a contact sheet's name must end in .png or .jpg")
    if path.resolve().is_relative_to(dataset.root.resolve()):
        raise FeddetError(f"{path} would become an image of the data set; write it elsewhere")
    if not readable:
        raise FeddetError(f"{dataset.root} has no readable images to draw")
    count = min(_IMAGES, len(readable))
    # Not at an even stride, which shows one class only where the classes alternate.
    samples = [readable[i] for i in sorted(random.Random(0).sample(range(len(readable)), count))]
    aspect = min(max(median(sample.width / sample.height for sample in samples), 0.5), 4)
    columns = 3 if aspect > 2 else 6
    width, height = _SHEET_WIDTH // columns, round(_SHEET_WIDTH / columns / aspect)
    size = (min(columns, count) * width, math.ceil(count / columns) * height)
    sheet = Image.new("RGB", size, "white")
    for index, sample in enumerate(samples):
        row, column = divmod(index, columns)
        tile = _tile(sample, dataset.classes, (width - _GAP, height - _GAP))
        sheet.paste(tile, (column * width + _GAP // 2, row * height + _GAP // 2))
    try:
        with replacing(path) as scratch:
            sheet.save(scratch, _FORMATS[path.suffix.lower()])
    except OSError as error:
        raise FeddetError(f"cannot write {path}: {error.strerror}") from error


def _tile(sample: Sample, classes: list[str], size: tuple[int, int]) -> Image.Image:
    image = Image.fromarray(load_image(sample.image, sample.pixel_range))
    image = ImageOps.contain(image, size)
    objects = sample.annotations
    boxes_xyxy = objects.boxes_xyxy * (image.width / sample.width)
    captions = [classes[label] for label in objects.labels]
    return Image.fromarray(draw_boxes(np.asarray(image), boxes_xyxy, objects.labels, captions))
