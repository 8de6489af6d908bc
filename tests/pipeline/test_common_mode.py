"""The common-mode correction: the golden file against NumPy, and the pipeline against the golden file."""

import numpy as np
import pytest
from golden_data import TINY, TINY_PANEL, golden, write_h5
from rig import run

ROWS, COLUMNS, BANKS = 1, 2, 4


def tiny_with_bank(folder, bank, shape=TINY_PANEL):
    path = folder / "banked.yaml"
    sized = TINY.read_text().replace("rows: 37\ncols: 131", f"rows: {shape[0]}\ncols: {shape[1]}")
    path.write_text(sized + f"bank: {{rows: {bank[0]}, cols: {bank[1]}}}\n")
    return path


def reference(words, constants, bank, mode, largest, least):
    """For words laid out as those of tiny.yaml."""
    code, mask = words >> 14, constants["mask"]
    ranges = [code == 0, code == 1, code == 3]
    with np.errstate(all="ignore"):
        adu = np.float32(words & 0x3FFF) - np.select(ranges, constants["pedestals"], np.float32(0))
        usable = ranges[0] & (mask == 1)
        passes = [(BANKS, bank, least), (ROWS, (1, bank[1]), least + 1), (COLUMNS, (bank[0], 1), least + 1)]
        for _, (height, width), needed in (entry for entry in passes if mode & entry[0]):
            for frame in np.ndindex(words.shape[:2]):
                for top in range(0, words.shape[2], height):
                    for left in range(0, words.shape[3], width):
                        group = (*frame, slice(top, top + height), slice(left, left + width))
                        values = adu[group][usable[group]]
                        if values.size >= max(needed, 1) and abs(np.median(values)) < largest:
                            adu[group][usable[group]] -= np.median(values)
        gains = constants["pixel_gain"]
        factors = np.where(gains == 0, np.float32(0), 1 / gains) * mask
        kev = np.where(code == 2, np.float32(0), adu * np.select(ranges, factors, np.float32(0)))
    return np.where(np.isnan(kev), np.float32(np.nan), kev)


def awkward_input(folder, events=2, shape=TINY_PANEL):
    """Two panels with offsets on either side of 30, and from no usable pixels to all. The second has
    whole pedestals, which give ties, and some that are not finite. One row has values of every size."""
    rng = np.random.default_rng(6)
    size = (events, 2, *shape)
    offsets = rng.normal(0, 20, (*size[:3], 1)) + rng.normal(0, 20, (events, 2, 1, shape[1]))
    codes = rng.choice([0, 1, 2, 3], size, p=[0.85, 0.05, 0.05, 0.05])
    words = np.uint16(2505 + offsets + rng.normal(0, 3, size)) | np.uint16(codes << 14)
    pedestals = np.float32(rng.normal(2500, 1, (3, 2, *shape)))
    pedestals[:, 1] = 2500
    pedestals[0, 1, 30, 100], pedestals[0, 1, 3, 70:73], pedestals[0, 1, 5, 70] = np.nan, np.inf, -np.inf
    pedestals[0, 1, 8, 48:], pedestals[0, 1, 9, 48::2], pedestals[0, 1, 10, 48::2] = np.inf, -np.inf, np.inf
    pedestals[0, 1, 10, 49::2] = -np.inf
    pedestals[0, 0, 12], words[:, 0, 12] = (
        rng.normal(0, 1, shape[1]) * 10.0 ** rng.integers(-44, 3, shape[1]),
        0,
    )
    constants = {
        "pedestals": pedestals,
        "pixel_gain": np.float32(rng.choice([0, 41, 39.5, -1.4], pedestals.shape)),
        "mask": np.uint8(rng.random((2, *shape)) < np.linspace(-0.3, 3, shape[1])),
    }
    constants["mask"][1, 30, 100] = 1
    words[0, 1, 30, 100], words[1:, 1, 30, 100] = 2500, 0x4000
    files = {
        "replay": write_h5(folder / "frames.h5", frames=words),
        "constants": write_h5(folder / "constants.h5", **constants),
    }
    return words, constants, files


@pytest.mark.parametrize(
    ("mode", "bank", "least"),
    [*((mode, (16, 24), 10) for mode in range(1, 8)), (7, TINY_PANEL, 10), (7, (2, 3), 0)],
)
def test_golden_is_numpys_correction(tmp_path, mode, bank, least):
    words, constants, files = awkward_input(tmp_path)
    content = golden(tmp_path, tiny_with_bank(tmp_path, bank), common_mode=f"7,{mode},30,{least}", **files)
    expected = reference(words, constants, bank, mode, 30, least)
    assert np.array_equal(content["calibrated"].view("u4"), expected.view("u4"))
    assert not np.array_equal(expected, reference(words, constants, bank, 0, 30, least), equal_nan=True)
    assert list(content["calibrated@common_mode"]) == [7, mode, 30, least]


