"""The nightly job under a real Slurm, and the cores that a job is given."""

import json
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from fleets import listed, started, store
from golden_data import TINY
from nights import junit_failures
from processes import wait_until
from rig import BEAMRIG, PREFIX, flags
from site_build import EXAMPLES, build
from slurm_cluster import cluster

SCRIPT = PREFIX / "share" / "beamrig" / "slurm" / "nightly.sbatch"
# Runs after the suite. It tells what its job was given, and waits for the test outside.
SITE = f"""
import json, os, pathlib, time

def test_site(rig, request):
    run = rig.run(detector={str(TINY)!r}, events=3, backend="cpu")
    facts = {{"threads": run.result["provenance"]["device"], "user": os.getuid()}}
    facts |= {{"gpus": os.environ["CUDA_VISIBLE_DEVICES"], "require": request.config.option.beamrig_require}}
    pathlib.Path("facts-" + os.environ["SLURM_JOB_ID"]).write_text(json.dumps(facts))
    while not os.path.exists("go"):
        time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("slurm"), nodes=3) as running:
        yield running


@pytest.fixture
def submit(slurm, tmp_path):
    (tmp_path / "our site.py").write_text(SITE)

    def job(*words, prefix=PREFIX, hook="true"):
        tests = ["our site.py", "-k", "test_site or test_smoke[raw]", "--time-limit=280", "--on-red", hook]
        env = {"BEAMRIG_PREFIX": str(prefix), "BEAMRIG_LOCKS": str(tmp_path), "CUDA_VISIBLE_DEVICES": "7"}
        return slurm("sbatch", "--parsable", "-c1", "-wgpu1", *words, SCRIPT, *tests, cwd=tmp_path, **env)

    return job


def facts_of(job, folder):
    path = folder / f"facts-{job}"
    wait_until(lambda: path.exists() and path.read_text(), seconds=200)
    return json.loads(path.read_text())


def failures_of(job, folder):
    tree = ElementTree.parse(folder / f"beamrig-{job}.xml")
    return {case.get("name"): case.find("failure") is not None for case in tree.iter("testcase")}


def test_two_jobs_share_the_node_and_the_folder(slurm, submit, tmp_path):
    jobs = [submit("--gres=none"), submit("--gres=none")]
    for job in jobs:
        assert facts_of(job, tmp_path) == {"threads": "1 thread", "require": [], "gpus": "", "user": 65534}
    (tmp_path / "go").touch()
    for job in jobs:
        assert slurm.outcome(job) == ("COMPLETED", "0:0")
        assert failures_of(job, tmp_path) == {"test_smoke[raw]": False, "test_site": False}
        assert "socket buffers" in (tmp_path / f"beamrig-{job}.log").read_text()
    nights = [json.loads(path.read_text()) for path in tmp_path.glob("beamrig-nights/2*/night.json")]
    assert [(night["complete"], len(night["tests"])) for night in nights] == [(True, 2)] * 2


def test_a_gpu_job_reports_on_the_time_limit_signal(slurm, submit, tmp_path):
    job = submit()
    facts = facts_of(job, tmp_path)
    assert (facts["gpus"], facts["require"]) == ("0", [["gpu"]])
    slurm("scancel", "--batch", "--signal=TERM", job)
    assert slurm.outcome(job) == ("FAILED", "1:0")
    assert failures_of(job, tmp_path)["test_site"]
    assert "interrupted by SIGTERM" in (tmp_path / "beamrig-nights/latest/summary.txt").read_text()
    assert (tmp_path / "beamrig-nights/index.html").exists()


def test_a_job_without_beamrig_says_so(slurm, submit, tmp_path):
    job = submit(prefix=tmp_path, hook='cat >>told; echo "$BEAMRIG_NIGHT" >>told')
    assert slurm.outcome(job) == ("FAILED", "4:0")
    assert f"There is no {tmp_path}/bin/beamrig" in (tmp_path / f"beamrig-{job}.log").read_text()
    assert failures_of(job, tmp_path) == {"night": True}
    assert "RED" in (tmp_path / "beamrig-nights/index.html").read_text()
    said, folder = (tmp_path / "told").read_text().splitlines()
    assert said.startswith("RED") and folder == str((tmp_path / "beamrig-nights/latest").resolve())


def test_a_job_whose_python_fails_stays_red_among_the_other_nodes(tmp_path):
    def job(number, python, *words):
        env = {"SLURM_JOB_ID": str(number), "BEAMRIG_PREFIX": str(PREFIX), "BEAMRIG_PYTHON": python}
        env |= {"BEAMRIG_LOCKS": str(tmp_path)}
        subprocess.run(["bash", SCRIPT, *words], cwd=tmp_path, env=os.environ | env, check=False)
        return (tmp_path / "our nights/index.html").read_text()

    assert "RED" in job(1, "false", "--nights", "our nights", '--node=a"b')
    stored = json.loads((tmp_path / "our nights/latest/night.json").read_text())
    assert (stored["node"], stored["verdict"]) == ('a"b', "fail")
    page = job(2, sys.executable, "--nights=our nights", "--node", "other", "-k", "test_smoke[raw]")
    assert "b: INCOMPLETE" in page and "job 1 has not started pytest" in page
    assert "other: GREEN" in page and "job 2" not in page
    metrics = tmp_path / "our nights/nights.prom"
    assert 'beamrig_night_green{node="other"} 1' in metrics.read_text()
    page = job(3, "false", "--nights=our nights", "--node=other", "--on-red=true x=--node=y")
    assert "b: INCOMPLETE" in page and "job3: RED, incomplete: job 3 has not started pytest" in page
    assert 'beamrig_night_green{node="other"} 0' in metrics.read_text()
    assert re.findall(r'"other",state="(\w+)"} 1', metrics.read_text()) == ["incomplete"]


def test_a_job_fails_and_tells_if_code_under_test_exits_with_0(tmp_path):
    (tmp_path / "test_site.py").write_text("import ctypes\ndef test_quits(): ctypes.CDLL(None).exit(0)\n")
    env = {"SLURM_JOB_ID": "1", "BEAMRIG_PREFIX": str(PREFIX), "BEAMRIG_PYTHON": sys.executable}
    env |= {"BEAMRIG_LOCKS": str(tmp_path)}
    words = ["bash", SCRIPT, "test_site.py", "-k", "test_quits", "--on-red=cat >told"]
    assert subprocess.run(words, cwd=tmp_path, env=os.environ | env, check=False).returncode == 1
    assert (tmp_path / "told").read_text().startswith("RED, incomplete")


NODES_OWN_CODEC = f"""
import os

