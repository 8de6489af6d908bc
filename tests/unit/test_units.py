"""The C unit tests of tests/unit/."""

import subprocess

import pytest
from rig import PREFIX, ROOT

NAMES = sorted(source.stem for source in (ROOT / "tests" / "unit").glob("*.c"))


@pytest.mark.parametrize(
    "command",
    [
        *([name] for name in NAMES),
        *(
            pytest.param([name, "cuda"], marks=pytest.mark.gpu)
            for name in ("checker", "doorbells", "drawing", "erase", "metrics_on_device", "restarts")
        ),
    ],
    ids="-".join,
)
def test_unit(command):
    done = subprocess.run(
        [PREFIX / "tests" / command[0], *command[1:]],
        capture_output=True,
        text=True,
        timeout=100,
        cwd=ROOT,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
