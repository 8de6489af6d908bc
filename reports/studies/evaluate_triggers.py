"""Prints, as Markdown, the hits that each trigger loses and the blanks that it keeps on the `sfx` scene.

The decisions are those that drp-gpu records. Each job holds up to 6 GB in the temporary folder (TMPDIR).
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

TRIGGERS = ("peaks", "cnn")
METHODS = (*TRIGGERS, "sum")
SUM_BLANKS_KEPT = 0.05
FIRST_SEED = 5000  # training takes its seeds from 9000 up

DEFAULT = "default"
OTHER_SCENES = ("--flux 0.1", "--flux 10", "--background 0.1", "--background 10")
STRENGTHS = tuple(f"--crystal-strength {value}" for value in (0.3, 0.1, 0.03, 0.01, 0.003, 0.001))

Outcomes = NDArray[Any]
OUTCOME = np.dtype([("hit", bool), ("score", float, len(METHODS)), ("kept", bool, len(METHODS))])


@dataclass
class Job:
    condition: str
    seed: int
    hit_fraction: float
    events: int


def plan(scale: float) -> list[Job]:
    """The other scenes share their shots, and so do the points of the curve."""
    jobs = [Job(DEFAULT, FIRST_SEED + i, int(i < 6), 50) for i in range(8)]
    jobs += [Job(scene, FIRST_SEED + 8, 0.5, 40) for scene in OTHER_SCENES]
    jobs += [Job(strength, FIRST_SEED, 1, 30) for strength in STRENGTHS]
    for job in jobs:
        job.events = max(1, round(scale * job.events))
    return jobs


def start(stack: ExitStack, *words: object) -> "subprocess.Popen[str]":
    """The process ends with the stack, so that none waits for a partner that failed."""
    command = [str(word) for word in words]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    stack.enter_context(process)
    stack.callback(process.terminate)
    return process


def finish(process: "subprocess.Popen[str]") -> str:
    output = process.communicate()[0]
    if process.returncode:
        raise RuntimeError(f"{process.args!r} exited with {process.returncode}:\n{output}")
    return output


def recorded(dump: str, field: str, events: int) -> list[int]:
    values = [int(value) for value in re.findall(rf"^ +{field}: \w+ = (\d+)$", dump, re.MULTILINE)]
    if len(values) != events or re.search(r"damage 0x[^0]", dump):
        raise RuntimeError(f"expected {events} undamaged decisions; found {len(values)}, or damage")
    return values


def measure(arguments: argparse.Namespace, job: Job) -> Outcomes:
    beamrig = arguments.bin / "beamrig"
    outcomes = np.zeros(job.events, OUTCOME)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        golden = folder / "golden.h5"
        scene = [f"--seed={job.seed}", f"--hit-fraction={job.hit_fraction}", f"--events={job.events}"]
        scene += [] if job.condition == DEFAULT else job.condition.split()
        scene += ["--golden-frames=all"]
        finish(start(stack, beamrig, "golden", f"--panels={arguments.panels}", *scene, "--out", golden))

        # Kept frames are never read, so a wide bound and few buffers leave room for the other jobs.
        readout = [f"--backend={arguments.backend}", "--error-bound=1000", "--buffers=4", "--batch=2"]
        processes = []
        for trigger in TRIGGERS:
            fibre = f"fibre:study-{os.getpid()}-{trigger}"
            ends = ["--from", fibre, "--out", folder / trigger]
            processes.append(start(stack, arguments.bin / "drp-gpu", "--trigger", trigger, *readout, *ends))
            processes.append(start(stack, beamrig, "emulate", "--replay", golden, "--to", fibre))
        with h5py.File(golden, "r") as file:
            outcomes["hit"] = file["truth/hit"]
            outcomes["score"][:, -1] = [frame.sum() for frame in file["calibrated"]]
        for process in processes:
            finish(process)

        for column, trigger in enumerate(TRIGGERS):
            dump = finish(start(stack, beamrig, "xtc", "dump", *(folder / trigger).glob("*.xtc2")))
            outcomes["score"][:, column] = recorded(dump, "score", job.events)
            outcomes["kept"][:, column] = recorded(dump, "keep", job.events)
    print(f"{job}: peaks and cnn kept {outcomes['kept'][:, :-1].sum(axis=0)}", file=sys.stderr, flush=True)
    return outcomes


def shares(flags: NDArray[np.bool_]) -> list[str]:
    return [f"{column.sum()} ({column.mean():.0%})" if len(column) else "-" for column in flags.T]


def losses(outcomes: Outcomes) -> list[object]:
    kept = outcomes["kept"][outcomes["hit"]]
    return [len(kept), *shares(~kept)]


def false_alarms(outcomes: Outcomes) -> list[object]:
    kept = outcomes["kept"][~outcomes["hit"]]
    return [len(kept), *shares(kept)]


def print_table(heading: list[object], rows: list[list[object]]) -> None:
    rule: list[object] = ["---"] * len(heading)
    for row in [heading, rule, *rows]:
        print("|", " | ".join(str(cell) for cell in row), "|")
    print()


def print_tables(results: dict[str, Outcomes]) -> None:
    lost, kept = ([f"{verb}: {method}" for method in METHODS] for verb in ("Lost", "Kept"))
    print_table(
        ["Scene", "Hits", *lost, "Blanks", *kept],
        [[name, *losses(results[name]), *false_alarms(results[name])] for name in (DEFAULT, *OTHER_SCENES)],
    )
    print_table(["Scene", "Hits", *lost], [[name, *losses(results[name])] for name in (DEFAULT, *STRENGTHS)])

    default = results[DEFAULT]
    hits, blanks = default["score"][default["hit"]], default["score"][~default["hit"]]
    figures = np.array(
        [np.median(blanks, axis=0), blanks.max(axis=0), hits.min(axis=0), np.median(hits, axis=0)]
    )
    print_table(
        ["Default scene's scores", "Median blank", "Highest blank", "Lowest hit", "Median hit"],
        [
            [method, *(f"{value:,.0f}" for value in row)]
            for method, row in zip(METHODS, figures.T, strict=True)
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bin", type=Path, help="the folder that holds beamrig and drp-gpu")
    parser.add_argument("--scale", type=float, default=1, help="of the number of events")
    parser.add_argument("--panels", type=int, default=87)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--jobs", type=int, default=max(1, len(os.sched_getaffinity(0)) // 3), help="at once")
    arguments = parser.parse_args()

    jobs = plan(arguments.scale)
    parts: dict[str, list[Outcomes]] = {}
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for job, outcomes in zip(jobs, pool.map(partial(measure, arguments), jobs), strict=True):
            parts.setdefault(job.condition, []).append(outcomes)
    results = {condition: np.concatenate(pieces) for condition, pieces in parts.items()}

    blanks = results[DEFAULT][~results[DEFAULT]["hit"]]
    sum_threshold = np.quantile(blanks["score"][:, -1], 1 - SUM_BLANKS_KEPT)
    for outcomes in results.values():
        outcomes["kept"][:, -1] = outcomes["score"][:, -1] >= sum_threshold
    print(f"{arguments.panels} `epixuhr` panels. `sum` keeps an event from {sum_threshold:,.0f} keV.\n")
    print_tables(results)


if __name__ == "__main__":
    main()
