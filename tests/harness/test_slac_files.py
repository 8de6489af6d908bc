"""`verify` and `export` on the files of SLAC's GPU pipeline."""

import h5py
import numpy as np
import pytest
import wire
import xtc
from golden_data import TINY, write_h5
from rig import beamrig, run
from slac_files import DECODED, FRAME, SLEEK_DECODED, TIMES, drp, timing_drp, transitions_around, write_run

ALGORITHMS = ["noOp", "lc", "pfpl", "sleek"]


def golden(folder, *panels):
    calibrated = np.array([panels or [FRAME]])
    events = {"timestamp": np.uint64(TIMES), "pulse_id": [1, 2, 3], "frame": [0] * 3, "hit": [0] * 3}
    columns = {f"events/{name}": values for name, values in events.items()}
    path = write_h5(
        folder / "golden.h5", calibrated=calibrated, raw=np.zeros_like(calibrated, "u2"), **columns
    )
    with h5py.File(path, "a") as file:
        file.attrs["format_version"] = 1
    return path


def export(folder, *words, **options):
    done = beamrig("export", folder / "xtc", *words, out=folder / "frames.h5", **options)
    with h5py.File(folder / "frames.h5") as file:
        return file["entry/data/data"][:], list(file["entry/data/timestamp"]), done


def bound_for(algorithm):
    return {"error_bound": 3} if algorithm in ("lc", "sleek") else {}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_export_gives_what_upstream_decodes(tmp_path, algorithm):
    write_run(tmp_path, drp(algorithm))
    frames, times, done = export(tmp_path, shape="96x131", **bound_for(algorithm))
    assert np.array_equal(frames, [[{"noOp": FRAME, "sleek": SLEEK_DECODED}.get(algorithm, DECODED)]] * 3)
    assert times == TIMES
    assert f"decoded from {algorithm}" in done.stdout


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_verify_passes_them_and_finds_a_wrong_pixel(tmp_path, algorithm):
    folder = write_run(tmp_path, timing_drp(), drp(algorithm, segment=4))
    assert "PASS" in beamrig("verify", folder, golden=golden(tmp_path), **bound_for(algorithm)).stdout
    other = FRAME.copy()
    other[5, 7] += 0.01 if algorithm == "noOp" else 6.5
    done = beamrig("verify", folder, golden=golden(tmp_path, other), status=1, **bound_for(algorithm))
    assert "row 5, column 7" in done.stdout


@pytest.mark.parametrize("algorithm", ["lc", "pfpl"])
def test_verify_fails_by_a_bound_that_is_not_theirs(tmp_path, algorithm):
    beamrig("verify", write_run(tmp_path, drp(algorithm)), golden=golden(tmp_path), error_bound=2, status=1)


def test_panels_are_in_the_order_of_their_segments_and_a_detector_gives_the_shape(tmp_path):
    panels = np.random.default_rng(1).random((2, 336, 576), "f4")
    folder = write_run(
        tmp_path, drp("noOp", 1, 7, frame=panels[1]), timing_drp(), drp("noOp", 2, 3, frame=panels[0])
    )
    assert np.array_equal(export(tmp_path, detector="epixuhr-emu")[0], [panels] * 3)
    beamrig("verify", folder, golden=golden(tmp_path, *panels), detector="epixuhr-emu")
    assert (
        "not 37 x 131"
        in beamrig("verify", folder, golden=tmp_path / "golden.h5", detector=TINY, status=2).stderr
    )


def test_golden_data_of_ours_judges_them_with_another_name_and_no_raw_words(tmp_path):
    run(tmp_path / "ours", detector=TINY, events=3, prescale=2, codec="calib")
    ours = xtc.read(tmp_path / "ours/xtc" / xtc.FIRST_CHUNK)
    with h5py.File(tmp_path / "ours/golden.h5") as file:
        frames = file["calibrated"][:][file["events/frame"][:]]
    theirs = drp("noOp", frame=frames[0])
    for mine, its in zip(ours, theirs, strict=True):
        its.timestamp, its.env = mine.timestamp, mine.env
    for event, frame in zip(xtc.events(theirs), frames, strict=True):
        event.blocks[0].data[:] = frame.tobytes()
    done = beamrig("verify", write_run(tmp_path, theirs), golden=tmp_path / "ours/golden.h5")
    assert "3 events pixel by pixel" in done.stdout


def test_a_stream_that_stops_early_does_not_pass_for_vetoes(tmp_path):
    write_run(tmp_path, timing_drp(), drp("noOp")[:-4])
    assert "without EndRun" in export(tmp_path, shape="96,131")[2].stderr


