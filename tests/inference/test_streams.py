import itertools
import socket
import socketserver
import struct
import threading

import numpy as np
import pytest

from feddet.data.sources import Frame, Source, open_source
from feddet.errors import FeddetError
from feddet.inference.prediction import Predictor, process
from feddet.inference.prefetch import Prefetcher
from tests.inference.squares import ColourDetector, boxes_at, frame_at, save_video

_SESSION = "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=-\r\nt=0 0\r\nm=video 0 RTP/AVP 33\r\n"
_PAYLOAD = 7 * 188


class Rtsp(socketserver.StreamRequestHandler):
    """Plays an MPEG transport stream once, as RTP on the control connection."""

    def handle(self):
        for number in itertools.count(1):
            method = self.rfile.readline().split()[0]
            while self.rfile.readline().strip():
                pass
            body = _SESSION if method == b"DESCRIBE" else ""
            transport = "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\nSession: 1"
            head = (
                f"RTSP/1.0 200 OK\r\nCSeq: {number}\r\n{transport}\r\nContent-Length: {len(body)}"
            )
            self.wfile.write(f"{head}\r\n\r\n{body}".encode())
            if method == b"PLAY":
                break
        for number, start in enumerate(range(0, len(self.server.film), _PAYLOAD)):
            packet = struct.pack("!BBHII", 0x80, 33, number, number, 1)
            packet += self.server.film[start : start + _PAYLOAD]
            self.wfile.write(b"$\0" + struct.pack("!H", len(packet)) + packet)


def test_an_rtsp_stream_is_read_until_it_ends(tmp_path, capfd):
    with socketserver.TCPServer(("127.0.0.1", 0), Rtsp) as server:
        server.film = save_video(tmp_path / "film.ts", 40).read_bytes()
        threading.Thread(target=server.handle_request, daemon=True).start()
        source = open_source(f"rtsp://me:secret@127.0.0.1:{server.server_address[1]}/a?key=secret")
        seen = []
        predictor = Predictor(ColourDetector(), 0.5)
        result = process(predictor, source, on_frame=lambda frame, _: seen.append(frame))
    assert source.live
    assert 38 <= result.frame_count + result.dropped_frames <= 40
    for frame in seen:
        [red] = [found.box_xyxy for found in frame.objects if found.name == "red"]
        np.testing.assert_allclose(red, boxes_at(frame.index)[0], atol=2)
    assert "stopped sending" in result.problems[0]
    assert "secret" not in result.model_dump_json() + capfd.readouterr().err


def test_a_stream_that_is_off_gets_one_message_without_its_password(capfd):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}/a"
        with pytest.raises(FeddetError, match=f"cannot open rtsp://{address}: check"):
            open_source(f"rtsp://me:se@cret@{address}")
    assert "cret" not in capfd.readouterr().err


def test_a_busy_model_gets_the_newest_live_frame():
    sent = threading.Event()

    def frames():
        yield from (Frame(index, None, frame_at(0)) for index in range(5))
        sent.set()

    with Prefetcher(Source("camera", frames(), live=True)) as reader:
        sent.wait()
        assert ([frame.index for frame, _ in reader], reader.dropped) == ([4], 4)


def test_ctrl_c_ends_a_live_source_with_its_results(tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    endless = (Frame(index, None, frame_at(0)) for index in itertools.count())
    source = Source("camera", endless, fps=25, live=True)
    result = process(
        Predictor(ColourDetector(), 0.5), source, tmp_path, draw=False, on_frame=interrupt
    )
    assert result.counts == {"red": 1, "green": 1}
    assert len((tmp_path / "detections.jsonl").read_text().splitlines()) == 1
