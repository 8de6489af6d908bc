"""The real psana reads our runs, and agrees with our calibration."""

import importlib.util
import json

import h5py
import numpy as np
import pytest
import wire
import xtc
from conftest import unavailable
from golden_data import write_h5
from psana_runs import psana_read
from rig import PREFIX, beamrig, run

JUNGFRAU_GAINS = np.float32([41.0, -1.439, -0.1145]).reshape(3, 1, 1, 1)


@pytest.fixture(autouse=True)
def _needs_psana():
    if not importlib.util.find_spec("psana"):
        unavailable("psana", "psana is not installed; see packaging/requirements-psana.txt")


def real_module(samples, name, dtype):
    return np.fromfile(samples / "frames" / f"mod5_{name}.bin", dtype).reshape(1, 512, 1024)


def golden(folder, dataset):
    with h5py.File(folder / "golden.h5") as file:
        return file[dataset][:][file["events/frame"][:]], list(file["events/timestamp"])


@pytest.mark.parametrize("by", ["files", "exp"])
@pytest.mark.parametrize(
    ("detector", "name"), [("epixuhr", "epixuhr"), ("epixuhr-emu", "epixuhr_emu"), ("jungfrau", "jungfrau")]
)
def test_raw_gives_the_emulators_pixels(tmp_path, detector, name, by):
    folder = tmp_path / "run"
    run(folder, detector=detector, panels=2, events=3, codec="raw")
    found = psana_read(folder, by, name=name, codec="raw")
    words, timestamps = golden(folder, "raw")
    assert (found["experiment"], found["run"]) == ("beamrig", 1)
    assert list(found["timestamps"]) == timestamps
    assert found["raw"].dtype == np.uint16
    assert np.array_equal(found["raw"], words)


def test_psana_descrambles_the_2x2_panel_to_the_emulators_words(tmp_path, backend):
    words = np.random.default_rng(3).integers(0, 4096, (2, 336, 384), "u2")
    folder, frames = tmp_path / "run", write_h5(tmp_path / "frames.h5", frames=words)
    run(folder, detector="epixuhr-2x2", replay=frames, codec="raw", backend=backend)
    found = psana_read(folder, "exp", name="epixuhr", codec="raw")
    asics = np.array([wire.asics_2x2(image) for image in words])
    assert np.array_equal(found["raw"], asics >> 1 | (asics & 1) << 11)
    # So psana vouches for the packer that the frames on the wire are compared with, too.
    assert found["stream 1 0"].tobytes() == b"".join(map(wire.scrambled, asics[1]))


def test_epix10ka_words_and_calib_are_psanas_bit_for_bit(tmp_path, backend):
    source = {"detector": "epix10ka", "panels": 2, "events": 2, "flux": 30, "backend": backend}
    for codec in ("raw", "calib"):
        run(tmp_path / codec, codec=codec, **source)
    constants = {key: np.ones((7, 2, 352, 384), "f4") for key in ("pedestals", "pixel_gain")}
    with h5py.File(tmp_path / "raw" / "golden.h5") as file:
        for key, planes in constants.items():
            planes[[3, 5]] = file["constants"][key]
    request = {"constants": write_h5(tmp_path / "constants.h5", **constants), "pixel_mode": 16}
    theirs = psana_read(tmp_path / "raw", "files", name="epix10ka", codec="raw", **request)
    words, _ = golden(tmp_path / "raw", "raw")
    assert 0.01 < (words >> 14).mean() < 0.99
    assert np.array_equal(theirs["raw"], words)
    beamrig("export", tmp_path / "calib" / "xtc", out=tmp_path / "ours.h5")
    with h5py.File(tmp_path / "ours.h5") as file:
        assert np.array_equal(file["entry/data/data"][:].view("u4"), theirs["calib"].view("u4"))


def test_chunks_and_slow_updates_are_followed(tmp_path):
    folder = tmp_path / "run"
    run(folder, events=7, chunk_events=3, rate="5Hz", codec="raw")
    assert len(list((folder / "xtc").glob("*.xtc2"))) == 3
    assert xtc.first(xtc.read(folder / "xtc" / xtc.SMALLDATA), xtc.SLOW_UPDATE)
    found = psana_read(folder, "exp", name="epixuhr", codec="raw")
    words, timestamps = golden(folder, "raw")
    assert list(found["timestamps"]) == timestamps
    assert np.array_equal(found["raw"], words)


@pytest.mark.parametrize("streams", [2, 3], ids=["by-panel", "by-turn"])
def test_streams_of_one_pipeline_are_one_run(tmp_path, monkeypatch, streams):
    """psana alone reads streams that divide the panels. Those that take turns need enable_psana()."""
    run(tmp_path, scene="dark", panels=2, events=5, chunk_events=2, codec="raw", streams=streams)
    monkeypatch.setenv("PYTHONPATH", str(PREFIX / "share/beamrig/python"))
    found = psana_read(tmp_path, "exp", name="epixuhr", codec="raw", enable=streams > 2)
    words, timestamps = golden(tmp_path, "raw")
    assert list(found["timestamps"]) == timestamps
    assert np.array_equal(found["raw"], words)


