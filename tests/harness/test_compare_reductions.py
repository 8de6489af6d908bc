"""`beamrig compare` with a reduction in place of a second file, and with each shot's values."""

import h5py
import numpy as np
import pytest
from comparisons import compare, events, failed, kev_frames, photon_frames, refusal, rounded, values
from golden_data import write_h5
from processes import members, started, wait_until
from rig import BEAMRIG, beamrig, flags
from site_build import EXAMPLES, build

FRAMES = kev_frames(shape=(2, 37, 70))


@pytest.fixture
def original(tmp_path):
    return write_h5(tmp_path / "a.h5", data=FRAMES)


def function(folder, body, before=""):
    path = folder / "my: code.py"
    path.write_text(f"import numpy as np\n{before}\ndef reduce(frame):\n    {body}\n")
    return f"{path}:reduce"


@pytest.mark.parametrize("codec", ["pack", "lc", "sz3", "dither"])
def test_a_codec_passes_at_a_fine_bound_and_fails_at_a_coarse_one(tmp_path, original, codec, backend):
    fine = compare(tmp_path, original, codec=codec, error_bound=0.2, backend=backend)
    coarse = compare(tmp_path, original, codec=codec, error_bound=15, backend=backend, status=1)
    assert 0.19 < fine["metrics"]["max_error"]["value"] <= np.float32(0.2)
    assert "extra_beam_time" in failed(coarse)
    assert "bound_violations" not in failed(coarse)
    assert 1 < fine["ratio"] < coarse["ratio"]


def test_the_photon_codec_counts_in_the_files_own_unit(tmp_path, original):
    in_kev = compare(tmp_path, original, codec="photon", photon_energy=10, status=None)
    scaled = write_h5(tmp_path / "adu.h5", data=FRAMES * 16)
    in_adu = compare(tmp_path, scaled, codec="photon", photon_signal=160, status=None)
    assert in_adu["ratio"] == in_kev["ratio"] > 4
    assert in_adu["metrics"]["rmse"]["value"] == pytest.approx(16 * in_kev["metrics"]["rmse"]["value"])
    assert "--photon-energy" in refusal(tmp_path, original, codec="photon")


def test_a_plug_in_is_the_codec_unless_another_is_named(tmp_path, original):
    plug_in = build(EXAMPLES / "bytes_codec.c", tmp_path / "bytes.so")
    result = compare(tmp_path, original, plug_in=plug_in, error_bound=0.2, backend="cpu")
    assert result["provenance"]["codec"] == "bytes"
    assert 0 < result["metrics"]["max_error"]["value"] <= np.float32(0.2)


def test_a_stage_is_part_of_the_reduction(tmp_path, original):
    plug_in = build(EXAMPLES / "average_stage.c", tmp_path / "average.so")
    assert failed(
        compare(tmp_path, original, plug_in=plug_in, stage="average", codec="calib", backend="cpu", status=1)
    )


@pytest.mark.parametrize(
    ("words", "name", "settings"),
    [
        (["--filter=sz3", "--error-bound=0.25"], "SZ3", {"absolute": 0.25}),
        (["--filter=zfp", "--error-bound=20"], "Zfp", {"accuracy": 20}),
        (["--filter=32013,2,0,12"], "Zfp", {"precision": 12}),
        (["--filter=Blosc"], "Blosc", {}),
    ],
)
def test_a_filter_gives_what_h5py_stores_with_it(
    tmp_path, original, hdf5plugin, monkeypatch, words, name, settings
):
    monkeypatch.setenv("HDF5_PLUGIN_PATH", hdf5plugin.PLUGIN_PATH)
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file.create_dataset(
            "data", data=FRAMES, chunks=(1, 1, 37, 70), **getattr(hdf5plugin, name)(**settings)
        )
    with h5py.File(tmp_path / "b.h5") as file:
        error = np.abs(file["data"][:].astype("f8") - FRAMES).max()
        ratio = 2 * FRAMES.size / file["data"].id.get_storage_size()
    result = compare(tmp_path, original, *words, status=None)
    assert (error > 0) == bool(settings)
    assert result["metrics"]["max_error"]["value"] == pytest.approx(error)
    assert result["ratio"] == pytest.approx(ratio, rel=0.01)
    assert result["ratio"] != 0.5


def test_sz3_is_not_given_a_nan(tmp_path, hdf5plugin, monkeypatch):
    monkeypatch.setenv("HDF5_PLUGIN_PATH", hdf5plugin.PLUGIN_PATH)
    frames = FRAMES.copy()
    frames[2, 1, 5] = np.nan
    said = refusal(
        tmp_path, write_h5(tmp_path / "a.h5", data=frames), filter="sz3", error_bound=1, peer_timeout="5s"
    )
    assert "event 2: it has a NaN" in said


