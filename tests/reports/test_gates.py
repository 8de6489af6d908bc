"""Every gate passes lossless data and fails a planted fault; and the known answers."""

import shutil

import numpy as np
import pytest
from conftest import unavailable
from fidelity_case import DEFAULT_SETS, Recorded, default_gates, limits_file, with_verdict
from golden_data import write_h5

SCENES = {
    "sfx": {"hit_fraction": 1},
    "saxs": {"scene": "saxs", "delays": 2},
    "strongly pumped": {"scene": "saxs", "pump_signal": 0.2},
    "unpumped": {"scene": "saxs", "pump_signal": 0},
    "speckle": {"scene": "speckle", "flux": 8},
    "bright speckle": {"scene": "speckle", "flux": 200},
}


def truncate(run):
    return np.floor(run.x / 6) * 6


def gain_error(run):
    return run.x * 1.01


def gain_error_when_pumped(run):
    return run.x * (1 + 0.01 * run.golden("truth/pumped"))[:, None, None, None]


def halve_the_pump_signal(run):
    pumped = run.golden("truth/pumped") > 0
    pulse = run.golden("truth/pulse_scale")[:, None, None, None]
    on, off = (run.x[shots].sum(axis=0) / pulse[shots].sum() for shots in (pumped, ~pumped))
    return run.x - (on - off) / 2 * pulse * pumped[:, None, None, None]


def shift(run):
    return np.roll(run.x, 1, axis=-1)


def swap_events(run):
    return run.x[np.arange(len(run.x)) ^ 1]


def drop_peaks(run):
    """Every fifth."""
    frames = run.x.copy()
    places = np.rint([run.golden(f"truth/spots/{key}")[::5] for key in ("frame", "row", "col")])
    for frame, row, col in np.int64(places.T):
        frames[frame, 0, max(row - 3, 0) : row + 4, max(col - 3, 0) : col + 4] = np.median(frames[frame])
    return frames


def bin_columns(run):
    return np.repeat(run.x.reshape(-1, 3).mean(axis=1), 3).reshape(run.x.shape)


def fixed_pattern(run):
    return run.x + np.random.default_rng(1).normal(0, 3, run.x.shape[1:])


def blank_the_outer_rings(run):
    q = run.golden("geometry/q")
    return np.where(q > np.nanquantile(q, 0.5), 0, run.x)


def lose_a_pixel(run):
    frames = run.x.copy()
    frames[5, 0, 6, 7] = np.nan
    return frames


def zero_a_pixel(run):
    frames = run.x.copy()
    frames[:, 0, 6, 7] = 0
    return frames


def add_noise(run):
    return run.x + np.random.default_rng(2).normal(0, 8, run.x.shape)


def flicker(run):
    """Each frame gets an offset that is far below a pixel's noise, but not below a ring's."""
    return run.x + np.random.default_rng(3).normal(0, 1.5, (len(run.x), 1, 1, 1))


def whole_photons(run):
    return np.rint(run.x / 9.5) * 9.5


# These are in no default set, but a user's own limits may name them.
OTHER_GATES = {
    **dict.fromkeys(
        ("autocorrelation_rows", "autocorrelation_columns", "autocorrelation_time"), (-0.05, 0.05)
    ),
    **dict.fromkeys(("difference_slope", "pixel_difference_slope"), (0.99, 1.01)),
    **dict.fromkeys(("photon_histogram_error", "centroid_bias", "sparse_contrast_error"), (-0.01, 0.01)),
    **dict.fromkeys(("cc_half_drop", "cc_true_drop", "lost_hits"), (-9, 0.01)),
    "noise_relative_error": (-9, 0.32),
    "variance_inflation": (0.98, 1.10),
    "mean_intensity_error": (-0.001, 0.001),
    "miscount_rate": (-9, 1e-4),
    "miscount_growth": (-9, 0.1),
    "frc": (0.95, 9),
    "frc_resolution_shift": (-1, 1),
    "bias_survival": (-9, 0.3),
    "false_difference": (-4, 4),
    "difference_bias": (-1, 1),
    "shot_change_loss": (-9, 0.01),
    "i_over_sigma_ratio": (0.95, 1.02),
    "rsplit_rise": (-9, 0.05),
    "cc_half_shell_drop": (-9, 0.03),
    "g2_rate_error": (-0.02, 0.02),
}
GATES = default_gates() | {
    name: f"{{min: {low}, max: {high}, optional: true}}" for name, (low, high) in OTHER_GATES.items()
}
OF_A_VETO = {"lost_hits", "lost_crystals", "lost_events"}

