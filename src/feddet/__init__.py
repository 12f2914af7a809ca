"""Train one object detector across sites that cannot share their images.

Its functions are imported when first used, so that the command starts fast and the aggregator never
loads torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from feddet.errors import FeddetError

if TYPE_CHECKING:  # for editors, type checkers and the manual, which do not run `__getattr__`
    from feddet.data.inspection import inspect
    from feddet.data.model_labels import export_labels
    from feddet.data.splitting import split
    from feddet.exporting.api import export
    from feddet.inference.evaluation import evaluate
    from feddet.inference.prediction import predict
    from feddet.launch.api import init, run
    from feddet.report.writing import write_report
    from feddet.runs.results import results
    from feddet.scoring.coco_files import score_files as score
    from feddet.sweeps.api import sweep
    from feddet.wire.admin import Admin

_API = {
    "init": ("feddet.launch.api", "init"),
    "run": ("feddet.launch.api", "run"),
    "results": ("feddet.runs.results", "results"),
    "evaluate": ("feddet.inference.evaluation", "evaluate"),
    "sweep": ("feddet.sweeps.api", "sweep"),
    "write_report": ("feddet.report.writing", "write_report"),  # `report` is a package
    "score": ("feddet.scoring.coco_files", "score_files"),
    "inspect": ("feddet.data.inspection", "inspect"),
    "split": ("feddet.data.splitting", "split"),
    "export_labels": ("feddet.data.model_labels", "export_labels"),
    "predict": ("feddet.inference.prediction", "predict"),
    "export": ("feddet.exporting.api", "export"),
    "Admin": ("feddet.wire.admin", "Admin"),
}

__all__ = [
    "Admin", "FeddetError", "evaluate", "export", "export_labels", "init", "inspect", "predict",
    "results", "run", "score", "split", "sweep", "write_report",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _API:
        raise AttributeError(f"module 'feddet' has no attribute {name!r}")
    module, attribute = _API[name]
    return getattr(importlib.import_module(module), attribute)


def __dir__() -> list[str]:
    return __all__
