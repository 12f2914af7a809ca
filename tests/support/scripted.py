"""A real aggregator, and members that do just what a test says. No torch and no images.

with ScriptedRun(tmp_path, clients=2, settings={"rounds": 2}) as run:
    run.aggregator()
    run.scorer()
    a, b = run.member("client-1"), run.member("client-2")
    a.push(a.task().round)  # one step, by hand
    a.play(), b.play()  # or every task, in the background
    run.wait_until_finished()
"""

import hashlib
import threading
import urllib.request
from contextlib import ExitStack, suppress

import numpy as np
from cryptography import x509
from prometheus_client.parser import text_string_to_metric_families

import feddet
from feddet import files, seeds
from feddet.config.architecture import Architecture
from feddet.config.loading import validate
from feddet.federation.schedule import steps_per_round
from feddet.launch.credentials import issue_credentials
from feddet.runs import database
from feddet.runs.directory import RunDirectory
from feddet.runs.history import Cost, History
from feddet.runs.manifest import Manifest
from feddet.runs.members import Member, Members, Role
from feddet.tensors.files import TensorFile, save, to_bytes
from feddet.tensors.schema import Kind, Schema, TensorSpec
from feddet.v1 import federation_pb2 as pb
from feddet.v1 import scores_pb2
from feddet.v1.enrolment_pb2 import EnrolRequest
from feddet.v1.enrolment_pb2_grpc import EnrolmentServiceStub
from feddet.wire import certificates, tokens
from feddet.wire.addresses import Address
from feddet.wire.certificates import Authority
from feddet.wire.connection import Connection
from feddet.wire.home import Home, Membership
from feddet.wire.retries import Outdated
from feddet.wire.session import Session
from feddet.wire.transport import open_channel
from tests.support.processes import Federation, free_port_pair, wait_for

CLASSES = ["car", "truck"]
SETTINGS = {
    "strategy.name": "fedavg",
    "rounds": 3,
    "classes": CLASSES,
    "model.weights": "none",
    "scoring.by": "evaluator",
}


def schema_of_size(megabytes=0):
    """One tensor of each kind, and then layers of up to 8 MB, as in a large detector."""
    specs = {
        "weight": TensorSpec(shape=(4, 3), kind=Kind.PARAMETER),
        "mean": TensorSpec(shape=(4,), kind=Kind.BUFFER),
        "variance": TensorSpec(shape=(4,), kind=Kind.VARIANCE),
        "frozen": TensorSpec(shape=(2,), kind=Kind.FIXED),
    }
    floats, most = round(megabytes * 250_000), 2_000_000
    for start in range(0, floats, most):
        specs[f"layer{start}"] = TensorSpec(shape=(min(most, floats - start),), kind=Kind.PARAMETER)
    return Schema(specs)


def make_run(root, clients, settings, schema):
    """What `feddet init` makes, for a model whose weights are all 1."""
    run, config = RunDirectory(root), validate(SETTINGS | settings)
    run.checkpoints.mkdir(parents=True)
    for path, shapes in (
        (run.fixed, schema.shapes(Kind.FIXED)),
        (run.checkpoint(0), schema.trained()),
    ):
        save(path, {name: np.ones(shape, np.float32) for name, shape in shapes.items()})
    manifest = Manifest(
        id="scripted",
        config=config,
        architecture=Architecture(family="none", classes=CLASSES, image_size=64, layout={}),
        tensors=schema,
        fixed_sha256=files.sha256_of(run.fixed),
        data_sha256="",
        versions={},
    )
    files.write(run.authority, Authority.create(manifest.id).pem(), private=True)
    staff = [Member(role, role, local=True) for role in (Role.ADMIN, Role.EVALUATOR)]
    with database.connect(run, create=True) as connection:
        Members(connection).add(staff + clients)
        History(connection).commit(0, files.sha256_of(run.checkpoint(0)), Cost())
    run.write_manifest(manifest)
    issue_credentials(run, manifest, run.clients, run.evaluator)
    return run


def partition(number, examples=None, class_boxes=()):
    """By default client-N has 16 N images, and so N steps in a round."""
    name = f"client-{number}"
    return Member(name, Role.CLIENT, True, False, examples or 16 * number, class_boxes)


def update_of(run, client, round_number):
    """Small sound tensors that depend on the client and the round alone."""
    rng = seeds.generator(0, client, round_number)
    shapes = dict(run.manifest.tensors.trained())
    if run.manifest.config.strategy.name == "scaffold":
        shapes |= {
            f"variate/{n}": s for n, s in run.manifest.tensors.shapes(Kind.PARAMETER).items()
        }
    return {name: rng.random(shape, np.float32) / 100 for name, shape in shapes.items()}