FAULTS = [
    ("sfx", add_noise, "extra_beam_time pixel_variance_growth noise_change"),
    ("sfx", gain_error, "intensity_bias"),
    ("sfx", shift, "signal_error detail_loss weak_spot_error"),
    ("saxs", zero_a_pixel, "pixel_bias"),
    ("saxs", flicker, "iq_shot_variance"),
    ("speckle", whole_photons, "droplet_shift"),
    ("speckle", truncate, "droplet_miscount droplet_total_error"),
    ("sfx", truncate, "max_error bound_violations mean_intensity_error noise_relative_error miscount_rate"),
    (
        "sfx",
        gain_error,
        "mean_intensity_error photon_total_error autocorrelation_rows autocorrelation_columns",
    ),
    ("sfx", shift, "centroid_rms centroid_bias peak_intensity_noise variance_inflation frc"),
    ("sfx", swap_events, "peak_precision i_over_sigma_ratio cc_half_drop cc_half_shell_drop cc_true_drop"),
    ("sfx", drop_peaks, "peak_recall peak_intensity_error rsplit_rise"),
    ("speckle", fixed_pattern, "autocorrelation_time pixel_bias_survival frc_resolution_shift"),
    ("sfx", lose_a_pixel, "nonfinite_changed"),
    ("saxs", truncate, "miscount_growth photon_histogram_error iq_error bias_survival"),
    ("saxs", gain_error, "iq_error bias_survival"),
    ("saxs", swap_events, "difference_slope pixel_difference_slope"),
    ("strongly pumped", halve_the_pump_signal, "shot_change_loss"),
    ("saxs", gain_error_when_pumped, "difference_bias"),
    ("unpumped", gain_error_when_pumped, "false_difference"),
    ("speckle", bin_columns, "contrast_error sparse_contrast_error"),
    ("bright speckle", blank_the_outer_rings, "contrast_error g2_error g2_rate_error"),
    ("bright speckle", swap_events, "g2_error g2_rate_error"),
]


@pytest.fixture(scope="module")
def lossless(tmp_path_factory):
    return {
        name: Recorded(tmp_path_factory.mktemp(name), events=64, codec="calib", **options)
        for name, options in SCENES.items()
    }


@pytest.fixture
def all_gates(tmp_path):
    return limits_file(tmp_path, "limits:\n" + "".join(f"  {k}: {v}\n" for k, v in GATES.items()))


def test_every_gate_has_a_fault():
    assert {gate for *_, gates in FAULTS for gate in gates.split()} | OF_A_VETO == set(GATES)


def test_every_gate_passes_lossless_data_by_its_value(lossless, all_gates):
    passed = set()
    for run in lossless.values():
        result = run.verify(all_gates, status=0)
        passed |= {name for name in with_verdict(result, "pass") if "reason" not in result["metrics"][name]}
    assert passed | OF_A_VETO == set(GATES)


@pytest.mark.parametrize(("scene", "fault", "gates"), FAULTS)
def test_gate_fails_its_fault(lossless, all_gates, scene, fault, gates):
    run = lossless[scene]
    result = run.verify_planted(fault(run), all_gates, status=1)
    assert set(gates.split()) <= with_verdict(result, "fail")
    assert result["fidelity"]["verdict"] == "fail"


@pytest.mark.parametrize("path", DEFAULT_SETS, ids=lambda path: path.stem)
def test_lossless_codec_passes_each_default_set_even_on_one_frame(tmp_path, path):
    scene = path.stem if path.stem in ("dark", "saxs", "speckle") else "sfx"
    run = Recorded(tmp_path, events=1, scene=scene, codec="lossless", limits=path.stem)
    assert run.result["fidelity"]["verdict"] == "pass"


@pytest.mark.parametrize(
    ("events", "pool", "threshold", "verdict"),
    [(299, 299, 1, "pass"), (400, 20, 1, "too_little_data"), (30, 30, 50, "fail")],
)
def test_veto_takes_299_distinct_hits_with_none_lost(tmp_path, events, pool, threshold, verdict):
    limits = limits_file(tmp_path, "gates-only: true\nlimits: {lost_hits: 0.01, lost_crystals: 0.01}")
    options = {
        "events": events,
        "pool": pool,
        "threshold": threshold,
        "hit_fraction": 1,
        "crystal_strength": 100,
    }
    run = Recorded(tmp_path / "run", status=int(verdict != "pass"), trigger="peaks", limits=limits, **options)
    assert run.metrics["lost_hits"]["verdict"] == run.metrics["lost_crystals"]["verdict"] == verdict


SPARSE_DETECTOR = """
name: sparse
rows: 256
cols: 256
word: {adc-bits: 16, range-bits: 0}
ranges: [{gain: 512, pedestal: 16384, gain-spread: 0, pedestal-spread: 0}]
"""


def sparse_kev(rng, noise, shape):
    """Photons of 10 keV, 0.1 to the pixel and unshared, with Gaussian read noise."""
    return np.float32(10 * rng.poisson(0.1, shape) + noise * rng.standard_normal(shape))


