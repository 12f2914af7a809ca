"""A full disk, damage that cannot be made good, a second aggregator, and the size of a run."""

import resource
import shutil
import sqlite3
import subprocess
import threading
from contextlib import closing, suppress

import numpy as np
import pytest

import feddet
from feddet.runs.checkpoints import whole_model
from tests.faults.oracle import assert_ends_with
from tests.support.processes import FEDDET, command


def after_one_round(run):
    aggregator = run.aggregator()
    members = [run.member(name) for name in run.clients]
    for member in members:
        member.push(member.task().round)
    members[0].task()
    return aggregator, members


def error_of(output):
    assert "Traceback" not in output
    (line,) = [line for line in output.splitlines() if line.startswith("error: ")]
    return line


def refusal_to_start(run):
    aggregator = command("aggregator", run.run, "--listen", "127.0.0.1:0", timeout=60)
    assert aggregator.returncode == 1
    return error_of(aggregator.stderr)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
@pytest.mark.parametrize(
    "where",
    [
        "checkpoints",
        *(pytest.param(w, marks=pytest.mark.slow) for w in ("an upload", "history.sqlite")),
    ],
)
def test_a_write_that_fails_stops_the_run_and_loses_nothing(scripted, where):
    megabytes, most_bytes = (0, 8000) if where == "history.sqlite" else (1, 500_000)
    run = scripted(2, {"rounds": 2}, megabytes)
    aggregator, (first, second) = after_one_round(run)
    first.push(2)
    resource.prlimit(aggregator.pid, resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    if where == "checkpoints":  # the round closes with nothing more to upload
        second.leave()
        with feddet.Admin(run.run) as admin, suppress(feddet.FeddetError):
            admin.revoke(second.name)
    else:
        threading.Thread(target=second.push, args=[2], daemon=True).start()
    assert aggregator.wait(60) == 1
    error = error_of(run.log("aggregator"))
    assert str(run.run / where.removeprefix("an upload")) in error
    assert "start again" in error
    assert len(run.results().rounds) == 1
    run.aggregator(), run.scorer()
    assert_ends_with(run, [run.clients, [first.name] if where == "checkpoints" else run.clients])


def test_too_small_a_disk_is_found_at_the_start(scripted, tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("needs a private mount namespace")
    run = scripted(2, megabytes=1)
    script = 'mount -t tmpfs -o size=4m none "$1" && cp -r "$2/." "$1" && shift 2 && exec "$@"'
    on_a_small_disk = ["unshare", "-Urm", "sh", "-c", script, "sh", tmp_path, run.run]
    words = [*on_a_small_disk, *FEDDET, "aggregator", tmp_path, "--listen", "127.0.0.1:0"]
    error = error_of(subprocess.run(words, capture_output=True, text=True, timeout=60).stderr)
    assert "MB free: make room" in error


def test_a_long_run_keeps_the_best_and_the_last_few(scripted):
    run = scripted(2, {"rounds": 9, "keep_checkpoints": 2, "strategy.name": "scaffold"})
    aggregator, evaluator = run.aggregator(), run.evaluator_by_hand()
    evaluator.play(lambda number: evaluator.submit_scores(number, map50=0.9 if number == 3 else 0))
    for name in run.clients:
        run.member(name).play()
    assert aggregator.wait(90) == 0
    kept = {*run.run.glob("checkpoints/*"), *run.run.glob("updates/*"), *run.run.glob("spool/*")}
    assert kept == {
        run.directory.fixed,
        *map(run.directory.checkpoint, (3, 8, 9)),
        *(run.directory.update(9, name) for name in run.clients),
    }


def test_a_second_aggregator_is_turned_away(scripted):
    run = scripted(2, {"rounds": 2})
    _, members = after_one_round(run)
    assert "in use by another aggregator" in refusal_to_start(run)
    run.scorer()
    for member in members:
        member.push(2)
    assert_ends_with(run, [run.clients] * 2)


def zero_a_page(path):
    content = path.read_bytes()
    path.write_bytes(content[:-4096] + bytes(4096))


def spoil_a_record(path):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE updates SET record = replace(record, 'steps', 'stops')")


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


DAMAGE = [
    (halve, ["history.sqlite"]),
    (zero_a_page, ["history.sqlite"]),
    (spoil_a_record, ["history.sqlite"]),
    (halve, ["run.json"]),
    (halve, ["checkpoints/fixed.safetensors"]),
    (halve, ["updates/round-0001.client-1.safetensors"]),  # which holds its control variate
    (halve, ["checkpoints/round-0001.safetensors", "checkpoints/round-0000.safetensors"]),
]


@pytest.mark.slow
def test_damage_is_named_and_a_restored_file_continues_the_run(scripted):
    run = scripted(2, {"rounds": 2, "strategy.name": "scaffold"})
    aggregator, members = after_one_round(run)
    aggregator.kill(), aggregator.wait()
    for damage, names in DAMAGE:
        backups = {run.run / name: (run.run / name).read_bytes() for name in names}
        for path in backups:
            damage(path)
        error = refusal_to_start(run)
        assert names[0] in error
        assert "restore it" in error.lower()
        for path, content in backups.items():
            path.write_bytes(content)
    run.aggregator(), run.scorer()
    for member in members:
        member.push(2)
    assert_ends_with(run, [run.clients] * 2)


def test_a_checkpoint_can_be_read_when_the_database_is_lost(scripted):
    run = scripted(1)
    before = whole_model(run.directory, 0)
    run.directory.database.unlink()
    np.testing.assert_equal(whole_model(run.directory, 0), before)


def test_a_repair_that_would_give_other_bytes_overwrites_nothing(scripted):
    run = scripted(2, {"rounds": 3, "strategy.name": "fedsgd"})
    aggregator, _ = after_one_round(run)
    aggregator.kill(), aggregator.wait()
    checkpoint, moments = run.directory.checkpoint(1), run.directory.server_state(1)
    good = {path: path.read_bytes() for path in (checkpoint, moments)}
    # A longer run with no record of its old length, as 0.2.0 left it, steps at another rate.
    longer = run.manifest.model_copy(update={"config": run.manifest.config.with_rounds(30)})
    run.directory.write_manifest(longer)

    moments.unlink()
    aggregator = run.aggregator()
    aggregator.kill(), aggregator.wait()
    assert {path: path.read_bytes() for path in good} == good

    halve(checkpoint)
    assert "cannot be made again" in refusal_to_start(run)
    assert good[checkpoint].startswith(checkpoint.read_bytes())
