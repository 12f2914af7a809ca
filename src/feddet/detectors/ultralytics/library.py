"""The one place that imports Ultralytics: offline, quiet, and leaving the process as it was."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
import PIL.Image
import torch

from feddet.files import cache_directory

__all__ = ["MODELS", "YAML", "contained", "modules", "tasks", "version"]


@contextmanager
def contained() -> Iterator[None]:
    """Wrap every import from Ultralytics in this, to undo its changes to global state."""
    environment = dict(os.environ)
    open_image, save, opencv_threads = PIL.Image.open, torch.save, cv2.getNumThreads()
    os.environ.update(
        YOLO_OFFLINE="true",
        YOLO_AUTOINSTALL="false",
        YOLO_VERBOSE="false",
        YOLO_CONFIG_DIR=str(cache_directory()),
        ULTRALYTICS_SAFE_LOAD="true",
    )
    try:
        with np.printoptions():
            yield
    finally:
        # The import sets OMP_NUM_THREADS, which child processes would inherit, and makes
        # PIL install a package when it meets a damaged image.
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        PIL.Image.open, torch.save = open_image, save
        cv2.setNumThreads(opencv_threads)


with contained():
    from ultralytics import __version__ as version
    from ultralytics.nn import modules, tasks
    from ultralytics.utils import ROOT, YAML

MODELS = ROOT / "cfg" / "models"
