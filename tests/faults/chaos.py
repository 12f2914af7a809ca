"""Kills real services at random moments of each phase, and restarts them, until a run ends.

A server update lasts a millisecond here, which no outside killer could hit. So each process has a
fuse. On entering the chosen phase it sets a kernel timer to a random share of that phase's usual
length, and SIGALRM, which nothing handles, ends it wherever it is, as SIGKILL would. If it gets to
the end of the phase first, it takes SIGKILL there. Either way it dies inside that phase.

Services are forked from a process that has imported torch, so that they are back within a moment.
"""

import functools
import inspect
import multiprocessing
import multiprocessing.connection
import os
import pkgutil
import random
import signal
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass

import feddet
from feddet_aggregator.lifecycle.training import TRANSITIONS
from tests.support.processes import Federation

# The function whose running is the phase. "anywhere" starts with the process.
PHASES = {
    ("aggregator", "pull"): "feddet_aggregator.rpc.federation_service:FederationService.Pull",
    ("aggregator", "training"): "feddet_aggregator.lifecycle.training:Training._collecting",
    ("aggregator", "push"): "feddet_aggregator.rpc.uploads:Uploads.receive",
    ("aggregator", "server update"): "feddet.federation.algorithm:Algorithm.server_round",
    ("aggregator", "checkpoint"): "feddet_aggregator.store.global_model:save",
    ("aggregator", "commit"): "feddet.runs.history:History.commit",
    ("aggregator", "scoring"): "feddet_aggregator.lifecycle.scoring:Scoring._record",
    ("aggregator", "anywhere"): None,
    ("client", "pull"): "feddet_client.site:Site.pull",
    ("client", "training"): "feddet_client.tasks.local_training:LocalTraining._take_steps",
    ("client", "checkpoint"): "feddet_client.state.store:save",
    ("client", "push"): "feddet.wire.connection:Connection.push",
    ("client", "scoring"): "feddet_client.tasks.worker:Worker._score",
    ("client", "anywhere"): None,
    ("evaluator", "pull"): "feddet.wire.connection:Connection.pull",
    ("evaluator", "scoring"): "feddet_evaluator.scorer:Scorer.score",
    ("evaluator", "anywhere"): None,
}
# Where a round of many steps has another function for a phase.
PHASES_OF_STEPS = PHASES | {
    ("aggregator", "push"): "feddet_aggregator.lifecycle.cohort:OpenSum.add",
    ("aggregator", "server update"): "feddet.federation.step_algorithm:StepAlgorithm.server_step",
    ("aggregator", "pull"): "feddet_aggregator.lifecycle.stepping:check_ready",
    ("client", "pull"): "feddet_client.state.replica:Follower.follow",
    ("client", "training"): "feddet.training.trainer:Trainer.gradient",
    ("client", "checkpoint"): "feddet_client.tasks.stepping:Stepping.get_ready",
    ("client", "push"): "feddet_client.tasks.stepping:Stepping.take_step",
}
ANYWHERE_S = 2
STALLED_S = 90

COMMON = {
    "strategy.name": "fedavg",
    "partition.scheme": "iid",
    "partition.clients": 3,
    "train.steps": 3,
}
SYNC = {"strategy.name": "sync", "train.optimizer": "muon", "privacy.secure_aggregation": True}
SCENARIOS = {
    "sync, masked, gated": SYNC | {"defence.gate": True},
    "sync, scored by the sites, some classes unlabelled, one client labelling itself": SYNC
    | {
        "scoring.by": "sites",
        "privacy.secure_aggregation": None,
        "train.stand_in_confidence": 0.01,
        "labels": {"client-1": ["Truck"]},
        "self_labelling": {"clients": ["client-2"], "confidence": 0.05, "doubt": 0.05},
    },
    "fedavg": {"scoring.clients": True},
    "scaffold": {"strategy.name": "scaffold", "train.save_every_s": 0.001},
    "scaffold, sampled, scored by the sites": {
        "strategy.name": "scaffold",
        "participation.selection": "loss",
        "scoring.by": "sites",
    },
    "fedsgd, compact, some classes unlabelled": {
        "strategy.name": "fedsgd",
        "train.steps": 1,
        "train.optimizer": "muon",
        "train.stand_in_confidence": 0.01,
        "labels": {"client-1": ["Truck"]},
        "transfer.preset": "compact",
    },
    "secure aggregation": {"privacy.secure_aggregation": True},
    "secure int8, fedyogi": {
        "privacy.secure_aggregation": True,
        "transfer.preset": "int8",
        "strategy.server_optimizer": "fedyogi",
    },
    "median, gated, one client labelling itself": {
        "partition.clients": 4,
        "defence": {"rule": "median", "gate": True},
        "self_labelling": {"clients": ["client-2"], "confidence": 0.05, "doubt": 0.05},
    },
    "scaffold, minimal, sampled": {
        "strategy.name": "scaffold",
        "strategy.server_momentum": 0.5,
        "participation.selection": "random",
        "transfer.preset": "minimal",
    },
}

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "feddet.cli",
        "feddet_aggregator.server",
        "feddet_client.hosting.host",
        "feddet_evaluator.service",
    ]
)


@dataclass(frozen=True)
class Kill:
    service: str
    phase: str
    spared: int  # how often it comes through the phase alive first
    share: float  # of the phase's usual length


