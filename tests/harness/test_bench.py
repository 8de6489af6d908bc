"""What `beamrig bench` reports, not how fast it is."""

import json
import shutil
import subprocess
import sys

import pytest
from golden_data import TINY
from rig import BEAMRIG, DRP_GPU, PREFIX, ROOT, beamrig, flags

SMALL = {"detector": TINY, "panels": 3, "pool": 8}


@pytest.fixture(autouse=True)
def _temporary_folder(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    yield
    assert not list((tmp_path / "tmp").iterdir())


def test_each_case_has_its_figures(tmp_path, backend):
    names = ["cpu/pack", "cpu/peaks"] if backend == "cpu" else ["resident/lc", "pcie/pack"]
    done = beamrig(
        "bench", cases=",".join(names), events=4000, backend=backend, json=tmp_path / "b.json", **SMALL
    )
    report = json.loads((tmp_path / "b.json").read_text())
    assert [case["name"] for case in report["cases"]] == names
    assert (
        (report["gpu"] is None)
        == (backend == "cpu")
        == (not report["kernels"])
        == ("pcie_duplex_gb_s" not in report["ceilings"])
    )
    assert report["commit"] in beamrig("--version").stdout
    for case in report["cases"]:
        assert case["verified"]
        assert case["events"] == 4000
        assert 0 < case["lowest_gb_s"] <= case["raw_gb_s"] <= case["highest_gb_s"]
        assert 0 < case["latency_p50_ms"] <= case["latency_p99_ms"]
        assert case["ratio"] > 1
        assert case["host_cores"] > 0
        assert (case["bytes_to_gpu"] > 4000 * 3 * 37 * 131 * 2) == case["name"].startswith("pcie")
        assert case["name"] in done.stdout


def test_the_drawing_is_measured_and_held_to_the_cpus(tmp_path, backend):
    """A GPU's batches have more spots than one launch takes."""
    events, detector = 800 if backend == "cuda" else 16, tmp_path / "huge-pixels.yaml"
    detector.write_text(
        "{name: huge, rows: 12, cols: 15, pitch-um: 5000, ranges: [{gain: 0.01, pedestal: 99}]}"
    )
    options = {"detector": detector, "panels": 4, "hit_fraction": 1, "photon_energy": 25, "events": events}
    (case,) = bench_report(tmp_path, cases="draw", backend=backend, **options)[0]["cases"]
    assert (case["name"], case["verified"], case["events"]) == ("draw/sfx", True, events)
    assert 0 < case["lowest_gb_s"] <= case["raw_gb_s"] <= case["highest_gb_s"]


def test_the_study_repeats_the_real_frames_over_the_panels(tmp_path, samples):
    study = [
        sys.executable,
        ROOT / "reports/studies/bench_real_frames.py",
        PREFIX / "bin",
        samples / "frames",
    ]
    options = flags(panels=2, cases="cpu/pack", events=16, batch=1, backend="cpu", json=tmp_path / "b.json")
    subprocess.run([*study, *options], check=True, timeout=120)
    report = json.loads((tmp_path / "b.json").read_text())
    assert (report["input"]["panels"], report["input"]["frames"]) == (2, 2)
    assert report["cases"][0]["ratio"] == pytest.approx(4.25, rel=0.01)


def test_wrong_output_gets_no_figure(tmp_path, monkeypatch):
    planted = tmp_path / "prefix"
    (planted / "bin").mkdir(parents=True)
    for folder in ["lib", "share"]:
        (planted / folder).symlink_to(PREFIX / folder)
    (planted / "bin" / "drp-gpu").write_text(f'#!/bin/sh\nexec "{DRP_GPU}" "$@" --error-bound 4\n')
    (planted / "bin" / "drp-gpu").chmod(0o755)
    monkeypatch.setattr("rig.BEAMRIG", shutil.copy(BEAMRIG, planted / "bin"))
    done = beamrig(
        "bench",
        cases="cpu/pack,cpu/calib",
        events=4000,
        json=tmp_path / "b.json",
        backend="cpu",
        status=1,
        **SMALL,
    )
    right, wrong = json.loads((tmp_path / "b.json").read_text())["cases"]
    assert "raw_gb_s" in right
    assert "raw_gb_s" not in wrong
    assert not wrong["verified"]
    assert "WRONG OUTPUT" in done.stdout


def test_find_rate_brackets_the_highest_rate(tmp_path):
    # With one buffer and this latency at most 1000 events pass in a second, on any host.
    limits = {"buffers": 1, "hold": 1, "teb_latency": "1ms", "card": "kcu1500"}
    beamrig(
        "bench", find_rate=True, duration="0.4s", json=tmp_path / "b.json", backend="cpu", **limits, **SMALL
    )
    report = json.loads((tmp_path / "b.json").read_text())
    held = [trial["rate_hz"] for trial in report["trials"] if trial["holds"]]
    assert report["highest_rate_hz"] == max(held) < 1000
    assert report["trials"][0]["withheld"] > 0


@pytest.mark.parametrize(
    ("cases", "status", "message"), [("cpu/pak", 2, "nearest is 'pack'"), ("pcie", 4, "needs a GPU")]
)
def test_a_case_that_cannot_run_is_refused(cases, status, message):
    assert message in beamrig("bench", cases=cases, backend="cpu", status=status).stderr


def test_faults_are_refused():
    assert "without faults" in beamrig("bench", fault="drop@3", status=2).stderr


def bench_report(tmp_path, **options):
    done = beamrig("bench", json=tmp_path / "b.json", **options)
    return json.loads((tmp_path / "b.json").read_text()), done.stdout


def test_per_call_doubles_the_panels_and_counts_cards(tmp_path, backend):
    options = SMALL | {"panels": 5, "codec": "sleek", "events": 600, "backend": backend}
    report, said = bench_report(tmp_path, per_call=True, **options)
    name, cases = "cpu/sleek" if backend == "cpu" else "resident/sleek", report["cases"]
    assert [(case["name"], case["panels_per_call"], case["batch"]) for case in cases] == [
        (name, panels, 1) for panels in (1, 2, 4, 5)
    ]
    assert len({case["ratio"] for case in cases}) == 4
    for case in cases:
        assert case["verified"]
        assert case["cards_reduced"] == int(case["raw_gb_s"] * 1e9 / (37 * 131 * 2 * 13e6 / 14 / 26))
        assert case["cards_served"] <= case["cards_reduced"]
    most = max(case["cards_served"] for case in cases)
    assert report["cards_served"] == {name: most}
    assert f"that {name} can serve: {most}\n" in said


def test_per_call_measures_the_codec_whose_setting_is_given(tmp_path):
    options = SMALL | {"panels": 1, "events": 64, "backend": "cpu"}
    report, _ = bench_report(tmp_path, per_call=True, extra_beam_time="20%", **options)
    assert [case["name"] for case in report["cases"]] == ["cpu/photon"]


def test_the_batcher_and_the_common_mode_get_inputs_of_their_own(tmp_path, backend):
    path = "cpu" if backend == "cpu" else "resident"
    names = [f"{path}/{work}" for work in ("pack", "batcher", "common-mode")]
    options = {"panels": 1, "pool": 2, "events": 64, "batch": 2, "backend": backend}
    plain, batched, corrected = bench_report(tmp_path, cases=",".join(names), **options)[0]["cases"]
    assert [(case["name"], case["detector"], case["verified"]) for case in (plain, batched, corrected)] == [
        (names[0], "epixuhr", True),
        (names[1], "epixuhr-batcher", True),
        (names[2], "epixuhr", True),
    ]
    assert batched["ratio"] == pytest.approx(plain["ratio"], rel=0.005)
    assert corrected["ratio"] != plain["ratio"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cases": "cpu/batcher"}, "needs a detector with a batcher, and tiny has none"),
        ({"per_call": True, "batch": 4}, "takes no --batch"),
        ({"per_call": True, "link": "udp"}, "no case to run"),
    ],
)
def test_what_the_input_or_the_sweep_rules_out_is_refused(options, message):
    assert message in beamrig("bench", backend="cpu", status=2, **SMALL, **options).stderr


