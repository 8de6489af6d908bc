"""Takes one detector's raw words, constants, mask and geometry from psana, and its calibrated values.

psana has no public names for most of these. Those used here are of version 4.3.
"""

from __future__ import annotations

import functools
import os
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from frame_events import Event, Refusal, as_frame

KEYS = ("exp", "run", "dir", "files", "detector", "frames")
USAGE = "psana:exp=E,run=R,dir=D,detector=N, or files=F in place of the first three"
PLANES = ("pedestals", "pixel_gain", "pixel_offset")
STATUS = ("pixel_status", "status_extra")
GAIN_SETTINGS = ("asicPixelConfig", "trbit", "cbitsConfig", "gainCSVAsic", "gainAsic", "gainMap")


def parse(text: str) -> dict[str, str]:
    keys: dict[str, str] = {}
    for item in filter(str.strip, text.split(",")):
        key, _, value = (part.strip() for part in item.partition("="))
        if key not in KEYS or not value or key in keys:
            raise Refusal(f"'{item}' is not KEY=VALUE with a new key of {', '.join(KEYS)}")
        keys[key] = str(Path(value).expanduser()) if key in ("dir", "files") else value
    named = keys.keys() & {"exp", "run", "dir", "files"}
    if "detector" not in keys or not (named == {"files"} or named - {"dir"} == {"exp", "run"}):
        raise Refusal(f"give {USAGE}")
    if not keys.get("run", "0").isdecimal():
        raise Refusal(f"run={keys['run']} is not one run's number")
    if keys.get("frames", "raw") not in ("raw", "calib"):
        raise Refusal(f"frames={keys['frames']} is neither raw nor calib")
    for key in keys.keys() & {"dir", "files"}:
        if not Path(keys[key]).exists():
            raise Refusal(f"{keys[key]} does not exist")
    return keys


def load_constants(path: Path) -> tuple[dict[str, np.ndarray], list[int]]:
    """Also gives the bits of the ranges whose pedestals, and whose gains, are nominal."""
    import h5py

    names, nominal = (*PLANES, *STATUS, "mask"), [0, 0]
    arrays = {name: np.load(path / f"{name}.npy") for name in names if (path / f"{name}.npy").exists()}
    others = [item.name for item in path.glob("[!.]*") if item.stem not in arrays] if arrays else []
    if any(word in name.lower() for name in others for word in ("pede", "gain", "offset", "status", "mask")):
        arrays = {}
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            group = file if "pedestals" in file else file.get("constants", {})
            arrays = {name: group[name][()] for name in names if name in group}
            nominal = [int(bits) for bits in file.attrs.get("nominal_ranges", nominal)]
    if "pedestals" not in arrays:
        raise Refusal(
            f"{path}: psana takes --constants as an HDF5 file with the datasets pedestals, pixel_gain and so "
            "on, or as a folder of .npy files with just those names"
        )
    return arrays, nominal


def no_ticket(_service: str) -> None:
    raise RuntimeError("constants from a file need no Kerberos ticket")