def plan(count, seed, settings):
    """`count` kills, spread evenly over the phases that such a run has."""
    by_sites = settings.get("scoring.by") == "sites"
    targets = [
        (service, phase)
        for service, phase in PHASES
        if (service != "evaluator" if by_sites else (service, phase) != ("client", "scoring"))
    ]
    rng = random.Random(seed)
    rng.shuffle(targets)
    kills = [Kill(*targets[n % len(targets)], rng.randrange(3), rng.random()) for n in range(count)]
    rng.shuffle(kills)
    return kills


def outcome(results):
    """All that must not depend on the kills."""
    rounds = [(r.clients, r.losses, r.score, r.local, r.sites) for r in results.rounds]
    return results.weights_sha256, rounds


def survive(folder, settings, kills):
    """Yields the results of whole runs: an undisturbed one, and more until `kills` are used up.

    With each come the kills that it suffered, and the signal by which each of them struck.
    """
    lengths_s = FORKS.RawArray("d", len(PHASES))
    calm, _ = _run(folder / "calm", settings, [], lengths_s)
    yield calm, []
    # On a fast machine a whole run can be over before a longer fuse has burnt down.
    anywhere_s = min(ANYWHERE_S, sum(each.seconds for each in calm.rounds) / 2)
    for index, function in enumerate(PHASES.values()):
        if function is None:
            lengths_s[index] = anywhere_s
    kills = list(kills)
    while kills:
        left = len(kills)
        yield _run(folder / f"{left}-kills-left", settings, kills, lengths_s)
        assert len(kills) < left, f"a whole run never reached {kills}"


def _run(folder, settings, kills, lengths_s):
    federation = Federation(folder, COMMON | settings)
    run, dial = federation.run, ["--aggregator", federation.address]
    commands = {
        "aggregator": ["aggregator", run, "--listen", federation.address],
        "replica-1": ["client", run / "clients", *dial],
        "replica-2": ["client", run / "clients", *dial],
        "evaluator": ["evaluator", run / "evaluator", *dial],
    }
    living, struck = {}, []
    phases = PHASES_OF_STEPS if settings.get("strategy.name") == "sync" else PHASES

    def start(name):
        kill = next((kill for kill in kills if kill.service == commands[name][0]), None)
        if kill:
            kills.remove(kill)
        arguments = (commands[name], folder / f"{name}.log", kill, lengths_s, phases)
        living[name] = FORKS.Process(target=_live, args=arguments), kill
        living[name][0].start()

    try:
        for name in commands:
            start(name)
        seen, stalled_at = None, None
        while not (results := feddet.results(run)).finished:
            if seen != (seen := (len(results.rounds), len(struck))):
                stalled_at = time.monotonic() + STALLED_S
            assert time.monotonic() < stalled_at, f"the run has stalled: see {folder}"
            multiprocessing.connection.wait([p.sentinel for p, _ in living.values()], 0.25)
            for name, (process, kill) in list(living.items()):
                code = process.exitcode  # once, since each look polls the process afresh
                if code in (-signal.SIGALRM, -signal.SIGKILL) and kill:
                    struck.append((kill, signal.Signals(-code)))
                    start(name)
                elif code is not None:
                    assert code == 0, f"exit {code} after {federation.log(name)[-2000:]}"
                    kills.extend(filter(None, [living.pop(name)[1]]))
    finally:
        for process, kill in living.values():
            process.kill()
            process.join()
            kills.extend(filter(None, [kill]))
    for name in commands:
        assert "Traceback" not in federation.log(name), f"see {folder / name}.log"
    return results, struck


def _live(arguments, log, kill, lengths_s, phases):
    """The `feddet` command, with its phases timed and a fuse on one of them."""
    from feddet.cli import main

    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for stream in (1, 2):
        os.dup2(descriptor, stream)
    print(f"started, with {kill}", flush=True)
    for index, ((service, phase), function) in enumerate(phases.items()):
        if service == arguments[0]:
            fuse = kill if kill and kill.phase == phase else None
            if function:
                _surround(function, _phase(index, fuse, lengths_s))
            elif fuse:
                signal.setitimer(signal.ITIMER_REAL, fuse.share * lengths_s[index])
    sys.argv[1:] = map(str, arguments)
    main()


def _phase(index, kill, lengths_s):
    entries = 0

    @contextmanager
    def phase():
        nonlocal entries
        is_fatal = kill and entries == kill.spared
        entries += 1
        started = time.monotonic()
        if is_fatal:
            signal.setitimer(signal.ITIMER_REAL, kill.share * lengths_s[index])
        try:
            yield
        finally:
            if is_fatal:
                os.kill(os.getpid(), signal.SIGKILL)
        # Near the shortest, since a call that waits out another's restart is no guide.
        lengths_s[index] = min(time.monotonic() - started, 1.2 * lengths_s[index] or 1)

    return phase


def _surround(target, phase):
    module, _, path = target.partition(":")
    holder, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{holder}")
    function = getattr(owner, name)

    @functools.wraps(function)
    async def awaited(*arguments):
        with phase():
            return await function(*arguments)

    def flowing(*arguments):
        with phase():
            return (yield from function(*arguments))

    if inspect.isgeneratorfunction(function):  # a state's handler, which the table calls
        (state,) = [state for state, row in TRANSITIONS.items() if row.handler is function]
        TRANSITIONS[state] = TRANSITIONS[state]._replace(handler=flowing)
    else:
        setattr(
            owner, name, awaited if inspect.iscoroutinefunction(function) else phase()(function)
        )
