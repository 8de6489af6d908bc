"""The pytest plug-in and the shipped suite."""

import fcntl
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time
from urllib.parse import unquote

import h5py
import pytest
from nights import SUITE, TINY, Morning, altered_product, check_record, night, pytest_command, scenario
from processes import members, started, wait_until
from rig import BEAMRIG, FIXTURES, PREFIX, beamrig

ENDLESS = {"rate": "10Hz", "events": 100000, "pool": 2}


def test_the_smoke_set_passes_and_keeps_only_summaries(tmp_path):
    morning = night(tmp_path, *SUITE, "-m", "smoke")
    shipped = [*FIXTURES.glob("scenarios/smoke/*"), *FIXTURES.glob("scenarios/self-test/*")]
    assert [test["verdict"] for test in morning.stored["tests"].values()] == ["pass"] * len(shipped)
    assert {path.name for path in morning.folder.glob("runs/*/*")} == {"result.json", "scenario.yaml"}
    beamrig("rerun", morning.folder / "runs" / "smoke-faults", "--no-report")


def test_requiring_what_the_host_lacks_is_red(tmp_path):
    morning = night(tmp_path, *SUITE, "--require", "GPU, card", "-k", "not cpu-", status=1)
    cpu_only = {"overload", "steered", "late_rank", "many_served_cards"}
    assert {name for name, test in morning.stored["tests"].items() if test["verdict"] == "pass"} == cpu_only
    assert {cause for name, cause in morning.causes.items() if name not in cpu_only} == {"no gpu", "no card"}
    assert "gpu is required: no CUDA device" in morning.screen


def test_a_night_of_skips_is_red_and_so_is_a_need_that_nothing_used(tmp_path):
    skipped = night(tmp_path, scenario(tmp_path / "a.yaml", backend="cuda"), status=1)
    assert "no test passed" in skipped.screen
    assert "1 test, no gpu: no CUDA device" in skipped.screen
    unused = night(tmp_path, scenario(tmp_path / "a.yaml"), "--require=gpu", status=1)
    assert "gpu is required, but no run used it" in unused.screen


@pytest.mark.parametrize(
    ("word", "said"),
    [
        ("--require=gpus", "'gpus' is none of"),
        ("--soak=8d", "takes a time"),
        ("--baseline=", "is empty"),
        ("--card=c110", "'c1100'"),
    ],
)
def test_a_mistyped_option_starts_no_night(tmp_path, word, said):
    assert said in night(tmp_path, *SUITE, word, status=4).output
    assert not (tmp_path / "beamrig-nights").exists()


def test_other_projects_are_left_alone(tmp_path):
    (tmp_path / "test_other.py").write_text("def test_it():\n    assert True\n")
    (tmp_path / "settings.yaml").write_text("colour: blue\n")
    assert "1 passed" in subprocess.check_output(pytest_command(tmp_path, "."), text=True)
    assert not (tmp_path / "beamrig-nights").exists()


def test_the_pairs_cover_the_product(monkeypatch):
    monkeypatch.syspath_prepend(PREFIX / "share" / "beamrig" / "python")
    from beamrig.suite import pairs

    assert set(pairs.DETECTORS) == {path.stem for path in FIXTURES.glob("detectors/*.yaml")}
    usage = beamrig("run", "--help").stdout
    for option, values in (("codec", pairs.CODECS), ("trigger", pairs.TRIGGERS), ("link", pairs.LINKS)):
        assert set(usage.split(f"  --{option} ")[1].split()[0].split("|")) == set(values)

    def met(cases):
        return {frozenset(two) for case in cases for two in itertools.combinations(case.name.split("+"), 2)}

    def impossible(a, b):
        packets = {"udp", "dpdk", "packet-loss"}
        if {a, b} <= packets:
            return False
        cards = {*pairs.DETECTORS, *pairs.CARD_FAULTS, "pcie", "resident"} - {"jungfrau"}
        return bool({a, b} & packets and {a, b} & cards)

    factors = (pairs.DETECTORS, pairs.CODECS, pairs.TRIGGERS, pairs.LINKS, pairs.FAULTS)
    wanted = {
        frozenset((a, b))
        for one, other in itertools.combinations(factors, 2)
        for a, b in itertools.product(one, other)
        if not impossible(a, b)
    }
    cases = pairs.cases()
    assert wanted <= met(cases)
    assert {two for two in wanted if "dpdk" not in two} <= met(case for case in cases if case.link != "dpdk")


