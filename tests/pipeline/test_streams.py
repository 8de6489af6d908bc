"""Several streams of one drp-gpu are one run to every reader, and slow storage is named as the limit."""

import json
import os
import shutil

import h5py
import numpy as np
import pytest
import xtc
from frozen import v1_words
from golden_data import TINY
from rig import FIXTURES, beamrig, run
from site_build import build

SMALL = {"detector": TINY, "backend": "cpu"}
BUSY = SMALL | {
    "panels": 3,
    "events": 24,
    "trigger": "peaks",
    "threshold": 2,
    "hit_fraction": 0.4,
    "prescale": 4,
    "chunk_events": 5,
    "steps": 2,
    "fault": "truncate@2,dma-error@5:1,teb-timeout@6,drop@9,duplicate@11,reorder@14,header-error@19",
    "teb_timeout": "0.3s",
}
SECOND = xtc.FIRST_CHUNK.replace("s000", "s001")
# Each file takes 200 kB/s, however many there are.
SLOW_FILES = r"""
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>
__attribute__((visibility("default"))) ssize_t writev(int file, const struct iovec *pieces, int count)
{
    ssize_t bytes = syscall(SYS_writev, file, pieces, count);
    if (bytes > 0 && ((const unsigned char *)pieces->iov_base)[11] % 16 == 12) /* L1Accept */
        usleep(5 * (useconds_t)bytes);
    return bytes;
}
"""
STALLED_FILES = r"""
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
__attribute__((visibility("default"))) int fdatasync(int file)
{
    struct stat info;
    while (stat(getenv("STALL_UNTIL"), &info) || !info.st_size)
        usleep(10000);
    return file < 0;
}
"""


def exported(folder):
    beamrig("export", folder / "xtc", out=folder / "frames.h5")
    found = {}
    with h5py.File(folder / "frames.h5") as file:
        for group in ("data", "prescaled", "peaks", "trigger", "left_out"):
            for name, values in file["entry"].get(group, {}).items():
                found[group, name] = np.array(values).tobytes()
    return found


def streams_in(result):
    return sorted({int(name.split("-s")[1][:3]) for name in result["files"]})


def any_speed(out, **options):
    """A paced run, which this host may or may not hold."""
    result = run(out, status=None, **options)
    assert {failure["class"] for failure in result["failures"]} <= {"slow"}
    return result


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    folder = tmp_path_factory.mktemp("single")
    result = run(folder, **BUSY)
    assert min(result["ledger"][key] for key in ("written", "vetoed", "damaged", "lost_to_faults")) > 0
    return result, exported(folder)


@pytest.fixture(scope="module")
def turns(tmp_path_factory):
    folder = tmp_path_factory.mktemp("turns")
    run(folder, streams=2, events=6, codec="raw", **SMALL)
    return folder


@pytest.mark.parametrize("streams", [2, 4], ids=["by-panel", "by-turn"])
def test_the_run_is_that_of_one_stream(tmp_path, single, streams):
    result = run(tmp_path, streams=streams, **BUSY)
    assert (streams_in(result), result["rate"]["streams"]) == (list(range(streams)), streams)
    assert (result["ledger"], result["checked"]) == (single[0]["ledger"], single[0]["checked"])
    assert exported(tmp_path) == single[1]


def test_the_files_do_not_depend_on_batches_and_rerun_repeats_them(tmp_path):
    options = SMALL | {"streams": 3, "events": 20, "runs": 2, "trigger": "peaks", "threshold": 2}
    files = run(tmp_path / "one", batch=1, **options)["files"]
    assert len(files) == 2 * 3 * 2
    assert run(tmp_path / "many", **options)["files"] == files
    beamrig("rerun", tmp_path / "many", "--no-report", out=tmp_path / "again")
    assert json.loads((tmp_path / "again/result.json").read_text())["files"] == files


