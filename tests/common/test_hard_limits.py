"""Each limit of docs/reference/limits.md under a memory cap: input at it works, and past it is refused."""

import json
import os
import re
import resource
import shutil
import struct
import subprocess

import h5py
import numpy as np
import pytest
import xtc
from golden_data import TINY
from rig import BEAMRIG, FIXTURES, flags, peak_memory

MIB = 1 << 20
FROZEN = FIXTURES / "formats" / "v1"
DETECTOR = "name: d\nrows: {}\ncols: {}\nranges: [{{gain: 40, pedestal: 2500, noise: 12}}]\n"
CONFIGURE = xtc.datagram(xtc.CONFIGURE, 1, xtc.names(7, "camera", "raw", []))


def capped(*words, status=0, seconds=10, **options):
    """Standard error of a command that gets 1 GB of addresses and so many seconds of CPU."""

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))

    command = [str(word) for word in (BEAMRIG, *words, *flags(**options))]
    done = subprocess.run(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, preexec_fn=cap, check=False
    )
    assert done.returncode == status, done.stderr
    return done.stderr


def refusal(*words, status=2, **options):
    return capped(*words, status=status, seconds=2, **options)


def saved(path, content, size=None):
    """`size` adds zeros that take no room on the disk."""
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    if size:
        os.truncate(path, size)
    return path


def test_panels(tmp_path):
    options = {"detector": saved(tmp_path / "d.yaml", DETECTOR.format(2, 3)), "events": 2, "backend": "cpu"}
    options |= {"out": tmp_path / "out", "threads": 2, "buffers": 4, "no_report": True}
    assert "--panels: 251 is outside 1 to 250" in refusal("run", panels=251, **options)
    capped("run", panels=250, **options)


@pytest.mark.parametrize(
    ("within", "past", "message"),
    [
        ((65535, 1), (65536, 1), "d.yaml:2: rows: 65536 is outside 1 to 65535"),
        ((4096, 4096), (4096, 4097), "d.yaml:3: cols: 4096 x 4097 is more than a panel's limit of 16777216"),
    ],
)
def test_pixels_of_a_panel(tmp_path, within, past, message):
    capped("detector", "check", saved(tmp_path / "d.yaml", DETECTOR.format(*within)))
    path = saved(tmp_path / "d.yaml", DETECTOR.format(*past))
    assert message in refusal("run", detector=path, out=tmp_path / "out")


@pytest.mark.parametrize("command", ["run", "golden"])
def test_pixels_of_a_frame(tmp_path, command):
    options = {"detector": saved(tmp_path / "d.yaml", DETECTOR.format(4096, 4096)), "threads": 2}
    message = refusal(command, panels=9, out=tmp_path / "out", **options)
    assert "9 panels of 4096 x 4096 are more than a frame's limit of 134217728 pixels" in message


def run_of_panels(folder, panels):
    """A Configure of the largest panels, and no event."""
    numbers = {"stream_version": 1, "rows": 4096, "cols": 4096}
    fields = [("codec", xtc.CHARSTR, 1), *((name, xtc.U32, 0) for name in numbers)]
    layout = b"calib\0" + struct.pack("<3I", *numbers.values())
    names = [xtc.names(panel, "d", "beamrig", fields, panel) for panel in range(panels)]
    blocks = [xtc.block(panel, layout, (6,)) for panel in range(panels)]
    xtc.write(folder / xtc.FIRST_CHUNK, [xtc.datagram(xtc.CONFIGURE, 1, *names, *blocks)])
    return folder


