"""An event that is marked bad, filled in, never written or cut off is left out and counted."""

import h5py
import numpy as np
import packets
import pytest
from golden_data import write_h5
from replays import BAD, COUNTS, KEV, SHAPE, WORDS, refused, replayed
from rig import beamrig, run


def assert_keeps(result, events, of=6):
    assert (result.events, result.report["skipped_events"]) == (events, of - len(events))
    assert ("Events left out" in result.cautions) == (len(events) < of)


@pytest.mark.parametrize(
    ("storage", "kept"),
    [
        ({"chunks": (1, *SHAPE)}, [0, 2, 3]),
        ({"chunks": (1, 4, 6), "compression": "gzip"}, [1, 2]),
        ({"chunks": (4, *SHAPE)}, [0, 1]),
        ({"chunks": (4, *SHAPE), "fillvalue": 7}, [0, 2]),
        ({}, [0, 1, 2]),
    ],
    ids=["chunks", "tiles", "inside a chunk", "fill value", "contiguous"],
)
@pytest.mark.parametrize("frames", [WORDS, KEV], ids=["words", "keV"])
def test_frames_that_were_never_written(tmp_path, storage, kept, frames):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        dataset = file.create_dataset("data", frames.shape, frames.dtype, **storage)
        dataset[kept] = frames[kept]
        if "compression" in storage:
            dataset[4, :4] = frames[4, :4]
    result = replayed(tmp_path)
    assert_keeps(result, kept)
    assert np.array_equal(result.words, WORDS[kept]) if frames is WORDS else result.gives(KEV[kept])


def test_a_shot_without_photons_is_a_frame(tmp_path):
    sparse = np.int32(COUNTS == 8)
    sparse[[0, 3, 5]] = 0
    write_h5(tmp_path / "f.h5", data=sparse, timestamp=np.arange(6))
    assert_keeps(replayed(tmp_path), [0, 1, 2, 3, 4, 5])
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_dataset("data", data=COUNTS * (np.arange(6) % 2 == 0)[:, None, None], chunks=(1, *SHAPE))
    assert_keeps(replayed(tmp_path), [0, 1, 2, 3, 4, 5])


@pytest.mark.parametrize(
    ("name", "dtype", "fill"),
    [
        ("f.npy", "f4", np.nan),
        ("f.h5", "u4", 2**32 - 1),
        ("f.h5", "i4", -1),
        ("f.h5", "u2", 65535),
        ("f.h5", "u2", 0),
    ],
)
def test_frames_of_nothing_but_markers(tmp_path, name, dtype, fill):
    frames = WORDS.astype(dtype)
    frames[[0, 1, 4]] = fill
    np.save(tmp_path / "f.npy", frames)
    write_h5(tmp_path / "f.h5", data=frames)
    assert_keeps(replayed(tmp_path, name), [2, 3, 5])
    assert replayed(tmp_path, name, events=2).events == [2, 3]


@pytest.mark.parametrize("name", ["f.h5", "f.npy"])
def test_zeros_among_frames_with_noise(tmp_path, name):
    frames = KEV - 11
    frames[[0, 3, 5]] = 0
    frames[1] = np.nan
    np.save(tmp_path / "f.npy", frames)
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_dataset("data", data=frames, chunks=(1, *SHAPE))
    result = replayed(tmp_path, name)
    assert_keeps(result, [2, 4])
    assert result.gives(frames[[2, 4]])


def test_a_virtual_datasets_sources_may_differ_in_width(tmp_path):
    frames, layout = np.concatenate([COUNTS[:3], 100 * COUNTS[3:]]), h5py.VirtualLayout(COUNTS.shape, "i4")
    for dtype, rows in ("u1", slice(0, 3)), ("i4", slice(3, 6)):
        part = write_h5(tmp_path / f"{dtype}.h5", d=frames[rows].astype(dtype))
        layout[rows] = h5py.VirtualSource(part, "d", (3, *SHAPE))
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    assert replayed(tmp_path, units="keV").gives(frames)


