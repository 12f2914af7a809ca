"""`feddet client`, with some of its partitions gone wrong.

python -m benchmarks.harness.faulty_clients FOLDER ADDRESS [NAME=FAULT]...
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from feddet.cli.services import set_up_service
from feddet.tensors.schema import Kind
from feddet_client.hosting import host
from feddet_client.hosting.options import Options
from feddet_client.tasks import worker

SHIFT = 0.4  # of a box's sides, right and down: its IoU with the true one is about 0.2
FACTORS = {"sign-flipped": -1, "scaled": 20}
FAULTS = ["flipped-labels", "shifted-boxes", *FACTORS]


def mislabelled(sample, fault, class_count):
    own = sample.annotations
    if fault == "flipped-labels":
        own = replace(own, labels=class_count - 1 - own.labels)
    elif fault == "shifted-boxes":
        sides = own.boxes_xyxy[:, 2:] - own.boxes_xyxy[:, :2]
        moved = own.boxes_xyxy + SHIFT * np.tile(sides, 2)
        own = replace(own, boxes_xyxy=moved.clip(0, [sample.width, sample.height] * 2))
    return replace(sample, annotations=own)


def serve(folder, address, faults):
    class FaultyHost(host.Host):
        def _read_data(self, run, member):
            return {
                name: replace(
                    share,
                    train=[mislabelled(s, faults.get(name), len(run.classes)) for s in share.train],
                )
                for name, share in super()._read_data(run, member).items()
            }

    class FaultyTraining(worker.LocalTraining):
        def solve(self, problem):
            result = super().solve(problem)
            # Not the buffers: a negative variance would be refused, defence or none.
            for name in self.trainer.schema.shapes(Kind.PARAMETER):
                update = result.delta if problem.descends else result.gradient
                update[name] *= FACTORS.get(faults.get(self.site.name), 1)
            return result

    host.Host, worker.LocalTraining = FaultyHost, FaultyTraining
    host.serve(folder, Options(address))


if __name__ == "__main__":
    set_up_service("client")
    serve(Path(sys.argv[1]), sys.argv[2], dict(pair.split("=") for pair in sys.argv[3:]))
