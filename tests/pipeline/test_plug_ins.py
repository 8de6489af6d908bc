"""A site's own codecs and stages: the examples, and a plug-in with faults."""

import functools
import importlib.util
import json
import shutil

import h5py
import numpy as np
import pytest
from conftest import unavailable
from frozen import BOUND, V1, v1_energies
from golden_data import TINY
from psana_runs import psana_read
from rig import FIXTURES, ROOT, beamrig, run
from site_build import EXAMPLES, build

SMALL = {"detector": TINY, "panels": 2, "events": 7, "batch": 3}


@pytest.fixture(scope="module")
def plug_in(tmp_path_factory):
    @functools.cache
    def made(name, *macros, cuda=False):
        source = ROOT / "tests/data/faulty_plug_in.c" if name == "faulty" else EXAMPLES / f"{name}.c"
        out = tmp_path_factory.mktemp("plug-in") / f"{name}.so"
        return build(source, out, *(f"-D{macro}" for macro in macros), cuda=cuda)

    return made


@pytest.fixture
def example(plug_in, backend):
    return functools.partial(plug_in, cuda=backend == "cuda")


def exported(run_folder, **options):
    beamrig("export", run_folder / "xtc", out=run_folder / "frames.h5", **options)
    with h5py.File(run_folder / "frames.h5") as file:
        return file["entry/data/data"][:]


def golden_values(run_folder):
    with h5py.File(run_folder / "golden.h5") as file:
        return file["calibrated"][:][file["events/frame"][:]]


def running_mean(frames, window):
    return np.stack(
        [frames[max(0, i + 1 - window) : i + 1].mean(axis=0, dtype="f8") for i in range(len(frames))]
    )


def files_of(run_folder):
    return [path.read_bytes() for path in sorted(run_folder.glob("xtc/*.xtc2"))]


def test_the_example_codec_is_run_judged_and_exported(tmp_path, example, backend):
    codec = example("bytes_codec")
    result = run(tmp_path, plug_in=codec, error_bound=0.1, backend=backend, **SMALL)
    assert (result["checked"]["codec"], result["checked"]["decoded"]) == ("bytes", 7)
    values, step = golden_values(tmp_path), np.float32(1.99) * np.float32(0.1)
    bins = np.rint(values / step)
    assert 0 < (abs(bins) > 127).mean() < 0.9
    np.testing.assert_array_equal(
        exported(tmp_path, plug_in=codec), np.where(abs(bins) > 127, values, bins * step)
    )


@pytest.mark.parametrize("codec", ["calib", "dither"])
def test_the_example_stage_averages(tmp_path, example, backend, codec):
    options = {"stage_settings": 3, "codec": codec, "error_bound": 0.5, "backend": backend}
    checked = run(tmp_path, plug_in=example("average_stage"), **options, **SMALL)["checked"]
    assert (checked["against"], checked["stage"], checked["decoded"]) == ("stage", "average", 7)
    bound = 0.5 * (codec == "dither") + 1e-3
    np.testing.assert_allclose(
        exported(tmp_path), running_mean(golden_values(tmp_path), 3), rtol=1e-6, atol=bound
    )


@pytest.mark.gpu
@pytest.mark.parametrize(("stage_on_gpu", "codec_on_gpu"), [(True, True), (True, False), (False, True)])
def test_the_back_ends_write_the_same_files(tmp_path, plug_in, stage_on_gpu, codec_on_gpu):
    both = f"{plug_in('average_stage', cuda=stage_on_gpu)},{plug_in('bytes_codec', cuda=codec_on_gpu)}"
    for backend in ("cpu", "cuda"):
        run(
            tmp_path / backend, plug_in=both, backend=backend, error_bound=0.1, common_mode="7,3,200", **SMALL
        )
    assert files_of(tmp_path / "cpu") == files_of(tmp_path / "cuda")
    log = "".join(path.read_text() for path in (tmp_path / "cuda").rglob("*.log"))
    assert ("runs on the host" in log) == (not stage_on_gpu or not codec_on_gpu)


