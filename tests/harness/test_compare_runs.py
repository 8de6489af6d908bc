"""`beamrig compare` on XTC2 runs, ours and SLAC's, and on raw words."""

import shutil
import struct

import h5py
import numpy as np
import pytest
import xtc
from comparisons import compare, events, failed, kev_frames, refusal, rounded, values
from golden_data import TINY, write_h5
from rig import beamrig, run
from slac_files import RAW_INDEX, REDUCER_INDEX, START, names, transitions_around, write_run

SMALL = {"detector": TINY, "panels": 2, "scene": "saxs", "events": 60}
KEEP_RAW = 1 << 22


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    run(folder, codec="dither", error_bound=0.3, prescale=2, limits="general", **SMALL)
    return folder


def own(folder):
    return {"detector": TINY, "constants": folder / "golden.h5"}


def test_a_run_alone_is_judged_by_its_prescaled_events(tmp_path, recorded):
    result = compare(tmp_path, recorded / "xtc", **own(recorded))
    assert events(result) == {"compared": 30}
    assert (result["provenance"]["codec"], result["provenance"]["error_bound"]) == (
        "dither",
        pytest.approx(0.3),
    )
    beamrig("export", recorded / "xtc", out=tmp_path / "frames.h5")
    with h5py.File(tmp_path / "frames.h5") as frames, h5py.File(recorded / "golden.h5") as golden:
        sampled = np.isin(frames["entry/data/timestamp"], frames["entry/prescaled/timestamp"])
        error = frames["entry/data/data"][:].astype("f8") - golden["calibrated"]
    assert result["metrics"]["max_error"]["value"] == np.abs(error[sampled]).max()
    assert values(compare(tmp_path, recorded / "xtc" / xtc.FIRST_CHUNK, **own(recorded))) == values(result)
    exported = [f"{tmp_path}/frames.h5:/entry/{group}" for group in ("prescaled", "data")]
    again = compare(tmp_path, *exported, "--sampled", error_bound=0.3, **own(recorded))
    assert values(again) == values(result)


def test_two_files_get_the_verdict_of_the_run_that_made_them(tmp_path, recorded):
    wanted = run(tmp_path / "run", codec="pack", error_bound=30, limits="general", status=1, **SMALL)
    golden = tmp_path / "run/golden.h5"
    for words in ([golden, tmp_path / "run/xtc"], [golden, "--codec=pack", "--error-bound=30"]):
        result = compare(tmp_path, *words, photon_energy=9.5, status=1, **own(recorded))
        assert failed(result) == failed(wanted) != set()
        for name in failed(result):
            assert result["metrics"][name]["value"] == pytest.approx(wanted["metrics"][name]["value"])


def test_raw_words_beside_reduced_frames_are_not_taken_for_them(tmp_path):
    run(tmp_path / "run", codec="pack", error_bound=30, prescale=1, **SMALL)
    beamrig("export", tmp_path / "run/xtc", out=tmp_path / "frames.h5")
    said = refusal(tmp_path, tmp_path / "run/golden.h5", tmp_path / "frames.h5", **own(tmp_path / "run"))
    assert "2 datasets hold frames" in said


def test_a_run_of_the_photon_codec_gets_the_figures_that_it_had(tmp_path):
    wanted = run(tmp_path / "run", codec="photon", prescale=1, limits="general", status=None, **SMALL)
    result = compare(tmp_path, tmp_path / "run/xtc", photon_energy=9.5, status=None, **own(tmp_path / "run"))
    assert result["fidelity"]["verdict"] == wanted["fidelity"]["verdict"]
    for name in ("extra_beam_time", "intensity_bias", "rmse"):
        assert result["metrics"][name]["value"] == pytest.approx(wanted["metrics"][name]["value"])


def test_its_raw_words_try_another_reduction(tmp_path, recorded):
    result = compare(tmp_path, recorded / "xtc", filter="shuffle+deflate", error_bound=0.001, **own(recorded))
    assert events(result) == {"compared": 30}
    assert result["metrics"]["max_error"]["value"] == 0


def test_other_constants_than_the_pipelines_fail_it(tmp_path, recorded):
    shutil.copy(recorded / "golden.h5", tmp_path)
    with h5py.File(tmp_path / "golden.h5", "a") as file:
        file["constants/pedestals"][...] += 20
    assert "bound_violations" in failed(compare(tmp_path, recorded / "xtc", status=1, **own(tmp_path)))


def test_the_sample_shows_what_the_veto_drops(tmp_path):
    options = SMALL | {"scene": "sfx", "trigger": "peaks", "threshold": 100000}
    run(tmp_path / "run", codec="calib", prescale=2, **options)
    result = compare(tmp_path, tmp_path / "run/xtc", status=1, **own(tmp_path / "run"))
    assert failed(result) == {"lost_events"}
    assert events(result) == {"dropped": 30}
    both = compare(
        tmp_path, tmp_path / "run/golden.h5", tmp_path / "run/xtc", status=1, **own(tmp_path / "run")
    )
    assert events(both) == {"compared": 30, "dropped": 30}


