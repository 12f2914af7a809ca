"""An invited site, whose thread count follows its machine's load."""

import os
import subprocess
import sys
from functools import partial
from unittest.mock import Mock

import pytest

import feddet
from feddet.config.loading import validate
from feddet.data.scenes import generate
from feddet.v1 import federation_pb2 as pb
from feddet_client.memory import Memory, Upload
from feddet_client.sending import Sending
from tests.support.processes import TINY, Federation


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_it_trains_and_scores_on_one_thread_while_another_program_holds_the_other_core(
    tmp_path, monkeypatch
):
    two = sorted(os.sched_getaffinity(0))[:2]
    invited = {"partition.clients": 0, "data.generated_scenes": None, "rounds": 1}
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


def test_it_stores_even_a_cheap_masked_upload_which_it_might_not_make_again(monkeypatch):
    monkeypatch.setattr("feddet_client.sending.Masking", Mock())
    run, site = Mock(config=validate(TINY | {"privacy.secure_aggregation": True})), Mock()
    memory = Mock(Memory)
    upload = Upload(pb.UpdateHeader(train_seconds=0.1), b"", 0)

    for invited in (False, True):
        site.attendance.connection.membership.invited = invited
        Sending(run, site, pb.TrainTask(), memory).keep(upload)
        assert memory.keep_upload.called == invited
