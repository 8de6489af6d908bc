"""What a night keeps of a run: its summary, and of a failed one the offending frames."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

from beamrig.night.stored import Json

MOST_PANELS = 4
# A rerun gives the recording again, unless the failure was a race. So a small one stays.
LARGEST_KEPT_RECORDING = 16 << 20


def cut_out_frames(golden: Path, failures: list[Json], to: Path) -> None:
    import h5py

    named = [(failure["event"], failure.get("panel", 0)) for failure in failures if "event" in failure]
    if not named:
        return
    with h5py.File(golden, "r") as source, h5py.File(to, "w") as kept:
        for event, panel in list(dict.fromkeys(named))[:MOST_PANELS]:
            frame = source["events/frame"][event]
            for name in ("raw", "calibrated"):
                image = source[name][frame, panel]
                kept.create_dataset(f"event{event}/panel{panel}/{name}", data=image, compression="gzip")


def keep(run: Path, result: Json | None, failed: bool, to: Path) -> None:
    if not (run / "scenario.yaml").exists():
        return
    to.mkdir(parents=True)
    shutil.copy(run / "scenario.yaml", to)
    if result:
        if "fidelity" in result and not failed:
            result = result | {"fidelity": result["fidelity"] | {"curves": {}}}
        (to / "result.json").write_text(json.dumps(result))
    if not failed:
        return
    wrong_data = bool(result and any(failure["class"] in ("data", "limit") for failure in result["failures"]))
    for name in ("logs", "sample.h5", "xtc", "hash") if wrong_data else ("logs",):
        size = sum(path.stat().st_size for path in (run / name).rglob("*"))
        if (run / name).exists() and (name == "logs" or size <= LARGEST_KEPT_RECORDING):
            shutil.move(run / name, to)
    if result and wrong_data:
        cut_out_frames(run / "golden.h5", result["failures"], to / "frames.h5")
