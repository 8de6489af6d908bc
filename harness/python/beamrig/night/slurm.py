"""`beamrig nights submit`: the job of packaging/slurm/nightly.sbatch on each node, now or by scrontab."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from beamrig.night.files import InputError
from beamrig.night.fleet import node_file
from beamrig.night.stored import Submission, time_text
from beamrig.programs import prefix, shared

# A job of scrontab's inherits nothing, and a site may have sbatch export nothing, so each job is given these.
CARRIED = re.compile(r"PATH|PYTHONPATH|LD_LIBRARY_PATH|HDF5_PLUGIN_PATH|BEAMRIG_\w+")
CRON_TIME = re.compile(r"@[a-z]+|([\w*/,-]+ +){4}[\w*/,-]+")
POLL_SECONDS = 2


class RefusedError(OSError):
    """One of Slurm's programs has failed."""


def call(*words: str, given: str = "") -> str:
    try:
        done = subprocess.run(
            words, input=given, capture_output=True, text=True, errors="surrogateescape", check=False
        )
    except FileNotFoundError as problem:
        raise OSError(f"Slurm's {words[0]} is not on PATH") from problem
    if done.returncode:
        raise RefusedError(" ".join((done.stderr + done.stdout).split()) or f"{words[0]} failed")
    return done.stdout


def known_nodes(*filters: str) -> list[str]:
    return call("sinfo", "--all", "--noheader", "--Node", "--format=%N", *filters).split()


def expand(listed: str, also_known: list[str]) -> list[str]:
    """Slurm reads the list, so gpu[01-20] means what it does to sbatch."""
    known = known_nodes() + also_known
    nodes = list(dict.fromkeys(call("scontrol", "show", "hostnames", listed).split()))
    if unknown := [node for node in nodes if node not in known] or ([] if nodes else [listed]):
        raise InputError(f"--nodes: Slurm has no node {', '.join(unknown)}; nothing was submitted")
    return nodes


def read_table() -> str:
    try:
        return call("scrontab", "-l")
    except RefusedError as problem:
        if not str(problem).startswith("no crontab for"):
            raise
        return ""


def scheduled_nodes() -> list[str]:
    return re.findall(r"^# beamrig nights of (\S+) in ", read_table(), re.MULTILINE)


@dataclass
class Job:
    nights: Path
    slurm_options: list[str]
    pytest_words: list[str]

    def options(self, node: str) -> list[str]:
        """The script's own come first, and the user's override them."""
        own = re.findall(r"^#SBATCH (\S+)", shared("slurm/nightly.sbatch").read_text(), re.MULTILINE)
        log = str(node_file(self.nights, node, ".log")).replace("%", "%%")
        own += [f"--job-name=beamrig-{node}", f"--output={log}", "--open-mode=truncate"]
        return [*own, f"--chdir={Path.cwd()}", *self.slurm_options, f"--nodelist={node}"]

    def command(self, node: str) -> str:
        carried = {name: text for name, text in os.environ.items() if CARRIED.fullmatch(name)}
        carried |= {
            "BEAMRIG_PREFIX": str(prefix()),
            "BEAMRIG_PYTHON": sys.executable,
            "BEAMRIG_LOG_IN_NIGHT": "1",
        }
        script = ["bash", str(shared("slurm/nightly.sbatch")), f"--node={node}", f"--nights={self.nights}"]
        return "exec " + shlex.join(["env", *map("=".join, carried.items()), *script, *self.pytest_words])

    def submit(self, node: str) -> Submission:
        when = time_text(time.time())
        try:
            answer = call("sbatch", "--parsable", *self.options(node), f"--wrap={self.command(node)}")
        except RefusedError as problem:
            return Submission(when, refusal=str(problem))
        return Submission(when, job=answer.strip().partition(";")[0])

    def _marks(self, node: str) -> tuple[str, str]:
        return f"# beamrig nights of {node} in {self.nights}\n", f"# end of beamrig nights of {node}\n"

    def _entry(self, node: str, when: str) -> list[str]:
        # Slurm 22.05 takes "B:" only from sbatch. Such a job is told to stop at its limit, and not before.
        options = [word for word in self.options(node) if not word.startswith("--signal=B:")]
        command = self.command(node)
        # It knows no quotes in its options, either.
        if unfit := [word for word in options if re.search(r"[\s#]", word)]:
            raise InputError(f"scrontab takes no option or folder with a space or a '#', as in {unfit[0]}")
        if "\n" in command:
            raise InputError("scrontab takes no command or variable with a line break")
        return [f"#SCRON {' '.join(options)}\n", f"{when} {command}\n"]

    def schedule(self, nodes: list[str], when: str) -> None:
        """Replaces the entries of these nodes and this folder, and keeps the rest of the user's table."""
        if when != "off" and not CRON_TIME.fullmatch(when):
            raise InputError(f"--cron: '{when}' is not off, or a time such as '0 2 * * *' or @daily")
        table = read_table()
        table += "\n" if table and not table.endswith("\n") else ""
        for node in nodes:
            begin, end = self._marks(node)
            table = re.sub(f"{re.escape(begin)}.*?{re.escape(end)}", "", table, flags=re.DOTALL)
            if when != "off":
                table += "".join([begin, *self._entry(node, when), end])
        call("scrontab", "-" if table.strip() else "-r", given=table)


def wait_for(nodes_by_job: dict[str, str], seconds: float) -> list[str]:
    """Slurm's time limit binds only a job that has started. Returns the jobs that it gave up on."""
    deadline = time.monotonic() + seconds
    while True:
        queue = call("squeue", "--me", "--noheader", "--format=%A %T").splitlines()
        states = {job: state for job, state in map(str.split, queue) if job in nodes_by_job}
        pending = {nodes_by_job[job] for job, state in states.items() if state == "PENDING"}
        # Slurm is asked about the nodes only once no job is running.
        if len(pending) == len(states) and (
            not pending or pending <= set(known_nodes("--states=down,drain"))
        ):
            return list(states)
        if time.monotonic() > deadline:
            return list(states)
        time.sleep(POLL_SECONDS)
