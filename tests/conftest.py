"""Fixtures shared by all tests. docs/develop/development.md lists the environment variables."""

import functools
import importlib.util
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from rig import BEAMRIG, DRP_GPU, PREFIX, ROOT, SAMPLES, beamrig

# A moved tarball does not know the checkout's Python.
os.environ.setdefault("BEAMRIG_PYTHON", sys.executable)
if "BEAMRIG_PREFIX" in os.environ:  # tests start programs in other folders
    os.environ["BEAMRIG_PREFIX"] = str(PREFIX)
# Under nohup, programs would inherit an ignored SIGHUP, which tests send them. A handler is not inherited.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


def unavailable(need, reason):
    """Skips the test, or fails it where BEAMRIG_REQUIRE names `need`. CI cannot install a GPU or data."""
    required = os.environ.get("BEAMRIG_REQUIRE", "").split(",")
    if need in required or ("all-but-gpu" in required and need not in ("gpu", "samples")):
        pytest.fail(f"{need} is required: {reason}")
    pytest.skip(reason)


@functools.cache
def gpu_problem():
    with tempfile.TemporaryDirectory() as folder:
        values = Path(folder, "values.f32")
        values.write_bytes(bytes(4))
        done = beamrig("codec", "encode", "--backend", "cuda", values, Path(folder, "out"), status=None)
    # Only a missing device excuses a test; a broken kernel must fail it.
    return done.stderr.strip() if "no CUDA device" in done.stderr else None


def pytest_addoption(parser):
    parser.addoption("--passed", type=Path, help="leave out the tests in this file, and add those that pass")


def lines_of(path):
    return [line for line in path.read_text().splitlines() if line and not line.startswith("#")]


@pytest.hookimpl(tryfirst=True)  # before -m reads the marks
def pytest_collection_modifyitems(config, items):
    slow = tuple(lines_of(ROOT / "tests/slow.txt"))
    for item in items:
        if item.nodeid.startswith(slow):
            item.add_marker("slow")
    if record := config.getoption("passed"):
        passed = set(lines_of(record))
        items[:] = [item for item in items if item.nodeid not in passed]


def pytest_terminal_summary(terminalreporter, config):
    if (record := config.getoption("passed")) and not hasattr(config, "workerinput"):
        with record.open("a") as file:
            file.writelines(f"{report.nodeid}\n" for report in terminalreporter.getreports("passed"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and gpu_problem():
        unavailable("gpu", gpu_problem())


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


@pytest.fixture
def _mpi(monkeypatch):
    monkeypatch.setenv("LSAN_OPTIONS", "detect_leaks=0")  # Open MPI leaks, from modules that it has unloaded
    if not shutil.which("mpirun") or not (PREFIX / "lib" / "beamrig-mpi.so").exists():
        unavailable("mpi", "needs mpirun and a build with MPI")


@pytest.fixture
def hdf5plugin():
    if not importlib.util.find_spec("hdf5plugin"):
        unavailable("filters", "hdf5plugin is not installed; see packaging/requirements-test.txt")
    return importlib.import_module("hdf5plugin")


@pytest.fixture(scope="session")
def samples():
    if not (SAMPLES / "frames").is_dir():
        unavailable("samples", f"no sample data in {SAMPLES}; set BEAMRIG_SAMPLES")
    return SAMPLES


@pytest.fixture(scope="session")
def lcls2():
    if "BEAMRIG_LCLS2" not in os.environ:
        pytest.skip("BEAMRIG_LCLS2 names no checkout of SLAC's lcls2")
    return Path(os.environ["BEAMRIG_LCLS2"]).resolve()


@pytest.fixture(scope="session")
def real_frames(samples):
    """The two Jungfrau frames in keV, with the nominal gains."""
    pedestals = [np.fromfile(samples / "frames" / f"mod5_pedeG{plane}.bin", np.float32) for plane in range(3)]
    frames = []
    for number in range(2):
        words = np.fromfile(samples / "frames" / f"mod5_raw{number}.bin", np.uint16)
        planes = np.minimum(words >> 14, 2)
        gains = np.float32([41.0, -1.439, -0.1145])[planes]
        frames.append(
            ((np.float32(words & 0x3FFF) - np.choose(planes, pedestals)) / gains).reshape(512, 1024)
        )
    return frames


@pytest.fixture
def wrap_pipeline(tmp_path, monkeypatch):
    """Makes a shell script the drp-gpu of the following commands. $DRP is the real one."""

    def wrap(script):
        prefix = tmp_path / "prefix"
        (prefix / "bin").mkdir(parents=True)
        for folder in ["lib", "share"]:
            (prefix / folder).symlink_to(PREFIX / folder)
        (prefix / "bin" / "drp-gpu").write_text(f'#!/bin/sh\nDRP="{DRP_GPU}"\n{script}\n')
        (prefix / "bin" / "drp-gpu").chmod(0o755)
        monkeypatch.setattr("rig.BEAMRIG", shutil.copy(BEAMRIG, prefix / "bin"))

    return wrap


@pytest.fixture(scope="session")
def unruly(tmp_path_factory):
    from site_build import build

    return build(ROOT / "tests/data/unruly_plug_in.c", tmp_path_factory.mktemp("unruly") / "unruly.so")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    from browsers import launch

    yield from launch(tmp_path_factory.mktemp("browser"))
