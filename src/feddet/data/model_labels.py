"""The pseudo-labels that a site makes with the global model: their storage, and their export."""

import os
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from feddet import files
from feddet.boxes import Annotations, Floats, Ints
from feddet.data.sample import Sample
from feddet.data.writing import new_folder, write_coco
from feddet.errors import FeddetError
from feddet.wire.home import Home

MARK = "model-labelled by feddet: no person has made or checked these boxes"


class Found(NamedTuple):
    box_xyxy: tuple[float, float, float, float]
    label: int
    confidence: float


class Labelled(BaseModel):
    """One image's pseudo-labels. Only the `sure` boxes are confident enough to train on."""

    image: bytes  # its path, which need not be UTF-8
    frame: int | None
    changed_ns: int  # the file's modification time, to tell if it has since been replaced
    width: int
    height: int
    round: int  # in which it was labelled
    sure: list[Found]
    doubtful: list[Found]

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    def is_current(self) -> bool:
        return self.changed_ns == changed_ns(self.sample().image) != -1

    def sample(self) -> Sample:
        """The doubtful boxes are its ignore regions."""
        boxes = Annotations(*_columns(self.sure), *_columns(self.doubtful))
        return Sample(Path(os.fsdecode(self.image)), self.width, self.height, boxes, self.frame)


class ModelLabels(BaseModel):
    format: Literal[1] = 1
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    classes: list[str]
    folder: bytes  # of the site's data, or empty where it has none of its own
    images: list[Labelled]

    @classmethod
    def read(cls, path: Path) -> "ModelLabels":
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValueError as error:
            raise FeddetError(f"{path} is damaged, or from a newer feddet") from error

    def write(self, path: Path) -> None:
        files.write(path, self.model_dump_json().encode())


def export_labels(site: Path | str, out: Path | str) -> int:
    """Write a self-labelling site's latest labels, with their images, as a COCO data set.

    Boxes below the confidence threshold become ignore regions. An image is left out if it has no
    confident box, or if its file has changed since it was labelled.

    Args:
        site: The client's folder, such as `RUN/clients/NAME`.
        out: A new or empty folder outside the site's data.

    Returns:
        The number of images written.
    """
    path = Home(Path(site).expanduser()).labels_file
    if not path.exists():
        raise FeddetError(
            f"{site} holds no model's labels: give the folder of a client that labels itself, such "
            "as RUN/clients/NAME, once it has trained"
        )
    stored = ModelLabels.read(path)
    if not (sure := [each for each in stored.images if each.sure]):
        raise FeddetError(f"the model has been sure of no box at {site}")
    if not (kept := [each for each in sure if each.is_current()]):
        raise FeddetError(
            f"every labelled image, such as {sure[0].sample().image}, has gone or changed: run "
            "this where the client runs"
        )
    samples = [each.sample() for each in kept]
    fields = [
        [
            {"score": found.confidence, "model_labelled": True, "round": each.round}
            for found in (*each.sure, *each.doubtful)
        ]
        for each in kept
    ]
    source = os.fsdecode(stored.folder) or os.path.commonpath([s.image.parent for s in samples])
    with new_folder(Path(out), outside=[Path(source)]) as folder:
        write_coco(folder, samples, stored.classes, MARK, fields)
    return len(kept)


def changed_ns(image: Path) -> int:
    try:
        return image.stat().st_mtime_ns
    except OSError:
        return -1


def _columns(boxes: list[Found]) -> tuple[Floats, Ints]:
    corners = np.array([found.box_xyxy for found in boxes], float).reshape(-1, 4)
    return corners, np.array([found.label for found in boxes], np.int64)
