"""Limits files, what they do to a verdict, and a site's own metrics."""

import json

import numpy as np
import pytest
from fidelity_case import Recorded, limits_file, with_verdict
from golden_data import TINY
from rig import FIXTURES, ROOT, beamrig, run

CLEAN = "extends: dark\nplanned-events: 1000\nlimits:\n  mean_intensity_error: 0.5\n  rmse: {max: 2}\n"


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    return Recorded(tmp_path_factory.mktemp("packed"), detector=TINY, events=20, panels=2, codec="pack")


def test_plain_run_reports_and_limits_gate(tmp_path):
    packed = Recorded(tmp_path, detector=TINY, events=20, panels=2, codec="pack", error_bound=12)
    assert (packed.result["verdict"], packed.result["fidelity"]["verdict"]) == ("pass", "fail")
    gated = packed.verify("sfx", status=1)
    assert gated["metrics"] == packed.metrics
    unmet = with_verdict(gated, "fail") | with_verdict(gated, "too_little_data")
    assert {failure["metric"] for failure in gated["failures"]} == unmet
    assert "lost_crystals is not applicable: the run has no trigger" in packed.done.stdout
    assert "too little data" in packed.done.stdout


@pytest.mark.parametrize("options", [{"sink": "hash"}, {"rate": 200}, {"link": "resident"}])
def test_rate_run_measures_only_when_told(tmp_path, options):
    options |= {"detector": TINY, "events": 12, "pool": 4, "codec": "calib", "backend": "cpu", "status": None}
    assert "metrics" not in run(tmp_path / "plain", **options)
    assert run(tmp_path / "gated", limits="sfx", **options)["fidelity"]["frames"] == 4


@pytest.mark.parametrize(
    ("errors", "verdict"),
    [(3.1, "pass"), (2.9, "too_little_data"), (-2.9, "too_little_data"), (-3.1, "fail")],
)
def test_verdict_turns_three_standard_errors_from_the_limit(packed, tmp_path, errors, verdict):
    limit = packed.value("rmse") + errors * packed.metrics["rmse"]["uncertainty"]
    result = packed.verify(limits_file(tmp_path, f"limits: {{rmse: {limit}}}"), status=int(verdict != "pass"))
    assert (result["metrics"]["rmse"]["verdict"], result["metrics"]["rmse"]["limit"]) == (verdict, limit)


def test_golden_file_without_truth_is_judged_as_far_as_it_goes(tmp_path):
    frozen, path = FIXTURES / "formats" / "v1", tmp_path / "verdict.json"
    beamrig("verify", frozen / "calib", golden=frozen / "golden.h5", limits="saxs", json=path, status=1)
    metrics = json.loads(path.read_text())["metrics"]
    assert (metrics["extra_beam_time"]["verdict"], metrics["iq_error"]["verdict"]) == ("pass", "not_judged")
    assert "have no geometry" in metrics["iq_error"]["reason"]


def test_limits_that_judge_nothing_are_no_pass(packed, tmp_path):
    result = packed.verify(limits_file(tmp_path, "limits: {kept_share: 0.01}"), status=1)
    assert "none of the limits applies" in result["failures"][0]["message"]


def test_run_that_writes_no_frame_is_no_pass(tmp_path):
    vetoed = Recorded(
        tmp_path, status=1, detector=TINY, events=4, scene="dark", trigger="peaks", limits="dark"
    )
    assert vetoed.metrics["max_error"]["verdict"] == "too_little_data"
    assert vetoed.metrics["lost_events"]["verdict"] == vetoed.result["fidelity"]["verdict"] == "fail"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.encode("utf-16"),
        CLEAN.upper(),
        CLEAN.replace("_", "-").replace("planned-", "planned_"),
        CLEAN.replace("0.5", '"5e-1"').replace("1000", "'1e3'").replace("2", '"2"'),
    ],
)
def test_file_reads_the_same_however_it_was_saved(packed, tmp_path, text):
    clean = packed.verify(limits_file(tmp_path, CLEAN))
    assert (clean["metrics"]["mean_intensity_error"]["low"], clean["fidelity"]["planned_events"]) == (
        -0.5,
        1000,
    )
    assert packed.verify(limits_file(tmp_path, text)) == clean


