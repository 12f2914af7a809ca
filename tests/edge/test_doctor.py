"""`feddet doctor`, against a real aggregator."""

import json
import time
from types import SimpleNamespace

import pytest
import torch

import feddet
from feddet.detectors.ultralytics.yolo import Yolo
from feddet.doctor import checks, training
from feddet.wire import tokens
from feddet.wire.addresses import Address
from tests.support.processes import command, free_port_pair
from tests.support.scripted import ScriptedRun


@pytest.fixture(scope="module")
def invited(tmp_path_factory):
    with ScriptedRun(tmp_path_factory.mktemp("doctor")) as run:
        run.aggregator()
        with feddet.Admin(run.run) as admin:
            yield admin.invite("depot"), Address.parse(run.address)


def verdicts(token, address):
    found = checks.aggregator(tokens.decode(token), address)
    return {each.check: f"{each.verdict}: {each.detail}" for each in found}


@pytest.mark.slow
def test_a_sound_machine_passes_every_check_and_keeps_its_token(invited):
    done = command("doctor", invited[0], "--json")
    assert done.returncode == 0, done.stderr
    found = {each["check"]: each["verdict"] for each in json.loads(done.stdout)["checks"]}
    assert list(found) == ["token", "clock", "aggregator", "disk", "device", "precision", "speed"]
    assert "failed" not in found.values()
    assert verdicts(*invited)["token"] == "ok: unused, for the site depot"


def test_a_wrong_clock_a_wrong_token_and_a_closed_port_are_each_named(invited, monkeypatch):
    token, address = invited
    forged = tokens.decode(token)
    forged.secret = bytes(32)
    assert "failed: the aggregator refused" in verdicts(tokens.encode(forged), address)["token"]
    nowhere = Address("127.0.0.1", free_port_pair())
    assert verdicts(token, nowhere)["aggregator"].startswith("failed: no aggregator of this run")
    monkeypatch.setattr(Address, "for_enrolment", address.for_enrolment)
    assert "open that port too" in verdicts(token, nowhere)["aggregator"]
    slow = SimpleNamespace(time=lambda: time.time() - 600, monotonic=time.monotonic)
    monkeypatch.setattr(checks, "time", slow)
    assert verdicts(*invited)["clock"].startswith("warning: 10 minutes behind")


@pytest.mark.slow
def test_a_precision_that_computes_nonsense_fails(monkeypatch):
    def faulty(self, images, forward=Yolo.forward):
        return forward(self, images if self.precision == torch.float32 else images.flip(1, 3))

    monkeypatch.setattr(Yolo, "forward", faulty)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    found = next(each for each in training.training("cpu") if each.check == "precision")
    assert found.verdict == "failed"


def test_a_cache_that_cannot_be_written_fails(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FEDDET_CACHE", str(tmp_path / "file/cache"))
    done = command("doctor")
    assert done.returncode == 1
    assert "set FEDDET_CACHE" in done.stdout
