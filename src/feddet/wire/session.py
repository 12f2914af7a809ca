"""Keeps a member's Attend stream open, and holds the task that it was given last.

All the streams of a process share one event loop. A blocking stream costs three threads, two of
which poll, and a thousand of those leave no time for training.
"""

import asyncio
import os
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

import grpc

from feddet.v1 import federation_pb2 as pb
from feddet.v1.federation_pb2_grpc import FederationServiceStub
from feddet.wire.chunks import Assembler, in_chunks
from feddet.wire.connection import Connection
from feddet.wire.retries import Backoff

_IDLE_S = 10  # how often a quiet stream sees to its heartbeat and its certificate


class Session:
    """A broken stream is opened again, and does not interrupt the work under way."""

    def __init__(self, connection: Connection, hello: pb.Hello, news: threading.Event) -> None:
        self.connection = connection
        self.is_over = False  # the run has finished
        self._hello = hello
        self._news = news  # set whenever there is something for the worker to look at
        self._task = self._taken = pb.AttendResponse()
        self._outbox: asyncio.Queue[pb.AttendRequest] = asyncio.Queue()
        self._error: Exception | None = None
        self._listening = asyncio.run_coroutine_threadsafe(self._listen(), _shared_loop())

    def take_task(self) -> pb.AttendResponse | None:
        """The latest task, once. Raises whatever ended the session."""
        if self._error:
            raise self._error
        task = self._task
        if task is self._taken or task.WhichOneof("task") in (None, "finished"):
            return None
        self._taken = task
        return task

    def is_current(self) -> bool:
        """Whether the task last taken is still the one to do."""
        return not self._listening.done() and self._task == self._taken

    def report(self, progress: pb.Progress) -> None:
        if self._outbox.empty():  # else the stream is down, and old progress is of no use
            self.send(pb.AttendRequest(progress=progress))

    def send(self, request: pb.AttendRequest) -> None:
        """If the stream breaks it may be lost, and then its task comes again."""
        _shared_loop().call_soon_threadsafe(self._outbox.put_nowait, request)

    def leave(self) -> None:
        self._listening.cancel()

    async def _listen(self) -> None:
        backoff = Backoff()
        try:
            while not self._task.HasField("finished"):
                try:
                    await self._attend()
                except grpc.RpcError as error:
                    await asyncio.sleep(backoff.seconds_after(error))
            self.is_over = True
        except Exception as error:
            self._error = error
        self._news.set()

    async def _attend(self) -> None:
        if self.connection.is_due_for_renewal():
            await asyncio.to_thread(self.connection.renew)
        async with self.connection.open_async_channel() as channel:
            call = FederationServiceStub(channel).Attend()
            speaking = asyncio.create_task(self._speak(call))
            assembler = Assembler()
            try:
                async for part in call:
                    touch_heartbeat()
                    if (task := assembler.whole(part)) is None:
                        continue
                    self._task = task
                    self._news.set()
                    if task.HasField("finished"):
                        self.connection.home.finished_file.touch()
                        self._outbox.put_nowait(pb.AttendRequest(goodbye=pb.Goodbye()))
            finally:
                speaking.cancel()

    async def _speak(
        self, call: "grpc.aio.StreamStreamCall[pb.AttendRequest, pb.AttendResponse]"
    ) -> None:
        """When this ends, so does the call."""
        with suppress(grpc.RpcError, asyncio.InvalidStateError):  # the reader is told why
            await call.write(request := pb.AttendRequest(hello=self._hello))
            while not request.HasField("goodbye") and not self.connection.is_due_for_renewal():
                try:
                    async with asyncio.timeout(_IDLE_S):
                        request = await self._outbox.get()
                    for part in in_chunks(request):
                        await call.write(part)
                except TimeoutError:
                    pass
                touch_heartbeat()
            await call.done_writing()


@cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def touch_heartbeat() -> None:
    """For a container's health check, which looks at the file's age."""
    if path := os.environ.get("FEDDET_HEARTBEAT"):
        Path(path).touch()
