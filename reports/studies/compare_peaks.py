"""Compares the peaks of `beamrig run` with those of pyFAI's peakfinder8 (docs/reference/performance.md).

Needs pyFAI, pyopencl, SciPy, h5py and an OpenCL driver; PoCL will do.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray
from pyFAI.opencl.peak_finder import OCL_PeakFinder
from scipy import ndimage, optimize, sparse, spatial

Floats = NDArray[np.float64]

BEAMRIG = Path(__file__).resolve().parents[2] / "build" / "bin" / "beamrig"
JUNGFRAU_PANEL = (512, 1024)
JUNGFRAU_GAINS = (41.0, -1.439, -0.1145)
SAME_PEAK_PIXELS = 2.5
NOISE_KEV = 10  # beamrig's default noise floor
SFX_EVENTS = 40


@dataclass
class Shot:
    """One panel of one event. Places are (peaks, 2): row and column."""

    image: Floats
    peaks: Floats
    spots: Floats | None  # the scene's truth


def places(table: h5py.Group, key: str, number: int) -> Floats:
    return np.asarray(np.column_stack([table["row"], table["col"]])[table[key][:] == number], np.float64)


def record(beamrig: Path, out: Path, *options: str | Path) -> list[Shot]:
    """Runs one panel. The prescale has every event written, with its peaks."""
    exported = out / "exported.h5"
    run = [
        "--trigger",
        "peaks",
        "--prescale",
        "1",
        "--golden-frames",
        "all",
        "--no-report",
        "--out",
        str(out),
    ]
    subprocess.run([beamrig, "run", *options, *run], check=True, stdout=subprocess.DEVNULL)
    subprocess.run([beamrig, "export", out / "xtc", "--out", exported], check=True, stdout=subprocess.DEVNULL)
    with h5py.File(exported) as found, h5py.File(out / "golden.h5") as golden:
        return [
            Shot(
                golden["calibrated"][frame, 0],
                places(found["entry/peaks"], "event", event),
                places(golden["truth/spots"], "frame", frame) if "scene" in golden.attrs else None,
            )
            for event, frame in enumerate(golden["events/frame"])
        ]


def record_jungfrau(beamrig: Path, folder: Path, frames: Path) -> list[Shot]:
    pedestals = [np.fromfile(frames / f"mod5_pedeG{plane}.bin", "<f4") for plane in range(3)]
    words = [np.fromfile(frames / f"mod5_raw{number}.bin", "<u2") for number in range(2)]
    path = folder / "jungfrau.h5"
    with h5py.File(path, "w") as file:
        file["data"] = np.reshape(words, (-1, *JUNGFRAU_PANEL))
        file["pedestals"] = np.reshape(pedestals, (-1, *JUNGFRAU_PANEL))
        file["pixel_gain"] = [np.full(JUNGFRAU_PANEL, gain) for gain in JUNGFRAU_GAINS]
    options = ["--detector", "jungfrau", "--replay", f"{path}:/data", "--constants", str(path)]
    return record(beamrig, folder / "jungfrau", *options)


def radii(shape: tuple[int, ...], centre: Floats) -> Floats:
    rows, cols = np.indices(shape)
    return np.asarray(np.hypot(rows - centre[0], cols - centre[1]))


def fit_beam_centre(image: Floats) -> Floats:
    """peakfinder8 needs one. This is the point about which the background is most nearly round."""
    step = 4
    background = ndimage.uniform_filter(np.minimum(image, np.percentile(image, 99)), 2 * step)[::step, ::step]

    def scatter(centre: Floats) -> float:
        rings = radii(background.shape, centre).astype(int).ravel()
        profile = np.bincount(rings, background.ravel()) / np.maximum(np.bincount(rings), 1)
        return float(np.std(background.ravel() - profile[rings]))

    bounds = [(-size, 2 * size) for size in background.shape]
    return np.asarray(step * optimize.direct(scatter, bounds, locally_biased=False).x)


def peakfinder8(shots: list[Shot], cutoffs: list[float]) -> Iterator[list[Floats]]:
    """Each shot's peaks, for each cutoff in turn. Rings are a pixel wide."""
    mean = np.mean([shot.image for shot in shots], axis=0)
    radius = radii(mean.shape, fit_beam_centre(mean))
    radius = (radius - radius.min()).astype(np.float32)
    rings = np.rint(radius).astype(np.int32).ravel()
    table = sparse.csr_matrix((np.ones(rings.size, np.float32), (rings, np.arange(rings.size))))
    finder = OCL_PeakFinder(
        (table.data, table.indices, table.indptr),
        rings.size,
        bin_centers=np.arange(table.shape[0], dtype=np.float32),
        radius=radius,
        block_size=32,  # the default is far slower on a CPU
    )
    for cutoff in cutoffs:
        found = (
            finder.peakfinder8(shot.image, error_model="azimuthal", noise=NOISE_KEV, cutoff_peak=cutoff)
            for shot in shots
        )
        yield [np.column_stack([peaks["pos0"], peaks["pos1"]]) for peaks in found]


def share_near(these: list[Floats], those: list[Floats]) -> str:
    near = sum(
        int((spatial.KDTree(others).query(own)[0] <= SAME_PEAK_PIXELS).sum())
        for own, others in zip(these, those, strict=True)
    )
    return f"{near / sum(map(len, these)):.1%}"


def compare(name: str, shots: list[Shot], cutoffs: list[float]) -> None:
    ours = [shot.peaks for shot in shots]
    truth = [shot.spots for shot in shots if shot.spots is not None]
    for cutoff, theirs in zip(cutoffs, peakfinder8(shots, cutoffs), strict=True):
        cells = [name, f"{cutoff:g}"]
        for own, others in (ours, theirs), (theirs, ours):
            real = share_near(own, truth) if truth else ""
            cells += [str(sum(map(len, own))), share_near(own, others), real]
        print("|", " | ".join(cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beamrig", type=Path, default=BEAMRIG)
    parser.add_argument(
        "--jungfrau", type=Path, metavar="DIR", help="holds mod5_raw*.bin and mod5_pedeG*.bin"
    )
    parser.add_argument("--cutoffs", type=float, nargs="+", default=[3, 4, 5], help="pyFAI's, in sigmas")
    arguments = parser.parse_args()

    print(
        "| Frames | Cutoff | beamrig's peaks | also pyFAI's | true | pyFAI's peaks | also beamrig's | true |"
    )
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shots = record(arguments.beamrig, folder / "sfx", "--events", str(SFX_EVENTS), "--hit-fraction", "1")
        compare(f"{SFX_EVENTS} `sfx` hits", shots, arguments.cutoffs)
        if arguments.jungfrau:
            shots = record_jungfrau(arguments.beamrig, folder, arguments.jungfrau)
            compare("2 real Jungfrau", shots, arguments.cutoffs)


if __name__ == "__main__":
    main()
