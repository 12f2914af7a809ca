"""Where each thing lies in a run directory."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from feddet import files
from feddet.config.loading import as_yaml
from feddet.errors import FeddetError
from feddet.runs.manifest import Manifest

_CONFIG_HEADING = "# The run's resolved config, for reading and for starting other runs from.\n"


@dataclass(frozen=True)
class RunDirectory:
    root: Path

    @property
    def manifest_file(self) -> Path:
        return self.root / "run.json"

    @property
    def lock_file(self) -> Path:
        return self.root / ".feddet-lock"

    @property
    def database(self) -> Path:
        return self.root / "history.sqlite"

    @property
    def authority(self) -> Path:
        return self.root / "authority.pem"

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def fixed(self) -> Path:
        return self.checkpoints / "fixed.safetensors"

    @property
    def updates(self) -> Path:
        return self.root / "updates"

    @property
    def spool(self) -> Path:
        """Uploads under way, corrections and the gate's trial. Losing it costs only time."""
        return self.root / "spool"

    @property
    def scraped_file(self) -> Path:
        """There once Prometheus has read the run's metrics, and so will want the last ones."""
        return self.spool / "scraped"

    @property
    def scene(self) -> Path:
        return self.root / "scene.png"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def admin(self) -> Path:
        return self.root / "admin"

    @property
    def evaluator(self) -> Path:
        return self.root / "evaluator"

    @property
    def clients(self) -> Path:
        return self.root / "clients"

    @property
    def listen_file(self) -> Path:
        return self.root / "listen.txt"

    def invited_to(self) -> str | None:
        """Where the aggregator listened when it last invited a site, which will look there."""
        return self.listen_file.read_text().strip() if self.listen_file.exists() else None

    def checkpoint(self, round_number: int) -> Path:
        return self.checkpoints / f"round-{round_number:04}.safetensors"

    def server_state(self, round_number: int) -> Path:
        """The stages' state after that round, such as moments and error-feedback residuals."""
        return self.checkpoints / f"round-{round_number:04}.carried"

    def step(self, round_number: int) -> Path:
        """Under a lossy preset, the coded delta that led to that round's checkpoint."""
        return self.checkpoints / f"round-{round_number:04}.step"

    def update(self, round_number: int, client: str) -> Path:
        return self.updates / f"round-{round_number:04}.{client}.safetensors"

    def transcript(self, round_number: int) -> Path:
        """The stages of that round's secure sum, without which its updates are noise."""
        return self.updates / f"round-{round_number:04}.transcript"

    @property
    def trial(self) -> Path:
        return self.spool / "@trial"

    def read_manifest(self) -> Manifest:
        if not self.manifest_file.exists():
            raise FeddetError(f"{self.root} holds no run: `feddet run` or `feddet init` makes one")
        try:
            content = json.loads(self.manifest_file.read_bytes())
            if content["format"] not in (1, 2, 3):
                raise FeddetError(f"{self.root} is in a newer format: upgrade feddet to open it")
            # Each format only adds to the one before, and what it adds has a default.
            return Manifest.model_validate(content | {"format": 3})
        except (ValueError, KeyError, TypeError) as error:
            raise FeddetError(f"{self.manifest_file} is damaged: restore it") from error

    def write_manifest(self, manifest: Manifest) -> None:
        files.write(
            self.root / "config.yaml", (_CONFIG_HEADING + as_yaml(manifest.config)).encode()
        )
        files.write(self.manifest_file, manifest.model_dump_json().encode())

    def locked(self) -> BinaryIO:
        """Held, until it is closed, by whoever changes the run."""
        if lock := files.try_lock(self.lock_file):
            return lock
        raise FeddetError(f"{self.root} is in use by another aggregator: stop that one first")
