"""`photon` on both back ends: its streams, its promise, what it costs, and the verifier's check of it."""

import functools
import hashlib
import shutil
import struct

import h5py
import numpy as np
import pytest
from codec_cases import assert_same_bytes, filtered, refusal
from frozen import V1, v1_energies
from golden_data import TINY
from photon_cases import KEV, code_lengths, frame, hard_frames, read_stream
from processes import started
from rig import DRP_GPU, FIXTURES, beamrig, flags, run
from verify_case import Case

FROZEN = FIXTURES / "formats" / "photon-v1"
SHORT = ["1-value", "125-bright-values", "4097-random-words"]
CASES = [("mixed", 0.05), ("mixed", 0.1), ("mixed", 0.3), *((name, 0.1) for name in SHORT)]
SMALL = {"detector": TINY, "panels": 3, "codec": "photon"}


ROWS = """name: rows
rows: 32
cols: 128
word: {adc-shift: 0, adc-bits: 16}
ranges: [{name: only, code: 0, gain: 30, pedestal: 1000, noise: 1}]
xtc2: {name: rows, type: rows, version: 0.1.0, shape: [1, 32, 128]}
"""
NARROW = """name: narrow
rows: 128
cols: 128
pitch-um: 100
ranges: [{gain: 20, pedestal: 1000, noise: 10, switch-kev: 600}, {gain: 0.2, pedestal: 1000, noise: 1}]
"""


def encode(values, extra=0.1, backend="cpu", columns=None):
    options = {"photon_energy": KEV, "extra_beam_time": extra, "backend": backend}
    options["columns"] = columns or np.size(values)
    return filtered("encode", np.float32(values).tobytes(), codec="photon", **options)[1]


def decode(stream):
    return np.frombuffer(filtered("decode", stream, codec="photon")[1], np.float32)


def round_trip(photons, extra=0.1):
    return np.float64(decode(encode(photons * KEV, extra))).reshape(photons.shape) / KEV


@functools.cache
def case_stream(name, extra, backend):
    return encode(hard_frames()[name], extra, backend)


def exported(folder, into):
    beamrig("export", folder, out=into / "frames.h5")
    with h5py.File(into / "frames.h5") as file:
        return file["entry/data/data"][:]


def in_runs(values):
    return np.pad(np.float64(values) * (np.float32(1) / np.float32(KEV)), (0, -values.size % 128)).reshape(
        -1, 128
    )


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(("name", "extra"), CASES)
def test_the_promise_and_the_largest_size_hold(name, extra):
    """It holds for CUDA too, which the next test holds to these bytes."""
    values, stream = hard_frames()[name], case_stream(name, extra, "cpu")
    decoded = decode(stream)
    assert len(stream) <= 34 + 16386 * -(-values.size // 4096)
    assert_same_bytes(decoded[~(abs(values) < 2e7)], values[~(abs(values) < 2e7)])

    u, y = in_runs(values), in_runs(decoded)
    fits = abs(np.rint(u)) <= 2047
    counts, error = np.where(fits, np.rint(u), 0), np.where(np.isfinite(u), y - u, 0)
    groups = np.clip(counts, -15, 15).reshape(-1, 8, 16).mean(axis=2)
    root = (groups.mean(axis=1) >= 1 / (3 * extra)) & (groups.min(axis=1) >= 1 / (6 * extra))
    blur = (np.where(fits, u - counts, 0) ** 2).mean(axis=1) / np.maximum(1 / 16, extra * groups.mean(axis=1))
    counted, fine = ~root & (blur < 0.99), ~root & (blur > 1.01)
    assert (abs(y - counts) < 0.5)[counted][fits[counted] & (error[counted] != 0)].all()
    assert (error[counted][~fits[counted]] == 0).all()
    assert (abs(error[counted].sum(axis=1)) <= 0.51).all()
    assert (abs(error[fine]) <= 1.003 * extra**0.5 / 2).all()
    bound = np.where(u > -0.25, np.sqrt(2.5 * extra * (u + 0.25)) + 2.5 * extra / 6, 0)
    assert (abs(error) <= 1.003 * bound)[root].all()
    assert name != "mixed" or min(counted.sum(), root.sum(), fine.sum()) > 50


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "extra"), CASES)
def test_the_back_ends_write_the_same_bytes(name, extra):
    assert_same_bytes(case_stream(name, extra, "cuda"), case_stream(name, extra, "cpu"))


