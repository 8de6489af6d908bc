"""The `cnn` trigger against docs/reference/triggers.md, redone with NumPy. The verifier checks the twin."""

import re
import subprocess
import sys

import h5py
import numpy as np
import pytest
from golden_data import TINY, write_h5
from rig import FIXTURES, PREFIX, ROOT, beamrig, run

BUILT_IN = FIXTURES / "weights" / "sfx.cnn"
FILE = np.dtype(
    [
        ("magic", "S8"),
        ("version", "<u4"),
        ("threshold", "<u4"),
        ("levels_per_kev", "<f4"),
        ("shifts", "<u4", 3),
        ("biases", "<i4", 13),
        ("first", "i1", (4, 3, 3, 1)),
        ("second", "i1", (8, 3, 3, 4)),
        ("last", "i1", (1, 1, 1, 8)),
        ("curve", "u1", 1024),
    ]
)


def read_weights(path=BUILT_IN):
    return np.fromfile(path, FILE)[0]


def panel_score(weights, kev):
    with np.errstate(over="ignore"):
        levels = np.nan_to_num(kev * weights["levels_per_kev"]).clip(0, 255).astype(int)
    rows, cols = kev.shape[0] // 2, kev.shape[1] // 2
    sums = levels[: 2 * rows, : 2 * cols].reshape(rows, 2, cols, 2).sum(axis=(1, 3))
    maps = weights["curve"][sums, None].astype(int)
    biases = np.split(weights["biases"], [4, 12])
    for name, bias, shift in zip(("first", "second", "last"), biases, weights["shifts"], strict=True):
        windows = np.lib.stride_tricks.sliding_window_view(maps, weights[name].shape[1:3], axis=(0, 1))
        sums = np.tensordot(windows, weights[name].astype(int), ([3, 4, 2], [1, 2, 3])) + bias
        maps = (sums >> shift).clip(0, 255)
    return int(maps.sum())


def random_weights(folder):
    """Unlike the trained ones, these give nearly every cell some evidence, so that none goes unnoticed."""
    random, weights = np.random.default_rng(3), read_weights()
    for name in ("first", "second", "last", "curve"):
        weights[name] = random.integers(0, 256, weights[name].shape).astype(weights[name].dtype)
    weights["biases"] = [*random.integers(0, 10_000, 12), 60_000]
    weights["levels_per_kev"], weights["shifts"], weights["threshold"] = 1.7, (7, 8, 9), 12345
    weights.tofile(folder / "my weights é.cnn")
    return folder / "my weights é.cnn"


def decide(out, **options):
    """The recorded scores and decisions, the golden frames and their truth."""
    run(out, trigger="cnn", **options)
    dump = beamrig("xtc", "dump", *(out / "xtc").glob("*.xtc2")).stdout
    scores, kept = (
        [int(n) for n in re.findall(rf" {name}: \w+ = (\d+)", dump)] for name in ("score", "keep")
    )
    with h5py.File(out / "golden.h5") as file:
        return np.array(scores), np.array(kept, bool), file["calibrated"][()], file["truth/hit"][()] == 1


def assert_as_documented(path, scores, kept, frames):
    weights = read_weights(path)
    assert list(scores) == [sum(panel_score(weights, panel) for panel in frame) for frame in frames]
    assert list(kept) == list(scores >= weights["threshold"])
    assert len(set(scores)) > 1


def detector_of(folder, rows, cols):
    path = folder / "detector.yaml"
    path.write_text(
        TINY.read_text().replace("rows: 37", f"rows: {rows}").replace("cols: 131", f"cols: {cols}")
    )
    return path


def test_built_in_weights_tell_hits_from_blanks_on_an_unseen_seed(tmp_path, backend):
    options = {"seed": 77, "panels": 4, "events": 24, "hit_fraction": 0.5, "backend": backend}
    scores, kept, frames, hit = decide(tmp_path / "run", **options)
    assert 6 < hit.sum() < 18
    assert list(kept) == list(hit)
    assert_as_documented(BUILT_IN, scores[:6], kept[:6], frames[:6])