def test_a_veto_that_the_sample_misses_is_counted_all_the_same(tmp_path):
    run(
        tmp_path / "run",
        codec="calib",
        prescale=1,
        trigger="peaks",
        threshold=1,
        **SMALL | {"scene": "sfx", "events": 30},
    )
    datagrams = xtc.read(tmp_path / "run/xtc" / xtc.FIRST_CHUNK)
    vetoed = 0
    for event in xtc.events(datagrams):
        decision = min(event.blocks, key=lambda block: abs(len(block.data) - 12))
        if not any(decision.data):
            event.root.children[:] = [decision]
            event.env &= ~KEEP_RAW
            vetoed += 1
    result = compare(tmp_path, write_run(tmp_path, datagrams), status=1, **own(tmp_path / "run"))
    assert f"veto dropped {vetoed} of 30 events" in result["failures"][0]["message"]


def test_the_common_mode_is_part_of_the_reduction(tmp_path):
    mode = {"common_mode": "7,1,200,10"}
    run(tmp_path / "run", codec="calib", prescale=1, **mode, **SMALL | {"scene": "dark"})
    options = own(tmp_path / "run") | {"status": None}
    assert "bound_violations" in failed(compare(tmp_path, tmp_path / "run/xtc", **options))
    told = compare(tmp_path, tmp_path / "run/xtc", **mode, **options)
    assert "bound_violations" not in failed(told)
    assert told["metrics"]["rmse"]["value"] > 0


def test_a_damaged_event_fails_the_reduced_file_and_is_left_out_of_a_sample(tmp_path, recorded):
    datagrams = xtc.read(recorded / "xtc" / xtc.FIRST_CHUNK)
    next(event for event in xtc.events(datagrams) if event.env & KEEP_RAW).root.damage = 1 << 3
    folder = write_run(tmp_path, datagrams)
    result = compare(tmp_path, recorded / "golden.h5", folder, status=1, **own(recorded))
    assert events(result) == {"compared": 59, "lost": 1}
    assert not failed(result)
    assert events(compare(tmp_path, folder, **own(recorded))) == {"compared": 29, "damaged": 1}
    datagrams.remove(xtc.events(datagrams)[-1])
    xtc.write_stream(folder, datagrams, 0)
    assert "event 59 of" in refusal(tmp_path, recorded / "golden.h5", folder, **own(recorded))


def test_a_run_of_raw_words_is_an_original(tmp_path, recorded):
    run(tmp_path / "raw", codec="lossless", **SMALL)
    assert events(compare(tmp_path, tmp_path / "raw/xtc", recorded / "xtc", **own(recorded))) == {
        "compared": 60
    }
    assert "nothing in it is lost" in refusal(tmp_path, tmp_path / "raw/xtc", **own(recorded))


def test_a_run_that_cannot_be_judged_is_refused(tmp_path, recorded):
    assert "need their --constants" in refusal(tmp_path, recorded / "xtc", detector=TINY)
    assert "give its --detector" in refusal(tmp_path, recorded / "xtc", constants=recorded / "golden.h5")
    assert (
        "holds a run"
        in beamrig("compare", recorded / "xtc", "--force", out=recorded, status=2, **own(recorded)).stderr
    )
    run(tmp_path / "plain", **SMALL | {"events": 3})
    assert "none of its 3 events keeps its raw words" in refusal(
        tmp_path, tmp_path / "plain/xtc", **own(recorded)
    )


@pytest.fixture
def camera(tmp_path):
    """Two tiles side by side, the second one mirrored. A word is 100 + 10 x keV."""
    (tmp_path / "camera.yaml").write_text(
        "name: camera\nrows: 64\ncols: 96\nranges: [{gain: 10, pedestal: 100, noise: 6}]\n"
        "tiling: {rows: 64, cols: 48, tiles: [{row: 0, col: 0}, {row: 0, col: 48, flip-cols: true}]}\n"
        "xtc2: {name: camera, type: tiled, version: 0.1.0, shape: [2, 3072]}\n"
    )
    constants = {
        name: np.full((1, 1, 64, 96), value, "f4") for name, value in (("pedestals", 100), ("pixel_gain", 10))
    }
    return {
        "detector": tmp_path / "camera.yaml",
        "constants": write_h5(tmp_path / "constants.h5", **constants),
    }


WORDS = np.rint(kev_frames(60) * 10 + 100).astype("u2")
VALUES = (WORDS.astype("f4") - 100) * np.float32(0.1)


def by_tile(image):
    return np.stack([image[:, :48], image[:, :47:-1]])


