"""One of the library's runs, and its events as NumPy arrays."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional, Union

import numpy as np
from numpy.typing import NDArray

from beamrig import library

PEAK = np.dtype([("panel", "u4"), ("row", "u4"), ("col", "u4"), ("intensity", "f4"), ("snr", "f4")])
# The library speaks of the command line and of its C struct.
PYTHON_WORDING = {
    "with --plug-in": "in beamrig.load_plug_in()",
    "give its rows and columns": "give shape=(rows, cols)",
}

Frame = Union[NDArray[np.float32], NDArray[np.uint16]]
Datagrams = Sequence[Optional[NDArray[np.uint8]]]


class DataError(Exception):
    """The run's bytes are malformed."""


@dataclass(frozen=True)
class Info:
    detector: str
    codec: str
    shape: tuple[int, int, int]  # panels, rows, cols
    dtype: np.dtype[Any]  # of a frame: float32 in keV, or uint16 words
    error_bound: float  # 0 for an exact codec, and for photon


@dataclass(frozen=True, eq=False)
class Event:
    """Its arrays are its own, and outlive the run."""

    timestamp: int  # as psana's
    frame: Frame | None  # None where it is vetoed, damaged or incomplete
    raw: NDArray[np.uint16] | None  # the words of a prescaled event
    peaks: NDArray[np.void] | None  # None without a frame, or where the run lists none
    vetoed: bool
    prescaled: bool
    keep: bool | None  # the trigger's decision, if there is one
    score: int | None
    damage: int  # XTC2's bits


def _check(status: int) -> None:
    if status == library.OK:
        return
    message = os.fsdecode(library.load().beamrig_last_error())
    for theirs, ours in PYTHON_WORDING.items():
        message = message.replace(theirs, ours)
    raise {library.WRONG_DATA: DataError, library.BAD_INPUT: ValueError}.get(status, OSError)(message)


@functools.cache
def _load_once(path: Path) -> None:
    _check(library.load().beamrig_load_plug_in(os.fsencode(path)))


def load_plug_in(path: str | os.PathLike[str]) -> None:
    """Lets runs have the codec of this shared object. Those in BEAMRIG_PLUG_IN need no call."""
    _load_once(Path(path).resolve())


def _table(datagrams: Datagrams) -> ctypes.Array[library.Datagram]:
    rows = [
        library.Datagram() if data is None else library.Datagram(data.ctypes.data, data.size)
        for data in datagrams
    ]
    return (library.Datagram * len(rows))(*rows)


def _settings(shape: Sequence[int] | None, error_bound: float | None, threads: int) -> library.Settings:
    # ctypes would wrap these round, and the library takes 0 for "not given".
    if shape is not None and not (len(shape) == 2 and all(0 < length < 2**32 for length in shape)):
        raise ValueError(f"shape is {shape}, not a panel's (rows, cols)")
    if error_bound is not None and not 1e-30 <= error_bound < math.inf:
        raise ValueError(f"error_bound is {error_bound}, not a positive number")
    if not 0 <= threads < 2**32:
        raise ValueError(f"threads is {threads}")
    rows, cols = (0, 0) if shape is None else shape
    return library.Settings(rows=rows, cols=cols, error_bound=error_bound or 0, threads=threads)


class Decoder:
    """Of a folder, or of the datagrams whose Configures are given. One thread at a time may use it."""

    def __init__(
        self, source: Path | Datagrams, shape: Sequence[int] | None, error_bound: float | None, threads: int
    ) -> None:
        for path in os.environ.get("BEAMRIG_PLUG_IN", "").split(","):
            if path.strip():
                load_plug_in(path.strip())
        settings = _settings(shape, error_bound, threads)
        if isinstance(source, Path):
            settings.folder = os.fsencode(source)
        else:
            settings.configure, settings.streams = _table(source), len(source)
        self._library, self._run = library.load(), ctypes.c_void_p()
        _check(self._library.beamrig_run_open(settings, self._run))
        self.close = weakref.finalize(self, self._library.beamrig_run_close, self._run)
        # A forked child has none of the threads that closing would wait for.
        self.close.atexit = False
        found = self._ask()
        self._lists_peaks = bool(found.flags & library.RUN_LISTS_PEAKS)
        self.info = Info(
            detector=found.detector.decode(),
            codec=found.codec.decode(),
            shape=(found.panels, found.rows, found.cols),
            dtype=np.dtype(np.uint16 if found.flags & library.RUN_HOLDS_WORDS else np.float32),
            error_bound=found.error_bound,
        )

    def _ask(self) -> library.Info:
        found = library.Info()
        _check(self._library.beamrig_run_get_info(self._run, found))
        return found

    def has_ended(self) -> bool:
        return bool(self._ask().flags & library.RUN_HAS_ENDED)

    def _decode(self, function: Callable[[ctypes.c_void_p, int, int], int], dtype: Any) -> NDArray[Any]:
        pixels = np.empty(self.info.shape, dtype)
        _check(function(self._run, pixels.ctypes.data, pixels.nbytes))
        return pixels

    def _event(self, found: library.Event) -> Event:
        flags, frame, raw, peaks = found.flags, None, None, None
        if flags & library.HAS_FRAME:
            frame = self._decode(self._library.beamrig_run_decode, self.info.dtype)
        if flags & library.HAS_RAW:
            raw = self._decode(self._library.beamrig_run_decode_raw, np.uint16)
        if frame is not None and self._lists_peaks:
            peaks = np.empty(found.peak_count, PEAK)
            ctypes.memmove(peaks.ctypes.data, found.peaks, peaks.nbytes)
        return Event(
            timestamp=found.timestamp,
            frame=frame,
            raw=raw,
            peaks=peaks,
            vetoed=bool(flags & library.VETOED),
            prescaled=bool(flags & library.PRESCALED),
            keep=bool(flags & library.KEEP) if flags & library.HAS_SCORE else None,
            score=found.score if flags & library.HAS_SCORE else None,
            damage=found.damage,
        )

    def next(self) -> Event | None:
        found = library.Event()
        status = self._library.beamrig_run_next(self._run, found)
        if status == library.ENDED:
            return None
        _check(status)
        return self._event(found)

    def take(self, datagrams: Datagrams) -> Event:
        """One for each Configure."""
        found = library.Event()
        _check(self._library.beamrig_run_take(self._run, _table(datagrams), found))
        return self._event(found)
