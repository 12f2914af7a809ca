"""Tells a video that is cut short or damaged from one whose frame count merely misleads.

A container's count includes the frames that an edit list trims. Where it has no count, OpenCV
multiplies the frame rate by the duration, which may be the audio's.
"""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import av
import numpy as np
from av.container import InputContainer

from feddet.data.sources import Frame, Source

_TIMEOUT_S = 10
_LEAST_SLACK_S = 0.1


def checked_at_its_end(video: Source, address: str) -> Source:
    """The same video, which reports a problem after its last frame if that came too soon."""
    problems = []

    def frames() -> Generator[Frame]:
        count = 0
        with closing(video.frames):
            for count, frame in enumerate(video.frames, 1):  # noqa: B007
                yield frame
        is_short = count < (video.length or 0)
        # The check reads the video again, so a URL gets it only if frames seem to be missing.
        where = str(video.path.absolute()) if video.path else address
        if (video.path or is_short) and _ends_early(where, count):
            declared = f"of the {video.length} frames that it declares" if is_short else "frames"
            problems.append(f"{video.name} is cut short or damaged: it gave {count} {declared}")

    return replace(video, frames=frames(), problems=problems)


def _ends_early(address: str, frames_read: int) -> bool:
    try:
        with av.open(address, timeout=_TIMEOUT_S) as container:
            packets, is_cut = _demux(container)
        if is_cut or frames_read >= packets:
            return is_cut
        # A whole video has more packets than frames if it is interlaced, or starts between keys.
        with av.open(address, timeout=_TIMEOUT_S) as container:
            return sum(1 for _ in container.decode(video=0)) > frames_read
    except av.FFmpegError:
        return True


def _demux(container: InputContainer) -> tuple[int, bool]:
    """How many packets are to be shown, and whether they stop before the declared end."""
    video = container.streams.video[0]
    shown, starts_s, video_end_s, any_end_s = 0, [], 0.0, 0.0
    for packet in container.demux():
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is None or not packet.size or not packet.time_base:
            continue
        end_s = float((stamp + (packet.duration or 0)) * packet.time_base)
        any_end_s = max(any_end_s, end_s)
        if packet.stream_index == video.index:
            shown += not packet.is_discard
            starts_s.append(float(stamp * packet.time_base))
            video_end_s = max(video_end_s, end_s)

    kind, tick_s = container.format.name.partition(",")[0], float(video.time_base or 0)
    if kind == "mov":
        missing_s = (video.duration or 0) * tick_s - video_end_s
    elif kind == "avi":  # FFmpeg scales a cut file's duration down to what is left.
        missing_s = video.frames * tick_s - video_end_s
    elif kind == "flv" or (kind == "matroska" and not video.duration):
        missing_s = (container.duration or 0) / av.time_base - any_end_s
    else:  # Its duration is FFmpeg's own estimate.
        return shown, False
    # The last frame's duration is often not stored.
    longest_frame_s = np.diff(np.sort(starts_s)).max(initial=0)
    return shown, bool(missing_s > max(1.5 * longest_frame_s, _LEAST_SLACK_S))
