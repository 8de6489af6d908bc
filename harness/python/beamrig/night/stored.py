"""The stored formats: a night's night.json, a baseline file, and the fleet.json of a folder of nights."""

import json
import math
import re
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from beamrig.night.files import InputError, read_regular, update_shared, write_whole

VERSION = 2
NIGHT_FILE = "night.json"
SUMMARY_FILE = "summary.txt"
NIGHT_PAGE = "night.html"
PAGE_FILE = "index.html"
# Every page has this title, also the one of packaging/slurm/nightly.sbatch.
PAGE_MARK = "<title>beamrig: nights</title>"
ROSTER_FILE = "fleet.json"
# This variable names a descriptor on which pytest tells `nights run` the night's folder.
FOLDER_PIPE = "BEAMRIG_FOLDER_PIPE"
FOLDER_TIME = r"\d{4}-\d\d-\d\dT\d{6}"
# A run that takes 20% longer has 16.7% less rate, which must show however much the rates scatter.
WIDEST_RATE_TOLERANCE = 0.15
# The failures that a new baseline is there to accept.
CAUSED_BY_A_BASELINE = ("slower", "changed", "no baseline", "absent")

Json = dict[str, Any]
T = TypeVar("T")


def time_text(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))


def seconds_of(text: str) -> float:
    return datetime.fromisoformat(text.replace(" UTC", "+00:00")).timestamp()


def folder_name_of(node: str, started: str) -> str:
    """Unless it is taken. packaging/slurm/nightly.sbatch adds its job's number."""
    return f"{started[:10]}T{started[11:19].replace(':', '')}-" + re.sub(r"[^\w.-]", "-", node)


def is_named_for(folder: str, node: str) -> bool:
    """Whether a night of this node may have given the folder its name."""
    own = re.escape(re.sub(r"[^\w.-]", "-", node))
    return bool(re.fullmatch(rf"{FOLDER_TIME}-{own}(-[1-9]\d?|-job\d+)?", folder))


