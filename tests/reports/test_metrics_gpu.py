"""The GPU gives the CPU's verdicts, and its values within the tolerance that the manual states."""

import numpy as np
import pytest
from comparisons import compare, failed
from fidelity_case import COARSE, Recorded, limits_file
from rig import FIXTURES, beamrig

PHOTON = 9.5
BEAM = {"photon_energy": PHOTON, "distance": 100, "beam_pixel": "20,25", "units": "keV"}
SHAPE = (59, 93)  # no whole number of blocks, tiles or warps
EVENTS = 20


def numbers_of(tree, path=""):
    if isinstance(tree, dict | list):
        for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from numbers_of(branch, f"{path}/{key}")
    else:
        yield path, tree


def near(expected):
    return pytest.approx(expected, rel=1e-4, abs=1e-6) if type(expected) in (int, float) else expected


def assert_agree(gpu, cpu):
    assert (gpu["fidelity"].pop("backend"), cpu["fidelity"].pop("backend")) == ("cuda", "cpu")
    assert gpu["verdict"] == cpu["verdict"]
    assert list(gpu["metrics"]) == list(cpu["metrics"])
    for name, expected in cpu["metrics"].items():
        found = gpu["metrics"][name]
        if "no GPU kernel" in found.get("reason", ""):
            assert expected["limit"] is None
            continue
        assert (found["verdict"], found.get("reason")) == (expected["verdict"], expected.get("reason")), name
        for key in ("value", "uncertainty"):
            assert found[key] == near(expected[key]), (name, key)
    for result in (gpu, cpu):
        del result["fidelity"]["certificate"]
    expected = {path: near(number) for path, number in numbers_of(cpu["fidelity"])}
    assert dict(numbers_of(gpu["fidelity"])) == expected


def with_read_noise(photons):
    return PHOTON * photons + np.random.default_rng(2).normal(0, 0.5, photons.shape)


def crystals(rng, shape):
    photons = rng.poisson(0.3, shape) + 5 * (rng.random(shape) < 0.003)
    spot = np.outer([1, 3, 1], [1, 3, 1])
    for frame in photons.reshape(-1, *shape[-2:]):
        for row, col in rng.integers(0, np.subtract(shape[-2:], 3), (30, 2)):
            frame[row : row + 3, col : col + 3] += rng.poisson(rng.uniform(2, 40) * spot)
    return with_read_noise(photons)


def solution(rng, shape):
    radius = np.hypot(*(np.indices(shape[-2:]) - 22))
    pumped = np.arange(shape[0])[:, None, None] % 2
    return with_read_noise(rng.poisson(300 / (1 + radius / 9) * (1 + 0.05 * pumped * np.cos(radius / 5))))


def speckle(rng, shape):
    field = rng.normal(size=(2, *shape))
    for event in range(1, shape[0]):
        field[:, event] = 0.9 * field[:, event - 1] + 0.436 * field[:, event]
    return with_read_noise(rng.poisson((field**2).sum(axis=0) * np.linspace(0.02, 1, shape[-1])))


def droplets(rng, shape):
    photons, share = rng.poisson(0.03, shape), rng.uniform(0, 0.5, shape)
    return with_read_noise(photons * (1 - share) + np.roll(photons * share, 1, axis=-1))


def dark(rng, shape):
    return rng.normal(0, 0.5, shape)


def fine(frames):
    return frames + np.random.default_rng(3).uniform(-0.02, 0.02, frames.shape)


def denoised(frames):
    return np.where(np.abs(frames) < 1.5, 0, frames)


def truncated(frames):
    return np.floor(frames / 6) * 6


def blurred(frames):
    return (frames + np.roll(frames, 1, axis=-1)) / 2


def one_pixel_deaf(frames):
    return np.where(np.arange(frames[0].size).reshape(frames[0].shape) == 500, 0, fine(frames))


def on_both(folder, original, reduced, *words, **options):
    for name, frames in (("a", original), ("b", reduced)):
        np.save(folder / f"{name}.npy", frames.astype("f4"))
    files = folder / "a.npy", folder / "b.npy"
    gpu, cpu = (compare(folder, *files, *words, status=None, backend=b, **options) for b in ("cuda", "cpu"))
    assert_agree(gpu, cpu)
    return gpu


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("limits", "scene", "reduction", "failure"),
    [
        ("sfx", crystals, fine, None),
        ("sfx", crystals, blurred, "centroid_rms"),
        ("saxs", solution, fine, None),
        ("saxs", solution, truncated, "iq_error"),
        ("speckle", speckle, denoised, None),
        ("speckle", speckle, blurred, "contrast_error"),
        ("droplets", droplets, denoised, None),
        ("droplets", droplets, truncated, "droplet_miscount"),
        ("dark", dark, fine, None),
        ("dark", dark, denoised, "noise_change"),
        ("general", solution, one_pixel_deaf, "pixel_bias"),
        ("imaging", solution, fine, None),
        ("imaging", solution, blurred, "detail_loss"),
    ],
)
def test_each_technique_gets_the_cpus_verdicts(tmp_path, limits, scene, reduction, failure):
    original = scene(np.random.default_rng(1), (EVENTS, *SHAPE))
    original[3:9, 7, 8:30] = np.nan
    np.save(tmp_path / "pump.npy", np.arange(EVENTS) % 2)
    np.save(tmp_path / "delay.npy", np.arange(EVENTS) // 2 % 3)
    shots = {"pump": tmp_path / "pump.npy", "delay": tmp_path / "delay.npy"}
    result = on_both(tmp_path, original, reduction(original), "--all-metrics", limits=limits, **BEAM, **shots)
    assert failure in failed(result) if failure else not failed(result)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(3, 3, 50, 35), (3, 70, 9, 17), (3, 1, 300, 280), (70, 1, 3, 5)])
