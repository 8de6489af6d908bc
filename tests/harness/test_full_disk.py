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
from processes import started, wait_until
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


def shrink(folder, kib):
    """As when another job fills the disk after a command has found room on it."""
    holder, inside = folder.parts[2], Path("/", *folder.parts[4:])
    remount = ["mount", "--options-mode=ignore", "-o", f"remount,size={kib}k", inside]
    subprocess.run(["nsenter", "-t", holder, "-U", "-m", "--preserve-credentials", *remount], check=True)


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


def test_streams_name_the_last_event_up_to_which_all_are_whole(tmp_path, disk):
    folder, golden, address = tmp_path / "xtc", tmp_path / "golden.h5", f"fibre:{uuid.uuid4()}"
    folder.symlink_to(disk(600))
    (tmp_path / "smalldata").mkdir()
    (folder / "smalldata").symlink_to(tmp_path / "smalldata")
    with started(BEAMRIG, "emulate", *flags(to=address, golden=golden, pool=2, **MANY)) as emulator:
        words = flags(out=folder, detector=TINY, backend="cpu", batch=4, streams=3)
        done = subprocess.run(
            [DRP_GPU, "--from", address, *words], capture_output=True, text=True, timeout=60, check=False
        )
        assert (done.returncode, emulator.wait(60)) == (4, 4)
    last = last_whole_event(done.stderr, "-c000.xtc2")
    with h5py.File(golden) as file:
        sent = list(file["events/timestamp"][: last + 1])
    paths = [*folder.glob("*.xtc2"), *folder.glob("smalldata/*.xtc2")]
    assert [[each.timestamp for each in xtc.events(xtc.read(path))][: last + 1] for path in paths] == [
        sent
    ] * 6


@pytest.mark.parametrize("pool", [{}, {"pool": 1}], ids=["frames", "events"])
def test_golden_data_close_and_still_judge_what_was_sent(tmp_path, disk, pool):
    golden, address = disk(10**7) / "golden.h5", f"fibre:{uuid.uuid4()}"
    small = tmp_path / "small.yaml"
    small.write_text(TINY.read_text().replace("rows: 37", "rows: 1" if pool else "rows: 37"))
    words = flags(out=tmp_path / "xtc", detector=small, backend="cpu", sink="hash")
    source = flags(to=address, golden=golden, detector=small, events=10**5, **pool)
    with started(BEAMRIG, "emulate", *source) as emulator:
        wait_until(golden.exists)
        shrink(golden.parent, 2000)
        with started(DRP_GPU, "--from", address, *words) as pipeline:
            said = emulator.communicate(timeout=60)[0]
            assert emulator.returncode == 4
            assert pipeline.wait(60) == 0
    done = beamrig("verify", tmp_path / "xtc", golden=golden, json=tmp_path / "verdict.json", status=1)
    assert f" {last_whole_event(said, 'golden.h5') + 1} written" in done.stdout
    assert [item["check"] for item in json.loads((tmp_path / "verdict.json").read_text())["failures"]] == [
        "cut"
    ]


def test_what_is_known_not_to_fit_is_never_begun(tmp_path, disk):
    run(tmp_path / "run", detector=TINY, events=9, backend="cpu")
    small = disk(64)
    for words in (
        ["golden", "--out", small / "golden.h5"],
        ["export", tmp_path / "run/xtc", "--out", small / "frames.h5"],
        ["emulate", "--detector=jungfrau", "--events=1", f"--to=pcap:{small}/a.pcap"],
        ["constants", "--detector", TINY, "--constants", tmp_path / "run/golden.h5", "--out", small / "c.h5"],
    ):
        assert "GB free" in beamrig(*words, status=4).stderr
    assert not list(small.iterdir())


def test_golden_data_without_room_for_a_frame_say_that_they_are_incomplete(tmp_path):
    golden = tmp_path / "golden.h5"
    words = ["prlimit", "--fsize=65536", BEAMRIG, "emulate", *flags(to="fibre:nobody", golden=golden)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, "golden.h5: File too large; no event is whole" in done.stderr) == (4, True)
    with h5py.File(golden) as file:
        assert file.attrs["complete"] == 0


def test_a_run_that_fills_its_disk_still_leaves_its_result(disk, backend):
    out = disk(3000)
    result = run(
        out, detector=TINY, events=10**4, pool=2, error_bound=1e-3, batch=1, backend=backend, status=4
    )
    assert_whole_up_to(str(result["failures"]), xtc.FIRST_CHUNK, out / "xtc", out / "golden.h5")


def test_a_disk_without_room_for_the_result_keeps_the_earlier_run(disk):
    out, earlier = disk(200), '{"verdict": "pass", "failure_count": 0}'
    (out / "result.json").write_text(earlier)
    assert (
        f"result.json: {FULL}"
        in beamrig("run", out=out, force=True, status=4, detector=TINY, events=2).stderr
    )
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [("result.json", earlier)]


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