@pytest.mark.parametrize(("codec", "by"), [("pack", "exp"), ("lc", "files")])
def test_reduced_arrays_decode_to_the_golden_frames(tmp_path, codec, by):
    folder = tmp_path / "run"
    run(folder, panels=2, events=2, codec=codec)
    found = psana_read(folder, by, name="epixuhr", codec=codec)
    calibrated, timestamps = golden(folder, "calibrated")
    assert list(found["timestamps"]) == timestamps
    for event, panel in np.ndindex(2, 2):
        assert json.loads(str(found[f"layout {panel}"])) == [codec, 336, 576, 3]
        found[f"stream {event} {panel}"].tofile(tmp_path / "stream")
        decoded = tmp_path / f"values-{event}-{panel}"
        beamrig("codec", "decode", tmp_path / "stream", decoded, codec=codec, error_bound=3)
        values = np.fromfile(decoded, "f4").astype("f8")
        assert np.abs(values - calibrated[event, panel].ravel()).max() <= 3


@pytest.mark.parametrize("with_offset", [False, True])
def test_calib_of_real_frames_is_psanas_bit_for_bit(samples, tmp_path, backend, with_offset):
    words = np.stack([real_module(samples, f"raw{frame}", "u2") for frame in range(2)])
    pedestals = np.stack([real_module(samples, f"pedeG{plane}", "f4") for plane in range(3)])
    spread, offset = np.random.default_rng(5).standard_normal((2, *pedestals.shape), "f4")
    constants = {"pedestals": pedestals, "pixel_gain": JUNGFRAU_GAINS * (1 + 0.03 * spread)}
    if with_offset:
        constants["pixel_offset"] = offset
    source = {
        "detector": "jungfrau",
        "replay": write_h5(tmp_path / "frames.h5", frames=words),
        "constants": write_h5(tmp_path / "constants.h5", **constants),
    }
    for codec in ("raw", "calib"):
        run(tmp_path / codec, codec=codec, backend=backend, **source)
    theirs = psana_read(
        tmp_path / "raw", "files", name="jungfrau", codec="raw", constants=source["constants"]
    )
    beamrig("export", tmp_path / "calib" / "xtc", out=tmp_path / "ours.h5")
    with h5py.File(tmp_path / "ours.h5") as file:
        ours = file["entry/data/data"][:]
    assert ours.shape == (2, 1, 512, 1024)
    assert theirs["calib"].dtype == np.float32
    assert np.array_equal(ours.view("u4"), theirs["calib"].view("u4"))


@pytest.mark.parametrize("cmpars", [(7, 3, 200, 10), (7, 7, 600, 55)])
def test_common_mode_of_real_frames_is_psanas_bit_for_bit(samples, tmp_path, cmpars):
    words = np.stack([real_module(samples, f"raw{frame}", "u2") for frame in range(2)])
    pedestals = np.stack([real_module(samples, f"pedeG{plane}", "f4") for plane in range(3)])
    good = np.uint8(np.random.default_rng(5).random(words.shape[1:]) < 0.9)
    constants = {"pedestals": pedestals, "pixel_gain": JUNGFRAU_GAINS * np.ones_like(pedestals)}
    source = {
        "detector": "jungfrau",
        "replay": write_h5(tmp_path / "frames.h5", frames=words),
        "constants": write_h5(tmp_path / "ours.h5", mask=good, **constants),
    }
    folder = tmp_path / "run"
    run(folder, codec="raw", common_mode=",".join(map(str, cmpars)), **source)
    theirs = psana_read(
        folder,
        "files",
        name="jungfrau",
        codec="raw",
        constants=write_h5(tmp_path / "theirs.h5", pixel_status=np.uint64([1 - good] * 3), **constants),
        calib_options={"cversion": 0, "cmpars": cmpars},
    )
    ours, _ = golden(folder, "calibrated")
    assert np.array_equal(ours.view("u4"), theirs["calib"].view("u4"))
    uncorrected = (np.float32(words) - pedestals[0]) * (1 / JUNGFRAU_GAINS[0])
    assert (ours != uncorrected)[(words >> 14 == 0) & (good == 1)].mean() > 0.1


@pytest.mark.usefixtures("_mpi")
@pytest.mark.parametrize("ranks", [2, 4])
def test_whole_events_are_built_from_the_ranks_streams(tmp_path, ranks):
    folder = tmp_path / "run"
    run(folder, panels=5, events=4, codec="raw", ranks=ranks, prescale=3, backend="cpu")
    found = psana_read(folder, "exp", name="epixuhr", codec="raw")
    words, timestamps = golden(folder, "raw")
    assert list(found["timestamps"]) == timestamps
    assert np.array_equal(found["raw"], words)
    assert list(found["keepraw"]) == [True, False, False, True]
