import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from feddet.config.architecture import Architecture
from feddet.config.training import TrainConfig
from feddet.detectors import registry
from feddet.detectors.pretrained import locate
from feddet.errors import FeddetError


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_defaults_need_no_torch():
    code = "import sys, feddet.detectors.registry as r; r.training_defaults('detr-r50')"
    assert run_python(f"{code}; print('torch' in sys.modules)").stdout == "False\n"


def test_every_models_defaults_are_valid_and_its_own_copy():
    for family in registry.families().values():
        for name in family.models:
            TrainConfig(**registry.training_defaults(name))
    registry.training_defaults("detr-r50")["augment"]["mosaic"] = 1
    assert registry.training_defaults("owner/model")["augment"]["mosaic"] == 0


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(FeddetError, match=r"did you mean yolov7-tiny\?"):
        registry.training_defaults("YOLOv7tiny")


def test_an_unknown_family_is_refused():
    with pytest.raises(FeddetError, match="not installed"):
        registry.rebuild(Architecture(family="os", classes=["a"], image_size=64, layout={}))


def test_a_package_adds_a_family(tmp_path, monkeypatch):
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text("[feddet.detectors]\nmine = mine:F")
    (tmp_path / "mine.py").write_text(
        "from feddet.detectors.registry import Family\n"
        "F = Family('feddet.detectors.yolov7.adapter', {'mine-s': {'lr': 0.5}})"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert registry.training_defaults("mine-s") == {"lr": 0.5}
    assert registry.create("mine-s", "none", ["a"], 64).architecture.classes == ["a"]


@pytest.mark.slow
def test_ultralytics_is_silent_and_leaves_the_process_alone():
    done = run_python("""
import os, cv2, PIL.Image, torch
from feddet.detectors import registry
os.environ.pop("OMP_NUM_THREADS", None)
torch.set_num_threads(3)
def process():
    threads = torch.get_num_threads(), cv2.getNumThreads(), os.environ.get("OMP_NUM_THREADS")
    return threads, PIL.Image.open, torch.save
before = process()
registry.create("yolov8n", "none", ["a"], 64).deployed()
import feddet.inference.tracking
assert process() == before
""")
    assert done.stdout + done.stderr == ""


def test_a_download_is_kept_only_if_it_is_whole():
    bodies = [b"weigh", b"weights"]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "7")
            self.end_headers()
            self.wfile.write(bodies.pop(0))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/cut-short.pt"
        threading.Thread(
            target=lambda: [server.handle_request() for _ in "12"], daemon=True
        ).start()
        with pytest.raises(FeddetError, match=r"never came.*model\.weights=none"):
            locate("pretrained", url)
        assert locate("pretrained", url).read_bytes() == b"weights"
    assert locate("pretrained", url).read_bytes() == b"weights"  # with the server gone
