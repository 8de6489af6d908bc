"""Reads a run with the real psana, in a process of its own."""

import json
import subprocess
import sys

import numpy as np
import xtc
from rig import ROOT


def psana_read(folder, by, **request):
    sources = {
        "files": {"files": f"xtc/{xtc.FIRST_CHUNK}"},
        "exp": {"exp": "beamrig", "run": 1, "dir": "xtc"},
    }
    words = [json.dumps({"source": sources[by], **request}, default=str), "psana.npz"]
    # From inside the folder, since psana cuts paths at 200 characters.
    done = subprocess.run(
        [sys.executable, ROOT / "tests" / "support" / "psana_child.py", *words],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return dict(np.load(folder / "psana.npz"))
