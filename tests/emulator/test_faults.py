"""Planted faults: those that the pipeline must survive, and those that the verifier must catch."""

import json
import shutil
import sys

import h5py
import numpy as np
import pytest
import rig
from rig import ROOT, beamrig, run

TINY = {"detector": ROOT / "tests" / "data" / "tiny.yaml", "panels": 2, "events": 30}
SIGNS = {
    "drop": "missing, counter_jumps",
    "duplicate": "duplicates",
    "reorder": "missing, counter_jumps, out_of_order",
    "truncate": "MissingData",
    "oversize": "Truncated",
    "header-error": "header_errors",
    "counter-jump": "counter_jumps",
    "dma-error": "Corrupted",
    "stall": "dead time",
    "teb-timeout": "DroppedContribution, TimedOut",
    "tight-disable": "Disable on the next pulse",
}
SELF_TEST = ["bitflip", "swap-panels", "stale-buffer", "gain-error"]
ALL_SURVIVED = ",".join(f"{kind}@{2 * i + 1}" for i, kind in enumerate(SIGNS))


def seen(result):
    return [(fault["kind"], fault["event"], fault["seen"]) for fault in result["faults"]]


def exported(folder):
    beamrig("export", folder / "xtc", out=folder / "frames.h5")
    with h5py.File(folder / "frames.h5") as file:
        return dict(zip(file["entry/data/timestamp"][:], file["entry/data/data"][:], strict=True))


@pytest.mark.parametrize("event", [0, 7, 29])
@pytest.mark.parametrize("kind", SIGNS)
def test_each_fault_shows_as_its_sign_and_nothing_else(tmp_path, kind, event):
    result = run(tmp_path, **TINY, fault=f"{kind}@{event}", teb_timeout="50ms", backend="cpu")
    assert result["faults"] == [{"kind": kind, "event": event, "expected": SIGNS[kind], "seen": SIGNS[kind]}]
    ledger, lost = result["ledger"], int(kind in ("drop", "reorder"))
    spoiled = int(kind in ("truncate", "oversize", "dma-error"))
    assert (ledger["sent"], ledger["written"], ledger["lost_to_faults"]) == (30, 30 - lost, lost)
    assert ledger["damaged"] == spoiled + (kind == "teb-timeout")
    assert ledger["withheld"] == 4 * (kind == "stall")
    assert result["checked"]["decoded"] == 30 - lost - spoiled
    assert result["counters"]["dma_errors"] == 2 * spoiled


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"buffers": 1, "batch": 1, "hold": 2},
        {"link": "resident", "sink": "hash", "pool": 4, "buffers": 8},
        {"sink": "hash"},
        {"trigger": "peaks", "codec": "roibin", "prescale": 3},
        {"chunk_events": 2, "codec": "raw"},
        {"rate": "20Hz", "codec": "lc"},
        {"detector": "epixuhr-batcher", "scene": "dark", "pool": 2},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_all_faults_at_once(tmp_path, backend, options):
    result = run(tmp_path, **TINY | options, fault=ALL_SURVIVED, backend=backend, teb_timeout="2s")
    assert seen(result) == [(kind, 2 * i + 1, sign) for i, (kind, sign) in enumerate(SIGNS.items())]


@pytest.mark.usefixtures("_mpi")
def test_every_rank_survives_them(tmp_path):
    assert len(run(tmp_path, **TINY, fault=ALL_SURVIVED, ranks=2, backend="cpu")["faults"]) == len(SIGNS)


def test_the_other_events_are_those_of_a_clean_run(tmp_path):
    run(tmp_path / "clean", **TINY)
    run(tmp_path / "faulty", **TINY, fault="drop@2,drop@3,counter-jump@4,reorder@8,duplicate@10")
    clean, faulty = exported(tmp_path / "clean"), exported(tmp_path / "faulty")
    times = sorted(clean)
    assert list(faulty) == [time for i, time in enumerate(times) if i not in (2, 3, 8)]
    for time, frame in faulty.items():
        np.testing.assert_array_equal(frame, clean[time])


def test_lost_pixels_do_not_raise_the_ratio(tmp_path):
    result = run(tmp_path, **TINY, codec="raw", fault="drop@30%,truncate@30%")
    assert 0.8 < result["event_ratio"] < 1
    assert result["metrics"]["ratio"]["value"] == pytest.approx(result["ratio"])


@pytest.mark.parametrize("seed", range(4))
def test_a_share_falls_on_seeded_events(tmp_path, seed):
    shares = ",".join(f"{kind}@4%" for kind in SIGNS if kind != "stall")
    options = TINY | {"events": 200, "pool": 3, "fault": shares, "teb_timeout": "50ms"}
    first = seen(run(tmp_path / "a", **options, seed=seed))
    assert len(first) == 8 * (len(SIGNS) - 1)
    beamrig("run", tmp_path / "a" / "scenario.yaml", "--no-report", out=tmp_path / "b")
    assert seen(json.loads((tmp_path / "b" / "result.json").read_text())) == first
    assert seen(run(tmp_path / "c", **options, seed=seed + 10)) != first


