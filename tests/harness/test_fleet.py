"""`beamrig nights list`, `page` and `prune`, the metrics, and baselines of many nights."""

import json
import shutil
import subprocess
import sys

import pytest
from conftest import unavailable
from fleets import HOST, listed, started, store
from nights import SUITE, TINY, edited, night, scenario
from rig import DRP_GPU, FIXTURES, PREFIX, beamrig


def test_a_node_is_green_only_if_all_its_tests_are_and_lately(tmp_path):
    other = {"selection": "other.yaml"}
    slower = {"tests": ["rate"], "failed": ["rate"], "baseline": "b.json"}
    histories = {
        "mended": ("GREEN", [{"failed": "a"}, {}]),
        "retried": ("PARTIAL", [{"failed": "a"}, {"tests": "a", **other}]),
        "unrelated": ("RED", [{"failed": "a"}, {"tests": "z", **other}]),
        "many-unrelated": ("RED", [{"tests": "a", "failed": "a"}, {"tests": "xyz", **other}]),
        "skipped-once": ("RED", [{"failed": "a"}, {"skipped": "a", **other}]),
        "partial": ("PARTIAL", [{}, {"tests": "z", **other}]),
        "whole-again": ("GREEN", [{}, {"tests": "z", **other}, {}]),
        "test-removed": ("GREEN", [{"failed": "c"}, {"tests": "ab"}]),
        "absent": ("RED", [{}, {"tests": "ab", "absent": ["c"], "shortfalls": ["it lacks c"]}]),
        "killed": ("INCOMPLETE", [{}, {"tests": "a", "complete": False}]),
        "none-ran": ("RED", [{"failed": "a"}, {"tests": "", "problems": ["none"]}, {"tests": "z", **other}]),
        "skipped-since": ("RED", [{"failed": "a"}, {"skipped": "a"}]),
        "skip-accepted": (
            "GREEN",
            [{"skipped": "c", "absent": ["c"], "shortfalls": ["c"]}, {"skipped": "c"}],
        ),
        "no-plug-in": ("RED", [{"failed": "c", "given": ["plug-in"]}, {"tests": "ab"}]),
        "no-soak": ("RED", [{"tests": ["a", "soak"], "failed": ["soak"], "given": ["soak"]}, {"tests": "a"}]),
        "beside-a-soak": ("GREEN", [{"failed": "a", "given": ["soak"]}, {}]),
        "on-the-cpu": ("RED", [{"failed": "a", "host": {"gpu": "H100"}}, {}]),
        "not-compared": ("RED", [slower, {"tests": ["rate"]}]),
        "compared": ("GREEN", [slower, {"tests": ["rate"], "baseline": "b.json"}]),
        "needs-no-baseline": ("GREEN", [{"failed": "a", "baseline": "b.json"}, {}]),
        "upgraded": ("GREEN", [{"failed": "c", "selection": ""}, {"tests": "abd"}]),
    }
    for node, (_, nights) in histories.items():
        for place, fields in enumerate(nights):
            store(tmp_path, node, len(nights) - place - 1, **fields)
    late = {
        "yesterday": ("GREEN", 1),
        "missed-one": ("STALE", 1.1),
        "old": ("STALE", 60),
        "ahead": ("STALE", -9),
        "hours-ahead": ("STALE", -0.5),
    }
    for node, (_, days) in late.items():
        store(tmp_path, node, days)
    said = listed(tmp_path, status=1)
    assert {node: text.split()[0] for node, text in said.items()} == {
        node: state for node, (state, _) in (histories | late).items()
    }
    assert "left out 3 tests" in said["partial"] and "60 days ago" in said["old"]
    assert "the last night had no baseline" in said["not-compared"]
    assert not (tmp_path / "fleet").exists()
    beamrig("nights", "page", nights=tmp_path, stale_after=74)
    assert listed(tmp_path, "--node=missed-one", status=0)["missed-one"].startswith("GREEN")


