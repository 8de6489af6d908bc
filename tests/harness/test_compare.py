"""`beamrig compare` on two files."""

import json

import h5py
import numpy as np
import pytest
from comparisons import (
    PHOTON,
    compare,
    events,
    failed,
    kev_frames,
    photon_frames,
    refusal,
    rounded,
    values,
)
from golden_data import write_h5
from rig import beamrig, peak_memory

FRAMES = kev_frames()
FINE, COARSE = rounded(FRAMES, 0.25), rounded(FRAMES, 25)
# Neighbours differ in bits that a double would lose.
TIMES = np.uint64(1_100_000_000 << 32) + np.arange(len(FRAMES), dtype="u8")


def save(path, frames, **beside):
    if path.suffix == ".npy":
        np.save(path, frames)
        return path
    if path.suffix == ".bin":
        frames.tofile(path)
        return path
    return write_h5(path, data=frames, **beside)


def pair(folder, original=FRAMES, reduced=FINE, times=None, reduced_times=None):
    return [
        save(folder / name, frames, **({} if stamps is None else {"timestamp": stamps}))
        for name, frames, stamps in (("a.h5", original, times), ("b.h5", reduced, reduced_times))
    ]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    return compare(folder, *pair(folder))


def test_what_the_reader_passes_over_is_named(tmp_path):
    original = save(tmp_path / "a.h5", FRAMES, mask=FRAMES[0] > 0)
    result = compare(tmp_path, original, save(tmp_path / "b.h5", FINE))
    assert f"{original}: The mask /mask is not used" in json.dumps(result)


def test_a_harmless_reduction_passes_in_the_files_own_values(tmp_path):
    """No detector's words could hold these: they are far beyond any range, and finer than any ADU."""
    original = FRAMES.copy()
    original[:, 5, 7] = 3e7
    reduced = rounded(original, 0.001)
    result = compare(tmp_path, *pair(tmp_path, original, reduced), "--all-metrics")
    error = reduced.astype("f8") - original
    assert result["metrics"]["max_error"]["value"] == pytest.approx(np.abs(error).max())
    assert result["metrics"]["rmse"]["value"] == pytest.approx(np.sqrt(np.mean(error**2)), rel=1e-4)
    assert result["fidelity"]["verdict"] == "pass"
    assert result["ratio"] == 0.5
    assert events(result) == {"compared": 40}


@pytest.mark.parametrize(
    "harm",
    [
        lambda x: COARSE,
        lambda x: x * 1.03,
        lambda x: np.roll(x, 1, axis=2),
        lambda x: np.roll(x, 1, axis=0),
        lambda x: np.concatenate([x[:-1], x[-2:-1]]),
        np.zeros_like,
    ],
    ids=["coarse", "gain", "shifted", "one event late", "last event stale", "zeros"],
)
def test_a_harmful_one_does_not(tmp_path, harm):
    result = compare(tmp_path, *pair(tmp_path, reduced=harm(FRAMES)), status=1)
    assert result["failures"][0]["metric"] in result["metrics"]


def test_a_promised_bound_is_held(tmp_path):
    compare(tmp_path, *pair(tmp_path), error_bound=0.125)
    assert "bound_violations" in failed(compare(tmp_path, *pair(tmp_path), error_bound=0.12, status=1))


def test_a_gate_without_what_it_needs_is_no_pass(tmp_path):
    result = compare(tmp_path, *pair(tmp_path), limits="saxs", status=1)
    assert not failed(result)
    assert "--geometry" in result["failures"][0]["message"]


def test_either_kind_of_geometry_gives_the_same_rings(tmp_path):
    geometry = tmp_path / "flat.geom"
    geometry.write_text(
        "clen = 0.1\nres = 10000\nphoton_energy = 10000\np/min_fs = 0\np/max_fs = 95\np/min_ss = 0\n"
        "p/max_ss = 63\np/fs = x\np/ss = y\np/corner_x = 99.5\np/corner_y = -32.5\n"
    )
    common = [*pair(tmp_path), "--limits=saxs", "--units=keV"]
    by_file = compare(tmp_path, *common, geometry=geometry, status=None)
    by_pixel = compare(tmp_path, *common, photon_energy=10, distance=100, beam_pixel="32,-100", status=None)
    assert by_file["metrics"]["iq_error"]["verdict"] == "pass"
    assert values(by_file) == pytest.approx(values(by_pixel), rel=1e-3)


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("big-endian.npy", lambda x: x.astype(">f4")),
        ("fortran.npy", np.asfortranarray),
        ("doubles.h5", lambda x: x.astype("f8")),
        ("one panel.h5", lambda x: x[:, None]),
        ("two: images.h5", lambda x: x.reshape(-1, 2, 32, 96)),
        ("headerless.bin", lambda x: x),
        ("halves.npy", lambda x: x.astype("f2")),
        ("caf\udce9.h5", lambda x: x),
    ],
)
def test_the_way_that_a_file_is_saved_changes_nothing(tmp_path, clean, name, stored):
    original = save(tmp_path / "a.npy", FRAMES)
    beamrig("compare", original, save(tmp_path / name, stored(FINE)), "--no-report", out=tmp_path / "out")
    assert values(json.loads((tmp_path / "out/result.json").read_text())) == values(clean)


