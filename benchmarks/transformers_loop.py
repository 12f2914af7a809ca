"""Images a second over whole feddet rounds, beside a plain transformers training loop.

    python -m benchmarks.transformers_loop KITTI_640 [--models detr-r50 rtdetr-r18] [--device cuda]

Both load the same saved model, whose weights are random, so both freeze what transformers freezes
in a pretrained one. They have the same frames and batch size, AdamW and clipping. The plain loop
is one process on all the cores, with a DataLoader and the model's image processor. That is told to
keep the frames' shape, though RT-DETR's would by default stretch them to a square of three times
the pixels. It runs in float32, as people write it, and under bfloat16 autocast, which is slow on a
CPU without the instructions and so is skipped there. A sample is one step, after two of warm-up.

feddet's sample is a whole round of two clients, after the first: augmentation, transfers, checks,
the update, the commit and scoring four frames. In short rounds those count for more than they would
in a real run. Its precision is its default.
"""

import tempfile
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForObjectDetection, logging

import feddet
from benchmarks.harness.figures import Figures, add_settings, at_least, intervals, parser_for
from benchmarks.harness.programs import Peer
from benchmarks.harness.runs import finished_run, kitti, whole_rounds
from feddet.data.fitting import fitted_size, padded
from feddet.detectors.device import pick_device, pick_precision
from feddet.detectors.transformers.presets import PRESETS
from feddet.machine import cores

PROCESSORS = {"detr-r50": "DetrImageProcessor", "rtdetr-r18": "RTDetrImageProcessor"}
CONTESTANTS = ("feddet", "plain-float32", "plain-bfloat16")
WARM_UP_STEPS = 2
FRAMES_EACH, VALIDATION_FRAMES = 64, 4


def save_random_model(name, classes, folder):
    logging.disable_progress_bar()
    torch.manual_seed(0)
    config = AutoConfig.for_model(**PRESETS[name].config, id2label=dict(enumerate(classes)))
    AutoModelForObjectDetection.from_config(config).save_pretrained(folder)


def plain_loop(request, precision, steps):
    config = request.config()
    train = config.train
    samples = [sample for share in request.plan().shares.values() for sample in share.train]
    width, height = fitted_size(samples[0].width, samples[0].height, train.image_size)
    size = {"max_height": train.image_size, "max_width": train.image_size}
    if config.model.name.startswith("rtdetr"):  # its sides must be multiples of 32
        size = {"height": padded(height), "width": padded(width)}
    job = {
        "weights": config.model.weights,
        "processor": PROCESSORS[config.model.name],
        "size": size,
        "samples": [
            (str(s.image), s.annotations.boxes_xyxy.tolist(), s.annotations.labels.tolist())
            for s in samples
        ],
        "batch_size": train.batch_size,
        "steps": WARM_UP_STEPS + steps,
        "device": train.device,
        "precision": precision,
        "workers": min(8, cores()) if train.device == "cuda" else 0,
    }
    with Peer("transformers", **job) as peer:
        peer.script("loop", "transformers_plain.py")
        stamps = peer.stamps(job["steps"])[WARM_UP_STEPS - 1 :]
    speeds = [train.batch_size / seconds for seconds in intervals(s["time"] for s in stamps)]
    return speeds, {"batch_shape": stamps[-1]["shape"]}


def feddet_rounds(request):
    train = request.config().train
    with finished_run(request) as (run, _):
        rounds, each_client = feddet.results(run).rounds[1:], train.steps * train.batch_size
        speeds = [
            each_client * len(result.clients) / seconds
            for result, seconds in zip(rounds, whole_rounds(run), strict=True)
        ]
    in_steps = [sum(each_client / seconds for seconds in r.train_seconds.values()) for r in rounds]
    return speeds, {"while_training": in_steps}


def compare(figures, model, request, options):
    table = f"images/s, {model}"
    has_bfloat16 = pick_precision("auto", pick_device(options.device)) == torch.bfloat16
    for name in options.only:
        if name == "plain-bfloat16" and not has_bfloat16:
            print(f"{table} | {name}: skipped, since this machine lacks the instructions")
            continue
        with figures.attempt(f"{name} on {model}"):
            if name == "feddet":
                speeds, details = feddet_rounds(request)
            else:
                speeds, details = plain_loop(request, name.removeprefix("plain-"), options.steps)
            figures.add(table, name, speeds, **details)
    figures.compare(table, "feddet", more_is_better=True)


def main():
    parser = parser_for(__doc__, CONTESTANTS)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", choices=PROCESSORS, default=list(PROCESSORS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=at_least(1), default=2, help="feddet's timed rounds")
    parser.add_argument("--round-steps", type=at_least(1), default=16, help="of each client")
    parser.add_argument("--steps", type=at_least(1), default=10, help="the plain loop's timed ones")
    add_settings(parser, "--set", "a setting of feddet; the plain loop follows its sizes")
    options = parser.parse_args()
    figures = Figures(options)
    settings = {
        "rounds": 1 + options.rounds,
        "train.steps": options.round_steps,
        "train.device": options.device,
    }
    with tempfile.TemporaryDirectory() as scratch:
        request = kitti(options.data).but(settings).but(options.set)
        request = request.on_subset(Path(scratch, "frames"), FRAMES_EACH, VALIDATION_FRAMES)
        for model in options.models:
            save_random_model(model, request.config().classes, weights := Path(scratch, model))
            own = request.but({"model.name": model, "model.weights": str(weights)})
            compare(figures, model, own, options)
    figures.finish()


if __name__ == "__main__":
    main()
