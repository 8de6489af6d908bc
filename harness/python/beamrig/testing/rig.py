"""The `rig` fixture: runs beamrig for one test, judges each run, and enters it in the night."""

from __future__ import annotations

import contextlib
import copy
import json
import os
import secrets
import shutil
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from beamrig.night import figures, results
from beamrig.night.files import InputError
from beamrig.night.record import unused
from beamrig.night.stored import Json, Run, file_name_of
from beamrig.testing import evidence, scenario
from beamrig.testing.host import last_word, run_beamrig, time_loop
from beamrig.testing.needs import fail, is_real, needs_of
from beamrig.testing.scenario import Options, flags

if TYPE_CHECKING:
    from beamrig.night.holding import Failure
    from beamrig.testing.session import NightSession

MEASUREMENTS = 3
# Seconds, for whatever kept the host busy through all of a round.
PAUSE_BETWEEN_ROUNDS = 3
SELF_TEST_FAULTS = ("bitflip", "swap-panels", "stale-buffer", "gain-error")
# These are for a run that leaves no failure in a result.
CAUSES = {0: "unexpected pass", 1: "wrong data", 2: "bad input", 3: "too slow"}
DEFAULT_PACED_SECONDS = 30
FEWEST_SOAK_EVENTS = 8
# So many pass the wrap of the event counter, and their records take 5 GB until they are verified.
MOST_SOAK_EVENTS = 20_000_000


@dataclass
class Finished:
    """One `beamrig run`. Its folder lasts until the test ends."""

    folder: Path
    status: int
    output: str
    result: Json  # empty if it left none
    reason: str = ""  # of a failure
    cause: str = ""

    def explain(self, last_word: str) -> None:
        cause = "crash" if results.CRASH.search(last_word) else CAUSES.get(self.status, "unfit host")
        listed = results.deciding_failure(self.result) if self.status > 0 else None
        self.cause, self.reason = listed or (cause, last_word)


@dataclass
class Round:
    """An untimed run, or the measurements of a timed one."""

    done: Finished
    failure: Failure | None
    seconds: float  # without the wait for another night

    @property
    def is_slow(self) -> bool:
        return self.failure is not None and self.failure[0] in ("slower", "too slow")


def judge_self_test(done: Finished, planted: list[Json]) -> Failure | None:
    events = {fault["event"] for fault in planted}
    for failure in done.result["failures"]:
        if failure.get("event") not in events:
            return "wrong data", failure["message"]
    for fault in planted:
        if fault["seen"] != "caught":
            return "fault missed", f"{fault['kind']} at event {fault['event']}: {fault['seen']}"
    return None if done.status == 1 else ("fault missed", f"the run ended with status {done.status}")


def judge(done: Finished, timed: bool, status: int | None) -> Failure | None:
    """The cause and the message of a failure."""
    faults = done.result.get("faults") or []
    planted = [fault for fault in faults if fault["kind"] in SELF_TEST_FAULTS]
    if status is None and planted and done.status in (0, 1):
        return judge_self_test(done, planted)
    if done.status == (status or 0):
        if timed and not status and done.result["rate"].get("sustained") is False:
            return "too slow", f"it ended with a backlog at {done.result['rate']['requested_hz']:.0f} Hz"
        return None
    if status:
        return "unexpected status", f"{done.status} in place of {status}: {done.reason}"
    return done.cause, done.reason


def paced_seconds(options: Options) -> float:
    if "duration" in options:
        return float(options["duration"].removesuffix("s"))
    if "events" not in options:
        return DEFAULT_PACED_SECONDS
    return int(options["events"]) / float(options["rate"].replace("kHz", "e3").removesuffix("Hz"))


