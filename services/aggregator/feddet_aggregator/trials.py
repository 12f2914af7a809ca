"""The gate: a round is tried on the evaluator before it is committed, and harm is left out."""

import logging
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence, Set

from feddet import files
from feddet.federation import blame
from feddet.federation.gathering import Gathering
from feddet.runs.history import UpdateRecord
from feddet.runs.members import Role
from feddet.scoring.score import RoundScores, Score
from feddet.tensors.files import save
from feddet.v1 import federation_pb2 as pb
from feddet_aggregator.canvass import canvass
from feddet_aggregator.gate import outdated
from feddet_aggregator.model import GlobalModel
from feddet_aggregator.state import RunState

log = logging.getLogger(__name__)

Records = Mapping[str, UpdateRecord]


class Trials:
    def __init__(self, state: RunState, model: GlobalModel) -> None:
        self._state, self._model = state, model
        self.gathering = Gathering(closed=True)
        self.task = pb.ScoreTask()
        self._answer: RoundScores | None = None
        self.blamed: Counter[str] = Counter()  # rounds, by client
        self.rolled_back: set[int] = set()
        may_roll_back = state.config.defence.gate or state.config.privacy.is_secure
        self.note(state.history.left_out() if may_roll_back else [])

    def note(self, left_out: list[UpdateRecord]) -> None:
        """Once they are committed."""
        self.blamed.update(record.client for record in left_out if record.verdict == "blamed")
        self.rolled_back.update(record.round for record in left_out)

    async def left_out(self, number: int, records: Records, last: Records) -> list[UpdateRecord]:
        """The records that are not to count, with verdicts. `last` has each client's latest."""
        # One that could label nothing has sent nothing to judge.
        records = {client: record for client, record in records.items() if record.weight}
        before, alone, kept = await self._one_by_one(number, records)
        known = {frozenset([client]): score for client, score in alone.items()}
        known[frozenset()] = before

        async def score_of(clients: Set[str]) -> Score:
            if (key := frozenset(clients)) not in known:
                scores = await self._tried(number, [records[c] for c in sorted(clients)], {})
                known[key] = scores.global_model
            return known[key]

        blamed_last = {client for client, record in last.items() if record.verdict == "blamed"}
        suspects, trusted = blame.standings(kept, blamed_last)
        rest, blamed = records.keys() - suspects, set()
        for client in sorted(suspects):
            if not blame.is_needed(await score_of(rest | {client}), await score_of(rest)):
                blamed.add(client)

        # While the round still does harm, more are left out, from the worst. Never a majority.
        rest, least = records.keys() - blamed, self._least_acceptable(before)
        doubted = sorted(rest - trusted, key=lambda client: (alone[client].map50, client))
        while (await score_of(rest)).map50 < least:
            is_spent = not doubted or 2 * (len(rest) - 1) <= len(records)
            rest = set() if is_spent else rest - {doubted.pop(0)}
        if rest:
            blamed |= {c for c in records.keys() - rest if blame.is_wrecked(alone[c])}
        elif records:
            log.warning("rolled back: mAP50 would fall under %.3f", least, extra={"round": number})
        for client in sorted(blamed):
            message = "its update is rolled back: with it alone, mAP50 goes from %.3f to %.3f"
            where = {"round": number, "client": client}
            log.warning(message, before.map50, alone[client].map50, extra=where)
        return [
            records[c].model_copy(update={"verdict": "blamed" if c in blamed else "rolled_back"})
            for c in sorted(records.keys() - rest)
        ]

    def task_for(self, name: str) -> pb.ScoreTask | None:
        return self.task if self.gathering.expects(name) else None

    def accept(self, trial: bytes, scores: RoundScores) -> None:
        if trial != self.task.trial or not self.gathering.expects(Role.EVALUATOR):
            raise outdated("late", "no score of that trial is expected")
        self._answer = scores
        self.gathering.answer(Role.EVALUATOR)
        self._state.presence.wake([Role.EVALUATOR])
        self._state.announce_change()

    async def _one_by_one(
        self, number: int, records: Records
    ) -> tuple[Score, dict[str, Score], dict[str, float | None]]:
        """The score with no update, that with each alone, and what each keeps of its classes."""
        members = self._state.members.all()
        class_boxes = {m.name: m.class_boxes for m in members if m.name in records}
        before, alone, kept = await self._tried(number, [], class_boxes), {}, {}
        for client, boxes in class_boxes.items():
            own = await self._tried(number, [records[client]], {client: boxes})
            alone[client] = own.global_model
            kept[client] = blame.share_kept(_as_seen(before, client), _as_seen(own, client), boxes)
        return before.global_model, alone, kept

    def _least_acceptable(self, before: Score) -> float:
        history = self._state.history
        scored = filter(None, map(history.scores, (0, history.best() or 0)))
        best = max((scores.global_model.map50 for scores in scored), default=0)
        return blame.least_acceptable(before.map50, best, self._state.config.defence.tolerance)

    async def _tried(
        self, number: int, records: list[UpdateRecord], class_boxes: Mapping[str, Sequence[int]]
    ) -> RoundScores:
        """The score with only these updates, and as each of those clients would see it."""
        path = self._state.directory.trial

        def write() -> str:
            save(path, self._model.tried(number, records))
            return files.sha256_of(path)

        self.task = pb.ScoreTask(
            round=number,
            weights_sha256=await self._state.in_worker(write),
            trial=secrets.token_bytes(8),
            views={
                client: pb.ClassList(labels=[label for label, n in enumerate(boxes) if n])
                for client, boxes in class_boxes.items()
                if any(boxes) and not all(boxes)
            },
        )
        self.gathering = Gathering()
        await canvass(self._state, self.gathering, [Role.EVALUATOR], reserves=list)
        assert self._answer
        return self._answer


def _as_seen(scores: RoundScores, client: str) -> Score:
    return scores.client_models.get(client, scores.global_model)
