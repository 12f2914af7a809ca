"""Does each detector, precision and protection train on this GPU, and how fast?

    python -m benchmarks.gpu KITTI_640 [--only works feddet ultralytics] [--json FILE]

It takes a few minutes, downloads nothing, and needs only feddet's own dependencies.

  works        A short `feddet run` of each case on generated scenes, several at once. It must
               finish, on the device, and is not timed.
  feddet       The default method on two sites that share the card, from random weights, over whole
               rounds: augmentation, coding, TLS, the aggregator's step and the commit. It sees
               whole images, as its peer does, and scores only the last round.
  ultralytics  `YOLO.train` on the same images pooled, with as many in a step: cached in memory, in
               bfloat16 and channels-last, with no mosaic, moving average, validation or saving.
               It is not compiled, which takes minutes.

The first two epochs are not timed. "Busy" is NVML's share of the time in which a kernel ran.
"""

import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import mean

import feddet
from benchmarks.harness.environments import PEERS
from benchmarks.harness.figures import Figures, intervals, parser_for
from benchmarks.harness.programs import Failed, Peer
from benchmarks.harness.runs import COMMITTED, Request, finished_run, logged
from benchmarks.harness.yolo_folders import export
from benchmarks.training import TUNED
from feddet.machine import cores

SHORT = {"rounds": 3, "data.generated_scenes": 96}
PRIVATE = {"privacy.epsilon": 8, "privacy.delta": 1e-5}
THREE = {"partition.scheme": "iid", "partition.clients": 3}
MODELS = "yolo11n yolo12n yolo26n yolov7-tiny rtdetr-l rtdetr-r18 detr-r50"
CASES = {
    **{each: {"train.precision": each} for each in ("bfloat16", "float16", "float32")},
    **{each: {"model.name": each} for each in MODELS.split()},
    "timm backbone": {"model.backbone": "efficientnet_b0"},
    "masks": {"privacy.secure_aggregation": True},
    "partial labels": {"partition.scheme": "iid", "labels": {"client-1": ["Truck"]}},
    "self-labelling": {"partition.scheme": "iid", "self_labelling.clients": ["client-1"]},
    "scaffold": {"strategy.name": "scaffold", "train.precision": "float16"},
    "fedprox, gate": {"strategy.name": "fedprox", "defence.gate": True},
    "privacy per image": PRIVATE,
    "privacy per client": PRIVATE | THREE | {"privacy.unit": "client"},
}
# A model, and the images in a step: as by default for this data, and for over 6,400 images.
SPEEDS = [("yolov8n", 64), ("yolov8n", 256), ("yolov8m", 256)]
EPOCHS, WARM_UP = 6, 2
_CORES_A_RUN = 2


def try_case(figures, device, name):
    request = Request("demo", None, SHORT | CASES[name] | {"train.device": device})
    with figures.attempt(name), finished_run(request) as (run, started):
        if not feddet.results(run).finished:
            raise Failed("it did not finish")
        figures.add("s until it finished", name, [time.time() - started])


@contextmanager
def sampled_load(device):
    """A list that fills with (time, percent)."""
    samples, is_over = [], threading.Event()

    def sample():
        import pynvml

        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByIndex(0)
        while not is_over.wait(0.05):
            samples.append((time.time(), pynvml.nvmlDeviceGetUtilizationRates(card).gpu))

    if device == "cuda":
        threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        is_over.set()


def feddet_epochs(request, model, images):
    """When each ended, and the images in one."""
    step = {"model.name": model, "train.batch_size": images // 2, "train.accumulate": 1}
    with finished_run(request.but(step)) as (run, _):
        ends = list(logged(run / "logs/aggregator.log", COMMITTED).values())
        return ends, sum(feddet.results(run).rounds[-1].examples.values())


def ultralytics_epochs(request, model, images):
    plan, device = request.plan(), request.settings["train.device"]
    with tempfile.TemporaryDirectory() as sites:
        export(plan, Path(sites))
        folders = [f"{sites}/{name}/images/train" for name in plan.shares]
        data = {"train": folders, "val": f"{sites}/validation/images/val", "names": plan.classes}
        train = TUNED | {"epochs": EPOCHS, "batch": images, "nbs": images, "rect": True}
        train |= {"amp": "bf16" if device == "cuda" else False, "workers": min(12, cores())}
        with Peer(None, model=model, data=data, device=device, train=train) as peer:
            peer.start("ultralytics", sys.executable, PEERS / "ultralytics_plain.py")
            stamps = peer.stamps(EPOCHS)
    return [stamp["time"] for stamp in stamps], stamps[0]["images"]


CONTESTANTS = {"feddet": feddet_epochs, "ultralytics": ultralytics_epochs}


def main():
    parser = parser_for(__doc__, ["works", *CONTESTANTS])
    parser.add_argument("data", type=Path)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    figures = Figures(options := parser.parse_args())
    if "works" in options.only:
        with ThreadPoolExecutor(max(1, cores() // _CORES_A_RUN)) as pool:
            list(pool.map(lambda name: try_case(figures, options.device, name), CASES))

    settings = {"model.weights": "none", "classes": ["Truck", "Cyclist"], "rounds": EPOCHS}
    settings |= {"partition.scheme": "class-exclusive", "train.device": options.device}
    settings |= {"train.augment": {"crop": 0, "mosaic": 0}, "scoring.every": EPOCHS}
    request = Request(None, options.data.resolve(), settings)
    for model, images in SPEEDS:
        table = f"images/s, {model}, {images} in a step"
        for name in filter(options.only.__contains__, CONTESTANTS):
            with figures.attempt(f"{name}, {table}"), sampled_load(options.device) as load:
                ends, count = CONTESTANTS[name](request, model, images)
                timed = ends[WARM_UP - 1 :]
                figures.add(table, name, [count / seconds for seconds in intervals(timed)])
                if busy := [percent for when, percent in load if timed[0] < when < timed[-1]]:
                    figures.add(f"% busy, {model}, {images} in a step", name, [mean(busy)])
        figures.compare(table, "feddet", more_is_better=True)
    figures.finish()


if __name__ == "__main__":
    main()
