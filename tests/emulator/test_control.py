"""An emulator that keeps running, and `beamrig control`."""

import contextlib
import json
import os
import pty
import shutil
import signal
import socket
import subprocess
import uuid

import h5py
import numpy as np
import pytest
from processes import ids_of, started, wait_until
from rig import BEAMRIG, DRP_GPU, ROOT, beamrig, flags
from verify_case import MPIRUN

TINY = {"detector": ROOT / "tests" / "data" / "tiny.yaml", "threads": 1}
OPEN = ("configure", "beginrun", "beginstep")
CLOSE = ("disable", "endstep", "endrun", "unconfigure")


class Steered:
    def __init__(self, folder):
        self.name, self.folder, self.golden = uuid.uuid4().hex, folder, folder / "golden.h5"
        self.options = TINY | {"control": self.name, "panels": 2, "pool": 3, "golden": self.golden}
        self.stack = contextlib.ExitStack()

    def start(self, *words):
        return self.stack.enter_context(started(*words))

    def emulate(self, **options):
        self.emulator = self.start(
            BEAMRIG, "emulate", *flags(to=f"fibre:{self.name}", **self.options | options)
        )
        self.await_name()

    def address(self, kind):
        """As local_socket_open() has it."""
        return f"\0beamrig-{os.getuid()}-{kind}:{self.name}".ljust(108, "\0")

    def await_name(self):
        wait_until(lambda: beamrig("control", self.name, "status", status=None).returncode == 0)

    def reader(self, out, **options):
        options = TINY | {"from": f"fibre:{self.name}", "backend": "cpu", "codec": "pack"} | options
        return self.start(DRP_GPU, *flags(out=self.folder / out, **options))

    def tell(self, *verbs, status=0):
        return [beamrig("control", self.name, *verb.split(), status=status) for verb in verbs][-1]

    def status(self):
        return json.loads(self.tell("status").stdout)

    def verify(self, out, status=0, **options):
        return beamrig("verify", self.folder / out, golden=self.golden, status=status, **options).stdout


@pytest.fixture
def steered(tmp_path):
    steered = Steered(tmp_path)
    with steered.stack:
        yield steered


def test_steered_runs_verify_whole(steered):
    steered.emulate(events=4, chunk_events=5)
    reader = steered.reader("xtc")
    steered.tell("Configure", "begin-run", "BEGIN_STEP", "enable", "slowupdate", "disable")
    assert [steered.tell(f"fault {kind}").stdout for kind in ("reorder", "truncate", "stall")] == [
        "reorder@4\n",
        "truncate@6\n",
        "stall@7\n",
    ]
    assert "running, run 1, step 1: 13 events" in steered.tell("enable 9").stdout
    steered.tell("disable", "endstep", "beginstep", "endstep", "endrun", "beginrun", "beginstep")
    steered.tell("rate 50 Hz", "enable 3")
    assert steered.status() == {
        "state": "running",
        "reader": "ready",
        "configurations": 1,
        "runs": 2,
        "steps": 1,
        "rate_hz": 50,
        "sent": 16,
        "withheld": 4,
        "faults": 3,
        "readers_lost": 0,
    }
    steered.tell("quit")
    said = steered.verify("xtc") if reader.wait(60) == 0 else reader.stdout.read()
    assert "16 sent = 15 written + 0 vetoed + 1 lost" in said
    assert "2 runs and 3 steps" in said
    assert steered.emulator.wait(60) == 0
    with h5py.File(steered.golden) as file:
        np.testing.assert_allclose(np.diff(file["events/timestamp"][-3:]), 20e6, rtol=1e-3)