class PsanaSource:
    def __init__(self, text: str, constants_path: str) -> None:
        self.text, self.constants_path = text, constants_path
        self.constants: dict[str, Any] | None = None  # as psana keeps them: (array, origin) by name
        self.options: dict[str, Any] = {}
        self.raw: Any  # psana's det.raw
        self.nominal = [0, 0]
        self.cautions: list[str] = []
        self.mask: np.ndarray | None = None
        self.whole: np.ndarray | None = None
        self.arrays: list[np.ndarray] = []

    def load(self) -> None:
        self.keys = parse(self.text)
        self.gives_words = self.keys.get("frames") != "calib"
        os.environ["PS_PARALLEL"] = "none"
        if self.constants_path:
            arrays, self.nominal = load_constants(Path(self.constants_path))
            if "mask" in arrays:
                self.options["umask"] = arrays.pop("mask").astype("u1")
            self.constants = {}
            for name, array in arrays.items():
                self.supply(name, array.astype("f4") if name in PLANES else array)
            sys.modules["krtc"] = types.SimpleNamespace(KerberosTicket=no_ticket)  # type: ignore[assignment]
        import psana
        from psana.psexp.ds_base import DataSourceBase

        self.psana = psana
        # psana would ask SLAC's logbook for the files even where the folder is named, and has no switch.
        if "dir" in self.keys:
            DataSourceBase._get_file_info_from_db = lambda *_: {}

    def supply(self, name: str, array: np.ndarray) -> None:
        assert self.constants is not None
        self.constants[name] = array, {"experiment": "beamrig", "run": 0}

    def open_run(self) -> Any:
        name = self.keys["detector"]
        where: dict[str, Any] = {key: self.keys[key] for key in ("exp", "dir", "files") if key in self.keys}
        if "run" in self.keys:
            where["run"] = int(self.keys["run"])
        # The database is asked once at most.
        try:
            self.data = self.psana.DataSource(
                **where, skip_calib_load=[] if self.constants is None else "all"
            )
            run = next(iter(self.data.runs()), None)
        except OSError as problem:
            if not type(problem).__module__.startswith("requests"):
                raise
            raise Refusal(
                f"psana cannot reach its server, and with dir= and --constants needs none: {problem}"
            ) from None
        if run is None:
            raise Refusal("psana finds no run there")
        if name not in run.detnames:
            raise Refusal(
                f"psana has no detector '{name}' in this run, only {', '.join(sorted(run.detnames))}"
            )
        if self.constants is None:
            self.constants = dict(run.dsparms.calibconst.get(name) or {})
            common_mode = self.constants.pop("common_mode", None) if self.gives_words else None
            if common_mode:
                self.cautions.append(
                    f"psana's constants name the common mode {np.ravel(common_mode[0]).tolist()}, which is "
                    "left out on both sides; --common-mode takes it off."
                )
        run.dsparms.calibconst[name] = self.constants
        self.raw = getattr(run.Detector(name, **self.options), "raw", object())
        if not hasattr(self.raw, "calib") or not hasattr(self.raw, "_pedestals"):
            raise Refusal(f"psana does not know {name} as an area detector")
        if self.constants.get("pedestals", [None])[0] is None:
            raise Refusal(f"psana has no pedestals for {name}; give --constants")
        if self.constants.get("pixel_gain", [None])[0] is None:
            self.supply_usual_gains()
        self.segments = [int(number) for number in self.raw._segment_numbers]
        return run

    def supply_usual_gains(self) -> None:
        """These are what psana takes where it has none."""
        assert self.constants is not None
        pedestals = self.constants["pedestals"][0]
        gains = np.ones(pedestals.shape, "f4")
        if self.raw._dettype == "epixuhr3x2":
            gains = self.psana.detector.UtilsEpixUHR.gain_default(nsegs=pedestals.shape[1])
        elif self.raw._dettype == "epix100":
            gains *= self.psana.detector.UtilsEpix100.GAIN_DEFAULT
        self.supply("pixel_gain", gains)
        self.nominal[1] = -1
        if not self.gives_words:
            raise Refusal(f"psana has no pixel_gain for {self.keys['detector']}, so its values are not keV")

    def as_panels(self, array: Any) -> np.ndarray:
        panels: np.ndarray = np.asarray(array)
        return panels.reshape(-1, *(1, *panels.shape)[-2:])

    def calibrate_part_of_jungfrau(self, event: Any, words: np.ndarray, shape: tuple[int, ...]) -> Any:
        """psana takes words with all segments of its constants, and in the same array each time."""
        if self.whole is None:
            self.whole = np.zeros(shape, "u2")
        self.whole[self.segments] = words
        return self.raw.calib(event, nda_raw=self.whole, all_segs=True).reshape(shape)[self.segments]

    def calibrate(self, event: Any, words: np.ndarray) -> np.ndarray:
        assert self.constants is not None
        pedestals = self.constants["pedestals"][0]
        try:
            if self.raw._dettype == "jungfrau" and pedestals.shape[-3] > len(self.segments):
                values = self.calibrate_part_of_jungfrau(event, words, pedestals.shape[-3:])
            elif len(words) == 1 and pedestals.ndim == 4 and self.raw._dettype.startswith("epix"):
                # A lone segment lacks its axis in what psana takes by itself, and then fails.
                values = self.raw.calib(event, nda_raw=words)
            else:
                values = self.raw.calib(event)
        except (ValueError, IndexError, AttributeError) as problem:
            shapes = ", ".join(f"{name} {self.constants[name][0].shape}" for name in PLANES[:2])
            raise Refusal(f"det.raw.calib fails on words {words.shape} with {shapes}: {problem!r}") from None
        if values is None or values.dtype.kind != "f" or values.size != words.size:
            raise Refusal(f"psana does not calibrate a detector of type {self.raw._dettype}")
        # psana leaves a camera's values unmasked.
        return np.asarray(values.reshape(words.shape) * self.good(words.shape), "f4")

    def good(self, shape: tuple[int, ...]) -> np.ndarray:
        if self.mask is None:
            mask = self.raw._mask()
            self.mask = np.ones(shape, bool) if mask is None else np.reshape(mask, shape) != 0
        return self.mask

    def check_form(self, event: Any) -> None:
        """psana drops the upper bits of these words, which hides that they are of another form."""
        for number, segment in self.raw._segments(event).items():
            if np.count_nonzero(segment.raw >> 12) > segment.raw.size // 100:
                raise Refusal(
                    f"segment {number} has bits above the ADC's field; the camera's gain expansion sends "
                    "float16 in place of its words, which is not modelled"
                )

    def items(self) -> Iterator[Event | None]:
        for event in self.open_run().events():
            found = self.raw.raw(event)
            if found is None:
                yield None
                continue
            if self.raw._dettype == "epixuhr3x2":
                self.check_form(event)
            words = as_frame(self.as_panels(found))
            if len(words) != len(self.segments):
                raise Refusal(f"psana gives words of {words.shape} for the segments {self.segments}")
            calibrate = functools.partial(self.calibrate, event, words)
            if not self.gives_words:
                yield Event(calibrate(), ~self.good(words.shape), int(event.timestamp), units="keV")
            elif words.dtype == np.uint16:
                yield Event(words, None, int(event.timestamp), units="raw", calibrate=calibrate)
            else:
                raise Refusal(f"its words are {words.dtype}, not uint16; frames=calib takes psana's values")

    def offer(self, name: str, array: Any, number_type: str, panel: int = -1) -> dict[str, Any]:
        self.arrays.append(np.asarray(array, number_type))
        shape = self.arrays[-1].shape
        return {"name": name, "panel": panel, "index": len(self.arrays) - 1, "shape": shape or (1,)}

    def describe(self) -> dict[str, Any]:
        assert self.constants is not None
        lines = str(self.constants.get("geometry", [""])[0] or "").splitlines()
        geometry = (" ".join(line.partition("#")[0].split()) for line in lines)
        said = {
            "name": self.keys["detector"],
            "type": self.raw._dettype,
            "segments": self.segments,
            "geometry": "\n".join(filter(None, geometry)),
            "cautions": self.cautions,
        }
        if not self.gives_words:
            return {"lcls": said}
        self.arrays.clear()
        configs = self.raw._seg_configs()
        settings = [
            self.offer(name, getattr(configs[number].config, name), "u1", panel)
            for panel, number in enumerate(self.segments)
            for name in GAIN_SETTINGS
            if hasattr(getattr(configs.get(number), "config", None), name)
        ]
        # psana's other classes do not add the offsets.
        has_offsets = self.raw._dettype in ("jungfrau", "epixuhr3x2")
        used = [name for name in PLANES[: 2 + has_offsets] if name in self.constants]
        constants = [self.offer(name, self.constants[name][0], "f4") for name in used]
        constants.append(self.offer("mask", self.mask, "f4"))
        return {"lcls": {**said, "settings": settings, "constants": constants, "nominal": self.nominal}}
