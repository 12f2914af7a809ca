"""Writes images and their boxes as a new data set."""

import json
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from PIL import Image

from feddet.boxes import EVERY_CLASS
from feddet.data.dataset import DONT_CARE
from feddet.data.sample import Sample
from feddet.data.sources import open_source
from feddet.errors import FeddetError
from feddet.files import PARTIAL_SUFFIX


@contextmanager
def new_folder(out: Path, outside: Iterable[Path]) -> Iterator[Path]:
    """Yield a scratch folder that becomes `out` if the block succeeds."""
    out = out.expanduser()
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise FeddetError(f"{out} exists and is not empty; choose a new folder")
    for data in outside:
        if out.resolve().is_relative_to(data.expanduser().resolve()):
            raise FeddetError(f"{out} is inside the data set {data}; choose a folder outside it")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", out.parent) as scratch:
            yield (whole := Path(scratch, "whole"))
            whole.replace(out)
    except OSError as error:
        raise FeddetError(f"cannot write {out}: {error.strerror}") from error


def write_coco(
    folder: Path,
    samples: Sequence[Sample],
    classes: list[str],
    description: str = "",
    fields: Sequence[Sequence[Mapping[str, object]]] = (),
) -> None:
    """Copies the images, and labels them as COCO, the one common format with ignore regions.

    `fields` has extra JSON fields for each sample's boxes, and then for its ignore regions.
    """
    images: list[dict[str, object]] = []
    annotations: list[dict[str, object]] = []
    for id_, (sample, name) in enumerate(zip(samples, _copied(samples, folder), strict=True), 1):
        size = {"width": sample.width, "height": sample.height}
        images.append({"id": id_, "file_name": name.as_posix(), **size})
        more = iter(fields[id_ - 1] if fields else ())
        found = sample.annotations
        for crowd, boxes_xyxy, labels in (
            (0, found.boxes_xyxy, found.labels),
            (1, found.ignore_xyxy, found.ignore_labels),
        ):
            for (x1, y1, x2, y2), label in zip(boxes_xyxy.tolist(), labels.tolist(), strict=True):
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": id_,
                        "category_id": 1 + (len(classes) if label == EVERY_CLASS else label),
                        "bbox": [x1, y1, x2 - x1, y2 - y1],
                        "area": (x2 - x1) * (y2 - y1),
                        "iscrowd": crowd,
                        **next(more, {}),
                    }
                )
    ignores = any(EVERY_CLASS in sample.annotations.ignore_labels for sample in samples)
    names = [*classes, DONT_CARE] if ignores else classes
    categories = [{"id": id_, "name": name} for id_, name in enumerate(names, 1)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    info = {"info": {"description": description}} if description else {}
    (folder / "_annotations.coco.json").write_text(json.dumps(info | document), encoding="utf-8")


def _copied(samples: Sequence[Sample], folder: Path) -> list[Path]:
    """Copies the images and returns their new names. A video becomes a folder of frames."""
    common = os.path.commonpath([sample.image.parent for sample in samples])
    names = []
    frames: defaultdict[Path, dict[int, Path]] = defaultdict(dict)
    for sample in samples:
        name = sample.image.relative_to(common)
        names.append(name := name if sample.frame is None else name / f"{sample.frame:06}.png")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if sample.frame is None:
            shutil.copyfile(sample.image, folder / name)
        else:
            frames[sample.image][sample.frame] = folder / name
    for video, wanted in frames.items():
        with closing(open_source(video).frames) as decoded:
            for frame in decoded:
                if path := wanted.pop(frame.index, None):
                    Image.fromarray(frame.pixels).save(path, compress_level=1)
        if wanted:
            raise FeddetError(f"{video} has changed, and no longer has frame {min(wanted)}")
    return names
