"""Detector descriptions and their constants."""

import h5py
import numpy as np
import pytest
from golden_data import TINY, TINY_PANEL, golden, refusal, write_h5

MINIMAL = "name: small\nrows: 4\ncols: 6\nranges:\n  - {gain: 10, pedestal: 1000}\n"
TWO_RANGES = MINIMAL + "  - {gain: 1, pedestal: 1000}\n"


def word_layout(data):
    return [data[f"raw@{key}"] for key in ("adc_shift", "adc_bits", "range_shift", "range_bits")]


@pytest.mark.parametrize(
    ("name", "panel", "word", "range_of_code", "gains"),
    [
        ("ePixUHR", (336, 576), [1, 11, 0, 1], [0, 1, -1, -1], [3, 0.034]),
        ("EPIXUHR_EMU", (336, 576), [0, 14, 14, 2], [0, 1, 2, 3], [24, 8.56, 0.272, 0.136]),
        ("jungfrau", (512, 1024), [0, 14, 14, 2], [0, 1, -1, 2], [41, -1.439, -0.1145]),
    ],
)
def test_built_in_has_its_real_layout(tmp_path, name, panel, word, range_of_code, gains):
    data = golden(tmp_path, name, events=1, scene="dark")
    assert data["raw"].shape == (1, 1, *panel)
    assert word_layout(data) == word
    assert list(data["raw@range_of_code"]) == range_of_code
    assert data["constants/pixel_gain"].mean(axis=(1, 2, 3)) == pytest.approx(gains, rel=1e-3)


def test_misspelt_built_in_names_the_nearest(tmp_path):
    assert "unknown detector 'jungfrua'; the nearest is 'jungfrau'" in refusal(tmp_path, "jungfrua")


def test_name_with_a_dot_is_a_file(tmp_path):
    assert "jungfrau.yaml: No such file" in refusal(tmp_path, "jungfrau.yaml")


@pytest.mark.parametrize(("rows", "cols"), [(1, 1), (1, 4099), (67, 1)])
def test_minimal_description_of_any_size_sees_photons(tmp_path, rows, cols):
    path = tmp_path / "small.yaml"
    path.write_text(MINIMAL.replace("rows: 4", f"rows: {rows}").replace("cols: 6", f"cols: {cols}"))
    data = golden(tmp_path, path, events=50)
    assert data["raw"].shape == (50, 1, rows, cols)
    assert word_layout(data) == [0, 14, 0, 0]
    assert data["calibrated"].mean() > 0.5