@pytest.mark.parametrize("event", [0, 1, 3])
def test_a_lost_packet_damages_its_frame_alone(tmp_path, event):
    options = {"detector": "jungfrau", "link": "udp", "scene": "dark", "events": 4, "pool": 1, "seed": event}
    result = run(tmp_path, **options, fault=f"packet-loss@{event}", packet_timeout="1s", backend="cpu")
    assert seen(result) == [("packet-loss", event, "MissingData")]
    assert (result["packets"]["lost"], result["packets"]["placed"]) == (1, 4 * 128 - 1)
    assert result["checked"]["decoded"] == 3


@pytest.mark.parametrize(
    "options", [{}, {"link": "resident", "sink": "hash", "pool": 4, "buffers": 4}], ids=str
)
@pytest.mark.parametrize("kind", SELF_TEST)
def test_the_verifier_catches_changed_pixels(tmp_path, backend, kind, options):
    result = run(
        tmp_path, "--fault", f"{kind}@9", **TINY | options, fault=f"{kind}@13", backend=backend, status=1
    )
    assert seen(result) == [(kind, 9, "caught"), (kind, 13, "caught")]
    assert {failure["event"] for failure in result["failures"]} == {9, 13}
    assert "fault" not in {failure["check"] for failure in result["failures"]}


def test_a_planted_fault_that_goes_unnoticed_is_no_pass(tmp_path):
    result = run(tmp_path, **TINY, scene="dark", fault="stale-buffer@5", error_bound=1000, status=1)
    assert seen(result) == [("stale-buffer", 5, "not caught")]


def plant(golden, rows):
    with h5py.File(golden, "r+") as file:
        file.pop("faults", None)
        file["faults"] = np.array(rows, "u8").reshape(-1, 2)
        file["faults"].attrs["stall_ns"] = np.uint64(112_000)


@pytest.mark.parametrize(
    ("kind", "number"), [("drop", 0), ("truncate", 3), ("stall", 8), ("teb-timeout", 10)]
)
def test_a_sign_must_be_at_its_own_event(tmp_path, kind, number):
    run(tmp_path, **TINY, fault=f"{kind}@5")
    golden = tmp_path / "golden.h5"
    beamrig("verify", tmp_path / "xtc", golden=golden)
    plant(golden, [6, number])
    assert (
        f"event 6: {kind} must show as" in beamrig("verify", tmp_path / "xtc", golden=golden, status=1).stdout
    )


def test_the_wrong_damage_bit_fails(tmp_path):
    run(tmp_path, **TINY, fault="truncate@5")
    plant(tmp_path / "golden.h5", [5, 4])
    done = beamrig("verify", tmp_path / "xtc", golden=tmp_path / "golden.h5", status=1)
    assert "oversize must show as: Truncated; seen: MissingData" in done.stdout


@pytest.mark.parametrize(
    ("fault", "edit", "message"),
    [
        ("duplicate@5", 'd["incidents"][0]["pulse_id"] += 26', "duplicate must show as"),
        (
            "header-error@5",
            'd["counters"]["header_errors"] += 1',
            "3 header_errors, and the faults explain 2",
        ),
        ("counter-jump@5", 'd["incidents"][0]["skipped"] += 1', "drp-gpu counted 1 counter_jumps"),
        ("truncate@5", 'd["counters"]["dma_errors"] = 0', "0 dma_errors, and the faults explain 2"),
        ("drop@5", 'd["counters"]["out_of_order"] = 1', "drp-gpu counted 1 out_of_order"),
    ],
)
def test_a_pipeline_that_miscounts_fails(tmp_path, monkeypatch, fault, edit, message):
    (tmp_path / "bin").mkdir()
    shutil.copy(rig.BEAMRIG, tmp_path / "bin")
    for folder in ("lib", "share"):
        (tmp_path / folder).symlink_to(rig.PREFIX / folder)
    wrapper = tmp_path / "bin" / "drp-gpu"
    wrapper.write_text(
        f"#!{sys.executable}\nimport json, pathlib, subprocess, sys\n"
        f"subprocess.run([{str(rig.DRP_GPU)!r}, *sys.argv[1:]], check=True)\n"
        f"path = pathlib.Path(sys.argv[-1])\nd = json.loads(path.read_text())\n{edit}\n"
        "path.write_text(json.dumps(d))\n"
    )
    wrapper.chmod(0o755)
    monkeypatch.setattr(rig, "BEAMRIG", tmp_path / "bin" / "beamrig")
    result = run(tmp_path / "out", **TINY, fault=fault, status=1)
    assert any(message in failure["message"] for failure in result["failures"])