class ScriptedRun(Federation):
    """`clients` is a number, or a list of `partition`s."""

    def __init__(self, folder, clients=2, settings=None, megabytes=0):
        ExitStack.__init__(self)
        if isinstance(clients, int):
            clients = [partition(number) for number in range(1, clients + 1)]
        self.clients = {client.name: client for client in clients}
        self.directory = make_run(
            folder / "run", clients, settings or {}, schema_of_size(megabytes)
        )
        self.folder, self.run = folder, self.directory.root
        self.manifest = self.directory.read_manifest()
        self.address = f"127.0.0.1:{free_port_pair()}"

    def connection(self, name, address=None):
        """For calls on `.stub`, with no Attend stream."""
        is_staff = name in (Role.ADMIN, Role.EVALUATOR)
        home = Home(self.run / name if is_staff else self.directory.clients / name)
        connection = Connection(home, address or self.address)
        self.callback(connection.close)
        return connection

    def member(self, name, address=None):
        """A client, attending."""
        client = self.clients[name]
        return ScriptedMember(
            self, self.connection(name, address), client.examples, client.class_boxes
        )

    def join(self, name, examples):
        """An invited client, enrolled and on the roster."""
        with feddet.Admin(self.run) as admin:
            invitation = tokens.decode(admin.invite(name))
        key, authority = (
            certificates.new_key(),
            Home(self.directory.admin).authority_file.read_bytes(),
        )
        request = EnrolRequest(
            secret=invitation.secret, signing_request_pem=certificates.signing_request_pem(key)
        )
        with open_channel(Address.parse(invitation.enrolment_address), authority, None) as channel:
            pem = EnrolmentServiceStub(channel).Enrol(request).certificate_pem
        identity = certificates.Identity(key, x509.load_pem_x509_certificate(pem.encode()))
        membership = Membership(run_id=self.manifest.id, name=name, invited=True)
        Home(self.directory.clients / name).create(membership, identity, authority)
        self.clients[name] = Member(name, Role.CLIENT, local=False, examples=examples)
        member = self.member(name)
        wait_for(lambda: any(m.name == name and m.examples for m in self.status().members))
        return member

    def evaluator_by_hand(self):
        return ScriptedMember(self, self.connection(Role.EVALUATOR), examples=0)

    def scorer(self):
        """An evaluator that answers every task at once."""
        return self.evaluator_by_hand().play()

    def weights(self, round_number):
        return dict(TensorFile(self.directory.checkpoint(round_number)))

    def wait_until_committed(self, round_number):
        wait_for(lambda: len(self.results().rounds) >= round_number, f"round {round_number}")

    def wait_until_finished(self):
        wait_for(lambda: self.results().finished, "the end of the run")
        return self.results()


class ScriptedMember:
    def __init__(self, run, connection, examples, class_boxes=()):
        self.connection, self.name, self.examples = connection, connection.name, examples
        self._run, self._news = run, threading.Event()
        self._left = False
        hello = pb.Hello(examples=examples, class_boxes=class_boxes)
        self.session = Session(connection, hello, self._news)
        run.callback(self.leave)

    def leave(self):
        self._left = True
        self.session.leave()
        self._news.set()

    def task(self, timeout=90):
        """Waits for a TrainTask or ScoreTask that has not been taken yet."""
        task = wait_for(self.session.take_task, f"a task for {self.name}", timeout)
        return getattr(task, task.WhichOneof("task"))

    def pull(self, artifact, round_number):
        request = pb.PullRequest(artifact=artifact, round=round_number)
        return self.connection.pull(request, self._is_here)

    def update(self, round_number):
        return update_of(self._run, self.name, round_number)

    def header(self, round_number, content, **claims):
        honest = {
            "client": self.name,
            "round": round_number,
            "sha256": hashlib.sha256(content).hexdigest(),
            "size": len(content),
            "examples": self.examples,
            "steps": steps_per_round(self.examples, self._run.manifest.config.train),
            "train_seconds": 1,
            "losses": {"loss": 1},
        }
        return pb.UpdateHeader(**honest | claims)

    def push(self, round_number, tensors=None, **claims):
        """Raises Refused or Outdated."""
        content = to_bytes(tensors or self.update(round_number))
        self.connection.push(self.header(round_number, content, **claims), content, self._is_here)

    def submit_scores(self, round_number, map50=0.5):
        classes = dict.fromkeys(CLASSES, scores_pb2.ClassScore())
        score = scores_pb2.Score(map50=map50, map50_95=map50, classes=classes)
        request = pb.SubmitScoresRequest(round=round_number, global_model=score)
        self.connection.call("SubmitScores", request, self._is_here)

    def play(self, answer=None, **claims):
        """In the background, call `answer(round)` for every task. By default, answer soundly."""

        def soundly(round_number):
            if self.name == Role.EVALUATOR:
                return self.submit_scores(round_number)
            self.pull(pb.ARTIFACT_WEIGHTS, round_number - 1)
            return self.push(round_number, **claims)

        return self.on_tasks(lambda task: (answer or soundly)(task.round))

    def on_tasks(self, answer):
        """In the background, call `answer(task)` for every task."""

        def answer_every_task():
            while self._is_here() and not self.session.is_over:
                if task := self.session.take_task():
                    with suppress(Outdated):
                        answer(getattr(task, task.WhichOneof("task")))
                self._news.wait()
                self._news.clear()

        threading.Thread(target=answer_every_task, daemon=True).start()
        return self

    def _is_here(self):
        return not self._left


def scrape(aggregator, name):
    """{label values, ordered by label: value}, from one that was given `--metrics 127.0.0.1:0`."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{aggregator.ports['metrics']}/metrics") as response:
        families = list(text_string_to_metric_families(response.read().decode()))
    return {
        tuple(sample.labels[key] for key in sorted(sample.labels) if key != "run"): sample.value
        for family in families
        for sample in family.samples
        if sample.name == name
    }
