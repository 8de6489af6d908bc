"""`dither` in whole runs, and the hash sink's sample. test_codecs.py has its streams."""

import shutil

import h5py
import numpy as np
import pytest
import xtc
from codec_cases import dither_of
from frozen import BOUND, V1, v1_energies
from golden_data import TINY
from rig import FIXTURES, beamrig, run
from verify_case import Case, record

STEP = 3 * 1.96875
SMALL = {"detector": TINY, "panels": 3, "codec": "dither"}
VETOING = {
    "panels": 2,
    "events": 6,
    "hit_fraction": 0.5,
    "trigger": "peaks",
    "prescale": 5,
    "codec": "dither",
}


def exported(folder, into):
    beamrig("export", folder, out=into / "frames.h5")
    with h5py.File(into / "frames.h5") as file:
        return file["entry/data/data"][:], file["entry/data/timestamp"][:]


def frames_of_run(out, **options):
    run(out, **options)
    return exported(out / "xtc", out)


def test_one_frame_sent_many_times_averages_to_itself(tmp_path, backend):
    frames, timestamps = frames_of_run(tmp_path, backend=backend, events=100, pool=1, **SMALL)
    with h5py.File(tmp_path / "golden.h5") as golden:
        errors = np.float64(frames) - golden["calibrated"][0]
    assert errors.mean(axis=0).std() == pytest.approx(STEP / 12**0.5 / 10, rel=0.03)
    assert abs(np.corrcoef(errors[:, 0].ravel(), errors[:, 1].ravel())[0, 1]) < 4 / errors[:, 0].size ** 0.5
    values = frames[7, 2].ravel()[:2048]
    bins = values / STEP + dither_of(values.size, int(timestamps[7]), panel=2)
    assert np.abs(bins - np.rint(bins)).max() < 0.01


@pytest.fixture(scope="module")
def one_by_one(tmp_path_factory):
    frames, _ = frames_of_run(tmp_path_factory.mktemp("one"), backend="cpu", batch=1, **VETOING)
    assert 2 < len(frames) < VETOING["events"]
    return frames


def test_batches_do_not_change_the_dither(one_by_one, tmp_path, backend):
    np.testing.assert_array_equal(frames_of_run(tmp_path, backend=backend, batch=4, **VETOING)[0], one_by_one)


@pytest.mark.usefixtures("_mpi")
def test_ranks_do_not_change_the_dither(one_by_one, tmp_path, backend):
    np.testing.assert_array_equal(frames_of_run(tmp_path, backend=backend, ranks=2, **VETOING)[0], one_by_one)


def test_the_stream_of_another_event_fails_although_it_keeps_the_bound(tmp_path):
    record(tmp_path, sink="file", events=3, pool=1, **SMALL)
    case = Case(tmp_path)
    case.events[2].root = case.events[0].root
    assert case.save().failures() == [("stream", 2)]
    assert "has the dither of panel 0 at time" in case.result["failures"][0]["message"]


@pytest.mark.parametrize(("events", "prescale", "sample"), [(20, 100, 20), (512, 2, 160)])
def test_the_hash_sink_says_how_many_events_it_sampled(tmp_path, backend, events, prescale, sample):
    options = {"events": events, "prescale": prescale, "pool": 4, "sink": "hash", "backend": backend}
    checked = run(tmp_path, **options, **SMALL)["checked"]
    assert checked["decoded"] == sample
    assert (checked["checksummed"], checked.get("header_only", 0)) == (0, events - checked["decoded"])


@pytest.fixture(scope="module")
def hashed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hashed")
    record(folder, sink="hash", events=128, pool=4, **SMALL)
    return folder


@pytest.fixture
def case(hashed, tmp_path):
    return Case(shutil.copytree(hashed, tmp_path / "case"))


def test_the_summary_tells_the_sample_from_the_rest(case):
    summary = beamrig("verify", case.xtc, golden=case.golden).stdout
    assert "64 events pixel by pixel (a seeded sample), 64 by their headers alone" in summary


def test_a_wrong_pixel_late_in_the_sample_fails(case):
    stored = xtc.read(case.distinct)
    stored[-1].blocks[1].data[32] ^= 0x40
    xtc.write(case.distinct, stored)
    assert [check for check, _ in case.failures()] == ["pixels", "checksum"]


def test_a_gap_in_the_sample_fails(case):
    xtc.write(case.distinct, xtc.read(case.distinct)[:-1])
    assert case.failures() == [("checksum", 127)]
    assert "a stretch of 4 events, none of which" in case.result["failures"][0]["message"]


def test_the_frozen_run_verifies_and_exports_its_known_values(tmp_path):
    frozen = FIXTURES / "formats" / "dither-v1"
    beamrig("verify", frozen, golden=V1 / "golden.h5")
    np.testing.assert_allclose(exported(frozen, tmp_path)[0], v1_energies(), rtol=0, atol=BOUND)
