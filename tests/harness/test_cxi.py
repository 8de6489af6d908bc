"""`export` to CXI, read by CrystFEL's conventions, and by CrystFEL itself where it is on PATH."""

import re
import shutil
import subprocess

import h5py
import numpy as np
import pytest
from golden_data import TINY, golden, write_h5
from rig import beamrig, run

HITS = {"detector": TINY, "panels": 4, "events": 8, "hit_fraction": 0.6, "backend": "cpu"}
ROWS, COLS = 37, 131
BEAM = {"detector": TINY, "distance": 80, "photon_energy": 12, "beam_pixel": "10,-20"}


def export(folder, name="hits.cxi", **options):
    return beamrig("export", folder / "xtc", out=folder / name, force=True, **options)


def peaks_of(path):
    """Event, row, column, intensity and snr of each."""
    with h5py.File(path) as file:
        result = file["entry_1/result_1"]
        columns = [result[f"peak{name}"][:] for name in ("YPosRaw", "XPosRaw", "TotalIntensity", "SNR")]
        return [
            (event, *(column[event, at] for column in columns))
            for event, count in enumerate(result["nPeaks"])
            for at in range(count)
        ]


def geometry_of(path):
    return dict(re.findall(r"^(\S+) = (\S+)", path.read_text(), re.MULTILINE))


def q_of(geometry, panel, row, col):
    """In 1/angstrom, with a pixel's centre half a pixel from its corner."""
    x = (float(geometry[f"p{panel}/corner_x"]) + col + 0.5) / float(geometry["res"])
    y = (float(geometry[f"p{panel}/corner_y"]) + row + 0.5) / float(geometry["res"])
    angle = np.arctan2(np.hypot(x, y), float(geometry["clen"]))
    return 4 * np.pi * np.sin(angle / 2) * float(geometry["photon_energy"]) / 12398.42


@pytest.fixture(scope="module")
def hits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hits")
    nominal = golden(folder, panels=4, events=1)
    constants = write_h5(
        folder / "constants.h5",
        mask=np.uint8(np.random.default_rng(1).random((4, ROWS, COLS)) > 0.002),
        **{name: nominal[f"constants/{name}"] for name in ("pedestals", "pixel_gain")},
    )
    run(
        folder / "run",
        constants=constants,
        trigger="peaks",
        threshold=2,
        codec="calib",
        fault="truncate@1",
        **HITS,
    )
    folder /= "run"
    export(folder, "frames.h5")
    assert "that the pipeline listed" in export(folder).stdout
    return folder


def test_frames_and_peaks_are_those_of_the_hdf5_file(hits):
    with h5py.File(hits / "frames.h5") as plain, h5py.File(hits / "hits.cxi") as cxi:
        assert np.array_equal(
            cxi["entry_1/data_1/data"], plain["entry/data/data"][:].reshape(-1, 4 * ROWS, COLS)
        )
        assert np.array_equal(cxi["entry_1/data_1/timestamp"], plain["entry/data/timestamp"])
        assert list(cxi["entry_1/left_out/event"]) == [1]
        peaks = {name: column[:] for name, column in plain["entry/peaks"].items()}
    assert peaks["panel"].max() > 0
    peaks["row"] += ROWS * peaks["panel"]
    assert peaks_of(hits / "hits.cxi") == list(
        zip(*(peaks[key] for key in ("event", "row", "col", "intensity", "snr")), strict=True)
    )


def test_the_geometry_gives_the_scenes_q_and_mask(hits):
    geometry = geometry_of(hits / "hits.geom")
    with h5py.File(hits / "golden.h5") as truth, h5py.File(hits / "hits.cxi") as cxi:
        assert np.array_equal(cxi[geometry["mask0_data"]], truth["constants/mask"][:].reshape(-1, COLS))
        for panel, q in enumerate(truth["geometry/q"]):
            assert np.allclose(q_of(geometry, panel, *np.indices(q.shape)), q, rtol=1e-6)
            assert geometry[f"p{panel}/min_ss"] == str(panel * ROWS)


