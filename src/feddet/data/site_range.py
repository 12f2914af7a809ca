"""The pixel range of a folder that may grow, which must not shift under the model as it does."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from feddet import files
from feddet.config.model import Config
from feddet.data.pixel_range import PixelRange
from feddet.data.survey import IMAGES_TO_CHECK, measure_extents, require_measurable, run_range
from feddet.errors import FeddetError

log = logging.getLogger(__name__)


class _Stored(BaseModel):
    format: Literal[1] = 1
    pixel_range: PixelRange


class SiteRange:
    """The run's range, or else the site's own, kept once enough images have been measured."""

    def __init__(self, home: Path, config: Config) -> None:
        self._path, self._config = home / "pixel-range.json", config
        self._fixed = run_range(config) or self._read()

    def of(self, images: Collection[Path]) -> PixelRange | None:
        if self._fixed or not (extents := measure_extents(images)):
            return self._fixed
        require_measurable(images, self._config)
        measured = PixelRange.covering(extents)
        if len(extents) >= IMAGES_TO_CHECK:
            files.write(self._path, _Stored(pixel_range=measured).model_dump_json().encode())
            log.info("the pixel range %s is kept in %s", measured, self._path)
            self._fixed = measured
        return measured

    def _read(self) -> PixelRange | None:
        if not self._path.exists():
            return None
        try:
            stored = _Stored.model_validate_json(self._path.read_bytes()).pixel_range
        except ValueError as error:
            raise FeddetError(
                f"{self._path} is damaged, or from a newer feddet: remove it to measure afresh"
            ) from error
        log.info("using the pixel range %s, as kept in %s", stored, self._path)
        return stored
