"""The shipped tests, the quickest first. rig.run() fails a test itself, with the cause."""

import json
import os
import re
import select
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, Optional

import h5py
import numpy as np
import pytest

from beamrig.programs import prefix, program, shared
from beamrig.suite import known_bytes, pairs
from beamrig.testing.host import started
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


@pytest.mark.parametrize("codec", ["sz3", "sleek"])
def test_wide_values(rig: Rig, tmp_path: Path, codec: str) -> None:
    """They fill all 2048 bins of sz3's tree, and a few lie beyond the 2^23 steps that sleek rounds."""
    values = (known_bytes.drawn("high", 40000) * 256 + known_bytes.drawn("low", 40000)) / 32 - 1024
    values[::997] *= 2**20
    given, stream, back = (tmp_path / name for name in ("values.f32", "stream", "back.f32"))
    values.astype("<f4").tofile(given)
    rig.command("codec", "encode", given, stream, codec=codec, error_bound=0.5, backend=rig.backend())
    rig.command("codec", "decode", stream, back, codec=codec, error_bound=0.5, backend="cpu")
    assert np.abs(np.fromfile(back, "<f4") - values).max() <= 0.5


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


def test_scan(rig: Rig) -> None:
    """Runs and steps, in streams that take turns, while one card falls out of step. The bound is so fine that
    pack keeps bright groups as floats, and some rows have just the pixels that the common mode asks for."""
    run = rig.run(
        detector=shared(SMALL_DETECTOR),
        panels=2,
        pool=4,
        runs=2,
        steps=2,
        streams=3,
        pulse_offset=2**32,
        fault=["drop@9:1", "duplicate@70:0"],
        common_mode="7,3,2000,125",
        codec="pack",
        error_bound=0.0002,
    )
    with h5py.File(run.folder / "golden.h5") as golden:
        pulses = golden["events/pulse_id"][:]
    assert len(pulses) == 100, "the default number of events has changed"
    assert pulses.min() > 2**32


def test_overload(rig: Rig, tmp_path: Path) -> None:
    """A rate that neither the card nor the event builder can keep costs triggers, and no event."""
    path, out, detector = tmp_path / "rig.prom", tmp_path / "run", tmp_path / "taller.yaml"
    detector.write_text(shared(SMALL_DETECTOR).read_text().replace("rows: 45", "rows: 122"))
    said = rig.command(
        "run",
        *flags(detector=detector, panels=2, card="kcu1500", codec="pack", pool=2),
        *flags(rate="220kHz", events=20000, hold=16, teb_latency="1ms", backend="cpu"),
        *flags(no_report=True, prometheus=path, out=out),
        status=3,
    )
    result = json.loads((out / "result.json").read_text())
    written, withheld = result["ledger"]["written"], result["ledger"]["withheld"]
    assert withheld and written + withheld == 20000
    assert result["rate"]["streams"] == 2, "this rate needs a stream for each panel"
    assert "the kcu1500 carries 7.2," in said
    assert read_counters(path)["beamrig_triggers_withheld_total"] == withheld
    assert 'detname="odd"' in path.read_text()


def test_steered(rig: Rig, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Two readers in turn, each as srun starts one task, and a rate that changes while triggers come."""
    name, golden, xtc = uuid.uuid4().hex, tmp_path / "golden.h5", tmp_path / "xtc"
    common = flags(detector=shared(SMALL_DETECTOR), backend="cpu", threads=1)
    own = flags(control=name, to=f"fibre:{name}", pool=3, golden=golden, json=tmp_path / "sent.json")
    reader = [program("drp-gpu"), *common, f"--from=fibre:{name}", f"--out={xtc}"]
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "1")

    def tell(verbs: str) -> None:
        for verb in verbs.split(", "):
            rig.command("control", name, *verb.split())

    with started(program(), "emulate", *common, *own) as emulator:
        with started(*reader, "--batch=1") as first:
            tell("configure, beginrun, beginstep, enable 1200")  # more batches than drp-gpu keeps times of
            began = time.monotonic()
            tell("disable, endstep, endrun, unconfigure")
            assert first.wait() == 0
        with started(*reader, "--run-number=2") as second:
            tell("rate 1Hz, configure, beginrun, beginstep, enable")
            time.sleep(0.2)
            changed = time.monotonic()
            tell("rate 200Hz, disable")
            ended = time.monotonic()
            tell("quit")
            assert (second.wait(), emulator.wait()) == (0, 0)
    rig.command("verify", xtc, golden=golden, backend="cpu")
    sent = json.loads((tmp_path / "sent.json").read_text())
    assert sent["seconds"] >= ended - began
    # Each rate gives its first trigger at once. A busy host can only give fewer.
    assert sent["sent"] <= 1200 + 2 + (ended - began) + 200 * (ended - changed)


def test_late_rank() -> None:
    """A steered emulator keeps its first rank while the second still loads its constants."""
    name = uuid.uuid4().hex
    address = f"\0beamrig-{os.getuid()}-fibre:{name}".ljust(108, "\0")  # as local_socket_open() has it
    options = flags(detector=shared(SMALL_DETECTOR), panels=2, ranks=2, pool=1, backend="cpu")
    options += flags(control=name, to=f"fibre:{name}")
    with started(program(), "emulate", *options) as emulator, socket.socket(socket.AF_UNIX) as first:
        while first.connect_ex(address):
            assert emulator.poll() is None
            time.sleep(0.02)
        assert first.recv(1)
        assert not select.select([first], [], [], 1.2)[0], "the emulator hung up"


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


def test_many_served_cards(rig: Rig, tmp_path: Path) -> None:
    """The oldest driver refuses GPUDirect. With one buffer each, the run stands still if a round of polling
    passes over a card."""
    cards = flags(loopback=True, panels=6, driver="7.4", core_version=4, peer_fault="pin")
    run = flags(detector=shared(SMALL_DETECTOR), panels=6, codec="raw", events=60, pool=3, buffers=1)
    run += flags(card="/dev/datadev_0", backend="cpu", no_report=True, out=tmp_path / "run")
    rig.command("card", "exec", *cards, "--", program(), "run", *run)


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
