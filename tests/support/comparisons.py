"""Frames for `beamrig compare`, and its results."""

import json

import numpy as np
from rig import beamrig

PHOTON = 10.0


def photon_frames(count=40, shape=(64, 96), seed=1):
    """Counts of photons, from dim on the left to bright on the right."""
    return np.random.default_rng(seed).poisson(np.linspace(0.5, 6, shape[-1]), (count, *shape))


def kev_frames(count=40, shape=(64, 96), seed=1):
    noise = np.random.default_rng(seed + 1).normal(0, 0.6, (count, *shape))
    return (photon_frames(count, shape, seed) * PHOTON + noise).astype("f4")


def rounded(frames, step):
    return (np.round(frames / step) * step).astype("f4")


def compare(folder, *words, status=0, **options):
    """Returns result.json."""
    out = folder / "verdict"
    done = beamrig("compare", *words, "--no-report", "--force", out=out, status=status, **options)
    result = json.loads((out / "result.json").read_text())
    assert done.stdout.splitlines()[-1].startswith("FAIL" if done.returncode else "PASS")
    assert result["verdict"] == ("fail" if done.returncode else "pass")
    return result


def refusal(folder, *words, **options):
    """The message with which it refuses its input, leaving no verdict."""
    message = beamrig("compare", *words, out=folder / "refused", status=2, **options).stderr
    assert not (folder / "refused/result.json").exists()
    return message


def values(result, *left_out):
    """The metrics that do not depend on the size of a file."""
    sizes = ("ratio", "bytes", "bits", *left_out)
    return {
        name: metric["value"]
        for name, metric in result["metrics"].items()
        if metric["value"] is not None and not any(s in name for s in sizes)
    }


def failed(result):
    return {name for name, metric in result["metrics"].items() if metric["verdict"] == "fail"}


def events(result):
    return {name: count for name, count in result["comparison"]["events"].items() if count}
