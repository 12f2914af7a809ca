"""All that leaves a site with its update: covered by noise, masked, or withheld."""

import hashlib
import logging

from feddet.privacy.fixed_point import FixedPoint
from feddet.privacy.gaussian import privatized
from feddet.runs.manifest import RunDescription
from feddet.tensors.coding import Coding
from feddet.tensors.files import to_bytes
from feddet.tensors.schema import Tensors
from feddet.tensors.update import MASKED
from feddet.v1 import federation_pb2 as pb
from feddet.v1.privacy_pb2 import Budget
from feddet.wire.retries import Outdated
from feddet_client.masking import Masking
from feddet_client.memory import Memory, Upload
from feddet_client.site import Site

log = logging.getLogger(__name__)

# Writing a masked upload is a large part of so short a round. Made again it has the same
# bytes, or else the site leaves the sum. An invited site's may not, since its thread count varies.
_CHEAP_TO_REPEAT_S = 2


class Sending:
    """For one task.

    Under differential privacy an upload is on disk before any of it is sent. A restart then sends
    the same bytes, which costs no more budget and shows nothing new.
    """

    def __init__(self, run: RunDescription, site: Site, task: pb.TrainTask, memory: Memory) -> None:
        self._run, self._site, self._task, self._memory = run, site, task, memory
        self._privacy = run.config.privacy
        is_secure = self._privacy.is_secure
        self._masking = Masking(site.name, site.home.state, task.secure) if is_secure else None

    def made_already(self) -> Upload | None:
        """Raises Outdated if there is none, and the budget does not stretch to one."""
        if not self._privacy.is_on:
            return None
        ledger, upload = self._site.ledger, self._memory.upload(self._task.round)
        ledger.raise_to(self._task.releases)
        if upload and upload.header.attempt == self._task.secure.attempt:
            return upload
        if self._privacy.is_differential and (budget := ledger.budget()).used_up:
            self._report(budget)
            raise Outdated("the privacy budget is used up")
        return None

    def packed(
        self,
        update: tuple[Tensors, Tensors],
        weights: Tensors,
        coding: Coding,
        owed: Tensors,
    ) -> tuple[Tensors, Tensors]:
        """As `Coding.pack` gives them, of a delta and a variate."""
        (delta, variate), run, secure = update, self._run, self._task.secure
        if self._privacy.is_per_client:
            sharers = secure.threshold if self._masking else 1
            delta = privatized(delta, run.tensors, self._privacy, sharers)
        if not self._masking:
            return coding.pack(delta, variate, owed)
        row = FixedPoint(run.tensors, weights, run.config).encode(delta, secure.weight)
        self._masking.mask(row)
        return {MASKED: row}, {}

    def upload(self, packed: Tensors, claims: pb.UpdateHeader) -> Upload:
        content, task = to_bytes(packed), self._task
        header = pb.UpdateHeader(
            client=self._site.name,
            round=task.round,
            sha256=hashlib.sha256(content).hexdigest(),
            size=len(content),
            attempt=task.secure.attempt,
        )
        if self._privacy.is_differential:
            header.examples, header.steps = 1, task.planned_steps
            return Upload(header, content, self._site.ledger.releases + 1)
        header.MergeFrom(claims)
        if self._masking:
            header.ClearField("losses")
        return Upload(header, content, 0)

    def keep(self, upload: Upload) -> None:
        is_dear = upload.header.train_seconds > _CHEAP_TO_REPEAT_S
        is_invited = self._site.attendance.connection.membership.invited
        if self._privacy.is_differential or (self._masking and (is_dear or is_invited)):
            self._memory.keep_upload(upload)

    def send(self, upload: Upload) -> None:
        attendance = self._site.attendance
        if self._masking:
            self._masking.commit_to(upload.header.sha256)
        if self._privacy.is_differential:
            self._site.ledger.raise_to(upload.releases)
            self._report(self._site.ledger.budget(self._task.round))
        attendance.connection.push(upload.header, upload.content, attendance.is_current)

    def _report(self, budget: Budget) -> None:
        where = {"round": self._task.round, "client": self._site.name}
        log.info("epsilon %.3f is spent", budget.epsilon, extra=where)
        connection = self._site.attendance.connection
        connection.call(
            "ReportBudget", pb.ReportBudgetRequest(budget=budget), connection.is_run_open
        )
