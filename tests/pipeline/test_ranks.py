"""The trigger event builder, and several ranks."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from conftest import unavailable
from golden_data import TINY
from processes import flowing_run, ids_of, members, started, wait_until
from rig import BEAMRIG, DRP_GPU, beamrig, run
from verify_case import MPIRUN

SCENE = {"panels": 5, "events": 8, "hit_fraction": 0.5, "trigger": "peaks", "codec": "roibin", "prescale": 5}
SMALL = {"detector": TINY, "panels": 2, "pool": 4, "backend": "cpu", "ranks": 2}


def exported(out):
    beamrig("export", out / "xtc", out=out / "frames.h5")
    arrays = {}
    with h5py.File(out / "frames.h5") as file:
        file.visititems(
            lambda name, item: arrays.update(
                {name: item[...].tobytes()} if isinstance(item, h5py.Dataset) else {}
            )
        )
    return arrays


@pytest.fixture(scope="module")
def one_rank(tmp_path_factory):
    out = tmp_path_factory.mktemp("one")
    ledger = run(out, backend="cpu", **SCENE)["ledger"]
    assert ledger["written"] > 2
    assert ledger["vetoed"] > 0
    return out, exported(out)


@pytest.mark.usefixtures("_mpi")
@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_export_the_same_frames_and_decisions(one_rank, tmp_path, backend, ranks):
    run(tmp_path, ranks=ranks, backend=backend, **SCENE)
    assert len(list((tmp_path / "xtc").glob("*.xtc2"))) == ranks
    assert exported(tmp_path) == one_rank[1]


@pytest.fixture
def two_hosts(tmp_path):
    """Two network namespaces joined by a veth pair, and what mpirun uses in place of ssh."""
    names = {f"10.199.0.{i}": f"beamrig-{os.getpid()}-{i}" for i in (1, 2)}
    first, second = names.values()
    with contextlib.ExitStack() as cleanup:
        for name in names.values():
            if (
                not shutil.which("ip")
                or subprocess.run(["ip", "netns", "add", name], capture_output=True, check=False).returncode
            ):
                unavailable("namespaces", "network namespaces need root and iproute2")
            cleanup.callback(subprocess.run, ["ip", "netns", "delete", name], check=True)
        steps = [f"-n {first} link add wire type veth peer name wire netns {second}"]
        for address, name in names.items():
            steps += [
                f"-n {name} {step}"
                for step in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up")
            ]
        for step in steps:
            subprocess.run(["ip", *step.split()], check=True)
        shell = tmp_path / "enter"
        shell.write_text(
            f'#!/bin/sh\nshift\nexec ip netns exec {second} unshare --uts sh -c "hostname second; $*"\n'
        )
        shell.chmod(0o755)
        yield names, shell


@pytest.mark.usefixtures("_mpi")
@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_on_two_hosts_export_the_same(one_rank, two_hosts, tmp_path, ranks):
    names, shell = two_hosts
    scenario = tmp_path / "scenario.yaml"
    scenario.write_text((one_rank[0] / "scenario.yaml").read_text().replace("ranks: 1\n", ""))
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", ranks]
    launcher += ["--host", ",".join(f"{address}:{ranks // 2}" for address in names)]
    for name, value in {
        "plm_rsh_agent": shell,
        "pml": "ob1",
        "btl": "self,tcp",
        "btl_tcp_if_include": "wire",
        "oob_tcp_if_include": "wire",
    }.items():
        launcher += ["--mca", name, value]
    with contextlib.ExitStack() as stack:
        inside = [["ip", "netns", "exec", name] for name in names.values()]
        commands = [
            [*host, BEAMRIG, "emulate", scenario, "--ranks", ranks // 2, "--to", "fibre:det"]
            for host in inside
        ]
        commands.append(
            [*inside[0], *launcher, DRP_GPU, scenario, "--from", "fibre:det", "--out", tmp_path / "xtc"]
        )
        for process in reversed([stack.enter_context(started(*command)) for command in commands]):
            assert process.wait(120) == 0, process.stdout.read()
    beamrig("verify", tmp_path / "xtc", golden=one_rank[0] / "golden.h5")
    assert exported(tmp_path) == one_rank[1]


@pytest.mark.usefixtures("_mpi")
@pytest.mark.parametrize("rank", [0, 1])
def test_a_dead_rank_ends_the_job_and_every_file_parses(tmp_path, rank):
    with flowing_run(
        tmp_path, rate="1kHz", duration="10min", trigger="peaks", prescale=2, **SMALL
    ) as process:
        os.kill(ids_of(process, "drp-gpu")[rank], signal.SIGKILL)
        assert process.wait(20) == 4
        wait_until(lambda: not members(process.pid), 20)
    assert "a rank of drp-gpu was killed by SIGKILL" in (tmp_path / "result.json").read_text()
    files = list((tmp_path / "xtc").rglob("*.xtc2"))
    assert len(files) == 4
    for path in files:
        assert json.loads(beamrig("xtc", "stat", path, status=None).stdout)["transitions"]["L1Accept"] > 10


def bound_addresses(pids):
    """Of the processes' listening TCP sockets and all their UDP ones, in the hexadecimal of /proc/net."""
    own = set()
    for link in (link for pid in pids for link in Path(f"/proc/{pid}/fd").iterdir()):
        with contextlib.suppress(OSError):
            own.add(str(link.readlink()))
    return {
        fields[1].partition(":")[0]
        for table in Path("/proc/net").glob("[tu][cd]p*")
        for fields in map(str.split, table.read_text().splitlines()[1:])
        if f"socket:[{fields[9]}]" in own and (fields[3] == "0A" or "udp" in table.name)
    }


