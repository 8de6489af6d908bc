"""Raw words from XTC2, .npy, slsReceiver and headerless files, and every real sample."""

import json
import shutil
import struct
import subprocess

import h5py
import numpy as np
import pytest
import xtc
from golden_data import TINY, TINY_PANEL, golden, random_words, refusal, write_h5
from rig import BEAMRIG, beamrig, peak_memory, run

FRAMES = random_words(4, 3, *TINY_PANEL)
JUNGFRAU = {"detector": "jungfrau"}
# With each file: its options, its type, and whether to draw the report.
SAMPLE_FRAMES = {
    "frames/mod5_raw0.bin": (JUNGFRAU, "uint16", True),
    "frames/mod5_raw1.bin": (JUNGFRAU, "uint16", False),
    "frames/mod5_conv0.bin": (JUNGFRAU, "float32", False),
    "frames/mod5_pedeG0.bin": (JUNGFRAU, "float32", False),
    "frames/mod5_pedeG1.bin": (JUNGFRAU, "float32", False),
    "frames/mod5_pedeG2.bin": (JUNGFRAU, "float32", False),
    "frames/cxitut13_r10_32_cspadAsic.npy": ({}, "float32", True),
    "frames/eiger4m_bitshuffle.h5": ({}, "uint32", True),
    "xtc2/test_jungfrau05M_calib.xtc2": ({}, "uint16", True),
}


@pytest.mark.parametrize("name", SAMPLE_FRAMES)
def test_every_sample_passes_as_it_is(samples, tmp_path, name):
    options, stored, drawn = SAMPLE_FRAMES[name]
    words = [] if drawn else ["--no-report"]
    summary = beamrig("run", *words, replay=samples / name, out=tmp_path, backend="cpu", **options).stdout
    result = json.loads((tmp_path / "result.json").read_text())
    replay = result["replay"]
    assert (result["verdict"], replay["type"]) == ("pass", stored)
    assert result["ledger"]["written"] == (2 if name.endswith("xtc2") else 1)
    caution = "The calibration is nominal" if stored == "uint16" else "values are taken to be"
    assert caution in summary
    assert caution in replay["cautions"][0]
    assert not drawn or caution in (tmp_path / "report.html").read_text()
    with h5py.File(tmp_path / "golden.h5") as file:
        if name.endswith("xtc2"):
            arrays = json.loads((samples / "xtc2" / "expected.json").read_text())[name[5:]]["arrays"]
            assert file["raw"][()].sum(dtype="u8") == arrays["L1Accept/jungfrau/0/raw/raw"]["sum"]
        elif stored == "uint16":
            assert file["raw"][()].tobytes() == (samples / name).read_bytes()
        elif "eiger" in name:
            assert replay["masked_pixels"] == 251302
            assert file["constants/mask"][()].sum() == 2167 * 2070 - 251302


def test_the_one_other_sample_is_refused_as_foreign(samples, tmp_path):
    known = {samples / name for name in (*SAMPLE_FRAMES, "frames/README.md")}
    (capture,) = set((samples / "frames").iterdir()) - known
    assert "packets are foreign" in beamrig("run", replay=capture, out=tmp_path / "out", status=2).stderr


def test_a_detector_that_fits_is_taken_unless_one_is_named(tmp_path):
    np.save(tmp_path / "f.npy", random_words(352, 384) >> 1)
    assert run(tmp_path, replay=tmp_path / "f.npy", backend="cpu")["provenance"]["detector"] == "epix10ka"
    assert "name their --detector" in refusal(tmp_path, "epixuhr", replay=tmp_path / "f.npy")


@pytest.mark.parametrize("frames", [FRAMES, FRAMES[:, 0], FRAMES[0, 0]], ids=["panels", "frames", "one"])
@pytest.mark.parametrize(("order", "dtype", "version"), [("C", "<u2", 1), ("F", ">u2", 2), ("F", "<u2", 3)])
def test_npy_in_any_order_and_version(tmp_path, frames, order, dtype, version):
    with (tmp_path / "été 1.NPY").open("wb") as file:
        np.lib.format.write_array(file, frames.astype(dtype, order), (version, 0))
    raw = golden(tmp_path, replay=tmp_path / "été 1.NPY")["raw"]
    assert np.array_equal(raw.squeeze(), frames)


