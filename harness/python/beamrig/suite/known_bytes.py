"""Inputs that are the same on every host, and the hashes of what the pipeline must make of them.

A stream can decode rightly and still not be ours, as after a worse prediction. The verifier cannot see that.
Scenes would not do as inputs, since their last bits depend on the host's mathematics library.
"""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FRAMES, PANELS, ROWS, COLS = 6, 2, 45, 139  # of the detector `odd`

# A deliberate change of a format changes its hash here: the failed test prints the new one.
RUNS: dict[str, tuple[dict[str, object], str]] = {
    "raw": ({"codec": "raw", "chunk_events": 4}, "bb1a030cc2d35c72"),
    "calib": ({"codec": "calib"}, "7802d687d8f3fdef"),
    "pack": ({"codec": "pack", "error_bound": 0.1}, "5db2f9d910804d7f"),
    "lc": ({"codec": "lc", "error_bound": 0.5}, "80e19adb614814f4"),
    "pfpl": ({"codec": "pfpl", "error_bound": 0.5}, "19ac0763bd64cf71"),
    "sleek": ({"codec": "sleek", "error_bound": 0.5}, "a0fd3944f62fc1f0"),
    "sz3": ({"codec": "sz3", "error_bound": 0.1}, "f2cb6989f864bd13"),
    "lossless": ({"codec": "lossless"}, "d4c7c5004a5c52e5"),
    "dither": ({"codec": "dither", "error_bound": 0.5}, "98d172dae29a29a2"),
    "photon": ({"codec": "photon", "photon_energy": 9.5}, "7da97f0fc63ba4e5"),
    "roibin": ({"codec": "roibin", "trigger": "peaks", "prescale": 4}, "9093976894132d4d"),
    "roibin-wide": (
        {"codec": "roibin", "roi_radius": 15, "peak_noise_floor": 0.5, "events": 60, "batch": 4},
        "22462f5b32568d17",
    ),
    "cnn": ({"codec": "pack", "trigger": "cnn", "prescale": 2}, "d56c35fe0b65941a"),
}
BARE_STREAM = "a82b73fa5ea4d5f2"


def drawn(purpose: str, *shape: int) -> NDArray[np.int64]:
    """Gives numbers from 0 to 255."""
    data = hashlib.shake_128(purpose.encode()).digest(int(np.prod(shape)))
    return np.frombuffer(data, np.uint8).astype(np.int64).reshape(shape)


def write_inputs(folder: Path) -> dict[str, Any]:
    """Writes frames of noise, with peaks of all ranges in every other one. Returns a run's options."""
    shape = (FRAMES, PANELS, ROWS, COLS)
    planes = (3, *shape[1:])
    pedestals = np.reshape([2400, 13400, 13900], (3, 1, 1, 1)) + drawn("pedestals", *planes)
    gains = np.reshape([40, -8, -0.5], (3, 1, 1, 1)) * (1 + drawn("gains", *planes) / 4096)
    words = pedestals[0] + drawn("noise", 4, *shape).sum(axis=0) // 12 - 42
    spots = (drawn("spots", *shape) == 0) & (np.arange(FRAMES) % 2 == 0).reshape(-1, 1, 1, 1)
    heights = drawn("heights", *shape)
    words += (spots + np.roll(spots, 1, axis=-1) + np.roll(spots, 1, axis=-2)) * (300 + 2 * heights)
    words = np.where(spots & (heights > 160), 1 << 14 | pedestals[1] - 2 * heights, words)
    words = np.where(spots & (heights > 220), 3 << 14 | pedestals[2] - heights, words)
    (folder / "constants").mkdir()
    np.save(folder / "constants" / "pedestals.npy", (pedestals + 0.25).astype("<f4"))
    np.save(folder / "constants" / "pixel_gain.npy", gains.astype("<f4"))
    np.save(folder / "frames.npy", words.astype("<u2"))
    return {"replay": folder / "frames.npy", "constants": folder / "constants"}


def digest(*paths: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]
