"""Where a node stands after all of its nights: each test's last result, and since when a red one is red."""

from __future__ import annotations

from dataclasses import dataclass, field

from beamrig.night.history import FACTS_OF_RUNS, Entry
from beamrig.night.holding import changed_inputs
from beamrig.night.stored import CAUSED_BY_A_BASELINE
from beamrig.night.wording import changes, counted

DAYS_SHOWN = 14


@dataclass
class Cell:
    verdict: str
    night: str  # the folder of the night that gave the verdict
    why: str = ""
    since: str = ""  # in words; this and the next two are of a red test
    first_red: str = ""
    last_green: str = ""


@dataclass
class Standing:
    node: str
    nights: list[str]  # all of its folders, the oldest first
    stamps: dict[str, list[str]]  # of those that may still change
    started: str  # this and the next four are of the last night
    sorted_at: float
    title: str
    tally: str
    why: list[str]
    days: dict[str, list[str]] = field(default_factory=dict)  # the title and folder of each one's worst night
    cells: dict[str, Cell] = field(default_factory=dict)

    def having(self, verdict: str) -> dict[str, Cell]:
        return {name: cell for name, cell in self.cells.items() if cell.verdict == verdict}

    @property
    def failures(self) -> list[dict[str, Cell]]:
        """The red tests, in groups that turned red in one night for one cause."""
        groups: dict[tuple[str, str], dict[str, Cell]] = {}
        for test, cell in self.having("fail").items():
            groups.setdefault((cell.since, cell.why.partition(":")[0]), {})[test] = cell
        return list(groups.values())

    @property
    def left_out(self) -> list[str]:
        """The tests whose result is from before the last night."""
        last = self.nights[-1]
        return [name for name, cell in self.cells.items() if cell.night != last and cell.verdict != "skip"]

    @property
    def state(self) -> str:
        if self.title != "GREEN" or self.having("fail"):
            return "INCOMPLETE" if "incomplete" in self.title else "RED"
        return "PARTIAL" if self.left_out else "GREEN"


def lacked(later: Entry, earlier: Entry, test: str) -> list[str]:
    """What the later night would have needed to show the earlier one's failure again."""
    result = earlier.results[test]
    if result.verdict != "fail":
        return []
    matters = {"baseline": result.cause in CAUSED_BY_A_BASELINE, "soak": test == "soak"}
    return [means for means in earlier.had if means not in later.had and matters.get(means, True)]


def replaces(later: Entry, earlier: Entry, test: str) -> bool:
    """Whether the earlier night's result of a test gives way: to a new one, or since the test is gone."""
    old, new = earlier.results[test], later.results.get(test)
    if new and (new.verdict == "fail" or old.verdict == "skip"):
        return True
    if lacked(later, earlier, test):
        return False
    if new and new.verdict == "pass":
        return True
    # A skip mends nothing, unless the failure was only that the baseline missed the test.
    if not later.sound or (new and old.verdict == "fail" and old.cause != "absent"):
        return False
    if not earlier.selection:  # Nights of version 1 do not say what they were asked to run.
        return later.size >= earlier.size
    if later.selection == earlier.selection:
        return True
    return later.size > earlier.size and old.verdict != "fail"


def what_changed(before: Entry, after: Entry, test: str) -> list[str]:
    unused = [key for key in FACTS_OF_RUNS if key not in before.host or key not in after.host]
    hosts = ({key: text for key, text in it.host.items() if key not in unused} for it in (before, after))
    found = changes(*hosts)
    old, new = before.results[test], after.results[test]
    files = changed_inputs(before.programs | old.inputs, after.programs | new.inputs)
    if old.inputs:
        files += [name for name in new.inputs if name not in old.inputs]
    # Another commit has another drp-gpu as a matter of course.
    implied = ["pipeline drp-gpu"] if before.host.get("beamrig") != after.host.get("beamrig") else []
    found += [name for name in files if name not in implied]
    found += changes(old.options, new.options) if old.options and new.options else []
    return found + (["the baseline"] if old.bands and new.bands and old.bands != new.bands else [])


def trace_failure(entries: list[Entry], test: str, cell: Cell) -> Cell:
    """Follows a red test back to its last pass. Nights that did not run it say nothing,
    and neither do passes since its last failure, which lacked the means to show that."""
    red: list[Entry] = []
    cause = "it has no pass on record"
    for entry in reversed(entries):
        verdict = entry.results[test].verdict if test in entry.results else "skip"
        if verdict == "fail":
            red.append(entry)
        elif verdict == "pass" and red:
            cell.last_green = entry.folder
            changed = ", ".join(what_changed(entry, red[-1], test))
            cause = f"changed that night: {changed}" if changed else "nothing on record changed that night"
            break
    cell.first_red = red[-1].folder
    cell.since = f"{red[-1].started} ({counted(len(red), 'night')}); {cause}"
    return cell


def cells_of(entries: list[Entry]) -> dict[str, Cell]:
    deciding: dict[str, Entry] = {}
    for entry in entries:
        kept = {name: earlier for name, earlier in deciding.items() if not replaces(entry, earlier, name)}
        deciding = dict.fromkeys(entry.results, entry) | kept
    cells = {}
    for name, entry in deciding.items():
        cell = cells[name] = Cell(entry.results[name].verdict, entry.folder, entry.results[name].why)
        if cell.verdict == "fail":
            trace_failure(entries, name, cell)
            if means := lacked(entries[-1], entry, name):
                cell.since += f"; the last night had no {' or '.join(means)}"
    return cells


def standing_of(node: str, entries: list[Entry]) -> Standing:
    last = entries[-1]
    days: dict[str, list[str]] = {}
    for entry in entries:
        if entry.title != "GREEN" or days.get(entry.started[:10], ["GREEN"])[0] == "GREEN":
            days[entry.started[:10]] = [entry.title, entry.folder]
    return Standing(
        node,
        [entry.folder for entry in entries],
        {entry.folder: entry.stamps for entry in entries if entry is last or "incomplete" in entry.title},
        last.started,
        last.sorted_at,
        last.title,
        last.tally,
        last.why,
        dict(list(days.items())[-DAYS_SHOWN:]),
        cells_of(entries),
    )