def test_a_reader_dies_and_others_come(steered):
    prom = steered.folder / "det.prom"
    steered.emulate(prometheus=prom, rate="100Hz")
    first = steered.reader("first")
    steered.tell(*OPEN, "enable")
    wait_until(lambda: 'state="running"} 1' in prom.read_text())
    first.kill()
    wait_until(lambda: steered.status()["state"] == "unconfigured")
    steered.tell("rate lockstep")
    for number in (1, 7):
        reader = steered.reader("later", run_number=number)
        steered.tell(*OPEN, "fault duplicate", "enable 5", *CLOSE)
        assert reader.wait(60) == 0
    sent = steered.status()["sent"]
    steered.tell("quit")
    assert steered.emulator.wait(60) == 0
    for line in (f"events_total{{}} {sent}", "readers_lost_total{} 1", "running{} 0", "exit_status{} 0"):
        assert f"beamrig_emulator_{line}\n".replace("{}", '{alias="det"}') in prom.read_text()
    assert "back to unconfigured" in steered.emulator.stdout.read()

    assert "--configuration N judges one reader's" in steered.verify("later", status=1)
    for path in (steered.folder / "later").rglob("*-r0001-*"):
        path.unlink()
    assert "5 sent = 5 written" in steered.verify("later", configuration=3)
    assert "5 unexplained" in steered.verify("later", configuration=2, status=1)
    steered.verify("later", configuration=4, status=2)


@pytest.mark.usefixtures("_mpi")
def test_ranks_come_again_after_one_has_died(steered):
    steered.emulate(ranks=2)
    words = [
        *MPIRUN,
        "-n",
        2,
        DRP_GPU,
        "--from",
        f"fibre:{steered.name}",
        *flags(backend="cpu", **TINY),
        "--out",
    ]
    first = steered.start(*words, steered.folder / "first")
    steered.tell(*OPEN, "enable 2")
    os.kill(ids_of(first, "drp-gpu")[-1], signal.SIGKILL)
    wait_until(lambda: steered.status()["readers_lost"], pause=0.1)
    second = steered.start(*words, steered.folder / "second")
    steered.tell(*OPEN, "enable 3", "quit")
    assert second.wait(60) == 0
    assert "3 sent = 3 written" in steered.verify("second", configuration=2)


def test_a_missing_rank_blocks_no_call(steered):
    steered.emulate(ranks=2)
    assert steered.status()["reader"] == "absent"

    def come_alone(rank):
        rank.connect(steered.address("fibre"))
        assert rank.recv(1)
        assert steered.status()["reader"] == "starting"

    with socket.socket(socket.AF_UNIX) as leaving:
        come_alone(leaving)
    wait_until(lambda: steered.status()["reader"] == "absent")
    with socket.socket(socket.AF_UNIX) as staying:
        come_alone(staying)
        steered.tell("quit")
        assert steered.emulator.wait(30) == 0


def test_a_stuck_reader_is_dropped_and_blocks_no_status(steered):
    steered.emulate(peer_timeout="3s")
    reader = steered.reader("xtc")
    steered.tell(*OPEN, "enable")
    reader.send_signal(signal.SIGSTOP)
    wait_until(lambda: steered.status()["reader"] == "leaving", pause=0.2)
    reader.send_signal(signal.SIGCONT)
    assert reader.wait(60) == 4
    wait_until(lambda: steered.status()["reader"] == "absent")


def test_a_reset_sends_nothing_and_a_signal_closes_the_run(steered):
    steered.emulate()
    reader = steered.reader("xtc")
    steered.tell(*OPEN, "enable 2", "reset", *OPEN, "enable 3")
    steered.emulator.terminate()
    assert (steered.emulator.wait(60), reader.wait(60)) == (4, 0)
    assert "run 1 has no EndRun" in reader.stdout.read()
    assert "5 sent = 5 written" in steered.verify("xtc")
    # The second run did get its EndRun, of 24 bytes.
    second = steered.folder / "xtc/beamrig-r0002-s000-c000.xtc2"
    whole = second.read_bytes()
    second.write_bytes(whole[:-24])
    assert "without EndRun" in steered.verify("xtc", status=1)
    second.write_bytes(whole)
    # After a reader's death Configure comes next too, but there was no reset.
    with h5py.File(shutil.copy(steered.golden, steered.folder / "died.h5"), "r+") as golden:
        services = golden["transitions/service"]
        services[list(services).index(1)] = 2
    done = beamrig("verify", steered.folder / "xtc", golden=steered.folder / "died.h5", status=1)
    assert "without EndRun" in done.stdout
    for path in (steered.folder / "xtc").rglob("*-r0001-*"):
        path.unlink()
    assert "3 sent = 3 written" in steered.verify("xtc", configuration=2)