def sparse_run(folder, noise, frames=32, **options):
    """32 frames are 2 Mpx. More are other stretches of the same values, which are slow to draw."""
    rng, pixels = np.random.default_rng(3), 256 * 256
    words = np.uint16(np.rint(16384 + 512 * sparse_kev(rng, noise, 32 * pixels)))
    starts = np.linspace(0, 31 * pixels, frames, dtype=int)
    replay = write_h5(
        folder / "sparse.h5", frames=[words[at : at + pixels].reshape(256, 256) for at in starts]
    )
    detector = limits_file(folder, SPARSE_DETECTOR, "sparse.yaml")
    ones = np.ones((1, 1, 256, 256), "f4")
    options["constants"] = write_h5(folder / "constants.h5", pedestals=16384 * ones, pixel_gain=512 * ones)
    return Recorded(folder / "run", detector=detector, replay=replay, photon_energy=10, **options)


def mean_intensity_limits(folder, first_line):
    return limits_file(folder, f"{first_line}\nlimits: {{mean_intensity_error: 0.001}}", "mean.yaml")


def known_answers(result):
    lag_1 = result["fidelity"]["curves"]["autocorrelation"]["rows"][0]
    return (
        result["metrics"]["mean_intensity_error"]["value"],
        lag_1,
        result["metrics"]["miscount_rate"]["value"],
    )


@pytest.mark.parametrize(
    ("noise", "bound", "ratio", "intensity", "within", "miscounts"),
    [(0.5, 3, 38, 0.16, 0.005, 0), (3, 3, 13.5, 0.003, 0.004, 0.104), (0.5, 0.5, 9.8, 0, 0.0005, 0)],
)
def test_known_answers_of_lc(tmp_path, noise, bound, ratio, intensity, within, miscounts):
    run = sparse_run(tmp_path, noise, codec="lc", error_bound=bound)
    assert known_answers(run.result) == (
        pytest.approx(intensity, abs=within),
        pytest.approx(0, abs=0.005),
        pytest.approx(miscounts, abs=0.005 if miscounts else 1e-5),
    )
    assert 2 * run.result["event_ratio"] == pytest.approx(ratio, rel=0.03)
    assert run.value("bound_violations") == 0
    if miscounts:
        # With negative counts allowed, noise crosses a threshold on both sides of 0.
        assert np.mean(np.rint(run.x / 10) != np.rint(run.y / 10)) == pytest.approx(0.20, abs=0.01)


def test_known_answer_of_upstreams_sz3(tmp_path):
    try:
        from pysz import sz, szConfig, szErrorBoundMode
    except ImportError as problem:
        unavailable("pysz", str(problem))
    run = sparse_run(tmp_path, 0.5, codec="calib")
    config = szConfig()
    config.errorBoundMode, config.absErrorBound = szErrorBoundMode.ABS, 3

    def round_trip(kev):
        image = np.float32(kev).reshape(2048, 1024)
        stream, ratio = sz.compress(image, config)
        assert ratio == pytest.approx(28, rel=0.03)
        decoded = sz.decompress(stream, np.float32, image.shape)[0]
        return decoded, decoded.sum(dtype=float) / image.sum(dtype=float) - 1

    decoded, intensity = round_trip(run.x)
    result = run.verify_planted(
        decoded.reshape(run.x.shape), mean_intensity_limits(tmp_path, "extends: general")
    )
    assert known_answers(result) == (
        pytest.approx(intensity, rel=1e-5),
        pytest.approx(0.30, abs=0.03),
        pytest.approx(0, abs=1e-5),
    )
    # A few pixels on SZ3's coarsest grid set the bias of all, so it scatters from one image to the next.
    others = [round_trip(sparse_kev(np.random.default_rng(seed), 0.5, run.x.size))[1] for seed in range(5)]
    assert np.mean(others) < -0.02
    assert np.mean(others) == pytest.approx(-0.15, abs=3 * np.std(others, ddof=1))
    assert result["metrics"]["max_error"]["value"] <= 3
    assert result["metrics"]["mean_intensity_error"]["verdict"] == "fail"


@pytest.mark.parametrize(
    ("codec", "frames", "verdict"),
    [("lc", 32, "fail"), ("dither", 16, "too_little_data"), ("dither", 1536, "pass")],
)
def test_dither_passes_the_gate_that_lc_fails_given_enough_frames(tmp_path, codec, frames, verdict):
    limits = mean_intensity_limits(tmp_path, "gates-only: true")
    run = sparse_run(
        tmp_path, 0.5, frames, codec=codec, error_bound=3, limits=limits, status=int(verdict != "pass")
    )
    metric = run.metrics["mean_intensity_error"]
    shutil.rmtree(tmp_path)
    assert metric["verdict"] == verdict
    assert [(f["check"], f["metric"]) for f in run.result["failures"]] == [
        ("limits", "mean_intensity_error")
    ] * (verdict != "pass")
    if codec == "dither":
        assert metric["uncertainty"] == pytest.approx(3 / np.sqrt(3 * frames * 256**2), rel=0.4)
