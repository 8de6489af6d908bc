"""Writes runs as LCLS's DAQ does, of one detector `det`, with constants that differ in every plane."""

import struct
from dataclasses import dataclass, field

import numpy as np
import xtc
from golden_data import write_h5

TYPES = {"uint8": xtc.U8, "uint16": xtc.U16, "float32": xtc.F32}
START = 1_100_000_000 << 32


@dataclass
class Camera:
    type: str
    version: int
    events: list  # each is {segment: {field: array}}, or a list of one such for a step's new settings
    config: dict = field(default_factory=dict)
    constants: dict = field(default_factory=dict)
    detector: str = ""  # for --detector, as YAML, where no built-in one fits

    def declare(self, base, algorithm, segments):
        for segment, fields in segments.items():
            rows = [(name, TYPES[array.dtype.name], array.ndim) for name, array in fields.items()]
            yield xtc.names(base + segment, "det", algorithm, rows, segment, self.type, self.version)

    def datagrams(self):
        def fill(base, segments):
            for segment, fields in segments.items():
                data = b"".join(array.tobytes() for array in fields.values())
                yield xtc.block(base + segment, data, *(array.shape for array in fields.values()))

        run = xtc.names(
            255, "runinfo", "runinfo", [("expt", xtc.CHARSTR, 1), ("runnum", xtc.U32, 0)], version=1
        )
        names = [run, *self.declare(0, "raw", self.events[0]), *self.declare(100, "config", self.config)]
        contents = [
            (xtc.CONFIGURE, [*names, *fill(100, self.config)]),
            (xtc.BEGIN_RUN, [xtc.block(255, b"beamrig\0" + struct.pack("<I", 1), (8,))]),
            (xtc.BEGIN_STEP, []),
            (xtc.ENABLE, []),
            *(
                (xtc.BEGIN_STEP, fill(100, *event))
                if isinstance(event, list)
                else (xtc.L1_ACCEPT, fill(0, event))
                for event in self.events
            ),
            *((transition, []) for transition in (xtc.DISABLE, xtc.END_STEP, xtc.END_RUN)),
        ]
        return [xtc.datagram(kind, START + at, *children) for at, (kind, children) in enumerate(contents)]

    def write(self, folder):
        """Returns the options that replay it."""
        (folder / "smalldata").mkdir(parents=True)
        xtc.write_stream(folder, self.datagrams())
        options = {"replay": folder / xtc.FIRST_CHUNK}
        if self.constants:
            options["constants"] = write_h5(folder / "constants.h5", **self.constants)
        if self.detector:
            options["detector"] = folder / "detector.yaml"
            options["detector"].write_text(self.detector)
        return options


RNG = np.random.default_rng(18)


def constants_of(*shape):
    steps = np.arange(np.prod(shape[:-2]), dtype="f4").reshape(*shape[:-2], 1, 1)
    pattern = RNG.random(shape[-2:], "f4")
    status = np.zeros(shape, "u1")
    status.reshape(-1, *shape[-2:])[-1, 3, 5] = status.reshape(-1, *shape[-2:])[0, 7, 9] = 1
    return {
        "pedestals": 100 + 30 * steps + pattern,
        "pixel_gain": 1 + steps + pattern,
        "pixel_status": status,
    }


def words(bits, *shape):
    return RNG.integers(0, 1 << 16, shape, "u2") & bits


def epix_settings(*shape):
    """Every gain mode occurs, with the bits that test or mask a pixel, and the ASICs differ."""
    pixels = RNG.choice(np.uint8([0, 8, 12]), shape) | RNG.integers(0, 4, shape, "u1")
    return {"asicPixelConfig": pixels, "trbit": np.uint8([1, 0, 0, 1])}


def epix10ka(segments=(1, 3), total=4):
    events = [{segment: {"raw": words(0x7FFF, 352, 384)} for segment in segments}]
    config = {segment: epix_settings(4, 176, 192) for segment in segments}
    return Camera("epix10ka", 0x020001, events, config, constants_of(7, total, 352, 384))


def epix10ka_3():
    config = {
        0: epix_settings(352, 384) | {"cbitsConfig": RNG.choice(np.uint8([28, 12, 8, 16, 0]), (352, 384))}
    }
    events = [{0: {"raw": words(0x7FFF, 352, 384)}}]
    # psana cannot calibrate a lone segment of an ePix.
    config[1], events[0][1] = config[0], events[0][0]
    return Camera("epix10ka", 0x030001, events, config, constants_of(7, 2, 352, 384))


def epixhr2x2():
    detector = "{name: hr, rows: 288, cols: 384, word: {range-shift: 15}, xtc2: {shape: [288, 384]}, ranges: "
    detector += "[{gain: 41, pedestal: 100}, {gain: 0.5, pedestal: 100}]}"
    events = [{segment: {"raw": words(0xFFFF, 288, 384)} for segment in range(2)}]
    config = {segment: epix_settings(288, 384) for segment in range(2)}
    return Camera("epixhr2x2", 0x020001, events, config, constants_of(7, 2, 288, 384), detector)


def epixuhr3x2(planes=8, modes=(32, 1, 33, 16, 48, 24, 56)):
    settings = {
        "gainCSVAsic": RNG.choice(np.uint8(modes), (6, 32256)),
        "gainAsic": np.uint8([0, 0, 33, 0, 48, 0]),
    }
    # No pixel has switched, since psana 4.3.4 does not see that. Nor does it know the mode 40.
    events = [{0: {"raw": words(0x0FFE, 6, 32256)}}]
    return Camera("epixuhr3x2", 0x000100, events, {0: settings}, constants_of(planes, 1, 336, 576))


def jungfrau(segments=(1,), total=2, events=1):
    frames = [{segment: {"raw": words(0xFFFF, 1, 512, 1024)} for segment in segments} for _ in range(events)]
    constants = constants_of(3, total, 512, 1024)
    return Camera("jungfrau", 0x000100, frames, {}, constants | {"pixel_offset": constants["pixel_gain"]})


def opal(events=2):
    detector = "{name: opal, rows: 16, cols: 24, ranges: [{gain: 1, pedestal: 0}]}"
    constants = {name: array for name, array in constants_of(16, 24).items() if name != "pixel_status"}
    frames = [{0: {"image": words(0x0FFF, 16, 24)}} for _ in range(events)]
    return Camera("opal", 0x020000, frames, {}, constants, detector)


CAMERAS = {
    "epix10ka": epix10ka,
    "epix10ka-3": epix10ka_3,
    "epixhr2x2": epixhr2x2,
    "epixuhr3x2": epixuhr3x2,
    "epixuhr3x2-12": lambda: epixuhr3x2(12),
    "opal": opal,
}