def npy(header, data=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + data


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "does not begin as a .npy"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff", "the limit is 10000"),
        (npy("{'descr': '<u2'}")[:-3], "ends inside its header"),
        (npy("{'descr': '|O', 'fortran_order': False, 'shape': (2, 2)}"), "'descr'"),
        (npy("{'descr': '<u2', 'shape': (2, 2)}"), "'fortran_order'"),
        (npy("{'descr': '<u2', 'fortran_order': False, 'shape': (-2, 2)}"), "'shape'"),
        (npy("{'descr': '<u2', 'fortran_order': False, 'shape': (2L, 2L)}", bytes(7)), "but 7 bytes follow"),
        (npy(f"{{'descr': '<u2', 'fortran_order': False, 'shape': ({2**62}, 4, 4)}}"), "but 0 bytes follow"),
        (npy("{'descr': '<u2', 'fortran_order': False, 'shape': (2,)}", bytes(4)), "a replay needs"),
    ],
    ids=range(9),
)
def test_a_damaged_npy_is_named(tmp_path, content, expected):
    (tmp_path / "f.npy").write_bytes(content)
    message = refusal(tmp_path, replay=tmp_path / "f.npy")
    assert "f.npy: " in message
    assert expected in message


@pytest.mark.parametrize(
    ("side", "expected"), [(20000, "the limit is 134217728 pixels"), (5000, "1 to 250 panels")]
)
def test_oversized_frames_are_refused_before_they_are_read(tmp_path, side, expected):
    np.lib.format.open_memmap(tmp_path / "f.npy", "w+", "f8", (side, side))
    command = [
        "prlimit",
        "--as=1000000000",
        BEAMRIG,
        "run",
        "--detector",
        TINY,
        "--replay",
        "f.npy",
        "--out",
        "o",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 2
    assert expected in done.stderr


def test_headerless_frames_have_the_panels_that_are_given(tmp_path):
    path = tmp_path / "f.bin"
    FRAMES.tofile(path)
    assert np.array_equal(golden(tmp_path, replay=path)["raw"], FRAMES.reshape(12, 1, *TINY_PANEL))
    assert np.array_equal(golden(tmp_path, replay=path, panels=3)["raw"], FRAMES)
    assert "no whole number of frames of tiny" in refusal(tmp_path, replay=path, panels=5)
    assert "unknown type 'data'" in refusal(tmp_path, replay=f"{path}:data")
    assert "its name does not end in" in refusal(tmp_path, replay=path.rename(tmp_path / "f.tif"))


@pytest.mark.parametrize("level", [0, 200, 2500, 16000, 30000, 63000])
def test_headerless_words_of_any_level_are_not_taken_for_floats(tmp_path, level):
    words = level + (FRAMES[:, 0] >> 10)
    words.tofile(tmp_path / "f.bin")
    assert np.array_equal(golden(tmp_path, replay=tmp_path / "f.bin")["raw"][:, 0], words)


@pytest.mark.parametrize(("dtype", "named"), [("f4", ""), ("f8", ":float64"), ("i4", ":INT32")])
def test_headerless_values_of_other_types(tmp_path, dtype, named):
    values = FRAMES[:, 0] >> 12
    values.astype(dtype).tofile(tmp_path / "f.bin")
    data = golden(tmp_path, replay=f"{tmp_path}/f.bin{named}", units="keV")
    assert data["calibrated"][:, 0] == pytest.approx(values, abs=0.02)


@pytest.mark.parametrize("detector", [TINY, "epixuhr", "epixuhr-2x2"])
def test_a_raw_run_replays_to_the_same_words(tmp_path, detector):
    chosen = {"detector": detector} if detector == TINY else {}
    run(
        tmp_path,
        detector=detector,
        scene="dark",
        codec="raw",
        events=3,
        panels=2,
        chunk_events=2,
        backend="cpu",
    )
    beamrig("golden", replay=tmp_path / "xtc", out=tmp_path / "again.h5", **chosen)
    with h5py.File(tmp_path / "golden.h5") as first, h5py.File(tmp_path / "again.h5") as again:
        assert np.array_equal(first["raw"], again["raw"])


def write_run(folder, damage=lambda events: None):
    """FRAMES as segments 7, 2 and 5 in a stream each, beside a camera and another run."""
    for stream, (panel, segment) in enumerate([(2, 7), (0, 2), (1, 5)]):
        field = [("raw", xtc.U16, 2)]
        names = [xtc.names(1, "det", "raw", field, segment), xtc.names(2, "camera", "raw", field, stream)]
        events = [
            xtc.datagram(xtc.L1_ACCEPT, 10 + number, xtc.block(1, frame[panel].tobytes(), TINY_PANEL))
            for number, frame in enumerate(FRAMES)
        ]
        if stream == 1:
            damage(events)
        xtc.write(
            folder / f"exp-r0042-s{stream:03}-c000.xtc2", [xtc.datagram(xtc.CONFIGURE, 1, *names), *events]
        )
    path = folder / "exp-r0042-s001-c000.xtc2"
    shutil.copy(path, folder / "exp-r0043-s000-c000.xtc2")
    return path


def test_one_file_brings_its_whole_run_in_the_order_of_segments(tmp_path):
    path = write_run(tmp_path)
    data = golden(tmp_path, replay=f"{path}:det")
    assert np.array_equal(data["raw"], FRAMES)
    assert f"byte {path.stat().st_size}: the run ends after L1Accept" in data["@replay_report"]
    assert "det (det, 3 segments), camera (camera, 3 segments)" in refusal(tmp_path, replay=path)
    assert "more than one run" in refusal(tmp_path, replay=f"{tmp_path}:det")
    assert "none of its 4 events" in refusal(tmp_path, replay=f"{path}:camera")
    assert "but --detector jungfrau has (512, 1024)" in refusal(tmp_path, "jungfrau", replay=f"{path}:det")
    assert "leave out --units" in refusal(tmp_path, replay=f"{path}:det", units="keV")
    alone = path.rename(tmp_path / "alone.xtc2")
    assert np.array_equal(golden(tmp_path, replay=f"{alone}:det")["raw"], FRAMES[:, :1])


def test_damaged_and_incomplete_events_are_left_out_and_counted(tmp_path):
    def damage(events):
        events[0].root.damage = 1 << 5
        del events[3]

    result = run(tmp_path, detector=TINY, replay=f"{write_run(tmp_path, damage)}:det", backend="cpu")
    assert result["replay"]["skipped_events"] == 2
    with h5py.File(tmp_path / "golden.h5") as file:
        assert np.array_equal(file["raw"], FRAMES[1:3])


def test_a_cut_run_is_refused_with_the_offset_and_what_can_be_saved(tmp_path):
    path = write_run(tmp_path)
    last = path.stat().st_size - len(bytes(xtc.read(path)[-1]))
    path.write_bytes(path.read_bytes()[:-1])
    message = refusal(tmp_path, replay=f"{path}:det")
    assert f"byte {last}: the file ends" in message
    assert "--events 3 replays" in message
    assert np.array_equal(golden(tmp_path, replay=f"{path}:det", events=3)["raw"], FRAMES[:3])


MODULES = random_words(3, 2, 512, 1024)


def write_acquisition(folder, halves=1, header=lambda port, frame: {}):
    """MODULES in files of two frames. Of two halves, the first port has the later rows."""
    images = MODULES.reshape(3, 2 * halves, 512 // halves, 1024)
    for port in range(2 * halves):
        row = port ^ (halves - 1)
        for frame in range(3):
            fields = {"number": 100 + frame, "packets": 128 // halves} | header(port, frame)
            start = struct.pack("<Q4xI18xH10xBB64x", fields["number"], fields["packets"], row, 3, 2)
            with (folder / f"my run_d{port}_f{frame // 2}_7.raw").open("ab") as file:
                file.write(start + images[frame, row].tobytes())
    master = {
        "Geometry": {"x": 1, "y": 2 * halves},
        "Pixels": {"x": 1024, "y": 512 // halves},
        "Image Size in bytes": 2**20 // halves,
        "Frames in File": 3,
    }
    (folder / "my run_master_7.json").write_text(json.dumps(master))
    return folder / "my run_master_7.json"


@pytest.mark.parametrize("halves", [1, 2])
def test_slsreceiver_files_with_and_without_their_master(tmp_path, halves):
    master = write_acquisition(tmp_path, halves, lambda *place: {"packets": 60} if place == (1, 2) else {})
    data = golden(tmp_path, "jungfrau", replay=master)
    assert np.array_equal(data["raw"], MODULES[:2])
    assert json.loads(data["@replay_report"])["padded_frames"] == 1
    master.unlink()
    assert np.array_equal(
        golden(tmp_path, "jungfrau", replay=tmp_path / "my run_d1_f0_7.raw")["raw"], MODULES[:2]
    )


def test_what_an_acquisition_lacks_is_named(tmp_path):
    master = write_acquisition(tmp_path)
    assert "no whole panels of --detector tiny" in refusal(tmp_path, replay=master)
    last = tmp_path / "my run_d1_f1_7.raw"
    last.write_bytes(last.read_bytes()[:-1])
    assert (
        f"{last}, byte 0: the file ends inside a frame"
        in golden(tmp_path, "jungfrau", replay=master)["@replay_report"]
    )
    last.unlink()
    assert f"{last} is missing" in refusal(tmp_path, "jungfrau", replay=master)
    master.write_text(master.read_text().replace('"x": 1,', '"x": 9999999999,'))
    assert "outside 1 to 500 ports" in refusal(tmp_path, "jungfrau", replay=master)


def test_a_sweep_replays_converted_frames(tmp_path):
    values = np.float32(FRAMES[:, 0] >> 12)
    values[:, 3] = np.nan
    source = {"detector": TINY, "replay": write_h5(tmp_path / "f.h5", data=values), "units": "photons"}
    beamrig(
        "sweep", "--no-report", codec="lossless", backend="cpu", out=tmp_path / "out", status=None, **source
    )
    (path,) = (tmp_path / "out").glob("*/**/result.json")
    result = json.loads(path.read_text())
    assert (result["max_error"], result["replay"]["masked_pixels"]) == (0, 131)
    assert {failure["check"] for failure in result["failures"]} <= {"limits"}


def write_joined(path, frames):
    """As psana's small data, with an absent event in each four."""
    frames = frames.copy()
    frames[1::4] = np.int32(-99999).astype("u2")
    with h5py.File(path, "w") as file, h5py.File(path.with_name("part.h5"), "w") as part:
        for name, values in ("det/raw", frames), ("timestamp", np.arange(len(frames))):
            shape = values.shape[1:]
            stored = part.create_dataset(name, data=values, maxshape=(None, *shape), chunks=(1000, *shape))
            layout = h5py.VirtualLayout(values.shape, values.dtype)
            layout[:] = h5py.VirtualSource(stored)
            file.create_virtual_dataset(name, layout)


@pytest.mark.parametrize("name", ["f.npy", "f.h5", "joined.h5", "xtc"])
def test_memory_stays_flat_at_ten_times_the_frames(tmp_path, name):
    peaks = []
    for count in (300, 3000):
        frames = np.resize(FRAMES, (count, *TINY_PANEL))
        if name == "f.h5":
            with h5py.File(tmp_path / name, "w") as file:
                file.create_dataset("data", data=frames, chunks=(8, 16, 64))
        elif name == "joined.h5":
            write_joined(tmp_path / name, frames)
        else:
            np.save(tmp_path / "f.npy", frames)
        if name == "xtc":
            run(tmp_path, detector=TINY, replay=tmp_path / "f.npy", codec="raw", backend="cpu", force=True)
        words = ["--detector", TINY, "--replay", tmp_path / name, "--out", tmp_path / "g.h5", "--force"]
        peaks.append(peak_memory("golden", *words))
    assert peaks[1] - peaks[0] < frames.nbytes / 1024 / 4
