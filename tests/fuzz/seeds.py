"""Usage: seeds.py FOLDER. Writes each target's first inputs, from beamrig's own output where it has any."""

import io
import json
import struct
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))

import packets
import slac_files
import wire
import xtc
from rig import FIXTURES, ROOT, beamrig

TINY = ROOT / "tests" / "data" / "tiny.yaml"
COMPRESSING = ("pack", "dither", "photon", "lossless", "lc", "pfpl", "sleek", "sz3", "roibin")
FORMATS = FIXTURES / "formats"
ALIASES = """name: small
rows: &size 4
cols: *size
ranges: [{gain: 40, pedestal: "2500", noise: 1e1}]
tiling: {rows: 2, cols: 4, tiles: [{row: 2, col: 0}, {row: 0, col: 0, FLIP_ROWS: yes}]}
batcher: {line-bytes: 16, first-stream: 2}
"""
PSANA_GEOMETRY = """# HDR PARENT IND OBJECT IND X0 Y0 Z0 ROT-Z ROT-Y ROT-X TILT-Z TILT-Y TILT-X
CAMERA 0 MTRX:V2:6:8:75:75 0 0 0 0 90 0 0 0.1 0 0
CAMERA 0 {} 1 900 0 0 0 0 0 0 0 0
IP 0 CAMERA 0 0 0 100000 0 0 0 0 0 0
"""
CRYSTFEL_GEOMETRY = """; two panels
photon_energy = 9500 eV
wavelength = 1.3 A
clen = 0.1 m
coffset = 0
res = 13333
dim0 = %
dim2 = ss
dim3 = fs
bad_a/min_x = 1
""" + "".join(
    f"p{n}/dim1 = {n}\np{n}/min_fs = 0\np{n}/max_fs = 11\np{n}/min_ss = 0\np{n}/max_ss = 9\n"
    f"p{n}/corner_x = -{n}.5\np{n}/corner_y = 3\np{n}/fs = +0.99x -0.01y\np{n}/ss = -y\n"
    for n in (0, 1)
)


def recorded_streams(path):
    """(algorithm, bytes) for each array of a file's events."""
    datagrams = xtc.read(path)
    declared = xtc.declarations(datagrams[0])
    for event in xtc.events(datagrams):
        for block in event.blocks:
            if shape := block.child(xtc.SHAPES).payload[:4]:
                yield declared[block.source][0], bytes(block.data[: int.from_bytes(shape, "little")])


def small_runs(scratch):
    """The frozen runs, and for speed the same of a smaller detector."""
    small = scratch / "small.yaml"
    small.write_text(ALIASES.replace("4\ncols", "24\ncols").split("tiling")[0])
    for codec in ("raw", "calib", *COMPRESSING):
        options = {"detector": small, "codec": codec, "events": 2, "backend": "cpu", "out": scratch / codec}
        beamrig("run", "--no-report", status=None, **options)
        yield scratch / codec / "xtc" / xtc.FIRST_CHUNK
    yield from sorted(FORMATS.rglob(xtc.FIRST_CHUNK))


def xtc2_seeds(scratch):
    yield "xtc2", b"".join(map(bytes, slac_files.drp("noOp", frame=np.ones((3, 5), "f4"))))
    for path in small_runs(scratch):
        datagrams = xtc.read(path)
        for event in xtc.events(datagrams)[:4]:
            seed = b"\0" + (bytes(datagrams[0]) + bytes(datagrams[1]) + bytes(event))[1:]
            if len(seed) < 1 << 16:
                yield "xtc2", seed
        for algorithm, stream in recorded_streams(path):
            if algorithm in COMPRESSING:
                yield algorithm, stream


def codec_seeds(scratch):
    """Every width of number, values that no bin holds, and more than one chunk."""
    random = np.random.default_rng(1)
    widths = np.concatenate([random.normal(0, 2.0**bits, 16) for bits in range(0, 30, 2)])
    noise = random.integers(0, 1 << 32, 40, "u4").view("f4")
    for values in (widths, noise, [np.nan, np.inf, 1], np.r_[np.zeros(4090), widths[:40]]):
        np.float32(values).tofile(scratch / "values")
        for codec in ("pack", "dither", "photon", "lc", "pfpl", "sleek", "sz3"):
            options = {"codec": codec, "photon_energy": 9.5, "backend": "cpu"}
            (scratch / "stream").unlink(missing_ok=True)
            beamrig("codec", "encode", scratch / "values", scratch / "stream", **options)
            yield codec, (scratch / "stream").read_bytes()


