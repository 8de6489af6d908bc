"""Replays small files through `beamrig golden`, and says what became of them."""

import json
from typing import NamedTuple

import numpy as np
from golden_data import golden, refusal

SHAPE = (8, 12)
COUNTS = np.random.default_rng(3).integers(1, 9, (6, *SHAPE))
KEV = np.float32(COUNTS * 2.5)
WORDS = np.uint16(1000 + 10 * COUNTS)
BAD = np.random.default_rng(4).random(SHAPE) < 0.2


class Replayed(NamedTuple):
    data: dict
    report: dict

    @property
    def kev(self):
        return self.data["calibrated"].squeeze(1)

    @property
    def words(self):
        return self.data["raw"].squeeze(1)

    @property
    def bad(self):
        return self.data["constants/mask"].squeeze() == 0

    @property
    def events(self):
        return self.data["source/event"].tolist()

    @property
    def cautions(self):
        return " ".join(self.report["cautions"])

    def gives(self, kev):
        return self.kev.shape == kev.shape and np.allclose(self.kev, kev * ~self.bad, atol=0.06)


def small_detector(folder):
    """One range, which holds 0 to 1500 keV in steps of 0.1."""
    path = folder / "small.yaml"
    path.write_text("name: small\nrows: 8\ncols: 12\nranges:\n  - {gain: 10, pedestal: 1000}\n")
    return path


def replayed(folder, place="f.h5", detector=None, **options):
    data = golden(folder, detector or small_detector(folder), replay=folder / place, **options)
    return Replayed(data, json.loads(data["@replay_report"]))


def refused(folder, place="f.h5", detector=None, **options):
    return refusal(folder, detector or small_detector(folder), replay=folder / place, **options)


def crystfel_geometry(folder, *before, after=(), beam=("photon_energy = 9000", "clen = 0.1")):
    """Two panels, the upper and the lower half of the image, side by side around the beam."""
    lines = [*beam, "res = 10000", *before]
    for name, top, left in ("a", 0, -12), ("b", 4, 0):
        keys = {"min_fs": 0, "max_fs": 11, "min_ss": top, "max_ss": top + 3, "fs": "x", "ss": "y"}
        lines += [
            f"{name}/{key} = {value}" for key, value in (keys | {"corner_x": left, "corner_y": -2}).items()
        ]
    (folder / "g.geom").write_text("\n".join([*lines, *after]) + "\n")
    return folder / "g.geom"
