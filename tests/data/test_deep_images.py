"""One image of more than 8 bits, or of several bands or pages."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import feddet
from feddet.data.images import is_deep, load_image, read_header, read_pixels
from feddet.data.pixel_range import Extent, PixelRange
from feddet.errors import FeddetError
from tests.data.deep import block, levels, save
from tests.data.folders import encoded

RGB = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
TWELVE_BITS = PixelRange(0, 4096)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm", ".jp2"])
@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("channels", [slice(None), 0])
def test_deep_colour_and_grey_keep_their_top_bits(tmp_path, suffix, bits, channels):
    path = save(tmp_path / f"a{suffix}", RGB[..., channels].astype(np.uint16) << (bits - 8))
    if suffix == ".jp2":  # OpenCV writes it with loss
        values = RGB[..., channels].astype(np.uint16) << (bits - 8)
        path.write_bytes(imagecodecs.jpeg2k_encode(values, level=0, codecformat="jp2"))
    assert is_deep(path)
    assert (load_image(path) == np.atleast_3d(RGB[..., channels])).all()
    assert load_image(path).shape == RGB.shape


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "PPM", "JPEG2000", "WEBP"])
def test_bytes_are_not_deep_and_no_range_changes_them(tmp_path, format):
    (path := tmp_path / "a").write_bytes(encoded(Image.fromarray(RGB), format))
    assert not is_deep(path)
    assert (load_image(path, TWELVE_BITS) == Image.open(path)).all()


@pytest.mark.parametrize("dtype", ["i1", "i2", ">u2", "u4", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize(
    "layout",
    [
        {"photometric": "rgb", "compression": "lzw"},
        {"photometric": "rgb", "planarconfig": "separate", "tile": (32, 32)},
        {"photometric": "minisblack", "planarconfig": "contig", "bigtiff": True},
    ],
)
def test_a_tiff_of_any_type_and_layout_gives_its_values(tmp_path, dtype, layout):
    values = (RGB.astype(int) - (0 if "u" in dtype else 128)).astype(dtype)
    stored = values.transpose(2, 0, 1) if layout.get("planarconfig") == "separate" else values
    assert np.array_equal(read_pixels(save(tmp_path / "a.tif", stored, **layout)), values)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_images_are_turned_as_others_are(tmp_path, orientation):
    grey = Image.fromarray(RGB[..., 0])
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(grey, "PNG", orientation))))
    deep = Image.fromarray(RGB[..., 0].astype(np.uint16) << 4)
    for format in ("PNG", "TIFF"):
        (path := tmp_path / "a").write_bytes(encoded(deep, format, orientation))
        assert np.array_equal(load_image(path, TWELVE_BITS)[..., 0], expected)
        assert read_header(path)[:2] == expected.size


def test_transparent_is_white_and_no_data_is_black_and_neither_is_measured(tmp_path):
    rgba = block(8000, 8150, channels=[4])
    rgba[:4, :, 3] = 0
    heights = block(8000, 8150, np.float32)
    heights[:4] = -9999
    gdal_nodata = [(42113, "s", 0, "-9999")]
    clean = levels(load_image(save(tmp_path / "clean.tif", block(8000, 8150))))
    for path, corner in (
        (save(tmp_path / "a.tif", rgba, photometric="rgb", extrasamples=["unassalpha"]), 255),
        (save(tmp_path / "b.tif", heights, extratags=gdal_nodata), 0),
    ):
        assert levels(load_image(path)) == (corner, clean[1])
        assert load_image(path)[-1, 0, 0] == clean[0]


def test_white_is_zero(tmp_path):
    path = save(tmp_path / "a.tif", block(0, 65535), photometric="miniswhite")
    assert levels(load_image(path)) == (255, 0)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("bands", [2, 4, 13])
@pytest.mark.parametrize("planarconfig", ["contig", "separate", None])
def test_bands_and_pages_that_make_no_picture_are_refused(tmp_path, dtype, bands, planarconfig):
    values = np.zeros((32, 64, bands) if planarconfig == "contig" else (bands, 32, 64), dtype)
    path = save(tmp_path / "a.tif", values, photometric="minisblack", planarconfig=planarconfig)
    with pytest.raises(FeddetError, match=f"it has {bands} bands"):
        read_header(path)


@pytest.mark.parametrize("extra", [0, 1, 5])
def test_rgb_is_the_picture_beside_other_bands_and_a_thumbnail(tmp_path, extra):
    values = np.dstack([RGB, np.zeros((*RGB.shape[:2], extra), np.uint8)])
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        writer.write(values, photometric="rgb", planarconfig="contig", extrasamples=[0] * extra)
        writer.write(RGB[::4, ::4], subfiletype=1)
    assert np.array_equal(load_image(path), RGB)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm"])
def test_a_truncated_deep_image_is_refused_quietly(tmp_path, suffix, capfd):
    path = save(tmp_path / f"a{suffix}", RGB.astype(np.uint16) << 4)
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(FeddetError, match="cannot read the image"):
        load_image(path)
    assert capfd.readouterr().err == ""


@given(st.floats(-1e5, 1e5), st.floats(1, 1e4), st.integers(0, 31), st.integers(0, 63))
def test_a_block_shows_at_any_level_whatever_a_hot_pixel_holds(background, step, row, column):
    clean = block(background, background + step, np.float32, [1])
    hot = clean.copy()
    hot[row, column] = 1e9
    pixel_range = PixelRange.covering([Extent.of(clean)])
    assert PixelRange.covering([Extent.of(hot)]) == pixel_range
    dark, bright = levels(pixel_range.to_8_bits(clean))
    assert bright - dark >= 127 or 0 in clean


def sheet_levels(case, tmp_path):
    """The background and the block of each of the case's two images."""
    found = feddet.inspect(case / "data", sheet=tmp_path / "sheet.png")
    assert found.problems == []
    tiles = np.split(np.asarray(Image.open(tmp_path / "sheet.png"))[..., 0], 2, axis=1)
    return [np.bincount(tile[4:-4, 4:-4].ravel()).argsort()[:-3:-1].tolist() for tile in tiles]


def test_the_awkward_inputs(shared_data, tmp_path):
    cases = shared_data("awkward-inputs")
    assert sheet_levels(cases / "twelve-bit-colour-is-black", tmp_path) == [[37, 250]] * 2
    first, second = sheet_levels(cases / "thermal-frames-flat-and-unsteady", tmp_path)
    assert first == second
    assert first[1] - first[0] > 200
    [problem] = feddet.inspect(cases / "multiband-tiff-first-band-only/data").problems
    assert (problem.fatal, "4 bands" in problem.message) == (True, True)
