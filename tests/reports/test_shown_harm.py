"""A technique's gates fail harm that is small in every sum over the frames, and pass the removal of noise."""

import numpy as np
import pytest
from comparisons import compare, failed

PHOTON = 9.5
BEAM = {"photon_energy": PHOTON, "distance": 100, "beam_pixel": "32,32", "units": "keV"}


def compared(folder, original, reduced, **options):
    for name, photons in (("a", original), ("b", reduced)):
        np.save(folder / f"{name}.npy", (photons * PHOTON).astype("f4"))
    return compare(folder, folder / "a.npy", folder / "b.npy", status=None, **BEAM, **options)


def judged(*arguments, **options):
    return {name: metric["verdict"] for name, metric in compared(*arguments, **options)["metrics"].items()}


def noise(shape, photons=0.05, seed=2):
    return np.random.default_rng(seed).normal(0, photons, shape)


def background(photons, frames=60):
    shape = (frames, 64, 64)
    return np.random.default_rng(1).poisson(photons, shape) + noise(shape)


def dithered(frames):
    return frames + noise(frames.shape, seed=3)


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


def test_sfx_lets_the_background_move_by_a_percent(tmp_path):
    original = background(0.5)
    assert not failed(compared(tmp_path, original, original - 0.005, limits="sfx"))


@pytest.mark.parametrize(("outside", "verdict"), [(2000, "pass"), (50, "fail")])
def test_charge_that_leaks_under_a_beam_stop_is_no_part_of_the_curve(tmp_path, outside, verdict):
    radius = np.hypot(*(np.indices((64, 64)) - 32))
    leak = (radius > 3.5) & (radius < 5.2)
    original = background(np.where(radius < 5.2, 2.0 * leak, np.where(radius < 8, outside, 5)), frames=30)
    assert judged(tmp_path, original, original + 0.5 * leak, limits="saxs")["iq_error"] == verdict


@pytest.mark.parametrize("limits", ["sfx", "general"])
def test_weak_spots_may_not_be_clipped_though_peaks_and_mean_are_kept(tmp_path, limits):
    rng, places = np.random.default_rng(1), np.indices((128, 128))

    def spots(photons):
        centres = rng.uniform(8, 120, (10, 2, 1, 1))
        return photons / (2 * np.pi) * np.exp(-((places - centres) ** 2).sum(axis=1) / 2).sum(axis=0)

    strong, weak = (np.array([spots(photons) for _ in range(80)]) for photons in (300, 6))
    original = rng.poisson(0.5 + strong + weak) + noise(strong.shape)
    clipped = np.where(strong > 0.01, original, np.minimum(original, 3))
    clipped += original.mean() - clipped.mean()
    assert failed(compared(tmp_path, original, clipped, limits=limits)) >= {"weak_spot_error"}
    assert compared(tmp_path, original, dithered(original), limits=limits)["verdict"] == "pass"


@pytest.mark.parametrize("photons", [0.03, 0.1, 0.3])
def test_read_noise_makes_no_weak_spots(tmp_path, photons):
    counts = np.random.default_rng(1).poisson(photons, (40, 128, 128))
    metric = compared(tmp_path, counts + noise(counts.shape, 0.1), counts)["metrics"]["weak_spot_error"]
    assert abs(metric["value"]) < 0.01 + 2 * metric["uncertainty"]


@pytest.mark.parametrize("limits", ["general", "imaging", "dark"])
@pytest.mark.parametrize(("photons", "kept"), [(0.5, 0), (50, 0), (50, 0.9)])
def test_one_pixel_that_is_wrong_in_every_frame_fails(tmp_path, limits, photons, kept):
    original = background(photons)
    reduced = dithered(original)
    reduced[:, 20, 33] *= kept
    metric = compared(tmp_path, original, reduced, limits=limits)["metrics"]["pixel_bias"]
    assert (metric["verdict"], metric["where"]) == ("fail", "panel 0, row 20, column 33")
    assert metric["value"] == pytest.approx(kept - 1, abs=0.02)