@pytest.mark.parametrize(
    ("rows", "cols", "options"),
    [
        (37, 131, {"batch": 3}),
        (10, 11, {}),
        (111, 400, {}),
        (61, 202, {"common_mode": "7,3,200,10"}),
        (60, 208, {"common_mode": "7,3,200,10"}),
    ],
)
def test_own_weights_score_any_shape_and_value_as_documented(tmp_path, backend, rows, cols, options):
    random, shape = np.random.default_rng(5), (3, 3, rows, cols)
    gains = random.choice([30, -30, 1e-37, np.nan], shape, p=[0.9, 0.06, 0.02, 0.02])
    pedestals = random.choice([2500, np.nan, np.inf, -np.inf], shape, p=[0.97, 0.01, 0.01, 0.01])
    words = random.integers(2000, 8000, (7, *shape[1:]), dtype=np.uint16)
    words[random.random(words.shape) < 0.02] |= 1 << 14
    weights = random_weights(tmp_path)
    scores, kept, frames, _ = decide(
        tmp_path / "run",
        detector=detector_of(tmp_path, rows, cols),
        constants=write_h5(tmp_path / "constants.h5", pedestals=pedestals, pixel_gain=gains),
        replay=write_h5(tmp_path / "frames.h5", frames=words),
        weights=weights,
        backend=backend,
        **options,
    )
    assert np.isnan(frames).any() and np.isposinf(frames).any() and np.isneginf(frames).any()
    assert_as_documented(weights, scores, kept, frames)


def test_threshold_option_overrides_the_files(tmp_path):
    options = {"detector": TINY, "events": 5, "weights": random_weights(tmp_path)}
    scores, kept, *_ = decide(tmp_path / "own", **options)
    assert kept.all()
    _, kept, *_ = decide(tmp_path / "given", threshold=int(np.median(scores)), **options)
    assert list(kept) == list(scores >= np.median(scores))


def refusal(folder, detector=TINY, **options):
    return beamrig("run", detector=detector, events=1, out=folder / "run", status=2, **options).stderr


def patched(place, value):
    content = BUILT_IN.read_bytes()
    return content[:place] + value.tobytes() + content[place + 4 :]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "byte 0: not a weights file"),
        (patched(4, np.uint32(0)), "byte 0: not a weights file"),
        (patched(8, np.uint32(2)), "byte 8: version 2"),
        (BUILT_IN.read_bytes()[:-1], "byte 1439: the weights end here"),
        (BUILT_IN.read_bytes() + b"\n", "byte 1441: the weights end here"),
        (patched(12, np.uint32(0)), "byte 12: a threshold of 0"),
        (patched(16, np.float32("nan")), "byte 16: levels per keV"),
        (patched(16, np.float32(-1)), "byte 16: levels per keV"),
        (patched(28, np.uint32(32)), "byte 28: a shift of 32"),
        (patched(36, np.int32(-(2**31))), "byte 36: a bias of -2147483648 could overflow"),
        (patched(76, np.int32(2**30 + 1)), "byte 76: a bias"),
        (patched(80, np.int32(2**31 - 1)), "byte 80: a bias"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_weights_are_refused_with_file_and_place(tmp_path, content, message):
    path = tmp_path / "bad.cnn"
    path.write_bytes(content)
    assert f"{path}: {message}" in refusal(tmp_path, trigger="cnn", weights=path)


def test_weights_that_no_trigger_would_use_are_refused(tmp_path):
    assert "--weights needs --trigger cnn" in refusal(tmp_path, trigger="peaks", weights=BUILT_IN)


def test_panel_too_small_for_the_network_is_refused(tmp_path):
    assert "needs 10 pixels each way" in refusal(tmp_path, detector_of(tmp_path, 9, 40), trigger="cnn")


def study(name, *words):
    command = [sys.executable, ROOT / "reports" / "studies" / name, PREFIX / "bin", *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_brief_training_gives_weights_that_find_hits(tmp_path):
    weights = tmp_path / "trained.cnn"
    study("train_cnn.py", "--scale=0.02", "--panels=4", "--out", weights)
    _, kept, _, hit = decide(
        tmp_path / "run", weights=weights, seed=78, panels=4, events=12, hit_fraction=0.5
    )
    assert 2 < hit.sum() < 10
    assert list(kept) == list(hit)


def test_evaluation_tabulates_the_recorded_decisions():
    tables = study("evaluate_triggers.py", "--scale=0.04", "--panels=2", "--backend=cpu")
    assert re.search(
        r"\| default \| 12 \| 0 \(0%\) \| 0 \(0%\) \| .* \| 4 \| 0 \(0%\) \| 0 \(0%\) \| 1 ", tables
    )
    assert "| --crystal-strength 0.001 | 1 | 1 (100%) | 1 (100%) |" in tables
