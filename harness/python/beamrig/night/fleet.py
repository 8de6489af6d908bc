"""A folder of nights as a whole: its nodes, where each stands, and which are late.

Nodes share the folder without a lock. Whoever has written looks at the nights once more, and writes again if
anything shown has changed, so the last to write leaves the truth.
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
    folder_name_of,
    is_named_for,
    read,
    read_night,
    read_roster,
    seconds_of,
)
from beamrig.night.wording import counted, some

NODES_FOLDER = "fleet"
HOUR = 3600
# Of nights that are in no history yet, as after an upgrade. `beamrig nights page` reads them all.
MOST_READ_BY_A_NIGHT = 24
STATES = ("GREEN", "PARTIAL", "RED", "INCOMPLETE", "STALE", "MISSING")


def node_file(nights: Path, node: str, suffix: str) -> Path:
    return nights / NODES_FOLDER / f"{quote(node, safe='', errors='surrogateescape')}{suffix}"


def stamp_of(path: Path) -> str:
    try:
        info = path.stat()
    except OSError:
        return "none"
    # Lustre counts whole seconds, and a file system may use an inode again.
    return f"{info.st_ino} {info.st_mtime_ns} {info.st_size}"


def stamps_of(folder: Path) -> list[str]:
    """The first changes when a night begins or ends, and the second with each of its tests too."""
    return [stamp_of(folder / name) for name in (SUMMARY_FILE, NIGHT_FILE)]


def leads_outside(link: Path) -> bool:
    return Path(os.path.realpath(link)).parent != link.parent.resolve()


def folders_in(nights: Path) -> set[str]:
    """A link counts where its night was moved elsewhere, and not as a second name, such as `latest`."""
    with os.scandir(nights) as listing:
        return {
            entry.name
            for entry in listing
            if entry.name != "latest"
            and (leads_outside(Path(entry)) if entry.is_symlink() else entry.is_dir())
        }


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


def read_standing(path: Path) -> Standing | None:
    with contextlib.suppress(InputError):
        return read(path, "a standing", _standing_from)
    return None


@dataclass
class Row:
    """A node as the page, the list and Prometheus show it."""

    node: str
    standing: Standing | None
    missing: str  # why a night that was asked for is not there
    began: float  # of its last night, in seconds since 1970; or 0
    stale: bool
    unknown: list[str]  # its nights that were not read, any of which may be red

    @property
    def state(self) -> str:
        if self.missing or not self.standing:
            return "MISSING"
        if self.standing.state in ("GREEN", "PARTIAL") and (self.unknown or self.stale):
            return "INCOMPLETE" if self.unknown else "STALE"
        return self.standing.state

    @property
    def remarks(self) -> list[str]:
        """What the red tests do not say."""
        said = [self.missing] if self.missing else []
        said += [f"not read: {some(self.unknown)}"] if self.unknown else []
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
    if standing and (standing.started > asked.when or standing.nights[-1].endswith(f"-job{asked.job}")):
        return ""
    if asked.refusal:
        return f"Slurm refused its job at {asked.when}: {asked.refusal}"
    if asked.job:
        return f"job {asked.job}, submitted at {asked.when}, has not begun"
    return "" if standing else f"it was scheduled at {asked.when}, and has had no night yet"


class Fleet:
    def __init__(self, nights: Path, own: tuple[str, str] | None = None, anew: bool = False) -> None:
        """`own` is the node and the folder of the night that asks. That has time for only a few nights
        which nobody has read yet, and to check only its own node's caches. With `anew` every night is read
        again."""
        self.nights = nights
        self.standings: dict[str, Standing] = {}
        self.unreadable: dict[str, str] = {}
        self.unread: set[str] = set()
        self.taken_in: dict[str, set[str]] = {}  # the folders that were read, by node
        self._own, self.anew = own, anew
        self._histories: dict[str, list[Entry]] = {}
        self._checked: set[str] = set()  # the nodes whose caches were held against all their nights
        self._bare: set[str] = set()  # folders with no night.json in sight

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
            # A night from the future would otherwise stay green until then, and a day longer.
            stale = bool(standing) and not -HOUR <= now - began <= limit
            rows.append(
                Row(node, standing, missing, began, stale, self._unknown(standing) if standing else [])
            )
        return rows, limit

    def _unknown(self, standing: Standing) -> list[str]:
        """A night that could write nothing, or that is closed to us, counts until its node's next one."""
        last = folder_name_of(standing.node, standing.started)
        folders = {*self.unreadable, *self.unread, *(folder for folder in self._bare if folder >= last)}
        return sorted((folder for folder in folders if is_named_for(folder, standing.node)), reverse=True)

    def _read_standings(self) -> None:
        """What this process has worked out itself stays, so that it notices if that has become wrong."""
        for path in () if self.anew else (self.nights / NODES_FOLDER).glob("*.standing"):
            if (standing := read_standing(path)) and standing.node not in self._histories:
                self.standings[standing.node] = standing

    def _outdated(self, standing: Standing) -> set[str]:
        """The nights that are no longer as the caches have them. Only the first look minds the progress of
        running nights, since twenty of those would never let the page settle."""
        folders = {
            folder
            for folder, stamps in standing.stamps.items()
            if stamps_of(self.nights / folder)[0] != stamps[0]
        }
        if standing.node not in self._checked and (not self._own or standing.node == self._own[0]):
            self._checked.add(standing.node)
            cached = {entry.folder: entry.stamps for entry in self.history(standing.node)} | standing.stamps
            folders |= {
                it for it in cached.keys() & standing.nights if stamps_of(self.nights / it) != cached[it]
            }
        return folders

    def _take_in(self) -> set[str]:
        self._read_standings()
        present = folders_in(self.nights)
        intact = present.difference(*map(self._outdated, self.standings.values()))
        known = {folder for standing in self.standings.values() for folder in standing.nights}
        # Another process may have read or deleted them meanwhile.
        self.unread &= present - known
        self.unreadable = {
            it: why for it, why in self.unreadable.items() if it in present and it not in known
        }
        found: dict[str, list[Entry]] = {
            node: []
            for node, standing in self.standings.items()
            if not intact.issuperset(standing.nights)
            or (node in self._histories and [it.folder for it in self._histories[node]] != standing.nights)
        }
        for folder in [*present - intact, *self._choose(present - known)]:
            # The stamps come first, so that a night which ends just now is read again.
            stamps = stamps_of(self.nights / folder)
            try:
                night = read_night(self.nights / folder)
            except InputError as problem:
                self.unreadable[folder] = str(problem)
            else:
                found.setdefault(night.node, []).append(entry_of(folder, night, stamps))
                self.taken_in.setdefault(night.node, set()).add(folder)
        for node, entries in found.items():
            self._merge(node, [*(entry for entry in self.history(node) if entry.folder in intact), *entries])
        return set(found)

    def _choose(self, unknown: set[str]) -> list[str]:
        unknown = unknown - self.unread - self.unreadable.keys()
        nights = {folder for folder in unknown if os.path.lexists(self.nights / folder / NIGHT_FILE)}
        self._bare = unknown - nights
        if self._own:
            self.unread.update(newest_of_each_node_first(nights - {self._own[1]})[MOST_READ_BY_A_NIGHT:])
        return list(nights - self.unread)

    def _merge(self, node: str, found: list[Entry]) -> None:
        entries = {entry.folder: entry for entry in found}
        self._histories[node] = sorted(entries.values(), key=lambda entry: (entry.sorted_at, entry.folder))
        self.standings.pop(node, None)
        if entries:
            self.standings[node] = standing_of(node, self._histories[node])


def in_natural_order(name: str) -> list[object]:
    """gpu2 comes before gpu10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))]
