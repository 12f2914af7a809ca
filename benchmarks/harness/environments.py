"""Each peer's own virtual environment, made on first use and kept in the user's cache folder.

`python -m benchmarks.harness.environments` makes them all.
"""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import platformdirs

PEERS = Path(__file__).parents[1] / "peers"


def _as_feddet_has(*packages: str) -> list[str]:
    """So that both sides run the same kernels, and uv links them from its cache."""
    return [f"{package}=={version(package).partition('+')[0]}" for package in packages]


_TORCH = _as_feddet_has("torch", "torchvision", "numpy")
REQUIREMENTS = {
    "flower": ["flwr==1.42.0", *_TORCH, *_as_feddet_has("grpcio", "ultralytics-opencv-headless")],
    "nvflare": ["nvflare==2.9.0", *_as_feddet_has("grpcio", "numpy")],
    "transformers": [*_TORCH, *_as_feddet_has("transformers", "timm", "scipy", "pillow")],
}

_OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",
}


def environment_of(peer: str) -> Path:
    """The folder of its programs."""
    root = platformdirs.user_cache_path("feddet-benchmarks") / peer
    installed, wanted = root / "installed.txt", "\n".join(REQUIREMENTS[peer])
    if not installed.exists() or installed.read_text() != wanted:
        print(f"installing {peer} in {root}", file=sys.stderr)
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, root], check=True)
        install = ["pip", "install", "--compile-bytecode", "--python", root, *REQUIREMENTS[peer]]
        subprocess.run([*uv, *install], check=True)
        installed.write_text(wanted)
    # Python reads this at every start, so it holds in the processes that a peer starts too.
    packages = next(root.glob("lib/python*/site-packages"))
    (packages / "benchmarks.pth").write_text(f"{PEERS}\nimport loopback_only\n")
    return root / "bin"


def variables_of(peer: str | None, home: Path) -> dict[str, str]:
    """It stays offline, with its settings in `home`. With no `peer`, it is in this environment."""
    variables = os.environ | _OFFLINE | {"FLWR_HOME": str(home), "YOLO_CONFIG_DIR": str(home)}
    if not peer:
        return variables
    path = f"{environment_of(peer)}{os.pathsep}{os.environ['PATH']}"
    return variables | {"PATH": path, "PYTHONPATH": ""}


if __name__ == "__main__":
    for name in REQUIREMENTS:
        environment_of(name)
