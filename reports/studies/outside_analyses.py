"""What a reduction does to each technique's result, as found by CrystFEL, pyFAI and scikit-beam.

Nothing here uses beamrig. Each analysis takes original and reduced frames in keV, and gives for each figure
of harm one number for each band of resolution or of q.
"""

import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import h5py
import numpy as np
from numpy.typing import NDArray
from pyFAI.detectors import Detector
from pyFAI.integrator.azimuthal import AzimuthalIntegrator
from skbeam.core.correlation import multi_tau_auto_corr

Frames = NDArray[np.float32]
Floats = NDArray[np.float64]
Harm = dict[str, list[float]]

PHOTON_KEV = 9.5
WAVELENGTH_M = 12.39842e-10 / PHOTON_KEV
PITCH_M = 100e-6


@dataclass(frozen=True)
class Exposure:
    """The beam meets the middle of a square panel. `folder` lasts from one study to the next."""

    folder: Path
    frames: Frames
    distance_m: float
    pumped: NDArray[np.bool_]
    monitor: Floats
    q: Floats  # NaN behind the beam stop

    def write_geometry(self) -> Path:
        size = self.frames.shape[-1]
        path = self.folder / "detector.geom"
        path.write_text(
            f"photon_energy = {PHOTON_KEV} keV\nclen = {self.distance_m} m\nres = {1 / PITCH_M}\n"
            "adu_per_eV = 0.001\ndata = /data\ndim0 = %\ndim1 = ss\ndim2 = fs\n"
            f"p/min_fs = 0\np/max_fs = {size - 1}\np/min_ss = 0\np/max_ss = {size - 1}\n"
            f"p/fs = x\np/ss = y\np/corner_x = {-size / 2}\np/corner_y = {-size / 2}\n"
        )
        return path


@dataclass(frozen=True)
class Limit:
    size: float
    either_sign: bool = False


class Analysis(Protocol):
    def harm(self, reduced: Frames) -> Harm: ...


def save_frames(path: Path, frames: Frames) -> None:
    with h5py.File(path, "w") as file:
        file["data"] = frames


def band_means(values: Floats, bands: int) -> Floats:
    return np.array([part.mean() for part in np.array_split(values, bands)])


LYSOZYME = """CrystFEL unit cell file version 1.0

lattice_type = tetragonal
unique_axis = c
centering = P
a = 79.15 A
b = 79.15 A
c = 36.28 A
al = 90 deg
be = 90 deg
ga = 90 deg
"""
CRYSTFEL_LIMITS = {
    "crystals lost": Limit(0.01),
    "Rsplit": Limit(0.05),
    "CC1/2": Limit(0.01),
    "strong I": Limit(0.01, either_sign=True),
    "weak I": Limit(0.02, either_sign=True),
    "variance of weak I": Limit(0.1),
}


@dataclass
class Integrated:
    crystals: int
    spots: dict[tuple[int, ...], tuple[float, float]]  # I and sigma, by event, h, k and l
    rsplit: float
    cc_half: float


