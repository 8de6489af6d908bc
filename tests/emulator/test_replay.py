"""Frames from a user's HDF5 file."""

import resource
from pathlib import Path

import h5py
import numpy as np
import pytest
from golden_data import TINY, TINY_PANEL, golden, limited, random_words, refusal, write_h5
from rig import beamrig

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


def test_modules_in_one_image_are_cut_into_panels(tmp_path):
    frames = random_words(2, 6, *TINY_PANEL)
    image = np.block([[frames[:, 2 * down + across] for across in range(2)] for down in range(3)])
    path = write_h5(tmp_path / "f.h5", **{"data/JF07/data": image, "data/JF07/pulse_id": np.ones((2, 1))})
    assert np.array_equal(golden(tmp_path, replay=path)["raw"], frames)
    assert np.array_equal(golden(tmp_path, replay=path, panels=3)["raw"], frames[:, :3])


@pytest.mark.parametrize("named", ["", ":data"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (SINGLE.astype("f4"), "float32 images of 37 x 131"),
        (SINGLE.astype("i2"), " int16 images of 37 x 131"),
        (SINGLE.transpose(0, 2, 1), "uint16 images of 131 x 37"),
        (FRAMES[None], "uint16 (1, 4, 3, 37, 131)"),
        (SINGLE[:0], "(0, 37, 131)"),
        (np.zeros((1, 251, *TINY_PANEL), "u2"), "1 to 250 panels"),
    ],
)
def test_wrong_type_or_shape_is_named(tmp_path, values, expected, named):
    path = write_h5(tmp_path / "f.h5", data=values)
    message = refusal(tmp_path, replay=f"{path}{named}", units="raw")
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


def virtual(file, source, taken=slice(None), name="data", **settings):
    layout = h5py.VirtualLayout(SINGLE.shape, "u2")
    layout[taken] = source[taken]
    file.create_virtual_dataset(name, layout, **settings)


def beside(file):
    return Path(file.filename).with_name("part.h5")


def virtual_with_no_source_dataset(file):
    write_h5(beside(file), other=SINGLE)
    virtual(file, h5py.VirtualSource("part.h5", "data", SINGLE.shape))


def virtual_with_short_source(file):
    write_h5(beside(file), data=SINGLE[:2])
    virtual(file, h5py.VirtualSource("part.h5", "data", SINGLE.shape))


def virtual_with_unwritten_source(file):
    with h5py.File(beside(file), "w") as part:
        partly_written(part)
    virtual(file, h5py.VirtualSource("part.h5", "data", SINGLE.shape))


def virtual_with_a_hole(file):
    write_h5(beside(file), data=SINGLE)
    virtual(file, h5py.VirtualSource("part.h5", "data", SINGLE.shape), slice(3))


def virtual_of_itself(file):
    virtual(file, h5py.VirtualSource(".", "data", SINGLE.shape))


def broken_link(file):
    file["data"] = h5py.ExternalLink("gone.h5", "data")
    file["mean"] = SINGLE[0]


def huge_frames(file):
    file.create_dataset("data", (1, 1 << 20, 1 << 20), "f4", chunks=(1, 64, 64))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (never_written, "/data: was never written"),
        (unknown_filter, "/data: needs HDF5 filter 300"),
        (virtual_with_no_source, "/data: is virtual, and its source file gone.h5 is missing"),
        (virtual_with_no_source_dataset, "part.h5: no dataset data"),
        (virtual_of_itself, "nested more than 4 deep"),
        (broken_link, "data in gone.h5, which is missing"),
        (huge_frames, "only 0 of its 268435456 chunks"),
    ],
)
def test_missing_data_is_never_read_as_zeros(tmp_path, make, expected):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        make(file)
    assert expected in refusal(tmp_path, replay=tmp_path / "f.h5")


@pytest.mark.parametrize(
    ("make", "written", "expected"),
    [
        (partly_written, 3, "/data: only 3 of its 4 chunks"),
        (virtual_with_short_source, 2, "part.h5: /data: has shape (2, 37, 131), less than"),
        (virtual_with_unwritten_source, 3, "part.h5: /data: only 3 of its 4 chunks"),
        (virtual_with_a_hole, 3, "only 14541 of its 19388 elements have a source"),
    ],
)
def test_missing_frames_are_left_out_and_their_cause_is_named(tmp_path, make, written, expected):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        make(file)
    data = golden(tmp_path, replay=tmp_path / "f.h5")
    assert np.array_equal(data["raw"][:, 0], SINGLE[:written])
    assert expected in data["@replay_report"]