def test_a_new_codec_changes_no_earlier_pair(monkeypatch):
    monkeypatch.syspath_prepend(PREFIX / "share" / "beamrig" / "python")
    from beamrig.suite import pairs

    before = pairs.cases()
    monkeypatch.setattr(pairs, "CODECS", (*pairs.CODECS, "later"))
    after = pairs.cases()
    assert after[: len(before)] == before
    assert {case.codec for case in after[len(before) :]} == {"later"}


SITE_TESTS = f"""
import pytest

def test_exported(rig, each_backend, tmp_path):
    run = rig.run(detector={str(TINY)!r}, events=3, backend=each_backend)
    rig.command("export", run.folder / "xtc", out=tmp_path / "frames.h5")
    assert run.result["ledger"]["written"] == 3

def test_own_judgement(rig):
    assert rig.run(detector={str(TINY)!r}, events=3).result["ratio"] > 1000, "<b>too big"

def test_refusal(rig):
    rig.run(detector="no-such", status=2)

@pytest.mark.needs("card")
def test_marked():
    raise RuntimeError
"""


def test_a_sites_scenarios_and_tests(tmp_path):
    site = tmp_path / "sïte files"
    scenario(site / "good.yaml")
    scenario(site / "typo.yaml", codek="lc")
    scenario(site / "coarse.yaml", limits="dark", scene="dark", error_bound=50, events=20)
    scenario(site / "detectors" / "no-scenario.yaml", rows=3)
    (site / "test_site.py").write_text(SITE_TESTS)
    morning = night(tmp_path, site, "--node=<script>", "--on-red", ": password", status=1)
    assert morning.causes == {
        "good": "",
        "typo": "bad input",
        "coarse": "fidelity",
        "site::exported[cpu]": "",
        "site::exported[cuda]": "no gpu",
        "site::own_judgement": "test",
        "site::refusal": "",
        "site::marked": "no card",
    }
    assert "typo.yaml:4" in morning.screen
    junit = (tmp_path / "junit.xml").read_bytes()
    again = morning.paste_again("site::own_judgement")
    assert again.returncode == 1
    assert "0 passed, 1 failed, 0 skipped" in again.stdout and "site::own_judgement: Ass" in again.stdout
    assert (tmp_path / "junit.xml").read_bytes() == junit
    assert (morning.folder.parent / "latest").resolve() == morning.folder
    for name in ("../index.html", "../fleet/%3Cscript%3E.html", "night.html"):
        page = (morning.folder / name).read_text().replace("<script>// A page is drawn", "")
        assert "&lt;b&gt;too big" in page
        assert not any(text in page for text in ("<script", "<b>too", "://", "src=", "password"))


def test_the_card_serves_the_runs_that_fit_it(tmp_path):
    scenario(tmp_path / "site" / "one.yaml")
    scenario(tmp_path / "site" / "two.yaml", panels=3)
    words = pytest_command(tmp_path, "site", "--card=/dev/datadev_0,/dev/datadev_1", "--require=card")
    assert "served by the model" in beamrig("card", "exec", "--loopback", "--panels=2", "--", *words).stdout
    runs = json.loads((tmp_path / "beamrig-nights" / "latest" / "night.json").read_text())["runs"]
    assert "card /dev/datadev_0" in runs["one"]["traits"]
    assert "card c1100" in runs["two"]["traits"]
    absent = night(tmp_path, "site", f"--card={tmp_path}/datadev_0", status=1)
    assert absent.causes == {"one": "no card", "two": ""}


HANGING_TEST = """
import pathlib, subprocess, time, pytest

@pytest.mark.time_limit(3)
def test_hangs():
    daemon = "trap '' TERM; setsid sleep 1000 > /dev/null 2>&1 & echo $!"
    pathlib.Path("daemon").write_bytes(subprocess.check_output(daemon, shell=True))
    time.sleep(1000)

def test_next():
    assert int(pathlib.Path("daemon").read_text())
"""


