"""A real Slurm on this host alone. It and its jobs are `nobody` of a user namespace, with only a loopback."""

import contextlib
import os
import re
import shutil
import socket
import subprocess

from conftest import unavailable
from processes import wait_until

CONFIGURATION = """\
ClusterName=private
SlurmctldHost={host}(127.0.0.1)
SlurmUser=nobody
SlurmdUser=nobody
AuthInfo=socket={home}/munge
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n.pid
MailProg={home}/mail
ScronParameters=enable
SlurmdLogFile={home}/%n.log
MpiDefault=none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MessageTimeout=60
GresTypes=gpu
NodeName=DEFAULT Sockets=1 CoresPerSocket=2 RealMemory=65536 Gres=gpu:1
NodeName=gpu[1-{nodes}] NodeHostname={host} NodeAddr=127.0.0.1 Port=[7001-700{nodes}]
PartitionName=all Nodes=ALL Default=YES
"""
# The resolver wants an address besides 127.0.0.1.
LOOPBACK = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo up && exec cat"
NAMESPACES = ["unshare", "--net", "--map-user=nobody", "--map-group=65534", "--keep-caps"]


class Cluster:
    def __init__(self, home, holder):
        self.home = home
        self.enter = ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]
        self.env = {
            key: text for key, text in os.environ.items() if not key.startswith(("SLURM_", "SBATCH_"))
        }
        self.env |= {"SLURM_CONF": f"{home}/slurm.conf", "PATH": f"{os.environ['PATH']}:/usr/sbin"}

    def __call__(self, *words, cwd=None, status=0, **env):
        command = [*self.enter, *map(str, words)]
        done = subprocess.run(
            command, cwd=cwd, env=self.env | env, capture_output=True, text=True, timeout=400, check=False
        )
        assert done.returncode == status, done.stdout + done.stderr
        return (done.stderr + done.stdout if status else done.stdout).strip()

    @contextlib.contextmanager
    def daemon(self, *words):
        with (self.home / f"{words[0]}.log").open("a") as log:
            process = subprocess.Popen(
                [*self.enter, *words], cwd=self.home, env=self.env, stdout=log, stderr=log
            )
        try:
            yield
        finally:
            process.terminate()
            process.wait(60)

    def outcome(self, job):
        """Waits for the job's end, and gives its state and exit status."""
        wait_until(lambda: job not in self("squeue", "-ho%A").split(), seconds=300, pause=0.3)
        return re.search(
            r"JobState=(\w+).* ExitCode=(\S+)", self("scontrol", "-o", "show", "job", job)
        ).groups()


@contextlib.contextmanager
def cluster(home, nodes=1):
    """The nodes are gpu1, gpu2 and so on. Slurm's mail goes to `home`/mails."""
    if not all(shutil.which(name) for name in ("sbatch", "munge", "ip")):
        unavailable("slurm", "needs Slurm, MUNGE and iproute2")
    host = socket.gethostname().partition(".")[0]
    (home / "slurm.conf").write_text(CONFIGURATION.format(home=home, host=host, nodes=nodes))
    (home / "mail").write_text(f'#!/bin/sh\necho "$@" >>{home}/mails\n')
    (home / "mail").chmod(0o755)
    (home / "gres.conf").write_text(f"Name=gpu File={home}/gpu0\n")
    (home / "gpu0").symlink_to("/dev/null")  # Slurm wants a device
    (home / "key").touch(0o600)
    (home / "key").write_bytes(os.urandom(128))
    files = [f"--{kind}-file={home}/{kind}" for kind in ("key", "pid", "seed")]
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = stack.enter_context(subprocess.Popen([*NAMESPACES, "sh", "-c", LOOPBACK], **pipes))
        if holder.stdout.readline() != b"up\n":
            unavailable("namespaces", "cannot make a network namespace")
        slurm = Cluster(home, holder)
        stack.enter_context(
            slurm.daemon("munged", "--foreground", "--force", f"--socket={home}/munge", *files)
        )
        wait_until((home / "munge").exists)
        stack.enter_context(slurm.daemon("slurmctld", "-D"))
        for number in range(1, nodes + 1):
            stack.enter_context(slurm.daemon("slurmd", "-D", "-N", f"gpu{number}"))
        wait_until(lambda: slurm("sinfo", "-ho%t") == "idle", pause=0.3)
        try:
            yield slurm
        finally:
            for job in slurm("squeue", "-ho%A").split():
                slurm("scancel", job)
                slurm.outcome(job)


def check_job(folder, programs, **env):
    """The job is green for a user who has only an installation's `programs` on PATH, and `env`."""
    (home := folder / "slurm").mkdir()
    bare = ["env", "-i", f"PATH={programs}:/usr/bin:/bin", f"SLURM_CONF={home}/slurm.conf"]
    bare += [f"{name}={text}" for name, text in ({"BEAMRIG_LOCKS": folder} | env).items()]
    words = ["--nodes=gpu1", "--sbatch=-c1 --gres=none", "--", "-k", "smoke[raw]"]
    with cluster(home) as slurm:
        job = slurm(*bare, "beamrig", "nights", "submit", *words, cwd=folder).split()[-1]
        assert slurm.outcome(job) == ("COMPLETED", "0:0"), [log.read_text() for log in folder.rglob("*.log")]
    assert ">1 green<" in (folder / "beamrig-nights/index.html").read_text()
