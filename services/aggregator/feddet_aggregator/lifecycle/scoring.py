"""Has committed rounds scored, by the evaluator or by the sites, while training goes on."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from feddet import files
from feddet.federation.schedule import next_scored
from feddet.runs.checkpoints import is_intact
from feddet.runs.members import Role
from feddet.scoring.confusion import pooled_confusion
from feddet.scoring.counts import MatchCounts, pool
from feddet.scoring.score import Confusion, RoundScores, Score
from feddet.v1 import federation_pb2 as pb
from feddet_aggregator.lifecycle import roster
from feddet_aggregator.lifecycle.context import Flow, Run
from feddet_aggregator.lifecycle.requests import Request, Requests

log = logging.getLogger(__name__)

SiteReply = tuple[MatchCounts, Mapping[float, Confusion]]  # the matrices are by confidence
EvaluatorReply = tuple[RoundScores, bytes]  # with the scene as a PNG, if it was asked for


class Scoring:
    def __init__(self, run: Run, requests: Requests) -> None:
        self._run, self._requests = run, requests
        self._by_sites = run.config.scoring.by == "sites"
        self.tried: dict[str, Score] = {}  # by the gate in its last round, by the weights' SHA-256
        # The next round to score. Random initial weights are not worth scoring.
        last = run.history.last_scored()
        is_first = last is None and run.config.model.weights != "none"
        self.number = 0 if is_first else next_scored(last or 0, run.config)
        self._inherited = run.history.committed()  # the last round that another process wrote

    def flow(self) -> Flow[None]:
        run = self._run
        while True:
            yield lambda: self.is_done() or self.number <= run.history.committed()
            if self.is_done():
                return
            if scores := (yield from self._of_sites() if self._by_sites else self._of_evaluator()):
                self._record(scores)
            self.number = next_scored(self.number, run.config)

    def end_early(self) -> None:
        """The last committed round has become the run's last, and so is scored."""
        last = self._run.config.rounds
        self.number = min(self.number, last + (self._run.history.last_scored() == last))

    def is_done(self) -> bool:
        return self.number > self._run.config.rounds

    def is_keeping_up(self) -> bool:
        # Sites score and train on the same machines, so they have nothing to overlap.
        return len(self.backlog()) <= (0 if self._by_sites else self._run.config.scoring.backlog)

    def backlog(self) -> list[int]:
        """The committed rounds that are still to be scored."""
        numbers, number, committed = [], self.number, self._run.history.committed()
        while number <= committed:
            numbers.append(number)
            number = next_scored(number, self._run.config)
        return numbers

    def ask_evaluator(self, task: pb.ScoreTask) -> Flow[EvaluatorReply]:
        request = Request(
            "scores", (task.round, task.trial), lambda _: pb.AttendResponse(score=task)
        )
        yield from self._requests.collect(request, [Role.EVALUATOR])
        reply: EvaluatorReply = request.replies[Role.EVALUATOR]
        return reply

    def _of_evaluator(self) -> Flow[RoundScores | None]:
        number, config, history = self.number, self._run.config, self._run.history
        directory, sha256 = self._run.directory, history.sha256(number)
        clients = history.updates(number) if config.scoring.clients else {}
        if not self._are_usable({directory.checkpoint(number): sha256}):
            return None
        own_models = {directory.update(r.round, r.client): r.sha256 for r in clients.values()}
        before = {directory.checkpoint(number - 1): history.sha256(number - 1)}
        if clients and not self._are_usable(before | own_models):
            clients = {}
        task = pb.ScoreTask(round=number, clients=clients, draw_scene=number == config.rounds)
        if sha256 in self.tried and not clients and not task.draw_scene:
            return RoundScores(global_model=self.tried[sha256])
        scores, scene_png = yield from self.ask_evaluator(task)
        if scene_png:
            files.write(directory.scene, scene_png)
        return scores

    def _are_usable(self, sha256s: Mapping[Path, str | None]) -> bool:
        """Training goes on without an old file, so the evaluator must not be stuck on one."""
        for path, sha256 in sha256s.items():
            if self.number <= self._inherited and not is_intact(path, sha256):
                log.warning("%s is missing or damaged, and will not be scored", path)
                return False
        return True

    def _of_sites(self) -> Flow[RoundScores]:
        run, number, names = self._run, self.number, partial(roster.names, self._run)
        yield lambda: roster.has_enough(run)
        is_last, sha256 = number == run.config.rounds, run.history.sha256(number) or ""
        task = pb.ScoreTask(round=number, weights_sha256=sha256, with_confusion=is_last)
        quorum = self._requests.quorum_of_clients()
        request = Request("counts", number, lambda _: pb.AttendResponse(score=task), quorum)
        yield from self._requests.collect(request, names(), reserves=names)
        replies: dict[str, SiteReply] = dict(sorted(request.replies.items()))

        def score() -> RoundScores:
            classes, confidence = run.manifest.classes, run.config.scoring.confidence
            pooled = pool(c for c, _ in replies.values()).score(classes, confidence, curves=is_last)
            parts = [matrices.get(pooled.confidence) for _, matrices in replies.values()]
            if all(parts):
                pooled = pooled.with_confusion(pooled_confusion(filter(None, parts)))
            sites = {site: c.score(classes, pooled.confidence) for site, (c, _) in replies.items()}
            return RoundScores(global_model=pooled, sites=sites, absent=sorted(quorum.waiting_for))

        return (yield from run.in_workers(score))[0]

    def _record(self, scores: RoundScores) -> None:
        self._run.history.add_scores(self.number, scores)
        without = f", without {', '.join(scores.absent)}" if scores.absent else ""
        log.info("mAP50 %.3f%s", scores.global_model.map50, without, extra={"round": self.number})