def test_the_time_limit_ends_a_test_and_its_processes(tmp_path):
    (tmp_path / "test_site.py").write_text(HANGING_TEST)
    scenario(tmp_path / "endless.yaml", **ENDLESS)
    words = pytest_command(tmp_path, "test_site.py", "endless.yaml", "--time-limit=2", "--junitxml=junit.xml")
    with started(*words) as process:
        morning = Morning(tmp_path / "beamrig-nights" / "latest", process.communicate(timeout=120)[0])
        assert not members(process.pid)
    assert not members(int((tmp_path / "daemon").read_text()))
    assert process.returncode == 1
    assert morning.causes == {"site::hangs": "time limit", "site::next": "", "endless": "time limit"}
    assert morning.stored["complete"]


def is_running(process):
    return any("emulate" in words for words in members(process.pid).values())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_finished_red_record(tmp_path, number):
    paths = scenario(tmp_path / "a.yaml", **ENDLESS), scenario(tmp_path / "b.yaml")
    with started(*pytest_command(tmp_path, *paths, "--junitxml=junit.xml")) as process:
        wait_until(lambda: is_running(process))
        (folder,) = tmp_path.glob("beamrig-nights/2*")
        assert Morning(folder, "").stored["verdict"] == "fail"
        process.send_signal(number)
        morning = Morning(folder, process.communicate(timeout=60)[0])
        assert not members(process.pid)
    check_record(tmp_path, morning, process.returncode)
    assert morning.screen.startswith("RED, incomplete")
    assert f"interrupted by {number.name}; 1 test did not run" in morning.screen
    assert morning.causes == {"a": "interrupted", "b": "not run"}
    assert "incomplete" in beamrig("baseline", folder, out=tmp_path / "baseline.json", status=2).stderr


def test_two_nights_wait_for_a_timed_run_and_then_share_the_node(tmp_path):
    (tmp_path / "beamrig-node.lock").mkdir(mode=0o700)
    timed_run = os.open(tmp_path / "beamrig-node.lock", os.O_RDONLY)
    fcntl.flock(timed_run, fcntl.LOCK_EX)
    words = pytest_command(tmp_path, scenario(tmp_path / "a.yaml"))
    with started(*words) as first, started(*words) as second:
        wait_until(lambda: any(tmp_path.glob("beamrig-queue.lock*")))
        time.sleep(1)
        assert not list(tmp_path.glob("beamrig-test-*")) + list(tmp_path.glob("beamrig-nights/*/runs"))
        os.close(timed_run)
        assert [process.wait(120) for process in (first, second)] == [0, 0]
    folders = list(tmp_path.glob("beamrig-nights/2*"))
    (page,) = (path.read_text() for path in tmp_path.glob("beamrig-nights/fleet/*.html"))
    assert "2 nights" in page
    assert "incomplete</" not in page
    assert ">1 green<" in (tmp_path / "beamrig-nights" / "index.html").read_text()
    assert "the same bytes in 1 of 1 runs" in beamrig("diff", *folders).stdout


def test_a_command_waits_for_a_timed_run_unless_it_is_in_a_thread(tmp_path):
    (tmp_path / "beamrig-node.lock").mkdir(mode=0o700)
    timed_run = os.open(tmp_path / "beamrig-node.lock", os.O_RDONLY)
    fcntl.flock(timed_run, fcntl.LOCK_EX)
    (tmp_path / "test_own.py").write_text(
        """
import concurrent.futures, pathlib
def test_own(rig):
    concurrent.futures.ThreadPoolExecutor().submit(rig.command, "--version").result()
    pathlib.Path("beside").touch()
    rig.command("--version")
    pathlib.Path("ended").touch()
"""
    )
    with started(*pytest_command(tmp_path, *SUITE, "test_own.py", "-k", "test_own.py")) as process:
        wait_until((tmp_path / "beside").exists)
        time.sleep(1)
        assert not (tmp_path / "ended").exists()
        os.close(timed_run)
        assert process.wait(120) == 0


