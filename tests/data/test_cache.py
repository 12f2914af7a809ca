import errno
import os
import resource

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from feddet.boxes import Annotations
from feddet.config.model import Config
from feddet.data import cache
from feddet.data.fitting import fitted_size, padded
from feddet.data.inbox import Inbox
from feddet.data.pixel_range import PixelRange
from feddet.data.sample import Sample
from feddet.data.site_range import SiteRange
from feddet.errors import FeddetError

NOTHING = Annotations(np.zeros((0, 4)), np.zeros(0, np.int64))


def sample(path, colour, size=(64, 32)):
    Image.new("RGB", size, colour).save(path)
    return Sample(path, *size, NOTHING)


def test_images_of_mixed_shapes_are_decoded_once(tmp_path, monkeypatch):
    samples = [sample(tmp_path / "a.png", "red"), sample(tmp_path / "b.png", "blue", (50, 100))]
    cache.CachedImages(samples, 64)
    monkeypatch.setattr(cache, "load_image", lambda path, _: pytest.fail(f"decoded {path} again"))

    wide, tall = cache.CachedImages(samples, 64).pixels

    assert (wide.shape, tall.shape) == ((32, 64, 3), (64, 32, 3))
    assert (wide == (255, 0, 0)).all()
    assert (tall == (0, 0, 255)).all()


def test_a_changed_image_is_decoded_again(tmp_path):
    cache.CachedImages([sample(tmp_path / "a.bmp", "red")], 64)

    assert (
        cache.CachedImages([sample(tmp_path / "a.bmp", "lime")], 64).pixels[0] == (0, 255, 0)
    ).all()


def test_another_pixel_range_is_decoded_again(tmp_path):
    Image.fromarray(np.full((32, 64), 1024, np.uint16)).save(path := tmp_path / "a.png")
    for high, level in ((4096, 64), (2048, 128)):
        deep = Sample(path, 64, 32, NOTHING, pixel_range=PixelRange(0, high))
        assert (cache.CachedImages([deep], 64).pixels[0] == level).all()


@pytest.mark.parametrize("fault", [errno.EFBIG, errno.ENOTDIR])
@pytest.mark.parametrize("is_inbox", [False, True])
def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch, fault, is_inbox):
    samples = [sample(tmp_path / "a.png", "red")]
    folder = tmp_path / ("cache" if fault == errno.EFBIG else "a.png/cache")
    monkeypatch.setenv("FEDDET_CACHE", str(folder))

    def fill():
        if is_inbox:
            return Inbox(tmp_path, Config(), SiteRange(tmp_path, Config())).images()
        return cache.CachedImages(samples, 640)

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, before[1]))  # fails as a full disk does
    try:
        with pytest.raises(FeddetError, match=f"{folder}: {os.strerror(fault)}.*FEDDET_CACHE"):
            fill()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not [*tmp_path.rglob("*.partial")]


def test_an_image_of_another_size_than_its_labels_is_refused(tmp_path):
    stated = Sample(sample(tmp_path / "a.png", "red").image, 100, 100, NOTHING)

    with pytest.raises(FeddetError, match=r"a\.png is 64×32, but its labels are for 100×100"):
        cache.CachedImages([stated], 64)


@pytest.mark.parametrize("size", [(1242, 375), (1224, 370), (640, 193), (640, 194)])
def test_kitti_frames_need_a_batch_of_only_640_by_192(size):
    assert [padded(side) for side in fitted_size(*size, 640)] == [640, 192]


@given(st.integers(1, 9000), st.integers(1, 9000), st.integers(1, 40))
def test_fitting_keeps_proportions_within_the_size(width, height, strides):
    fitted_width, fitted_height = fitted_size(width, height, 32 * strides)

    assert 0.95 * 32 * strides <= max(fitted_width, fitted_height) <= 32 * strides
    assert abs(fitted_width * height - fitted_height * width) <= max(width, height)
