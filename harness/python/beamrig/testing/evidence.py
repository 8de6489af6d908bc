"""What a night keeps of a run: its summary, and of a failed one the offending frames."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

from beamrig.night.stored import Json

MOST_PANELS = 4
RING_RADIUS = 7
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
            # Golden data by recipe lacks the later frames. sample.h5 has the first wrong panel in any case.
            for name in ("raw", "calibrated") if frame < len(source["raw"]) else ():
                image = source[name][frame, panel]
                kept.create_dataset(f"event{event}/panel{panel}/{name}", data=image, compression="gzip")


def draw_difference(sample: Path, failures: list[Json], to: Path) -> None:
    """One pixel of the picture is one of the panel's. A ring marks the first wrong one."""
    import h5py
    import numpy as np
    from matplotlib import image

    with h5py.File(sample, "r") as file:
        expected, decoded = (file[name][...].astype(float) for name in ("expected", "decoded"))
        shown = file.attrs["event"], file.attrs["panel"]
    with np.errstate(invalid="ignore"):
        error = np.where(
            (expected == decoded) | np.isnan(expected) & np.isnan(decoded), 0, decoded - expected
        )
    finite = np.isfinite(error)
    share = np.where(finite, error, 0) / (np.abs(error[finite]).max(initial=0) or 1)
    colours = (
        np.stack([1 + share.clip(max=0), 1 - np.abs(share), 1 - share.clip(min=0)], -1) * finite[..., None]
    )
    for failure in failures:
        if "row" in failure and (failure["event"], failure["panel"]) == shown:
            rows, columns = np.indices(error.shape)
            colours[
                np.abs(np.hypot(rows - failure["row"], columns - failure["column"]) - RING_RADIUS) < 0.6
            ] = 0.2
            break
    image.imsave(to, colours)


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
        if any("row" in failure for failure in result["failures"]) and (to / "sample.h5").exists():
            draw_difference(to / "sample.h5", result["failures"], to / "difference.png")
