"""The parts of `beamrig nights`. Each prints what it has to say, and returns its exit status."""

from __future__ import annotations

import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from beamrig.night import slurm
from beamrig.night.additions import has_additions
from beamrig.night.files import InputError
from beamrig.night.fleet import HOUR, NODES_FOLDER, Fleet, Row, node_file
from beamrig.night.standing import Standing
from beamrig.night.stored import (
    FOLDER_PIPE,
    NIGHT_FILE,
    PAGE_FILE,
    ROSTER_FILE,
    Roster,
    Submission,
    is_named_for,
    read_night,
    read_roster,
    time_text,
    update_roster,
)
from beamrig.night.wording import age, counted, some
from beamrig.programs import ending_with_us, prefix

Options = dict[str, str]
NOT_GREEN, UNFIT_HOST, KILLED = 1, 4, 128
LONGEST_NIGHT = 86400
PASSED_TO_PYTEST = ("baseline", "on-red")


def folder_of(options: Options) -> Path:
    folder = Path(options.get("nights", "beamrig-nights"))
    if not folder.is_dir():
        raise InputError(f"{folder} is no folder of nights; name yours with --nights")
    return folder


def publish(fleet: Fleet) -> list[Row]:
    # Listing needs no Jinja2.
    from beamrig.night import pages

    return pages.publish(fleet, every_node=True)


def pytest_words(options: Options, words: list[str]) -> list[str]:
    if not importlib.util.find_spec("pytest"):
        raise OSError(f"a night needs pytest, which {sys.executable} lacks; see BEAMRIG_PYTHON in the manual")
    return [*(f"--{name}={options[name]}" for name in PASSED_TO_PYTEST if name in options), *words]


def stand_for(command: list[str], env: dict[str, str], descriptor: int) -> int:
    """Runs a child that gets our signals and dies with us, and returns its status as a shell would."""
    awaited = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    follow_parent = ending_with_us(signal.SIGKILL)

    def prepare() -> None:
        follow_parent()
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)

    os.set_inheritable(descriptor, True)
    child = subprocess.Popen(command, env=env, close_fds=False, preexec_fn=prepare)  # noqa: PLW1509
    while (status := child.poll()) is None:
        got = signal.sigwaitinfo(awaited)
        # A terminal's Ctrl-C has no sender, and reaches the child by itself.
        if got.si_signo != signal.SIGCHLD and (got.si_pid or got.si_signo != signal.SIGINT):
            child.send_signal(got.si_signo)
    if status < 0:
        print(f"beamrig: pytest was killed: {signal.strsignal(-status)}", file=sys.stderr)
    return status if status >= 0 else KILLED - status


def run(options: Options, words: list[str]) -> int:
    """Code under test can end pytest with status 0, so the night's record has the last word."""
    words = pytest_words(
        options, [*([f"--nights={options['nights']}"] if "nights" in options else []), *words]
    )
    packages = [sys.path[0], *filter(None, [os.environ.get("PYTHONPATH")])]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(packages), "BEAMRIG_PREFIX": str(prefix())}
    suite = ["-m", "pytest", "-p", "no:cacheprovider", "--pyargs", "beamrig.suite"]
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    status = stand_for([sys.executable, *suite, *words], env | {FOLDER_PIPE: str(writing)}, writing)
    with os.fdopen(reading, "rb") as pipe:
        folder = os.fsdecode(pipe.read() or b"")  # There is none where pytest only lists.
    if not status and folder and read_night(Path(folder)).verdict != "pass":
        print(f"beamrig: pytest ended with status 0, but the night is red: {folder}", file=sys.stderr)
        return NOT_GREEN
    return status


def submit(options: Options, words: list[str]) -> int:
    for name in ("node", "nights"):
        if any(word.partition("=")[0] == f"--{name}" for word in words):
            raise InputError(f"submit gives each job its --{name}, so that cannot follow '--'")
    if "cron" in options and "wait" in options:
        raise InputError("--wait is for jobs that start now, so not with --cron")
    try:
        own = shlex.split(options.get("sbatch", ""))
    except ValueError as problem:
        raise InputError(f"--sbatch: {problem}") from problem
    own += [f"--partition={options['partition']}"] if "partition" in options else []
    own += [f"--mail-user={options['mail']}", "--mail-type=FAIL"] if "mail" in options else []
    nights = Path(options.get("nights", "beamrig-nights")).absolute()
    job, when = slurm.Job(nights, own, pytest_words(options, words)), options.get("cron", "").strip()
    # A node that has left the cluster may still have an entry to remove.
    nodes = slurm.expand(options["nodes"], slurm.scheduled_nodes() if when == "off" else [])
    (nights / NODES_FOLDER).mkdir(parents=True, exist_ok=True)
    # Whatever would keep the jobs off the page shows before there are any.
    page(options, [])

    if when == "off":
        job.schedule(nodes, when)
        print(f"scrontab starts no more nights on {some(nodes)}")
        return 0
    if when:
        job.schedule(nodes, when)
        asked = dict.fromkeys(nodes, Submission(time_text(time.time())))
        print(f"scrontab starts a night on {some(nodes)} at '{when}'")
    else:
        asked = {node: job.submit(node) for node in nodes}
        for node, submission in asked.items():
            print(f"{node}: {submission.refusal or f'job {submission.job}'}", flush=True)
    update_roster(nights / ROSTER_FILE, lambda roster: roster.nodes.update(asked))
    publish(Fleet(nights))
    if "wait" in options:
        hours = read_roster(nights / ROSTER_FILE).stale_after_hours
        jobs = {submission.job: node for node, submission in asked.items()}
        if left := slurm.wait_for(jobs, hours * HOUR):
            print(f"still in Slurm's queue, for a node that is down or drained, or after {hours} h:", *left)
        # A job that died before Python started could not draw the page.
        return show([row for row in publish(Fleet(nights)) if row.node in nodes])
    return UNFIT_HOST if any(submission.refusal for submission in asked.values()) else 0


