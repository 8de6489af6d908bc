"""Files of every released format still verify, and still decode to the values that went in."""

import json

import h5py
import numpy as np
import pytest
from rig import FIXTURES, beamrig

V1 = FIXTURES / "formats" / "v1"
BOUND = 0.5
TIMESTAMPS = [0x43B71B8000006D60, 0x43B71B800000DAC0, 0x43B71B8000014820]


def v1_words():
    """Mostly the first range, with some words of every other code."""
    index = np.arange(3 * 5 * 14).reshape(3, 1, 5, 14)
    code = np.where(index % 17 == 0, index // 17 % 4, 0)
    return (code << 14 | 990 + index * index % 401).astype("u2")


def v1_constants():
    shape = (3, 1, 5, 14)
    pedestals = np.broadcast_to(np.float32([1000, 9000, 12000]).reshape(3, 1, 1, 1), shape).copy()
    pedestals[0, 0, 2, 3] = np.nan
    return pedestals, np.broadcast_to(np.float32([32, -2, -0.125]).reshape(3, 1, 1, 1), shape)


def v1_energies():
    pedestals, gains = v1_constants()
    code, adc = np.divmod(v1_words(), 1 << 14)
    plane = np.minimum(code, 2)
    return np.where(code == 2, 0, (adc - np.choose(plane, pedestals)) / np.choose(plane, gains))


@pytest.mark.parametrize("name", ["raw", "lossless", "calib", "pack", "lc", "pfpl", "sz3", "hash"])
def test_v1_run_verifies(tmp_path, name):
    beamrig("verify", V1 / name, golden=V1 / "golden.h5", json=tmp_path / "verdict.json")
    assert json.loads((tmp_path / "verdict.json").read_text())["checked"]["decoded"] == 3


@pytest.mark.parametrize(
    ("codec", "known", "bound"),
    [
        ("raw", v1_words, 0),
        ("lossless", v1_words, 0),
        ("calib", v1_energies, 0),
        *[(codec, v1_energies, BOUND) for codec in ("pack", "lc", "pfpl", "sz3")],
    ],
)
def test_v1_run_exports_its_known_values(tmp_path, codec, known, bound):
    beamrig("export", V1 / codec, out=tmp_path / "frames.h5")
    with h5py.File(tmp_path / "frames.h5") as file:
        np.testing.assert_allclose(file["entry/data/data"][:].astype("f8"), known(), rtol=0, atol=bound)
        assert list(file["entry/data/timestamp"]) == TIMESTAMPS


@pytest.mark.parametrize("trigger", ["peaks", "cnn"])
def test_v1_triggered_run_verifies_and_exports(tmp_path, trigger):
    folder = V1 / "triggered"
    beamrig("verify", folder / trigger, golden=folder / "golden.h5")
    beamrig("export", folder / trigger, out=tmp_path / "frames.h5")
    with h5py.File(tmp_path / "frames.h5") as file:
        entry = file["entry"]
        assert list(entry["trigger/keep"]) == [0, 1, 0]
        assert (entry["prescaled/data"][:] == 1000).all()
        assert entry["data/data"][1, 1, 8, 7:10].tolist() == [100, 200, 100]
        assert [entry["peaks"][column][0] for column in ("event", "panel", "row", "col")] == [1, 1, 8, 8]


def test_v1_packed_words_export_their_known_values(tmp_path):
    beamrig("export", V1 / "uhr12", out=tmp_path / "frames.h5")
    with h5py.File(tmp_path / "frames.h5") as file:
        assert np.array_equal(file["entry/data/data"], np.arange(168 * 192).reshape(1, 1, 168, 192) % 4093)
