"""Darks, gain modes, geometry and constants' text agree with psana's own code."""

import importlib.util
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
import xtc
from conftest import unavailable
from golden_data import TINY, TINY_PANEL, golden
from lcls_runs import CAMERAS
from rig import ROOT, beamrig

SEGMENTS = [
    "JUNGFRAU:V1",
    "JUNGFRAU:V2",
    "EPIXUHR3X2:V1",
    "EPIX10KA:V1",
    "EPIXHR2X2:V1",
    "EPIXHR1X4:V1",
    "EPIX100:V1",
    "EPIXMASIC:V1",
    "EPIXUHRASIC:V1",
    "SENS2X1:V1",
    "PNCCD:V1",
    "ARCHON:V1",
    "ARCHON:V2",
    "MTRXANY:V1",
    "MTRX:20:30:100:250",
    "MTRX:V2:20:30:100:250",
]
GEOMETRY = """QUAD:V1 0 {0} 0  1500 -30000 200  90 180 0  0.3 2 -1
QUAD:V1 0 {0} 1  -900  31000   0   0   0 180  -1 0 4
CAMERA:V1 0 QUAD:V1 0  4000 700 -300  270 0 0  0 -3 0
IP:V1 0 CAMERA:V1 0  100 -200 90000  90 0 0  0 0 1
"""
PEDESTALS = np.random.default_rng(1).integers(0, 1 << 17, (3, 1, *TINY_PANEL)).astype("f4") / 8


def dark_frames(code, count):
    """Two panels, with a pixel of each kind of fault."""
    rng = np.random.default_rng(code)
    adc = rng.normal(3000, 60, (2, *TINY_PANEL)) + rng.normal(0, 9, (count, 2, *TINY_PANEL))
    row = adc[:, 1, 5]
    row[:, 0] += rng.normal(0, 200, count)
    row[:, 1], row[::5, 2], row[::5, 3], row[:, 7], row[:, 8] = 3000, 16383, 0, 0, 16383
    row[:, 4:6] += 5000, -2500
    for col in range(9, 25):
        row[: col - 8, col] = 0
    words = adc.round().astype("u2") | code << 14
    words[17, 1, 5, 6] = 3000 | 2 << 14
    return words


def ask_psana(folder):
    command = [sys.executable, ROOT / "tests" / "support" / "psana_calibration_child.py", folder]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    if not importlib.util.find_spec("psana"):
        unavailable("psana", "psana is not installed; see packaging/requirements-psana.txt")
    folder = tmp_path_factory.mktemp("psana")
    for index, (code, count) in enumerate([(0, 130), (1, 51), (3, 90)]):
        np.save(folder / f"darks-{index}.npy", dark_frames(code, count))
    for index, segment in enumerate(SEGMENTS):
        (folder / f"{index}.data").write_text(GEOMETRY.format(segment))
    asics = (f"IP 0 EPIXUHRASIC:V1 {n} {20000 * n} 500 90000 {90 * n} 0 0 0 0 0\n" for n in range(4))
    (folder / "asics.data").write_text("".join(asics))
    for name, make in CAMERAS.items():
        make().write(folder / f"run-{name}")
    np.save(folder / "pedestals.npy", PEDESTALS)
    return ask_psana(folder)


def test_darks_give_psanas_pedestals_noise_and_status(answers, tmp_path):
    files = [answers / f"darks-{index}.npy" for index in (2, 0, 1)]
    beamrig("constants", "--from-darks", *files, detector=TINY, dark_frames=120, out=tmp_path / "c.h5")
    with h5py.File(tmp_path / "c.h5") as file:
        for index in range(3):
            for name, expected in np.load(answers / f"darks-{index}.npz").items():
                assert np.array_equal(file[name][index], expected.astype(file[name].dtype)), (index, name)
        assert np.bitwise_or.reduce(file["pixel_status"][()], axis=None) == 127
        assert np.array_equal(file["mask"], ~file["pixel_status"][()].any(axis=0))


def q_of(x, y, z):
    return 4 * np.pi * np.sin(np.arctan2(np.hypot(x, y), z) / 2) * 9 / 12.39842


def check_places(folder, geometry):
    x, y, z = np.load(geometry.with_suffix(".npz")).values()
    detector = folder / "detector.yaml"
    detector.write_text(
        f"{{name: d, rows: {x.shape[1]}, cols: {x.shape[2]}, ranges: [{{gain: 1, pedestal: 0}}]}}"
    )
    np.save(folder / "f.npy", np.zeros((1, *x.shape), "u2"))
    data = golden(folder, detector, replay=folder / "f.npy", geometry=geometry, photon_energy=9)
    np.testing.assert_allclose(data["geometry/q"], q_of(x, y, z), rtol=0, atol=1e-6)
    # Solid angle and polarisation, up to a factor for the whole detector.
    at = np.stack([x, y, z], axis=-1)
    col = np.isfinite(x[0, 0]).argmax()  # an Archon has columns that are no pixels
    normal = np.cross(at[:, 1, col] - at[:, 0, col], at[:, 0, col + 1] - at[:, 0, col])[:, None, None]
    path = np.linalg.norm(at, axis=-1)
    ratio = data["geometry/correction"] / (np.abs((at * normal).sum(-1)) / path**3 * (1 - (x / path) ** 2))
    assert np.nanmax(ratio) / np.nanmin(ratio) < 1 + 1e-5


@pytest.mark.parametrize("segment", SEGMENTS)
def test_every_pixel_stands_where_psana_puts_it(answers, tmp_path, segment):
    check_places(tmp_path, answers / f"{SEGMENTS.index(segment)}.data")


def test_the_four_segments_of_psanas_epixuhr_are_one_panel(answers, tmp_path):
    np.save(tmp_path / "f.npy", np.zeros((336, 384), "u2"))
    options = {"replay": tmp_path / "f.npy", "geometry": answers / "asics.data", "photon_energy": 9}
    q = q_of(*np.load(answers / "asics.npz").values())
    ours = golden(tmp_path, "epixuhr-2x2", **options)["geometry/q"][0]
    np.testing.assert_allclose(ours, np.block([[q[1], q[3]], [q[0], q[2]]]), rtol=0, atol=1e-6)


def test_every_geometry_in_psanas_folder(tmp_path, lcls2):
    for path in (lcls2 / "psana/psana/pscalib/geometry/data").iterdir():
        shutil.copy(path, tmp_path)
    geometries = list(ask_psana(tmp_path).glob("*.data"))
    assert len(geometries) >= 19
    for geometry in geometries:
        check_places(tmp_path, geometry)


@pytest.mark.parametrize("name", CAMERAS)
def test_each_pixel_takes_the_constants_of_its_segment_and_gain_mode(answers, tmp_path, name):
    run = answers / f"run-{name}"
    described = [f"--detector={path}" for path in run.glob("*.yaml")]
    beamrig(
        "golden",
        *described,
        replay=run / xtc.FIRST_CHUNK,
        constants=run / "constants.h5",
        out=tmp_path / "g.h5",
    )
    with h5py.File(tmp_path / "g.h5") as file:
        ours = file["calibrated"][()]
    psanas = np.load(answers / f"run-{name}.npz")["calib"].reshape(ours.shape)
    assert np.count_nonzero(psanas) > 0.99 * psanas.size
    np.testing.assert_allclose(ours, psanas, rtol=2e-7)


def test_psanas_text_is_read(answers, tmp_path):
    data = golden(tmp_path, events=1, constants=answers / "pedestals.txt")
    assert np.array_equal(data["constants/pedestals"], PEDESTALS)
