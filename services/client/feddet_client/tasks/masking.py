"""A site's part in a secure sum. Its secret is on disk, so that a restart does not drop it out."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

from feddet import files
from feddet.privacy.randomness import Words
from feddet.privacy.secure_sum import Breach, Participant, new_secret
from feddet.v1 import privacy_pb2 as pb
from feddet_client.state.store import Upload

_CHEAP_TO_REPEAT_S = 2


class _Kept(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")

    attempt: bytes
    secret: bytes
    sent_sha256: str = ""  # of the one upload that its masks have covered
    survivors: list[str] = []  # for whom it has revealed shares


class Masking:
    """For one task. Each method raises Breach where the site cannot, or should not, go on."""

    def __init__(
        self, name: str, folder: Path, task: pb.SecureTask, *, is_repeatable: bool = True
    ) -> None:
        """`is_repeatable` says that the site would train to the same bytes after a restart."""
        self._is_repeatable = is_repeatable
        self._task, self._path = task, folder / f"round-{task.round}.secret"
        try:
            kept = _Kept.model_validate_json(self._path.read_bytes())
        except (FileNotFoundError, ValueError):
            kept = None
        if kept and kept.attempt == task.attempt:
            self._kept = kept
        elif task.stage == pb.SECURE_STAGE_ADVERTISE_KEYS:
            self._kept = _Kept(attempt=task.attempt, secret=new_secret())
            self._write()
        else:
            raise Breach("it has lost its secret for this round")
        self._participant = Participant(name, self._kept.secret)

    def answer(self) -> pb.SecureAnswer:
        if self._task.stage == pb.SECURE_STAGE_ADVERTISE_KEYS:
            return pb.SecureAnswer(keys=self._participant.keys())
        if self._task.stage == pb.SECURE_STAGE_SHARE_KEYS:
            return pb.SecureAnswer(sealed=self._participant.sealed_shares(self._task))
        survivors = sorted(self._task.survivors)
        if self._kept.survivors not in ([], survivors):
            raise Breach("it has answered for other survivors already")
        revealed = self._participant.revealed_shares(self._task)
        self._kept.survivors = survivors
        self._write()
        return pb.SecureAnswer(revealed=revealed)

    def mask(self, row: Words) -> None:
        self._participant.mask(self._task, row)

    def before_training(self) -> None:
        pass

    def needs_stored(self, upload: Upload) -> bool:
        """Storing it would be a large part of a short round, which is cheap to train again."""
        return not self._is_repeatable or upload.header.train_seconds > _CHEAP_TO_REPEAT_S

    def before_push(self, upload: Upload) -> None:
        """Two uploads under the same masks would give their difference away."""
        sha256 = upload.header.sha256
        if self._kept.sent_sha256 not in ("", sha256):
            raise Breach("it has lost the update that it masked, and cannot make it again")
        self._kept.sent_sha256 = sha256
        self._write()

    def _write(self) -> None:
        files.write(self._path, self._kept.model_dump_json().encode(), private=True)
