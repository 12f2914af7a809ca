"""The aggregator's part in a secure sum: it relays each stage, and stores it as it closes.

Once shares have been asked for, an attempt is given up only if too few clients could ever answer.
Were a round begun again after its sum had been opened, the difference of the two sums would show
whoever was in only one.
"""

import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial

from google.protobuf.message import DecodeError

from feddet import files
from feddet.config.protection import MOST_IN_A_SECURE_SUM
from feddet.federation.averaging import shares
from feddet.federation.gathering import Gathering
from feddet.logs import printable
from feddet.privacy.secure_sum import SEALED_BYTES, SEED_BYTES, are_sound
from feddet.runs.directory import RunDirectory
from feddet.v1 import privacy_pb2 as pb
from feddet_aggregator.canvass import (
    canvass,
    canvass_clients,
    gathering_of_clients,
    is_stranded,
    roster_names,
)
from feddet_aggregator.gate import invalid, outdated
from feddet_aggregator.state import RunState

log = logging.getLogger(__name__)

# Has these clients push their masked updates, until the gathering closes or is hopeless.
GatherUpdates = Callable[[Gathering, set[str]], Awaitable[None]]


def read_transcript(run: RunDirectory, number: int) -> pb.SecureTranscript | None:
    try:
        return pb.SecureTranscript.FromString(run.transcript(number).read_bytes())
    except (FileNotFoundError, DecodeError):
        return None