def test_missing_foreign_and_cut_files_are_named(tmp_path):
    path = write_h5(tmp_path / "f.h5", data=FRAMES)
    assert f"{path}: no dataset /entry/other" in refusal(tmp_path, replay=f"{path}:entry/other")
    assert "gone.h5:data: No such file" in refusal(tmp_path, replay=tmp_path / "gone.h5:data")
    path.write_bytes(path.read_bytes()[:-100])
    assert f"{path}: cannot open it as HDF5: truncated" in refusal(tmp_path, replay=path)
    path.write_text("frames")
    assert f"{path}: cannot open it as HDF5" in refusal(tmp_path, replay=path)


def nxmx(folder, storage):
    """Five frames in three files, and a master file in the way that `storage` names."""
    frames = random_words(5, *TINY_PANEL)
    parts = [frames[first : first + 2] for first in (0, 2, 4)]
    for number, part in enumerate(parts):
        write_h5(folder / f"part_{number}.h5", **{"entry/data/data": part})
    with h5py.File(folder / "master.h5", "w") as file:
        file["entry/instrument/detector/detectorSpecific/flatfield"] = np.ones(TINY_PANEL, "f4")
        group = file.create_group("entry/data")
        if "links" in storage:
            for number in range(3):
                group[f"data_{number + 1:06}"] = h5py.ExternalLink(f"part_{number}.h5", "/entry/data/data")
        if "virtual" in storage:
            layout = h5py.VirtualLayout(frames.shape, "u2")
            for number, part in enumerate(parts):
                source = h5py.VirtualSource(f"part_{number}.h5", "entry/data/data", part.shape)
                layout[2 * number : 2 * number + 2] = source
            group.create_virtual_dataset("data", layout)
        if storage == "numbered":
            space = h5py.h5s.create_simple((0, *TINY_PANEL), (h5py.h5s.UNLIMITED, *TINY_PANEL))
            space.select_hyperslab((0, 0, 0), (h5py.h5s.UNLIMITED, 1, 1), (2, 1, 1), (2, *TINY_PANEL))
            creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            creation.set_virtual(
                space, b"part_%b.h5", b"entry/data/data", h5py.h5s.create_simple(parts[0].shape)
            )
            h5py.h5d.create(group.id, b"data", h5py.h5t.NATIVE_UINT16, space, dcpl=creation)
            write_h5(folder / "part_2.h5", **{"entry/data/data": parts[0]})
            return np.concatenate([frames[:4], parts[0]])
    return frames


@pytest.mark.parametrize("storage", ["links", "virtual", "links and virtual", "numbered"])
def test_a_master_file_gives_the_frames_of_all_its_files(tmp_path, storage):
    frames = nxmx(tmp_path, storage)
    for place in ("master.h5", "master.h5:/entry/data"):
        assert np.array_equal(golden(tmp_path, replay=tmp_path / place)["raw"][:, 0], frames)
    (tmp_path / "part_1.h5").unlink()
    message = refusal(tmp_path, replay=tmp_path / "master.h5")
    assert "part_1.h5" in message
    assert "missing" in message


@pytest.mark.parametrize("name", ["gzip", "Bitshuffle"])
def test_compressed_frames_in_the_latest_form(tmp_path, hdf5plugin, name):
    compression = {"compression": name, "shuffle": True} if name == "gzip" else hdf5plugin.Bitshuffle()
    with h5py.File(tmp_path / "f.h5", "w", libver="latest") as file:
        file.create_dataset("data", SINGLE.shape, "u2", chunks=(1, *TINY_PANEL), **compression)[1:] = SINGLE[
            1:
        ]
        file["mean"] = SINGLE[0]
    assert np.array_equal(golden(tmp_path, replay=tmp_path / "f.h5")["raw"][:, 0], SINGLE[1:])


