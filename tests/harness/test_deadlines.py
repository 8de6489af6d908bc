"""Plug-ins, children and inputs that crash, hang or leave without a word."""

import fcntl
import json
import os
import signal
import socket
import subprocess

import h5py
import numpy as np
import pytest
import xtc
from fidelity_case import limits_file
from golden_data import TINY
from processes import flowing_run, ids_of, members, started, wait_until
from rig import BEAMRIG, DRP_GPU, beamrig, flags, run

F_GETPIPE_SZ = 1032  # Python names it only from 3.10 on.
QUICK = {"detector": TINY, "events": 3, "backend": "cpu"}
SAID = {
    "segv": "crashed with SIGSEGV",
    "abort": "crashed with SIGABRT",
    "exit": "called exit(0)",
    "_exit": "called exit(0)",
    "exit3": "called exit(3)",
    "hang": "did not return within 2 s",
}


def limit_for(deed):
    return {"peer_timeout": "2s" if deed.endswith("hang") else "1min"}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, unruly):
    out = tmp_path_factory.mktemp("recorded")
    assert run(out, plug_in=unruly, **QUICK)["checked"]["decoded"] == 3
    return out


@pytest.mark.parametrize(
    "what",
    [
        *(f"{function}:{deed}" for function in ("encode", "decode") for deed in SAID),
        "open:exit",
        "close:segv",
        "process:abort",
        "reference:_exit",
    ],
)
def test_a_plug_ins_end_is_its_own_failure(tmp_path, monkeypatch, unruly, what):
    monkeypatch.setenv("UNRULY", what)
    function, deed = what.split(":")
    first = run(tmp_path, plug_in=unruly, status=1, **QUICK, **limit_for(deed))["failures"][0]
    assert first["class"] == "data"
    assert f"plug-in unruly, in {function}" in first["message"]
    assert SAID[deed] in first["message"]
    for path in tmp_path.rglob("*.xtc2"):
        assert b"".join(map(bytes, xtc.read(path))) == path.read_bytes()


@pytest.mark.usefixtures("_mpi")
def test_a_plug_in_that_crashes_in_a_rank_is_named(tmp_path, monkeypatch, unruly):
    monkeypatch.setenv("UNRULY", "encode:segv")
    failures = run(tmp_path, plug_in=unruly, panels=2, ranks=2, status=1, **QUICK)["failures"]
    assert "plug-in unruly, in encode: it crashed" in failures[0]["message"]


@pytest.mark.parametrize("deed", ["exit", "segv", "hang"])
@pytest.mark.parametrize("command", ["verify", "export"])
def test_a_decoders_end_fails_any_command(tmp_path, monkeypatch, unruly, recorded, command, deed):
    monkeypatch.setenv("UNRULY", f"decode:{deed}")
    options = {"golden": recorded / "golden.h5"} if command == "verify" else {"out": tmp_path / "frames.h5"}
    done = beamrig(command, recorded / "xtc", plug_in=unruly, status=1, **options, **limit_for(deed))
    assert SAID[deed] in done.stdout + done.stderr
    assert not list(tmp_path.iterdir())


def test_a_constructor_that_exits_is_no_pass(tmp_path, monkeypatch, unruly):
    monkeypatch.setenv("UNRULY", "constructors:exit")
    assert "in its constructors" in beamrig("run", out=tmp_path, plug_in=unruly, status=1, **QUICK).stderr


def test_a_sweep_goes_on_after_a_decoder_has_crashed(tmp_path, monkeypatch, unruly):
    monkeypatch.setenv("UNRULY", "decode:segv")
    beamrig("sweep", out=tmp_path, plug_in=unruly, codec="unruly,calib", no_report=True, status=1, **QUICK)
    crashed, other = json.loads((tmp_path / "sweep.json").read_text())["settings"]
    assert "SIGSEGV" in crashed["failures"][0]["message"]
    assert not other["failures"]


def test_a_slow_plug_in_has_not_hung(tmp_path, monkeypatch, unruly):
    monkeypatch.setenv("UNRULY", "decode:slow")
    run(tmp_path, plug_in=unruly, threads=1, peer_timeout="2s", **QUICK | {"events": 90})


def test_a_crash_of_the_pipeline_is_no_fault_of_the_host(tmp_path, wrap_pipeline):
    wrap_pipeline("kill -SEGV $$")
    first = run(tmp_path / "out", status=1, **QUICK)["failures"][0]
    assert (first["class"], first["message"]) == ("data", "drp-gpu was killed by SIGSEGV")


def test_a_child_that_hangs_after_the_other_has_ended_well(tmp_path, wrap_pipeline):
    wrap_pipeline('"$DRP" "$@"; exec sleep 1000')
    (failure,) = run(tmp_path / "out", peer_timeout="2s", status=4, **QUICK)["failures"]
    assert "drp-gpu stood still for 2 s" in failure["message"]


def test_bench_does_not_wait_for_ever_for_a_pipeline_that_never_calls(wrap_pipeline):
    wrap_pipeline("exec sleep 1000")
    done = beamrig(
        "bench", find_rate=True, detector=TINY, backend="cpu", pool=2, peer_timeout="0.5s", status=4
    )
    assert "drp-gpu stood still" in done.stderr


def test_both_children_may_stand_still(tmp_path):
    with flowing_run(tmp_path, peer_timeout="2s", pool=1, **QUICK | {"events": 10**6}) as process:
        for victim in ids_of(process, "emulate") + ids_of(process, "drp-gpu"):
            os.kill(victim, signal.SIGSTOP)
        assert process.wait(60) == 4
    assert "stood still" in (tmp_path / "result.json").read_text()


