"""The default method's accuracy, bytes and CPU time, beside centralized training and sites alone.

    python -m benchmarks.accuracy DATA --task kitti|gtsrb|blood|small-site [--seeds 0 1] [--jobs 2]

  local     `feddet run` with the task's settings, from random weights.
  invited   The same sites, each with `feddet join`, at an aggregator that has no data.
  pooled    The run's centralized baseline, with `--pooled-set`.
  alone     Its baseline of each site alone.

Each model is that of its best round on the validation images. It is then scored by `feddet
evaluate` on the task's split. CPU time is of all a run's processes, and is not given for invited
sites. Of `small-site` only the recall counts, since its split is mostly signs of other classes. A
run takes up to 30 minutes on one core.
"""

import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import feddet
from benchmarks.harness.figures import Figures, add_settings, at_least, parser_for
from benchmarks.harness.programs import Failed, Programs, free_address
from benchmarks.harness.runs import Request
from benchmarks.harness.yolo_folders import export_sites
from feddet.config.loading import as_yaml
from feddet.launch.baselines import baseline_configs
from feddet.launch.choices import resolve_config
from feddet.runs.directory import RunDirectory
from feddet.runs.results import CENTRALIZED

APART = {"model.weights": "none", "partition.scheme": "class-exclusive"}
SIGNS = APART | {"train.image_size": 64}
# The settings, and the split on which a model is scored.
TASKS = {
    "kitti": (APART | {"classes": ["Truck", "Cyclist"]}, "val"),
    "gtsrb": (SIGNS | {"epochs": 25, "partition.clients": 4}, "test"),
    "blood": (APART | {"train.image_size": 192, "partition.scheme": "folders"}, "test"),
    "small-site": (
        SIGNS | {"classes": ["speed-50", "end-speed-80"], "scoring.confidence": 0.25},
        "test",
    ),
}
_CLASSES_SHOWN = 4


def train(words):
    """The CPU seconds of that `feddet run` and of its services."""
    with Programs() as programs:
        process = programs.feddet("run", "run", *words)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise Failed((programs.folder / "run.log").read_text()[-2000:])
    return usage.ru_utime + usage.ru_stime


def train_invited(request, run):
    plan, address = request.plan(), free_address()
    own = {key: v for key, v in request.settings.items() if not key.startswith("partition.")}
    own |= {"partition.clients": 0, "participation.min_clients": len(plan.shares)}
    with Programs() as programs:
        export_sites(plan, sites := programs.folder / "sites")
        feddet.init({}, run, set=own | {"classes": plan.classes}, quiet=True)
        aggregator = programs.feddet("aggregator", "aggregator", run, "--listen", address)
        programs.wait_for_port(address)
        with feddet.Admin(run, address) as admin:
            for name in plan.shares:
                folders = "--data", sites / name, "--state", programs.folder / name
                programs.feddet(name, "join", admin.invite(name), *folders, "--threads", 1)
        programs.wait_for_end(aggregator)


def contestants(request, options, folder):
    """From each name to the function that trains it into a folder."""
    found = {
        "local": lambda run: train(request.words(run)),
        "invited": lambda run: train_invited(request, run),
    }
    federation = resolve_config(request.config(), request.plan())
    for root, config in baseline_configs(RunDirectory(folder), federation).items():
        (file := folder / f"{request.settings['seed']}-{root.name}.yaml").write_text(
            as_yaml(config)
        )
        is_pooled = root.name == CENTRALIZED
        own = Request(str(file), None, dict(options.pooled_set) if is_pooled else {})
        found["pooled" if is_pooled else root.name] = lambda run, own=own: train(own.words(run))
    return {name: work for name, work in found.items() if name.partition("-")[0] in options.only}


def measure(figures, options, name, work):
    with tempfile.TemporaryDirectory() as scratch, figures.attempt(name):
        cpu_s = work(run := Path(scratch, "run"))
        if options.keep:
            shutil.copytree(run, options.keep / name.replace(", ", "-").replace(" ", "-"))
        score = feddet.evaluate(run, data=options.data, split=TASKS[options.task][1])
        rounds = feddet.results(run).rounds
        moved = sum(each.bytes_up + each.bytes_down for each in rounds) / len(rounds[-1].clients)
        found = {"mAP50": score.map50, "mAP50-95": score.map50_95, "GB a site": moved / 1e9}
        for label, own in score.classes.items() if len(score.classes) <= _CLASSES_SHOWN else ():
            found |= {f"F1 of {label}": own.f1, f"recall of {label}": own.recall}
        for table, value in (found | ({"CPU s": cpu_s} if cpu_s else {})).items():
            figures.add(table, name, [value])


def main():
    parser = parser_for(__doc__, ["local", "invited", "pooled", "alone"])
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("--task", choices=TASKS, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--jobs", type=at_least(1), default=1, help="runs at once")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="copy the runs here")
    add_settings(parser, "--set", "a setting of the federation")
    add_settings(parser, "--pooled-set", "a setting of the pooled run")
    figures = Figures(options := parser.parse_args())
    settings = TASKS[options.task][0] | dict(options.set)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        jobs = [
            pool.submit(measure, figures, options, f"{name}, seed {seed}", work)
            for seed in options.seeds
            for request in [Request(None, options.data, settings | {"seed": seed})]
            for name, work in contestants(request, options, Path(scratch)).items()
        ]
        for job in jobs:
            job.result()
    figures.finish()


if __name__ == "__main__":
    main()
