"""Ends a test, and its processes, at its time limit or on a signal."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable, Iterator
from types import FrameType
from typing import NoReturn

from beamrig.testing import host

# A test that catches the failure and carries on is stopped again.
REPEAT_SECONDS = 5
LONGEST_WAIT_FOR_A_TURN = 900


class Watch:
    def __init__(self, fail: Callable[[str, str], NoReturn]) -> None:
        self.fail = fail
        self.interruption = ""
        self._spared: frozenset[int] = frozenset()
        self._overdue = ""  # what to say at the limit; empty outside a test
        self._interruptible = False
        handlers = {
            signal.SIGINT: self._interrupt,
            signal.SIGTERM: self._interrupt,
            signal.SIGALRM: self._expire,
        }
        self._earlier = {number: signal.signal(number, handler) for number, handler in handlers.items()}

    def close(self) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)

    def _stop(self, cause: str, message: str) -> None:
        self._interruptible = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        host.end_descendants(self._spared)
        signal.setitimer(signal.ITIMER_REAL, REPEAT_SECONDS)
        self.fail(cause, message)

    def _interrupt(self, number: int, _: FrameType | None) -> None:
        self.interruption = f"by {signal.Signals(number).name}"
        if self._interruptible:
            self._stop("interrupted", self.interruption)

    def _expire(self, number: int, _: FrameType | None) -> None:
        if self._overdue:
            self._stop("time limit", self._overdue)

    @contextlib.contextmanager
    def limit(self, seconds: float, interruptible: bool) -> Iterator[None]:
        """Processes from before, such as a fixture's server, are not this step's to end."""
        self._spared = host.descendants()
        self._overdue = f"still running after {seconds:g} s"
        signal.setitimer(signal.ITIMER_REAL, seconds)
        self._interruptible = interruptible
        try:
            if interruptible and self.interruption:
                self._stop("interrupted", self.interruption)
            yield
        finally:
            self._overdue, self._interruptible = "", False
            signal.setitimer(signal.ITIMER_REAL, 0)

    def extend(self, seconds: float) -> None:
        signal.setitimer(signal.ITIMER_REAL, signal.getitimer(signal.ITIMER_REAL)[0] + seconds)

    @contextlib.contextmanager
    def turn(self, alone: bool) -> Iterator[None]:
        """The wait for another night has a limit of its own."""
        overdue, self._overdue = self._overdue, f"another night held the node for {LONGEST_WAIT_FOR_A_TURN} s"
        remaining, _ = signal.setitimer(signal.ITIMER_REAL, LONGEST_WAIT_FOR_A_TURN)
        with host.turn(alone):
            self._overdue = overdue
            signal.setitimer(signal.ITIMER_REAL, remaining)
            yield