class Crystfel:
    """The lattices are searched for once, in the original frames, since that is most of the cost. A reduced
    frame counts as indexed if it has enough peaks of its own, and the lattice explains them."""

    def __init__(self, exposure: Exposure) -> None:
        self.folder = exposure.folder
        exposure.write_geometry()
        (self.folder / "crystal.cell").write_text(LYSOZYME)
        (self.folder / "frames.lst").write_text("frames.h5\n")
        if not (self.folder / "lattices.txt").exists():
            self.find_lattices(exposure.frames)
        self.original = self.integrate(exposure.frames)

    def run(self, command: str) -> str:
        done = subprocess.run(
            shlex.split(command), cwd=self.folder, capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise RuntimeError(f"{command}\n{done.stderr}")
        return done.stderr

    def index(self, frames: Frames, options: str) -> dict[int, str]:
        """Gives the stream's chunk for each event that has a crystal."""
        save_frames(self.folder / "frames.h5", frames)
        self.run(
            "indexamajig -i frames.lst -o frames.stream -g detector.geom -p crystal.cell --peaks=peakfinder8 "
            f"--threshold={2 * PHOTON_KEV} --min-snr=5 --min-peaks=10 --int-radius=3,4,6 {options}"
        )
        (self.folder / "frames.h5").unlink()
        chunks = (self.folder / "frames.stream").read_text().split("\nEvent: //")[1:]
        assert len(chunks) == len(frames)
        return {int(chunk.split()[0]): chunk for chunk in chunks if "Begin crystal" in chunk}

    def find_lattices(self, frames: Frames) -> None:
        lines = []
        for event, chunk in self.index(frames, "--indexing=asdf --asdf-fast --no-retry").items():
            axes = " ".join(re.findall(r"^[abc]star = (.*) nm", chunk, re.M))
            shift = " ".join(re.findall(r"det_shift x = (\S+) y = (\S+)", chunk)[0])
            lines.append(f"frames.h5 //{event} {axes} {shift} tPc\n")
        (self.folder / "lattices.txt").write_text("".join(lines))

    def merge(self, events: list[int]) -> tuple[float, float]:
        """Gives Rsplit and CC1/2. An event is in the same half whatever the reduction."""
        if len(events) < 20:
            return np.inf, 0
        (self.folder / "halves.lst").write_text("".join(f"frames.h5 //{at} {at % 2}\n" for at in events))
        self.run(
            "partialator -i frames.stream -o merged.hkl -y 4/mmm --model=unity --iterations=1 "
            "--no-deltacchalf --no-logs --custom-split=halves.lst"
        )
        said = [
            self.run(f"compare_hkl merged-0.hkl merged-1.hkl -y 4/mmm -p crystal.cell -u --fom={figure}")
            for figure in ("Rsplit", "CC")
        ]
        rsplit, cc_half = (float(re.findall(r"Overall \w+ = (\S+)", text)[0]) for text in said)
        return rsplit / 100, cc_half

    def integrate(self, frames: Frames) -> Integrated:
        lattices = shlex.quote(str(self.folder.resolve() / "lattices.txt"))
        chunks = self.index(
            frames,
            f"--indexing=file --fromfile-input-file={lattices} --no-refine --no-retry "
            "--no-check-cell --fix-profile-radius=3e6",
        )
        row = re.compile(r"^ *(-?\d+) +(-?\d+) +(-?\d+) +(\S+) +(\S+) .* p$", re.M)
        spots = {
            (event, *map(int, found[:3])): (float(found[3]), float(found[4]))
            for event, chunk in chunks.items()
            for found in row.findall(chunk.partition("Reflections measured")[2])
        }
        return Integrated(len(chunks), spots, *self.merge(list(chunks)))

    def harm(self, reduced: Frames) -> Harm:
        before, after = self.original, self.integrate(reduced)
        harm = {
            "crystals lost": [1 - after.crystals / before.crystals],
            "Rsplit": [min(after.rsplit / before.rsplit - 1, 10)],
            "CC1/2": [before.cc_half - after.cc_half],
        }
        common = sorted(before.spots.keys() & after.spots.keys())
        if not common:
            return harm
        (x, sigma), (y, _) = (np.array([side.spots[key] for key in common]).T for side in (before, after))
        strong, weak = x > 10 * sigma, x < 3 * sigma
        return harm | {
            "strong I": [y[strong].sum() / x[strong].sum() - 1],
            "weak I": [y[weak].sum() / x[weak].sum() - 1],
            "variance of weak I": [np.mean(((y - x)[weak] / sigma[weak]) ** 2)],
        }


PYFAI_LIMITS = {
    "I(q)": Limit(0.001, either_sign=True),
    "variance of I(q)": Limit(0.1),
    "pump signal": Limit(0.01, either_sign=True),
}


class Pyfai:
    RINGS, BANDS = 48, 6

    def __init__(self, exposure: Exposure) -> None:
        self.exposure = exposure
        shape = exposure.frames.shape[1:]
        middle = shape[0] * PITCH_M / 2
        self.integrator = AzimuthalIntegrator(
            dist=exposure.distance_m,
            poni1=middle,
            poni2=middle,
            detector=Detector(PITCH_M, PITCH_M, max_shape=shape),
            wavelength=WAVELENGTH_M,
        )
        self.mask = np.isnan(exposure.q)
        self.original = self.profiles(exposure.frames)

    def profiles(self, frames: Frames) -> Floats:
        """Gives each shot's I(q), divided by its monitor."""
        results = (
            self.integrator.integrate1d_ng(frame, self.RINGS, mask=self.mask, method=("no", "csr", "cython"))
            for frame in frames
        )
        return np.array([result.intensity for result in results], np.float64) / self.exposure.monitor[:, None]

    def signal(self, profiles: Floats) -> Floats:
        pumped = self.exposure.pumped
        return np.asarray(profiles[pumped].mean(0) / profiles[~pumped].mean(0) - 1)

    def harm(self, reduced: Frames) -> Harm:
        x, y, idle = self.original, self.profiles(reduced), ~self.exposure.pumped
        return {
            "I(q)": list(band_means(y.mean(0) / x.mean(0) - 1, self.BANDS)),
            "variance of I(q)": list(band_means((y - x)[idle].var(0) / x[idle].var(0), self.BANDS)),
            "pump signal": [self.signal(y) @ self.signal(x) / (self.signal(x) @ self.signal(x)) - 1],
        }


SCIKIT_BEAM_LIMITS = {
    "photons": Limit(0.001, either_sign=True),
    "contrast": Limit(0.01, either_sign=True),
    "g2": Limit(0.01, either_sign=True),
}


class ScikitBeam:
    """Photons are counted pixel by pixel, on both sides alike."""

    RINGS, LEVELS, BUFFERS = 2, 2, 6

    def __init__(self, exposure: Exposure) -> None:
        q = exposure.q
        borders = np.nanquantile(q, np.linspace(0, 1, self.RINGS + 1)[:-1])
        self.labels = np.where(np.isnan(q), 0, np.digitize(q, borders))
        self.original = self.measure(exposure.frames)

    def measure(self, frames: Frames) -> tuple[Floats, Floats]:
        """Gives each ring's mean count, and g2 by lag and ring."""
        counts = np.maximum(np.floor(frames / PHOTON_KEV + 0.5), 0).astype(np.float64)
        g2, _ = multi_tau_auto_corr(self.LEVELS, self.BUFFERS, self.labels, counts)
        return np.array([counts[:, self.labels == ring + 1].mean() for ring in range(self.RINGS)]), g2

    def harm(self, reduced: Frames) -> Harm:
        (mean_x, x), (mean_y, y) = self.original, self.measure(reduced)
        return {
            "photons": list(mean_y / mean_x - 1),
            # At lag 0, g2 is 1 + contrast + 1 / mean.
            "contrast": list(y[0] - 1 / mean_y - (x[0] - 1 / mean_x)),
            "g2": list((y[1:] - x[1:]).mean(0) / (x[1] - 1)),
        }