def describe(row: Row, width: int) -> Iterator[str]:
    standing = row.standing
    last = f"{standing.started} ({age(time.time() - row.began)}): {standing.tally}" if standing else ""
    yield f"{row.node:<{width}}  {row.state:<10}  {last}".rstrip()
    yield from (f"  {remark}" for remark in row.remarks)
    for cells in standing.failures if standing else ():
        first = next(iter(cells.values()))
        yield f"  {some(list(cells))}: {first.why}"
        yield f"    since {first.since}"


def show(rows: list[Row]) -> int:
    width = max((len(row.node) for row in rows), default=0)
    for row in rows:
        print(*describe(row, width), sep="\n")
    green = sum(row.state == "GREEN" for row in rows)
    print(f"{green} of {counted(len(rows), 'node')} green")
    return 0 if rows and green == len(rows) else NOT_GREEN


def list_nights(options: Options, _: list[str]) -> int:
    fleet = Fleet(folder_of(options))
    fleet.catch_up()
    rows = fleet.rows(time.time())[0]
    if node := options.get("node"):
        if not (rows := [row for row in rows if row.node == node]):
            raise InputError(f"{fleet.nights} has no node {node}")
        for entry in fleet.history(node) if rows[0].standing else ():
            print(f"{fleet.nights / entry.folder}  {entry.title}: {'; '.join([entry.tally, *entry.why])}")
    for problem in fleet.unreadable.values():
        print(f"left out: {problem}")
    return show(rows) or (NOT_GREEN if fleet.unreadable else 0)


def page(options: Options, _: list[str]) -> int:
    nights = folder_of(options)

    def set_limit(roster: Roster) -> None:
        roster.stale_after_hours = int(options["stale-after"])

    if "stale-after" in options:
        update_roster(nights / ROSTER_FILE, set_limit)
    publish(Fleet(nights, anew="anew" in options))
    print(f"the fleet's page is {nights / PAGE_FILE}", flush=True)
    return 0


def is_untouched(fleet: Fleet, node: str, folder: str) -> bool:
    return is_named_for(folder, node) and not (fleet.nights / folder).is_symlink()


def expendable(fleet: Fleet, standing: Standing, keep: int) -> list[str]:
    """The nights that the grid leads to stay, so pruning neither turns a node green nor loses a cause."""
    cells = [cell for cell in standing.cells.values() if cell.verdict != "skip"]
    needed = {folder for cell in cells for folder in (cell.night, cell.first_red, cell.last_green)}
    # One that has not ended may still be running, beside a later one.
    lately = time_text(time.time() - LONGEST_NIGHT)
    needed |= {
        it.folder for it in fleet.history(standing.node) if "incomplete" in it.title and it.started > lately
    }
    # A copy takes no night's place among the last ones.
    needed.update([it for it in standing.nights if is_untouched(fleet, standing.node, it)][-keep:])
    return [folder for folder in standing.nights[:-keep] if folder not in needed]


def delete_night(folder: Path) -> None:
    """night.json goes last, so that the next prune finishes what this one could not."""
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.name != NIGHT_FILE:
            path.unlink()
    shutil.rmtree(folder)


def prune(options: Options, _: list[str]) -> int:
    if ("keep" in options) == ("retire" in options):
        raise InputError("nights prune needs either --keep N or --retire NODE")
    fleet, retired = Fleet(folder_of(options)), options.get("retire", "")
    fleet.catch_up()
    if not retired:
        folders = {
            it: standing.node
            for standing in fleet.standings.values()
            for it in expendable(fleet, standing, int(options["keep"]))
        }
    elif retired in (row.node for row in fleet.rows(time.time())[0]):
        folders = dict.fromkeys(
            fleet.standings[retired].nights if retired in fleet.standings else [], retired
        )
    else:
        raise InputError(f"{fleet.nights} has no node {retired}")
    doomed = sorted(
        folder
        for folder, node in folders.items()
        if is_untouched(fleet, node, folder) and not has_additions(fleet.nights / folder)
    )
    for folder in sorted({*folders} - {*doomed}):
        print(f"kept {folder}, as somebody has renamed or moved it, or added to it")
    if "dry-run" in options:
        print(
            *(fleet.nights / folder for folder in doomed),
            f"would delete {counted(len(doomed), 'night')}",
            sep="\n",
        )
        return 0
    stuck = []
    for folder in doomed:
        try:
            delete_night(fleet.nights / folder)
        except OSError as problem:
            stuck.append(f"cannot delete {folder}: {problem}")
    if retired:
        update_roster(fleet.nights / ROSTER_FILE, lambda roster: roster.nodes.pop(retired, None))
        for suffix in (".html", ".log"):
            node_file(fleet.nights, retired, suffix).unlink(missing_ok=True)
    if (latest := fleet.nights / "latest").is_symlink() and str(latest.readlink()) in doomed:
        latest.unlink()
    publish(Fleet(fleet.nights))
    print(f"deleted {counted(len(doomed) - len(stuck), 'night')}")
    if stuck:
        raise OSError("\n".join(stuck))
    return 0


PARTS = {"run": run, "submit": submit, "list": list_nights, "page": page, "prune": prune}
