"""Data in which no wrong index can hide, from the card to the file and back, against NumPy."""

import h5py
import numpy as np
import pytest
from golden_data import calibrate, write_h5
from rig import beamrig, run

PANELS, FRAMES, EVENTS, RANGES = 3, 5, 23, 4
CODES = [2, 0, 3, 1]  # of each range


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 1), {"codec": "calib", "buffers": 2}),
        ((3, 5), {"codec": "calib", "buffers": 3, "batch": 2}),
        ((7, 1), {"codec": "calib", "buffers": 3, "hold": 7, "teb_latency": "1ms"}),
        ((17, 241), {"codec": "calib", "buffers": 10, "link": "resident"}),  # one pixel more than a chunk
        ((13, 7), {"codec": "pack", "buffers": 7, "error_bound": 0.001}),
        ((13, 7), {"codec": "lossless", "buffers": 7, "card": "kcu1500"}),
    ],
    ids=lambda value: "-".join(map(str, value.values() if isinstance(value, dict) else value)),
)
def test_every_pixel_equals_numpy(tmp_path, backend, shape, options):
    rng, planes = np.random.default_rng(3), (RANGES, PANELS, *shape)
    size = int(np.prod(planes))
    distinct = {name: rng.permutation(size).reshape(planes) / size for name in ("pedestal", "gain", "offset")}
    constants = {
        "pedestals": np.float32(1000 + 9000 * distinct["pedestal"]),
        "pixel_gain": np.float32(10 + 30 * distinct["gain"]),
        "pixel_offset": np.float32(100 * distinct["offset"]),
    }
    assert all(len(np.unique(values)) == size for values in constants.values())
    # Every pixel meets every range.
    ranges = (rng.integers(0, RANGES, planes[1:]) + np.arange(FRAMES).reshape(-1, 1, 1, 1)) % RANGES
    adc = rng.integers(0, 1 << 14, ranges.shape)
    words = np.uint16(np.array(CODES)[ranges] << 14 | adc)
    detector = tmp_path / "odd.yaml"
    lines = [
        f"  - {{gain: {40 - 9 * i}, pedestal: 1000, code: {code}, switch-kev: {10 * i + 10}}}"
        for i, code in enumerate(CODES)
    ]
    lines[-1] = lines[-1].replace(", switch-kev: 40", "")
    detector.write_text(f"name: odd\nrows: {shape[0]}\ncols: {shape[1]}\nranges:\n" + "\n".join(lines))

    run(
        tmp_path / "run",
        detector=detector,
        replay=write_h5(tmp_path / "frames.h5", data=words),
        constants=write_h5(tmp_path / "constants.h5", **constants),
        events=EVENTS,
        backend=backend,
        status=None,  # NumPy is the judge here
        **options,
    )
    beamrig("export", tmp_path / "run" / "xtc", out=tmp_path / "found.h5")
    with h5py.File(tmp_path / "found.h5") as file:
        found = file["entry/data/data"][:]
    order = np.arange(EVENTS) % FRAMES
    kev = np.uint32(calibrate(adc, ranges, **constants)).view("f4")[order]
    expected = words[order] if options["codec"] == "lossless" else kev
    assert found.shape == expected.shape
    assert np.abs(np.float64(found) - expected).max() <= options.get("error_bound", 0)
