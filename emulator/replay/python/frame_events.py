"""Turns what a source yields into events, and checks each against the first."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

KEYS = ("frame", "units", "photon_kev", "bad", "good", "timestamp", "shot")
UNITS = ("raw", "keV", "photons")
SHOT_MOST_VALUES, SHOT_NAME_SIZE = 16, 64  # as in truth.h
BRIGHT_PIXELS = 20  # as in reader.h
MOST_HELD = 100  # events from a leading frame of zeros on, until a frame shows whether the source has noise


class Refusal(Exception):
    """Its message is the whole cause, so it needs no traceback."""


@dataclass
class Event:
    frame: np.ndarray
    bad: np.ndarray | None = None
    timestamp: int | None = None
    shot: dict[str, float] = field(default_factory=dict)
    units: str | None = None
    photon_kev: float = 0
    calibrate: Callable[[], np.ndarray] | None = None  # gives psana's values, which counting does without

    def frozen(self) -> Event:
        """Gives a copy that outlasts the source's next step, which may reuse its arrays."""
        values = self.calibrate().copy() if self.calibrate else None
        calibrate = None if values is None else lambda: values
        return Event(
            self.frame.copy(), self.bad, self.timestamp, self.shot, self.units, self.photon_kev, calibrate
        )

    def identity(self) -> tuple[bytes, bytes | None, int | None]:
        return self.frame.tobytes(), None if self.bad is None else self.bad.tobytes(), self.timestamp


def as_frame(given: Any) -> np.ndarray:
    frame = np.asarray(given)
    if frame.dtype.kind not in "buif" or frame.ndim not in (2, 3) or not frame.size:
        found = type(given).__name__ if frame.dtype.kind == "O" else f"{frame.dtype.name} {frame.shape}"
        raise Refusal(
            f"it gave {found}, but a frame is numbers of (rows, cols) or (panels, rows, cols), "
            "alone or under the key 'frame' of a dict"
        )
    kind = frame.dtype.kind.replace("b", "u")
    return np.ascontiguousarray(frame, f"<{kind}{min(frame.dtype.itemsize, 8)}")


def as_bad(item: Mapping[str, Any], shape: tuple[int, ...]) -> np.ndarray | None:
    bad = None
    for key in ("bad", "good"):
        if item.get(key) is None:
            continue
        mask = np.asarray(item[key])
        if mask.dtype.kind not in "buif" or mask.squeeze().shape != tuple(n for n in shape if n > 1):
            raise Refusal(f"'{key}' is {mask.dtype.name} {mask.shape}, but the frame is {shape}")
        marked = (mask != 0 if key == "bad" else mask == 0).reshape(shape)
        bad = marked if bad is None else bad | marked
    return bad


def as_number(name: str, given: Any) -> float:
    value = np.asarray(math.nan if given is None else given)
    if value.dtype.kind not in "buif" or value.size != 1:
        raise Refusal(f"'{name}' is {given!r:.60}, which is not one number")
    return float(value.item())


def as_timestamp(given: Any) -> int | None:
    if given is None:
        return None
    value = np.asarray(given)
    if value.dtype.kind not in "ui" or value.size != 1 or value.item() < 0:
        raise Refusal(f"its timestamp is {given!r:.60}, but must be an integer from 0 to 2^64 - 1")
    return int(value.item())


def as_units(given: Any) -> str | None:
    known = [name for name in UNITS if name.lower() == str(given).lower()]
    if given is not None and not known:
        raise Refusal(
            f"its units are {given!r:.60}, which is none of {', '.join(UNITS)}; "
            "for values in ADU, state none and give compare --photon-signal"
        )
    return known[0] if known else None


def as_photon_kev(given: Any) -> float:
    kev = 0 if given is None else as_number("photon_kev", given)
    if given is not None and not 0.1 <= kev <= 100:
        raise Refusal(f"'photon_kev' is {kev:g}, which is outside 0.1 to 100 keV")
    return kev


def as_shot(given: Any) -> dict[str, float]:
    shot = {} if given is None else given
    if not isinstance(shot, Mapping) or len(shot) > SHOT_MOST_VALUES:
        raise Refusal(f"'shot' must be a dict of at most {SHOT_MOST_VALUES} numbers")
    for name in shot:
        is_text = isinstance(name, str) and name.isprintable() and "/" not in name and name.strip(". ")
        if not is_text or len(name.encode()) >= SHOT_NAME_SIZE:
            raise Refusal(f"a name in 'shot' is text without '/', under {SHOT_NAME_SIZE} bytes, not {name!r}")
    return {name: as_number(name, value) for name, value in shot.items()}


def has_readings(frame: np.ndarray, bad: np.ndarray | None, units: str | None) -> bool:
    """Markers are as in numbers.h, and raw words have none."""
    values = frame if bad is None else frame[~bad]
    if frame.dtype.kind == "f":
        return bool(np.isfinite(values).any())
    if frame.dtype == np.uint16 and units in (None, "raw"):
        return bool(values.size)
    limits = np.iinfo(frame.dtype)
    if frame.dtype.kind == "i":
        return bool(((values > limits.min) & (values < limits.max)).any())
    return bool((values < limits.max - (frame.itemsize >= 4)).any())


