"""Baselines, `beamrig diff` and `beamrig rerun`."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from nights import TINY, altered_product, edited, night, scenario
from rig import FIXTURES, PREFIX, beamrig, run

FROZEN = FIXTURES / "formats" / "night-v1"
TIMED = {"events": None, "sink": "hash", "duration": "10ms", "pool": 2, "batch": 4, "scene": "dark"}

# The runs are real, but their clock is not, so that the host's load cannot decide the test. Each takes its
# events a second from the next line of its codec's file.
REPORTS_PLANNED_RATES = """
real "$@" || exit
plan=$(dirname "$0")/$(sed -n 's/^codec: //p' "$1")
sed -i "s/\\"median\\": [0-9.e+]*/\\"median\\": $(head -n 1 "$plan")/" "$7"
sed -i 1d "$plan"
"""
# Nor is the host's speed real. The loop takes its milliseconds from the next line of `loops`, or the last.
PLANS_THE_HOST = """
import pathlib
from beamrig.testing import rig, session

def time_loop(plan=pathlib.Path(__file__).with_name("loops")):
    first, *rest = plan.read_text().split()
    plan.write_text("\\n".join(rest or [first]))
    return float(first)

rig.time_loop, rig.PAUSE_BETWEEN_ROUNDS = time_loop, 0
"""


def plan_the_host(site, loops, more=""):
    (site / "conftest.py").write_text(PLANS_THE_HOST + more)
    (site / "loops").write_text("\n".join(map(str, loops)))


def test_a_slowdown_of_a_fifth_is_red_until_it_is_accepted(tmp_path):
    product = altered_product(tmp_path / "product", REPORTS_PLANNED_RATES)
    baseline = tmp_path / "baseline.json"
    for codec in ("pack", "lc"):
        scenario(tmp_path / "site" / f"{codec}.yaml", codec=codec, **TIMED)
    plan_the_host(tmp_path / "site", [10])

    def with_rates(pack, lc, status):
        for codec, rates in (("pack", pack), ("lc", lc)):
            (product / "bin" / codec).write_text("".join(f"{rate * 1e5}\n" for rate in rates))
        return night(tmp_path, "site", "--baseline", baseline, prefix=product, status=status)

    first = with_rates([1, 0.99, 1.01], [1, 0.98, 1.02], status=1)
    assert (
        f"to accept this night: {product}/bin/beamrig baseline {first.folder} --out {baseline}"
        in first.screen
    )
    assert not baseline.exists()
    said = beamrig("baseline", first.folder, out=baseline).stdout
    assert "pack: rate 0.9694 GB/s, tolerance 8% from 3" in said
    assert "lc: rate 0.9694 GB/s, tolerance 11.9% from 3" in said
    accepted = baseline.read_bytes()

    slow = with_rates([1 / 1.2, 0.99 / 1.2, 1.01 / 1.2] * 2, [0.5, 0.4, 0.6, 0.7, 0.9, 0.6], status=1)
    assert slow.causes == {"pack": "slower", "lc": ""}
    assert "lc was slow at first" in slow.screen
    assert "suspect  codec pack: 1 of 1 such runs failed" in slow.screen
    assert "pack: rate 0.9694 GB/s -> 0.8159 GB/s (-15.8%, tolerance 8%)" in slow.screen
    assert {"site", str(baseline), "--only=pack"} <= set(slow.again("pack"))
    (product / "bin" / "pack").write_text("8e4\n" * 6)
    again = slow.paste_again("pack")
    assert (again.returncode, "SLOWER: 1 test" in again.stdout, "problem" in again.stdout) == (1, True, False)
    assert baseline.read_bytes() == accepted
    assert "✗ 0.8159 GB/s" in next(slow.folder.parent.glob("fleet/*.html")).read_text()
    assert "slower      pack: rate" in beamrig("diff", first.folder, slow.folder, status=1).stdout

    assert "pack: moved: rate" in beamrig("baseline", slow.folder, out=baseline).stdout
    after = with_rates([1 / 1.2] * 3, [0.6] * 3, status=0)
    assert "so noisy that a sound build may fail: lc" in after.screen
    noisy = with_rates([1 / 1.2] * 3, [0.6 / 1.2] * 6, status=1)
    assert "lc: rate 0.5816 GB/s -> 0.4847 GB/s (-16.7%, tolerance 15%)" in noisy.screen
    assert "(-16.7%, tolerance 15%)" in beamrig("diff", after.folder, noisy.folder, status=1).stdout


def test_a_slowed_host_is_waited_for_and_excuses_nothing(tmp_path):
    product = altered_product(tmp_path / "product", REPORTS_PLANNED_RATES)
    baseline, plan = tmp_path / "baseline.json", product / "bin" / "pack"
    scenario(tmp_path / "site" / "pack.yaml", codec="pack", **TIMED)

    def with_rounds(rates, loops, status, more=""):
        plan.write_text("".join(f"{rate * 1e5}\n" * 3 for rate in rates))
        plan_the_host(tmp_path / "site", [loop for loop in loops for _ in range(4)], more)
        morning = night(tmp_path, "site", "--baseline", baseline, prefix=product, status=status)
        assert not plan.read_text(), "a planned round was not made"
        return morning

    beamrig("baseline", with_rounds([1], [10], status=1).folder, out=baseline)

    waited = with_rounds([0.6, 0.7, 0.6, 1], [15, 14, 15, 10], status=0)
    assert "s on a slowed host" in waited.screen
    assert waited.stored["runs"]["pack"]["figures"]["rate"] == pytest.approx([0.9694] * 3, rel=1e-3)

    lucky = with_rounds([0.9, 1, 1, 0.9], [15, 15, 15, 10.4], status=1)
    assert lucky.stored["tests"]["pack"]["message"].endswith("(-10%, tolerance 8%)")
    assert (lucky.folder / "runs" / "pack" / "result.json").exists()

    stays_slow = with_rounds([0.6] * 3, [15], status=1, more="session.SECONDS_FOR_A_SLOWED_HOST = 0.001")
    assert stays_slow.causes == {"pack": "slower"}
    assert "slow too: a fixed loop took 50% longer" in stays_slow.stored["tests"]["pack"]["message"]

    edited(baseline, baseline, lambda stored: next(iter(stored["nodes"].values()))["host"].update(python="3"))
    assert "slow too" not in with_rounds([0.6] * 2, [15], status=1).screen

    baseline.write_text(baseline.read_text().replace('"loop_ms": 10', '"loop_ms": -10'))
    assert "-10.0 is no time" in beamrig("baseline", waited.folder, out=baseline, status=2).stderr


def test_the_loop_shows_a_core_that_is_shared():
    """Beside three busy processes on its one core it gets a quarter of the time."""
    script = """
