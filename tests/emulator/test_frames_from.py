"""--frames-from FILE.py:FUNCTION: what a function gives arrives, and its faults are named."""

import json
import textwrap

import h5py
import numpy as np
import pytest
from golden_data import TINY, TINY_PANEL, golden, refusal, write_h5
from rig import beamrig, peak_memory, run

PREAMBLE = f"""
import itertools, os, sys, time
import numpy as np

def image(number):
    return np.random.default_rng(number).poisson(3, {TINY_PANEL}).astype("f4")

def frames():
"""


def source(folder, body):
    (folder / "my source.py").write_text(PREAMBLE + textwrap.indent(textwrap.dedent(body), "    "))
    return f"{folder}/my source.py:frames"


def image(number):
    return np.random.default_rng(number).poisson(3, TINY_PANEL).astype("f4")


SHOTS = """
    print("chatter")
    reused = image(0)
    for number in range(9):
        reused[:] = image(number)
        item = {"frame": reused, "timestamp": 2**63 + number, "shot": {"laser": number % 2, "i0": 1 + number}}
        if number == 0:
            item |= {"units": "photons", "photon_kev": 8, "good": np.indices(reused.shape)[0] != 3}
        yield None if number in (2, 8) else item
"""
PRESENT = [0, 1, 3, 4, 5, 6, 7]


def test_units_mask_times_and_shots_reach_the_export_and_only_the_flag_loads_code(tmp_path):
    place, out = source(tmp_path, SHOTS), tmp_path / "out"
    replay = run(out, detector=TINY, frames_from=place, codec="calib", backend="cpu")["replay"]
    assert (replay["frames"], replay["skipped_events"], replay["masked_pixels"]) == (7, 2, 131)
    beamrig("export", out / "xtc", out=tmp_path / "e.h5")
    with h5py.File(tmp_path / "e.h5") as file:
        error = file["entry/data/data"][:, 0] - [8 * image(number) for number in PRESENT]
        assert np.abs(np.delete(error, 3, axis=1)).max() < 1.1
    with h5py.File(out / "golden.h5") as file:
        assert file["source/timestamp"][()].tolist() == [2**63 + number for number in PRESENT]
        assert file["source/shot/i0"][()].tolist() == [1 + number for number in PRESENT]
    for words in (["rerun", out], ["golden", out / "scenario.yaml", "--out", tmp_path / "g.h5"]):
        assert "only the flag --frames-from loads" in beamrig(*words, status=2).stderr
    assert "SAME bytes" in beamrig("rerun", out, "--no-report", frames_from=place).stdout


def test_a_frame_without_readings_is_absent_and_what_it_said_holds(tmp_path):
    body = """
        yield {"frame": None, "units": "photons", "bad": np.indices(image(0).shape)[0] == 3}
        yield {"frame": image(1) * np.nan, "photon_kev": 2}
        yield image(2) - 3
        yield np.ma.array(image(3), mask=True)
        yield 0 * image(4)
        yield image(5)
    """
    data = golden(tmp_path, frames_from=source(tmp_path, body))
    assert data["source/event"].tolist() == [2, 5]
    assert np.flatnonzero(data["constants/mask"][0, :, 0] == 0).tolist() == [3]
    assert np.array_equal(data["input"][1, 0, 4:], 2 * image(5)[4:])
    sparse = golden(tmp_path, frames_from=source(tmp_path, "yield from [image(0), 0 * image(1)]"))
    assert sparse["source/event"].tolist() == [0, 1]


def test_leading_zeros_are_absent_if_the_frames_after_them_have_noise(tmp_path):
    body = "yield from [0 * image(0), None] * {} + [image(1) - {}, image(2)]"
    for noise, events in (3, [4, 5]), (0, [0, 2, 4, 5]):
        data = golden(tmp_path, frames_from=source(tmp_path, body.format(2, noise)))
        assert data["source/event"].tolist() == events
        assert np.array_equal(data["input"][-2, 0], image(1) - noise)
    assert "yield None for those" in refusal(tmp_path, frames_from=source(tmp_path, body.format(51, 3)))
    failing = source(tmp_path, "yield from [0 * image(0)] * 3; raise OSError('gone')")
    done = beamrig("run", detector=TINY, frames_from=failing, out=tmp_path / "out", status=2)
    assert "event 3: OSError: gone" in done.stderr


def test_a_source_may_read_in_a_pool_of_processes(tmp_path):
    body = """
        import multiprocessing
        with multiprocessing.get_context("fork").Pool(1) as pool:
            yield from pool.imap(image, range(3))
    """
    data = golden(tmp_path, frames_from=source(tmp_path, body))
    assert np.array_equal(data["input"][:, 0], [image(number) for number in range(3)])


def test_a_sweep_takes_a_function(tmp_path):
    options = {"detector": TINY, "codec": "lossless", "backend": "cpu", "out": tmp_path / "out"}
    beamrig("sweep", "--no-report", frames_from=source(tmp_path, SHOTS), status=None, **options)
    (path,) = (tmp_path / "out").glob("*/**/result.json")
    result = json.loads(path.read_text())
    assert (result["ledger"]["written"], result["max_error"]) == (7, 0)


