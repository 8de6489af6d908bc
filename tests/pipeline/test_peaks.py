"""The Bragg peak finder. Every run's verdict also compares the pipeline's peaks with the plain twin's."""

import h5py
import numpy as np
import pytest
from golden_data import TINY, TINY_PANEL, random_words, write_h5
from rig import beamrig, run

PEAKS_MAX = 1024
FIELDS = ("event", "panel", "row", "col", "intensity", "snr")
ROWS, COLS = TINY_PANEL
FLAT = 10


def find(folder, **options):
    """The peaks of every event, kept or not."""
    result = run(folder / "run", trigger="peaks", prescale=1, **options)
    assert result["verdict"] == "pass"
    beamrig("export", folder / "run" / "xtc", out=folder / "peaks.h5")
    with h5py.File(folder / "peaks.h5") as file:
        return np.rec.fromarrays([file["entry/peaks"][name][:] for name in FIELDS], names=FIELDS)


def planted(folder, images, gains=1.0):
    """Options that replay whole keV. Words of the low range take `gains`, so that any float can be had."""
    images = np.asarray(images)
    shape = (2, *images.shape[1:])
    detector = folder / "plain.yaml"
    ranges = "[{gain: 1, pedestal: 100}, {gain: 0.5, pedestal: 100}]"
    detector.write_text(f"{{name: plain, rows: {shape[1]}, cols: {shape[2]}, ranges: {ranges}}}")
    pixel_gain = np.ones(shape, np.float32)
    pixel_gain[1] = gains
    return {
        "detector": detector,
        "replay": write_h5(folder / "frames.h5", data=images.astype(np.uint16)),
        "constants": write_h5(folder / "constants.h5", pedestals=np.zeros(shape), pixel_gain=pixel_gain),
    }


def scene(*spots, height=400, background=FLAT, shape=TINY_PANEL):
    """A flat image with spots that hold 4 x `height`, as far as they are on the panel."""
    image = np.full(np.add(shape, 2), background)
    for row, col in spots:
        image[row : row + 3, col : col + 3] += np.outer([1, 2, 1], [1, 2, 1]) * height // 4
    return image[1:-1, 1:-1]


def painted(image, *patches):
    for where, value in patches:
        image[where] = value
    return image


def places(peaks):
    return list(zip(peaks.row.tolist(), peaks.col.tolist(), strict=True))


LOW_RANGE = 1 << 14
NAN_COLUMN, INFINITE_COLUMN = 61, 91
BORDER = [(row, col) for row in (0, 18, ROWS - 1) for col in (0, 64, COLS - 1)]
EVERY_PHASE = [(row, col) for row in (5, 20) for col in range(5, 120, 7)]

# Name: the image, and its peaks in order. Pixel (16, 48) is the first of a group.
CASES = {
    "one spot": (scene((16, 52)), [(16, 52)]),
    "on no background": (scene((16, 52), background=0), [(16, 52)]),
    "on a high background": (scene((16, 52), height=2000, background=1000), [(16, 52)]),
    "edges and corners": (scene(*BORDER), BORDER),
    "every place in a group": (scene(*EVERY_PHASE), EVERY_PHASE),
    "two in a group": (scene((16, 49), (16, 55)), [(16, 49), (16, 55)]),
    "across the first chunk's end": (scene((31, 35)), [(31, 35)]),
    "rows do not join": (scene((10, COLS - 1), (11, 0)), [(10, COLS - 1), (11, 0)]),
    "the first of a plateau": (painted(scene(), (np.s_[16:19, 50:53], 500)), [(16, 50)]),
    "the first of a diagonal tie": (painted(scene(), (np.s_[[16, 17], [53, 52]], 500)), [(16, 53)]),
    "a later, brighter pixel": (painted(scene(), (np.s_[16, 52], 500), (np.s_[17, 52], 501)), [(17, 52)]),
    "flat": (scene(), []),
    "a photon on no background": (scene((16, 52), height=4, background=0), []),
    "just too weak": (scene((16, 52), height=44), []),
    "just strong enough": (scene((16, 52), height=48), [(16, 52)]),
    "a step": (painted(scene(), (np.s_[:, 70:], 300)), []),
    "a hot pixel": (painted(scene(), (np.s_[16, 52], 16000)), []),
    "a hot pixel in the ring": (painted(scene((16, 52)), (np.s_[16, 56], 16000)), [(16, 52)]),
    "NaN beside the top": (
        painted(scene((16, NAN_COLUMN - 1)), (np.s_[16, NAN_COLUMN], LOW_RANGE + 1)),
        [(16, NAN_COLUMN - 1)],
    ),
    "infinity in the ring": (
        painted(scene((16, INFINITE_COLUMN - 3)), (np.s_[14:19, INFINITE_COLUMN], LOW_RANGE + 1000)),
        [(16, INFINITE_COLUMN - 3)],
    ),
}


