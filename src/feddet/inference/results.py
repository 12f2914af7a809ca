"""What `predict` returns. `--json` prints the same."""

from pathlib import Path

from pydantic import BaseModel

from feddet.data.problems import listed


class Found(BaseModel):
    name: str
    label: int
    confidence: float
    box_xyxy: tuple[float, float, float, float]  # in the pixels of the upright image
    track: int | None = None


class FrameResult(BaseModel):
    index: int
    image: str | None  # None for a video's frame, or an image in memory
    width: int
    height: int
    objects: list[Found]


class Speed(BaseModel):
    frames_per_s: float  # decoding and output included; loading the model is not
    # From a frame in memory to its objects. A live frame's wait for the model counts too.
    latency_median_ms: float
    latency_p95_ms: float


class Identity(BaseModel):
    """Against labelled tracks."""

    labelled: int  # boxes, in the frames that were seen
    matched: int
    switches: int


class Consistency(BaseModel):
    tracks: int
    flicker: float | None  # None, like jitter, where there was nothing to measure
    jitter: float | None
    identity: Identity | None


class Prediction(BaseModel):
    source: str
    out: Path | None
    confidence: float
    frame_count: int
    dropped_frames: int
    counts: dict[str, int]  # of detections, by class
    speed: Speed
    consistency: Consistency | None
    problems: list[str]
    frames: list[FrameResult]  # empty for a live source, which need never end

    def __repr__(self) -> str:
        found = listed((f"{count:,} {name}" for name, count in self.counts.items() if count), 5)
        return (
            f"<Prediction: {self.frame_count:,} frames, found {found or 'nothing'}, "
            f"{len(self.problems):,} problems>"
        )

    __str__ = __repr__
