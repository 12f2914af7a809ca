"""What `feddet export` says of deep images."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import feddet
from feddet.cli import app
from feddet.data.pixel_range import PixelRange


@pytest.mark.parametrize("pixel_range", [None, [8000, 8150], [-40.5, 120]])
def test_a_native_export_says_how_to_convert_deep_images(tmp_path, pixel_range):
    settings = {"classes": ["a"], "partition.clients": 0, "model.weights": "none"}
    run = feddet.init(settings | {"data.pixel_range": pixel_range}, tmp_path / "run", quiet=True)

    done = CliRunner().invoke(app, ["export", str(run), "--out", f"{tmp_path}/m.pt", "--json"])

    assert json.loads(done.stdout)["format"] == "native"
    assert ("data.pixel_range" in done.stderr) == bool(pixel_range)
    if pixel_range:
        values = np.arange(-100, 9000, dtype=np.float32).reshape(-1, 1, 1)
        converted = eval(done.stderr.rpartition(": ")[2], {"values": values})
        assert (converted == PixelRange(*pixel_range).to_8_bits(values)).all()
