"""The two stored formats: a night's night.json, and a baseline file."""

import json
import math
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

VERSION = 1
NIGHT_FILE = "night.json"

Json = dict[str, Any]
T = TypeVar("T")


class InputError(Exception):
    """A file that is missing, malformed or unfit. The message names it."""


@dataclass
class Expected:
    """One figure of a baseline. The tolerance is in the figure's unit."""

    value: float
    tolerance: float
    spread: float = 0
    samples: int = 1

    def __post_init__(self) -> None:
        if not math.isfinite(self.value) or not 0 <= self.tolerance < math.inf:
            raise ValueError(f"{self.value} with a tolerance of {self.tolerance} bounds nothing")


@dataclass
class Run:
    options: dict[str, str]  # those that the test gave
    traits: list[str] = field(default_factory=list)  # the parts of the product that it went through
    figures: dict[str, list[float]] = field(default_factory=dict)  # each measurement of each
    expected: dict[str, Expected] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # their hashes, by name
    wrong_pixels: list[Json] = field(default_factory=list)  # result.json's failures of that kind
    cause: str = ""  # of its failure

    def __post_init__(self) -> None:
        if not all(samples and all(map(math.isfinite, samples)) for samples in self.figures.values()):
            raise ValueError("a figure has no finite value")


@dataclass
class Outcome:
    """Of one test."""

    verdict: str = "pass"  # or fail, or skip
    cause: str = ""
    message: str = ""
    again: str = ""  # the command that shows a failure again
    seconds: float = 0


@dataclass
class Night:
    node: str
    started: str
    seconds: float = 0
    complete: bool = False
    chosen: str = ""  # pytest's -m and -k, if they left tests out
    host: dict[str, str] = field(default_factory=dict)
    baseline: str = ""  # its path
    baseline_host: dict[str, str] = field(default_factory=dict)
    tests: dict[str, Outcome] = field(default_factory=dict)
    runs: dict[str, Run] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # of the night as a whole
    notes: list[str] = field(default_factory=list)

    def having(self, verdict: str) -> dict[str, Outcome]:
        return {name: test for name, test in self.tests.items() if test.verdict == verdict}

    @property
    def verdict(self) -> str:
        return "pass" if self.complete and not self.problems and not self.having("fail") else "fail"


@dataclass
class RunBaseline:
    options: dict[str, str]
    figures: dict[str, Expected]
    nights: list[str]  # that it was taken from


@dataclass
class NodeBaseline:
    host: dict[str, str] = field(default_factory=dict)
    runs: dict[str, RunBaseline] = field(default_factory=dict)


def write_whole(path: Path, text: str) -> None:
    """So that no reader sees half a file. A link is written through."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.uname().nodename}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path, what: str, build: Callable[[Json], T]) -> T:
    try:
        return build(json.loads(path.read_bytes()))
    except OSError as problem:
        raise InputError(f"{problem.filename}: {problem.strerror}") from problem
    except KeyError as problem:
        raise InputError(f"{path}: not {what}: it has no {problem}") from problem
    except (AttributeError, TypeError, ValueError) as problem:
        raise InputError(f"{path}: not {what}: {problem}") from problem


def _body(stored: Json, name: str) -> Json:
    if stored["format"] != name:
        raise ValueError(f"its format is '{stored['format']}'")
    if stored["format_version"] != VERSION:
        raise ValueError(f"this beamrig reads version {VERSION}, and it has {stored['format_version']}")
    return {key: value for key, value in stored.items() if key not in ("format", "format_version", "verdict")}


def _write(path: Path, name: str, body: Json) -> None:
    write_whole(path, json.dumps({"format": name, "format_version": VERSION, **body}, indent=1) + "\n")


def _each(kind: Callable[..., T], stored: Json, **parts: Callable[[Json], object]) -> dict[str, T]:
    """Builds every value of a mapping, and first those of its fields that `parts` names."""
    return {
        name: kind(**fields | {key: build(fields[key]) for key, build in parts.items()})
        for name, fields in stored.items()
    }


def _expected(stored: Json) -> dict[str, Expected]:
    return _each(Expected, stored)


def read_night(folder: Path) -> Night:
    def build(stored: Json) -> Night:
        body = _body(stored, "beamrig night")
        tests, runs = _each(Outcome, body.pop("tests")), _each(Run, body.pop("runs"), expected=_expected)
        return Night(**body, tests=tests, runs=runs)

    return read(folder / NIGHT_FILE, "a night", build)


def write_night(folder: Path, night: Night) -> None:
    _write(folder / NIGHT_FILE, "beamrig night", {"verdict": night.verdict, **asdict(night)})


def read_baselines(path: Path) -> dict[str, NodeBaseline]:
    def build(stored: Json) -> dict[str, NodeBaseline]:
        nodes = _body(stored, "beamrig baseline")["nodes"]
        return _each(NodeBaseline, nodes, runs=lambda runs: _each(RunBaseline, runs, figures=_expected))

    return read(path, "a baseline", build)


def write_baselines(path: Path, nodes: dict[str, NodeBaseline]) -> None:
    _write(path, "beamrig baseline", {"nodes": {name: asdict(node) for name, node in nodes.items()}})
