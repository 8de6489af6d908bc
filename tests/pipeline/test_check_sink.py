"""The check sink compares every event as it passes, and nothing that the pipeline does can make one pass."""

import json
import shutil
import struct

import numpy as np
import pytest
from golden_data import TINY
from rig import PREFIX, ROOT, beamrig, peak_memory, run
from site_build import build

CHECK = {"detector": TINY, "panels": 2, "sink": "check", "events": 24, "hit_fraction": 0.5}
FRESH = CHECK | {"link": "resident"}
WAYS = {
    "resident": FRESH,
    "pcie": CHECK,
    "pcie-pool": CHECK | {"pool": 5},
}
PEAKS = {"trigger": "peaks", "threshold": 1}
SPOILED = {"bitflip": 5, "swap-panels": 9, "stale-buffer": 13, "gain-error": 17}
REDUCTIONS = {
    "photon": {"codec": "photon", "prescale": 5},
    "lossless": {"codec": "lossless"},
    "dither": {"codec": "dither", "common_mode": "7,3,200"},
    "roibin": {"codec": "roibin", **PEAKS, "prescale": 5},
    "cnn": {"codec": "sz3", "trigger": "cnn", "runs": 2},
}
AGAINST_THE_TRUTH = ["variance_inflation", "noise_relative_error", "decoded_rmse", "miscount_growth"]
EXAMPLES = PREFIX / "lib" / "beamrig-examples.so"


def planted(**events):
    return ",".join(f"{kind}@{event}" for kind, event in events.items())


def places(result):
    keys = ("check", "event", "panel", "row", "column", "expected", "found")
    return [[failure.get(key) for key in keys] for failure in result["failures"]]


@pytest.mark.parametrize("reduction", REDUCTIONS.values(), ids=REDUCTIONS)
def test_it_finds_what_the_files_would_show(tmp_path, backend, reduction):
    checked = run(tmp_path / "check", backend=backend, **FRESH | reduction)
    filed = run(tmp_path / "file", backend="cpu", **CHECK | reduction | {"sink": "file"})
    for key in ("ledger", "trigger", "max_error", "event_ratio"):
        assert checked[key] == filed[key]
    assert checked["checked"]["decoded"] == checked["ledger"]["written"] > 0
    assert checked["checked"]["decisions"] == filed["checked"]["decisions"]
    assert checked["provenance"]["distinct_frames"] == 24
    assert not (tmp_path / "check" / "hash").exists()


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_spoiled_frames_are_named_as_in_files(tmp_path, backend, way):
    options = way | {"fault": planted(**SPOILED), "status": 1}
    result = run(tmp_path / "check", backend=backend, **options)
    assert {failure["event"] for failure in result["failures"]} == set(SPOILED.values())
    assert [fault["seen"] for fault in result["faults"]] == ["caught"] * 4
    assert result["checked"]["decoded"] == 24
    assert places(result) == places(run(tmp_path / "file", **options | {"sink": "file", "link": "pcie"}))


def test_one_pixel_is_named_after_the_ring_has_come_round(tmp_path, backend):
    events = 20000 if backend == "cuda" else 3600
    options = FRESH | {"scene": "dark", "panels": 1, "events": events, "backend": backend}
    result = run(tmp_path, fault=f"bitflip@{events - 7}", status=1, **options)
    assert [(one["event"], one["wrong_pixels"]) for one in result["failures"]] == [(events - 7, 1)]
    assert result["checked"]["decoded"] == result["provenance"]["distinct_frames"] == events


def test_lost_and_damaged_events_are_accounted_for(tmp_path, backend):
    kinds = [
        "drop",
        "duplicate",
        "reorder",
        "truncate",
        "oversize",
        "dma-error",
        "teb-timeout",
        "counter-jump",
    ]
    faults = planted(**{kind: 2 + 3 * i for i, kind in enumerate(kinds)}) + ",drop@27:1,reorder@30:0"
    options = FRESH | {"events": 40, **PEAKS, "fault": faults, "teb_timeout": "1s"}
    result = run(tmp_path, backend=backend, **options)
    assert result["ledger"]["lost_to_faults"] == 2
    assert all(fault["seen"] == fault["expected"] for fault in result["faults"])


def test_more_dropped_events_in_a_row_than_the_ring_holds(tmp_path):
    faults = ",".join(f"drop@{event}" for event in range(2, 14))
    options = {"sink": "check", "link": "resident", "scene": "ramp", "panels": 11, "events": 16}
    assert run(tmp_path, backend="cpu", fault=faults, codec="raw", **options)["checked"]["decoded"] == 4