def test_swissfels_marks_may_be_booleans_in_the_latest_form(tmp_path):
    with h5py.File(tmp_path / "f.h5", "w", libver="latest") as file:
        file["data/JF01/data"], file["data/JF01/is_good_frame"] = KEV, np.arange(6)[:, None] != 2
    assert_keeps(replayed(tmp_path), [0, 1, 3, 4, 5])


def small_data(folder, dtype, fill, libver=None):
    """As psana's servers write it. Each part has zeros until the detector's first event, and the second has
    no such event at all."""
    frames, times = COUNTS.astype(dtype), (np.arange(8)[::-1] + (1 << 60)).astype("u8")
    filled = np.array(fill).astype(dtype)
    parts = [[0 * frames[0], frames[0], filled + 0 * frames[0]], None, [0 * frames[0], frames[1], frames[2]]]
    layouts = {"det/img": h5py.VirtualLayout((8, *SHAPE), dtype), "timestamp": h5py.VirtualLayout((8,), "u8")}
    for number, (part, rows) in enumerate(zip(parts, [slice(0, 3), slice(3, 5), slice(5, 8)], strict=True)):
        with h5py.File(folder / f"f_part{number}.h5", "w", libver=libver) as file:
            arrays = {"timestamp": times[rows]} | ({"det/img": np.array(part)} if part else {})
            for name, values in arrays.items():
                shape = values.shape[1:]
                stored = file.create_dataset(
                    name, data=values, maxshape=(None, *shape), chunks=(1000, *shape)
                )
                layouts[name][rows] = h5py.VirtualSource(f"/moved/f_part{number}.h5", name, stored.shape)
    with h5py.File(folder / "f.h5", "w", libver=libver) as file:
        file["UserDataCfg/det/mask"] = ~BAD
        file.create_virtual_dataset("det/img", layouts["det/img"], fillvalue=filled)
        file.create_virtual_dataset("timestamp", layouts["timestamp"])
        file.create_virtual_dataset("laser_on", h5py.VirtualLayout((8,), bool))
    return times


@pytest.mark.parametrize(("dtype", "fill"), [("f4", np.nan), ("i4", -99999), ("i2", -99999), ("u2", -99999)])
def test_psanas_small_data_in_joined_parts(tmp_path, dtype, fill):
    times = small_data(tmp_path, dtype, fill)
    result = replayed(tmp_path, units="keV")
    assert_keeps(result, [1, 6, 7], of=8)
    assert result.gives(COUNTS[:3])
    assert np.array_equal(result.data["source/timestamp"], times[[1, 6, 7]])
    assert_keeps(replayed(tmp_path, "f_part0.h5", units="keV"), [1], of=3)


def test_small_data_in_the_latest_form_of_hdf5_as_psana_saves_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    times = small_data(tmp_path, "f4", np.nan, "latest")
    result = replayed(tmp_path)
    assert_keeps(result, [1, 6, 7], of=8)
    assert np.array_equal(result.bad, BAD)
    assert result.gives(COUNTS[:3])
    assert np.array_equal(result.data["source/timestamp"], times[[1, 6, 7]])
    assert not list(tmp_path.glob("beamrig-*"))
    (tmp_path / "f_part2.h5").unlink()
    done = beamrig("golden", replay=tmp_path / "f.h5", detector="jungfrau", out=tmp_path / "g.h5", status=2)
    assert "f_part2.h5 is missing" in done.stderr


def test_an_align_group_has_its_own_timestamps(tmp_path):
    write_h5(
        tmp_path / "f.h5",
        **{"slow/det/img": KEV, "slow/timestamp": 50 + np.arange(6), "timestamp": np.arange(6)},
    )
    assert replayed(tmp_path).data["source/timestamp"].tolist() == list(range(50, 56))


