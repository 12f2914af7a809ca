"""Uploads a payload, with only the claims that the run allows, past the site's safeguards."""

import hashlib
import logging
from typing import Protocol

from feddet.federation.refusals import Declarations
from feddet.federation.stage import Trait
from feddet.tensors.files import to_bytes
from feddet.tensors.schema import Tensors
from feddet.v1 import federation_pb2 as pb
from feddet.v1.privacy_pb2 import Budget
from feddet.wire.retries import Outdated
from feddet_client.site import Site
from feddet_client.state.store import Upload
from feddet_client.tasks.masking import Masking

log = logging.getLogger(__name__)


class Safeguard(Protocol):
    """A rule that a site holds its own uploads to."""

    def before_training(self) -> None: ...

    def needs_stored(self, upload: Upload) -> bool:
        """Whether a restart must send these very bytes, and could not make them again."""

    def before_push(self, upload: Upload) -> None: ...


class Spending:
    """Each upload is paid for from the privacy budget, before any of it is sent."""

    def __init__(self, site: Site, task: pb.TrainTask) -> None:
        self._site, self._ledger, self._round = site, site.ledger, task.round
        self._ledger.raise_to(task.releases)

    def before_training(self) -> None:
        if (budget := self._ledger.budget()).used_up:
            self._report(budget)
            raise Outdated("the privacy budget is used up")

    def needs_stored(self, upload: Upload) -> bool:
        return True  # the same bytes again cost no more budget, and show nothing new

    def before_push(self, upload: Upload) -> None:
        self._ledger.raise_to(upload.releases)
        self._report(self._ledger.budget(self._round))

    def _report(self, budget: Budget) -> None:
        where, connection = {"round": self._round, "client": self._site.name}, self._site.connection
        log.info("epsilon %.3f is spent", budget.epsilon, extra=where)
        connection.call(
            "ReportBudget", pb.ReportBudgetRequest(budget=budget), connection.is_run_open
        )


class Sender:
    """For one task. The safeguards follow from the run's config, whatever the task says."""

    def __init__(self, site: Site, task: pb.TrainTask, declared: Declarations) -> None:
        self._site, self._task, self._declared = site, task, declared
        self._safeguards: list[Safeguard] = []
        self.add_masks = None
        if declared.has(Trait.MASKED):
            # An invited site's thread count varies, and with it the last bits of its update.
            is_repeatable = not site.connection.membership.invited
            masking = Masking(site.name, site.home.state, task.secure, is_repeatable=is_repeatable)
            self._safeguards, self.add_masks = [masking], masking.mask
        if site.ledger.accountant:
            self._safeguards.append(Spending(site, task))

    def stored_upload(self) -> Upload | None:
        """Raises Outdated if there is none, and a safeguard forbids making one."""
        upload = self._site.store.upload(self._task.round) if self._safeguards else None
        if upload and upload.header.attempt == self._task.secure.attempt:
            return upload
        for safeguard in self._safeguards:
            safeguard.before_training()
        return None

    def upload_of(self, payload: Tensors, claims: pb.UpdateHeader) -> Upload:
        content, task = to_bytes(payload), self._task
        header = pb.UpdateHeader(
            client=self._site.name,
            round=task.round,
            sha256=hashlib.sha256(content).hexdigest(),
            size=len(content),
            attempt=task.secure.attempt,
        )
        withheld = pb.UpdateHeader(examples=1, steps=task.planned_steps)
        header.MergeFrom(claims if self._declared.allows(Trait.IMAGE_COUNTS) else withheld)
        if not self._declared.allows(Trait.LOSSES):
            header.ClearField("losses")
        return Upload(header, content, self._site.ledger.releases + 1)

    def store(self, upload: Upload) -> None:
        if any(safeguard.needs_stored(upload) for safeguard in self._safeguards):
            self._site.store.save_upload(upload)

    def send(self, upload: Upload) -> None:
        for safeguard in self._safeguards:
            safeguard.before_push(upload)
        self._site.connection.push(upload.header, upload.content, self._site.session.is_current)