def test_a_red_test_says_since_when_and_what_changed(tmp_path):
    inputs = {"plug-in a.so": "1", "program drp": "1", "detector d.yaml": "1"}
    before = {"inputs": inputs, "programs": {"pipeline drp-gpu": "1"}}
    rebuilt = {"programs": {"pipeline drp-gpu": "2"}}
    changes = {
        "beamrig 0.2.0 (aaaa) -> 0.2.0 (bbbb)": {"host": HOST | {"beamrig": "0.2.0 (bbbb)"}, **rebuilt},
        "driver 550.54 -> 560.28": {"host": HOST | {"driver": "560.28"}},
        "pipeline drp-gpu": rebuilt,
        **{name: {"inputs": inputs | {name: "2"}} for name in inputs},
        "": {},
    }
    expected = {}
    for number, (wording, change) in enumerate(changes.items()):
        node = f"n{number}"
        store(tmp_path, node, 5, failed="a", **before)
        store(tmp_path, node, 4, **before)
        first = store(tmp_path, node, 3, failed="a", **before | change)
        store(tmp_path, node, 2, tests="b", selection="b")
        store(tmp_path, node, 0, failed="a", host={"kernel": "changed later"})
        cause = f"changed that night: {wording}" if wording else "nothing on record changed that night"
        expected[node] = f"since {started(first)} (2 nights); {cause}"
    assert {
        node: text.splitlines()[-1].strip() for node, text in listed(tmp_path, status=1).items()
    } == expected


def test_pruning_keeps_what_explains_a_red_test_and_what_is_not_ours(tmp_path):
    red = [store(tmp_path, "red", back, failed="a" * (back < 4)) for back in range(7)]
    green = [store(tmp_path, "green", back) for back in range(4)]
    running = store(tmp_path, "green", 0.1, complete=False)
    green[3] = green[3].rename(tmp_path / "reference")
    (tmp_path / "2001-01-01T000000-notes").mkdir()
    (green[2] / "link").symlink_to(green[3])
    before = listed(tmp_path, status=1)["red"].replace("4 nights", "2 nights")
    assert "would delete 6 nights" in beamrig("nights", "prune", nights=tmp_path, keep=1, dry_run=True).stdout
    assert all(folder.exists() for folder in red + green)
    assert "kept reference" in beamrig("nights", "prune", nights=tmp_path, keep=1).stdout
    kept = {red[0], red[3], red[4], green[0], green[3], running}
    assert {path.parent for path in tmp_path.glob("*/night.json")} == kept
    assert (tmp_path / "2001-01-01T000000-notes").exists()
    assert listed(tmp_path, status=1)["red"] == before
    assert "no node rde" in beamrig("nights", "prune", nights=tmp_path, retire="rde", status=2).stderr
    beamrig("nights", "prune", nights=tmp_path, retire="red")
    assert list(listed(tmp_path, status=0)) == ["green"]
    assert not list(tmp_path.glob("fleet/red*"))


def test_pruning_changes_no_state_and_spares_any_new_name(tmp_path):
    (nights := tmp_path / "nights").mkdir()
    old = [store(nights, "n", back) for back in range(1, 8)]
    last = store(nights, "n", 0, tests="a", selection="a")
    endings = ("-keep", ".bak", " (good)", "-20261224")
    kept = {old.pop().rename(f"{old[0]}{ending}") for ending in endings}
    kept |= {shutil.copytree(last, nights / "reference"), last, old[0], old[1]}
    kept.add(annotated := store(nights, "n", 9))
    (annotated / "notes.txt").write_text("the fan was changed")
    old[1].symlink_to(old[1].rename(tmp_path / "archived"))
    assert "deleted 1 night" in beamrig("nights", "prune", nights=nights, keep=1).stdout
    assert {path for path in nights.iterdir() if (path / "night.json").exists()} == kept
    assert listed(nights, status=1)["n"].startswith("PARTIAL")


def test_pruning_spares_a_users_file_at_any_depth(tmp_path):
    ours = ["logs/a.log", "runs/a/result.json", "runs/a/logs/emulator.log", "runs/a/rerun/golden.h5"]
    ours += ["rerun/a/xtc/beamrig-r0001-s000-c000.xtc2", "again/2026-01-01T000000-n/logs/a.log", ".DS_Store"]
    users = ["runs/a/notes.txt", "runs/a/xtc/e.h5", "logs/dmesg.log", "again/why.txt", "rerun/a/b", ".notes"]
    nights = [store(tmp_path, "n", back) for back in range(len(users) + 1)]
    for folder, added in zip(nights, [*users, ours[0]], strict=True):
        for name in [*ours, added]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch()
    assert "deleted 1 night" in beamrig("nights", "prune", nights=tmp_path, retire="n").stdout
    assert [folder for folder in nights if folder.exists()] == nights[:-1]