import os, time
from beamrig.testing.host import started, time_loop
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
busy = "sh", "-c", "while :; do :; done"
with started(*busy), started(*busy), started(*busy):
    start = time.process_time()
    took = sum(time_loop() for _ in range(10))
    print(took / 1e3 / (time.process_time() - start))
"""
    env = os.environ | {"PYTHONPATH": f"{PREFIX}/share/beamrig/python"}
    assert float(subprocess.check_output([sys.executable, "-c", script], env=env)) > 2


def test_ratio_and_fidelity_are_held_by_node_and_by_options(tmp_path):
    baseline = tmp_path / "baseline.json"
    for name in "abcd":
        scenario(tmp_path / "site" / f"{name}.yaml")
    first = night(tmp_path, "site", "--node=one")
    beamrig("baseline", first.folder, out=baseline)
    other = edited(
        first.folder / "night.json",
        tmp_path / "other" / "night.json",
        lambda stored: stored.update(node="two"),
    )
    beamrig("baseline", other.parent, out=baseline)

    def move(stored):
        assert stored["nodes"]["one"] == stored["nodes"]["two"] | {"runs": stored["nodes"]["one"]["runs"]}
        runs = stored["nodes"]["two"]["runs"]
        runs["a"]["figures"]["ratio"]["value"] *= 1.002
        runs["b"]["figures"]["rmse"]["value"] *= 1.002

    edited(baseline, baseline, move)
    scenario(tmp_path / "site" / "d.yaml", error_bound=1)
    scenario(tmp_path / "site" / "e.yaml")
    altered = night(tmp_path, "site", "--node=one", "--baseline", baseline, status=1)
    assert altered.causes == {"a": "", "b": "", "c": "", "d": "no baseline", "e": ""}
    assert "d: not compared, as its options have changed: error-bound (none) -> 1" in altered.screen
    assert "lacks 1 new run" in altered.screen
    moved = night(tmp_path, "site", "--node=two", "--baseline", baseline, "--require=baseline", status=1)
    assert moved.causes == {"a": "changed", "b": "changed", "c": "", "d": "no baseline", "e": "no baseline"}
    assert "b: rmse" in moved.screen
    unknown = night(tmp_path, "site/e.yaml", "--node=one", "--baseline", baseline, status=1)
    assert "nothing was compared" in unknown.screen

    assert "4 of 4 runs gave the same bytes" in beamrig("rerun", first.folder).stdout
    result = first.folder / "runs" / "b" / "result.json"
    edited(result, result, lambda stored: stored["files"].popitem())
    assert "b: DIFFERENT bytes in smalldata/" in beamrig("rerun", first.folder, status=1).stdout
    assert [path.name for path in (first.folder / "rerun").iterdir()] == ["b"]


def test_version_1_files_still_open(tmp_path):
    assert beamrig("diff", FROZEN, FROZEN / "night.json").stdout.endswith("SAME\n")
    shutil.copy(FROZEN / "baseline.json", tmp_path)
    said = beamrig("baseline", FROZEN, out=tmp_path / "baseline.json").stdout
    assert "paced: latency_p50" in said
    frozen, made = (json.loads((folder / "baseline.json").read_text()) for folder in (FROZEN, tmp_path))
    assert made["nodes"]["node1"].pop("tests") == {"paced": "", "pack": ""}
    for entry in made["nodes"]["node1"]["runs"].values():
        assert (entry.pop("backend"), entry.pop("inputs"), entry.pop("loop_ms")) == ("cpu", {}, 0)
    assert made["nodes"] == frozen["nodes"]


def test_version_2_files_still_open(tmp_path):
    frozen = FIXTURES / "formats" / "night-v2"
    assert beamrig("diff", frozen, frozen).stdout.endswith("SAME\n")
    shutil.copy(frozen / "baseline.json", tmp_path)
    beamrig("baseline", frozen, out=tmp_path / "baseline.json")
    stored, made = (json.loads((folder / "baseline.json").read_text()) for folder in (frozen, tmp_path))
    assert not any(entry.pop("loop_ms") for entry in made["nodes"]["node1"]["runs"].values())
    assert made["nodes"] == stored["nodes"]


def test_a_first_night_of_version_1_is_still_accepted_and_one_with_a_problem_is_not(tmp_path):
    def having(problem):
        return edited(
            FROZEN / "night.json", tmp_path / "night.json", lambda it: it.update(problems=[problem])
        )

    having("node1 has no baseline; to accept this night: beamrig baseline a --out b")
    beamrig("baseline", tmp_path, out=tmp_path / "b.json")
    having("gpu is required, but no run used it")
    assert "gpu is required" in beamrig("baseline", tmp_path, out=tmp_path / "b.json", status=2).stderr


@pytest.mark.parametrize("exists", [False, True])
def test_concurrent_updates_all_survive(tmp_path, exists):
    """Each waits at a barrier, and then dawdles between reading the file and writing it."""
    path, nodes = tmp_path / "baseline.json", [f"other{number}" for number in range(4)]
    if exists:
        shutil.copy(FROZEN / "baseline.json", path)
        path.chmod(0o660)
    script = f"""
