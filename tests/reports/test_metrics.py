"""The fidelity metrics' numbers against scikit-image, SciPy, pyFAI and NumPy."""

import importlib
import os

import h5py
import numpy as np
import pytest
from comparisons import compare, kev_frames, rounded
from conftest import unavailable
from fidelity_case import Recorded, limits_file, with_verdict
from golden_data import TINY, golden, write_h5
from rig import beamrig, run

PHOTON = 9.5


def library(name):
    os.environ["PYFAI_OPENCL"] = "0"
    try:
        return importlib.import_module(name)
    except ImportError as problem:
        return unavailable("peers", str(problem))


def close(expected, rel=1e-6):
    return pytest.approx(expected, rel=rel, abs=1e-9)


def photons(kev):
    return np.maximum(np.floor(kev / PHOTON + 0.5), 0)


@pytest.fixture(scope="module")
def sfx(tmp_path_factory):
    return Recorded(tmp_path_factory.mktemp("sfx"), events=40, hit_fraction=1, error_bound=5)


@pytest.fixture(scope="module")
def saxs(tmp_path_factory):
    return Recorded(
        tmp_path_factory.mktemp("saxs"),
        events=24,
        scene="saxs",
        delays=2,
        panels=2,
        codec="lc",
        error_bound=8,
    )


@pytest.fixture(scope="module")
def speckle(tmp_path_factory):
    return Recorded(tmp_path_factory.mktemp("speckle"), events=48, scene="speckle", flux=100, error_bound=2)


def test_pointwise_metrics_match_scikit_image(sfx):
    skimage, x, y = library("skimage.metrics"), sfx.x, sfx.y
    assert sfx.value("rmse") ** 2 == close(skimage.mean_squared_error(x, y))
    assert sfx.value("nrmse") == close(skimage.normalized_root_mse(x, y, normalization="min-max"))
    assert sfx.value("psnr") == close(skimage.peak_signal_noise_ratio(x, y, data_range=np.ptp(x)))
    similarity = [
        skimage.structural_similarity(a, b, data_range=np.ptp(a))
        for a, b in zip(x[:, 0], y[:, 0], strict=True)
    ]
    assert 1 - sfx.value("ssim") == close(1 - np.mean(similarity), 1e-4)


def test_pointwise_metrics_match_scipy(sfx):
    stats, signal, error = library("scipy.stats"), library("scipy.signal"), sfx.y - sfx.x
    assert sfx.value("max_error") == np.abs(error).max()
    assert sfx.value("bias") == close(error.mean(), 1e-5)
    assert 1 - sfx.value("pearson") == close(1 - stats.pearsonr(sfx.x.ravel(), sfx.y.ravel())[0])
    distance = stats.kstest(error.ravel(), "uniform", (-5, 10)).statistic
    assert sfx.value("error_uniformity") == pytest.approx(distance, abs=1e-3) != 0
    assert sfx.curves["error_histogram"]["counts"] == pytest.approx(
        np.histogram(error, 64, (-5, 5))[0], abs=2
    )
    centred = error[:, 0] - error.mean()
    products = signal.correlate(centred, centred, method="fft")
    for axis, name in enumerate(("time", "columns", "rows")):
        length = centred.shape[axis]
        line = np.moveaxis(products, axis, -1)[tuple(n - 1 for n in np.delete(centred.shape, axis))]
        expected = line[length : length + 8] / (error.size * (1 - np.arange(1, 9) / length)) / error.var()
        assert sfx.curves["autocorrelation"][name] == close(list(expected), 1e-4)
        assert abs(sfx.value(f"autocorrelation_{name}")) == close(np.abs(expected).max(), 1e-4)