def test_pixels_that_a_run_claims(tmp_path):
    options = {"out": tmp_path / "f.h5", "threads": 2, "status": 1}
    assert "holds no events" in refusal("export", run_of_panels(tmp_path, 8), **options)
    message = refusal("export", run_of_panels(tmp_path, 9), **options)
    assert re.search(r"byte \d+: Configure of panel 8: 9 panels of 4096 x 4096 are more than", message)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((0, 251, 1, 1), "a frame is 1 to 250 panels"),
        ((0, 1, 4096, 4097), "of 1 to 16777216 pixels"),
        ((0, 9, 4096, 4096), "more than a frame's limit"),
    ],
)
def test_pixels_that_golden_data_claim(tmp_path, shape, message):
    with h5py.File(shutil.copy(FROZEN / "golden.h5", tmp_path), "r+") as file:
        del file["raw"]
        file.create_dataset("raw", shape, "u2")
    assert message in refusal("verify", FROZEN / "pack", golden=tmp_path / "golden.h5", threads=2)


def test_events_that_golden_data_claim_but_do_not_hold(tmp_path):
    with h5py.File(shutil.copy(FROZEN / "golden.h5", tmp_path), "r+") as file:
        for name in ("timestamp", "pulse_id", "frame", "hit"):
            first = file["events"].pop(name)[()]
            file["events"].create_dataset(name, (1 << 40,), first.dtype, chunks=(1024,))[:3] = first
    message = refusal("verify", FROZEN / "pack", golden=tmp_path / "golden.h5", threads=2)
    assert "/events/timestamp" in message


def test_bytes_of_a_datagram(tmp_path):
    def file_of(size):
        root = struct.pack("<QIIHHI", 2, xtc.END_RUN << 24, 0, 0, xtc.PARENT, size - 12)
        filling = struct.pack("<IHHI", 0, 0, 99, size - 24)
        return saved(tmp_path / "a.xtc2", root + filling, size)

    capped("xtc", "stat", file_of(512 * MIB))
    message = refusal("xtc", "stat", file_of(512 * MIB + 1), status=1)
    assert "a.xtc2, byte 0: an extent of 536870901 gives a datagram outside 24 bytes to 512 MiB" in message


def with_depth(count):
    return [xtc.datagram(xtc.CONFIGURE, 1, xtc.nested(xtc.Container(99), count - 1))]


def with_names(count):
    after_id = bytes(xtc.names(0, "d", "raw", []))[4:]
    root = xtc.Container(xtc.PARENT, payload=b"".join(struct.pack("<I", n) + after_id for n in range(count)))
    return [xtc.Datagram(1, xtc.CONFIGURE << 24, root)]


def with_blocks(count):
    root = xtc.Container(xtc.PARENT, payload=bytes(xtc.block(7, b"")) * count)
    return [CONFIGURE, xtc.Datagram(2, xtc.L1_ACCEPT << 24, root)]


def with_fields(count):
    names = xtc.names(7, "camera", "raw", [("value", xtc.U8, 0)])
    names.payload += names.payload[-524:] * (count - 1)
    return [xtc.datagram(xtc.CONFIGURE, 1, names), xtc.datagram(xtc.L1_ACCEPT, 2, xtc.block(7, bytes(count)))]


@pytest.mark.parametrize(
    ("make", "most", "message"),
    [
        (with_depth, 16, "containers are nested more than 16 deep"),
        (with_names, 1 << 16, "more than 65536 Names"),
        (with_blocks, 1 << 16, "more than 65536 ShapesData in one datagram"),
        (with_fields, 1 << 18, "more than 262144 fields"),
    ],
)
def test_contents_of_a_datagram(tmp_path, make, most, message):
    path = tmp_path / "a.xtc2"
    capped("xtc", "stat", xtc.write(path, make(most)))
    said = refusal("xtc", "stat", xtc.write(path, make(most + 1)), status=1)
    assert re.search(rf"a\.xtc2, byte \d+: {message}", said)
    path.unlink()


def test_entries_that_stat_sums_up(tmp_path):
    names = xtc.names(7, "camera", "raw", [(f"v{number}", xtc.U8, 0) for number in range(1 << 15)])
    others = [xtc.datagram(transition, 2, xtc.block(7, bytes(1 << 15))) for transition in range(3, 13)]
    path = xtc.write(tmp_path / "a.xtc2", [xtc.datagram(xtc.CONFIGURE, 1, names), *others])
    assert "more than 327680 Names and fields to sum up" in capped("xtc", "stat", path, status=1)


