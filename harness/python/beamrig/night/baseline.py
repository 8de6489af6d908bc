"""`beamrig baseline`: the only thing that changes a baseline."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from pathlib import Path

from beamrig.night import figures, summary
from beamrig.night.files import InputError
from beamrig.night.stored import (
    CAUSED_BY_A_BASELINE,
    NIGHT_FILE,
    Night,
    NodeBaseline,
    RunBaseline,
    read_heading,
    read_night,
    update_baselines,
)


def why_unfit(night: Night) -> str:
    """Returns why the night can be no baseline, or nothing."""
    if not night.complete:
        return "the night is incomplete"
    failed = [
        f"{name} failed ({test.cause})"
        for name, test in night.having("fail").items()
        if test.cause not in CAUSED_BY_A_BASELINE
    ]
    if problems := failed + night.problems:
        return problems[0]
    return "" if any(run.figures for run in night.runs.values()) else "the night measured nothing"


def find_nights(paths: list[Path], lines: list[str]) -> dict[str, dict[Path, bool]]:
    """Each node's nights, the oldest first, and whether each is green. A path may be a folder of nights."""
    found: dict[Path, tuple[str, float, bool]] = {}
    for path in paths:
        inside = (
            [] if (path / NIGHT_FILE).exists() else [file.parent for file in path.glob(f"*/{NIGHT_FILE}")]
        )
        for folder in inside or [path]:
            try:
                found[folder.resolve()] = read_heading(folder)
            except InputError as problem:
                if not inside:
                    raise
                lines.append(f"passed over {problem}")
    nodes: dict[str, dict[Path, bool]] = {}
    for folder, (node, _, is_green) in sorted(found.items(), key=lambda pair: (pair[1][1], pair[0])):
        nodes.setdefault(node, {})[folder] = is_green
    return nodes


def choose_nights(given: dict[Path, bool], last: int, lines: list[str]) -> dict[Path, Night]:
    """Of one node. Nights that only their baseline turned red count where no green one is given, since
    giving just those is how a change is accepted. Beside green ones they would let a regression in."""
    nights = {folder: read_night(folder) for folder in list(given)[-last:]}
    any_green = any(given.values())
    for folder, night in list(nights.items()):
        reason = why_unfit(night)
        if not reason and any_green and night.verdict != "pass":
            causes = (
                ", ".join(summary.by_cause(night.having("fail"))) or night.shortfalls[0].partition(";")[0]
            )
            reason = f"it is red ({causes}); to accept it, give it without the green nights"
        if reason:
            lines.append(f"passed over {folder.name}: {reason}")
            del nights[folder]
    return nights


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
                for folder, run in reversed(alike.items()):
                    if any(figures.compare({figure: expected[figure]}, {figure: values} | run.figures)):
                        raise InputError(
                            f"the nights differ in the {figure} of {name}; give only those after {folder}, "
                            "or use --last"
                        )
        loop_ms = statistics.median([run.loop_ms for run in alike.values() if run.loop_ms] or [0])
        measured[name] = RunBaseline(last.options, expected, list(alike), last.backend, last.inputs, loop_ms)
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


def digest(nights: dict[Path, Night]) -> tuple[NodeBaseline, set[str]]:
    """The baseline that one node's nights make alone, and the tests and runs that they found absent."""
    new = NodeBaseline()
    dropped: set[str] = set()
    for night in nights.values():
        made = [name for name, test in night.tests.items() if test.verdict != "skip"]
        new.tests |= dict.fromkeys(made, night.chosen)
        dropped = (dropped - {*made, *night.runs}) | set(night.absent)
        new.host = night.host
    new.runs = {name: run for name, run in measure(nights).items() if name not in dropped}
    return new, dropped


def accept(node: str, new: NodeBaseline, dropped: set[str], baseline: NodeBaseline) -> Iterator[str]:
    """Changes the baseline as it yields what to tell the user."""
    yield f"{node}: {sum(len(run.figures) for run in new.runs.values())} figures of {len(new.runs)} runs"
    for name, run in new.runs.items():
        yield from describe(name, run, baseline.runs.get(name))
    tests = baseline.tests | new.tests
    if held := sorted(dropped & {*tests, *baseline.runs}):
        yield f"  dropped, as the night lacked them: {', '.join(held)}"
    baseline.host = new.host
    baseline.tests = {name: chosen for name, chosen in tests.items() if name not in dropped}
    baseline.runs = {name: run for name, run in (baseline.runs | new.runs).items() if name not in dropped}


def update(path: Path, given: list[Path], last: int) -> tuple[list[str], bool]:
    """Other nodes stay as they are, and so does all that these nights neither ran nor found absent.
    Gives what to tell the user, and whether a node had no night to take. `last` may be 0, for all."""
    passed_over: list[str] = []
    digests, unfit = {}, []
    # One node's nights at a time fit the memory, and others wait for the file only while it is written.
    for node, folders in find_nights(given, passed_over).items():
        if nights := choose_nights(folders, last, passed_over):
            digests[node] = digest(nights)
        else:
            unfit.append(f"{node}: unchanged, as none of its nights can be a baseline")
    if not digests:
        raise InputError("\n".join(["none of these nights can be a baseline", *passed_over]))
    lines: list[str] = []

    def change(nodes: dict[str, NodeBaseline]) -> None:
        lines.clear()
        for node, (new, dropped) in digests.items():
            lines.extend(accept(node, new, dropped, nodes.setdefault(node, NodeBaseline())))

    update_baselines(path, change)
    return [*lines, *passed_over, *unfit, f"wrote {path}"], bool(unfit)