def test_worst_frame_and_splits(saxs):
    error = saxs.y - saxs.x
    rmse = np.sqrt((error**2).mean(axis=(2, 3)))
    fidelity = saxs.result["fidelity"]
    place = np.unravel_index(rmse.argmax(), rmse.shape)
    assert fidelity["worst_frame"] == {"event": place[0], "panel": place[1], "rmse": close(rmse.max())}
    with h5py.File(saxs.folder / "sample.h5") as sample:
        assert np.array_equal(sample["worst/original"], saxs.x[place])
        assert np.array_equal(sample["worst/decoded"], saxs.y[place])
    classes = {
        "panel": np.broadcast_to(np.arange(2)[:, None, None], error.shape),
        "gain_range": saxs.golden("raw") >> 14,
        "photons": np.digitize(photons(saxs.x), [1, 2, 10]),
    }
    for name, of_pixel in classes.items():
        parts = [error[of_pixel == label] for label in np.unique(of_pixel)]
        assert len(parts) > 1
        assert [(row["pixels"], row["bias"]) for row in fidelity["splits"][name]] == [
            (part.size, close(part.mean(), 1e-4)) for part in parts
        ]


def expected_signal(run):
    pulse, pump = (run.golden(f"truth/{name}_scale")[:, None, None, None] for name in ("pulse", "pump"))
    return PHOTON * pulse * run.golden("truth/mean") * (1 + pump * run.golden("truth/pump_change"))


def noise_variance(run):
    return np.array([0.5, 5])[run.golden("raw") >> 14] ** 2 + PHOTON * expected_signal(run)


def test_noise_and_photon_counting_match_numpy(saxs):
    x, y, truth, drawn = saxs.x, saxs.y, expected_signal(saxs), saxs.golden("truth/photons")
    assert saxs.value("noise_relative_error") == close(np.sqrt(np.mean((y - x) ** 2 / noise_variance(saxs))))
    assert saxs.value("variance_inflation") == close(np.var(y - truth) / np.var(x - truth))
    assert saxs.value("original_rmse") == close(np.sqrt(np.mean((x - truth) ** 2)))
    assert saxs.value("decoded_bias") == close(np.mean(y - truth), 1e-3)
    before, after = photons(x), photons(y)
    assert saxs.value("miscount_rate") == close(np.mean(before != after))
    wrong = [np.sum((counted != drawn) & (drawn < 255)) for counted in (before, after)]
    assert saxs.value("miscount_growth") == close(wrong[1] / wrong[0] - 1)
    assert saxs.value("photon_total_error") == close(after.sum() / before.sum() - 1)
    assert saxs.value("photon_histogram_error") in [
        close(np.sum(after == k) / np.sum(before == k) - 1) for k in range(4)
    ]


def test_photon_histogram_is_poissons_and_dither_inflates_the_variance_as_it_should(tmp_path):
    sparse = Recorded(tmp_path, events=16, hit_fraction=0, codec="dither", error_bound=2)
    mean = sparse.golden("truth/pulse_scale")[:, None, None, None] * sparse.golden("truth/mean")
    shares = [library("scipy.stats").poisson.pmf(k, mean).mean() for k in range(4)]
    assert sparse.curves["photon_histogram"]["original"][:4] == pytest.approx(shares, abs=0.004)
    added = 2**2 / 3 / np.mean(0.5**2 + PHOTON**2 * mean)
    assert sparse.value("variance_inflation") - 1 == pytest.approx(added, rel=0.15)


def ring_of_pixel(run):
    """-1 behind the beam stop."""
    q = run.golden("geometry/q")
    return np.where(np.isfinite(q), np.digitize(q, run.curves["iq"]["q_low"][1:]), -1)


def ring_sums(run, frames):
    """(frames, rings)"""
    ring = ring_of_pixel(run).ravel() + 1
    return np.array([np.bincount(ring, frame.ravel())[1:] for frame in frames])


def test_iq_matches_pyfai_with_its_own_geometry_and_corrections(sfx):
    azimuthal, detectors = library("pyFAI.integrator.azimuthal"), library("pyFAI.detectors")
    (first_x, first_y), pitch, curve = sfx.golden("geometry/first_pixel")[0] / 1e3, 500e-6, sfx.curves["iq"]
    integrator = azimuthal.AzimuthalIntegrator(
        dist=0.12,
        poni1=pitch / 2 - first_y,
        poni2=pitch / 2 - first_x,
        detector=detectors.Detector(pitch, pitch, max_shape=sfx.x.shape[2:]),
        wavelength=12.39842e-10 / PHOTON,
    )
    low, high = curve["q_low"][0], curve["q_high"][-1]
    starts = np.rint(64 * (np.array(curve["q_low"]) - low) / (high - low)).astype(int)
    for name, frames in (("original", sfx.x), ("decoded", sfx.y)):
        theirs = integrator.integrate1d_ng(
            frames.mean(axis=0)[0],
            64,
            unit="q_A^-1",
            radial_range=(low - 1e-6, high + 1e-6),
            polarization_factor=1,
            method=("no", "histogram", "cython"),
        )
        assert list(np.add.reduceat(theirs.count, starts)) == curve["pixels"]
        joined = np.add.reduceat(theirs.sum_signal, starts) / np.add.reduceat(
            theirs.sum_normalization, starts
        )
        assert curve[name] == close(joined, 1e-5)
    assert min(curve["pixels"]) >= sum(curve["pixels"]) / 128


