"""The node: what it is, the processes that a test leaves on it, and taking turns with another night."""

import contextlib
import ctypes
import fcntl
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from beamrig.programs import program

PR_SET_CHILD_SUBREAPER = 36
SECONDS_BEFORE_KILL = 2
POLL_SECONDS = 0.02


def _found_in(path: str, pattern: str) -> str:
    match = Path(path).exists() and re.search(pattern, Path(path).read_text())
    return match[1] if match else ""


def describe() -> dict[str, str]:
    version = subprocess.run([program(), "--version"], capture_output=True, text=True, check=True).stdout
    facts = {
        "beamrig": version.removeprefix("beamrig ").partition(",")[0],
        "cpu": _found_in("/proc/cpuinfo", r"model name\s*: (.*)"),
        "cores": str(len(os.sched_getaffinity(0))),
        "kernel": os.uname().release,
        "driver": _found_in("/proc/driver/nvidia/version", r"\s(\d+\.[\d.]+)\s"),
    }
    return {key: text for key, text in facts.items() if text}


def adopt_orphans() -> None:
    """Then a process stays our descendant even if its parent ends or it starts a session."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)


def descendants(spared: frozenset[int] = frozenset()) -> frozenset[int]:
    """The living ones, without `spared` and theirs."""
    children: dict[int, list[int]] = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            state, parent = (folder / "stat").read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z" and int(folder.name) not in spared:
                children.setdefault(int(parent), []).append(int(folder.name))
    found = list(children.get(os.getpid(), []))
    for process in found:
        found += children.pop(process, [])
    return frozenset(found)


def end_descendants(spared: frozenset[int]) -> None:
    """SIGTERM first, on which a run closes its card and its files. One stuck in the kernel is left."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        deadline = time.monotonic() + SECONDS_BEFORE_KILL
        told: set[int] = set()
        while (alive := descendants(spared)) and time.monotonic() < deadline:
            for process in alive - told:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(process, number)
            told |= alive
            time.sleep(POLL_SECONDS)


@contextlib.contextmanager
def _locked(name: str, mode: int) -> Iterator[None]:
    # Not under TMPDIR, which is often a job's own. A folder, since any user can open and lock one.
    folder = Path(os.environ.get("BEAMRIG_LOCKS", "/tmp"), f"beamrig-{name}.lock")
    with contextlib.suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o755)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def turn(alone: bool) -> Iterator[None]:
    """Nights run side by side, but none runs while another is timed or has the card."""
    with contextlib.ExitStack() as held:
        # Whoever waits holds the queue, so that a stream of short runs cannot keep it waiting.
        with _locked("queue", fcntl.LOCK_EX):
            held.enter_context(_locked("node", fcntl.LOCK_EX if alone else fcntl.LOCK_SH))
        yield
