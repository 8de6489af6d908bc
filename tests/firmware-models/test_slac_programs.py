"""SLAC's unmodified programs on the served card. BEAMRIG_SLAC_PROGRAMS names the folder that holds them."""

import os
import re
import signal
import subprocess
from pathlib import Path

import h5py
import pytest
from rig import BEAMRIG, beamrig, flags

CARD = "/dev/datadev_0"
OF_THEIR_DAY = {"driver": "7.4", "core_version": 4}


def program(name):
    path = Path(os.environ.get("BEAMRIG_SLAC_PROGRAMS", ""), name)
    if "BEAMRIG_SLAC_PROGRAMS" not in os.environ or not path.is_file():
        pytest.skip(f"set BEAMRIG_SLAC_PROGRAMS to a folder with {name}")
    return path


def output_until(is_enough, options, *words):
    """Of a program that runs until it is interrupted."""
    command = [BEAMRIG, "card", "exec", *flags(**options), "--", "timeout", "60", "stdbuf", "-oL", *words]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        text = ""
        while not is_enough(text) and (line := process.stdout.readline()):
            text += line
        process.send_signal(signal.SIGINT)
        return text + process.stdout.read()


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("dmaIoctlTest", "28 passed, 0 failed"),
        ("dmaErrorTest", "5 passed, 0 failed"),
        ("dmaFileOpsTest", "9 passed, 0 failed"),
        ("dmaSmallFrameTest", "PASS: size=4  100 frames verified"),
        ("dmaGpuIoctlTest", "9 passed, 0 failed"),
    ],
)
def test_self_checking_program(name, said):
    assert (
        said
        in beamrig(
            "card", "exec", "--loopback", "--buffers", 4, *flags(**OF_THEIR_DAY), "--", program(name)
        ).stdout
    )


@pytest.mark.parametrize("mode", [[], ["--indexen"]], ids=["copied", "by-index"])
def test_loop_test(mode):
    def has_looped(text):
        return re.search(r"RxCount: +[1-9]\d\d+ +[1-9]\d\d+\n(.*\n)+TotRate", text)

    text = output_until(
        has_looped, {"loopback": True}, program("dmaLoopTest"), "-m", "0,257", "-t", "1000", *mode
    )
    assert has_looped(text), text
    assert set(" ".join(re.findall(r"PrbErr:(.*)", text)).split()) == {"0"}
    assert "Error" not in text


@pytest.mark.parametrize(("detector", "framing"), [("epixuhr", []), ("epixuhr-batcher", ["-r"])])
def test_pgpread_prints_our_timing_headers(tmp_path, detector, framing):
    options = {"detector": detector, "scene": "dark", "events": 5, "golden": tmp_path / "golden.h5"}
    text = output_until(
        lambda text: "Transition id 3 " in text, options, program("pgpread"), "-d", CARD, "-v", *framing
    )
    pattern = r"Transition id (\d+) \| pulse id (\d+) \| TimeStamp (\d+)\.(\d+) \| event counter (\d+)"
    headers = [tuple(map(int, found)) for found in re.findall(pattern, text)]
    assert [header[0] for header in headers] == [2, 4, 6, 8, *[12] * 5, 9, 7, 5, 3]
    assert [header[4] for header in headers[1:]] == list(range(1, 13))
    with h5py.File(options["golden"]) as golden:
        assert [header[1] for header in headers[4:9]] == list(golden["/events/pulse_id"])
        assert [header[2] << 32 | header[3] for header in headers[4:9]] == list(golden["/events/timestamp"])
    assert text.count("EventBatcherHeader: vers 1 ") == (len(headers) if framing else 0)


def test_rdma_test():
    """Needs a GPU: leave the program out of the folder on a host without one."""
    options = flags(scene="dark", events=40, stream_to_gpu=True, **OF_THEIR_DAY)
    done = beamrig("card", "exec", *options, "--", program("rdmaTest"), "-b", 4, "-c", 48, "-vv", timeout=15)
    sizes = re.findall(
        r"hdr\{size=(\d+), firstUser=2, lastUser=0, cont=0, overflow=0, result=0\}", done.stdout
    )
    assert sizes == ["32"] * 4 + ["387104"] * 40 + ["32"] * 4
