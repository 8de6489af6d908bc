"""What a night shows to the world. From its first second until it has ended well, all of it is red, so that
no way of dying leaves the last night's green in view."""

from __future__ import annotations

import contextlib
import dataclasses
import html
import itertools
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from beamrig.night import alerts, summary
from beamrig.night.files import InputError, check_own, write_whole
from beamrig.night.fleet import Fleet, node_file, read_standing
from beamrig.night.history import entry_of, read_history
from beamrig.night.standing import Cell, trace_failure
from beamrig.night.stored import (
    FOLDER_TIME,
    NIGHT_PAGE,
    PAGE_FILE,
    PAGE_MARK,
    SUMMARY_FILE,
    Night,
    folder_name_of,
    read_night,
    seconds_of,
    time_text,
    write_night,
)

JUNIT_MARK = "<testsuite"
FOLDER_NAME = re.compile(rf"{FOLDER_TIME}-[^/]*")
MILLISECOND = 0.001
UNFINISHED = "it has not ended: it was killed, or is still running"


def unused(stem: Path) -> Path:
    names = (stem.with_name(f"{stem.name}-{count}") for count in itertools.count(2))
    return next(path for path in itertools.chain([stem], names) if not os.path.lexists(path))


def red_junit(problems: list[str]) -> str:
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name="pytest", tests="1", failures="1", errors="0")
    case = ElementTree.SubElement(suite, "testcase", classname="beamrig", name="night")
    text = "".join(letter if letter.isprintable() else " " for letter in "; ".join(problems))
    ElementTree.SubElement(case, "failure", message=text).text = text
    return ElementTree.tostring(suites, encoding="unicode")


