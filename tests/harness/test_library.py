"""libbeamrig, over the model and over the real back end on a served card."""

import re
import subprocess
import sys
import uuid

import h5py
import numpy as np
import pytest
from golden_data import TINY
from processes import started
from rig import BEAMRIG, PREFIX, ROOT, beamrig, flags
from site_build import EXAMPLES, LIBRARY, build

TEN = {"detector": TINY, "events": 10}
SLOW = {"detector": TINY, "events": 100, "rate": 0.1}
FRAME_BYTES = 32 + 37 * 131 * 2


def fibre():
    return f"fibre:test-{uuid.uuid4().hex}"


def user(case, backend="cpu"):
    script = [
        sys.executable,
        "-S",
        ROOT / "tests" / "support" / "library_user.py",
        LIBRARY / "libbeamrig.so.1",
        case,
    ]
    return lambda source: [*script, source, str(int(backend == "cuda"))]


def output_of(command):
    done = subprocess.run([str(word) for word in command], capture_output=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def fed(route, command_for, whole=True, **source):
    """Runs a program on a model or a served card, and gives its output."""
    if route != "model":
        source |= {"driver": "no-gpu"} if route == "host-buffers" else {}
        return output_of([BEAMRIG, "card", "exec", *flags(**source), "--", *command_for("/dev/datadev_0")])
    address = fibre()
    with started(BEAMRIG, "emulate", *flags(to=address, **source)) as emulator:
        output = output_of(command_for(address))
        assert (emulator.wait(timeout=30) == 0) == whole
    return output


@pytest.fixture(params=["model", "card", "host-buffers"])
def route(request):
    return request.param


def golden_events(folder, **source):
    beamrig("golden", out=folder / "golden.h5", **source)
    with h5py.File(folder / "golden.h5") as file:
        return file["events/timestamp"][:], file["raw"][:][file["events/frame"][:]]


def lines_of(timestamps, words):
    sums = words.sum(axis=(2, 3))
    return [f"{time} {total}" for time, totals in zip(timestamps, sums, strict=True) for total in totals]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return build(EXAMPLES / "reader.c", tmp_path_factory.mktemp("reader") / "reader")


@pytest.fixture(scope="module")
def invert(tmp_path_factory):
    return build(EXAMPLES / "invert.cu", tmp_path_factory.mktemp("invert") / "invert", cuda=True)


def test_the_reader_example_sees_every_event(tmp_path, reader, route):
    output = fed(route, lambda source: [reader, source, FRAME_BYTES], **TEN)
    assert output.decode().splitlines() == lines_of(*golden_events(tmp_path, **TEN))


def test_the_timing_header_is_found_in_a_batch(tmp_path, route):
    source = {"detector": "epixuhr-batcher", "scene": "dark", "events": 2}
    output = fed(route, user("batches"), **source)
    assert [int(line) for line in output.splitlines()] == list(golden_events(tmp_path, **source)[0])


@pytest.mark.gpu
def test_the_kernel_example_inverts_every_pixel(tmp_path, invert, route):
    output = fed(route, lambda source: [invert, source, FRAME_BYTES], **TEN)
    np.testing.assert_array_equal(np.frombuffer(output, "u2"), ~golden_events(tmp_path, **TEN)[1].ravel())


def test_the_kernel_example_says_when_there_is_no_gpu(invert, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = subprocess.run([invert, fibre()], capture_output=True, text=True, timeout=30, check=False)
    assert done.returncode == 4
    assert "invert: no CUDA device" in done.stderr


@pytest.mark.parametrize("case", ["mistakes", "held_buffers", "small_buffers"])
def test_the_contract(route, backend, case):
    fed(route, user(case, backend), **TEN)


def test_another_thread_aborts_a_wait(route):
    fed(route, user("abort"), whole=False, **SLOW)


def test_opening_what_is_not_there():
    output_of(user("nothing_there")(fibre()))


def test_a_wait_notices_that_the_emulator_died():
    address = fibre()
    with (
        started(BEAMRIG, "emulate", *flags(to=address, **SLOW)) as emulator,
        started(*user("emulator_dies")(address)) as program,
    ):
        assert program.stdout.readline() == "running\n"
        emulator.kill()
        assert program.wait(timeout=60) == 0, program.stdout.read()


def test_one_program_reads_two_cards(tmp_path):
    output = fed("model", user("two_panels"), panels=2, ranks=2, **TEN)
    assert output.decode().splitlines() == lines_of(*golden_events(tmp_path, panels=2, **TEN))


def test_it_exports_the_headers_functions_alone_under_its_soname():
    declared = re.findall(
        r"^\w.*\b(beamrig_\w+)\(", (PREFIX / "include" / "beamrig.h").read_text(), re.MULTILINE
    )
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", LIBRARY / "libbeamrig.so"], text=True)
    assert {line.split()[-1].split("@")[0] for line in symbols.splitlines()} == {
        *declared,
        "BEAMRIG_1",
        "BEAMRIG_2",
    }
    dynamic = subprocess.check_output(["readelf", "-d", LIBRARY / "libbeamrig.so"], text=True)
    assert "[libbeamrig.so.1]" in dynamic
    assert "hdf5" not in dynamic