def test_events_are_matched_by_timestamp_in_any_order(tmp_path, clean):
    first, second = (np.random.default_rng(seed).permutation(40) for seed in (1, 2))
    files = pair(tmp_path, FRAMES[first], FINE[second], TIMES[first], TIMES[second].astype("i8"))
    assert values(compare(tmp_path, *files)) == values(clean)
    assert failed(compare(tmp_path, *files, "--by-order", status=1))


def test_the_reduced_file_may_link_to_the_originals_mask_and_timestamps(tmp_path):
    beside = {"entry_1/data_1/mask": np.eye(64, 96, dtype="u1"), "entry_1/data_1/timestamp": TIMES}
    original = write_h5(tmp_path / "a.cxi", **{"entry_1/data_1/data": FRAMES}, **beside)
    links = {name: h5py.ExternalLink("a.cxi", name) for name in beside}
    reduced = write_h5(tmp_path / "b.cxi", **{"entry_1/data_1/data": FINE}, **links)
    assert "events are matched by timestamp" in compare(tmp_path, original, reduced)["comparison"]["summary"]
    with h5py.File(reduced, "a"):
        assert "open for writing" in refusal(tmp_path, original, reduced)


def test_a_unit_that_a_file_states_is_not_taken_for_kev(tmp_path):
    original, reduced = pair(tmp_path, FRAMES * 1000, FINE * 1000)
    with h5py.File(original, "a") as file:
        file["data"].attrs["units"] = "eV"
    assert compare(tmp_path, original, reduced)["comparison"]["unit"] == "ADU"
    assert "has the unit 'eV'" in refusal(tmp_path, original, reduced, photon_energy=10)
    compare(tmp_path, original, reduced, photon_energy=10, photon_signal=10000)


def test_timestamps_can_be_named(tmp_path, clean):
    original = write_h5(tmp_path / "a.h5", data=FRAMES, **{"meta/id": TIMES[:, None]})
    np.save(tmp_path / "id.npy", TIMES[::-1])
    reduced = save(tmp_path / "b.npy", FINE[::-1])
    result = compare(
        tmp_path, original, reduced, timestamps="meta/id", reduced_timestamps=tmp_path / "id.npy"
    )
    assert values(result) == values(clean)


KEPT = np.arange(40) != 17


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"reduced": FINE[:, :, :90]}, "has frames of (1, 64, 96), and "),
        ({"reduced": FINE.transpose(0, 2, 1)}, "b.h5 of (1, 96, 64)"),
        ({"reduced": FINE[:-1]}, "a.h5 has 40, and "),
        ({"original": FRAMES[:-1]}, "b.h5 has 40; to match them by time"),
        (
            {"reduced": FINE[KEPT], "times": TIMES, "reduced_times": TIMES[KEPT]},
            f"timestamp {TIMES[17]}, is not in",
        ),
        ({"reduced": FINE[:-1], "times": TIMES, "reduced_times": TIMES[:-1]}, "event 39 of"),
        ({"original": FRAMES[KEPT], "times": TIMES[KEPT], "reduced_times": TIMES}, "give --sampled"),
        ({"original": FRAMES[:-1], "times": TIMES[:-1], "reduced_times": TIMES}, "give --sampled"),
        ({"times": TIMES, "reduced_times": TIMES + np.uint64(1000)}, "--by-order"),
        ({"times": TIMES, "reduced_times": TIMES[1:]}, "b.h5: /timestamp has the shape (39"),
        (
            {"times": np.stack([TIMES, TIMES], 1)},
            "each of the 40 events; name the right ones with --timestamps",
        ),
        ({"times": TIMES, "reduced_times": TIMES.astype("f8")}, "have the same timestamp"),
        ({"original": np.full_like(FRAMES, np.nan)}, "none of its 40 events has a frame"),
        (
            {"original": np.zeros_like(FRAMES), "reduced": np.zeros_like(FRAMES)},
            "all of its frames are the same",
        ),
        ({"original": photon_frames().astype("u2")}, "give --units"),
    ],
)
def test_what_does_not_match_is_refused_by_name(tmp_path, files, message):
    assert message in refusal(tmp_path, *pair(tmp_path, **files))


