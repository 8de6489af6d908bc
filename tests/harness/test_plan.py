"""A run's options are refused before it starts a process or writes a file."""

import json
import subprocess

import numpy as np
import pytest
from golden_data import TINY
from rig import DRP_GPU, FIXTURES, beamrig, flags


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"route": "host"}, "are for a real card"),
        ({"card": "/dev/datadev_0", "link": "resident"}, "is for the card models"),
        ({"link": "resident", "pool": 4, "buffers": 6}, "must be a multiple of --pool"),
        ({"fault": "packet-loss@1"}, "needs packets"),
        ({"detector": "jungfrau", "link": "udp", "fault": "drop@1"}, "cannot be planted on this link"),
        ({"detector": "jungfrau", "link": "udp", "address": "127.0.0.1:x"}, "is not HOST:PORT"),
        ({"detector": "jungfrau", "link": "dpdk", "eal": "--vdev net_null0"}, "must each name the device"),
        ({"detector": "jungfrau", "link": "udp", "panels": 2, "address": ":65535"}, "go past 65535"),
        ({"beam_pixel": "middle"}, "beam-pixel"),
        ({"trigger": "cnn", "detector": FIXTURES / "formats/v1/detector.yaml"}, "pixels each way"),
        ({"prometheus": "counters.txt"}, "is not NAME.prom"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_refusal_comes_before_any_process(tmp_path, options, cause):
    done = beamrig("run", status=2, **{"detector": TINY, "events": 8, **options}, out=tmp_path / "out")
    assert done.stderr.startswith("beamrig: ")
    assert cause in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ({"sink": "check"}, 2, "the emulator's scenario file"),
        ({"constants": "absent.h5"}, 2, "absent.h5: No such file"),
        ({"constants": "notes", "panels": 1}, 2, "notes"),
        ({"out": "notes"}, 4, "notes: Not a directory"),
    ],
)
def test_drp_gpu_refuses_before_it_waits_for_an_emulator(tmp_path, options, status, cause):
    (tmp_path / "notes").write_text("mine")
    usual = {"detector": TINY, "backend": "cpu", "from": "fibre:nobody", "peer_timeout": "1s", "out": "xtc"}
    command = [DRP_GPU, *flags(**usual | options)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, cause in done.stderr) == (status, True), done.stderr


@pytest.mark.parametrize(
    ("options", "codec"),
    [
        ({}, "photon"),
        ({"scene": "dark"}, "lossless"),
        ({"error_bound": 1}, "pack"),
        ({"replay": "frames.npy"}, "lossless"),
        ({"replay": "frames.npy", "photon_energy": 12}, "photon"),
        ({"replay": "frames.npy", "common_mode": "7,1,200"}, "calib"),
        ({"scene": "dark", "extra_beam_time": "20%"}, "photon"),
    ],
)
def test_the_default_codec_is_one_that_does_no_harm(tmp_path, monkeypatch, options, codec):
    monkeypatch.chdir(tmp_path)
    np.save("frames.npy", np.full((2, 37, 131), 2600, "u2"))
    beamrig("run", detector=TINY, events=2, backend="cpu", no_report=True, out="first", **options)
    beamrig("run", "first/scenario.yaml", no_report=True, out="again")
    for folder in ("first", "again"):
        assert json.loads((tmp_path / folder / "result.json").read_text())["checked"]["codec"] == codec
