"""SLAC's unmodified `drp` and `teb` under `run --pipeline`. BEAMRIG_SLAC_PROGRAMS names their folder."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from conftest import unavailable
from golden_data import TINY
from processes import members, started
from rig import BEAMRIG, flags

# Whatever a build of theirs tries to contact, it finds only the loopback interface here.
ISOLATED = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]

OUTCOMES = dict.fromkeys(["drop", "duplicate", "reorder", "counter-jump", "oversize"], "abort")
OUTCOMES |= {"header-error": "flagged", "dma-error": "missing", "stall": "dead time"}


@pytest.fixture(autouse=True)
def _programs(monkeypatch):
    folder = os.environ.get("BEAMRIG_SLAC_PROGRAMS", "")
    if not folder or not all(Path(folder, name).is_file() for name in ("drp", "teb")):
        pytest.skip("set BEAMRIG_SLAC_PROGRAMS to a folder with drp and teb")
    if subprocess.run([*ISOLATED, "true"], check=False).returncode:
        unavailable("namespaces", "cannot make a network namespace")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def run(out, status=0, **options):
    words = flags(pipeline="lcls2-drp", out=out, no_report=True, **options)
    with started(*ISOLATED, BEAMRIG, "run", *words) as process:
        output = process.communicate(timeout=300)[0]
        assert process.returncode == status, output
        assert not members(process.pid)
    return json.loads((out / "result.json").read_text())


@pytest.mark.parametrize(("detector", "panels"), [("epixuhr-batcher", 1), ("jungfrau", 2), (TINY, 2)])
def test_each_type_of_detector(tmp_path, detector, panels):
    result = run(tmp_path / "out", detector=detector, panels=panels, events=20)
    assert result["ledger"]["written"] == 20


def test_two_runs_with_a_scan(tmp_path):
    assert run(tmp_path / "out", runs=2, steps=3, events=24)["ledger"]["written"] == 24


def test_a_paced_run(tmp_path):
    assert run(tmp_path / "out", rate=30, duration="5s")["rate"]["dead_time"] == 0


# Their first 8 MiB reach the disk with event 21. In lockstep an abort could overtake that.
@pytest.mark.parametrize("kind", OUTCOMES)
def test_a_fault_has_the_outcome_of_the_manuals_table(tmp_path, kind):
    rate = 30 if OUTCOMES[kind] == "abort" else "lockstep"
    result = run(tmp_path / "out", scene="dark", events=60, rate=rate, fault=f"{kind}@50")
    assert result["faults"][0]["seen"] == OUTCOMES[kind]


def test_they_write_a_truncated_frame_without_damage_which_fails(tmp_path):
    result = run(tmp_path / "out", status=1, scene="dark", events=10, fault="truncate@5")
    assert "L1Accept has damage 0x0" in result["failures"][0]["message"]
