"""Runs for the fidelity metrics' tests, and any decoded frames planted in their files."""

import functools
import json
import re
from pathlib import Path

import h5py
import numpy as np
import xtc
from rig import FIXTURES, beamrig, run

COARSE = Path(__file__).resolve().parents[1] / "data" / "coarse.yaml"
DEFAULT_SETS = sorted((FIXTURES / "limits").glob("*.yaml"))


def limits_file(folder, text, name="limits.yaml"):
    path = folder / name
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def default_gates():
    """Every default set's lines that always gate, by metric."""
    return dict(
        line
        for path in DEFAULT_SETS
        for line in re.findall(r"^  (\w+): (?!.*if-shown)(.*)", path.read_text(), re.M)
    )


def with_verdict(result, verdict):
    return {name for name, metric in result["metrics"].items() if metric["verdict"] == verdict}


class Recorded:
    """A finished run: `x` and `y` are its original and decoded frames."""

    def __init__(self, folder, status=0, **options):
        self.folder = folder
        self.result = run(folder, status=status, **{"detector": COARSE, "backend": "cpu", **options})
        self.metrics, self.curves = self.result["metrics"], self.result["fidelity"]["curves"]

    def golden(self, name):
        with h5py.File(self.folder / "golden.h5") as file:
            return file[name][()]

    def value(self, name):
        return self.metrics[name]["value"]

    @functools.cached_property
    def x(self):
        return self.golden("calibrated").astype(float)

    @functools.cached_property
    def y(self):
        beamrig("export", self.folder / "xtc", out=self.folder / "decoded.h5")
        with h5py.File(self.folder / "decoded.h5") as file:
            return file["entry/data/data"][()].astype(float)

    def verify(self, limits, status=None, folder="xtc", **options):
        path = self.folder / "verdict.json"
        golden = self.folder / "golden.h5"
        self.done = beamrig(
            "verify",
            self.folder / folder,
            golden=golden,
            limits=limits,
            json=path,
            force=True,
            status=status,
            **options,
        )
        return json.loads(path.read_text()) if self.done.returncode < 2 else None

    def verify_planted(self, decoded, limits, **options):
        """Of a run with codec `calib`: the verdict on a copy of its file that holds these frames."""
        datagrams = xtc.read(self.folder / "xtc" / xtc.FIRST_CHUNK)
        for event, frame in zip(xtc.events(datagrams), decoded, strict=True):
            for block, panel in zip(event.blocks, frame, strict=True):
                block.data[:] = np.float32(panel).tobytes()
        (self.folder / "planted" / "smalldata").mkdir(parents=True, exist_ok=True)
        xtc.write_stream(self.folder / "planted", datagrams)
        return self.verify(limits, folder="planted", **options)
