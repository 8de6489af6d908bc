"""The node: what it is, its speed, the processes that a test leaves on it, and turns with another night."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import platform
import re
import signal
import stat
import subprocess
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path

from beamrig.night.files import InputError
from beamrig.programs import ending_with_us, program

PR_SET_CHILD_SUBREAPER = 36
SECONDS_BEFORE_KILL = 2
SECONDS_FOR_THE_VERSION = 60
POLL_SECONDS = 0.02


def _found_in(path: str, pattern: str) -> str:
    match = Path(path).exists() and re.search(pattern, Path(path).read_text())
    return match[1] if match else ""


@contextlib.contextmanager
def started(*words: object) -> Iterator[subprocess.Popen[bytes]]:
    """A program that runs beside the test, and no longer than the block."""
    with subprocess.Popen(
        list(map(str, words)),
        stdin=subprocess.DEVNULL,
        preexec_fn=ending_with_us(signal.SIGTERM),  # noqa: PLW1509
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def run_beamrig(*words: object, timeout: float | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [program(), *map(str, words)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
        preexec_fn=ending_with_us(signal.SIGTERM),
        check=False,
    )


def last_word(done: subprocess.CompletedProcess[str]) -> str:
    """Why a command failed: its signal, its own last message, or else the end of what it printed."""
    if done.returncode < 0:
        return f"beamrig was killed by {signal.Signals(-done.returncode).name}"
    if messages := re.findall(r"^beamrig: (.*)", done.stderr, re.MULTILINE):
        return str(messages[-1])
    lines = done.stdout.splitlines() or done.stderr.splitlines()
    return "; ".join(map(str.strip, lines[-3:])) or f"beamrig ended with status {done.returncode}"


def describe() -> dict[str, str]:
    try:
        done = run_beamrig("--version", timeout=SECONDS_FOR_THE_VERSION)
    except subprocess.TimeoutExpired as problem:
        raise InputError(f"{program()} did not answer within {SECONDS_FOR_THE_VERSION} s") from problem
    if done.returncode:
        raise InputError(f"{program()} does not start: {last_word(done)}")
    facts = {
        "beamrig": done.stdout.removeprefix("beamrig ").partition(",")[0],
        "cpu": _found_in("/proc/cpuinfo", r"model name\s*: (.*)"),
        "cores": str(len(os.sched_getaffinity(0))),
        "kernel": os.uname().release,
        "python": platform.python_version(),
        "driver": _found_in("/proc/driver/nvidia/version", r"\s(\d+\.[\d.]+)\s"),
    }
    return {key: text for key, text in facts.items() if text}


def time_loop() -> float:
    """Milliseconds for work that has none of beamrig's code. It shows a lower clock, or a busy thread on the
    same core, which a virtual machine sees in no other way."""
    return 1e3 * timeit.timeit("sum(number * number for number in range(1000))", number=400)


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


def _own_locks(place: Path, name: str) -> list[Path]:
    """Whoever can open a folder can lock it, so only those count that are closed to all other users."""
    own = []
    for path in sorted(place.glob(f"{name}*")):
        with contextlib.suppress(FileNotFoundError):
            info = path.lstat()
            if info.st_uid == os.geteuid() and stat.S_ISDIR(info.st_mode) and not info.st_mode & 0o077:
                own.append(path)
    return own


@contextlib.contextmanager
def _locked(purpose: str, mode: int) -> Iterator[None]:
    # TMPDIR is often a job's own, so the locks are not there.
    place, name = Path(os.environ.get("BEAMRIG_LOCKS") or "/tmp"), f"beamrig-{purpose}.lock"
    if not _own_locks(place, name):
        # Another user could take any name that can be foreseen.
        try:
            place.mkdir(parents=True, exist_ok=True)
            tempfile.mkdtemp(prefix=f"{name}.", dir=place)
        except OSError as problem:
            raise InputError(
                f"cannot make a lock in {place}: {problem.strerror}; set BEAMRIG_LOCKS"
            ) from None
    with contextlib.ExitStack() as held:
        # Two nights may each have made one just now. Both then lock at least the earlier.
        for folder in _own_locks(place, name):
            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, mode)
        yield


@contextlib.contextmanager
def turn(alone: bool) -> Iterator[None]:
    """A user's nights run side by side, but none runs while another is timed or has the card."""
    with contextlib.ExitStack() as held:
        # Whoever waits holds the queue, so that a stream of short runs cannot keep it waiting.
        with _locked("queue", fcntl.LOCK_EX):
            held.enter_context(_locked("node", fcntl.LOCK_EX if alone else fcntl.LOCK_SH))
        yield
