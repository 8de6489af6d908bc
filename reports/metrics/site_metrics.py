"""Runs a site's metrics for site.c. Arguments: PANELS,ROWS,COLS FILE FUNCTION [FILE FUNCTION ...]

Standard input is a socket. For each event it brings the original and the decoded frame and the valid pixels,
and takes two float64 for each function: its value and 1, or 0 and 0 where it gave None.
"""

import functools
import inspect
import math
import runpy
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Metric = Callable[[Any, Any, Any], Any]


@functools.cache
def load_file(file: str) -> dict[str, Any]:
    sys.path.insert(0, str(Path(file).resolve().parent))
    return runpy.run_path(file)


def load_metric(file: str, name: str) -> Metric:
    function = load_file(file).get(name)
    if not callable(function):
        sys.exit(f"{file} has no function '{name}'")
    if "valid" in inspect.signature(function).parameters:
        return lambda original, decoded, valid: function(original, decoded, valid=valid)
    return lambda original, decoded, _: function(original, decoded)


def main() -> None:
    shape = tuple(int(size) for size in sys.argv[1].split(","))
    metrics = [load_metric(*pair) for pair in zip(sys.argv[2::2], sys.argv[3::2])]
    pixels = math.prod(shape)
    with socket.socket(fileno=0) as parent, parent.makefile("rb") as events:
        parent.sendall(b"\0")
        while event := events.read(9 * pixels):
            # Read-only, so that no function changes what the next one sees.
            original, decoded = np.frombuffer(event, np.float32, 2 * pixels).reshape(2, *shape)
            valid = np.frombuffer(event, np.bool_, offset=8 * pixels).reshape(shape)
            values = [metric(original, decoded, valid) for metric in metrics]
            parent.sendall(
                np.array([(0, 0) if v is None else (float(v), 1) for v in values], np.float64).tobytes()
            )


if __name__ == "__main__":
    main()
