"""The real stack, on images that `.ci/compose` has built. A run costs a minute, so tests share."""

import json
import re
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from feddet import FeddetError
from feddet.data.scenes import generate
from tests.deploy import dashboards
from tests.deploy.stack import (
    ROOT,
    ROUNDS,
    SHORT_DEMO,
    USER,
    Stack,
    crash,
    docker,
    eventually,
    inspect,
    send,
)

pytestmark = pytest.mark.compose

HELD_AFTER = 3  # with no evaluator, the round after which the scoring backlog stops the run
CUT_S = 120


def clients_of(stack):
    """The clients' statuses by name, or none while the aggregator is away."""
    try:
        return {m.name: m for m in stack.status().members if m.role == "client"}
    except FeddetError:
        return {}


def connected(stack):
    return {name for name, client in clients_of(stack).items() if client.connected}


def main_process(container):
    """As the host's kernel sees it."""
    lines = Path(f"/proc/{inspect(container)['State']['Pid']}/status").read_text().splitlines()
    return {name: rest.split() for name, _, rest in (line.partition(":") for line in lines)}


def events(log):
    return [json.loads(line) for line in log.splitlines() if line.startswith('{"time"')]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("checkout")) as stack:
        yield stack


@pytest.fixture(scope="module", autouse=True)
def cut_off(tmp_path_factory):
    """Another stack, whose one replica is off the network while the other tests run."""
    with Stack(tmp_path_factory.mktemp("checkout")) as stack:
        stack.up(1)
        stack.await_round(HELD_AFTER)
        (client,), network = stack.containers("client"), f"{stack.project}_federation"
        docker("network", "disconnect", network, client)
        since = time.monotonic()
        stack.compose("up", "-d", "--no-deps", "evaluator")
        yield SimpleNamespace(stack=stack, client=client, network=network, since=since)


@pytest.fixture(scope="module")
def first(stack):
    """An undisturbed run at scale 2, and what could be seen of it on the way."""
    started = time.time()
    stack.up(2, "prometheus")
    stack.await_round(HELD_AFTER)
    containers = stack.containers("aggregator", "client", "prometheus")
    without_gpu = stack.compose(
        "run", "--rm", "--no-deps", "-e", "FEDDET_DEVICE=cuda", "client", check=False
    )
    eventually(
        lambda: all(inspect(c)["State"]["Health"]["Status"] == "healthy" for c in containers),
        "health",
    )
    seen = SimpleNamespace(
        started=started,
        id=stack.status().run_id,
        folder=stack.run,
        containers=[inspect(container) for container in containers],
        processes=[main_process(container) for container in containers],
        client_files=stack.compose("exec", "client", "find", "/members", "/cache").stdout,
        metrics=stack.compose(
            "exec", "prometheus", "wget", "-qO-", "http://aggregator:9464/metrics"
        ).stdout,
        without_gpu=without_gpu,
    )
    stack.compose("up", "-d", "--no-deps", "evaluator")
    seen.sha256, seen.results, seen.log = stack.finish(), stack.results(), stack.logs()
    return seen


def test_the_result_belongs_to_the_user(first):
    paths = [first.folder.parent, first.folder, *first.folder.rglob("*")]
    assert {path.stat().st_uid for path in paths} == {USER}
    assert first.folder / "scene.png" in paths
    for private in (first.folder, first.folder / "authority.pem"):
        assert private.stat().st_mode & 0o077 == 0


def test_no_service_is_root_or_open_to_other_machines(first):
    for process in first.processes:
        assert "0" not in process["Uid"]
        assert int(process["CapPrm"][0], 16) == 0
    for container in first.containers:
        assert container["HostConfig"]["ReadonlyRootfs"]
        for bindings in container["HostConfig"]["PortBindings"].values():
            assert {binding["HostIp"] for binding in bindings} == {"127.0.0.1"}


def test_clients_see_neither_the_run_nor_other_roles_keys(first):
    clients = [c for c in first.containers if c["Config"]["Cmd"][0] == "client"]
    assert len(clients) == 2
    for client in clients:
        binds = [(m["Destination"], m["RW"]) for m in client["Mounts"] if m["Type"] == "bind"]
        assert binds == [("/data", False)]
    keys = [Path(line) for line in first.client_files.splitlines() if line.endswith(".pem")]
    assert sorted(key.parent.name for key in keys) == sorted(first.results.rounds[0].clients)


