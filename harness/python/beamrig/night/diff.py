"""`beamrig diff`: what changed between two runs, or two nights."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from beamrig.night import figures, results
from beamrig.night.files import InputError, read_regular
from beamrig.night.holding import changed_inputs
from beamrig.night.stored import NIGHT_FILE, Expected, Json, Night, Outcome, Run, read, read_night
from beamrig.night.wording import changes, some

# A shorter run is mostly its own start.
SHORTEST_TIMED_SECONDS = 0.3


@dataclass
class Finding:
    label: str
    text: str
    counts: bool = True  # towards the exit status


def expected_of(a: Run, b: Run) -> dict[str, Expected]:
    """What a baseline made of the first run would hold, with the tolerance of the baseline that they had."""
    expected = {figure: figures.expect(figure, samples) for figure, samples in a.figures.items()}
    for figure, held in (a.expected | b.expected).items():
        if own := expected.get(figure):
            own.tolerance = held.tolerance * (abs(own.value / held.value) if held.value and own.value else 1)
    return expected


def hashed(*runs: Run) -> str:
    """What the hashes stand for: another pipeline's bytes vary, so its files count by their contents."""
    kinds = {any(trait.startswith("pipeline ") for trait in run.traits) for run in runs}
    return "bytes or contents" if len(kinds) > 1 else "contents" if True in kinds else "bytes"


def compare_runs(a: Run, b: Run) -> Iterator[Finding]:
    for text in changes(a.options, b.options):
        yield Finding("option", text, counts=False)
    for name in changed_inputs(a.inputs, b.inputs):
        yield Finding("input", f"{name} has changed", counts=False)
    if (a.backend, b.backend) == ("cuda", "cpu"):
        yield Finding("back end", "cuda -> cpu")
    if hashed(a) != hashed(b):
        yield Finding("files", f"the first is hashed by its {hashed(a)}, the second by its {hashed(b)}")
    elif differing := [name for name in {**a.files, **b.files} if a.files.get(name) != b.files.get(name)]:
        known = bool(a.files and b.files)
        yield Finding(hashed(a), f"differ in {some(differing)}" if known else "only one has hashes", known)
    for figure, verdict, text in figures.compare(expected_of(a, b), b.figures):
        # Whether a single run has a rate depends on how long it took.
        untimed = figure not in b.figures and figures.kind_of(figure).better
        yield Finding("unmeasured" if untimed else verdict, text, verdict != "better" and not untimed)


def compare_tests(name: str, a: Outcome, b: Outcome) -> Iterator[Finding]:
    def told(test: Outcome) -> str:
        return test.verdict + (f" ({test.cause}: {test.message})" if test.cause else "")

    if (a.verdict, a.cause) != (b.verdict, b.cause):
        yield Finding("test", f"{name}: {told(a)} -> {told(b)}")
    elif b.verdict == "fail":
        yield Finding("test", f"{name}: both {told(b)}", counts=False)


def compare_nights(a: Night, b: Night) -> Iterator[Finding]:
    for text in changes({"node": a.node, **a.host}, {"node": b.node, **b.host}):
        yield Finding("host", text, counts=False)
    for text in changes(*({"verdict": night.verdict, "complete": night.complete} for night in (a, b))):
        yield Finding("night", text)
    for label, night in (("first has", a), ("second has", b)):
        yield from (Finding(label, text, counts=False) for text in night.problems + night.shortfalls)
    for label, own, other in (("only first", a, b), ("only second", b, a)):
        if names := [name for name in own.tests if name not in other.tests]:
            yield Finding(label, some(names))
        if runs := [name for name in own.runs if name not in other.runs and name not in names]:
            yield Finding(label, f"the run of {some(runs)}")
    for name, test in b.tests.items():
        yield from compare_tests(name, a.tests[name], test) if name in a.tests else ()
    for name, run in b.runs.items():
        for finding in compare_runs(a.runs[name], run) if name in a.runs else ():
            yield Finding(finding.label, f"{name}: {finding.text}", finding.counts)


@dataclass
class StoredRun:
    run: Run
    host: Json
    outcome: Json
    failure: str


def read_run(folder: Path) -> StoredRun:
    def build(result: Json) -> StoredRun:
        rate, origin = result["rate"], result["provenance"]
        timed = rate.get("seconds", 0) >= SHORTEST_TIMED_SECONDS and (
            rate["sink"] == "hash" or rate["time"] == "real"
        )
        # beamrig wrote it, with a key on each line. Loading it would need the run's plug-ins.
        lines = read_regular(folder / "scenario.yaml").decode().splitlines()
        run = Run(
            {key: text for key, _, text in (line.partition(": ") for line in lines)},
            traits=[f"pipeline {origin['pipeline']}"] if "pipeline" in origin else [],
            figures={name: [value] for name, value in figures.of_result(result, timed).items()},
            files=result.get("files", {}),
            inputs=results.inputs_of(result),
        )
        host = {key: origin[key] for key in ("host", "device", "version", "commit")}
        outcome = {"verdict": result["verdict"], **(result["ledger"] or {}), **(result.get("counters") or {})}
        return StoredRun(
            run, host, outcome, failure[1] if (failure := results.deciding_failure(result)) else ""
        )

    return read(folder / "result.json", "a run's result", build)


def compare_stored_runs(a: StoredRun, b: StoredRun) -> Iterator[Finding]:
    yield from (Finding("host", text, counts=False) for text in changes(a.host, b.host))
    yield from (Finding("outcome", text) for text in changes(a.outcome, b.outcome))
    if a.failure != b.failure:
        yield Finding("failure", f"{a.failure or '(none)'} -> {b.failure or '(none)'}")
    elif a.failure:
        yield Finding("failure", f"in both: {a.failure}", counts=False)
    yield from compare_runs(a.run, b.run)


def locate(path: Path) -> tuple[Path, str]:
    """Takes the folder, or its JSON file."""
    for name, kind in ((NIGHT_FILE, "night"), ("result.json", "run")):
        if path.name == name or (path / name).exists():
            return (path.parent if path.name == name else path), kind
    raise InputError(f"{path} is neither a run nor a night: it holds no result.json or {NIGHT_FILE}")


def diff(first: Path, second: Path) -> tuple[list[str], bool]:
    """The lines to show, and whether the two differ in a way that counts."""
    (first, kind), (second, other) = locate(first), locate(second)
    if kind != other:
        raise InputError(f"{first} is a {kind} and {second} is a {other}")
    if kind == "night":
        a, b = read_night(first), read_night(second)
        findings = list(compare_nights(a, b))
        pairs = [(run, b.runs[name]) for name, run in a.runs.items() if name in b.runs]
    else:
        one, two = read_run(first), read_run(second)
        findings, pairs = list(compare_stored_runs(one, two)), [(one.run, two.run)]
    equal = sum(bool(x.files) and x.files == y.files for x, y in pairs)
    compared = sum(len(x.figures.keys() & y.figures.keys()) for x, y in pairs)
    files = hashed(*(run for pair in pairs for run in pair))
    differ = any(finding.counts for finding in findings)
    if not (differ or equal or compared):
        why = "".join(f"\n{finding.label:<12}{finding.text}" for finding in findings)
        raise InputError(f"{first} and {second} have no {files} or figures in common to compare{why}")
    return [
        *(f"{finding.label:<12}{finding.text}" for finding in findings),
        f"{'compared':<12}{compared} figures; the same {files} in {equal} of {len(pairs)} runs",
        "DIFFERENT" if differ else "SAME",
    ], differ
