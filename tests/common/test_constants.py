"""Constants from users' folders and darks, and geometry from their files."""

import io
import json

import h5py
import numpy as np
import pytest
from golden_data import TINY, TINY_PANEL, as_saved_on_windows, golden, random_words, refusal, write_h5
from rig import beamrig, run

PEDESTALS = random_words(3, 2, *TINY_PANEL) / 8
GAINS = PEDESTALS[::-1] / 64 + 1
STATUS = np.uint64(PEDESTALS < 50) << np.uint64(40)


def text_of(array, shaped=True):
    out = io.StringIO()
    np.savetxt(out, array.reshape(-1, array.shape[-1]), "%.17g")
    return (
        "".join(f"# DIM:{axis}  {length}\n" for axis, length in enumerate(array.shape) if shaped)
        + out.getvalue()
    )


def whole_npy(folder):
    np.save(folder / "pedestals.npy", np.asfortranarray(PEDESTALS))
    np.save(folder / "pixel_gain.npy", GAINS.astype(">f4"))
    np.save(folder / "pixel_status.npy", STATUS)
    np.save(folder / "pixel_rms.npy", np.zeros(3))


def text_from_windows(folder):
    (folder / "PEDESTALS.TXT").write_bytes(as_saved_on_windows(text_of(PEDESTALS).lower()))
    (folder / "Pixel-Gain (copy).data").write_bytes(as_saved_on_windows(text_of(GAINS, shaped=False)))
    (folder / "pixel_mask.txt").write_text(text_of(~STATUS.any(axis=0)).rstrip())


def subfolders(folder):
    for name, array in {"pedestals": PEDESTALS, "pixel_gain": GAINS, "pixel_status": STATUS}.items():
        (folder / name).mkdir()
        (folder / name / "0-end.data").write_text(text_of(array))
        (folder / name / "HISTORY").write_text("copied")


def by_panel_and_range(folder):
    for plane, panel in np.ndindex(3, 2):
        for name, array in {"pedestals": PEDESTALS, "pixel_status": STATUS}.items():
            path = folder / f"tiny_000001-s{panel:02}-20250203095124-exp-r0007-{name}-range{plane}.data"
            path.write_text(text_of(array[plane, panel]))
    GAINS[:, 0].tofile(folder / "s00-gainMaps_M100.bin")
    GAINS[:, 1].tofile(folder / "gainMaps_M99_s01.bin")


def swissfel(folder):
    def stacked(planes):
        return np.concatenate([planes, planes[:1]]).reshape(4, -1, TINY_PANEL[1])

    write_h5(folder / "gains.h5", gains=stacked(GAINS))
    write_h5(folder / "dark.res.h5", gains=stacked(PEDESTALS), pixel_mask=np.vstack(STATUS.any(axis=0)))


@pytest.mark.parametrize("fill", [whole_npy, text_from_windows, subfolders, by_panel_and_range, swissfel])
def test_every_form_of_folder_gives_the_same_constants(tmp_path, fill):
    folder = tmp_path / "étalonnage 2"
    folder.mkdir()
    fill(folder)
    data = golden(tmp_path, scene="dark", events=1, panels=2, constants=folder)
    assert np.array_equal(data["constants/pedestals"], PEDESTALS)
    assert np.array_equal(data["constants/pixel_gain"], GAINS)
    assert np.array_equal(data["constants/mask"], ~STATUS.any(axis=0))
    summary = beamrig("constants", detector=TINY, panels=2, constants=folder, out=tmp_path / "c.h5").stdout
    assert "nominal" not in summary


def test_modules_that_do_not_name_their_panels_are_refused(tmp_path):
    GAINS[:, 0].tofile(tmp_path / "gainMaps_M99.bin")
    data = golden(tmp_path, scene="dark", events=1, constants=tmp_path / "gainMaps_M99.bin")
    assert np.array_equal(data["constants/pixel_gain"][:, 0], GAINS[:, 0])
    GAINS[:, 1].tofile(tmp_path / "gainMaps_M100.bin")
    message = refusal(tmp_path, panels=2, constants=tmp_path)
    assert "gainMaps_M99.bin: it is of one panel, and its name does not say of which of the 2" in message