@pytest.mark.parametrize(("body", "message"), [("for (;;);", "did not return"), ("abort();", "crashed")])
def test_a_filter_that_hangs_or_crashes_is_named(tmp_path, original, monkeypatch, body, message):
    (tmp_path / "filter.c").write_text(
        f"#include <stdlib.h>\nstatic size_t apply(void) {{ {body} }}\n"
        "static struct { int version, id; unsigned encodes, decodes; const char *name; void *unused[2];\n"
        '    size_t (*apply)(void); } filter = {1, 400, 1, 1, "unruly", {0}, apply};\n'
        "int H5PLget_plugin_type(void) { return 0; }\nvoid *H5PLget_plugin_info(void) { return &filter; }\n"
    )
    build(tmp_path / "filter.c", tmp_path / "libunruly.so", "-fvisibility=default", "-Wno-return-type")
    monkeypatch.setenv("HDF5_PLUGIN_PATH", str(tmp_path))
    done = beamrig("compare", original, filter=400, peer_timeout="0.3s", out=tmp_path / "out", status=1)
    assert f"plug-in 400, in encode: it {message}" in done.stderr
    assert not (tmp_path / "out/result.json").exists()


def test_filters_are_chained_and_get_the_files_own_type(tmp_path):
    original = write_h5(tmp_path / "a.h5", data=photon_frames().astype("u4"))
    alone, chained = (
        compare(tmp_path, original, filter=text)["ratio"] for text in ("deflate,1", "shuffle+deflate,1")
    )
    assert chained > 1.2 * alone


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filter": "sz3"}, "sz3 needs --error-bound"),
        ({"filter": "zfp,3"}, "takes its bound from --error-bound"),
        ({"filter": "zpf"}, "'zfp'"),
        ({"filter": "40000"}, "no encoder of filter 40000"),
        ({"filter": "shuffle"}, "left every frame as it was"),
        ({"filter": "deflate+"}, "name or number is missing"),
        ({"codec": "lossless"}, "encodes detector words"),
        ({"codec": "pack", "units": "photons"}, "give --error-bound in that unit"),
        ({"function": "nowhere.py:f"}, "FILE.py:NAME"),
        ({"codec": "pack", "veto": True}, "need REDUCED"),
        ({"codec": "pack", "constants": "calib"}, "--constants is for raw words"),
    ],
)
def test_a_reduction_that_cannot_be_made_is_refused(tmp_path, original, options, message):
    assert message in refusal(tmp_path, original, **options)


@pytest.mark.parametrize(
    ("body", "ratio"),
    [
        ("return np.round(frame * 4) / 4", None),
        ("return np.round(frame * 4) / 4, np.zeros(259, 'i2')", 20),
        ("frame[:] = np.round(frame * 4) / 4; print('PASS'); return frame, 1036", 10),
        ("return np.asfortranarray(np.round(frame * 4) / 4, '>f8'), bytes(2072)", 5),
    ],
)
def test_a_function_gives_what_its_file_would(tmp_path, original, body, ratio):
    wanted = compare(tmp_path, original, write_h5(tmp_path / "b.h5", data=rounded(FRAMES, 0.25)), events=40)
    result = compare(tmp_path, original, function=function(tmp_path, body))
    assert values(result, "lost", "kept") == values(wanted, "lost", "kept")
    assert result["ratio"] == ratio


def test_a_function_can_fail_and_can_veto(tmp_path, original):
    assert failed(
        compare(tmp_path, original, function=function(tmp_path, "frame *= 1.05; return frame"), status=1)
    )
    assert failed(
        compare(
            tmp_path, original, function=function(tmp_path, "return np.ma.masked_less(frame, -1)"), status=1
        )
    )
    half = function(tmp_path, "return frame if next(turn) % 2 else None", "turn = iter(range(99))")
    assert events(compare(tmp_path, original, function=half, status=1)) == {"compared": 20, "dropped": 20}
    assert events(compare(tmp_path, original, function=function(tmp_path, "frame += 1"), status=1)) == {
        "dropped": 40
    }


@pytest.mark.parametrize(
    ("body", "messages"),
    [
        ("return frame + 1 / (3 - next(turn))", ["ZeroDivisionError", "reduce failed on event 3"]),
        ("return frame[:, ::2]", ["gave float32 (2, 19, 70)", "failed on event 0"]),
        ("return frame.tobytes()", ["must give the decoded frame"]),
        ("raise SystemExit(0)", ["failed on event 0"]),
        ("return input()", ["EOFError"]),
        ("return frame +", ["SyntaxError", "could not load"]),
    ],
)
def test_a_function_that_goes_wrong_gives_no_verdict(tmp_path, original, body, messages):
    said = refusal(tmp_path, original, function=function(tmp_path, body, "turn = iter(range(99))"))
    assert all(message in said for message in messages), said