def test_planted_peaks_are_found_and_measured(tmp_path, backend):
    gains = painted(np.ones(TINY_PANEL), (np.s_[:, NAN_COLUMN], np.nan), (np.s_[:, INFINITE_COLUMN], 1e-37))
    images = [image for image, _ in CASES.values()]
    peaks = find(tmp_path, backend=backend, batch=7, **planted(tmp_path, images, gains))
    with h5py.File(tmp_path / "run" / "golden.h5") as golden:
        assert np.isnan(golden["calibrated"][-2]).any() and np.isinf(golden["calibrated"][-1]).any()

    found = {name: peaks[peaks.event == event] for event, name in enumerate(CASES)}
    assert {name: places(own) for name, own in found.items()} == {
        name: case[1] for name, case in CASES.items()
    }
    # The noise of the 3 x 3 pixels is 3 x 10 keV at the floor, and 3 x 100 on 100 photons each.
    for name, intensity, noise in [
        ("one spot", 1600, 30),
        ("on no background", 1600, 30),
        ("a hot pixel in the ring", 1600, 30),
        ("on a high background", 8000, 300),
    ]:
        assert (found[name].intensity[0], found[name].snr[0]) == pytest.approx((intensity, intensity / noise))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, 2), ({"peak_snr": 20}, 1), ({"peak_noise_floor": 30}, 1), ({"peak_noise_floor": 1}, 3)],
)
def test_settings_choose_the_weakest_peak(tmp_path, settings, expected):
    image = (
        scene((8, 20)) + scene((16, 60), height=80, background=0) + scene((24, 100), height=24, background=0)
    )
    peaks = find(tmp_path, backend="cpu", **planted(tmp_path, [image]), **settings)
    assert places(peaks) == [(8, 20), (16, 60), (24, 100)][:expected]


def test_the_list_stops_but_the_score_counts_on(tmp_path, backend):
    shape = (250, 301)
    grid = [(row, col) for row in range(3, shape[0], 7) for col in range(3, shape[1], 7)]
    assert len(grid) > PEAKS_MAX + 1
    images = [scene(*spots, shape=shape) for spots in (grid, grid[1:], grid[-3:])]
    options = {"backend": backend, "threshold": len(grid), "batch": 1, **planted(tmp_path, images)}
    ledger = run(tmp_path / "veto", trigger="peaks", **options)["ledger"]
    assert (ledger["written"], ledger["vetoed"]) == (1, 2)

    peaks = find(tmp_path, **options)
    expected = [grid[:PEAKS_MAX], grid[1 : PEAKS_MAX + 1], grid[-3:]]
    assert [places(peaks[peaks.event == event]) for event in range(3)] == expected


def test_the_twin_agrees_on_random_words(tmp_path, backend):
    replay = write_h5(tmp_path / "words.h5", data=random_words(9, 3, *TINY_PANEL))
    peaks = find(tmp_path, backend=backend, detector=TINY, replay=replay, peak_snr=1, batch=4)
    assert len(peaks) > 1000
    assert set(peaks.panel) == {0, 1, 2}


@pytest.mark.parametrize(
    "options",
    [{"buffers": 4, "hold": 7, "teb_latency": "1ms"}, {"common_mode": "7,3,200", "batch": 40}],
    ids=str,
)
def test_peaks_wait_with_their_own_event(tmp_path, backend, options):
    """Every third event is vetoed, so a batch's events are not those of a search."""
    spots = [[(5 + event % 20, 10 + 2 * event)] * (event % 3 > 0) for event in range(45)]
    source = planted(tmp_path, [scene(*own) for own in spots])
    result = run(tmp_path / "run", backend=backend, trigger="peaks", threshold=1, **source, **options)
    assert (result["verdict"], result["ledger"]["written"]) == ("pass", 30)


def test_the_scenes_spots_are_found_and_little_else(tmp_path, backend):
    peaks = find(tmp_path, backend=backend, panels=2, events=24, hit_fraction=0.5, seed=3)
    with h5py.File(tmp_path / "run" / "golden.h5") as golden:
        spots = {name: values[:][:, None] for name, values in golden["truth/spots"].items()}
        frames = golden["events/frame"][:][peaks.event]
    same = (spots["frame"] == frames) & (spots["panel"] == peaks.panel)
    same &= np.hypot(spots["row"] - peaks.row, spots["col"] - peaks.col) < 2.5
    photons = spots["photons"][:, 0]

    assert (photons > 80).sum() > 100
    assert same.any(axis=1)[photons > 80].mean() > 0.98
    assert same.any(axis=1)[(photons > 35) & (photons < 60)].mean() > 0.6
    assert same.any(axis=0).mean() > 0.98
    spot, peak = np.nonzero(same & (spots["photons"] > 200))
    assert np.median(peaks.intensity[peak] / 9.5 / photons[spot]) == pytest.approx(1, abs=0.06)