def slac_run(folder, decoded, kind="tiled", persists=None):
    """Every other event has its raw words before the reduced ones. `persists` adds the timing stream."""
    stored = by_tile if kind == "tiled" else np.asarray
    declared = [
        names(1, RAW_INDEX, "camera", kind, "raw", [("raw", xtc.U16, 2)]),
        names(1, REDUCER_INDEX, "camera", kind, "noOp", [("noOp", xtc.U8, 1)]),
    ]
    declared[0].payload[1029] = 1  # version 0.1.0
    pixels, timing = [], []
    for number, (words, frame) in enumerate(zip(WORDS, decoded, strict=True)):
        raw = [xtc.block(256 + RAW_INDEX, stored(words).tobytes(), [2, 3072])] * (number % 2)
        reduced = xtc.block(256 + REDUCER_INDEX, stored(frame).tobytes(), [frame.nbytes])
        pixels.append(xtc.datagram(xtc.L1_ACCEPT, START + 10 + number, *raw, reduced))
        pixels[-1].env |= KEEP_RAW * len(raw)
        result = struct.pack("<I", len(raw) | 2 * (not raw or bool(persists)))
        timing.append(xtc.datagram(xtc.L1_ACCEPT, START + 10 + number, xtc.block(9 << 8, result)))
    streams = [transitions_around(pixels, 1, *declared)]
    if persists is not None:
        streams += [
            transitions_around(
                timing, 9, names(9, 0, "triginfo", "triginfo", "triginfo", [("data", xtc.U32, 0)])
            )
        ]
    return write_run(folder, *streams)


@pytest.mark.parametrize("kind", ["tiled", "rows"])
def test_slacs_run_is_judged_by_its_raw_words(tmp_path, camera, kind):
    folder = slac_run(tmp_path / "right", VALUES, kind)
    result = compare(tmp_path, folder, **camera)
    assert events(result) == {"compared": 30}
    assert result["metrics"]["max_error"]["value"] == 0
    assert any("veto" in caution for caution in result["comparison"]["cautions"])
    beamrig("export", folder, detector=camera["detector"], out=tmp_path / "frames.h5")
    with h5py.File(tmp_path / "frames.h5") as file:
        assert np.array_equal(file["entry/data/data"][:, 0], VALUES)
        assert np.array_equal(file["entry/prescaled/data"][:, 0], WORDS[1::2])
    harmed = compare(tmp_path, slac_run(tmp_path / "wrong", rounded(VALUES, 25), kind), status=1, **camera)
    assert "extra_beam_time" in failed(harmed)
    assert "give --detector" in refusal(tmp_path, folder, constants=camera["constants"])


@pytest.mark.parametrize("persists", [True, False])
def test_slacs_timing_stream_says_what_its_trigger_would_drop(tmp_path, camera, persists):
    result = compare(
        tmp_path, slac_run(tmp_path, VALUES, persists=persists), status=int(not persists), **camera
    )
    assert failed(result) == (set() if persists else {"lost_events"})


def test_raw_words_side_by_side_match_either_layout(tmp_path, camera):
    constants = {
        name: np.full((1, 2, 64, 96), value, "f4") for name, value in (("pedestals", 100), ("pixel_gain", 10))
    }
    options = camera | {"constants": write_h5(tmp_path / "two.h5", **constants)}
    panels = VALUES.reshape(30, 2, 64, 96)
    np.save(tmp_path / "raw.npy", np.concatenate(WORDS.reshape(30, 2, 64, 96).swapaxes(0, 1), axis=2))
    for reduced in (panels, panels.reshape(30, 128, 96), np.concatenate(panels.swapaxes(0, 1), axis=2)):
        np.save(tmp_path / "reduced.npy", reduced)
        result = compare(tmp_path, tmp_path / "raw.npy", tmp_path / "reduced.npy", **options)
        assert result["metrics"]["max_error"]["value"] == 0


def test_real_frames(tmp_path, samples):
    (tmp_path / "calib").mkdir()
    for path in samples.glob("frames/mod5_pedeG?.bin"):
        shutil.copy(path, tmp_path / "calib")
    (tmp_path / "raw.bin").write_bytes(
        b"".join(path.read_bytes() for path in sorted(samples.glob("*/mod5_raw?.bin")))
    )
    real = {"detector": "jungfrau", "constants": tmp_path / "calib", "codec": "dither"}
    # The module's gain map is not among the samples, so the test vouches for the mean gains.
    gains = np.broadcast_to(np.float32([41.0, -1.439, -0.1145])[:, None, None], (3, 512, 1024))
    np.save(tmp_path / "calib" / "pixel_gain.npy", gains)
    compare(tmp_path, tmp_path / "raw.bin", error_bound=0.3, **real)
    assert "extra_beam_time" in failed(
        compare(tmp_path, tmp_path / "raw.bin", error_bound=25, status=1, **real)
    )


@pytest.mark.parametrize(("prescale", "lacks_lags"), [(2, False), (4, True), (20, True)])
def test_more_events_are_not_asked_for_where_prescaling_removes_the_lags(tmp_path, prescale, lacks_lags):
    scene = SMALL | {"scene": "speckle", "panels": 1}
    run(tmp_path / "run", codec="dither", error_bound=4, prescale=prescale, **scene)
    options = {"photon_energy": 9.5, "distance": 100, "beam_pixel": "8,8", **own(tmp_path / "run")}
    result = compare(tmp_path, tmp_path / "run/xtc", limits="speckle", status=1, **options)
    gate = result["metrics"]["g2_error"]
    assert (gate["verdict"] == "not_judged") == lacks_lags
    if lacks_lags:
        assert "prescale" in gate["reason"]
        assert "events_needed" not in gate