def test_a_function_that_stalls_is_ended(tmp_path, original):
    stalling = function(tmp_path, "time.sleep(600)", "import time")
    assert "event 0: no answer came within" in refusal(
        tmp_path, original, function=stalling, peer_timeout="0.2s"
    )


@pytest.mark.parametrize("killed", [False, True])
def test_what_a_function_starts_ends_with_the_command(tmp_path, original, killed):
    start = "import os, subprocess\nchild = subprocess.Popen(['sleep', '600'], preexec_fn=os.setpgrp)"
    body = "print('working', flush=True); " + ("child.wait()" if killed else "return frame")
    options = flags(function=function(tmp_path, body, start), out=tmp_path / "out", events=2, no_report=True)
    with started(BEAMRIG, "compare", original, *options) as process:
        assert "working\n" in process.stdout
        if killed:
            process.kill()
        process.wait()
        wait_until(lambda: not members(process.pid), seconds=20 if killed else 0.01)


PUMPED = np.arange(160) % 2 == 1
DELAYS = np.array([-0.5, 1.25, 30])[np.arange(160) // 2 % 3]
TIMES = np.arange(160, dtype="u8") + 77
BEAM = {
    "units": "keV",
    "photon_energy": 10,
    "distance": 100,
    "beam_pixel": "16,-40",
    "all_metrics": True,
    "status": None,
}


@pytest.fixture
def experiment(tmp_path):
    """At the last delay alone the pump adds a slope, and the reduction keeps half of it."""
    frames = kev_frames(160, (32, 48))
    change = (PUMPED & (DELAYS == 30))[:, None, None] * np.linspace(-0.9, 0.9, 48)
    shots = {"laser/on": PUMPED, "laser/delay": DELAYS, "XPP:IPM:SUM": np.full(160, 0.3), "timestamp": TIMES}
    original = write_h5(tmp_path / "a.h5", data=frames * (1 + change), **shots)
    return original, write_h5(tmp_path / "b.h5", data=frames * (1 + change / 2))


def test_pump_and_delay_come_from_datasets(tmp_path, experiment):
    result = compare(
        tmp_path, *experiment, pump="laser/on", delay="/laser/delay", monitor="XPP:IPM:SUM", **BEAM
    )
    assert "pumped shots in 3 delay bins" in result["comparison"]["summary"]
    assert result["metrics"]["difference_slope"]["value"] == pytest.approx(0.5, abs=0.05)
    assert compare(tmp_path, *experiment, **BEAM)["metrics"]["difference_slope"]["value"] is None
    order = np.random.default_rng(1).permutation(160)
    small = write_h5(tmp_path / "small.h5", on=PUMPED[order].astype("i4"), timestamp=TIMES[order])
    np.save(tmp_path / "delay.npy", DELAYS.astype(">f4"))
    apart = compare(tmp_path, *experiment, pump=f"{small}:on", delay=tmp_path / "delay.npy", **BEAM)
    assert values(apart) == values(result)


def test_many_delays_are_binned_and_shots_without_values_are_left_out(tmp_path, experiment):
    delays = DELAYS + np.random.default_rng(1).normal(0, 0.01, 160)
    delays[:2] = np.nan  # which only a pumped shot needs
    monitor = np.ones(160)
    monitor[[7, 8]] = np.nan, 0
    shots = write_h5(tmp_path / "shots.h5", delay=delays, monitor=monitor)
    result = compare(
        tmp_path,
        *experiment,
        pump="laser/on",
        delay=f"{shots}:delay",
        monitor=f"{shots}:monitor",
        delay_bins=4,
        **BEAM,
    )
    assert "pumped shots in 4 delay bins" in result["comparison"]["summary"]
    assert events(result) == {"compared": 157, "without_shot": 3}


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        ({"on": PUMPED[:-1]}, "--pump has 159 values, but ORIGINAL has 160"),
        ({"on": PUMPED[1:], "timestamp": TIMES[1:]}, "no value for event 0 of ORIGINAL, with timestamp 77"),
        ({"on": PUMPED, "timestamp": TIMES[1:]}, "is not one number for each of the 160 events"),
        ({"on": PUMPED * 90}, "event 1 has 90"),
        ({"on": PUMPED | True}, "every shot is pumped"),
        ({"on": np.ones((160, 2))}, "not one number for each event"),
        ({"off": PUMPED}, "no dataset on"),
    ],
)
def test_shots_that_do_not_fit_are_refused(tmp_path, experiment, datasets, message):
    assert message in refusal(tmp_path, *experiment, pump=f"{write_h5(tmp_path / 'shots.h5', **datasets)}:on")