@pytest.mark.parametrize(
    ("photons", "replace"),
    [(50, lambda x: x[:, 20, 33].mean()), (50, lambda x: x[:, 20, 34]), (0.05, lambda x: 0)],
    ids=["mean", "neighbour", "zero"],
)
def test_one_pixel_that_loses_its_signal_fails(tmp_path, photons, replace):
    original = background(photons, frames=200)
    reduced = dithered(original)
    reduced[:, 20, 33] = replace(original)
    metric = compared(tmp_path, original, reduced)["metrics"]["pixel_signal_loss"]
    assert (metric["verdict"], metric["where"]) == ("fail", "panel 0, row 20, column 33")
    assert metric["value"] == pytest.approx(1, abs=0.25)


def test_a_stuck_pixel_may_be_rounded_like_the_others(tmp_path):
    original = background(5)
    original[:, 20, 33] = 0.12
    assert (
        compared(tmp_path, original, np.rint(original * 4) / 4)["metrics"]["pixel_bias"]["verdict"] == "pass"
    )


@pytest.mark.parametrize("everywhere", [False, True])
def test_a_bias_that_cancels_within_a_block_is_not_certified_away(tmp_path, everywhere):
    original = np.rint(background(400)) * 2
    reduced = original.copy()
    rows, step = (np.s_[:], 2) if everywhere else (20, 64)
    reduced[:, rows, 0::step] += 2
    reduced[:, rows, 1::step] -= 2
    fidelity = compared(tmp_path, original, reduced)["fidelity"]
    assert fidelity["verdict"] == "pass"
    if everywhere:
        assert fidelity["certificate"].startswith("the frames have changed")
    else:
        assert fidelity["certified_shots"] == pytest.approx(4 * 400 / 2**2, rel=0.4)


def test_fewer_shots_than_were_measured_are_certified_only_for_a_bias_that_is_named(tmp_path):
    original = background(50, frames=8)
    assert (
        compared(tmp_path, original, original + noise(original.shape, 1))["fidelity"]["certified_shots"] >= 8
    )
    original = background(500)
    fidelity = compared(tmp_path, original, original * 1.0005)["fidelity"]
    assert fidelity["certified_shots"] < 8
    assert fidelity["certificate"].startswith("intensity_bias in ")
    assert fidelity["certificate"].endswith(f"from shot {fidelity['certified_shots'] + 1} on")


@pytest.mark.parametrize("limits", ["general", "sfx", "saxs", "speckle", "droplets", "dark"])
@pytest.mark.parametrize(
    ("place", "change"), [(np.s_[7], -0.5), (np.s_[7, 20, 33], 3000), (np.s_[[7, 30, 50], :16], 5)]
)
def test_a_gross_error_in_a_few_frames_fails(tmp_path, limits, place, change):
    original = background(0.5)
    reduced = dithered(original)
    reduced[place] += change
    result = compared(tmp_path, original, reduced, limits=limits)
    assert any("a few frames are far worse" in failure["message"] for failure in result["failures"])
    assert result["fidelity"]["verdict"] == "fail"


def test_one_bright_frame_is_not_taken_for_a_damaged_one(tmp_path):
    original = background(np.where(np.arange(12) == 7, 50, 0.05)[:, None, None], frames=12)
    assert not failed(
        compared(tmp_path, original, original + noise(original.shape, 0.2, 3) * abs(original) ** 0.5)
    )


@pytest.mark.parametrize(
    ("limits", "gate"), [("general", "mean_intensity_error"), ("speckle", "photon_total_error")]
)
def test_two_thousandths_of_the_photons_may_not_be_lost(tmp_path, limits, gate):
    original = background(2)
    lost = (np.random.default_rng(3).random(original.shape) < 0.002 * original).astype(float)
    assert gate in failed(compared(tmp_path, original, original - lost, limits=limits))