def test_what_is_stored_is_bounded_and_every_wrong_event_counts(tmp_path, backend):
    faults = ",".join(f"bitflip@{event}" for event in range(1, 61, 2))
    result = run(tmp_path, backend=backend, fault=faults, status=1, **FRESH | {"events": 61})
    assert result["failure_count"] == 30
    assert [fault["seen"] for fault in result["faults"]] == ["caught"] * 30
    assert beamrig("xtc", "dump", tmp_path / "hash" / "distinct.xtc2").stdout.count("L1Accept") == 1 + 20


@pytest.mark.parametrize("fault", ["skips 22", "lags 4"])
def test_a_codec_that_repeats_old_bytes_fails(tmp_path, backend, fault):
    flags = "-DFLAGS=BEAMRIG_CODEC_VARIES_BY_EVENT"
    stale = build(ROOT / "tests/data/stale_plug_in.c", tmp_path / "stale.so", flags)
    options = FRESH | {"panels": 1, "plug_in": stale, "batch": 4, "threads": 1, "error_bound": 0.1}
    result = run(tmp_path / "run", backend=backend, codec_settings=fault, status=1, **options)
    assert result["failures"][0]["event"] == int(fault.split()[1])


def test_plug_ins_are_checked_on_the_host_and_the_summary_says_so(tmp_path, backend):
    options = FRESH | {"plug_in": EXAMPLES, "backend": backend, "batch": 3, "fault": "bitflip@20"}
    done = beamrig("run", "--no-report", out=tmp_path, status=1, **options)
    assert "sink check, decoded on the host" in done.stdout
    assert ("no GPU decoder" in done.stdout) == (backend == "cuda")
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["checked"]["against"] == "stage"
    assert min(failure["event"] for failure in result["failures"]) == 20


@pytest.mark.usefixtures("_mpi")
def test_ranks_check_their_own_panels(tmp_path):
    options = FRESH | {"panels": 3, "ranks": 2, **PEAKS, "prescale": 4, "teb_timeout": "20s"}
    result = run(tmp_path / "two", backend="cpu", fault="bitflip@8", status=1, **options)
    assert {failure["event"] for failure in result["failures"]} == {8}
    assert places(result) == places(
        run(tmp_path / "one", fault="bitflip@8", status=1, **options | {"ranks": 1})
    )
    assert result["checked"]["decisions"] == 24


def test_packets_and_a_replay_are_checked(tmp_path):
    options = {"detector": "jungfrau", "sink": "check", "events": 4, "codec": "raw", "backend": "cpu"}
    beamrig("golden", out=tmp_path / "frames.h5", detector="jungfrau", scene="ramp", events=2)
    replay = {"replay": f"{tmp_path / 'frames.h5'}:/raw", "link": "udp", "fault": "bitflip@3"}
    result = run(tmp_path / "run", status=1, **options, **replay)
    assert [failure["event"] for failure in result["failures"]] == [3]


@pytest.fixture(scope="module")
def energies(tmp_path_factory):
    """Some are too large for the detector, so the untouched input is not what the codec gets."""
    path = tmp_path_factory.mktemp("energies") / "frames.npy"
    np.save(path, np.random.default_rng(1).exponential(8, (6, 37, 131)).astype("<f4") ** 3)
    return path


@pytest.mark.parametrize("case", ["fine", "coarse", "lost", "common-mode", "replay"])
def test_gates_give_the_verdicts_of_the_files(tmp_path, backend, energies, case):
    options = {
        "fine": CHECK | PEAKS | {"limits": "sfx", "error_bound": 0.5},
        "coarse": CHECK | {"limits": "sfx", "error_bound": 30, "pool": 9},
        "lost": CHECK | {"limits": "general", "pool": 9, "fault": "drop@3"},
        "common-mode": CHECK
        | {"limits": "general", "common_mode": "7,3,200", "scene": "saxs", "hit_fraction": 0},
        "replay": {"detector": TINY, "replay": energies, "units": "keV", "limits": "general"},
    }[case] | {"status": None}
    checked = run(tmp_path / "check", backend=backend, **options | {"sink": "check", "link": "resident"})
    filed = run(tmp_path / "file", backend="cpu", **options | {"sink": "file"})
    gates = [failure["metric"] for failure in filed["failures"]]
    assert [failure["metric"] for failure in checked["failures"]] == gates
    assert checked["fidelity"]["verdict"] == filed["fidelity"]["verdict"]
    assert case != "coarse" or checked["fidelity"]["verdict"] == "fail"
    assert checked["fidelity"]["frames"] == filed["fidelity"]["frames"] > 0
    assert case != "lost" or checked["fidelity"]["frames"] == 9
    gated = [name for name, metric in filed["metrics"].items() if metric.get("limit")]
    for name in ["rmse", *AGAINST_THE_TRUTH, *gated]:
        value = filed["metrics"][name]["value"]
        assert checked["metrics"][name]["value"] == (value and pytest.approx(value, rel=1e-4)), name