def test_the_aggregators_image_has_no_torch():
    listing = docker(
        "run", "--rm", "--entrypoint=find", "feddet-aggregator", "/opt", "-maxdepth", 5
    )
    packages = {Path(line).name for line in listing.stdout.splitlines()}
    assert "numpy" in packages
    assert "torch" not in packages


def test_a_missing_gpu_is_an_error(first):
    assert first.without_gpu.returncode == 1
    assert "a GPU was asked for" in first.without_gpu.stderr


def test_logs_name_the_run_the_round_and_the_client(first):
    acknowledged = [e for e in events(first.log) if e["message"] == "update acknowledged"]
    assert sorted((e["run"], e["round"], e["client"]) for e in acknowledged) == [
        (first.id, result.round, client)
        for result in first.results.rounds
        for client in sorted(result.clients)
    ]


def test_metrics_keep_the_naming_rules_and_are_documented(first):
    subprocess.run(["promtool", "check", "metrics"], input=first.metrics, text=True, check=True)
    names = [line.split()[2] for line in first.metrics.splitlines() if line.startswith("# TYPE f")]
    guide = (ROOT / "docs/monitoring.md").read_text()
    assert [name for name in names if f"`{name.removeprefix('feddet_')}`" not in guide] == []
    alerts = (ROOT / "deploy/prometheus/alerts.yml").read_text()
    assert set(re.findall(r"feddet_\w+", alerts)) <= set(names)


def test_every_dashboard_query_has_data_after_the_run_has_ended(stack, first):
    now = time.time()
    empty = [
        (panel["title"], target["expr"])
        for panel in dashboards.PANELS
        for target in panel["targets"]
        if not dashboards.ask(stack, target, first.id, first.started, now)
    ]
    assert empty == []

    next_week, rounds = now + 7 * 86400, first.results.rounds
    for title, value in {
        "Rounds done": ROUNDS,
        "mAP50": rounds[-1].score.map50,
        "Received from clients": sum(result.bytes_up for result in rounds),
        "Training images": sum(rounds[-1].examples.values()),
    }.items():
        assert dashboards.shown(stack, title, first.id, next_week) == [pytest.approx(value)]
    (rules,) = stack.prometheus("rules")["groups"]
    assert {(rule["health"], rule["state"]) for rule in rules["rules"]} == {("ok", "inactive")}


def test_a_second_run_at_scale_3_outlives_kills_and_ends_on_the_same_weights(stack, first):
    stack.configure("second")
    stack.up(1)
    stack.await_round(HELD_AFTER)
    (victim,), (aggregator,) = stack.containers("client"), stack.containers("aggregator")

    stack.up(3)
    eventually(lambda: "waiting as a spare" in stack.logs("client"), "a spare")
    eventually(lambda: stack.logs("client").count('"claimed"') == 3, "a handover")
    eventually(lambda: len(connected(stack)) == 2, "both clients")
    assert victim in stack.containers("client"), "scaling replaced a running replica"

    # Stopped, it keeps a round open with the other client's update acknowledged.
    send(victim, signal.SIGSTOP)
    stack.compose("up", "-d", "--no-deps", "evaluator")
    eventually(lambda: len(set(stack.status().waiting_for) - {"evaluator"}) == 1, "half a round")
    crash(aggregator)
    crash(victim)
    eventually(lambda: all(inspect(c)["RestartCount"] for c in (aggregator, victim)), "restarts")
    assert stack.finish() == first.sha256

    eventually(lambda: len(dashboards.run_choices(stack)) == 2, "both runs in the menu")
    (second, second_id), (_, first_id) = dashboards.run_choices(stack)
    assert (second, first_id) == (f"second {second_id}", first.id)

    def rounds_done(run):
        return dashboards.shown(stack, "Rounds done", run, time.time())

    eventually(lambda: rounds_done(second_id) == [ROUNDS], "the last scrape to be stored")
    assert rounds_done(first_id) == [ROUNDS]