def test_nights_run_fails_if_a_test_ends_pytest_with_status_0(tmp_path):
    (site := tmp_path / "test_site.py").write_text("import os\ndef test_quits(): os._exit(0)\n")
    done = beamrig("nights", "run", f"--nights={tmp_path}", "--", site, "-k", "test_quits", status=1)
    assert "the night is red" in done.stderr


def test_no_cache_keeps_a_node_green_whose_nights_have_changed(tmp_path):
    nights, other = tmp_path / "nights", {"tests": "abz", "selection": "other"}
    nodes = (
        "replaced",
        "damaged",
        "retyped",
        "untrue",
        "unwritten",
        "moved",
        "progressed",
        "forgetful",
        "sound",
    )
    early = {node: store(nights, node, 1, "a") for node in nodes if node != "replaced"}
    early["replaced"] = store(nights, "replaced", 1, "c")
    last = {
        node: store(nights, node, 0, **other, failed="a" * (node in ("untrue", "moved"))) for node in nodes
    }
    edited(
        last["progressed"] / "night.json",
        last["progressed"] / "night.json",
        lambda it: it.update(complete=False),
    )
    beamrig("nights", "page", nights=nights)

    def edit(folder, change):
        edited(folder / "night.json", folder / "night.json", change)

    edit(early["replaced"], lambda it: it["tests"]["c"].update(verdict="fail", cause="crash"))
    edit(last["progressed"], lambda it: it["tests"]["z"].update(verdict="fail", cause="crash"))
    edit(last["retyped"], lambda it: it.update(host=None))
    edit(last["untrue"], lambda it: it["tests"].pop("a"))
    (last["damaged"] / "night.json").write_text("")
    store(nights, "unwritten", -0.01).joinpath("night.json").unlink()
    last["moved"].symlink_to(last["moved"].rename(tmp_path / "archived"))
    (nights / "fleet/forgetful.history").unlink()
    beamrig("nights", "page", nights=nights)
    said = listed(nights, status=1)
    states = dict.fromkeys(nodes, "INCOMPLETE") | {"replaced": "RED", "moved": "RED"}
    assert {node: said[node].split()[0] for node in nodes} == states | {
        "forgetful": "GREEN",
        "sound": "GREEN",
    }
    assert "z: crash" in said["progressed"] and f"not read: {last['damaged'].name}" in said["damaged"]
    assert 'beamrig_night_green{node="damaged"} 0' in (nights / "nights.prom").read_text()
    assert "2 nights" in (nights / "fleet/forgetful.html").read_text().partition("never moved")[2]


# The second node ends and draws everything just after the first has looked at the folder.
OVERTAKEN = """
import pathlib, shutil, sys
from beamrig.night import fleet, pages
nights, own, late = map(pathlib.Path, sys.argv[1:])
draw = pages.draw_fleet
def overtaken(*facts):
    pages.draw_fleet = draw
    shutil.move(late, nights)
    pages.publish(fleet.Fleet(nights, own=("second", late.name)))
    draw(*facts)
pages.draw_fleet = overtaken
pages.publish(fleet.Fleet(nights, own=("first", own.name)))
"""


def test_a_node_that_draws_slowly_does_not_cover_anothers_red_night(tmp_path):
    nights = tmp_path / "nights"
    store(nights, "second", 0.5)
    beamrig("nights", "page", nights=nights)
    folders = nights, store(nights, "first", 0), store(tmp_path, "second", 0, failed="a")
    subprocess.run(
        [sys.executable, "-c", OVERTAKEN, *folders], cwd=PREFIX / "share/beamrig/python", check=True
    )
    assert 'title="second: RED"' in (nights / "index.html").read_text()


def test_a_night_comes_after_the_last_one_whatever_the_clock_says(tmp_path):
    nights = tmp_path / "beamrig-nights"
    store(nights, "n", -0.06, "a")  # half an hour ahead
    beamrig("nights", "page", nights=nights)
    red = night(tmp_path, scenario(tmp_path / "a.yaml", codek="lc"), "--node=n", "--soak=1s", status=1)
    assert red.stored["given"] == ["soak"]
    assert listed(nights, status=1)["n"].startswith("RED")
    assert red.folder.name in beamrig("baseline", nights, last=1, out=tmp_path / "b.json", status=2).stderr


