"""The scenes against the recipe in docs/reference/scenes.md, worked out again with NumPy."""

import math
import subprocess
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from golden_data import TINY, TINY_PANEL, golden, random_words, refusal, write_h5
from rig import PREFIX, beamrig, run

PHOTON_KEV = 9.5
WAVELENGTH = 12.39842 / PHOTON_KEV
DISTANCE_MM = 120
RING_MM = DISTANCE_MM * math.tan(2 * math.asin(2.0 * WAVELENGTH / (4 * math.pi)))
SOLVENT_Q = [0.6, 1.0, 1.4, 1.6, 1.8, 2.0, 2.2, 2.4, 2.6, 3.0, 3.4, 4.0]
SOLVENT = [0.52, 0.51, 0.59, 0.71, 0.88, 1, 0.94, 0.78, 0.66, 0.53, 0.39, 0.34]


def position(row, col):
    """In mm from the beam, on panel 0 of epixuhr."""
    diagonal = math.hypot(57.6, 33.6)
    back = (RING_MM - 0.75 * diagonal) / diagonal
    return 57.6 * back + (col + 0.5) / 10, 33.6 * back + (row + 0.5) / 10


def momentum_transfer(x, y):
    return 4 * np.pi * np.sin(np.arctan2(np.hypot(x, y), DISTANCE_MM) / 2) / WAVELENGTH


def solvent_photons(x, y):
    def intensity(x, y):
        two_theta, phi = np.arctan2(np.hypot(x, y), DISTANCE_MM), np.arctan2(y, x)
        polarisation = 1 - (np.sin(two_theta) * np.cos(phi)) ** 2
        return np.interp(momentum_transfer(x, y), SOLVENT_Q, SOLVENT) * np.cos(two_theta) ** 3 * polarisation

    return 2 * intensity(x, y) / intensity(0, RING_MM)


X, Y = position(*np.indices((336, 576)))


@pytest.fixture(scope="module")
def dark(tmp_path_factory):
    """Noise of a Jungfrau module, in units of its read noise."""
    data = golden(tmp_path_factory.mktemp("dark"), "jungfrau", scene="dark", events=40)
    return data["raw"][:, 0], (data["raw"][:, 0] - data["constants/pedestals"][0, 0]) / 24


@pytest.fixture(scope="module")
def blanks(tmp_path_factory):
    data = golden(tmp_path_factory.mktemp("blanks"), "epixuhr", hit_fraction=0, events=30)
    return data["calibrated"][:, 0] / PHOTON_KEV, data["truth/pulse_scale"][:, None, None]


@pytest.fixture(scope="module")
def hits(tmp_path_factory):
    return golden(tmp_path_factory.mktemp("hits"), "epixuhr", hit_fraction=1, events=20, panels=4)


def test_dark_has_read_noise_about_the_pedestal(dark):
    _, noise = dark
    assert abs(noise.mean()) < 0.03
    assert np.median(noise.std(axis=0, ddof=1)) == pytest.approx(math.sqrt(1 + 2 * 0.3**2), rel=0.02)
    assert abs(np.mean(noise[1:] * noise[:-1])) < 0.01


def test_common_mode_moves_banks_and_their_rows(dark):
    rows = dark[1].reshape(40, 2, 256, 16, 64).mean(axis=4)
    banks = rows.mean(axis=2, keepdims=True)
    assert banks.std() == pytest.approx(0.3, rel=0.08)
    assert (rows - banks).std() == pytest.approx(math.sqrt(0.3**2 + 1 / 64), rel=0.02)


def test_some_pixels_are_noisy_and_some_stuck(dark):
    raw, noise = dark
    assert np.mean(noise.std(axis=0) > 2.5) == pytest.approx(0.001, rel=0.15)
    assert np.mean(np.ptp(raw, axis=0) == 0) == pytest.approx(0.0002, rel=0.3)


def test_solvent_follows_the_profile_with_its_ring_on_panel_0(blanks):
    photons, scale = blanks
    mean = photons.sum(axis=0) / scale.sum()

    def blocks(image):
        return image[1:-15, 1:-15].reshape(10, 32, 14, 40).mean(axis=(1, 3))

    assert blocks(mean) == pytest.approx(blocks(solvent_photons(X, Y)), rel=0.02)
    shell = np.rint(momentum_transfer(X, Y) * 10).astype(int).ravel()
    profile = np.bincount(shell, mean.ravel()) / np.maximum(np.bincount(shell), 1)
    assert np.argmax(profile) == 20
    assert shell.max() > 22