def test_the_gated_ratio_counts_every_transition(tmp_path):
    result = run(tmp_path / "run", status=None, **CHECK | {"limits": "general", "runs": 2})
    assert result["metrics"]["ratio"]["value"] == pytest.approx(result["ratio"], rel=1e-9)
    assert result["ratio"] < 0.95 * result["event_ratio"]


def test_a_library_that_draws_other_frames_fails_although_it_agrees_with_itself(tmp_path, wrap_pipeline):
    wrap_pipeline(
        'sed "s/^seed: .*/seed: 99/" "$1" > "$1.other"; first=$1; shift; exec $DRP "$first.other" "$@"'
    )
    result = run(tmp_path / "run", status=1, **FRESH)
    assert [failure["event"] for failure in result["failures"]] == [0, 1, 3, 7, 15]
    assert "has hash" in result["failures"][0]["message"]


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    """A run's records, which stay since its last event is wrong."""
    out = tmp_path_factory.mktemp("kept")
    run(out, fault="bitflip@23", status=1, **FRESH)
    return out


@pytest.mark.parametrize(
    ("offset", "form", "value", "said"),
    [
        (0, "<Q", 11, "was compared with frame 11, and carries frame 10"),
        (0, "<Q", 2**64 - 1, "was not compared"),
        (40, "<d", 3.5, "has an error of 3.5 keV"),
        (48, "<I", 0, "0 of its stream's 2 panels were compared"),
        (52, "<I", 1, "the sink's check failed"),
        (64, "<I", 1, "is not the next of the events that the sink has stored"),
    ],
)
def test_a_record_that_does_not_vouch_for_its_event_fails(tmp_path, kept, offset, form, value, said):
    shutil.copytree(kept / "hash", tmp_path / "hash")
    (path,) = (tmp_path / "hash").glob("*-c000.xtc2")
    data = bytearray(path.read_bytes())
    struct.pack_into(form, data, data.rindex(struct.pack("<QQ", 10, 0)) + offset, value)
    path.write_bytes(data)
    done = beamrig("verify", tmp_path / "hash", golden=kept / "golden.h5", status=1)
    assert any(line.startswith("failure    event 10") and said in line for line in done.stdout.splitlines())


def test_its_records_are_no_frames(tmp_path, kept):
    assert "--sink file" in beamrig("export", kept / "hash", out=tmp_path / "frames.h5", status=2).stderr
    done = beamrig("verify", kept / "hash", golden=kept / "golden.h5", limits="sfx", status=2)
    assert "keeps none" in done.stderr


@pytest.mark.parametrize(
    ("options", "said"),
    [({"ranks": 2, "limits": "sfx"}, "cannot judge --limits"), ({"golden_frames": "all"}, "needs a --pool")],
)
def test_what_it_cannot_do_is_refused(tmp_path, options, said):
    assert said in beamrig("run", out=tmp_path / "run", status=2, **FRESH | options).stderr
    assert not (tmp_path / "run").exists()


def test_an_emulator_without_frames_serves_no_other_reader(tmp_path, wrap_pipeline):
    assert "no frames" in beamrig("emulate", to=f"pcap:{tmp_path}/frames.pcap", status=2, **FRESH).stderr
    wrap_pipeline('exec $DRP "$@" --sink hash')
    assert "sends no frames" in beamrig("run", out=tmp_path / "run", status=2, **FRESH).stderr


def test_a_missing_library_is_no_pass(tmp_path, monkeypatch):
    shutil.copytree(PREFIX / "bin", tmp_path / "bin", copy_function=shutil.copy)
    (tmp_path / "share").symlink_to(PREFIX / "share")
    monkeypatch.setattr("rig.BEAMRIG", tmp_path / "bin" / "beamrig")
    result = run(tmp_path / "run", status=4, **FRESH)
    assert "beamrig-check.so" in result["failures"][0]["message"]


def test_memory_does_not_grow_with_the_events(tmp_path):
    words = [
        "run",
        "--no-report",
        "--backend=cpu",
        "--sink=check",
        "--link=resident",
        "--scene=ramp",
        "--codec=raw",
        "--batch=2",
    ]
    few, many = (peak_memory(*words, f"--events={n}", f"--out={tmp_path / str(n)}") for n in (90, 900))
    assert many < 1.15 * few