def test_flags_replace_a_scenarios_list(tmp_path):
    scenario = tmp_path / "scenario.yaml"
    scenario.write_text("Fault:\n  - DROP@3\n  - 'header_error@6'\n")
    assert [fault[:2] for fault in seen(run(tmp_path / "a", scenario, **TINY))] == [
        ("drop", 3),
        ("header-error", 6),
    ]
    assert [fault[:2] for fault in seen(run(tmp_path / "b", scenario, **TINY, fault="stall@1"))] == [
        ("stall", 1)
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fault": "drop"}, "neither KIND@EVENT"),
        ({"fault": "dorp@1"}, "drop"),
        ({"fault": "drop@-1"}, "--fault"),
        ({"fault": "drop@30"}, "events are 0 to 29"),
        ({"fault": "drop@101%"}, "--fault"),
        ({"fault": "drop@3,stall@3"}, "meets drop@3"),
        ({"fault": "drop@4,reorder@3"}, "meets drop@4"),
        ({"fault": "drop@60%,stall@60%"}, "no event of the 30 is left"),
        ({"fault": "drop@1:2"}, "the panels are 0 to 1"),
        ({"fault": "drop@1:0", "panels": 1}, "needs --panels 2"),
        ({"fault": "drop@1:0", "ranks": 2}, "needs --ranks 1"),
        ({"fault": "stall@1:0"}, "cannot strike one panel"),
        ({"fault": "packet-loss@1"}, "needs packets"),
        ({"fault": "swap-panels@1", "panels": 1}, "needs --panels 2"),
        ({"fault": "stale-buffer@1", "pool": 1}, "two distinct frames"),
        ({"fault": "drop@1", "detector": "jungfrau", "link": "udp", "panels": 1}, "on this link"),
    ],
)
def test_a_fault_that_cannot_be_planted_is_refused(tmp_path, options, message):
    assert message in beamrig("run", **TINY | options, out=tmp_path / "out", status=2).stderr


PANEL_SIGNS = {
    kind: SIGNS[kind] for kind in ("duplicate", "truncate", "oversize", "header-error", "dma-error")
}
PANEL_SIGNS |= {"drop": "MissingData", "reorder": "MissingData, out_of_order"}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"buffers": 2, "batch": 1, "steps": 2, "runs": 2},
        {"link": "resident", "sink": "hash", "pool": 4, "buffers": 8},
        {"trigger": "peaks", "codec": "roibin", "prescale": 3, "buffers": 3, "hold": 7},
        {"detector": ROOT / "tests" / "data" / "tiny-batcher.yaml", "buffers": 5},
    ],
    ids=["usual", "runs", "resident", "trigger", "batcher"],
)
def test_after_a_fault_on_one_panel_the_other_events_are_whole(tmp_path, backend, options):
    planted = [(kind, 3 * i, i % 3) for i, kind in enumerate(PANEL_SIGNS)]
    planted += [("drop", 22, 0), ("drop", 23, 0), ("drop", 24, 2), ("drop", 39, 1)]
    faults = ",".join(
        ["drop@27", "reorder@30", *(f"{kind}@{event}:{panel}" for kind, event, panel in planted)]
    )
    result = run(tmp_path, **TINY | {"panels": 3, "events": 40} | options, fault=faults, backend=backend)
    struck = [fault for fault in result["faults"] if "panel" in fault]
    assert [(f["kind"], f["event"], f["panel"], f["seen"]) for f in struck] == [
        (*fault, PANEL_SIGNS[fault[0]]) for fault in planted
    ]
    assert (result["ledger"]["damaged"], result["ledger"]["lost_to_faults"]) == (9, 2)
    assert result["counters"]["dma_errors"] + result["counters"]["framing_errors"] == 9
    assert "drop@39:1" in (tmp_path / "scenario.yaml").read_text()


def test_changed_pixels_are_caught_in_their_panel_alone(tmp_path):
    result = run(tmp_path, **TINY, fault="bitflip@2:1,stale-buffer@4:0,gain-error@6:1", status=1)
    assert {(failure["event"], failure["panel"]) for failure in result["failures"]} == {
        (2, 1),
        (4, 0),
        (6, 1),
    }


def test_served_cards_come_back_into_step(tmp_path):
    options = TINY | {"fault": "drop@3:0,duplicate@9:1,reorder@15:1", "golden": tmp_path / "golden.h5"}
    reader = {"card": "/dev/datadev_0", "detector": TINY["detector"], "panels": 2, "out": tmp_path / "xtc"}
    beamrig("card", "exec", *rig.flags(**options), "--", rig.DRP_GPU, *rig.flags(backend="cpu", **reader))
    assert "28 events pixel by pixel" in beamrig("verify", tmp_path / "xtc", golden=options["golden"]).stdout
