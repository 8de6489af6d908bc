"""`beamrig baseline`: the only thing that changes a baseline."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from beamrig.night import figures
from beamrig.night.files import InputError
from beamrig.night.stored import Night, NodeBaseline, RunBaseline, read_night, update_baselines

# What a new baseline is there to accept.
ACCEPTABLE = ("slower", "changed", "no baseline")


def why_unfit(night: Night) -> str:
    """Returns why the night can be no baseline, or nothing."""
    if not night.complete:
        return "the night is incomplete"
    failed = [
        f"{name} failed ({test.cause})"
        for name, test in night.having("fail").items()
        if test.cause not in ACCEPTABLE
    ]
    if problems := failed + night.problems:
        return f"{problems[0]}, so the night is no baseline"
    return "" if any(run.figures for run in night.runs.values()) else "the night measured nothing"


def read_sound_night(folder: Path) -> Night:
    night = read_night(folder)
    if reason := why_unfit(night):
        raise InputError(f"{folder}: {reason}")
    return night


def measure(nights: dict[Path, Night]) -> dict[str, RunBaseline]:
    """`nights` are one node's, the oldest first. A run counts from its last change of options or back end."""
    measured = {}
    latest = {name: run for night in nights.values() for name, run in night.runs.items()}
    for name, last in latest.items():
        alike = {
            folder.name: run
            for folder, night in nights.items()
            if (run := night.runs.get(name)) and (run.options, run.backend) == (last.options, last.backend)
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
        measured[name] = RunBaseline(last.options, expected, list(alike), last.backend, last.inputs)
    return measured


def describe(name: str, new: RunBaseline, old: RunBaseline | None) -> Iterator[str]:
    if old and old.backend and old.backend != new.backend:
        yield f"  {name}: moved: back end {old.backend} -> {new.backend}"
    for figure, expected in new.figures.items():
        before = old.figures.get(figure) if old else None
        if before and figures.judge(figure, expected.value, before) != "same":
            yield f"  {name}: moved: {figures.change(figure, expected.value, before)}"
        if figures.kind_of(figure).better:
            yield (
                f"  {name}: {figure} {figures.show(figure, expected.value)}, tolerance "
                f"{figures.show_tolerance(figure, expected)} from {expected.samples} measurements"
                + ("; so noisy that a sound build may fail" if figures.is_noisy(figure, expected) else "")
            )


def accept(node: str, nights: dict[Path, Night], baseline: NodeBaseline) -> Iterator[str]:
    """Changes the baseline as it yields what to tell the user. `nights` are the node's, the oldest first."""
    measured = measure(nights)
    dropped: set[str] = set()
    for night in nights.values():
        made = [name for name, test in night.tests.items() if test.verdict != "skip"]
        baseline.tests |= dict.fromkeys(made, night.chosen)
        dropped = (dropped - {*made, *night.runs}) | set(night.absent)
        baseline.host = night.host
    measured = {name: run for name, run in measured.items() if name not in dropped}
    yield f"{node}: {sum(len(run.figures) for run in measured.values())} figures of {len(measured)} runs"
    for name, run in measured.items():
        yield from describe(name, run, baseline.runs.get(name))
    if held := sorted(dropped & {*baseline.tests, *baseline.runs}):
        yield f"  dropped, as the night lacked them: {', '.join(held)}"
    baseline.tests = {name: chosen for name, chosen in baseline.tests.items() if name not in dropped}
    baseline.runs = {name: run for name, run in (baseline.runs | measured).items() if name not in dropped}


def update(path: Path, folders: list[Path]) -> list[str]:
    """Other nodes stay as they are, and so does all that these nights neither ran nor found absent."""
    nights = {folder.resolve(): read_sound_night(folder) for folder in folders}
    in_order = sorted(nights.items(), key=lambda pair: (pair[1].started, pair[0]))
    lines: list[str] = []

    def change(nodes: dict[str, NodeBaseline]) -> None:
        lines.clear()
        for node in sorted({night.node for night in nights.values()}):
            own = {folder: night for folder, night in in_order if night.node == node}
            lines.extend(accept(node, own, nodes.setdefault(node, NodeBaseline())))

    update_baselines(path, change)
    return [*lines, f"wrote {path}"]
