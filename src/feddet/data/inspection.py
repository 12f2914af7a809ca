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
from feddet.data.survey import images_of, measure_extents, range_warning
from feddet.files import sha256_of


@dataclass(frozen=True)
class Inspection:
    """What `inspect` found in a data set."""

    format: str
    """The label format, such as `yolo` or `coco`."""
    images: int
    """The number of labelled images. One that is in several splits counts once."""
    boxes: int
    """The number of boxes, without ignore regions."""
    ignore_regions: int
    """The number of crowds and `DontCare` regions."""
    classes: dict[str, int]
    """The number of boxes of each class."""
    splits: dict[str, int]
    """The number of images in each split."""
    problems: list[Problem]
    """The errors, and then the warnings."""
    pixel_range: PixelRange | None
    """The range that a run would measure, if there are images of more than 8 bits."""

    def __repr__(self) -> str:
        errors = sum(problem.fatal for problem in self.problems)
        return (
            f"<Inspection: {self.format}, {self.images:,} images, {self.boxes:,} boxes, "
            f"{len(self.classes):,} classes, {errors:,} errors, "
            f"{len(self.problems) - errors:,} warnings>"
        )

    @property
    def trainable(self) -> bool:
        """Whether none of the problems stops training."""
        return not any(problem.fatal for problem in self.problems)


def inspect(
    path: Path | str,
    *,
    decode: bool = False,
    sheet: Path | str | None = None,
    image_size: int = USUAL_IMAGE_SIZE,
) -> Inspection:
    """Count a data set's images and boxes, and list its problems.

    Args:
        path: The data set's folder, its `data.yaml`, or the JSON, XML or CSV file of its labels.
        decode: Decode every image, and not only its header, to find truncated files.
        sheet: A `.png` or `.jpg` file to write, with some of the images and their boxes.
        image_size: The `train.image_size` at which objects must be large enough to learn.

    Raises:
        FeddetError: If `path` has no labels that feddet reads. Faults in files are returned.
    """
    dataset = read_dataset(Path(path))
    problems = Problems(dataset.problems)
    _find_leaks(dataset, problems)
    if decode:
        _find_damage(dataset, problems)
    extents = measure_extents(images_of(dataset))
    pixel_range = PixelRange.covering(extents) if extents else None
    if pixel_range and (note := range_warning(pixel_range, extents)):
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
            elif match := by_content.get(digests.get(image, "")):
                problems.warn(image, f"{overlap}: a copy of a training image", match)
            elif match := by_group.get(groups.get(image, "")):
                problems.warn(image, f"{overlap}: the same scene as a training image", match)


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
