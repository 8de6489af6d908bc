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
