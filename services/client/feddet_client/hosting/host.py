"""A client process: it hosts the sites that it has claimed, and works for each in turn."""

import logging
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from feddet.data.plan import plan_again
from feddet.data.sample import Share
from feddet.detectors.device import placement
from feddet.detectors.member import join_run
from feddet.errors import FeddetError
from feddet.federation.build import protections
from feddet.launch.summary import too_few_queries
from feddet.runs.manifest import RunDescription
from feddet.wire.connection import Connection
from feddet.wire.home import Home, Membership
from feddet.wire.retries import Outdated, Refused
from feddet.wire.session import touch_heartbeat
from feddet.wire.transport import allow_many_connections
from feddet_client.hosting.options import Options
from feddet_client.hosting.partition_locks import PartitionLocks
from feddet_client.site import Site
from feddet_client.tasks.worker import Worker

log = logging.getLogger(__name__)

_REBALANCE_EVERY_S = 0.5


def serve(folder: Path, options: Options) -> None:
    """`folder` is one client's home, or holds several. Returns when the run has finished."""
    if not folder.is_dir():
        raise FeddetError(f"there is no folder {folder}: `feddet init` makes RUN/clients")
    candidates = map(Home, [folder, *sorted(folder.iterdir())])
    homes = [home for home in candidates if home.membership_file.exists()]
    if not homes:
        log.info("%s has no partitions, so there is nothing to do", folder)
        return
    allow_many_connections()
    Host(homes, PartitionLocks(folder), options).run()


class Host:
    def __init__(self, homes: list[Home], locks: PartitionLocks, options: Options) -> None:
        self._homes, self._locks, self._options = homes, locks, options
        self._sites: list[Site] = []
        self._news = threading.Event()
        self._rebalanced_at = 0.0
        self._is_spare = False

    def run(self) -> None:
        worker = self._start()
        while worker and (self._sites or self._unfinished()):
            self._news.clear()
            self._rebalance()
            for site in list(self._sites):
                if site in self._sites:
                    self._work_for(site, worker)
            self._news.wait(_REBALANCE_EVERY_S)
        log.info("the run is finished")

    def _unfinished(self) -> list[Home]:
        return [home for home in self._homes if not home.finished_file.exists()]

    def _start(self) -> Worker | None:
        """Read the data and build the model, before holding any partition up."""
        while homes := self._unfinished():
            connection = Connection(homes[0], self._options.aggregator)
            try:
                return self._worker(connection)
            except Outdated:  # another replica has seen the run end
                continue
            except Refused as refusal:
                self._give_up(homes[0], refusal)
            finally:
                connection.close()
        return None

    def _worker(self, connection: Connection) -> Worker:
        self._run = connection.describe_run()
        if (member := connection.membership).invited:
            self._options = self._options.over(member)
        self._shares = self._read_data(self._run, member)
        train, options = self._run.config.train, self._options
        if member.invited:
            device, threads = options.device or "auto", options.threads
        else:  # never by the load, since the count changes the last bits of the weights
            device, threads = options.device or train.device, train.threads or 1
        detector = join_run(connection, self._run, device, threads, self._locks.slot)
        if member.invited:  # only now that they have proved to work
            connection.home.write_membership(options.kept_in(member))
            share = self._shares[member.name]
            for note in too_few_queries(detector.queries, [share.train, share.holdout]):
                log.warning("%s", note, extra={"client": member.name})
        self._device = "" if member.invited else placement(detector)
        return Worker(self._run, detector, pause=self._rebalance)

    def _read_data(self, run: RunDescription, member: Membership) -> Mapping[str, Share]:
        if not member.invited:
            return plan_again(run.config.with_data(self._options.data), run.data_sha256).shares
        share, notes = self._options.own_share(run.config, member.name)
        notes.append(f"training on {share.size:,} images, with {self._options.described()}")
        for note in [*notes, *protections(run.config)]:
            log.info("%s", note, extra={"client": member.name})
        return {member.name: share}

    def _work_for(self, site: Site, worker: Worker) -> None:
        try:
            if site.session.is_over:
                self._drop(site)
                self._news.set()
            elif task := site.session.take_task():
                worker.perform(site, task)
        except Refused as refusal:
            self._give_up(site.home, refusal)
            self._drop(site)

    def _give_up(self, home: Home, refusal: Refused) -> None:
        """One revoked partition does not stop the others."""
        if refusal.reason != "revoked" or len(self._homes) == 1:
            raise refusal
        log.warning("%s", refusal)
        home.finished_file.touch()

    def _rebalance(self, busy: Site | None = None) -> None:
        if time.monotonic() - self._rebalanced_at < _REBALANCE_EVERY_S:
            return
        self._rebalanced_at = time.monotonic()
        homes = self._unfinished()
        if not {site.home for site in self._sites} <= set(homes):
            return  # the run is ending
        fair = self._locks.fair_number(len(homes))
        idle = [site for site in self._sites if site is not busy]
        surplus = max(0, len(self._sites) - fair)
        for site in idle[:surplus]:
            log.info("handing over to another replica", extra={"client": site.name})
            self._drop(site)
        untried = iter(homes)
        while len(self._sites) < fair and (home := self._locks.claim_any(untried)):
            self._sites.append(self._open(home))

        if not self._sites:
            touch_heartbeat()
        if homes and not fair and not self._is_spare:
            log.info("waiting as a spare: each of the %d partitions has a replica", len(homes))
        self._is_spare = not fair

    def _open(self, home: Home) -> Site:
        connection = Connection(home, self._options.aggregator)
        log.info("claimed", extra={"client": connection.name})
        return Site(
            connection, self._shares[connection.name], self._run.config, self._news, self._device
        )

    def _drop(self, site: Site) -> None:
        site.session.leave()
        site.connection.close()
        self._sites.remove(site)
        self._locks.release(site.home)
