"""The reference calibration, and golden.h5 as written and as read."""

import shutil

import h5py
import numpy as np
import pytest
from golden_data import TINY, TINY_PANEL, calibrate, golden, random_words, write_h5
from rig import beamrig, run


@pytest.mark.parametrize("optional", [(), ("pixel_offset",), ("mask",), ("pixel_offset", "mask")])
def test_calibration_equals_numpy_to_the_bit(tmp_path, optional):
    rng, shape = np.random.default_rng(1), (3, 2, *TINY_PANEL)
    words = random_words(5, *shape[1:])
    constants = {
        name: rng.normal(0, 3000, shape).astype("f4") for name in ("pedestals", "pixel_gain", "pixel_offset")
    }
    for values in constants.values():
        for special in (0, -0.0, np.nan, -np.nan, np.inf, 1e-42):
            values[rng.random(shape) < 0.01] = special
    constants["mask"] = rng.random(shape[1:]) < 0.9
    constants = {name: constants[name] for name in ("pedestals", "pixel_gain", *optional)}

    data = golden(
        tmp_path,
        replay=write_h5(tmp_path / "f.h5", data=words),
        constants=write_h5(tmp_path / "c.h5", **constants),
    )
    expected = calibrate(words & 0x3FFF, np.array([0, 1, -1, 2])[words >> 14], **constants)
    assert np.array_equal(data["calibrated"].view("u4"), expected)
    assert {name for name in data if name.startswith("constants/")} == {
        f"constants/{name}" for name in constants
    }
    for name, values in constants.items():
        assert data[f"constants/{name}"].tobytes() == values.tobytes()


def test_epixuhr_takes_its_range_from_bit_0_and_ignores_the_top_bits(tmp_path):
    words = random_words(1, 1, 336, 576)
    data = golden(tmp_path, "epixuhr", replay=write_h5(tmp_path / "f.h5", data=words))
    plane = (words & 1).astype(int)
    expected = calibrate(words >> 1 & 0x7FF, plane, data["constants/pedestals"], data["constants/pixel_gain"])
    assert np.array_equal(data["calibrated"].view("u4"), expected)


def test_real_jungfrau_frame_calibrates_as_its_facility_did(tmp_path, samples):
    def load(name, dtype):
        return np.fromfile(samples / "frames" / f"mod5_{name}.bin", dtype).reshape(1, 512, 1024)

    words, photons = load("raw0", "u2"), load("conv0", "f4")
    pedestals = np.stack([load(f"pedeG{plane}", "f4") for plane in range(3)])
    gains = np.broadcast_to(np.reshape([41.0, -1.439, -0.1145], (3, 1, 1, 1)), pedestals.shape)
    constants = write_h5(tmp_path / "c.h5", pedestals=pedestals, pixel_gain=gains)
    data = golden(tmp_path, "jungfrau", replay=write_h5(tmp_path / "f.h5", data=words), constants=constants)
    for code in (0, 1, 3):
        lit = (words >> 14 == code) & (words != 0xC000) & (photons > 0.5)
        # The module's own gain map, which is not public, accounts for the difference.
        assert np.median(np.abs(data["calibrated"][0][lit] / 12.4 / photons[lit] - 1)) < 0.04


def test_file_says_where_its_frames_came_from(tmp_path):
    data = golden(tmp_path, events=2, scene="dark", seed=77)
    said = [
        data[f"@{key}"]
        for key in ("format_version", "complete", "withheld", "detector", "scene", "seed", "constants")
    ]
    assert said == [2, 1, 0, "tiny", "dark", 77, "nominal"]
    frames = write_h5(tmp_path / "f.h5", data=data["raw"])
    replayed = golden(tmp_path, replay=frames)
    assert replayed["@replay"] == str(frames)
    assert "@scene" not in replayed


def test_many_events_share_a_pool_of_frames(tmp_path):
    data = golden(tmp_path, events=10_000, pool=7, hit_fraction=0.5)
    assert len(data["raw"]) == len(data["truth/hit"]) == 7
    assert np.array_equal(data["events/frame"], np.arange(10_000) % 7)
    assert np.array_equal(data["events/hit"], data["truth/hit"][data["events/frame"]])
    assert set(np.diff(data["events/pulse_id"])) == {26}


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished") / "run"
    run(out, detector=TINY, panels=2, events=5, backend="cpu")
    return out


def verify(finished_run, path, status):
    return beamrig("verify", finished_run / "xtc", golden=path, status=status)


def test_file_made_by_hand_needs_only_the_datasets_and_the_version(tmp_path, finished_run):
    path = tmp_path / "by hand.h5"
    with h5py.File(finished_run / "golden.h5") as ours, h5py.File(path, "w") as file:
        file.attrs["format_version"] = 1
        file["raw"], file["calibrated"] = ours["raw"][()], ours["calibrated"][()].astype(">f4")
        for name, dtype in {"timestamp": "u8", "pulse_id": "i8", "frame": "i4", "hit": bool}.items():
            file[f"events/{name}"] = ours[f"events/{name}"][()].astype(dtype)
    verify(finished_run, path, 0)
    with h5py.File(path, "r+") as file:
        file["calibrated"][4, 1, 36, 130] += 10
    verify(finished_run, path, 1)


def replace(name, change):
    def damage(file):
        file[name] = change(file.pop(name)[()])

    return damage


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda file: file.attrs.pop("format_version"), "not a golden file"),
        (
            lambda file: file.attrs.create("format_version", 4),
            "version 4, but this beamrig reads only versions 1 to 3",
        ),
        (lambda file: file.attrs.create("format_version", "one"), "'format_version' must hold 1 number"),
        (lambda file: file.attrs.create("complete", 0), "incomplete"),
        (lambda file: file.attrs.pop("triggers"), "'triggers'"),
        (lambda file: file.attrs.create("settings", "[]"), "'settings' must hold a JSON object"),
        (lambda file: file.attrs.create("tile_shape", [65, 1, 1]), "gives 65 tiles"),
        (lambda file: file.pop("transitions/service"), "lacks /transitions/"),
        (lambda file: file.pop("events/pulse_id"), "no dataset /events/pulse_id"),
        (lambda file: file["raw"].resize(6, axis=0), "/raw: only 10 of its 12 chunks"),
        (
            lambda file: file["raw"].attrs.create("range_bits", 9),
            "/raw: its attributes describe no 16-bit word",
        ),
        (replace("raw", lambda raw: raw[:, 0]), "/raw: is uint16 (5, 37, 131), but must be"),
        (replace("calibrated", lambda kev: kev[:4]), "/calibrated: has shape (4, 2, 37, 131), but /raw"),
        (replace("events/hit", lambda hit: hit[:4]), "/events/hit: has shape (4), but /events/timestamp"),
        (replace("events/timestamp", lambda time: time.astype(float)), "/events/timestamp: is float64"),
        (replace("events/frame", lambda frame: frame + 1), "event 4 names frame 5, but /raw has 5 frames"),
        (replace("events/frame", lambda frame: frame.astype(int) - 1), "event 0 names frame -1"),
    ],
)
def test_unfit_golden_file_is_refused(tmp_path, finished_run, damage, expected):
    path = shutil.copy(finished_run / "golden.h5", tmp_path / "unfit.h5")
    with h5py.File(path, "r+") as file:
        damage(file)
    message = verify(finished_run, path, 2).stderr
    assert str(path) in message
    assert expected in message
