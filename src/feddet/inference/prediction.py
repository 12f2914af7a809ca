"""`predict`: a run's model on images, video or a stream."""

import time
from array import array
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from feddet.config.loading import validate
from feddet.data.fitting import fit
from feddet.data.sources import Frame, Source
from feddet.data.survey import recorded_range, run_range
from feddet.detectors.device import pick_device, place
from feddet.detectors.inference import EVERY_OBJECT, find_objects
from feddet.detectors.interface import Detector
from feddet.detectors.stored import load_detector
from feddet.errors import FeddetError
from feddet.inference.consistency import ConsistencyMeter, IdentityCounter, read_tracks
from feddet.inference.inputs import ImageInput, open_input
from feddet.inference.output import Output, check_folder
from feddet.inference.prefetch import Prefetcher
from feddet.inference.results import Detection, FrameResult, Prediction, Speed
from feddet.runs.results import stated_confidence


class Predictor:
    """Finds the objects in one frame after another, and follows them if it has a `meter`."""

    def __init__(
        self, detector: Detector, confidence: float, meter: ConsistencyMeter | None = None
    ) -> None:
        self.detector, self.meter = detector, meter
        self.confidence = confidence
        self._tracker = None
        if meter:
            from feddet.inference.tracking import Tracker  # imports Ultralytics

            self._tracker = Tracker(confidence)

    @torch.inference_mode()
    def __call__(self, frame: Frame) -> FrameResult:
        architecture, tracker = self.detector.architecture, self._tracker
        height, width = frame.pixels.shape[:2]
        fitted = fit(frame.pixels, architecture.image_size)
        lowest = tracker.min_confidence if tracker else self.confidence
        [found] = find_objects(self.detector, [fitted], [(width, height)], lowest, EVERY_OBJECT)
        tracks = tracker.update(found, height, width) if tracker else {}
        if self.meter:
            self.meter.add(frame.index, {t: found.boxes_xyxy[row] for row, t in tracks.items()})
        rows = zip(found.labels, found.confidences, found.boxes_xyxy.round(2).tolist(), strict=True)
        objects = [
            Detection(
                name=architecture.classes[label],
                label=label,
                confidence=round(float(confidence), 4),
                box_xyxy=box,
                track=tracks.get(row),
            )
            for row, (label, confidence, box) in enumerate(rows)
            # A box that lay wholly in the padding has no area left.
            if (confidence >= self.confidence or row in tracks)
            and box[0] < box[2]
            and box[1] < box[3]
        ]
        name = frame.name and _printable(frame.name)
        return FrameResult(
            index=frame.index, image=name, width=width, height=height, objects=objects
        )


def predict(
    run: Path | str,
    source: ImageInput | Iterable[ImageInput],
    out: Path | str | None = None,
    *,
    round: int | None = None,
    confidence: float | None = None,
    pixel_range: tuple[float, float] | None = None,
    track: bool = False,
    labels: Path | str | None = None,
    draw: bool = True,
    max_frames: int | None = None,
    device: str = "auto",
    precision: str = "float32",
    on_frame: Callable[[FrameResult, Source], None] | None = None,
) -> Prediction:
    """Find objects with the model of a run's best round, or of `round`.

    Ctrl-C ends a camera or a live stream, and the result is still returned.

    Args:
        run: The run directory.
        source: The path of an image, a folder or a video; a stream's URL; a camera's number as
            text; an RGB or grey array; a PIL image; or a list of images of any of those kinds.
        out: A new or empty folder for `detections.jsonl` and the annotated images or video.
            Without it, nothing is written.
        round: The round whose model is used. By default the best.
        confidence: The lowest that is kept. By default the one chosen on the validation images.
        pixel_range: The values that are black and white in images of more than 8 bits. By default
            the run's.
        track: Follow objects from frame to frame, and measure how steady the tracks are.
        labels: The true tracks, as a KITTI tracking or MOTChallenge file. Implies `track`.
        draw: Write the annotated images or video to `out`.
        max_frames: Stop after this many frames.
        device: `auto`, `cpu` or `cuda`.
        precision: `float32`, `bfloat16`, `float16` or `auto`.
        on_frame: Called with each frame's result, and with the source, whose `length` is its
            number of frames if that is known.
    """
    if confidence is not None and not 0 <= confidence <= 1:
        raise FeddetError(f"the confidence must be from 0 to 1, not {confidence}")
    identity = IdentityCounter(read_tracks(Path(labels))) if labels else None
    given = run_range(validate({"data.pixel_range": pixel_range}))
    detector = load_detector(Path(run), round).deployed()
    place(detector, pick_device(device), precision)
    if confidence is None:
        confidence = stated_confidence(Path(run), round)
    meter = ConsistencyMeter(identity) if track or identity else None
    predictor = Predictor(detector, confidence, meter)
    # The source is opened last, or a stream's frames would pile up while the model loads.
    opened = open_input(source, given or recorded_range(Path(run)))
    folder = None if out is None else Path(out)
    return process(predictor, opened, folder, draw=draw, max_frames=max_frames, on_frame=on_frame)


def process(
    predictor: Predictor,
    source: Source,
    out: Path | None = None,
    *,
    draw: bool = True,
    max_frames: int | None = None,
    on_frame: Callable[[FrameResult, Source], None] | None = None,
) -> Prediction:
    frames, latencies_s = [], array("f")
    counts = Counter(dict.fromkeys(predictor.detector.architecture.classes, 0))
    started = time.perf_counter()
    try:
        with ExitStack() as stack:
            if out:
                check_folder(out, source)
            output = stack.enter_context(Output(out, source.fps, draw=draw)) if out else None
            prefetcher = stack.enter_context(Prefetcher(source))
            for frame, arrived in islice(prefetcher, max_frames):
                result = predictor(frame)
                latencies_s.append(time.perf_counter() - arrived)
                counts.update(found.name for found in result.objects)
                if not source.live:
                    frames.append(result)
                if output:
                    output.add(frame.pixels, result)
                if on_frame:
                    on_frame(result, source)
    except KeyboardInterrupt:
        if not (source.live and latencies_s):
            raise
    except OSError as error:
        raise FeddetError(f"cannot write to {out}: {error.strerror or error}") from error
    seconds = time.perf_counter() - started
    if not latencies_s:
        raise FeddetError("; ".join([f"{source.name} gave no frames", *source.problems[:3]]))
    median, p95 = 1000 * np.percentile(latencies_s, [50, 95])
    return Prediction(
        source=_printable(source.name),
        out=out,
        confidence=predictor.confidence,
        frame_count=len(latencies_s),
        dropped_frames=prefetcher.dropped,
        counts=counts,
        speed=Speed(
            frames_per_s=len(latencies_s) / seconds, latency_median_ms=median, latency_p95_ms=p95
        ),
        consistency=predictor.meter.result() if predictor.meter else None,
        problems=[_printable(problem) for problem in source.problems],
        frames=frames,
    )


def _printable(text: str) -> str:
    """A file's name need not be valid UTF-8, and JSON must be."""
    return text.encode(errors="backslashreplace").decode()
