"""A member's own folder: who it is, whom it trusts, and whatever state it keeps."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from feddet import files
from feddet.errors import FeddetError
from feddet.wire.certificates import Identity


class Membership(BaseModel):
    format: Literal[1, 2] = 2  # of the whole folder, a client's state included; 2 only adds
    run_id: str
    name: str
    invited: bool = False  # it has its own data, and not a partition of the run's
    address: str | None = None  # of the aggregator, where it is known
    # The rest are an invited site's own choices, from `feddet join`.
    data: Path | None = None
    rename: dict[str, str] = {}
    background: list[str] = []  # the classes in its data that it agrees to train as background
    labels: list[str] = []  # the classes that it labels, if not all
    unlabelled: bool = False  # it labels its images with the global model
    device: str | None = None
    threads: int | None = None


@dataclass(frozen=True)
class Home:
    root: Path

    @property
    def membership_file(self) -> Path:
        return self.root / "member.json"

    @property
    def identity_file(self) -> Path:
        return self.root / "identity.pem"

    @property
    def authority_file(self) -> Path:
        return self.root / "authority.crt"

    @property
    def finished_file(self) -> Path:
        """Tells spare and late replicas that the aggregator has finished, and so is gone."""
        return self.root / "finished"

    @property
    def ledger_file(self) -> Path:
        return self.root / "privacy.json"

    @property
    def labels_file(self) -> Path:
        return self.root / "model-labels.json"

    @property
    def state(self) -> Path:
        return self.root / "state"

    def create(self, membership: Membership, identity: Identity, authority_pem: bytes) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.write(self.authority_file, authority_pem)
        self.write_identity(identity)
        self.write_membership(membership)

    def membership(self) -> Membership:
        if not self.membership_file.exists():
            raise FeddetError(
                f"{self.root} holds no credentials: `feddet init` or `feddet join` makes them"
            )
        try:
            return Membership.model_validate(json.loads(self.membership_file.read_bytes()))
        except ValueError as error:
            raise FeddetError(
                f"{self.membership_file} is damaged, or from a newer feddet"
            ) from error

    def write_membership(self, membership: Membership) -> None:
        """Not by pydantic, which cannot write a path that is not UTF-8."""
        files.write(self.membership_file, json.dumps(membership.model_dump(), default=str).encode())

    def identity(self) -> Identity:
        try:
            return Identity.from_pem(self.identity_file.read_bytes())
        except ValueError as error:
            raise FeddetError(f"{self.identity_file} is damaged: {error}") from error

    def write_identity(self, identity: Identity) -> None:
        files.write(self.identity_file, identity.pem(), private=True)
