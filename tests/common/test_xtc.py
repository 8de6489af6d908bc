"""`beamrig xtc` on SLAC's files, and on files that are cut or malformed."""

import json
import os
import re
import shutil
import struct
import zlib

import pytest
import xtc
from rig import beamrig

SLAC_FILES = [
    "chunking/data-r0001-s000-c001.xtc2",
    "chunking/smalldata/xpptut15-r0014-s000-c000.smd.xtc2",
    "chunking/xpptut15-r0014-s000-c000.xtc2",
    "multi-seg-epics/smalldata/xpptut15-r0014-s000-c000.smd.xtc2",
    "multi-seg-epics/smalldata/xpptut15-r0014-s001-c000.smd.xtc2",
    "multi-seg-epics/xpptut15-r0014-s000-c000.xtc2",
    "multi-seg-epics/xpptut15-r0014-s001-c000.xtc2",
    "test_jungfrau05M_calib.xtc2",
    "test_ts.xtc2",
]
PIXELS = struct.pack("<6H", 1, 2, 3, 4, 5, 6)


def stat(path, status=0):
    return json.loads(beamrig("xtc", "stat", path, status=status).stdout)


def small_run():
    fields = [("pixels", xtc.U16, 2), ("level", xtc.I8, 0)]
    return [
        xtc.datagram(xtc.CONFIGURE, 1, xtc.names(7, "camera", "raw", fields)),
        xtc.datagram(xtc.L1_ACCEPT, 2, xtc.block(7, PIXELS + b"\xfe", (2, 3))),
    ]


@pytest.mark.parametrize("name", SLAC_FILES)
def test_stat_agrees_with_slacs_readers(samples, name):
    expected = json.loads((samples / "xtc2" / "expected.json").read_text())[name]
    del expected["sha256"]
    if "configure_from" in expected:
        expected["configure_from"] = expected["configure_from"].split("/")[-1]
    for array in expected["arrays"].values():
        if array["dtype"].startswith("float"):
            array["sum"] = pytest.approx(array["sum"])
    assert stat(samples / "xtc2" / name) == expected


def test_dump_lists_headers_names_and_values(tmp_path):
    lines = beamrig("xtc", "dump", xtc.write(tmp_path / "a.xtc2", small_run())).stdout.splitlines()
    assert lines[1:3] == ["  Names 0x7: camera (camera), segment 0, raw 0.0.0", "    pixels: uint16, rank 2"]
    assert lines[4] == "L1Accept at byte 2120: 93 bytes, time 0.000000002, env 0x0c000001, damage 0x0"
    assert lines[6:] == ["    pixels: uint16 [2, 3] = 1 2 3 4 5 6", "    level: int8 = -2"]


def test_later_chunk_takes_configure_from_its_sibling(tmp_path):
    configure, event = small_run()
    xtc.write(tmp_path / "run-s000-c000.xtc2", [xtc.datagram(xtc.CONFIGURE, 1)])
    xtc.write(tmp_path / "run-s001-c000.xtc2", [configure])
    found = stat(xtc.write(tmp_path / "run-s001-c002.xtc2", [event]))
    assert found["configure_from"] == "run-s001-c000.xtc2"
    assert found["arrays"]["L1Accept/camera/0/raw/pixels"]["crc32"] == zlib.crc32(PIXELS)


def test_later_chunk_alone_says_that_it_lacks_configure(samples, tmp_path):
    chunk = shutil.copy(samples / "xtc2" / SLAC_FILES[0], tmp_path)
    assert "no Configure has declared" in beamrig("xtc", "dump", chunk, status=1).stderr


def test_padding_nesting_and_either_order_are_read(tmp_path):
    configure, event = small_run()
    block = event.blocks[0]
    block.children.reverse()
    block.data.extend(bytes(3))
    event.root.children = [xtc.Container(99, payload=bytearray(5)), xtc.nested(block, 15)]
    found = stat(xtc.write(tmp_path / "a.xtc2", [configure, event]))
    assert found["arrays"]["L1Accept/camera/0/raw/pixels"]["sum"] == 21
    assert found["scalars"]["L1Accept/camera/0/raw/level"]["last"] == -2


def test_later_configure_replaces_the_names(tmp_path):
    again = xtc.datagram(xtc.CONFIGURE, 3, xtc.names(7, "gauge", "raw", [("value", xtc.F64, 0)]))
    values = [xtc.datagram(xtc.L1_ACCEPT, 4, xtc.block(7, struct.pack("<d", v))) for v in (1.5, float("nan"))]
    found = stat(xtc.write(tmp_path / "a.xtc2", [*small_run(), again, *values]))
    assert [entry["configure"] for entry in found["names"]] == [0, 1]
    assert found["scalars"]["L1Accept/gauge/0/raw/value"] == {"count": 2, "first": 1.5, "last": None}


def test_corrupted_datagram_is_counted_and_not_entered(tmp_path):
    configure, event = small_run()
    event.root = xtc.Container(xtc.PARENT, damage=8, payload=bytearray(b"junk" * 9))
    found = stat(xtc.write(tmp_path / "a.xtc2", [configure, event]))
    assert (found["datagrams"], found["damaged_datagrams"], found["arrays"]) == (2, 1, {})


def test_small_datagrams_cross_the_read_buffer(tmp_path):
    configure, event = small_run()
    path = tmp_path / "a.xtc2"
    path.write_bytes(bytes(configure) + bytes(event) * 20_000)
    assert stat(path)["arrays"]["L1Accept/camera/0/raw/pixels"]["crc32"] == zlib.crc32(PIXELS * 20_000)