HALF = np.arange(TINY_PANEL[1]) % 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"mask": 0 * STATUS[0]}, "all are masked"),
        ({"pixel_status": 1 + 0 * STATUS}, "all are masked"),
        ({"pixel_gain": 0 * GAINS}, "has a gain of 0"),
        ({"pixel_gain": np.inf * GAINS}, "not finite"),
        ({"pedestals": np.nan * PEDESTALS}, "not finite"),
        ({"pixel_offset": np.nan * PEDESTALS}, "not finite"),
        ({"pixel_gain": HALF * GAINS, "mask": 1 - HALF + 0 * STATUS[0]}, "each is masked, has a gain of 0"),
    ],
)
def test_constants_without_a_live_pixel_are_refused(tmp_path, changes, cause):
    path = write_h5(tmp_path / "dead.h5", **{"pedestals": PEDESTALS, "pixel_gain": GAINS} | changes)
    message = refusal(tmp_path, panels=2, constants=path)
    assert "dead.h5: no pixel is live" in message
    assert cause in message


GOOD = text_of(PEDESTALS[:, 0])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"notes.txt": "1 2"}, "found no constants"),
        ({"pedestals.txt": ""}, "pedestals.txt: holds no numbers"),
        (
            {"pedestals.txt": "# a\n\n1 2\n3,5 4"},
            "pedestals.txt: line 4: '3,5' is not a number; write decimals",
        ),
        ({"pedestals.txt": "1 2\n3\n"}, "line 2: 1 numbers, where the lines above have 2"),
        ({"pedestals.txt": "# SHAPE (99999999999,99999999999)\n1"}, "but it holds 1 numbers"),
        ({"pedestals.txt": "0 " * 50000}, "more than the 38776 numbers"),
        ({"pedestals.txt": text_of(PEDESTALS)}, "has shape (3, 2, 37, 131), but"),
        ({"pedestals.txt": text_of(PEDESTALS[:, 0].transpose(0, 2, 1))}, "has shape (3, 131, 37), but"),
        ({"pedestals-s01.txt": GOOD}, "is for panel 1"),
        (
            {"pedestals-new.txt": GOOD, "pedestals-old.txt": GOOD},
            "old.txt: an earlier file gives the same pedestals",
        ),
        ({"mask.txt": text_of(np.full(TINY_PANEL, 2))}, "row 0, column 0 holds 2"),
        ({"gainMaps_M001.bin": "short"}, "has 5 bytes, but one panel of tiny needs float64 (3, 37, 131)"),
    ],
    ids=range(12),
)
def test_unfit_files_are_named(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert expected in refusal(tmp_path, constants=tmp_path)


def test_a_panel_without_constants_is_named(tmp_path):
    (tmp_path / "pedestals-s00.txt").write_text(GOOD)
    assert "no file gives the pedestals of panel 1" in refusal(tmp_path, panels=2, constants=tmp_path)


def test_a_detectors_ranges_pick_their_planes_of_psanas(tmp_path):
    planes = np.arange(7, dtype="f4").reshape(7, 1, 1, 1) * np.ones((352, 384), "f4")
    np.save(tmp_path / "pedestals.npy", planes)
    data = golden(tmp_path, "epix10ka", scene="dark", events=1, constants=tmp_path)
    assert list(data["constants/pedestals"][:, 0, 9, 9]) == [3, 5]


def test_real_pedestals_calibrate_a_real_frame_as_upstream_does(samples, tmp_path):
    frames = samples / "frames"
    for name in ("G0", "G1", "G2"):
        (tmp_path / f"mod5_pede{name}.bin").symlink_to(frames / f"mod5_pede{name}.bin")
    data = golden(tmp_path, "jungfrau", replay=frames / "mod5_raw0.bin", constants=tmp_path)
    photons = np.fromfile(frames / "mod5_conv0.bin", "f4")
    lit = (photons > 0.5) & (data["raw"].ravel() != 0xC000)
    error = np.abs(data["calibrated"].ravel()[lit] / 12.4 / photons[lit] - 1)
    assert np.percentile(error, [50, 99]) == pytest.approx([0.019, 0.066], abs=0.001)
    assert "nominal in part (gains)" in json.loads(data["@replay_report"])["cautions"][0]


def test_a_dark_run_gives_constants_that_say_what_is_still_nominal(tmp_path):
    run(tmp_path / "dark", detector=TINY, scene="dark", codec="raw", events=40, backend="cpu")
    GAINS[:, 0].tofile(tmp_path / "gainMaps_M001.bin")
    darks, made = tmp_path / "dark" / "xtc", tmp_path / "c.h5"
    summary = beamrig(
        "constants", detector=TINY, from_darks=darks, constants=tmp_path / "gainMaps_M001.bin", out=made
    )
    assert "nominal pedestals of range1, range2\n" in summary.stdout
    with h5py.File(made) as file, h5py.File(tmp_path / "dark" / "golden.h5") as truth:
        assert np.std(file["pedestals"][0] - truth["constants/pedestals"][0]) < 1.3 * 12 / np.sqrt(40)
        assert np.array_equal(file["pixel_gain"], GAINS[:, :1])
        assert 0 < np.mean(file["mask"][()] == 0) < 0.01
    replay = run(tmp_path / "again", detector=TINY, replay=darks, constants=made, backend="cpu")["replay"]
    assert replay["nominal_calibration"]
    assert "nominal in part (pedestals of range1, range2)" in replay["cautions"][0]


def test_complete_constants_bring_no_caution(tmp_path):
    whole_npy(tmp_path)
    np.save(tmp_path / "f.npy", random_words(2, 2, *TINY_PANEL))
    result = run(tmp_path / "out", detector=TINY, replay=tmp_path / "f.npy", constants=tmp_path)
    assert (result["replay"]["nominal_calibration"], result["replay"]["cautions"]) == (False, [])
    assert str(tmp_path / "pedestals.npy") in [file["path"] for file in result["provenance"]["inputs"]]


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        (np.ones((2, *TINY_PANEL), "u2"), "need 3 whole frames or more in one gain range, not 2"),
        (random_words(9, *TINY_PANEL), "in one gain range, not 0"),
        (np.ones((9, *TINY_PANEL), "f4"), "darks are raw words"),
    ],
)
def test_unfit_darks_are_refused_and_kept(tmp_path, frames, expected):
    path = write_h5(tmp_path / "darks.h5", data=frames)
    darks = {"detector": TINY, "from_darks": path, "status": 2}
    assert expected in beamrig("constants", out=tmp_path / "c.h5", **darks).stderr
    assert not (tmp_path / "c.h5").exists()
    assert "is an input" in beamrig("constants", out=path, force=True, **darks).stderr