def test_iq_error_and_survival_match_numpy(saxs, tmp_path):
    frames, counting_variance = len(saxs.x), 0.5**2 + PHOTON * saxs.x
    error, variance = ring_sums(saxs, saxs.y - saxs.x), ring_sums(saxs, counting_variance).sum(axis=0)
    tolerance = np.maximum(1e-3 * ring_sums(saxs, saxs.x).sum(axis=0), 0.3 * np.sqrt(variance))
    curve, (kind, number) = saxs.curves["iq"], saxs.metrics["iq_error"]["where"].split()
    assert np.divide(curve["difference"], curve["tolerance"]) == close(error.sum(axis=0) / tolerance, 1e-4)
    zone = np.floor(
        8 * (np.array(curve["q"]) - curve["q_low"][0]) / (curve["q_high"][-1] - curve["q_low"][0])
    )
    part = {"ring": np.arange(len(zone)), "zone": zone}[kind] == int(number) - 1
    allowed = max(1e-3 * ring_sums(saxs, saxs.x)[:, part].sum(), 0.3 * np.sqrt(variance[part].sum()))
    assert saxs.value("iq_error") == close(error[:, part].sum() / allowed, 1e-5)
    read = ring_sums(saxs, np.full_like(saxs.x, 0.5**2)).sum(axis=0)
    lenient = saxs.verify(limits_file(tmp_path, "limits: {iq_shot_variance: 9}"))["metrics"]
    assert lenient["iq_shot_variance"]["value"] == close(
        np.mean((frames * error.var(axis=0, ddof=1) - read) / variance), 1e-4
    )
    in_noise = error / np.sqrt(variance / frames)
    at_one, at_all = np.mean(in_noise**2), np.mean(in_noise.mean(axis=0) ** 2)
    _, floor = np.polyfit([1, 1 / frames], [at_one, at_all], 1)
    assert saxs.value("bias_survival") == close(np.sqrt(floor * frames), 1e-4)
    assert saxs.curves["survival"]["rms"][3] == close(
        np.sqrt(np.mean(in_noise.reshape(3, 8, -1).mean(axis=1) ** 2)), 1e-4
    )
    per_pixel = (saxs.y - saxs.x) / np.sqrt(
        0.5**2 + PHOTON * np.maximum(saxs.x.mean(axis=0), PHOTON / frames)
    )
    _, floor = np.polyfit([1, 1 / frames], [np.mean(per_pixel**2), np.mean(per_pixel.mean(axis=0) ** 2)], 1)
    assert saxs.value("pixel_bias_survival") == close(np.sqrt(floor * frames), 1e-4)


