"""Files of every released format still verify, and still decode to the values that went in."""

import json

import h5py
import numpy as np
import pytest
from frozen import BOUND, TIMESTAMPS, V1, v1_energies, v1_words
from rig import beamrig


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


@pytest.mark.parametrize("folder", ["sz3-v3.4.0", "sleek-v1"])
def test_later_streams_verify_and_export_the_v1_values(tmp_path, folder):
    beamrig("verify", V1.with_name(folder), golden=V1 / "golden.h5")
    beamrig("export", V1.with_name(folder), out=tmp_path / "frames.h5")
    with h5py.File(tmp_path / "frames.h5") as file:
        np.testing.assert_allclose(file["entry/data/data"][:].astype("f8"), v1_energies(), rtol=0, atol=BOUND)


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


@pytest.mark.parametrize(("name", "said"), [("pack", "PASS"), ("lc", "the files use codec lc, not pack")])
def test_v2_golden_file_holds_the_v1_runs_to_its_plan(name, said):
    golden = V1.with_name("golden-v2") / "golden.h5"
    assert said in beamrig("verify", V1 / name, golden=golden, status=int(name != "pack")).stdout


def test_v3_golden_file_gives_the_frames_that_it_does_not_store(tmp_path):
    folder = V1.with_name("golden-v3")
    beamrig("verify", folder / "xtc", golden=folder / "golden.h5", json=tmp_path / "verdict.json")
    verdict = json.loads((tmp_path / "verdict.json").read_text())
    assert (verdict["checked"]["decoded"], verdict["max_error"]) == (6, 0)
    with h5py.File(folder / "golden.h5") as file:
        assert len(file["raw"]) == 1 < len(set(file["truth/spots/frame"]))