def test_timestamps_that_do_not_fit_can_be_ignored(tmp_path, clean):
    files = pair(tmp_path, times=TIMES, reduced_times=TIMES[1:])
    assert values(compare(tmp_path, *files, "--by-order")) == values(clean)


def test_a_file_is_not_compared_with_itself(tmp_path):
    original, reduced = pair(tmp_path)
    (tmp_path / "link.h5").symlink_to(original)
    assert "are the same frames" in refusal(tmp_path, f"{original}:data", tmp_path / "link.h5")
    assert "give REDUCED, --codec, --filter or --function" in refusal(tmp_path, original)
    assert "either REDUCED or --codec" in refusal(tmp_path, original, reduced, codec="pack")
    both = write_h5(tmp_path / "both.h5", before=FRAMES, after=FINE)
    assert compare(tmp_path, f"{both}:before", f"{both}:/after")["metrics"]["max_error"]["value"] > 0


def test_a_veto_is_judged_as_a_loss(tmp_path):
    files = pair(tmp_path, reduced=FINE[::2], times=TIMES, reduced_times=TIMES[::2])
    result = compare(tmp_path, *files, "--veto", status=1)
    assert events(result) == {"compared": 20, "dropped": 20}
    assert "lost_events" in failed(result)
    assert result["ratio"] == 1


def test_a_sample_of_originals_or_the_first_events_will_do(tmp_path):
    files = pair(tmp_path, FRAMES[1::2], FINE, TIMES[1::2], TIMES)
    assert events(compare(tmp_path, *files, "--sampled")) == {"compared": 20}
    assert events(compare(tmp_path, *pair(tmp_path, reduced=FINE[:30]), events=25)) == {"compared": 25}


def test_frames_that_repeat_make_no_gate_surer(tmp_path, clean):
    result = compare(tmp_path, *pair(tmp_path, np.tile(FRAMES, (3, 1, 1)), np.tile(FINE, (3, 1, 1))))
    assert events(result) == {"compared": 40, "repeated": 80}
    assert result["fidelity"]["certified_shots"] == clean["fidelity"]["certified_shots"]
    spoilt = np.concatenate([FINE, COARSE])
    assert failed(compare(tmp_path, *pair(tmp_path, np.tile(FRAMES, (2, 1, 1)), spoilt), status=1))


@pytest.mark.parametrize(
    ("kind", "marker", "kept_as"),
    [("f4", np.nan, "f8"), ("u4", 2**32 - 1, "f4"), ("i4", -1, "i2"), ("i2", 32767, "i2")],
)
def test_a_marker_must_stay_one_and_no_value_may_become_one(tmp_path, kind, marker, kept_as):
    original = photon_frames().astype(kind)
    original[:, 20:24] = marker
    reduced = original.astype(kept_as)
    result = compare(tmp_path, *pair(tmp_path, original, reduced), units="photons")
    assert result["metrics"]["max_error"]["value"] == 0
    filled = reduced.copy()
    filled[30, 21, 5] = 0
    result = compare(tmp_path, *pair(tmp_path, original, filled), units="photons", status=1)
    assert failed(result) == {"nonfinite_changed"}
    reduced[30, 40, 5] = 32767 if kept_as == "i2" else np.nan
    result = compare(tmp_path, *pair(tmp_path, original, reduced), units="photons", status=1)
    assert failed(result) == {"nonfinite_changed"}


def test_the_originals_mask_leaves_pixels_out_and_the_reduced_files_loses_them(tmp_path):
    mask = np.zeros(FRAMES.shape[1:], "u2")
    mask[:, 30:60] = 1
    spoilt = np.where(mask, 1e6, FINE).astype("f4")
    masked = write_h5(tmp_path / "m.cxi", **{"entry_1/data_1/data": FRAMES, "entry_1/data_1/mask": mask})
    result = compare(tmp_path, masked, save(tmp_path / "b.npy", spoilt))
    assert any("31% of the pixels" in caution for caution in result["comparison"]["cautions"])
    assert "nonfinite_changed" in failed(
        compare(tmp_path, save(tmp_path / "a.npy", FRAMES), masked, status=1)
    )


