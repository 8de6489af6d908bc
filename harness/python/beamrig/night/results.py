"""What a night and `beamrig diff` read from a run's result.json, besides its figures."""

from __future__ import annotations

import re
from pathlib import Path

from beamrig.night.stored import Json

# The classes of failure, in the order in which they decide a run's exit status.
CAUSES = {"data": "wrong data", "host": "unfit host", "limit": "fidelity", "slow": "too slow"}
# A program brings these signals on itself. The others come from outside, as for lack of memory.
CRASH = re.compile(r"\bSIG(SEGV|BUS|ILL|FPE|ABRT|TRAP|SYS)\b")


def deciding_failure(result: Json) -> tuple[str, str] | None:
    """The cause and the message of the failure that gave the exit status. Early results have no classes."""
    for kind, cause in CAUSES.items():
        for failure in result.get("failures", []):
            if failure.get("class", "data") == kind:
                return "crash" if CRASH.search(failure["message"]) else cause, failure["message"]
    return None


def inputs_of(result: Json) -> dict[str, str]:
    """The hash of each file that the run read, by option and name, which outlast a move or an upgrade."""
    origin = result["provenance"]
    inputs: dict[str, str] = {}
    for file in origin.get("inputs") or []:
        # The scenario counts by its options. A very large file has no hash, but a replay's frames have one.
        if file["option"] != "scenario":
            name = f"{file['option']} {Path(file['path'] or '').name}"
            inputs[name] = inputs.get(name, "") + (file["xxh128"] or f"{file['bytes']} bytes")
    if not origin["synthetic"] and origin.get("frames_xxh128"):
        inputs["the replayed frames"] = origin["frames_xxh128"]
    return inputs
