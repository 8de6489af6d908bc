"""Behind `beamrig diff` and `beamrig baseline`, which have checked the words."""

import sys
from pathlib import Path

from beamrig.night.baseline import update
from beamrig.night.diff import diff
from beamrig.night.stored import InputError

DIFFERENT, BAD_INPUT, UNFIT_HOST = 1, 2, 4


def main(command: str, out: str, *words: str) -> int:
    paths = [Path(word) for word in words]
    try:
        lines, differ = diff(*paths) if command == "diff" else (update(Path(out), paths), False)
    except (InputError, OSError) as problem:
        print(f"beamrig: {problem}", file=sys.stderr)
        return BAD_INPUT if isinstance(problem, InputError) else UNFIT_HOST
    print(*lines, sep="\n")
    return DIFFERENT if differ else 0
