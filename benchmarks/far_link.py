"""The default method's steps over a link with latency, beside what they could cost at best.

    python -m benchmarks.far_link KITTI_640 [--milliseconds 100] [--megabits 50]

The two KITTI specialists are real client processes, each behind its own relay on loopback, with
masks on. The first round is left out, since it sends the whole model and finer gradients. The least
that a step can cost is its training at the slower site, one round trip, and its bytes each way at
the link's rate. A step's measured time includes its share of the round's key agreement and commit.

`transfer` pulls a file of 50 MB through the same relay.
"""

import tempfile
import time
from pathlib import Path

from benchmarks.harness.figures import Figures, add_settings, at_least, parser_for
from benchmarks.harness.runs import Request
from benchmarks.thin_link import rounds_over_relays
from feddet.v1 import federation_pb2 as pb
from tests.faults.relay import Relay
from tests.support.scripted import ScriptedRun

STEPS, FRAMES_EACH, VALIDATION_FRAMES, MEGABYTES = 16, 64, 4, 50
SETTINGS = {
    "classes": ["Truck", "Cyclist"],
    "model.weights": "none",
    "partition.scheme": "class-exclusive",
    "privacy.secure_aggregation": True,
    "scoring.every": 1000,
    "train.augment.crop_until": 1,
    "train.steps": STEPS,
}


def steps(figures, options, link):
    with tempfile.TemporaryDirectory() as scratch:
        request = Request(None, options.data.resolve(), SETTINGS | {"rounds": 1 + options.rounds})
        request = request.but(options.set).on_subset(Path(scratch), FRAMES_EACH, VALIDATION_FRAMES)
        rounds = rounds_over_relays(request, **link)
    for each in rounds:
        on_link_s = (each.bytes_up + each.bytes_down) / len(each.clients) / link["bytes_per_second"]
        least_s = (max(each.train_seconds.values()) + on_link_s) / STEPS + link["round_trip_s"]
        figures.add(f"s a step, round {each.round}", "measured", [each.seconds / STEPS])
        figures.add(f"s a step, round {each.round}", "least", [least_s])


def transfer(figures, _, link):
    with (
        tempfile.TemporaryDirectory() as scratch,
        ScriptedRun(Path(scratch), 1, {}, MEGABYTES) as run,
    ):
        run.aggregator()
        with Relay(run.address, **link) as relay:
            connection = run.connection("client-1", relay.address)
            connection.describe_run()
            started = time.monotonic()
            connection.pull(pb.PullRequest(artifact=pb.ARTIFACT_WEIGHTS))
            figures.add("Mbit/s", "transfer", [8 * MEGABYTES / (time.monotonic() - started)])


def main():
    parts = {"steps": steps, "transfer": transfer}
    parser = parser_for(__doc__, parts)
    parser.add_argument("data", type=Path)
    parser.add_argument("--milliseconds", type=float, default=100, help="of a round trip")
    parser.add_argument("--megabits", type=float, default=50, help="a second, each way")
    parser.add_argument("--rounds", type=at_least(1), default=2, help="timed")
    add_settings(parser, "--set", "a setting of feddet")
    options = parser.parse_args()
    link = {
        "bytes_per_second": options.megabits * 1e6 / 8,
        "round_trip_s": options.milliseconds / 1e3,
    }
    figures = Figures(options)
    for name in options.only:
        with figures.attempt(name):
            parts[name](figures, options, link)
    figures.finish()


if __name__ == "__main__":
    main()
