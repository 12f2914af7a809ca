"""A run's detector, built again from its description and its tensors."""

from pathlib import Path

from feddet.detectors import registry
from feddet.detectors.interface import Detector
from feddet.detectors.state import check_schema, load_state
from feddet.runs.checkpoints import whole_model
from feddet.runs.directory import RunDirectory
from feddet.runs.manifest import RunDescription
from feddet.tensors.schema import Tensors


def assemble(run: RunDescription, tensors: Tensors) -> Detector:
    detector = registry.rebuild(run.architecture)
    check_schema(detector, run.tensors)
    load_state(detector, tensors)
    detector.network.eval()
    return detector


def load_detector(run: Path, round_number: int | None = None) -> Detector:
    """The model of one round, by default the best, on the CPU."""
    directory = RunDirectory(run)
    return assemble(directory.read_manifest(), whole_model(directory, round_number))
