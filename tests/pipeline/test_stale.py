"""Bytes of an earlier event never pass as a later one's, although both may carry the same frame of a pool."""

import functools

import numpy as np
import pytest
from golden_data import TINY, golden
from rig import ROOT, run
from site_build import build

# The pool divides the batch, so each output slot always gets the same frame.
CYCLING = {"detector": TINY, "pool": 4, "batch": 4, "events": 300, "threads": 1}
PACKETS = {"detector": "jungfrau", "scene": "dark", "link": "udp", "pool": 2, "batch": 2, "events": 16}
WAYS = {
    "pcie-file": {},
    "pcie-hash": {"sink": "hash"},
    "resident-file": {"link": "resident"},
    "resident-hash": {"link": "resident", "sink": "hash"},
}


@pytest.fixture(scope="module")
def stale(tmp_path_factory):
    @functools.cache
    def made(flags="BEAMRIG_CODEC_EXACT", cuda=False):
        out = tmp_path_factory.mktemp("stale") / "stale.so"
        return build(ROOT / "tests/data/stale_plug_in.c", out, f"-DFLAGS={flags}", cuda=cuda)

    return made


def first_wrong(result):
    return min(failure["event"] for failure in result["failures"] if "event" in failure)


@pytest.mark.parametrize("way", [*WAYS.values(), PACKETS], ids=[*WAYS, "udp"])
def test_one_stream_that_is_not_written_fails(tmp_path, stale, backend, way):
    options = CYCLING | {"plug_in": stale(cuda=backend == "cuda"), "backend": backend} | way
    event = options["events"] - 2
    assert first_wrong(run(tmp_path, codec_settings=f"skips {event}", status=1, **options)) == event


def test_writing_nothing_fails_where_zeros_would_keep_the_bound(tmp_path, stale, backend):
    options = CYCLING | {"plug_in": stale("0", backend == "cuda"), "backend": backend, "scene": "dark"}
    run(tmp_path / "right", error_bound=100, **options)
    assert (
        first_wrong(run(tmp_path / "wrong", error_bound=100, codec_settings="silent 0", status=1, **options))
        == 0
    )


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_the_frame_of_one_lap_ago_fails(tmp_path, stale, backend, way):
    options = CYCLING | {"plug_in": stale(), "backend": backend, "events": 1300} | way
    buffers = run(tmp_path / "right", **options)["rate"]["buffers"]
    assert (
        first_wrong(run(tmp_path / "wrong", codec_settings=f"lags {buffers}", status=1, **options)) >= buffers
    )


@pytest.mark.parametrize("sink", ["hash", "check"])
@pytest.mark.parametrize("flags", ["BEAMRIG_CODEC_EXACT", "BEAMRIG_CODEC_VARIES_BY_EVENT"])
def test_a_lag_of_whole_pools_fails_in_a_fast_run(tmp_path, stale, backend, flags, sink):
    options = CYCLING | {"plug_in": stale(flags), "backend": backend, "buffers": 16, "sink": sink}
    run(tmp_path, codec_settings="lags 16", error_bound=0.1, status=1, **options)


def test_swaps_are_few_and_leave_each_frame_its_share(tmp_path):
    frames = golden(tmp_path, events=4096, pool=8, sink="hash")["events/frame"]
    swapped = np.flatnonzero(frames != np.arange(4096) % 8)
    assert len(swapped) == 80
    assert swapped.min() >= 128
    assert np.array_equal(frames[swapped], (swapped ^ 1) % 8)
    assert set(np.bincount(frames.astype(int))) == {512}


def test_a_stale_buffer_is_planted_in_a_swapped_event_too(tmp_path):
    options = {"events": 200, "pool": 2, "sink": "hash"}
    event = np.flatnonzero(golden(tmp_path, **options)["events/frame"] != np.arange(200) % 2)[0]
    result = run(tmp_path / "run", detector=TINY, fault=f"stale-buffer@{event}", status=1, **options)
    assert result["faults"][0]["seen"] == "caught"