@pytest.mark.parametrize("way", ["link", "series", "virtual"])
def test_compressed_frames_in_the_latest_form_in_other_files(tmp_path, way):
    layout = h5py.VirtualLayout((2 * len(SINGLE), *TINY_PANEL), "u2")
    parts = [SINGLE, SINGLE[::-1]]
    for number, part in enumerate(parts):
        with h5py.File(tmp_path / f"{number}.h5", "w", libver="latest") as file:
            file.create_dataset("data", data=part, compression="gzip")
        rows = slice(number * len(part), (number + 1) * len(part))
        layout[rows] = h5py.VirtualSource(f"{number}.h5", "data", part.shape)
    names = {"link": ["data"], "series": ["data_000001", "data_000002"], "virtual": []}[way]
    master = write_h5(
        tmp_path / "f.h5", **{name: h5py.ExternalLink(f"{n}.h5", "data") for n, name in enumerate(names)}
    )
    if way == "virtual":
        with h5py.File(master, "a") as file:
            file.create_virtual_dataset("data", layout)
    expected = SINGLE if way == "link" else np.concatenate(parts)
    assert np.array_equal(golden(tmp_path, replay=master)["raw"][:, 0], expected)
    if way != "link":
        (tmp_path / "1.h5").unlink()
        done = beamrig("golden", replay=master, detector=TINY, out=tmp_path / "lacking.h5", status=2)
        assert "1.h5" in done.stderr
        assert "missing" in done.stderr


def test_frames_that_are_elements_of_an_array_type(tmp_path):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_dataset("data", (len(SINGLE),), ("u2", TINY_PANEL))[...] = SINGLE
    assert np.array_equal(golden(tmp_path, replay=tmp_path / "f.h5")["raw"][:, 0], SINGLE)


def test_a_series_can_be_cut_short_cycled_or_taken_in_part(tmp_path):
    frames, master = nxmx(tmp_path, "links"), tmp_path / "master.h5"
    assert np.array_equal(
        golden(tmp_path, replay=f"{master}:entry/data/data_000002")["raw"][:, 0], frames[2:4]
    )
    write_h5(tmp_path / "part_2.h5", **{"entry/data/data": frames.astype("u4")})
    assert "is uint32 (5, 37, 131), unlike the first" in refusal(tmp_path, replay=master)
    assert np.array_equal(golden(tmp_path, replay=master, events=4)["raw"][:, 0], frames[:4])


def test_a_virtual_dataset_may_have_more_sources_than_can_be_open(tmp_path):
    frames = random_words(300, *TINY_PANEL)
    layout = h5py.VirtualLayout(frames.shape, "u2")
    for number, frame in enumerate(frames):
        write_h5(tmp_path / f"{number}.h5", data=frame)
        layout[number] = h5py.VirtualSource(f"{number}.h5", "data", TINY_PANEL)
    with h5py.File(tmp_path / "master.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    with limited(resource.RLIMIT_NOFILE, 200):
        assert np.array_equal(golden(tmp_path, replay=tmp_path / "master.h5")["raw"][:, 0], frames)


def compressed(folder, compression):
    frames = FRAMES >> 9
    with h5py.File(folder / "f.h5", "w") as file:
        file.create_dataset("data", data=frames, chunks=(2, 1, *TINY_PANEL), **compression)
        assert file["data"].id.get_storage_size() < frames.nbytes
    return frames


@pytest.mark.parametrize("name", ["Bitshuffle", "Blosc", "BZip2"])
def test_the_systems_filters_are_found(tmp_path, hdf5plugin, monkeypatch, name):
    monkeypatch.setenv("HDF5_PLUGIN_PATH", str(tmp_path / "no such folder"))
    frames = compressed(tmp_path, getattr(hdf5plugin, name)())
    assert np.array_equal(golden(tmp_path, replay=tmp_path / "f.h5")["raw"], frames)


@pytest.mark.parametrize(("name", "settings"), [("Zstd", {}), ("Bitshuffle", {"cname": "zstd"})])
def test_other_filters_come_from_the_users_path(tmp_path, hdf5plugin, monkeypatch, name, settings):
    frames = compressed(tmp_path, getattr(hdf5plugin, name)(**settings))
    monkeypatch.delenv("HDF5_PLUGIN_PATH", raising=False)
    # A newer system may have the filter. One that has not must say so, and never give other values.
    done = beamrig("golden", detector=TINY, replay=tmp_path / "f.h5", out=tmp_path / "g.h5", status=None)
    if done.returncode:
        assert "set HDF5_PLUGIN_PATH" in done.stderr
        monkeypatch.setenv("HDF5_PLUGIN_PATH", hdf5plugin.PLUGIN_PATH)
    assert np.array_equal(golden(tmp_path, replay=tmp_path / "f.h5")["raw"], frames)
