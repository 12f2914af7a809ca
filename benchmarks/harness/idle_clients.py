"""A process of feddet clients that do all that real ones do on the wire, and no training.

python -m benchmarks.harness.idle_clients ADDRESS CLIENT_FOLDER...
"""

import hashlib
import sys
import threading
from pathlib import Path

import numpy as np

from feddet.machine import keep_freed_memory
from feddet.tensors.files import to_bytes
from feddet.v1 import federation_pb2 as pb
from feddet.wire.connection import Connection
from feddet.wire.home import Home
from feddet.wire.session import Session
from feddet.wire.transport import allow_many_connections

EXAMPLES = 16


def take_part(connection, task, noise):
    """Pull, verify and decode the weights; make, encode, hash and push a new delta."""
    weights = connection.pull(pb.PullRequest(artifact=pb.ARTIFACT_WEIGHTS, round=task.round - 1))
    content = to_bytes({name: array * noise[name] for name, array in weights.items()})
    header = pb.UpdateHeader(
        client=connection.name,
        round=task.round,
        sha256=hashlib.sha256(content).hexdigest(),
        size=len(content),
        examples=EXAMPLES,
        steps=task.planned_steps,
        train_seconds=1,
        losses={"loss": 1},
    )
    connection.push(header, content)


def host(address, folders):
    """Works for each client in turn, as a process of `feddet run` does."""
    connections = [Connection(Home(Path(folder)), address) for folder in folders]
    generator, shapes = np.random.default_rng(), connections[0].describe_run().tensors.trained()
    noise = {name: generator.random(shape, np.float32) / 1000 for name, shape in shapes.items()}
    news = threading.Event()
    clients = [Session(each, pb.Hello(examples=EXAMPLES), news) for each in connections]
    while not all(client.is_over for client in clients):
        news.wait()
        news.clear()
        for client in clients:
            if task := client.take_task():
                take_part(client.connection, task.train, noise)


if __name__ == "__main__":
    allow_many_connections()
    keep_freed_memory()
    host(sys.argv[1], sys.argv[2:])
