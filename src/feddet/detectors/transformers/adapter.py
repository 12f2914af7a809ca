"""Builds a transformers detector by name, from the hub, or from a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub as hub
import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForObjectDetection

from feddet.config.architecture import Architecture
from feddet.detectors.interface import Detector
from feddet.detectors.layouts import architecture_of, parse_layout
from feddet.detectors.pretrained import (
    TIMEOUT_S,
    load_pretrained,
    matching_rows,
    misfit,
    unavailable,
)
from feddet.detectors.transformers.detector import TransformersDetector, quiet
from feddet.detectors.transformers.layout import Layout
from feddet.detectors.transformers.network import build, initialize, ties_of
from feddet.detectors.transformers.presets import PRESETS
from feddet.detectors.transformers.processor import normalization
from feddet.errors import FeddetError

# RT-DETR's default is 1 / (classes + 1), so with few classes every query would start confident.
_CLASS_PRIOR = 0.01


def create(name: str, weights: str, classes: list[str], image_size: int) -> Detector:
    def detector_of(layout: Layout) -> Detector:
        detector = rebuild(architecture_of("transformers", classes, image_size, layout))
        if layout.from_scratch:
            initialize(detector.network)
        return detector

    if weights == "none" and name in PRESETS:
        config = AutoConfig.for_model(**PRESETS[name].config)
        return detector_of(_layout(config, None, from_scratch=True))

    source = _source(name, weights)
    with _reading(source):
        config = AutoConfig.from_pretrained(source, trust_remote_code=False)
        layout = _layout(config, source, from_scratch=weights == "none")
        if weights == "none":
            return detector_of(layout)
        published = _load(source, config)
    layout.ties = ties_of(published)
    detector = detector_of(layout)
    class_rows = _class_rows(layout, classes, config.id2label)
    load_pretrained(detector.network, published.state_dict(), source, class_rows)
    return detector


def rebuild(architecture: Architecture) -> Detector:
    return TransformersDetector(architecture)


def _source(name: str, weights: str) -> str:
    """A folder, or a repository on the hub."""
    named = weights in ("pretrained", "none")
    if named and name in PRESETS:
        return _reachable(PRESETS[name].repository)
    path = Path(name if named else weights).expanduser()
    if (path / "config.json").is_file():
        return str(path)
    if named and not path.exists() and name.count("/") == 1 and name[0].isalnum():
        return _reachable(name)
    raise FeddetError(f"{path} is not a folder that `save_pretrained` wrote: it has no config.json")


def _reachable(repository: str) -> str:
    """Check once that the hub answers, since offline the library retries for half a minute."""
    try:
        if not isinstance(hub.try_to_load_from_cache(repository, "config.json"), str):
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, "config.json"), timeout=TIMEOUT_S)
    except Exception as error:  # its HTTP client's errors, and its own, have no common base
        raise unavailable(repository, str(error).partition("\n")[0]) from error
    return repository


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        with quiet():
            yield
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).partition("\n")[0]
        if isinstance(error, OSError) and not Path(source).is_dir():
            raise unavailable(source, cause) from error
        raise FeddetError(f"cannot load {source} as a transformers detector: {cause}") from error


def _layout(config: Any, source: str | None, *, from_scratch: bool) -> Layout:
    fields = config.to_dict()
    if fields.get("initializer_bias_prior_prob", _CLASS_PRIOR) is None:
        fields["initializer_bias_prior_prob"] = _CLASS_PRIOR
    fault = f"{source} is not a detector that feddet can train"
    layout = parse_layout(Layout, {"config": fields, "from_scratch": from_scratch}, fault)
    return parse_layout(Layout, dict(layout) | normalization(config.model_type, source), fault)


def _load(source: str, config: Any) -> Any:
    network, report = AutoModelForObjectDetection.from_pretrained(
        source,
        config=config,
        dtype=torch.float32,
        trust_remote_code=False,
        weights_only=True,
        ignore_mismatched_sizes=True,  # so that they are reported, and refused below
        output_loading_info=True,
    )
    resized = (name for name, *_ in report["mismatched_keys"])
    strays = {*report["missing_keys"], *report["unexpected_keys"], *resized}
    if strays := {name for name in strays if not name.endswith("num_batches_tracked")}:
        raise misfit(
            source, f"{min(strays)} is not as its config says ({len(strays)} such tensors)"
        )
    return network


def _class_rows(
    layout: Layout, classes: list[str], known: dict[int, str]
) -> dict[str, dict[int, int]]:
    """For each tensor that has a row for each class, map the run's rows to the checkpoint's.

    Those tensors are the ones that grow when a class is added. An extra last row is "no object".
    """
    with torch.device("meta"):
        own, larger = build(layout, classes), build(layout, [*classes, ""]).state_dict()
    rows = matching_rows(classes, known)
    return {
        name: rows | ({len(classes): len(known)} if len(tensor) > len(classes) else {})
        for name, tensor in own.state_dict().items()
        if tensor.shape != larger[name].shape
    }