def test_a_virtual_dataset_lacks_the_events_that_a_module_does(tmp_path):
    layout = h5py.VirtualLayout(WORDS.shape, "u2")
    write_h5(tmp_path / "upper.h5", data=WORDS[:5, :3])
    layout[:, :3] = h5py.VirtualSource("upper.h5", "data", (9, 3, 12))[:6]
    with h5py.File(tmp_path / "lower.h5", "w") as file:
        file.create_dataset("data", (5, 4, 12), "u2", chunks=(1, 4, 12))[[0, 2, 3, 4]] = WORDS[
            [1, 3, 4, 5], 4:
        ]
    layout[1:, 4:] = h5py.VirtualSource("lower.h5", "data", (5, 4, 12))
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    result = replayed(tmp_path)
    assert_keeps(result, [1, 3, 4])
    assert np.array_equal(result.bad, np.indices(SHAPE)[0] == 3)
    assert np.array_equal(result.words, WORDS[[1, 3, 4]] * ~result.bad)


def test_a_virtual_dataset_of_chosen_events(tmp_path):
    layout = h5py.VirtualLayout(KEV.shape, "f4")
    layout[[0, 1, 3]] = h5py.VirtualSource(write_h5(tmp_path / "part.h5", d=KEV[:3]), "d", (3, *SHAPE))
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    assert_keeps(replayed(tmp_path), [0, 1, 3])


def test_raw_files_outside_the_hdf5_file(tmp_path):
    raw = tmp_path / "frames.dat"
    raw.write_bytes(bytes(5) + WORDS.tobytes()[:-200])
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_dataset("data", WORDS.shape, "u2", external=[(raw, 5, h5py.h5f.UNLIMITED)])
    result = replayed(tmp_path)
    assert_keeps(result, [0, 1, 2, 3])
    assert np.array_equal(result.words, WORDS[:4])
    raw.unlink()
    assert f"{raw}, which is missing" in refused(tmp_path)


def test_slsreceivers_hdf5_counts_its_packets(tmp_path):
    write_h5(tmp_path / "f.h5", data=WORDS, **{"packets caught": [100, 128, 128, 0, 128, 127]})
    assert_keeps(replayed(tmp_path), [1, 2, 4])


def test_compare_leaves_out_the_originals_and_fails_the_reductions(tmp_path):
    original = np.tile(KEV, (2, 4, 4))
    original[2] = -99999
    write_h5(tmp_path / "a.h5", data=original)
    (tmp_path / "l.yaml").write_text("limits:\n  max_error: {max: 0.1}\n  nonfinite_changed: {max: 0}\n")
    options = {
        "units": "keV",
        "limits": tmp_path / "l.yaml",
        "no_report": True,
        "force": True,
        "out": tmp_path / "o",
    }
    for event, fill, status in (2, 0, 0), (11, 0, 1), (11, np.nan, 1), (11, None, 1):
        with h5py.File(tmp_path / "b.h5", "w") as file:
            reduced = file.create_dataset("data", original.shape, "f4", chunks=(1, 32, 48))
            for number, frame in enumerate(original):
                if number != event or fill is not None:
                    reduced[number] = fill if number == event else frame
        beamrig("compare", tmp_path / "a.h5", tmp_path / "b.h5", status=status, **options)


def test_a_file_of_absent_events_is_refused(tmp_path):
    write_h5(tmp_path / "f.h5", data=np.nan * KEV)
    assert "none of its 6 events has a frame" in refused(tmp_path)


def test_a_capture_may_begin_and_end_inside_frames(tmp_path):
    frames = packets.random_frames(4)
    sent = packets.datagrams_of(frames)
    streams = {50001: range(70, 512), 50002: range(100, 384)}
    records = [packets.wrap(sent[n], port=port) for n in range(512) for port in streams if n in streams[port]]
    path = packets.write_pcap(tmp_path / "c.pcap", records)
    path.write_bytes(path.read_bytes()[:-3000])
    result = run(tmp_path / "out", replay=path, detector="jungfrau", codec="raw", backend="cpu")
    assert (result["replay"]["skipped_events"], result["packets"]["lost"], result["packets"]["placed"]) == (
        2,
        0,
        512,
    )
    assert "c.pcap ends inside packet 726" in " ".join(result["replay"]["cautions"])
    with h5py.File(tmp_path / "out" / "golden.h5") as file:
        assert np.array_equal(file["raw"], np.stack([frames[1:3]] * 2, 1))
    assert "no frame lies wholly" in refused(tmp_path, packets.write_pcap(path, records[:9]), "jungfrau")
