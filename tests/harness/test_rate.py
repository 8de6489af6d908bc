"""The rate that was asked for is the rate that is judged, with the files' way to the disk."""

import os

import pytest
from golden_data import TINY
from processes import started
from rig import DRP_GPU, beamrig, flags, run
from site_build import build

PACED = {"detector": TINY, "pool": 2, "backend": "cpu"}
PACKETS = {"detector": "jungfrau", "scene": "dark", "codec": "raw", "sink": "hash", "link": "udp", "pool": 1}
SLOW_DISK = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
__attribute__((visibility("default"))) int fdatasync(int file)
{
    char link[64], path[4096] = "";
    sprintf(link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) > 0)
        printf("synced %s\n", strrchr(path, '/') + 1);
    if (strstr(path, "-c000.xtc2"))
        usleep(atoi(getenv("DISK_MS")) * 1000);
    errno = EIO;
    return getenv("DISK_FAILS") ? -1 : 0;
}
"""


@pytest.fixture
def slow_disk(tmp_path, wrap_pipeline, monkeypatch):
    (tmp_path / "disk.c").write_text(SLOW_DISK)
    library = build(tmp_path / "disk.c", tmp_path / "disk.so")
    monkeypatch.setenv("ASAN_OPTIONS", os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0")
    monkeypatch.setenv("DISK_MS", "0")
    wrap_pipeline(f'LD_PRELOAD={library} exec "$DRP" "$@"')


@pytest.mark.parametrize(("rate", "events"), [("35kHz", 1), ("1kHz", 5), ("50Hz", 20)])
def test_a_pipeline_below_the_rate_fails_however_short_the_run(tmp_path, monkeypatch, unruly, rate, events):
    """The encoder manages 33 Hz, and the buffers hold all events."""
    monkeypatch.setenv("UNRULY", "encode:slow")
    result = run(tmp_path, plug_in=unruly, threads=1, rate=rate, events=events, status=3, **PACED)
    (failure,) = result["failures"]
    assert (failure["class"], result["ledger"]["withheld"]) == ("slow", 0)
    assert "behind the triggers" in failure["message"]
    assert events < 20 or "storage" not in failure["message"]
    verified = beamrig("verify", tmp_path / "xtc", golden=tmp_path / "golden.h5", plug_in=unruly, status=3)
    assert failure["message"] in verified.stdout


def test_the_emulator_alone_fails_far_below_its_rate(tmp_path):
    fibre, golden = f"fibre:late-{os.getpid()}", tmp_path / "golden.h5"
    with started(
        DRP_GPU, "--from", fibre, *flags(detector=TINY, backend="cpu", out=tmp_path / "xtc")
    ) as pipeline:
        done = beamrig(
            "emulate", to=fibre, rate="71kHz", events=1, detector=TINY, golden=golden, status=3, timeout=60
        )
        assert pipeline.wait(60) == 0
    assert "behind the triggers" in done.stderr
    assert "behind the triggers" in beamrig("verify", tmp_path / "xtc", golden=golden, status=3).stdout


@pytest.mark.parametrize(
    "options",
    [
        PACED | {"fault": "teb-timeout@4", "teb_timeout": "0.6s"},
        PACED | {"fault": "teb-timeout@3,drop@4", "teb_timeout": "0.6s"},
        PACKETS | {"fault": "packet-loss@3", "packet_timeout": "1.2s"},
        PACKETS | {"fault": "packet-loss@1,packet-loss@3", "packet_timeout": "1.2s"},
    ],
    ids=lambda options: options["fault"],
)
def test_a_planted_faults_own_wait_is_no_backlog(tmp_path, options):
    result = run(tmp_path, **options | {"rate": "4Hz", "events": 5, "backend": "cpu"})
    assert result["rate"]["seconds"] > 1.8


def test_a_fault_that_causes_no_wait_excuses_none(tmp_path, monkeypatch, unruly):
    monkeypatch.setenv("UNRULY", "encode:slow")
    run(tmp_path, plug_in=unruly, rate="1kHz", events=6, fault="teb-timeout@1", status=3, **PACED)


@pytest.mark.usefixtures("slow_disk")
def test_the_rate_includes_the_flush(tmp_path, monkeypatch):
    monkeypatch.setenv("DISK_MS", "700")
    result = run(tmp_path / "out", rate="100Hz", events=20, status=3, **PACED)
    assert result["rate"]["seconds"] > 0.7 + 0.19


@pytest.mark.usefixtures("slow_disk")
def test_every_file_is_on_disk_when_the_run_is_done(tmp_path):
    out = tmp_path / "out"
    run(out, events=5, chunk_events=2, **PACED)
    said = (out / "logs" / "drp-gpu.log").read_text().splitlines()
    names = [path.name for path in out.rglob("*.xtc2")]
    assert len(names) == 4
    assert all(f"synced {name}" in said for name in names)


@pytest.mark.usefixtures("slow_disk")
def test_a_flush_that_fails_is_no_pass(tmp_path, monkeypatch):
    monkeypatch.setenv("DISK_FAILS", "1")
    assert (
        "Input/output error" in run(tmp_path / "out", events=2, status=4, **PACED)["failures"][0]["message"]
    )