def test_codec(rig):
    rig.run(detector={str(TINY)!r}, events=2, plug_in=os.environ["SLURMD_NODENAME"] + "/site.so")
"""
SMALL_JOB = "--sbatch=-c1 --gres=none"


def test_a_regression_on_one_node_shows_with_its_cause_and_is_told(slurm, tmp_path):
    (tmp_path / "test_site.py").write_text(NODES_OWN_CODEC)
    source = (EXAMPLES / "bytes_codec.c").read_text()
    (tmp_path / "buggy.c").write_text(source.replace("rintf(value / step)", "floorf(value / step)"))
    sound = build(EXAMPLES / "bytes_codec.c", tmp_path / "site.so")
    for node in ("gpu1", "gpu2"):
        (tmp_path / node).mkdir()
        shutil.copy(sound, tmp_path / node)

    def nights(status):
        words = ["--nodes=gpu[1-2]", "--wait", SMALL_JOB, "--mail=us@localhost", "--nights=100% ours"]
        words += ["--on-red", 'cat >>"told of $BEAMRIG_NODE"', "--", "test_site.py", "-k", "test_codec"]
        return slurm(
            BEAMRIG, "nights", "submit", *words, cwd=tmp_path, status=status, BEAMRIG_LOCKS=str(tmp_path)
        )

    assert "2 of 2 nodes green" in nights(0)
    build(tmp_path / "buggy.c", tmp_path / "gpu2/site.so")
    said = nights(1)
    red = max(tmp_path.glob("100% ours/2*-gpu2-*"))
    since = f"{started(red)} (1 night); changed that night: plug-in site.so"
    grid = (red.parent / "index.html").read_text()
    assert "gpu1: GREEN" in grid and "gpu2: RED" in grid and since in grid and since in said
    assert [path.name for path in tmp_path.glob("told*")] == ["told of gpu2"]
    told = (tmp_path / "told of gpu2").read_text()
    assert told.count("RED: gpu2") == 1 and since in told
    assert "socket buffers" in (red / "job.log").read_text() and junit_failures(red / "junit.xml")
    mails = slurm.home / "mails"
    wait_until(lambda: mails.exists() and mails.read_text())
    (mail,) = mails.read_text().splitlines()
    assert "Name=beamrig-gpu2 Failed" in mail and mail.endswith("us@localhost")


def test_a_node_whose_job_is_refused_or_waits_is_missing(slurm, tmp_path):
    def submit(nodes, *words, status):
        return slurm(BEAMRIG, "nights", "submit", f"--nodes={nodes}", *words, cwd=tmp_path, status=status)

    assert "Slurm has no node gpu4" in submit("gpu[3-4]", status=2)
    assert not list(tmp_path.iterdir())
    for node in ("gpu2", "gpu3"):
        store(tmp_path / "beamrig-nights", node, 0)
    assert "invalid partition" in submit("gpu2", "--partition=none", status=4)
    slurm("scontrol", "update", "nodename=gpu3", "state=drain", "reason=test")
    assert "gpu3  MISSING" in submit("gpu3", SMALL_JOB, "--wait", status=1)
    slurm("scancel", "--name=beamrig-gpu3")
    job = submit("gpu3", SMALL_JOB, status=0).split()[-1]
    slurm("scancel", job)
    said = listed(tmp_path / "beamrig-nights", status=1)
    assert said["gpu2"].startswith("MISSING") and "Slurm refused its job" in said["gpu2"]
    assert said["gpu3"].startswith("MISSING") and f"job {job}, submitted at" in said["gpu3"]


def test_the_wait_for_a_job_that_never_starts_has_an_end():
    code = "from beamrig.night import slurm; slurm.POLL_SECONDS = 0.01\n"
    code += "slurm.call = lambda program, *_: '7 PENDING' * (program == 'squeue')\n"
    code += "print(*slurm.wait_for({'7': 'gpu1', '8': 'gpu2'}, 0.05))"
    env = os.environ | {"PYTHONPATH": str(PREFIX / "share" / "beamrig" / "python")}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, timeout=60) == b"7\n"


# Debian's Slurm has no scrontab. This one answers and refuses as that of Slurm 22.05 does.
SCRONTAB = """#!/bin/sh
case $1 in
-l) [ ! -e down ] || { echo 'scrontab: fatal: no answer' >&2; exit 1; }
    cat table 2>/dev/null || { echo 'no crontab for nobody'; exit 1; } ;;
