"""Follows a page as a reader would: every block in order, in one shell and one folder."""

import itertools
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import cv2

from feddet.data.scenes import HEIGHT, WIDTH, generate
from tests.docs.blocks import blocks_of

# These stand in for a page's own model, which needs a download and minutes of training.
SMALL = {"model.weights": "none", "train.image_size": 64}
TINY = SMALL | {"model.name": "tiny"}
SHORT = SMALL | {"train.epochs": 1}  # or so few images would be given many passes a round
_PORTS = itertools.count(17700, 2)

_SHELL = """
set -euo pipefail
# A command that fails in the background ends the page too, and with it all the page's processes.
feddet() {{
    local small=()
    case $1 in run | init | sweep) small=({small}) ;; esac
    command feddet "$@" "${{small[@]}}" || {{ echo "FAILED: feddet $*" >&2; kill 0; }}
}}
await_aggregator() {{
    until (: <>/dev/tcp/127.0.0.1/{port}) 2>/dev/null; do sleep 0.2; done
}}
"""
_PYTHON = """
import feddet, functools
if {small}:
    feddet.run = functools.partial(feddet.run, set={small})
"""


def follow(page, folder, small):
    """Returns `folder`, with the output in printed.txt. `small` is set in each run of the page."""
    port = _free_pair_of_ports()
    options = " ".join(f"--set {key}={value}" for key, value in small.items())
    parts = [_as_shell(block, small) for block in blocks_of(page)]
    script = "".join([_SHELL.format(small=options, port=port), *parts, "wait\n"])
    for host in ("0.0.0.0", "127.0.0.1", "training.example.org"):
        script = script.replace(f"{host}:7700", f"127.0.0.1:{port}")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": f"{folder / 'src'}{os.pathsep}{os.environ['PYTHONPATH']}",
        "FEDDET_STATE": str(folder / "state"),
        "YOLO_CONFIG_DIR": str(folder),
        "YOLO_OFFLINE": "true",
    }
    log = folder / "printed.txt"
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-c", script],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            with suppress(subprocess.TimeoutExpired):
                shell.wait(timeout=900)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.wait() == 0, log.read_text()[-4000:]
    return folder


def lay_out_stand_ins(folder):
    """The reader's own files, under the names that the pages give them."""
    for seed, name in enumerate(["my-data", "their-data"], 1):
        shutil.copytree(generate(18, seed), folder / name)
    frames = sorted((folder / "their-data/images/val").iterdir())
    shutil.copy(frames[0], folder / "frame.jpg")
    codec = cv2.VideoWriter.fourcc(*"mp4v")
    video = cv2.VideoWriter(str(folder / "drive.mp4"), codec, 10, (WIDTH, HEIGHT))
    for frame in frames:
        video.write(cv2.imread(str(frame)))
    video.release()


def _as_shell(block, small):
    if block.file:
        folder, file, text = map(
            shlex.quote, (str(Path(block.file).parent), block.file, block.text)
        )
        return f"mkdir -p {folder}; printf %s {text} > {file}\n"
    if not block.is_run:
        return ""
    if block.language == "python":
        return f"python -c {shlex.quote(_PYTHON.format(small=small) + block.text)}\n"
    if block.marker == "keeps running":
        return f"(\n{block.text}) &\nawait_aggregator\n"
    return block.text


def _free_pair_of_ports():
    """Enrolment is on the port after the aggregator's."""
    while True:
        # The page binds them seconds later. The system hands out no port this low meanwhile.
        port = next(_PORTS)
        with socket.socket() as first, socket.socket() as second, suppress(OSError):
            first.bind(("127.0.0.1", port))
            second.bind(("127.0.0.1", port + 1))
            return port
