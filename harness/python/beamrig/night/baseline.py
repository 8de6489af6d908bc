"""`beamrig baseline`: the only thing that changes a baseline."""

from collections.abc import Iterator
from pathlib import Path

from beamrig.night import figures
from beamrig.night.stored import (
    InputError,
    Night,
    NodeBaseline,
    RunBaseline,
    read_baselines,
    read_night,
    write_baselines,
)

# What a new baseline is there to accept.
ACCEPTABLE = ("slower", "changed", "no baseline")


def read_sound_night(folder: Path) -> Night:
    night = read_night(folder)
    if not night.complete:
        raise InputError(f"{folder}: the night is incomplete")
    for name, test in night.having("fail").items():
        if test.cause not in ACCEPTABLE:
            raise InputError(f"{folder}: {name} failed ({test.cause}), so the night is no baseline")
    if not any(run.figures for run in night.runs.values()):
        raise InputError(f"{folder}: the night measured nothing")
    return night


def measure(nights: dict[Path, Night]) -> dict[str, RunBaseline]:
    """`nights` are one node's, the oldest first. A run whose options changed counts from that change."""
    measured = {}
    latest = {name: run for night in nights.values() for name, run in night.runs.items() if run.figures}
    for name, last in latest.items():
        alike = {
            folder.name: night.runs[name]
            for folder, night in nights.items()
            if name in night.runs and night.runs[name].options == last.options
        }
        expected = {}
        for figure, values in last.figures.items():
            samples = [value for run in alike.values() for value in run.figures.get(figure, [])]
            expected[figure] = figures.expect(figure, samples)
            # Nights that disagree on what the seed fixes ran different code, which is no spread.
            if not figures.kind_of(figure).better:
                expected[figure] = figures.expect(figure, values)
                if any(figures.judge(figure, value, expected[figure]) != "same" for value in samples):
                    raise InputError(f"the nights differ in the {figure} of {name}; leave the older ones out")
        measured[name] = RunBaseline(last.options, expected, list(alike))
    return measured


def describe(name: str, new: RunBaseline, old: RunBaseline | None) -> Iterator[str]:
    for figure, expected in new.figures.items():
        before = old.figures.get(figure) if old else None
        if before and figures.judge(figure, expected.value, before) != "same":
            yield f"  {name}: moved: {figures.change(figure, expected.value, before)}"
        if figures.kind_of(figure).better:
            yield (
                f"  {name}: {figure} {figures.show(figure, expected.value)}, tolerance "
                f"{figures.show_tolerance(figure, expected)} from {expected.samples} measurements"
                + ("; too noisy to show a 20% slowdown" if figures.is_noisy(figure, expected) else "")
            )


def update(path: Path, folders: list[Path]) -> list[str]:
    """Other nodes, and runs that these nights lack, stay as they are. Returns what to tell the user."""
    nodes = read_baselines(path) if path.exists() else {}
    nights = {folder.resolve(): read_sound_night(folder) for folder in folders}
    in_order = sorted(nights.items(), key=lambda pair: pair[1].started)
    lines = []
    for node in sorted({night.node for night in nights.values()}):
        own = {folder: night for folder, night in in_order if night.node == node}
        measured, baseline = measure(own), nodes.setdefault(node, NodeBaseline())
        count = sum(len(run.figures) for run in measured.values())
        lines.append(f"{node}: {count} figures of {len(measured)} runs")
        for name, run in measured.items():
            lines += describe(name, run, baseline.runs.get(name))
        baseline.runs |= measured
        baseline.host = list(own.values())[-1].host
    write_baselines(path, nodes)
    return [*lines, f"wrote {path}"]
