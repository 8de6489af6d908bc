"""Holds a night to its node's baseline: each run's figures, and whatever the night lacks."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from beamrig.night import figures
from beamrig.night.stored import Night, NodeBaseline, Run, RunBaseline
from beamrig.night.wording import changes, some

Failure = tuple[str, str]  # its cause and its message
# The loop takes this many times as long as for the baseline, or more, on a host that counts as slowed.
SLOWED_HOST = 1.05


def hold_run(name: str, run: Run, known: RunBaseline, notes: list[str]) -> Failure | None:
    if altered := changes(known.options, run.options):
        return "no baseline", f"not compared, as its options have changed: {', '.join(altered)}"
    if known.backend == "cuda" and run.backend == "cpu":
        return "no gpu", "it ran on the CPU, and its baseline on a GPU"
    run.expected = known.figures
    moved: dict[str, list[str]] = {}
    for _, verdict, text in figures.compare(known.figures, run.figures):
        moved.setdefault(verdict, []).append(text)
    notes += [f"{name} beats its baseline: {text}" for text in moved.get("better", [])]
    return next(((cause, "; ".join(moved[cause])) for cause in ("changed", "slower") if cause in moved), None)


def describe_slowed_host(name: str, night: Night, baseline: NodeBaseline | None) -> str:
    """Returns nothing if the host was as fast as for the baseline. Another Python's loop cannot tell."""
    if not baseline or name not in baseline.runs or baseline.host.get("python") != night.host["python"]:
        return ""
    now, before = night.runs[name].loop_ms, baseline.runs[name].loop_ms
    if not before or now < SLOWED_HOST * before:
        return ""
    return f"the host was slow too: a fixed loop took {now / before - 1:.0%} longer"


def absent(night: Night, baseline: NodeBaseline, deselected: set[str]) -> list[str]:
    """The baseline's tests and runs that the night neither made, nor failed, nor left out on purpose."""
    # What the same -m and -k chose for the baseline is not left out on purpose now.
    excused = {name for name in deselected if baseline.tests.get(name) != night.chosen}
    excused |= night.having("fail").keys()
    tests = baseline.tests.keys() - night.having("pass").keys() - excused
    # A test's later runs are called TEST+1, TEST+2 and so on.
    runs = {name for name in baseline.runs if not {name, re.sub(r"\+\d+$", "", name)} & excused}
    return sorted(tests | (runs - night.runs.keys()))


def describe_absent(night: Night) -> str:
    skipped = night.having("skip")
    return "it lacks, of its baseline: " + some(
        [f"{name} (skipped: {skipped[name].cause})" if name in skipped else name for name in night.absent]
    )


def changed_inputs(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [name for name in now if before.get(name, now[name]) != now[name]]


def describe_changed_inputs(night: Night, before: Mapping[str, Run | RunBaseline]) -> Iterator[str]:
    users: dict[str, list[str]] = {}
    for name, run in night.runs.items():
        for changed in changed_inputs(before[name].inputs, run.inputs) if name in before else ():
            users.setdefault(changed, []).append(name)
    return (f"{changed} (of {some(names)})" for changed, names in users.items())