def test_cut_file_is_read_to_its_last_whole_datagram(tmp_path):
    configure, event = map(bytes, small_run())
    path = tmp_path / "cut.xtc2"
    for kept in range(1, len(event), 4):
        path.write_bytes(configure + event + event[:kept])
        done = beamrig("xtc", "stat", path, status=1)
        found = json.loads(done.stdout)
        assert (found["datagrams"], found["trailing_bytes"]) == (2, kept)
        assert f"cut.xtc2, byte {len(configure + event)}:" in done.stderr


@pytest.mark.parametrize("extent_at", [20, 32, 2140, 2152, 2164, 2196])
def test_any_wrong_extent_is_refused_with_its_offset(tmp_path, extent_at):
    whole = b"".join(map(bytes, small_run()))
    (right,) = struct.unpack_from("<I", whole, extent_at)
    for extent in (0, 11, 12, right - 1, right + 1, 1 << 28, 1 << 31, 0xFFFFFFFF):
        data = bytearray(whole)
        struct.pack_into("<I", data, extent_at, extent)
        (tmp_path / "a.xtc2").write_bytes(data)
        assert re.search(r"a\.xtc2, byte \d+: ", beamrig("xtc", "stat", tmp_path / "a.xtc2", status=1).stderr)


def test_file_cut_between_datagrams_is_placed(tmp_path):
    path = xtc.write(tmp_path / "a.xtc2", small_run())
    said = beamrig("xtc", "stat", path).stderr
    assert f"a.xtc2, byte {path.stat().st_size}: the run ends after L1Accept, without EndRun" in said
    assert not beamrig("xtc", "stat", xtc.write(path, [*small_run(), xtc.datagram(xtc.END_RUN, 3)])).stderr


def swallowing():
    block = xtc.block(7, PIXELS + b"\0", (2, 3))
    block.payload.extend(bytes(block))
    return block


def swallowing_names():
    names = xtc.names(1, "a", "raw", [])
    names.payload.extend(bytes(xtc.names(2, "b", "raw", [])))
    return names


def doubled_data():
    block = xtc.block(7, PIXELS + b"\0", (2, 3))
    block.children.append(block.child(xtc.DATA))
    return block


@pytest.mark.parametrize(
    ("transition", "content", "message"),
    [
        (xtc.L1_ACCEPT, xtc.block(7, PIXELS + b"\0", (2, 4)), "'pixels' of camera, segment 0, does not fit"),
        (xtc.L1_ACCEPT, xtc.block(7, PIXELS, (1 << 31, 1 << 31)), "'pixels' of camera"),
        (xtc.L1_ACCEPT, xtc.block(7, PIXELS, (2, 3)), "'level' of camera"),
        (xtc.L1_ACCEPT, xtc.block(7, PIXELS), "0 bytes of Shapes"),
        (xtc.L1_ACCEPT, xtc.block(8, PIXELS), "NamesId 0x8"),
        (xtc.L1_ACCEPT, xtc.Container(xtc.SHAPES_DATA, 7), "has no Data"),
        (xtc.L1_ACCEPT, doubled_data(), "a second Data"),
        (xtc.L1_ACCEPT, swallowing(), "a container of type 1 in a ShapesData"),
        (xtc.CONFIGURE, swallowing_names(), "a Names has an extent of 2096, which takes in the next one"),
        (xtc.CONFIGURE, xtc.names(1, "a", "b", [("c", 14, 0)]), "has type 14"),
        (xtc.CONFIGURE, xtc.names(1, "a", "b", [("c", xtc.U8, 6)]), "rank 6"),
        (xtc.CONFIGURE, xtc.Container(xtc.PARENT, children=[xtc.names(1, "a", "b", [])] * 2), "0x1 twice"),
    ],
)
def test_malformed_content_is_refused(tmp_path, transition, content, message):
    path = xtc.write(tmp_path / "a.xtc2", [*small_run(), xtc.datagram(transition, 3, content)])
    done = beamrig("xtc", "dump", path, status=1)
    assert message in done.stderr
    assert int(re.search(r"a\.xtc2, byte (\d+)", done.stderr)[1]) >= 2213


def test_empty_file_is_wrong_data(tmp_path):
    assert "is empty" in beamrig("xtc", "stat", xtc.write(tmp_path / "a.xtc2", []), status=1).stderr


def test_bad_usage_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in beamrig("xtc", "stat", tmp_path / "pipe", status=2).stderr
    assert "absent.xtc2" in beamrig("xtc", "stat", tmp_path / "absent.xtc2", status=2).stderr
    assert "nearest is 'stat'" in beamrig("xtc", "stats", tmp_path / "pipe", status=2).stderr


def test_half_precision_floats_are_read(tmp_path):
    declared = xtc.names(1, "a", "b", [("half", 13, 0), ("after", xtc.U8, 0)])
    data = xtc.block(1, struct.pack("<eB", -1.375, 77))
    run = [xtc.datagram(xtc.CONFIGURE, 1, declared), xtc.datagram(xtc.L1_ACCEPT, 2, data)]
    shown = beamrig("xtc", "dump", xtc.write(tmp_path / "a.xtc2", run)).stdout
    assert all(part in shown for part in ("float16", "-1.375", "77"))