CRYSTFEL = """photon_energy = 9300 eV ; of the run
clen = 80 mm
res = 10000
dim0 = %
dim1 = ss
dim2 = fs
rigid_group_all = a,b
a/min_fs = 0
a/max_fs = 149
a/min_ss = 0
a/max_ss = 29
a/corner_x = -70.5
a/corner_y = 12
a/fs = +1.0x -0.0y
a/ss = y
b/min_fs=10
b/max_fs=149
b/min_ss=30
b/max_ss=49
b/corner_x=5
b/corner_y=-8
b/coffset=0.002
b/fs=-0.6x -0.8y
b/ss=0x + 0.6y + 0.8z
"""
PSANA = "CAMERA 0 MTRX:V2:50:150:100:100 0 300 9000 0 0 0 0 0 0 1\nIP 0 CAMERA 0 0 0 80000 90 0 0 0 0 0\n"


def placed(folder, content, **options):
    np.save(folder / "f.npy", np.random.default_rng(2).poisson(3, (8, 50, 150)))
    (folder / "géo 1.txt").write_bytes(content)
    return {"replay": folder / "f.npy", "geometry": folder / "géo 1.txt", **options}


@pytest.mark.parametrize("distance", [{}, {"distance": 200}])
def test_crystfel_panels_are_placed_across_the_tiles(tmp_path, distance):
    at = np.full((74, 262, 3), np.nan)
    ss, fs = np.indices((30, 150, 1))[:2] + 0.5
    at[:30, :150] = (-70.5, 12, 800) + fs * (1, 0, 0) + ss * (0, 1, 0)
    at[30:50, 10:150] = ((5, -8, 820) + fs * (-0.6, -0.8, 0) + ss * (0, 0.6, 0.8))[:20, :140]
    if distance:
        at[..., 2] += 2000 - np.nanmean(at[..., 2])
    q = 4 * np.pi * np.sin(np.arctan2(np.hypot(at[..., 0], at[..., 1]), at[..., 2]) / 2) * 9.3 / 12.39842
    data = golden(tmp_path, **placed(tmp_path, CRYSTFEL.encode(), **distance))
    tiles = q.reshape(2, 37, 2, 131).swapaxes(1, 2).reshape(4, 37, 131)
    assert np.allclose(data["geometry/q"], tiles, rtol=1e-5, equal_nan=True)
    assert data["@photon_kev"] == pytest.approx(9.3)
    assert json.loads(data["@replay_report"])["unplaced_pixels"] == 20 * 10


