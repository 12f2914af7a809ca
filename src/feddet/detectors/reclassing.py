"""A trained detector, for classes that have been added, dropped or reordered."""

import torch

from feddet.detectors import registry
from feddet.detectors.interface import Detector
from feddet.detectors.pretrained import load_pretrained, matching_rows

_NEW_CLASS_LOGIT = -4.6  # a confidence of 0.01


@torch.no_grad()
def reclassed(detector: Detector, classes: list[str]) -> Detector:
    """A class that it knows by name keeps its outputs. A new one starts as unlikely everywhere."""
    known = detector.architecture.classes
    if classes == known:
        return detector
    twin = registry.rebuild(detector.architecture_for(classes))
    larger = registry.rebuild(detector.architecture_for([*classes, ""])).network.state_dict()
    state, first = detector.network.state_dict(), detector.first_class_row
    matched = matching_rows(classes, dict(enumerate(known)))
    class_rows = {}
    for name, tensor in twin.network.state_dict().items():
        if tensor.shape == larger[name].shape:
            continue
        # Its rows come in one block for each anchor. Those after the classes' are "no object".
        blocks = len(larger[name]) - len(tensor)
        own, theirs = len(tensor) // blocks, len(state[name]) // blocks
        rows = {row: row for row in range(first)}
        rows |= {first + row: first + other for row, other in matched.items()}
        rows |= {row: row + theirs - own for row in range(first + len(classes), own)}
        class_rows[name] = {
            block * own + row: block * theirs + other
            for block in range(blocks)
            for row, other in rows.items()
        }
        if tensor.ndim > 1:  # random weights on trained features would be sure of nonsense
            tensor.zero_()
        else:  # Ultralytics' RT-DETR starts a few classes at nearly even odds
            tensor.clamp_(max=_NEW_CLASS_LOGIT)
    load_pretrained(twin.network, state, "of that run", class_rows)
    return twin