def spectrum_of_simulated_sensor(expected, edges):
    """Every photon's cloud, integrated over its own pixel and the eight around it."""
    rng = np.random.default_rng(5)
    counts = rng.poisson(expected).ravel()
    rows, cols = (np.repeat(axis.ravel(), counts) for axis in np.indices(expected.shape))
    erfc = np.vectorize(math.erfc)

    def shares():
        place = rng.random(len(rows))
        before, after = (erfc(distance * 100 / 8 / math.sqrt(2)) / 2 for distance in (place, 1 - place))
        return before, 1 - before - after, after

    charge = np.zeros(np.add(expected.shape, 2))
    across = shares()
    for down, row_share in enumerate(shares()):
        for right, col_share in enumerate(across):
            np.add.at(charge, (rows + down, cols + right), row_share * col_share)
    noise_adu = math.sqrt(1.5**2 * (1 + 2 * 0.3**2) + 1 / 12)
    return np.histogram(rng.normal(charge[1:-1, 1:-1], noise_adu / 3 / PHOTON_KEV), edges)[0]


def test_spectrum_is_that_of_poisson_photons_with_shared_charge(blanks):
    photons, scale = blanks
    edges = np.arange(-0.125, 5, 0.25)
    found = np.histogram(photons[0], edges)[0]
    expected = spectrum_of_simulated_sensor(scale[0] * solvent_photons(X, Y), edges)
    assert np.abs((found - expected) / np.sqrt(found + expected)).max() < 5
    valley, one_photon = found[2], found[4]
    assert one_photon == found[2:7].max()
    assert 0.15 < valley / one_photon < 0.45


def test_charge_crosses_every_row_boundary_alike(blanks):
    """Threads work on bands of rows, whose seams must not show."""
    photons, scale = blanks
    expected = scale * solvent_photons(X, Y)
    noise = (photons - expected) / np.sqrt(expected)
    neighbours = (noise[:, 1:] * noise[:, :-1]).mean(axis=(0, 2))
    # The mean product of a cloud's shares in two rows, and what is left of it within one column.
    shared = 8 / 100 / math.sqrt(math.pi)
    assert neighbours.mean() == pytest.approx(shared * (1 - 2 * shared), abs=0.002)
    assert neighbours[31::32].mean() == pytest.approx(neighbours.mean(), abs=0.008)
    assert abs(noise[:, 31:-1:32].mean()) < 0.012
    assert abs(noise[:, 32::32].mean()) < 0.012


def test_pulses_vary_and_the_asked_share_of_them_hit(tmp_path):
    data = golden(tmp_path, events=1000, pool=1000, hit_fraction=0.25)
    scale, hit = data["truth/pulse_scale"], data["truth/hit"]
    assert scale.mean() == pytest.approx(1, abs=0.025)
    assert scale.std() == pytest.approx(0.2, abs=0.02)
    assert np.corrcoef(scale, np.median(data["calibrated"], axis=(1, 2, 3)))[0, 1] > 0.9
    assert hit.mean() == pytest.approx(0.25, abs=0.05)
    assert np.array_equal(data["events/hit"], hit[data["events/frame"]])
    assert len(data["truth/spots/frame"]) > 0
    assert hit[data["truth/spots/frame"]].all()


def spots_of(data):
    return (data[f"truth/spots/{name}"] for name in ("frame", "panel", "row", "col", "photons"))


def test_spots_have_the_place_and_the_photons_that_the_truth_says(hits):
    deviations, offsets = [], []
    for frame, panel, row, col, photons in zip(*spots_of(hits), strict=True):
        top, left = round(row) - 4, round(col) - 4
        if photons < 1000 or not (0 < top < 326 and 0 < left < 566):
            continue
        box = hits["calibrated"][frame, panel, top : top + 9, left : left + 9] / PHOTON_KEV
        box = box - (box[0].sum() + box[-1].sum()) / 18
        deviations.append((box.sum() - photons) / math.sqrt(photons + 800))
        offsets.append((np.indices((9, 9)) * box).sum(axis=(1, 2)) / box.sum() - (row - top, col - left))
    assert len(deviations) > 100
    assert 0.5 < np.median(np.abs(deviations)) < 0.9
    assert np.percentile(np.abs(offsets), 95) < 0.12


