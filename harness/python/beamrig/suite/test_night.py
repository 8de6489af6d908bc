"""The shipped tests, the quickest first. rig.run() fails a test itself, with the cause."""

from pathlib import Path

import pytest

from beamrig.programs import shared
from beamrig.suite import pairs
from beamrig.testing.rig import Rig


def each_scenario(folder: str) -> pytest.MarkDecorator:
    paths = sorted(shared(f"scenarios/{folder}").glob("*.yaml"))
    if not paths:
        raise FileNotFoundError(f"{shared('scenarios')} lacks the scenarios of {folder}")
    return pytest.mark.parametrize("scenario", paths, ids=[path.stem for path in paths])


@pytest.mark.smoke
@each_scenario("smoke")
def test_smoke(rig: Rig, scenario: Path) -> None:
    rig.run(scenario)


@pytest.mark.smoke
@each_scenario("self-test")
def test_self_test(rig: Rig, scenario: Path) -> None:
    assert rig.run(scenario).status == 1


@each_scenario("nightly")
def test_nightly(rig: Rig, scenario: Path) -> None:
    rig.run(scenario)


@pytest.mark.parametrize("detector", pairs.DETECTORS)
def test_card(rig: Rig, real_card: str, detector: str) -> None:
    """More frames than buffers, with every word compared."""
    run = rig.run(detector=detector, codec="lossless", events=200, pool=8, buffers=16)
    assert run.result["rate"]["card"] == real_card


@pytest.mark.parametrize("case", pairs.cases(), ids=lambda case: case.name)
def test_pairs(rig: Rig, case: pairs.Case) -> None:
    run = rig.run(None, status=None, **case.options)
    assert tuple(fault["kind"] for fault in run.result["faults"]) == case.faults
    assert run.result["checked"]["decoded"], "no pixel was compared"


@pytest.mark.rate
@each_scenario("rate")
def test_rate(rig: Rig, scenario: Path) -> None:
    rig.run(scenario)
