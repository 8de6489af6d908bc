"""A user of libbeamrig, run as `library_user.py LIBRARY CASE SOURCE MEMORY`; a failed assertion fails it.

The structs are written out as first released, so a change to their layout shows here.
"""

import ctypes
import sys
import threading
import time
from ctypes import byref, c_char_p, c_uint32, c_uint64, c_void_p, sizeof

OK, BAD_INPUT, HOST_FAILURE, TIMED_OUT, ABORTED, ENDED = 0, 2, 4, 5, 6, 7
FOREVER = ALL_BUFFERS = c_uint32(2**32 - 1)
CONFIGURE, UNCONFIGURE, L1_ACCEPT = 2, 3, 12
PIXEL_BYTES = 37 * 131 * 2  # of tiny.yaml
PATIENCE_MS = 30_000


def struct(*runs):
    fields = [(name, kind) for kind, names in runs for name in names.split()]
    made = type("Struct", (ctypes.Structure,), {"_fields_": fields})
    return lambda **values: made(**{"size": sizeof(made)} | values)


SETTINGS = [
    (c_uint32, "size memory"),
    (c_char_p, "source model"),
    (c_uint32, "panel gpu timeout_ms line_bytes"),
]
INFO = [(c_uint32, "size most_buffers frame_bytes rows cols line_bytes"), (c_char_p, "route")]
Settings, Info = struct(*SETTINGS), struct(*INFO)
NewerSettings, NewerInfo = struct(*SETTINGS, (c_uint64, "added")), struct(*INFO, (c_uint64, "added"))
Frame = struct(
    (c_uint32, "size buffer"),
    (c_void_p, "data"),
    (c_uint32, "bytes flags"),
    (c_void_p, "body"),
    (c_uint32, "body_bytes service"),
    (c_uint64, "pulse_id timestamp"),
    (c_uint32, "counter env"),
)

library = ctypes.CDLL(sys.argv[1])
library.beamrig_last_error.restype = c_char_p
SOURCE, MEMORY = sys.argv[3].encode(), int(sys.argv[4])
IS_MODEL = SOURCE.startswith(b"fibre:")


def call(name, *arguments, gives=OK, saying=""):
    status = getattr(library, f"beamrig_{name}")(*arguments)
    message = library.beamrig_last_error().decode()
    assert status == gives, (name, status, message)
    assert saying in message, (name, message)


def refused(saying, name, *arguments):
    call(name, *arguments, gives=BAD_INPUT, saying=saying)


def opened(kind=Settings, gives=OK, saying="", **settings):
    card = c_void_p(1)
    settings = kind(**{"source": SOURCE, "memory": MEMORY} | settings)
    call("open", byref(settings), byref(card), gives=gives, saying=saying)
    assert bool(card) == (gives == OK)
    return card


def started(buffers=4, frame_bytes=32 + PIXEL_BYTES, **settings):
    card = opened(**settings)
    call("allocate", card, buffers, frame_bytes)
    call("post", card, ALL_BUFFERS)
    call("start", card)
    return card


def wait(card, timeout_ms=PATIENCE_MS, **outcome):
    frame = Frame()
    call("wait", card, timeout_ms, byref(frame), **outcome)
    return frame


def frames_until(card, service):
    frames = []
    while not frames or frames[-1].service != service:
        frames.append(wait(card))
        call("give_back", card, byref(frames[-1]))
    return frames


def mistakes():
    """Each is refused and changes nothing, so the run still arrives."""
    opened(size=0, gives=BAD_INPUT, saying="settings->size is 0")
    opened(source=None, gives=BAD_INPUT, saying="neither /dev/datadev_N nor fibre:NAME")
    opened(memory=2, gives=BAD_INPUT, saying="memory is 2")
    opened(line_bytes=12, gives=BAD_INPUT, saying="line_bytes is 12")
    opened(NewerSettings, added=1, gives=BAD_INPUT, saying="a field that libbeamrig")
    refused("the card is NULL", "start", None)
    library.beamrig_abort(None)
    library.beamrig_close(None)

    card, info = opened(NewerSettings), NewerInfo(added=1)
    call("get_info", card, byref(info))
    assert (info.size, info.added, info.most_buffers) == (sizeof(info), 0, 1024)
    assert (info.frame_bytes, info.rows, info.cols) == (
        (32 + PIXEL_BYTES, 37, 131) if IS_MODEL else (0, 0, 0)
    )
    refused("has no buffers yet", "start", card)
    refused("0 buffers", "allocate", card, 0, 99999)
    refused("1025 buffers", "allocate", card, 1025, 99999)
    refused("frame_bytes is 31", "allocate", card, 4, 31)
    call("allocate", card, 3, 32 + PIXEL_BYTES)
    refused("has its buffers", "allocate", card, 3, 99999)
    call("post", card, 0)
    refused("buffer 0 is with the card already", "post", card, 0)
    refused("buffer 3: the card has 0 to 2", "post", card, 3)
    refused("buffer 1 has not been posted", "start", card)
    wait(card, gives=BAD_INPUT, saying="has not been started")
    call("post", card, ALL_BUFFERS)
    call("start", card)
    refused("has been started", "start", card)
    refused("frame->size is 8", "wait", card, 0, byref(Frame(size=8)))
    refused("does not come from this card", "give_back", card, byref(Frame()))
    last = frames_until(card, UNCONFIGURE)[-1]
    refused("with the card already", "give_back", card, byref(last))
    wait(card, 10, gives=ENDED if IS_MODEL else TIMED_OUT)
    library.beamrig_close(card)


