"""Replays the fuzz targets' seeds and findings under the sanitizers."""

import os
import subprocess

from conftest import unavailable
from fuzz import seeds
from rig import PREFIX, ROOT

PROGRAM = PREFIX / "fuzz" / "fuzz"
FINDINGS = ROOT / "tests" / "fuzz" / "findings"


def fuzz(target, *words):
    environment = os.environ | {"BEAMRIG_FUZZ": target}
    command = [PROGRAM, "-timeout=60", "-close_fd_mask=1", *words]
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, errors="replace", check=False
    )


def test_no_target_fails_on_its_seeds_or_on_an_earlier_finding(tmp_path):
    if not PROGRAM.exists():
        unavailable("fuzz", "needs `make fuzz`")
    seeds.write(tmp_path)
    targets = fuzz("").stdout.split()
    assert sorted(targets) == sorted(folder.name for folder in tmp_path.iterdir())
    assert {folder.name for folder in FINDINGS.glob("*")} <= set(targets)
    for target in targets:
        inputs = [*(tmp_path / target).iterdir(), *FINDINGS.glob(f"{target}/*")]
        done = fuzz(target, *inputs)
        assert (done.returncode, done.stderr.count("Executed ")) == (0, len(inputs)), done.stderr[-4000:]