@pytest.mark.usefixtures("_mpi")
@pytest.mark.parametrize("transports", ["self,vader", "self,vader,tcp"])
def test_nothing_listens_beyond_loopback(tmp_path, monkeypatch, transports):
    monkeypatch.setenv("OMPI_MCA_btl", transports)  # as a site's module may
    with flowing_run(tmp_path, rate="200Hz", duration="1min", **SMALL) as process:
        addresses = bound_addresses(members(process.pid))
        process.kill()
        wait_until(lambda: not members(process.pid), 30)
    assert "0100007F" in addresses
    assert addresses <= {"0100007F", "0" * 24 + "01000000"}


def test_frames_wait_out_the_latency_in_a_ring_sized_for_it(tmp_path, backend):
    common = {"detector": TINY, "panels": 2, "events": 9000, "pool": 7, "sink": "hash", "backend": backend}
    rate = run(tmp_path, teb_latency="100ms", teb_jitter="10ms", buffers=50, prescale=3, **common)["rate"]
    assert rate["hold"] >= 0.11 * 35714
    assert rate["latency_p50_ms"] >= 100


def test_too_few_buffers_show_as_dead_time_and_never_as_loss(tmp_path, backend):
    common = {
        "detector": TINY,
        "card": "kcu1500",
        "rate": "5kHz",
        "events": 2500,
        "pool": 5,
        "backend": backend,
    }
    ledger = run(tmp_path, teb_latency="50ms", buffers=20, hold=40, status=3, **common)["ledger"]
    assert ledger["withheld"] > 1000
    assert ledger["written"] == ledger["sent"] == 2500 - ledger["withheld"]
    with h5py.File(tmp_path / "golden.h5") as golden:
        assert np.diff(golden["events/pulse_id"]).max() > 2 * 186


@pytest.mark.usefixtures("_mpi")
def test_an_emulator_that_expects_other_ranks_is_named(tmp_path):
    fibre = f"fibre:ranks-{os.getpid()}"
    with started(*MPIRUN, "-n", 2, DRP_GPU, "--from", fibre, "--out", tmp_path, "--detector", TINY) as job:
        beamrig("emulate", to=fibre, detector=TINY, panels=2, status=4)
        assert "--ranks 1, but drp-gpu has 2 ranks" in job.communicate(timeout=60)[0]


def test_a_launcher_that_fails_is_no_wrong_data(tmp_path, monkeypatch):
    launcher = tmp_path / "mpirun"
    launcher.write_text("#!/bin/sh\necho 'mkdir failed: No space left on device' >&2\nexit 1\n")
    launcher.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    result = run(tmp_path / "out", panels=2, ranks=2, events=2, status=4)
    assert "No space left on device" in str(result["failures"])
