"""What a test may need of its host. A lack skips it, or with --require fails it."""

import os
import re
import tempfile
from typing import NoReturn

import pytest

from beamrig.testing.host import run_beamrig
from beamrig.testing.scenario import Options, flags

UNFIT_HOST = 4
# The smallest run that uses each, and what it says where that is absent. One that is merely broken fails.
PROBES: dict[str, tuple[Options, str]] = {
    "gpu": ({"backend": "cuda"}, "no CUDA device"),
    "dpdk": ({"link": "dpdk", "detector": "jungfrau"}, "cannot load DPDK"),
    "mpi": ({"ranks": "2", "panels": "2"}, "cannot run mpirun|has no MPI|cannot load MPI"),
    "cufile": ({"sink": "cufile", "backend": "auto"}, "--sink cufile cannot"),
}
NEEDS = (*PROBES, "card", "baseline")


def fail(cause: str, message: str) -> NoReturn:
    """The night reads the cause back from the brackets."""
    raise pytest.fail.Exception(f"[{cause}] {message}", pytrace=False) from None


def is_real(card: str) -> bool:
    return card.startswith("/")


def needs_of(options: Options) -> list[str]:
    uses = {
        "gpu": options.get("backend") == "cuda",
        "dpdk": options.get("link") == "dpdk",
        "mpi": options.get("ranks", "1") != "1",
        "cufile": options.get("sink") == "cufile",
        "card": is_real(options.get("card", "")),
    }
    return [need for need, used in uses.items() if used]


def probe(need: str) -> str:
    """Why the host lacks it, or nothing."""
    options, lack = PROBES[need]
    with tempfile.TemporaryDirectory(prefix="beamrig-probe-") as folder:
        words = flags(**{"backend": "cpu", **options}, scene="dark", events=1, no_report=True, out=folder)
        done = run_beamrig("run", *words)
    said = re.search(f"(?:{lack}).*", done.stderr)
    return said[0] if said and done.returncode == UNFIT_HOST else ""


def absent_cards(cards: str) -> str:
    """`cards` as --card takes them: a list, each perhaps with its lanes after a colon."""
    if not is_real(cards):
        return "give one with --card /dev/datadev_N"
    for card in cards.split(","):
        # Opened, since `beamrig card exec` serves a device that no folder lists.
        try:
            os.close(os.open(card.partition(":")[0], os.O_RDWR))
        except OSError as problem:
            return f"{problem.filename}: {problem.strerror}"
    return ""
