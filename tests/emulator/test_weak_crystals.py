"""The scenes on which a reduction can hurt."""

import zlib

import numpy as np
import pytest
from golden_data import golden
from rig import FIXTURES, ROOT, run

COARSE = ROOT / "tests" / "data" / "coarse.yaml"


def reflections(folder, **options):
    """Gives the intensity and the resolution of each reflection that was seen, by its indices."""
    data = golden(folder, COARSE, events=40, hit_fraction=1, beam_pixel="60,75", distance=150, **options)
    h, k, layer, *values = (
        data[f"truth/spots/{name}"] for name in ("h", "k", "l", "intensity", "resolution")
    )
    indices = zip(h.tolist(), k.tolist(), layer.tolist(), strict=True)
    return dict(zip(indices, np.column_stack(values), strict=True))


def test_the_default_crystals_have_not_changed(tmp_path):
    assert zlib.crc32(golden(tmp_path, COARSE, events=4, hit_fraction=1)["raw"].tobytes()) == 189684961


def test_the_b_factor_sets_the_fall_with_resolution(tmp_path):
    plain, faded = reflections(tmp_path), reflections(tmp_path, b_factor=60)
    assert len(faded) > 1000
    for key, (intensity, resolution) in faded.items():
        assert intensity == pytest.approx(plain[key][0] * np.exp(-40 * resolution**2 / 2), rel=1e-5)


def test_friedel_mates_differ_and_the_rotations_of_422_hold(tmp_path):
    seen = {key: np.sqrt(value[0]) for key, value in reflections(tmp_path, anomalous=0.1, b_factor=0).items()}
    differences = {True: [], False: []}
    for (h, k, layer), amplitude in seen.items():
        for mate in (-k, h, layer), (k, h, -layer), (h, -k, -layer):
            assert seen.get(mate, amplitude) == amplitude
        if (-h, -k, -layer) in seen:
            differences[h * k * layer * (h * h - k * k) == 0].append(amplitude - seen[-h, -k, -layer])
    centric, acentric = differences[True], differences[False]
    assert len(centric) > 50 and not any(centric)
    assert len(acentric) > 150 and np.std(acentric) == pytest.approx(0.1, rel=0.15)


def test_the_outer_shell_of_the_weak_crystals_is_near_the_noise(tmp_path):
    scenario = FIXTURES / "scenarios" / "science" / "weak-crystals.yaml"
    shells = run(tmp_path / "out", scenario, events=20, codec="calib")["fidelity"]["curves"]["shells"]
    assert shells["i_over_sigma_original"][0] > 5
    assert 0.7 < shells["i_over_sigma_original"][-1] < 1.4
