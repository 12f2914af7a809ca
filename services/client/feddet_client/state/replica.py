"""A process's copy of the global model, which follows it from step to step."""

import numpy as np
import torch
from safetensors.numpy import load

from feddet.detectors.device import for_coding
from feddet.federation.step_algorithm import Replica, StepAlgorithm
from feddet.tensors.arrays import on_host
from feddet.tensors.schema import Tensors
from feddet.training.trainer import Trainer
from feddet.v1 import federation_pb2 as pb
from feddet.v1.steps_pb2 import StepTask
from feddet_client.site import Site


class Follower:
    """All the sites that a process hosts share it."""

    def __init__(self, algorithm: StepAlgorithm, trainer: Trainer) -> None:
        self._algorithm, self._trainer = algorithm, trainer
        self.version, self.replica = "", Replica({}, {})

    def catch_up(self, site: Site, version: str) -> None:
        """It ends on the aggregator's present version, which may not be the one that is wanted."""
        if version != self.version:
            request = pb.PullRequest(artifact=pb.ARTIFACT_REPLICA, held=self.version)
            move = dict(site.connection.pull(request, site.session.is_current))
            version = np.asarray(move.pop("version")).tobytes().decode()
            self._move(move, version)

    def follow(self, task: StepTask) -> bool:
        """Whether it now has the model that the step is of."""
        if task.payload and self.version == task.moved_from:
            self._move(load(task.payload), task.version)
        return self.version == task.version

    def checkpoint(self, site: Site, number: int, sha256: str) -> Tensors:
        if self.version == sha256:
            return {name: on_host(array) for name, array in self.replica.weights.items()}
        return site.pull(pb.ARTIFACT_WEIGHTS, number)

    def _move(self, move: Tensors, version: str) -> None:
        where = for_coding(torch.empty(0, device=self._trainer.device))
        moved = self._trainer.with_room(lambda: self._algorithm.moved(self.replica, move, where))
        self.version, self.replica = version, moved
