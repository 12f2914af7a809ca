"""What `predict` returns. `--json` prints the same."""

from pathlib import Path

from pydantic import BaseModel

from feddet.data.problems import listed


class Detection(BaseModel):
    """One object in one frame."""

    name: str
    """The name of its class."""
    label: int
    """The index of its class among the run's."""
    confidence: float
    """From 0 to 1."""
    box_xyxy: tuple[float, float, float, float]
    """Left, top, right and bottom, in the pixels of the upright image."""
    track: int | None = None
    """The id of its track, if tracking is on and it has one yet."""


class FrameResult(BaseModel):
    """The objects in one image or video frame, of `width` × `height` pixels when upright."""

    index: int
    """Its place in the source, from 0, counting frames that were dropped or unreadable."""
    image: str | None
    """Its path within the source, or None for a video's frame or an image in memory."""
    width: int
    height: int
    objects: list[Detection]


class Speed(BaseModel):
    """Latency runs from a decoded frame to its objects, with any wait of a live frame."""

    frames_per_s: float
    """With decoding and output, but without loading the model."""
    latency_median_ms: float
    latency_p95_ms: float


class Identity(BaseModel):
    """The tracks against the labelled ones, as CLEAR MOT counts them."""

    labelled: int
    """The number of labelled boxes in the frames that were seen."""
    matched: int
    """How many of those a track matched, at an IoU of 0.5 or more."""
    switches: int
    """How often an object's match changed to another track."""


class Consistency(BaseModel):
    """How steady the tracks are. A measure is None where there was nothing to measure."""

    tracks: int
    """The number of tracks."""
    flicker: float | None
    """The share of frames, between a track's first and last, that it is missing from."""
    jitter: float | None
    """The mean second difference of a box's edges over three frames, as a share of its size."""
    identity: Identity | None
    """None without `labels`."""


class Prediction(BaseModel):
    """What `predict` found."""

    source: str
    """The source's name, without any password."""
    out: Path | None
    """The folder that was written, if any."""
    confidence: float
    """The threshold that was used."""
    frame_count: int
    """The number of frames that the model saw."""
    dropped_frames: int
    """The number of a live source's frames that were skipped to keep up."""
    counts: dict[str, int]
    """The number of detections of each class."""
    speed: Speed
    consistency: Consistency | None
    """None without tracking."""
    problems: list[str]
    """Warnings, such as of an unreadable image or of a video that is cut short."""
    frames: list[FrameResult]
    """Each frame's objects. Empty for a live source, which may never end: use `on_frame`."""

    def __repr__(self) -> str:
        found = listed((f"{count:,} {name}" for name, count in self.counts.items() if count), 5)
        return (
            f"<Prediction: {self.frame_count:,} frames, found {found or 'nothing'}, "
            f"{len(self.problems):,} problems>"
        )

    __str__ = __repr__