import pathlib, sys, time
from beamrig.night.stored import NodeBaseline, update_baselines
print(flush=True)
sys.stdin.read()
def add(nodes):
    time.sleep(0.1)
    nodes[sys.argv[1]] = NodeBaseline()
update_baselines(pathlib.Path({str(path)!r}), add)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": PREFIX / "share/beamrig/python"}
    writers = [subprocess.Popen([sys.executable, "-c", script, node], **pipes) for node in nodes]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait(120) for writer in writers] == [0] * len(nodes)
    assert sorted(json.loads(path.read_text())["nodes"]) == ["node1"] * exists + nodes
    assert list(tmp_path.iterdir()) == [path]
    assert not exists or path.stat().st_mode & 0o777 == 0o660


def test_a_file_system_without_locks_takes_updates_with_a_warning(tmp_path):
    script = f"""
import errno, fcntl, sys
from beamrig.night.commands import main
def refuse(*_): raise OSError(errno.ENOSYS, "as on Lustre")
fcntl.flock = refuse
sys.exit(main("baseline", "out=" + sys.argv[1], "--", {str(FROZEN)!r}))
"""
    path = shutil.copy(FROZEN / "baseline.json", tmp_path)
    words = [sys.executable, "-c", script, path]
    done = subprocess.run(
        words, cwd=PREFIX / "share/beamrig/python", capture_output=True, text=True, check=True
    )
    assert "cannot be locked" in done.stderr
    assert json.loads((tmp_path / "baseline.json").read_text())["format_version"] == 2


