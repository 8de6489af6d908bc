"""The default sets pass what is harmless and fail what is not, whatever else the frames hold or lack."""

import json
import shutil

import h5py
import numpy as np
import pytest
from fidelity_case import COARSE, Recorded, limits_file, with_verdict
from golden_data import TINY, write_h5
from rig import ROOT, beamrig, flags
from site_build import build

# Its words hold any value from -256 to 3800 keV to a sixteenth, so that a replay passes all but untouched.
WIDE_DETECTOR = """
name: wide
rows: 64
cols: 96
word: {adc-bits: 16, range-bits: 0}
ranges: [{gain: 16, pedestal: 4096, gain-spread: 0, pedestal-spread: 0}]
"""
SHAPE = (48, 1, 64, 96)
PHOTON = 10


def frames_of(photons, seed=1, shape=SHAPE):
    rng = np.random.default_rng(seed)
    return np.rint(16 * (PHOTON * rng.poisson(photons, shape) + rng.normal(0, 0.5, shape))) / 16


def replay(folder, kev, **options):
    folder.mkdir(exist_ok=True)
    np.save(folder / "x.npy", np.float32(kev))
    detector = limits_file(folder, WIDE_DETECTOR, "wide.yaml")
    options = {"codec": "calib", "units": "keV"} | options
    return Recorded(folder / "run", detector=detector, replay=folder / "x.npy", **options)


def judge(run, decoded, limits="general", more=""):
    """The planted frames break the codec's promise, which is not at issue here."""
    text = f"extends: {limits}\ngates-only: true\nlimits: {{max_error: off, bound_violations: off}}\n{more}"
    return run.verify_planted(decoded, limits_file(run.folder.parent, text))


def noise(sigma, seed=2):
    return np.random.default_rng(seed).normal(0, sigma, SHAPE)


DIM = np.arange(96) < 16


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """A sixth has 0.1 photon a pixel and the rest 100, with pulses that vary and a peak in each frame."""
    rng = np.random.default_rng(4)
    photons = np.where(DIM, 0.1, 100) * rng.gamma(50, 1 / 50, (SHAPE[0], 1, 1, 1)) * np.ones(SHAPE)
    for frame in photons:
        row, col = rng.integers(2, 60), rng.integers(2, 12)
        frame[0, row : row + 2, col : col + 2] += 200
    return replay(tmp_path_factory.mktemp("uneven"), frames_of(photons))


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    return replay(tmp_path_factory.mktemp("sparse"), frames_of(0.02))


@pytest.mark.parametrize(("share", "verdict"), [(0.04, "pass"), (0.2, "fail"), (1, "fail")])
def test_extra_beam_time_is_the_added_variance_over_that_of_the_worst_class(uneven, share, verdict):
    dim_variance = 0.1 * PHOTON**2 + 0.5**2
    metric = judge(uneven, uneven.x + noise(np.sqrt(share * dim_variance)))["metrics"]["extra_beam_time"]
    assert metric["value"] == pytest.approx(share, rel=0.25)
    assert metric["verdict"] == verdict


def test_extra_beam_time_is_that_of_block_sums_between_frames(tmp_path):
    run = replay(tmp_path, frames_of(2), codec="lc", error_bound=14)
    before, after = (
        np.diff(side.reshape(-1, 16, 4, 24, 4).sum(axis=(2, 4)), axis=0).var() for side in (run.x, run.y)
    )
    classes = run.curves["classes"]
    assert np.average(classes["extra_beam_time"], weights=classes["blocks"]) == pytest.approx(
        after / before - 1, rel=0.05
    )


def in_a_corner(x):
    y = x.copy()
    y[..., 48:, 80:] *= 1.02
    return y


def pixel_pairs(x):
    return np.repeat(x.reshape(-1, 2).mean(axis=1), 2).reshape(x.shape)


def event_pairs(x):
    return np.repeat(x.reshape(-1, 2, *x.shape[1:]).mean(axis=1), 2, axis=0)


