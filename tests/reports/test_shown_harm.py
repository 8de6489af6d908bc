"""A technique's gates fail the harm that its reported metrics show."""

import json

import numpy as np
import pytest
from rig import beamrig

PHOTON = 9.5
BEAM = {"photon_energy": PHOTON, "distance": 100, "beam_pixel": "32,32", "units": "keV"}


def judged(folder, original, reduced, **options):
    for name, photons in (("a", original), ("b", reduced)):
        np.save(folder / f"{name}.npy", (photons * PHOTON).astype("f4"))
    words = ["compare", folder / "a.npy", folder / "b.npy", "--no-report"]
    beamrig(*words, out=folder / "out", status=None, **BEAM, **options)
    metrics = json.loads((folder / "out/result.json").read_text())["metrics"]
    return {name: metric["verdict"] for name, metric in metrics.items()}


@pytest.mark.parametrize(("kept", "verdict"), [(0.6, "fail"), (1, "reported")])
def test_saxs_fails_a_shrunken_pump_signal(tmp_path, kept, verdict):
    pumped = np.arange(200) % 2
    np.save(tmp_path / "pump.npy", pumped)
    signal = 0.01 * pumped[:, None, None] * np.cos(np.hypot(*(np.indices((64, 64)) - 32)) / 5)
    photons = np.random.default_rng(1).poisson(400 * (1 + signal))
    reduced = photons * (1 + kept * signal) / (1 + signal)
    found = judged(tmp_path, photons, reduced, limits="saxs", pump=tmp_path / "pump.npy")
    assert found["difference_slope"] == verdict


@pytest.mark.parametrize(("kept", "verdict"), [(0, "fail"), (1, "reported")])
def test_sfx_fails_the_loss_of_weak_spots(tmp_path, kept, verdict):
    rng = np.random.default_rng(1)
    background = rng.poisson(0.5, (300, 64, 64))
    spots = 6 * (rng.random(background.shape) < 0.005)
    found = judged(tmp_path, background + spots, background + kept * spots, limits="sfx")
    assert found["intensity_bias"] == verdict