def test_the_case_of_the_verifier_decodes_every_event(tmp_path, backend):
    report, _ = bench_report(tmp_path, cases="verify", events=40, backend=backend, **SMALL)
    (case,) = report["cases"]
    assert (case["name"], case["verified"], case["decoded"]) == ("verify/photon", True, 40)
    assert case["verified_on"] == backend
    assert case["raw_gb_s"] > 0


def test_the_case_of_files_is_held_against_ceilings_of_its_own_run(tmp_path, backend):
    report, said = bench_report(tmp_path, cases="file", events=40, backend=backend, **SMALL)
    (case,) = report["cases"]
    assert (case["name"], case["verified"], case["events"]) == ("file/photon", True, 40)
    assert (case["streams"], "pcie_gb_s" in case) == ((8, True) if backend == "cuda" else (1, False))
    limits = case["storage_gb_s"] * case["ratio"], case.get("pcie_gb_s", float("inf"))
    assert case["ceiling_gb_s"] == pytest.approx(min(limits))
    assert f"{100 * case['raw_gb_s'] / case['ceiling_gb_s']:.0f}% of" in said


def test_the_cases_of_the_check_sink_compare_every_event(tmp_path, backend):
    options = {"detector": TINY, "panels": 2, "events": 64, "batch": 4, "backend": backend}
    beamrig("bench", cases="proof,fidelity/sfx", json=tmp_path / "b.json", **options)
    cases = json.loads((tmp_path / "b.json").read_text())["cases"]
    assert [case["name"] for case in cases] == ["proof/photon", "proof/pack", "fidelity/sfx"]
    assert all(case["verified"] and case["raw_gb_s"] > 0 and case["decoded"] == 64 for case in cases)


def test_a_proof_with_wrong_output_gets_no_figure(wrap_pipeline):
    wrap_pipeline('exec $DRP "$@" --error-bound 4')
    done = beamrig("bench", cases="proof/pack", detector=TINY, panels=1, events=16, backend="cpu", status=1)
    assert "WRONG OUTPUT" in done.stdout