def test_events_that_its_trigger_dropped_count_as_vetoed(tmp_path):
    own = drp("pfpl")
    absent, only_prescaled, _ = xtc.events(own)
    own.remove(absent)
    only_prescaled.root.children.clear()
    write_run(tmp_path, timing_drp(), own)
    _, times, done = export(tmp_path, shape="96,131")
    assert times == TIMES[2:]
    assert "2 of 3 events were vetoed" in done.stdout


@pytest.mark.parametrize(
    ("algorithm", "options", "status", "message"),
    [
        ("noOp", {}, 2, "does not record the panels' shape (give --detector NAME or --shape ROWS,COLS)\n"),
        ("lc", {}, 2, "ROWS,COLS) or the error bound (give --error-bound"),
        ("lc", {"shape": "96,131"}, 2, "does not record the error bound (give --error-bound"),
        ("pfpl", {"shape": "96,131", "error_bound": 1}, 2, "an error bound of 3, not 1"),
        ("pfpl", {"detector": "jungfrau"}, 1, "holds 12576 values, where the panel has 512 x 1024"),
        ("pfpl", {"detector": "jungfrau", "shape": "96,131"}, 2, "a panel of jungfrau is 512,1024"),
        ("pfpl", {"shape": "1,96,131"}, 2, "--shape: '1,96,131' is not ROWS,COLS"),
        ("sleek", {"shape": "96,131"}, 2, "does not record the error bound (give --error-bound"),
        ("cuSZ", {"shape": "96,131"}, 2, "but not cuSZ"),
    ],
)
def test_export_says_what_it_lacks(tmp_path, algorithm, options, status, message):
    folder = write_run(tmp_path, drp(algorithm))
    assert message in beamrig("export", folder, out=tmp_path / "frames.h5", status=status, **options).stderr
    assert not (tmp_path / "frames.h5").exists()


def test_verify_asks_for_the_bound_of_lc(tmp_path):
    done = beamrig("verify", write_run(tmp_path, drp("lc")), golden=golden(tmp_path), status=2)
    assert "give --error-bound" in done.stderr


@pytest.mark.parametrize(
    ("second", "status", "message"),
    [({}, 1, "segment 0 is declared twice"), ({"name": "two"}, 2, "noOp of two")],
)
def test_streams_that_do_not_make_one_detector(tmp_path, second, status, message):
    folder = write_run(tmp_path, drp("noOp"), drp("noOp", 2, **second))
    assert message in beamrig("export", folder, out=tmp_path / "f.h5", shape="96,131", status=status).stderr


@pytest.mark.parametrize(
    ("version", "calib", "options"),
    [
        (0x000100, False, {"detector": "epixuhr-image"}),
        (0x000100, True, {"shape": "336,576"}),
        (0x010000, False, {"detector": "epixuhr"}),
        (0x010000, True, {"detector": "epixuhr"}),
    ],
)
def test_the_cameras_firmware_decides_the_order_of_values_and_raw_words(tmp_path, version, calib, options):
    """A CALIB run has only raw words. Otherwise they come before the values of a marked event."""
    image = np.random.default_rng(2).integers(0, 4096, (336, 576), "u2")
    by_asic = np.frombuffer(b"".join(data for _, data in wire.streams_3x2(image)[2:]), "u2").reshape(6, -1)
    stored = by_asic if version == 0x000100 else image
    declared = [xtc.names(10, "uhr", "raw", [("raw", xtc.U16, 2)], 0, "epixuhr3x2", version)]
    blocks = [xtc.block(10, stored.tobytes(), stored.shape)]
    if not calib:
        declared.append(xtc.names(21, "uhr", "noOp", [("noOp", xtc.U8, 1)], 0, "epixuhr3x2"))
        blocks.append(xtc.block(21, stored.astype("f4").tobytes(), [4 * stored.size]))
    event = xtc.datagram(xtc.L1_ACCEPT, TIMES[0], *blocks)
    event.env |= 1 << 22
    folder = write_run(tmp_path, transitions_around([event], 0, *declared))
    assert np.array_equal(export(tmp_path, **options)[0], [[image]])
    with h5py.File(tmp_path / "frames.h5") as file:
        assert calib or np.array_equal(file["entry/prescaled/data"], [[image]])
    if calib:
        beamrig("golden", replay=folder, detector="epixuhr", out=tmp_path / "again.h5")
        with h5py.File(tmp_path / "again.h5") as file:
            assert np.array_equal(file["raw"], [[image]])
