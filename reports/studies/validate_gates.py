"""Sets the gates' verdicts beside outside analyses of the same frames (docs/reference/performance.md).

Needs CrystFEL on PATH, pyFAI, scikit-beam and h5py. The outside results are kept in the work folder
under a hash of the frames, so after a change to the gates only their verdicts are made again.
"""

import argparse
import hashlib
import json
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import outside_analyses as outside
from outside_analyses import PHOTON_KEV, Exposure, Frames, Harm, Limit

BEAMRIG = Path(__file__).resolve().parents[2] / "build" / "bin" / "beamrig"
DETECTOR = """name: study
rows: {size}
cols: {size}
pitch-um: 100
ranges:
  - {{gain: 20, pedestal: 1000, noise: 10, switch-kev: 600}}
  - {{gain: 0.2, pedestal: 1000, noise: 1}}
"""


@dataclass(frozen=True)
class Technique:
    size: int
    distance_mm: float
    frames: int
    scene: str
    analysis: Callable[[Exposure], outside.Analysis]
    limits: dict[str, Limit]


TECHNIQUES = {
    "sfx": Technique(
        384,
        40,
        100,
        "--hit-fraction 1 --crystal-strength 0.3 --b-factor 60",
        outside.Crystfel,
        outside.CRYSTFEL_LIMITS,
    ),
    "saxs": Technique(128, 15, 600, "--flux 0.1 --pump-signal 0.05", outside.Pyfai, outside.PYFAI_LIMITS),
    "speckle": Technique(96, 120, 600, "--flux 30", outside.ScikitBeam, outside.SCIKIT_BEAM_LIMITS),
}


def digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def bin_2x2(frames: Frames) -> Frames:
    count, rows, cols = frames.shape
    means = frames.reshape(count, rows // 2, 2, cols // 2, 2).mean((2, 4))
    return np.asarray(means.repeat(2, 1).repeat(2, 2))


def clip_weak_spots(frames: Frames) -> Frames:
    """Clips pixels at 3 sigmas above their tile's mean, but spares the tiles that have one at 8."""
    count, rows, cols = frames.shape
    tiles = frames.reshape(count, rows // 16, 16, cols // 16, 16)
    mean = tiles.mean((2, 4), keepdims=True)
    sigma = np.sqrt(PHOTON_KEV * np.maximum(mean, PHOTON_KEV / 2))
    has_peak = tiles.max((2, 4), keepdims=True) > mean + 8 * sigma
    return np.asarray(np.where(has_peak, tiles, np.minimum(tiles, mean + 3 * sigma)).reshape(frames.shape))


# A reduction is one of beamrig's codecs with its bound in keV or its extra beam time, or one of these.
OTHERS: dict[str, Callable[[Frames], Any]] = {
    "whole photons": lambda x: np.maximum(np.rint(x / PHOTON_KEV), 0) * PHOTON_KEV,
    "zero below 1.5 photons": lambda x: np.where(x < 1.5 * PHOTON_KEV, 0, x),
    "2 x 2 bins": bin_2x2,
    "clipped off the peaks": clip_weak_spots,
    "3% of gain": lambda x: x * 1.03,
}
REDUCTIONS = [
    *(f"pack {bound}" for bound in (0.03, 0.3, 1, 3)),
    *(f"dither {bound}" for bound in (0.5, 2, 5, 7, 25)),
    *(f"sz3 {bound}" for bound in (0.2, 3)),
    "photon 10%",
    *OTHERS,
]


class Trial:
    """One technique and seed."""

    def __init__(self, beamrig: Path, work: Path, name: str, seed: int) -> None:
        self.beamrig, self.name, self.seed, self.technique = beamrig, name, seed, TECHNIQUES[name]
        settings = (
            self.technique.size,
            self.technique.distance_mm,
            self.technique.frames,
            self.technique.scene,
        )
        self.folder = work / f"{name}-{seed}-{digest(repr(settings).encode())}"
        self.folder.mkdir(parents=True, exist_ok=True)

    def run(self, words: str, statuses: tuple[int, ...] = (0,)) -> None:
        command = [str(self.beamrig), *words.split()]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        if done.returncode not in statuses:
            sys.exit(f"beamrig {words}\n{done.stdout}{done.stderr}")

    def expose(self) -> None:
        technique, middle = self.technique, (self.technique.size - 1) / 2
        (self.folder / "detector.yaml").write_text(DETECTOR.format(size=technique.size))
        self.run(
            f"run --scene {self.name} {technique.scene} --seed {self.seed} --detector detector.yaml "
            f"--distance {technique.distance_mm} --beam-pixel {middle},{middle} --events {technique.frames} "
            f"--pool {technique.frames} --codec raw --sink hash --threads 1 --no-report --force --out run "
            "--golden-frames all"
        )
        with (
            h5py.File(self.folder / "run/golden.h5") as golden,
            h5py.File(self.folder / "new.h5", "w") as file,
        ):
            file["data"], file["q"] = golden["calibrated"][:, 0], golden["geometry/q"][0]
            file["pumped"], file["monitor"] = golden["truth/pumped"][:], golden["truth/pulse_scale"][:]
        (self.folder / "run/golden.h5").unlink()
        (self.folder / "new.h5").rename(self.folder / "original.h5")

    @cached_property
    def exposure(self) -> Exposure:
        if not (self.folder / "original.h5").exists():
            self.expose()
        with h5py.File(self.folder / "original.h5") as file:
            frames, pumped, monitor, q = (file[name][:] for name in ("data", "pumped", "monitor", "q"))
        return Exposure(self.folder, frames, self.technique.distance_mm / 1000, pumped > 0, monitor, q)

    @cached_property
    def analysis(self) -> outside.Analysis:
        return self.technique.analysis(self.exposure)

    def reduce(self, reduction: str) -> Frames:
        frames = self.exposure.frames
        if reduction in OTHERS:
            return np.asarray(OTHERS[reduction](frames), np.float32)
        codec, value = reduction.split()
        setting = f"--photon-energy {PHOTON_KEV} --extra-beam-time" if codec == "photon" else "--error-bound"
        frames.tofile(self.folder / "in.f32")
        for words in f"encode in.f32 stream --columns {self.technique.size}", "decode stream out.f32":
            self.run(f"codec {words} --codec {codec} {setting} {value} --backend cpu --force")
        reduced = np.fromfile(self.folder / "out.f32", np.float32).reshape(frames.shape)
        for name in "in.f32", "stream", "out.f32":
            (self.folder / name).unlink()
        return reduced

    def judge(self, reduced: Frames) -> dict[str, Any]:
        outside.save_frames(self.folder / "reduced.h5", reduced)
        geometry = self.exposure.write_geometry().name
        shots = "--pump original.h5:/pumped --monitor original.h5:/monitor" if self.name == "saxs" else ""
        self.run(
            f"compare original.h5:/data reduced.h5:/data --limits {self.name} {shots} --units keV "
            f"--geometry {geometry} --threads 1 --no-report --force --out compared",
            statuses=(0, 1),
        )
        (self.folder / "reduced.h5").unlink()
        result = json.loads((self.folder / "compared/result.json").read_text())
        verdict = result["fidelity"]["verdict"]
        gates = {
            name: gate["value"] for name, gate in result["metrics"].items() if gate["verdict"] == verdict
        }
        return {"verdict": verdict, "gates": gates}

    def measure(self, reduction: str, judges: str | None) -> dict[str, Any]:
        """`judges` identifies the gates; without it only the outside analysis is made."""
        path = self.folder / f"{reduction}.json"
        known: dict[str, Any] = json.loads(path.read_text()) if path.exists() else {}
        if known and judges in (None, known.get("judges")):
            return known
        reduced = self.reduce(reduction)
        frames_hash = digest(reduced.data)
        if known.get("frames") != frames_hash:
            known = {"frames": frames_hash, "harm": self.analysis.harm(reduced)}
        if judges:
            known |= self.judge(reduced) | {"judges": judges}
        path.write_text(json.dumps(known))
        return known


def worst_harm(harms: list[Harm], limits: dict[str, Limit]) -> tuple[float, str]:
    """Finds the figure and band whose mean over the seeds is the largest multiple of its limit."""
    found = []
    for name, limit in limits.items():
        values = np.array([harm[name] for harm in harms if name in harm])
        for band in values.T:
            mean, error = band.mean(), band.std() / np.sqrt(max(len(band) - 1, 1))
            size = (abs(mean) if limit.either_sign else mean) / limit.size
            found.append((size, f"{name} {100 * mean:+.3g} ± {100 * error:.2g}%"))
    return max(found)


def print_table(
    name: str, results: dict[str, list[dict[str, Any]]], tally: Counter[tuple[bool, str]]
) -> None:
    print(
        f"\n| `{name}` | Worst outside figure | Times its limit | Pass | Undecided | Fail | Most often by |"
    )
    print("|---" * 7 + "|")
    limits = TECHNIQUES[name].limits
    rows = [(*worst_harm([one["harm"] for one in seeds], limits), key) for key, seeds in results.items()]
    for size, figure, reduction in sorted(rows):
        verdicts = Counter(one.get("verdict", "") for one in results[reduction])
        tally.update({(size > 1, verdict): count for verdict, count in verdicts.items()})
        counts = [verdicts["pass"], verdicts["too_little_data"], verdicts["fail"]]
        gates = Counter(
            gate
            for one in results[reduction]
            if one.get("verdict") != "pass"
            for gate in one.get("gates", ())
        )
        cells = [
            reduction,
            figure,
            f"**{size:.3g}**" if size > 1 else f"{size:.2f}",
            *(str(count or "") for count in counts),
            ", ".join(f"`{gate}`" for gate, _ in gates.most_common(2)),
        ]
        print("|", " | ".join(cells), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="keeps the frames and the results")
    parser.add_argument("--beamrig", type=Path, default=BEAMRIG)
    parser.add_argument("--techniques", nargs="+", choices=TECHNIQUES, default=list(TECHNIQUES))
    parser.add_argument("--reductions", nargs="+", default=REDUCTIONS, help="as 'pack 3'")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3, 4, 5])
    parser.add_argument("--outside-only", action="store_true", help="do not ask the gates")
    arguments = parser.parse_args()
    beamrig = arguments.beamrig.resolve()
    parts = [beamrig, *sorted((beamrig.parents[1] / "share/beamrig/limits").iterdir())]
    judges = None if arguments.outside_only else digest(b"".join(map(Path.read_bytes, parts)))

    tally: Counter[tuple[bool, str]] = Counter()
    for name in arguments.techniques:
        results: dict[str, list[dict[str, Any]]] = {reduction: [] for reduction in arguments.reductions}
        for seed in arguments.seeds:
            trial = Trial(beamrig, arguments.work, name, seed)
            for reduction, seeds in results.items():
                seeds.append(trial.measure(reduction, judges))
        print_table(name, results, tally)
    print("\n| Outside | Pass | Undecided | Fail |\n|---|---|---|---|")
    for harmful, title in (False, "harmless"), (True, "harmful"):
        counts = (str(tally[harmful, verdict]) for verdict in ("pass", "too_little_data", "fail"))
        print("|", " | ".join([title, *counts]), "|")
    harmless = sum(count for (harmful, _), count in tally.items() if not harmful)
    return int(tally[True, "pass"] > 0 or 20 * tally[False, "fail"] > harmless)


if __name__ == "__main__":
    sys.exit(main())
