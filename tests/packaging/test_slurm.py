"""The nightly job under a real Slurm, and the cores that a job is given."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from golden_data import TINY
from processes import wait_until
from rig import BEAMRIG, PREFIX, flags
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
    with cluster(tmp_path_factory.mktemp("slurm")) as running:
        yield running


@pytest.fixture
def submit(slurm, tmp_path):
    (tmp_path / "our site.py").write_text(SITE)

    def job(*words, prefix=PREFIX):
        tests = ["our site.py", "-k", "test_site or test_smoke[raw]", "--time-limit=280"]
        env = {"BEAMRIG_PREFIX": str(prefix), "BEAMRIG_LOCKS": str(tmp_path), "CUDA_VISIBLE_DEVICES": "7"}
        return slurm("sbatch", "--parsable", "-c1", *words, SCRIPT, *tests, cwd=tmp_path, **env)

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
    job = submit(prefix=tmp_path)
    assert slurm.outcome(job) == ("FAILED", "4:0")
    assert f"There is no {tmp_path}/bin/beamrig" in (tmp_path / f"beamrig-{job}.log").read_text()
    assert failures_of(job, tmp_path) == {"night": True}
    assert "RED" in (tmp_path / "beamrig-nights/index.html").read_text()


def test_a_job_whose_python_fails_stays_red_in_the_trend(tmp_path):
    def job(number, python, *words):
        env = {"SLURM_JOB_ID": str(number), "BEAMRIG_PREFIX": str(PREFIX), "BEAMRIG_PYTHON": python}
        env |= {"BEAMRIG_LOCKS": str(tmp_path)}
        subprocess.run(["bash", SCRIPT, *words], cwd=tmp_path, env=os.environ | env, check=False)
        return (tmp_path / "our nights/index.html").read_text()

    assert "RED" in job(1, "false", "--nights", "our nights", '--node=a"b')
    stored = json.loads((tmp_path / "our nights/latest/night.json").read_text())
    assert (stored["node"], stored["verdict"]) == ('a"b', "fail")
    page = job(2, sys.executable, "--nights=our nights", "--node", "other", "-k", "test_smoke[raw]")
    assert "b: RED" in page and "job 1 has not started pytest" in page
    assert "other: GREEN" in page and "job 2" not in page


def test_the_threads_follow_the_affinity(tmp_path):
    words = flags(detector=TINY, events=3, backend="cpu", out=tmp_path / "run", no_report=True)
    bound = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    subprocess.run([*bound, BEAMRIG, "run", *words], env=os.environ | {"SLURM_CPUS_ON_NODE": "8"}, check=True)
    assert json.loads((tmp_path / "run/result.json").read_text())["provenance"]["device"] == "1 thread"
