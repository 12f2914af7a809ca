"""A site whose clock is days behind the aggregator's, as a board with no battery boots."""

from datetime import timedelta

import pytest

import feddet
from feddet.wire import certificates
from tests.support.processes import wait_for
from tests.support.scripted import ScriptedRun


def test_a_wrong_clock_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(certificates, "_CLOCK_SKEW", timedelta(days=-3))
    with ScriptedRun(tmp_path) as run:
        run.aggregator()
        with pytest.raises(feddet.FeddetError, match="clock or the aggregator's is wrong"):
            run.status()
        run.client("client-1")
        wait_for(lambda: "clock or the aggregator's is wrong" in run.log("client"), timeout=40)
