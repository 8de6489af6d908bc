"""Processes that die, stand still or never come."""

import json
import os
import random
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import pytest
import xtc
from golden_data import TINY
from processes import flowing_run, ids_of, members, started, wait_until
from rig import BEAMRIG, DRP_GPU, beamrig, flags

MOMENTS = 50
PROMPT_SECONDS = 20  # on a host with far more work than cores
LOADS = [
    {"events": 10**5, "pool": 2, "codec": "calib", "chunk_events": 50},
    {"events": 10**5, "trigger": "peaks", "prescale": 2},
    {"rate": "5kHz", "duration": "10min", "pool": 2, "codec": "lc"},
    {"events": 10**7, "pool": 2, "sink": "hash", "link": "resident"},
]
OF_A_RUN = {"scenario.yaml", "logs", "golden.h5", "xtc", "hash", "result.json"}


def stand_still(pid):
    os.kill(pid, signal.SIGSTOP)
    tasks = Path(f"/proc/{pid}/task")
    wait_until(lambda: all(") T" in (task / "stat").read_text() for task in tasks.iterdir()))


def end_a_run(out, moment, backend):
    """Waits from the victim's start, or from when the files begin."""
    rng = random.Random(moment)
    victim, number = ["emulate", "drp-gpu"][moment % 2], [signal.SIGTERM, signal.SIGKILL][moment // 2 % 2]
    options = flags(out=out, detector=TINY, backend=backend, threads=2, no_report=True, **rng.choice(LOADS))
    with started(BEAMRIG, "run", *options) as process:
        wait_until(lambda: ids_of(process, victim))
        if moment % 5:
            wait_until(lambda: any(out.glob("*/smalldata")))
        time.sleep(rng.uniform(0, 0.03))
        os.kill(ids_of(process, victim)[0], number)
        said = process.communicate(timeout=PROMPT_SECONDS)[0]
        assert process.returncode == 4, said
        assert not members(process.pid)
    assert "Sanitizer" not in said
    assert number.name in str(json.loads((out / "result.json").read_text())["failures"])
    assert {path.name for path in out.iterdir()} <= OF_A_RUN


def whole_events(out):
    """Parses all files, and counts the events that smalldata lists."""
    if (out / "golden.h5").exists():
        with h5py.File(out / "golden.h5") as golden:
            if golden.attrs["complete"]:
                assert len(golden["events/frame"][:]) == len(golden["events/timestamp"][:])
    times = {True: set(), False: set()}
    for path in out.rglob("*.xtc2"):
        datagrams = xtc.read(path)
        assert sum(len(bytes(each)) for each in datagrams) == path.stat().st_size
        assert b"".join(map(bytes, datagrams)) == path.read_bytes()
        times[".smd" in path.name] |= {each.timestamp for each in xtc.events(datagrams)}
    assert times[True] <= times[False]
    return len(times[True])


def test_a_signal_at_any_moment_ends_the_run_cleanly(tmp_path, backend):
    shared_memory = set(Path("/dev/shm").glob("*beamrig*"))
    folders = [tmp_path / str(moment) for moment in range(MOMENTS)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(end_a_run, folders, range(MOMENTS), [backend] * MOMENTS))
    assert sum(map(whole_events, folders))
    assert set(Path("/dev/shm").glob("*beamrig*")) <= shared_memory


def test_a_signal_is_named_although_the_runs_own_follows_it(tmp_path):
    """As when a process takes long to give up its GPU."""
    with flowing_run(
        tmp_path, detector=TINY, rate="1kHz", duration="10min", pool=2, backend="cpu"
    ) as process:
        slow, other = (ids_of(process, program)[0] for program in ("drp-gpu", "emulate"))
        stand_still(slow)
        os.kill(slow, signal.SIGTERM)
        os.kill(other, signal.SIGTERM)
        assert process.wait(PROMPT_SECONDS) == 4
    assert '"drp-gpu: interrupted by SIGTERM"' in (tmp_path / "result.json").read_text()


def test_what_a_kill_cuts_in_the_middle_is_cut_off(tmp_path):
    """A kill lands within a write too seldom, so this test leaves the torn ends itself."""
    with flowing_run(
        tmp_path, detector=TINY, rate="1kHz", duration="10min", pool=2, backend="cpu"
    ) as process:
        victim = ids_of(process, "drp-gpu")[0]
        stand_still(victim)
        sizes = {}
        for name, torn in ((xtc.FIRST_CHUNK, 100), (xtc.SMALLDATA, 7)):
            path = tmp_path / "xtc" / name
            content = path.read_bytes()
            sizes[path] = len(content)
            path.write_bytes(content + content[:torn])
        os.kill(victim, signal.SIGKILL)
        assert process.wait(PROMPT_SECONDS) == 4
    assert {path: path.stat().st_size for path in sizes} == sizes


@pytest.mark.parametrize(
    ("words", "awaited"),
    [
        ([BEAMRIG, "emulate", "--to"], "a consumer"),
        ([DRP_GPU, "--backend=cpu", "--out=xtc", "--from"], "an emulator"),
    ],
    ids=["emulate", "drp-gpu"],
)
def test_the_wait_for_a_peer_that_never_comes_ends(tmp_path, monkeypatch, words, awaited):
    monkeypatch.chdir(tmp_path)
    with started(*words, f"fibre:{uuid.uuid4()}", "--detector", TINY, "--peer-timeout", "50ms") as process:
        said = process.communicate(timeout=PROMPT_SECONDS)[0]
    assert process.returncode == 4
    assert f"gave up waiting for {awaited}" in said
    assert "after 0.05 s; --peer-timeout" in said


@pytest.mark.parametrize(
    ("victim", "awaited", "options"),
    [
        ("emulate", "the emulator's next frame", {"detector": TINY}),
        ("drp-gpu", "a consumer that stands still", {"detector": TINY}),
        ("drp-gpu", "the receiver of the packets", {"detector": "jungfrau", "scene": "dark", "link": "udp"}),
    ],
    ids=["emulate", "drp-gpu", "udp"],
)
def test_the_wait_for_a_peer_that_stands_still_ends(tmp_path, victim, awaited, options):
    with flowing_run(tmp_path, events=10**7, pool=1, peer_timeout="2s", backend="cpu", **options) as process:
        os.kill(ids_of(process, victim)[0], signal.SIGSTOP)
        assert process.wait(PROMPT_SECONDS) == 4
    assert f"gave up waiting for {awaited}" in (tmp_path / "result.json").read_text()
    beamrig("xtc", "stat", tmp_path / "xtc" / xtc.FIRST_CHUNK)
