"""A folder of nights as a whole: its nodes, where each stands, and which are late.

Nodes share the folder without a lock. Whoever has written looks at the nights once more, and writes again if
one began or ended meanwhile, so the last to write leaves the truth.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from beamrig.night.files import InputError, write_whole
from beamrig.night.history import CACHE_VERSION, Entry, entry_of, read_history, write_history
from beamrig.night.standing import Cell, Standing, standing_of
from beamrig.night.stored import (
    NIGHT_FILE,
    ROSTER_FILE,
    SUMMARY_FILE,
    Json,
    Submission,
    read,
    read_night,
    read_roster,
    seconds_of,
)
from beamrig.night.wording import counted

NODES_FOLDER = "fleet"
HOUR = 3600
# Of nights that are in no history yet, as after an upgrade. `beamrig nights page` reads them all.
MOST_READ_BY_A_NIGHT = 24
STATES = ("GREEN", "PARTIAL", "RED", "INCOMPLETE", "STALE", "MISSING")


def node_file(nights: Path, node: str, suffix: str) -> Path:
    return nights / NODES_FOLDER / f"{quote(node, safe='', errors='surrogateescape')}{suffix}"


def stamp_of(folder: Path) -> str:
    """Changes when a night begins or ends, but not with each of its tests."""
    try:
        info = (folder / SUMMARY_FILE).stat()
    except OSError:
        return "none"
    # Lustre counts whole seconds, and a file system may use an inode again.
    return f"{info.st_ino} {info.st_mtime_ns} {info.st_size}"


def newest_of_each_node_first(folders: set[str]) -> list[str]:
    """By their names, which is good enough to choose what to read first."""
    by_node: dict[str, list[str]] = {}
    for name in sorted(folders, reverse=True):
        by_node.setdefault(re.sub(r"^[\d-]+T\d+-|-job\d+$", "", name), []).append(name)
    return [name for names in itertools.zip_longest(*by_node.values()) for name in names if name]


def _standing_from(stored: Json) -> Standing:
    if stored.pop("cache_version") != CACHE_VERSION:
        raise ValueError("another version")
    cells = {name: Cell(**cell) for name, cell in stored.pop("cells").items()}
    return Standing(**stored, cells=cells)


@dataclass
class Row:
    """A node as the page, the list and Prometheus show it."""

    node: str
    standing: Standing | None
    missing: str  # why a night that was asked for is not there
    began: float  # of its last night, in seconds since 1970; or 0
    stale: bool

    @property
    def state(self) -> str:
        if self.missing or not self.standing:
            return "MISSING"
        return "STALE" if self.stale and self.standing.state in ("GREEN", "PARTIAL") else self.standing.state

    @property
    def remarks(self) -> list[str]:
        """What the red tests do not say."""
        said = [self.missing] if self.missing else []
        if standing := self.standing:
            causes = {cell.why.partition(":")[0] for cell in standing.having("fail").values()}
            said += [why for why in standing.why if why not in causes]
            if standing.left_out and standing.state != "INCOMPLETE":
                said.append(
                    f"its last night left out {counted(len(standing.left_out), 'test')} of earlier ones"
                )
        return said


def describe_missing(asked: Submission | None, standing: Standing | None) -> str:
    if not asked:
        return ""
    # The job's number counts too, as the node's clock may be behind that of the host that submitted it.
    if standing and (standing.started >= asked.when or standing.nights[-1].endswith(f"-job{asked.job}")):
        return ""
    if asked.refusal:
        return f"Slurm refused its job at {asked.when}: {asked.refusal}"
    if asked.job:
        return f"job {asked.job}, submitted at {asked.when}, has not begun"
    return "" if standing else f"it was scheduled at {asked.when}, and has had no night yet"


class Fleet:
    def __init__(self, nights: Path, own: str | None = None, anew: bool = False) -> None:
        """`own` is the folder of the night that asks, which has time for only a few that nobody has read yet.
        With `anew` every night is read again."""
        self.nights = nights
        self.standings: dict[str, Standing] = {}
        self.unreadable: dict[str, str] = {}
        self.unread: set[str] = set()
        self.taken_in: dict[str, set[str]] = {}  # the folders that were read, by node
        self._own, self.anew = own, anew
        self._histories: dict[str, list[Entry]] = {}

    def history(self, node: str) -> list[Entry]:
        if node not in self._histories:
            path = node_file(self.nights, node, ".history")
            self._histories[node] = [] if self.anew else read_history(path)
        return self._histories[node]

    def catch_up(self) -> set[str]:
        """Takes in the nights that have begun, ended or gone, and writes nothing. Returns their nodes."""
        changed: set[str] = set()
        while more := self._take_in():
            changed |= more
        return changed

    def save(self, node: str) -> None:
        """The standing comes last, since others take it to mean that the rest is done."""
        history, standing = (node_file(self.nights, node, suffix) for suffix in (".history", ".standing"))
        if node not in self.standings:
            history.unlink(missing_ok=True)
            standing.unlink(missing_ok=True)
            return
        write_history(history, self.history(node))
        fields = vars(self.standings[node]) | {"cache_version": CACHE_VERSION}
        write_whole(standing, json.dumps(fields, default=vars))

    def rows(self, now: float) -> tuple[list[Row], float]:
        """Also gives the age in seconds at which a night is stale."""
        roster = read_roster(self.nights / ROSTER_FILE)
        limit, rows = roster.stale_after_hours * HOUR, []
        for node in sorted(self.standings.keys() | roster.nodes.keys(), key=in_natural_order):
            standing = self.standings.get(node)
            began = seconds_of(standing.started) if standing else 0
            missing = describe_missing(roster.nodes.get(node), standing)
            # A night from the future would otherwise stay green until then.
            rows.append(Row(node, standing, missing, began, bool(standing) and abs(now - began) > limit))
        return rows, limit

    def _read_standings(self) -> None:
        """What this process has worked out itself stays, so that it notices if that has become wrong."""
        for path in () if self.anew else (self.nights / NODES_FOLDER).glob("*.standing"):
            with contextlib.suppress(InputError):
                standing = read(path, "a standing", _standing_from)
                if standing.node not in self._histories:
                    self.standings[standing.node] = standing

    def _take_in(self) -> set[str]:
        self._read_standings()
        with os.scandir(self.nights) as listing:
            present = {entry.name for entry in listing if entry.is_dir(follow_symlinks=False)}
        intact = present - {
            folder
            for standing in self.standings.values()
            for folder, stamp in standing.stamps.items()
            if stamp_of(self.nights / folder) != stamp
        }
        known = {folder for standing in self.standings.values() for folder in standing.nights}
        found: dict[str, list[Entry]] = {
            node: [] for node, standing in self.standings.items() if not intact.issuperset(standing.nights)
        }
        for folder in [*present - intact, *self._choose(present - known)]:
            # The stamp comes first, so that a night which ends just now is read again.
            stamp = stamp_of(self.nights / folder)
            try:
                night = read_night(self.nights / folder)
            except InputError as problem:
                self.unreadable[folder] = str(problem)
            else:
                found.setdefault(night.node, []).append(entry_of(folder, night, stamp))
                self.taken_in.setdefault(night.node, set()).add(folder)
        for node, entries in found.items():
            self._merge(node, [*(entry for entry in self.history(node) if entry.folder in intact), *entries])
        return set(found)

    def _choose(self, unknown: set[str]) -> list[str]:
        unknown = unknown - self.unread - self.unreadable.keys()
        nights = {folder for folder in unknown if os.path.lexists(self.nights / folder / NIGHT_FILE)}
        if self._own:
            self.unread.update(newest_of_each_node_first(nights - {self._own})[MOST_READ_BY_A_NIGHT:])
        return list(nights - self.unread)

    def _merge(self, node: str, found: list[Entry]) -> None:
        entries = {entry.folder: entry for entry in found}
        self._histories[node] = sorted(entries.values(), key=lambda entry: (entry.started, entry.folder))
        self.standings.pop(node, None)
        if entries:
            self.standings[node] = standing_of(node, self._histories[node])


def in_natural_order(name: str) -> list[object]:
    """gpu2 comes before gpu10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))]
