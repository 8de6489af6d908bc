"""Runs that a test disturbs while they last."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

from rig import BEAMRIG, flags, with_codec


def wait_until(condition, seconds=60, pause=0.01):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)


def members(session):
    """The living processes of a session, as {id: the words of its command}."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            state, _, _, own_session = (folder / "stat").read_text().rpartition(")")[2].split()[:4]
            if int(own_session) == session and state != "Z":
                found[int(folder.name)] = (folder / "cmdline").read_text().split("\0")
    return found


@contextlib.contextmanager
def started(*words):
    """A process in a session of its own, which ends with the block."""
    with subprocess.Popen(
        [str(word) for word in words],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            for member in members(process.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(member, signal.SIGKILL)


@contextlib.contextmanager
def flowing_run(out, **options):
    """`beamrig run`, once events are reaching every stream."""
    with started(BEAMRIG, "run", *flags(out=out, no_report=True, **with_codec(options))) as process:
        small = out / "xtc" / "smalldata"
        sizes = {}

        def growing():
            now = {path: path.stat().st_size for path in small.glob("*")}
            grown = [size > sizes.setdefault(path, size) + 1000 for path, size in now.items() if size]
            return sum(grown) == options.get("ranks", 1)

        wait_until(growing)
        yield process


def ids_of(run, program):
    """The run's own processes of `program`: emulate or drp-gpu."""
    return sorted(
        pid for pid, words in members(run.pid).items() if program in [Path(word).name for word in words[:2]]
    )
