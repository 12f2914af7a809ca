"""The whole federation's figures, for Prometheus. Each is read from the run when it is scraped."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from feddet.federation.stage import Trait
from feddet.logs import printable
from feddet.runs.members import Role
from feddet.v1 import admin_pb2
from feddet_aggregator.lifecycle.machine import Lifecycle
from feddet_aggregator.monitoring.status import status
from feddet_aggregator.rpc.authorization import Authorizer

Row = tuple[Sequence[str], float]  # label values, and the sample

_PHASES = {
    number: name.removeprefix("PHASE_").lower()
    for name, number in admin_pb2.Phase.items()
    if number
}


class RunCollector(Collector):
    def __init__(self, lifecycle: Lifecycle, authorizer: Authorizer) -> None:
        self._lifecycle, self._authorizer = lifecycle, authorizer
        self._run, self._training = lifecycle.run, lifecycle.training
        self._loop = asyncio.get_running_loop()
        self._started_at = time.time()
        # One that has been restarted may finish before Prometheus has found it again.
        self.last_scrape = 0.0 if self._run.directory.scraped_file.exists() else None

    def collect(self) -> Iterable[Metric]:
        """Called on the HTTP server's thread."""
        return asyncio.run_coroutine_threadsafe(self._read(), self._loop).result(timeout=10)

    async def _read(self) -> list[Metric]:
        if self.last_scrape is None:
            with suppress(OSError):  # a full disk is when the figures are most wanted
                self._run.directory.scraped_file.touch()
        self.last_scrape = time.monotonic()
        now = status(self._lifecycle)
        families = [*self._of_the_run(now), *self._of_the_fleet(now), *self._of_the_models(now)]
        for family in families:  # one Prometheus outlives many runs, at one address
            for sample in family.samples:
                sample.labels["run"] = now.run_id
        return families

    def _of_the_run(self, now: admin_pb2.GetStatusResponse) -> Iterator[Metric]:
        run, training = self._run, self._training
        folder = printable(run.directory.root.resolve().name)
        identity = (folder, run.config.model.name, run.config.strategy.name)
        yield _gauge(
            "run_info", "Which run this is.", ["name", "model", "strategy"], [(identity, 1)]
        )
        yield _single("start_time_seconds", "When the aggregator last started.", self._started_at)
        yield _single("rounds_planned", "Rounds in the whole run.", now.rounds)
        yield _single("rounds_committed", "Rounds that are committed.", now.committed_rounds)
        yield _single("rounds_scored", "The latest round with a score.", now.scored_round)
        rolled_back: list[Row] = [([], now.rolled_back_rounds)]
        yield _counter("rolled_back_rounds", "In whole or in part.", [], rolled_back)
        if epsilon := run.config.privacy.epsilon:
            yield _single("epsilon_budget", "What each client may spend.", epsilon)
        yield _single("remaining_seconds", "The estimated time left.", now.seconds_left)
        elapsed = training.cost_so_far().seconds
        yield _single("round_elapsed_seconds", "The age of the open round.", elapsed)
        last = run.history.cost(now.committed_rounds).seconds
        yield _single("round_duration_seconds", "The length of the last round.", last)
        phases = [([name], phase == now.phase) for phase, name in _PHASES.items()]
        yield _gauge("phase", "1 for the current phase.", ["phase"], phases)
        durations = [
            ([_PHASES[phase]], seconds) for phase, seconds in training.phase_seconds.items()
        ]
        yield _gauge("phase_duration_seconds", "Its latest length.", ["phase"], durations)

        total = run.history.committed_cost()
        moved = [
            (["up"], total.bytes_up + training.cost.bytes_up),
            (["down"], total.bytes_down + training.cost.bytes_down),
        ]
        yield _counter("transfer_bytes", "Tensors moved for clients.", ["direction"], moved)
        refusals = self._authorizer.refusals.items()
        yield _counter("refusals", "Calls refused.", ["method", "client", "reason"], refusals)

    def _of_the_fleet(self, now: admin_pb2.GetStatusResponse) -> Iterator[Metric]:
        clients = [m for m in now.members if m.role == Role.CLIENT and not m.revoked]
        for name, meaning, value_of in _CLIENT_GAUGES:
            rows = [([client.name], value_of(client)) for client in clients]
            yield _gauge(name, meaning, ["client"], rows)
        blamed = [([client.name], client.blamed_rounds) for client in clients]
        yield _counter("client_blamed_rounds", "In which the gate named it.", ["client"], blamed)
        spent = [
            ([client.name], client.epsilon) for client in clients if client.HasField("epsilon")
        ]
        yield _gauge("client_epsilon", "The privacy budget that it has spent.", ["client"], spent)
        awaited = set(now.waiting_for)
        waiting = [([client.name], client.name in awaited) for client in clients]
        yield _gauge("client_awaited", "1 while the run waits for it.", ["client"], waiting)
        missed = [([client.name], self._training.missed[client.name]) for client in clients]
        yield _counter("client_missed_rounds", "Rounds closed without it.", ["client"], missed)
        rejected: Counter[str] = Counter()
        for (method, name, _), count in self._authorizer.refusals.items():
            if method in ("GetPushOffset", "Push"):
                rejected[name] += count
        # From 0, unlike `refusals`, so that a rate sees the first of them.
        rows = [([client.name], rejected[client.name]) for client in clients]
        yield _counter("client_rejected_updates", "Its pushes that were refused.", ["client"], rows)

        last = [u for client in clients if (u := self._training.counted.get(client.name))]
        confident = [([u.client], u.confident) for u in last]
        yield _gauge("client_labelled_ratio", "Of its last round's images.", ["client"], confident)
        is_summed = any(map(self._run.declared.has, (Trait.MASKED, Trait.STREAMED)))
        norms = [([update.client], update.norm) for update in last if not is_summed]
        yield _gauge("client_update_norm", "Of its last counted delta.", ["client"], norms)
        seconds = [([update.client], update.train_seconds) for update in last]
        yield _gauge("client_train_duration_seconds", "Of its last round.", ["client"], seconds)
        losses = [([u.client, term], loss) for u in last for term, loss in u.losses.items()]
        yield _gauge("client_loss", "The mean over its last round.", ["client", "term"], losses)

    def _of_the_models(self, now: admin_pb2.GetStatusResponse) -> Iterator[Metric]:
        history = self._run.history
        best = history.scores(history.best() or 0)
        rows: list[Row] = [([], best.global_model.map50_95)] if best else []
        yield _gauge("best_map50_95_ratio", "Of the best round's global model.", [], rows)

        scores = {}
        if latest := history.scores(now.scored_round):
            scores = {("global", ""): latest.global_model}
            scores |= {("client", name): score for name, score in latest.client_models.items()}
            scores |= {("site", name): score for name, score in latest.sites.items()}
        for metric in ("map50", "map50_95"):
            rows = [(who, getattr(score, metric)) for who, score in scores.items()]
            yield _gauge(
                f"{metric}_ratio", "Of the latest scored round.", ["scope", "client"], rows
            )
        for metric in ("ap50", "precision", "recall", "f1"):
            rows = [
                ([*who, name], getattr(of_class, metric))
                for who, score in scores.items()
                for name, of_class in score.classes.items()
                if of_class.boxes
            ]
            labels = ["scope", "client", "class"]
            yield _gauge(f"class_{metric}_ratio", "Of the latest scored round.", labels, rows)