@pytest.mark.usefixtures("_mpi")
def test_ranks_may_divide_panels_and_take_turns_in_one_run(tmp_path):
    options = BUSY | {"fault": "drop@9,truncate@2", "teb_timeout": "20s"}
    run(tmp_path / "one", **options)
    assert streams_in(run(tmp_path / "four", ranks=2, streams=2, **options)) == [0, 1, 2, 3]
    assert exported(tmp_path / "four") == exported(tmp_path / "one")


@pytest.mark.parametrize(
    ("options", "streams"),
    [
        ({}, 1),
        ({"rate": "10kHz"}, 1),
        ({"rate": "35kHz"}, 2),
        ({"rate": "35kHz", "streams": 1}, 1),
        ({"rate": "35kHz", "sink": "hash"}, 1),
        ({"rate": "10kHz", "panels": 3}, 2),
        ({"rate": "35kHz", "panels": 2, "codec": "raw"}, 2),
    ],
    ids=str,
)
def test_the_default_follows_the_rate_that_was_asked_for(tmp_path, options, streams):
    fast = {"backend": "cpu", "scene": "dark", "events": 2, "pool": 1, "buffers": 8, "link": "resident"}
    assert any_speed(tmp_path, **fast | options)["rate"]["streams"] == streams


def test_a_sink_of_one_stream_refuses_more(tmp_path):
    done = beamrig("run", streams=2, sink="hash", out=tmp_path, status=2, **SMALL)
    assert "--streams needs --sink file" in done.stderr


def test_frozen_streams_that_take_turns_open_whole(tmp_path):
    (tmp_path / "xtc").symlink_to(FIXTURES / "formats" / "turns-v1")
    assert exported(tmp_path)["data", "data"] == v1_words().tobytes()


def lose_stream(folder):
    for path in list(folder.rglob("*-s001-*")):
        path.unlink()


def test_a_run_without_its_last_stream_is_not_exported_as_a_smaller_detector(tmp_path):
    run(tmp_path / "run", panels=4, streams=2, events=2, **SMALL)
    lose_stream(tmp_path / "run")
    done = beamrig("export", tmp_path / "run" / "xtc", out=tmp_path / "frames.h5", status=1)
    assert "no stream declares panel 2 of 4" in done.stderr
    assert not (tmp_path / "frames.h5").exists()


def change_second(change):
    def spoil(folder):
        first, second = xtc.read(folder / xtc.FIRST_CHUNK), xtc.read(folder / SECOND)
        change(first, second)
        xtc.write_stream(folder, second, 1)

    return spoil


def repeat_pixels(first, second):
    xtc.events(second)[2].root = xtc.events(first)[2].root


def lose_pixels(_, second):
    xtc.events(second)[3].root.children.clear()


def flip_pixel(_, second):
    xtc.events(second)[3].blocks[0].data[100] ^= 1


def change_layout(_, second):
    second[0].blocks[0].data[-1] ^= 1


@pytest.mark.parametrize(
    ("spoil", "said", "export_fails"),
    [
        (lose_stream, "that of turn 1 is missing", True),
        (change_second(repeat_pixels), "takes turns", True),
        (change_second(change_layout), "their Configures differ", True),
        (change_second(lose_pixels), "panel 0 is missing", True),
        (change_second(lambda _, second: second.remove(xtc.events(second)[3])), "L1Accept is not in", False),
        (change_second(lambda _, second: second.pop(2)), "BeginStep is not in the stream", False),
        (change_second(flip_pixel), "event 3", False),
    ],
    ids=[
        "stream-lost",
        "event-twice",
        "other-layout",
        "pixels-lost",
        "event-lost",
        "transition-lost",
        "pixel",
    ],
)
def test_a_fault_in_a_later_turn_is_found(tmp_path, turns, spoil, said, export_fails):
    folder = shutil.copytree(turns / "xtc", tmp_path / "xtc")
    spoil(folder)
    assert said in beamrig("verify", folder, golden=turns / "golden.h5", status=1).stdout
    if export_fails:
        assert said in beamrig("export", folder, out=tmp_path / "frames.h5", status=1).stderr


