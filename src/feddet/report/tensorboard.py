"""A run's rounds as a TensorBoard event file."""

import tempfile
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event  # type: ignore[import-untyped]
from tensorboardX.record_writer import RecordWriter  # type: ignore[import-untyped]

from feddet.logs import printable
from feddet.report.records import METRICS, Round, Run

FILE_NAME = "events.out.tfevents.feddet"


def event_file(run: Run) -> bytes:
    """The step is the round, and the clock starts with the run, for TensorBoard's relative axis."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, FILE_NAME)
        writer = RecordWriter(str(path))
        writer.write(Event(file_version="brain.Event:2").SerializeToString())
        for each in run.rounds:
            values = [{"tag": printable(t), "simple_value": v} for t, v in _scalars(each).items()]
            event = Event(
                step=each.number, wall_time=each.seconds_so_far, summary={"value": values}
            )
            writer.write(event.SerializeToString())
        writer.close()
        return path.read_bytes()


def _scalars(of: Round) -> dict[str, float]:
    scalars = {f"loss/{name}": loss for name, loss in of.losses.items()}
    if of.number:
        scalars |= {f"cost/{name}": amount for name, amount in vars(of.cost).items()}
    if of.score:
        scalars |= {f"global/{name}": getattr(of.score, key) for key, name in METRICS.items()}
        by_class = of.score.classes.items()
        scalars |= {f"AP50/{name}": own.ap50 for name, own in by_class if own.ap50 is not None}
    for kind, scores in (("client", of.client_models), ("site", of.sites)):
        scalars |= {f"{kind}_mAP50/{name}": score.map50 for name, score in scores.items()}
    return scalars