def test_the_caches_follow_the_folder(tmp_path):
    old, last = store(tmp_path, "n", 1), store(tmp_path, "n", 0, failed="a")
    beamrig("nights", "page", nights=tmp_path)
    (tmp_path / "fleet/n.history").write_text("{")
    shutil.rmtree(last)
    assert started(old) in listed(tmp_path, status=0)["n"]
    for folder in (last, tmp_path / "unknown"):
        folder.mkdir()
        (folder / "night.json").write_text("{")
        assert f"left out: {folder}" in beamrig("nights", "list", nights=tmp_path, status=1).stdout


def test_stored_nights_and_rosters_of_each_version_are_shown(tmp_path):
    for version in ("night-v1", "night-v2"):
        shutil.copytree(FIXTURES / "formats" / version, tmp_path / version)
    shutil.copy(FIXTURES / "formats/fleet-v2/fleet.json", tmp_path)
    beamrig("nights", "page", nights=tmp_path)
    assert "2 nights" in (tmp_path / "fleet/node1.html").read_text()
    assert 'id="paced"' in (tmp_path / "night-v1/night.html").read_text()
    said = listed(tmp_path, status=1)
    assert "MISSING\n  job 7, submitted at" in said["gpu1"]
    assert "MISSING\n  Slurm refused its job" in said["gpu2"]
    assert "MISSING\n  it was scheduled" in said["gpu3"]