def test_difference_signals_match_scipy(saxs):
    linregress = library("scipy.stats").linregress
    pumped, pulse, delay = (
        saxs.golden("truth/pumped") > 0,
        saxs.golden("truth/pulse_scale").astype(float),
        saxs.golden("truth/delay"),
    )

    def mean(frames, chosen):
        return frames[chosen].sum(axis=0) / pulse[chosen].sum()

    rings = [ring_sums(saxs, frames) for frames in (saxs.x, saxs.y)]
    after = mean(rings[1], pumped) / mean(rings[1], ~pumped) - 1
    assert saxs.curves["difference"]["decoded"] == close(after)
    off = rings[0][~pumped]
    read = 0.5**2 * np.array(saxs.curves["iq"]["pixels"])
    variance = (read + PHOTON * np.maximum(off, 0)).sum(axis=0)
    apart = saxs.metrics["difference_slope"]["where"] == "each delay apart"
    squares = products = free = 0
    for shots in [pumped & (delay == one) for one in np.unique(delay[pumped])] if apart else [pumped]:
        weights = off.sum(axis=0) ** 2 / variance / (1 + pulse[~pumped].sum() / pulse[shots].sum())
        curves = [mean(sums, shots) / mean(sums, ~pumped) - 1 for sums in rings]
        covariance = np.cov(curves, aweights=weights, ddof=0) * weights.sum()
        squares, products = squares + covariance[0, 0], products + covariance[0, 1]
        free += (len(off) * read / variance).sum()
    assert saxs.value("difference_slope") == close(
        (products + np.clip(squares - products, 0, free)) / squares
    )
    metric = saxs.metrics["pixel_difference_slope"]
    chosen = pumped & (delay == int(metric["where"].split()[1]) - 1)
    fit = linregress(*((mean(frames, chosen) - mean(frames, ~pumped)).ravel() for frames in (saxs.x, saxs.y)))
    assert (metric["value"], metric["uncertainty"]) == close((fit.slope, fit.stderr))


def integrate(frame, row, col):
    """Intensity and sigma; None within 4 pixels of an edge."""
    if not (4 <= row < frame.shape[0] - 4 and 4 <= col < frame.shape[1] - 4):
        return None
    top, left = max(row - 7, 0), max(col - 7, 0)
    patch = frame[top : row + 8, left : col + 8]
    rows, cols = np.indices(patch.shape)
    distance = np.hypot(rows + top - row, cols + left - col)
    disc, ring = patch[distance <= 4], patch[(distance >= 5) & (distance <= 7)]
    intensity = disc.sum() - disc.size * ring.mean()
    return intensity, np.sqrt(
        PHOTON * max(intensity, 0) + disc.size * ring.var() * (1 + disc.size / ring.size)
    )


WHOLE_KEV_DETECTOR = """
name: whole
rows: 120
cols: 150
word: {adc-bits: 16, range-bits: 0}
ranges: [{gain: 1, pedestal: 100, gain-spread: 0, pedestal-spread: 0}]
"""


def pipeline_peaks(folder, frames):
    """(event, row, col, snr) as the pipeline's finder lists them in frames of whole keV."""
    detector = limits_file(folder, WHOLE_KEV_DETECTOR, "detector.yaml")
    replay = write_h5(folder / "frames.h5", frames=np.uint16(frames + 100))
    run(
        folder / "peaks",
        detector=detector,
        replay=replay,
        trigger="peaks",
        prescale=1,
        codec="calib",
        force=True,
    )
    beamrig("export", folder / "peaks" / "xtc", out=folder / "peaks.h5", force=True)
    with h5py.File(folder / "peaks.h5") as file:
        return (
            np.transpose([file[f"entry/peaks/{name}"] for name in ("event", "row", "col", "snr")]),
            detector,
            replay,
        )


