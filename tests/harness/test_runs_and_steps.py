"""Several runs and the steps of a scan, which one verdict covers."""

import shutil

import pytest
from rig import ROOT, beamrig, run

TINY = {"detector": ROOT / "tests" / "data" / "tiny.yaml", "panels": 2, "backend": "cpu", "threads": 1}
SCAN = TINY | {"events": 20, "runs": 3, "steps": 2}


def name(number, kind=""):
    return f"beamrig-r{number:04}-s000-c000{kind}.xtc2"


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scan")
    run(folder, **SCAN)
    return folder


def test_the_steps_share_the_events(scan):
    steps = []
    for number in (1, 2, 3):
        dump = beamrig("xtc", "dump", scan / "xtc" / name(number)).stdout
        steps.append([step.count("L1Accept") for step in dump.split("BeginStep")[1:]])
    assert steps == [[4, 4], [3, 3], [3, 3]]
    assert "3 runs and 6 steps" in beamrig("verify", scan / "xtc", golden=scan / "golden.h5").stdout


@pytest.mark.parametrize(
    "options",
    [
        {"sink": "hash", "link": "resident", "pool": 4, "buffers": 8},
        {"chunk_events": 2, "trigger": "peaks", "prescale": 3},
        {"chunk_events": 5, "fault": "drop@7,duplicate@8,reorder@3,counter-jump@12,stall@14,drop@19"},
    ],
    ids=["hash", "chunks", "faults"],
)
def test_one_verdict_covers_all_runs(tmp_path, options):
    result = run(tmp_path, **SCAN | options)
    assert (result["runs"], result["steps"], result["ledger"]["sent"]) == (3, 6, 20)


def remove(xtc, number):
    (xtc / name(number)).unlink()
    (xtc / "smalldata" / name(number, ".smd")).unlink()


def copy(xtc, number, to):
    shutil.copy(xtc / name(number), xtc / name(to))
    shutil.copy(xtc / "smalldata" / name(number, ".smd"), xtc / "smalldata" / name(to, ".smd"))


def change(path, edit):
    path.write_bytes(edit(path.read_bytes()))


def flip(data, at):
    return data[:at] + bytes(byte ^ 0xFF for byte in data[at : at + 40]) + data[at + 40 :]


def rename_detector(xtc):
    for path in (xtc / name(2), xtc / "smalldata" / name(2, ".smd")):
        change(path, lambda data: data.replace(b"tiny", b"tinx"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda xtc: remove(xtc, 3), "3 runs were sent, and the folder holds 2"),
        (lambda xtc: remove(xtc, 2), "14 written + 0 vetoed + 0 lost to faults + 6 unexplained"),
        (lambda xtc: copy(xtc, 3, 4), "written again"),
        (lambda xtc: copy(xtc, 2, 3), "this is run 2 of beamrig, not run 3"),
        (lambda xtc: change(xtc / name(2), lambda data: data[:-24]), "EndRun"),
        (lambda xtc: change(xtc / name(3), lambda data: flip(data, len(data) - 400)), "event 19"),
        (lambda xtc: (xtc / "smalldata" / name(2, ".smd")).unlink(), "smalldata/beamrig-r0002"),
        (rename_detector, "Configure is not that of the first run"),
    ],
)
def test_a_fault_in_a_later_run_fails(scan, tmp_path, spoil, message):
    spoil(shutil.copytree(scan / "xtc", tmp_path / "xtc"))
    assert message in beamrig("verify", tmp_path / "xtc", golden=scan / "golden.h5", status=1).stdout


def test_what_cannot_have_steps_is_refused(tmp_path):
    assert "an event for each step" in beamrig("run", **SCAN | {"events": 5}, out=tmp_path, status=2).stderr
    assert "carries none" in beamrig("emulate", steps=2, to=f"pcap:{tmp_path}/a.pcap", status=2).stderr
