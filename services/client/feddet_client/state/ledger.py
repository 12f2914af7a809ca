"""A site's own account of its privacy: the terms that it began under, and what it has released."""

from typing import Literal

from pydantic import BaseModel

from feddet import files
from feddet.config.model import Config
from feddet.config.protection import PrivacyConfig
from feddet.errors import FeddetError
from feddet.federation import build
from feddet.v1 import privacy_pb2 as pb
from feddet.wire.home import Home


class _Entries(BaseModel):
    format: Literal[1] = 1
    terms: PrivacyConfig
    steps: int | None  # in one release
    releases: int = 0


class Ledger:
    def __init__(self, home: Home, config: Config) -> None:
        """Refuses a run whose protection is not what it was, whatever the aggregator now says."""
        self._path, self.accountant = home.ledger_file, build.accountant(config)
        self._entries = _Entries(terms=config.privacy, steps=config.train.steps)
        if not self._path.exists():
            if config.privacy != PrivacyConfig():
                self._write()
            return
        try:
            stored = _Entries.model_validate_json(self._path.read_bytes())
        except ValueError as error:
            raise FeddetError(
                f"{self._path} is damaged: restore it, or delete it and trust the aggregator's"
            ) from error
        if stored.model_copy(update={"releases": 0}) != self._entries:
            raise FeddetError(
                f"the run's privacy settings are not those in {self._path}, under which this site "
                "began: ask whoever runs the aggregator to restore them"
            )
        self._entries = stored

    @property
    def releases(self) -> int:
        return self._entries.releases

    def raise_to(self, releases: int) -> None:
        """Durable when it returns, and so before the update that it pays for is sent."""
        if releases > self.releases:
            self._entries.releases = releases
            self._write()

    def budget(self, paid_round: int = 0) -> pb.Budget:
        assert self.accountant
        return pb.Budget(
            releases=self.releases,
            epsilon=self.accountant.epsilon_of(self.releases),
            used_up=not self.accountant.can_afford(self.releases + 1),
            round=paid_round,
        )

    def _write(self) -> None:
        files.write(self._path, self._entries.model_dump_json().encode())
