"""`feddet predict` against the model's own library, on the same weights and image files.

python benchmarks/predict.py RUN IMAGES [--count 100]

Both read each file, find its objects in float32, and write nothing. They take turns, and each
one's best pass counts. On a busy machine, go by the CPU time.
"""

import argparse
import shutil
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from PIL import Image

from feddet.data.tree import IMAGE_SUFFIXES
from feddet.detectors.device import pick_device, place
from feddet.detectors.stored import load_detector
from feddet.detectors.ultralytics.library import contained
from feddet.exporting.api import export
from feddet.inference.inputs import open_input
from feddet.inference.prediction import Predictor, process

CONFIDENCE = 0.25
PASSES = 6

Pass = Callable[[Path], int]  # from a folder to the number of objects in it


def with_feddet(run: Path, precision: str) -> Pass:
    detector = load_detector(run).deployed()
    place(detector, pick_device(), precision)
    predictor = Predictor(detector, CONFIDENCE)
    return lambda folder: sum(process(predictor, open_input(folder)).counts.values())


def with_ultralytics(path: Path) -> Pass:
    with contained():
        from ultralytics import YOLO

    model = YOLO(path)
    return lambda folder: sum(map(len, model(folder, conf=CONFIDENCE, stream=True, verbose=False)))


def with_transformers(path: Path) -> Pass:
    from transformers import pipeline

    model = pipeline("object-detection", str(path), device=pick_device())
    return lambda folder: sum(
        len(model(Image.open(file), threshold=CONFIDENCE)) for file in folder.iterdir()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--count", type=int, default=100)
    arguments = parser.parse_args()
    files = sorted(f for f in arguments.images.iterdir() if f.suffix.lower() in IMAGE_SUFFIXES)
    files = files[: arguments.count]
    threads = torch.get_num_threads()

    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "images")
        folder.mkdir()
        for file in files:
            shutil.copy(file, folder)
        suffix = load_detector(arguments.run).native_suffix
        native = export(arguments.run, "native", Path(scratch, f"model{suffix}"))
        contenders = {
            "native library": (with_ultralytics if suffix else with_transformers)(native),
            "feddet": with_feddet(arguments.run, "float32"),
            "feddet --precision auto": with_feddet(arguments.run, "auto"),
        }
        contenders["native library"](folder)  # Ultralytics sets the thread count in its first pass
        torch.set_num_threads(threads)
        wall_s, cpu_s, objects = defaultdict(list), defaultdict(list), {}
        for _ in range(PASSES):
            for name, one_pass in contenders.items():
                wall, cpu = time.perf_counter(), time.process_time()
                objects[name] = one_pass(folder)
                wall_s[name].append((time.perf_counter() - wall) / len(files))
                cpu_s[name].append((time.process_time() - cpu) / len(files))

    print(f"{len(files)} images, {pick_device()}, {threads} threads")
    for name in contenders:
        rate, cpu_ms = 1 / min(wall_s[name]), 1000 * min(cpu_s[name])
        print(f"{name:24} {rate:6.1f} images/s {cpu_ms:6.1f} CPU ms {objects[name]:6} objects")


if __name__ == "__main__":
    main()
