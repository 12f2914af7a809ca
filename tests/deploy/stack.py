"""The Compose stack, in a copy of the checkout that belongs to a user who is not root."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import time
import urllib.parse
import urllib.request
from pathlib import Path

import feddet
from tests.support.processes import free_port_pair

ROOT = Path(__file__).parents[2]
USER = os.getuid() or 4321
ROUNDS = 5
SHORT_DEMO = f"rounds={ROUNDS} data.generated_scenes=16 train.image_size=64 train.threads=1"
# Some of the dashboards' panels are of each client's own model.
OWN_MODELS = "strategy.name=fedavg scoring.clients=true train.optimizer=adamw train.batch_size=8"


def docker(*words, check=True, **options):
    done = subprocess.run(
        ["docker", *map(str, words)], capture_output=True, text=True, timeout=400, **options
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def inspect(container):
    return json.loads(docker("inspect", container).stdout)[0]


def send(container, signal_number):
    pid = inspect(container)["State"]["Pid"]
    assert pid, "the container is not running"
    os.kill(pid, signal_number)


def crash(container):
    """Unlike `docker kill`, which Docker takes as a wish that the container stay down."""
    send(container, signal.SIGKILL)


def eventually(condition, what, timeout=300):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.3)
    return value


class Stack:
    def __init__(self, folder):
        self.folder = folder
        self.project = f"feddet-test-{secrets.token_hex(3)}"
        shutil.copy(ROOT / "docker-compose.yml", folder)
        shutil.copytree(ROOT / "deploy", folder / "deploy")
        for path in [folder, *folder.rglob("*")]:
            os.chown(path, USER, -1)
        self.port, self.prometheus_port = free_port_pair(), free_port_pair()
        self.configure()

    def configure(self, name="compose", **settings):
        self.run = self.folder / "runs" / name
        settings = {
            "FEDDET_NAME": name,
            "FEDDET_SET": f"{SHORT_DEMO} {OWN_MODELS}",
            "FEDDET_PORTS": f"127.0.0.1:{self.port}-{self.port + 1}",
            "FEDDET_PROMETHEUS_PORT": self.prometheus_port,
        } | settings
        (self.folder / ".env").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))

    def compose(self, *words, check=True):
        return docker("compose", "-p", self.project, *words, cwd=self.folder, check=check)

    def up(self, clients, *others, check=True):
        """Without the evaluator among `others`, the run stops part of the way and waits for it."""
        services = ("aggregator", "client", *others)
        options = ("-d", "--no-build", "--scale", f"client={clients}")
        return self.compose("up", *options, *services, check=check)

    def containers(self, *services):
        return self.compose("ps", "-aq", *services).stdout.split()

    def logs(self, *services):
        return self.compose("logs", "--no-log-prefix", *services).stdout

    def results(self):
        return feddet.results(self.run)

    def status(self):
        """Through the published port."""
        with feddet.Admin(self.run, f"127.0.0.1:{self.port}") as admin:
            return admin.status()

    def await_round(self, number):
        eventually(lambda: len(self.results().rounds) >= number, f"round {number}")

    def finish(self):
        """Wait for every service of the run to exit cleanly, and return the final hash."""
        containers = self.containers("aggregator", "client", "evaluator")
        assert set(docker("wait", *containers).stdout.split()) == {"0"}, self.logs()
        results = self.results()
        assert results.finished
        assert len(results.rounds) == ROUNDS
        return results.weights_sha256

    def prometheus(self, endpoint, **parameters):
        query = urllib.parse.urlencode(parameters)
        url = f"http://127.0.0.1:{self.prometheus_port}/api/v1/{endpoint}?{query}"
        with urllib.request.urlopen(url, timeout=30) as response:
            return json.load(response)["data"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self.logs())  # pytest shows it if a test has failed
        self.compose("down", "--volumes", "--timeout", 1)