def test_the_examples_built_for_cuda_still_serve_a_host_without_a_gpu(tmp_path, plug_in):
    both = f"{plug_in('average_stage', cuda=True)}, {plug_in('bytes_codec', cuda=True)}"
    checked = run(tmp_path, plug_in=both, backend="cpu", **SMALL)["checked"]
    assert (checked["codec"], checked["stage"]) == ("bytes", "average")


def test_a_stage_sees_only_the_written_events(tmp_path, example, backend):
    options = {"events": 6, "hit_fraction": 0.5, "trigger": "peaks", "prescale": 5, "backend": backend}
    ledger = run(tmp_path, plug_in=example("average_stage"), stage_settings=2, codec="calib", **options)[
        "ledger"
    ]
    assert ledger["vetoed"] > 0
    assert ledger["written"] > 2


@pytest.mark.usefixtures("_mpi")
def test_ranks_load_it_too_and_know_their_panels(tmp_path, plug_in):
    assert run(tmp_path, plug_in=plug_in("faulty"), ranks=2, backend="cpu", **SMALL)["max_error"] == 0


def test_the_hash_sink_vouches_by_checksum_unless_streams_vary(tmp_path, example, backend):
    options = SMALL | {"events": 64, "pool": 4, "sink": "hash", "backend": backend}
    checked = run(tmp_path / "codec", plug_in=example("bytes_codec"), **options)["checked"]
    assert (checked["decoded"], checked["checksummed"]) == (4, 60)
    checked = run(tmp_path / "stage", plug_in=example("average_stage"), stage_settings=3, **options)[
        "checked"
    ]
    assert (checked["decoded"], checked["header_only"]) == (48, 16)


def test_a_codec_that_varies_by_event_must_say_so(tmp_path, plug_in):
    options = SMALL | {
        "pool": 2,
        "sink": "hash",
        "stage": "none",
        "codec_settings": "varies",
        "backend": "cpu",
    }
    result = run(tmp_path / "silent", plug_in=plug_in("faulty"), status=1, **options)
    assert result["failures"][0]["check"] == "checksum"
    run(tmp_path / "frank", plug_in=plug_in("faulty", "FLAGS=BEAMRIG_CODEC_VARIES_BY_EVENT"), **options)


def test_the_codec_command_takes_it(tmp_path, example, backend):
    values = np.float32([0, 4, -7, 1e6, np.nan] * 999)
    values.tofile(tmp_path / "in")
    options = {"plug_in": example("bytes_codec"), "backend": backend}
    beamrig("codec", "encode", tmp_path / "in", tmp_path / "stream", **options)
    assert (tmp_path / "stream").stat().st_size == 4 + values.size + 4 * 2 * 999
    beamrig("codec", "decode", tmp_path / "stream", tmp_path / "out", **options)
    np.testing.assert_allclose(np.fromfile(tmp_path / "out", "f4"), values, atol=3, rtol=0)
    (tmp_path / "cut").write_bytes((tmp_path / "stream").read_bytes()[:-1])
    done = beamrig("codec", "decode", tmp_path / "cut", tmp_path / "none", status=2, **options)
    assert "bytes stream: an escaped value is missing" in done.stderr


def test_a_sweep_sets_it_beside_our_codecs(tmp_path, plug_in):
    options = {"codec": "pack,bytes", "error_bound": "1,3", "backend": "cpu", "no_report": True} | SMALL
    beamrig("sweep", plug_in=plug_in("bytes_codec"), out=tmp_path, status=None, **options)
    settings = json.loads((tmp_path / "sweep.json").read_text())["settings"]
    assert [(s["codec"], s["error_bound"]) for s in settings] == [
        ("pack", 1),
        ("pack", 3),
        ("bytes", 1),
        ("bytes", 3),
    ]
    for setting in settings:
        assert 0.9 < setting["metrics"]["max_error"]["value"] / setting["error_bound"] <= 1


