"""Behind `beamrig diff` and `beamrig baseline`, which have checked the words."""

import signal
import sys
from pathlib import Path

from beamrig.night.baseline import update
from beamrig.night.diff import diff
from beamrig.night.files import InputError

DIFFERENT, BAD_INPUT, UNFIT_HOST = 1, 2, 4


def interrupt(number: int, _: object) -> None:
    raise OSError(f"interrupted by {signal.Signals(number).name}")


def main(command: str, out: str, *words: str) -> int:
    paths = [Path(word) for word in words]
    # As an exception, a signal leaves no draft behind.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    try:
        lines, differ = diff(*paths) if command == "diff" else (update(Path(out), paths), False)
    except (InputError, OSError) as problem:
        print(f"beamrig: {problem}", file=sys.stderr)
        return BAD_INPUT if isinstance(problem, InputError) else UNFIT_HOST
    print(*lines, sep="\n")
    return DIFFERENT if differ else 0
