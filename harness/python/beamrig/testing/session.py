"""One night inside pytest: its needs, its time limits, its record and its last screen."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shlex
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from beamrig.night import holding
from beamrig.night.baseline import why_unfit
from beamrig.night.files import InputError
from beamrig.night.history import FACTS_OF_RUNS
from beamrig.night.record import Record
from beamrig.night.stored import Json, Outcome, Run, file_name_of, read_baselines
from beamrig.night.wording import counted
from beamrig.programs import built_in_codecs, program
from beamrig.testing import host, needs, scenario
from beamrig.testing.needs import fail
from beamrig.testing.rig import Rig
from beamrig.testing.watch import Watch

DEFAULT_TIME_LIMIT = 120
LEAST_TIME_TO_CLEAR_UP = 10
SECONDS_FOR_A_SLOWED_HOST = 300
PACKAGE = Path(__file__).resolve().parent.parent
SUITE = PACKAGE / "suite"
# What one run shows again. The others take the test around it.
SHOWN_BY_RERUN = ("wrong data", "fidelity", "fault missed", "too slow", "unfit host", "crash")

# These options of pytest's choose tests, besides the paths.
CHOOSERS = ("markexpr", "keyword", "deselect", "ignore", "ignore_glob", "lf", "stepwise", "beamrig_only")
# These options name what is under test. Each has a fixture of its name.
UNDER_TEST = ("plug-in", "pipeline")

Wrapper = Generator[None, Any, None]


def is_shipped(item: pytest.Item) -> bool:
    return item.path.resolve().parent == SUITE


def name_of(item: pytest.Item) -> str:
    """Without folders, so that it is the same from wherever pytest is started."""
    inner = "::".join(part.removeprefix("test_") for part in item.nodeid.split("::")[1:])
    stem = item.path.stem.removeprefix("test_")
    return inner if is_shipped(item) or inner == stem else f"{stem}::{inner}"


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


def selection_of(config: pytest.Config) -> str:
    """Two nights that have the same one were asked to run the same tests."""
    chosen = {name: getattr(config.option, name, None) for name in CHOOSERS}
    paths = sorted(word.removeprefix("./").rstrip("/") for word in config.args)
    return shlex.join([*paths, *(f"{name}={value}" for name, value in chosen.items() if value)])


def without(words: list[str], *options: str) -> list[str]:
    """Each of these options takes a value, after `=` or as the next word."""
    return [
        word
        for previous, word in zip(["", *words], words)
        if previous not in options and word.partition("=")[0] not in options
    ]


def hash_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:32]


class NightSession:
    def __init__(self, config: pytest.Config, record: Record) -> None:
        self.record, self.night, self.folder = record, record.night, record.folder
        self.config, self.option = config, config.option
        self.required = {need for listed in self.option.beamrig_require for need in listed}
        self.used: set[str] = set()
        self.patience: float = SECONDS_FOR_A_SLOWED_HOST  # what is left of those for the whole night
        cards = {"card": self.option.beamrig_card, "send-card": self.option.beamrig_send_card}
        self.cards: dict[str, str] = {key: text for key, text in cards.items() if text}
        self._lacks: dict[str, str] = {}
        self._rigs: dict[str, Rig] = {}
        self._names: dict[str, str] = {}
        self._deselected: set[str] = set()
        self._failed_inside = ""  # how pytest itself, or a hook, went wrong

        self.night.host = host.describe()
        filters = {"-m": self.option.markexpr, "-k": self.option.keyword}
        self.night.chosen = shlex.join(word for pair in filters.items() if pair[1] for word in pair)
        self.night.selection = selection_of(config)
        # A scenario file can carry no marker of its own, so no -m would ever choose it.
        if self.option.markexpr and not re.search(r"\bscenario\b", self.option.markexpr):
            self.option.markexpr = f"({self.option.markexpr}) or scenario"
        self._find_programs()
        soak = ["soak"] if self.option.beamrig_soak else []
        self.night.given = sorted([*self.under_test, *soak, *self.required.intersection(FACTS_OF_RUNS)])
        self._read_baseline()
        host.adopt_orphans()
        self.watch = Watch(fail)

    def _find_programs(self) -> None:
        """Their hashes tell what changed even where a run fails too early to list its inputs."""
        self.under_test: dict[str, str] = {}
        with contextlib.suppress(OSError):
            self.night.programs["pipeline drp-gpu"] = hash_of(program("drp-gpu"))
        if named := self.option.beamrig_pipeline:
            self.under_test["pipeline"] = scenario.locate_pipeline(named, self.config.invocation_params.dir)
        if listed := self.option.beamrig_plug_in:
            paths = [self.config.invocation_params.dir / word.strip() for word in listed.split(",")]
            self.under_test["plug-in"] = ",".join(map(str, paths))
            try:
                self.night.programs |= {f"plug-in {path.name}": hash_of(path) for path in paths}
            except OSError as problem:
                raise InputError(f"--plug-in: {problem.filename}: {problem.strerror}") from problem

    def _read_baseline(self) -> None:
        """Without one the night is red but still runs, since a first baseline is made from it."""
        self._baseline = None
        if not self.option.beamrig_baseline:
            return
        path = self.config.invocation_params.dir / self.option.beamrig_baseline
        self.night.baseline = str(path)
        self._baseline = (read_baselines(path) if path.exists() else {}).get(self.night.node)
        self.night.baseline_host = self._baseline.host if self._baseline else {}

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
        if "pipeline" in result["provenance"]:
            self.used.add("pipeline")
        if "plug-in" in self.under_test.keys() - self.used and (
            "stage" in (result.get("checked") or {}) or result["provenance"]["codec"] not in built_in_codecs()
        ):
            self.used.add("plug-in")
        if rate.get("backend") == "cuda":
            self.night.host["gpu"] = result["provenance"]["device"]
        if needs.is_real(rate["card"]) and rate.get("route"):
            self.night.host["card"] = f"{rate['card']} ({rate['route']})"

    def describe_slowed_host(self, name: str) -> str:
        return holding.describe_slowed_host(name, self.night, self._baseline)

    def compare(self, name: str, run: Run) -> tuple[str, str] | None:
        """With the baseline. Returns the cause and the message of a failure."""
        known = self._baseline.runs.get(name) if self._baseline else None
        if not known:
            demanded = run.figures and "baseline" in self.required
            return ("no baseline", "the baseline lacks this run") if demanded else None
        failure = holding.hold_run(name, run, known, self.night.notes)
        if run.expected:
            self.used.add("baseline")
        return failure

    def rig(self, item: pytest.Item) -> Rig:
        if item.nodeid not in self._rigs:
            rig = self._rigs[item.nodeid] = Rig(self, self._names[item.nodeid], not is_shipped(item))
            rig.extends_time_limit = not (
                item.get_closest_marker("time_limit") or self.option.beamrig_time_limit
            )
        return self._rigs[item.nodeid]

    def _time_limit(self, item: pytest.Item) -> float:
        marker = item.get_closest_marker("time_limit")
        if not marker:
            return float(self.option.beamrig_time_limit or DEFAULT_TIME_LIMIT)
        if len(marker.args) != 1 or not isinstance(marker.args[0], (int, float)) or not marker.args[0] > 0:
            fail("bad input", "time_limit takes one number of seconds, above 0")
        return marker.args[0]

    def _pytest_again(self, name: str) -> str:
        """The night's own command for this test alone, which works from any folder and shell. Pages and
        mails show it, so it lacks --on-red's command, which may hold a password."""
        folder = self.folder / "again"  # so that it is not the node's last night
        own = [f"--only={name}", f"--nights={folder}"]
        own += [f"--junitxml={folder / 'junit.xml'}"] if self.config.getoption("xmlpath", None) else []
        given = [*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *self.config.invocation_params.args]
        words = without(list(map(str, given)), "--on-red", "--nights", "--junitxml")
        end = words.index("--") if "--" in words else len(words)
        kept = ("BEAMRIG_PREFIX", "BEAMRIG_PLUG_IN", "BEAMRIG_LOCKS", "PYTHONPATH")
        variables = [f"{key}={os.environ[key]}" for key in kept if key in os.environ]
        start = ["env", "-C", str(self.config.invocation_params.dir), *variables, sys.executable]
        return shlex.join([*start, "-m", "pytest", *words[:end], *own, *words[end:]])

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        lacking = {name.replace("-", "_") for name in UNDER_TEST if name not in self.under_test}
        lacking |= set() if self.option.beamrig_soak else {"soak_seconds"}
        items[:] = [
            it for it in items if not is_shipped(it) or lacking.isdisjoint(getattr(it, "fixturenames", ()))
        ]
        if only := self.option.beamrig_only:
            self.config.hook.pytest_deselected(items=[item for item in items if name_of(item) != only])
            items[:] = [item for item in items if name_of(item) == only]

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self._deselected.update(map(name_of, items))
        if self.option.markexpr and not self.option.beamrig_only:
            self.night.left_out += [name_of(item) for item in items if not is_shipped(item)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        for item in session.items:
            self._names[item.nodeid] = name_of(item)
            if list(self._names.values()).count(name_of(item)) > 1:
                raise pytest.UsageError(f"two tests are both called {name_of(item)}; rename {item.path}")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.record.note_progress(self._names[nodeid])

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._failed_inside = excinfo.exconly()

    pytest_keyboard_interrupt = pytest_internalerror

    def _judge_night(self, session: pytest.Session) -> None:
        night = self.night
        left = len(session.items) - sum(test.cause != "not run" for test in night.tests.values())
        # pytest has no hook for a usage error, such as a path that is gone, but it is still on its way up.
        stopped = self._failed_inside or str(sys.exc_info()[1] or "")
        night.complete = not left and not stopped and not self.watch.interruption
        if not night.complete:
            how = f"stopped early{' by ' if stopped else ''}{' '.join(stopped.split())}"
            how = f"interrupted {self.watch.interruption}" if self.watch.interruption else how
            night.problems.append(how + (f"; {counted(left, 'test')} did not run" if left else ""))
            return
        if not session.testsfailed and not night.problems:
            if not night.having("pass"):
                night.problems.append("no test passed")
            for need in () if self.option.beamrig_only else sorted(self.required - self.used):
                night.problems.append(f"{need} is required, but no run used it")
            if self.option.beamrig_soak and "soak" not in self.used and not self.option.beamrig_only:
                night.problems.append("--soak is given, but its test was left out")
            for name in () if self.option.beamrig_only else sorted(self.under_test.keys() - self.used):
                night.problems.append(f"--{name} is given, but no run used it")
        if night.baseline and not self.option.beamrig_only:
            self._find_shortfalls()

    def _find_shortfalls(self) -> None:
        night, baseline = self.night, self._baseline
        if not baseline:
            night.shortfalls.append(f"{night.node} has no baseline")
        else:
            night.absent = holding.absent(night, baseline, self._deselected)
            if night.absent:
                night.shortfalls.append(holding.describe_absent(night))
            if "gpu" in baseline.host and "gpu" not in night.host and not self._deselected:
                night.shortfalls.append(f"no run used a GPU, and its baseline had {baseline.host['gpu']}")
            if "baseline" not in self.used and night.having("pass"):
                night.shortfalls.append("no figure is in the baseline, so nothing was compared")
        if night.shortfalls and not why_unfit(night):
            command = shlex.join([str(program()), "baseline", str(self.folder), "--out", night.baseline])
            night.shortfalls[-1] += f"; to accept this night: {command}"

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
            if report.failed:
                self._keep_report(self._names[item.nodeid], report)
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
            test.again = shlex.join([str(program()), "rerun", str(kept), *self.rig(item).loaded])
        elif test.verdict == "fail" and test.cause != "interrupted":
            test.again = self._pytest_again(self._names[item.nodeid])

    def _keep_report(self, name: str, report: pytest.TestReport) -> None:
        """The end of the night reports a disk that cannot be written."""
        with contextlib.suppress(OSError):
            (self.folder / "logs").mkdir(exist_ok=True)
            text = "\n".join([report.longreprtext, report.capstdout, report.capstderr])
            (self.folder / "logs" / f"{file_name_of(name)}.log").write_bytes(text.encode(errors="replace"))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.night.problems.append(
                f"cannot collect {report.nodeid}: {report.longreprtext.splitlines()[-1]}"
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """It comes before the JUnit file is written, and however the session ends."""
        night = self.night
        self._judge_night(session)
        last_green = self.record.look_back()
        if before := self._baseline or last_green:
            night.changed_inputs = list(holding.describe_changed_inputs(night, before.runs))
        self.record.end()
        # The night's own problems fail as a test, so that the JUnit file is red too.
        problems = "\n".join(night.problems + night.shortfalls)
        if problems:
            test = "beamrig::night", ("beamrig", None, "night")
            report = session.config.hook.pytest_runtest_logreport
            report(report=pytest.TestReport(*test, {}, "failed", problems, "call"))
            report(report=pytest.TestReport(*test, {}, "passed", None, "teardown"))
        if night.verdict != "pass" and session.exitstatus in (0, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_unconfigure(self) -> None:
        """After all that pytest prints, so that this is the last screen of the log."""
        if (screen := self.record.screen) and self.config.pluginmanager.has_plugin("terminalreporter"):
            terminal, green = self.config.get_terminal_writer(), self.night.verdict == "pass"
            terminal.line("\n" + screen[0], bold=True, green=green, red=not green)
            terminal.line("\n".join(screen[1:]))
            terminal.flush()
        self.watch.close()