def test_streams_of_a_run(tmp_path):
    options = {"out": tmp_path / "f.h5", "threads": 2}
    run_of_panels(tmp_path, 1)
    for stream in range(1, 257):
        if stream == 256:
            assert "holds no events" in capped("export", tmp_path, status=1, **options)
        xtc.write(tmp_path / xtc.FIRST_CHUNK.replace("s000", f"s{stream:03}"), [CONFIGURE])
    assert "holds more than 256 streams" in refusal("export", tmp_path, **options)


def test_values_of_a_stream(tmp_path):
    """In `lc`, a chunk of zeros takes 4 bytes."""

    def zeros(count):
        lengths = np.diff(np.r_[0 : 4 * count : 16384, 4 * count]).astype("<u2")
        sizes = np.full(len(lengths), 2, "<u2")
        return saved(tmp_path / "s.lc", struct.pack("<Q", 4 * count) + sizes.tobytes() + lengths.tobytes())

    capped("codec", "decode", zeros(40_000_000), os.devnull, codec="lc", error_bound=3)
    message = refusal("codec", "decode", zeros(40_000_001), os.devnull, codec="lc")
    assert "it claims 40000001 values, outside 1 to 40000000" in message


def test_files_that_are_read_whole(tmp_path):
    path = saved(tmp_path / "large", b"", 256 * MIB)
    assert "does not begin with BRP1" in refusal("codec", "decode", path, os.devnull)
    saved(path, b"", 256 * MIB + 1)
    assert "larger than the limit of 256 MiB" in refusal("codec", "decode", path, os.devnull)
    message = refusal("run", trigger="cnn", weights=path, out=tmp_path / "out", threads=2)
    assert "larger than the limit of 256 MiB" in message


YAML_READERS = [["scenario"], ["detector", "check"], ["verify", FROZEN / "pack", "--golden", "g", "--limits"]]