def test_streams_that_take_turns_are_replayed_whole_or_not_at_all(tmp_path, turns):
    folder = shutil.copytree(turns / "xtc", tmp_path / "xtc")
    run(tmp_path / "again", replay=folder, codec="raw", **SMALL)
    with h5py.File(turns / "golden.h5") as first, h5py.File(tmp_path / "again/golden.h5") as second:
        assert np.array_equal(first["raw"], second["raw"])
    lose_stream(folder)
    done = beamrig("run", replay=folder, codec="raw", out=tmp_path / "half", status=2, **SMALL)
    assert "some of them are missing" in done.stderr


def test_slow_storage_is_named_with_both_rates_and_streams_share_it(tmp_path, wrap_pipeline, monkeypatch):
    (tmp_path / "slow.c").write_text(SLOW_FILES)
    library = build(tmp_path / "slow.c", tmp_path / "slow.so")
    monkeypatch.setenv("ASAN_OPTIONS", os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0")
    wrap_pipeline(f'LD_PRELOAD={library} exec "$DRP" "$@"')
    options = SMALL | {"codec": "calib", "rate": "100Hz", "events": 24, "pool": 2, "status": 3}
    one, four = (run(tmp_path / str(streams), streams=streams, **options) for streams in (1, 4))
    took, needed = one["rate"]["storage_gb_s"], one["rate"]["storage_needed_gb_s"]
    assert needed == pytest.approx(37 * 131 * 4 * 100 / 1e9, rel=0.02)
    assert 0.5 * 200e-6 < took < 200e-6
    said = f"the storage is the limit: it took {took:.3g} GB/s in 1 stream, and this rate needs {needed:.3g}"
    assert said in one["failures"][0]["message"]
    assert four["rate"]["storage_gb_s"] > 200e-6
    assert four["rate"]["seconds"] < one["rate"]["seconds"]


@pytest.mark.parametrize("streams", [1, 4])
def test_a_paced_run_writes_the_files_of_a_lockstep_one(tmp_path, backend, streams):
    options = BUSY | {"codec": "calib", "events": 72, "pool": 8, "buffers": 128, "streams": streams}
    options |= {"backend": backend, "fault": "truncate@2,drop@9", "threshold": 1, "hit_fraction": 0.8}
    paced, lockstep = (
        any_speed(tmp_path / "paced", **options | {"rate": "35kHz"}),
        run(tmp_path / "lockstep", **options),
    )
    assert paced["ledger"]["written"] > 40
    assert paced["files"] == lockstep["files"]


def test_events_go_whole_around_the_ring_from_which_they_are_written(tmp_path):
    """It holds 32 MiB, and they are 50."""
    options = {"scene": "dark", "codec": "calib", "events": 64, "pool": 3, "buffers": 80, "backend": "cpu"}
    assert any_speed(tmp_path, rate="35kHz", **options)["checked"]["decoded"] == 64


def test_a_stall_of_the_storage_costs_no_trigger(tmp_path, wrap_pipeline, monkeypatch):
    """The first chunk's flush lasts until the emulator is done. The buffers would hold 16 of its events."""
    (tmp_path / "stall.c").write_text(STALLED_FILES)
    library = build(tmp_path / "stall.c", tmp_path / "stall.so")
    monkeypatch.setenv("ASAN_OPTIONS", os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0")
    monkeypatch.setenv("STALL_UNTIL", str(tmp_path / "out/logs/emulator.json"))
    wrap_pipeline(f'LD_PRELOAD={library} exec "$DRP" "$@"')
    options = {
        "rate": "100Hz",
        "events": 80,
        "pool": 2,
        "buffers": 16,
        "chunk_events": 10,
        "peer_timeout": "20s",
    }
    assert any_speed(tmp_path / "out", **SMALL | options)["ledger"]["written"] > 50