@pytest.mark.parametrize("text", [CRYSTFEL, PSANA], ids=["CrystFEL", "psana"])
def test_a_geometry_reaches_the_metrics_however_it_was_saved(tmp_path, text):
    curves = []
    for content in (text.encode(), as_saved_on_windows(text.swapcase())):
        source = placed(tmp_path, content, photon_energy=9)
        result = run(tmp_path / "out", detector=TINY, backend="cpu", force=True, **source)
        curves.append(result["fidelity"]["curves"]["iq"])
    assert curves[0] == curves[1]
    assert result["metrics"]["iq_error"]["value"] is not None
    # Three photons of 9 keV, and more where a tilted panel's solid angle is divided out.
    assert min(curves[0]["original"]) == pytest.approx(27, rel=0.1)


def test_a_beam_pixel_places_a_whole_image(tmp_path):
    beam = {"photon_energy": 9, "distance": 80, "beam_pixel": "40,140"}
    q = golden(tmp_path, replay=placed(tmp_path, b"")["replay"], **beam)["geometry/q"]
    assert np.argwhere(q < 1e-6).tolist() == [[3, 3, 9]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "holds no geometry"),
        ("x" * 5000, "line 1: a geometry is text"),
        (CRYSTFEL.replace("80 mm", "/LCLS/detector_1/EncoderValue"), "give --distance"),
        (CRYSTFEL.replace("9300 eV", "/LCLS/photon_energy_eV"), "give --photon-energy"),
        (CRYSTFEL.replace("-70.5", "-70,5"), "line 12: the comma"),
        (CRYSTFEL.replace("ss = y", "ss = 1"), "line 15: '1' is no direction"),
        (CRYSTFEL.replace("b/corner_y", "b/corner"), "panel b has no corner_y"),
        (CRYSTFEL.replace("min_ss=30", "min_ss=29"), "row 29, column 10 twice"),
        (CRYSTFEL.replace("max_ss=49", "max_ss=2000000000"), "a frame's images make 50 x 150"),
        (PSANA.replace(" 300", ""), "line 1: expected psana's 13 fields"),
        (PSANA.replace("MTRX", "OTHER"), "is no known segment"),
        (PSANA + "CAMERA 0 IP 0 0 0 0 0 0 0 0 0 0", "its own ancestor"),
    ],
    ids=range(12),
)
def test_an_unfit_geometry_is_named(tmp_path, text, expected):
    message = refusal(tmp_path, **placed(tmp_path, text.encode()))
    assert "géo 1.txt" in message
    assert expected in message
