"""The commands that pip puts on PATH, each of which becomes the wheel's program."""

import os
import signal
import sys

from beamrig.programs import WHEEL_PREFIX


def _become(name: str) -> None:
    # This Python has the packages that the report needs.
    os.environ["BEAMRIG_PYTHON"] = os.environ.get("BEAMRIG_PYTHON") or sys.executable
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(WHEEL_PREFIX / "bin" / name, [name, *sys.argv[1:]])


def beamrig() -> None:
    _become("beamrig")


def drp_gpu() -> None:
    _become("drp-gpu")
