"""`export`: a run's model as a file that works without feddet."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import safetensors.numpy

from feddet import files
from feddet.data.pixel_range import PixelRange
from feddet.data.plan import plan_data
from feddet.data.survey import recorded_range
from feddet.detectors.interface import Detector
from feddet.detectors.state import to_array
from feddet.detectors.statistics import measure_statistics
from feddet.detectors.stored import load_detector
from feddet.errors import FeddetError, suggest
from feddet.exporting.onnx import save_onnx
from feddet.federation.build import is_streamed
from feddet.runs.directory import RunDirectory

log = logging.getLogger(__name__)


def _save_native(detector: Detector, path: Path, _: PixelRange | None) -> None:
    detector.save_native(path)


def _save_safetensors(detector: Detector, path: Path, pixel_range: PixelRange | None) -> None:
    """Tied tensors are there under each name, so that `load_state_dict` takes the file as it is."""
    architecture = detector.architecture
    metadata = {
        "format": "pt",
        "classes": json.dumps(architecture.classes),
        "architecture": architecture.model_dump_json(),
        "pixel_range": json.dumps(pixel_range),
    }
    tensors = {name: to_array(tensor) for name, tensor in detector.network.state_dict().items()}
    path.write_bytes(safetensors.numpy.save(tensors, metadata))


WRITERS: dict[str, Callable[[Detector, Path, PixelRange | None], None]] = {
    "native": _save_native,
    "onnx": save_onnx,
    "safetensors": _save_safetensors,
}


def _ready_for_training(detector: Detector, run: Path) -> None:
    config = RunDirectory(run).read_manifest().config
    if not is_streamed(config):
        return
    try:
        if not (examples := plan_data(config).examples):
            raise FeddetError("the run has no images of its own")
        measure_statistics(detector, examples)
    except FeddetError as error:
        log.warning(
            "it predicts as it should, but train it further only with BatchNorm frozen: its "
            "statistics cannot be measured, since %s",
            error,
        )


def export(
    run: Path | str,
    format: str = "native",
    out: Path | str | None = None,
    *,
    round: int | None = None,
) -> Path:
    """Write the model of a run's best round, or of `round`, and return where it is.

    Args:
        run: The run directory.
        format: `native`, which the model's own library loads, `onnx` or `safetensors`.
        out: A path that does not exist yet, with the format's suffix. By default `RUN-model` in
            the current folder.
        round: The round whose model is written. By default the best.
    """
    if format not in WRITERS:
        raise FeddetError(f"there is no format {format!r}; {suggest(format, WRITERS)}")
    detector = load_detector(Path(run), round)
    pixel_range = recorded_range(Path(run))
    suffix = detector.native_suffix if format == "native" else f".{format}"
    path = Path(out or f"{Path(run).resolve().name}-model{suffix}")
    if suffix and path.suffix != suffix:  # Loaders choose the format by the suffix.
        raise FeddetError(f"{path} must end in {suffix} for this format")
    if path.exists() or path.is_symlink():
        raise FeddetError(f"{path} exists; remove it, or name another with --out")
    if format != "onnx":
        _ready_for_training(detector, Path(run))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(files.PARTIAL_SUFFIX, ".", path.parent) as scratch:
            WRITERS[format](detector, Path(scratch, path.name), pixel_range)
            files.commit(Path(scratch, path.name), path)
    except OSError as error:
        raise FeddetError(f"cannot write {path}: {error.strerror or error}") from error
    return path
