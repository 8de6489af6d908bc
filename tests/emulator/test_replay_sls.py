"""slsReceiver's raw files, with master files of versions 7 and 8."""

import json
import struct

import numpy as np
import pytest
from replays import refused, replayed

ROWS, COLS = 16, 1024
FRAMES = np.random.default_rng(2).integers(1, 1 << 14, (5, 2, ROWS, COLS), "u2")
MASTER = "r_master_0.json"
WHOLE = np.s_[:, :]


@pytest.fixture
def short(tmp_path):
    """A module of four packets."""
    (tmp_path / "d.yaml").write_text("name: d\nrows: 16\ncols: 1024\nranges: [{gain: 10, pedestal: 9}]\n")
    return {"place": MASTER, "detector": tmp_path / "d.yaml"}


def write_run(folder, master=(), regions=(WHOLE, WHOLE), events=(range(5), range(5)), packets=4, caught=0):
    for port, region in enumerate(regions):
        header = struct.Struct("<Q4xI30xBBQ56x")
        records = [
            header.pack(70 + n, packets, 3, 2, caught) + FRAMES[n, port][region].tobytes()
            for n in events[port]
        ]
        if region:
            (folder / f"r_d{port}_f0_0.raw").write_bytes(b"".join(records))
    usual = {
        "Version": 8.0,
        "Detector Type": "Jungfrau",
        "Geometry": {"x": 1, "y": 2},
        "Image Size": 2 * ROWS * COLS,
        "Pixels": {"x": COLS, "y": ROWS},
        "Frames in File": max(map(len, events)),
    }
    (folder / MASTER).write_text(json.dumps(usual | dict(master), indent=4))


def roi(*bounds):
    return dict(zip(["xmin", "xmax", "ymin", "ymax"], bounds, strict=True))


@pytest.mark.parametrize(
    ("master", "regions"),
    [
        ({"Receiver Roi": roi(*[2**32 - 1] * 4)}, [WHOLE, WHOLE]),
        ({"Receiver Rois": [roi(0, 1023, 0, 31)]}, [WHOLE, WHOLE]),
        ({"Receiver Roi": roi(5, 99, 10, 19)}, [np.s_[10:, 5:100], np.s_[:4, 5:100]]),
        ({"Receiver Roi": roi(0, 1023, 20, 31)}, [None, np.s_[4:, :]]),
        ({"Receiver Rois": [roi(0, 9, 1, 2), roi(7, 8, 16, 31)]}, [np.s_[1:3, :10], np.s_[:, 7:9]]),
        (
            {"Geometry": {"x": 2, "y": 1}, "Receiver Roi": roi(1000, 1030, 0, 3)},
            [np.s_[:4, 1000:], np.s_[:4, :7]],
        ),
    ],
)
def test_a_region_lies_in_its_place_and_the_rest_is_masked(tmp_path, short, master, regions):
    write_run(tmp_path, master, regions)
    data, good = replayed(tmp_path, **short).data, np.zeros(FRAMES.shape[1:], bool)
    for port, region in enumerate(regions):
        good[port][region] = bool(region)
    assert np.array_equal(data["raw"], FRAMES * good)
    assert np.array_equal(data.get("constants/mask", np.ones_like(good)), good)


def test_only_a_packet_that_is_lost_inside_the_region_counts(tmp_path, short):
    region = {"master": {"Receiver Roi": roi(0, 1023, 4, 11)}, "regions": [np.s_[4:12], None], "packets": 3}
    write_run(tmp_path, caught=0b0111, **region)
    assert replayed(tmp_path, **short).events == [0, 1, 2, 3, 4]
    write_run(tmp_path, caught=0b1011, **region)
    assert "none of its 5 events" in refused(tmp_path, **short)


def test_a_partial_readout_keeps_the_middle_rows(tmp_path, short):
    write_run(tmp_path, {"Number of Rows": 8}, packets=2)
    result = replayed(tmp_path, **short)
    assert result.events == [0, 1, 2, 3, 4]
    assert np.flatnonzero(~result.bad[1, :, 0]).tolist() == list(range(4, 12))


def test_discarded_frames_are_left_out(tmp_path, short):
    write_run(tmp_path, {"Frame Discard Policy": "discardpartial"}, events=[[0, 1, 3, 4], [1, 3]])
    result = replayed(tmp_path, **short)
    assert (result.events, result.report["skipped_events"]) == ([1, 3], 3)
    assert np.array_equal(result.data["raw"], FRAMES[[1, 3]])


def test_a_killed_receiver_leaves_a_cut_file_and_no_master(tmp_path, short):
    write_run(tmp_path)
    (tmp_path / MASTER).unlink()
    cut = tmp_path / "r_d1_f0_0.raw"
    cut.write_bytes(cut.read_bytes()[:-40000])
    result = replayed(tmp_path, **short | {"place": cut})
    assert np.array_equal(result.data["raw"], FRAMES[:3])
    assert "cut off where the recording begins or ends: 2." in result.cautions


def test_a_region_without_its_master_is_refused(tmp_path, short):
    write_run(tmp_path, regions=[np.s_[:, :900]] * 2)
    (tmp_path / MASTER).unlink()
    assert "region that only their master file names" in refused(
        tmp_path, **short | {"place": "r_d0_f0_0.raw"}
    )


def test_other_detectors_are_refused_with_the_way_out(tmp_path, short):
    write_run(tmp_path, {"Detector Type": "Moench"})
    assert "is of a Moench" in refused(tmp_path, **short)


def test_a_master_file_that_was_saved_on_windows(tmp_path, short):
    write_run(tmp_path)
    text = (tmp_path / MASTER).read_text().replace("\n", "\r\n")
    (tmp_path / MASTER).write_bytes(text.encode("utf-8-sig"))
    assert np.array_equal(replayed(tmp_path, **short).data["raw"], FRAMES)
    (tmp_path / MASTER).write_bytes(text.encode("utf-16"))
    assert "save it as UTF-8" in refused(tmp_path, **short)