_CLIENT_GAUGES: list[tuple[str, str, Callable[[admin_pb2.MemberStatus], float]]] = [
    ("client_connected", "1 while its stream is open.", lambda c: c.connected),
    ("client_images", "Its training images.", lambda c: c.examples),
    ("client_last_round", "The last round in which it counted.", lambda c: c.last_round),
    ("client_steps", "Those that it has taken in its latest round.", lambda c: c.progress.steps),
    ("client_images_per_second", "Its training speed.", lambda c: c.progress.images_per_second),
    ("client_gpu_memory_bytes", "Its peak, or 0 on a CPU.", lambda c: c.progress.gpu_memory_bytes),
]


def _single(name: str, meaning: str, value: float) -> Metric:
    return _gauge(name, meaning, [], [([], value)])


def _gauge(name: str, meaning: str, labels: list[str], rows: Iterable[Row]) -> Metric:
    return _filled(GaugeMetricFamily(f"feddet_{name}", meaning, labels=labels), rows)


def _counter(name: str, meaning: str, labels: list[str], rows: Iterable[Row]) -> Metric:
    return _filled(CounterMetricFamily(f"feddet_{name}", meaning, labels=labels), rows)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, rows: Iterable[Row]) -> Metric:
    for label_values, value in rows:
        family.add_metric(label_values, float(value))
    return family