def test_refusals_change_nothing(steered):
    steered.emulate()
    before = steered.status()
    for verb, message in {
        "enable": "the state is unconfigured, which takes Configure",
        "enabel": "enable",
        "enable 0": "0",
        "rate": "needs a rate",
        "rate 1e9": "outside",
        "fault packet-loss": "needs packets",
        "quit now": "takes nothing",
    }.items():
        assert message in steered.tell(verb, status=2).stderr
    beamrig("control", steered.name, "configure", peer_timeout="50ms", status=4)
    assert steered.status() == before
    steered.reader("xtc")
    wait_until(lambda: steered.status()["reader"] == "ready")
    assert steered.status()["state"] == "unconfigured"

    other = TINY | {"control": steered.name, "to": "fibre:" + uuid.uuid4().hex}
    assert "has that name already" in beamrig("emulate", **other, status=2).stderr
    assert "takes no --runs" in beamrig("emulate", **other, steps=2, status=2).stderr
    assert (
        "no emulator" in beamrig("control", "x" + steered.name, "quit", peer_timeout="1ms", status=4).stderr
    )


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_another_user_is_not_heard(steered):
    steered.emulate()
    address = steered.address("control")

    def answer(words, user):
        with (
            socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as call,
            contextlib.suppress(ConnectionError),
        ):
            os.seteuid(user)
            try:
                call.connect(address)
            finally:
                os.seteuid(0)
            call.send(words)
            return call.recv(1024)
        return b""

    assert answer(b"status", 0).startswith(b'0{"state"')
    assert answer(b"quit", 65534) == answer(b"status", 65534) == b""
    assert steered.status()["state"] == "unconfigured"


def test_card_exec_outlasts_a_reader(steered):
    words = [DRP_GPU, *flags(card="/dev/datadev_0", panels=2, backend="cpu", codec="pack", **TINY)]
    script = """
        control() { for verb; do "$beamrig" control "$name" $verb || exit 9; done; }
        beamrig=$1 name=$2 folder=$3; shift 3
        "$@" --out "$folder/first" &
        control configure beginrun beginstep enable
        kill -9 $!
        until control status | grep -q unconfigured; do sleep 0.05; done
        for out in second third; do
            "$@" --out "$folder/$out" &
            control configure beginrun beginstep 'fault drop' 'enable 6' disable endstep endrun unconfigure
            wait $! || exit 8
        done
        control quit
        "$beamrig" verify "$folder/third" --golden "$folder/golden.h5" --configuration 3
    """
    program = ["sh", "-c", script, "sh", BEAMRIG, steered.name, steered.folder, *words]
    done = beamrig("card", "exec", *flags(**steered.options), "--", *program, timeout=120)
    assert "6 sent = 5 written + 0 vetoed + 1 lost" in done.stdout
    steered.verify("second", configuration=2)


def test_a_terminal_gets_one_line_that_is_redrawn(steered):
    ours, theirs = pty.openpty()
    words = [BEAMRIG, "emulate", *flags(to=f"fibre:{steered.name}", **steered.options)]
    with subprocess.Popen(words, stderr=theirs, stdout=subprocess.DEVNULL) as emulator:
        os.close(theirs)
        shown = os.read(ours, 1024)
        emulator.terminate()
    os.close(ours)
    assert b"unconfigured, reader absent: 0 events" in shown
    assert shown.endswith(b"\r")
    assert b"\n" not in shown


@pytest.mark.parametrize("mistake", ["--rate=fast", "--raet=1kHz", "--events", "--seed=1 --seed=2", "a b"])
def test_a_refused_emulator_leaves_its_status_in_the_counters(tmp_path, mistake):
    beamrig("emulate", *mistake.split(), prometheus=tmp_path / "a.prom", to="fibre:a", status=2)
    assert 'beamrig_emulator_exit_status{alias="a"} 2' in (tmp_path / "a.prom").read_text()