class Record:
    def __init__(self, node: str, nights: Path, junit: Path | None, prepared: str | None) -> None:
        """`prepared` is a folder of `nights` that a job's script has made, to be red while Python starts."""
        self.night = Night(node, time_text(time.time()))
        self.nights, self.page, self._latest = nights, nights / PAGE_FILE, nights / "latest"
        self._metrics = nights / alerts.METRICS_FILE
        self.folder = nights / folder_name_of(node, self.night.started)
        self.screen: list[str] = []  # is empty until the night has ended
        self._junit, self._prepared = junit, prepared
        self._is_open = False
        self._began = time.monotonic()

    def write_junit(self, problems: list[str]) -> None:
        """pytest replaces it when the session ends. It may be a device, which keeps no earlier night."""
        if self._junit and (self._junit.is_file() or not self._junit.exists()):
            check_own(self._junit, JUNIT_MARK, "a JUnit file")
            self._junit.parent.mkdir(parents=True, exist_ok=True)
            try:
                write_whole(self._junit, red_junit(problems))
            except OSError:
                self._junit.unlink(missing_ok=True)
                raise

    def open(self) -> None:
        self._check_own_names()
        with self._leaving_no_stale_green():
            self.nights.mkdir(parents=True, exist_ok=True)
            self.folder = self.nights / self._prepared if self._prepared else self._new_folder()
            self.folder.mkdir(exist_ok=True)
            self._is_open = True
            self._follow_last_night()
            self._publish(self._unfinished(""), begins=True)

    def note_progress(self, test: str) -> None:
        """The end reports a disk that cannot be written."""
        with contextlib.suppress(OSError):
            write_night(self.folder, self._unfinished(f", in {test}"))

    def end(self) -> None:
        self.night.seconds = round(time.monotonic() - self._began, 1)
        try:
            self._check_own_names()
            with self._leaving_no_stale_green():
                self.screen = self._publish(self.night, begins=False)
        except (InputError, OSError) as problem:
            self.night.problems.append(f"cannot write the night: {problem}")
            self.screen = summary.summary(self.night)
            with contextlib.suppress(OSError):
                self._write_folder(self.night)

    def end_unstarted(self, cause: str) -> None:
        """Whatever goes wrong here, pytest goes on to report the cause itself."""
        if cause.startswith("usage: "):  # which would push the cause out of a shortened message
            cause = cause.split(": error: ", 1)[-1]
        self.night.problems.append(f"it could not start: {' '.join(cause.split())}")
        with contextlib.suppress(InputError, OSError):
            self.write_junit(self.night.problems)
        # A mistyped first command leaves no folder behind, as there is no green in it to take back.
        with contextlib.suppress(InputError, OSError):
            if not self._is_open and self.nights.is_dir():
                self.open()
        if self._is_open:
            self.end()

    def look_back(self) -> Night | None:
        """Notes since when each failed test is red. Returns the node's last green night."""
        history = read_history(node_file(self.nights, self.night.node, ".history"))
        earlier = [entry for entry in history if entry.folder != self.folder.name]
        tonight = entry_of(self.folder.name, self.night, [])
        for name, test in self.night.having("fail").items():
            if tonight.results[name].verdict == "fail" and any(name in entry.results for entry in earlier):
                test.since = trace_failure([*earlier, tonight], name, Cell("fail", tonight.folder)).since
        for entry in reversed(earlier):
            with contextlib.suppress(InputError):
                if entry.title == "GREEN":
                    return read_night(self.nights / entry.folder)
        return None

    def tell(self, command: str, start_in: Path) -> str:
        """Calls --on-red's command if the night is red. Returns what went wrong with it, or nothing."""
        if self.night.verdict == "pass":
            return ""
        screen = "\n".join(self.screen or summary.summary(self.night)) + "\n"
        problem = alerts.call_hook(command, self.night.node, self.folder, screen, start_in)
        if problem and self._is_open:
            self.night.notes.insert(0, problem)
            self.end()
        return problem

    def _follow_last_night(self) -> None:
        """A clock that is behind, or was ahead, must not hide this night behind an earlier one."""
        last = read_standing(node_file(self.nights, self.night.node, ".standing"))
        if last and last.sorted_at >= seconds_of(self.night.started):
            self.night.sorted_at = last.sorted_at + MILLISECOND

    def _new_folder(self) -> Path:
        while True:
            with contextlib.suppress(FileExistsError):
                folder = unused(self.folder)
                folder.mkdir()
                return folder

    def _unfinished(self, where: str) -> Night:
        problems, seconds = [*self.night.problems, UNFINISHED + where], time.monotonic() - self._began
        return dataclasses.replace(self.night, problems=problems, seconds=round(seconds, 1))

    def _check_own_names(self) -> None:
        check_own(self.page, PAGE_MARK, "a page of nights")
        check_own(self._metrics, alerts.METRICS_MARK, "a file of nightly metrics")
        link = self._latest
        if os.path.lexists(link) and not (link.is_symlink() and FOLDER_NAME.fullmatch(str(link.readlink()))):
            raise InputError(f"{link} is not a link to a night, and would be lost; move it")

    @contextlib.contextmanager
    def _leaving_no_stale_green(self) -> Iterator[None]:
        """A full disk takes no red page, but still lets the green one go."""
        try:
            yield
        except OSError:
            self._remove(self.page.resolve(), self._latest)
            raise

    def _remove(self, *paths: Path) -> None:
        """Whatever else may still call this node green goes too."""
        for path in (*paths, self._metrics.resolve(), node_file(self.nights, self.night.node, ".html")):
            with contextlib.suppress(OSError):
                path.unlink()

    def _write_folder(self, night: Night) -> list[str]:
        screen = [*summary.summary(night), summary.line("night", str(self.folder))]
        write_night(self.folder, night)
        write_whole(self.folder / SUMMARY_FILE, "\n".join(screen) + "\n")
        return screen

    def _publish(self, night: Night, begins: bool) -> list[str]:
        screen = self._write_folder(night)
        link = self.folder / "latest"
        link.symlink_to(self.folder.name)
        link.replace(self._latest)
        # The fleet's page takes a moment to draw, and needs Jinja2 and a sound installation. This needs none.
        plain = f'<!DOCTYPE html>\n<meta charset="utf-8">\n{PAGE_MARK}\n<pre>{{}}</pre>\n'.format
        if begins:
            write_whole(self.page, plain(html.escape("\n".join(screen))))
        try:
            from beamrig.night import pages

            pages.draw_night(self.folder, night)
            pages.publish(Fleet(self.nights, own=(night.node, self.folder.name)))
        except (ImportError, InputError, OSError) as problem:
            screen.append(summary.line("page", f"not drawn, so no other node is shown: {problem}"))
            self._remove(self.folder / NIGHT_PAGE)
            write_whole(self.page, plain(html.escape("\n".join(screen))))
            return screen
        return [*screen, summary.line("page", str(self.page))]
