"""Raw frames from a user's HDF5 file."""

import h5py
import numpy as np
import pytest
from golden_data import TINY_PANEL, golden, random_words, refusal, write_h5

FRAMES = random_words(4, 3, *TINY_PANEL)
SINGLE = FRAMES[:, 0]


@pytest.mark.parametrize("frames", [FRAMES, SINGLE], ids=["panels", "one-panel"])
@pytest.mark.parametrize(
    "storage",
    [{}, {"dtype": ">u2"}, {"compression": "gzip", "shuffle": True, "chunks": True}],
    ids=["plain", "big-endian", "compressed"],
)
def test_words_pass_untouched_and_the_file_gives_panels_and_events(tmp_path, frames, storage):
    with h5py.File(tmp_path / "frames.h5", "w") as file:
        file.create_dataset("entry/data", data=frames, **storage)
        file["entry/link"] = h5py.SoftLink("/entry/data")
        file["mean"] = frames.mean(axis=0)
    data = golden(tmp_path, replay=tmp_path / "frames.h5")
    assert np.array_equal(data["raw"], frames.reshape(4, -1, *TINY_PANEL))
    assert list(data["events/frame"]) == [0, 1, 2, 3]
    assert not data["events/hit"].any()


@pytest.mark.parametrize(("events", "panels"), [(2, 2), (9, 7)])
def test_other_counts_take_the_first_or_start_again(tmp_path, events, panels):
    data = golden(tmp_path, replay=write_h5(tmp_path / "f.h5", data=FRAMES), events=events, panels=panels)
    expected = FRAMES[np.arange(events) % 4][:, np.arange(panels) % 3]
    assert np.array_equal(data["raw"][data["events/frame"]], expected)


@pytest.mark.parametrize("dataset", ["", ":det:raw", ":/det:raw"])
def test_file_and_dataset_names_may_hold_colons(tmp_path, dataset):
    path = write_h5(tmp_path / "run à 12:30.h5", **{"det:raw": FRAMES})
    assert np.array_equal(golden(tmp_path, replay=f"{path}{dataset}")["raw"], FRAMES)


def test_golden_file_replays_to_the_same_calibration(tmp_path):
    first = golden(tmp_path, events=3, panels=2)
    again = golden(tmp_path, replay=(tmp_path / "golden.h5").rename(tmp_path / "earlier.h5"))
    assert np.array_equal(again["calibrated"], first["calibrated"])


def test_several_candidates_are_listed_and_one_can_be_named(tmp_path):
    path = write_h5(tmp_path / "f.h5", darks=SINGLE, shots=FRAMES)
    message = refusal(tmp_path, replay=path)
    assert "/darks is uint16 (4, 37, 131), /shots is uint16 (4, 3, 37, 131)" in message
    assert np.array_equal(golden(tmp_path, replay=f"{path}:shots")["raw"], FRAMES)


@pytest.mark.parametrize("named", ["", ":data"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (SINGLE.astype("f4"), "float32 (4, 37, 131)"),
        (SINGLE.astype("i2"), " int16 (4, 37, 131)"),
        (SINGLE.astype("u4"), "uint32 (4, 37, 131)"),
        (SINGLE.transpose(0, 2, 1), "uint16 (4, 131, 37)"),
        (SINGLE[0], "uint16 (37, 131)"),
        (SINGLE[:0], "(0, 37, 131)"),
        (np.zeros((1, 251, *TINY_PANEL), "u2"), "1 to 250 panels"),
    ],
)
def test_wrong_type_or_shape_is_named(tmp_path, values, expected, named):
    path = write_h5(tmp_path / "f.h5", data=values)
    message = refusal(tmp_path, replay=f"{path}{named}")
    for part in (str(path), "/data", expected):
        assert part in message


def never_written(file):
    file.create_dataset("data", SINGLE.shape, "u2")


def partly_written(file):
    file.create_dataset("data", SINGLE.shape, "u2", chunks=(1, *TINY_PANEL))[:3] = SINGLE[:3]


def unknown_filter(file):
    dataset = file.create_dataset(
        "data", SINGLE.shape, "u2", chunks=SINGLE.shape, compression=300, allow_unknown_filter=True
    )
    dataset.id.write_direct_chunk((0, 0, 0), b"packed")


def virtual_with_no_source(file):
    layout = h5py.VirtualLayout(SINGLE.shape, "u2")
    layout[:] = h5py.VirtualSource("gone.h5", "data", SINGLE.shape)
    file.create_virtual_dataset("data", layout)


def broken_link(file):
    file["data"] = h5py.ExternalLink("gone.h5", "data")


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (never_written, "/data: was never written"),
        (partly_written, "/data: only 3 of its 4 chunks"),
        (unknown_filter, "/data: needs HDF5 filter 300"),
        (virtual_with_no_source, "/data: is virtual"),
        (broken_link, "/data is a link that leads to no dataset"),
    ],
)
def test_missing_data_is_never_read_as_zeros(tmp_path, make, expected):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        make(file)
    assert expected in refusal(tmp_path, replay=tmp_path / "f.h5")


def test_missing_foreign_and_cut_files_are_named(tmp_path):
    path = write_h5(tmp_path / "f.h5", data=FRAMES)
    assert f"{path}: no dataset entry/other" in refusal(tmp_path, replay=f"{path}:entry/other")
    assert "gone.h5:data: No such file" in refusal(tmp_path, replay=tmp_path / "gone.h5:data")
    path.write_bytes(path.read_bytes()[:-100])
    assert f"{path}: cannot open it as HDF5: truncated" in refusal(tmp_path, replay=path)
    path.write_text("frames")
    assert f"{path}: cannot open it as HDF5" in refusal(tmp_path, replay=path)
