"""Frames in keV or photons become raw words that calibrate to them."""

import json

import h5py
import numpy as np
import pytest
from golden_data import TINY, TINY_PANEL, golden, refusal, write_h5
from rig import beamrig, run

ROWS, COLS = TINY_PANEL
COUNTS = np.random.default_rng(5).poisson(2, (5, 50, 150))
HALF_STEP = 0.5 / (0.5 * 0.9)  # keV, in the coarsest range of tiny.yaml


def untiled(panels, rows=50, cols=150):
    across = -(-cols // COLS)
    grid = panels.reshape(*panels.shape[:-3], -1, across, ROWS, COLS).swapaxes(-2, -3)
    return grid.reshape(*panels.shape[:-3], -1, across * COLS)[..., :rows, :cols]


def replayed(folder, path, **options):
    data = golden(folder, replay=path, **options)
    return untiled(data["calibrated"]), untiled(data["constants/mask"]), json.loads(data["@replay_report"])


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f8", "u1", ">u2", "i2", "<u4", "i8"])
@pytest.mark.parametrize("container", ["npy", "h5"])
def test_photons_of_any_type_come_back_and_their_markers_are_masked(tmp_path, dtype, container):
    values = COUNTS.astype(dtype)
    kind = values.dtype.kind
    values[:, 40, 100:] = (
        np.nan if kind == "f" else np.iinfo(dtype).max if kind == "u" else np.iinfo(dtype).min
    )
    np.save(tmp_path / "f.npy", values)
    write_h5(tmp_path / "f.h5", data=values)
    kev, good, report = replayed(tmp_path, tmp_path / f"f.{container}", units="Photons", photon_energy=12)
    assert np.array_equal(np.argwhere(good == 0), [(40, col) for col in range(100, 150)])
    assert np.abs(kev - 12 * COUNTS * good).max() == pytest.approx(report["largest_rounding_kev"], abs=2e-3)
    assert report["largest_rounding_kev"] < HALF_STEP
    counts = [report[f"{name}_pixels"] for name in ("masked", "padding", "clipped", "marked")]
    assert counts == [50, 4 * ROWS * COLS - 50 * 150, 0, 0]
    assert report["tiles"] == [2, 2]
    assert [caution.split(",")[0] for caution in report["cautions"]] == ["61% of the pixels are padding"]


def test_each_value_takes_its_range_and_clipped_ones_are_counted(tmp_path):
    values = np.zeros((2, *TINY_PANEL), "f4")
    values[1, 0, :7] = [-3, 24, 26, 46, 1e6, -1e3, np.inf]
    data = golden(tmp_path, replay=write_h5(tmp_path / "f.h5", data=values), events=7)
    assert list(data["raw"][1, 0, 0, :7] >> 14) == [0, 0, 1, 3, 3, 0, 2]
    assert list(data["raw"][1, 0, 0, 4:6] & 0x3FFF) == [0, 0]
    assert data["calibrated"][1, 0, 0, :4] == pytest.approx(values[1, 0, :4], abs=HALF_STEP)
    report = json.loads(data["@replay_report"])
    assert (report["clipped_pixels"], report["marked_pixels"], report["masked_pixels"]) == (2, 1, 0)
    assert (report["units"], report["units_assumed"]) == ("keV", True)


@pytest.mark.parametrize(("mean", "noise"), [(5, 0), (5, 0.1), (0.02, 0), (0.02, 0.1)])
def test_photons_without_a_unit_do_not_pass_for_kev(tmp_path, mean, noise):
    random = np.random.default_rng(1)
    photons = (random.poisson(mean, COUNTS.shape) + random.normal(0, noise, COUNTS.shape)).astype("f4")
    path = write_h5(tmp_path / "f.h5", data=photons)
    said = refusal(tmp_path, replay=path, photon_energy=9.5)
    assert "f.h5" in said and "give --units" in said
    assert replayed(tmp_path, path, photon_energy=9.5, units="keV")[2]["units"] == "keV"
    assert replayed(tmp_path, write_h5(path, data=photons * 9.5), photon_energy=9.5)[2]["units"] == "keV"


def test_the_pipeline_masks_them_too_and_the_summary_counts(tmp_path, backend):
    values = COUNTS.astype("i4")
    values[:, 7], values[:, 8, :9], values[2, 9, :3] = -1, -2, 10**6
    source = {"detector": TINY, "replay": write_h5(tmp_path / "f.h5", data=values), "backend": backend}
    summary = beamrig("run", "--no-report", codec="calib", out=tmp_path / "out", **source).stdout
    for part in ("159 masked as gaps or bad", "3 clipped", "taken to be photons", "taken to be 9.5 keV"):
        assert part in summary
    assert "calibration is nominal" not in summary
    beamrig("export", tmp_path / "out" / "xtc", out=tmp_path / "e.h5")
    with h5py.File(tmp_path / "e.h5") as file:
        assert not untiled(file["entry/data/data"][()])[values < 0].any()


def test_users_constants_and_mask_are_kept(tmp_path):
    planes, mask = np.ones((3, 4, *TINY_PANEL)), np.ones((4, *TINY_PANEL))
    mask[0, 0, 0] = 0
    constants = write_h5(
        tmp_path / "c.h5", pedestals=90 * planes, pixel_offset=10 * planes, pixel_gain=4 * planes, mask=mask
    )
    source = {"replay": write_h5(tmp_path / "f.h5", data=COUNTS / 4), "constants": constants}
    kev, good, _ = replayed(tmp_path, source["replay"], constants=constants)
    assert good.sum() == good.size - 1
    assert np.array_equal(kev, COUNTS / 4 * good)
    assert run(tmp_path / "out", detector=TINY, backend="cpu", **source)["verdict"] == "pass"


def cxi(file, bad):
    file["entry_1/instrument_1/detector_1/data"] = np.float32(COUNTS)
    file["entry_1/data_1/data"] = file["entry_1/instrument_1/detector_1/data"]
    file["entry_1/data_1/mask"] = np.broadcast_to(bad, COUNTS.shape).astype("u2") << 9
    file["entry_1/result_1/peakXPosRaw"] = np.zeros((50, 2048), "f4")
    file["LCLS/photon_energy_eV"] = np.full(5, 8000.0)
    return 8


def nxmx(file, bad):
    file["entry/data/data"] = np.uint32(COUNTS)
    file["entry/instrument/detector/pixel_mask"] = np.uint32(bad) << 15
    file["entry/instrument/beam/incident_wavelength"] = 1.239842
    return 10


def smalldata(file, bad):
    file["epix/full_area"] = np.float32(COUNTS).reshape(5, 2, 25, 150)
    file["UserDataCfg/epix/mask"] = ~bad.reshape(2, 25, 150)
    file["UserDataCfg/epix/ped"] = file["Sums/epix_calib"] = np.ones((2, 25, 150))
    file["epix/azav"] = np.ones((5, 1, 300))
    return 9.5


@pytest.mark.parametrize("layout", [cxi, nxmx, smalldata])
def test_layouts_give_their_frames_mask_and_photon_energy(tmp_path, layout):
    bad = COUNTS[0] > 5
    with h5py.File(tmp_path / "f.cxi", "w") as file:
        photon = layout(file, bad)
    kev, good, report = replayed(tmp_path, tmp_path / "f.cxi", units="photons")
    assert np.array_equal(good, ~bad)
    assert kev == pytest.approx(photon * COUNTS * good, abs=HALF_STEP)
    assert report["photon_kev_assumed"] == (layout is smalldata)


def test_gaps_of_a_virtual_dataset_are_masked(tmp_path):
    layout = h5py.VirtualLayout(COUNTS.shape, "u4")
    layout[:, :45] = h5py.VirtualSource(
        write_h5(tmp_path / "part.h5", data=COUNTS[:, :45]), "data", (5, 45, 150)
    )
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_virtual_dataset("data", layout, fillvalue=2**32 - 1)
    _, good, _ = replayed(tmp_path, tmp_path / "f.h5")
    assert good[:45].all()
    assert not good[45:].any()


def test_kev_takes_the_calibrated_frames_beside_raw_ones(tmp_path):
    first = golden(tmp_path, events=2)
    earlier = (tmp_path / "golden.h5").rename(tmp_path / "earlier.h5")
    again = golden(tmp_path, replay=earlier, units="kev")
    assert json.loads(again["@replay_report"])["dataset"] == "/calibrated"
    assert again["calibrated"] == pytest.approx(first["calibrated"], abs=HALF_STEP)


def test_nothing_to_compare_is_refused_and_leaves_no_run(tmp_path):
    path = write_h5(tmp_path / "f.h5", data=np.full((9, 9), np.nan))
    assert "every pixel" in beamrig("run", detector=TINY, replay=path, out=tmp_path / "out", status=2).stderr
    assert not list((tmp_path / "out").iterdir())
    assert "units is for a replay" in refusal(tmp_path, units="keV")