def test_compare_matches_by_time_and_takes_the_shots_values(tmp_path):
    def compare(times, status=None, **options):
        frames = [image(number) for number in PRESENT[::-1]]
        reduced = write_h5(tmp_path / "reduced.h5", data=frames, timestamp=np.uint64(times))
        words = ["compare", reduced, "--no-report", "--force"]
        return beamrig(*words, frames_from=place, out=tmp_path / "out", status=status, **options)

    place, times = source(tmp_path, SHOTS), [2**63 + number for number in PRESENT[::-1]]
    compare(times, pump="laser", monitor="i0")
    result = json.loads((tmp_path / "out" / "result.json").read_text())
    assert (result["comparison"]["events"]["compared"], result["metrics"]["max_error"]["value"]) == (7, 0)
    assert "--pump: event 1 has 2" in compare(times, 2, pump="i0").stderr
    assert "'lazer' is neither a file nor a name" in compare(times, 2, pump="lazer").stderr
    source(tmp_path, "for n in range(7): yield {'frame': image(n), 'timestamp': 9 - n}")
    assert "do not rise" in compare(times, 2).stderr


def test_raw_words_find_their_detector_and_an_endless_source_stops_at_events(tmp_path):
    place = source(tmp_path, "for n in itertools.count(): yield np.full((352, 384), 2000 + n, '>u2')")
    beamrig("golden", frames_from=place, events=6, out=tmp_path / "g.h5")
    with h5py.File(tmp_path / "g.h5") as file:
        assert file["raw"][:, 0, 351, 383].tolist() == list(range(2000, 2006))


FAULTS = {
    "raise OSError('disk\\non fire')": "OSError: disk on fire",
    "sys.exit(0)": "SystemExit: 0",
    "os.abort()": "Python was killed by SIGABRT",
    "yield image(5).T": "its shape changes from (37, 131) to (131, 37)",
    "yield image(5).astype('u2')": "its type changes from float32 to uint16",
    "yield {'frame': image(5), 'units': 'photons'}": "its units change",
    "yield {'frame': image(5), 'mask': image(5) > 0}": "'mask' does not say which pixels it marks",
    "yield {'frame': image(5), 'bad': image(5).T}": "'bad' is float32 (131, 37), but the frame is (37, 131)",
    "yield {'frame': image(5), 'timestamp': 1.5}": "its timestamp is 1.5",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_with_its_event(tmp_path, fault):
    place = source(tmp_path, f"yield from map(image, range(5))\n{fault}")
    done = beamrig("run", detector=TINY, frames_from=place, out=tmp_path / "out", status=2)
    assert f"{place}: event 5: {FAULTS[fault]}" in done.stderr.splitlines()[-1]
    assert not (tmp_path / "out").exists()
    if "raise" in fault:
        assert 'my source.py", line 10, in frames' in done.stderr
        assert "--events 5 replays" in done.stderr
        assert not beamrig("golden", detector=TINY, frames_from=place, events=5, out=tmp_path / "g.h5").stderr


def test_a_stall_is_named_with_its_event(tmp_path):
    place = source(tmp_path, "yield None\ntime.sleep(999)")
    done = beamrig("emulate", frames_from=place, to="fibre:unused", peer_timeout="3s", status=2)
    assert "event 1: no answer came within 3 s" in done.stderr


def test_a_source_that_cannot_be_repeated_is_refused(tmp_path):
    place = source(tmp_path, "for _ in range(6): yield image(None)")
    assert "must give the same frames each time" in refusal(tmp_path, frames_from=place)
    mark = str(tmp_path / "was-read")
    place = source(
        tmp_path, f"yield from map(image, range(3 if os.path.exists({mark!r}) else 5))\nopen({mark!r}, 'w')"
    )
    done = beamrig("run", detector=TINY, frames_from=place, out=tmp_path / "out", status=2)
    assert "has only 3 frames" in done.stderr


def test_what_is_no_source_is_refused(tmp_path):
    place = source(tmp_path, "pass")
    assert "it returned NoneType, but must yield frames" in refusal(tmp_path, frames_from=place)
    assert "has no function 'framess'" in refusal(tmp_path, frames_from=place + "s")
    assert "neither FILE.py:FUNCTION nor psana:" in refusal(tmp_path, frames_from=tmp_path / "my source.py")
    assert "either replay or frames-from" in refusal(tmp_path, frames_from=place, replay="f.npy")
    assert "give psana:exp=E,run=R" in refusal(tmp_path, frames_from="psana:exp=e,detector=d")
    for code in (place, "psana:exp=e,run=1,detector=d"):
        assert "only the flag --frames-from loads" in refusal(tmp_path, replay=code)


def test_a_masked_array_brings_its_mask(tmp_path):
    place = source(tmp_path, "return [np.ma.masked_array(image(0), image(0) > 6)]")
    assert np.array_equal(golden(tmp_path, frames_from=place)["constants/mask"][0], image(0) <= 6)


def test_memory_stays_flat_at_ten_times_the_frames(tmp_path):
    """The peak is that of beamrig or of its Python, whichever is higher."""
    place = source(tmp_path, "for n in itertools.count(): yield np.full((37, 131), n, 'u2')")
    words = ["golden", "--detector", TINY, "--frames-from", place, "--out", tmp_path / "g.h5", "--force"]
    few, many = (peak_memory(*words, "--events", str(count)) for count in (150, 1500))
    assert many - few < 1500 * 37 * 131 * 2 / 1024 / 4
