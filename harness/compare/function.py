"""Runs a user's reduction for reduction_function.c. Arguments: FILE FUNCTION PANELS,ROWS,COLS TYPE

Standard input is a socket. It brings each frame, and takes a `struct function_answer` and the reduced frame.
"""

import os
import runpy
import socket
import struct
import sys
from pathlib import Path
from typing import Any

import numpy as np


def pack_answer(name: str, returned: Any, shape: tuple[int, ...]) -> bytes:
    pair: Any = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, None)
    frame, stored = pair
    if frame is None:
        return struct.pack("<dII", 0, 0, 0)
    # A masked value is one that the analysis will not get.
    masked = isinstance(frame, np.ma.MaskedArray)
    frame = np.ma.filled(frame.astype(np.float64), np.nan) if masked else np.asarray(frame)
    if frame.dtype.kind not in "buif" or frame.squeeze().shape != tuple(size for size in shape if size > 1):
        sys.exit(
            f"{name} gave {frame.dtype} {frame.shape}, but must give the decoded frame: numbers of {shape}"
        )
    is_count = stored is None or np.issubdtype(type(stored), np.number)
    size = float(stored or 0) if is_count else memoryview(stored).nbytes
    if not 0 <= size < np.inf:
        sys.exit(f"{name} gave {size} as the number of bytes")
    kind = frame.dtype.kind.replace("b", "u")
    width = min(frame.dtype.itemsize, 8)
    return struct.pack("<dII", size, ord(kind), width) + frame.astype(f"<{kind}{width}").tobytes()


def main(file: str, name: str, lengths: str, number_type: str) -> None:
    # The socket moves away from standard input, where a debugger or input() would read the frames.
    parent = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.path[0] = str(Path(file).resolve().parent)
    sys.argv = [file]
    function = runpy.run_path(file).get(name)
    if not callable(function):
        sys.exit(f"{file} has no function '{name}'")
    shape = tuple(int(length) for length in lengths.split(","))
    with parent, parent.makefile("rb") as frames:
        parent.sendall(b"\0")
        while frames.readinto((frame := np.empty(shape, number_type)).data) == frame.nbytes:
            parent.sendall(pack_answer(name, function(frame), shape))


if __name__ == "__main__":
    main(*sys.argv[1:])