@pytest.mark.parametrize(
    ("damage", "gate", "place"),
    [
        (lambda x: np.where(DIM, 1.05 * x, x), "intensity_bias", ""),
        (in_a_corner, "intensity_bias", "panel 0, rows 48 to 63, columns 80 to 95"),
        (lambda x: np.where(DIM, np.minimum(x, 1500), x), "intensity_bias", "the strong peaks"),
        (lambda x: x + noise(2)[0], "extra_beam_time", ""),
        (lambda x: x + noise(1)[:, :, :1, :1], "extra_beam_time", ""),
        (lambda x: np.where(DIM, pixel_pairs(x), x), "detail_loss", ""),
        (lambda x: np.where(DIM, event_pairs(x), x), "signal_error", ""),
        (lambda x: x.mean(axis=0) * x.mean(axis=(1, 2, 3), keepdims=True) / x.mean(), "signal_error", ""),
        (lambda x: x + noise(3)[..., :1, :1] * (-1) ** np.arange(96), "pixel_variance_growth", ""),
        (np.zeros_like, "intensity_bias", ""),
        (lambda x: np.where(DIM, 1e30, x), "intensity_bias", ""),
    ],
)
def test_bright_pixels_hide_no_damage(uneven, damage, gate, place):
    metric = judge(uneven, damage(uneven.x))["metrics"][gate]
    assert metric["verdict"] == "fail"
    assert place in metric["where"]


def test_peaks_that_stay_for_some_frames_are_not_taken_for_noise(tmp_path):
    rng, photons = np.random.default_rng(5), np.full(SHAPE, 3.0)
    for first, row, col in zip(*(rng.integers(0, size, 120) for size in (48, 64, 96)), strict=True):
        for frame in photons[first : first + 5]:
            frame[0, row, col] += rng.uniform(50, 300)
    run = replay(tmp_path, frames_of(photons), codec="dither", error_bound=6)
    expected = np.mean((run.y - run.x) ** 2) / (3 * PHOTON**2)
    classes = run.curves["classes"]
    assert np.average(classes["extra_beam_time"], weights=classes["blocks"]) == pytest.approx(
        expected, rel=0.2
    )


def test_damage_to_one_frame_fails(uneven):
    y = uneven.x.copy()
    y[20, ..., :16] = np.minimum(y[20, ..., :16], 100)
    assert judge(uneven, y)["fidelity"]["verdict"] == "fail"


def test_removing_the_read_noise_is_no_damage(sparse):
    result = judge(sparse, np.rint(sparse.x / PHOTON) * PHOTON, "general")
    assert result["metrics"]["extra_beam_time"]["value"] < 0
    assert not with_verdict(result, "fail")
    assert abs(result["metrics"]["signal_error"]["value"]) < 0.02
    assert {"extra_beam_time", "detail_loss"} <= with_verdict(result, "pass")


@pytest.mark.parametrize("limits", ["general", "dark"])
@pytest.mark.parametrize("correlated", [np.s_[0], np.s_[..., :1], np.s_[..., :1, :]])
def test_a_negligible_error_passes_however_it_correlates(sparse, limits, correlated):
    assert judge(sparse, sparse.x + noise(0.002)[correlated], limits)["fidelity"]["verdict"] == "pass"


def test_counts_without_read_noise_are_not_taken_for_peaks(tmp_path):
    counts = np.random.default_rng(1).poisson(0.002, SHAPE)
    metric = replay(tmp_path, PHOTON * counts, codec="dither", error_bound=0.1).metrics["extra_beam_time"]
    assert metric["value"] == pytest.approx(0.1**2 / 3 / (0.002 * PHOTON**2), rel=0.5)


@pytest.mark.parametrize(
    ("scene", "limits", "codec", "bound", "verdict"),
    [
        ("dark", "dark", "lc", 0.03, "pass"),
        ("dark", "dark", "pack", 3, "fail"),
        ("sfx", "sfx", "lc", 0.3, "pass"),
        ("sfx", "general", "dither", 20, "fail"),
        ("saxs", "saxs", "dither", 1, "pass"),
        ("speckle", "speckle", "lc", 4.75, "pass"),
        ("speckle", "droplets", "lc", 4.75, "fail"),
    ],
)
def test_a_scene_and_a_replay_of_its_frames_get_one_verdict(tmp_path, scene, limits, codec, bound, verdict):
    same = {"codec": codec, "error_bound": bound, "limits": limits, "status": int(verdict != "pass")}
    same |= {"photon_energy": 9.5, "distance": 120, "beam_pixel": "-4,-4", "events": 32}
    made = Recorded(
        tmp_path / "scene", scene=scene, hit_fraction=1, flux=5 if scene == "speckle" else 1, **same
    )
    again = Recorded(tmp_path / "replay", replay=f"{made.folder}/golden.h5:/raw", **same)
    assert made.result["fidelity"]["verdict"] == verdict
    gates = [{name: m for name, m in run.metrics.items() if m["limit"] is not None} for run in (made, again)]
    for name, gate in gates[0].items():
        assert (gate["verdict"], gate["value"]) == (
            gates[1][name]["verdict"],
            pytest.approx(gates[1][name]["value"], abs=1e-3),
        )