@pytest.mark.parametrize("read_noise", [0.03, 0.05])
def test_droplets_may_lose_their_read_noise_but_not_their_shared_charge(tmp_path, read_noise):
    rng = np.random.default_rng(1)
    charge = np.zeros((60, 64, 64))
    frame, row, col = (rng.integers(0, size, 6000) for size in (60, 63, 63))
    down, across = np.clip(rng.uniform(-1, 2, (2, 6000)), 0, 1)
    for rows, share in ((row, 1 - down), (row + 1, down)):
        np.add.at(charge, (frame, rows, col), share * (1 - across))
        np.add.at(charge, (frame, rows, col + 1), share * across)
    original = charge + noise(charge.shape, read_noise)
    for reduced in charge, np.where(original < 3 * read_noise, 0, original):
        assert compared(tmp_path, original, reduced, limits="droplets")["verdict"] == "pass"
    for reduced in np.rint(original), np.where(original < 0.4, 0, original):
        result = compared(tmp_path, original, reduced, limits="droplets")
        assert failed(result) >= {"droplet_shift", "droplet_miscount"}
    noisier = original + noise(charge.shape, read_noise, seed=3)
    assert "droplet_shift" in failed(compared(tmp_path, original, noisier, limits="droplets"))


RADIUS = np.hypot(*(np.indices((64, 64)) - 32))


def pump_probe(folder, photons, signs, kept):
    """Frames with a pump signal of each delay's sign, the same with a share of it kept, and their options."""
    pumped, delay = np.arange(200) % 2, np.arange(200) // 2 % len(signs)
    np.save(folder / "pump.npy", pumped)
    np.save(folder / "delay.npy", delay)
    signal = photons * 0.003 * (pumped * np.take(signs, delay))[:, None, None] * np.cos(RADIUS / 4)
    original = np.random.default_rng(1).poisson(photons + signal) + noise(signal.shape)
    options = {"limits": "saxs", "pump": folder / "pump.npy", "delay": folder / "delay.npy"}
    return original, original - (1 - kept) * signal, options


@pytest.mark.parametrize(("kept", "harmed"), [(0.7, True), (1, False)])
def test_saxs_fails_the_loss_of_a_pump_signal_that_changes_sign(tmp_path, kept, harmed):
    original, reduced, options = pump_probe(tmp_path, 200, (1, -1), kept)
    gates = failed(compared(tmp_path, original, dithered(reduced), **options))
    assert "difference_slope" in gates if harmed else not gates


@pytest.mark.parametrize(("kept", "harmed"), [(0.7, True), (1, False)])
def test_an_emptied_shadow_does_not_hide_the_loss_of_a_pump_signal(tmp_path, kept, harmed):
    lit = RADIUS > 5
    original, reduced, options = pump_probe(tmp_path, 200 * lit, (1,), kept)
    gates = failed(compared(tmp_path, original, reduced * lit, **options))
    assert "difference_slope" in gates if harmed else not gates


def test_removing_read_noise_is_no_loss_of_a_pump_signal(tmp_path):
    original, _, options = pump_probe(tmp_path, 0.02, np.ones(16), 1)
    assert judged(tmp_path, original, np.round(original), **options)["difference_slope"] == "reported"


def test_saxs_without_a_pump_names_the_gate_that_was_not_checked(tmp_path):
    original = background(50)
    gate = compared(tmp_path, original, dithered(original), limits="saxs")["metrics"]["difference_slope"]
    assert (gate["verdict"], gate["low"]) == ("not_applicable", 0.99)
    assert "--pump" in gate["reason"]


def test_speckle_does_not_pass_frames_in_which_it_counts_no_photon(tmp_path):
    original = 0.2 * np.minimum(background(0.3), 2)
    result = compared(tmp_path, original, 0 * original, limits="speckle")
    assert result["fidelity"]["verdict"] == "too_little_data"
    assert "--photon-energy" in result["metrics"]["photon_total_error"]["reason"]


@pytest.mark.parametrize(("share", "verdict"), [(0.03, "fail"), (0, "pass")])
def test_droplets_counts_invented_photons(tmp_path, share, verdict):
    original = background(0.01, frames=200)
    invented = np.random.default_rng(5).random(original.shape) < 0.01 * share
    reduced = original + invented + noise(original.shape, 0.002, seed=3)
    assert judged(tmp_path, original, reduced, limits="droplets")["droplet_miscount"] == verdict


