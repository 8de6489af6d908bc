"""Baselines, `beamrig diff` and `beamrig rerun`."""

import json
import shutil

import pytest
from nights import TINY, altered_product, night, scenario
from rig import FIXTURES, beamrig, run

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


def edited(path, to, change):
    stored = json.loads(path.read_text())
    change(stored)
    to.parent.mkdir(exist_ok=True)
    to.write_text(json.dumps(stored))
    return to


def test_a_slowdown_of_a_fifth_is_red_until_it_is_accepted(tmp_path):
    product = altered_product(tmp_path / "product", REPORTS_PLANNED_RATES)
    baseline = tmp_path / "baseline.json"
    for codec in ("pack", "lc"):
        scenario(tmp_path / "site" / f"{codec}.yaml", codec=codec, **TIMED)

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
    assert slow.again("pack")[:3] == [
        "pytest",
        str(tmp_path / "site" / "pack.yaml"),
        f"--baseline={baseline}",
    ]
    assert baseline.read_bytes() == accepted
    assert "✗ 0.8159 GB/s" in (slow.folder.parent / "index.html").read_text()
    assert "slower      pack: rate" in beamrig("diff", first.folder, slow.folder, status=1).stdout

    assert "pack: moved: rate" in beamrig("baseline", slow.folder, out=baseline).stdout
    after = with_rates([1 / 1.2] * 3, [0.6] * 3, status=0)
    assert "too noisy to show a 20% slowdown: lc" in after.screen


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
    assert (
        "lacks 1 new or altered run" in night(tmp_path, "site", "--node=one", "--baseline", baseline).screen
    )
    moved = night(tmp_path, "site", "--node=two", "--baseline", baseline, "--require=baseline", status=1)
    assert moved.causes == {"a": "changed", "b": "changed", "c": "", "d": "no baseline"}
    assert "b: rmse" in moved.screen
    unknown = night(tmp_path, "site/d.yaml", "--node=one", "--baseline", baseline, status=1)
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
    assert made["nodes"] == frozen["nodes"]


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
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "reads version 1"),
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
    assert "--force" in beamrig("rerun", tmp_path / "a", out=tmp_path / "b", status=2).stderr


def test_diff_of_two_runs(tmp_path):
    run(tmp_path / "a", detector=TINY, events=2)
    run(tmp_path / "b", detector=TINY, events=2, error_bound=1)
    said = beamrig("diff", tmp_path / "a", tmp_path / "b", status=1).stdout
    assert all(text in said for text in ("error-bound 3 -> 1", "bytes       differ", "changed     ratio"))
    assert "is a night" in beamrig("diff", tmp_path / "a", FROZEN, status=2).stderr
    assert "neither a run nor a night" in beamrig("diff", tmp_path, FROZEN, status=2).stderr
    assert "neither a run nor a night" in beamrig("rerun", tmp_path, status=2).stderr
