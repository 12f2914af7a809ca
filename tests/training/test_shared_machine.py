"""The default thread counts of an invited site and of a local client."""

import os
import subprocess
import sys
from functools import partial
from unittest.mock import Mock

import pytest

import feddet
from feddet.config.loading import validate
from feddet.data.scenes import generate
from feddet.federation.build import declarations
from feddet.v1 import federation_pb2 as pb
from feddet_client.state.store import Upload
from feddet_client.tasks.sending import Sender
from tests.support.processes import TINY, Federation


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_an_invited_site_uses_one_thread_while_another_program_holds_the_other_core(
    tmp_path, monkeypatch
):
    two = sorted(os.sched_getaffinity(0))[:2]
    invited = {"partition.clients": 0, "data.generated_scenes": None, "rounds": 1}
    invited["privacy.secure_aggregation"] = False  # or it would wait for a second site
    with Federation(tmp_path, invited | {"classes": ["Truck", "Cyclist"]}) as federation:
        federation.aggregator()
        with feddet.Admin(federation.run) as admin:
            token = admin.invite("site")
        other = federation.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
        federation.callback(other.kill)
        os.sched_setaffinity(other.pid, two[-1:])
        monkeypatch.delenv("OMP_NUM_THREADS")
        monkeypatch.setenv("TINY_MOST_THREADS", "1")

        words = "join", token, "--data", generate(16, 1), "--state", tmp_path / "state"
        site = federation.start("site", *words, preexec_fn=partial(os.sched_setaffinity, 0, two))

        assert site.wait(120) == 0, federation.log("site")
        assert "running on the CPU in " in federation.log("site")


def test_it_stores_even_a_cheap_masked_upload_which_it_might_not_make_again(tmp_path):
    declared = declarations(
        validate(TINY | {"strategy.name": "fedavg", "privacy.secure_aggregation": True})
    )
    site = Mock(home=Mock(state=tmp_path), ledger=Mock(accountant=None))
    task = pb.TrainTask(secure={"stage": "SECURE_STAGE_ADVERTISE_KEYS"})

    for invited in (False, True):
        site.connection.membership.invited = invited
        Sender(site, task, declared).store(Upload(pb.UpdateHeader(train_seconds=0.1), b"", 0))
        assert site.store.save_upload.called == invited


@pytest.mark.slow
def test_a_lone_local_client_uses_one_thread_however_idle_the_machine(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setenv("TINY_MOST_THREADS", "1")
    lone = {"partition.scheme": "iid", "partition.clients": 1, "scoring.by": "sites"}

    assert feddet.run(TINY | lone | {"train.threads": None}, tmp_path / "run", quiet=True).finished
    assert "with 1 thread" in (tmp_path / "run/logs/client-1.log").read_text()
