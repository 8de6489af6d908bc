"""What a run or a sweep has left in its folder."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

Json = dict[str, Any]
Array = NDArray[np.float64]

SWEEP_FORMAT_VERSION = 1


class InputError(Exception):
    """A file of the run is missing or malformed."""


@dataclass
class Sample:
    """One panel of one event, as the reference has it and as the file gave it back."""

    event: int
    panel: int
    unit: str
    expected: Array
    decoded: Array
    by_rms: bool

    @property
    def residual(self) -> Array:
        """0 where a NaN or an infinity came back as such, and not finite where one was lost or made."""
        same = (self.expected == self.decoded) | (np.isnan(self.expected) & np.isnan(self.decoded))
        with np.errstate(invalid="ignore"):
            return np.where(same, 0.0, self.decoded - self.expected)

    @property
    def largest(self) -> float:
        residual = self.residual
        return float(np.abs(residual[np.isfinite(residual)]).max(initial=0))

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.expected).all() and np.isfinite(self.decoded).all())

    @property
    def unmatched(self) -> int:
        return int(np.count_nonzero(~np.isfinite(self.residual)))


def excess(gate: Json) -> float:
    """How far a value is beyond its limit, as a share of that."""
    sides = [gate[side] for side in ("low", "high") if gate[side] is not None]
    if gate["value"] is None or 0 in sides:
        return np.inf
    return float(min(abs(gate["value"] / side - 1) for side in sides))


def without_waived_passes(metrics: dict[str, Json]) -> dict[str, Json]:
    """Release 0.1 called a gate passed where another, which was enough, had passed in its place."""
    return {
        name: metric | {"verdict": "not_applicable"}
        if metric.get("reason", "").startswith("judged by")
        else metric
        for name, metric in metrics.items()
    }


@dataclass
class Setting:
    """A codec at a bound. A run has one."""

    codec: str
    error_bound: float | None
    ratio: float | None
    verdict: str
    metrics: dict[str, Json]
    failures: list[Json]  # other than gates
    folder: str = "."
    events: int | None = None
    events_needed: int | None = None
    certificate: str | None = None
    extra_beam_time: float | None = None
    unit: str = "keV"

    def __post_init__(self) -> None:
        self.metrics = without_waived_passes(self.metrics)

    @property
    def name(self) -> str:
        if self.extra_beam_time:
            return f"{self.codec} at {self.unbounded}"
        return f"{self.codec} at {self.error_bound:g} {self.unit}" if self.error_bound else self.codec

    @property
    def unbounded(self) -> str:
        """What stands in place of a bound that it does not have."""
        if self.extra_beam_time:
            return f"{100 * self.extra_beam_time:g}%"
        return "counted" if self.codec == "photon" else "exact"

    def gates(self, *verdicts: str) -> dict[str, Json]:
        """The metrics that have a limit, and one of these verdicts."""
        return {
            name: metric
            for name, metric in self.metrics.items()
            if metric["limit"] is not None and metric["verdict"] in verdicts
        }

    @property
    def failed(self) -> dict[str, Json]:
        """The farthest outside its limit first."""
        return dict(sorted(self.gates("fail").items(), key=lambda gate: -excess(gate[1])))

    @property
    def passed(self) -> dict[str, Json]:
        """The technique's own gates come before those on the codec's promise."""
        return dict(sorted(self.gates("pass").items(), key=lambda gate: gate[1].get("group") == "pointwise"))

    @property
    def judged(self) -> dict[str, Json]:
        return self.gates("pass", "too_little_data", "fail")


@dataclass
class Study:
    """A run or a sweep. `shown` is the setting that the page gives in full, and `result` its result.json."""

    sweep: Json | None
    settings: list[Setting]
    shown: Setting
    result: Json
    sample: Sample | None
    scenario: str

    @property
    def provenance(self) -> Json:
        return (self.sweep or self.result).get("provenance") or {}

    @property
    def fidelity(self) -> Json:
        return self.result.get("fidelity") or {}

    @property
    def kind(self) -> str:
        return "sweep" if self.sweep else "comparison" if "comparison" in self.result else "run"

    @property
    def finished(self) -> bool:
        return self.kind == "comparison" or bool(self.result["ledger"])

    def chosen(self, role: str) -> Setting | None:
        """The sweep's `recommended` or `undecided` setting."""
        entry = (self.sweep or {}).get(role)
        return setting_of_sweep(entry) if entry else None


