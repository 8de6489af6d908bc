"""beamrig's pytest plug-in. It leaves a session alone unless that has a scenario, or uses an option, a
fixture or a marker of ours. docs/guide/nightly.md describes them."""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from beamrig.night.stored import InputError
from beamrig.testing import scenario
from beamrig.testing.needs import NEEDS
from beamrig.testing.rig import Rig
from beamrig.testing.session import DEFAULT_TIME_LIMIT, NightSession

SESSION = pytest.StashKey[NightSession]()
MARKERS = {
    "needs(*needs)": f"skip, or with --require fail, without these: {', '.join(NEEDS)}",
    "time_limit(seconds)": "fail the test and end its processes after this long",
    "smoke": "beamrig's quick set",
    "rate": "beamrig's timed runs",
}


def list_of_needs(text: str) -> list[str]:
    listed = [word.strip().lower() for word in text.split(",")]
    for need in listed:
        if need not in NEEDS:
            raise argparse.ArgumentTypeError(f"'{need}' is none of {', '.join(NEEDS)}")
    return listed


def seconds(text: str) -> float:
    value = float(text.removesuffix("s"))
    if not 0 < value < math.inf:
        raise ValueError(text)
    return value


def not_empty(text: str) -> str:
    """An unset variable in a job's script must not turn a check off."""
    if not text:
        raise argparse.ArgumentTypeError("the value is empty")
    return text


def pytest_addoption(parser: pytest.Parser) -> None:
    def add(name: str, metavar: str, text: str, **more: Any) -> None:
        settings = {"dest": f"beamrig_{name.replace('-', '_')}", "type": not_empty} | more
        parser.getgroup("beamrig").addoption(f"--{name}", metavar=metavar, help=text, **settings)

    required = f"fail what would skip for lack of these: {','.join(NEEDS)}"
    add("require", "LIST", required, type=list_of_needs, action="append", default=[])
    add("card", "CARD", "/dev/datadev_N, or a model, for the runs that name no card")
    add("send-card", "CARD", "the card that sends to it (default: --card, looped back)")
    add("baseline", "FILE", "fail figures that have moved from this node's in FILE")
    add("node", "NAME", "this node in baselines and the trend (default: the host's name)")
    add("nights", "DIR", "where nights and their page are kept (default beamrig-nights)")
    add("time-limit", "SECONDS", f"of each test (default {DEFAULT_TIME_LIMIT})", type=seconds)


def is_asked_for(config: pytest.Config) -> bool:
    given = any(value for name, value in vars(config.option).items() if name.startswith("beamrig_"))
    return given or any(word.startswith("beamrig.suite") for word in config.args)


def begin_night(config: pytest.Config) -> None:
    only_lists = ("collectonly", "showfixtures", "show_fixtures_per_test", "setuponly", "setupplan")
    if SESSION in config.stash or any(config.getoption(name, False) for name in only_lists):
        return
    if config.getoption("numprocesses", None) or hasattr(config, "workerinput"):
        raise pytest.UsageError("a night runs one test at a time, since some are timed; leave -n out")
    try:
        if config.option.beamrig_send_card and not config.option.beamrig_card:
            raise InputError("--send-card needs --card")
        if config.option.beamrig_card:
            scenario.given(scenario.flags(card=config.option.beamrig_card))
        config.stash[SESSION] = NightSession(config)
    except (InputError, OSError) as problem:
        raise pytest.UsageError(str(problem)) from problem
    config.pluginmanager.register(config.stash[SESSION], "beamrig-night")


def pytest_configure(config: pytest.Config) -> None:
    for name, text in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {text}")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    if is_asked_for(session.config):
        begin_night(session.config)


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
        yield ScenarioItem.from_parent(self, name=self.path.stem)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> ScenarioFile | None:
    """Other YAML files, such as a detector's in a folder below, are no scenarios."""
    if file_path.suffix.lower() not in (".yaml", ".yml"):
        return None
    session = parent.session
    named = session.config.args_source == pytest.Config.ArgsSource.ARGS
    in_named_folder = named and is_asked_for(session.config) and session.isinitpath(file_path.parent)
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


@pytest.fixture
def real_card(request: pytest.FixtureRequest, rig: Rig) -> str:
    """The --card of the command line. The test is skipped unless that is a device."""
    rig.need("card")
    return str(request.config.option.beamrig_card)