def file_name_of(test: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", test)[:200].strip("-.")


def _check_loop(loop_ms: object) -> None:
    if not isinstance(loop_ms, (int, float)) or not 0 <= loop_ms < math.inf:
        raise ValueError(f"a loop_ms of {loop_ms!r} is no time")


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
    inputs: dict[str, str] = field(default_factory=dict)  # their hashes, by option and name
    kept: str = ""  # the name of its folder in runs/
    loop_ms: float = 0  # what testing.host.time_loop() took beside a timed run

    @property
    def backend(self) -> str:
        return next((name for name in ("cpu", "cuda") if f"backend {name}" in self.traits), "")

    def __post_init__(self) -> None:
        if not all(samples and all(map(math.isfinite, samples)) for samples in self.figures.values()):
            raise ValueError("a figure has no finite value")
        _check_loop(self.loop_ms)


@dataclass
class Outcome:
    """Of one test."""

    verdict: str = "pass"  # or fail, or skip
    cause: str = ""
    message: str = ""
    again: str = ""  # the command that shows a failure again
    seconds: float = 0
    since: str = ""  # when a failure began, and what changed that night

    def __post_init__(self) -> None:
        if self.verdict not in ("pass", "fail", "skip"):
            raise ValueError(f"'{self.verdict}' is no verdict")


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
    shortfalls: list[str] = field(default_factory=list)  # problems that a new baseline would end
    absent: list[str] = field(default_factory=list)  # the baseline's tests and runs that it lacks
    changed_inputs: list[str] = field(default_factory=list)  # since the baseline, or the last green night
    notes: list[str] = field(default_factory=list)
    selection: str = ""  # all the words that chose its tests
    left_out: list[str] = field(default_factory=list)  # the site's tests that -m did not choose
    programs: dict[str, str] = field(default_factory=dict)  # hashes of what was under test, by name
    given: list[str] = field(default_factory=list)  # of plug-in, pipeline, soak, and a required gpu or card
    # Where `started` does not come after the node's previous night, a time that does, in seconds since 1970.
    sorted_at: float = 0

    def test_of(self, run: str) -> str:
        """A test's later runs are called TEST+1, TEST+2 and so on."""
        return run if run in self.tests else run.rpartition("+")[0]

    def having(self, verdict: str) -> dict[str, Outcome]:
        return {name: test for name, test in self.tests.items() if test.verdict == verdict}

    @property
    def verdict(self) -> str:
        red = self.problems or self.shortfalls or self.having("fail")
        return "pass" if self.complete and not red else "fail"


@dataclass
class RunBaseline:
    options: dict[str, str]
    figures: dict[str, Expected]
    nights: list[str]  # that it was taken from
    backend: str = ""
    inputs: dict[str, str] = field(default_factory=dict)
    loop_ms: float = 0  # the median of those nights

    def __post_init__(self) -> None:
        _check_loop(self.loop_ms)


@dataclass
class NodeBaseline:
    host: dict[str, str] = field(default_factory=dict)
    runs: dict[str, RunBaseline] = field(default_factory=dict)
    tests: dict[str, str] = field(default_factory=dict)  # each with the -m and -k of its night


@dataclass
class Submission:
    """The last time that `nights submit` asked for a node's night. One by scrontab has no job."""

    when: str
    job: str = ""
    refusal: str = ""


@dataclass
class Roster:
    # A night that is due daily then shows as stale on the morning that it is first missed.
    stale_after_hours: int = 26
    nodes: dict[str, Submission] = field(default_factory=dict)


def read(path: Path, what: str, build: Callable[[Json], T]) -> T:
    try:
        return build(json.loads(read_regular(path)))
    except OSError as problem:
        raise InputError(f"{problem.filename}: {problem.strerror}") from problem
    except KeyError as problem:
        raise InputError(f"{path}: not {what}: it has no {problem}") from problem
    except (AttributeError, TypeError, ValueError) as problem:
        raise InputError(f"{path}: not {what}: {problem}") from problem


def _body(stored: Json, name: str) -> Json:
    if stored["format"] != name:
        raise ValueError(f"its format is '{stored['format']}'")
    if stored["format_version"] not in (1, VERSION):
        raise ValueError(f"this beamrig reads version 1 or {VERSION}, and it has {stored['format_version']}")
    return {key: value for key, value in stored.items() if key not in ("format", "format_version", "verdict")}


def _text(name: str, body: Json) -> str:
    return json.dumps({"format": name, "format_version": VERSION, **body}, indent=1) + "\n"


def _each(kind: Callable[..., T], stored: Json, **parts: Callable[[Json], object]) -> dict[str, T]:
    """Builds every value of a mapping, and first those of its fields that `parts` names."""
    return {
        name: kind(**fields | {key: build(fields[key]) for key, build in parts.items()})
        for name, fields in stored.items()
    }


def _expected(stored: Json) -> dict[str, Expected]:
    return _each(Expected, stored)


def _upgrade_night(night: Night) -> None:
    """Version 1 kept its two shortfalls among the problems."""
    wordings = (" has no baseline; to accept this night: ", "no run is in the baseline")
    night.shortfalls = [text for text in night.problems if any(words in text for words in wordings)]
    night.problems = [text for text in night.problems if text not in night.shortfalls]


def _upgrade_baseline(node: NodeBaseline) -> None:
    """Version 1 knew of a GPU only for the node as a whole, and let a rate's tolerance grow without end."""
    for run in node.runs.values():
        run.backend = "cuda" if "gpu" in node.host and run.options.get("backend") != "cpu" else "cpu"
        if rate := run.figures.get("rate"):
            rate.tolerance = min(rate.tolerance, WIDEST_RATE_TOLERANCE * rate.value)


def read_night(folder: Path) -> Night:
    def build(stored: Json) -> Night:
        body = _body(stored, "beamrig night")
        tests, runs = _each(Outcome, body.pop("tests")), _each(Run, body.pop("runs"), expected=_expected)
        night = Night(**body, tests=tests, runs=runs)
        for name, blank in vars(Night("", "", seconds=0.0, sorted_at=0.0)).items():
            if not isinstance(getattr(night, name), (int, float) if type(blank) is float else type(blank)):
                raise ValueError(f"its '{name}' is no {type(blank).__name__}")
        if not seconds_of(night.started):
            raise ValueError("it has no time")
        if night.verdict == "pass" and (stored.get("verdict") == "fail" or not night.having("pass")):
            raise ValueError("its tests do not bear out its verdict")
        if stored["format_version"] == 1:
            _upgrade_night(night)
        return night

    return read(folder / NIGHT_FILE, "a night", build)


def read_heading(folder: Path) -> tuple[str, float, bool]:
    """A night's node, its place in time and whether it is green, which take less work than all of it."""

    def build(stored: Json) -> tuple[str, float, bool]:
        is_green = stored.get("verdict") == "pass" and not stored.get("problems")
        node = _body(stored, "beamrig night")["node"]
        return node, float(stored.get("sorted_at") or seconds_of(stored["started"])), is_green

    return read(folder / NIGHT_FILE, "a night", build)


def write_night(folder: Path, night: Night) -> None:
    write_whole(folder / NIGHT_FILE, _text("beamrig night", {"verdict": night.verdict, **asdict(night)}))


def read_baselines(path: Path) -> dict[str, NodeBaseline]:
    def build(stored: Json) -> dict[str, NodeBaseline]:
        body = _body(stored, "beamrig baseline")["nodes"]
        nodes = _each(NodeBaseline, body, runs=lambda runs: _each(RunBaseline, runs, figures=_expected))
        for node in nodes.values() if stored["format_version"] == 1 else ():
            _upgrade_baseline(node)
        return nodes

    return read(path, "a baseline", build)


def update_baselines(path: Path, change: Callable[[dict[str, NodeBaseline]], None]) -> None:
    """`change` is called again where another process has made the file meanwhile."""

    def changed_text(exists: bool) -> str:
        nodes = read_baselines(path) if exists else {}
        change(nodes)
        return _text("beamrig baseline", {"nodes": {name: asdict(node) for name, node in nodes.items()}})

    update_shared(path, changed_text)


def read_roster(path: Path) -> Roster:
    def build(stored: Json) -> Roster:
        body = _body(stored, "beamrig fleet")
        return Roster(int(body["stale_after_hours"]), _each(Submission, body["nodes"]))

    return read(path, "a list of a fleet's nodes", build) if path.exists() else Roster()


def update_roster(path: Path, change: Callable[[Roster], object]) -> None:
    def changed_text(_exists: bool) -> str:
        change(roster := read_roster(path))
        return _text("beamrig fleet", asdict(roster))

    update_shared(path, changed_text)
