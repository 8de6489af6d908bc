"""Files as SLAC's GPU pipeline writes them (lcls2 4e09af7, psdaq/drpGpu), made without our programs.

The lc, pfpl and sleek streams are upstream's own.
"""

import struct

import numpy as np
import xtc
from rig import FIXTURES

SHAPE = (96, 131)
RAW_INDEX, REDUCER_INDEX, RUN_INFO_INDEX = 10, 21, 255
START = 1_100_000_000 << 32
TIMES = [START + 1000 * (event + 1) for event in range(3)]
FRAME = np.fromfile(FIXTURES / "lc/frame.f32", "f4").reshape(SHAPE)
DECODED = np.fromfile(FIXTURES / "lc/frame.decoded.f32", "f4").reshape(SHAPE)
SLEEK_DECODED = np.copysign(np.floor(abs(FRAME) / 4 + 0.5) * 4, FRAME)  # A bound of 3 gives steps of 4.


def names(node, index, name, kind, algorithm, fields, segment=0):
    declared = xtc.names(node << 8 | index, name, algorithm, fields, segment)
    declared.payload[4:260] = kind.encode().ljust(256, b"\0")
    return declared


def transitions_around(events, node, *declared):
    fields = [("expt", xtc.CHARSTR, 1), ("runnum", xtc.U32, 0)]
    run_info = names(node, RUN_INFO_INDEX, "runinfo", "runinfo", "runinfo", fields)
    run_info.payload[1028] = 1  # version 0.0.1
    run_data = xtc.block(node << 8 | RUN_INFO_INDEX, b"beamrig\0" + struct.pack("<I", 1), [8])
    before = [
        (xtc.CONFIGURE, *declared, run_info),
        (xtc.BEGIN_RUN, run_data),
        (xtc.BEGIN_STEP,),
        (xtc.ENABLE,),
    ]
    run = [xtc.datagram(kind, START + at, *children) for at, (kind, *children) in enumerate(before)]
    run += events
    run += [
        xtc.datagram(kind, TIMES[-1] + at + 1)
        for at, kind in enumerate((xtc.DISABLE, xtc.END_STEP, xtc.END_RUN))
    ]
    for item in run:
        item.root.source = node
    return run


def drp(algorithm, node=1, segment=0, name="uhr", frame=FRAME):
    """One process's datagrams. Only noOp takes another frame."""
    blob = (
        (FIXTURES / f"lc/frame.{algorithm}").read_bytes()
        if algorithm in ("lc", "pfpl", "sleek")
        else frame.tobytes()
    )
    declared = [
        names(node, index, name, "epixuhremu", field, [(field, xtc.U8, 1)], segment)
        for index, field in ((RAW_INDEX, "raw"), (REDUCER_INDEX, algorithm))
    ]
    events = [
        xtc.datagram(xtc.L1_ACCEPT, time, xtc.block(node << 8 | REDUCER_INDEX, blob, [len(blob)]))
        for time in TIMES
    ]
    assert len(bytes(events[0])) == 80 + len(blob)
    return transitions_around(events, node, *declared)


def timing_drp(node=9):
    """Another detector of the same run."""
    events = [xtc.datagram(xtc.L1_ACCEPT, time, xtc.block(node << 8, bytes(8))) for time in TIMES]
    return transitions_around(
        events, node, names(node, 0, "timing", "clock", "raw", [("pulseId", xtc.U64, 0)])
    )


def write_run(folder, *streams):
    (folder / "xtc/smalldata").mkdir(parents=True)
    for number, datagrams in enumerate(streams):
        xtc.write_stream(folder / "xtc", datagrams, number)
    return folder / "xtc"
