"""Serves the events of --frames-from to python_source.c.

Arguments: SECONDS FILE FUNCTION, or SECONDS psana: KEYS CONSTANTS. Standard input is a socket. It brings each
request, and takes a `struct python_answer` and what follows that.
"""

from __future__ import annotations

import contextlib
import faulthandler
import json
import math
import os
import signal
import socket
import struct
import sys
import traceback
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from frame_events import SHOT_MOST_VALUES, Checker, Event, Refusal
from psana_frames import PsanaSource

LOOK, READ, DESCRIBE, ARRAY = range(4)
GIVEN, ABSENT, ENDED, FAILED = range(4)
REQUEST = struct.Struct("<QQ")
ANSWER = struct.Struct(f"<QQQ{SHOT_MOST_VALUES}d")
HEAD_FRAMES = 4  # REPLAY_MASK_FRAMES


class FunctionSource:
    def __init__(self, file: str, name: str) -> None:
        self.file, self.name = str(Path(file).absolute()), name
        self.folder = Path.cwd()
        self.function: Any = None
        self.arrays: list[np.ndarray] = []
        sys.path[0] = str(Path(file).resolve().parent)
        sys.argv = [file]

    def load(self) -> None:
        os.chdir(self.folder)
        # A pool of processes finds the file's functions by their module's name.
        module = sys.modules["beamrig_source"] = types.ModuleType("beamrig_source")
        module.__file__ = self.file
        exec(compile(Path(self.file).read_bytes(), self.file, "exec", dont_inherit=True), vars(module))
        self.function = vars(module).get(self.name)
        if not callable(self.function):
            raise Refusal(f"the file has no function '{self.name}'")

    def items(self) -> Iterator[Any]:
        # The file is run anew for each pass, so that what it keeps in its globals starts anew too.
        if not callable(self.function):
            self.load()
        function, self.function = self.function, None
        returned = function()
        if isinstance(returned, (Mapping, str, bytes)) or not (
            hasattr(returned, "__iter__") or hasattr(returned, "__getitem__")
        ):
            raise Refusal(f"it returned {type(returned).__name__}, but must yield frames")
        yield from returned

    def describe(self) -> dict[str, Any]:
        return {}


class Stream:
    """Gives a source's events by their index, which rises by one or starts again at 0.

    It keeps the first frames, since a replay reads those several times over.
    """

    def __init__(self, source: FunctionSource | PsanaSource) -> None:
        self.source = source
        self.head: dict[int, Event] = {}
        self.head_events = 0
        self.events: Any = None
        self.taken = 0  # from `events`, of which `current` was the last
        self.current: Event | None = None
        self.length = math.inf

    def close(self) -> None:
        events, self.events, self.taken = self.events, None, 0
        if events:
            events.close()

    def step(self) -> None:
        self.current = next(self.events)
        if self.taken < self.head_events:
            before, now = (event and event.identity() for event in (self.head.get(self.taken), self.current))
            if before != now:
                raise Refusal(
                    f"called again, it gave something else for event {self.taken}; it must give the same "
                    "frames each time, so seed what is random, and record what can be read only once"
                )
        elif len(self.head) < HEAD_FRAMES:
            if self.current:
                self.head[self.taken] = self.current.frozen()
            self.head_events += 1
        self.taken += 1

    def at(self, index: int) -> Event | None:
        """Raises StopIteration past the last event."""
        if index < self.head_events:
            return self.head.get(index)
        if index >= self.length:
            raise StopIteration
        if not self.events or index + 1 < self.taken:
            self.close()
            self.events = Checker().events(self.source.items())
        try:
            while self.taken <= index:
                self.step()
        except StopIteration:
            self.length = self.taken
            raise
        return self.current

    def first(self) -> Event:
        return self.head[min(self.head)]

    def describe(self) -> dict[str, Any]:
        first = self.first()
        return {
            "kind": first.frame.dtype.kind,
            "bytes": first.frame.dtype.itemsize,
            "shape": (1, *first.frame.shape)[-3:],
            "units": first.units or "auto",
            "photon_kev": first.photon_kev,
            "has_mask": first.bad is not None,
            "has_timestamps": first.timestamp is not None,
            "shot": list(first.shot),
            **self.source.describe(),
        }


def header(kind: int, text: str = "", timestamp: int = 0, shot: tuple[float, ...] = ()) -> bytes:
    encoded = text.encode(errors="replace")
    return ANSWER.pack(kind, len(encoded), timestamp, *shot, *[0] * (SHOT_MOST_VALUES - len(shot))) + encoded


def answer(stream: Stream, wanted: int, index: int) -> list[Any]:
    if wanted == DESCRIBE:
        return [header(GIVEN, json.dumps(stream.describe()))]
    if wanted == ARRAY:
        return [header(GIVEN), stream.source.arrays[index]]
    try:
        event = stream.at(index)
    except StopIteration:
        return [header(ENDED)]
    if not event:
        return [header(ABSENT)]
    shot = tuple(event.shot.get(name, math.nan) for name in stream.first().shot)
    parts: list[Any] = [header(GIVEN, "", event.timestamp or 0, shot)]
    if wanted == READ:
        parts += [event.frame, event.bad, event.calibrate() if event.calibrate else None]
    return [part for part in parts if part is not None]


def explain(problem: BaseException) -> str:
    """The first line is the message, and the others are a traceback without our own calls."""
    if isinstance(problem, Refusal):
        return " ".join(str(problem).split())
    message = " ".join(f"{type(problem).__name__}: {problem}".split()).rstrip(":")[:500]
    if isinstance(problem, ImportError):
        message += f"; this is {sys.executable}, and BEAMRIG_PYTHON names another"
    ours = (f"{Path(__file__).parent}/", "<frozen ")
    calls = [
        call for call in traceback.extract_tb(problem.__traceback__) if not call.filename.startswith(ours)
    ]
    return "\n".join([message, "".join(traceback.format_list(calls[-20:]))])


def serve(parent: socket.socket, stream: Stream, seconds: float) -> None:
    failure = None
    try:
        stream.source.load()
    except BaseException as problem:  # sys.exit() in a user's code is a failure like any other
        failure = explain(problem)
    parent.sendall(b"\0")
    while len(request := parent.recv(REQUEST.size, socket.MSG_WAITALL)) == REQUEST.size:
        # Shortly before the parent gives up, this shows where the source stands.
        faulthandler.dump_traceback_later(0.9 * seconds)
        try:
            parts = [header(FAILED, failure)] if failure else answer(stream, *REQUEST.unpack(request))
        except BaseException as problem:
            parts = [header(FAILED, explain(problem))]
        faulthandler.cancel_dump_traceback_later()
        for part in parts:
            parent.sendall(part if isinstance(part, bytes) else np.ascontiguousarray(part).data.cast("B"))


def main(seconds: str, file: str, *words: str) -> None:
    # The socket moves away from standard input, where a debugger or input() would read the requests.
    parent = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets it too, and ends us
    faulthandler.enable()
    stream = Stream(PsanaSource(*words) if file == "psana:" else FunctionSource(file, *words))
    with parent, contextlib.closing(stream), contextlib.suppress(ConnectionError):
        serve(parent, stream, float(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