def test_a_pipe_is_neither_a_baseline_nor_a_night(tmp_path):
    os.mkfifo(tmp_path / "night.json")
    assert "not a regular file" in beamrig("baseline", FROZEN, out=tmp_path / "night.json", status=2).stderr
    assert "not a regular file" in beamrig("diff", FROZEN, tmp_path, status=2).stderr


def test_diff_has_the_tolerance_of_the_baseline_and_gives_causes(tmp_path):
    def variant(name, change):
        return edited(FROZEN / "night.json", tmp_path / name / "night.json", change)

    def moved(tolerance):
        def change(stored):
            pack = stored["runs"]["pack"]
            (ratio,) = pack["figures"]["ratio"]
            pack["figures"]["ratio"] = [1.01 * ratio]
            pack["expected"]["ratio"] = {"value": ratio, "tolerance": tolerance * ratio}

        return variant("moved", change)

    beamrig("diff", FROZEN, moved(0.02))
    assert "tolerance 0.5%" in beamrig("diff", FROZEN, moved(0.005), status=1).stdout
    lost = variant("lost", lambda stored: stored["runs"]["pack"]["figures"].pop("rmse"))
    assert "rmse is no longer measured" in beamrig("diff", FROZEN, lost, status=1).stdout
    on_gpu = variant("gpu", lambda stored: stored["runs"]["pack"].update(traits=["backend cuda"]))
    assert "pack: cuda -> cpu" in beamrig("diff", on_gpu, FROZEN, status=1).stdout

    slow, wrong = (
        variant(
            cause,
            lambda it, cause=cause: it["tests"]["pack"].update(verdict="fail", cause=cause, message="so"),
        )
        for cause in ("slower", "wrong data")
    )
    assert "fail (slower: so) -> fail (wrong data: so)" in beamrig("diff", slow, wrong, status=1).stdout
    assert "both fail (wrong data: so)" in beamrig("diff", wrong, wrong).stdout
    killed = variant("killed", lambda stored: stored.update(complete=False, problems=["it was killed"]))
    assert "it was killed" in beamrig("diff", FROZEN, killed, status=1).stdout


