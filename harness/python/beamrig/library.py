"""The decoding half of beamrig.h, through ctypes."""

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_float, c_size_t, c_uint32, c_uint64, c_void_p

from beamrig.programs import prefix

OK, WRONG_DATA, BAD_INPUT, ENDED = 0, 1, 2, 7
RUN_HOLDS_WORDS, RUN_LISTS_PEAKS, RUN_HAS_ENDED = (1 << bit for bit in range(3))
HAS_FRAME, HAS_RAW, VETOED, PRESCALED, HAS_SCORE, KEEP = (1 << bit for bit in range(6))


class Datagram(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_size_t))


class Sized(ctypes.Structure):
    def __init__(self, **fields: object) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)


class Settings(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("threads", c_uint32),
        ("folder", c_char_p),
        ("configure", POINTER(Datagram)),
        ("streams", c_uint32),
        ("rows", c_uint32),
        ("cols", c_uint32),
        ("error_bound", c_float),
    )


class Info(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("panels", c_uint32),
        ("rows", c_uint32),
        ("cols", c_uint32),
        ("error_bound", c_float),
        ("detector", c_char_p),
        ("codec", c_char_p),
    )


class Event(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("timestamp", c_uint64),
        ("score", c_uint64),
        ("damage", c_uint32),
        ("peak_count", c_uint32),
        ("peaks", c_void_p),
    )


@functools.cache
def load() -> ctypes.CDLL:
    library = ctypes.CDLL(str(prefix() / "lib" / "libbeamrig.so.1"))
    library.beamrig_last_error.restype = c_char_p
    library.beamrig_load_plug_in.argtypes = (c_char_p,)
    library.beamrig_run_open.argtypes = (POINTER(Settings), POINTER(c_void_p))
    library.beamrig_run_get_info.argtypes = (c_void_p, POINTER(Info))
    library.beamrig_run_next.argtypes = (c_void_p, POINTER(Event))
    library.beamrig_run_take.argtypes = (c_void_p, POINTER(Datagram), POINTER(Event))
    library.beamrig_run_decode.argtypes = (c_void_p, c_void_p, c_size_t)
    library.beamrig_run_decode_raw.argtypes = (c_void_p, c_void_p, c_size_t)
    library.beamrig_run_close.argtypes = (c_void_p,)
    library.beamrig_run_close.restype = None
    return library
