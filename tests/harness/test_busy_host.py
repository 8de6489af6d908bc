"""A host that holds one of a run's processes up for a moment."""

import json
import os
import signal
import time

import pytest
import xtc
from golden_data import TINY
from processes import ids_of, started, wait_until
from rig import BEAMRIG, beamrig, flags

PACKETS = {"detector": "jungfrau", "scene": "dark", "codec": "raw", "sink": "hash", "pool": 2, "link": "udp"}
LOSSY = {"rate": "100Hz", "events": 100, "socket_buffer": 2**21, "packet_timeout": "100ms", **PACKETS}
RANKS = {"detector": TINY, "panels": 2, "ranks": 2, "pool": 8, "trigger": "peaks", "teb_timeout": "100ms"}


def held_up(out, victim, status, seconds=0.4, index=0, briefly=None, **options):
    """Returns result.json, and the messages of its failures. `briefly` names one more to hold up first."""
    with started(BEAMRIG, "run", *flags(out=out, backend="cpu", no_report=True, **options)) as process:
        wait_until(
            lambda: (
                sum(path.stat().st_size > 0 for path in out.glob("*/smalldata/*")) == options.get("ranks", 1)
            )
        )
        pauses = [(ids_of(process, briefly)[0], 0.05)] if briefly else []
        pauses.append((ids_of(process, victim)[index], seconds))
        time.sleep(0.05)  # past the opening transitions
        for paused, length in pauses:
            os.kill(paused, signal.SIGSTOP)
            time.sleep(length)
            os.kill(paused, signal.SIGCONT)
        said = process.communicate(timeout=120)[0]
        assert process.returncode == status, said
    result = json.loads((out / "result.json").read_text())
    assert not result["ledger"]["unexplained"]
    assert result["checked"]["decoded"]
    if status != 1:
        assert {failure["check"] for failure in result["failures"]} <= {"run"}
        assert {failure["class"] for failure in result["failures"]} <= {"slow"}
    return result, [failure["message"] for failure in result["failures"]]


@pytest.mark.parametrize(("victim", "other"), [("emulate", "drp-gpu"), ("drp-gpu", "emulate")])
def test_a_paced_run_has_dead_time_and_names_the_longer_hold_up(tmp_path, victim, other):
    options = {"detector": TINY, "rate": "35kHz", "duration": "2s", "pool": 2, "sink": "hash", "codec": "raw"}
    result, messages = held_up(tmp_path, victim, 3, briefly=other, **options)
    assert result["ledger"]["withheld"]
    assert len(messages) == 1
    assert "the host is busy" in messages[0]
    assert {"emulate": "the emulator", "drp-gpu": "drp-gpu"}[victim] in messages[0]


@pytest.mark.parametrize("victim", ["emulate", "drp-gpu"])
def test_lockstep_passes_also_past_the_time_outs(tmp_path, victim):
    options = {
        "events": 200,
        "packet_timeout": "200ms",
        "teb_timeout": "100ms",
        "teb_jitter": "1us",
        **PACKETS,
    }
    result, _ = held_up(tmp_path, victim, 0, **options)
    assert result["ledger"]["written"] == 200


def test_packets_that_the_host_drops_are_no_wrong_data(tmp_path):
    result, messages = held_up(tmp_path, "drp-gpu", 3, **LOSSY)
    assert "dropped by the host" in messages[0]
    assert (
        result["ledger"]["damaged"]
        == result["packets"]["partial_frames"] + result["packets"]["absent_frames"]
    )


def test_verify_agrees_with_the_run_on_dropped_packets(tmp_path):
    out, verdict = tmp_path / "out", tmp_path / "verdict.json"
    result, _ = held_up(out, "drp-gpu", 3, **LOSSY | {"sink": "file", "events": 60})
    beamrig("verify", out / "xtc", golden=out / "golden.h5", json=verdict, status=3)
    failures = json.loads(verdict.read_text())["failures"]
    assert "dropped by the host" in failures[0]["message"]
    assert failures == result["failures"][: len(failures)]
    # Nothing excuses the same damage in files that are not the run's own.
    with (out / "xtc" / xtc.SMALLDATA).open("ab") as file:
        file.write(b"\0")
    said = beamrig("verify", out / "xtc", golden=out / "golden.h5", status=1).stdout
    assert "these are not the files of" in said
    assert "has damage 0x20, MissingData" in said


@pytest.mark.usefixtures("_mpi")
@pytest.mark.parametrize("rank", [0, 1])
def test_a_starved_rank_times_out_as_damage(tmp_path, rank):
    result, messages = held_up(tmp_path, "drp-gpu", 3, 0.6, rank, rate="200Hz", events=250, **RANKS)
    assert "beyond --teb-timeout, and drp-gpu was held up" in messages[0]
    assert 0 < result["ledger"]["damaged"] < result["ledger"]["sent"] == 250
    events = xtc.events(xtc.read(tmp_path / "xtc" / xtc.FIRST_CHUNK.replace("s000", "s001")))
    assert len(events) == 250
    assert any(event.root.damage & 1 << 4 for event in events)


@pytest.mark.usefixtures("_mpi")
def test_the_hash_sink_vouches_for_timed_out_events(tmp_path):
    result, _ = held_up(
        tmp_path, "drp-gpu", 3, 0.6, rate="200Hz", events=250, sink="hash", codec="pack", **RANKS
    )
    assert result["checked"]["decoded"] + result["checked"]["checksummed"] == result["ledger"]["written"]


def test_a_wrong_pixel_beside_dropped_packets_is_wrong_data(tmp_path):
    result, _ = held_up(tmp_path, "drp-gpu", 1, fault="bitflip@0", **LOSSY)
    assert result["packets"]["dropped_by_host"]
    assert result["faults"][0]["kind"] == "bitflip"


@pytest.mark.usefixtures("_mpi")
def test_a_wrong_pixel_within_a_timed_out_event_is_wrong_data(tmp_path):
    result, _ = held_up(
        tmp_path, "drp-gpu", 1, 1, 1, rate="200Hz", events=250, fault="gain-error@110", prescale=110, **RANKS
    )
    assert result["ledger"]["damaged"]
    assert result["faults"][0]["seen"] == "caught"