@pytest.mark.parametrize(("kept", "harmed"), [(0.8, {"pixel_variance_growth"}), (0.99, set())])
def test_dark_fails_noise_that_is_understated(tmp_path, kept, harmed):
    original = background(0)
    assert failed(compared(tmp_path, original, kept * original, limits="dark")) == harmed


@pytest.mark.parametrize("limits", ["saxs", "imaging"])
@pytest.mark.parametrize(("kept", "harmed"), [(0.5, {"shot_change_loss"}), (1, set())])
def test_a_halved_pump_signal_fails_without_the_pump_states(tmp_path, limits, kept, harmed):
    original, reduced, _ = pump_probe(tmp_path, 200, (1,), kept)
    reduced += (original - reduced).mean(axis=0)
    assert failed(compared(tmp_path, original, dithered(reduced), limits=limits)) == harmed


@pytest.mark.parametrize(("photons", "sigma"), [(0.05, 0.03), (2, 0.03), (50, 0.02)])
@pytest.mark.parametrize("shared_by", [(64, 1), (1, 64), (1, 1)])
def test_removing_a_common_mode_is_no_loss_of_changes(tmp_path, photons, sigma, shared_by):
    clean = background(photons / (1 + (RADIUS / 30) ** 2), frames=200)
    original = clean + noise((200, *shared_by), sigma, seed=4)
    assert judged(tmp_path, original, clean, limits="saxs")["shot_change_loss"] == "reported"


@pytest.mark.parametrize("step", [0.2, 0.25])
def test_rounding_away_part_of_a_common_mode_is_no_loss_of_changes(tmp_path, step):
    original = background(2 * (RADIUS > 12), frames=200) + noise((200, 1, 1), 0.015, seed=4)
    reduced = np.round(original / step) * step
    assert judged(tmp_path, original, reduced, limits="saxs")["shot_change_loss"] == "reported"


@pytest.mark.parametrize(("kept", "harmed"), [(0.5, {"pixel_difference_slope"}), (1, set())])
def test_imaging_fails_a_halved_pump_signal_of_single_pixels(tmp_path, kept, harmed):
    _, _, options = pump_probe(tmp_path, 1, (1,), 1)
    signal = 0.4 * (np.arange(200) % 2 - 0.5)[:, None, None] * (-1) ** np.indices((64, 64)).sum(axis=0)
    original = background(100 + signal, frames=200)
    reduced = dithered(original - (1 - kept) * signal)
    assert failed(compared(tmp_path, original, reduced, **options | {"limits": "imaging"})) == harmed


def test_imaging_may_remove_the_read_noise_of_difference_images(tmp_path):
    original, _, options = pump_probe(tmp_path, 0.02, (1,), 1)
    found = compared(tmp_path, original, np.round(original), **options | {"limits": "imaging"})
    assert found["metrics"]["pixel_difference_slope"]["value"] < 0.95
    assert not failed(found) & {"pixel_difference_slope", "shot_change_loss"}


@pytest.mark.parametrize("invented", [1.5e-3, 4e-5])
def test_an_invented_difference_fails_saxs_or_limits_its_certificate(tmp_path, invented):
    original, _, options = pump_probe(tmp_path, 200, (0,), 1)
    reduced = original * (1 + invented * (np.arange(200) % 2 - 0.5)[:, None, None])
    result = compared(tmp_path, original, reduced, **options)
    if invented > 1e-3:
        assert failed(result) == {"difference_bias"}
    else:
        shots = 4 / (200 * RADIUS.size * invented**2)
        assert result["fidelity"]["certified_shots"] == pytest.approx(shots, rel=0.1)


def test_droplets_certifies_the_shots_for_which_lost_photons_stay_below_the_noise(tmp_path):
    original = background(0.01, frames=300)
    reduced = original * (np.random.default_rng(5).random(original.shape) > 0.004)
    result = compared(tmp_path, original, reduced, limits="droplets")
    lost = result["metrics"]["droplet_total_error"]
    assert lost["value"] == pytest.approx(-0.004, rel=0.4)
    shots = 1 / (0.01 * 62**2 * lost["interval"][0] ** 2)
    assert result["fidelity"]["certified_shots"] == pytest.approx(shots, rel=0.15)
