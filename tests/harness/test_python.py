"""The Python package gives what `export` does, alone and inside the real psana."""

import ctypes
import importlib
import importlib.util
import json
import os
import pickle
import re
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
import slac_files
import xtc
from conftest import unavailable
from golden_data import TINY
from rig import FIXTURES, PREFIX, ROOT, beamrig, run
from site_build import EXAMPLES, build

PACKAGES = PREFIX / "share/beamrig/python"
CODECS = ["raw", "calib", "pack", "lc", "pfpl", "sz3", "lossless", "dither", "roibin", "photon"]
SMALL = {"detector": TINY, "panels": 2, "events": 4, "backend": "cpu"}
FAULTS = ["truncate@2", "oversize@3", "dma-error@5", "teb-timeout@6", "drop@9"]
BUSY = {
    "events": 16,
    "trigger": "peaks",
    "threshold": 2,
    "hit_fraction": 0.4,
    "prescale": 4,
    "chunk_events": 7,
}
RUNS = [*CODECS, "busy", "by-panel", "by-turn", "ranks", "one-rank-short", "uhr12"]

sys.path.append(str(PACKAGES))
package = importlib.import_module("beamrig")


def python(*words, cwd=None, **env):
    env = os.environ | {"PYTHONPATH": str(PACKAGES)} | env
    done = subprocess.run(
        [os.environ["BEAMRIG_PYTHON"], "-B", *words],
        cwd=cwd,
        env=env,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A folder for each of RUNS, with its xtc/ and export's frames.h5."""
    top = tmp_path_factory.mktemp("é runs")
    for codec in CODECS:
        run(top / codec, codec=codec, **SMALL)
    ledger = run(top / "busy", *(f"--fault={fault}" for fault in FAULTS), **SMALL | BUSY)["ledger"]
    assert (ledger["damaged"], ledger["vetoed"] > 0) == (4, True)
    for name, streams in (("by-panel", 2), ("by-turn", 3)):
        run(top / name, fault="truncate@2,drop@9", streams=streams, steps=2, **SMALL | BUSY)
    shutil.copytree(FIXTURES / "formats/v1/triggered/peaks", top / "ranks/xtc")
    shutil.copytree(FIXTURES / "formats/v1/uhr12", top / "uhr12/xtc")
    streams = xtc.split_by_panel(xtc.read(top / "pack/xtc" / xtc.FIRST_CHUNK), 2)
    streams[0].remove(xtc.events(streams[0])[1])
    slac_files.write_run(top / "one-rank-short", *streams)
    for name in RUNS:
        beamrig("export", top / name / "xtc", out=top / name / "frames.h5")
    return top


def assert_as_exported(events, folder):
    written = [event for event in events if event.frame is not None]
    decided = [event for event in events if event.score is not None]
    lost = [(n, e) for n, e in enumerate(events) if e.frame is None and not e.vetoed]
    peaks = [(n, peak) for n, event in enumerate(written) if event.peaks is not None for peak in event.peaks]
    ours = {
        "data/data": [event.frame for event in written],
        "data/timestamp": [event.timestamp for event in written],
        "prescaled/data": [event.raw for event in events if event.raw is not None],
        "prescaled/timestamp": [event.timestamp for event in written if event.prescaled],
        "peaks/event": [number for number, _ in peaks],
        **{f"peaks/{key}": [p[key] for _, p in peaks] for key in ("panel", "row", "col", "intensity", "snr")},
        **{f"trigger/{key}": [getattr(e, key) for e in decided] for key in ("timestamp", "keep", "score")},
        "left_out/event": [number for number, _ in lost],
        "left_out/damage": [event.damage for _, event in lost],
    }
    assert written
    with h5py.File(folder / "frames.h5") as file:
        assert written[0].frame.dtype == file["entry/data/data"].dtype
        for name, values in ours.items():
            assert np.array_equal(values, file["entry"].get(name, []), equal_nan=True), name


@pytest.mark.parametrize("name", RUNS)
def test_events_are_the_exported_ones(runs, name):
    assert_as_exported(list(package.Run(runs / name / "xtc").events()), runs / name)


def test_a_loop_gives_the_frames_and_names_what_it_leaves_out(runs):
    busy = package.Run(runs / "busy/xtc")
    assert busy.info == package.Info("tiny", "pack", (2, 37, 131), np.dtype("f4"), 3)
    for _ in ("first", "again"):
        with pytest.warns(UserWarning, match="3 damaged or incomplete events were left out: 2, 3, 5$"):
            frames = list(busy)
    events = list(busy.events())
    assert [events[n].damage for n in (2, 3, 5, 6)] == [0x20, 0x1, 0x8, 0x50]
    assert events[6].frame is not None
    assert {(event.prescaled, event.keep) for event in events} >= {
        (True, False),
        (False, True),
        (False, False),
    }
    with h5py.File(runs / "busy/frames.h5") as file:
        assert np.array_equal(frames, file["entry/data/data"])


def test_faults_are_exceptions_that_name_the_place(runs, tmp_path):
    datagrams = xtc.read(runs / "pack/xtc" / xtc.FIRST_CHUNK)
    short, given = slac_files.write_run(tmp_path / "short", datagrams[:-4]), []
    with pytest.raises(package.DataError, match="no EndRun"):
        for frame in package.Run(short):
            given.append(frame)
    assert len(given) == len(list(package.Run(short, allow_cut=True))) == 3
    xtc.events(datagrams)[1].blocks[1].data.reverse()
    frames = iter(package.Run(slac_files.write_run(tmp_path, datagrams)))
    next(frames)
    with pytest.raises(package.DataError, match="event 1: panel 1: pack stream"):
        next(frames)


@pytest.mark.parametrize(
    ("folder", "settings", "message"),
    [
        ("pack", {}, "give its folder xtc"),
        ("nowhere", {}, "nowhere"),
        ("pack/xtc", {"shape": (131, 37)}, "state panels of 37 x 131, not 131 x 37"),
        ("pack/xtc", {"shape": (2, 37, 131)}, "not a panel's"),
        ("pack/xtc", {"shape": (2**20, 2**20)}, "is outside 1 to"),
        ("pack/xtc", {"error_bound": 0}, "not a positive number"),
        ("pack/xtc", {"error_bound": 1}, "an error bound of 3, not 1"),
        ("pack/xtc", {"threads": -1}, "threads is -1"),
    ],
)
def test_bad_arguments(runs, folder, settings, message):
    with pytest.raises(ValueError, match=message):
        package.Run(runs / folder, **settings)


def test_slacs_files_need_their_shape_and_bound(tmp_path):
    folder = slac_files.write_run(tmp_path, slac_files.drp("lc"))
    with pytest.raises(ValueError, match=r"give shape=\(rows, cols\).*give error_bound"):
        package.Run(folder)
    assert np.array_equal(
        list(package.Run(folder, shape=(96, 131), error_bound=3)), [[slac_files.DECODED]] * 3
    )


def test_a_plug_ins_codec(tmp_path):
    codec = build(EXAMPLES / "bytes_codec.c", tmp_path / "bytes.so")
    run(tmp_path / "run", plug_in=codec, **SMALL)
    beamrig("export", tmp_path / "run/xtc", out=tmp_path / "run/frames.h5", plug_in=codec)
    with pytest.raises(ValueError, match=r"beamrig\.load_plug_in"):
        package.Run(tmp_path / "run/xtc")
    for _ in ("first", "again"):
        package.load_plug_in(codec)
    assert_as_exported(list(package.Run(tmp_path / "run/xtc").events()), tmp_path / "run")


def test_memory_stays_flat(tmp_path):
    run(tmp_path, **SMALL | {"events": 400, "pool": 2})
    script = """import beamrig, os
def used(): return int(open("/proc/self/statm").read().split()[1]) * 4096, len(os.listdir("/proc/self/fd"))
run = beamrig.Run("xtc")
for _ in run: pass  # malloc settles
first = [used() for _ in run]
for _ in range(50): next(iter(run))
last = [used() for _ in run]
print(last[-1][0] - first[200][0], last[-1][1] - first[200][1])"""
    grown, descriptors = map(int, python("-c", script, cwd=tmp_path).split())
    assert grown < 2e6  # the frames in between have 25 MB
    assert descriptors == 0


def test_importing_it_loads_no_other_package():
    script = """import beamrig, sys
print(*{"numpy", "psana", "pytest"} & {*sys.modules})
beamrig.Run, beamrig.enable_psana
print(*{"psana", "pytest"} & {*sys.modules})"""
    assert not python("-c", script).split()


def test_the_c_calls_refuse_misuse(runs):
    library = importlib.import_module("beamrig.library")
    calls, handle, event = library.load(), ctypes.c_void_p(), library.Event()

    def refused(status, message):
        assert (status, message in calls.beamrig_last_error().decode()) == (library.BAD_INPUT, True)

    refused(calls.beamrig_run_open(library.Settings(), handle), "either a folder or")
    assert not calls.beamrig_run_open(library.Settings(folder=bytes(runs / "pack/xtc")), handle)
    pixels = np.zeros((2, 37, 131), "f4")
    refused(calls.beamrig_run_decode(handle, pixels.ctypes.data, pixels.nbytes), "no event with a frame")
    refused(calls.beamrig_run_take(handle, None, event), "takes beamrig_run_next")
    assert not calls.beamrig_run_next(handle, event)
    refused(calls.beamrig_run_decode(handle, pixels.ctypes.data, pixels.nbytes - 1), "needs 38776")
    refused(calls.beamrig_run_decode_raw(handle, pixels.ctypes.data, pixels.nbytes // 2), "raw words")
    calls.beamrig_run_close(handle)

    decoder = importlib.import_module("beamrig.decoding").Decoder
    datagrams = [np.frombuffer(bytes(item), "u1") for item in xtc.read(runs / "pack/xtc" / xtc.FIRST_CHUNK)]
    with pytest.raises(ValueError, match="is no L1Accept"):
        decoder(datagrams[:1], None, None, 1).take(datagrams[:1])
    with pytest.raises(package.DataError, match="has an extent of"):
        decoder(datagrams[:1], None, None, 1).take([datagrams[4][:-1]])


@pytest.fixture(scope="module")
def in_psana(runs):
    if not importlib.util.find_spec("psana"):
        unavailable("psana", "psana is not installed; see packaging/requirements-psana.txt")

    def request(folder, name=None, **more):
        name = name or package.Run(runs / folder / "xtc").info.detector
        return {"source": {"exp": "beamrig", "run": 1, "dir": f"{folder}/xtc"}, "name": name, **more}

    requests = {name: request(name) for name in RUNS}
    requests["files"] = request("pack") | {"source": {"files": f"pack/xtc/{xtc.FIRST_CHUNK}"}}
    for algorithm in ("noOp", "lc", "pfpl", "sleek"):
        drps = [slac_files.drp(algorithm, 1, 5), slac_files.timing_drp(), slac_files.drp(algorithm, 2, 3)]
        slac_files.write_run(runs / f"slac_{algorithm}", *drps)
        requests[f"slac {algorithm}"] = request(
            f"slac_{algorithm}", "uhr", algorithm=algorithm, settings={"shape": (96, 131), "error_bound": 3}
        )
    requests["no shape"] = request("slac_noOp", "uhr", algorithm="noOp")
    python(ROOT / "tests/support/psana_decoding_child.py", json.dumps(requests), "psana.pickle", cwd=runs)
    return pickle.loads((runs / "psana.pickle").read_bytes())


@pytest.mark.parametrize("name", [*RUNS, "files"])
def test_psanas_detector_gives_the_exported_frames(runs, in_psana, name):
    assert_as_exported([event for _, event, *_ in in_psana[name]], runs / name.replace("files", "pack"))
    for timestamp, event, frame, raw in in_psana[name]:
        assert timestamp == event.timestamp
        assert np.array_equal(frame, event.frame)
        assert np.array_equal(raw, event.frame if name in ("raw", "lossless", "uhr12") else event.raw)


def test_psanas_detector_reads_slacs_files(in_psana):
    for algorithm, panel in (
        ("noOp", slac_files.FRAME),
        ("lc", slac_files.DECODED),
        ("pfpl", slac_files.DECODED),
        ("sleek", slac_files.SLEEK_DECODED),
    ):
        assert np.array_equal([frame for *_, frame, _ in in_psana[f"slac {algorithm}"]], [[panel] * 2] * 3)
    assert "give shape=" in str(in_psana["no shape"])


def test_the_manuals_loop_runs(runs):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/reference/python.md").read_text(), re.DOTALL)[1]
    assert "(2, 37, 131)" in python("-c", example.replace("first/xtc", "busy/xtc"), cwd=runs)