def shows_noise(frame: np.ndarray) -> bool:
    return bool(min(np.count_nonzero(frame < 0), np.count_nonzero(frame > 0)) >= BRIGHT_PIXELS)


class Checker:
    """Takes the items of one pass through a source."""

    def __init__(self) -> None:
        self.first: Event | None = None
        self.bad: np.ndarray | None = None  # holds until the source gives another
        self.said: dict[str, Any] = {}  # by earlier events, for the frames that follow
        self.is_noisy: bool | None = None  # as the first frame that is not all 0 shows

    def events(self, items: Iterator[Any]) -> Generator[Event | None, None, None]:
        """Yields None for an event without a frame. Leading zeros wait for a frame that judges them."""
        held: list[Event | None] = []
        try:
            for item in items:
                if isinstance(item, Event):
                    yield self.take(item)
                    continue
                event = None if item is None else self.understand(item)
                if self.is_noisy is None and not self.first and (held or event) and len(held) < MOST_HELD:
                    zero = event and np.broadcast_to(event.frame.dtype.type(0), event.frame.shape)
                    held.append(event and replace(event, frame=np.asarray(zero)))
                    continue
                yield from self.release(held)
                yield self.take(event)
        except (Exception, SystemExit):
            # The failure is then reported at its own event.
            yield from self.release(held)
            raise
        finally:
            getattr(items, "close", lambda: None)()
        yield from self.release(held)

    def release(self, held: list[Event | None]) -> Iterator[Event | None]:
        waiting, held[:] = held[:], []
        for event in waiting:
            yield None if self.is_noisy else self.take(event)

    def take(self, event: Event | None) -> Event | None:
        if event and self.first:
            self.compare(event, self.first)
        self.first = self.first or event
        return event

    def understand(self, given: Any) -> Event | None:
        if isinstance(given, tuple):
            raise Refusal(f"it gave a tuple; give the frame alone, or a dict with the keys {', '.join(KEYS)}")
        item = given if isinstance(given, Mapping) else {"frame": given}
        if "mask" in item:
            raise Refusal("'mask' does not say which pixels it marks; call it 'bad' or 'good'")
        for key in item:
            if key not in KEYS:
                raise Refusal(f"its dict has the key {key!r}, which is none of {', '.join(KEYS)}")
        if "frame" not in item:
            raise Refusal("its dict has no 'frame'")
        item = {key: value for key, value in item.items() if value is not None}
        replaced = ("bad", "good") if "bad" in item or "good" in item else ()
        item = {key: value for key, value in self.said.items() if key not in replaced} | item
        self.said = {key: item[key] for key in ("units", "photon_kev") if key in item}
        if "frame" not in item:
            self.said |= {key: np.array(item[key]) for key in ("bad", "good") if key in item}
            return None
        frame = as_frame(item["frame"])
        if self.first and frame.shape != self.first.frame.shape:
            raise Refusal(f"its shape changes from {self.first.frame.shape} to {frame.shape}")
        named = as_bad(item, frame.shape)
        bad = self.bad = self.bad if named is None else named
        if isinstance(item["frame"], np.ma.MaskedArray):
            bad = np.ma.getmaskarray(item["frame"]) | (False if bad is None else bad)
        units = as_units(item.get("units"))
        if not has_readings(frame, bad, units) or (self.is_noisy and not frame.any()):
            return None
        if self.is_noisy is None and frame.any():
            self.is_noisy = shows_noise(frame)
            if self.is_noisy and self.first:
                raise Refusal(
                    f"it has noise, so the zeros of more than {MOST_HELD} events before it were no frames; "
                    "yield None for those"
                )
        return Event(
            frame,
            bad,
            as_timestamp(item.get("timestamp")),
            as_shot(item.get("shot")),
            units,
            0 if self.first else as_photon_kev(item.get("photon_kev")),
        )

    @staticmethod
    def compare(event: Event, first: Event) -> None:
        if event.frame.shape != first.frame.shape:
            raise Refusal(f"its shape changes from {first.frame.shape} to {event.frame.shape}")
        if event.frame.dtype != first.frame.dtype:
            raise Refusal(f"its type changes from {first.frame.dtype} to {event.frame.dtype}")
        if event.units not in (None, first.units):
            raise Refusal(f"its units change from {first.units or 'none'} to {event.units}")
        if event.timestamp is None and first.timestamp is not None:
            raise Refusal("it has no timestamp, but the first frame has one")
        unknown = [f"'{name}' in its 'shot'" for name in event.shot if name not in first.shot]
        unknown += ["a timestamp"] * (event.timestamp is not None and first.timestamp is None)
        unknown += ["a mask"] * (event.bad is not None and first.bad is None)
        if unknown:
            raise Refusal(f"it has {unknown[0]}, which the first frame lacks")