class Rig:
    def __init__(self, session: NightSession, test: str, is_a_sites: bool) -> None:
        self._session, self._test = session, test
        self._under_test = session.under_test if is_a_sites else {}
        self._scratch: Path | None = None
        self._runs: dict[str, Finished] = {}
        self.loaded: list[str] = []  # the last run's flags that load code, which no scenario holds
        self.extends_time_limit = False  # by the length of paced runs

    def backend(self) -> str:
        """For a command line of the test's own: "cuda" where the night requires a GPU, and else "auto"."""
        if "gpu" not in self._session.required:
            return "auto"
        self.need("gpu")
        return "cuda"

    def need(self, *needs: str) -> None:
        """Skips the test where one is absent, or fails it under --require."""
        for need in needs:
            self._session.need(need)

    def command(self, *words: object, status: int = 0, **options: object) -> str:
        """Any other command, as rig.command("export", run.folder / "xtc", out=path). Returns its output."""
        # One in a thread runs beside the test, whose timed runs would wait for its turn to end.
        is_beside = threading.current_thread() is not threading.main_thread()
        with contextlib.nullcontext() if is_beside else self._session.watch.turn(alone=False):
            done = run_beamrig(*words, *flags(**options))
        if done.returncode != status:
            fail(
                "unexpected status",
                f"{done.returncode} from beamrig {words[0]}: {last_word(done)}\n{done.stderr}",
            )
        return done.stdout

    def run(
        self, path: str | Path | None = None, *, status: int | None = None, **options: object
    ) -> Finished:
        """`beamrig run` of a scenario and flags. Fails the test unless the run passes and keeps to its
        baseline, or catches its self-test faults, or ends with the given `status`."""
        words = ([str(Path(path).absolute())] if path else []) + flags(**options)
        try:
            words, given = self._with_what_is_under_test(words)
        except InputError as problem:
            fail("bad input", str(problem))
        listed = given.get("plug-in") or os.environ.get("BEAMRIG_PLUG_IN", "")
        plug_ins = [str(Path(word.strip()).absolute()) for word in listed.split(",") if word.strip()]
        pipeline = scenario.locate_pipeline(given["pipeline"], Path.cwd()) if "pipeline" in given else None
        self.loaded = flags(plug_in=",".join(plug_ins) or None, pipeline=pipeline)
        cards = self._cards_for(given)
        needs_gpu = "gpu" in self._session.required and given.get("backend", "auto") == "auto"
        added = cards | ({"backend": "cuda"} if needs_gpu and not pipeline else {})
        words = [word for word in words if word.partition("=")[0][2:] not in added] + flags(**added)
        # Another pipeline has no back end to choose, so all that can be required is that the node has a GPU.
        needed = needs_of(given | added) + (["gpu"] if needs_gpu and pipeline else [])
        for need in needed:
            self._session.need(need, cards=(given | added).get("card", ""))

        name = self._test + (f"+{len(self._runs)}" if self._runs else "")
        run = self._session.night.runs[name] = Run(scenario.portable(given | cards))
        last = self._make_rounds(name, lambda: self._round(name, words, given, added, status))
        done, failure = last.done, last.failure
        if failure:
            run.cause = failure[0]
            keys = ("range", "expected", "found")
            wrong = [entry for entry in done.result.get("failures", []) if entry["check"] == "pixels"]
            run.wrong_pixels = [{key: entry[key] for key in keys} for entry in wrong]
            print(done.output)
            fail(*failure)
        self._session.used.update(needed)
        return done

    def soak(self, path: str | Path, seconds: float) -> int:
        """Runs a scenario with new seeds for about that long, and returns how many events were compared.
        Their number varies from night to night, so it is held to no baseline."""
        added = {"backend": self.backend()}
        words = [str(Path(path).absolute()), *flags(**added)]
        self._session.night.runs[self._test] = Run(scenario.portable(scenario.given(words[:1])))
        self._session.watch.extend(2 * seconds)
        end, events, compared = time.monotonic() + seconds, FEWEST_SOAK_EVENTS, 0
        while events >= FEWEST_SOAK_EVENTS:
            if compared:
                shutil.rmtree(self._runs[self._test].folder)
            with self._session.watch.turn(alone=False):
                start = time.monotonic()
                done = self._start(self._test, words + flags(events=events, seed=secrets.randbits(31)))
            if failure := judge(done, False, None):
                self._session.night.runs[self._test].cause = failure[0]
                print(done.output)
                fail(*failure)
            self._session.observe(done.result)
            compared += done.result["checked"]["decoded"]
            now = time.monotonic()
            events = min(int(events * (end - now) / (now - start)), MOST_SOAK_EVENTS)
        self._session.used.update(["soak", *needs_of(added)])
        self._session.night.notes.append(f"{self._test} compared {compared} events, every pixel of each")
        return compared

    def _with_what_is_under_test(self, words: list[str]) -> tuple[list[str], Options]:
        """A site's run gets the night's --pipeline and --plug-in, unless it names its own. A scenario with a
        built-in codec has no use for the plug-in."""
        named = {word.partition("=")[0] for word in words}
        if "--pipeline" not in named:
            words = words + flags(pipeline=self._under_test.get("pipeline"))
        if "plug-in" in self._under_test and "--plug-in" not in named:
            longer = [*words, *flags(plug_in=self._under_test["plug-in"])]
            try:
                return longer, scenario.given(longer)
            except InputError as problem:
                if "uses none of the plug-ins" not in str(problem):
                    raise
        return words, scenario.given(words)

    def _cards_for(self, given: Options) -> Options:
        """--card serves each run that names none and could go through it. Timed ones keep to the model."""
        cards = self._session.cards
        if not cards or "card" in given or "pipeline" in given or scenario.is_timed(given):
            return {}
        plain = given.get("link", "pcie") == "pcie" and "fault" not in given
        panels = int(given.get("panels", 1))
        if is_real(cards["card"]) and not (plain and panels <= len(cards["card"].split(","))):
            return {}
        # A run reads every card that it is given.
        return {key: ",".join(listed.split(",")[:panels]) for key, listed in cards.items()}

    def _make_rounds(self, name: str, make_round: Callable[[], Round]) -> Round:
        """A slow round gets one more. While the night has patience, those on a slowed host are void even if
        they pass, so that waiting gives a slow product no further chance."""
        session, night = self._session, self._session.night
        run, noted, waited = night.runs[name], len(night.notes), 0.0
        last = make_round()
        if not last.is_slow:
            return last
        # Figures from a slowed host would lower the next baseline.
        counted = {} if session.describe_slowed_host(name) else run.figures
        while True:
            run.figures = copy.deepcopy(counted)
            del night.notes[noted:]
            session.watch.extend(PAUSE_BETWEEN_ROUNDS + last.seconds)
            time.sleep(PAUSE_BETWEEN_ROUNDS)
            earlier, last = last, make_round()
            shutil.rmtree(earlier.done.folder)
            slowed = session.describe_slowed_host(name)
            if not slowed or session.patience <= 0 or (last.failure and not last.is_slow):
                break
            spent = PAUSE_BETWEEN_ROUNDS + last.seconds
            waited += spent
            session.patience -= spent
        if not last.failure:
            after = f", after {waited:.0f} s on a slowed host" if waited else ""
            night.notes.append(f"{name} was slow at first, and passed in a second round{after}")
        elif last.is_slow and slowed:
            last.failure = last.failure[0], f"{last.failure[1]}; {slowed}"
        return last

    def _round(
        self, name: str, words: list[str], given: Options, added: Options, status: int | None
    ) -> Round:
        run, options = self._session.night.runs[name], given | added
        timed = scenario.is_timed(options) and not status
        with self._session.watch.turn(alone=timed or is_real(options.get("card", ""))):
            start = time.monotonic()
            done, failure = self._measure(name, words, options, status, timed)
            seconds = time.monotonic() - start
        if done.result:
            self._session.observe(done.result)
            run.traits, run.files = scenario.traits(given, done.result), done.result.get("files", {})
            run.inputs = results.inputs_of(done.result)
        return Round(done, failure or self._session.compare(name, run), seconds)

    def _measure(
        self, name: str, words: list[str], options: Options, status: int | None, timed: bool
    ) -> tuple[Finished, Failure | None]:
        """A timed run is made several times, and is too slow only if it always was."""
        repeats = MEASUREMENTS if timed else 1
        if self.extends_time_limit and scenario.is_paced(options):
            self._session.watch.extend(repeats * paced_seconds(options))
        run = self._session.night.runs[name]
        samples = run.figures
        slow: list[Failure] = []
        good = None
        loops = [time_loop()] if timed else []
        for _ in range(repeats):
            done = self._start(name, words)
            if timed:
                loops.append(time_loop())
            failure = judge(done, timed, status)
            if failure and failure[0] != "too slow":
                return done, failure
            if failure:
                slow.append(failure)
                if good:
                    shutil.rmtree(done.folder)
                continue
            if good:
                shutil.rmtree(good.folder)
            good = done
            if not status and "fault" not in options:
                for figure, value in figures.of_result(done.result, timed).items():
                    samples.setdefault(figure, []).append(value)
        if timed:
            run.loop_ms = round(statistics.median(loops), 3)
        if not good:
            return done, slow[-1]
        if slow:
            self._session.night.notes.append(
                f"{name} was too slow {len(slow)} of {repeats} times: {slow[0][1]}"
            )
        self._runs[name] = good
        if timed and not scenario.is_paced(options) and "rate" not in samples:
            return good, ("bad input", "the run is too short to give a steady rate; raise its duration")
        return good, None

    def _start(self, name: str, words: list[str]) -> Finished:
        self._scratch = self._scratch or Path(tempfile.mkdtemp(prefix="beamrig-test-"))
        # Entered first, so that the logs of a run that meets the time limit are kept.
        done = self._runs[name] = Finished(Path(tempfile.mkdtemp(dir=self._scratch)), -1, "", {})
        process = run_beamrig("run", *words, "--no-report", "--out", done.folder)
        done.status, done.output = process.returncode, process.stderr + process.stdout
        if (done.folder / "result.json").exists():
            done.result = json.loads((done.folder / "result.json").read_bytes())
        done.explain(last_word(process))
        return done

    def close(self, failed: bool) -> Path | None:
        """Returns where the last run is kept."""
        kept = None
        try:
            for name, done in self._runs.items():
                kept = unused(self._session.folder / "runs" / file_name_of(name))
                self._session.night.runs[name].kept = kept.name
                evidence.keep(done.folder, done.result, failed, kept)
        finally:
            if self._scratch:
                shutil.rmtree(self._scratch, ignore_errors=True)
        return kept if kept and kept.exists() else None