def test_later_file_overrides_and_a_scenario_finds_it(tmp_path):
    (tmp_path / "site").mkdir()
    limits_file(tmp_path / "site", "limits: {rmse: 0.001, max_error: bound, ratio: 1000}", "base.yaml")
    limits_file(tmp_path / "site", "extends: base.yaml\ngates-only: yes\nlimits: {rmse: 5, ratio: off}")
    scenario = limits_file(tmp_path, "limits: site/limits.yaml\nevents: 4", "scenario.yaml")
    result = run(tmp_path / "run", scenario, detector=TINY, codec="pack")
    assert with_verdict(result, "pass") == {"rmse", "max_error"}
    assert "frc" not in result["metrics"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("limits:\n  rmse: 1\n  max_eror: 1", ":3: unknown key 'max_eror'; the nearest is 'max_error'"),
        ("limits:\n  max_error: 1\n  Max-Error: 2", ":3: key 'Max-Error' is repeated (first on line 2)"),
        ("limit:\n  rmse: 1", ":1: unknown key 'limit'; the nearest is 'limits'"),
        ("rmse: 1", ":1: unknown key 'rmse'"),
        ("limits:\n  bias: 1%", ":2: bias: write '1%' as a fraction"),
        ("limits:\n  bias: 0,1", ":2: bias: the comma"),
        ("limits:\n  bias: -1", ":2: bias: -1 is outside"),
        ("limits:\n  bias: nan", ":2: bias: 'nan' is not a finite number"),
        ("limits:\n  bias:", ":2: bias: expected a single value"),
        ("limits:\n  bias: bound", ":2: bias: only max_error"),
        ("limits:\n  variance_inflation: 1.1", ":2: variance_inflation: it can be too high or too low"),
        ("limits:\n  rmse: [1, 2]", ":2: rmse: write a range as"),
        ("limits:\n  rmse: {min: 2, max: 1}", ":2: min: is above max"),
        ("limits:\n  rmse: {}", ":2: rmse: give min, max or both"),
        ("extends: saxss", ":1: extends: unknown set of limits 'saxss'; the nearest is 'saxs'"),
        ("extends: limits.yaml", ":1: extends: the files extend each other in a circle"),
        ("extends: lost.yaml", ":1: extends: "),
        ("# nothing", " sets no limit"),
        ("site-metrics:\n- {file: lost.py, function: f}", ":2: file: "),
        (
            "site-metrics:\n- {file: limits.yaml, function: rmse}",
            ":2: name: there is a metric 'rmse' already",
        ),
    ],
)
def test_mistake_is_refused_before_the_run(tmp_path, text, message):
    path = limits_file(tmp_path, text)
    assert f"{path}{message}" in beamrig("run", out=tmp_path / "run", limits=path, status=2).stderr
    assert not (tmp_path / "run").exists()


def test_limits_file_is_not_overwritten(packed, tmp_path):
    path = limits_file(tmp_path, CLEAN)
    words = ("verify", packed.folder / "xtc")
    beamrig(*words, golden=packed.folder / "golden.h5", limits=path, json=path, force=True, status=2)
    assert path.read_text() == CLEAN


SITE = """
import itertools
calls = itertools.count()

def corner(original, decoded, valid):
    print("PASS")
    assert valid.shape == original.shape and valid.all()
    return abs(decoded - original)[1, :5, :7].mean(dtype=float)

def every_other(original, decoded):
    return None if next(calls) % 2 else decoded.max()

def once_nan(original, decoded, calls=itertools.count()):
    return float("nan") if next(calls) == 3 else 0

def broken(original, decoded):
    raise ValueError("no ring found")
"""


def site_limits(folder, *metrics):
    (folder / "our site.py").write_text(SITE)
    return limits_file(
        folder, "site-metrics:\n" + "".join(f"- {{file: our site.py, {line}}}\n" for line in metrics)
    )


def test_site_metrics_are_judged_like_the_others(packed, tmp_path):
    limits = site_limits(
        tmp_path,
        "function: corner, unit: keV, title: <b>, max: 0.1",
        "function: every_other, name: brightest, min: 1",
        "function: once_nan, max: 1",
    )
    metrics = packed.verify(limits, status=1)["metrics"]
    corner = np.abs(packed.y - packed.x)[:, 1, :5, :7].mean(axis=(1, 2))
    assert (metrics["corner"]["value"], metrics["corner"]["uncertainty"]) == pytest.approx(
        (corner.mean(), corner.std(ddof=1) / np.sqrt(20))
    )
    assert (metrics["corner"]["verdict"], metrics["corner"]["title"]) == ("fail", "<b>")
    assert metrics["brightest"]["value"] == pytest.approx(packed.y[::2].max(axis=(1, 2, 3)).mean())
    assert metrics["once_nan"]["verdict"] == "too_little_data"
    assert "PASS" not in packed.done.stdout


def test_site_metric_that_breaks_is_bad_input(packed, tmp_path):
    packed.verify(site_limits(tmp_path, "function: broken, max: 1"), status=2)
    assert "no ring found" in packed.done.stderr
    assert "failed on event 0" in packed.done.stderr
    done = beamrig(
        "run", out=tmp_path / "run", limits=site_limits(tmp_path, "function: lost, max: 1"), status=2
    )
    assert "has no function 'lost'" in done.stderr
    assert not (tmp_path / "run").exists()


def test_manual_names_every_metric(packed):
    manual = (ROOT / "docs/reference/validation.md").read_text()
    assert [name for name in packed.metrics if f"`{name}`" not in manual] == []