def test_peaks_match_scipys_assignment(sfx, tmp_path):
    x = np.rint(sfx.x[:12]).clip(0, 60000)
    y = np.rint(np.roll(x, 1, axis=-1) / 2 + x / 2 + np.random.default_rng(2).normal(0, 12, x.shape)).clip(
        0, 60000
    )
    after, *_ = pipeline_peaks(tmp_path, y)
    before, detector, replay = pipeline_peaks(tmp_path, x)
    blobs, count = library("scipy.ndimage").label(
        x[:, 0] > 1000, np.pad(np.ones((1, 3, 3)), [(1, 1), (0, 0), (0, 0)])
    )
    assert len(set(blobs[tuple(np.int64(before[:, :3]).T)]) - {0}) >= 0.9 * count > 10
    ones = np.ones((1, *x.shape[1:]))
    constants = write_h5(tmp_path / "constants.h5", pedestals=100 * ones, pixel_gain=ones)
    lossless = Recorded(
        tmp_path / "run",
        detector=detector,
        replay=replay,
        constants=constants,
        codec="calib",
        photon_energy=PHOTON,
    )
    result = lossless.verify_planted(y, "sfx")
    apart = np.linalg.norm((before[:, None, :3] - after[:, :3]) * [100, 1, 1], axis=-1)
    pairs = np.transpose(library("scipy.optimize").linear_sum_assignment(np.where(apart <= 2, apart, 1e6)))
    pairs = pairs[apart[tuple(pairs.T)] <= 2]
    for name, peaks, matched in (("recall", before, pairs[:, 0]), ("precision", after, pairs[:, 1])):
        found, strong = np.isin(np.arange(len(peaks)), matched), peaks[:, 3] >= 9
        assert result["metrics"][f"peak_{name}"]["value"] == close(found[strong].mean())
        assert result["metrics"][f"weak_peak_{name}"]["value"] == close(found[~strong].mean())
    assert result["metrics"]["weak_peak_recall"]["value"] < 0.9
    integrals = [
        [integrate(side[event, 0], row, col) for side in (x, y)]
        for event, row, col in np.int64(before[:, :3])
    ]
    (i_x, sigma), (i_y, _) = np.array([pair for pair in integrals if pair[0]]).transpose(1, 2, 0)
    assert result["metrics"]["peak_intensity_noise"]["value"] == close(
        np.sqrt(np.mean(((i_y - i_x) / sigma) ** 2))
    )
    deciles, order = result["fidelity"]["curves"]["peak_intensity"], np.argsort(i_x)
    parts = np.split(order[(i_x >= 3 * sigma)[order]], np.int64(np.cumsum(deciles["peaks"])[:-1]))
    assert len(parts) == 10
    assert deciles["error"] == close([i_y[part].sum() / i_x[part].sum() - 1 for part in parts])
    assert result["metrics"]["centroid_bias"]["where"] == "along a row"


def merged_halves(run, frames):
    """(reflections, 2) intensities, NaN where unseen; and each reflection's resolution and truth."""
    keys = ("frame", "row", "col", "h", "k", "l", "partiality", "resolution", "intensity")
    crystal, sums = run.golden("truth/crystal_scale").astype(float), {}
    for frame, row, col, *indices, partiality, resolution, truth in zip(
        *(run.golden(f"truth/spots/{key}") for key in keys), strict=True
    ):
        found = partiality >= 0.1 and integrate(frames[frame, 0], round(row), round(col))
        if found:
            key = (*sorted(np.abs(indices[:2]), reverse=True), abs(indices[2]))
            scale = crystal[frame] * partiality
            sums.setdefault(key, (np.zeros((2, 2)), resolution, truth))[0][:, frame % 2] += (
                scale * found[0],
                scale**2,
            )
    with np.errstate(invalid="ignore"):
        rows = [
            (*(s[0] / s[1]), s[0].sum() / s[1].sum(), truth)
            for _, (s, _, truth) in sorted(sums.items(), key=lambda item: (item[1][1], item[0]))
        ]
    return np.array(rows)


def half_set_figures(merged):
    first, second = merged[~np.isnan(merged).any(axis=1), :2].T
    return np.sqrt(2) * np.abs(first - second).sum() / (first + second).sum(), library(
        "scipy.stats"
    ).pearsonr(first, second)[0]


def test_merging_matches_scipy(sfx):
    before, after = merged_halves(sfx, sfx.x), merged_halves(sfx, sfx.y)
    (rsplit_x, cc_x), (rsplit_y, cc_y) = half_set_figures(before), half_set_figures(after)
    assert (sfx.value("rsplit"), sfx.value("cc_half")) == close((rsplit_y, cc_y))
    assert sfx.value("cc_star") == close(np.sqrt(2 * cc_y / (1 + cc_y)))
    assert sfx.value("rsplit_rise") == close(rsplit_y / rsplit_x - 1)
    assert sfx.value("cc_half_drop") == close(cc_x - cc_y)
    assert sfx.value("cc_true") == close(np.corrcoef(after[:, 2:].T)[0, 1])
    shell = np.arange(len(after)) * 10 // len(after)
    shells = np.array([half_set_figures(after[shell == index]) for index in range(6)])
    assert sfx.curves["shells"]["rsplit_decoded"][:6] == close(shells[:, 0])
    assert sfx.curves["shells"]["cc_half_decoded"][:6] == close(shells[:, 1])