@pytest.mark.parametrize(
    ("factor", "status", "said"), [(2, 1, "slower"), (1.2, 0, "SAME"), (0.3, 0, "better")]
)
def test_latency_counts_when_it_rises(tmp_path, factor, status, said):
    def scale(stored):
        figures = stored["runs"]["paced"]["figures"]
        figures["latency_p50"] = [factor * value for value in figures["latency_p50"]]

    later = edited(FROZEN / "night.json", tmp_path / "night.json", scale)
    assert said in beamrig("diff", FROZEN, later, status=status).stdout


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda text: text[:300], "line"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 3'), "reads version 1 or 2"),
        (lambda text: text.replace('"tolerance": ', '"tolerance": -', 1), "bounds nothing"),
        (lambda _: (FROZEN / "night.json").read_text(), "beamrig night"),
        (lambda _: "[]", "not a baseline"),
    ],
)
def test_a_file_that_is_no_baseline_is_named_and_kept(tmp_path, change, said):
    path, text = tmp_path / "baseline.json", change((FROZEN / "baseline.json").read_text())
    path.write_text(text)
    message = beamrig("baseline", FROZEN, out=path, status=2).stderr
    assert str(path) in message
    assert said in message
    assert path.read_text() == text


def test_nights_of_different_code_make_no_baseline(tmp_path):
    other = edited(
        FROZEN / "night.json",
        tmp_path / "night.json",
        lambda stored: stored["runs"]["pack"]["figures"].update(ratio=[9]),
    )
    assert (
        "differ in the ratio of pack"
        in beamrig("baseline", FROZEN, other.parent, out=tmp_path / "b", status=2).stderr
    )


@pytest.mark.parametrize(
    "options",
    [{"codec": "dither", "sink": "hash"}, {"trigger": "peaks", "prescale": 2, "chunk_events": 3}],
    ids=str,
)
def test_a_rerun_gives_the_same_bytes_on_any_back_end(tmp_path, backend, options):
    first = run(tmp_path / "a", detector=TINY, events=8, backend="cpu", **options)
    said = beamrig("rerun", tmp_path / "a", "--no-report", backend=backend, threads=3).stdout
    assert f"SAME bytes as the first time, in all {len(first['files'])} files" in said
    assert f"x {backend}" in said
    assert "the same bytes in 1 of 1 runs" in beamrig("diff", tmp_path / "a", tmp_path / "a" / "rerun").stdout
    for path in (tmp_path / "a").glob("xtc/**/*.xtc2"):
        assert str(path.relative_to(tmp_path / "a" / "xtc")) in first["files"]
        assert path.read_bytes() == (tmp_path / "a" / "rerun" / path.relative_to(tmp_path / "a")).read_bytes()


def test_a_rerun_names_the_input_that_changed(tmp_path):
    detector = tmp_path / "detector.yaml"
    detector.write_text(TINY.read_text())
    run(tmp_path / "a", detector=detector, events=2)
    detector.write_text(TINY.read_text().replace("noise: 12", "noise: 13"))
    said = beamrig("rerun", tmp_path / "a", "--no-report", out=tmp_path / "b", status=1).stdout
    assert f"{detector} has changed" in said
    assert (
        "detector detector.yaml has changed"
        in beamrig("diff", tmp_path / "a", tmp_path / "b", status=1).stdout
    )
    assert "--force" in beamrig("rerun", tmp_path / "a", out=tmp_path / "b", status=2).stderr


def test_diff_of_two_runs(tmp_path):
    run(tmp_path / "a", detector=TINY, events=2)
    run(tmp_path / "b", detector=TINY, events=2, error_bound=1)
    said = beamrig("diff", tmp_path / "a", tmp_path / "b", status=1).stdout
    assert all(text in said for text in ("error-bound 3 -> 1", "bytes       differ", "changed     ratio"))
    assert "is a night" in beamrig("diff", tmp_path / "a", FROZEN, status=2).stderr
    assert "neither a run nor a night" in beamrig("diff", tmp_path, FROZEN, status=2).stderr
    assert "neither a run nor a night" in beamrig("rerun", tmp_path, status=2).stderr
