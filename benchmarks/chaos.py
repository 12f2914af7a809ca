"""Kills services at random moments, and checks that every run ends as an undisturbed one does.

Run from the project's root: python -m benchmarks.chaos [--kills 200] [--seed 0]
"""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.faults import chaos

ROUNDS = 30


def main(count: int, seed: int) -> None:
    folder = Path(tempfile.mkdtemp())  # kept, with its logs, if a run fails
    started, landed, by_timer = time.monotonic(), Counter(), Counter()
    for index, (name, settings) in enumerate(chaos.SCENARIOS.items()):
        kills = chaos.plan(len(range(index, count, len(chaos.SCENARIOS))), seed + index, settings)
        runs = chaos.survive(folder / str(index), settings | {"rounds": ROUNDS}, kills)
        calm, _ = next(runs)
        print(f"{name}: undisturbed, {calm.weights_sha256[:16]}")
        for results, struck in runs:
            print(f"{name}: {len(struck)} kills, {results.weights_sha256[:16]}")
            assert chaos.outcome(results) == chaos.outcome(calm), f"see {folder}"
            for kill, cause in struck:
                landed[kill.service, kill.phase] += 1
                by_timer[kill.service, kill.phase] += cause == signal.SIGALRM
    for (service, phase), kills_there in sorted(landed.items()):
        print(
            f"{service:<11}{phase:<14}{kills_there:>3}, {by_timer[service, phase]} before its end"
        )
    print(f"{landed.total()} kills in {time.monotonic() - started:.0f} s")
    shutil.rmtree(folder)


if __name__ == "__main__":
    sys.path.append(str(Path(chaos.__file__).parents[1] / "support" / "plugin"))  # the tiny model
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    main(options.kills, options.seed)
