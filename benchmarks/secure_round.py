"""What secure aggregation adds to a KITTI round of YOLOv8n, with three clients.

`fedavg` is a round of one epoch, and `fedsgd` one of one step. Plain and secure
runs take turns. A sample is the time from one commit to the next.
"""

from pathlib import Path

from benchmarks.harness.figures import Figures, at_least, intervals, parser_for
from benchmarks.harness.runs import COMMITTED, Request, finished_run, logged

COMMON = {
    "classes": ["Truck", "Cyclist"],
    "model.weights": "none",
    "partition.clients": 3,
    "scoring.every": 1000,
    "train.augment.crop_until": 1,  # so that all rounds are alike
    "train.augment.mosaic_until": 1,
}
STRATEGIES = {
    "fedavg": {"strategy.name": "fedavg", "rounds": 4},
    # The batch that the default of 20 epochs in 600 rounds comes to.
    "fedsgd": {"strategy.name": "fedsgd", "rounds": 30, "train.batch_size": 19},
}


def main():
    parser = parser_for(__doc__, STRATEGIES)
    parser.add_argument("data", type=Path, help="KITTI")
    parser.add_argument("--repeats", type=at_least(1), default=2)
    options = parser.parse_args()
    figures = Figures(options)
    for strategy in options.only:
        request = Request(None, options.data.resolve(), COMMON | STRATEGIES[strategy])
        samples = {"plain": [], "secure": []}
        for name in [*samples] * options.repeats:
            with finished_run(
                request.but({"privacy.secure_aggregation": name == "secure"})
            ) as done:
                samples[name] += intervals(
                    logged(done[0] / "logs/aggregator.log", COMMITTED).values()
                )
        for name, seconds in samples.items():
            figures.add(f"seconds a round of {strategy}", name, seconds)
        figures.compare(f"seconds a round of {strategy}", "plain")
    figures.finish()


if __name__ == "__main__":
    main()