def test_veto_matches_scipy_and_only_written_frames_are_measured(tmp_path):
    vetoed = Recorded(tmp_path, events=60, hit_fraction=0.5, trigger="peaks", threshold=25)
    counts, ledger = vetoed.result["trigger"], vetoed.result["ledger"]
    assert 0 < counts["hits_lost"] < counts["hits"]
    for name, count, of in (
        ("lost_hits", counts["hits_lost"], counts["hits"]),
        ("kept_share", ledger["written"], 60),
        ("false_keeps", counts["blanks_kept"], counts["blanks"]),
    ):
        interval = library("scipy.stats").binomtest(count, of).proportion_ci(0.9)
        assert (vetoed.value(name), *vetoed.metrics[name]["interval"]) == close((count / of, *interval))
    for curve in (vetoed.curves["veto_by_spots"], vetoed.curves["veto_by_pulse"]):
        assert (sum(curve["hits"]), sum(curve["lost"])) == (counts["hits"], counts["hits_lost"])
    assert vetoed.result["fidelity"]["frames"] == ledger["written"]
    assert vetoed.value("ratio") == close(vetoed.result["ratio"])
    assert vetoed.value("ratio_float32_without_veto") == close(
        2 * vetoed.result["ratio"] * ledger["written"] / 60
    )


def test_contrast_is_that_of_scipys_negative_binomial(tmp_path):
    modes, limits = 4, limits_file(tmp_path, "limits: {contrast_error: 1, sparse_contrast_error: 1}")
    lossless = Recorded(tmp_path / "run", events=64, scene="speckle", codec="calib", flux=0.1)
    poisson = np.random.default_rng(1).poisson(0.08, lossless.x.shape)
    drawn = library("scipy.stats").nbinom.rvs(modes, modes / (modes + 2), size=poisson.shape, random_state=1)
    assert lossless.verify_planted(PHOTON * drawn, limits)["fidelity"]["curves"]["contrast"][
        "decoded"
    ] == pytest.approx([1 / modes] * 8, abs=0.02)
    with h5py.File(lossless.folder / "golden.h5", "r+") as file:
        file["calibrated"][...] = PHOTON * poisson
    drawn = library("scipy.stats").nbinom.rvs(1, 1 / 1.08, size=poisson.shape, random_state=1)
    metric = lossless.verify_planted(PHOTON * drawn, limits)["metrics"]["sparse_contrast_error"]
    assert metric["value"] == pytest.approx(1, abs=4 * metric["uncertainty"])
    assert metric["uncertainty"] < 0.15


@pytest.mark.parametrize("removes_noise", [False, True])
def test_droplets_match_scipy(tmp_path, removes_noise):
    """At this photon energy the values that may go end at a quarter of a photon."""
    codec, photon = "lc" if removes_noise else "dither", 6
    run = Recorded(
        tmp_path, events=4, scene="speckle", flux=3, codec=codec, error_bound=2, photon_energy=photon
    )
    ndimage, x, y = library("scipy.ndimage"), run.x[:, 0], run.y[:, 0]
    seeds = (x == ndimage.maximum_filter(x, (1, 3, 3))) & (x >= np.float32(0.2 * photon))
    charges = [ndimage.correlate(side.astype(float), np.ones((1, 3, 3))) for side in (x, y)]
    new = (y.astype("f4") - x.astype("f4") >= np.float32(0.2 * photon)) & (charges[0] < 0.2 * photon)
    # Decoded values tie, and the first of equal neighbours is the maximum.
    earlier = (np.arange(9) < 4).reshape(1, 3, 3)
    new &= (y == ndimage.maximum_filter(y, (1, 3, 3))) & (y > ndimage.maximum_filter(y, footprint=earlier))
    for chosen in (seeds, new):
        chosen[:, [0, -1]] = chosen[..., [0, -1]] = False
    invented = np.maximum(np.floor(charges[1][new] / photon + 0.5), 0).sum()
    if removes_noise:
        x = np.where(x < photon / 4, np.clip(y, np.minimum(x, 0), np.maximum(x, 0)), x)
    kernels = (np.ones((3, 3)), *(np.indices((3, 3)) - 1))
    before, after = (np.array([ndimage.correlate(side, k[None])[seeds] for k in kernels]) for side in (x, y))
    counts = np.floor(np.array([before[0], after[0]]) / photon + 0.5)
    lit = counts[0] > 0
    assert run.value("droplet_miscount") == close(
        (np.abs(counts[1] - counts[0])[lit].sum() + invented) / counts[0][lit].sum()
    )
    before, after = (side[:, lit & (counts[1] > 0)] for side in (before, after))
    shifts = after[1:] / after[0] - before[1:] / before[0]
    assert run.value("droplet_shift") == close(np.sqrt((shifts**2).sum(axis=0).mean()))


