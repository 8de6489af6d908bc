"""beamrig's pytest plug-in. It leaves a session alone unless that has a scenario, or uses an option, a
fixture or a marker of ours. docs/reference/nights.md describes them."""

from __future__ import annotations

import argparse
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from beamrig.night.files import InputError
from beamrig.night.record import UNFINISHED, Record
from beamrig.night.stored import FOLDER_PIPE
from beamrig.testing import scenario
from beamrig.testing.needs import NEEDS
from beamrig.testing.rig import Rig
from beamrig.testing.session import DEFAULT_TIME_LIMIT, NightSession

SESSION = pytest.StashKey[NightSession]()
RECORD = pytest.StashKey[Record]()
# With these options of pytest's no test runs.
ONLY_LISTS = (
    "help version markers cacheshow collectonly showfixtures show_fixtures_per_test setuponly setupplan"
)
ONE_AT_A_TIME = "a night runs one test at a time, since some are timed; leave -n out"
SCENARIO_SUFFIXES = (".yaml", ".yml")
SECONDS_IN = {"s": 1, "min": 60, "h": 3600}
MARKERS = {
    "needs(*needs)": f"skip, or with --require fail, without these: {', '.join(NEEDS)}",
    "time_limit(seconds)": "fail the test and end its processes after this long",
    "smoke": "beamrig's quick set",
    "rate": "beamrig's timed runs",
    "scenario": "a site's scenario file, which -m leaves out only if it names this marker",
}


def list_of_needs(text: str) -> list[str]:
    return [word.strip().lower() for word in text.split(",")]


def seconds(text: str) -> float:
    unit = next((unit for unit in SECONDS_IN if text.endswith(unit)), "s")
    try:
        return float(text.removesuffix(unit)) * SECONDS_IN[unit]
    except ValueError:
        return math.nan


def pytest_addoption(parser: pytest.Parser) -> None:
    # check_options() refuses bad values. If the parser did, no night could be recorded as red.
    def add(name: str, metavar: str, text: str, **more: Any) -> None:
        settings = {"dest": f"beamrig_{name.replace('-', '_')}", "nargs": "?", "const": ""} | more
        parser.getgroup("beamrig").addoption(f"--{name}", metavar=metavar, help=text, **settings)

    required = f"fail what would skip for lack of these: {','.join(NEEDS)}"
    add("require", "LIST", required, type=list_of_needs, action="append", default=[])
    add("card", "CARD", "/dev/datadev_N, or a model, for the runs that name no card")
    add("send-card", "CARD", "the card that sends to it (default: --card, looped back)")
    add("baseline", "FILE", "fail figures that have moved from this node's in FILE")
    add("node", "NAME", "this node in baselines and on the page (default: the host's name)")
    add("nights", "DIR", "where nights and their page are kept (default beamrig-nights)")
    add("time-limit", "SECONDS", f"of each test (default {DEFAULT_TIME_LIMIT})", type=seconds)
    add("soak", "TIME", "add a test that checks new frames for this long, as 90s, 20min or 8h", type=seconds)
    add("plug-in", "FILE.so,...", "put these under test, in the suite's own_plug_in and in a site's runs")
    add("pipeline", "NAME|FILE.yaml", "put this under test, in the suite's own_pipeline and in a site's runs")
    add("on-red", "COMMAND", "a shell's command to call if the night is red; it reads the summary")
    add("only", "TEST", "run only this test, named as in a summary, and miss no other")


def own_options(option: argparse.Namespace) -> dict[str, object]:
    given = {name: value for name, value in vars(option).items() if value not in (None, [])}
    return {name.replace("beamrig_", "--"): given[name] for name in given if name.startswith("beamrig_")}


def check_options(option: argparse.Namespace) -> None:
    # An unset variable in a job's script must not turn a check off.
    for flag, value in own_options(option).items():
        if value == "":
            raise InputError(f"{flag.replace('_', '-')}: the value is empty")
    for need in (need for listed in option.beamrig_require for need in listed):
        if need not in NEEDS:
            raise InputError(f"--require: '{need}' is none of {', '.join(NEEDS)}")
    if option.beamrig_time_limit is not None and not 0 < option.beamrig_time_limit < math.inf:
        raise InputError("--time-limit takes a number of seconds, above 0")
    if option.beamrig_soak is not None and not 0 < option.beamrig_soak < math.inf:
        raise InputError("--soak takes a time above 0, as 90s, 20min or 8h")
    if getattr(option, "numprocesses", None):
        raise InputError(ONE_AT_A_TIME)
    if option.beamrig_send_card and not option.beamrig_card:
        raise InputError("--send-card needs --card")
    if option.beamrig_card:
        scenario.given(scenario.flags(card=option.beamrig_card))


def is_asked_for(option: argparse.Namespace, paths: list[str]) -> bool:
    return bool(own_options(option)) or any(word.startswith("beamrig.suite") for word in paths)


def only_lists(option: argparse.Namespace) -> bool:
    return any(getattr(option, name, False) for name in ONLY_LISTS.split())