@pytest.mark.parametrize("reader", YAML_READERS, ids=["scenario", "detector", "limits"])
@pytest.mark.parametrize(
    ("make", "most", "message"),
    [
        (lambda n: ("k: [" + "?a," * (n // 3 - 2) + "]").ljust(n), 256 << 10, " is larger than the 256 KiB"),
        (
            lambda n: "k: " + "[" * (n - 1) + "]" * (n - 1),
            32,
            ":1: lists and mappings are nested more than 32",
        ),
        (lambda n: "".join(" " * i + "k:\n" for i in range(n)), 32, ":33: lists and mappings are nested"),
        (lambda n: "k: [&a 1" + ", *a" * (n - 1) + "]", 1000, ":1: more than 1000 anchors, aliases"),
        (
            lambda n: "".join(f"%TAG !t{i}! t\n" for i in range(n)) + "---\nk: 1",
            1000,
            ":1001: more than 1000",
        ),
    ],
    ids=["bytes", "brackets", "indents", "aliases", "tags"],
)
def test_yaml(tmp_path, reader, make, most, message):
    """A file that gets as far as its first key was within the limits."""
    assert "unknown key 'k'" in refusal(*reader, saved(tmp_path / "f.yaml", make(most)))
    assert f"f.yaml{message}" in refusal(*reader, saved(tmp_path / "f.yaml", make(most + 1)))


def test_yaml_that_never_ends_or_would_expand_without_end(tmp_path):
    assert "larger than the 256 KiB" in refusal("scenario", "/dev/zero")
    levels = [f"&a{level} [{', '.join([f'*a{level - 1}'] * 9)}]" for level in range(1, 99)]
    for text in (f"fault: [&a0 drop@1, {', '.join(levels)}]", "fault: &a [*a]"):
        assert "fault: expected a single value" in refusal("scenario", saved(tmp_path / "f.yaml", text))


def test_the_largest_yaml_file_works(tmp_path):
    capped("detector", "check", saved(tmp_path / "d.yaml", TINY.read_text().ljust(256 << 10, "#")))


def replayed(path, status=0, **options):
    options |= {"detector": TINY, "out": path.with_name("g.h5"), "force": True, "threads": 2}
    return capped("golden", replay=path, status=status, **options)


def test_detectors_of_a_replay(tmp_path):
    names = [xtc.names(number, f"d{number}", "raw", [("raw", xtc.U16, 2)]) for number in range(65)]
    event = xtc.datagram(xtc.L1_ACCEPT, 2, xtc.block(0, bytes(2 * 37 * 131), (37, 131)))
    xtc.write(tmp_path / "a.xtc2", [xtc.datagram(xtc.CONFIGURE, 1, *names[:64]), event])
    replayed(tmp_path / "a.xtc2:d0")
    xtc.write(tmp_path / "a.xtc2", [xtc.datagram(xtc.CONFIGURE, 1, *names), event])
    assert "more than 64 detectors" in replayed(tmp_path / "a.xtc2:d0", status=2)


def test_chunks_and_master_files_of_a_replay(tmp_path):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_dataset("data", ((1 << 27) + 1, 37, 131), "u2", chunks=(1, 37, 131))[0] = 1
    assert "only 1 of its 134217729 chunks" in replayed(tmp_path / "f.h5", status=2)
    assert "is no master file" in replayed(saved(tmp_path / "r_master_0.json", "{}".ljust(MIB)), status=2)
    assert "larger than the limit" in replayed(saved(tmp_path / "r_master_0.json", "", MIB + 1), status=2)


def geometry(objects=1, levels=1, lines=0):
    """Pixels one below the other, under a chain of parents."""
    parents = [f"P {level} P {level + 1} 0 0 0" for level in range(levels - 1)]
    pixels = [f"P {levels - 1} MTRX:1:1:75:75 {number} {number} 0 0" for number in range(objects)]
    return "".join(f"{line} 0 0 0 0 0 0\n" for line in parents + pixels) + "\n" * lines


@pytest.mark.parametrize(
    ("name", "most", "message"),
    [
        ("objects", 4096, "more than 4096 objects"),
        ("levels", 16, "over 16 levels deep"),
        ("lines", 99_999, "up to 100000 lines"),
    ],
)
def test_geometry(tmp_path, name, most, message):
    np.save(tmp_path / "f.npy", np.ones((1, 4096, 1), "f4"))
    options = {"geometry": saved(tmp_path / "g.txt", geometry(**{name: most})), "distance": 100}
    replayed(tmp_path / "f.npy", photon_energy=9, **options)
    saved(tmp_path / "g.txt", geometry(**{name: most + 1}))
    assert message in replayed(tmp_path / "f.npy", status=2, photon_energy=9, **options)


def test_memory_stays_flat_at_ten_times_the_events(tmp_path):
    """Keeping even the reduced frames would add 14 MB."""
    out = tmp_path / "out"
    options = flags(detector=TINY, scene="dark", error_bound=0.001, backend="cpu", threads=2, out=out)
    peaks = [
        [
            peak_memory("run", *options, "--events", str(events), "--no-report", "--force"),
            peak_memory("verify", out / "xtc", "--golden", out / "golden.h5"),
            peak_memory("export", out / "xtc", "--out", out / "frames.h5", "--force"),
            peak_memory("xtc", "stat", out / "xtc" / xtc.FIRST_CHUNK),
        ]
        for events in (300, 3000)
    ]
    assert (out / "xtc" / xtc.FIRST_CHUNK).stat().st_size > 16e6
    # A DMA buffer takes memory once an event has passed through it, which shows only with larger frames.
    assert json.loads((out / "result.json").read_text())["rate"]["buffers"] * (64 << 10) <= 32 * MIB
    shutil.rmtree(out)
    assert max(np.subtract(*reversed(peaks))) < 7 << 10, peaks