def test_nothing_is_bright_but_the_spots_and_they_switch_range(hits):
    unexplained = hits["calibrated"] > 20 * PHOTON_KEV
    for frame, panel, row, col, _ in zip(*spots_of(hits), strict=True):
        unexplained[
            frame, panel, max(round(row) - 5, 0) : round(row) + 6, max(round(col) - 5, 0) : round(col) + 6
        ] = 0
    assert not unexplained.any()
    switched = hits["raw"] & 1 == 1
    assert switched.sum() > 1000
    assert hits["calibrated"][~switched].max() < 470
    assert np.percentile(hits["calibrated"][switched], 1) > 400
    assert hits["raw"].max() < 1 << 12


def test_spots_lie_on_the_lysozyme_lattice(hits):
    _, panel, row, col, _ = spots_of(hits)
    lengths = momentum_transfer(*position(row[panel == 0], col[panel == 0])) / (2 * np.pi)
    h, k, layer = np.indices((10, 10, 5))
    lattice = np.sqrt((h**2 + k**2) / 79.15**2 + layer**2 / 36.28**2).ravel()
    coarse = lengths[lengths < 0.09]
    assert len(coarse) > 15
    assert np.abs(coarse[:, None] - lattice).min(axis=1).max() < 8e-5


def test_every_range_of_the_tiny_detector_calibrates_back_into_its_span(tmp_path):
    data = golden(tmp_path, events=3, hit_fraction=0)
    codes = data["raw"] >> 14
    assert set(np.unique(codes)) == {0, 1, 3}
    for code, low, high in [(0, -1, 25), (1, 25, 45), (3, 45, 120)]:
        lowest, highest = np.percentile(data["calibrated"][codes == code], [5, 95])
        assert low - 3 < lowest < highest < high + 3


def test_panel_depends_on_seed_frame_and_panel_alone(tmp_path):
    options = {"detector": "epixuhr", "hit_fraction": 0.5}
    few = golden(tmp_path, events=4, panels=2, threads=1, **options)
    many = golden(tmp_path, events=5, panels=6, threads=5, **options)["raw"]
    reseeded = golden(tmp_path, events=4, panels=2, seed=1 + (1 << 32), **options)["raw"]
    assert few["truth/hit"].any()
    assert np.array_equal(few["raw"], many[:4, :2])
    assert np.mean(few["raw"] == reseeded) < 0.1


@pytest.mark.parametrize(
    ("option", "solvent", "spots"), [("flux", 3, 3), ("background", 3, 1), ("crystal_strength", 1, 3)]
)
def test_scales_multiply_their_own_photons(tmp_path, option, solvent, spots):
    plain, scaled = (
        golden(tmp_path, "epixuhr", events=4, hit_fraction=0.5, **scale) for scale in ({}, {option: 3})
    )
    blank = plain["truth/hit"] == 0
    assert (plain[f"@{option}"], scaled[f"@{option}"]) == (1, 3)
    assert np.array_equal(plain["truth/hit"], scaled["truth/hit"])
    assert scaled["calibrated"][blank].mean() == pytest.approx(
        solvent * plain["calibrated"][blank].mean(), rel=0.01
    )
    brightest = [np.sort(data["truth/spots/photons"])[-5:] for data in (plain, scaled)]
    assert len(brightest[0]) == 5
    assert brightest[1] == pytest.approx(spots * brightest[0], rel=1e-5)


def test_panels_draw_their_own_photons(hits):
    panels = np.clip(hits["calibrated"][0], 0, 60)
    noise = np.diff(panels, axis=2).reshape(4, -1)
    assert np.abs(np.corrcoef(noise) - np.eye(4)).max() < 0.02


def test_scene_uses_the_given_constants_and_survives_useless_ones(tmp_path):
    shape = (3, *TINY_PANEL)
    pedestals, gains = np.full(shape, 3000.0), np.full(shape, 20.0)
    gains[:, 0], gains[:, 1], gains[:, 2], pedestals[:, 3] = 0, np.nan, np.inf, np.nan
    path = write_h5(
        tmp_path / "c.h5", pedestals=pedestals, pixel_gain=gains, pixel_offset=np.full(shape, 500)
    )
    given, nominal = golden(tmp_path, events=3, constants=path), golden(tmp_path, events=3)
    adc = given["raw"][:, 0] & 0x3FFF
    assert np.abs(adc[:, 0] - 3500.0).max() < 150
    assert not adc[:, [1, 3]].any()
    assert np.array_equal(given["raw"][:, :, 4:] >> 14, nominal["raw"][:, :, 4:] >> 14)
    assert np.median(np.abs(given["calibrated"] - nominal["calibrated"])[:, :, 4:]) < 0.5