@pytest.mark.parametrize(
    ("limits", "option"),
    [
        ("saxs", "--geometry"),
        ("speckle", "--photon-energy"),
        ("sfx", "--photon-energy"),
        ("imaging", "--photon-energy"),
    ],
)
def test_a_gate_that_cannot_be_judged_is_no_pass_and_names_the_option(sparse, limits, option):
    result = sparse.verify(limits, status=1)
    assert result["fidelity"]["verdict"] == "not_judged"
    assert option in result["failures"][0]["message"]
    file, science, last = sparse.done.stdout.splitlines()[-3:]
    assert (file, last) == ("file       right", "FAIL")
    assert science.startswith(f"science    not judged for {limits}: ")
    assert option in science


def test_only_a_limit_that_is_marked_optional_may_go_unjudged(sparse, tmp_path):
    for line, status in (("1", 1), ("{max: 1, optional: true}", 0)):
        sparse.verify(limits_file(tmp_path, f"extends: general\nlimits:\n  iq_error: {line}"), status=status)


def test_an_unmasked_beam_stop_changes_no_verdict(tmp_path):
    beam = {"photon_energy": PHOTON, "distance": 120, "beam_pixel": "32,48"}
    rows, cols = np.indices(SHAPE[2:])
    kev = frames_of(np.where(np.hypot(rows - 32, cols - 48) < 9, 0, 100))
    assert (
        replay(tmp_path, kev, codec="dither", error_bound=4, limits="saxs", **beam).result["verdict"]
        == "pass"
    )


def test_a_bias_in_the_corners_of_q_is_no_pass_though_its_band_dilutes_it(tmp_path):
    run = Recorded(tmp_path / "run", scene="saxs", flux=30, events=32, codec="calib")
    q = run.golden("geometry/q")
    corners = q > np.nanmin(q) + 0.87 * (np.nanmax(q) - np.nanmin(q))
    scatter = np.random.default_rng(1).normal(0, 3, run.x.shape)
    assert judge(run, run.x + scatter, "saxs")["metrics"]["iq_error"]["verdict"] == "pass"
    biased = judge(run, np.where(corners, 1.0014, 1) * run.x + scatter, "saxs")
    assert biased["metrics"]["iq_error"]["verdict"] != "pass"


def test_planned_events_bring_in_the_bias_that_survives_them(tmp_path):
    run = Recorded(tmp_path / "run", scene="saxs", events=24, codec="calib")
    assert judge(run, run.x * 1.0003, "saxs")["fidelity"]["verdict"] == "pass"
    assert with_verdict(judge(run, run.x * 1.0003, "saxs", "planned-events: 1e7"), "fail") == {
        "bias_survival"
    }


def test_a_pass_says_after_how_many_shots_a_bias_reaches_the_noise(tmp_path):
    run, bias = replay(tmp_path, frames_of(2.8)), 0.02
    fidelity = judge(run, run.x + bias)["fidelity"]
    pixels = 16 * max(fidelity["curves"]["classes"]["blocks"]) / SHAPE[0]
    assert fidelity["verdict"] == "pass"
    assert fidelity["certified_shots"] == pytest.approx(2.8 * PHOTON**2 / pixels / bias**2, rel=0.25)
    assert f"below the noise for at least {fidelity['certified_shots']} shots" in run.done.stdout
    assert run.result["fidelity"]["certified_shots"] == 10**15


def test_the_events_that_an_undecided_gate_needs_decide_it(tmp_path):
    options = {"detector": TINY, "scene": "saxs", "codec": "dither", "error_bound": 6, "limits": "saxs"}
    few = Recorded(tmp_path / "few", events=16, status=1, **options)
    needs = [few.metrics[name]["events_needed"] for name in with_verdict(few.result, "too_little_data")]
    assert few.result["fidelity"]["events_needed"] == max(needs) > 16
    assert (
        Recorded(tmp_path / "enough", events=max(needs), **options).result["fidelity"]["events_needed"]
        is None
    )


def test_clipping_on_the_way_in_is_damage_and_old_golden_data_cannot_hide_it(tmp_path):
    kev = frames_of(2)
    kev[..., 10:14, 20:24] = 3e5
    run = replay(tmp_path, kev, limits="general", status=1)
    assert run.value("mean_intensity_error") == pytest.approx(run.y.sum() / kev.sum() - 1)
    assert run.metrics["intensity_bias"]["verdict"] == "fail"
    assert run.metrics["bound_violations"]["verdict"] == "pass"
    with h5py.File(run.folder / "golden.h5", "r+") as file:
        del file["input"]
    assert run.verify("general", status=1)["fidelity"]["verdict"] == "not_judged"


