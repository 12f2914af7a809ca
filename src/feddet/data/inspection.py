"""What a data set holds, and everything that is wrong with it."""

from collections import Counter
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from feddet.config.training import USUAL_IMAGE_SIZE
from feddet.data.classes import ClassMap
from feddet.data.dataset import Dataset
from feddet.data.grouping import grouped
from feddet.data.images import UnreadableImageError, read_pixels
from feddet.data.pixel_range import PixelRange
from feddet.data.problems import Problem, Problems
from feddet.data.reading import read_dataset
from feddet.data.sample import samples_of
from feddet.data.small_objects import too_small
from feddet.data.splits import role_of
from feddet.data.survey import images_of, misfit, survey
from feddet.files import sha256_of


@dataclass(frozen=True)
class Inspection:
    format: str
    images: int  # each once, whatever splits list it
    boxes: int  # without ignore regions
    ignore_regions: int
    classes: dict[str, int]  # boxes
    splits: dict[str, int]  # images
    problems: list[Problem]
    pixel_range: PixelRange | None  # that a run would measure, if there are deep images

    def __repr__(self) -> str:
        errors = sum(problem.fatal for problem in self.problems)
        return (
            f"<Inspection: {self.format}, {self.images:,} images, {self.boxes:,} boxes, "
            f"{len(self.classes):,} classes, {errors:,} errors, "
            f"{len(self.problems) - errors:,} warnings>"
        )

    @property
    def trainable(self) -> bool:
        return not any(problem.fatal for problem in self.problems)


def inspect(
    path: Path | str,
    *,
    decode: bool = False,
    sheet: Path | str | None = None,
    image_size: int = USUAL_IMAGE_SIZE,
) -> Inspection:
    """`decode` reads every pixel, not only headers. `sheet` is a picture to draw with boxes.

    `image_size` is the `train.image_size` at which objects must be large enough to learn.
    """
    dataset = read_dataset(Path(path))
    problems = Problems(dataset.problems)
    _find_leaks(dataset, problems)
    if decode:
        _find_damage(dataset, problems)
    extents = survey(images_of(dataset))
    pixel_range = PixelRange.covering(extents) if extents else None
    if pixel_range and (note := misfit(pixel_range, extents)):
        problems.warn(".", note)
    readable = [record for record in dataset.records if record.width]
    samples = samples_of(dataset, readable, ClassMap(dataset.classes, {}), pixel_range)
    if note := too_small(samples, dataset.classes, image_size):
        problems.warn(".", note)
    if sheet:
        from feddet.data.contact_sheet import save_contact_sheet  # OpenCV is slow to import.

        save_contact_sheet(dataset, samples, Path(sheet))
    boxes = [box for record in dataset.records for box in record.boxes]
    counts = Counter(box.name.casefold() for box in boxes if not box.ignored)
    return Inspection(
        format=dataset.format,
        images=len(dataset.records),
        boxes=counts.total(),
        ignore_regions=len(boxes) - counts.total(),
        classes={name: counts[name.casefold()] for name in dataset.classes},
        splits={name: len(dataset.splits[name]) for name in sorted(dataset.splits)},
        problems=sorted(problems, key=lambda problem: not problem.fatal),
        pixel_range=pixel_range,
    )


def _find_leaks(dataset: Dataset, problems: Problems) -> None:
    """Validation images that training would see: listed twice, copied, or from the same track."""
    by_role = grouped(dataset.splits, role_of)
    pairs = list(product(by_role["train"], by_role["val"]))
    # drives_train goes with drives_val, and rightly overlaps random_val.
    matched = [(a, b) for a, b in pairs if a.removesuffix("train") == b.removesuffix("val")]
    digests = _digests(dataset) if pairs else {}
    groups = {record.image: record.group for record in dataset.records if record.group}
    for train_name, val_name in matched or pairs:
        train = dataset.splits[train_name]
        by_content = {digests[image]: image for image in sorted(train) if image in digests}
        by_group = {groups[image]: image for image in sorted(train) if image in groups}
        overlap = f"{train_name} and {val_name} overlap"
        for image in sorted(dataset.splits[val_name]):
            if image in train:
                problems.warn(image, f"{overlap}: an image in both, used only for validation")
            elif twin := by_content.get(digests.get(image, "")):
                problems.warn(image, f"{overlap}: a copy of a training image", twin)
            elif twin := by_group.get(groups.get(image, "")):
                problems.warn(image, f"{overlap}: the same scene as a training image", twin)


def _digests(dataset: Dataset) -> dict[str, str]:
    """A digest of each image whose file size is not unique. No other can have a copy."""
    readable = (record.image for record in dataset.records if record.width)
    by_size = grouped(readable, lambda image: (dataset.root / image).stat().st_size)
    alike = (image for images in by_size.values() if images[1:] for image in images)
    return {image: sha256_of(dataset.root / image) for image in alike}


def _find_damage(dataset: Dataset, problems: Problems) -> None:
    for record in dataset.records:
        try:
            if record.width:
                read_pixels(dataset.root / record.image)
        except UnreadableImageError as error:
            problems.refuse(record.image, error.advice)
