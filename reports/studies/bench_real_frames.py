"""Runs `beamrig bench` on PSI's Jungfrau frames, repeated over 32 panels (docs/reference/performance.md).

Options that are not named here go to bench.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

PANEL = (512, 1024)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("bin", type=Path, help="the folder of the beamrig program")
    parser.add_argument("samples", type=Path, help="has mod5_raw?.bin and mod5_pedeG?.bin, at any depth")
    parser.add_argument("--panels", type=int, default=32)
    own, others = parser.parse_known_args()
    frames, pedestals = (
        sorted(own.samples.resolve().rglob(f"mod5_{kind}?.bin"), key=lambda path: path.name)
        for kind in ("raw", "pedeG")
    )
    if not frames or not pedestals:
        parser.error(f"{own.samples} lacks mod5_raw?.bin or mod5_pedeG?.bin")

    with tempfile.TemporaryDirectory() as name:
        replay, constants = Path(name) / "frames.npy", Path(name) / "constants"
        np.save(replay, [np.fromfile(path, "<u2").reshape(1, *PANEL) for path in frames])
        constants.mkdir()
        for panel in range(own.panels):
            for path in pedestals:
                (constants / f"s{panel:02}-{path.name}").symlink_to(path)
        source = ["--detector=jungfrau", f"--replay={replay}", f"--constants={constants}"]
        source += [f"--panels={own.panels}", "--photon-energy=12.4"]
        return subprocess.call([own.bin / "beamrig", "bench", *source, *others])


if __name__ == "__main__":
    sys.exit(main())