def open_record(config: pytest.Config, option: argparse.Namespace) -> None:
    """From here on the night is red, until its session says otherwise."""
    if RECORD in config.stash or only_lists(option):
        return
    here, junit = config.invocation_params.dir, getattr(option, "xmlpath", None)
    record = config.stash[RECORD] = Record(
        option.beamrig_node or os.uname().nodename.partition(".")[0],
        here / (option.beamrig_nights or "beamrig-nights"),
        here / Path(os.path.expandvars(junit)).expanduser() if junit else None,
        os.environ.pop("BEAMRIG_PREPARED_NIGHT", None),
    )

    @config.add_cleanup
    def end_and_tell() -> None:
        if SESSION not in config.stash:
            record.end_unstarted(str(sys.exc_info()[1] or "") or "pytest's log has the cause")
        # --only repeats a failure for somebody who knows of it.
        if option.beamrig_on_red and not option.beamrig_only:
            problem = record.tell(option.beamrig_on_red, here)
            print(problem and f"beamrig: {problem}\n", end="", file=sys.stderr)

    try:
        record.write_junit([UNFINISHED])
        check_options(option)
        record.open()
        if descriptor := os.environ.pop(FOLDER_PIPE, None):
            with os.fdopen(int(descriptor), "wb") as pipe:
                pipe.write(os.fsencode(record.folder))
    except (InputError, OSError) as problem:
        raise pytest.UsageError(str(problem)) from problem


def begin_night(config: pytest.Config) -> None:
    if SESSION in config.stash or only_lists(config.option):
        return
    if hasattr(config, "workerinput"):
        raise pytest.UsageError(ONE_AT_A_TIME)
    open_record(config, config.option)
    try:
        config.stash[SESSION] = NightSession(config, config.stash[RECORD])
    except (InputError, OSError) as problem:
        raise pytest.UsageError(str(problem)) from problem
    config.pluginmanager.register(config.stash[SESSION], "beamrig-night")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """This is before a site's conftest.py can fail, and before an unknown option is refused."""
    option = early_config.known_args_namespace
    if is_asked_for(option, option.file_or_dir):
        open_record(early_config, option)


def pytest_configure(config: pytest.Config) -> None:
    for name, text in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {text}")


def prefer_paths_to_modules(config: pytest.Config) -> None:
    """Under --pyargs, pytest would take a folder called `site` or `profile` for Python's module."""
    for place, word in enumerate(config.args):
        if "/" not in (path := word.partition("::")[0]) and (config.invocation_params.dir / path).exists():
            config.args[place] = f"./{word}"


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if config.option.pyargs and is_asked_for(config.option, config.args):
        prefer_paths_to_modules(config)
    if is_asked_for(config.option, config.args) or any(
        word.lower().endswith(SCENARIO_SUFFIXES) for word in config.args
    ):
        begin_night(config)


def pytest_collection_finish(session: pytest.Session) -> None:
    for item in session.items:
        uses_rig = isinstance(item, ScenarioItem) or "rig" in getattr(item, "fixturenames", ())
        if uses_rig or item.get_closest_marker("needs") or item.get_closest_marker("time_limit"):
            begin_night(session.config)


class ScenarioItem(pytest.Item):
    def runtest(self) -> None:
        self.config.stash[SESSION].rig(self).run(self.path)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[ScenarioItem]:
        item = ScenarioItem.from_parent(self, name=self.path.stem)
        item.add_marker("scenario")
        yield item


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> ScenarioFile | None:
    """Other YAML files, such as a detector's in a folder below, are no scenarios."""
    if file_path.suffix.lower() not in SCENARIO_SUFFIXES:
        return None
    session = parent.session
    named = session.config.args_source == pytest.Config.ArgsSource.ARGS
    asked = is_asked_for(session.config.option, session.config.args)
    in_named_folder = named and asked and session.isinitpath(file_path.parent)
    if session.isinitpath(file_path) or in_named_folder:
        return ScenarioFile.from_parent(parent, path=file_path)
    return None


@pytest.fixture
def rig(request: pytest.FixtureRequest) -> Rig:
    """Runs beamrig: rig.run(scenario, **options), rig.command(*words), rig.need("gpu")."""
    return request.config.stash[SESSION].rig(request.node)


@pytest.fixture(params=["cpu", "cuda"])
def each_backend(request: pytest.FixtureRequest, rig: Rig) -> str:
    """The test runs once with each value of --backend."""
    if request.param == "cuda":
        rig.need("gpu")
    return str(request.param)


def under_test(request: pytest.FixtureRequest, name: str) -> str:
    return request.config.stash[SESSION].under_test.get(name) or pytest.skip(f"[no {name}] give --{name}")


@pytest.fixture
def plug_in(request: pytest.FixtureRequest, rig: Rig) -> str:
    """The --plug-in of the command line. Without one the suite has no test that takes this."""
    return under_test(request, "plug-in")


@pytest.fixture
def pipeline(request: pytest.FixtureRequest, rig: Rig) -> str:
    """The --pipeline of the command line, likewise."""
    return under_test(request, "pipeline")


@pytest.fixture
def soak_seconds(request: pytest.FixtureRequest, rig: Rig) -> float:
    """The --soak of the command line. Without one the suite has no test that takes this."""
    return float(request.config.option.beamrig_soak or pytest.skip("[no soak] give --soak"))


@pytest.fixture
def real_card(request: pytest.FixtureRequest, rig: Rig) -> str:
    """The --card of the command line. The test is skipped unless that is a device."""
    rig.need("card")
    return str(request.config.option.beamrig_card)