def test_g2_matches_numpy_and_its_fit_scipy_and_the_scene(speckle):
    curve, ring = speckle.curves["g2"], ring_of_pixel(speckle)
    counts = photons(speckle.y) / speckle.golden("truth/pulse_scale")[:, None, None, None]
    pixels = np.array(speckle.curves["iq"]["pixels"])
    band_of_ring = 8 * (2 * np.cumsum(pixels) - pixels) // (2 * pixels.sum() + 1)
    for band in (0, 5):
        rings = [counts[:, ring == index] for index in np.flatnonzero(band_of_ring == band)]
        g2 = [
            sum(np.sum(n[lag:] * n[:-lag]) for n in rings)
            / sum(n[lag:].sum() * n[:-lag].mean() for n in rings)
            for lag in curve["lag"]
        ]
        assert curve["decoded"][band] == close(g2)
        (_, rate), _ = library("scipy.optimize").curve_fit(
            lambda lag, beta, rate: 1 + beta * np.exp(-2 * rate * lag), curve["lag"], g2, (0.3, 0.1)
        )
        assert curve["rate_decoded"][band] == close(rate, 1e-4)
    assert np.mean(curve["rate_original"]) == pytest.approx(0.1, rel=0.1)
    assert np.mean(speckle.curves["contrast"]["original"]) == pytest.approx(1 / 3, rel=0.1)


def test_g2_matches_numpy_where_rings_are_sparse_in_some_shots(tmp_path):
    run = Recorded(tmp_path, events=24, scene="speckle", flux=11, codec="calib")
    counts, ring = photons(run.y) / run.golden("truth/pulse_scale")[:, None, None, None], ring_of_pixel(run)
    pixels = np.array(run.curves["iq"]["pixels"])
    rings = [
        counts[:, ring == index]
        for index in np.flatnonzero(2 * np.cumsum(pixels) - pixels < pixels.sum() / 4)
    ]
    products = sum(np.sum(n[1:] * n[:-1]) for n in rings)
    assert run.curves["g2"]["decoded"][0][0] == close(
        products / sum(n[1:].sum() * n[:-1].mean() for n in rings)
    )


def ring_correlation(first, second):
    rows, cols = (np.fft.fftfreq(size) for size in first.shape[-2:])
    ring = np.int64(64 * np.hypot(rows[:, None], cols) + 1e-9)
    ring[0, 0] = 32
    a, b = np.fft.fft2(first), np.fft.fft2(second)
    ab, aa, bb = (
        np.bincount(ring.ravel(), (u * v.conj()).real.reshape(-1, ring.size).sum(axis=0))[:32]
        for u, v in ((a, b), (a, a), (b, b))
    )
    return ab / np.sqrt(aa * bb)


def test_fourier_ring_correlation_matches_numpy(saxs):
    curve = saxs.curves["frc"]
    assert 1 - np.array(curve["correlation"]) == close(1 - ring_correlation(saxs.x, saxs.y), 1e-2)
    assert saxs.value("frc") == close(ring_correlation(saxs.x, saxs.y).min())
    assert curve["half_set_decoded"] == close(
        ring_correlation(saxs.y[::2].sum(axis=0), saxs.y[1::2].sum(axis=0)), 1e-5
    )


@pytest.mark.parametrize("shape", [(75, 99), (67, 2 * 103), (2 * 37, 101)], ids=str)
def test_fourier_ring_correlation_holds_for_odd_sizes_and_large_prime_factors(tmp_path, shape):
    original = kev_frames(2, shape)
    reduced = rounded(original, 40)
    np.save(tmp_path / "x.npy", original)
    np.save(tmp_path / "y.npy", reduced)
    limits = limits_file(tmp_path, "limits: {frc: 0.1}")
    result = compare(tmp_path, tmp_path / "x.npy", tmp_path / "y.npy", limits=limits, status=None)
    expected = ring_correlation(np.float64(original), np.float64(reduced))
    assert result["fidelity"]["curves"]["frc"]["correlation"] == close(expected, 1e-4)