@pytest.mark.parametrize(("scene", "crc"), [("sfx", 1746364074), ("dark", 2438078879)])
def test_frames_stay_those_that_the_network_was_trained_on(tmp_path, scene, crc):
    assert zlib.crc32(golden(tmp_path, scene=scene, events=20, hit_fraction=0.5)["raw"]) == crc


@pytest.mark.parametrize("width", ["sse2", "avx2"])
def test_the_drawing_keeps_its_hashes_with_narrower_vectors(width):
    if width not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"this processor has no {width}")
    done = subprocess.run(
        [PREFIX / "tests" / f"drawing-{width}"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr


def test_a_long_run_is_drawn_on_the_gpu_and_says_so(tmp_path, backend):
    """The cpu case asks for a GPU that is not there."""
    options = {
        "scene": "dark" if backend == "cpu" else "sfx",
        "threads": 1,
        "golden_frames": 1,
        "events": 348,
    }
    done = beamrig(
        "golden", backend="cuda", gpu=1000 * (backend == "cpu"), out=tmp_path / "asked.h5", **options
    )
    assert "drawing the frames on " in done.stderr
    assert ("on the CPU (" in done.stderr) == (backend == "cpu")
    assert not beamrig("golden", backend="cpu", out=tmp_path / "cpu.h5", **options).stderr
    with h5py.File(tmp_path / "asked.h5") as asked, h5py.File(tmp_path / "cpu.h5") as cpu:
        assert len(set(cpu["frame_hash"][:])) == 348
        np.testing.assert_array_equal(asked["frame_hash"], cpu["frame_hash"])


def scattering_vectors(data, panel, row, col):
    """In 1/angstrom without the 2 pi, from the geometry that the file states."""
    x, y = (data["geometry/first_pixel"][panel] + np.stack([col, row], axis=-1) * data["@pitch_mm"]).T
    ray = np.stack([x, y, np.full_like(x, data["@distance_mm"])], axis=-1)
    return (ray / np.linalg.norm(ray, axis=-1, keepdims=True) - (0, 0, 1)) * data["@photon_kev"] / 12.39842


@pytest.mark.parametrize("beam", [{}, {"photon_energy": 7, "distance": 80, "beam_pixel": "100.5, 200"}])
def test_one_rotation_takes_a_frames_indices_to_its_spots(tmp_path, beam):
    data = golden(tmp_path, "epixuhr", hit_fraction=1, events=2, panels=2, **beam)
    frame, panel, row, col, _ = spots_of(data)
    lattice = np.stack([data[f"truth/spots/{index}"] for index in "hkl"], axis=-1) / (79.15, 79.15, 36.28)
    assert data["truth/spots/resolution"] == pytest.approx(np.linalg.norm(lattice, axis=1), rel=1e-6)
    for shot in (frame == 0, frame == 1):
        assert shot.sum() > 30
        seen = scattering_vectors(data, panel[shot], row[shot], col[shot])
        left, _, right = np.linalg.svd(lattice[shot].T @ seen)
        assert np.linalg.det(left @ right) > 0
        assert np.abs(lattice[shot] @ left @ right - seen).max() < 2e-3


def test_symmetry_mates_share_the_true_intensity_that_makes_their_photons(hits):
    frame, *_, photons = spots_of(hits)
    h, k, layer, intensity, partiality = (
        np.abs(hits[f"truth/spots/{name}"]) for name in ("h", "k", "l", "intensity", "partiality")
    )
    assert photons == pytest.approx(hits["truth/crystal_scale"][frame] * intensity * partiality, rel=1e-5)
    assert 0.99 < partiality.max() <= 1
    indices = np.stack([np.maximum(h, k), np.minimum(h, k), layer], axis=-1)
    _, first, mate = np.unique(indices, axis=0, return_index=True, return_inverse=True)
    assert len(first) < 0.8 * len(indices)
    assert intensity == pytest.approx(intensity[first][mate.ravel()], rel=1e-6)


def test_drawn_photons_are_the_ones_in_the_frame(hits):
    drawn, seen = hits["truth/photons"][:3], hits["calibrated"][:3] / PHOTON_KEV
    counted = drawn < 255
    assert seen[~counted].min() > 200
    assert seen[drawn < 10].sum() == pytest.approx(drawn[drawn < 10].sum(), rel=0.01)
    assert np.median(np.abs(seen - drawn)[counted]) < 0.3


def test_photon_energy_sets_the_signal_and_leaves_the_panels_in_place(tmp_path):
    usual, soft = (
        golden(tmp_path, scene="speckle", events=8, flux=10, **o) for o in ({}, {"photon_energy": 4})
    )
    assert soft["@photon_kev"] == 4
    assert np.median(soft["calibrated"][soft["truth/photons"] == 1]) == pytest.approx(4, rel=0.08)
    assert soft["geometry/q"] == pytest.approx(usual["geometry/q"] * 4 / 9.5, rel=1e-6)


def test_every_event_has_fresh_noise_and_photons(tmp_path):
    data = golden(tmp_path, scene="saxs", events=300)
    assert np.array_equal(data["events/frame"], np.arange(300))
    expected = data["truth/pulse_scale"][:, None] * data["truth/mean"].ravel() + 1e-9
    noise = (data["truth/photons"].reshape(300, -1) - expected) / np.sqrt(expected)
    assert np.abs(np.corrcoef(noise[:, data["truth/mean"].ravel() < 50]) - np.eye(300)).max() < 0.09


def test_saxs_is_spheres_over_solvent_around_a_beam_stop(tmp_path):
    data = golden(tmp_path, "epixuhr", scene="saxs", events=1, beam_pixel="150,250")
    y, x = (np.indices((336, 576)) - np.reshape([150, 250], (2, 1, 1))) / 10
    radii = np.linspace(20, 80, 601)[:, None]

    def spheres(q):
        angle = radii * q
        weights = np.exp(-(((radii - 50) / 5) ** 2) / 2)
        return (weights * (np.sin(angle) - angle * np.cos(angle)) ** 2).sum(axis=0) / q**6

    stop = np.hypot(x, y) < 1.499
    assert np.isnan(data["geometry/q"][0][stop]).all()
    assert not data["truth/photons"][0, 0][stop].any()
    lit = (np.hypot(x, y) > 1.501) & (np.indices(x.shape).sum(axis=0) % 97 == 0)
    q = momentum_transfer(x[lit], y[lit])
    assert data["geometry/q"][0][lit] == pytest.approx(q, rel=1e-5)
    over_solvent = (
        1000 * spheres(q) / spheres(momentum_transfer(0, 1.5)) * data["geometry/correction"][0][lit]
    )
    expected = over_solvent + 5 * solvent_photons(x[lit], y[lit])
    assert data["truth/mean"][0][lit] == pytest.approx(expected, rel=1e-3)
    assert (data["raw"] & 1).sum() > 500


@pytest.mark.parametrize("signal", [0, 0.01])
def test_pumped_frames_carry_the_planted_difference_at_each_delay(tmp_path, signal):
    data = golden(tmp_path, scene="saxs", events=400, delays=2, pump_signal=signal, flux=10)
    assert list(data["truth/pumped"][:6]) == [0, 1] * 3
    q, lit = data["geometry/q"].ravel(), data["geometry/q"].ravel() > 0.15
    frames = data["calibrated"].reshape(400, -1)[:, lit] / data["truth/pulse_scale"][:, None]
    pumped = data["truth/pumped"] == 1
    for delay, strength in enumerate([1, math.exp(-1 / 2)]):
        on, off = frames[pumped & (data["truth/delay"] == delay)].mean(axis=0), frames[~pumped].mean(axis=0)
        slope, _ = np.polyfit(np.cos(10 * q[lit]), on / off - 1, 1)
        assert slope == pytest.approx(signal * strength, abs=0.001)


@pytest.mark.parametrize(("modes", "time"), [(3, 10), (1, 4)])
def test_speckle_has_the_asked_contrast_and_correlation_time(tmp_path, modes, time):
    options = {} if modes == 3 else {"speckle_modes": modes, "speckle_time": time}
    data = golden(tmp_path, scene="speckle", events=200, panels=2, flux=200, **options)
    assert (data["@speckle_contrast"], data["@speckle_decay_rate"]) == (1 / modes, 1 / time)
    assert data["truth/mean"] == pytest.approx(2 * data["geometry/correction"])
    expected = data["truth/pulse_scale"][:, None, None, None] * data["truth/mean"]
    counts = data["truth/photons"].astype(float)
    light = counts / expected
    assert light[0].mean() == pytest.approx(1, abs=0.07)
    assert light.mean() == pytest.approx(1, abs=0.01)
    assert np.mean(light * (counts - 1) / expected) - 1 == pytest.approx(1 / modes, rel=0.05)
    for lag in (1, 3, 10):
        g2 = np.mean(light[lag:] * light[:-lag]) / light.mean() ** 2
        assert (g2 - 1) * modes == pytest.approx(math.exp(-2 * lag / time), abs=0.02)
    same_grain, next_grain = (
        np.mean(light[..., 1:-1:2] * other) for other in (light[..., :-1:2], light[..., 2::2])
    )
    assert (same_grain, next_grain) == pytest.approx((1 + 1 / modes, 1), rel=0.03)
    assert abs(np.corrcoef(light[:, 0].ravel(), light[:, 1].ravel())[0, 1]) < 0.01


@pytest.mark.parametrize("scene", ["saxs", "speckle"])
def test_other_scenes_too_depend_on_seed_frame_and_panel_alone(tmp_path, scene):
    few = golden(tmp_path, scene=scene, events=3, panels=2, threads=1, flux=50)
    many = golden(tmp_path, scene=scene, events=5, panels=5, threads=3, flux=50)
    assert np.array_equal(few["raw"], many["raw"][:3, :2])


def test_a_replay_has_only_the_beam_and_geometry_that_it_is_given(tmp_path):
    frames = write_h5(tmp_path / "f.h5", data=random_words(2, *TINY_PANEL))
    assert not {"@photon_kev", "geometry/q", "truth/mean", "truth/photons"} & set(
        golden(tmp_path, replay=frames)
    )
    assert "geometry/q" not in golden(tmp_path, replay=frames, photon_energy=12)
    beam = {"photon_energy": 9.5, "distance": 120, "beam_pixel": "(-3, 20)"}
    row, col = np.indices(TINY_PANEL)
    q = golden(tmp_path, replay=frames, **beam)["geometry/q"][0]
    assert q == pytest.approx(momentum_transfer((col - 20) / 10, (row + 3) / 10), rel=1e-5)
    assert "needs all of" in refusal(tmp_path, replay=frames, distance=100)
    assert "places one panel" in refusal(tmp_path, replay=frames, panels=2, **beam)


def test_a_saved_scenario_gives_a_replay_no_beam(tmp_path):
    frames = write_h5(tmp_path / "f.h5", data=random_words(2, *TINY_PANEL))
    run(tmp_path / "first", detector=TINY, replay=frames, backend="cpu")
    assert "photon-energy" not in (tmp_path / "first" / "scenario.yaml").read_text()


@pytest.mark.parametrize("text", ["12", "1,2,3", "1,x", "nan,2", ","])
def test_a_malformed_beam_pixel_is_refused(tmp_path, text):
    assert "--beam-pixel" in refusal(tmp_path, beam_pixel=text)


@pytest.mark.parametrize(("detector", "shift", "bits"), [("epixuhr-batcher", 1, 11), (TINY, 0, 14)])
def test_a_reader_can_work_out_the_ramp(tmp_path, detector, shift, bits):
    beamrig(
        "run", "--no-report", scene="ramp", detector=detector, panels=2, events=3, codec="raw", out=tmp_path
    )
    beamrig("export", tmp_path / "xtc", out=tmp_path / "words.h5")
    with h5py.File(tmp_path / "words.h5") as file, h5py.File(tmp_path / "golden.h5") as truth:
        words = file["entry/data/data"][:]
        assert "truth/photons" not in truth
    frame, panel, row, col = np.indices(words.shape)
    np.testing.assert_array_equal(
        words >> shift & (2**bits - 1), (frame + col + 3 * row + 101 * panel) % 2**bits
    )
    assert len(np.unique(words & ~np.uint16((2**bits - 1) << shift))) == 1


def test_a_paced_ramp_keeps_the_order_of_its_pool(tmp_path):
    options = {"detector": TINY, "events": 600, "pool": 7, "rate": "1kHz"}
    beamrig("golden", scene="ramp", out=tmp_path / "golden.h5", **options)
    with h5py.File(tmp_path / "golden.h5") as file:
        np.testing.assert_array_equal(file["events/frame"], np.arange(600) % 7)
