"""How a night tells people who do not look at its page: a command of theirs, and a file for Prometheus."""

from __future__ import annotations

import os
import signal
import subprocess
from pathlib import Path

from beamrig.night.fleet import STATES, Row

METRICS_FILE = "nights.prom"
METRICS_MARK = "# HELP beamrig_night_green "
# packaging/slurm/nightly.sbatch calls the command itself where a night has left no such file.
HOOK_LOG = "on-red.log"
SECONDS_FOR_THE_HOOK = 60


def call_hook(command: str, node: str, folder: Path, screen: str, start_in: Path) -> str:
    """Returns what went wrong, or nothing. The night's words reach the command only as data."""
    env = os.environ | {"BEAMRIG_NODE": node, "BEAMRIG_NIGHT": str(folder)}
    try:
        log = os.open(folder / HOOK_LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    except OSError:
        log = os.dup(2)  # A full disk is the more reason to tell somebody.
    try:
        with subprocess.Popen(
            command,
            shell=True,
            cwd=start_in,
            env=env,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as hook:
            try:
                hook.communicate(screen.encode(errors="backslashreplace"), SECONDS_FOR_THE_HOOK)
            except subprocess.TimeoutExpired:
                os.killpg(hook.pid, signal.SIGKILL)
                return f"--on-red's command was ended after {SECONDS_FOR_THE_HOOK} s"
    except OSError as problem:
        return f"--on-red's command did not start: {problem}"
    finally:
        os.close(log)
    return (
        f"--on-red's command ended with status {hook.returncode}; see {HOOK_LOG}" if hook.returncode else ""
    )


def metrics(rows: list[Row], stale_after: float) -> str:
    """The file outlasts its writing, so it gives times, and leaves ages to the reader's clock."""
    lines = []

    def gauge(name: str, meaning: str, samples: list[tuple[Row, str, float]]) -> None:
        lines.extend([f"# HELP beamrig_night_{name} {meaning}", f"# TYPE beamrig_night_{name} gauge"])
        for row, more, value in samples:
            node = row.node.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            lines.append(f'beamrig_night_{name}{{node="{node}"{more}}} {value:.0f}')

    gauge("green", "1 if the node is green.", [(row, "", row.state == "GREEN") for row in rows])
    gauge(
        "state",
        "1 for the state that the node is in.",
        [(row, f',state="{state.lower()}"', row.state == state) for row in rows for state in STATES],
    )
    gauge(
        "started_timestamp_seconds",
        "When the node's last night began, or 0.",
        [(row, "", row.began) for row in rows],
    )
    gauge("stale_after_seconds", "The age of a stale night.", [(row, "", stale_after) for row in rows])
    gauge(
        "tests",
        "The node's tests, by their last verdict.",
        [
            (row, f',verdict="{verdict}"', len(row.standing.having(verdict)) if row.standing else 0)
            for row in rows
            for verdict in ("pass", "fail", "skip")
        ],
    )
    return "\n".join(lines) + "\n"
