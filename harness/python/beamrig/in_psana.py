"""A detector class for psana, which has no decoder of its own."""

from __future__ import annotations

import functools
import importlib
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beamrig.decoding import Datagrams, Decoder, Event, Frame, Info

# psana looks for a class named TYPE_ALGORITHM_VERSION. Ours is in every run of beamrig; the rest are SLAC's.
CLASS_ENDINGS = ("_beamrig_1_0_0", "_noOp_0_0_0", "_lc_0_0_0", "_pfpl_0_0_0", "_sleek_0_0_0")


def _bytes_of(dgrams: Sequence[Any]) -> Datagrams:
    return [None if dgram is None else np.frombuffer(dgram, np.uint8) for dgram in dgrams]


class DecodedDetector:
    """`run.Detector(name).beamrig`. It is no DetectorImpl, since psana shares those among runs."""

    def __init__(
        self,
        det_name: str,
        _algorithm: str,
        configinfo: Any,
        *_: object,
        shape: Sequence[int] | None = None,
        error_bound: float | None = None,
        threads: int = 1,
        **_psanas_own: object,
    ) -> None:
        self._name, self._configs = det_name, configinfo.configs
        self._settings = shape, error_bound, threads
        self._lock = threading.Lock()
        # Opened late, because psana also makes these objects only to list their methods.
        self._decoder: Decoder | None = None

    def _open(self) -> Decoder:
        self._decoder = self._decoder or Decoder(_bytes_of(self._configs), *self._settings)
        return self._decoder

    def _own_dgrams(self, evt: Any) -> list[Any]:
        """One for each of the streams that declare this detector."""
        if len(evt._dgrams) == len(self._configs):
            return list(evt._dgrams)
        holders = {segment: dgram for dgram in evt._dgrams for segment in getattr(dgram, self._name, ())}
        # Streams that take turns have the same segments, and only one of them may get the datagram.
        firsts = [next(iter(getattr(config.software, self._name))) for config in self._configs]
        return [holders.pop(segment, None) for segment in firsts]

    def info(self) -> Info:
        with self._lock:
            return self._open().info

    def event(self, evt: Any) -> Event | None:
        """None where the detector's streams have nothing of it."""
        dgrams = self._own_dgrams(evt)
        with self._lock:
            decoder = self._open()
            return decoder.take(_bytes_of(dgrams)) if any(dgram is not None for dgram in dgrams) else None

    def frame(self, evt: Any) -> Frame | None:
        """(panels, rows, cols); None where the event is vetoed, damaged or incomplete."""
        event = self.event(evt)
        return event.frame if event else None

    def raw(self, evt: Any) -> NDArray[np.uint16] | None:
        """The raw words in image order, where the codec holds words or the event is prescaled."""
        event = self.event(evt)
        if event and event.frame is not None and event.frame.dtype == np.uint16:
            return event.frame.view(np.uint16)
        return event.raw if event else None


def _class_for(name: str) -> type[DecodedDetector]:
    if not name.endswith(CLASS_ENDINGS):
        raise AttributeError(f"psana has no detector class '{name}'")
    return DecodedDetector


@functools.cache
def _count_segments_once() -> None:
    """psana wants a segment in an event once for each stream that declares it, though they take turns."""
    manager = importlib.import_module("psana.dgrammanager").DgramManager
    psanas_own = manager._set_configinfo

    def set_configinfo(self: Any) -> None:
        psanas_own(self)
        for info in self.configinfo_dict.values():
            if any(hasattr(config.software, "beamrig") for config in info.configs):
                info.sorted_segment_ids = sorted(info.detid_dict)
                serials = [info.detid_dict[segment] for segment in info.sorted_segment_ids]
                info.uniqueid = "_".join([info.dettype, *serials])

    manager._set_configinfo = set_configinfo


def enable_psana() -> None:
    """Call it before making a DataSource. Classes that psana has itself stay in use."""
    vars(importlib.import_module("psana.detector.detectors"))["__getattr__"] = _class_for
    _count_segments_once()