def raw_seeds(_):
    for kind, rows, cols, bits in ((0, 3, 5, 16), (1, 168, 192, 12), (2, 3, 5, 32)):
        size = (2 * rows * cols * bits // 8).to_bytes(3, "little")
        layout = struct.pack("<4HB", rows, 2 * cols, rows, cols, 2)
        yield "raw", bytes([kind]) + size + layout + struct.pack("<2H2B2H2B", 0, cols, 1, 0, 0, 0, 0, 1)


def batcher_seeds(_):
    for line in (8, 16, 32, 64):
        for tiles in (1, 4, 64):
            streams = [(1, bytes(5)), *((2 + tile, bytes(6)) for tile in range(tiles))]
            batch = wire.head(line, 1) + bytes(32) + wire.body(line, streams)
            yield "batcher", struct.pack("<3BH", 0, 2, tiles - 1, 6) + batch
        module = wire.batch(line, [(0, wire.packet(number, bytes(6))) for number in (1, 0)])
        wrapped = wire.batch(line, [(2, wire.batch(line, [(0, bytes(32)), (2, module)]))])
        yield "batcher", struct.pack("<3BH", 1, 2, 1, 6) + wrapped


def packet_seeds(scratch):
    def record(frame, followers, link=0):
        return struct.pack("<BBHB", link, followers, len(frame), 100) + frame[:100]

    capture = scratch / "frames.pcap"
    beamrig("emulate", detector="jungfrau", scene="dark", events=3, to=f"pcap:{capture}")
    frames = packets.read_pcap(capture)
    orders = (
        [(0, 127), (128, 127), (256, 127)],
        [(128, 9), (0, 99), (256, 127), (90, 20)],
        [(0, 0), (129, 0)],
    )
    for order in orders:
        for settings in ([0, 0, 1, 0, 0, 0, 1], [0, 0, 0, 1, 1, 3, 0], [2, 1, 2, 1, 1, 2, 1]):
            yield "packets", bytes(settings) + b"".join(record(frames[at], more) for at, more in order)
    for code, link in enumerate((packets.ETHERNET, packets.RAW_IP, packets.COOKED, packets.COOKED2)):
        yield "packets", bytes(7) + record(packets.wrap(frames[0][42:], link=link, vlan=not code), 1, code)


def npy_seeds(_):
    for number, kind in enumerate(("u1", "<u2", ">i4", "<f2", ">f4", "<f8", "<u8", "?")):
        file, values = io.BytesIO(), np.arange(24).reshape(3, 2, 4).astype(kind)
        np.lib.format.write_array(file, values.T if number % 2 else values, (1 + number % 3, 0))
        yield "npy", file.getvalue()


def text_seeds(_):
    master = {"Geometry": {"x": 1, "y": 2}, "Pixels": {"x": 1024, "y": 256}, "Image Size in bytes": 1 << 19}
    for text in (
        "c# SHAPE (2, 1, 3)\n1 2.5 -3e2\nnan 5 6 # end\n",
        "c\ufeff# NDIM 2\r\n# DIM:1 2\r\n# DIM:2 2\r\n1 2\r\n\r\n3 4\r\n",
        *("g" + PSANA_GEOMETRY.format(name) for name in ("MTRX:4:4:50:50", "JUNGFRAU:V2", "PNCCD:V1")),
        "g" + CRYSTFEL_GEOMETRY,
        "s" + json.dumps(master | {"Frames in File": 3}),
        "srun_master_7.json",
        "srun_d1_f0_7.raw",
    ):
        yield "text", text.encode()


def yaml_seeds(_):
    yield "yaml", ALIASES.encode()
    for path in (*FIXTURES.glob("detectors/*.yaml"), *TINY.parent.glob("tiny*.yaml")):
        yield "yaml", path.read_bytes()


def write(folder):
    makers = (
        xtc2_seeds,
        codec_seeds,
        raw_seeds,
        batcher_seeds,
        packet_seeds,
        npy_seeds,
        text_seeds,
        yaml_seeds,
    )
    with tempfile.TemporaryDirectory() as scratch:
        seeds = dict.fromkeys(seed for make in makers for seed in make(Path(scratch)))
    for number, (target, content) in enumerate(seeds):
        (folder / target).mkdir(parents=True, exist_ok=True)
        (folder / target / f"seed-{number}").write_bytes(content)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
