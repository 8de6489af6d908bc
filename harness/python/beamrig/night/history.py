"""A node's nights in brief. A night.json is large, so each is read once and kept here in a few hundred bytes.

The file is only a cache: whatever it lacks is read again from the nights.
"""

from __future__ import annotations

import functools
import json
from dataclasses import dataclass, field
from pathlib import Path

from beamrig.night import figures, summary
from beamrig.night.files import InputError, write_whole
from beamrig.night.stored import Json, Night, read, seconds_of

CACHE_VERSION = 2
# A night knows these only if one of its runs used them.
FACTS_OF_RUNS = ("gpu", "card")


@dataclass
class Result:
    """What one test did in one night, less its timings. Most nights repeat it, so a file holds each once."""

    test: str
    verdict: str
    why: str = ""
    options: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    # Both are by a figure's label. A band is the baseline's value and tolerance.
    figures: dict[str, float] = field(default_factory=dict)
    bands: dict[str, list[float]] = field(default_factory=dict)

    @property
    def cause(self) -> str:
        return self.why.partition(":")[0]


@dataclass
class Entry:
    """One night."""

    folder: str
    started: str
    sorted_at: float
    title: str
    tally: str
    why: list[str]  # it is red
    sound: bool  # it ran to its end, whatever its tests found
    selection: str
    had: list[str]  # the means to find a fault, such as a GPU or a baseline
    host: dict[str, str]
    programs: dict[str, str]
    timings: dict[str, float]  # by a figure's label
    results: dict[str, Result]
    stamps: list[str]  # see fleet.stamps_of()

    @functools.cached_property
    def size(self) -> int:
        return sum(result.verdict != "skip" for result in self.results.values())


def label_of(run: str, figure: str) -> str:
    return f"{run}\t{figure}"


def entry_of(folder: str, night: Night, stamps: list[str]) -> Entry:
    results = {}
    for name, test in night.tests.items():
        # Whoever stopped the night learned nothing of the test that was running.
        verdict = "skip" if test.cause == "interrupted" else test.verdict
        why = f"{test.cause}: {summary.shortened(test.message)}" if test.cause else ""
        results[name] = Result(name, verdict, why)
    for name in night.absent:
        results[name] = Result(name, "fail", "absent: its baseline has it, and the night did not run it")
    timings: dict[str, float] = {}
    for name, run in night.runs.items():
        if not (result := results.get(night.test_of(name))):
            continue
        result.options |= run.options
        result.inputs |= run.inputs
        for figure, samples in run.figures.items():
            values = timings if figures.kind_of(figure).better else result.figures
            values[label_of(name, figure)] = figures.best(figure, samples)
        for figure, held in run.expected.items():
            result.bands[label_of(name, figure)] = [held.value, held.tolerance]
    return Entry(
        folder,
        night.started,
        night.sorted_at or seconds_of(night.started),
        summary.title(night),
        summary.tally(night),
        [*summary.by_cause(night.having("fail")), *map(summary.shortened, night.problems + night.shortfalls)],
        night.complete and not night.problems,
        night.selection,
        sorted({*night.given, *(night.host.keys() & FACTS_OF_RUNS), *["baseline"] * bool(night.baseline)}),
        night.host,
        night.programs,
        timings,
        results,
        stamps,
    )


def read_history(path: Path) -> list[Entry]:
    def build(stored: Json) -> list[Entry]:
        if stored["cache_version"] != CACHE_VERSION:
            return []
        pool = [Result(**json.loads(text)) for text in stored["results"]]
        return [
            Entry(**fields | {"results": {pool[at].test: pool[at] for at in fields["results"]}})
            for fields in stored["nights"]
        ]

    try:
        return read(path, "a history", build)
    except (InputError, IndexError):
        return []


def write_history(path: Path, entries: list[Entry]) -> None:
    pool: dict[str, int] = {}
    places: dict[int, int] = {}  # by id(), since the nights that were read share their results

    def place_of(result: Result) -> int:
        if id(result) not in places:
            places[id(result)] = pool.setdefault(json.dumps(vars(result)), len(pool))
        return places[id(result)]

    nights = [
        {name: getattr(entry, name) for name in Entry.__dataclass_fields__}
        | {"results": list(map(place_of, entry.results.values()))}
        for entry in entries
    ]
    write_whole(path, json.dumps({"cache_version": CACHE_VERSION, "results": list(pool), "nights": nights}))