-r) rm table ;;
-) cat >new && ! grep signal=B: new && mv new table ;;
esac
"""


def test_scrontab_gets_an_entry_for_each_node_and_keeps_the_users_own(slurm, tmp_path):
    (tmp_path / "scrontab").write_text(SCRONTAB)
    (tmp_path / "scrontab").chmod(0o755)
    table, own = tmp_path / "table", "#SCRON -t 5\n@hourly /bin/backup\n"

    def cron(nodes, when, *more, status=0):
        words = [f"--nodes={nodes}", f"--cron={when}", *more, "--", "-k", "smoke[raw]"]
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "BEAMRIG_LOCKS": str(tmp_path)}
        return slurm(BEAMRIG, "nights", "submit", *words, cwd=tmp_path, status=status, **env)

    assert "with a space" in cron("gpu1", "@daily", "--nights=a b", status=2)
    cron("gpu[1-2]", "0 2 * * *", "--sbatch=--constraint=a|b")
    assert " --constraint=a|b " in table.read_text()
    table.write_text(own + table.read_text())
    cron("gpu2", "@daily")
    entries = [line for line in table.read_text().splitlines() if not line.startswith("#")]
    assert [line.split()[0] for line in entries] == ["@hourly", "0", "@daily"]
    command = entries[2].removeprefix("@daily ")
    subprocess.run(["/bin/sh", "-c", command], cwd="/", env={"SLURM_JOB_ID": "9"}, check=True)
    said = listed(tmp_path / "beamrig-nights", status=1)
    assert [said[node].split()[0] for node in ("gpu1", "gpu2")] == ["MISSING", "GREEN"]

    (tmp_path / "down").touch()
    assert "no answer" in cron("gpu1", "off", status=4)
    (tmp_path / "down").unlink()
    table.write_text(table.read_text().replace("gpu2", "gone"))
    cron("gpu1,gone", "off")
    assert table.read_text() == own


def test_the_threads_follow_the_affinity(tmp_path):
    words = flags(detector=TINY, events=3, backend="cpu", out=tmp_path / "run", no_report=True)
    bound = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    subprocess.run([*bound, BEAMRIG, "run", *words], env=os.environ | {"SLURM_CPUS_ON_NODE": "8"}, check=True)
    assert json.loads((tmp_path / "run/result.json").read_text())["provenance"]["device"] == "1 thread"
