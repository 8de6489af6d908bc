"""Behind `beamrig diff`, `baseline` and `nights`, which have checked the words."""

import signal
import sys
from pathlib import Path

from beamrig.night import baseline, upkeep
from beamrig.night.diff import diff
from beamrig.night.files import InputError

DIFFERENT, BAD_INPUT, UNFIT_HOST = 1, 2, 4


def interrupt(number: int, _: object) -> None:
    raise OSError(f"interrupted by {signal.Signals(number).name}")


def perform(command: str, options: dict[str, str], words: list[str]) -> int:
    if command.startswith("nights "):
        return upkeep.PARTS[command.removeprefix("nights ")](options, words)
    paths = [Path(word) for word in words]
    if command == "diff":
        lines, differ = diff(*paths)
    else:
        lines, differ = baseline.update(Path(options["out"]), paths, int(options.get("last", 0)))
    print(*lines, sep="\n")
    return DIFFERENT if differ else 0


def main(command: str, *words: str) -> int:
    """The words are the given options as NAME=VALUE, then "--", and then the arguments."""
    end = words.index("--")
    options = {name: value for name, _, value in (word.partition("=") for word in words[:end])}
    # As an exception, a signal leaves no draft behind.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    try:
        return perform(command, options, list(words[end + 1 :]))
    except ImportError as problem:
        print(f"beamrig: {command} needs {problem.name}, which {sys.executable} lacks", file=sys.stderr)
        return UNFIT_HOST
    except (InputError, OSError) as problem:
        print(f"beamrig: {problem}", file=sys.stderr)
        return BAD_INPUT if isinstance(problem, InputError) else UNFIT_HOST
