"""How a night's files and a baseline are replaced: whole, only where they are ours, and by one at a time."""

import contextlib
import errno
import fcntl
import os
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

LONGEST_WAIT_FOR_A_LOCK = 60
POLL_SECONDS = 0.05
# Lustre without its flock option, and NFS without a lock daemon.
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class InputError(Exception):
    """A file that is missing, malformed or unfit. The message names it."""


def read_regular(path: Path) -> bytes:
    """Reading a pipe could wait for ever."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file")
    return path.read_bytes()


def check_own(path: Path, mark: str, what: str) -> None:
    """A file may be replaced if it is empty, or has the `mark` that every such file of ours has."""
    if path.exists() and (content := read_regular(path)) and mark.encode() not in content:
        raise InputError(f"{path} is not {what}, and would be lost; move it, or choose another place")


@contextlib.contextmanager
def _draft(path: Path, text: str) -> Iterator[Path]:
    """Yields a file beside `path` that has the text on disk."""
    draft = path.with_name(f".beamrig-{secrets.token_hex(8)}")
    try:
        with draft.open("x", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    except FileExistsError:
        raise
    except OSError as problem:
        raise OSError(problem.errno, problem.strerror, str(path)) from problem
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, text: str) -> None:
    """No reader sees half a file. A link is written through, and the file keeps its mode."""
    path = path.resolve()
    with _draft(path, text) as draft:
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)


def _update_existing(path: Path, make_text: Callable[[bool], str]) -> bool:
    """Returns false where another process holds the file, or has replaced it."""
    # NFS locks only a file that is open for writing.
    with path.open("r+b" if os.access(path, os.W_OK) else "rb") as held:
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as problem:
            if problem.errno not in NO_LOCKS:
                raise
            print(f"beamrig: {path} cannot be locked, so update it from one place at a time", file=sys.stderr)
        with path.open("rb") as present:
            if not os.path.sameopenfile(held.fileno(), present.fileno()):
                return False
        write_whole(path, make_text(True))
    return True


def update_shared(path: Path, make_text: Callable[[bool], str]) -> None:
    """Writes make_text(whether the file exists), which may read the file: nobody changes it meanwhile."""
    path = path.resolve()
    deadline = time.monotonic() + LONGEST_WAIT_FOR_A_LOCK
    while time.monotonic() < deadline:
        if not path.exists():
            # Unlike a rename, a link fails if another process has made the file first.
            with contextlib.suppress(FileExistsError), _draft(path, make_text(False)) as draft:
                os.link(draft, path)
                return
        elif not path.is_file():
            raise InputError(f"{path} is not a regular file")
        elif _update_existing(path, make_text):
            return
        time.sleep(POLL_SECONDS)
    raise OSError(f"{path} is unchanged: another process kept it locked for {LONGEST_WAIT_FOR_A_LOCK} s")
