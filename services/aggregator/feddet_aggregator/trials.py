"""The gate: a round is tried on the evaluator before it is committed, and harm is left out."""

import logging
from collections import Counter
from collections.abc import Mapping, Set

from feddet import files
from feddet.federation import blame
from feddet.federation.gathering import Gathering
from feddet.runs.history import UpdateRecord
from feddet.runs.members import Role
from feddet.scoring.score import Score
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
        self._known: dict[str, Score] = {}  # by the weights' SHA-256
        self.blamed: Counter[str] = Counter()  # rounds, by client
        self.rolled_back: set[int] = set()
        self.note(state.history.left_out() if state.config.defence.gate else [])

    def note(self, left_out: list[UpdateRecord]) -> None:
        """Once they are committed."""
        self.blamed.update(record.client for record in left_out if record.verdict == "blamed")
        self.rolled_back.update(record.round for record in left_out)

    async def left_out(self, number: int, records: Records, last: Records) -> list[UpdateRecord]:
        """The records that are not to count, with verdicts. `last` has each client's latest."""
        state, everyone = self._state, records.keys()

        async def score_of(clients: Set[str]) -> Score:
            return await self._tried(number, [records[client] for client in sorted(clients)])

        before = await score_of(set())
        self._known = {self.task.weights_sha256: before}
        own = {client: await score_of({client}) for client in records}
        class_boxes = {member.name: member.class_boxes for member in state.members.all()}
        blamed_last = {client for client, record in last.items() if record.verdict == "blamed"}
        blamed = blame.suspects(before, own, class_boxes, blamed_last)
        if blamed and blame.were_needed(
            await score_of(everyone), await score_of(everyone - blamed)
        ):
            blamed = set()

        tolerance = state.config.defence.tolerance
        for also in (set(), blame.wreckers(before, own, tolerance)):
            blamed |= also
            if (after := await score_of(everyone - blamed)).map50 >= before.map50 - tolerance:
                rolled_back = blamed
                break
        else:
            rolled_back = set(everyone)
            message = "rolled back, since mAP50 would fall from %.3f to %.3f"
            log.warning(message, before.map50, after.map50, extra={"round": number})
        for client in sorted(blamed):
            message = "its update is rolled back: with it alone, mAP50 falls from %.3f to %.3f"
            where = {"round": number, "client": client}
            log.warning(message, before.map50, own[client].map50, extra=where)
        return [
            records[c].model_copy(update={"verdict": "blamed" if c in blamed else "rolled_back"})
            for c in sorted(rolled_back)
        ]

    def task_for(self, name: str) -> pb.ScoreTask | None:
        return self.task if self.gathering.expects(name) else None

    def accept(self, sha256: str, score: Score) -> None:
        if sha256 != self.task.weights_sha256 or not self.gathering.expects(Role.EVALUATOR):
            raise outdated("late", "no score of those weights is expected")
        self._known[sha256] = score
        self.gathering.answer(Role.EVALUATOR)
        self._state.presence.wake([Role.EVALUATOR])
        self._state.announce_change()

    async def _tried(self, number: int, records: list[UpdateRecord]) -> Score:
        """The score that the round would have with only these updates."""
        path = self._state.directory.trial

        def write() -> str:
            save(path, self._model.tried(number, records))
            return files.sha256_of(path)

        sha256 = await self._state.in_worker(write)
        self.task = pb.ScoreTask(round=number, weights_sha256=sha256, trial=True)
        if sha256 not in self._known:
            self.gathering = Gathering()
            await canvass(self._state, self.gathering, [Role.EVALUATOR], reserves=list)
        return self._known[sha256]