def test_prometheus_reads_each_nodes_verdict_and_age(tmp_path):
    try:
        from prometheus_client.parser import text_string_to_metric_families
    except ImportError as problem:
        unavailable("prometheus", str(problem))
    odd = 'a"b\\c/..'
    store(tmp_path, odd, 0)
    store(tmp_path, "red", 2, failed="ab")
    beamrig("nights", "page", nights=tmp_path)
    families = text_string_to_metric_families((tmp_path / "nights.prom").read_text())
    found = {
        (sample.name.removeprefix("beamrig_night_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    assert (found["green", odd], found["green", "red"], found["state", "red", "red"]) == (1, 0, 1)
    assert (found["tests", "red", "fail"], found["stale_after_seconds", "red"]) == (2, 26 * 3600)
    apart = found["started_timestamp_seconds", odd] - found["started_timestamp_seconds", "red"]
    assert apart == pytest.approx(2 * 86400, abs=60)


def test_a_baseline_takes_any_number_of_nights_and_names_the_red_ones(tmp_path):
    nights, out = tmp_path / "nights", tmp_path / "baseline.json"
    green = [store(nights, "n", back, ["rate"]) for back in range(3, 450)]
    wrong = store(nights, "n", 2, ["rate", "a"], failed="a", rate=1)
    killed = store(nights, "n", 1, ["rate"], complete=False, rate=1)
    slow = store(nights, "n", 0, ["rate"], failed=["rate"], rate=700)

    def rate():
        return json.loads(out.read_text())["nodes"]["n"]["runs"]["rate"]["figures"]["rate"]

    said = beamrig("baseline", *green, wrong, killed, slow, out=out).stdout
    for folder, reason in (
        (wrong, "a failed (wrong data)"),
        (killed, "the night is inc"),
        (slow, "it is red (slower)"),
    ):
        assert f"passed over {folder.name}: {reason}" in said
    assert (rate()["value"], rate()["samples"]) == (1000, len(green))
    store(nights, "broken", 0, failed="a")
    (green[-1] / "night.json").write_text("{")
    store(nights, "sound", 0)
    said = beamrig("baseline", nights, last=2, out=out, status=1).stdout
    assert "\nn: unchanged" in said and rate()["value"] == 1000
    assert "broken: unchanged" in said and f"passed over {green[-1]}/night.json: not a night" in said
    beamrig("baseline", killed, slow, out=out)
    assert (rate()["value"], rate()["samples"]) == (700, 1)


OPENS = """
import sys
log = open("opened", "w")
sys.addaudithook(lambda event, given: event == "open" and print(given[0], file=log, flush=True))
"""


def test_a_night_takes_in_few_old_ones_and_none_again(tmp_path):
    nights = tmp_path / "beamrig-nights"
    for back in range(1, 61):
        store(nights, "n", back, "a")
    (tmp_path / "conftest.py").write_text(OPENS)

    def old_nights_read():
        night(tmp_path, scenario(tmp_path / "a.yaml"), "--node=other")
        return sum(
            line.endswith("-n/night.json") for line in {*(tmp_path / "opened").read_text().splitlines()}
        )

    assert 0 < old_nights_read() <= 2 * 24
    grid = (nights / "index.html").read_text()
    assert "Not shown yet: 12 earlier nights" in grid and 'title="n: INCOMPLETE"' in grid
    beamrig("nights", "page", nights=nights)
    assert old_nights_read() == 0


def test_the_hook_is_called_once_for_a_red_night_and_its_failure_is_noted(tmp_path):
    hook = '--on-red=(echo "$BEAMRIG_NODE $BEAMRIG_NIGHT"; cat) >>told; echo no mail >&2; exit 3'
    words = scenario(tmp_path / "a.yaml"), hook, "--node=$(touch x)"
    night(tmp_path, *words)
    assert not (tmp_path / "told").exists()
    red = night(tmp_path, *words, "--baseline=", status=4)
    first, second = (tmp_path / "told").read_text().splitlines()[:2]
    assert (first, second[:15]) == (f"$(touch x) {red.folder}", "RED, incomplete")
    assert (tmp_path / "told").read_text().count("RED") == 1 and not (tmp_path / "x").exists()
    assert "ended with status 3" in red.screen and "ended with status 3" in red.output
    assert (red.folder / "on-red.log").read_text() == "no mail\n"


def test_a_marker_keeps_a_sites_scenarios_and_a_plug_in_reaches_them(tmp_path):
    scenario(tmp_path / "site/plain.yaml")
    scenario(tmp_path / "site/packed.yaml", codec="pack")
    (tmp_path / "site/test_own.py").write_text(f"def test_it(rig): rig.run(detector={str(TINY)!r})")
    plug_in = f"--plug-in={PREFIX}/lib/beamrig-examples.so"
    # Python has a module called site too.
    morning = night(tmp_path, *SUITE, "site", "-m", "smoke", "-k", "site or (own_plug_in and dark)", plug_in)
    runs = morning.stored["runs"]
    assert set(runs) == {"own_plug_in[dark]", "plain", "packed"}
    assert ["codec bytes" in runs[name]["traits"] for name in sorted(runs)] == [True, False, True]
    assert "left out  of the site's tests: own::it" in morning.screen
    assert "plug-in beamrig-examples.so" in morning.stored["programs"]

    unused = night(tmp_path, *SUITE, "site/", "-m", "not scenario", "-k", "smoke[raw]", plug_in, status=1)
    assert "--plug-in is given, but no run used it" in unused.screen
    assert {"plain", "packed"} < set(unused.stored["left_out"])


def test_a_night_tests_another_pipeline_and_names_its_changed_program(tmp_path):
    program = tmp_path / "recorder"
    program.write_text(f'#!/bin/sh\nexec {DRP_GPU} "$@"\n')
    program.chmod(0o755)
    command = [str(program), "{scenario}", "--card", "{cards}", "--out", "xtc"]
    keys = {"name": "mine", "control": "none", "files": "xtc", "default-detector": str(TINY)}
    keys["codecs"] = {"pack": []}
    (tmp_path / "mine.yaml").write_text(json.dumps(keys | {"programs": [{"name": "it", "command": command}]}))
    scenario(tmp_path / "site/a.yaml", backend=None, codec="pack")
    green = night(tmp_path, *SUITE, "site/", "-k", "own_pipeline or a.yaml", "--pipeline=mine.yaml")
    assert ["pipeline mine" in run["traits"] for run in green.stored["runs"].values()] == [True] * 3

    program.write_text(f'#!/bin/sh\nexec {DRP_GPU} "$@" --error-bound 30\n')
    red = night(tmp_path, "site/", "--pipeline=mine.yaml", status=1)
    assert "changed that night: program recorder" in red.screen
    assert red.again("a")[-1] == f"--pipeline={tmp_path}/mine.yaml"
