"""Each of a run's files on a small tmpfs, in a mount namespace of the test's own."""

import contextlib
import json
import re
import subprocess
import uuid
from pathlib import Path

import h5py
import pytest
import xtc
from conftest import unavailable
from golden_data import TINY
from processes import started
from rig import BEAMRIG, DRP_GPU, beamrig, flags, run

FULL = "No space left on device"
MANY = {"detector": TINY, "events": 10**5}


@pytest.fixture
def disk(tmp_path):
    """Gives a function that makes a disk of so many KiB."""
    with contextlib.ExitStack() as stack:

        def mount(kib):
            folder = tmp_path / "disk"
            folder.mkdir()
            script = f'mount -t tmpfs -o size={kib}k none "$0" && echo mounted && exec sleep 600'
            holder = stack.enter_context(started("unshare", "-rm", "sh", "-c", script, folder))
            said = holder.stdout.readline()
            if said != "mounted\n":
                unavailable("namespaces", f"cannot mount a tmpfs: {said}")
            return Path(f"/proc/{holder.pid}/root{folder}")

        yield mount


def last_whole_event(message, name):
    return int(re.search(rf"{re.escape(name)}: {FULL}; the last whole event is (\d+)", message)[1])


def assert_whole_up_to(message, name, folder, golden):
    last = last_whole_event(message, name)
    for each in (xtc.FIRST_CHUNK, xtc.SMALLDATA):
        assert json.loads(beamrig("xtc", "stat", folder / each).stdout)["trailing_bytes"] == 0
    listed = xtc.events(xtc.read(folder / xtc.SMALLDATA))
    assert len(listed) == last + 1
    assert f"at time {listed[-1].timestamp >> 32}.{listed[-1].timestamp & 0xFFFFFFFF:09}" in message
    with h5py.File(golden) as file:
        assert list(file["events/timestamp"][: last + 1]) == [each.timestamp for each in listed]
    return last


@pytest.mark.parametrize(
    ("name", "kib"), [(xtc.FIRST_CHUNK, 400), (xtc.SMALLDATA, 40)], ids=["xtc2", "smalldata"]
)
def test_the_recording(tmp_path, disk, backend, name, kib):
    small, folder, golden = disk(kib), tmp_path / "xtc", tmp_path / "golden.h5"
    if name == xtc.SMALLDATA:
        folder.mkdir()
        (folder / "smalldata").symlink_to(small)
    else:
        folder.symlink_to(small)
        (tmp_path / "smalldata").mkdir()
        (folder / "smalldata").symlink_to(tmp_path / "smalldata")
    address = f"fibre:{uuid.uuid4()}"
    with started(BEAMRIG, "emulate", *flags(to=address, golden=golden, pool=2, **MANY)) as emulator:
        words = [DRP_GPU, "--from", address, *flags(out=folder, detector=TINY, backend=backend, batch=4)]
        done = subprocess.run(words, capture_output=True, text=True, timeout=60, check=False)
        assert (done.returncode, emulator.wait(60)) == (4, 4)
    last = assert_whole_up_to(done.stderr, name, folder, golden)
    beamrig("verify", folder, golden=golden, json=tmp_path / "verdict.json", status=1)
    verdict = json.loads((tmp_path / "verdict.json").read_text())
    assert verdict["checked"]["decoded"] > last
    assert {failure["check"] for failure in verdict["failures"]} <= {"cut", "order", "missing", "smalldata"}


@pytest.mark.parametrize("pool", [{}, {"pool": 1}], ids=["frames", "events"])
def test_golden_data_close_and_still_judge_what_was_sent(tmp_path, disk, pool):
    golden, address = disk(2000) / "golden.h5", f"fibre:{uuid.uuid4()}"
    small = tmp_path / "small.yaml"
    small.write_text(TINY.read_text().replace("rows: 37", "rows: 1" if pool else "rows: 37"))
    words = flags(out=tmp_path / "xtc", detector=small, backend="cpu", sink="hash")
    with started(DRP_GPU, "--from", address, *words) as pipeline:
        said = beamrig(
            "emulate", to=address, golden=golden, status=4, detector=small, events=10**5, **pool
        ).stderr
        assert pipeline.wait(60) == 0
    done = beamrig("verify", tmp_path / "xtc", golden=golden, json=tmp_path / "verdict.json", status=1)
    assert f" {last_whole_event(said, 'golden.h5') + 1} written" in done.stdout
    assert [item["check"] for item in json.loads((tmp_path / "verdict.json").read_text())["failures"]] == [
        "cut"
    ]


def test_golden_data_without_room_for_a_frame_say_that_they_are_incomplete(disk):
    golden = disk(64) / "golden.h5"
    assert f"golden.h5: {FULL}; no event is whole" in beamrig("golden", out=golden, status=4).stderr
    with h5py.File(golden) as file:
        assert file.attrs["complete"] == 0


def test_a_run_that_fills_its_disk_still_leaves_its_result(disk, backend):
    out = disk(3000)
    result = run(out, pool=2, codec="calib", batch=1, backend=backend, status=4, **MANY)
    assert_whole_up_to(str(result["failures"]), xtc.FIRST_CHUNK, out / "xtc", out / "golden.h5")


def test_a_disk_without_room_for_the_result_keeps_the_earlier_run(disk):
    out = disk(200)
    (out / "result.json").write_text("{}")
    assert f"result.json: {FULL}" in beamrig("run", out=out, force=True, status=4, **MANY).stderr
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [("result.json", "{}")]


def test_no_half_of_a_verdict_stays(tmp_path, disk):
    run(tmp_path / "run", detector=TINY, events=2, backend="cpu")
    small = disk(4)
    (small / "filler").write_bytes(bytes(4096))
    done = beamrig(
        "verify",
        tmp_path / "run/xtc",
        golden=tmp_path / "run/golden.h5",
        json=small / "result.json",
        status=4,
    )
    assert f"result.json: {FULL}" in done.stderr
    assert not (small / "result.json").exists()
