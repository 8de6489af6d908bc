"""One night inside pytest: its needs, its time limits, its record and its last screen."""

import contextlib
import itertools
import os
import re
import shlex
import shutil
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from beamrig.night import figures, summary
from beamrig.night.stored import Json, Night, Outcome, Run, read_baselines, write_night, write_whole
from beamrig.programs import program
from beamrig.testing import host, needs
from beamrig.testing.needs import fail
from beamrig.testing.rig import Rig
from beamrig.testing.watch import Watch

DEFAULT_TIME_LIMIT = 120
LEAST_TIME_TO_CLEAR_UP = 10
SUITE = Path(__file__).resolve().parent.parent / "suite"
# What one run shows again. The others take the test around it.
SHOWN_BY_RERUN = ("wrong data", "fidelity", "fault missed", "too slow", "unfit host")

Wrapper = Generator[None, Any, None]


def name_of(item: pytest.Item) -> str:
    """Without folders, so that it is the same from wherever pytest is started."""
    inner = "::".join(part.removeprefix("test_") for part in item.nodeid.split("::")[1:])
    stem = item.path.stem.removeprefix("test_")
    return inner if item.path.resolve().parent == SUITE or inner == stem else f"{stem}::{inner}"


def beamrig_as_typed() -> str:
    found = shutil.which("beamrig")
    return "beamrig" if found and Path(found).samefile(program()) else str(program())


def read_failure(report: pytest.TestReport | pytest.CollectReport, fallback: str) -> tuple[str, str]:
    """The cause, and the first line of the message."""
    crash = getattr(report.longrepr, "reprcrash", None)
    if isinstance(report.longrepr, tuple):
        text = report.longrepr[2].removeprefix("Skipped: ")
    else:
        text = (crash.message if crash else report.longreprtext).removeprefix("Failed: ")
    first = text.strip().partition("\n")[0]
    ours = re.fullmatch(r"\[([a-z ]+)\] (.*)", first)
    return (ours[1], ours[2]) if ours else (fallback, first)


