"""The one screen of a night."""

from collections.abc import Iterator

from beamrig.night import figures, suspects
from beamrig.night.stored import Night, Outcome
from beamrig.night.wording import changes, counted, some

MOST_EXAMPLES = 6
LONGEST_MESSAGE = 240


def line(label: str, text: str) -> str:
    return f"{label:<10}{text}"


def shortened(text: str) -> str:
    """A message begins with its place and ends with its cause, so the middle goes."""
    half = LONGEST_MESSAGE // 2
    return text if len(text) <= LONGEST_MESSAGE else f"{text[: half - 3]}...{text[-half:]}"


def by_cause(tests: dict[str, Outcome]) -> dict[str, dict[str, Outcome]]:
    groups: dict[str, dict[str, Outcome]] = {}
    for name, test in tests.items():
        groups.setdefault(test.cause, {})[name] = test
    return groups


def title(night: Night) -> str:
    return "GREEN" if night.verdict == "pass" else "RED" if night.complete else "RED, incomplete"


def tally(night: Night) -> str:
    passed, failed, skipped = (len(night.having(verdict)) for verdict in ("pass", "fail", "skip"))
    return f"{passed} passed, {failed} failed, {skipped} skipped, in {night.seconds:.0f} s"


def explain(night: Night, cause: str, tests: dict[str, Outcome], examples: int) -> Iterator[str]:
    yield f"{cause.upper()}: {counted(len(tests), 'test')}"
    # What the host or the baseline lacks is no fault of a part of the product.
    if not cause.startswith("no ") and (suspect := suspects.suspect(night, cause)):
        yield line("  suspect", f" {suspect}")
    if cause == "wrong data" and (pattern := suspects.pixel_pattern(night)):
        yield line("  pixels", f" {pattern}")
    first_with: dict[str, str] = {}
    for name, test in tests.items():
        first_with.setdefault(test.message, name)
    shown = list(first_with.items())[:examples]
    for message, name in shown:
        yield f"  {name}: {shortened(message)}"
    if len(tests) > len(shown):
        yield f"  and {len(tests) - len(shown)} more"
    first = next(iter(tests.values()))
    if first.since:
        yield line("  since", f" {first.since}")
    if first.again:
        yield line("  again", f" {first.again}")


def baseline_lines(night: Night) -> Iterator[str]:
    if not night.baseline:
        yield line("baseline", "none given, so no figure was compared")
        return
    compared = sum(len(run.expected) for run in night.runs.values())
    lacking = sum(bool(run.figures) and not run.expected and not run.cause for run in night.runs.values())
    rest = f"; it lacks {counted(lacking, 'new run')}" if lacking else ""
    yield line("baseline", f"{counted(compared, 'figure')} compared with {night.baseline}{rest}")
    noisy = [
        name for name, run in night.runs.items() for held in run.expected.items() if figures.is_noisy(*held)
    ]
    if noisy:
        yield line("", f"so noisy that a sound build may fail: {', '.join(noisy)}")
    if since := changes(
        {key: night.baseline_host.get(key, own) for key, own in night.host.items()}, night.host
    ):
        yield line("since it", ", ".join(since))


def summary(night: Night) -> list[str]:
    host = {key: text for key, text in night.host.items() if key not in ("cpu", "kernel", "python")}
    lines = [
        f"{title(night)}: {night.node}, {night.started}: {tally(night)}",
        *([line("ran on", ", ".join(f"{key} {text}" for key, text in host.items()))] if host else []),
        *([line("only", night.chosen)] if night.chosen else []),
        *([line("left out", f"of the site's tests: {some(night.left_out)}")] if night.left_out else []),
        *(line("problem", problem) for problem in night.problems + night.shortfalls),
    ]
    failures = by_cause(night.having("fail"))
    for cause, tests in failures.items():
        lines += explain(night, cause, tests, max(1, MOST_EXAMPLES // len(failures)))
    for cause, tests in by_cause(night.having("skip")).items():
        reason = shortened(next(iter(tests.values())).message)
        lines.append(line("skipped", f"{counted(len(tests), 'test')}, {cause}: {reason}"))
    if night.tests:
        lines += baseline_lines(night)
    since = "the baseline" if night.baseline_host else "the last green night"
    if night.changed_inputs:
        lines.append(line("inputs", f"changed since {since}: {'; '.join(night.changed_inputs)}"))
    lines += [line("note", shortened(note)) for note in night.notes[:3]]
    if night.notes[3:]:
        lines.append(line("", f"and {len(night.notes) - 3} more in night.json"))
    return lines
