"""YOLOv8n rounds over thin links, under each `transfer.preset`.

    python -m benchmarks.thin_link KITTI_640 [--only exact compact] [--megabits 10]

The two KITTI specialists are real client processes, each behind its own relay on loopback, which
limits each direction. They take a few steps a round. The evaluator has no relay, and four frames.
The first round is left out, since it must send the whole model under any preset.

The time in transfer is the round's less the longest training. So it includes encoding, decoding,
checks and the update. The time on the link is one client's bytes, down and up, at the link's rate.
"""

import tempfile
from pathlib import Path

import feddet
from benchmarks.harness.figures import Figures, add_settings, at_least, parser_for
from benchmarks.harness.programs import Programs, free_address
from benchmarks.harness.runs import kitti
from feddet.runs.directory import RunDirectory
from tests.faults.relay import Relay

PRESETS = ("exact", "compact", "minimal")
FRAMES_EACH, VALIDATION_FRAMES = 64, 4


def rounds_over_relays(request, **link):
    with Programs() as programs:
        run, address = RunDirectory(programs.folder / "run"), free_address()
        programs.variables["FEDDET_CACHE"] = str(programs.folder / "cache")
        programs.wait_for_end(programs.feddet("init", "init", *request.words(run.root)))
        aggregator = programs.feddet("aggregator", "aggregator", run.root, "--listen", address)
        programs.wait_for_port(address)
        programs.feddet("evaluator", "evaluator", run.evaluator, "--aggregator", address)
        for home in filter(Path.is_dir, run.clients.glob("[!.]*")):
            relay = programs.enter_context(Relay(address, **link))
            programs.feddet(home.name, "client", home, "--aggregator", relay.address)
        programs.wait_for_end(aggregator)
        return feddet.results(run.root).rounds[1:]


def main():
    parser = parser_for(__doc__, PRESETS)
    parser.add_argument("data", type=Path)
    parser.add_argument("--megabits", type=float, default=10, help="a second, each way")
    parser.add_argument("--rounds", type=at_least(1), default=2, help="timed")
    parser.add_argument("--steps", type=at_least(1), default=8, help="of each client in a round")
    add_settings(parser, "--set", "a setting of feddet")
    options = parser.parse_args()
    figures, bytes_per_second = Figures(options), options.megabits * 1e6 / 8

    def traffic(result):
        return (result.bytes_up + result.bytes_down) / len(result.clients)

    measures = {
        "s in transfer": lambda result: result.seconds - max(result.train_seconds.values()),
        "s on the link": lambda result: traffic(result) / bytes_per_second,
        "MB for each client, down and up": lambda result: traffic(result) / 1e6,
    }
    settings = {"rounds": 1 + options.rounds, "train.steps": options.steps}
    with tempfile.TemporaryDirectory() as scratch:
        request = kitti(options.data).but(settings).but(options.set)
        request = request.on_subset(Path(scratch), FRAMES_EACH, VALIDATION_FRAMES)
        for preset in options.only:
            with figures.attempt(preset):
                own = request.but({"transfer.preset": preset})
                rounds = rounds_over_relays(own, bytes_per_second=bytes_per_second)
                for table, measure in measures.items():
                    figures.add(table, preset, list(map(measure, rounds)))
    for table in measures:
        for preset in PRESETS[1:]:
            figures.compare(table, preset)
    figures.finish()


if __name__ == "__main__":
    main()