@pytest.mark.parametrize("name", ["mixed", *SHORT])
def test_the_decoder_follows_the_specification(name):
    stream = case_stream(name, 0.05, "cpu")
    (expected, kinds), decoded = read_stream(stream), decode(stream)
    finite = np.isfinite(expected)
    np.testing.assert_allclose(decoded[finite], expected[finite], rtol=2e-7, atol=1e-12)
    assert_same_bytes(decoded[~finite], expected[~finite])
    assert name != "mixed" or (kinds[:32] == list(range(32)) and None in kinds)


@pytest.mark.parametrize("columns", [15, 16, 17, 131])
def test_the_ends_of_rows_follow_the_specification_on_both_back_ends(backend, columns):
    values = hard_frames()["spoilt"][20_000:][: 12_000 // columns * columns]
    stream = encode(values, backend=backend, columns=columns)
    assert_same_bytes(stream, encode(values, columns=columns))
    np.testing.assert_allclose(decode(stream), read_stream(stream)[0], rtol=2e-7, atol=1e-12)


def test_values_that_are_no_whole_rows_are_refused():
    done, _ = filtered("encode", bytes(40), photon_energy=KEV, columns=3, status=2)
    assert "10 values, which are no whole rows of --columns 3" in done.stderr


def test_the_tables_are_complete_and_frozen():
    tables = code_lengths()
    assert [sum(2.0**-length for length in lengths) for lengths in tables.values()] == [1] * 27
    assert max(max(tables[kind]) for kind in range(1, 6)) == 15
    digest = hashlib.sha256(bytes(length for lengths in tables.values() for length in lengths))
    assert digest.hexdigest()[:16] == "dd1dc369f1771ae2"


def test_whole_photons_come_back_exactly():
    values = np.float32(np.random.default_rng(1).poisson(1.5, 9000) * KEV)
    assert_same_bytes(decode(encode(values)), values)


@pytest.mark.parametrize("extra", [0.05, 0.1, 0.3])
def test_no_brightness_or_noise_costs_more_than_was_asked_or_moves_the_mean(extra):
    rng = np.random.default_rng(2)
    settings = [(mean, noise) for mean in (0, 0.1, 1, 3.5, 7, 100) for noise in (0.05, 0.2, 0.3, 0.5, 1.5)]
    photons = np.stack([frame(rng, mean, noise, 2**16) for mean, noise in settings])
    decoded = round_trip(photons, extra)
    growth = decoded.var(axis=1) / photons.var(axis=1) - 1
    assert growth.max() < extra + 0.01
    assert growth[-5:].min() > 0.7 * extra
    assert (abs((decoded - photons).mean(axis=1)) < 0.006 * photons.std(axis=1) + 1e-4).all()


def test_weak_peaks_keep_the_photons_that_fall_on_corners():
    """Each photon is a square cloud half a pixel wide. Counting alone loses much of these peaks."""
    rng = np.random.default_rng(3)
    centres = np.stack(np.meshgrid(np.arange(8, 1024, 16), np.arange(8, 1024, 16)), axis=-1).reshape(-1, 2)
    places = np.r_[rng.normal(np.repeat(centres, 6, axis=0), 1.5), rng.uniform(1, 1022, (20_000, 2))]
    photons = rng.normal(0, 0.04, (1024, 1024))
    first = np.floor(places - 0.25).astype(int)
    inside = np.minimum((first + 1.25 - places) * 2, 1)
    for step in ((0, 0), (0, 1), (1, 0), (1, 1)):
        np.add.at(photons, tuple((first + step).T), np.where(step, 1 - inside, inside).prod(axis=1))

    def peaks(image):
        cells = image.reshape(64, 16, 64, 16)
        return (cells[:, 4:12, :, 4:12].sum() * 4 - cells.sum()) / 3

    lost = 1 - peaks(np.rint(photons)) / peaks(photons)
    assert lost > 0.05
    assert peaks(round_trip(photons)) / peaks(photons) == pytest.approx(1, abs=lost / 3)


@pytest.mark.parametrize(("columns", "leak", "gain"), [(128, 0.2, 1), (176, 0.3, 1), (128, 0.1, 1.03)])
def test_neither_dim_nor_bright_columns_nor_the_edges_are_biased(columns, leak, gain):
    """Some photons leave a part in the next pixel, or off the panel. Rows rise from dim to bright."""
    rng = np.random.default_rng(6)
    counts = rng.poisson(np.repeat(np.geomspace(0.2, 6, columns // 16), 16), (6000, columns))
    lost = rng.uniform(0, 0.5, counts.shape) * rng.binomial(counts, leak)
    caught = np.pad(lost / 2, ((0, 0), (1, 1)))
    photons = gain * (counts - lost + caught[:, :-2] + caught[:, 2:]) + rng.normal(0, 0.05, counts.shape)
    errors = decode(encode(photons * KEV, columns=columns)).reshape(photons.shape) / KEV - photons

    def by_group(values):
        return values.mean(axis=0).reshape(-1, 16).mean(axis=1)

    assert np.ptp(by_group(np.rint(photons) - photons)) > 0.01
    assert abs(by_group(errors)).max() < 0.003
    assert abs(errors[:, [0, -1]].mean(axis=0)).max() < 0.003


def test_a_shadow_among_lit_pixels_gets_little_of_the_hints_noise():
    rng = np.random.default_rng(7)
    in_shadow = abs(np.arange(128) - 63.5) < 10
    photons = frame(rng, np.where(in_shadow, 0, 2), 0.05, (500, 128))
    assert round_trip(photons)[:, abs(np.arange(128) - 63.5) < 8].std() < 0.025


def test_solution_scattering_on_a_narrow_panel_keeps_its_curve(tmp_path):
    (tmp_path / "narrow.yaml").write_text(NARROW)
    options = {"scene": "saxs", "flux": 0.1, "distance": 15, "beam_pixel": "63.5,63.5", "events": 600}
    result = run(
        tmp_path / "run",
        detector=tmp_path / "narrow.yaml",
        codec="photon",
        backend="cpu",
        limits="saxs",
        status=None,
        **options,
    )
    assert result["metrics"]["iq_error"]["verdict"] == "pass"


def test_a_pedestal_drift_does_not_pass_for_split_photons():
    rng = np.random.default_rng(4)
    counts = rng.poisson(0.02, 2**18)
    errors = round_trip(counts + rng.normal(0.05, 0.1, counts.size)) - counts
    assert errors[counts > 0].mean() == pytest.approx(errors[counts == 0].mean(), abs=0.005)


def test_real_frames_shrink_by_the_ratio_that_the_manual_gives(real_frames, backend):
    options = {"codec": "photon", "photon_energy": 12.4, "columns": 1024, "backend": backend}
    sizes = [len(filtered("encode", frame.tobytes(), **options)[1]) for frame in real_frames]
    assert 2 * real_frames[0].size / np.mean(sizes) > 7.5


@pytest.mark.parametrize(("scene", "least"), [("sfx", 7), ("saxs", 7), ("speckle", 60)])
def test_each_scene_passes_with_its_ratio(tmp_path, backend, scene, least):
    result = run(tmp_path, scene=scene, codec="photon", events=6, sink="hash", backend=backend)
    assert result["event_ratio"] > least
    assert result["checked"]["decoded"] == 6
    assert (result["checked"]["against"], result["checked"]["photon_kev"]) == ("promise", KEV)


@pytest.mark.parametrize("more", [{}, {"common_mode": "7,3,200,10"}, {"trigger": "peaks", "prescale": 2}])
def test_back_ends_and_batches_do_not_change_a_run(tmp_path, backend, more):
    options = SMALL | {"scene": "saxs", "flux": 0.5, "events": 9} | more
    run(tmp_path / "one", backend="cpu", batch=1, **options)
    run(tmp_path / "many", backend=backend, batch=4, **options)
    one, many = (exported(tmp_path / name / "xtc", tmp_path / name) for name in ("one", "many"))
    assert len(one) >= 5
    assert_same_bytes(many, one)


def test_a_bright_frame_sent_many_times_averages_to_itself(tmp_path, backend):
    run(tmp_path, backend=backend, scene="saxs", flux=30, events=100, pool=1, **SMALL)
    with h5py.File(tmp_path / "golden.h5") as golden:
        errors = np.float64(exported(tmp_path / "xtc", tmp_path)) - golden["calibrated"][0]
    errors = errors[:, errors.std(axis=0) > 0.12 * KEV]  # A counted value varies less.
    assert errors.shape[1] > 2000
    assert (errors.mean(axis=0) / errors.std(axis=0)).std() == pytest.approx(0.1, rel=0.1)


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    """A run of two equal frames, each of whose rows is a run of the kind of its number."""
    folder = tmp_path_factory.mktemp("photon")
    np.save(folder / "frames.npy", np.tile(hard_frames()["kinds"].reshape(1, 32, 128), (2, 1, 1)))
    (folder / "rows.yaml").write_text(ROWS)
    options = {"replay": folder / "frames.npy", "photon_energy": KEV, "extra_beam_time": "5%"}
    run(folder / "run", detector=folder / "rows.yaml", codec="photon", backend="cpu", **options)
    return folder / "run"


def verify_changed(replayed, tmp_path, change):
    """The verifier's failures, after a change in photons to the golden values of the second event."""
    shutil.copy(replayed / "golden.h5", tmp_path)
    with h5py.File(tmp_path / "golden.h5", "r+") as golden:
        runs = golden["calibrated"][1, 0]
        change(runs)
        golden["calibrated"][1, 0] = runs
    return beamrig("verify", replayed / "xtc", golden=tmp_path / "golden.h5", status=None)


def adding(run_number, places, photons):
    def change(runs):
        runs[run_number, places] += np.float32(photons) * KEV

    return change


@pytest.mark.parametrize(
    ("change", "place"),
    [
        pytest.param(adding(10, [5, 9], [1, -1]), "row 10, column 5", id="a count moves"),
        pytest.param(adding(3, slice(None), 0.007), "row 3, column 0", id="the sum is off"),
        pytest.param(adding(25, [7], 8.5), "row 25, column 7", id="beyond the root's bound"),
        pytest.param(adding(29, [7], 0.24), "row 29, column 7", id="beyond the fine bound"),
        pytest.param(adding(2, [7], np.nan), "row 2, column 7", id="a NaN is lost"),
        pytest.param(adding(26, [7], np.inf), "row 26, column 7", id="an infinity is lost"),
    ],
)
def test_the_verifier_finds_each_broken_promise(replayed, tmp_path, change, place):
    done = verify_changed(replayed, tmp_path, change)
    assert done.returncode == 1
    assert f"event 1, panel 0, {place}," in done.stdout


def test_the_verifier_asks_no_more_than_the_promise(replayed, tmp_path):
    assert verify_changed(replayed, tmp_path, adding(10, [5, 9], [0.3, -0.3])).returncode == 0


@pytest.mark.parametrize("asked", [{"photon_energy": 9}, {"extra_beam_time": "10%"}])
def test_files_with_other_settings_than_were_asked_fail(replayed, asked):
    done = beamrig("verify", replayed / "xtc", golden=replayed / "golden.h5", status=1, **asked)
    assert f"in the files, {next(iter(asked))} is " in done.stdout


def by_hand(folder, *scenario, **pipelines_options):
    """Records a scene with the two programs, which are not told of each other's options."""
    fibre = f"fibre:{abs(hash(folder))}"
    own = flags(detector=TINY, backend="cpu", out=folder / "xtc", **pipelines_options)
    with started(DRP_GPU, *scenario, "--from", fibre, *own) as pipeline:
        beamrig("emulate", *scenario, detector=TINY, events=2, to=fibre, golden=folder / "golden.h5")
        assert pipeline.wait(60) == 0


def test_photons_of_another_energy_than_the_beams_fail_unless_they_are_asked_for(tmp_path):
    by_hand(tmp_path, photon_energy=95)
    done = beamrig("verify", tmp_path / "xtc", golden=tmp_path / "golden.h5", status=1)
    assert "in the files, photon_energy is 95, not 9.5" in done.stdout
    beamrig("verify", tmp_path / "xtc", golden=tmp_path / "golden.h5", photon_energy=95)


def test_the_pipeline_alone_counts_no_photons_in_a_dark_scenario(tmp_path):
    (tmp_path / "dark.yaml").write_text("scene: dark\nphoton-energy: 9.5\n")
    by_hand(tmp_path, tmp_path / "dark.yaml")
    beamrig("verify", tmp_path / "xtc", golden=tmp_path / "golden.h5", codec="lossless")


def test_files_fail_where_a_bound_was_asked(replayed, tmp_path):
    said = "keeps no error bound, and 0.5 keV was asked for"
    assert (
        said
        in beamrig(
            "verify", replayed / "xtc", golden=replayed / "golden.h5", error_bound=0.5, status=1
        ).stdout
    )
    shutil.copy(replayed / "golden.h5", tmp_path)
    with h5py.File(tmp_path / "golden.h5", "r+") as golden:
        golden.attrs["settings"] = '{"error_bound": 0.5}'
    assert said in beamrig("verify", replayed / "xtc", golden=tmp_path / "golden.h5", status=1).stdout


@pytest.mark.parametrize("other", [{"codec": "lc"}, {"error_bound": 1}])
def test_no_other_codec_takes_its_setting(tmp_path, other):
    done = beamrig("run", extra_beam_time="20%", out=tmp_path / "out", status=2, **other)
    assert "does not limit the extra beam time" in done.stderr


def test_a_bound_in_a_scenario_is_not_ignored(replayed, tmp_path):
    saved, edited = (replayed / "scenario.yaml").read_text(), tmp_path / "edited.yaml"
    assert "error-bound" not in saved
    edited.write_text(saved + "error-bound: 0.5\n")
    assert "photon has no error bound" in beamrig("run", edited, out=tmp_path / "out", status=2).stderr
    edited.write_text(saved.replace("codec: photon", "codec: pack\nerror-bound: 0.5"))
    beamrig("scenario", edited, codec="photon")


def test_a_stream_that_is_coarser_than_its_run_says_fails(tmp_path):
    for name, extra in (("fine", 0.1), ("coarse", 0.15)):
        run(tmp_path / name, backend="cpu", scene="saxs", flux=30, events=2, extra_beam_time=extra, **SMALL)
    case = Case(tmp_path / "fine")
    case.events[1].root = Case(tmp_path / "coarse").events[1].root
    assert set(case.save().failures()) == {("pixels", 1)}


def test_the_stream_of_another_event_fails_although_it_keeps_the_promise(tmp_path):
    run(tmp_path, backend="cpu", events=3, pool=1, **SMALL)
    case = Case(tmp_path)
    case.events[2].root = case.events[0].root
    assert case.save().failures() == [("stream", 2)]


@pytest.mark.parametrize("fault", ["bitflip", "swap-panels", "stale-buffer", "gain-error"])
def test_planted_pixel_faults_fail(tmp_path, fault):
    result = run(tmp_path, fault=f"{fault}@2", events=4, scene="speckle", flux=10, status=1, **SMALL)
    assert {(failure["check"], failure["event"]) for failure in result["failures"]} >= {("pixels", 2)}


def with_bits(text):
    text += "0" * (-len(text) % 32)
    words = [int(text[at : at + 32], 2) for at in range(0, len(text), 32)]
    head = struct.pack("<4sIfIQfIHH", b"BRC1", 1, KEV, 0, 0, 0.1, 1, 4 * len(words), 0)
    return head + np.uint32(words).tobytes()


EMPTY = "0" * 16 + "000001000" * 32


@pytest.mark.parametrize(
    ("stream", "complaint"),
    [
        (b"BRP1" + with_bits(EMPTY)[4:], "does not begin with BRC1"),
        (with_bits(EMPTY)[:8] + bytes(4) + with_bits(EMPTY)[12:], "photon energy at byte 8 is 0"),
        (with_bits(EMPTY)[:24] + bytes(4) + with_bits(EMPTY)[28:], "extra beam time at byte 24 is 0"),
        (with_bits(EMPTY)[:28] + bytes(4) + with_bits(EMPTY)[32:], "columns at byte 28 is 0"),
        (with_bits(EMPTY)[:-1], "cut short"),
        (with_bits(EMPTY) + b"\0", "1 bytes follow its end"),
        (with_bits(EMPTY[:288]), "ends within run 30"),
        (with_bits(EMPTY + "1"), "padding is not zero"),
        (with_bits(EMPTY + "0" * 32), "its size is 44, and its runs need 40"),
        (with_bits("0" * 33 + EMPTY[21:]), "run 0 has too many digits"),
        (with_bits("0" * 8 * 8004), "no chunk has 8004 bytes"),
    ],
    ids=range(11),
)
def test_malformed_streams_are_refused(stream, complaint):
    assert decode(with_bits(EMPTY)).tolist() == [0]
    assert complaint in refusal(stream, "photon")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "codec photon counts photons, so it needs --photon-energy"),
        ({"photon_energy": 9, "extra_beam_time": 10}, "10 is outside 5% to 30%"),
        ({"photon_energy": 9, "extra_beam_time": "4%"}, "4% is outside 5% to 30%"),
        ({"photon_energy": 9, "error_bound": 1}, "codec photon has no error bound"),
    ],
)
def test_settings_that_cannot_hold_are_refused_before_anything_is_written(tmp_path, options, complaint):
    np.save(tmp_path / "frames.npy", np.ones((2, 8, 8), "f4"))
    done = beamrig(
        "run", replay=tmp_path / "frames.npy", codec="photon", out=tmp_path / "out", status=2, **options
    )
    assert complaint in done.stderr
    assert not (tmp_path / "out").exists()


def test_the_frozen_run_verifies_and_exports_its_known_values(tmp_path):
    beamrig("verify", FROZEN, golden=V1 / "golden.h5")
    np.testing.assert_allclose(exported(FROZEN, tmp_path), v1_energies(), rtol=0, atol=4)


def test_the_frozen_stream_of_every_kind_decodes_and_is_written_again(backend):
    stream, values = (FROZEN / "kinds.photon").read_bytes(), np.fromfile(FROZEN / "kinds.f32", "f4")
    expected, kinds = read_stream(stream)
    assert kinds == list(range(32))
    np.testing.assert_allclose(decode(stream), expected, rtol=2e-7, atol=1e-12)
    assert_same_bytes(encode(values, 0.05, backend, columns=64), stream)


@pytest.mark.parametrize(("limits", "status"), [("general", 0), ("droplets", 1)])
def test_the_gates_pass_it_unless_the_technique_needs_fractions_of_photons(tmp_path, limits, status):
    result = run(tmp_path, codec="photon", flux=0.3, events=48, limits=limits, backend="cpu", status=status)
    failed = {name for name, metric in result["metrics"].items() if metric["verdict"] == "fail"}
    assert failed <= {"droplet_miscount", "droplet_shift"}
    assert bool(failed) == bool(status)
