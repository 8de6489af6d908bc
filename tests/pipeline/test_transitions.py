"""drp-gpu under the sequences of transitions that a real DAQ sends."""

import struct

import pytest
import wire
import xtc
from fed_card import RUN, SERVICES, SESSION, STEP, feed, headers, is_event
from rig import ROOT, beamrig

TINY = ROOT / "tests" / "data" / "tiny.yaml"
PIXELS = bytes(2 * 37 * 131)
NAMES = {service: name for name, service in SERVICES.items()}
WHOLE = f"configure {RUN}"
PAUSED = "beginrun beginstep enable event disable enable event event disable enable"


def frames(sequence, pixels=PIXELS):
    return [header + pixels * is_event(header) for header in headers(sequence)]


def recorded(folder):
    """The transitions of each chunk file, by its run and chunk."""
    return {
        (int(path.name[9:13]), int(path.name[20:23])): " ".join(NAMES[d.transition] for d in xtc.read(path))
        for path in (folder / "xtc").glob("beamrig-*.xtc2")
    }


@pytest.mark.parametrize(
    ("sequence", "options", "files"),
    [
        (f"event disable endstep endrun unconfigure {SESSION} {SESSION}", {}, {(1, 0): WHOLE}),
        (f"configure unconfigure slow configure slow clear {RUN} slow unconfigure", {}, {(1, 0): WHOLE}),
        (f"configure {RUN} {RUN} unconfigure", {"run_number": 41}, {(41, 0): WHOLE, (42, 0): WHOLE}),
        (f"configure {RUN} {RUN} unconfigure", {"sink": "hash"}, {(1, 0): WHOLE, (2, 0): WHOLE}),
        (
            f"configure beginrun {STEP} {STEP} {STEP} endrun unconfigure",
            {"trigger": "peaks"},
            {(1, 0): f"configure beginrun {STEP} {STEP} {STEP} endrun"},
        ),
        (
            f"configure {PAUSED} event disable endstep endrun {RUN} unconfigure",
            {"chunk_events": 4},
            {(1, 0): f"configure {PAUSED}", (1, 1): "event disable endstep endrun", (2, 0): WHOLE},
        ),
    ],
    ids=["drained", "reconfigured", "two-runs", "two-hashed-runs", "scan", "chunks"],
)
def test_files_open_and_close_as_slacs_do(tmp_path, sequence, options, files):
    feed(tmp_path, frames(sequence), detector=TINY, **options)
    assert recorded(tmp_path) == files
    for number in {run for run, _ in files}:
        first = xtc.read(tmp_path / "xtc" / f"beamrig-r{number:04}-s000-c000.xtc2")
        assert first[1].blocks[0].data.endswith(struct.pack("<I", number))
        small = xtc.read(tmp_path / "xtc" / "smalldata" / f"beamrig-r{number:04}-s000-c000.smd.xtc2")
        assert len(small) == sum(len(names.split()) for (run, _), names in files.items() if run == number)


def test_a_reset_ends_a_run_and_the_next_has_the_new_configure(tmp_path):
    cut = "configure beginrun beginstep enable event"
    assert "run 1 has no EndRun: Configure came" in feed(tmp_path, frames(f"{cut} {SESSION}"), detector=TINY)
    assert recorded(tmp_path) == {(1, 0): cut, (2, 0): WHOLE}
    first, second = (tmp_path / "xtc" / f"beamrig-r000{run}-s000-c000.xtc2" for run in (1, 2))
    assert xtc.read(second)[0].timestamp > xtc.read(first)[-1].timestamp
    beamrig("export", second, out=tmp_path / "second.h5")
    assert "r0002-s000-c000.xtc2 exists" in feed(tmp_path, [], detector=TINY, run_number=2, status=2)


@pytest.mark.parametrize(
    ("cards", "said"),
    [
        ([frames(SESSION, PIXELS + bytes(1 << 16))], "all 2 events of run 1 are damaged"),
        ([frames(SESSION, PIXELS[2:])], "all 2 events of run 1 are damaged"),
        ([frames(f"configure event {RUN} unconfigure")], "events have come outside a run"),
        (
            [[wire.head(16, 0) + header + wire.body(16, [], 1) for header in headers(SESSION)]],
            "another framing",
        ),
        ([frames(f"event {SESSION}"), frames(f"event {SESSION}")[1:]], "the cards deliver different frames"),
    ],
    ids=["long", "short", "no-run", "batches", "out-of-step"],
)
def test_what_records_no_pixels_does_not_end_well(tmp_path, cards, said):
    assert said in feed(tmp_path, *cards, detector=TINY, status=1)


def test_one_overflow_does_not_end_well_and_costs_only_its_event(tmp_path):
    sent = frames(SESSION)
    sent[4] += bytes(1 << 16)
    assert "1 of the 2 events of run 1 overflowed" in feed(tmp_path, sent, detector=TINY, status=1)
    assert recorded(tmp_path) == {(1, 0): WHOLE}


@pytest.mark.parametrize("fault", ["truncate@1", "drop@1:1"])
def test_a_planted_fault_may_take_a_runs_only_event(tmp_path, fault):
    beamrig(
        "run", detector=TINY, panels=2, events=2, runs=2, fault=fault, no_report=True, out=tmp_path / "run"
    )
