"""The validation gate: the evaluator tries a round before it is committed, and harm is left out."""

import logging
import secrets
from collections.abc import Mapping, Sequence, Set

from feddet.federation import validation_gate as rules
from feddet.runs.history import UpdateRecord
from feddet.scoring.score import RoundScores, Score
from feddet.v1 import federation_pb2 as pb
from feddet_aggregator.lifecycle.context import Flow, Run
from feddet_aggregator.lifecycle.scoring import Scoring
from feddet_aggregator.store.global_model import GlobalModel

log = logging.getLogger(__name__)

Records = dict[str, UpdateRecord]


class RoundValidator:
    def __init__(
        self, run: Run, scoring: Scoring, model: GlobalModel, gate: rules.ValidationGate
    ) -> None:
        self._run, self._scoring, self._model, self._gate = run, scoring, model, gate

    def left_out(self, number: int, records: Records, last: Records) -> Flow[Records]:
        """The records that are not to count, with verdicts. `last` has each client's latest."""
        # One that could label nothing has sent nothing to judge.
        records = {client: record for client, record in records.items() if record.weight}
        self._scoring.tried.clear()
        before, alone, kept = yield from self._one_by_one(number, records)
        known = {frozenset([client]): score for client, score in alone.items()}
        known[frozenset()] = before

        def score_of(clients: Set[str]) -> Flow[Score]:
            if (key := frozenset(clients)) not in known:
                scores = yield from self._tried(number, {c: records[c] for c in clients}, {})
                known[key] = scores.global_model
            return known[key]

        blamed_last = {client for client, record in last.items() if record.verdict == "blamed"}
        suspects, trusted = rules.standings(kept, blamed_last)
        rest, blamed = records.keys() - suspects, set()
        for client in sorted(suspects):
            with_it, without_it = (
                (yield from score_of(rest | {client})),
                (yield from score_of(rest)),
            )
            if not rules.is_needed(with_it, without_it):
                blamed.add(client)

        # While the round still does harm, more are left out, from the worst. Never a majority.
        rest, least = records.keys() - blamed, self._least_acceptable(before)
        doubted = sorted(rest - trusted, key=lambda client: (alone[client].map50, client))
        while (yield from score_of(rest)).map50 < least:
            is_spent = not doubted or 2 * (len(rest) - 1) <= len(records)
            rest = set() if is_spent else rest - {doubted.pop(0)}
        if rest:
            blamed |= {c for c in records.keys() - rest if rules.is_wrecked(alone[c])}
        elif records:
            log.warning("rolled back: mAP50 would fall under %.3f", least, extra={"round": number})
        for client in sorted(blamed):
            message = "its update is rolled back: with it alone, mAP50 goes from %.3f to %.3f"
            where = {"round": number, "client": client}
            log.warning(message, before.map50, alone[client].map50, extra=where)
        return {
            c: records[c].model_copy(update={"verdict": "blamed" if c in blamed else "rolled_back"})
            for c in records.keys() - rest
        }

    def _one_by_one(
        self, number: int, records: Records
    ) -> Flow[tuple[Score, dict[str, Score], dict[str, float | None]]]:
        """The score with no update, that with each alone, and what each keeps of its classes."""
        class_boxes = {m.name: m.class_boxes for m in self._run.members.all() if m.name in records}
        before, alone, kept = (yield from self._tried(number, {}, class_boxes)), {}, {}
        for client, boxes in class_boxes.items():
            own = yield from self._tried(number, {client: records[client]}, {client: boxes})
            alone[client] = own.global_model
            had, has = (s.client_models.get(client, s.global_model) for s in (before, own))
            kept[client] = rules.share_kept(had, has, boxes)
        return before.global_model, alone, kept

    def _least_acceptable(self, before: Score) -> float:
        history = self._run.history
        scored = filter(None, map(history.scores, (0, history.best() or 0)))
        best = max((scores.global_model.map50 for scores in scored), default=0)
        return self._gate.least_acceptable(before.map50, best)

    def _tried(
        self, number: int, records: Records, class_boxes: Mapping[str, Sequence[int]]
    ) -> Flow[RoundScores]:
        """The score with only these updates, and on only the classes of each of those clients."""
        sha256 = yield from self._model.write_trial(number, records)
        views = {
            client: pb.ClassList(labels=[label for label, count in enumerate(boxes) if count])
            for client, boxes in class_boxes.items()
            if any(boxes) and not all(boxes)
        }
        trial = secrets.token_bytes(8)
        task = pb.ScoreTask(round=number, weights_sha256=sha256, trial=trial, views=views)
        scores, _ = yield from self._scoring.ask_evaluator(task)
        self._scoring.tried[sha256] = scores.global_model
        return scores


class WholeRoundValidator(RoundValidator):
    """For a round of many steps, in which no client has a model of its own to be judged by."""

    def left_out(self, number: int, records: Records, last: Records) -> Flow[Records]:
        known = self._run.history.scores(number - 1)
        self._scoring.tried.clear()
        before = (known or (yield from self._tried(number, {}, {}))).global_model
        after = (yield from self._tried(number, records, {})).global_model
        if after.map50 >= (least := self._least_acceptable(before)):
            return {}
        log.warning("rolled back: mAP50 would fall under %.3f", least, extra={"round": number})
        return {c: r.model_copy(update={"verdict": "rolled_back"}) for c, r in records.items()}