def test_own_data_survives_down_and_up_and_a_site_joins_from_another_network(stack, tmp_path):
    own, theirs = (shutil.copytree(generate(16, seed), tmp_path / str(seed)) for seed in (1, 2))
    config = tmp_path / "my config.yaml"
    config.write_text(
        f"rounds: {ROUNDS}\nmodel: {{weights: none}}\ntrain: {{image_size: 64, threads: 1}}\n"
    )
    stack.configure("own", FEDDET_DATA=own, FEDDET_CONFIG=config, FEDDET_SET="")
    own.chmod(0o700)
    assert stack.up(1, check=False).returncode
    assert f"set FEDDET_UID={own.stat().st_uid}" in stack.logs("init")

    own.chmod(0o755)
    stack.up(1)
    stack.await_round(HELD_AFTER)
    before = stack.results().rounds
    stack.compose("down")
    stack.up(1)
    eventually(lambda: connected(stack), "the clients")

    network, (aggregator,) = f"{stack.project}_edge", stack.containers("aggregator")
    with ExitStack() as cleanup:
        docker("network", "create", "--internal", network)
        cleanup.callback(docker, "network", "rm", network)
        docker("network", "connect", network, aggregator)
        cleanup.callback(docker, "network", "disconnect", network, aggregator)
        address = inspect(aggregator)["NetworkSettings"]["Networks"][network]["IPAddress"]
        invite = ("exec", "aggregator", "feddet", "invite", "depot", "--address", address)
        token = stack.compose(*invite).stdout.strip()
        site = docker(
            *("run", "-d", "--network", network, "-v", f"{theirs}:/data:ro"),
            *("feddet-client", "join", token, "--data", "/data", "--threads", 1),
        ).stdout.strip()
        cleanup.callback(docker, "rm", "-f", site)
        eventually(lambda: "depot" in connected(stack), "the site")

        stack.compose("up", "-d", "--no-deps", "evaluator")
        stack.finish()
        assert docker("wait", site).stdout.strip() == "0"
        assert token not in stack.logs() + docker("logs", site).stderr

    rounds = stack.results().rounds
    assert [r.losses for r in rounds[:HELD_AFTER]] == [r.losses for r in before]
    assert [r.round for r in rounds if "depot" in r.clients] == [*range(HELD_AFTER + 1, ROUNDS + 1)]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("private", "privacy.epsilon=8 privacy.delta=1e-5 privacy.unit=client"),
        ("defended", "defence.rule=median defence.gate=true self_labelling.clients=client-4"),
    ],
)
def test_a_protected_run_outlives_a_crash(stack, name, settings):
    four = "partition.scheme=iid partition.clients=4"
    stack.configure(name, FEDDET_SET=f"{SHORT_DEMO} {four} {settings}")
    stack.up(1, "prometheus")
    eventually(lambda: connected(stack) and stack.status().waiting_for == ["evaluator"], "a halt")
    if name == "private":
        (prometheus,) = stack.containers("prometheus")
        eventually(lambda: inspect(prometheus)["State"]["Health"]["Status"] == "healthy", "health")
        run = stack.status().run_id
        # Read each time, since the halt may have been only the pause between two rounds.
        eventually(
            lambda: (
                sorted(dashboards.shown(stack, "Privacy budget spent", run, time.time()))
                == pytest.approx(sorted([8, *stack.results().epsilon.values()]))
            ),
            "the budgets on the dashboard",
        )
    for container in stack.containers("aggregator", "client"):
        crash(container)
        eventually(lambda: inspect(container)["RestartCount"], "a restart")  # noqa: B023
    stack.compose("up", "-d", "--no-deps", "evaluator")
    stack.finish()
    if name == "private":
        assert list(stack.results().epsilon.values()) == [pytest.approx(8, rel=0.01)] * 4


def test_a_mistake_in_the_settings_stops_at_once_and_says_why(stack):
    stack.configure("mistake", FEDDET_SET="ronds=3")
    assert stack.up(2, check=False).returncode
    assert "did you mean rounds?" in stack.logs("init")
    assert not stack.compose("ps", "-q", "init", "aggregator", "client").stdout


def test_scale_1_cut_off_for_two_minutes_ends_on_the_same_weights(cut_off, first):
    stack = cut_off.stack
    time.sleep(max(0, cut_off.since + CUT_S - time.monotonic()))
    status = stack.status()
    assert not connected(stack)
    assert (status.committed_rounds, len(status.waiting_for)) == (HELD_AFTER, 2)

    docker("network", "connect", cut_off.network, cut_off.client)
    assert stack.finish() == first.sha256
    assert inspect(cut_off.client)["RestartCount"] == 0
