"""YOLOv8n from scratch: feddet beside Flower with Ultralytics, by round and to an accuracy.

    python -m benchmarks.training DATA --task kitti|gtsrb [--rounds 10 stock=4] [--device cuda]

All have the same partitions and validation images, train one epoch a round with FedAvg, and score
the global model after every round. Flower uses its older gRPC server, which is its fastest, with a
process for each client. Its server scores with `YOLO.val`.

  stock        `YOLO.train(epochs=1)` each round. It is given the batch size, the image size and a
               new seed, and validates on the client's part of the validation images as it must.
  tuned        One `YOLO.train` for the whole run, which waits between epochs for the new weights,
               so that it keeps its optimizer, schedule and cache, and neither validates nor saves.
               The cores are divided among the clients, and its settings are `TUNED`. Ultralytics
               offers neither channels-last nor bfloat16 for training on a CPU.
  feddet       `feddet run` with the same batch size, image size and epochs.
  feddet-best  The same with `BEST` and `--set`. Its rounds may do less, so only its time to an
               accuracy is compared.

A round's time is from one scored round to the next. The time to an accuracy is from the start of
the command, with no decoded images cached, until the first score that reaches it is known. Every
mAP50 is from feddet's scorer: a peer's own predictions are kept, and scored once its clock has
stopped. The peers' YOLO folders are written before it starts.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import feddet
from benchmarks.harness.figures import Figures, add_settings, at_least, intervals, parser_for
from benchmarks.harness.programs import Peer
from benchmarks.harness.runs import SCORED, Request, finished_run, kitti, logged, whole_rounds
from benchmarks.harness.yolo_folders import export, stem_of
from feddet.boxes import Detections
from feddet.scoring.matching import match

# feddet's own best settings for the time to an accuracy. They may include `rounds`.
MUON = {"train.optimizer": "muon"}
SYNC = MUON | {"strategy.name": "sync", "train.batch_size": None}
BEST = {
    "kitti": SYNC | {"rounds": 20, "train.augment.crop": "auto"},
    "gtsrb": MUON
    | {"strategy.name": "fedsgd", "rounds": 100, "train.batch_size": 64, "scoring.every": 10},
}

TUNED = {
    "cache": "ram",
    "plots": False,
    "val": False,
    "save": False,
    "deterministic": False,
    "optimizer": "AdamW",
    "lr0": 0.002,
    "momentum": 0.9,
    "cos_lr": True,
    "lrf": 0.05,
    "warmup_epochs": 0.5,
    "warmup_bias_lr": 0.0,
    "mosaic": 0.0,  # `rect` rules it out, and a sign that fills its image gains nothing by it
}
CONTESTANTS = ("feddet", "feddet-best", "tuned", "stock")
ROUNDS = 10
NOISE_MAP50 = 0.02  # any model may reach this by luck


def gtsrb(data):
    settings = {
        "model.weights": "none",
        "strategy.name": "fedavg",
        "partition.scheme": "iid",
        "partition.clients": 4,
        "train.image_size": 64,
        "train.batch_size": 16,
        "train.augment.flip": 0,
    }
    return Request(None, data.resolve(), settings)


TASKS = {"kitti": kitti, "gtsrb": gtsrb}


@dataclass
class Outcome:
    round_seconds: list[float]
    curve: list[dict]  # for each scored round: `seconds` since the start, and `map50`

    def seconds_to(self, map50):
        return next((point["seconds"] for point in self.curve if point["map50"] >= map50), None)


def run_feddet(request):
    with finished_run(request) as (run, started):
        scored = logged(run / "logs/aggregator.log", SCORED)
        curve = [
            {"seconds": scored[each.round] - started, "map50": each.score.map50}
            for each in feddet.results(run).rounds
            if each.score
        ]
        return Outcome(whole_rounds(run), curve)


def ultralytics_settings(config, options, tuned):
    """Those of `YOLO.train` and of `YOLO.val`."""
    size, batch = config.train.image_size, config.train.images_per_pass
    train, val = {"imgsz": size, "batch": batch, "fliplr": config.flip_chance}, {"imgsz": size}
    if tuned:
        # `rect` stops the shuffling unless all the images have one shape, as KITTI's do.
        rect = options.task == "kitti"
        train |= TUNED | {"rect": rect, "nbs": batch}
        val |= {"rect": rect, "cache": "ram", "plots": False, "batch": batch if rect else 128}
        if options.device == "cuda":
            val |= {"quantize": 16, "batch": 128}
    return {"train": train | dict(options.tuned_set if tuned else options.stock_set), "val": val}


def run_flower(plan, sites, rounds, **job):
    names = list(plan.shares)
    job |= {"sites": str(sites), "classes": plan.classes, "names": names, "clients": len(names)}
    with Peer("flower", rounds=rounds, **job) as peer:
        peer.script("server", "flower_yolo.py", "server")
        for index, name in enumerate(names):
            peer.script(name, "flower_yolo.py", index)
        stamps = peer.stamps(rounds)
        curve = [
            {
                "seconds": stamp["time"] - peer.started,
                "map50": map50_of(peer.folder / f"found-{number}.npz", plan),
                "ultralytics_map50": stamp["own_map50"],
            }
            for number, stamp in enumerate(stamps, 1)
        ]
    return Outcome(intervals(stamp["time"] for stamp in stamps), curve)


def map50_of(predictions, plan):
    with np.load(predictions) as by_image:
        rows = [by_image[stem_of(index)] for index in range(len(plan.validation))]
    found = [Detections(each[:, :4], each[:, 5].astype(np.int64), each[:, 4]) for each in rows]
    truths = [sample.annotations for sample in plan.validation]
    return match(truths, found, len(plan.classes)).score(plan.classes, None).map50


def report(figures, name, outcome):
    if outcome.round_seconds and name != "feddet-best":
        figures.add("s a round", name, outcome.round_seconds)
    figures.add("last mAP50", name, [outcome.curve[-1]["map50"]], curve=outcome.curve)
    points = (f"{point['map50']:.3f} at {point['seconds']:.0f} s" for point in outcome.curve)
    print(f"  {', '.join(points)}", flush=True)


def compare_times(figures, outcomes, whose, target):
    table = f"s to mAP50 {target:.3f} ({whose})"
    if target < NOISE_MAP50:
        print(f"{table} | too low to compare: give it more rounds")
        return
    for name, outcome in outcomes.items():
        if seconds := outcome.seconds_to(target):
            figures.add(table, name, [seconds])
        else:
            print(f"{table} | {name}: not reached in {outcome.curve[-1]['seconds']:.0f} s")
    for name in ("feddet", "feddet-best"):
        figures.compare(table, name)


def rounds_of(text):
    name, _, count = text.rpartition("=")
    if name not in ("", *CONTESTANTS):
        raise ValueError(name)
    return name, at_least(1)(count)


def parse_options():
    parser = parser_for(__doc__, CONTESTANTS)
    parser.add_argument("data", type=Path)
    parser.add_argument("--task", choices=TASKS, required=True)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", nargs="+", type=rounds_of, default=[], metavar="[NAME=]N")
    parser.add_argument(
        "--images", type=at_least(1), help="use only so many for each client, and half to validate"
    )
    parser.add_argument(
        "--target", nargs="+", type=float, default=[], help="more mAP50s to time the way to"
    )
    add_settings(parser, "--set", "a setting of feddet-best")
    add_settings(parser, "--stock-set", "an argument of the stock `YOLO.train`")
    add_settings(parser, "--tuned-set", "an argument of the tuned one")
    return parser.parse_args()


def main():
    options = parse_options()
    figures, outcomes, rounds = Figures(options), {}, dict(options.rounds)
    request = TASKS[options.task](options.data).but({"train.device": options.device})
    with tempfile.TemporaryDirectory() as scratch:
        if images := options.images:
            request = request.on_subset(Path(scratch, "subset"), images, (images + 1) // 2)
        config, plan, sites = request.config(), request.plan(), Path(scratch, "sites")
        if {"stock", "tuned"} & set(options.only):
            export(plan, sites)

        def run(name):
            count = rounds.get(name, rounds.get("", ROUNDS))
            if name == "feddet":
                return run_feddet(request.but({"rounds": count}))
            if name == "feddet-best":
                best = {"rounds": count} | BEST[options.task] | dict(options.set)
                return run_feddet(request.but(best | {"rounds": rounds.get(name, best["rounds"])}))
            tuned = name == "tuned"
            settings = ultralytics_settings(config, options, tuned)
            return run_flower(plan, sites, count, tuned=tuned, device=options.device, **settings)

        for name in options.only:
            with figures.attempt(name):
                outcomes[name] = run(name)
                report(figures, name, outcomes[name])

    figures.compare("s a round", "feddet")
    for name in ("stock", "tuned"):
        if name in outcomes:
            compare_times(figures, outcomes, f"{name}'s last", outcomes[name].curve[-1]["map50"])
    for target in options.target:
        compare_times(figures, outcomes, "given", target)
    figures.finish()


if __name__ == "__main__":
    main()