def test_the_wait_for_a_first_packet_ends(tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        source = f"udp://127.0.0.1:{probe.getsockname()[1]}"
    words = flags(detector="jungfrau", backend="cpu", out=tmp_path, peer_timeout="0.3s")
    with started(DRP_GPU, "--from", source, *words) as process:
        assert "gave up waiting for the next frame" in process.communicate(timeout=30)[0]
    assert process.returncode == 4


def test_a_site_metric_that_hangs(tmp_path):
    (tmp_path / "own.py").write_text("import time\ndef nap(original, decoded): time.sleep(1000)\n")
    limits = limits_file(tmp_path, "site-metrics:\n- {file: own.py, function: nap, max: 1}")
    done = beamrig("run", out=tmp_path / "out", limits=limits, peer_timeout="2s", status=2, **QUICK)
    assert "a site metric failed on event 0: no answer came within 2 s" in done.stderr


def await_line(process, text):
    assert any(text in line for line in process.stdout)


@pytest.mark.parametrize(
    ("function", "number"),
    [("encode", signal.SIGKILL), ("decode", signal.SIGKILL), ("decode", signal.SIGINT)],
)
def test_a_hanging_plug_in_does_not_outlive_the_run(tmp_path, monkeypatch, unruly, function, number):
    monkeypatch.setenv("UNRULY", f"{function}:hang")
    with started(BEAMRIG, "run", *flags(out=tmp_path, plug_in=unruly, **QUICK)) as process:
        await_line(process, "hanging")
        process.send_signal(number)
        wait_until(lambda: not members(process.pid), 30, 0.1)
        assert process.wait() == (4 if number == signal.SIGINT else -number)


@pytest.mark.parametrize("signalled", [False, True])
def test_a_full_pipe_on_standard_output_does_not_hold_a_run(tmp_path, signalled):
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, F_GETPIPE_SZ)))
    words = flags(out=tmp_path, no_report=True, peer_timeout="10min" if signalled else "2s", **QUICK)
    with subprocess.Popen([BEAMRIG, "run", *words], stdout=writer, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until((tmp_path / "result.json").exists)
            if signalled:
                process.terminate()
            assert process.wait(30) == 4
        finally:
            os.close(reader)
            os.close(writer)


def test_a_stopped_child_does_not_outlive_the_run(tmp_path):
    # The shell keeps the process group from being orphaned, on which the kernel would wake the child itself.
    words = flags(out=tmp_path, pool=1, **QUICK | {"rate": "100Hz", "events": 10**5})
    with started("sh", "-c", '"$@"; exec sleep 1000', "sh", BEAMRIG, "run", *words) as shell:
        wait_until((tmp_path / "xtc" / "smalldata").exists)
        os.kill(ids_of(shell, "drp-gpu")[0], signal.SIGSTOP)
        os.kill(ids_of(shell, "run")[0], signal.SIGKILL)
        wait_until(lambda: list(members(shell.pid)) == [shell.pid], 30, 0.1)


def test_a_program_that_ignores_sigterm_does_not_outlive_card_exec():
    program = "trap '' TERM; echo ready; exec sleep 1000"
    with started(BEAMRIG, "card", "exec", "--loopback", "--", "sh", "-c", program) as process:
        await_line(process, "ready")
        process.kill()
        wait_until(lambda: not members(process.pid), 30)


@pytest.mark.parametrize(
    "line",
    [
        "run pipe.yaml --out out",
        "run --detector pipe.yaml --out out",
        *(f"run --replay pipe.{suffix} --out out" for suffix in ("h5", "npy", "pcap", "raw", "xtc2")),
        "run --constants pipe.h5 --out out",
        "run --constants pedestals.npy --out out",
        "run --plug-in pipe.so --out out",
        "run --trigger cnn --weights pipe.cnn --out out",
        "run --replay virtual.h5 --units keV --out out",
        "verify {xtc} --golden pipe.h5",
        "compare frames.npy --function pipe.py:reduce --out out",
        "run --frames-from pipe.py:frames --out out",
        "xtc stat pipe.xtc2",
        "codec encode pipe.raw out",
        "drp-gpu --detector jungfrau --backend cpu --from pcap:pipe.pcap --out out",
    ],
)
def test_a_named_pipe_as_input_is_refused(tmp_path, recorded, line):
    for suffix in ("yaml", "h5", "npy", "pcap", "raw", "xtc2", "so", "cnn", "py"):
        os.mkfifo(tmp_path / f"pipe.{suffix}")
    os.mkfifo(tmp_path / "pedestals.npy")
    np.save(tmp_path / "frames.npy", np.ones((2, 37, 131), "f4"))
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        layout = h5py.VirtualLayout((2, 37, 131), "f4")
        layout[:] = h5py.VirtualSource("pipe.h5", "data", (2, 37, 131))
        file.create_virtual_dataset("data", layout)
    words = [word.format(xtc=recorded / "xtc") for word in line.split()]
    command = [DRP_GPU, *words[1:]] if words[0] == "drp-gpu" else [BEAMRIG, *words]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=30, check=False)
    assert done.returncode == 2
    assert "is not a regular file" in done.stderr


def test_a_scenario_may_come_through_a_pipe_that_ends():
    with subprocess.Popen(
        [BEAMRIG, "scenario", "/dev/stdin"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        assert json.loads(process.communicate("seed: 77\n")[0])["seed"] == "77"
    with subprocess.Popen(
        [BEAMRIG, "scenario", "/dev/stdin", "--peer-timeout=0.1s"], stdin=subprocess.PIPE
    ) as process:
        assert process.wait(30) == 2