def test_any_shape_and_values_that_are_not_finite(tmp_path, shape):
    original = with_read_noise(np.random.default_rng(1).poisson(2, shape))
    original[:, 0, 1, 1] = np.inf
    reduced = truncated(original)
    reduced[2, -1, -1, -1] = np.nan
    result = on_both(tmp_path, original, reduced, "--all-metrics", photon_energy=PHOTON, error_bound=5)
    assert result["metrics"]["nonfinite_changed"]["value"] == 1
    assert "bound_violations" in failed(result)


@pytest.mark.gpu
@pytest.mark.parametrize("codec", ["pack", "photon"])
def test_a_codec_is_tried_on_the_gpu_and_its_result_repeats(tmp_path, codec):
    np.save(tmp_path / "a.npy", crystals(np.random.default_rng(1), (6, 2, *SHAPE)).astype("f4"))
    options = {"codec": codec, "limits": "sfx", "photon_energy": PHOTON, "units": "keV", "status": None}
    gpu, again, cpu = (
        compare(tmp_path, tmp_path / "a.npy", backend=backend, **options)
        for backend in ("cuda", "cuda", "cpu")
    )
    assert gpu["metrics"] == again["metrics"]
    assert gpu["provenance"]["pairs_hash"] == cpu["provenance"]["pairs_hash"]
    assert_agree(gpu, cpu)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("gates_only", "options"),
    [
        ("true", {"codec": "roibin", "trigger": "peaks", "prescale": 3, "hit_fraction": 0.5}),
        ("true", {"codec": "photon", "trigger": "peaks", "hit_fraction": 0.5, "golden_frames": 2}),
        ("true", {"codec": "lossless", "scene": "speckle"}),
        ("true", {"codec": "pack", "scene": "saxs", "delays": 2, "common_mode": "7,2,100"}),
        ("false", {"codec": "pack", "hit_fraction": 1, "golden_frames": 2}),
    ],
    ids=["roibin", "vetoes", "words", "common mode", "all metrics"],
)
def test_verify_judges_a_run_alike(tmp_path, gates_only, options):
    """With gates-only, no frame is sampled, so that all stay on the GPU."""
    run = Recorded(tmp_path / "run", events=10, panels=2, **options)
    limits = limits_file(tmp_path, f"extends: {options.get('scene', 'sfx')}\ngates-only: {gates_only}")
    gpu, cpu = (run.verify(limits, backend=backend) for backend in ("cuda", "cpu"))
    assert gpu["fidelity"]["frames"] == gpu["ledger"]["written"] > 0
    assert (gpu["ledger"]["vetoed"] > 0) == ("trigger" in options)
    assert_agree(gpu, cpu)
    assert run.verify(limits)["fidelity"]["backend"] == "cpu"


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["run", "files"])
def test_compare_decodes_a_run_alike(tmp_path, form):
    run = Recorded(tmp_path / "run", events=6, panels=2, codec="photon", prescale=1).folder
    files = [f"{run}/golden.h5:/calibrated", run / "xtc", "--by-order"] if form == "files" else [run / "xtc"]
    options = {"units": "keV"} if form == "files" else {"constants": run / "golden.h5"}
    gpu, cpu = (
        compare(tmp_path, *files, detector=COARSE, status=None, backend=b, **options) for b in ("cuda", "cpu")
    )
    assert gpu["provenance"]["pairs_hash"] == cpu["provenance"]["pairs_hash"]
    assert gpu["fidelity"]["frames"] == 6
    assert_agree(gpu, cpu)


@pytest.mark.gpu
def test_frames_with_more_tiles_than_a_grid_has_threads_for(tmp_path):
    detector = FIXTURES / "detectors/epixuhr.yaml"
    run = Recorded(tmp_path / "run", detector=detector, events=3, panels=45, hit_fraction=1, codec="pack")
    gates = "{iq_error: 1, shot_change_loss: 1, contrast_error: 1, droplet_shift: 1, miscount_rate: 1}"
    limits = limits_file(tmp_path, f"extends: sfx\ngates-only: true\nlimits: {gates}")
    assert_agree(*(run.verify(limits, backend=backend) for backend in ("cuda", "cpu")))


@pytest.mark.gpu
def test_a_gate_without_a_kernel_is_judged_on_the_cpu(tmp_path):
    np.save(tmp_path / "a.npy", crystals(np.random.default_rng(1), (4, *SHAPE)).astype("f4"))
    limits = limits_file(tmp_path, "limits: {ssim: 0.5}")
    result = compare(tmp_path, tmp_path / "a.npy", codec="pack", limits=limits, backend="cuda")
    assert (result["fidelity"]["backend"], result["fidelity"]["kept_on_cpu_by"]) == ("cpu", "ssim")


def test_few_frames_are_measured_on_the_cpu_by_default(tmp_path):
    np.save(tmp_path / "a.npy", crystals(np.random.default_rng(1), (4, *SHAPE)).astype("f4"))
    result = compare(tmp_path, tmp_path / "a.npy", codec="pack", status=None)
    assert result["fidelity"]["backend"] == "cpu"
    said = result["comparison"]["summary"]
    assert "measured on the CPU (so few pixels are not worth starting a GPU)" in said


def test_a_missing_gpu_fails_a_comparison_that_asks_for_it(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    np.save(tmp_path / "a.npy", dark(np.random.default_rng(1), (2, *SHAPE)).astype("f4"))
    files = tmp_path / "a.npy", tmp_path / "a.npy"
    assert "no CUDA device" in beamrig("compare", *files, backend="cuda", out=tmp_path / "v", status=4).stderr
