"""A step's payload crosses the Attend stream in parts, so that no message is large."""

from collections.abc import Iterator
from typing import TypeVar

from feddet.v1.federation_pb2 import AttendRequest, AttendResponse
from feddet.wire.transport import CHUNK_BYTES

Message = TypeVar("Message", AttendRequest, AttendResponse)


def in_chunks(message: Message) -> Iterator[Message]:
    if len(payload := message.step.payload) <= CHUNK_BYTES:
        yield message
        return
    for start in range(0, len(payload), CHUNK_BYTES):
        yield type(message)(chunk=payload[start : start + CHUNK_BYTES])
    last = type(message)()
    last.CopyFrom(message)
    last.step.ClearField("payload")
    yield last


class Assembler:
    """For one stream."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self.size = 0  # of the chunks that it holds

    def whole(self, message: Message) -> Message | None:
        """The message with all of its payload, or None if it was a chunk."""
        if message.HasField("chunk"):
            if chunk := message.chunk:
                self._chunks.append(chunk)
                self.size += len(chunk)
            return None
        if self._chunks and message.HasField("step"):
            message.step.payload = b"".join([*self._chunks, message.step.payload])
        self._chunks, self.size = [], 0
        return message
