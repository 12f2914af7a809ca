"""The library's image processors. feddet takes only their normalization, and exports one."""

from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

from feddet.detectors.transformers.layout import Layout


def normalization(model_type: str, source: str | None) -> dict[str, Any]:
    """The pixel mean and std of the processor saved with a model, or else of the default one."""
    kind = _processor_class(model_type)
    unsaved = source is None or (
        Path(source).is_dir() and not any(Path(source).glob("*processor_config.json"))
    )
    processor = kind() if unsaved else kind.from_pretrained(source)
    if not processor.do_normalize:
        return {}
    return {"pixel_mean": processor.image_mean, "pixel_std": processor.image_std}


def processor_for(layout: Layout, image_size: int) -> Any:
    # A feature pyramid needs sides that are multiples of 32, which only a fixed size promises.
    fixed = "feat_strides" in layout.config
    sides = ("height", "width") if fixed else ("max_height", "max_width")
    return _processor_class(layout.config["model_type"])(
        size=dict.fromkeys(sides, image_size),
        do_normalize=True,
        image_mean=layout.pixel_mean,
        image_std=layout.pixel_std,
    )


def _processor_class(model_type: str) -> Any:
    names = IMAGE_PROCESSOR_MAPPING_NAMES.get(model_type, IMAGE_PROCESSOR_MAPPING_NAMES["rt_detr"])
    return getattr(transformers, names["torchvision"])
