"""The shipped tests, the quickest first. rig.run() fails a test itself, with the cause."""

import json
import re
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, Optional

import pytest

from beamrig.programs import prefix, program, shared
from beamrig.suite import known_bytes, pairs
from beamrig.testing.rig import Rig
from beamrig.testing.scenario import flags

SMALL_DETECTOR = "scenarios/detectors/odd.yaml"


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


@pytest.mark.parametrize(("options", "known"), known_bytes.RUNS.values(), ids=list(known_bytes.RUNS))
def test_known_bytes(rig: Rig, tmp_path: Path, options: dict[str, Any], known: str) -> None:
    run = rig.run(detector=shared(SMALL_DETECTOR), **known_bytes.write_inputs(tmp_path), **options)
    found = known_bytes.digest(*sorted((run.folder / "xtc").rglob("*.xtc2")))
    assert found == known, f"the files verify, but their hash is {found} in place of {known}"


def test_bare_stream(rig: Rig, tmp_path: Path) -> None:
    (known_bytes.drawn("values", 10000) / 16).astype("<f4").tofile(tmp_path / "values.f32")
    rig.command(
        "codec",
        "encode",
        tmp_path / "values.f32",
        tmp_path / "stream",
        codec="pack",
        error_bound=0.5,
        backend=rig.backend(),
    )
    found = known_bytes.digest(tmp_path / "stream")
    assert found == known_bytes.BARE_STREAM, (
        f"the stream's hash is {found} in place of {known_bytes.BARE_STREAM}"
    )


def read_counters(path: Path) -> dict[str, float]:
    text = path.read_text() if path.exists() else ""
    return {name: float(value) for name, value in re.findall(r"^(\w+)\{.*\} (\S+)$", text, re.M)}


def test_counters(rig: Rig, tmp_path: Path) -> None:
    """The events wait one by one, so that the run outlasts two of the file's updates."""
    path, out = tmp_path / "rig.prom", tmp_path / "run"
    slowly = flags(
        events=24,
        hold=1,
        teb_latency="100ms",
        no_report=True,
        prometheus=path,
        out=out,
        backend=rig.backend(),
    )
    rates = []
    with ThreadPoolExecutor() as pool:
        running = pool.submit(rig.command, "run", shared("scenarios/smoke/raw.yaml"), *slowly)
        while not wait([running], timeout=0.2).done:
            rates.append(read_counters(path).get("drp_event_rate", 0))
    running.result()
    counters = read_counters(path)
    recorded = sum(file.stat().st_size for file in (out / "xtc").glob("*.xtc2"))
    assert 0.95 * recorded < counters["DRP_RecordSize"] < recorded  # which leaves the transitions out
    assert counters["DRP_evtCtr"] == 24 + 8
    assert 0 < max(rates) < 1000


@each_scenario("nightly")
def test_nightly(rig: Rig, scenario: Path) -> None:
    rig.run(scenario)


@pytest.mark.parametrize("detector", pairs.DETECTORS)
def test_card(rig: Rig, real_card: str, detector: str) -> None:
    """More frames than buffers, with every word compared."""
    run = rig.run(detector=detector, codec="lossless", events=200, pool=8, buffers=16)
    assert run.result["rate"]["card"] == real_card.split(",")[0]


@pytest.mark.parametrize(("codec", "stage"), [("bytes", "none"), ("pack", "average"), ("bytes", "average")])
def test_plug_ins(rig: Rig, codec: str, stage: str) -> None:
    examples = prefix() / "lib" / "beamrig-examples.so"
    rig.run(shared("scenarios/smoke/pack.yaml"), plug_in=examples, codec=codec, stage=stage, batch=3)


@pytest.mark.smoke
@pytest.mark.parametrize("scene", ["sfx", "saxs", "dark"])
def test_own_plug_in(rig: Rig, plug_in: str, scene: str) -> None:
    """The first codec and the first stage of --plug-in."""
    rig.run(plug_in=plug_in, scene=scene, panels=2, events=8, batch=3)