def held_buffers():
    """The card waits for the next one in its rotation, and loses nothing."""
    card = started()
    held = [wait(card) for _ in range(4)]
    assert ([frame.buffer for frame in held], held[0].service) == ([0, 1, 2, 3], CONFIGURE)
    for frame in reversed(held):
        before = time.monotonic()
        wait(card, 20, gives=TIMED_OUT, saying="until buffer 0 is given back")
        assert time.monotonic() - before >= 0.02
        wait(card, FOREVER, gives=BAD_INPUT, saying="until buffer 0 is given back")
        call("give_back", card, byref(frame))
    frames = held[1:] + frames_until(card, UNCONFIGURE)
    assert [frame.counter for frame in frames] == list(range(1, len(frames) + 1))
    assert [frame.pulse_id for frame in frames] == sorted({frame.pulse_id for frame in frames})
    events = [(f.flags, f.body - f.data, f.body_bytes) for f in frames if f.service == L1_ACCEPT]
    assert events == [(0, 32, PIXEL_BYTES)] * 10
    library.beamrig_close(card)


def small_buffers():
    card = started(frame_bytes=1024)
    frames = frames_until(card, UNCONFIGURE)
    assert {(f.service == L1_ACCEPT, f.flags, f.bytes) for f in frames} == {(True, 1, 1024), (False, 0, 32)}
    library.beamrig_close(card)


def batches():
    """Prints the timestamps of epixuhr-batcher's events."""
    card = started(frame_bytes=400_000, line_bytes=16)
    for frame in frames_until(card, UNCONFIGURE):
        assert (frame.flags, frame.body - frame.data) == (0, 16 + 32)
        if frame.service == L1_ACCEPT:
            print(frame.timestamp)
    library.beamrig_close(card)


def abort():
    """The events come ten seconds apart."""
    card = started()
    threading.Timer(0.1, library.beamrig_abort, [card]).start()
    frame = Frame()
    while library.beamrig_wait(card, FOREVER, byref(frame)) == OK:
        assert frame.service != UNCONFIGURE
        call("give_back", card, byref(frame))
    wait(card, gives=ABORTED, saying="aborted")
    library.beamrig_close(card)


def nothing_there():
    opened(source=b"/dev/datadev_99", gives=HOST_FAILURE, saying="/dev/datadev_99")
    opened(model=b"c1101", gives=BAD_INPUT, saying="nearest is 'c1100'")
    opened(timeout_ms=50, gives=TIMED_OUT, saying="timed out waiting for an emulator")


def emulator_dies():
    card = started()
    frames_until(card, 8)  # Enable
    print("running", flush=True)
    frame = Frame()
    while library.beamrig_wait(card, PATIENCE_MS, byref(frame)) == OK:
        call("give_back", card, byref(frame))
    assert b"the emulator went away" in library.beamrig_last_error()
    library.beamrig_close(card)


def two_panels():
    """Prints each panel's events, as the reader example does."""
    cards = [started(panel=panel, model=b"kcu1500") for panel in (0, 1)]
    service = None
    while service != UNCONFIGURE:
        for card in cards:
            frame = wait(card)
            if (service := frame.service) == L1_ACCEPT:
                print(
                    frame.timestamp, sum(memoryview(ctypes.string_at(frame.body, frame.body_bytes)).cast("H"))
                )
            call("give_back", card, byref(frame))
    for card in cards:
        library.beamrig_close(card)


globals()[sys.argv[2]]()