def test_psana_reads_its_streams(tmp_path, plug_in):
    if not importlib.util.find_spec("psana"):
        unavailable("psana", "psana is not installed")
    run(
        tmp_path,
        plug_in=f"{plug_in('bytes_codec')},{plug_in('average_stage')}",
        events=2,
        scene="dark",
        backend="cpu",
    )
    stream = psana_read(tmp_path, "exp", name="epixuhr", codec="bytes")["stream 1 0"]
    values = exported(tmp_path, plug_in=plug_in("bytes_codec"))[1].ravel()
    np.testing.assert_array_equal(stream[4:].view("i1") * (np.float32(1.99) * np.float32(3)), values)


def test_the_benchmark_takes_it(tmp_path, plug_in):
    options = {"detector": TINY, "panels": 2, "pool": 4, "events": 4000, "batch": 8, "backend": "cpu"}
    beamrig("bench", plug_in=plug_in("bytes_codec"), json=tmp_path / "bench.json", **options)
    (case,) = json.loads((tmp_path / "bench.json").read_text())["cases"]
    assert (case["name"], case["verified"]) == ("cpu/bytes", True)

    options = {"detector": TINY, "panels": 2, "pool": 4, "events": 400, "backend": "cpu", "per_call": True}
    beamrig("bench", plug_in=plug_in("bytes_codec"), json=tmp_path / "calls.json", **options)
    cases = json.loads((tmp_path / "calls.json").read_text())["cases"]
    assert [(case["name"], case["panels_per_call"]) for case in cases] == [("cpu/bytes", 1), ("cpu/bytes", 2)]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"codec_settings": "breaks-bound"}, "event 2, panel 1, row 1, column 9"),
        ({"codec_settings": "skips-a-pixel"}, "event 0, panel 0, row 36, column 130"),
        ({"codec_settings": "refuses"}, "event 0, panel 0: faulty stream: not mine"),
        ({"codec_settings": "gives-up"}, "codec faulty failed in the batch from written event"),
        (
            {"codec_settings": "too-long"},
            "gave panel 1 a stream whose size is not 1 to its most_bytes, 19389",
        ),
        ({"stage_settings": "drifts", "codec": "calib"}, "event 0, panel 0, row 0, column 0"),
        ({"stage_settings": "gives-up"}, "stage faulty failed in the batch from written event 0 on: no luck"),
    ],
)
def test_a_plug_ins_fault_fails_the_run(tmp_path, plug_in, fault, message):
    result = run(tmp_path, plug_in=plug_in("faulty"), status=1, backend="cpu", **fault, **SMALL)
    assert result["verdict"] == "fail"
    assert any(message in failure["message"] for failure in result["failures"]), result["failures"]


def test_it_is_judged_by_what_it_promises(tmp_path, plug_in):
    options = {"plug_in": plug_in("faulty"), "backend": "cpu"} | SMALL
    assert run(tmp_path / "bound", codec_settings="keeps-bound", **options)["max_error"] > 2.98
    checked = run(tmp_path / "drift", stage_settings="admits-drift", codec="calib", **options)["checked"]
    assert checked["error_bound"] == checked["stage_tolerance"] == 0.5
    options["plug_in"] = plug_in("faulty", "FLAGS=BEAMRIG_CODEC_EXACT")
    run(tmp_path / "exact", codec_settings="keeps-bound", status=1, **options)


@pytest.mark.parametrize(
    ("macros", "options", "message"),
    [
        (["TABLE_VERSION=2"], {}, "its table has version 2, and this beamrig reads 1 to 1"),
        (["DECODE=NULL"], {}, "its table lacks decode"),
        (["FLAGS=64"], {}, "its flags 0x40 hold an unknown one"),
        (['NAME="pack"'], {}, "its name 'pack' is taken"),
        (['NAME="a/b"'], {}, "its name 'a/b' is not"),
        (["beamrig_codec_plug_in=a", "beamrig_stage_plug_in=b"], {}, "it exports neither"),
        ([], {"plug_in": ","}, "names no file"),
        ([], {"plug_in": TINY}, "cannot load it"),
        ([], {"plug_in": "libm.so.6"}, "./libm.so.6: cannot open"),
        ([], {"codec": "raw"}, "codec raw cannot follow it"),
        ([], {"codec_settings": "no-room"}, "sets most_bytes to 0"),
        ([], {"codec_settings": "x" * 256}, "codec-settings has more than 255 bytes"),
        ([], {"stage_settings": "wide"}, "a window of 257 events"),
    ],
)
def test_what_cannot_run_is_refused_and_leaves_nothing(tmp_path, plug_in, macros, options, message):
    options = {"plug_in": plug_in("faulty", *macros), "backend": "cpu"} | SMALL | options
    assert message in beamrig("run", out=tmp_path / "out", status=2, **options).stderr
    assert not list(tmp_path.glob("out/*"))


