"""What faulty clients cost, with each defence and with none, and what a defence costs without them.

Ten clients train YOLOv8n at 64 pixels by FedAvg, and the first two are faulty. A case is
TASK:DEFENCE. The task is `clean`, a fault, or a skewed partition with no faulty client. Each line
gives the last round's validation mAP50, and in how many rounds the gate named whom.
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

import feddet
from benchmarks.harness.faulty_clients import FAULTS
from benchmarks.harness.programs import Programs, free_address
from benchmarks.harness.runs import Request
from feddet.config.loading import parse_assignments

SETTINGS = {
    "rounds": 8,
    "partition.clients": 10,
    "strategy.name": "fedavg",
    "strategy.server_momentum": 0.6,
    "train.batch_size": 32,
    "train.image_size": 64,
    "train.lr": 0.004,
    "train.threads": 1,
    "scoring.every": 1000,
    "defence.faulty": 2,
}
SKEWS = {
    "dirichlet": {"partition.scheme": "dirichlet", "partition.alpha": 0.3},
    "class-exclusive": {"partition.scheme": "class-exclusive", "strategy.mask_absent": True},
}
DEFENCES = {
    "none": {},
    "gate": {"defence.gate": True},
    "clip+gate": {"defence.rule": "clip", "defence.gate": True},
    **{rule: {"defence.rule": rule} for rule in ("clip", "median", "trimmed-mean", "multi-krum")},
}
TASKS = ["clean", *FAULTS, *SKEWS]


def results_of(request, fault):
    with Programs() as programs:
        run, address = programs.folder / "run", free_address()
        feddet.init(None, run, data=request.data, set=request.settings, quiet=True)
        faults = [f"client-{number}={fault}" for number in (1, 2)] if fault else []
        aggregator = programs.feddet("aggregator", "aggregator", run, "--listen", address)
        programs.feddet("evaluator", "evaluator", run / "evaluator", "--aggregator", address)
        module = "benchmarks.harness.faulty_clients"
        programs.start("clients", sys.executable, "-m", module, run / "clients", address, *faults)
        programs.wait_for_end(aggregator)
        return feddet.results(run)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="GTSRB")
    parser.add_argument("weights", help="a run to start from, or none")
    parser.add_argument("cases", nargs="*", help=f"of {TASKS} and {list(DEFENCES)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    usual = [f"{task}:{defence}" for task in TASKS for defence in ("none", "clip+gate")]
    own = {"model.weights": options.weights} | parse_assignments(options.set)
    for seed in options.seeds:
        for case in options.cases or usual:
            task, defence = case.split(":")
            settings = SETTINGS | SKEWS.get(task, {}) | DEFENCES[defence] | own | {"seed": seed}
            results = results_of(Request(None, options.data, settings), task in FAULTS and task)
            figures = {
                "case": case,
                "seed": seed,
                "map50": round(results.rounds[-1].score.map50, 4),
                "seconds": round(sum(each.seconds for each in results.rounds)),
                "named": Counter(client for each in results.rounds for client in each.blamed),
                "whole_rounds_rolled_back": sum(r.left_out == r.clients for r in results.rounds),
            }
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