def test_description_as_users_save_it_gives_the_same_frames(tmp_path):
    text = TINY.read_text().replace("rows: 37", "ROWS: '37'").replace("switch-kev", "Switch_keV")
    path = tmp_path / "mon détecteur.YML"
    path.write_bytes(text.replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert np.array_equal(golden(tmp_path, path, events=2)["raw"], golden(tmp_path, events=2)["raw"])


def tiling(*corners):
    return (
        MINIMAL
        + "tiling:\n  rows: 4\n  cols: 3\n  tiles:\n"
        + "".join(f"    - {{row: 0, col: {col}}}\n" for col in corners)
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# nothing\n", ": name: this key is required"),
        (MINIMAL + "pitch: 75\n", ":6: unknown key 'pitch'; the nearest is 'pitch-um'"),
        (MINIMAL + "rows: 5\n", ":6: key 'rows' is repeated"),
        (MINIMAL.replace("rows: 4", "rows: 0"), ":2: rows: 0 is outside"),
        (MINIMAL.replace(": 4", ": 5000").replace(": 6", ": 5000"), ":3: cols: 5000 x 5000 is more than"),
        (MINIMAL.replace("gain: 10, ", ""), ":5: gain: this key is required"),
        (MINIMAL.replace("gain: 10", "gain: 0"), ":5: gain: must not be 0"),
        (MINIMAL.replace("gain: 10", "gain: nan"), ":5: gain: 'nan' is not a finite number"),
        (MINIMAL.replace("1000", "20000"), ":5: pedestal: 20000 is outside 0 to 16383"),
        (MINIMAL.replace("1000", "16383"), ":5: pedestal: 16383 leaves no room"),
        (MINIMAL.replace("  - ", "  "), ":5: ranges: expected a list of 1 to 4"),
        (TWO_RANGES.replace("gain: 1,", "gain: 1, code: 0,"), ":6: code: an earlier range has code 0"),
        (TWO_RANGES.replace("gain: 1,", "gain: 1, code: 2,"), ":6: code: 2 does not fit"),
        (TWO_RANGES.replace("gain: 1,", "gain: 100,"), "list the most sensitive range first"),
        (TWO_RANGES.replace("gain: 10,", "gain: 10, switch-kev: 2000,"), ":5: switch-kev: 2000 is outside"),
        (MINIMAL.replace("{", "{code: 1, ") + "word: {range-bits: 1}\n", "one range must have code 0"),
        (TWO_RANGES + "word: {range-shift: 13}\n", ":7: range-shift: the range field overlaps"),
        (TWO_RANGES + "word: {adc-bits: 16}\n", ":7: range-shift: the range field ends at bit 16"),
        (MINIMAL + "word: {adc-shift: 3}\n", ":6: adc-bits: the ADC field ends at bit 16"),
        (MINIMAL + "bank: {rows: 5}\n", ":6: rows: 5 is outside 1 to 4"),
        (tiling(0), ":10: tiles: they cover 12 of the panel's 24 pixels"),
        (tiling(0, 2), ":11: row: this tile overlaps the one at row 0, col 0"),
        (tiling(0, 4), ":11: col: 4 is outside 0 to 3"),
        (MINIMAL + "xtc2: {name: my-cam}\n", ":6: name: XTC2 cannot hold 'my-cam'"),
        (MINIMAL + "xtc2: {name: runinfo}\n", ":6: name: 'runinfo' has another meaning"),
        (MINIMAL + "xtc2: {version: 1.2}\n", ":6: version: expected three numbers"),
        (MINIMAL + "xtc2: {version: 1.2.256}\n", ":6: version: expected three numbers"),
        (MINIMAL + "xtc2: {shape: [5, 5]}\n", ":6: shape: holds 25 words, but the panel has 24"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_mistake_is_named_with_its_line(tmp_path, text, expected):
    path = tmp_path / "bad.yaml"
    path.write_text(text)
    message = refusal(tmp_path, path)
    assert str(path) in message
    assert expected in message


def test_nominal_constants_differ_in_every_pixel_range_and_panel(tmp_path):
    data = golden(tmp_path, events=1, panels=3)
    pedestals, gains = data["constants/pedestals"], data["constants/pixel_gain"]
    assert pedestals.shape == gains.shape == (3, 3, *TINY_PANEL)
    assert len(np.unique(pedestals + 1j * gains)) == pedestals.size
    planes = np.concatenate([pedestals, gains]).reshape(18, -1)
    assert np.abs(np.corrcoef(planes) - np.eye(18)).max() < 0.07


def test_nominal_constants_have_the_described_spread(tmp_path):
    data = golden(tmp_path, "jungfrau", events=1, scene="dark")
    pedestals, gains = (data[f"constants/{name}"].reshape(3, -1) for name in ("pedestals", "pixel_gain"))
    assert pedestals.mean(axis=1) == pytest.approx([2450, 13585, 14100], abs=2)
    assert pedestals.std(axis=1) == pytest.approx([220, 150, 165], rel=0.01)
    assert gains.std(axis=1) / np.abs(gains.mean(axis=1)) == pytest.approx([0.026, 0.022, 0.02], rel=0.01)
    beyond_three_sigma = np.mean(np.abs(pedestals[0] - 2450) > 3 * 220)
    assert beyond_three_sigma == pytest.approx(0.0027, rel=0.1)


def test_nominal_constants_ignore_seed_threads_and_other_panels(tmp_path):
    one = golden(tmp_path, events=1, panels=2, seed=1, threads=1)
    other = golden(tmp_path, events=1, panels=5, seed=2, threads=3)
    for name in ("constants/pedestals", "constants/pixel_gain"):
        assert np.array_equal(one[name], other[name][:, :2])


def planes(*leading):
    return np.random.default_rng(3).integers(1, 5000, (*leading, *TINY_PANEL))


@pytest.mark.parametrize("dtype", ["<f4", ">f8", ">u2", "<i8"])
@pytest.mark.parametrize("leading", [(3, 1), (3,)])
def test_constants_of_any_numeric_type_are_read(tmp_path, dtype, leading):
    values = planes(*leading)
    mask = values[0] % 2 == 0
    path = write_h5(
        tmp_path / "c.h5", pedestals=values.astype(dtype), pixel_gain=(values + 1).astype(dtype), mask=mask
    )
    data = golden(tmp_path, events=1, constants=path)
    assert np.array_equal(data["constants/pedestals"].ravel(), values.ravel())
    assert np.array_equal(data["constants/pixel_gain"].ravel(), values.ravel() + 1)
    assert np.array_equal(data["constants/mask"].ravel(), mask.ravel())


def test_golden_file_serves_as_constants(tmp_path):
    given = write_h5(tmp_path / "c.h5", pedestals=planes(3), pixel_gain=planes(3) / 100)
    first = golden(tmp_path, events=1, constants=given)
    earlier = (tmp_path / "golden.h5").rename(tmp_path / "earlier.h5")
    assert np.array_equal(golden(tmp_path, events=1, constants=earlier)["calibrated"], first["calibrated"])


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"pixel_gain": planes(3, 1)}, ["/pixel_gain", "(3, 1, 37, 131)", "(3, 2, 37, 131)"]),
        ({"pedestals": planes(3)}, ["/pedestals", "(3, 37, 131)", "(3, 2, 37, 131)"]),
        ({"pixel_offset": planes(2, 3)}, ["/pixel_offset", "(2, 3, 37, 131)", "(3, 2, 37, 131)"]),
        ({"mask": np.ones((2, 131, 37))}, ["/mask", "(2, 131, 37)", "(2, 37, 131)"]),
        ({"mask": np.full((2, *TINY_PANEL), 256)}, ["/mask: panel 0, row 0, column 0 holds 256"]),
        ({"pixel_gain": None}, ["no dataset pixel_gain"]),
        ({"pedestals": "1000"}, ["/pedestals: does not hold numbers"]),
        ({"mask": h5py.ExternalLink("gone.h5", "mask")}, ["mask: cannot open it"]),
    ],
)
def test_unfit_constants_are_named(tmp_path, changes, expected):
    datasets = {"pedestals": planes(3, 2), "pixel_gain": planes(3, 2)} | changes
    path = write_h5(
        tmp_path / "c.h5", **{name: value for name, value in datasets.items() if value is not None}
    )
    message = refusal(tmp_path, panels=2, constants=path)
    for part in [str(path), *expected]:
        assert part in message