class SecureSum:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self.gathering = Gathering(closed=True)  # of the stages other than the updates'
        self.transcript = pb.SecureTranscript()
        self._number = 0
        self._stage = pb.SECURE_STAGE_UNSPECIFIED
        self._answers: dict[str, pb.SecureAnswer] = {}

    async def run(self, number: int, invited: set[str], gather_updates: GatherUpdates) -> bool:
        """Go on from the last stage that was stored. Returns whether the sum can be opened."""
        if stored := read_transcript(self._state.directory, number):
            self._number, self.transcript = number, stored
        else:
            self._begin_again(number)
        is_done = (
            (bool(self.transcript.keys) or await self._advertise_keys(invited))
            and (bool(self.transcript.sealed) or await self._share_keys())
            and (bool(self.transcript.survivors) or await self._masked_inputs(gather_updates))
            and (bool(self.transcript.revealed) or await self._unmasking())
        )
        if not is_done:
            log.warning("too few are left for the sum, which begins again", extra={"round": number})
            self._begin_again(number)
        return is_done

    def _begin_again(self, number: int) -> None:
        self._state.directory.transcript(number).unlink(missing_ok=True)
        for client in self._state.history.updates(number):
            self._state.history.remove_update(number, client)
        for client, budget in self._state.budgets.items():
            if budget.round == number:  # what it paid for is of no use in another attempt
                self._state.budgets.record(client, replace(budget, round=0))
        self._number, self.transcript = number, pb.SecureTranscript(attempt=secrets.token_bytes(16))

    def task_for(self, name: str) -> pb.SecureTask | None:
        return self.view_of(name) if self.gathering.expects(name) else None

    def view_of(self, name: str) -> pb.SecureTask:
        known = self.transcript
        return pb.SecureTask(
            round=self._number,
            attempt=known.attempt,
            stage=self._stage,
            threshold=known.threshold,
            keys=known.keys,
            sealed_shares={sender: own.by_client[name] for sender, own in known.sealed.items()},
            weight=known.weights.get(name, 0),
            survivors=known.survivors,
        )

    def require_current(self, attempt: bytes) -> None:
        if attempt != self.transcript.attempt:
            raise outdated("late", "the secure sum has moved on to another attempt")

    def accept(self, name: str, answer: pb.SecureAnswer) -> None:
        if not self.gathering.expects(name) or answer.WhichOneof("kind") != _ANSWERS[self._stage]:
            raise outdated("late", "no such answer is expected of you")
        self._check(answer)
        self._answers[name] = answer
        self.gathering.answer(name)
        self._state.presence.wake([name])
        self._state.announce_change()

    def note_withdrawal(self, name: str, why: str) -> None:
        problem = f"left the secure sum: {printable(why)}"
        log.warning("%s", problem, extra={"round": self._number, "client": name})
        self._state.presence[name].problem = problem

    def withdraw(self, name: str) -> None:
        # Shares that have been revealed cannot be forgotten.
        if self._stage != pb.SECURE_STAGE_UNMASKING or name not in self.gathering.answered:
            self.gathering.withdraw(name)

    def _check(self, answer: pb.SecureAnswer) -> None:
        def lengths(shares: pb.Shares) -> dict[str, int]:
            return {name: len(content) for name, content in shares.by_client.items()}

        if answer.HasField("keys"):
            others = [self._answers[name].keys for name in self.gathering.answered]
            taken = {key for each in others for key in (each.sealing, each.masking)}
            is_sound = are_sound([answer.keys]) and taken.isdisjoint(
                [answer.keys.sealing, answer.keys.masking]
            )
        elif answer.HasField("sealed"):
            is_sound = lengths(answer.sealed) == dict.fromkeys(self.transcript.keys, SEALED_BYTES)
        else:
            is_sound = lengths(answer.revealed) == dict.fromkeys(self.transcript.sealed, SEED_BYTES)
        if not is_sound:
            raise invalid("malformed", "expected new X25519 keys, or one share for each client")

    async def _advertise_keys(self, invited: set[str]) -> bool:
        self._open(pb.SECURE_STAGE_ADVERTISE_KEYS, gathering_of_clients(self._state))
        await canvass_clients(self._state, self.gathering, invited, self._number)
        names = sorted(self.gathering.answered)[:MOST_IN_A_SECURE_SUM]
        for name in names:
            self.transcript.keys[name].CopyFrom(self._answers[name].keys)
        self.transcript.threshold = self._state.config.participation.quorum or len(names)
        return self._stored(self.gathering)

    async def _share_keys(self) -> bool:
        self._open(pb.SECURE_STAGE_SHARE_KEYS, self._of_threshold())
        await self._ask(
            self.transcript.keys, partial(is_stranded, self._state, self.gathering, self._number)
        )
        examples = {member.name: member.examples for member in self._state.members.all()}
        answered = {name: examples[name] for name in self.gathering.answered}
        for name, weight in shares(answered, self._state.config.strategy).items():
            self.transcript.sealed[name].CopyFrom(self._answers[name].sealed)
            self.transcript.weights[name] = weight
        return self._stored(self.gathering)

    async def _masked_inputs(self, gather_updates: GatherUpdates) -> bool:
        self._stage, gathering = pb.SECURE_STAGE_MASKED_INPUT, self._of_threshold()
        await gather_updates(gathering, self._still_members(self.transcript.sealed))
        self.transcript.survivors.extend(sorted(gathering.answered))
        return self._stored(gathering)

    async def _unmasking(self) -> bool:
        # Any threshold of them will do, so nobody else is waited for.
        self._open(
            pb.SECURE_STAGE_UNMASKING, Gathering(self.transcript.threshold, time.monotonic())
        )
        await self._ask(self.transcript.survivors, self.gathering.is_hopeless)
        for name in self.gathering.answered:
            self.transcript.revealed[name].CopyFrom(self._answers[name].revealed)
        return self._stored(self.gathering)

    def _open(self, stage: pb.SecureStage.ValueType, gathering: Gathering) -> None:
        self._stage, self.gathering, self._answers = stage, gathering, {}

    def _of_threshold(self) -> Gathering:
        return Gathering(self.transcript.threshold, gathering_of_clients(self._state).deadline)

    async def _ask(self, names: Iterable[str], gives_up: Callable[[], bool]) -> None:
        invited = self._still_members(names)
        await canvass(self._state, self.gathering, invited, list, self._number, gives_up)

    def _still_members(self, names: Iterable[str]) -> set[str]:
        return set(names) & set(roster_names(self._state))

    def _stored(self, gathering: Gathering) -> bool:
        if gathering.has_enough():
            path = self._state.directory.transcript(self._number)
            files.write(path, self.transcript.SerializeToString())
        return gathering.has_enough()


_ANSWERS = {
    pb.SECURE_STAGE_ADVERTISE_KEYS: "keys",
    pb.SECURE_STAGE_SHARE_KEYS: "sealed",
    pb.SECURE_STAGE_UNMASKING: "revealed",
}
