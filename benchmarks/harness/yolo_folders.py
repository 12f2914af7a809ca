"""A run's partitions as YOLO folders, which both Ultralytics and feddet read."""

import shutil
from dataclasses import replace

import numpy as np
import yaml
from PIL import Image

from feddet.data.images import load_image
from feddet.data.plan import CENTRAL_FOLDER


def thinned(plan, images, validation_images):
    """With at most so many for each client, and for validation."""

    def some(samples, count):
        chosen = np.random.default_rng(0).permutation(len(samples))[:count]
        return [samples[index] for index in sorted(chosen)]

    shares = {name: replace(s, train=some(s.train, images)) for name, s in plan.shares.items()}
    return replace(plan, shares=shares, validation=some(plan.validation, validation_images))


def stem_of(index):
    """Images are numbered, since a data set's own names may repeat from folder to folder."""
    return f"{index:06d}"


def export(plan, folder):
    """One folder for each client, and `validation`. The format has no ignore regions."""
    for name, share in plan.shares.items():
        _write_site(folder / name, "train", share.train, plan.classes)
    _write_site(folder / CENTRAL_FOLDER, "val", plan.validation, plan.classes)


def export_sites(plan, folder):
    """One folder for each client, with its hold-out or else its part of the validation images."""
    for index, (name, share) in enumerate(plan.shares.items()):
        holdout = share.holdout or plan.validation[index :: len(plan.shares)]
        _write_site(folder / name, "train", share.train, plan.classes)
        _write_site(folder / name, "val", holdout, plan.classes)


def _write_site(site, split, samples, classes):
    images, labels = site / "images" / split, site / "labels" / split
    images.mkdir(parents=True)
    labels.mkdir(parents=True)
    splits = {each.name: f"images/{each.name}" for each in images.parent.iterdir()}
    (site / "data.yaml").write_text(yaml.safe_dump(splits | {"names": classes}))
    for index, sample in enumerate(samples):
        stem = f"{site.name}-{stem_of(index)}" if split == "train" else stem_of(index)
        # Copies, since Ultralytics rewrites JPEGs that it finds fault with. It cannot read PPM.
        if sample.image.suffix in (".jpg", ".png"):
            shutil.copyfile(sample.image, images / (stem + sample.image.suffix))
        else:
            Image.fromarray(load_image(sample.image)).save(images / f"{stem}.png", compress_level=0)
        corners = sample.annotations.boxes_xyxy.reshape(-1, 2, 2) / (sample.width, sample.height)
        boxes_cxcywh = np.hstack([corners.mean(axis=1), corners[:, 1] - corners[:, 0]])
        rows = np.column_stack([sample.annotations.labels, boxes_cxcywh])
        np.savetxt(labels / f"{stem}.txt", rows, fmt="%d %.7f %.7f %.7f %.7f")