def test_a_mask_of_the_good_pixels_hides_nothing(tmp_path):
    good = np.ones(FRAMES.shape[1:], "u1")
    good[:8] = 0
    files = [
        write_h5(tmp_path / name, **{"entry_1/data_1/data": frames * good, "entry_1/data_1/mask": good})
        for name, frames in (("a.cxi", FRAMES), ("fine.cxi", FINE), ("coarse.cxi", COARSE))
    ]
    assert "mask_good and mask_bad" in refusal(tmp_path, files[0], files[2])
    keys = "min_fs=0 max_fs=95 min_ss=0 max_ss=63 fs=x ss=y corner_x=9 corner_y=9 res=1e4 clen=1"
    lines = [
        "photon_energy=1e4",
        "mask=/entry_1/data_1/mask",
        "mask_good=1",
        *(f"p/{key}" for key in keys.split()),
    ]
    geometry = tmp_path / "a.geom"
    geometry.write_text("\n".join(lines))
    compare(tmp_path, files[0], files[1], geometry=geometry)
    assert "extra_beam_time" in failed(compare(tmp_path, files[0], files[2], geometry=geometry, status=1))


def test_photons_are_compared_with_kev(tmp_path):
    counts = np.rint(FRAMES / PHOTON).astype("u1")
    original, reduced = pair(tmp_path, reduced=counts)
    wanted = values(
        compare(
            tmp_path, original, save(tmp_path / "kev.npy", counts * PHOTON), photon_energy=10, status=None
        )
    )
    assert (
        values(compare(tmp_path, original, reduced, photon_energy=10, reduced_units="photons", status=None))
        == wanted
    )
    for text in ("photons", np.bytes_("Photons")):
        with h5py.File(reduced, "a") as file:
            file["data"].attrs["units"] = text
        assert values(compare(tmp_path, original, reduced, photon_energy=10, status=None)) == wanted
        assert "give --photon-energy" in refusal(tmp_path, original, reduced)


def test_words_in_adu_are_taken_as_they_are(tmp_path):
    adu = np.rint(FRAMES * 15 + 40).astype("u2")
    result = compare(
        tmp_path,
        *pair(tmp_path, adu, (adu + np.arange(96) % 2 >> 1 << 1).astype("u2")),
        photon_signal=150,
        status=None,
    )
    assert result["metrics"]["max_error"]["value"] == 1
    assert result["metrics"]["max_error"]["unit"] == "ADU"


def test_values_that_cannot_be_kev_are_not_taken_for_them(tmp_path):
    """Photons that pass for keV would look so faint that no gate in photons could see an error."""
    files = pair(tmp_path, FRAMES / PHOTON, FINE / PHOTON)
    assert "give --units" in refusal(tmp_path, *files, photon_energy=10, limits="sfx")
    compare(tmp_path, *files, photon_energy=10, units="photons")
    compare(tmp_path, *pair(tmp_path), photon_energy=10)


def test_the_page_is_drawn_and_the_inputs_are_safe(tmp_path):
    original, reduced = pair(tmp_path, reduced=COARSE)
    reduced = reduced.rename(tmp_path / "<b>.h5")
    beamrig("compare", original, reduced, out=tmp_path / "out", status=1)
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;b&gt;.h5" in page
    assert "40 events compared" in page
    assert "did not finish" not in page
    assert "--force" in beamrig("compare", original, reduced, out=tmp_path / "out", status=2).stderr
    earlier = (tmp_path / "out/result.json").read_bytes()
    short = pair(tmp_path, reduced=FINE[:-1], times=TIMES, reduced_times=TIMES[:-1])
    beamrig("compare", *short, "--force", out=tmp_path / "out", status=2)
    assert (tmp_path / "out/result.json").read_bytes() == earlier
    kept = reduced.rename(tmp_path / "sample.h5")
    beamrig("compare", original, kept, "--force", out=tmp_path, status=2)
    with h5py.File(kept) as file:
        assert np.array_equal(file["data"], COARSE)


def test_a_pass_has_its_page_too(tmp_path):
    beamrig("compare", *pair(tmp_path), units="photons", out=tmp_path / "out")
    assert "We recommend" in (tmp_path / "out/report.html").read_text()


def test_memory_is_the_same_for_ten_times_the_frames(tmp_path):
    peaks = []
    for count in (200, 2000):
        frames = kev_frames(count, (32, 48))
        files = pair(tmp_path, frames, rounded(frames, 0.25))
        peaks.append(peak_memory("compare", *files, "--no-report", f"--out={tmp_path / str(count)}"))
    assert peaks[1] - peaks[0] < 1024  # the frames are 21 MiB more
