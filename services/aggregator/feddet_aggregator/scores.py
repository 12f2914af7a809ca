"""Has committed rounds scored, by the evaluator or by the sites."""

import logging
from collections.abc import Mapping
from pathlib import Path

from feddet import files
from feddet.federation.gathering import Gathering
from feddet.federation.schedule import next_scored
from feddet.runs.checkpoints import is_intact
from feddet.runs.members import Role
from feddet.scoring.confusion import pooled_confusion
from feddet.scoring.counts import MatchCounts, pool
from feddet.scoring.score import Confusion, RoundScores
from feddet.v1 import federation_pb2 as pb
from feddet_aggregator.canvass import (
    canvass,
    gathering_of_clients,
    has_enough_clients,
    roster_names,
)
from feddet_aggregator.gate import outdated
from feddet_aggregator.state import RunState

log = logging.getLogger(__name__)


class Scores:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self._by_sites = state.config.scoring.by == "sites"
        self.gathering = Gathering(closed=True)
        self._task = pb.ScoreTask()
        self._counts: dict[str, MatchCounts] = {}
        self._confusions: dict[str, Mapping[float, Confusion]] = {}  # by site, then confidence
        # The next round to score. Random initial weights are not worth scoring.
        last = state.history.last_scored()
        is_first = last is None and state.config.model.weights != "none"
        self.number = 0 if is_first else next_scored(last or 0, state.config)
        self._inherited = state.history.committed()  # the last round that another process wrote

    async def run(self) -> None:
        state = self._state
        while True:
            await state.until(lambda: self.is_done() or self.number <= state.history.committed())
            if self.is_done():
                return
            await (self._ask_the_sites() if self._by_sites else self._ask_the_evaluator())
            self.number = next_scored(self.number, state.config)
            state.announce_change()

    def end_early(self) -> None:
        """The last committed round has become the run's last, and so is scored."""
        last = self._state.config.rounds
        self.number = min(self.number, last + (self._state.history.last_scored() == last))

    def is_done(self) -> bool:
        return self.number > self._state.config.rounds

    def is_keeping_up(self) -> bool:
        # Sites score and train on the same machines, so they have nothing to overlap.
        allowed = 0 if self._by_sites else self._state.config.scoring.backlog
        return len(self.backlog()) <= allowed

    def backlog(self) -> list[int]:
        """The committed rounds that are still to be scored."""
        numbers, number, committed = [], self.number, self._state.history.committed()
        while number <= committed:
            numbers.append(number)
            number = next_scored(number, self._state.config)
        return numbers

    def task_for(self, name: str) -> pb.ScoreTask | None:
        return self._task if self.gathering.expects(name) else None

    def accept_counts(
        self, site: str, number: int, counts: MatchCounts, confusions: Mapping[float, Confusion]
    ) -> None:
        self._require_expected(site, number)
        self._counts[site], self._confusions[site] = counts, confusions
        self._answered(site)

    def accept_scores(self, number: int, scores: RoundScores, scene_png: bytes) -> None:
        self._require_expected(Role.EVALUATOR, number)
        if scene_png:
            files.write(self._state.directory.scene, scene_png)
        self._record(scores)
        self._answered(Role.EVALUATOR)

    def _require_expected(self, name: str, number: int) -> None:
        if number != self.number or not self.gathering.expects(name):
            raise outdated("late", f"no score of round {number} is expected of you")

    def _answered(self, name: str) -> None:
        self.gathering.answer(name)
        self._state.presence.wake([name])
        self._state.announce_change()

    async def _ask_the_evaluator(self) -> None:
        config, run, history = self._state.config, self._state.directory, self._state.history
        clients = history.updates(self.number) if config.scoring.clients else {}
        if not self._are_usable({run.checkpoint(self.number): history.sha256(self.number)}):
            return
        own_models = {run.update(r.round, r.client): r.sha256 for r in clients.values()}
        before = {run.checkpoint(self.number - 1): history.sha256(self.number - 1)}
        if clients and not self._are_usable(before | own_models):
            clients = {}
        is_last = self.number == config.rounds
        self._task = pb.ScoreTask(round=self.number, clients=clients, draw_scene=is_last)
        self.gathering = Gathering()
        await canvass(self._state, self.gathering, [Role.EVALUATOR], reserves=list)

    def _are_usable(self, sha256s: Mapping[Path, str | None]) -> bool:
        """Training goes on without an old file, so the evaluator must not be stuck on one."""
        for path, sha256 in sha256s.items():
            if self.number <= self._inherited and not is_intact(path, sha256):
                log.warning("%s is missing or damaged, and will not be scored", path)
                return False
        return True

    async def _ask_the_sites(self) -> None:
        state = self._state
        await state.until(lambda: has_enough_clients(state))
        is_last, sha256 = self.number == state.config.rounds, state.history.sha256(self.number)
        self._task = pb.ScoreTask(
            round=self.number, weights_sha256=sha256 or "", with_confusion=is_last
        )
        self.gathering, self._counts, self._confusions = gathering_of_clients(state), {}, {}
        await canvass(state, self.gathering, roster_names(state), lambda: roster_names(state))

        counts = {site: self._counts[site] for site in sorted(self.gathering.answered)}
        classes, absent = state.manifest.classes, sorted(self.gathering.waiting_for)

        def score() -> RoundScores:
            confidence = state.config.scoring.confidence
            pooled = pool(counts.values()).score(classes, confidence, curves=is_last)
            parts = [self._confusions[site].get(pooled.confidence) for site in counts]
            if all(parts):
                pooled = pooled.with_confusion(pooled_confusion(filter(None, parts)))
            sites = {site: own.score(classes, pooled.confidence) for site, own in counts.items()}
            return RoundScores(global_model=pooled, sites=sites, absent=absent)

        self._record(await state.in_worker(score))

    def _record(self, scores: RoundScores) -> None:
        self._state.history.add_scores(self.number, scores)
        partial = f", without {', '.join(scores.absent)}" if scores.absent else ""
        log.info("mAP50 %.3f%s", scores.global_model.map50, partial, extra={"round": self.number})