class NightSession:
    def __init__(self, config: pytest.Config) -> None:
        self.config, self.option = config, config.option
        self.required = {need for listed in self.option.beamrig_require for need in listed}
        self.used: set[str] = set()
        cards = {"card": self.option.beamrig_card, "send-card": self.option.beamrig_send_card}
        self.cards: dict[str, str] = {key: text for key, text in cards.items() if text}
        self._lacks: dict[str, str] = {}
        self._rigs: dict[str, Rig] = {}
        self._names: dict[str, str] = {}
        self._began = time.monotonic()
        self._screen: list[str] = []

        now = time.gmtime()
        node = self.option.beamrig_node or os.uname().nodename.partition(".")[0]
        self.night = Night(node, time.strftime("%Y-%m-%d %H:%M:%S UTC", now), host=host.describe())
        filters = {"-m": self.option.markexpr, "-k": self.option.keyword}
        self.night.chosen = shlex.join(word for pair in filters.items() if pair[1] for word in pair)
        self._read_baseline()
        self.nights = config.invocation_params.dir / (self.option.beamrig_nights or "beamrig-nights")
        stem = self.nights / (time.strftime("%Y-%m-%dT%H%M%S-", now) + re.sub(r"[^\w.-]", "-", node))
        self.nights.mkdir(parents=True, exist_ok=True)
        while True:
            self.folder = self.unused(stem)
            with contextlib.suppress(FileExistsError):
                self.folder.mkdir()
                break
        # A night that is killed outright stays on record, as incomplete.
        write_night(self.folder, self.night)
        host.adopt_orphans()
        self.watch = Watch(fail)

    def _read_baseline(self) -> None:
        """Without one the night is red but still runs, since a first baseline is made from it."""
        self._baseline = None
        if not self.option.beamrig_baseline:
            return
        path = self.config.invocation_params.dir / self.option.beamrig_baseline
        self.night.baseline = str(path)
        self._baseline = (read_baselines(path) if path.exists() else {}).get(self.night.node)
        self.night.baseline_host = self._baseline.host if self._baseline else {}

    @staticmethod
    def unused(stem: Path) -> Path:
        names = (stem.with_name(f"{stem.name}-{count}") for count in itertools.count(2))
        return next(path for path in itertools.chain([stem], names) if not os.path.lexists(path))

    def need(self, need: str, cards: str = "") -> None:
        if need == "card":
            lack = needs.absent_cards(cards or self.cards.get("card", ""))
        elif need == "baseline":
            lack = "" if self._baseline else f"no baseline of {self.night.node} is given"
        elif need not in needs.PROBES:
            fail("bad input", f"'{need}' is no need; choose from {', '.join(needs.NEEDS)}")
        elif (lack := self._lacks.get(need, "?")) == "?":
            with self.watch.turn(alone=False):
                lack = self._lacks[need] = needs.probe(need)
        # A card that was named on the command line is meant to be there.
        if lack and (need in self.required or (need == "card" and needs.is_real(self.cards.get("card", "")))):
            fail(f"no {need}", f"{need} is required: {lack}")
        if lack:
            pytest.skip(f"[no {need}] {lack}")

    def observe(self, result: Json) -> None:
        rate = result["rate"]
        if rate.get("backend") == "cuda":
            self.night.host["gpu"] = result["provenance"]["device"]
        if needs.is_real(rate["card"]) and rate.get("route"):
            self.night.host["card"] = f"{rate['card']} ({rate['route']})"

    def compare(self, name: str, run: Run) -> tuple[str, str] | None:
        """With the baseline. Returns the cause and the message of a failure."""
        known = self._baseline.runs.get(name) if self._baseline else None
        if not run.figures:
            return None
        if not known or known.options != run.options:
            lack = "its options have changed since the baseline" if known else "the baseline lacks this run"
            return ("no baseline", lack) if "baseline" in self.required else None
        self.used.add("baseline")
        run.expected = known.figures
        moved: dict[str, list[str]] = {}
        for figure, expected in known.figures.items():
            if figure not in run.figures:
                moved.setdefault("changed", []).append(f"{figure} is no longer measured")
                continue
            value = figures.best(figure, run.figures[figure])
            verdict = figures.judge(figure, value, expected)
            moved.setdefault(verdict, []).append(figures.change(figure, value, expected))
        self.night.notes += [f"{name} beats its baseline: {text}" for text in moved.get("better", [])]
        return next(
            ((cause, "; ".join(moved[cause])) for cause in ("changed", "slower") if cause in moved), None
        )

    def rig(self, item: pytest.Item) -> Rig:
        if item.nodeid not in self._rigs:
            rig = self._rigs[item.nodeid] = Rig(self, self._names[item.nodeid])
            rig.extends_time_limit = not (
                item.get_closest_marker("time_limit") or self.option.beamrig_time_limit
            )
        return self._rigs[item.nodeid]

    def _time_limit(self, item: pytest.Item) -> float:
        marker = item.get_closest_marker("time_limit")
        if not marker:
            return float(self.option.beamrig_time_limit or DEFAULT_TIME_LIMIT)
        if len(marker.args) != 1 or not isinstance(marker.args[0], int | float) or not marker.args[0] > 0:
            fail("bad input", "time_limit takes one number of seconds, above 0")
        return marker.args[0]

    def _pytest_again(self, item: pytest.Item, cause: str) -> str:
        test = item.nodeid.partition("::")[2]
        if item.path.resolve().parent == SUITE:
            words = ["--pyargs", "beamrig.suite", "-k", test]
        else:
            words = [f"{item.path}::{test}" if item.path.suffix == ".py" else str(item.path)]
        limit = self.option.beamrig_time_limit
        settings = {
            **self.cards,
            "require": cause.removeprefix("no ") if cause.startswith("no ") else "",
            "baseline": self.night.baseline,
            "node": self.option.beamrig_node,
            "time-limit": limit and f"{limit:g}",
            "nights": str(self.folder / "again"),  # so that it is not the trend's latest night
        }
        return shlex.join(["pytest", *words, *(f"--{key}={text}" for key, text in settings.items() if text)])

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Wrapper:
        for item in session.items:
            self._names[item.nodeid] = name_of(item)
            if list(self._names.values()).count(name_of(item)) > 1:
                raise pytest.UsageError(f"two tests are both called {name_of(item)}; rename {item.path}")
        yield
        self._judge_night(session)
        if self.night.problems:
            # As a test, so that the exit status and the JUnit file are red too.
            for phase in ("call", "teardown"):
                session.config.hook.pytest_runtest_logreport(
                    report=pytest.TestReport(
                        "beamrig::night",
                        ("beamrig", None, "night"),
                        {},
                        "failed" if phase == "call" else "passed",
                        "\n".join(self.night.problems) if phase == "call" else None,
                        phase,
                    )
                )

    def _judge_night(self, session: pytest.Session) -> None:
        night = self.night
        left = len(session.items) - sum(test.cause != "not run" for test in night.tests.values())
        night.complete = not left and not self.watch.interruption
        if not night.complete:
            how = f"interrupted {self.watch.interruption}" if self.watch.interruption else "stopped early"
            night.problems.append(f"{how}; {summary.counted(left, 'test')} did not run")
        if night.baseline and not self._baseline:
            command = shlex.join([beamrig_as_typed(), "baseline", str(self.folder), "--out", night.baseline])
            night.problems.append(f"{night.node} has no baseline; to accept this night: {command}")
        if session.testsfailed or night.problems:
            return
        if not night.having("pass"):
            night.problems.append("no test passed")
        for need in sorted(self.required - self.used):
            night.problems.append(f"{need} is required, but no run used it")
        if night.baseline and "baseline" not in self.used | self.required:
            night.problems.append("no run is in the baseline, so nothing was compared")

    @pytest.hookimpl(hookwrapper=True, trylast=True, specname="pytest_runtest_setup")
    def pytest_limit_setup(self, item: pytest.Item) -> Wrapper:
        if self.watch.interruption:
            yield
            return
        with self.watch.limit(self._time_limit(item), interruptible=True):
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self.watch.interruption:
            pytest.skip(f"[not run] interrupted {self.watch.interruption}")
        for marker in item.iter_markers("needs"):
            self.rig(item).need(*marker.args)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        with self.watch.limit(self._time_limit(item), interruptible=True):
            yield

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Wrapper:
        limit = max(self.option.beamrig_time_limit or DEFAULT_TIME_LIMIT, LEAST_TIME_TO_CLEAR_UP)
        with self.watch.limit(limit, interruptible=False):
            yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Wrapper:
        report: pytest.TestReport = (yield).get_result()
        test = self.night.tests.setdefault(self._names[item.nodeid], Outcome())
        test.seconds = round(test.seconds + report.duration, 3)
        if not report.passed and test.verdict != "fail":
            test.verdict = "fail" if report.failed else "skip"
            test.cause, test.message = read_failure(report, "test" if report.failed else "by the test")
        if report.when == "call" and report.passed:
            self.used.update(need for marker in item.iter_markers("needs") for need in marker.args)
        if report.when != "teardown":
            return
        kept = None
        try:
            kept = self.rig(item).close(test.verdict == "fail")
        except (ImportError, LookupError, OSError) as problem:
            self.night.problems.append(f"cannot keep the run of {self._names[item.nodeid]}: {problem}")
        if kept and test.cause in SHOWN_BY_RERUN:
            test.again = shlex.join([beamrig_as_typed(), "rerun", str(kept), *self.rig(item).plug_ins])
        elif test.verdict == "fail" and test.cause != "interrupted":
            test.again = self._pytest_again(item, test.cause)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.night.problems.append(
                f"cannot collect {report.nodeid}: {report.longreprtext.splitlines()[-1]}"
            )

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.night.seconds = round(time.monotonic() - self._began, 1)
        self._screen = [*summary.summary(self.night), summary.line("night", str(self.folder))]
        try:
            write_night(self.folder, self.night)
            write_whole(self.folder / "summary.txt", "\n".join(self._screen) + "\n")
            link = self.folder / "latest"
            link.symlink_to(self.folder.name)
            link.replace(self.nights / "latest")
            from beamrig.night.trend import write_page

            self._screen.append(summary.line("trend", str(write_page(self.nights))))
        except ImportError as problem:
            self._screen.append(summary.line("trend", f"not drawn: {problem}"))
        except OSError as problem:
            self.night.problems.append(f"cannot write the night: {problem}")
            self._screen = summary.summary(self.night)
        if self.night.verdict != "pass" and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_unconfigure(self) -> None:
        """After all that pytest prints, so that this is the last screen of the log."""
        if self._screen and self.config.pluginmanager.has_plugin("terminalreporter"):
            terminal, green = self.config.get_terminal_writer(), self.night.verdict == "pass"
            terminal.line("\n" + self._screen[0], bold=True, green=green, red=not green)
            terminal.line("\n".join(self._screen[1:]))
            terminal.flush()
        self.watch.close()
