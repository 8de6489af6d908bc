"""Runs the built programs."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PREFIX = Path(os.environ.get("BEAMRIG_PREFIX", ROOT / "build")).resolve()
SAMPLES = Path(os.environ.get("BEAMRIG_SAMPLES", ROOT.parent / "shared" / "data")).resolve()
FIXTURES = ROOT / "fixtures"
BEAMRIG = PREFIX / "bin" / "beamrig"
DRP_GPU = PREFIX / "bin" / "drp-gpu"


def flags(**options):
    """error_bound=3 becomes --error-bound 3, and force=True becomes --force."""
    words = []
    for name, value in options.items():
        words += ["--" + name.replace("_", "-")] + ([] if value is True else [str(value)])
    return words


def beamrig(*words, status=0, timeout=300, **options):
    """Runs a command and checks its exit status, unless that is None."""
    command = [str(word) for word in (BEAMRIG, *words, *flags(**options))]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False)
    if status is not None:
        assert done.returncode == status, f"{command}\n{done.stdout}\n{done.stderr}"
    return done


def with_codec(options):
    """Most tests rely on `pack`, with its bound and its equal streams for equal frames, so this names it."""
    return options if "plug_in" in options else {"codec": "pack"} | options


def run(out, *words, status=0, **options):
    """`beamrig run` without its slow HTML page; returns result.json. A scenario brings its own codec."""
    if all(str(word).startswith("--") and "codec" not in str(word) for word in words):
        options = with_codec(options)
    beamrig("run", *words, "--no-report", out=out, status=status, **options)
    return json.loads((out / "result.json").read_text())


def peak_memory(*words):
    """In KiB. A child starts with its parent's peak, so a small Python stands between."""
    script = "import os, sys; print(*os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)[1:])"
    said = subprocess.check_output([sys.executable, "-S", "-c", script, BEAMRIG, *words], text=True)
    assert said.splitlines()[-1].startswith("0 ")
    return int(said.partition("ru_maxrss=")[2].partition(",")[0])