def read_json(path: Path) -> Json:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as problem:
        raise InputError(f"{path}: {problem}") from problem
    if not isinstance(content, dict):
        raise InputError(f"{path}: it holds no JSON object")
    return content


def read_result(folder: Path) -> Json:
    result = read_json(folder / "result.json")
    if result.get("verdict") not in ("pass", "fail"):
        raise InputError(f"{folder / 'result.json'}: it has no verdict of pass or fail")
    return result


def read_images(file: h5py.File, worst: Json | None, value_unit: str) -> Sample:
    if worst and "worst" in file:
        original, decoded = (np.asarray(file["worst"][name], np.float64) for name in ("original", "decoded"))
        return Sample(worst["event"], worst["panel"], value_unit, original, decoded, by_rms=True)
    unit = file.attrs["unit"]
    return Sample(
        event=int(file.attrs["event"]),
        panel=int(file.attrs["panel"]),
        unit=unit.decode() if isinstance(unit, bytes) else str(unit),
        expected=np.asarray(file["expected"], np.float64),
        decoded=np.asarray(file["decoded"], np.float64),
        by_rms=False,
    )


def read_sample(folder: Path, result: Json) -> Sample | None:
    """The first wrong panel where there is one, and else the worst."""
    path = folder / "sample.h5"
    if not path.exists():
        return None
    fidelity = result.get("fidelity") or {}
    wrong = any("panel" in failure for failure in result["failures"])
    try:
        with h5py.File(path, "r") as file:
            sample = read_images(
                file, None if wrong else fidelity.get("worst_frame"), fidelity.get("unit", "keV")
            )
    except (OSError, KeyError, TypeError, ValueError) as problem:
        raise InputError(f"{path}: {problem}") from problem
    if sample.expected.ndim != 2 or sample.expected.shape != sample.decoded.shape or not sample.expected.size:
        raise InputError(f"{path}: it has no two images of one shape")
    return sample


def read_scenario(folder: Path) -> str:
    path = folder / "scenario.yaml"
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def read_run(folder: Path) -> Study:
    result = read_result(folder)
    provenance = result.get("provenance") or {}
    failures = [failure for failure in result["failures"] if failure.get("check") != "limits"]
    fidelity = result.get("fidelity") or {}
    setting = Setting(
        codec=provenance.get("codec", "the codec"),
        error_bound=provenance.get("error_bound"),
        ratio=result["ratio"],
        verdict="fail" if failures else (fidelity or result)["verdict"],
        metrics=result.get("metrics") or {},
        failures=failures,
        events_needed=fidelity.get("events_needed"),
        certificate=fidelity.get("certificate"),
        unit=fidelity.get("unit", "keV"),
    )
    return Study(None, [setting], setting, result, read_sample(folder, result), read_scenario(folder))


def setting_of_sweep(entry: Json) -> Setting:
    keys = ("codec", "error_bound", "ratio", "verdict", "metrics", "failures", "folder")
    later_keys = ("events", "events_needed", "certificate", "extra_beam_time")
    return Setting(**{key: entry[key] for key in keys + later_keys if key in keys or key in entry})


def read_sweep(folder: Path) -> Study:
    path = folder / "sweep.json"
    sweep = read_json(path)
    if sweep.get("format_version") != SWEEP_FORMAT_VERSION:
        raise InputError(f"{path}: its format_version is not {SWEEP_FORMAT_VERSION}")
    settings = [setting_of_sweep(entry) for entry in sweep["settings"]]
    if sweep.get("searched"):
        settings.sort(key=lambda one: (one.codec, one.error_bound or one.extra_beam_time or 0))
    best = sweep["recommended"] or sweep["undecided"]
    nearest = min(settings, key=lambda one: (bool(one.failures), len(one.failed), -(one.ratio or 0)))
    shown = setting_of_sweep(best) if best else nearest
    result = read_result(folder / shown.folder)
    sample = read_sample(folder / shown.folder, result)
    return Study(sweep, settings, shown, result, sample, read_scenario(folder))