def test_a_run_without_peak_lists_gets_the_triggers(hits, tmp_path):
    run(tmp_path, constants=hits.parent / "constants.h5", codec="calib", **HITS)
    assert "found in the decoded frames" in export(tmp_path).stdout
    found = peaks_of(tmp_path / "hits.cxi")
    assert {peak[1:] for peak in peaks_of(hits / "hits.cxi")} <= {peak[1:] for peak in found}
    export(tmp_path, peak_snr=20)
    assert 0 < len(peaks_of(tmp_path / "hits.cxi")) < len(found)


def test_without_golden_data_the_options_give_the_geometry(hits, tmp_path):
    shutil.copytree(hits / "xtc", tmp_path / "xtc")
    assert "no geometry file was written" in export(tmp_path).stderr
    assert not (tmp_path / "hits.geom").exists()
    export(tmp_path, **BEAM)
    geometry = geometry_of(tmp_path / "hits.geom")
    assert (geometry["clen"], geometry["photon_energy"]) == ("0.08", "12000")
    assert q_of(geometry, 0, 10, -20) == 0


def test_a_users_geometry_file_is_replaced_only_by_force(hits):
    (hits / "mine.geom").write_text("refined")
    assert "mine.geom exists" in beamrig("export", hits / "xtc", out=hits / "mine.CXI", status=2).stderr
    assert (hits / "mine.geom").read_text() == "refined"
    assert not (hits / "mine.CXI").exists()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("no.h5", {"distance": 80}, "--distance is for CXI"),
        ("no.cxi", {"distance": 80}, "also needs --detector"),
        ("no.cxi", {"peak_snr": 3}, "this one has its own"),
    ],
)
def test_options_that_would_do_nothing_are_refused(hits, name, options, message):
    assert message in export(hits, name, status=2, **options).stderr


def test_raw_words_and_another_runs_golden_data_are_refused(hits, tmp_path):
    run(tmp_path, codec="lossless", detector=TINY, events=1)
    assert "lossless holds raw words" in export(tmp_path, status=2).stderr
    assert (
        "and this run's (4, 37, 131)"
        in export(hits, "no.cxi", golden=tmp_path / "golden.h5", status=2).stderr
    )


@pytest.mark.skipif(not shutil.which("indexamajig"), reason="CrystFEL is not on PATH")
def test_crystfel_reads_every_peak_at_its_resolution(hits):
    (hits / "files.lst").write_text("hits.cxi\n")
    words = "indexamajig -i files.lst -g hits.geom -o hits.stream --peaks=cxi --indexing=none --no-revalidate"
    subprocess.run(words.split(), cwd=hits, check=True, timeout=120)
    lines = re.findall(
        r"^ *([\d.]+) +([\d.]+) +([\d.]+) +([-\d.]+) +p(\d)$", (hits / "hits.stream").read_text(), re.M
    )
    found, ours = np.array(lines, float), np.array(peaks_of(hits / "hits.cxi"))
    with h5py.File(hits / "golden.h5") as truth:
        q = truth["geometry/q"][:].reshape(-1, COLS)[ours[:, 1].astype(int), ours[:, 2].astype(int)]
    expected = [ours[:, 2] + 0.5, ours[:, 1] + 0.5, 10 * q / (2 * np.pi), ours[:, 3], ours[:, 1] // ROWS]
    assert np.allclose(found, np.transpose(expected), rtol=0, atol=0.0051)


def test_the_advice_for_lossless_words_leads_to_cxi(tmp_path):
    """The tables that describe the panel must not be taken for images of another type."""
    words, calibrated = tmp_path / "words", tmp_path / "calibrated"
    run(words, codec="lossless", detector=TINY, events=2)
    assert "export them as HDF5" in export(words, status=2).stderr
    refusal = beamrig("run", replay=words / "xtc", detector=TINY, out=calibrated, status=2).stderr
    assert "from the file of `beamrig export`" in refusal
    export(words, "words.h5")
    run(calibrated, replay=words / "words.h5", detector=TINY, constants=words / "golden.h5", codec="calib")
    export(calibrated)
