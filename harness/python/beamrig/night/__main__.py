"""Behind `beamrig diff A B` and `beamrig baseline`, which have checked the words and put --out first."""

import sys
from pathlib import Path

from beamrig.night.baseline import update
from beamrig.night.diff import diff
from beamrig.night.stored import InputError

DIFFERENT, BAD_INPUT, UNFIT_HOST = 1, 2, 4


def main(command: str, paths: list[Path]) -> int:
    try:
        lines, differ = diff(*paths) if command == "diff" else (update(paths[0], paths[1:]), False)
    except (InputError, OSError) as problem:
        print(f"beamrig: {problem}", file=sys.stderr)
        return BAD_INPUT if isinstance(problem, InputError) else UNFIT_HOST
    print(*lines, sep="\n")
    return DIFFERENT if differ else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], [Path(word) for word in sys.argv[2:]]))
