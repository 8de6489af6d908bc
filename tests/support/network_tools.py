"""Skips a test on a host without DPDK or a packet tool."""

import functools
import shutil

from conftest import unavailable
from rig import beamrig


@functools.cache
def dpdk_problem():
    done = beamrig("bench", cases="dpdk", events=8, backend="cpu", status=None)
    return done.stderr.strip() if "cannot load DPDK" in done.stderr else None


def need(*tools):
    for tool in tools:
        problem = dpdk_problem() if tool == "dpdk" else None if shutil.which(tool) else f"needs {tool}"
        if problem:
            unavailable("network", problem)