@pytest.mark.parametrize(("events", "block", "margin"), [(5, 1, 6.62), (20, 1, 3), (100, 2, 3), (160, 4, 3)])
def test_uncertainty_is_the_jackknifes_over_blocks_of_frames(tmp_path, events, block, margin):
    tiny = Recorded(tmp_path, detector=TINY, events=events)
    x, y = (frames.reshape(events // block, -1).sum(axis=1) for frames in (tiny.x, tiny.y))
    without = (y.sum() - y) / (x.sum() - x) - 1
    metric = tiny.metrics["mean_intensity_error"]
    assert metric["value"] == close(y.sum() / x.sum() - 1, 1e-4)
    assert metric["uncertainty"] == close(without.std() * np.sqrt(len(without) - 1), 1e-4)
    assert metric["interval"] == close(
        [metric["value"] + side * margin * metric["uncertainty"] for side in (-1, 1)]
    )


def test_repeated_frames_count_once_and_threads_change_nothing(tmp_path):
    options = {"detector": TINY, "panels": 3, "hit_fraction": 1}
    once = Recorded(tmp_path / "once", events=6, threads=1, **options)
    pooled = Recorded(tmp_path / "pooled", events=40, pool=6, threads=5, **options)
    for each in (once, pooled):
        each.metrics = {name: metric for name, metric in each.metrics.items() if metric["group"] != "size"}
    assert (pooled.metrics, pooled.result["fidelity"]) == (once.metrics, once.result["fidelity"])


def test_masked_and_nan_pixels_are_left_out(tmp_path):
    constants = {
        name: golden(tmp_path, events=1)[f"constants/{name}"] for name in ("pedestals", "pixel_gain")
    }
    constants["pedestals"][:, 0, 30] = np.nan
    mask = np.ones(constants["pedestals"].shape[1:], np.uint8)
    mask[0, :10] = 0
    path = write_h5(tmp_path / "constants.h5", mask=mask, **constants)
    masked = Recorded(tmp_path / "run", detector=TINY, events=4, constants=path, codec="dither")
    valid = np.isfinite(masked.x) & (mask == 1)
    assert np.isnan(masked.x).any()
    assert masked.value("rmse") == close(np.sqrt(np.mean((masked.y - masked.x)[valid] ** 2)))
    assert masked.value("mean_intensity_error") == close(
        masked.y[valid].sum() / masked.x[valid].sum() - 1, 1e-4
    )
    assert masked.result["fidelity"]["splits"]["panel"][0]["pixels"] == valid.sum()
    assert masked.value("nonfinite_changed") == 0
    assert None not in [masked.value(name) for name in ("ssim", "frc", "iq_error", "autocorrelation_time")]


def test_roibin_is_measured_against_the_original_and_bound_in_its_boxes(tmp_path):
    binned = Recorded(tmp_path, events=4, hit_fraction=1, codec="roibin")
    assert binned.value("max_error") == np.abs(binned.y - binned.x).max() > 3
    assert (binned.metrics["max_error"]["verdict"], binned.metrics["bound_violations"]["verdict"]) == (
        "reported",
        "pass",
    )
    assert binned.value("variance_inflation") < 0.98


def test_real_frames_say_what_a_replay_lacks(samples, tmp_path):
    words = [
        np.fromfile(samples / "frames" / f"mod5_raw{n}.bin", np.uint16).reshape(512, 1024) for n in range(2)
    ]
    real = Recorded(
        tmp_path / "run", detector="jungfrau", replay=write_h5(tmp_path / "real.h5", frames=words)
    )
    assert real.value("variance_inflation") == close(
        np.var(np.diff(real.y, axis=0)) / np.var(np.diff(real.x, axis=0)), 1e-3
    )
    lacking = {name: real.metrics[name] for name in with_verdict(real.result, "not_applicable")}
    assert all(metric["value"] is None and metric["reason"] for metric in lacking.values())
    assert "--photon-energy" in lacking["miscount_rate"]["reason"]
    assert "geometry" in lacking["iq_error"]["reason"]
    assert "Miller" in lacking["rsplit"]["reason"]