@pytest.mark.parametrize(
    ("parameters", "bank", "correction"),
    [
        ("7,4,200,4", (4, 1), 5.5),
        ("7,4,200,5", (4, 1), 0),
        ("7,2,200,3", (4, 1), 5.5),
        ("7,2,200,4", (4, 1), 0),
        ("7,2,200,2", (3, 1), 4),
        ("7,4,5.6,1", (4, 1), 5.5),
        ("7,4,5.5,1", (4, 1), 0),
        ("7,1,200,130", (1, 131), 1),
        ("7,1,200,131", (1, 131), 0),
    ],
)
def test_counts_and_the_limit_at_their_edges(tmp_path, backend, parameters, bank, correction):
    words = np.full((1, 1, *TINY_PANEL), 101, "u2")
    words[0, 0, :4, 0] = 101, 107, 104, 150
    planes = np.ones((3, 1, *TINY_PANEL), "f4")
    source = {
        "detector": tiny_with_bank(tmp_path, bank),
        "replay": write_h5(tmp_path / "frames.h5", frames=words),
        "constants": write_h5(tmp_path / "constants.h5", pedestals=100 * planes, pixel_gain=planes),
        "common_mode": parameters,
    }
    assert golden(tmp_path, **source)["calibrated"][0, 0, 0, 0] == 1 - correction
    assert run(tmp_path / "run", codec="calib", backend=backend, **source)["max_error"] == 0


SHAPES = {
    "uneven banks": (TINY_PANEL, (16, 24), 7, 10),
    "small banks": (TINY_PANEL, (2, 3), 7, 0),
    "banks and rows beyond the registers": ((45, 1100), (40, 1100), 7, 10),
    "short lines of fours": ((37, 132), (16, 24), 7, 10),
    "long lines of fours": ((260, 264), (250, 256), 3, 10),
    "only rows of fours": ((37, 132), (16, 64), 5, 10),
    "only columns of fours": ((37, 132), (37, 132), 2, 0),
    "rows of fours and longer columns": ((270, 104), (270, 48), 3, 10),
}


@pytest.mark.parametrize(("shape", "bank", "mode", "least"), SHAPES.values(), ids=SHAPES)
def test_the_pipeline_equals_golden_on_awkward_frames(tmp_path, backend, shape, bank, mode, least):
    detector = tiny_with_bank(tmp_path, bank, shape)
    files = awkward_input(tmp_path, 5, shape)[2]
    options = {"detector": detector, "common_mode": f"7,{mode},30,{least}", "batch": 3, **files}
    result = run(tmp_path / "run", codec="calib", backend=backend, **options)
    assert (result["ledger"]["written"], result["max_error"]) == (5, 0)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", [1, 3, 7])
def test_a_gpu_carries_nothing_wrong_from_one_event_to_the_next(tmp_path, mode):
    """With so many panels a block walks through several events, and half of them have a switched pixel."""
    rng = np.random.default_rng(7)
    size = (events, panels, rows, cols) = (32, 96, 12, 16)
    words = np.uint16(rng.normal(2505, 9, size))
    words[:, :, 3, 5] |= np.uint16(rng.integers(0, 2, (events, panels)) << 14)
    planes = (3, panels, rows, cols)
    constants = {
        "pedestals": np.float32(rng.normal(2500, 1, planes)),
        "pixel_gain": np.float32(rng.normal(40, 1, planes)),
        "mask": np.uint8(rng.random(planes[1:]) < 0.95),
    }
    result = run(
        tmp_path / "run",
        codec="calib",
        backend="cuda",
        batch=events,
        detector=tiny_with_bank(tmp_path, (rows, cols), (rows, cols)),
        replay=write_h5(tmp_path / "frames.h5", frames=words),
        constants=write_h5(tmp_path / "constants.h5", **constants),
        common_mode=f"7,{mode},30,4",
    )
    assert (result["ledger"]["written"], result["max_error"]) == (events, 0)


@pytest.mark.parametrize("detector", ["epixuhr", "jungfrau"])
def test_the_pipeline_equals_golden_on_the_built_in_detectors(tmp_path, backend, detector):
    options = {"detector": detector, "events": 2, "hit_fraction": 1, "common_mode": "7,7,200"}
    result = run(tmp_path / "run", codec="calib", backend=backend, **options)
    assert (result["ledger"]["written"], result["max_error"]) == (2, 0)


def test_it_lowers_the_dark_scenes_row_noise(tmp_path):
    plain, corrected = (
        golden(tmp_path, "epixuhr", scene="dark", events=2, common_mode=parameters)
        for parameters in ("off", "7,1,200")
    )
    assert "calibrated@common_mode" not in plain
    before, after = (content["calibrated"].reshape(-1, 192).mean(1).std() for content in (plain, corrected))
    assert after < before / 4
