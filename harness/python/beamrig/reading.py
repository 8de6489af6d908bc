"""A run's events without psana."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from beamrig.decoding import DataError, Decoder, Event, Frame, Info

EVENTS_NAMED = 10


class Run:
    """The XTC2 files in a folder. Each loop reads them from the start, and holds one event at a time.

    `shape`, a panel's (rows, cols), and `error_bound` are for the files of SLAC's GPU pipeline. `threads`
    share a frame's panels; 0 is one per core. A loop over a run that was cut short ends with a DataError,
    unless `allow_cut` is set.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        shape: Sequence[int] | None = None,
        error_bound: float | None = None,
        threads: int = 0,
        allow_cut: bool = False,
    ) -> None:
        self._allow_cut = allow_cut
        self._settings = Path(folder).absolute(), shape, error_bound, threads
        with closing(Decoder(*self._settings)) as decoder:
            self.info: Info = decoder.info
        self.left_out: list[int] = []  # the damaged or incomplete events that the latest loop has passed

    def events(self) -> Iterator[Event]:
        """Every event, also those without a frame."""
        self.left_out = left_out = []
        with closing(Decoder(*self._settings)) as decoder:
            for number, event in enumerate(iter(decoder.next, None)):
                if event.frame is None and not event.vetoed:
                    left_out.append(number)
                yield event
            if not decoder.has_ended() and not self._allow_cut:
                raise DataError(
                    f"{self._settings[0]}: the run has no EndRun, so later events may be missing; "
                    "allow_cut=True takes it as it is"
                )

    def __iter__(self) -> Iterator[Frame]:
        """The frames that `beamrig export` writes."""
        yield from (event.frame for event in self.events() if event.frame is not None)
        if lost := self.left_out:
            named = ", ".join(map(str, lost[:EVENTS_NAMED])) + ", ..." * (len(lost) > EVENTS_NAMED)
            warnings.warn(f"{len(lost)} damaged or incomplete events were left out: {named}", stacklevel=2)