@pytest.mark.smoke
@pytest.mark.parametrize("fault", [None, "bitflip@5"], ids=["clean", "bitflip"])
def test_own_pipeline(rig: Rig, pipeline: str, fault: Optional[str]) -> None:
    """With the detector and the codec that its description prefers. The planted fault must be caught."""
    rig.run(pipeline=pipeline, events=20, pool=4, fault=fault)


@pytest.mark.parametrize(("panels", "frames"), [(1, 256), (14, 128), (87, 32)])
def test_default_pool(rig: Rig, panels: int, frames: int) -> None:
    """The pool decides which frames a fast run writes. This refusal names it without making any."""
    run = rig.run(status=2, link="resident", panels=panels, events=1000, buffers=1)
    assert f"which is {frames}\n" in run.output


SERVED_CARDS: dict[str, tuple[dict[str, object], str]] = {
    "direct": ({}, "direct"),
    "no-root": ({"card": "kcu1500", "stream_to_gpu": True}, "direct-no-root"),
    "old-core": ({"core_version": 3, "driver": "released"}, "direct"),
    "host": ({}, "host"),
    "small-buffers": ({"host_buffer_bytes": 4096}, "host"),
    "cannot-pin": ({"peer_fault": "pin"}, "auto"),
}


@pytest.mark.parametrize(("card", "route"), SERVED_CARDS.values(), ids=list(SERVED_CARDS))
def test_served_card(rig: Rig, tmp_path: Path, card: dict[str, object], route: str) -> None:
    """The code for real cards, on any host: more frames than the driver has buffers."""
    served = [
        "card",
        "exec",
        "--loopback",
        "--panels=2",
        *flags(**card),
        "--",
        program(),
        "run",
        "--no-report",
    ]
    run = flags(detector=shared(SMALL_DETECTOR), panels=2, codec="lossless", pool=8, buffers=16)
    events = 1100 if route == "host" and not card else 60
    rig.command(
        *served,
        *run,
        events=events,
        card="/dev/datadev_0",
        route=route,
        backend=rig.backend(),
        out=tmp_path / "run",
    )
    taken = json.loads((tmp_path / "run" / "result.json").read_text())["rate"]["route"]
    assert taken.startswith("GPUDirect" if route.startswith("direct") else "copied")


def test_card_shared_later(rig: Rig, tmp_path: Path) -> None:
    """The emulator opens a card that drp-gpu is reading already, as in a bring-up."""
    script = """cd "$4" && { "$2" --detector "$3" --card /dev/datadev_0 --route host \
            --backend "$5" --out xtc 2>log & }
        until grep -qs reading log; do kill -0 $! || { cat log >&2; exit 1; }; sleep 0.02; done
        "$1" emulate --detector "$3" --events 40 --golden golden.h5 --to /dev/datadev_0 && wait $!"""
    words = [program(), program("drp-gpu"), shared(SMALL_DETECTOR), tmp_path, rig.backend()]
    rig.command("card", "exec", "--loopback", "--", "sh", "-c", script, "sh", *words)
    rig.command("verify", tmp_path / "xtc", golden=tmp_path / "golden.h5")


def test_fed_card(rig: Rig, tmp_path: Path) -> None:
    options = flags(detector="epixuhr-batcher", panels=2)
    source = flags(scene="dark", events=20, pool=4, golden=tmp_path / "golden.h5")
    drp = [
        program("drp-gpu"),
        *options,
        "--card=/dev/datadev_0",
        *flags(buffers=4, backend=rig.backend(), out=tmp_path / "xtc"),
    ]
    rig.command("card", "exec", *options, *source, "--", *drp)
    rig.command("verify", tmp_path / "xtc", golden=tmp_path / "golden.h5")


@pytest.mark.parametrize("case", pairs.cases(), ids=lambda case: case.name)
def test_pairs(rig: Rig, case: pairs.Case) -> None:
    run = rig.run(None, status=None, **case.options)
    assert tuple(fault["kind"] for fault in run.result["faults"]) == case.faults
    assert run.result["checked"]["decoded"], "no pixel was compared"


@pytest.mark.rate
@each_scenario("rate")
def test_rate(rig: Rig, scenario: Path) -> None:
    rig.run(scenario)


def test_soak(rig: Rig, soak_seconds: float) -> None:
    assert rig.soak(shared("scenarios/soak/proof.yaml"), soak_seconds) > 0
