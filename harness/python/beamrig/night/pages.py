"""The three kinds of page: the fleet's grid, a node's history, and one night. They ask for no network."""

from __future__ import annotations

import base64
import contextlib
import functools
import hashlib
import itertools
import json
import re
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import jinja2

from beamrig.night import alerts, figures, plots, summary
from beamrig.night.files import InputError, check_own, write_whole
from beamrig.night.fleet import NODES_FOLDER, Fleet, Row, node_file
from beamrig.night.standing import DAYS_SHOWN
from beamrig.night.stored import (
    NIGHT_PAGE,
    PAGE_FILE,
    PAGE_MARK,
    Json,
    Night,
    Run,
    file_name_of,
    read_night,
    time_text,
)
from beamrig.night.wording import age, counted, some
from beamrig.programs import shared

TEMPLATES = Path(__file__).parent / "templates"
NIGHTS_PLOTTED = 400
# With more tests than this the grid names only their groups.
MOST_NAMED_COLUMNS = 40
GROUPS = ("Rate", "Latency", "Ratio", "Fidelity")
DAY = 86400


@functools.cache
def templates() -> jinja2.Environment:
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader([TEMPLATES, shared("page")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = (TEMPLATES / "clock.js.j2").read_text(encoding="utf-8")
    pages.filters["url"] = functools.cache(lambda text: quote(str(text), errors="surrogateescape"))
    pages.globals |= {"summary": summary, "figures": figures, "counted": counted, "some": some, "age": age}
    pages.globals |= {
        "night_page": NIGHT_PAGE,
        "node_page": lambda node: node_file(Path(), node, ".html"),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return pages


def draw(path: Path, template: str, **facts: object) -> None:
    check_own(path, PAGE_MARK, "a page of nights")
    write_whole(path, templates().get_template(template).render(**facts))


@dataclass
class KeptRun:
    folder: str
    files: list[str]
    wrong_pixels: list[Json]  # result.json's failures of that kind


def kept_runs(folder: Path, night: Night) -> dict[str, list[KeptRun]]:
    """By test."""
    kept: dict[str, list[KeptRun]] = {}
    for name, run in night.runs.items():
        place = folder / "runs" / (run.kept or file_name_of(name))
        if not place.is_dir():
            continue
        files = [*sorted(place.glob("*.*")), *sorted(filter(Path.is_file, place.glob("logs/**/*")))]
        wrong = []
        if run.cause:
            with contextlib.suppress(OSError, ValueError, KeyError):
                failures = json.loads((place / "result.json").read_bytes())["failures"]
                wrong = [failure for failure in failures if "row" in failure]
        names = [str(path.relative_to(place)) for path in files]
        kept.setdefault(night.test_of(name), []).append(KeptRun(f"runs/{place.name}", names, wrong))
    return kept


def draw_night(folder: Path, night: Night) -> None:
    logs = {name: f"logs/{file_name_of(name)}.log" for name in night.having("fail")}
    measured: dict[str, list[tuple[str, Run]]] = {}
    for name, run in night.runs.items():
        measured.setdefault(night.test_of(name), []).append((name, run))
    draw(
        folder / NIGHT_PAGE,
        "night.html.j2",
        night=night,
        measured=measured,
        runs=kept_runs(folder, night),
        logs={name: path for name, path in logs.items() if (folder / path).exists()},
        files=[path.name for path in sorted(folder.glob("[!.]*.*")) if path.name != NIGHT_PAGE],
    )


def draw_node(fleet: Fleet, row: Row, stale_after: float, now: float) -> None:
    entries = fleet.history(row.node)[-NIGHTS_PLOTTED:] if row.standing else []
    drawn = plots.plots_of(entries, list(row.standing.cells)) if row.standing else []
    draw(
        node_file(fleet.nights, row.node, ".html"),
        "node.html.j2",
        row=row,
        entries=entries,
        groups={name: [it for it in drawn if figures.kind_of(it.figure).group == name] for name in GROUPS},
        size=(plots.WIDTH, plots.HEIGHT),
        slurm_log=(log := node_file(fleet.nights, row.node, ".log")).exists() and log.name,
        stale_after=stale_after,
        now=now,
    )


def columns_of(rows: list[Row]) -> dict[str, list[str]]:
    """The tests under their headings. Among many, the cases of one test share one, and so do lone tests."""
    fullest_first = sorted((row.standing.cells for row in rows if row.standing), key=len, reverse=True)
    tests = list(dict.fromkeys(itertools.chain(*fullest_first)))
    if len(tests) <= MOST_NAMED_COLUMNS:
        return {test: [test] for test in tests}
    groups: dict[str, list[str]] = {}
    for test in tests:
        groups.setdefault(re.split(r"\[|::", test)[0], []).append(test)
    lone = [group[0] for group in groups.values() if len(group) == 1]
    return {name: group for name, group in groups.items() if group[1:]} | ({"(others)": lone} if lone else {})


def draw_fleet(fleet: Fleet, rows: list[Row], stale_after: float, now: float) -> None:
    draw(
        fleet.nights / PAGE_FILE,
        "fleet.html.j2",
        rows=rows,
        columns=columns_of(rows),
        failures=[(row, cells) for row in rows if row.standing for cells in row.standing.failures],
        days=[time_text(now - back * DAY)[:10] for back in reversed(range(DAYS_SHOWN))],
        fleet=fleet,
        stale_after=stale_after,
        now=now,
        drawn=time_text(now),
    )


def draw_lacking_nights(fleet: Fleet, node: str, drawn: set[str]) -> None:
    """A night draws its own page, unless an earlier release or a job's script wrote it."""
    for folder in fleet.taken_in.get(node, set()) - drawn:
        drawn.add(folder)
        if fleet.anew or not (fleet.nights / folder / NIGHT_PAGE).exists():
            # Another user's night may be closed to us, and that must not stop the fleet's page.
            with contextlib.suppress(InputError, OSError):
                draw_night(fleet.nights / folder, read_night(fleet.nights / folder))


def publish(fleet: Fleet, every_node: bool = False) -> list[Row]:
    """Brings the pages, the metrics and the caches up to date, until nothing has changed meanwhile."""
    metrics = fleet.nights / alerts.METRICS_FILE
    check_own(metrics, alerts.METRICS_MARK, "a file of nightly metrics")
    (fleet.nights / NODES_FOLDER).mkdir(exist_ok=True)
    drawn: set[str] = set()
    changed = fleet.catch_up()
    while True:
        now = time.time()
        rows, stale_after = fleet.rows(now)
        write_whole(metrics, alerts.metrics(rows, stale_after))
        draw_fleet(fleet, rows, stale_after, now)
        for row in rows:
            if every_node or row.node in changed:
                draw_lacking_nights(fleet, row.node, drawn)
                draw_node(fleet, row, stale_after, now)
        for node in changed - {row.node for row in rows}:
            node_file(fleet.nights, node, ".html").unlink(missing_ok=True)
        for node in changed:
            fleet.save(node)
        every_node = False
        changed = fleet.catch_up()
        # Another node may have drawn and saved its news meanwhile, and this one has then drawn over them.
        if not changed and fleet.rows(now) == (rows, stale_after):
            return rows
