"""A bad link on loopback: it passes TCP on, and can drop it, slow it, delay it or fall silent."""

import socket
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

from feddet.wire.addresses import Address

_SLACK_S = 0.002


class Relay:
    def __init__(self, target, drop_every=None, bytes_per_second=None, round_trip_s=0):
        self._target, self._drop_every, self._rate = (
            Address.parse(target),
            drop_every,
            bytes_per_second,
        )
        self._delay_s = round_trip_s / 2
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.carried = {"up": 0, "down": 0}  # bytes, TLS and all
        self.connections = self.ended = 0
        self._passing = threading.Event()
        self._passing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self.speak_again()

    def fall_silent(self):
        """As when a cable is pulled: neither end is told."""
        self._passing.clear()

    def speak_again(self):
        self._passing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[near], daemon=True).start()

    def _serve(self, near):
        target = (self._target.host, self._target.port)
        with near, suppress(OSError), socket.create_connection(target) as far:
            self.connections += 1
            back = threading.Thread(target=self._carry, args=[far, near, "down"], daemon=True)
            back.start()
            self._carry(near, far, "up")
            back.join()
            self.ended += 1

    def _carry(self, source, sink, direction):
        carried, free_at, on_its_way = 0, 0, SimpleQueue()
        delivery = threading.Thread(target=self._deliver, args=[on_its_way, sink], daemon=True)
        delivery.start()
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self._passing.wait()
                self.carried[direction] += len(data)
                carried += len(data)
                if self._drop_every and carried >= self._drop_every:
                    break
                if self._rate:  # by the clock, so that a sleep that overruns is made up for
                    free_at = max(free_at, time.monotonic() - _SLACK_S) + len(data) / self._rate
                    time.sleep(max(0, free_at - time.monotonic()))
                if self._delay_s:
                    on_its_way.put((time.monotonic() + self._delay_s, data))
                else:
                    sink.sendall(data)
        on_its_way.put(None)
        delivery.join()
        self._passing.wait()
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _deliver(self, on_its_way, sink):
        with suppress(OSError):
            for due, data in iter(on_its_way.get, None):
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(data)