def test_settings_reach_the_plug_in_or_are_refused(tmp_path, plug_in):
    options = {"out": tmp_path / "out", "status": 2, "backend": "cpu"} | SMALL
    done = beamrig("run", plug_in=plug_in("average_stage"), stage_settings="many", **options)
    assert "stage average cannot open: its setting is the number of frames" in done.stderr
    assert "none is loaded" in beamrig("run", codec_settings="fast", **options).stderr
    done = beamrig("run", plug_in=plug_in("bytes_codec"), extra_beam_time="20%", **options)
    assert "codec bytes does not limit the extra beam time" in done.stderr


def test_no_file_loads_code_that_the_user_did_not_name(tmp_path, plug_in):
    out = tmp_path / "out"
    faulty = shutil.copy(plug_in("faulty"), tmp_path)
    run(out, plug_in=faulty, backend="cpu", **SMALL)
    verify = functools.partial(beamrig, "verify", out / "xtc", golden=out / "golden.h5")
    assert "against the reference of stage faulty" in verify(plug_in=faulty).stdout
    assert "codec 'faulty' comes from a plug-in; name its shared object" in verify(status=2).stderr
    assert "with --plug-in" in beamrig("export", out / "xtc", out=tmp_path / "frames.h5", status=2).stderr
    done = verify(plug_in=plug_in("faulty", "VERSION=8"), status=2)
    assert "from version 7 of 'faulty', and the plug-in is version 8" in done.stderr
    assert (
        "codec-settings are '', not 'fast'" in verify(plug_in=faulty, codec_settings="fast", status=1).stdout
    )

    scenario = out / "scenario.yaml"
    assert (
        "--plug-in FILE.so adds your own" in beamrig("run", scenario, out=tmp_path / "again", status=2).stderr
    )
    run(tmp_path / "again", scenario, plug_in=faulty)
    assert files_of(tmp_path / "again") == files_of(out)
    scenario.write_text("codec: pack\nstage: none\n")
    assert (
        "uses none of the plug-ins"
        in beamrig("run", scenario, out=tmp_path / "third", plug_in=faulty, status=2).stderr
    )
    scenario.write_text(f"plug-in: {faulty}\n")
    assert "unknown key 'plug-in'" in beamrig("run", scenario, out=tmp_path / "third", status=2).stderr


def test_the_frozen_run_verifies_and_exports_its_known_values(tmp_path, plug_in):
    frozen, codec = FIXTURES / "formats" / "plug-ins-v1", plug_in("bytes_codec")
    done = beamrig("verify", frozen, golden=V1 / "golden.h5", plug_in=codec, status=2)
    assert "stage 'average' comes from a plug-in" in done.stderr
    beamrig("verify", frozen, golden=V1 / "golden.h5", plug_in=f"{codec},{plug_in('average_stage')}")
    shutil.copytree(frozen, tmp_path / "xtc")
    np.testing.assert_allclose(
        exported(tmp_path, plug_in=codec), running_mean(v1_energies(), 2), rtol=0, atol=BOUND
    )


@pytest.mark.parametrize("deed", ["_exit", "segv", "hang"])
def test_a_destructor_neither_hides_a_failure_nor_hangs(tmp_path, monkeypatch, unruly, deed):
    monkeypatch.setenv("UNRULY", f"destructors:{deed}")
    options = {"plug_in": unruly, "peer_timeout": "2s" if deed == "hang" else "1min", "timeout": 60}
    done = beamrig(
        "run",
        "--no-report",
        "--backend=cpu",
        out=tmp_path,
        detector=TINY,
        events=3,
        fault="bitflip@1",
        status=1,
        **options,
    )
    assert ("in its destructors" in done.stdout) == (deed != "_exit")
