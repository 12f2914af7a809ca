"""What three unlabelled sites add to one labelled site, on GTSRB with YOLOv8n at 64 pixels.

No two sites have frames of the same sign. The labelled site first trains alone, until more epochs
give little. Three runs of equal steps then go on from that model: the site alone, the site with
three that label themselves, and all four with labels. A figure is the last validation mAP50.
"""

import argparse
import json
import tempfile
from pathlib import Path

import feddet

COMMON = {
    "partition.scheme": "group",
    "train.image_size": 64,
    "train.threads": 1,
    "scoring.every": 1000,
}
ALONE = {"partition": {"clients": 1, "pooled_from": 4, "only": "client-1"}}
FIRST = ALONE | {
    "strategy.name": "fedavg",
    "model.weights": "none",
    "epochs": 40,
    "train.batch_size": 64,
}
SECOND = {"strategy.name": "fedsgd", "rounds": 240, "train.batch_size": 26, "train.lr": 0.003}
FOUR = {"partition.clients": 4}
VARIANTS = {
    "alone": ALONE,
    "self-labelling": FOUR | {"self_labelling.clients": ["client-2", "client-3", "client-4"]},
    "all labelled": FOUR,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="GTSRB")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()

    def map50_of(settings, out):
        results = feddet.run(COMMON | settings, out, data=options.data, processes=1, quiet=True)
        return round(results.rounds[-1].score.map50, 4)

    for seed in options.seeds:
        with tempfile.TemporaryDirectory(prefix="benchmark-") as folder:
            first = Path(folder, "first")
            figures = {"seed": seed, "first": map50_of(FIRST | {"seed": seed}, first)}
            for name, own in VARIANTS.items():
                settings = SECOND | own | {"seed": seed, "model.weights": first}
                figures[name] = map50_of(settings, Path(folder, name))
                print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
