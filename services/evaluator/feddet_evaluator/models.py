"""The weights that a task asks the evaluator to score."""

from collections.abc import Callable, Iterator

from feddet.federation.codecs.base import Codec
from feddet.tensors.schema import Tensors
from feddet.v1 import federation_pb2 as pb

Pull = Callable[[pb.PullRequest], Tensors]


def models_of(task: pb.ScoreTask, pull: Pull, codec: Codec) -> Iterator[tuple[str | None, Tensors]]:
    """The global model, under None, and then each client's."""
    artifact = pb.ARTIFACT_TRIAL if task.trial else pb.ARTIFACT_WEIGHTS
    yield None, pull(pb.PullRequest(artifact=artifact, round=task.round))
    if task.clients:
        before = pull(pb.PullRequest(artifact=pb.ARTIFACT_WEIGHTS, round=task.round - 1))
        for client in task.clients:
            update = pull(
                pb.PullRequest(artifact=pb.ARTIFACT_UPDATE, round=task.round, client=client)
            )
            yield client, codec.schema.moved(before, codec.decode(update.items()))
