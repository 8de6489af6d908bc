"""`beamrig export`: decoded frames, or a clear refusal and no file."""

import h5py
import numpy as np
import pytest
import xtc
from golden_data import TINY
from rig import FIXTURES, beamrig, run

SOURCE = {"detector": TINY, "panels": 2, "events": 5, "backend": "cpu"}


def export(folder, **options):
    beamrig("export", folder / "xtc", out=folder / "frames.h5", **options)
    with h5py.File(folder / "frames.h5") as file:
        return file["entry/data/data"][:], file["entry/data/timestamp"][:]


def refusal(folder, status, **options):
    before = sorted(folder.iterdir())
    done = beamrig("export", folder / "xtc", out=folder / "frames.h5", status=status, **options)
    assert sorted(folder.iterdir()) == before
    return done.stderr


@pytest.fixture
def folder(tmp_path):
    run(tmp_path / "é run", **SOURCE)
    return tmp_path / "é run"


@pytest.mark.parametrize(
    ("codec", "dataset", "bound"),
    [("raw", "raw", 0), ("lossless", "raw", 0), ("calib", "calibrated", 0), ("pack", "calibrated", 3)],
)
def test_frames_and_timestamps_are_the_golden_ones(tmp_path, codec, dataset, bound):
    run(tmp_path / "run", codec=codec, chunk_events=2, **SOURCE)
    frames, timestamps = export(tmp_path / "run")
    with h5py.File(tmp_path / "run" / "golden.h5") as golden:
        expected = golden[dataset][:][golden["events/frame"][:]]
        assert timestamps.dtype == np.uint64
        assert np.array_equal(timestamps, golden["events/timestamp"])
    assert (frames.shape, frames.dtype) == ((5, 2, 37, 131), expected.dtype)
    assert np.abs(frames.astype("f8") - expected).max() <= bound


def test_several_streams_give_the_same_frames(folder):
    frames, _ = export(folder)
    for number, stream in enumerate(xtc.split_by_panel(xtc.read(folder / "xtc" / xtc.FIRST_CHUNK), 2)):
        xtc.write_stream(folder / "xtc", stream, 1 - number)
    assert np.array_equal(export(folder, force=True)[0], frames)


def test_interrupted_run_is_exported_with_a_warning(folder):
    big = folder / "xtc" / xtc.FIRST_CHUNK
    xtc.write(big, xtc.read(big)[:-4])
    done = beamrig("export", folder / "xtc", out=folder / "frames.h5")
    assert "without EndRun" in done.stderr
    assert "(4, 2, 37, 131)" in done.stdout


def test_events_without_pixels_are_left_out_and_named(folder, tmp_path):
    frames, timestamps = export(folder)
    run(tmp_path / "hurt", "--fault=truncate@1", "--fault=teb-timeout@2", "--fault=dma-error@3", **SOURCE)
    done = beamrig("export", tmp_path / "hurt/xtc", out=tmp_path / "hurt.h5")
    assert "2 of 5 events are damaged or incomplete, and were left out: 1, 3 " in done.stderr
    with h5py.File(tmp_path / "hurt.h5") as file:
        assert np.array_equal(file["entry/data/data"], frames[[0, 2, 4]])
        assert np.array_equal(file["entry/left_out/timestamp"], timestamps[[1, 3]])
        assert list(file["entry/left_out/damage"]) == [0x20, 0x8]


def test_hash_sink_has_no_frames(tmp_path):
    (tmp_path / "xtc").symlink_to(FIXTURES / "formats" / "v1" / "hash")
    assert "--sink file" in refusal(tmp_path, status=2)


FAULTS = {
    "event 3: panel 1: pack stream": lambda run: xtc.events(run)[3].blocks[1].data.reverse(),
    "panel 1 is missing": lambda run: xtc.events(run)[3].root.children.pop(),
    "all 5 events are damaged": lambda run: [
        setattr(event.root, "damage", 0x20) for event in xtc.events(run)
    ],
    "a second Configure": lambda run: run.append(run[0]),
    "does not begin with Configure": lambda run: run.insert(0, run[-1]),
    "no events": lambda run: [run.remove(event) for event in xtc.events(run)],
    "is empty": lambda run: run.clear(),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faulty_run_leaves_no_file(folder, message):
    big = folder / "xtc" / xtc.FIRST_CHUNK
    datagrams = xtc.read(big)
    FAULTS[message](datagrams)
    xtc.write(big, datagrams)
    assert message in refusal(folder, status=1)


def test_earlier_file_is_replaced_only_by_force_and_success(folder):
    export(folder)
    earlier = (folder / "frames.h5").read_bytes()
    assert "--force" in refusal(folder, status=2)
    big = folder / "xtc" / xtc.FIRST_CHUNK
    big.write_bytes(big.read_bytes()[:-1])
    assert "trailing bytes" in refusal(folder, status=1, force=True)
    assert (folder / "frames.h5").read_bytes() == earlier


def test_run_of_another_program_is_named(samples, tmp_path):
    done = beamrig("export", samples / "xtc2" / "chunking", out=tmp_path / "frames.h5", status=1)
    assert "no data of algorithm 'beamrig'" in done.stderr
