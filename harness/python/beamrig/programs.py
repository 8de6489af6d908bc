"""Finds the installed programs and their data, and ties a started one to its parent."""

import ctypes
import os
import shutil
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path

WHEEL_PREFIX = Path(__file__).resolve().parent / "prefix"
PR_SET_PDEATHSIG = 1


def prefix() -> Path:
    """The folder with bin/, lib/ and share/: BEAMRIG_PREFIX, the one in or around this package, or PATH's."""
    if chosen := os.environ.get("BEAMRIG_PREFIX"):
        if not Path(chosen, "bin", "beamrig").is_file():
            raise FileNotFoundError(f"BEAMRIG_PREFIX is {chosen}, which has no bin/beamrig")
        return Path(chosen).resolve()
    if WHEEL_PREFIX.is_dir():
        return WHEEL_PREFIX
    package = WHEEL_PREFIX.parent
    if package.match("share/beamrig/python/beamrig"):
        return package.parents[3]
    if found := shutil.which("beamrig"):
        return Path(found).resolve().parent.parent
    raise FileNotFoundError("beamrig is not on PATH; put it there, or set BEAMRIG_PREFIX to its folder")


def program(name: str = "beamrig") -> Path:
    return prefix() / "bin" / name


def shared(name: str) -> Path:
    """A file or folder of share/beamrig, such as "detectors"."""
    return prefix() / "share" / "beamrig" / name


def built_in_codecs() -> tuple[str, ...]:
    """The installed program's own list, as its help gives it."""
    without_plug_ins = {name: value for name, value in os.environ.items() if name != "BEAMRIG_PLUG_IN"}
    usage = subprocess.check_output([program(), "run", "--help"], text=True, env=without_plug_ins)
    return tuple(usage.split("  --codec ")[1].split()[0].split("|"))


def ending_with_us(number: signal.Signals) -> Callable[[], None]:
    """A preexec_fn, by which the program gets that signal if this process dies, even of SIGKILL."""
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def follow_parent() -> None:
        prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(number), 0, 0, 0)
        if os.getppid() != parent:
            os._exit(1)

    return follow_parent