@pytest.mark.parametrize(("scene", "limits", "fails"), [("dark", "dark", False), ("sfx", "general", True)])
def test_a_common_mode_correction_may_remove_noise_but_no_signal(tmp_path, scene, limits, fails):
    options = {"codec": "calib", "events": 24, "common_mode": "7,1,200"}
    run = Recorded(tmp_path, scene=scene, limits=limits, status=None, **options)
    assert bool(with_verdict(run.result, "fail")) == fails
    assert run.value("rmse") == pytest.approx(np.sqrt(np.mean((run.y - run.golden("input")) ** 2)))
    assert run.value("rmse") > 0 == run.value("max_error")


def test_a_stage_that_averages_shots_fails(tmp_path):
    stage = build(ROOT / "docs" / "examples" / "average_stage.c", tmp_path / "average.so")
    options = {"plug_in": stage, "stage_settings": 2, "codec": "calib", "events": 16}
    run = Recorded(tmp_path / "run", scene="saxs", limits="saxs", status=1, **options)
    assert "signal_error" in with_verdict(run.result, "fail")
    assert {failure["check"] for failure in run.result["failures"]} == {"limits"}


@pytest.mark.parametrize("limits", ["saxs", "general", "speckle"])
def test_a_veto_is_a_loss_unless_the_technique_has_blanks(tmp_path, limits):
    options = {"scene": "saxs", "trigger": "peaks", "prescale": 5, "codec": "calib", "events": 20}
    run = Recorded(tmp_path, limits=limits, status=1, **options)
    assert with_verdict(run.result, "fail") == {"lost_events"}
    assert run.value("lost_events") == run.result["ledger"]["vetoed"] / 20


@pytest.mark.parametrize(
    ("options", "science", "last"),
    [
        ({"codec": "calib"}, "pass for saxs; there is no bias", "PASS"),
        ({"codec": "lc", "error_bound": 30}, "fail for saxs: ", "PASS, but fidelity is outside its limits"),
        ({"codec": "dither", "events": 2}, "undecided for saxs: ", "PASS, but fidelity is undecided"),
        ({"codec": "lc", "sink": "hash"}, "not measured", "PASS, but fidelity was not measured"),
        ({"codec": "calib", "sink": "hash"}, "not measured", "PASS"),
    ],
)
def test_the_last_lines_give_two_verdicts(tmp_path, options, science, last):
    words = flags(**{"detector": COARSE, "scene": "saxs", "events": 16, "backend": "cpu"} | options)
    lines = beamrig("run", *words, "--no-report", out=tmp_path).stdout.splitlines()[-3:]
    assert (lines[0], lines[2]) == ("file       right", last)
    assert lines[1].startswith(f"science    {science}")


@pytest.mark.parametrize("energy", [{}, {"photon_energy": 12.4}])
def test_real_frames_pass_a_harmless_bound_and_fail_one_that_doubles_their_variance(
    samples, tmp_path, energy
):
    paths = sorted([*samples.glob("frames/mod5_raw?.bin"), *samples.glob("jungfrau-series/*.bin")])
    frames = write_h5(
        tmp_path / "real.h5", data=[np.fromfile(path, "u2").reshape(512, 1024) for path in paths]
    )
    (tmp_path / "constants").mkdir()
    for path in samples.glob("frames/mod5_pedeG?.bin"):
        shutil.copy(path, tmp_path / "constants")
    # The module's gain map is not among the samples, so the test vouches for the mean gains.
    gains = np.broadcast_to(np.float32([41.0, -1.439, -0.1145])[:, None, None], (3, 512, 1024))
    np.save(tmp_path / "constants" / "pixel_gain.npy", gains)
    limits = limits_file(tmp_path, "extends: general\ngates-only: true")
    options = {
        "detector": "jungfrau",
        "replay": frames,
        "constants": tmp_path / "constants",
        "limits": limits,
    }
    beamrig(
        "sweep", "--no-report", codec="dither", error_bound="2,25", out=tmp_path / "out", **options, **energy
    )
    harmless, ruinous = json.loads((tmp_path / "out" / "sweep.json").read_text())["settings"]
    assert (harmless["verdict"], ruinous["verdict"]) == ("pass", "fail")
    assert ruinous["metrics"]["extra_beam_time"]["value"] > 1