def test_a_fault_that_nothing_catches_is_red(tmp_path):
    vetoed = scenario(tmp_path / "vetoed.yaml", scene="dark", trigger="peaks", fault="bitflip@2")
    morning = night(tmp_path, vetoed, status=1)
    assert morning.causes == {"vetoed": "fault missed"}
    assert "bitflip at event 2" in morning.screen


def test_a_soak_compares_every_event_and_is_red_for_a_wrong_one(tmp_path):
    words = (*SUITE, "-k", "soak", "--soak=0.01s")
    assert "soak compared 8 events" in night(tmp_path, *words).screen
    product = altered_product(tmp_path / "product", 'real "$@" --common-mode 7,1,200')
    morning = night(tmp_path, *words, prefix=product, status=1)
    assert morning.causes == {"soak": "wrong data"}
    assert (morning.folder / "runs" / "soak" / "difference.png").exists()


@pytest.mark.gpu
def test_a_soak_alone_is_a_use_of_the_gpu(tmp_path):
    words = (*SUITE, "-k", "soak", "--soak=0.01s", "--require=gpu")
    command = [word for word in pytest_command(tmp_path, *words) if word != "CUDA_VISIBLE_DEVICES="]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    assert "soak compared 8 events" in done.stdout


def test_a_calibration_bug_is_named_and_can_be_seen_again(tmp_path):
    """Only the pipeline has the second range's gain 1% low, as a slip in its table would make it."""
    beamrig("golden", FIXTURES / "scenarios" / "smoke" / "calib.yaml", out=tmp_path / "golden.h5")
    with h5py.File(tmp_path / "golden.h5") as golden, h5py.File(tmp_path / "wrong.h5", "w") as wrong:
        wrong["pedestals"], wrong["pixel_gain"] = (
            golden["constants"][name][:] for name in ("pedestals", "pixel_gain")
        )
        wrong["pixel_gain"][1] /= 1.01
    product = altered_product(tmp_path / "product", f'real "$@" --constants {tmp_path}/wrong.h5')
    chosen = "test_smoke and (raw or lossless or calib or pack or lc)"
    morning = night(tmp_path, *SUITE, "-k", chosen, prefix=product, status=1)
    assert "suspect  calibration: 3 of 3 such runs failed, and none of the other 2" in morning.screen
    assert "is in gain range 1, and is mostly off by +1%, as from a wrong gain" in morning.screen

    kept = morning.folder / "runs" / "smoke-calib"
    first = json.loads((kept / "result.json").read_text())["failures"][0]
    with h5py.File(kept / "frames.h5") as frames, h5py.File(kept / "sample.h5") as sample:
        pixel = first["row"], first["column"]
        assert frames[f"event{first['event']}/panel{first['panel']}/calibrated"][pixel] == first["expected"]
        assert sample["decoded"][pixel] == first["found"]
    assert not (kept / "golden.h5").exists()
    page = (morning.folder / "night.html").read_text()
    links = set(re.findall(r'(?:href|src)="(?!data:)([^"#]*)', page))
    assert {
        f"runs/smoke-calib/{name}" for name in ("logs/drp-gpu.log", "difference.png", "frames.h5")
    } < links
    assert (
        all((morning.folder / unquote(link)).exists() for link in links) and "logs/smoke-calib.log" in links
    )
    assert f">{first['found']:.9g}<" in page

    again = [*morning.again("smoke[calib]")[1:], "--no-report"]
    for program, status, said in (
        (product / "bin" / "beamrig", 1, [first["message"], "SAME bytes"]),
        (BEAMRIG, 1, ["PASS", "DIFFERENT bytes"]),
    ):
        done = subprocess.run([program, *again], capture_output=True, text=True, check=False)
        assert done.returncode == status
        assert all(text in done.stdout for text in said), done.stdout
    assert "wrong data" in beamrig("baseline", morning.folder, out=tmp_path / "b.json", status=2).stderr


def test_importing_the_package_needs_no_pytest():
    check = "import sys, beamrig, beamrig.night.commands; sys.exit('pytest' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], cwd=PREFIX / "share" / "beamrig" / "python", check=True)
